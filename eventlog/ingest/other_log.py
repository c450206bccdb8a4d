"""Another log, opened to be merged. Nothing in it is trusted: only its events are read, and each is checked first."""

import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from eventlog.audit.checkpoints import Checkpoint, origin_of
from eventlog.audit.merkle import BadProof, Frontier
from eventlog.audit.notes import to_base64
from eventlog.audit.pruning import COPY_REASON
from eventlog.audit.verification import refuse_damage
from eventlog.audit.walk import Walk, stored_at
from eventlog.errors import BadInput, StorageError
from eventlog.model.codec import decode
from eventlog.model.event import Event
from eventlog.model.payloads import RESERVED_PREFIX, Prune, Redaction, Source, Withdrawal
from eventlog.model.times import is_timestamp
from eventlog.store.connection import connect_read_only, format_version
from eventlog.store.rows import StoredEvent, check_id, check_size
from eventlog.store.schema import APPLICATION_ID
from eventlog.store.sources import Generation
from projections.actions import KINDS

# These are about the other log itself, such as its prices, and must not change this one.
_NOT_MERGED = ("prices", "mapping", "redaction", "prune", "exclusion", "merge", "reparse", "withdrawal")
_FROM_A_SOURCE = re.compile(r"([0-9a-f]{1,64}):(0|[1-9][0-9]{0,8}):(0|[1-9][0-9]{0,8}):([0-9]{1,9}(?:~[0-9]+)?)")


class SourceId(NamedTuple):
    """What the id of an imported event says. Record 0 is about the whole file."""

    generation: Generation
    record: int
    part: str

    @classmethod
    def of(cls, event_id: str) -> "SourceId | None":
        found = _FROM_A_SOURCE.fullmatch(event_id)
        return cls(Generation(found[1], int(found[2])), int(found[3]), found[4]) if found else None


class OtherFile:
    """One generation of a source in the other log."""

    def __init__(self, session_id: str) -> None:
        self.session_id = session_id
        self.source: Source | None = None
        self.records: dict[int, int] = {}  # By number: the position of the event that carries it.


def is_log(path: Path) -> bool:
    try:
        with closing(connect_read_only(path)) as db:
            return bool(db.execute("PRAGMA application_id").fetchone() == (APPLICATION_ID,))
    except (sqlite3.Error, StorageError, OSError):
        return False


def _check_actions(message: dict[str, Any]) -> None:
    """A pruned message lists its actions, which are no part of its payload."""
    calls = [index for index, block in enumerate(message["blocks"]) if block["type"] == "tool_use"]
    for kind, index, action_id in message["pruned"]:
        is_call = index is None or (isinstance(index, int) and index in calls)
        if kind not in KINDS or not is_call or not isinstance(action_id, str | None):
            raise BadInput("it lists an action that it can't have made")


class OtherLog:
    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        """`db` is a snapshot of it."""
        self._db = db
        db.execute("PRAGMA trusted_schema = OFF")
        format_version(db, path)
        # A view in place of one of these could run for ever, or answer differently each time.
        sql = "SELECT count(*) FROM pragma_table_list WHERE type = 'table' AND name IN ('log', 'events', 'sources')"
        if db.execute(sql).fetchone() != (3,):
            raise BadInput("it lacks the tables of a log")
        self._walk = Walk(db)
        self.log_id = self._walk.log_id
        if not re.fullmatch("[0-9a-f]{32}", self.log_id):
            raise BadInput("it has no proper log id")
        self.size = self.base_size = 0
        self.roots: dict[int, str] = {}  # By size.
        self.sessions: dict[str, list[int]] = defaultdict(list)  # The positions of the events to merge.
        self.files: dict[Generation, OtherFile] = {}
        self.withdrawn: set[str] = set()
        self.prunes: dict[str, Prune] = {}  # The last of each session.
        self.redacted: set[str] = set()  # Without what was masked only to make a copy.

    def verify(self, anchor: Checkpoint | None, sizes: Collection[int]) -> None:
        """Read it all, and note its root at each of these sizes. Raises BadProof or BadInput."""
        sql = "SELECT position FROM events NOT INDEXED WHERE substr(session_id, 1, 1) != '$' ORDER BY position DESC"
        (self.base_size,) = self._db.execute(sql).fetchone() or (0,)
        tree, wanted = Frontier(), {*sizes, self.base_size, anchor.size if anchor else 0}
        self.roots[0] = to_base64(tree.root())
        for leaf in self._walk.leaves():
            refuse_damage(self._walk)
            tree.add(leaf)
            if tree.size in wanted:
                self.roots[tree.size] = to_base64(tree.root())
            try:
                self._note(self.at(tree.size))
            except (ValueError, TypeError, KeyError, RecursionError) as error:
                raise BadInput(f"its event at position {tree.size} is malformed: {error}") from None
        refuse_damage(self._walk)
        self.size, self.roots[tree.size] = tree.size, to_base64(tree.root())
        if anchor and anchor.origin != origin_of(self.log_id):
            raise BadProof(f"the checkpoint is of another log: {anchor.origin}, not {origin_of(self.log_id)}")
        if anchor and self.roots.get(anchor.size) != to_base64(anchor.root):
            raise BadProof(f"it does not begin with the {anchor.size:,} events of the checkpoint")

    def _note(self, stored: StoredEvent) -> None:
        event = stored.event
        check_id("session id", event.session_id)
        check_id("event id", event.event_id)
        check_size(event.data)
        if not all(map(is_timestamp, (event.recorded_at, event.occurred_at or event.recorded_at))):
            raise BadInput("a time is not in the log's form")
        if not event.data.startswith("{") or event.occurred_at == "":
            raise BadInput("it is not in the log's form")
        payload = event.payload
        if (shown := event.form).pop("exact", None):  # Programs read the exact form, and folds this one.
            decode(event.type, json.dumps(shown))
        if event.type == "message" and "pruned" in shown:
            _check_actions(shown)
        if isinstance(payload, Withdrawal):
            self.withdrawn.update(payload.event_ids)
        elif isinstance(payload, Prune):
            self.prunes[payload.session_id] = payload
        elif isinstance(payload, Redaction) and payload.reason != f"pruned: {COPY_REASON}":
            self.redacted.update(each.event_id for each in payload.targets)
        if event.type in _NOT_MERGED or event.session_id.startswith(RESERVED_PREFIX):
            return
        self.sessions[event.session_id].append(event.position)
        if found := SourceId.of(event.event_id):
            file = self.files.setdefault(found.generation, OtherFile(event.session_id))
            if isinstance(payload, Source):
                file.source = payload
            if stored.packed_record is not None:
                if found.record <= next(reversed(file.records), 0):
                    raise BadInput("its source record is out of order")
                file.records[found.record] = event.position
        elif stored.packed_record is not None or event.type == "source":
            raise BadInput("its id names no source")

    def at(self, position: int) -> StoredEvent:
        return stored_at(self._db, position)

    def stored(self, session_id: str) -> Iterator[StoredEvent]:
        return map(self.at, self.sessions[session_id])

    def events(self, session_id: str) -> list[Event]:
        """Those that no reparse has withdrawn."""
        return [each.event for each in self.stored(session_id) if each.event.event_id not in self.withdrawn]

    def is_masked(self, event_id: str) -> bool:
        return event_id in self._walk.redactions.commitments
