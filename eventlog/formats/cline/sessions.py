"""The sessions of Cline 3: a file of messages, and a small one beside it that says where they were run."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import attrs

from eventlog.apis.anthropic.content import read_content
from eventlog.apis.content import as_text, role_of
from eventlog.formats.base import Draft, Format
from eventlog.formats.copilot.usage import read_usage
from eventlog.formats.drafts import Facts, microdollars
from eventlog.model.fields import Record, objects, optional, required, text_at
from eventlog.model.messages import (
    ContentBlock,
    ConversationMessage,
    TextBlock,
    TokenUsage,
    ToolResultBlock,
    ToolUseBlock,
)
from eventlog.model.payloads import ApiError, SessionDetails, Title

_AGENT, _SHELL = "cline", "run_commands"
_TYPED = re.compile(r"<user_input[^>]*>(.*)</user_input>\s*", re.DOTALL)
_EXIT_CODE = re.compile(r"exited with code (-?\d{1,9})\b")
_REFUSAL = re.compile(r"requires approval|NOT a tool or system failure|(denied|rejected) by (the )?user", re.IGNORECASE)


class ClineSession(Format):
    name = "cline"
    layout = "document"

    def __init__(self, session_id: str, path: Path) -> None:
        super().__init__(session_id, path)
        self._is_subagent = False
        self._commands: dict[str, list[str]] = {}  # By call id: the id that each of its commands is logged under.

    @classmethod
    def recognises(cls, record: Record) -> bool:
        match record:
            case {"version": _, "sessionId": str(), "updated_at": _, "agent": str(), "messages": list()}:
                return True
        return False

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        return text_at(next(records, None), "sessionId")

    @classmethod
    def home(cls, path: Path) -> Path:
        return path.parent.parent if path.parent.parent.name == "sessions" else path.parent

    def companions(self) -> Iterable[Path]:
        return [self.path.parent] if self.path.parent.name == self.session_id else []

    def parse(self, record: Record) -> Iterator[Draft]:
        parent = text_at(record, "origin", "parentThreadId")
        self._is_subagent = parent is not None
        yield from Facts(_AGENT).update(text_at(record, "origin", "version"), parent_session_id=parent)
        yield from self.each(required(record, "messages", list), self._message)

    def _message(self, message: Record) -> Iterator[Draft]:
        occurred_at, notes = self.time(message.get("ts")), optional(message, "metadata", dict) or {}
        content = message.get("content")
        parts = objects(content) if isinstance(content, list) else [{"type": "text", "text": content}]
        blocks = tuple(block for part in parts for block in self._blocks(part))
        fields: dict[str, Any] = {"message_id": text_at(message, "id"), "subagent": self._is_subagent}
        if notes.get("displayRole") == "error":
            yield Draft(ApiError(text=ConversationMessage("assistant", blocks).text or "API error"), occurred_at)
        elif required(message, "role", str) == "assistant":
            usage, model = _read_usage(optional(message, "metrics", dict) or {}), text_at(message, "modelInfo", "id")
            key = f"cline {message.get('id')} {message.get('ts')}" if "id" in message else None  # A fork keeps both.
            fields |= {"model": model, "response_key": key, "injected": bool(notes.get("displayOnly"))}
            yield Draft(ConversationMessage("assistant", blocks, usage, **fields), occurred_at)
        else:
            is_injected = notes.get("userRunSpan") == 0 or bool(notes.get("displayOnly"))
            yield Draft(
                ConversationMessage(role_of("user", blocks), blocks, injected=is_injected, **fields), occurred_at
            )

    def _blocks(self, part: Record) -> Iterable[ContentBlock]:
        match part:
            case {"type": "text", "text": str(text)} if typed := _TYPED.fullmatch(text):
                return [TextBlock(typed[1])]
            case {"type": "tool_use", "id": str(call_id), "input": {"commands": [_, *_] as commands}}:
                # Each command ends in its own way, so each is a call.
                ids = self._commands[call_id] = [call_id, *(f"{call_id}-{n}" for n in range(1, len(commands)))]
                inputs = (as_text(part["input"] | {"commands": [command]}) for command in commands)
                return [
                    ToolUseBlock(own, required(part, "name", str), text) for own, text in zip(ids, inputs, strict=True)
                ]
            case {"type": "tool_result"}:
                return self._results(part)
        return read_content([part])

    def _results(self, part: Record) -> Iterator[ToolResultBlock]:
        call_id, content = required(part, "tool_use_id", str), part.get("content")
        ids = self._commands.pop(call_id, [call_id])
        outcomes = list(objects(content)) if isinstance(content, list) else []
        if not any("success" in outcome for outcome in outcomes):
            (result,) = read_content([part if outcomes else part | {"content": as_text(content)}])
            assert isinstance(result, ToolResultBlock)
            is_denied = bool(result.is_error and _REFUSAL.search(result.output))
            # The tools that edit give their one outcome as JSON in a string.
            has_failed = result.output.startswith('{"query":') and result.output.endswith('"success":false}')
            is_error = has_failed or result.is_error
            yield from (attrs.evolve(result, tool_use_id=own, is_error=is_error, denied=is_denied) for own in ids)
        elif part.get("name") == _SHELL and len(ids) == len(outcomes):
            for own, outcome in zip(ids, outcomes, strict=True):
                failure = _EXIT_CODE.search(text_at(outcome, "error") or "")
                exit_code = 0 if outcome.get("success") else int(failure[1]) if failure else None
                yield attrs.evolve(_result(own, [outcome]), exit_code=exit_code)
        else:
            yield from (_result(own, outcomes) for own in ids)


class ClineManifest(Format):
    name = "cline-manifest"
    layout = "document"

    @classmethod
    def recognises(cls, record: Record) -> bool:
        return record.keys() >= {"session_id", "workspace_root", "enable_tools", "enable_spawn"}

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        return text_at(next(records, None), "session_id")

    @classmethod
    def home(cls, path: Path) -> Path:
        return ClineSession.home(path)

    def parse(self, record: Record) -> Iterator[Draft]:
        branch = text_at(record, "metadata", "git", "branch")
        yield Draft(SessionDetails(agent=_AGENT, project=text_at(record, "cwd"), branch=branch))
        if title := text_at(record, "metadata", "title"):
            yield Draft(Title(title, generated=True))


def _result(call_id: str, outcomes: list[Record]) -> ToolResultBlock:
    output = "\n".join(as_text(outcome.get("result") or outcome.get("error")) for outcome in outcomes)
    return ToolResultBlock(call_id, "", output, any(outcome.get("success") is False for outcome in outcomes))


def _read_usage(metrics: Record) -> TokenUsage | None:
    usage = read_usage(metrics)  # The counters have the same names and meanings as Copilot's.
    return usage and attrs.evolve(usage, reported_microdollars=microdollars(metrics.get("cost")))
