"""Whole events, one a line."""

from collections.abc import Iterator

from eventlog.formats.event_lines import EventLine, write_line
from eventlog.log import EventLog


def event_lines(log: EventLog) -> Iterator[str]:
    log_id = log.log_id
    for stored in log.store.read_stored():
        line = EventLine(log_id, stored.event, stored.salt, stored.commitment, stored.leaf, stored.record)
        yield write_line(line) + "\n"
