"""Whole events, one a line."""

from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import groupby
from typing import cast

from eventlog.export.selection import selected
from eventlog.formats.event_lines import EventLine, write_line
from eventlog.log import EventLog
from eventlog.model.payloads import Loss
from eventlog.store.rows import StoredEvent
from eventlog.store.sources import Generation, first_reading_of
from eventlog.store.store import Store
from projections import Filters
from projections.events import LOSSES_STREAM, lineage
from projections.origins import origin_of


def event_lines(log: EventLog, filters: Filters = Filters()) -> Iterator[str]:  # noqa: B008
    """A session comes with its subagents and, if it is a fork, with the history that it shares."""
    log_id = log.log_id
    for stored in exported_events(log, filters):
        line = EventLine(log_id, stored.event, stored.salt, stored.commitment, stored.leaf, stored.record)
        yield write_line(line) + "\n"


def exported_events(log: EventLog, filters: Filters) -> Iterator[StoredEvent]:
    if filters == Filters(tz=filters.tz):
        return log.store.read_stored()
    with_subagents = filters._replace(subagents=True)
    parts = [selected(log, with_subagents, through=log.position), _losses(log, with_subagents)]
    members = log.sessions(Filters(filters.session, subagents=True)) if filters.session is not None else ()
    for member in members:  # Each conversation of a run that went live is a fork.
        with log.store.connection() as db:
            ancestors = lineage(db, member.session_id, log.store.version(member.session_id))[:-1]
        for session_id, version in ancestors:
            position = log.store.positions(session_id)[version - 1]
            parts.append(selected(log, filters._replace(session=session_id), through=position))
    events = (next(same) for _, same in groupby(merge(*parts, key=_position), _position))
    if not (filters.since or filters.until):
        return events
    # A withdrawal has no time, so an export by period could not say that an event was withdrawn.
    gone = {position for (position,) in log.store.fetch("SELECT position FROM withdrawn")}
    return (stored for stored in _whole_records(log.store, events) if stored.event.position not in gone)


def _losses(log: EventLog, filters: Filters) -> Iterator[StoredEvent]:
    """What a salvage lost of these sessions. Without that, their files would pass for whole ones in another log."""
    for stored in log.store.read_stored(session_id=LOSSES_STREAM):
        loss = cast(Loss, stored.event.payload)
        damaged = set(filter(None, map(Generation.of_event, (*loss.event_ids, *loss.leaning))))
        names = {name for generation in damaged for name in generation.session_ids(log.store)}
        if any(session.session_id in names for session in log.sessions(filters)):
            yield stored


def _whole_records(store: Store, events: Iterable[StoredEvent]) -> Iterator[StoredEvent]:
    """Each event with the others that its record gave its session. A log that had only some would take them for all."""
    for record, group in groupby(events, lambda stored: first_reading_of(stored.event)):
        chosen = list(group)
        if isinstance(record, int) or not (origin := origin_of(chosen[0].event.event_id)):
            yield from chosen
            continue
        sessions = {stored.event.session_id for stored in chosen}
        already_read = {stored.event.position: stored for stored in chosen}
        for event in Generation(*origin[:2]).events(store, origin.record):
            if event.session_id in sessions and first_reading_of(event) == record:
                yield from filter(None, [already_read.get(event.position) or store.at(event.position)])


def _position(stored: StoredEvent) -> int:
    return stored.event.position
