"""Another log, opened to be merged. Nothing in it is trusted: only its events are read, and each is checked first."""

import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, cast

from eventlog.audit.checkpoints import Checkpoint
from eventlog.audit.checkpoints import origin_of as checkpoint_origin
from eventlog.audit.merkle import EMPTY_ROOT, BadProof, Frontier
from eventlog.audit.notes import to_base64
from eventlog.audit.verification import refuse_damage
from eventlog.audit.walk import Walk, stored_at
from eventlog.errors import BadInput, StorageError
from eventlog.ingest.readers.news import LastMerge, tree_through
from eventlog.model.codec import decode
from eventlog.model.event import Event
from eventlog.model.payloads import MERGES_STREAM, RESERVED_PREFIX, Loss, Merge, Prune, Redaction, Source, Withdrawal
from eventlog.model.times import is_timestamp
from eventlog.store.connection import connect_read_only, format_version
from eventlog.store.rows import StoredEvent, check_id, check_size
from eventlog.store.schema import APPLICATION_ID
from eventlog.store.sources import Generation
from eventlog.store.store import Store
from projections.actions import KINDS
from projections.copies.proxied import PLAYBACKS_STREAM
from projections.erased import is_withholding
from projections.origins import origin_of

# These are about the other log itself, such as its prices, and must not change this one.
_NOT_MERGED = (
    "prices",
    "mapping",
    "redaction",
    "prune",
    "exclusion",
    "merge",
    "erasures",
    "reparse",
    "withdrawal",
    "loss",
)


class OtherFile:
    """One generation of a source in the other log."""

    def __init__(self, session_id: str) -> None:
        self.session_id = session_id
        self.source: Source | None = None
        self.records: dict[int, int] = {}  # By number: the position of the event that carries it.


class OtherLog:
    """The events of a log file or of an export. `at` gives the one at a position."""

    def __init__(self, log_id: str, at: Callable[[int], StoredEvent]) -> None:
        if not re.fullmatch("[0-9a-f]{32}", log_id):
            raise BadInput("it has no proper log id")
        self.log_id, self.at = log_id, at
        self.size = self.base_size = 0
        self.roots = {0: to_base64(EMPTY_ROOT)}  # By size.
        self.sessions: dict[str, list[int]] = defaultdict(list)  # The positions of the events to merge.
        self.files: dict[Generation, OtherFile] = {}
        self.withdrawn: set[str] = set()
        self.reparsed: set[str] = set()  # Those of them that a reparse withdrew, rather than a file that filled a gap.
        self.losses: list[Loss] = []
        self.lost: dict[Generation | None, set[str]] = {}  # The ids that those list, by their generation.
        self.prunes: dict[str, Prune] = {}  # The last of each session, unless it was only to make a copy.
        self.masked: set[str] = set()  # The ids of the events that lack some content.
        self.erased: dict[str, str | None] = {}  # Those of them that its owner erased, each with the reason.
        self.withheld: set[str] = set()  # Those of them that were emptied for a copy, perhaps after an erasure.
        self.unseen: set[str] = set()  # Those that it erased without ever having had their content.

    def note(self, stored: StoredEvent) -> None:
        """Take in its next event. Raises BadInput if that is malformed."""
        try:
            self._note(stored)
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise BadInput(f"its event at position {stored.event.position} is malformed: {error}") from None

    def _note(self, stored: StoredEvent) -> None:
        event = stored.event
        _check(event)
        payload, origin = event.payload, origin_of(event.event_id)
        if isinstance(payload, Withdrawal):
            self.withdrawn.update(payload.event_ids)
            self.reparsed.update(name for name in payload.event_ids if Generation.of_event(name) not in self.lost)
        elif isinstance(payload, Loss):
            self.losses.append(payload)
            for name in filter(origin_of, (*payload.event_ids, *payload.leaning)):
                self.lost.setdefault(Generation.of_event(name), set()).add(name)
        elif isinstance(payload, Prune) and not payload.copy:
            self.prunes[payload.session_id] = payload
        elif isinstance(payload, Redaction):
            self.masked.update(event_ids := [target.event_id for target in payload.targets])
            if is_withholding(payload.reason):
                self.withheld.update(event_ids)
            else:
                self.unseen |= self.withheld.intersection(event_ids)
                self.erased |= dict.fromkeys(event_ids, payload.reason)
        is_about_the_log = event.session_id.startswith(RESERVED_PREFIX) and event.session_id != PLAYBACKS_STREAM
        if event.type in _NOT_MERGED or is_about_the_log:
            return
        if origin:
            file = self.files.setdefault(Generation(*origin[:2]), OtherFile(event.session_id))
            file.source = payload if isinstance(payload, Source) else file.source
            if stored.packed_record is not None:
                # The parts of an export have no source event, and may have come in any order.
                last = next(reversed(file.records), 0) if file.source else 0
                if origin.record <= last or origin.record in file.records:
                    raise BadInput("its source record is out of order")
                file.records[origin.record] = event.position
        elif event.type == "source":
            raise BadInput("its id names no source")
        self.sessions[event.session_id].append(event.position)

    def stored(self, session_id: str) -> Iterator[StoredEvent]:
        """Without the events that were withdrawn."""
        return (
            stored for stored in map(self.at, self.sessions[session_id]) if stored.event.event_id not in self.withdrawn
        )


