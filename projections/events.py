"""Events as a fold sees them, and the ways to reach earlier ones."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from sqlite3 import Connection, OperationalError
from typing import Any

LOSSES_STREAM = "$losses"
BATCH_EVENTS_MAX = 1000
BATCH_CHARACTERS_MAX = 8 * 2**20

_parse = json.JSONDecoder().raw_decode  # `data` has no white space to skip.
_SELECT = "SELECT position, session_id, version, event_id, type, occurred_at, data FROM events"
_SELECT_BATCH = f"{_SELECT} WHERE position > ? AND position <= ? ORDER BY position LIMIT {BATCH_EVENTS_MAX}"


class Event:
    """One row of `events`. `form` is its `data`, parsed on first use and shared by all projections."""

    position: int
    session_id: str
    version: int
    event_id: str
    type: str
    occurred_at: str | None
    data: str

    def __init__(
        self,
        position: int,
        session_id: str,
        version: int,
        event_id: str,
        type: str,
        occurred_at: str | None,
        data: str,
        form: dict[str, Any] | None = None,
    ) -> None:
        self.position, self.session_id, self.version = position, session_id, version
        self.event_id, self.type, self.occurred_at, self.data = event_id, type, occurred_at, data
        if form is not None:
            self.form = form

    @cached_property
    def form(self) -> dict[str, Any]:
        form: dict[str, Any] = _parse(self.data)[0]
        return form

    def with_form(self, form: dict[str, Any]) -> "Event":
        envelope = (self.position, self.session_id, self.version, self.event_id, self.type, self.occurred_at)
        return Event(*envelope, self.data, form)


def batches(db: Connection, after: int, through: int) -> Iterator[Sequence[Event]]:
    """The events after one position and up to another."""
    while after < through and (batch := _read_batch(db, after, through)):
        yield batch
        after = batch[-1].position


def _read_batch(db: Connection, after: int, through: int) -> list[Event]:
    batch, characters = [], 0
    rows = db.execute(_SELECT_BATCH, (after, through))
    for row in rows:
        batch.append(Event(*row))
        characters += len(row[-1])
        if characters > BATCH_CHARACTERS_MAX:
            break
    rows.close()
    return batch


def find(db: Connection, event_id: str, before: int) -> Event | None:
    """The event with an id, unless it lies ahead: a fold must not depend on what it hasn't reached."""
    row = db.execute(f"{_SELECT} WHERE event_id = ? AND position < ?", (event_id, before)).fetchone()
    return Event(*row) if row else None


def at(db: Connection, position: int) -> Event:
    return Event(*db.execute(f"{_SELECT} WHERE position = ?", (position,)).fetchone())


def own_events(db: Connection, session_id: str, before: int, *, backwards: bool = False) -> Iterator[Event]:
    """The events of one stream before a position, without those that were withdrawn."""
    sql = f"{_SELECT} WHERE session_id = ? AND +position < ? ORDER BY version {'DESC' if backwards else ''}"
    gone = withdrawn(db, session_id)
    return (Event(*row) for row in db.execute(sql, (session_id, before)) if row[3] not in gone)


def withdrawal_prefix(session_id: str) -> str:
    """How the ids of a session's withdrawals begin, so that the index of ids finds them."""
    return f"withdrawal:{session_id[:400]}:"


def withdrawn(db: Connection, session_id: str, version: int | None = None) -> set[str]:
    """The ids of the session's events that a reparse has withdrawn, by now or by a version."""
    sql = """
        SELECT version, data FROM events
        WHERE event_id > :prefix AND event_id < :prefix || 'g' AND +session_id = :session_id AND type = 'withdrawal'
    """
    rows = db.execute(sql, {"prefix": withdrawal_prefix(session_id), "session_id": session_id})
    return {each for at, data in rows if version is None or at <= version for each in _parse(data)[0]["event_ids"]}


