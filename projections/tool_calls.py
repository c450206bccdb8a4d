"""Tool calls, each paired with its result."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from sqlite3 import Connection
from typing import Any, NamedTuple

from projections.conversation import Pairer, is_prompt
from projections.copies import MindingCopies, is_copy
from projections.events import Event, history, is_fork, whole_parent
from projections.filters import Filters
from projections.ownership import claim, rank
from projections.projection import Projection

STATUSES = ("ok", "error", "unknown", "unanswered", "orphan")
STATUS = """CASE WHEN call_position IS NULL THEN 'orphan' WHEN result_position IS NULL THEN 'unanswered'
         WHEN is_error IS NULL THEN 'unknown' WHEN is_error THEN 'error' ELSE 'ok' END"""
# A refused call has the status `error`, and a filter can also ask for it as `denied`.
STATUS_FILTERS = (*STATUSES, "denied")
HAS_STATUS = "(:status IS NULL OR status = :status OR denied AND :status = 'denied')"
_WAITING = "(call_position IS NULL OR result_position IS NULL) AND is_left_over = 0"

_SCHEMA = f"""
CREATE TABLE tool_pairings (
    session_id TEXT NOT NULL,
    tool_use_id TEXT NOT NULL,
    position INTEGER NOT NULL,  -- With `block`, the half that came first.
    block INTEGER NOT NULL,
    name TEXT NOT NULL,
    call_position INTEGER,
    call_block INTEGER,
    called_at TEXT,
    call_key TEXT,  -- The same in every copy of the call.
    claim INTEGER,
    result_position INTEGER,
    result_block INTEGER,
    answered_at TEXT,
    is_error INTEGER,
    denied INTEGER NOT NULL DEFAULT 0,
    exit_code INTEGER,
    spill TEXT,
    inherited INTEGER NOT NULL,
    is_left_over INTEGER NOT NULL DEFAULT 0,  -- Its turn ended while it lacked its call or its result.
    PRIMARY KEY (session_id, tool_use_id, position, block)
) WITHOUT ROWID;
CREATE INDEX tool_pairings_owners ON tool_pairings (call_key) WHERE call_key IS NOT NULL AND NOT inherited;
CREATE INDEX tool_pairings_by_call ON tool_pairings (session_id, call_position);
CREATE INDEX tool_pairings_by_time ON tool_pairings (coalesce(called_at, answered_at));
CREATE INDEX tool_pairings_unanswered ON tool_pairings (session_id, tool_use_id) WHERE result_position IS NULL;
CREATE INDEX tool_pairings_waiting ON tool_pairings (session_id, tool_use_id) WHERE {_WAITING};

CREATE TABLE spills (name TEXT PRIMARY KEY, position INTEGER NOT NULL) WITHOUT ROWID;

CREATE VIEW tool_calls AS
SELECT session_id, tool_use_id, name,
    (SELECT json_extract(data, '$.blocks[' || call_block || '].input') FROM events
     WHERE events.position = call_position) AS input,
    coalesce(
        (SELECT json_extract(data, '$.text') FROM spills JOIN events USING (position) WHERE spills.name = spill),
        (SELECT json_extract(data, '$.blocks[' || result_block || '].output') FROM events
         WHERE events.position = result_position)
    ) AS output,
    {STATUS} AS status,
    called_at,
    CASE WHEN answered_at >= called_at
         THEN CAST(round((julianday(answered_at) - julianday(called_at)) * 86400000) AS INTEGER)
    END AS duration_ms,
    inherited, call_position, call_block, result_position, result_block, answered_at, call_key, denied, exit_code
