"""MiniCC's sessions, whose messages link to their parents. docs/formats.md says what users see.

`mini_claude_code` saves a turn's tool results after its answers. A session's `messages` puts each result back after its
call, and the calls' durations are unknown.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from eventlog.formats.base import Agent, Draft, Folder, Format
from eventlog.formats.plain import is_message, read_message
from eventlog.model.fields import Record, objects, required, text_at
from eventlog.model.payloads import Payload, Repeat, Retraction, SessionDetails, Title


class _MiniCC(Format):
    def __init__(self, session_id: str, path: Path) -> None:
        super().__init__(session_id, path)
        self._parents: dict[str, str | None] = {}
        self._live: list[str] = []
        self._has_details = False

    def _message(self, record: Record, form: Record, **fields: Any) -> list[Draft]:
        uuid, parent = text_at(record, "uuid"), text_at(record, "parent_uuid")
        if uuid in self._parents:
            self.warnings.append(f"the uuid {uuid!r:.40} was used before; this copy is kept only as a source record")
            return []
        payloads: list[Payload] = [read_message(form, message_id=uuid, parent_id=parent, **fields)]
        if uuid:
            payloads[:0] = self._switch_branch(parent)
            self._parents[uuid] = self._live[-1] if self._live else None
            self._live.append(uuid)
        if not self._has_details:
            payloads.insert(0, SessionDetails(agent="minicc"))
            self._has_details = True
        occurred_at = self.time(record.get("timestamp"))
        return [Draft(payload, occurred_at) for payload in payloads]

    def _switch_branch(self, parent: str | None) -> Iterator[Payload]:
        """Make `parent` the end of the live branch. A link to a message that was lost changes nothing."""
        if self._live[-1:] == [parent] or (parent and parent not in self._parents):
            return
        branch = []
        while parent:
            branch.append(parent)
            parent = self._parents[parent]
        branch.reverse()
        shared = sum(old == new for old, new in zip(self._live, branch, strict=False))
        if abandoned := self._live[shared:]:
            yield Retraction("rewind", tuple(abandoned))
        if resumed := branch[shared:]:
            yield Repeat(tuple(resumed))
        self._live = branch


class MiniCCLines(_MiniCC):
    name = "minicc-jsonl"

    @classmethod
    def recognises(cls, record: Record) -> bool:
        is_title = record.get("type") == "custom-title" and "title" in record
        return is_title or (is_message(record) and "parent_uuid" in record)

    def parse(self, record: Record) -> list[Draft]:
        if record.get("type") == "custom-title":
            return [Draft(Title(required(record, "title", str)))]
        return self._message(record, record) if "role" in record or "blocks" in record else []


class MiniCCDocument(_MiniCC):
    name = "minicc-json"
    layout = "document"

    @classmethod
    def recognises(cls, record: Record) -> bool:
        messages = record.get("messages")
        return isinstance(messages, list) and any(is_message(item) and "parent_uuid" in item for item in messages)

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        return text_at(next(records, None), "session_id")

    def parse(self, record: Record) -> Iterator[Draft]:
        return self.each(required(record, "messages", list), lambda item: self._message(item, item))


class MiniClaudeCode(_MiniCC):
    name = "mini-claude-code"

    @classmethod
    def recognises(cls, record: Record) -> bool:
        return "parent_uuid" in record and "type" not in record and isinstance(record.get("message"), dict)

    def parse(self, record: Record) -> list[Draft]:
        message = required(record, "message", dict)
        blocks = [_in_our_terms(block) for block in objects(required(message, "content", list))]
        # It saves a turn's results after all of the turn's answers.
        return self._message(record, message | {"blocks": blocks}, late=message.get("role") == "tool")


def _in_our_terms(block: Record) -> Record:
    if block.get("type") != "tool_result":
        return block
    return {"tool_use_id": block.get("id"), "tool_name": block.get("name") or "", "is_error": None} | block


def _folders() -> list[Folder]:
    return [Folder(Path.home() / ".mini-claude-code/sessions", ("*.jsonl",))]


AGENT = Agent("MiniCC", (MiniCCDocument, MiniCCLines, MiniClaudeCode), _folders)
