"""Where else an event's content lies: one source record can give several events, and of several sessions."""

from collections.abc import Iterable, Iterator, Set
from functools import cache
from sqlite3 import Connection

from eventlog.audit.walk import stored_at
from eventlog.errors import StorageError
from eventlog.model.event import Event
from eventlog.model.jsontext import from_data
from eventlog.model.masking import quoted_by_copies, strings_in
from eventlog.store.rows import StoredEvent
from eventlog.store.store import EVENT_COLUMNS
from projections import Filters
from projections.events import withdrawn
from projections.origins import CORRECTION_MARK, origin_of

_NESTED_LINE = b'"agent_progress"'  # Claude Code repeats a subagent's lines in its parent's file.
_OF_A_RECORD = "event_id > :record AND event_id < :record || 'a'"


def speaks_of_others(db: Connection, event: Event, record: bytes | None) -> bool:
    """Whether the event, or the source record that it carries, holds another session's content."""
    if record is None:
        return _is_about_others(db, event, event.session_id)
    parts = _parts(db, event)
    return _NESTED_LINE in record or any(_is_about_others(db, part, event.session_id) for part in parts)


def _is_about_others(db: Connection, event: Event, session_id: str) -> bool:
    if event.session_id != session_id or event.type not in ("title", "usage"):
        return event.session_id != session_id
    form = from_data(event.data)
    sql = "SELECT 1 FROM message_ids JOIN events USING (position) WHERE message_id = ? AND session_id = ?"
    if "message_id" in form:
        return not db.execute(sql, (form["message_id"], session_id)).fetchone()
    return bool(form.get("nested"))


def other_readings(db: Connection, events: Iterable[Event]) -> set[int]:
    """The positions of these events as a reparse found them or left them: withdrawn, corrected, or appended again."""
    positions: set[int] = set()
    gone = cache(lambda session_id: withdrawn(db, session_id))
    # An event that came from no record is moved as it is, and its id gains a mark. A program's ids may have one too.
    sql = """
        SELECT position, event_id FROM events WHERE event_id >= ? AND event_id < ?
        AND +session_id = ? AND occurred_at IS ? AND data = ?
    """
    records: dict[str, tuple[Event, set[str]]] = {}  # An event of each, and what its withdrawn events say.
    for event in events:
        if record := _record_of(event.event_id):
            _, said = records.setdefault(record, (event, set()))
            said |= {event.data, *quoted_by_copies(event.data)} if event.event_id in gone(event.session_id) else set()
        else:
            stem = event.event_id.partition(CORRECTION_MARK)[0]
            alike = dict(db.execute(sql, (stem, f"{stem}\x7f", event.session_id, event.occurred_at, event.data)))
            positions.update(alike if gone(event.session_id).intersection(alike.values()) else ())
    for event, said in records.values():
        for part in _parts(db, event):
            if part.event_id in gone(part.session_id) or (said and said & {part.data, *quoted_by_copies(part.data)}):
                positions.add(part.position)
    return positions


def spills_and_records(db: Connection, events: Iterable[Event]) -> tuple[set[int], set[int]]:
    """The positions of the tool outputs that these events spilled, and of the events that carry their records."""
    event_ids, session_ids = set(), set()
    spills: set[str | None] = set()
    for event in events:
        event_ids.add(event.event_id)
        session_ids.add(event.session_id)
        if event.type == "message":
            spills.update(block.get("spill") for block in from_data(event.data)["blocks"])
    # The table has only the latest event of each name. Any earlier ones are in the same session.
    sql = "SELECT session_id FROM spills JOIN events USING (position) WHERE name = ?"
    owners = session_ids | {owner for name in filter(None, spills) for (owner,) in db.execute(sql, (name,))}
    sql = "SELECT position, json_extract(data, '$.name') FROM events WHERE session_id = ? AND type = 'spill'"
    found = (row for owner in (owners if any(spills) else ()) for row in db.execute(sql, (owner,)))
    parts = {position for position, name in found if name in spills}
    # A rewritten file holds a message again, under an event that only points at the first.
    sql = "SELECT event_id, data FROM events WHERE session_id = ? AND type = 'repeat'"
    repeats = [row for session_id in session_ids for row in db.execute(sql, (session_id,))]
    event_ids |= {event_id for event_id, data in repeats if event_ids.intersection(from_data(data)["event_ids"])}
    sql = f"SELECT position FROM events JOIN sources USING (position) WHERE {_OF_A_RECORD}"
    records = set(map(_record_of, event_ids)) - {None}
    return parts, {position for record in records for (position,) in db.execute(sql, {"record": record})}


def repeating_records(db: Connection, events: Iterable[Event], known: Set[int]) -> set[int]:
    """The positions, beyond those `known`, of the source records that repeat these messages without giving an event.

    Agents write a message again for their screens and queues. Such a record holds the whole of a text, or the id of
    a call, which no message that came from it shows.
    """
    quotes: dict[str, set[str]] = {}
    for event in events:
        if event.type == "message":
            quotes.setdefault(event.session_id, set()).update(quoted_by_copies(event.data))
    sql = "SELECT position FROM events JOIN sources USING (position) WHERE session_id = ?"
    return {
        position
        for session_id, own in quotes.items()
        for (position,) in db.execute(sql, (session_id,))
        if position not in known and _repeats(db, stored_at(db, position), own)
    }


def _repeats(db: Connection, stored: StoredEvent, quotes: set[str]) -> bool:
    try:
        found = quotes & strings_in(stored.record or b"")
    except StorageError:  # It can't be ruled out, so the redaction will report it as damaged.
        return True
    shown = (strings_in(part.data) for part in _parts(db, stored.event) if part.type == "message")
    return bool(found and found.difference(*shown))


def shown_by_messages(db: Connection, event: Event) -> set[str]:
    """The strings of the messages that an event's source record gave, or that it holds again."""
    parts = list(_parts(db, event))
    repeated = (event_id for part in parts if part.type == "repeat" for event_id in from_data(part.data)["event_ids"])
    sql = f"SELECT {EVENT_COLUMNS} FROM events WHERE event_id = ?"
    parts += [Event._make(row) for event_id in repeated for row in db.execute(sql, (event_id,))]
    return set().union(*(strings_in(part.data) for part in parts if part.type == "message"))


def with_subagents(db: Connection, session_id: str) -> set[str]:
    filters = Filters(session_id, subagents=True)
    sql = f"SELECT session_id FROM sessions WHERE {filters.where('session_id')}"
    return {session_id, *(name for (name,) in db.execute(sql, filters.parameters))}


def titles_of(db: Connection, session_id: str) -> set[int]:
    """The positions of the titles that any file gives to one of the session's messages, withdrawn ones included."""
    own = "SELECT json_extract(data, '$.message_id') FROM events WHERE session_id = ?1 AND type = 'message'"
    sql = f"""
        SELECT position FROM message_titles WHERE message_id IN ({own})
        UNION SELECT position FROM withdrawn CROSS JOIN events USING (position)
        WHERE type = 'title' AND json_extract(data, '$.message_id') IN ({own})
    """
    return {position for (position,) in db.execute(sql, (session_id,))}


def _parts(db: Connection, event: Event) -> Iterator[Event]:
    """The events that came from the same source record."""
    sql = f"SELECT {EVENT_COLUMNS} FROM events WHERE {_OF_A_RECORD}"
    return map(Event._make, db.execute(sql, {"record": _record_of(event.event_id)}).fetchall())


def _record_of(event_id: str) -> str | None:
    """What the ids of the events from this event's record begin with."""
    return origin.record_prefix if (origin := origin_of(event_id)) and origin.record else None
