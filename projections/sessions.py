"""Sessions and their messages."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from itertools import compress
from operator import attrgetter, ne
from sqlite3 import Connection
from typing import Any, NamedTuple

from projections.conversation import block_types, is_in_tags, is_prompt, standing
from projections.copies import IS_SHOWN, MindingCopies
from projections.copies.proxied import call_flags
from projections.events import Event, find, history, is_fork, whole_parent
from projections.filters import HOUR_LENGTH, TIMELESS, Filters, or_pruned
from projections.projection import Projection
from projections.projects import repository_of

TITLE_LENGTH_MAX = 100
STATUSES = ("completed", "interrupted_prompt", "interrupted_turn", "empty")

# Where a title came from; a higher one replaces a lower.
_NO_TITLE, _COPIED_PROMPT, _FIRST_PROMPT, OF_A_MESSAGE, _GENERATED, _CHOSEN = range(6)

_PLACE = ("folder", "repository", "repository_name")

# Events about a file are not enough to make a session. Nor is a stream that begins with $, which is about the log.
_BOOKKEEPING = ("source", "spill", "withdrawal")

# As Pydantic AI, smolagents and Claude Code name the tool that takes a run's result.
_OUTPUT_TOOLS = ("final_result", "final_answer", "StructuredOutput")


def _project(row: str) -> str:
    """A worktree that gives only its repository's name goes with the one repository of that name, if there is one."""
    named = f"FROM session_facts WHERE repository_name = {row}.repository_name AND repository IS NOT NULL"
    first, last = (f"(SELECT {end}(repository) {named})" for end in ("min", "max"))
    return f"""coalesce(
        {or_pruned(f"{row}.repository", f"{row}.session_id")},
        iif({first} = {last}, {first}, NULL), {row}.repository_name
    )"""


_SCHEMA = f"""
CREATE TABLE session_facts (
    session_id TEXT PRIMARY KEY,
    parent_session_id TEXT,
    forked_from TEXT,
    agent TEXT,
    folder TEXT,
    title TEXT,
    started_at TEXT,
    ended_at TEXT,
    message_count INTEGER NOT NULL,
    status TEXT NOT NULL,
    title_rank INTEGER NOT NULL,
    title_version INTEGER NOT NULL,
    repository TEXT,
    repository_name TEXT
) WITHOUT ROWID;
CREATE INDEX sessions_by_parent ON session_facts (parent_session_id) WHERE parent_session_id IS NOT NULL;
CREATE INDEX sessions_by_fork ON session_facts (forked_from) WHERE forked_from IS NOT NULL;
CREATE INDEX sessions_by_repository ON session_facts (repository_name, repository);

CREATE VIEW sessions AS
SELECT session_id, parent_session_id, forked_from, agent,
    coalesce({_project("own")}, (
        SELECT {_project("parent")} FROM session_facts AS parent WHERE parent.session_id = own.parent_session_id
    )) AS project,
    {or_pruned("title", "own.session_id")} AS title, started_at, ended_at, message_count, status,
    {or_pruned("folder", "own.session_id")} AS folder,
    (SELECT iif(count(*), sum(cost_microdollars), 0) FROM costs WHERE session_id = own.session_id) AS cost_microdollars
FROM session_facts AS own;

CREATE TABLE session_hours (  -- When each session did something, so that a period finds its sessions at once.
    hour TEXT, session_id TEXT, PRIMARY KEY (hour, session_id)
) WITHOUT ROWID;

CREATE TABLE message_ids (
    message_id TEXT, position INTEGER, PRIMARY KEY (message_id, position)
) WITHOUT ROWID;
CREATE TABLE message_titles (
    message_id TEXT, position INTEGER, title TEXT NOT NULL, PRIMARY KEY (message_id, position)
) WITHOUT ROWID;

CREATE TABLE withdrawn (position INTEGER PRIMARY KEY);

CREATE VIEW messages AS
SELECT position, session_id, version, json_extract(data, '$.role') AS role,
    (SELECT group_concat(json_extract(value, '$.text'), char(10)) FROM json_each(data, '$.blocks')
     WHERE json_extract(value, '$.type') = 'text') AS text,
    occurred_at, json_extract(data, '$.model') AS model,
    coalesce(json_extract(data, '$.injected'), 0) AS injected
FROM events WHERE type = 'message' AND position NOT IN withdrawn AND {IS_SHOWN}
    AND event_id NOT IN (  -- During a reparse, `withdrawn` lags.
        SELECT value FROM events AS later, json_each(later.data, '$.event_ids') WHERE later.type = 'withdrawal'
        AND later.position > (SELECT position FROM projections WHERE name = 'sessions')
    );
"""


