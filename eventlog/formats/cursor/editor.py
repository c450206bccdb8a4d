"""The chats in the Cursor editor's database. Its logins are in another table, which is never asked for.

Cursor calls a chat a composer, and each of its messages a bubble. Bubbles change and go as OpenCode's messages do,
so they are kept as the same chain of records (see opencode/database.py), and put in OpenCode's form to be read.
"""

import json
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from eventlog.apis.content import as_text
from eventlog.apis.counters import counter
from eventlog.errors import BadInput
from eventlog.formats.base import DatabaseSession, Draft
from eventlog.formats.databases import KeptRows, parsed, reading
from eventlog.formats.drafts import COPY
from eventlog.formats.opencode.session import OpenCode
from eventlog.model.fields import Record, optional, required, text_at
from eventlog.model.jsontext import readable

DATABASE = "state.vscdb"
_CHATS = "composerData:"
# A chat's row also has keys for encryption, so only these fields are kept.
_CHAT_KEYS = ("composerId", "name", "createdAt", "modelConfig", "subagentInfo", "workspaceIdentifier", "usageData")
_STILL_CHANGING_MAX = 8  # Only the last few bubbles of a chat are changed in place.
_USER = 1
_ENDINGS = ("completed", "error", "cancelled", "rejected", "skipped")


class _Chat(OpenCode):
    agent = "cursor"
    revision = 1
    harmless = (COPY, "chat", "bubble", "end")
    _chosen_model: str | None = None

    def call_name(self, info: Record) -> str:
        return f"cursor {info['id']}"

    def chat(self, chat: Record) -> Iterator[Draft]:
        self._chosen_model = self._chosen_model or text_at(chat, "modelConfig", "modelName")
        info = {
            "title": chat.get("name"),
            "directory": text_at(chat, "workspaceIdentifier", "uri", "fsPath") or text_at(chat, "folder"),
            "parentID": text_at(chat, "subagentInfo", "parentComposerId"),
            "time": {"created": chat.get("createdAt")},
        }
        return self.session(info)

    def bubble(self, bubble: Record, previous_id: str | None) -> list[Draft]:
        bubble_id, thinking = required(bubble, "bubbleId", str), text_at(bubble, "thinking", "text")
        self._chosen_model = text_at(bubble, "modelInfo", "modelName") or self._chosen_model
        counts = optional(bubble, "tokenCount", dict) or {}
        info = {
            "id": bubble_id,
            "role": "user" if bubble.get("type") == _USER else "assistant",
            "time": {"created": bubble.get("createdAt"), "completed": ""},
            "modelID": None if self._chosen_model == "default" else self._chosen_model,
            "tokens": {name: counter(counts, f"{name}Tokens") for name in ("input", "output")},
        }
        parts: list[Record] = [{"type": "reasoning", "text": thinking}] if thinking else []
        parts += [{"type": "text", "text": text}] if (text := text_at(bubble, "text")) else []
        parts += [_call(bubble["toolFormerData"], bubble_id)] if text_at(bubble, "toolFormerData", "name") else []
        named = [part | {"id": f"{bubble_id}-{part['type']}"} for part in parts]
        return self.message({"info": info, "parts": named}, previous_id)


class CursorDatabase(_Chat):
    name = "cursor-database"
    known_tables = ("cursorDiskKV",)

    @classmethod
    def claims(cls, path: Path) -> bool:
        return path.name == DATABASE

    @classmethod
    def read_database(cls, path: Path) -> Iterator[DatabaseSession]:
        states = {}
        with reading(path, "Cursor") as db:
            for key, value in db.execute(_starting_with("key, value"), (_CHATS,)):
                chat_id, chat = key.removeprefix(_CHATS), parsed(value)
                if bubble_ids := _bubble_ids(chat):  # Every tab that was ever opened has a row.
                    written = db.execute(_starting_with("count(*), total(rowid)"), (f"bubbleId:{chat_id}:",)).fetchone()
                    last = [_value(db, f"bubbleId:{chat_id}:{name}") for name in bubble_ids[-_STILL_CHANGING_MAX:]]
                    states[chat_id] = sha256(ascii([value, *written, last]).encode()).hexdigest()
        for chat_id, state in states.items():
            yield DatabaseSession(chat_id, state, partial(_records, path, chat_id))

    @classmethod
    def restored(cls, records: Iterator[bytes]) -> Iterator[bytes]:
        kept = KeptRows(records)
        bubbles = [row.get("info") for row in kept.chain("bubble", "lastID")]
        yield json.dumps({"composer": kept.last("chat").get("info"), "bubbles": bubbles}, indent=2).encode() + b"\n"

    def parse(self, record: Record) -> Iterable[Draft]:
        match record.get("type"):
            case "chat":
                return list(self.chat(required(record, "info", dict)))
            case "bubble":
                return self.bubble(required(record, "info", dict), text_at(record, "previousID"))
        return list(self.end(text_at(record, "lastID")))