def lost_events(db: Connection, through: int = 2**63 - 1) -> set[str]:
    """The ids of the events that a salvage lost and that have not come back, and of those that lean on a lost one.

    A loss is always logged before its files are folded, so a fold may ask about the events up to a position.
    """
    listed = (
        "SELECT value FROM events AS loss, json_each(loss.data, '$.{}') WHERE session_id = ?1 AND loss.type = 'loss'"
    )
    has_come_back = "EXISTS (SELECT 1 FROM events WHERE event_id = value AND position <= ?2)"
    sql = f"{listed.format('event_ids')} AND NOT {has_come_back} UNION {listed.format('leaning')}"
    return {event_id for (event_id,) in db.execute(sql, (LOSSES_STREAM, through))}


def copies_in(db: Connection, session_id: str, version: int | None = None) -> dict[str, bool]:
    """The ids of the session's events that are known to be copies, by now or by a version. True marks a hidden one."""
    sql = """
        SELECT event_id, is_hidden FROM copied_events JOIN events USING (position) WHERE copied_events.session_id = ?1
        AND (?2 IS NULL OR found_at <= (SELECT position FROM events WHERE session_id = ?1 AND version = ?2))
    """
    try:
        return dict(db.execute(sql, (session_id, version)))
    except OperationalError as error:
        if "no such table" not in str(error):
            raise
        return {}  # An earlier release wrote the log, and it is open only for reading.


def skipped(db: Connection, session_id: str, version: int | None = None) -> set[str]:
    """The ids of the session's events that readers skip: those that were withdrawn, and the hidden copies."""
    hidden = {event_id for event_id, is_hidden in copies_in(db, session_id, version).items() if is_hidden}
    return withdrawn(db, session_id, version) | hidden


def not_withdrawn(db: Connection, events: Sequence[Event]) -> Sequence[Event]:
    """Folds never see a withdrawn event. A projection that has seen one before it was withdrawn starts again."""
    sql = """
        SELECT 1 FROM events WHERE event_id > :prefix AND event_id < :prefix || 'g' AND +position > :position LIMIT 1
    """
    firsts = {event.session_id: event.position for event in reversed(events)}
    gone = {
        event_id
        for session_id, position in firsts.items()
        if db.execute(sql, {"prefix": withdrawal_prefix(session_id), "position": position}).fetchone()
        for event_id in withdrawn(db, session_id)
    }
    return [event for event in events if event.event_id not in gone] if gone else events


def lineage(db: Connection, session_id: str, version: int) -> list[tuple[str, int]]:
    """The streams that make up a session's history, oldest first, each with the version it is shared up to."""
    streams = [(session_id, version)]
    sql = """
        SELECT parent.session_id, parent.version
        FROM events AS fork JOIN events AS parent ON parent.event_id = json_extract(fork.data, '$.event_id')
        WHERE fork.session_id = ? AND fork.version = 1 AND fork.type = 'fork'
          AND parent.position < fork.position
    """
    while version and (parent := db.execute(sql, (streams[-1][0],)).fetchone()):
        streams.append(parent)
    return streams[::-1]


def history(db: Connection, session_id: str, version: int, *, backwards: bool = False) -> Iterator[Event]:
    """A session's events up to a version, with those that it shares as a fork."""
    streams = lineage(db, session_id, version)
    sql = f"{_SELECT} WHERE session_id = ? AND version <= ? ORDER BY version {'DESC' if backwards else ''}"
    for stream in reversed(streams) if backwards else streams:
        # A fork keeps the history that it was given, whatever is withdrawn from its parent later.
        gone = skipped(db, session_id) if stream[0] == session_id else skipped(db, *stream)
        yield from (Event(*row) for row in db.execute(sql, stream) if row[3] not in gone)


def is_fork(event: Event) -> bool:
    return event.type == "fork" and event.version == 1


def whole_parent(db: Connection, fork: Event) -> str | None:
    """The session that a fork shares all of, as that session stood when the fork was made. None if it shares less.

    A fold can then copy the parent's rows, and need not go through its history again.
    """
    shared = find(db, fork.form["event_id"], fork.position)
    if shared is None or shared.session_id.startswith("$") or withdrawn(db, shared.session_id):
        return None
    if copies_in(db, shared.session_id) or copies_in(db, fork.session_id):  # Either may have been folded again.
        return None
    sql = "SELECT 1 FROM events WHERE session_id = ? AND version = ? AND position < ?"
    has_gone_on = db.execute(sql, (shared.session_id, shared.version + 1, fork.position)).fetchone()
    return None if has_gone_on else shared.session_id
