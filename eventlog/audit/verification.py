"""Verifying a log, alone or against a checkpoint, and making the checkpoint."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import attrs

from eventlog.alterations import Alteration, alterations
from eventlog.audit.checkpoints import Checkpoint, origin_of
from eventlog.audit.findings import PastRedaction, Problem, Problems
from eventlog.audit.merkle import BadProof, Frontier, Tree
from eventlog.audit.notes import SigningKey
from eventlog.audit.refold import Refold
from eventlog.audit.walk import Redactions, Walk, snapshot, sync_commits
from eventlog.display import plural
from eventlog.errors import BadInput, StorageError
from eventlog.log import EventLog
from eventlog.model.arguments import public
from eventlog.store.connection import SALVAGE_ADVICE
from eventlog.store.layout import REMEDY, Layout
from eventlog.store.records import zstd
from eventlog.store.subtrees import SUBTREES, subtree_hash
from eventlog.workers import Workers, usable_cores
from projections import projection
from projections.search import SEARCH

COMPRESSION_OVERHEAD_MAX = 22  # A tiny .zst file is larger than its content by at most this many bytes.
WORKER_LOG_BYTES_MIN = 8 * 2**20  # A smaller log is verified in about the time that a process takes to start.


@attrs.frozen(kw_only=True)
class Verification:
    """What `verify` found. It is true only if the log is whole, and nothing was erased unasked."""

    events: int
    checkpoint_size: int | None  # How many events the checkpoint covers; None without one.
    problem_count: int
    problems: tuple[Problem, ...]  # The first of them.
    redactions: tuple[PastRedaction, ...]
    unproved: tuple[str, ...]  # What this run could not show, in words.
    erasures: tuple[PastRedaction, ...] = ()  # Those that erased what the checkpoint covers, unless they are allowed.
    alterations: tuple[Alteration, ...] = ()

    @property
    def ok(self) -> bool:
        return not (self.problem_count or self.erasures)

    def __bool__(self) -> bool:
        return self.ok


@public
def verify(
    log: EventLog, *, checkpoint: str | None = None, verifier: str | None = None, allow_erased: bool = False
) -> Verification:
    """Recompute every hash and projection, and change nothing.

    With the text of a checkpoint, also prove that the log extends it and, unless `allow_erased`, that nothing which it
    covers was erased since. Raises BadInput if it or the verifier key is malformed, and BadProof if the key did not
    sign it.
    """
    if checkpoint is None and verifier is not None:
        raise BadInput("a verifier key needs a checkpoint to verify")
    anchor = None if checkpoint is None else Checkpoint.parse(checkpoint, verifier)
    is_large = log.path.stat().st_size >= WORKER_LOG_BYTES_MIN
    # A worker takes about half of the work. A program's own folds can't be sent there, so the projections stay here.
    with Workers(1 if is_large and usable_cores() > 1 else 0) as worker:
        events_check = worker.submit(_check_events, log.path, anchor)
        file_check = worker.submit(_check_file, log.path)
        search_check = worker.submit(_check_search, log.path)
        refold = Refold(log.path, log.projections, skipped=[SEARCH.name])
        layout_problems = _check_layout(log.path, refold.layout)
        size, problems, event_problems, past = events_check.result()
        search_problems, search_unproved = search_check.result()
        proved_size = anchor.size if anchor and not problems.count else 0
        for found in (layout_problems, event_problems, file_check.result(), refold.problems, search_problems):
            problems.extend(found)
    redactions = tuple(redaction._replace(is_proved=redaction.position <= proved_size) for redaction in past)
    is_whole = not problems.count
    unproved = _unproved(size, anchor, verifier, redactions)
    if is_whole:
        log.ready()
        if anchor and (count := log.store.fetch("SELECT count(*) FROM withdrawn")[0][0]):
            unproved.append(f"that it was a reparse that withdrew {plural(count, 'event')}, which reports now skip")
    unproved += [f"the projection {name} was not compared, because its code is absent" for name in refold.unknown]
    return Verification(
        events=size,
        checkpoint_size=anchor.size if anchor else None,
        problem_count=problems.count,
        problems=tuple(problems.listed),
        redactions=redactions,
        unproved=(*unproved, *refold.unproved, *search_unproved),
        erasures=tuple(
            redaction for redaction in redactions if not allow_erased and redaction.erases_under(proved_size)
        ),
        alterations=tuple(alterations(log.store)) if is_whole else (),
    )


@public
def checkpoint(log: EventLog, *, key: SigningKey | None = None, checkpoint: str | None = None) -> str:
    """The text of a checkpoint of the log as it is now. Raises BadProof if an event that it reads is damaged.

    It reads every event or, given an earlier `checkpoint` that the log must extend, only the later ones.
    """
    with snapshot(log.path) as db:
        walk, tree = Walk(db), Frontier()
        if checkpoint is not None:
            tree = frontier_of(Checkpoint.parse(checkpoint), db, walk)
        grow(tree, walk)
    sync_commits(log.path)
    return Checkpoint(origin_of(walk.log_id), tree.size, tree.root()).note(key)


def stored_tree(db: sqlite3.Connection) -> Tree:
    """The log's tree, from the hashes that it keeps. Nothing vouches for them until they lead to a known root."""
    is_stored = projection.cursors(db, [SUBTREES])[SUBTREES.name] is not None
    return Tree(partial(subtree_hash, db, is_stored=is_stored))


