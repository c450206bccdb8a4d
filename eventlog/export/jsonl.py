"""Whole events, one a line."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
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
    is_by_period = bool(filters.since or filters.until)
    parts += [_timeless(log, with_subagents)] if is_by_period else []
    events = (next(same) for _, same in groupby(merge(*parts, key=_position), _position))
    if not is_by_period:
        return events
    # A withdrawal has no time, so an export by period could not say that an event was withdrawn.
    gone = {position for (position,) in log.store.fetch("SELECT position FROM withdrawn")}
    session_ids = {session.session_id for session in log.sessions(with_subagents._replace(since=None, until=None))}
    return (stored for stored in _whole_records(log.store, events, session_ids) if stored.event.position not in gone)


def _timeless(log: EventLog, filters: Filters) -> Iterator[StoredEvent]:
    """A record with no time and no message, such as a title, goes with the one before it, or else with the first."""
    sql = f"""
        SELECT event_id, position, occurred_at IS NOT NULL OR type = 'message',
            {filters.where("session_id", "occurred_at")}
        FROM events WHERE session_id = :name AND position NOT IN withdrawn
    """
    files = defaultdict[Generation, defaultdict[int, list[int]]](lambda: defaultdict(list))
    is_chosen = defaultdict[Generation, dict[int, bool]](dict)  # By record, for those that are not timeless.
    for session in log.sessions(filters):
        for event_id, position, is_timed, is_in in log.store.fetch(
            sql, filters.parameters | {"name": session.session_id}
        ):
            if (origin := origin_of(event_id)) and origin.record:
                files[file := Generation(*origin[:2])][origin.record].append(position)
                if is_timed:
                    is_chosen[file][origin.record] = bool(is_in or is_chosen[file].get(origin.record))
    positions = []
    for file, timed in is_chosen.items():
        follows_a_chosen = timed[min(timed)]
        for number, own in sorted(files[file].items()):
            follows_a_chosen = timed.get(number, follows_a_chosen)
            positions += own if follows_a_chosen and number not in timed else []
    return filter(None, map(log.store.at, sorted(positions)))


def _losses(log: EventLog, filters: Filters) -> Iterator[StoredEvent]:
    """What a salvage lost of these sessions. Without that, their files would pass for whole ones in another log."""
    for stored in log.store.read_stored(session_id=LOSSES_STREAM):
        loss = cast(Loss, stored.event.payload)
        damaged = set(filter(None, map(Generation.of_event, (*loss.event_ids, *loss.leaning))))
        names = {name for generation in damaged for name in generation.session_ids(log.store)}
        if any(session.session_id in names for session in log.sessions(filters)):
            yield stored


def _whole_records(store: Store, events: Iterable[StoredEvent], session_ids: Set[str]) -> Iterator[StoredEvent]:
    """Each event with the others that its record gave these sessions.

    A log that had only some would take them for all.
    """
    for record, group in groupby(events, lambda stored: first_reading_of(stored.event)):
        chosen = list(group)
        if isinstance(record, int) or not (origin := origin_of(chosen[0].event.event_id)):
            yield from chosen
            continue
        sessions = {stored.event.session_id for stored in chosen}
        already_read = {stored.event.position: stored for stored in chosen}
        for event in Generation(*origin[:2]).events(store, origin.record):
            if (event.session_id in sessions or event.session_id in session_ids) and first_reading_of(event) == record:
                yield from filter(None, [already_read.get(event.position) or store.at(event.position)])


def _position(stored: StoredEvent) -> int:
    return stored.event.position
