"""Which events are copies of others. The log keeps them all, and the reports count each thing once.

A copy may be found long after it was logged, as when a transcript follows its recording. The tokens fold finds the
copies, and runs first. The other folds are wrapped in `minding_copies`, and then fold such a session again.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from sqlite3 import Connection

from projections.events import BATCH_EVENTS_MAX, Event, own_events

Fold = Callable[[Connection, Sequence[Event]], None]

SCHEMA = """
CREATE TABLE copied_events (
    position INTEGER PRIMARY KEY,
    session_id TEXT NOT NULL,
    found_at INTEGER NOT NULL,  -- The position of the event that showed it.
    is_hidden INTEGER NOT NULL,  -- Its own session has the original, so readers skip it.
    original_session_id TEXT  -- NULL where an `inheritance` event marked it.
);
CREATE INDEX copied_events_by_session ON copied_events (session_id);
CREATE INDEX copied_events_by_finding ON copied_events (found_at);
"""
IS_SHOWN = "position NOT IN (SELECT position FROM copied_events WHERE is_hidden)"


def is_copy(event: Event) -> bool:
    """Whether an event that a wrapped fold is given counts elsewhere."""
    return bool(event.form.get("inherited")) or "copy_of" in event.form


def minding_copies(fold: Fold, *tables: str) -> Fold:
    """A fold that sees no hidden copy, and sees `copy_of` in the others' forms. `tables` have its rows by session."""

    def fold_originals(db: Connection, events: Sequence[Event]) -> None:
        first, last = events[0].position, events[-1].position
        found = db.execute(
            "SELECT position, session_id, found_at FROM copied_events WHERE found_at >= ?", (first,)
        ).fetchall()
        for session_id in sorted({name for position, name, found_at in found if position < first and found_at <= last}):
            refold(db, fold, tables, session_id, before=first)
        if shown := _marked(db, events) if found else events:
            fold(db, shown)

    return fold_originals


def refold(db: Connection, fold: Fold, tables: Sequence[str], session_id: str, before: int) -> None:
    """Make one session's rows afresh from its events before a position."""
    for table in tables:
        db.execute(f"DELETE FROM {table} WHERE session_id = ?", (session_id,))
    events = own_events(db, session_id, before)
    while batch := list(islice(events, BATCH_EVENTS_MAX)):
        if shown := _marked(db, batch):
            fold(db, shown)


def _marked(db: Connection, events: Sequence[Event]) -> list[Event]:
    sql = "SELECT position, is_hidden, original_session_id FROM copied_events WHERE position BETWEEN ? AND ?"
    copies = {position: rest for position, *rest in db.execute(sql, (events[0].position, events[-1].position))}
    shown = []
    for event in events:
        if event.position not in copies:
            shown.append(event)
        elif not copies[event.position][0]:
            shown.append(event.with_form(event.form | {"copy_of": copies[event.position][1]}))
    return shown
