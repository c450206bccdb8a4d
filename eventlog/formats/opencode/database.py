"""OpenCode's live database, and Kilo's, which has the same tables.

A session is kept as records in the form of OpenCode's own export:

    {"type": "session", "id": ..., "info": {...}}
    {"type": "message", "id": ..., "previousID": ..., "info": {...}, "parts": [...]}
    {"type": "message_v2", "id": ..., "previousID": ..., "afterID": ..., "info": {...}}
    {"type": "end", "id": ..., "lastID": ..., ...}

A record is kept again whenever it changes. From the latest `end`, `lastID` and each `previousID` lead through the
messages that are still in the database, so a deletion costs no list of all those that remain.

OpenCode 2 copies an older session into its own tables, and leaves the original. The conversation is then the original
messages, followed by the new ones. Only a new one has `afterID`, which names the message before it there.
"""

import glob
import json
import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from eventlog.formats.base import DatabaseSession, Draft, Folder, folder_from_environment, other_record
from eventlog.formats.databases import KeptRows, parsed, reading, tables_in
from eventlog.formats.drafts import COPY
from eventlog.formats.opencode.parts import is_settled, time_of
from eventlog.formats.opencode.second_form import KINDS, NOTES, as_first_form
from eventlog.formats.opencode.session import OpenCode
from eventlog.model.fields import Record, required, text_at

_ABANDONED_AFTER_S = 600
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
    "fork_session_id": ("fork", "sessionID"),
    "fork_boundary": ("fork", "boundary"),
}
_JSON_COLUMNS = ("model", "metadata", "revert", "permission", "summary_diffs", "fork_boundary")
_SESSION_TABLES = ("session", "session_v2")
# OpenCode 1 has `session_message` too, for a few notes. Those are kept, and `status` names any other kind.
_ROW_TABLES = ("message", "part", "session_message", "session_part")
_SECOND = "message_v2"
# Folders beside the database that hold copies of projects, and the like.
_OTHERS = ("bin", "log", "repos", "snapshot", "worktree", "tool-output", "shell", "storage/session_[ds]*")


