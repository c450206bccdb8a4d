"""Actions: what agents and people did to the world, in one vocabulary for all agents.

Which tool does what is for each agent's module to say, so `actions_projection` is given that as a function.
"""

import hashlib
import ntpath
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from sqlite3 import Connection
from typing import Any, NamedTuple

from projections import edits
from projections.copies import MindingCopies, is_copy
from projections.events import Event
from projections.filters import setting_at
from projections.projection import Projection
from projections.tool_calls import STATUS

KINDS = ("command", "read", "edit", "fetch", "search", "commit")
STATUSES = ("ok", "error", "denied", "unknown")

# From a tool's name and its input to the kind and the target of each action. A target that can't be read is None.
ReadCall = Callable[[str, str], Iterable[tuple[str, str | None]]]

_RECENT_ACTIONS = 50  # How far back to look for the command that a result answers.
_ON_WINDOWS = re.compile(r"[A-Za-z]:|\\\\")
_ABSOLUTE = re.compile(rf"[/~]|{_ON_WINDOWS.pattern}")
_MAY_COMMIT = re.compile(r"\bgit\b.*\b(commit|cherry-pick|revert|rebase|am)\b", re.DOTALL)
# What git prints for a new commit, as in "[main 6706f44] Subject". The output may be a string inside JSON.
# So the bracket follows nothing, a line break or a quote. Checking that afterwards lets the engine skip to a bracket.
_COMMIT_LINE = re.compile(
    r'\[(?:(?<![^\n"]\[)|(?<=\\n\[))(?:detached HEAD|[^\s\]]+)(?: \(root-commit\))? ([0-9a-f]{7,64})\] '
)

_CALL_STATUS = f"iif(denied, 'denied', replace({STATUS}, 'unanswered', 'unknown'))"
_IS_ITS_CALL = """(calls.session_id, calls.tool_use_id, call_position, call_block)
        = (own.session_id, own.tool_use_id, own.position, own.block)"""
# An action counts where it is no copy, unless the user has said that its tool does something else.
_IS_COUNTED = """inherited IS NOT 1
AND NOT EXISTS (SELECT 1 FROM tool_mappings WHERE tool = calls.name) AND NOT EXISTS (
    SELECT 1 FROM action_rows AS copy JOIN session_facts AS theirs USING (session_id), session_facts AS ours
    WHERE copy.action_id = own.action_id AND ours.session_id = own.session_id
    AND (coalesce(theirs.started_at, '~'), copy.session_id, copy.position)
        < (coalesce(ours.started_at, '~'), own.session_id, own.position)
)"""
_MAPPED_TARGET = """(
        SELECT iif(json_valid(input), json_extract(input, '$."' || argument || '"'), NULL) FROM (
            SELECT json_extract(data, '$.blocks[' || call_block || '].input') AS input
            FROM events WHERE events.position = call_position
        )
    )"""


def _view_of(position: str, columns: str, source: str) -> str:
    return f"""
SELECT own.session_id AS session_id, {position} AS position,
    (SELECT max(position) FROM turn_spans WHERE session_id = own.session_id AND position <= {position}
    ) AS turn_position,
    {columns},
    {setting_at("permission_mode", "own.session_id", position)} AS permission_mode
FROM {source}"""


_SCHEMA = f"""
CREATE TABLE action_rows (
    position INTEGER NOT NULL,
    number INTEGER NOT NULL,  -- Among the actions of its event.
    session_id TEXT NOT NULL,
    occurred_at TEXT,
    actor TEXT NOT NULL,
    kind TEXT NOT NULL,
    target TEXT,
    tool_use_id TEXT,  -- With `block`, the call whose outcome is the action's.
    block INTEGER,
    own_status TEXT,  -- This and the next are for an action that is no call.
    own_exit_code INTEGER,
    action_id TEXT,
    PRIMARY KEY (position, number)
);
CREATE INDEX action_rows_by_session ON action_rows (session_id, position);
CREATE INDEX action_rows_by_time ON action_rows (occurred_at);
CREATE INDEX action_rows_by_id ON action_rows (action_id, session_id) WHERE action_id IS NOT NULL;

CREATE TABLE working_folders (session_id TEXT PRIMARY KEY, path TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE tool_mappings (tool TEXT PRIMARY KEY, kind TEXT, argument TEXT) WITHOUT ROWID;

CREATE VIEW actions AS {
    _view_of(
        "own.position",
        f'''occurred_at, actor, kind, target, coalesce(own_status, {_CALL_STATUS}) AS status,
    coalesce(own_exit_code, exit_code) AS exit_code, name AS tool, number''',
        f"action_rows AS own LEFT JOIN tool_pairings AS calls ON {_IS_ITS_CALL}",
    )
}
WHERE {_IS_COUNTED}
UNION ALL {
    _view_of(
        "call_position",
        f"called_at, 'agent', kind, {_MAPPED_TARGET}, {_CALL_STATUS}, exit_code, name, -1 - call_block",
        "tool_mappings CROSS JOIN tool_pairings AS own ON name = tool",
    )
}
WHERE kind IS NOT NULL AND call_position IS NOT NULL AND NOT inherited;
{edits.SCHEMA.format(is_its_call=_IS_ITS_CALL, is_counted=_IS_COUNTED)}"""


class _Action(NamedTuple):
    """A row of `action_rows`, without the columns that its event gives."""

    actor: str
    kind: str
    target: str | None
    tool_use_id: str | None = None
    block: int | None = None
    own_status: str | None = None
    own_exit_code: int | None = None
    action_id: str | None = None