class SessionSummary(NamedTuple):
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
    folder: str | None = None  # Where it ran, which may be a worktree of its project.


@dataclass(slots=True)
class _State:
    """A row of `session_facts`, while it is being folded."""

    session_id: str
    parent_session_id: str | None = None
    forked_from: str | None = None
    agent: str | None = None
    folder: str | None = None
    title: str | None = None
    started_at: str | None = None
    ended_at: str | None = None
    message_count: int = 0
    status: str = "empty"
    title_rank: int = _NO_TITLE
    title_version: int = 0
    repository: str | None = None
    repository_name: str | None = None

    def apply(self, db: Connection, event: Event) -> None:
        is_own = event.session_id == self.session_id
        if is_own and event.occurred_at and event.type not in TIMELESS:
            self.started_at = min(self.started_at or event.occurred_at, event.occurred_at)
            self.ended_at = max(self.ended_at or event.occurred_at, event.occurred_at)
        if event.type == "message":
            self.message_count += 1
            self.status = _status_after(event.form) or ("completed" if self.status == "empty" else self.status)
            rank = _COPIED_PROMPT if event.form.get("inherited") else _FIRST_PROMPT
            if self.title_rank < rank and is_prompt(event) and (title := _title_of(event.form)):
                self.title, self.title_rank = title, rank
            # A recording that nobody named goes under the session of the program's own account of it.
            if "copy_of" in event.form and (call_flags(event.form) or {}).keys() & {"proxy", "named"} == {"proxy"}:
                self.parent_session_id = self.parent_session_id or event.form["copy_of"]
        elif event.type in ("retraction", "repeat"):
            self.status = _status_of_standing(db, event)
        elif event.type == "session":
            for name in ("agent", "parent_session_id", "forked_from")[: None if is_own else 1]:
                setattr(self, name, event.form.get(name, getattr(self, name)))
            if "project" in event.form:
                self.folder = event.form["project"]
                self.repository, self.repository_name = repository_of(event.form["project"])
        elif event.type == "title" and "message_id" not in event.form:
            rank = _GENERATED if event.form.get("generated") else _CHOSEN
            self.offer_title(rank, event.version if is_own else 0, event.form["text"])
        elif event.type == "fork" and is_own and (parent := find(db, event.form["event_id"], event.position)):
            self.forked_from = parent.session_id

    def begin_as(self, parent: "_State") -> None:
        """Take over what a fork of a whole session starts with."""
        for name in ("agent", *_PLACE, "title", "title_rank", "message_count", "status"):
            setattr(self, name, getattr(parent, name))

    def offer_title(self, rank: int, version: int, title: str) -> None:
        # Titles of a message come from other files, in any order: their text breaks a tie.
        current = self.title if rank == OF_A_MESSAGE else None
        if (rank, version, title) >= (self.title_rank, self.title_version, current or ""):
            self.title_rank, self.title_version, self.title = rank, version, title


_COLUMNS = [field.name for field in fields(_State)]
_AS_ROW = attrgetter(*_COLUMNS)
_INSERT = f"INSERT INTO session_facts VALUES ({', '.join('?' * len(_COLUMNS))})"


