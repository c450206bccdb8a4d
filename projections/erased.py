"""Which events were masked or pruned. A mask in any other event is only text that somebody wrote."""

from collections.abc import Sequence
from sqlite3 import Connection

from projections.events import Event
from projections.projection import Projection

# The reasons that eventlog itself gives. With the last two, it was not this log's owner who asked.
ON_ARRIVAL = "masked on arrival, because it was erased before"
FOR_A_COPY = "a copy without content"
IN_ANOTHER_LOG = "masked in the log {} before it was merged"

_SCHEMA = """
CREATE TABLE erased_events (
    position INTEGER PRIMARY KEY,
    redaction INTEGER NOT NULL,  -- The position of its latest redaction.
    is_withheld INTEGER NOT NULL  -- This log was given it without content, and would take the content.
);
"""
_SAVE = """
    INSERT INTO erased_events SELECT position, ?2, ?3 FROM events WHERE event_id = ?1 AND position < ?2
    ON CONFLICT DO UPDATE SET redaction = ?2, is_withheld = is_withheld AND ?3
"""


def is_withholding(reason: str | None) -> bool:
    """Whether a redaction with this reason only says that the log was never given the content."""
    start, end = IN_ANOTHER_LOG.split("{}")
    return reason is not None and (
        reason == f"pruned: {FOR_A_COPY}" or (reason.startswith(start) and reason.endswith(end))
    )


def was_masked_elsewhere(db: Connection, events: Sequence[Event]) -> bool:
    """Whether one of these came masked from another log. A merge says so as it writes them, so a fold may ask."""
    sql = """
        SELECT 1 FROM events, json_each(data, '$.targets') WHERE session_id = '$redactions'
        AND events.type = 'redaction' AND json_extract(data, '$.reason') LIKE ?
        AND json_extract(value, '$.event_id') = ?
    """
    masked = (event.event_id for event in events if "[REDACTED]" in event.data)
    return any(db.execute(sql, (IN_ANOTHER_LOG.format("%"), event_id)).fetchone() for event_id in masked)


def _fold(db: Connection, events: Sequence[Event]) -> None:
    for event in events:
        if event.type == "redaction":
            is_withheld = is_withholding(event.form.get("reason"))
            targets = event.form["targets"]
            db.executemany(_SAVE, [(target["event_id"], event.position, is_withheld) for target in targets])


ERASED = Projection("erased", 1, _SCHEMA, _fold, ignores_withdrawals=True)
