"""Sessions, with their totals."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from sqlite3 import Connection
from typing import Any, Literal, NamedTuple

from eventlog.model.times import timestamp
from eventlog.reports.filters import check_choices
from projections import Filters
from projections.filters import PRUNED
from projections.search import has_every_word
from projections.sessions import STATUSES, SessionSummary, sessions
from projections.token_report import token_report
from projections.tool_calls import calls_where
from projections.usage import COUNTERS

TOKENS = " + ".join(COUNTERS)
FAMILY = Filters("", subagents=True).where("session_id")  # The session :session, and its subagents.
WORKING_FOR_S = 10 * 60
_WARM_UP_PROMPT = "Warmup"  # What Claude Code sends to a subagent only to fill the cache.


class SessionCost(NamedTuple):
    """A session, and what it spent in a period, without its subagents."""

    summary: SessionSummary
    total_tokens: int | None = 0
    cost_microdollars: int | None = 0
    unpriced_tokens: int = 0

    @property
    def is_idle(self) -> bool:
        """Whether it has no messages, or only warmed a cache."""
        is_warm_up = self.summary.title == _WARM_UP_PROMPT and self.summary.message_count <= 2
        return is_warm_up or not self.summary.message_count


def sessions_with_costs(db: Connection, filters: Filters) -> list[SessionCost]:
    """Sessions, oldest first, each followed by its subagents."""
    chosen = sessions(db, filters._replace(subagents=True))
    rows = token_report(db, filters._replace(subagents=True), ["session"], roll_up=False)
    spent = {row["session_id"]: [row[name] for name in SessionCost._fields[1:]] for row in rows}
    return [SessionCost(each, *spent.get(each.session_id, ())) for each in chosen]


class SessionRow(NamedTuple):
    """The fields of a SessionSummary, then totals that take in its subagents."""

    session_id: str
    parent_session_id: str | None
    forked_from: str | None
    agent: str | None
    project: str | None
    title: str | None
    started_at: str | None
    ended_at: str | None
    message_count: int
    status: str
    folder: str | None
    subagents: int
    failed_calls: int
    denied_calls: int
    unanswered_calls: int
    tokens: int | None
    microdollars: int | None
    unpriced_tokens: int | None
    unknown_responses: int

    @property
    def is_working(self) -> bool:
        """Whether it is in the middle of a turn, and wrote so lately that its agent is probably still at it."""
        recently = timestamp(datetime.now(UTC) - timedelta(seconds=WORKING_FOR_S))
        return self.status.startswith("interrupted") and (self.ended_at or "") > recently


def session_row(db: Connection, session_id: str | None) -> SessionRow | None:
    rows = _rows(db, "session_id = :id", {"id": session_id})
    return rows[0] if rows else None


def related_rows(db: Connection, by: Literal["forked_from", "parent_session_id"], session_id: str) -> list[SessionRow]:
    """A session's forks or its subagents, oldest first."""
    return _rows(db, f"{by} = :id AND session_id != :id ORDER BY started_at, session_id", {"id": session_id})


def session_rows(
    db: Connection,
    filters: Filters,
    limit: int,
    skip: int = 0,
    *,
    text: str | None = None,
    status: str | None = None,
) -> list[SessionRow]:
    """Sessions, newest first. A subagent is listed only where its parent is not, or its title matches.

    The totals are those of the period and the branch in `filters`.
    """
    check_choices("status", [status], STATUSES)
    db.create_function("has_words", 1, lambda title: has_every_word(title or "", text or ""))
    chosen = f"{filters.where('session_id')} AND (:status IS NULL OR status = :status)"
    where = f"""
        {chosen} AND iif(:text IS NULL,
            NOT EXISTS (SELECT 1 FROM sessions AS parent
                WHERE session_id = sessions.parent_session_id AND session_id != sessions.session_id AND {chosen}),
            has_words(nullif(title, '{PRUNED}')) OR instr(session_id, :text) = 1)
        ORDER BY ended_at DESC, session_id LIMIT :limit OFFSET :skip
    """
    values = {"text": text, "status": status, "limit": limit, "skip": skip}
    return _rows(db, where, filters.parameters | values, filters)


def sessions_where(db: Connection, status: str | None) -> set[str] | None:
    """The ids of the sessions with a status. None if none is given."""
    rows = db.execute("SELECT session_id FROM sessions WHERE status = ?", (status,))
    return None if status is None else {session_id for (session_id,) in rows}


def _rows(db: Connection, where: str, parameters: Mapping[str, Any], period: Filters = Filters()) -> list[SessionRow]:  # noqa: B008
    within = Filters("", since=period.since, until=period.until, subagents=True, branch=period.branch)
    sql = f"SELECT {', '.join(SessionSummary._fields)} FROM sessions WHERE {where}"
    totals = f"""
        SELECT * FROM
            (SELECT count(*) - 1 FROM sessions WHERE {FAMILY}),
            (SELECT count(*) FILTER (WHERE status = 'error' AND NOT denied), count(*) FILTER (WHERE denied),
                count(*) FILTER (WHERE status = 'unanswered')
             FROM tool_calls WHERE {calls_where(within)} AND NOT inherited),
            (SELECT iif(count(*), sum({TOKENS}), 0), iif(count(*), sum(cost_microdollars), 0),
                sum({TOKENS}) FILTER (WHERE cost_microdollars IS NULL), count(*) - count(output_tokens)
             FROM costs WHERE {within.where("session_id", "occurred_at", "position")})
    """
    rows = db.execute(sql, parameters).fetchall()
    return [
        SessionRow._make(row + db.execute(totals, within.parameters | {"session": row[0]}).fetchone()) for row in rows
    ]
