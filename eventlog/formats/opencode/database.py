"""OpenCode's live database. It holds credentials too, so only the tables of sessions are ever asked for.

A session is kept as records in the form of OpenCode's own export:

    {"type": "session", "id": ..., "info": {...}}
    {"type": "message", "id": ..., "previousID": ..., "info": {...}, "parts": [...]}
    {"type": "end", "id": ..., "lastID": ..., ...}

A record is kept again whenever it changes. From the latest `end`, `lastID` and each `previousID` lead through the
messages that are still in the database, so a deletion costs no list of all those that remain.
"""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from eventlog.errors import BadInput
from eventlog.formats.base import DatabaseSession, Draft, folder_from_environment, other_record
from eventlog.formats.drafts import COPY
from eventlog.formats.opencode.parts import is_settled
from eventlog.formats.opencode.session import OpenCode, chain_to
from eventlog.model.fields import Record, objects, required, text_at
from eventlog.system import sqlite_uri

FILE_NAMES = ("opencode.db", "opencode-*.db")
BUSY_TIMEOUT_S = 10
# Where an export has each column of `session`. Any other column is left out, since it might be a secret.
_SESSION_KEYS = {
    **{name: (name,) for name in ("id", "slug", "directory", "path", "title", "agent", "model", "version", "cost")},
    **{name: (name,) for name in ("metadata", "revert", "permission")},
    **{f"{name}_id": (f"{name}ID",) for name in ("project", "workspace", "parent")},
    **{f"summary_{name}": ("summary", name) for name in ("additions", "deletions", "files", "diffs")},
    **{
        f"tokens_{name}": ("tokens", *name.split("_"))
        for name in ("input", "output", "reasoning", "cache_read", "cache_write")
    },
    **{f"time_{name}": ("time", name) for name in ("created", "updated", "compacting", "archived")},
    "share_url": ("share", "url"),
}
_JSON_COLUMNS = ("model", "metadata", "revert", "permission", "summary_diffs")
# Newer versions have this table beside `message`. Its rows are kept, and `status` names the kinds that it finds there.
_OTHER_MESSAGES = "session_message"


class OpenCodeDatabase(OpenCode):
    name = "opencode-database"
    harmless = (COPY, "session", "message", "end", f"{_OTHER_MESSAGES}/*-switched")

    @classmethod
    def claims(cls, path: Path) -> bool:
        return any(fnmatchcase(path.name, pattern) for pattern in FILE_NAMES) or path == chosen_database()

    @classmethod
    def read_database(cls, path: Path) -> Iterator[DatabaseSession]:
        with _reading(path) as db:
            if not (tables := _tables(db)):  # OpenCode has only just made the file.
                return
            states = {
                row["id"]: [_session_info(row)] for row in db.execute("SELECT * FROM session ORDER BY time_created, id")
            }
            for table in ("message", "part", *tables & {_OTHER_MESSAGES}):
                sql = f"SELECT session_id, count(*), total(time_updated) FROM {table} GROUP BY 1"
                for session_id, *state in db.execute(sql):
                    states.get(session_id, []).append({table: state})
        for session_id, state in states.items():
            yield DatabaseSession(str(session_id), repr(state), partial(_records, path, session_id))

    @classmethod
    def restored(cls, records: Iterator[bytes]) -> Iterator[bytes]:
        latest: dict[str | None, Record] = {}  # By id.
        session, end = dict[str, Any](), dict[str, Any]()
        for record in objects([json.loads(line) for line in records]):
            latest[text_at(record, "id")] = record
            session = record if record.get("type") == "session" else session
            end = record if record.get("type") == "end" else end
        previous = {key: text_at(record, "previousID") for key, record in latest.items()}
        kept = (latest[key] for key in chain_to(text_at(end, "lastID"), previous))
        messages = [{"info": each.get("info"), "parts": each.get("parts")} for each in kept]
        yield json.dumps({"info": session.get("info"), "messages": messages}, indent=2).encode() + b"\n"

    def parse(self, record: Record) -> Iterable[Draft]:
        match record.get("type"):
            case "session":
                return list(self.session(required(record, "info", dict)))
            case "message":
                return self.message(record, text_at(record, "previousID"))
            case "end":
                return list(self.end(text_at(record, "lastID")))
        return [other_record(text_at(record, "type"), text_at(record, "kind"))]


