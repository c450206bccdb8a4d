"""How many source records of each kind were kept without giving anything to the conversation."""

from collections import Counter
from collections.abc import Sequence
from sqlite3 import Connection

from projections.events import Event
from projections.projection import Projection

_SCHEMA = """
CREATE TABLE unread_records (
    source_event_id TEXT NOT NULL,
    is_damaged INTEGER NOT NULL,
    kind TEXT NOT NULL,
    records INTEGER NOT NULL,
    first_position INTEGER NOT NULL,
    PRIMARY KEY (source_event_id, is_damaged, kind)
) WITHOUT ROWID;
CREATE INDEX unread_records_by_kind ON unread_records (kind, first_position);
"""


def _fold(db: Connection, events: Sequence[Event]) -> None:
    counts: Counter[tuple[str, bool, str]] = Counter()
    firsts: dict[tuple[str, bool, str], int] = {}
    for event in events:
        if event.type in ("record", "damaged"):
            # An imported event's id is SOURCE:GENERATION:RECORD:PART, and record 0 is the source event.
            key = (f"{event.event_id.rsplit(':', 2)[0]}:0:0", event.type == "damaged", event.form.get("kind", ""))
            counts[key] += 1
            firsts.setdefault(key, event.position)
    sql = "INSERT INTO unread_records VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET records = records + ?4"
    db.executemany(sql, [(*key, count, firsts[key]) for key, count in counts.items()])


UNREAD = Projection("unread", 1, _SCHEMA, _fold, deferred=True)
