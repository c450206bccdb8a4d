"""What a report could not look at, because it was pruned. Without this, "nothing found" would be a false all-clear."""

from sqlite3 import Connection

from eventlog.display import plural
from projections import Filters
from projections.copies import IS_SHOWN
from projections.filters import PRUNED, is_pruned, or_pruned
from projections.tool_calls import ToolCall


def pruned_notes(db: Connection, filters: Filters) -> list[str]:
    """A sentence on the pruned messages that the filters cover, if there are any."""
    scope = filters._replace(branch=None)  # Pruning takes a session's branch too, so it may have been any.
    sql = f"""
        SELECT count(*), count(DISTINCT session_id) FROM erased_events CROSS JOIN events USING (position)
        WHERE type = 'message' AND {is_pruned("data")} AND {IS_SHOWN} AND position NOT IN withdrawn
        AND {scope.where("session_id", "occurred_at")}
    """
    messages, sessions = db.execute(sql, scope.parameters).fetchone()
    were = f"{plural(messages, 'message')} in {plural(sessions, 'session')} {'was' if messages == 1 else 'were'}"
    return [f"{were} pruned, and could not be searched or shown."] if messages else []


def branch_notes(db: Connection, filters: Filters) -> list[str]:
    """A sentence on the sessions that a branch filter misses, because pruning took the names of their branches."""
    if filters.branch is None:
        return []
    sql = f"""
        SELECT count(DISTINCT session_id) FROM session_settings AS own
        WHERE name = 'branch' AND {or_pruned("value", "own.session_id")} = '{PRUNED}'
        AND {filters._replace(branch=None).where("session_id")}
    """
    (sessions,) = db.execute(sql, filters.parameters).fetchone()
    return [f"This leaves out {plural(sessions, 'pruned session')}, whose branch is unknown."] if sessions else []


def was_pruned(db: Connection, position: int | None) -> bool:
    """Only a message says so itself. Any other event was pruned if it was erased, in a session that was pruned."""
    sql = f"""
        SELECT 1 FROM erased_events CROSS JOIN events AS own USING (position)
        WHERE position = ? AND iif(type = 'message', {is_pruned("data")}, EXISTS (
            SELECT 1 FROM events WHERE session_id = own.session_id AND type = 'message' AND {is_pruned("data")}
        ))
    """
    return db.execute(sql, (position,)).fetchone() is not None


def saying_pruned(db: Connection, call: ToolCall) -> ToolCall:
    return call._replace(
        input=PRUNED if was_pruned(db, call.call_position) else call.input,
        output=PRUNED if was_pruned(db, call.result_position) else call.output,
    )
