"""The transcripts of Cursor's agent. They have no ids and no usage, and seldom the results of tools."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from itertools import count
from pathlib import Path

from eventlog.apis.anthropic.content import read_content
from eventlog.apis.content import role_of
from eventlog.formats.base import Draft, Format, other_record
from eventlog.formats.drafts import Facts, timed
from eventlog.model.fields import Record, objects, required, text_at
from eventlog.model.messages import ContentBlock, ConversationMessage, TextBlock
from eventlog.model.payloads import ApiError
from eventlog.model.times import timestamp

_QUERY = re.compile(r"(?>(.*?)<user_query>)(.*)</user_query>(.*)", re.DOTALL)
_TIME = re.compile(r"<timestamp>\w+, ([^(<]+) \(UTC(?:([+-])(\d\d?)(?::(\d\d))?)?\)</timestamp>")


class CursorTranscript(Format):
    name = "cursor"
    harmless = ("turn_ended",)

    def __init__(self, session_id: str, path: Path) -> None:
        super().__init__(session_id, path)
        self._facts, self._call_numbers = Facts(self.name), count(1)
        self._parent = path.parent.parent.name if path.parent.name == "subagents" else None
        self._asked_at: str | None = None

    @classmethod
    def recognises(cls, record: Record) -> bool:
        match record:
            case {"role": "user" | "assistant", "message": {"content": list()}}:
                return record.keys().isdisjoint(("type", "id", "uuid", "sessionId"))
        return False

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        return path.stem if "agent-transcripts" in path.parts else None

    @classmethod
    def home(cls, path: Path) -> Path:
        return next((folder.parent for folder in path.parents if folder.name == "agent-transcripts"), path).parent

    def companions(self) -> list[Path]:
        folder = self.path.with_name("subagents")
        return [folder] if self.path.parent.name == self.path.stem and folder.is_dir() else []

    def parse(self, record: Record) -> list[Draft]:
        drafts = [*self._line(record)]
        facts = self._facts.update(parent_session_id=self._parent)
        # Only a prompt has a time. What follows takes it too, or no period would hold the turn's actions.
        return timed([*facts, *drafts], self.time(record.get("timestamp")) or self._asked_at)

    def _line(self, record: Record) -> Iterator[Draft]:
        if "role" not in record:
            if record.get("status") == "error":
                yield Draft(ApiError(text=text_at(record, "error") or "API error"))
            elif kind := text_at(record, "event"):
                yield other_record(kind)
            return
        content = required(required(record, "message", dict), "content", list)
        blocks = read_content([self._with_id(block) for block in objects(content)])
        if record["role"] == "user":
            blocks = tuple(piece for block in blocks for piece in self._unwrapped(block))
        role = role_of(record["role"], blocks)
        yield Draft(ConversationMessage(role, blocks, model=text_at(record, "model"), subagent=bool(self._parent)))

    def _with_id(self, block: Record) -> Record:
        if block.get("type") == "tool_use" and "id" not in block:
            return block | {"id": f"call-{next(self._call_numbers)}"}
        return block

    def _unwrapped(self, block: ContentBlock) -> list[ContentBlock]:
        """What the person typed, apart from what Cursor put around it."""
        if not isinstance(block, TextBlock) or not (query := _QUERY.fullmatch(block.text)):
            return [block]
        self._asked_at = _time_in(query[1])
        return [TextBlock(text.strip()) for text in query.groups() if text.strip()]


def _time_in(context: str) -> str | None:
    """Of a text like <timestamp>Friday, Jul 10, 2026, 10:29 AM (UTC-7)</timestamp>."""
    if found := _TIME.search(context):
        offset = timedelta(hours=int(found[3] or 0), minutes=int(found[4] or 0)) * (-1 if found[2] == "-" else 1)
        with suppress(ValueError, OverflowError):
            return timestamp(datetime.strptime(found[1], "%b %d, %Y, %I:%M %p").replace(tzinfo=timezone(offset)))
    return None
