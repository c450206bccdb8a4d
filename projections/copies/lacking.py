"""Whether a program's own account of a call lacks content that the recording has. If so, it must not hide that."""

from collections.abc import Iterator, Sequence
from sqlite3 import Connection

from projections.erased import was_masked_elsewhere
from projections.events import Event, lost_events, own_events
from projections.origins import Origin, origin_of
from projections.usage import call_key, reports_a_call


def has_less(db: Connection, original: Event, copies: Sequence[Event]) -> bool:
    """`copies` are the recorded answer, and then what its request added."""
    if "pruned" in copies[0].form:
        return False
    if _is_pruned(db, original):
        return True
    if not (origin := origin_of(original.event_id)):
        return False
    start, events = _since_the_call_before(db, original, origin)
    is_masked = was_masked_elsewhere(db, events) and not was_masked_elsewhere(db, copies)
    return is_masked or any(_gaps(db, origin, start, original.position))


def _is_pruned(db: Connection, original: Event) -> bool:
    """A usage report has no content to lose, so the message before it tells."""
    if original.type == "message":
        return "pruned" in original.form
    earlier = own_events(db, original.session_id, original.position, backwards=True)
    return "pruned" in next((event.form for event in earlier if event.type == "message"), {})


def _since_the_call_before(db: Connection, original: Event, origin: Origin) -> tuple[int, list[Event]]:
    """The number of the record that has the transcript's previous call, and the transcript's events after it."""
    key, events = call_key(original.event_id, original.form), [original]
    for event in own_events(db, original.session_id, original.position, backwards=True):
        if (earlier := origin_of(event.event_id)) and earlier[:2] == origin[:2]:
            if reports_a_call(event.type, event.form) and call_key(event.event_id, event.form) != key:
                return earlier.record, events
            events.append(event)
    return 0, events


def _gaps(db: Connection, origin: Origin, start: int, through: int) -> Iterator[int]:
    """The numbers of the records that a salvage, or an export of a period, has left out in whole or in part."""
    lost = {found.record_prefix for found in map(origin_of, lost_events(db, through)) if found}
    sql = "SELECT 1 FROM events WHERE event_id > ?1 AND event_id < ?1 || 'a'"
    for number in range(start + 1, origin.record + 1):
        prefix = origin._replace(record=number).record_prefix
        if prefix in lost or not db.execute(sql, (prefix,)).fetchone():
            yield number
