"""Whole events, one a line."""

from collections.abc import Iterator
from heapq import merge
from itertools import groupby

from eventlog.export.selection import selected
from eventlog.formats.event_lines import EventLine, write_line
from eventlog.log import EventLog
from eventlog.store.rows import StoredEvent
from projections import Filters
from projections.events import lineage


def event_lines(log: EventLog, filters: Filters = Filters()) -> Iterator[str]:  # noqa: B008
    """A session comes with its subagents and, if it is a fork, with the history that it shares."""
    log_id = log.log_id
    for stored in exported_events(log, filters):
        line = EventLine(log_id, stored.event, stored.salt, stored.commitment, stored.leaf, stored.record)
        yield write_line(line) + "\n"


def exported_events(log: EventLog, filters: Filters) -> Iterator[StoredEvent]:
    if filters == Filters(tz=filters.tz):
        return log.store.read_stored()
    parts = [selected(log, filters._replace(subagents=True), through=log.position)]
    members = log.sessions(Filters(filters.session, subagents=True)) if filters.session is not None else ()
    for member in members:  # Each conversation of a run that went live is a fork.
        with log.store.connection() as db:
            ancestors = lineage(db, member.session_id, log.store.version(member.session_id))[:-1]
        for session_id, version in ancestors:
            position = log.store.positions(session_id)[version - 1]
            parts.append(selected(log, filters._replace(session=session_id), through=position))
    events = (next(same) for _, same in groupby(merge(*parts, key=_position), _position))
    # A withdrawal has no time, so an export by period could not say that an event was withdrawn.
    sql = "SELECT position FROM withdrawn"
    gone = {position for (position,) in log.store.fetch(sql)} if filters.since or filters.until else set()
    return (stored for stored in events if stored.event.position not in gone)


def _position(stored: StoredEvent) -> int:
    return stored.event.position
