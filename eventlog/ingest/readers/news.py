"""The part of another log that a merge must read, if that log was merged before and has only grown since."""

import hashlib
import json
import re
import sqlite3
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from eventlog.audit.merkle import Tree
from eventlog.audit.walk import Walk
from eventlog.model.event import Event
from eventlog.model.payloads import EXCLUSIONS_STREAM, MERGES_STREAM, PRUNES_STREAM, REDACTIONS_STREAM
from eventlog.store.hashing import node
from eventlog.store.seen import SeenFile
from eventlog.store.sources import NAMESAKES, RENAMED
from eventlog.store.store import EVENT_COLUMNS, Store
from eventlog.store.subtrees import subtree_hash
from projections.events import LOSSES_STREAM
from projections.origins import origin_of

COPIED = "copied"  # The conditions under which an export made this log an exact copy.
_CHANGED = "SELECT DISTINCT session_id FROM events NOT INDEXED WHERE position > ?"


class LastMerge(NamedTuple):
    """A merge that left nothing to do. Like a file's bookmark, it saves reading, and can be dropped.

    If that of an exact copy is dropped, a later period of one of its sessions is named apart.
    """

    size: int
    root: str
    position: int  # Of this log, afterwards.

    @classmethod
    def of(cls, store: Store, log_id: str, conditions: str) -> Self | None:
        seen = SeenFile(_key(log_id), "").previous(store)
        found = seen and re.fullmatch(rf"{conditions} (\d{{1,15}}) (\S+) (\d{{1,15}})", seen.signature)
        return cls(int(found[1]), found[2], int(found[3])) if found else None

    def save(self, store: Store, log_id: str, conditions: str) -> None:
        with store.transaction():
            SeenFile(_key(log_id), " ".join(map(str, (conditions, *self)))).save(store)

    def events_in_question(self, store: Store, db: sqlite3.Connection) -> list[int]:
        """Their earlier positions in the sessions that either log has changed since, and in those that these name."""
        names = {name for (name,) in (*store.fetch(_CHANGED, (self.position,)), *db.execute(_CHANGED, (self.size,)))}
        waiting, done, positions = [*names, REDACTIONS_STREAM, PRUNES_STREAM, LOSSES_STREAM], {MERGES_STREAM}, []
        while waiting:
            if (stem := RENAMED.sub("", waiting.pop())) not in done:
                done.add(stem)
                events = list(
                    map(Event._make, db.execute(f"SELECT {EVENT_COLUMNS} FROM events WHERE {NAMESAKES}", (stem,)))
                )
                positions += [event.position for event in events if event.position <= self.size]
                waiting += self._sessions_named_in(events, db)
        return sorted(set(positions))

    def _sessions_named_in(self, events: Sequence[Event], db: sqlite3.Connection) -> Iterator[str]:
        event_ids = {origin.source_event_id for event in events if (origin := origin_of(event.event_id))}
        for event in events:
            if event.type == "session":
                yield from filter(None, map(event.form.get, ("parent_session_id", "forked_from")))
            elif event.type == "fork":
                event_ids.add(event.form["event_id"])
            elif event.type == "redaction" and event.position > self.size:
                event_ids.update(target["event_id"] for target in event.form["targets"])
        sql = "SELECT DISTINCT session_id FROM json_each(?) CROSS JOIN events ON event_id = value"
        yield from (name for (name,) in db.execute(sql, (json.dumps(list(event_ids)),)))


def tree_through(db: sqlite3.Connection, walk: Walk, positions: Sequence[int]) -> Tree:
    """A log's tree, hashed afresh from the events at these positions. If its root is right, so are they."""

    def subtree(low: int, high: int) -> bytes:
        if bisect_right(positions, low) == bisect_right(positions, high):
            return subtree_hash(db, low, high)
        middle = (low + high) // 2
        return walk.leaf_at(high) if middle == low else node(subtree(low, middle), subtree(middle, high))

    return Tree(subtree)


def _key(log_id: str) -> bytes:
    return hashlib.sha256(f"log {log_id}".encode()).digest()[:16]


def conditions_of(store: Store, tags: Mapping[str, str], erase: bool | None) -> str:
    """Under other conditions, a merge could do more with the same events."""
    conditions = sorted(tags.items()), bool(erase), store.version(EXCLUSIONS_STREAM)
    return hashlib.sha256(ascii(conditions).encode()).hexdigest()[:16]