class OpenCodeDatabase(OpenCode):
    name = "opencode-database"
    title: ClassVar[str] = "OpenCode"
    harmless = (
        COPY,
        "session",
        "message",
        "end",
        "session_message/*-switched",
        *(f"{_SECOND}/{kind}" for kind in KINDS),
    )
    known_tables = (*_SESSION_TABLES, *_ROW_TABLES, "session_share", "session_in*", "session_context_*", "*_board_*")

    def __init__(self, session_id: str, path: Path) -> None:
        super().__init__(session_id, path)
        self._originals: dict[str | None, Record] = {}  # By id: the messages that came in the first form.

    @classmethod
    def folders(cls) -> list[Folder]:
        chosen = cls._chosen_database()
        usual = Folder(cls._data_folder(), cls._file_names(), others=_OTHERS)
        if chosen and chosen.parent == usual.path:
            return [usual._replace(patterns=(*cls._file_names(), glob.escape(chosen.name)))]
        return [usual, *([Folder(chosen.parent, (glob.escape(chosen.name),), others=("*",))] if chosen else [])]

    @classmethod
    def _file_names(cls) -> tuple[str, ...]:
        return f"{cls.agent}.db", f"{cls.agent}-*.db"

    @classmethod
    def _data_folder(cls) -> Path:
        return (folder_from_environment("XDG_DATA_HOME") or Path.home() / ".local/share") / cls.agent

    @classmethod
    def _chosen_database(cls) -> Path | None:
        name = os.environ.get(f"{cls.agent.upper()}_DB")
        return cls._data_folder() / name if name and name != ":memory:" else None

    @classmethod
    def claims(cls, path: Path) -> bool:
        return any(fnmatchcase(path.name, pattern) for pattern in cls._file_names()) or path == cls._chosen_database()

    @classmethod
    def read_database(cls, path: Path) -> Iterator[DatabaseSession]:
        states: dict[str, list[Any]] = defaultdict(list)
        with reading(path, cls.title) as db:
            if not (tables := tables_in(db)):  # The agent has only just made the file.
                return
            for table in [name for name in _SESSION_TABLES if name in tables] or _SESSION_TABLES:
                for row in db.execute(f"SELECT * FROM {table} ORDER BY time_created, id"):
                    states[row["id"]].append(_session_info(row))
            for table in filter(tables.__contains__, _ROW_TABLES):
                sql = f"SELECT session_id, count(*), total(time_updated), max(time_updated) FROM {table} GROUP BY 1"
                for session_id, *state, last in db.execute(sql):
                    states.get(session_id, []).append({table: (state, _is_recent(last))})
        for session_id, state in states.items():
            yield DatabaseSession(str(session_id), repr(state), partial(_records, path, cls.title, session_id))

    @classmethod
    def restored(cls, records: Iterator[bytes]) -> Iterator[bytes]:
        kept = KeptRows(records)
        info = kept.last("session").get("info")
        if "lastV2ID" in kept.last("end") and isinstance(info, dict):
            info |= {"location": {"directory": info.get("directory")}}
            messages = [row.get("info") for row in kept.chain(_SECOND, "lastV2ID")]
        else:
            messages = [{"info": row.get("info"), "parts": row.get("parts")} for row in kept.chain("message", "lastID")]
        # Kilo's exports look like OpenCode's, so ours say whose they are. Both agents pass over the key.
        whose = {} if cls.agent == OpenCode.agent else {"agent": cls.agent}
        yield json.dumps({"info": info, "messages": messages} | whose, indent=2).encode() + b"\n"

    def parse(self, record: Record) -> Iterable[Draft]:
        kind, drafts = text_at(record, "kind"), list[Draft]()
        match record.get("type"):
            case "session":
                drafts += self.session(required(record, "info", dict))
            case "message":
                self._originals[text_at(record, "id")] = record
                drafts += self.message(record, text_at(record, "previousID"))
            case "message_v2" if "afterID" in record:
                # A migrated session that was restored has lost its originals, but the log has them.
                message = self._originals.get(text_at(record, "id")) or as_first_form(required(record, "info", dict))
                drafts += self.message(message, text_at(record, "afterID"))
            case "end":
                drafts += self.end(text_at(record, "lastID"))
        return drafts or [other_record(text_at(record, "type"), kind)]


class KiloDatabase(OpenCodeDatabase):
    name = "kilo-database"
    agent, title = "kilo", "Kilo"


def _records(path: Path, agent: str, session_id: str) -> list[Record]:
    with reading(path, agent) as db:  # It also explains a column that is missing.
        return _session_records(db, session_id)


def _session_records(db: sqlite3.Connection, session_id: str) -> list[Record]:
    tables = tables_in(db)

    def rows(table: str, order: str, key: str = "session_id") -> list[sqlite3.Row]:
        sql = f"SELECT * FROM {table} WHERE {key} = ? ORDER BY {order}"
        return db.execute(sql, (session_id,)).fetchall() if table in tables else []

    first, second = (rows(table, "id", "id") for table in _SESSION_TABLES)
    originals, parts = rows("message", "time_created, id"), rows("part", "id")
    others, other_parts = rows("session_message", "time_created, id"), rows("session_part", "ordinal")
    if not (first or second):  # It was deleted a moment ago.
        return []
    session, messages = (second or first)[0], _first_form(originals, parts)
    end = {"type": "end", "id": f"{session_id}-end", "lastID": messages[-1]["id"] if messages else None}
    # The counts and the time make this a new record after any deletion.
    end |= {"messages": len(originals), "parts": len(parts), "updated": session["time_updated"]}
    if second or (not originals and any(row["type"] not in NOTES for row in others)):
        later = _second_form(others, other_parts, originals)
        end["lastID"] = next((record["id"] for record in reversed(later) if "afterID" in record), end["lastID"])
        end["lastV2ID"] = later[-1]["id"] if later else None
    else:
        later = [
            {"type": "session_message", "id": row["id"], "kind": row["type"], "info": _data(row)} for row in others
        ]
    return [{"type": "session", "id": session_id, "info": _session_info(session)}, *messages, *later, end]


