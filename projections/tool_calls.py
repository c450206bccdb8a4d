"""Tool calls, each paired with its result."""

from collections.abc import Iterator, Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple

from projections.events import Event, history, is_prompt, with_shared_history
from projections.filters import Filters
from projections.ownership import claim, rank
from projections.projection import Projection

STATUSES = ("ok", "error", "unknown", "unanswered", "orphan")

_SCHEMA = """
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
    spill TEXT,
    inherited INTEGER NOT NULL,
    PRIMARY KEY (session_id, tool_use_id, position, block)
) WITHOUT ROWID;
CREATE INDEX tool_pairings_owners ON tool_pairings (call_key) WHERE call_key IS NOT NULL AND NOT inherited;
CREATE INDEX tool_pairings_waiting ON tool_pairings (session_id, tool_use_id)
    WHERE call_position IS NULL OR result_position IS NULL;

CREATE TABLE spills (name TEXT PRIMARY KEY, position INTEGER NOT NULL) WITHOUT ROWID;

CREATE VIEW tool_calls AS
SELECT session_id, tool_use_id, name,
    (SELECT data ->> ('$.blocks[' || call_block || '].input') FROM events
     WHERE events.position = call_position) AS input,
    coalesce(
        (SELECT data ->> 'text' FROM spills JOIN events USING (position) WHERE spills.name = spill),
        (SELECT data ->> ('$.blocks[' || result_block || '].output') FROM events
         WHERE events.position = result_position)
    ) AS output,
    CASE WHEN call_position IS NULL THEN 'orphan' WHEN result_position IS NULL THEN 'unanswered'
         WHEN is_error IS NULL THEN 'unknown' WHEN is_error THEN 'error' ELSE 'ok' END AS status,
    called_at,
    CASE WHEN answered_at >= called_at
         THEN CAST(round((julianday(answered_at) - julianday(called_at)) * 86400000) AS INTEGER)
    END AS duration_ms,
    inherited, call_position, call_block, result_position, result_block, answered_at, call_key
FROM tool_pairings;
"""

_Key = tuple[str, str, int, int]


def _fold(db: Connection, events: Sequence[Event]) -> None:
    for own, event in with_shared_history(db, events):
        if event.type == "message":
            for index, block in enumerate(event.form["blocks"]):
                if block["type"] == "tool_use":
                    _add_call(db, own.session_id, event, index, block)
                elif block["type"] == "tool_result":
                    _add_result(db, own.session_id, event, index, block)
        elif event.type == "outcome":
            db.execute(
                """
                UPDATE tool_pairings SET is_error = ?3
                WHERE session_id = ?1 AND tool_use_id = ?2 AND (position, block) = (
                    SELECT position, block FROM tool_pairings WHERE session_id = ?1 AND tool_use_id = ?2
                    AND result_position IS NOT NULL ORDER BY position DESC, block DESC LIMIT 1
                )
                """,
                (own.session_id, event.form["tool_use_id"], event.form["is_error"]),
            )
        elif event.type == "spill":
            db.execute("INSERT OR REPLACE INTO spills VALUES (?, ?)", (event.form["name"], event.position))
        elif event.type == "inheritance":
            db.executemany(
                """
                UPDATE tool_pairings SET inherited = 1 WHERE session_id = ?
                AND coalesce(call_position, position) = (SELECT position FROM events WHERE event_id = ?)
                """,
                [(own.session_id, event_id) for event_id in event.form["event_ids"]],
            )


def _add_call(db: Connection, session_id: str, event: Event, index: int, block: dict[str, Any]) -> None:
    response = event.form.get("response_key") or event.form.get("response_id")
    call_key = response and f"{response} {block['id']}"
    inherited = _is_copy(session_id, event) or bool(call_key and _loses_to_owner(db, call_key, event))
    # A result can be written just before its call. One from an earlier turn belongs to some other call.
    orphans = _in_this_turn(db, _waiting(db, session_id, block["id"], "call_position"), event)
    db.execute(
        """
        INSERT INTO tool_pairings (session_id, tool_use_id, position, block,
            name, call_position, call_block, called_at, call_key, claim, inherited)
        VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)
        ON CONFLICT DO UPDATE SET
            (name, call_position, call_block, called_at, call_key, claim, inherited) = (?5, ?6, ?7, ?8, ?9, ?10, ?11)
        """,
        (
            *(orphans[0] if orphans else (session_id, block["id"], event.position, index)),
            *(
                block["name"],
                event.position,
                index,
                event.occurred_at,
                call_key,
                claim(event.form),
                inherited,
            ),
        ),
    )


