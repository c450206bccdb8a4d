"""How many source records of each kind were kept without giving anything to the conversation."""

from collections import Counter
from collections.abc import Sequence
from sqlite3 import Connection

from projections.events import Event
from projections.origins import origin_of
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
            origin = origin_of(event.event_id)
            key = (origin.source_event_id if origin else "", event.type == "damaged", event.form.get("kind", ""))
            counts[key] += 1
            firsts.setdefault(key, event.position)
    sql = "INSERT INTO unread_records VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET records = records + ?4"
    db.executemany(sql, [(*key, count, firsts[key]) for key, count in counts.items()])


UNREAD = Projection("unread", 2, _SCHEMA, _fold, deferred=True)