class _States(dict[str, _State]):
    """The sessions that a batch touches. Each is read when it is first needed, and written once."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._rows: dict[str, tuple[Any, ...] | None] = {}

    def __missing__(self, session_id: str) -> _State:
        row = self._db.execute("SELECT * FROM session_facts WHERE session_id = ?", (session_id,)).fetchone()
        self._rows[session_id], self[session_id] = row, _State(*row) if row else _State(session_id)
        return self[session_id]

    def save(self) -> None:
        """Only what changed is set, since SQLite writes the indexes of every column that is."""
        for session_id, state in self.items():
            old, new = self._rows.get(session_id), _AS_ROW(state)
            if old is None:
                self._db.execute(_INSERT, new)
            elif any(changed := [*map(ne, old, new)]):
                sql = f"UPDATE session_facts SET {' = ?, '.join(compress(_COLUMNS, changed))} = ? WHERE session_id = ?"
                self._db.execute(sql, (*compress(new, changed), session_id))


def _fold(db: Connection, events: Sequence[Event]) -> None:
    states, hours, named = _States(db), set(), []
    for own in events:
        applied: Iterable[Event] = [own]
        if own.type == "withdrawal":
            sql = "INSERT OR IGNORE INTO withdrawn SELECT position FROM events WHERE event_id = ?"
            db.executemany(sql, [(event_id,) for event_id in own.form["event_ids"]])
        elif own.type in ("message", "title") and "message_id" in own.form:
            named.append(own)
        elif is_fork(own):
            parent = whole_parent(db, own)
            # A title that names a message is no part of a history, so it can't be passed on.
            if parent and (known := states.get(parent) or _States(db)[parent]).title_rank != OF_A_MESSAGE:
                states[own.session_id].begin_as(known)
            else:
                applied = history(db, own.session_id, 1)
        for event in applied:
            is_blank_line = event.type == "record" and event.form.get("kind") == "blank"
            if event.type not in _BOOKKEEPING and not is_blank_line and not event.session_id.startswith("$"):
                state = states[own.session_id]
                if event.session_id == own.session_id and event.occurred_at and event.type not in TIMELESS:
                    hour = event.occurred_at[:HOUR_LENGTH]
                    if not (state.ended_at or "").startswith(hour):
                        hours.add((hour, own.session_id))
                state.apply(db, event)
    for session_id, version, title in _match_titles(db, named) if named else ():
        states[session_id].offer_title(OF_A_MESSAGE, version, title)
    states.save()
    if hours:
        db.executemany("INSERT OR IGNORE INTO session_hours VALUES (?, ?)", hours)


def _match_titles(db: Connection, named: Sequence[Event]) -> list[Any]:
    """Join titles to the messages that they name, whichever came first."""
    db.executemany(
        "INSERT OR IGNORE INTO message_ids VALUES (?, ?)",
        [(event.form["message_id"], event.position) for event in named if event.type == "message"],
    )
    db.executemany(
        "INSERT OR IGNORE INTO message_titles VALUES (?, ?, ?)",
        [(event.form["message_id"], event.position, event.form["text"]) for event in named if event.type == "title"],
    )
    sql = """
        SELECT session_id, version, title FROM json_each(?) AS named
        CROSS JOIN message_titles ON message_titles.message_id = named.value
        CROSS JOIN message_ids USING (message_id) CROSS JOIN events ON events.position = message_ids.position
    """
    return db.execute(sql, (json.dumps([event.form["message_id"] for event in named]),)).fetchall()


def replace_title(db: Connection, title: Event) -> None:
    """Take in the new text of a title that names a message. Of several, the greatest wins, as in `offer_title`."""
    row = {"id": title.form["message_id"], "position": title.position, "text": title.form["text"]}
    db.execute("UPDATE message_titles SET title = :text WHERE message_id = :id AND position = :position", row)
    sql = f"""
        UPDATE session_facts SET title = (SELECT max(title) FROM message_titles WHERE message_id = :id)
        WHERE title_rank = {OF_A_MESSAGE} AND (session_id, title_version) IN (
            SELECT session_id, version FROM message_ids CROSS JOIN events USING (position) WHERE message_id = :id
        )
    """
    db.execute(sql, row)


def replace_texts(db: Connection, session_id: str, version: int) -> None:
    """Take a session's title and folder from its events again, after some of them were masked."""
    state = _state_at(db, session_id, version)
    sql = f"""
        UPDATE session_facts SET ({", ".join(_PLACE)}) = (?, ?, ?), title = iif(title_rank = {OF_A_MESSAGE}, title, ?)
        WHERE session_id = ?
    """
    db.execute(sql, attrgetter(*_PLACE, "title", "session_id")(state))