def is_log(path: Path) -> bool:
    try:
        with closing(connect_read_only(path)) as db:
            return bool(db.execute("PRAGMA application_id").fetchone() == (APPLICATION_ID,))
    except (sqlite3.Error, StorageError, OSError):
        return False


def read_log(
    store: Store, db: sqlite3.Connection, path: Path, anchor: Checkpoint | None, conditions: str | None
) -> OtherLog:
    """Verify a snapshot of a log file, and raise BadProof or BadInput if it fails.

    If it has only grown since a merge under these conditions, the sessions that are not in question stay unread.
    """
    db.execute("PRAGMA trusted_schema = OFF")
    format_version(db, path)
    # A view in place of one of these could run for ever, or answer differently each time.
    tables = {name for (name,) in db.execute("SELECT name FROM pragma_table_list WHERE type = 'table'")}
    if not tables >= {"log", "events", "sources"}:
        raise BadInput("it lacks the tables of a log")
    walk = Walk(db)
    other = OtherLog(walk.log_id, partial(stored_at, db))
    last = LastMerge.of(store, other.log_id, conditions) if conditions and "subtrees" in tables else None
    sql = "SELECT position FROM events NOT INDEXED WHERE substr(session_id, 1, 1) != '$' ORDER BY position DESC"
    (other.base_size,) = db.execute(sql).fetchone() or (0,)
    wanted = {other.base_size, anchor.size if anchor else 0}
    for position, merge in merges_of(store, other.log_id):
        if last and position <= last.position:
            other.roots[merge.base_size] = merge.base_root
        else:
            wanted.add(merge.base_size)
    if not (tree := _read_in_question(store, db, walk, other, last, wanted) if last else Frontier()):
        return read_log(store, db, path, anchor, None)
    for leaf in walk.leaves(tree.size):
        refuse_damage(walk)
        tree.add(leaf)
        if tree.size in wanted:
            other.roots[tree.size] = to_base64(tree.root())
        other.note(other.at(tree.size))
    refuse_damage(walk)
    other.size, other.roots[tree.size] = tree.size, to_base64(tree.root())
    if anchor and anchor.origin != (origin := checkpoint_origin(other.log_id)):
        raise BadProof(f"the checkpoint is of another log: {anchor.origin}, not {origin}")
    if anchor and other.roots.get(anchor.size) != to_base64(anchor.root):
        raise BadProof(f"it does not begin with the {anchor.size:,} events of the checkpoint")
    return other


def _read_in_question(
    store: Store, db: sqlite3.Connection, walk: Walk, other: OtherLog, last: LastMerge, wanted: set[int]
) -> Frontier | None:
    """Take in the earlier events that matter now, and the roots of the wanted sizes. None unless it has only grown."""
    sizes = {size for size in wanted if 0 < size <= last.size}
    try:
        positions = last.events_in_question(store, db)
        tree = tree_through(db, walk, sorted({*positions, *sizes}))
        if to_base64(tree.root(last.size)) != last.root:
            return None
    except (ValueError, TypeError, KeyError, RecursionError, StorageError):
        return None  # Reading it all will say what is wrong.
    refuse_damage(walk)
    other.roots |= {size: to_base64(tree.root(size)) for size in sizes}
    for position in positions:
        other.note(other.at(position))
    return tree.frontier(last.size)


def merges_of(store: Store, log_id: str) -> list[tuple[int, Merge]]:
    """The earlier merges of a log of this id, each with its position."""
    events = (event for event in store.of_type("merge", MERGES_STREAM) if event.form["log_id"] == log_id)
    return [(event.position, cast(Merge, event.payload)) for event in events]


def _check(event: Event) -> None:
    check_id("session id", event.session_id)
    check_id("event id", event.event_id)
    check_size(event.data)
    if not all(map(is_timestamp, (event.recorded_at, event.occurred_at or event.recorded_at))):
        raise BadInput("a time is not in the log's form")
    if not event.data.startswith("{") or event.occurred_at == "":
        raise BadInput("it is not in the log's form")
    shown: dict[str, Any] = event.form
    if shown.pop("exact", None):  # Programs read the exact form, and folds this one.
        decode(event.type, json.dumps(shown))
    # A pruned message lists its actions, which are no part of its payload.
    for kind, index, action_id in shown.get("pruned", ()) if event.type == "message" else ():
        calls = [number for number, block in enumerate(shown["blocks"]) if block["type"] == "tool_use"]
        is_call = index is None or (isinstance(index, int) and index in calls)
        if kind not in KINDS or not is_call or not isinstance(action_id, str | None):
            raise BadInput("it lists an action that it can't have made")
