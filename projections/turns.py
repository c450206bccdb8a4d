"""Turns: each prompt, with everything that followed it in its session."""

from collections.abc import Sequence
from sqlite3 import Connection
from typing import NamedTuple

from projections.conversation import is_prompt
from projections.copies import MindingCopies, is_copy
from projections.events import Event, find
from projections.filters import PRUNED, is_pruned, setting_at
from projections.ownership import NESTED
from projections.projection import Projection
from projections.usage import COUNTERS

_SETTINGS = ("branch", "permission_mode")
_WORK = ("message", "usage", "error", "action")
_OPEN = 2**63 - 1  # The end position of a session's latest turn.


def in_turn(rows: str, turn: str, position: str = "position") -> str:
    """SQL for whether a row lies in a turn. Both are named by their tables."""
    span = f"{rows}.{position} >= {turn}.position AND {rows}.{position} < {turn}.end_position"
    return f"{rows}.session_id = {turn}.session_id AND {span}"


_RESPONSES = f"FROM responses WHERE {in_turn('responses', 'span')}"
_CALLS = f"FROM tool_pairings AS calls WHERE {in_turn('calls', 'span', 'call_position')} AND NOT inherited"
_EDITS = f"FROM edits WHERE {in_turn('edits', 'span')}"
# Agents write the settings of a turn just before or just after its prompt, and always before its first response.
_SETTLED = f"coalesce((SELECT min(position) {_RESPONSES}), end_position)"
# What the harness or the person adds after the answer, perhaps a day later, is no part of the turn's duration.
_LAST_WORK = f"""(
        SELECT occurred_at FROM events WHERE events.session_id = span.session_id
        AND version > (SELECT version FROM events WHERE position = span.position)
        AND version < coalesce((SELECT version FROM events WHERE position = end_position), {_OPEN})
        AND type IN {_WORK} AND occurred_at IS NOT NULL AND position NOT IN withdrawn
        AND position NOT IN (SELECT position FROM copied_events)
        AND json_extract(data, '$.injected', '$.inherited', '$.actor') = '[null,null,null]'
        AND (type != 'usage' OR json_extract(data, '$.late') IS NULL)
        ORDER BY version DESC LIMIT 1
    )"""
# The rule of `is_in_tags`, for SQL: what the agent put around a prompt is left out, unless there is nothing else.
_PROMPT = f"""coalesce((SELECT '{PRUNED}' FROM events WHERE position = span.position AND {is_pruned("data")}), (
        SELECT group_concat(text, char(10)) FROM (
            SELECT json_extract(value, '$.text') AS text FROM events, json_each(data, '$.blocks')
            WHERE position = span.position AND json_extract(value, '$.type') = 'text'
        ) WHERE rtrim(text, char(9, 10, 13, 32)) NOT GLOB '<*>'
    ), (SELECT text FROM messages WHERE messages.position = span.position), '')"""

