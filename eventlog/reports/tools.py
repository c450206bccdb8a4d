"""How each tool fared, and pages of single calls."""

from sqlite3 import Connection
from typing import NamedTuple

from eventlog.reports.filters import check_choices
from eventlog.reports.pruned import saying_pruned
from projections import Filters
from projections.tool_calls import HAS_STATUS, STATUS_FILTERS, ToolCall, calls_where


class ToolSummary(NamedTuple):
    name: str
    calls: int
    errors: int  # Without those that were refused.
    failure_rate: float | None  # Among the calls that ran and whose outcome is known.
    unknown: int
    unanswered: int
    orphans: int
    mean_duration_ms: int | None
    max_duration_ms: int | None
    unknown_durations: int
    denied: int


def tool_summaries(db: Connection, filters: Filters) -> list[ToolSummary]:
    """A row for each tool, the most used first."""
    failed = "sum(status = 'error' AND NOT denied)"
    sql = f"""
        SELECT name, count(call_position) AS calls, {failed},
            1.0 * {failed} / sum(status IN ('ok', 'error') AND NOT denied),
            sum(status = 'unknown'), sum(status = 'unanswered'), sum(status = 'orphan'),
            CAST(round(avg(duration_ms)) AS INTEGER), max(duration_ms), count(call_position) - count(duration_ms),
            sum(denied)
        FROM tool_calls WHERE {calls_where(filters)} AND NOT inherited GROUP BY name ORDER BY calls DESC, name
    """
    return [ToolSummary._make(row) for row in db.execute(sql, filters.parameters)]


def calls(
    db: Connection,
    filters: Filters,
    limit: int,
    skip: int = 0,
    *,
    slowest: bool,
    tool: str | None = None,
    status: str | None = None,
) -> list[ToolCall]:
    """Calls, the newest or the slowest first. Their text is read only once they are chosen.

    The status `error` leaves out refused calls, as the counts of failures do.
    """
    check_choices("status", [status], STATUS_FILTERS)
    order = f"{'duration_ms DESC, ' if slowest else ''}called_at DESC, call_position DESC, result_position DESC"
    key = "session_id, tool_use_id, call_position, call_block, result_position, result_block"
    chosen = f"""
        SELECT {key} FROM tool_calls
        WHERE {calls_where(filters)} AND NOT inherited
          AND (:tool IS NULL OR name = :tool) AND {HAS_STATUS} AND NOT (denied AND :status IS 'error')
        ORDER BY {order} LIMIT :limit OFFSET :skip
    """
    whole = f"SELECT {', '.join(ToolCall._fields)} FROM tool_calls WHERE ({key}) IS (?, ?, ?, ?, ?, ?)"
    parameters = filters.parameters | {"tool": tool, "status": status, "limit": limit, "skip": skip}
    keys = db.execute(chosen, parameters).fetchall()
    return [saying_pruned(db, ToolCall._make(db.execute(whole, row).fetchone())) for row in keys]
