"""Checking a log against a whole folder of checkpoints, in one pass over its hashes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection, DatabaseError
from typing import NamedTuple

import attrs

from eventlog.audit.checkpoints import Checkpoint, origin_of
from eventlog.audit.findings import PROBLEMS_LISTED_MAX, Problems
from eventlog.audit.merkle import BadProof, Frontier
from eventlog.audit.verification import Verification
from eventlog.audit.walk import snapshot
from eventlog.display import plural
from eventlog.errors import BadInput
from eventlog.log import EventLog

FILE_BYTES_MAX = 64 * 2**20

_NEXT_CHECKPOINT = re.compile(f"^(?={origin_of('')})", re.MULTILINE)


class _Kept(NamedTuple):
    checkpoint: Checkpoint
    note: str
    file: str


class Coverage(NamedTuple):
    """What a folder of checkpoints shows. It holds only together with a `verify` against the `newest`."""

    newest: str
    checkpoints: int
    covered_events: int  # By the largest checkpoint that the log extends, below any that it does not.
    uncovered_since: str | None  # When the first event after those was recorded. None if there is none.
    problems: Problems
    sizes: list[int]  # Of the checkpoints that the log extends.

    def added_to(self, result: Verification, *, allow_erased: bool) -> Verification:
        """An erasure counts under every checkpoint, since `watch` would cover it with a new one within seconds."""
        erasures = (redaction for redaction in result.redactions if any(map(redaction.erases_under, self.sizes)))
        return attrs.evolve(
            result,
            problem_count=result.problem_count + self.problems.count,
            problems=(*result.problems, *self.problems.listed)[:PROBLEMS_LISTED_MAX],
            erasures=() if allow_erased else tuple(erasures),
        )

    def figures(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("checkpoints", "covered_events", "uncovered_since")}

    def in_words(self) -> str:
        checked = f"Checked {plural(self.checkpoints, 'checkpoint')}."
        if self.uncovered_since is None:
            return f"{checked} No event of the log is newer than they are."
        return f"{checked} The log is not covered from {self.uncovered_since}, position {self.covered_events + 1}."


def coverage(log: EventLog, folder: Path, verifier: str | None = None) -> Coverage:
    """Compare every checkpoint under a folder with the log's stored hashes, which `verify` vouches for.

    Anything else in the folder is a problem, since it may be a checkpoint that was spoilt, or one of a log that this
    one has replaced. Raises BadInput if the folder holds no checkpoint at all.
    """
    problems = Problems()
    found = sorted(_read_folder(folder, verifier, problems), key=lambda kept: kept.checkpoint.size)
    if not found:
        cause = f": {problems.listed[0]}" if problems.count else ""
        raise BadInput(f"{folder} holds no checkpoint to verify against{cause}")
    origin = origin_of(log.log_id)
    own = [kept for kept in found if kept.checkpoint.origin == origin]
    newest = (own or found)[-1]
    for kept in found:
        if kept.checkpoint.origin != origin and kept is not newest:
            problems.add(f"{kept.file} is of another log: {kept.checkpoint.origin}, not {origin}")
    with snapshot(log.path) as db:
        roots = dict(_roots(db, {kept.checkpoint.size for kept in own}))
        broken = [kept for kept in own if roots.get(kept.checkpoint.size) != kept.checkpoint.root]
        covered = max((size for size in roots if not broken or size < broken[0].checkpoint.size), default=0)
        after = db.execute("SELECT recorded_at FROM events WHERE position > ? ORDER BY position", (covered,)).fetchone()
    for kept in broken:
        if kept is not newest:  # `verify` reports that one.
            cause = "history was rewritten" if kept.checkpoint.size in roots else "events were removed"
            problems.add(f"the log does not extend {kept.file}, of {plural(kept.checkpoint.size, 'event')}: {cause}")
    sizes = [kept.checkpoint.size for kept in own if kept not in broken]
    return Coverage(newest.note, len(found), covered, after and str(after[0]), problems, sizes)


def _read_folder(folder: Path, verifier: str | None, problems: Problems) -> Iterator[_Kept]:
    for path in _files(folder):
        name = str(path.relative_to(folder))
        if not path.is_file() or path.stat().st_size > FILE_BYTES_MAX:
            problems.add(f"{name}: not a checkpoint")
            continue
        # A command may append each checkpoint to one file. An empty file is a delivery that is under way.
        for note in filter(str.strip, _NEXT_CHECKPOINT.split(path.read_text("utf-8-sig", "replace"))):
            try:
                yield _Kept(Checkpoint.parse(note, verifier), note, name)
            except (BadInput, BadProof) as error:
                problems.add(f"{name}: {error}")


def _files(folder: Path) -> Iterator[Path]:
    """Without hidden ones, such as git's. Unlike `rglob`, it raises at a folder that it can't list."""
    for path in sorted(folder.iterdir()):
        if not path.name.startswith("."):
            yield from _files(path) if path.is_dir() and not path.is_symlink() else [path]


def _roots(db: Connection, sizes: set[int]) -> Iterator[tuple[int, bytes]]:
    """The log's root at each of these sizes that it reaches."""
    tree = Frontier()
    with suppress(DatabaseError):  # `verify` reports the damage.
        leaves = db.execute("SELECT CAST(ifnull(leaf, '') AS BLOB) FROM events ORDER BY position")
        for size in sorted(sizes):
            while tree.size < size and (row := leaves.fetchone()):
                tree.add(row[0])
            if tree.size == size:
                yield size, tree.root()
