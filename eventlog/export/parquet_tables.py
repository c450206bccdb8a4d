"""The tables of a Parquet export: their typed columns, and the SQL that fills them. docs/fleet.md describes them."""

from typing import Literal, NamedTuple

from projections.usage import COUNTERS

# Content is text that people or tools wrote. An export can leave it out, with or without the projects' names.
Kind = Literal["string", "content", "project", "integer", "boolean", "time"]


class Column(NamedTuple):
    name: str
    kind: Kind
    sql: str | None = None  # Unless the source has a column of that name.


class Table(NamedTuple):
    name: str
    source: str  # A table or view, which a column's SQL knows as `source`.
    key: tuple[str, ...]  # The columns that find one row of the source.
    time: str  # Its day is the row's partition.
    columns: tuple[Column, ...]


def _columns(kind: Kind, *names: str) -> list[Column]:
    return [Column(name, kind) for name in names]


# An id of an event is unique within its log only: two hosts can each import their own `chat.jsonl`.
_RESPONSE_KEY = f"""
    iif(response_key GLOB 'event *',
        response_key || ' ' || json_array(occurred_at, model, {", ".join(COUNTERS)}), response_key)
"""
_CALL_KEY = """
    coalesce(call_key, (
        SELECT 'event ' || event_id || ' '
            || json_array(coalesce(call_block, result_block), occurred_at, tool_use_id, name)
        FROM events WHERE position = coalesce(call_position, result_position)
    ))
"""
# Such a key is "id RESPONSE_ID REQUEST_ID".
_RESPONSE_ID = """
    iif(response_key GLOB 'id *', rtrim(substr(rtrim(response_key, replace(response_key, ' ', '')), 4)), NULL)
"""
# The time by which projections.ownership ranks the sessions that hold one response.
_SESSION_STARTED_AT = """(
    SELECT occurred_at FROM events
    WHERE session_id = source.session_id AND type IN ('message', 'usage') AND occurred_at IS NOT NULL
    ORDER BY version LIMIT 1
)"""

_EVENTS = (
    *_columns("integer", "position", "version"),
    *_columns("string", "session_id", "event_id", "type"),
    *_columns("time", "occurred_at", "recorded_at"),
    Column("data", "content"),
)
_SESSIONS = (
    *_columns("string", "session_id", "parent_session_id", "forked_from", "agent", "status"),
    *_columns("time", "started_at", "ended_at"),
    Column("message_count", "integer"),
    Column("project", "project"),
    Column("title", "content"),
)
_MESSAGES = (
    *_columns("integer", "position", "version"),
    *_columns("string", "session_id", "role", "model"),
    Column("occurred_at", "time"),
    Column("injected", "boolean"),
    Column("text", "content"),
)
_RESPONSES = (
    Column("response_key", "string", _RESPONSE_KEY),
    Column("response_id", "string", _RESPONSE_ID),
    *_columns("string", "session_id", "model", "priced_as"),
    Column("occurred_at", "time"),
    *_columns("integer", "position", *COUNTERS, "cache_creation_1h_input_tokens", "cost_microdollars"),
    Column("total_tokens", "integer", " + ".join(COUNTERS)),
    Column("claim", "integer", "(SELECT claim FROM responses WHERE response_key = source.response_key)"),
    Column("session_started_at", "time", _SESSION_STARTED_AT),
    Column("agent", "string", "(SELECT agent FROM sessions WHERE session_id = source.session_id)"),
    Column("project", "project", "(SELECT project FROM sessions WHERE session_id = source.session_id)"),
)
_TOOL_CALLS = (
    Column("call_key", "string", _CALL_KEY),
    *_columns("string", "session_id", "tool_use_id", "name", "status"),
    Column("called_at", "time"),
    *_columns("integer", "duration_ms", "call_position", "result_position"),
    *_columns("boolean", "inherited", "denied"),
    *_columns("content", "input", "output"),
)
_TURNS = (
    *_columns("string", "session_id", "permission_mode"),
    *_columns("time", "started_at", "ended_at"),
    *_columns("integer", "position", "end_position", "responses", "tool_calls", "failed_calls", "denied_calls"),
    *_columns("integer", "total_tokens", "context_tokens"),
    *_columns("content", "prompt", "branch"),
)
_ACTIONS = (
    *_columns("string", "session_id", "actor", "kind", "status", "tool", "permission_mode"),
    Column("occurred_at", "time"),
    *_columns("integer", "position", "turn_position", "exit_code"),
    Column("target", "content"),
)
# A subagent has the tags of its parent, unless it has its own value for the key.
_TAGS_OF_SESSIONS = """(
    WITH RECURSIVE tagged (session_id, key, value) AS (
        SELECT session_id, key, value FROM tags
        UNION SELECT child.session_id, tagged.key, tagged.value
        FROM tagged JOIN sessions AS child ON child.parent_session_id = tagged.session_id
        WHERE NOT EXISTS (SELECT 1 FROM tags WHERE session_id = child.session_id AND key = tagged.key)
    ) SELECT session_id, key, value, started_at FROM tagged JOIN sessions USING (session_id)
)"""
_TAGS = tuple(_columns("string", "session_id", "key", "value"))
_PAIRING = ("session_id", "tool_use_id", "call_position", "call_block", "result_position", "result_block")

TABLES = (
    Table("events", "events", ("position",), "occurred_at", _EVENTS),
    Table("sessions", "sessions", ("session_id",), "started_at", _SESSIONS),
    Table("messages", "messages", ("position",), "occurred_at", _MESSAGES),
    Table("responses", "costs", ("response_key",), "occurred_at", _RESPONSES),
    Table("tool_calls", "tool_calls", _PAIRING, "coalesce(called_at, answered_at)", _TOOL_CALLS),
    Table("turns", "turns", ("session_id", "position"), "started_at", _TURNS),
    Table("actions", "actions", ("session_id", "position", "number"), "occurred_at", _ACTIONS),
    Table("tags", _TAGS_OF_SESSIONS, ("session_id", "key"), "started_at", _TAGS),
)
