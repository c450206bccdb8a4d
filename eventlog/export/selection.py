"""The events that the shared filters cover."""

from collections.abc import Iterator

from eventlog.log import EventLog
from eventlog.store.rows import StoredEvent
from projections import Filters

# One query spans this many positions, so that it never holds the connection or the WAL for long.
PAGE_POSITIONS_MAX = 20_000


def selected(
    log: EventLog, filters: Filters, *, after: int = 0, through: int, backwards: bool = False
) -> Iterator[StoredEvent]:
    """The events between two positions that pass the filters, streamed."""
    sql = f"""
        SELECT position FROM events NOT INDEXED WHERE position > :after AND position <= :through
        AND {filters.where("session_id", "occurred_at")} ORDER BY position {"DESC" if backwards else ""}
    """
    starts = range(after, through, PAGE_POSITIONS_MAX)
    for start in reversed(starts) if backwards else starts:
        page = {"after": start, "through": min(start + PAGE_POSITIONS_MAX, through)}
        for (position,) in log.store.fetch(sql, filters.parameters | page):
            if stored := log.store.at(position):
                yield stored