def _add_result(db: Connection, session_id: str, event: Event, index: int, block: dict[str, Any]) -> None:
    calls = _waiting(db, session_id, block["tool_use_id"], "result_position")
    if len(calls) > 1:  # Ids get reused, and a call that an earlier turn left open stays open.
        calls = _in_this_turn(db, calls, event) or calls[-1:]
    answered_at = None if event.form.get("late") else event.occurred_at
    db.execute(
        """
        INSERT INTO tool_pairings (session_id, tool_use_id, position, block,
            result_position, result_block, answered_at, is_error, spill, name, inherited)
        VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)
        ON CONFLICT DO UPDATE SET (result_position, result_block, answered_at, is_error, spill) = (?5, ?6, ?7, ?8, ?9)
        """,
        (
            *(calls[0] if calls else (session_id, block["tool_use_id"], event.position, index)),
            *(event.position, index, answered_at, block.get("is_error", False), block.get("spill")),
            *(block["tool_name"], _is_copy(session_id, event)),
        ),
    )


def _is_copy(session_id: str, event: Event) -> bool:
    return event.session_id != session_id or bool(event.form.get("inherited"))


def _waiting(db: Connection, session_id: str, tool_use_id: str, missing: str) -> list[_Key]:
    """The pairings of this id that lack one half, oldest first."""
    sql = f"""
        SELECT session_id, tool_use_id, position, block FROM tool_pairings INDEXED BY tool_pairings_waiting
        WHERE session_id = ? AND tool_use_id = ? AND {missing} IS NULL ORDER BY position, block
    """
    return db.execute(sql, (session_id, tool_use_id)).fetchall()


def _in_this_turn(db: Connection, waiting: list[_Key], event: Event) -> list[_Key]:
    if waiting:
        for earlier in history(db, event.session_id, event.version, backwards=True):
            if earlier.position <= waiting[0][2]:
                break
            if is_prompt(earlier):
                return [key for key in waiting if key[2] > earlier.position]
    return waiting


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


TOOL_CALLS = Projection("tool_calls", 2, _SCHEMA, _fold)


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


class ToolSummary(NamedTuple):
    name: str
    calls: int
    errors: int
    failure_rate: float | None  # Among the calls whose outcome is known.
    unknown: int
    unanswered: int
    orphans: int
    mean_duration_ms: int | None
    max_duration_ms: int | None
    unknown_durations: int


def tool_calls(
    db: Connection, filters: Filters, tool: str | None = None, status: str | None = None
) -> Iterator[ToolCall]:
    """Calls in the order they were logged. Copies in forks are left out, except from that fork's own list."""
    sql = f"""
        SELECT {", ".join(ToolCall._fields)} FROM tool_calls
        WHERE {_where(filters)} AND (NOT inherited OR session_id = :session)
          AND (:tool IS NULL OR name = :tool) AND (:status IS NULL OR status = :status)
        ORDER BY coalesce(call_position, result_position), coalesce(call_block, result_block), session_id
    """
    for row in db.execute(sql, filters.parameters | {"tool": tool, "status": status}):
        call = ToolCall._make(row)
        yield call._replace(inherited=bool(call.inherited))


def tool_summaries(db: Connection, filters: Filters) -> list[ToolSummary]:
    """A row for each tool, the most used first."""
    sql = f"""
        SELECT name, count(call_position) AS calls, sum(status = 'error'),
            1.0 * sum(status = 'error') / sum(status IN ('ok', 'error')),
            sum(status = 'unknown'), sum(status = 'unanswered'), sum(status = 'orphan'),
            CAST(round(avg(duration_ms)) AS INTEGER), max(duration_ms), count(call_position) - count(duration_ms)
        FROM tool_calls WHERE {_where(filters)} AND NOT inherited GROUP BY name ORDER BY calls DESC, name
    """
    return [ToolSummary._make(row) for row in db.execute(sql, filters.parameters)]


def _where(filters: Filters) -> str:
    return filters.where("session_id", "coalesce(called_at, answered_at)")
