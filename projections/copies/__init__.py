"""Which events are copies of others. The log keeps them all, and the reports count each thing once.

A copy may be found long after it was logged, as when a transcript follows its recording. The tokens fold finds the
copies, and runs first. The other folds are wrapped in `MindingCopies`, and then fold such a session again.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from sqlite3 import Connection
from weakref import WeakKeyDictionary

from projections.events import BATCH_EVENTS_MAX, Event, own_events

Fold = Callable[[Connection, Sequence[Event]], None]
_Finding = tuple[int, str, int]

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

_found_from: WeakKeyDictionary[Event, list[_Finding]] = WeakKeyDictionary()


def is_copy(event: Event) -> bool:
    """Whether an event that a wrapped fold is given counts elsewhere."""
    return bool(event.form.get("inherited")) or "copy_of" in event.form


def found_from(db: Connection, first: Event) -> list[_Finding]:
    """The copies that an event or a later one showed. Most folds ask this of each batch, so they share the answer."""
    if (found := _found_from.get(first)) is None:
        sql = "SELECT position, session_id, found_at FROM copied_events WHERE found_at >= ?"
        found = _found_from[first] = db.execute(sql, (first.position,)).fetchall()
    return found


class MindingCopies:
    """A fold that sees no hidden copy, and sees `copy_of` in the others' forms. `tables` have its rows by session."""

    def __init__(self, fold: Fold, *tables: str) -> None:
        self._fold, self._tables = fold, tables

    def __call__(self, db: Connection, events: Sequence[Event]) -> None:
        if found := found_from(db, events[0]):
            first, last = events[0].position, events[-1].position
            for name in sorted({name for position, name, found_at in found if position < first and found_at <= last}):
                self.refold(db, name, before=first)
            events = _marked(db, events)
        if events:
            self._fold(db, events)

    def refold(self, db: Connection, session_id: str, before: int) -> None:
        """Make one session's rows afresh from its events before a position. No other session's rows change."""
        for table in self._tables:
            db.execute(f"DELETE FROM {table} WHERE session_id = ?", (session_id,))
        events = own_events(db, session_id, before)
        while batch := list(islice(events, BATCH_EVENTS_MAX)):
            if shown := _marked(db, batch):
                self._fold(db, shown)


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
