"""What the pages ask of the projections, beyond the reports that the commands share."""

import json
from collections.abc import Mapping
from sqlite3 import Connection
from typing import Any, Literal, LiteralString, NamedTuple

from eventlog.model.event import Event
from eventlog.model.payloads import REDACTIONS_STREAM
from eventlog.store.store import EVENT_COLUMNS
from projections import Filters
from projections.ownership import NESTED
from projections.sessions import SessionSummary
from projections.tokens import COUNTERS
from projections.tool_calls import ToolCall

_TOKENS = " + ".join(COUNTERS)
_FAMILY = Filters("", subagents=True).where("session_id")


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
    subagents: int
    failed_calls: int
    unanswered_calls: int
    tokens: int | None
    microdollars: int | None
    unpriced_tokens: int | None
    unknown_responses: int


class Response(NamedTuple):
    position: int
    is_message: bool
    tokens: int | None
    microdollars: int | None
    context_tokens: int | None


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
    agent: str | None = None,
    status: str | None = None,
) -> list[SessionRow]:
    """Sessions, newest first. A subagent is listed only where its parent is not, or its title matches."""
    chosen = f"""
        {filters.where("session_id")}
        AND (:agent IS NULL OR agent = :agent) AND (:status IS NULL OR status = :status)
    """
    where = f"""
        {chosen} AND iif(:text IS NULL,
            NOT EXISTS (SELECT 1 FROM sessions AS parent
                WHERE session_id = sessions.parent_session_id AND session_id != sessions.session_id AND {chosen}),
            instr(lower(title), lower(:text)) OR instr(session_id, :text) = 1)
        ORDER BY ended_at DESC, session_id LIMIT :limit OFFSET :skip
    """
    values = {"text": text, "agent": agent, "status": status, "limit": limit, "skip": skip}
    return _rows(db, where, filters.parameters | values)


def _rows(db: Connection, where: str, parameters: Mapping[str, Any]) -> list[SessionRow]:
    sql = f"SELECT {', '.join(SessionSummary._fields)} FROM sessions WHERE {where}"
    totals = f"""
        SELECT * FROM
            (SELECT count(*) - 1 FROM sessions WHERE {_FAMILY}),
            (SELECT count(*) FILTER (WHERE status = 'error'), count(*) FILTER (WHERE status = 'unanswered')
             FROM tool_calls WHERE {_FAMILY} AND NOT inherited),
            (SELECT iif(count(*), sum({_TOKENS}), 0), sum(cost_microdollars),
                sum({_TOKENS}) FILTER (WHERE cost_microdollars IS NULL), count(*) - count(output_tokens)
             FROM costs WHERE {_FAMILY})
    """
    rows = db.execute(sql, parameters).fetchall()
    return [SessionRow._make(row + db.execute(totals, {"session": row[0]}).fetchone()) for row in rows]


def responses(db: Connection, session_id: str) -> list[Response]:
    """The model calls that belong to a session, in log order."""
    sql = f"""
        SELECT position, (SELECT type = 'message' FROM events WHERE position = costs.position),
            {_TOKENS}, cost_microdollars,
            (SELECT {_TOKENS} - output_tokens FROM responses
             WHERE response_key = costs.response_key AND claim < {NESTED})
        FROM costs WHERE session_id = ? ORDER BY position
    """
    return list(map(Response._make, db.execute(sql, (session_id,))))


def stamp(db: Connection, session_id: str) -> str:
    """Changes whenever a session's page would: with its family's events, its forks, a redaction or its totals."""
    sql = f"""
        SELECT sum((SELECT max(version) FROM events WHERE events.session_id = watched.session_id)) FROM (
            SELECT session_id FROM sessions WHERE {_FAMILY}
            UNION SELECT session_id FROM sessions WHERE forked_from = :session UNION SELECT :redactions
        ) AS watched
    """
    (events,) = db.execute(sql, {"session": session_id, "redactions": REDACTIONS_STREAM}).fetchone()
    return f"{events}.{hash(session_row(db, session_id)) % 2**32:x}"


def redactions(db: Connection, session_id: str) -> dict[int | None, str]:
    """The position of each redacted event, with the latest reason given for it."""
    sql = """
        SELECT target.position, coalesce(json_extract(redaction.data, '$.reason'), '')
        FROM events AS redaction, json_each(redaction.data, '$.targets') AS named
        JOIN events AS target ON target.event_id = json_extract(named.value, '$.event_id')
        WHERE redaction.session_id = ? AND redaction.type = 'redaction' ORDER BY redaction.version
    """
    reasons = dict(db.execute(sql, (REDACTIONS_STREAM,)))
    # A spilled output is shown as the result that it belongs to.
    spilled = """
        SELECT spills.position, result_position FROM tool_pairings JOIN spills ON spills.name = spill
        WHERE session_id = ?
    """
    return reasons | {
        result: reasons[spill] for spill, result in db.execute(spilled, (session_id,)) if spill in reasons
    }


def first_event(db: Connection, session_id: str) -> Event:
    sql = f"SELECT {EVENT_COLUMNS} FROM events WHERE session_id = ? AND version = 1"
    return Event._make(db.execute(sql, (session_id,)).fetchone())


def first_prompt(db: Connection, session_id: str) -> str | None:
    """The first that is the session's own: a subagent may begin with a copy of its parent's history."""
    sql = """
        SELECT text FROM messages WHERE session_id = ? AND role = 'user' AND NOT injected
        AND (SELECT json_extract(data, '$.inherited') FROM events WHERE position = messages.position) IS NOT 1
        ORDER BY version LIMIT 1
    """
    (text,) = db.execute(sql, (session_id,)).fetchone() or (None,)
    return text.strip() if text else None


def fork_point(db: Connection, fork_id: str) -> int | None:
    """The position of the last event that a fork shares; None for a fork that an agent made by copying."""
    first = first_event(db, fork_id)
    if first.type != "fork":
        return None
    sql = "SELECT max(position) FROM events WHERE event_id = ?"
    position: int | None = db.execute(sql, (json.loads(first.data)["event_id"],)).fetchone()[0]
    return position


def choices(db: Connection, column: LiteralString, table: LiteralString = "sessions") -> list[str]:
    return [row[0] for row in db.execute(f"SELECT DISTINCT {column} FROM {table} WHERE {column} != '' ORDER BY 1")]


def titles(db: Connection, session_ids: list[str]) -> dict[str, str]:
    sql = "SELECT value, coalesce(title, value) FROM json_each(?) LEFT JOIN sessions ON session_id = value"
    return dict(db.execute(sql, (json.dumps(session_ids),)))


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
    """Calls, the newest or the slowest first. Their text is read only once they are chosen."""
    order = f"{'duration_ms DESC, ' if slowest else ''}called_at DESC, call_position DESC, result_position DESC"
    key = "session_id, tool_use_id, call_position, call_block, result_position, result_block"
    chosen = f"""
        SELECT {key} FROM tool_calls
        WHERE {filters.where("session_id", "coalesce(called_at, answered_at)")} AND NOT inherited
          AND (:tool IS NULL OR name = :tool) AND (:status IS NULL OR status = :status)
        ORDER BY {order} LIMIT :limit OFFSET :skip
    """
    whole = f"SELECT {', '.join(ToolCall._fields)} FROM tool_calls WHERE ({key}) IS (?, ?, ?, ?, ?, ?)"
    parameters = filters.parameters | {"tool": tool, "status": status, "limit": limit, "skip": skip}
    return [ToolCall._make(db.execute(whole, row).fetchone()) for row in db.execute(chosen, parameters).fetchall()]
