"""Whether the recorder is well: what is not imported yet, and what was imported but not understood."""

from collections import defaultdict
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from eventlog.display import plural
from eventlog.errors import BadInput
from eventlog.formats.databases import has_rows, reading, tables_in
from eventlog.ingest.discovery import SOUNDS_LIKE_SESSIONS, TranscriptFolder, usual_folders
from eventlog.ingest.files import database_format
from eventlog.ingest.importer import Importer
from eventlog.ingest.reparsing import is_reparse_due
from eventlog.log import EventLog
from eventlog.reports import gaps

NEEDS = ("costs", "unread")  # The deferred projections that must be up to date first.


class AgentFiles(NamedTuple):
    agent: str
    folders: list[str]
    files: int
    not_imported: int  # Files that have something that the log lacks.
    unreadable: int  # Files and folders that can't be opened, or are of no known format.
    unread: list[str]  # Files and tables that look like sessions, and that no format reads.


class Concerns(NamedTuple):
    unknown_kinds: list[gaps.UnknownKind]
    different_totals: list[gaps.DifferentTotal]
    unpriced_models: list[gaps.UnpricedModel]
    reparse_due: bool

    def in_words(self) -> str | None:
        """All of them in one sentence; None if there are none."""
        counts = (
            (len({(each.agent, each.kind) for each in self.unknown_kinds}), "kind", "of record not understood"),
            (len(self.different_totals), "session", "where the agent's own total differs"),
            (len(self.unpriced_models), "model", "with no price"),
        )
        parts = [f"{plural(count, noun)} {what}" for count, noun, what in counts if count]
        parts += ["a reparse is due"] * self.reparse_due
        return f"{', '.join(parts)}; `eventlog status` has the details." if parts else None


def concerns(log: EventLog, after: int = 0) -> Concerns:
    """What may make the log's figures wrong. With `after`, only what the events after that position brought up."""
    with log.store.snapshot() as db:
        found = (gaps.unknown_kinds(db, after), gaps.different_totals(db, after), gaps.unpriced_models(db, after))
        return Concerns(*found, is_reparse_due(log))


def agent_files(log: EventLog | None) -> list[AgentFiles]:
    """For each agent that has a usual folder, how far the log has kept up with it."""
    by_agent: dict[str, list[TranscriptFolder]] = defaultdict(list)
    for folder in usual_folders():
        by_agent[folder.agent or ""].append(folder)
    found, importer = [], None if log is None else Importer(log)
    for agent, folders in by_agent.items():
        errors: list[OSError] = []
        files = {file.path: file for folder in folders for file in folder.files(errors.append)}
        pending = [True if importer is None else importer.has_news(file) for file in files.values()]
        paths = [str(folder.path) for folder in folders]
        unread = [str(path) for folder in folders for path in folder.unread_files() if path not in files]
        unread += [f"{file.path}, table {table}" for file in files.values() for table in _unread_tables(file.path)]
        counts = len(files), pending.count(True), len(errors) + pending.count(None)
        found.append(AgentFiles(agent, paths, *counts, unread))
    return found


def _unread_tables(path: Path) -> list[str]:
    if found := database_format(path):
        with suppress(BadInput), reading(path, found.name) as db:  # A file that fails is counted as unreadable.
            likely = sorted(filter(SOUNDS_LIKE_SESSIONS.search, tables_in(db)))
            unknown = (name for name in likely if not any(fnmatchcase(name, known) for known in found.known_tables))
            return [name for name in unknown if has_rows(db, name)]
    return []


def size_in_bytes(log: EventLog) -> int:
    """With the write-ahead file, which holds the newest events while the log is open."""
    return sum(path.stat().st_size for path in (log.path, Path(f"{log.path}-wal")) if path.exists())