def frontier_of(earlier: Checkpoint, db: sqlite3.Connection, walk: Walk) -> Frontier:
    """The tree at an earlier checkpoint. Raises BadProof unless the log's hashes give that checkpoint's root."""
    (size,) = db.execute("SELECT coalesce(max(position), 0) FROM events").fetchone()
    if earlier.origin == origin_of(walk.log_id) and earlier.size <= size:
        tree = stored_tree(db).frontier(earlier.size)
        if tree.root() == earlier.root:
            return tree
    raise BadProof("the log does not extend that checkpoint; `eventlog verify --checkpoint` says more")


def grow(tree: Frontier, walk: Walk) -> None:
    """Add the rest of a log's leaves to a tree. Raises BadProof at the first damaged event, so that none is signed."""
    for leaf in walk.leaves(after=tree.size):
        tree.add(leaf)
        refuse_damage(walk)
    refuse_damage(walk)


def refuse_damage(walk: Walk) -> None:
    if walk.problems.count:
        raise BadProof(f"the log is damaged ({walk.problems.listed[0]}); `eventlog verify` says more")


def _check_events(path: Path, anchor: Checkpoint | None) -> tuple[int, Problems, Problems, list[PastRedaction]]:
    """How many events there are, how they fall short of the checkpoint, their own damage, and their redactions."""
    with snapshot(path) as db:
        walk = Walk(db)
        return *_compare_with_checkpoint(walk, anchor), walk.problems, walk.redactions.past


def _check_search(path: Path) -> tuple[Problems, list[str]]:
    """The search index is folded from the events alone, and no other projection reads it."""
    refold = Refold(path, [SEARCH])
    return refold.problems, refold.unproved


def _compare_with_checkpoint(walk: Walk, anchor: Checkpoint | None) -> tuple[int, Problems]:
    size, tree, problems = 0, Frontier(), Problems()
    for leaf in walk.leaves():
        size += 1
        if anchor and size <= anchor.size:
            tree.add(leaf)
    if anchor is None:
        return size, problems
    if anchor.origin != origin_of(walk.log_id):
        problems.add(f"the checkpoint is of another log: {anchor.origin}, not {origin_of(walk.log_id)}")
    elif size < anchor.size:
        cause = "the newest events were removed, or an older copy was put back"
        problems.add(f"the log has {size:,} events and the checkpoint {anchor.size:,}: {cause}", size + 1)
    elif tree.root() != anchor.root:
        problems.add(f"the first {anchor.size:,} events are not those of the checkpoint: history was rewritten")
    return size, problems