class CursorChat(_Chat):
    """The file that `restore` writes for a chat of the editor."""

    name = "cursor-chat"
    layout = "document"

    @classmethod
    def recognises(cls, record: Record) -> bool:
        return bool(text_at(record, "composer", "composerId")) and isinstance(record.get("bubbles"), list)

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        return text_at(next(records, None), "composer", "composerId")

    def parse(self, record: Record) -> Iterator[Draft]:
        yield from self.chat(required(record, "composer", dict))
        yield from self.each(required(record, "bubbles", list), lambda bubble: self.bubble(bubble, self._last_id))


def has_chat(database: Path, chat_id: str) -> bool:
    """A row that lists no messages is not imported, so it can't stand for a transcript."""
    with suppress(BadInput), reading(database, "Cursor") as db:
        return bool(_bubble_ids(_value(db, f"{_CHATS}{chat_id}")))
    return False


def _starting_with(columns: str) -> str:
    return f"SELECT {columns} FROM cursorDiskKV WHERE key > ?1 AND key < ?1 || char(1114111)"


def _value(db: sqlite3.Connection, key: str) -> Any:
    row = db.execute("SELECT value FROM cursorDiskKV WHERE key = ?", (readable(key),)).fetchone()
    return None if row is None or row[0] is None else parsed(row[0])


def _headers(chat: Any) -> list[Record]:
    """Early versions have the whole bubbles here."""
    listed = chat.get("fullConversationHeadersOnly") or chat.get("conversation") if isinstance(chat, dict) else None
    return [header for header in listed if text_at(header, "bubbleId")] if isinstance(listed, list) else []


def _bubble_ids(chat: Any) -> list[str]:
    return [header["bubbleId"] for header in _headers(chat)]


def _records(path: Path, chat_id: str) -> list[Record]:
    with reading(path, "Cursor") as db:
        chat = _value(db, f"{_CHATS}{chat_id}")
        rows = [(header, _value(db, f"bubbleId:{chat_id}:{header['bubbleId']}")) for header in _headers(chat)]
    bubbles = [row | {"bubbleId": header["bubbleId"]} if isinstance(row, dict) else header for header, row in rows]
    if not bubbles:  # It was deleted a moment ago.
        return []
    info = {key: chat[key] for key in _CHAT_KEYS if key in chat} | {"composerId": chat_id, "folder": _folder(bubbles)}
    records: list[Record] = [{"type": "chat", "id": chat_id, "info": info}]
    last_id = None
    for bubble in bubbles:
        records.append({"type": "bubble", "id": bubble["bubbleId"], "previousID": last_id, "info": bubble})
        last_id = bubble["bubbleId"]
    return [*records, {"type": "end", "id": f"{chat_id}-end", "lastID": last_id, "updated": chat.get("lastUpdatedAt")}]


def _folder(bubbles: list[Record]) -> str | None:
    """Before chats named their workspace, their prompts did."""
    for bubble in bubbles:
        match bubble:
            case {"workspaceUris": [str(uri), *_]}:
                with suppress(ValueError):
                    return re.sub(r"^/(?=[A-Za-z]:)", "", unquote(urlsplit(uri).path))
    return None


def _call(call: Record, bubble_id: str) -> Record:
    """No one field tells how it ended: a command that failed, or was refused, is still "completed"."""
    result = parsed(found) if isinstance(found := call.get("result"), str) else found
    details = result if isinstance(result, dict) else {}
    statuses = {text_at(call, "status"), text_at(call, "additionalData", "status"), text_at(call, "userDecision")}
    is_denied = details.get("rejected") is True or not statuses.isdisjoint(("rejected", "skipped"))
    has_failed = is_denied or not statuses.isdisjoint(("error", "cancelled"))
    error = parsed(found) if isinstance(found := call.get("error"), str) else found
    arguments = call.get("rawArgs") if call.get("rawArgs") not in (None, "", "{}") else call.get("params")
    exit_code = details.get("exitCode", details.get("exitCodeV2"))
    state = {
        "status": "pending" if call.get("status") not in _ENDINGS else "error" if has_failed else "completed",
        "input": arguments,
        "output": text_at(details, "output") or as_text(result),
        "error": text_at(error, "clientVisibleErrorMessage") or as_text(error),
        "denied": is_denied,
        "metadata": {} if exit_code is None else {"exit": exit_code},
    }
    if state["status"] == "pending" and isinstance(parsed(as_text(arguments)), dict):  # Its arguments are complete.
        state["status"] = "running"
    return {"type": "tool", "tool": call["name"], "callID": text_at(call, "toolCallId") or bubble_id, "state": state}