def data_folder() -> Path:
    return (folder_from_environment("XDG_DATA_HOME") or Path.home() / ".local/share") / "opencode"


def chosen_database() -> Path | None:
    name = os.environ.get("OPENCODE_DB")
    return data_folder() / name if name and name != ":memory:" else None


@contextmanager
def _reading(path: Path) -> Iterator[sqlite3.Connection]:
    """One consistent view of the database. It takes no lock that a writer would wait for."""
    try:
        with closing(sqlite3.connect(sqlite_uri(path.absolute(), "mode=ro"), BUSY_TIMEOUT_S, uri=True)) as db:
            db.row_factory, db.text_factory = sqlite3.Row, partial(bytes.decode, errors="replace")
            db.execute("BEGIN")
            yield db
    except (sqlite3.Error, IndexError) as error:  # A row raises IndexError for a column that it lacks.
        raise BadInput(f"it can't be read as OpenCode's database: {error}") from None


def _tables(db: sqlite3.Connection) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


def _records(path: Path, session_id: str) -> list[Record]:
    with _reading(path) as db:
        session = db.execute("SELECT * FROM session WHERE id = ?", (session_id,)).fetchone()
        if session is None:  # It was deleted a moment ago.
            return []
        parts: dict[str, list[Record]] = defaultdict(list)
        part_rows = db.execute("SELECT * FROM part WHERE session_id = ? ORDER BY id", (session_id,)).fetchall()
        for row in part_rows:
            parts[row["message_id"]].append(_data(row) | {"messageID": row["message_id"]})
        in_order = "WHERE session_id = ? ORDER BY time_created, id"
        rows = db.execute(f"SELECT * FROM message {in_order}", (session_id,)).fetchall()
        records: list[Record] = [{"type": "session", "id": session_id, "info": _session_info(session)}]
        last_id = None
        for row in rows:
            info, own = _data(row), parts[row["id"]]
            if row is rows[-1] and not is_settled(info):
                own = _so_far(own)
            records.append({"type": "message", "id": row["id"], "previousID": last_id, "info": info, "parts": own})
            last_id = row["id"]
        if _OTHER_MESSAGES in _tables(db):
            others = db.execute(f"SELECT * FROM {_OTHER_MESSAGES} {in_order}", (session_id,))
            records += [
                {"type": _OTHER_MESSAGES, "id": row["id"], "kind": row["type"], "info": _data(row)} for row in others
            ]
        # The counts and the time make this a new record after any deletion.
        counts = {"messages": len(rows), "parts": len(part_rows), "updated": session["time_updated"]}
        return [*records, {"type": "end", "id": f"{session_id}-end", "lastID": last_id, **counts}]


def _so_far(parts: list[Record]) -> list[Record]:
    """The parts of a message that is being written, without what grows by the moment. Each state is kept for good."""
    steady = []
    for part in parts:
        match part:
            case {"state": {"status": "running"} as state}:
                steady.append(part | {"state": {key: value for key, value in state.items() if key != "metadata"}})
            case {"state": {"status": "pending"}}:
                pass
            case {"type": "text" | "reasoning", "time": dict(time)} if "end" not in time:
                pass
            case _:
                steady.append(part)
    return steady


def _session_info(row: sqlite3.Row) -> Record:
    info: Record = {}
    for column, value in dict(row).items():
        if column in _SESSION_KEYS and value is not None:
            *outer, key = _SESSION_KEYS[column]
            inner = info
            for name in outer:
                inner = inner.setdefault(name, {})
            inner[key] = _parsed(value) if column in _JSON_COLUMNS or isinstance(value, bytes) else value
    return info


def _data(row: sqlite3.Row) -> Record:
    data = _parsed(row["data"])
    return (data if isinstance(data, dict) else {"damaged": data}) | {"id": row["id"], "sessionID": row["session_id"]}


def _parsed(value: object) -> Any:
    """A column of JSON. One that is damaged is kept as text."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    try:
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text