def _check_layout(path: Path, layout: Layout) -> Problems:
    problems = Problems()
    try:
        with snapshot(path) as db:
            for text in layout.differences(db):
                problems.add(text)
            for position, session_id in () if problems.count else _files_wrongly_seen(db):
                text = f"seen_files says that more of a file was imported than the log has; {REMEDY}"
                problems.add(text, position, session_id)
    except StorageError as error:
        problems.add(f"the log's tables can't be read: {error.__cause__}")
    return problems


def _files_wrongly_seen(db: sqlite3.Connection) -> Iterator[tuple[int | None, str | None]]:
    """The source event of each file that import would skip, though the file is larger than what was stored of it."""
    sql = """
        SELECT CAST(signature AS TEXT), event_id, position, session_id, data FROM seen_files
        LEFT JOIN events ON event_id = source_event_id AND type = 'source' WHERE signature != ''
    """
    masked = Redactions(db, Problems()).commitments
    redacted = {event_id.rsplit(":", 2)[0] for event_id in masked}  # These have changed in size.
    for signature, event_id, position, session_id, data in db.execute(sql):
        # Any other form of signature is of something that is not stored byte for byte, such as a database.
        found = re.fullmatch(r"\d+ (\d+) -?\d+ -?\d+", signature)
        generation = str(event_id).rsplit(":", 2)[0]
        if found and generation not in redacted and '"masked":true' not in str(data):
            size = _stored_size(db, f"{generation}:") if event_id else 0
            if int(found[1]) > size + COMPRESSION_OVERHEAD_MAX and not _has_masks(db, f"{generation}:"):
                yield position, session_id


def _has_masks(db: sqlite3.Connection, id_prefix: str) -> bool:
    """A file that was restored from a redacted log has masks, and import takes its longer original for a copy of it."""
    sql = "SELECT 1 FROM events WHERE event_id > ?1 AND event_id < ?1 || 'a' AND instr(data, '[REDACTED]')"
    return bool(db.execute(sql, (id_prefix,)).fetchone())


def _stored_size(db: sqlite3.Connection, id_prefix: str) -> int:
    sql = "SELECT record FROM events JOIN sources USING (position) WHERE event_id > ?1 AND event_id < ?1 || 'a'"
    size = 0
    for (record,) in db.execute(sql, (id_prefix,)):
        with suppress(zstd.ZstdError, TypeError):  # The walk over the events reports a damaged record.
            size += zstd.get_frame_info(record).decompressed_size or 0
    return size


def _check_file(path: Path) -> Problems:
    """Queries go through indexes, which can say other things than their tables."""
    problems = Problems()
    try:
        with snapshot(path) as db:
            complaints = [text for (text,) in db.execute("PRAGMA integrity_check") if text != "ok"]
    except StorageError as error:
        complaints = [str(error.__cause__)]
    for text in complaints:
        problems.add(f"SQLite finds the file damaged: {text}; if `eventlog rebuild` fails, {SALVAGE_ADVICE}")
    return problems


def _unproved(
    size: int, anchor: Checkpoint | None, verifier: str | None, redactions: tuple[PastRedaction, ...]
) -> list[str]:
    if anchor is None:
        return [
            "without a checkpoint, verify can't notice that the newest events were removed, an older copy was put"
            " back, the history was rewritten with new hashes, or a redaction was forged"
        ]
    limits = []
    if verifier is None:
        limits.append("with no verifier key, no signature was checked: the checkpoint is as safe as where it was kept")
    if size > anchor.size:
        limits.append(f"the events after position {anchor.size} are newer than the checkpoint")
    if late := {position for redaction in redactions if not redaction.is_proved for position in redaction.positions}:
        limits.append(f"content that was redacted after the checkpoint is unproved, in {len(late):,} of the events")
    return limits
