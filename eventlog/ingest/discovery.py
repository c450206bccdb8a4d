"""Where agents keep their transcripts. Their folders also hold credentials, so only known names are opened."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from eventlog.formats.registry import AGENTS
from eventlog.ingest.files import SourceFile, files_under, import_order
from eventlog.reports.staleness import NEVER, ImportNote, patterns_after
from eventlog.store.store import Store

_CLOCK_SLACK_S = 0.01  # Files get their times from a coarser clock.

OnError = Callable[[OSError], None]

SOUNDS_LIKE_SESSIONS = re.compile(r"session|message|conversation|chat|thread|transcript|rollout", re.IGNORECASE)
_DATA = (".json", ".db", ".sqlite", ".sqlite3", ".pb", ".txt")
_NEVER_SESSIONS = (".git", "node_modules", "memory")


class TranscriptFolder(NamedTuple):
    path: Path  # Absolute.
    root: Path  # The log keeps paths from here, so restoring to it puts files back.
    agent: str | None = None
    patterns: Sequence[str] | None = None  # None where any file may be a transcript.
    others: Sequence[str] = ()
    is_redundant: Callable[[Path], bool] | None = None

    def files(self, on_error: OnError, at: Path | None = None) -> Iterator[SourceFile]:
        """The folder's transcripts: all of them, or those at or under one path in it."""
        at = at or self.path
        if self.patterns is not None:
            patterns = [pattern.split("/") for pattern in self.patterns]
            for name in at.relative_to(self.path).parts:
                patterns = patterns_after(name, patterns)
            for path in _matching(at, patterns, on_error):
                if not (self.is_redundant and self.is_redundant(path)):
                    yield SourceFile(path, self.root)
        elif ".git" not in at.relative_to(self.path).parts:
            if os.path.isdir(at):  # noqa: PTH112 (unlike Path's, it never raises)
                yield from files_under(at, self.root, on_error)
            elif os.path.lexists(at):
                yield SourceFile(at, self.root)

    def unread_files(self) -> Iterator[Path]:
        """The files that look like sessions, by their names alone, and that an import would not open."""
        if self.patterns is None:
            return
        known = set(_matching(self.path, [pattern.split("/") for pattern in self.patterns], lambda _: None))
        for parent, folders, names in os.walk(self.path):
            folders[:] = sorted(name for name in folders if not self._is_other(Path(parent, name)))
            for path in (Path(parent, name) for name in sorted(names)):
                relative = path.relative_to(self.path).as_posix()
                is_likely = ".jsonl" in path.suffixes or (
                    path.suffix in _DATA and SOUNDS_LIKE_SESSIONS.search(relative)
                )
                if is_likely and path not in known and not self._is_other(path):
                    yield path

    def _is_other(self, path: Path) -> bool:
        relative = path.relative_to(self.path).as_posix()
        return path.name in _NEVER_SESSIONS or any(fnmatchcase(relative, pattern) for pattern in self.others)


def usual_folders() -> list[TranscriptFolder]:
    """Every folder in which a supported agent would write, whether or not it exists."""
    return [
        TranscriptFolder(folder.path, folder.root or folder.path, agent.name, folder.patterns, *folder[3:])
        for agent in sorted(AGENTS, key=lambda agent: agent.name.lower())
        for folder in {folder.path: folder for folder in agent.folders()}.values()
    ]


def note_folders(store: Store, folders: Sequence[TranscriptFolder], read_at: float = NEVER) -> None:
    """Note when an import of these folders began, once it has ended, so that reports can tell when they gain more.

    Note them beforehand too, with no time, so that a first import that was stopped is not taken for a whole one.
    """
    note = ImportNote.of(store)
    new = {
        str(found.path): (read_at and read_at - _CLOCK_SLACK_S, found.patterns) for found in folders if found.patterns
    }
    if new:
        note._replace(folders={**note.folders, **new} if read_at else {**new, **note.folders}).save(store)


def _matching(path: Path, patterns: list[list[str]], on_error: OnError) -> Iterator[Path]:
    """Unlike Path.glob, it reports a folder that can't be listed: that history is not being kept."""
    names: list[str] = []
    try:
        if [] in patterns and path.is_file():
            yield path
        elif any(patterns):
            names = os.listdir(path)  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        on_error(error)
    for name in sorted(names, key=import_order):
        yield from _matching(path / name, patterns_after(name, patterns), on_error)
