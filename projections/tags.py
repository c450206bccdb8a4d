"""The labels that people and programs put on sessions."""

from collections.abc import Sequence
from sqlite3 import Connection

from projections.copies import found_from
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
    rows = db.execute(sql, (events[0].position, events[-1].position)) if found_from(db, events[0]) else ()
    pairs = {found_at: pair for found_at, *pair in rows}
    for event in events:
        if pair := pairs.get(event.position):
            db.execute("INSERT OR IGNORE INTO tags SELECT ?, key, value FROM tags WHERE session_id = ?", pair)
        if event.type == "tag":
            row = (event.session_id, event.form["key"], event.form.get("value"))
            db.execute("DELETE FROM tags WHERE session_id = ? AND key = ?", row[:2])
            db.execute("INSERT INTO tags SELECT ?1, ?2, ?3 WHERE ?3 IS NOT NULL", row)
        elif event.type == "merge":
            _label_orphans(db, event)


def _label_orphans(db: Connection, merge: Event) -> None:
    """Earlier releases left a merged subagent to inherit the labels of `import --tag`, even from a missing parent."""
    sql = """
        SELECT DISTINCT json_extract(data, '$.key'), json_extract(data, '$.value') FROM events
        WHERE position BETWEEN ? AND ? AND +type = 'tag' AND +event_id GLOB 'label-*'
    """
    if not (labels := db.execute(sql, (merge.form["first"], merge.position)).fetchall()):
        return
    sql = """
        WITH spans AS MATERIALIZED (
            SELECT json_extract(data, '$.first') AS first, position AS last FROM events
            WHERE session_id = :stream AND position <= :now AND json_extract(data, '$.log_id') = :log_id
        ) INSERT OR IGNORE INTO tags SELECT session_id, :key, :value FROM session_facts AS child
        WHERE parent_session_id IS NOT NULL AND NOT EXISTS (
            SELECT 1 FROM events WHERE session_id = parent_session_id AND type IN ('session', 'message')
            AND +position < :now
        ) AND EXISTS (
            SELECT 1 FROM events, spans WHERE session_id = child.session_id AND type = 'session'
            AND json_extract(data, '$.parent_session_id') IS NOT NULL AND +position BETWEEN first AND last
        )
    """
    this = {"stream": merge.session_id, "now": merge.position, "log_id": merge.form["log_id"]}
    db.executemany(sql, [this | {"key": key, "value": value} for key, value in labels])


TAGS = Projection("tags", 4, _SCHEMA, _fold)