def actions_projection(read_call: ReadCall, read_edits: edits.ReadEdits, tools_version: int) -> Projection:
    fold = MindingCopies(partial(_fold, read_call, read_edits), "action_rows", "working_folders", *edits.EDIT_TABLES)
    return Projection("actions", 6 + tools_version, _SCHEMA, fold)


def _fold(read_call: ReadCall, read_edits: edits.ReadEdits, db: Connection, events: Sequence[Event]) -> None:
    for event in events:
        if event.type == "message" and not is_copy(event):
            if actions := list(_in_message(db, event, read_call)):
                _save(db, event, actions, read_edits)
            for index, block in enumerate(event.form["blocks"]):
                if block["type"] == "tool_result":
                    edits.settle(db, event, index, read_edits)
        elif event.type == "action":
            form = event.form
            outcome = (form.get("status", "unknown"), form.get("exit_code"), form.get("action_id"))
            action = _Action(form.get("actor", "agent"), form["kind"], form["target"], None, None, *outcome)
            _save(db, event, [action], read_edits)
            if "status" in form and "action_id" in form:  # A request is written first, and its outcome later.
                sql = "UPDATE action_rows SET own_status = ? WHERE (action_id, session_id, own_status) = (?, ?, ?)"
                db.execute(sql, (form["status"], form["action_id"], event.session_id, "unknown"))
        elif event.type == "session" and "project" in event.form:
            sql = "INSERT OR REPLACE INTO working_folders VALUES (?, ?)"
            db.execute(sql, (event.session_id, event.form["project"]))
        elif event.type == "mapping":
            row = [event.form.get(name) for name in ("tool", "kind", "argument")]
            db.execute("INSERT OR REPLACE INTO tool_mappings VALUES (?, ?, ?)", row)


def _in_message(db: Connection, event: Event, read_call: ReadCall) -> Iterable[_Action]:
    if "pruned" in event.form:  # Its text is gone, and it lists what the text said.
        for kind, index, action_id in event.form["pruned"]:
            call_id = None if index is None else event.form["blocks"][index]["id"]
            yield _Action("agent", kind, None, call_id, index, "ok" if index is None else None, None, action_id)
        return
    for index, block in enumerate(event.form["blocks"]):
        if block["type"] == "tool_use":
            for kind, target in read_call(block["name"], block["input"]):
                yield _Action("agent", kind, target, block["id"], index)
        elif block["type"] == "tool_result" and "] " in block["output"]:
            yield from _commits(db, event, block)


def _commits(db: Connection, event: Event, result: dict[str, Any]) -> Iterable[_Action]:
    """The commits that a result announces, if it is the output of git and not, say, of reading a saved log."""
    hashes = dict.fromkeys(_COMMIT_LINE.findall(result["output"]))
    if not hashes:
        return []
    # The output of a script or of a poll answers a call that is no action. It belongs to the commands just before.
    sql = """
        WITH recent AS (SELECT * FROM action_rows WHERE session_id = ?1 ORDER BY position DESC LIMIT ?3)
        SELECT target FROM recent WHERE kind = 'command' AND target IS NOT NULL
        AND (tool_use_id = ?2 OR NOT EXISTS (SELECT 1 FROM recent WHERE tool_use_id = ?2))
    """
    commands = db.execute(sql, (event.session_id, result["tool_use_id"], _RECENT_ACTIONS)).fetchall()
    if not any(_MAY_COMMIT.search(command) for (command,) in commands):
        return []
    return [_Action("agent", "commit", each, own_status="ok", action_id=f"commit {each}") for each in hashes]


def _save(db: Connection, event: Event, actions: list[_Action], read_edits: edits.ReadEdits) -> None:
    calls_read: set[int | None] = set()  # A call can be several actions, and its edits are kept with the first.
    for number, action in enumerate(actions):
        if action.action_id:
            action = action._replace(action_id=without_hash(action.action_id))
        if action.kind in ("read", "edit") and action.target and action.target != "[REDACTED]":
            action = action._replace(target=_absolute(db, event.session_id, action.target))
        row = (event.position, number, event.session_id, event.occurred_at, *action)
        db.execute("INSERT INTO action_rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        if action.kind == "read":
            edits.save(db, event, number, "read", None, [edits.Edit(action.target)])
        elif _may_edit(action) and action.block not in calls_read:
            found = [] if "pruned" in event.form else read_edits(db, edits.Call(event.position, action.block))
            found = [edit._replace(path=_absolute(db, event.session_id, edit.path or "")) for edit in found]
            if found:
                calls_read.add(action.block)
            elif action.kind == "edit":
                found = [edits.Edit(action.target)]
            edits.save(db, event, number, "edit", action.tool_use_id, found)


def _may_edit(action: _Action) -> bool:
    has_here_document = action.kind == "command" and "<<" in (action.target or "")
    return action.actor == "agent" and (action.kind == "edit" or has_here_document)


def without_hash(action_id: str) -> str:
    """An action's id, in a form that can outlast pruning because it does not show which commit was made."""
    return f"commit#{hashlib.sha256(action_id.encode()).hexdigest()[:16]}" if action_id[:7] == "commit " else action_id


def _absolute(db: Connection, session_id: str, path: str) -> str:
    """The path from the session's project, by the rules of the system that the agent ran on."""
    if not _ABSOLUTE.match(path):
        row = db.execute("SELECT path FROM working_folders WHERE session_id = ?", (session_id,)).fetchone()
        if row and _ABSOLUTE.match(row[0]):
            path = f"{row[0]}/{path}"
    return ntpath.normpath(path) if _ON_WINDOWS.match(path) else posixpath.normpath(path)
