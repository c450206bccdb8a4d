"""claw-code sessions, as one JSON document or as lines. docs/formats.md gives the rules."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from eventlog.formats.base import Agent, Draft, Folder, Format, folder_from_environment
from eventlog.formats.plain import is_message, read_message
from eventlog.formats.tools import acts_on
from eventlog.model.fields import Record, required, text_at
from eventlog.model.payloads import Compaction, SessionDetails

_PATTERNS = ("session-*.json", "session-*.jsonl", "*/session-*.json", "*/session-*.jsonl")
_TIME_IN_NAME = re.compile(r"session-(\d{13})(-\d+)?\b")


class _Claw(Format):
    _model: str | None = None

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        named = _TIME_IN_NAME.match(path.name)  # A copy's name may have more after it.
        return text_at(next(records, None), "session_id") or (named[0] if named else None)

    def _header(self, header: Record) -> Draft:
        self._model = text_at(header, "model")
        details = SessionDetails(
            agent="claw-code",
            project=text_at(header, "workspace_root"),
            forked_from=text_at(header, "fork", "parent_session_id"),
        )
        named = _TIME_IN_NAME.match(self.session_id)
        return Draft(details, self.time(header.get("created_at_ms") or (named and int(named[1]))))

    def _message(self, form: Record) -> Draft:
        is_answer = form.get("role") == "assistant"
        return Draft(read_message(form, model=self._model) if is_answer and self._model else read_message(form))


class ClawLines(_Claw):
    name = "claw-jsonl"

    @classmethod
    def recognises(cls, record: Record) -> bool:
        is_header = record.get("type") == "session_meta" and "session_id" in record and "payload" not in record
        return is_header or (record.get("type") == "message" and is_message(record.get("message")))

    def parse(self, record: Record) -> Iterator[Draft]:
        match record.get("type"):
            case "session_meta":
                yield self._header(record)
            case "compaction":
                yield _compaction(record)
            case "message":
                yield self._message(required(record, "message", dict))


class ClawDocument(_Claw):
    name = "claw-json"
    layout = "document"

    @classmethod
    def recognises(cls, record: Record) -> bool:
        messages = record.get("messages")
        return isinstance(messages, list) and (any(map(is_message, messages)) if messages else "version" in record)

    def parse(self, record: Record) -> Iterator[Draft]:
        if "version" in record:  # Without one it is a bare array of messages, which any program may write.
            yield self._header(record)
        if isinstance(record.get("compaction"), dict):
            yield _compaction(record["compaction"])
        yield from self.each(required(record, "messages", list), lambda form: [self._message(form)])


def _compaction(record: Record) -> Draft:
    # Only the count tells one compaction from the next. Its summary follows as a system message.
    count = record.get("count")
    return Draft(Compaction(number=count if type(count) is int else None))


def _folders() -> list[Folder]:
    homes = [folder_from_environment("CLAW_CONFIG_HOME") or Path.home() / ".claw"]
    with suppress(FileNotFoundError):  # The current folder may have been removed, as agents' worktrees are.
        homes += [Path.cwd() / ".claw", Path.cwd() / ".claude"]
    return [Folder(home / "sessions", _PATTERNS) for home in homes]


_TOOLS = {
    "bash": acts_on("command", "command"),
    "read_file": acts_on("read", "path"),
    **dict.fromkeys(("write_file", "edit_file"), acts_on("edit", "path")),
}

AGENT = Agent("claw-code", (ClawDocument, ClawLines), _folders, tools=_TOOLS)