_SCHEMA = f"""
CREATE TABLE turn_spans (
    session_id TEXT NOT NULL,
    position INTEGER NOT NULL,
    end_position INTEGER NOT NULL,  -- Where the next turn begins.
    has_prompt INTEGER NOT NULL,
    message_id TEXT,
    started_at TEXT,
    PRIMARY KEY (session_id, position)
) WITHOUT ROWID;
CREATE INDEX turn_spans_by_time ON turn_spans (started_at);
CREATE INDEX turn_spans_by_message ON turn_spans (message_id) WHERE message_id IS NOT NULL;

CREATE TABLE session_settings (
    session_id TEXT, name TEXT, position INTEGER, value TEXT NOT NULL, PRIMARY KEY (session_id, name, position)
) WITHOUT ROWID;

CREATE VIEW turns AS
SELECT session_id, position, end_position,
    iif(has_prompt, {_PROMPT}, NULL) AS prompt,
    started_at, max(started_at, coalesce({_LAST_WORK}, started_at)) AS ended_at,
    {", ".join(f"{setting_at(name, 'span.session_id', _SETTLED)} AS {name}" for name in _SETTINGS)},
    (SELECT count(*) {_RESPONSES}) AS responses,
    (SELECT count(*) {_CALLS}) AS tool_calls,
    (SELECT count(*) {_CALLS} AND is_error AND NOT denied) AS failed_calls,
    (SELECT count(*) {_CALLS} AND denied) AS denied_calls,
    (SELECT iif(count(*), sum({" + ".join(COUNTERS)}), 0) {_RESPONSES}) AS total_tokens,
    (SELECT max({" + ".join(COUNTERS)} - output_tokens) {_RESPONSES} AND claim < {NESTED}) AS context_tokens,
    (SELECT iif(count(*), sum(cost_microdollars), 0) FROM costs WHERE {in_turn("costs", "span")}) AS cost_microdollars,
    (SELECT iif(count(*), sum(lines_added), 0) {_EDITS}) AS lines_added,
    (SELECT iif(count(*), sum(lines_removed), 0) {_EDITS}) AS lines_removed
FROM turn_spans AS span
-- A resumed session can begin with a copy of another's prompts. The copy is left out unless work followed it here.
WHERE EXISTS (SELECT 1 {_RESPONSES}) OR EXISTS (SELECT 1 {_CALLS}) OR has_prompt AND NOT EXISTS (
    SELECT 1 FROM turn_spans AS copy WHERE copy.message_id = span.message_id AND copy.session_id != span.session_id
    AND copy.started_at IS span.started_at
    AND (copy.session_id < span.session_id OR EXISTS (SELECT 1 FROM responses WHERE {in_turn("responses", "copy")}))
);
"""


def _fold(db: Connection, events: Sequence[Event]) -> None:
    open_turns: dict[str, _OpenTurn | None] = {}
    for event in events:
        if event.type in _WORK and not is_copy(event):
            _extend(db, open_turns, event)
        elif event.type == "session":
            changes = [(event.session_id, name, event.position, event.form.get(name)) for name in _SETTINGS]
            db.executemany(
                "INSERT INTO session_settings VALUES (?, ?, ?, ?)", [row for row in changes if row[3] is not None]
            )
        elif event.type == "fork" and (shared := find(db, event.form["event_id"], event.position)):
            for name in _SETTINGS:
                sql = f"INSERT OR IGNORE INTO session_settings SELECT ?, '{name}', ?, {setting_at(name, '?', '?')}"
                db.execute(sql, (event.session_id, event.position, shared.session_id, shared.position + 1))


class _OpenTurn(NamedTuple):
    position: int
    started_at: str | None


def _extend(db: Connection, open_turns: dict[str, _OpenTurn | None], event: Event) -> None:
    """Begin a turn if the event does. Most events change no row, which keeps an append quick."""
    session_id, time = event.session_id, event.occurred_at
    if session_id not in open_turns:
        sql = "SELECT position, started_at FROM turn_spans WHERE session_id = ? ORDER BY position DESC LIMIT 1"
        open_turns[session_id] = next(map(_OpenTurn._make, db.execute(sql, (session_id,))), None)
    turn, has_prompt = open_turns[session_id], is_prompt(event)
    update = "UPDATE turn_spans SET {} = ? WHERE session_id = ? AND position = ?"
    if turn and has_prompt:
        db.execute(update.format("end_position"), (event.position, session_id, turn.position))
    if not turn or has_prompt:
        row = (
            session_id,
            event.position,
            _OPEN,
            has_prompt,
            event.form.get("message_id") if has_prompt else None,
            time,
        )
        db.execute("INSERT INTO turn_spans VALUES (?, ?, ?, ?, ?, ?)", row)
        open_turns[session_id] = _OpenTurn(event.position, time)
    elif time and not turn.started_at:
        db.execute(update.format("started_at"), (time, session_id, turn.position))
        open_turns[session_id] = turn._replace(started_at=time)


TURNS = Projection("turns", 6, _SCHEMA, MindingCopies(_fold, "turn_spans", "session_settings"))
