"""The labels that people and programs put on sessions."""

from collections.abc import Sequence
from sqlite3 import Connection

from projections.events import Event
from projections.projection import Projection

_SCHEMA = """
CREATE TABLE tags (
    session_id TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (session_id, key)
) WITHOUT ROWID;
CREATE INDEX tags_by_value ON tags (key, value);
"""


def _fold(db: Connection, events: Sequence[Event]) -> None:
    for event in events:
        if event.type == "tag":
            row = (event.session_id, event.form["key"], event.form.get("value"))
            db.execute("DELETE FROM tags WHERE session_id = ? AND key = ?", row[:2])
            db.execute("INSERT INTO tags SELECT ?1, ?2, ?3 WHERE ?3 IS NOT NULL", row)


TAGS = Projection("tags", 1, _SCHEMA, _fold)