def _status_after(message: dict[str, Any]) -> str | None:
    """The status of a session that ends on this message; None if the message doesn't bear on it."""
    if message["role"] == "system" or message.get("injected") or message.get("late"):
        return None
    kinds = block_types(message)
    if "tool_use" in kinds:
        return "completed" if _is_structured_output(message) else "interrupted_turn"
    if message["role"] == "tool" or "tool_result" in kinds or message.get("stop_reason") == "cut_short":
        return "interrupted_turn"
    return "interrupted_prompt" if message["role"] == "user" else "completed"


def _is_structured_output(message: dict[str, Any]) -> bool:
    """A program that asks for its result as a tool call sends nothing back."""
    if (flags := call_flags(message)) is None or flags.get("cut"):
        return False
    names = [block["name"] for block in message["blocks"] if block["type"] == "tool_use"]
    return bool(flags.get("forced")) or all(name.startswith(_OUTPUT_TOOLS) for name in names)


def _status_of_standing(db: Connection, last: Event) -> str:
    """The status that the messages still standing give, once `last` has happened."""
    newest_first = history(db, last.session_id, last.version, backwards=True)
    status = "empty"
    for event in standing(newest_first, lambda event_id: find(db, event_id, last.position)):
        if event.type == "message" and (decided := _status_after(event.form)):
            return decided
        status = "completed"
    return status


def _title_of(prompt: dict[str, Any]) -> str:
    texts = [block["text"] for block in prompt["blocks"] if block["type"] == "text"]
    return title_from(" ".join([text for text in texts if not is_in_tags(text)] or texts))


def title_from(text: str) -> str:
    """The start of a prompt, on one line."""
    words = " ".join(text.split(maxsplit=TITLE_LENGTH_MAX)[:TITLE_LENGTH_MAX])
    return words if len(words) <= TITLE_LENGTH_MAX else words[: TITLE_LENGTH_MAX - 1] + "…"


SESSIONS = Projection("sessions", 7, _SCHEMA, MindingCopies(_fold, "session_facts", "session_hours"))


def sessions(db: Connection, filters: Filters) -> list[SessionSummary]:
    """Sessions, oldest first, each followed by its subagents."""
    sql = f"""
        SELECT {", ".join(SessionSummary._fields)} FROM sessions
        WHERE {filters.where("session_id")} ORDER BY started_at, session_id
    """
    rows = {row[0]: SessionSummary._make(row) for row in db.execute(sql, filters.parameters)}
    children: dict[str | None, list[str]] = {}
    for row in rows.values():
        parent = row.parent_session_id if row.parent_session_id in rows else None
        children.setdefault(parent, []).append(row.session_id)
    ordered = []
    # Any that are left over name each other as parents, and go last.
    pending = [*reversed(rows), *reversed(children.get(None, []))]
    while pending:
        if (session_id := pending.pop()) in rows:
            ordered.append(rows.pop(session_id))
            pending += reversed(children.get(session_id, []))
    return ordered


def summary_at(db: Connection, session_id: str, version: int | None) -> SessionSummary:
    """A session as it is now, or as its own history gives it at a version."""
    sql = f"SELECT {', '.join(SessionSummary._fields)} FROM sessions WHERE session_id = ?"
    if version is None and (row := db.execute(sql, (session_id,)).fetchone()):
        return SessionSummary._make(row)
    state = _State(session_id) if version is None else _state_at(db, session_id, version)
    facts = {name: getattr(state, name) for name in SessionSummary._fields if name != "project"}
    return SessionSummary(project=state.repository or state.repository_name, **facts)


def _state_at(db: Connection, session_id: str, version: int) -> _State:
    state = _State(session_id)
    for event in history(db, session_id, version):
        state.apply(db, event)
    return state


def ids_with_prefix(db: Connection, prefix: str, limit: int, filters: Filters) -> list[str]:
    sql = f"""
        SELECT session_id FROM sessions
        WHERE session_id BETWEEN :prefix AND :prefix || char(1114111) AND {filters.where("session_id")}
        ORDER BY 1 LIMIT :limit
    """
    return [row[0] for row in db.execute(sql, filters.parameters | {"prefix": prefix, "limit": limit})]