FROM tool_pairings;
"""

_OPEN = {
    "unanswered": "INDEXED BY tool_pairings_unanswered WHERE result_position IS NULL",
    "orphans": f"INDEXED BY tool_pairings_waiting WHERE {_WAITING} AND call_position IS NULL",
}

_Key = tuple[str, str, int, int]


def _fold(db: Connection, events: Sequence[Event]) -> None:
    for are_forks, group in groupby(events, is_fork):
        if not are_forks:
            own = list(group)
            _pair(db, ((event, event) for event in own), _resumed_pairers(db, own))
            continue
        for fork in group:
            if parent := whole_parent(db, fork):
                _copy(db, parent, fork.session_id)
            else:
                _pair(db, ((fork, shared) for shared in history(db, fork.session_id, 1)), defaultdict(Pairer))


def _copy(db: Connection, parent: str, fork: str) -> None:
    columns = """tool_use_id, position, block, name, call_position, call_block, called_at, call_key, claim,
        result_position, result_block, answered_at, is_error, denied, exit_code, spill, is_left_over"""
    sql = f"INSERT INTO tool_pairings (session_id, inherited, {columns}) SELECT ?, 1, {columns} FROM tool_pairings"
    db.execute(f"{sql} WHERE session_id = ?", (fork, parent))


def _pair(db: Connection, events: Iterable[tuple[Event, Event]], pairers: dict[str, Pairer[_Key]]) -> None:
    """Each event comes after the one that brings it into a session: itself, or the fork that shares it."""
    for own, event in events:
        if is_prompt(event):
            pairers[own.session_id].begin_turn()
            sql = "UPDATE tool_pairings INDEXED BY tool_pairings_waiting SET is_left_over = 1 WHERE session_id = ?"
            db.execute(f"{sql} AND {_WAITING}", (own.session_id,))
        elif event.type == "message":
            pairer = pairers[own.session_id]
            for index, block in enumerate(event.form["blocks"]):
                if block["type"] == "tool_use":
                    key = (own.session_id, block["id"], event.position, index)
                    _add_call(db, pairer.add_call(key[1], key) or key, event, index)
                elif block["type"] == "tool_result":
                    key = (own.session_id, block["tool_use_id"], event.position, index)
                    _add_result(db, pairer.add_result(key[1], key) or key, event, index)
        elif event.type == "outcome":
            db.execute(
                """
                UPDATE tool_pairings SET is_error = ?3, denied = ?4, exit_code = coalesce(?5, exit_code)
                WHERE session_id = ?1 AND tool_use_id = ?2 AND (position, block) = (
                    SELECT position, block FROM tool_pairings WHERE session_id = ?1 AND tool_use_id = ?2
                    AND result_position IS NOT NULL ORDER BY position DESC, block DESC LIMIT 1
                )
                """,
                (own.session_id, event.form["tool_use_id"], *_outcome(event.form)),
            )
        elif event.type == "spill":
            sql = "INSERT INTO spills VALUES (?1, ?2) ON CONFLICT DO UPDATE SET position = max(position, ?2)"
            db.execute(sql, (event.form["name"], event.position))


def _resumed_pairers(db: Connection, events: Sequence[Event]) -> dict[str, Pairer[_Key]]:
    """For each session, a pairer that knows the open calls and waiting results that these events could complete."""
    wanted: dict[tuple[str, str], set[str]] = defaultdict(set)
    for event in events:
        for block in event.form["blocks"] if event.type == "message" else ():
            if block["type"] == "tool_result":
                wanted[event.session_id, "unanswered"].add(block["tool_use_id"])
            elif block["type"] == "tool_use":
                wanted[event.session_id, "orphans"].add(block["id"])
    waiting: list[Any] = []
    for (session_id, kind), call_ids in wanted.items():
        sql = f"""
            SELECT NOT is_left_over, '{kind}', session_id, tool_use_id, position, block
            FROM tool_pairings {_OPEN[kind]}
            AND session_id = ? AND tool_use_id IN (SELECT value FROM json_each(?) AS named)
        """
        waiting += db.execute(sql, (session_id, json.dumps(list(call_ids))))
    pairers: dict[str, Pairer[_Key]] = defaultdict(Pairer)
    for is_this_turn, group in groupby(sorted(waiting), itemgetter(0)):
        for _, kind, *key in group:
            pairer = pairers[key[0]]
            (pairer.add_call if kind == "unanswered" else pairer.add_result)(key[1], tuple(key))
        for pairer in () if is_this_turn else pairers.values():
            pairer.begin_turn()
    return pairers


def _add_call(db: Connection, key: _Key, event: Event, index: int) -> None:
    session_id, block = key[0], event.form["blocks"][index]
    response = event.form.get("response_key") or event.form.get("response_id")
    call_key = response and f"{response} {block['id']}"
    inherited = _is_copy(session_id, event) or bool(call_key and _loses_to_owner(db, call_key, event))
    db.execute(
        """
        INSERT INTO tool_pairings (session_id, tool_use_id, position, block,
            name, call_position, call_block, called_at, call_key, claim, inherited)
        VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)
        ON CONFLICT DO UPDATE SET
            (name, call_position, call_block, called_at, call_key, claim, inherited) = (?5, ?6, ?7, ?8, ?9, ?10, ?11)
        """,
        (*key, block["name"], event.position, index, event.occurred_at, call_key, claim(event.form), inherited),
    )


def _add_result(db: Connection, key: _Key, event: Event, index: int) -> None:
    session_id, block = key[0], event.form["blocks"][index]
    answered_at = None if event.form.get("late") else event.occurred_at
    db.execute(
        """
        INSERT INTO tool_pairings (session_id, tool_use_id, position, block,
            result_position, result_block, answered_at, is_error, denied, exit_code, spill, name, inherited)
        VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13)
        ON CONFLICT DO UPDATE SET (result_position, result_block, answered_at, is_error, denied, exit_code, spill)
            = (?5, ?6, ?7, ?8, ?9, ?10, ?11)
        """,
        (
            *key,
            *(event.position, index, answered_at, *_outcome(block), block.get("spill")),
            *(block["tool_name"], _is_copy(session_id, event)),
        ),
    )


def _outcome(form: dict[str, Any]) -> tuple[bool | None, bool, int | None]:
    """The columns `is_error`, `denied` and `exit_code`, from a result or an outcome event."""
    denied = form.get("denied", False)
    return denied or form.get("is_error", False), denied, form.get("exit_code")


def _is_copy(session_id: str, event: Event) -> bool:
    return event.session_id != session_id or is_copy(event)


def _loses_to_owner(db: Connection, call_key: str, event: Event) -> bool:
    """Settle which session owns a call that several hold. The copies that lose are inherited."""
    owned = "call_key = ? AND NOT inherited"
    sql = f"SELECT claim, session_id, called_at FROM tool_pairings WHERE {owned} LIMIT 1"
    owner = db.execute(sql, (call_key,)).fetchone()
    if owner is None or owner[1] == event.session_id:
        return False
    if rank(db, *owner) < rank(db, claim(event.form), event.session_id, event.occurred_at):
        return True
    db.execute(f"UPDATE tool_pairings SET inherited = 1 WHERE {owned}", (call_key,))
    return False


TOOL_CALLS = Projection("tool_calls", 5, _SCHEMA, MindingCopies(_fold, "tool_pairings"))


class ToolCall(NamedTuple):
    session_id: str
    tool_use_id: str
    name: str
    input: str | None
    output: str | None
    status: str
    called_at: str | None
    duration_ms: int | None
    inherited: bool
    call_position: int | None
    call_block: int | None
    result_position: int | None
    result_block: int | None
    denied: bool = False


def tool_calls(
    db: Connection, filters: Filters, tool: str | None = None, status: str | None = None
) -> Iterator[ToolCall]:
    """Calls in the order they were logged. Copies in forks are left out, except from that fork's own list."""
    sql = f"""
        SELECT {", ".join(ToolCall._fields)} FROM tool_calls
        WHERE {calls_where(filters)} AND (NOT inherited OR session_id = :session)
          AND (:tool IS NULL OR name = :tool) AND {HAS_STATUS}
        ORDER BY coalesce(call_position, result_position), coalesce(call_block, result_block), session_id
    """
    for row in db.execute(sql, filters.parameters | {"tool": tool, "status": status}):
        call = ToolCall._make(row)
        yield call._replace(inherited=bool(call.inherited), denied=bool(call.denied))


class PairedResult(NamedTuple):
    name: str
    call_position: int | None
    is_error: bool | None


def paired_results(db: Connection, session_id: str) -> dict[tuple[int, int], PairedResult]:
    """What pairing says of each result in a session, by the result's position and block."""
    sql = "SELECT result_position, result_block, name, call_position, is_error FROM tool_pairings WHERE session_id = ?"
    return {row[:2]: PairedResult._make(row[2:]) for row in db.execute(sql, (session_id,))}


def calls_where(filters: Filters) -> str:
    return filters.where("session_id", "coalesce(called_at, answered_at)", "coalesce(call_position, result_position)")
