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
    # The tokens of a recorded call count with its original, so the tags of the run go there too.
    sql = """
        SELECT found_at, original_session_id, session_id FROM copied_events JOIN proxied_calls USING (position)
        WHERE found_at BETWEEN ? AND ? AND NOT is_hidden
    """
    pairs = {found_at: pair for found_at, *pair in db.execute(sql, (events[0].position, events[-1].position))}
    for event in events:
        if pair := pairs.get(event.position):
            db.execute("INSERT OR IGNORE INTO tags SELECT ?, key, value FROM tags WHERE session_id = ?", pair)
        if event.type == "tag":
            row = (event.session_id, event.form["key"], event.form.get("value"))
            db.execute("DELETE FROM tags WHERE session_id = ? AND key = ?", row[:2])
            db.execute("INSERT INTO tags SELECT ?1, ?2, ?3 WHERE ?3 IS NOT NULL", row)


TAGS = Projection("tags", 2, _SCHEMA, _fold)
