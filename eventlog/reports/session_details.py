"""What a reader of one session needs to know besides its timeline."""

import json
from collections.abc import Iterable, Mapping
from sqlite3 import Connection
from typing import NamedTuple

from eventlog.model.event import Event
from eventlog.model.payloads import REDACTIONS_STREAM
from eventlog.reports.sessions import FAMILY, TOKENS, related_rows, session_row
from eventlog.store.store import EVENT_COLUMNS
from projections.ownership import NESTED
from projections.tool_calls import ToolCall


class Response(NamedTuple):
    position: int
    is_message: bool
    tokens: int | None
    microdollars: int | None
    context_tokens: int | None


def responses(db: Connection, session_id: str) -> list[Response]:
    """The model calls that belong to a session, in log order."""
    sql = f"""
        SELECT position, (SELECT type = 'message' FROM events WHERE position = costs.position),
            {TOKENS}, cost_microdollars,
            (SELECT {TOKENS} - output_tokens FROM responses
             WHERE response_key = costs.response_key AND claim < {NESTED})
        FROM costs WHERE session_id = ? ORDER BY position
    """
    return list(map(Response._make, db.execute(sql, (session_id,))))


def stamp(db: Connection, session_id: str) -> str:
    """Changes whenever a session's page would: with its family's events, its forks, a redaction or its totals."""
    sql = f"""
        SELECT sum((SELECT max(version) FROM events WHERE events.session_id = watched.session_id)) FROM (
            SELECT session_id FROM sessions WHERE {FAMILY}
            UNION SELECT session_id FROM sessions WHERE forked_from = :session UNION SELECT :redactions
        ) AS watched
    """
    (events,) = db.execute(sql, {"session": session_id, "redactions": REDACTIONS_STREAM}).fetchone()
    rows = [session_row(db, session_id), *related_rows(db, "parent_session_id", session_id)]
    return f"{events}.{hash(tuple((row, row and row.is_working) for row in rows)) % 2**32:x}"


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


def family_redaction(db: Connection, session_id: str, reasons: Mapping[int | None, str]) -> str | None:
    """The reason for a redaction in a session or its subagents, given those by position. None if there was none."""
    rows = db.execute(f"SELECT position FROM events WHERE {FAMILY}", {"session": session_id})
    return next((reasons[position] for (position,) in rows if position in reasons), None)


def has_api_errors(db: Connection, session_id: str) -> bool:
    """In a session or its subagents."""
    return bool(
        db.execute(f"SELECT 1 FROM events WHERE {FAMILY} AND type = 'error'", {"session": session_id}).fetchone()
    )


def polled_errors(db: Connection, calls: Iterable[ToolCall]) -> dict[ToolCall, str]:
    """For each slow command that failed, the output of the later poll that said so."""
    failed = {(call.session_id, call.tool_use_id): call for call in calls if call.status == "error"}
    sql = """
        SELECT json_extract(data, '$.tool_use_id'), (
            SELECT output FROM tool_calls
            WHERE session_id = ?1 AND tool_use_id = json_extract(outcome.data, '$.poll_id')
            AND call_position < outcome.position ORDER BY call_position DESC LIMIT 1
        ) FROM events AS outcome WHERE session_id = ?1 AND type = 'outcome' AND position NOT IN withdrawn
    """
    return {
        failed[session_id, call_id]: output
        for session_id in {session_id for session_id, _ in failed}
        for call_id, output in db.execute(sql, (session_id,))
        if output and (session_id, call_id) in failed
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