def _first_form(rows: list[sqlite3.Row], part_rows: list[sqlite3.Row]) -> list[Record]:
    parts: dict[str, list[Record]] = defaultdict(list)
    for row in part_rows:
        parts[row["message_id"]].append(_data(row) | {"messageID": row["message_id"]})
    records, last_id = [], None
    for row in rows:
        info, own = _data(row), parts[row["id"]]
        if row is rows[-1] and not is_settled(info) and _may_grow(row, part_rows):
            own = _so_far(own)
        records.append({"type": "message", "id": row["id"], "previousID": last_id, "info": info, "parts": own})
        last_id = row["id"]
    return records


def _second_form(rows: list[sqlite3.Row], part_rows: list[sqlite3.Row], originals: list[sqlite3.Row]) -> list[Record]:
    parts: dict[str, list[Any]] = defaultdict(list)
    for row in part_rows:
        parts[row["message_id"]].append(parsed(row["data"]))
    # A migration can split a message, and then only its time shows where a piece came from.
    migrated = {row[column] for row in originals for column in ("id", "time_created")}
    records, last_id, after_id = [], None, originals[-1]["id"] if originals else None
    rows = sorted(rows, key=lambda row: seq if isinstance(seq := dict(row).get("seq"), int) else 0)
    for row in rows:
        info = {key: value for key, value in _data(row).items() if key != "sessionID"} | {"type": row["type"]}
        info |= {"content": parts[row["id"]]} if row["id"] in parts else {}
        is_unfinished = isinstance(info.get("content"), list) and time_of(info, "completed") is None
        if row is rows[-1] and is_unfinished and _may_grow(row, part_rows):
            info["content"] = _before_last_text(info["content"])
        record = {"type": _SECOND, "id": row["id"], "kind": row["type"], "previousID": last_id, "info": info}
        if migrated.isdisjoint((row["id"], row["time_created"])):
            record["afterID"], after_id = after_id, row["id"]
        records.append(record)
        last_id = row["id"]
    return records


def _may_grow(message: sqlite3.Row, parts: list[sqlite3.Row]) -> bool:
    """An agent that crashed never finishes its answer, and what it had written must be kept all the same."""
    return any(_is_recent(dict(row).get("time_updated")) for row in (message, *parts))


def _is_recent(milliseconds: object) -> bool:
    return isinstance(milliseconds, int) and time.time() - milliseconds / 1000 < _ABANDONED_AFTER_S


def _before_last_text(content: list[Any]) -> list[Any]:
    """OpenCode 2 doesn't mark a text as finished, so the last one of an unfinished message may still grow."""
    return _so_far(content[:-1] if content and text_at(content[-1], "type") != "tool" else content)


def _so_far(parts: list[Record]) -> list[Record]:
    """The parts of a message that is being written, without what grows by the moment. Each state is kept for good."""
    steady = []
    for part in parts:
        match part:
            case {"state": {"status": "running"} as state}:
                steady.append(part | {"state": {key: value for key, value in state.items() if key != "metadata"}})
            case {"state": {"status": "pending" | "streaming"}}:
                pass
            case {"type": "text" | "reasoning", "time": {"start": _} as times} if "end" not in times:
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
            inner[key] = parsed(value) if column in _JSON_COLUMNS or isinstance(value, bytes) else value
    return info


def _data(row: sqlite3.Row) -> Record:
    data = parsed(row["data"])
    return (data if isinstance(data, dict) else {"damaged": data}) | {"id": row["id"], "sessionID": row["session_id"]}
