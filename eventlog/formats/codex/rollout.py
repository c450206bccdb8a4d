"""Codex CLI rollouts. docs/formats-codex-gemini-atif.md gives the rules."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import attrs

from eventlog.apis.responses.items import read_item
from eventlog.errors import BadInput
from eventlog.formats.base import Draft, Format
from eventlog.formats.codex.forks import CopiedHistory, is_older
from eventlog.formats.codex.usage import Meter
from eventlog.model.fields import Record, required, text_at
from eventlog.model.jsontext import parse_json
from eventlog.model.messages import ConversationMessage, ThinkingBlock, ToolResultBlock, ToolUseBlock
from eventlog.model.payloads import (
    ApiError,
    Compaction,
    Outcome,
    Payload,
    Retraction,
    SessionDetails,
    Title,
    UsageReport,
)

FOLDER_NAMES = ("sessions", "archived_sessions")

_LINE_TYPES = ("session_meta", "turn_context", "response_item", "event_msg", "compacted", "token_usage_record")
_OLD_ITEM_TYPES = (
    "message",
    "reasoning",
    "function_call",
    "function_call_output",
    "custom_tool_call",
    "custom_tool_call_output",
    "local_shell_call",
    "web_search_call",
)
_INJECTED_OPENINGS = (
    "<environment_context>",
    "# AGENTS.md",
    "<turn_aborted>",
    "<subagent_notification>",
    "<skill>",
    "<recommended_plugins>",
    "<user_instructions>",
)
_ID_IN_NAME = re.compile(r"rollout-[-\dT]{19}-([-0-9a-f]{36})")
_EXIT_LINE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d+)\r?$", re.MULTILINE)
_END_OF_HEADER = re.compile(r"^Output:", re.MULTILINE)


class Codex(Format):
    name = "codex"

    def __init__(self, session_id: str, path: Path) -> None:
        super().__init__(session_id, path)
        self._has_header = self._has_warned = self._is_subagent = self._is_copy = False
        self._thread_id = self._root_id = session_id
        self._copied: CopiedHistory | None = None
        self._meter = Meter()
        self._model: str | None = None
        self._is_answering = False  # The last message was the model's.
        self._has_answer = self._has_usage = False  # In this turn.
        self._ends: dict[str, bool] = {}  # By call id: whether it failed, where that came before its output.
        self._results: dict[str, bool | None] = {}  # By call id: what the log says of that.
        self._message_count = 0
        self._live: list[str] = []
        self._prompt_places: list[int] = []  # In _live.

    @classmethod
    def recognises(cls, record: Record) -> bool:
        is_line = record.get("type") in _LINE_TYPES and isinstance(record.get("payload"), dict)
        return is_line or _is_old_header(record) or record.get("record_type") == "state"

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        return _thread_id(_header_in(next(records, {})) or {}, path)

    @classmethod
    def home(cls, path: Path) -> Path:
        tops = (folder for folder in path.parents[:4] if folder.name in FOLDER_NAMES)
        return next(tops, path).parent

    def parse(self, record: Record) -> list[Draft]:
        header = _header_in(record)
        occurred_at = self.time(record.get("timestamp"))
        payloads: list[Payload] = [] if self._has_header else [self._details(header or {}, occurred_at)]
        self._is_copy = self._copied is not None and self._copied.holds(record, occurred_at)
        if header is None:
            payloads += self._payloads(record)
        elif (ancestor := text_at(header, "id")) and ancestor != self._thread_id:
            self._root_id = ancestor
        return [Draft(payload, occurred_at, label=self._label(payload)) for payload in payloads]

    def _details(self, header: Record, occurred_at: str | None) -> SessionDetails:
        self._has_header = True
        self._thread_id = _thread_id(header, self.path) or self.session_id
        if text_at(header, "id") not in (None, self._thread_id):
            header = {"cwd": header.get("cwd"), "forked_from_id": header["id"]}
        forked_from = text_at(header, "forked_from_id")
        spawned_by = text_at(header, "source", "subagent", "thread_spawn", "parent_thread_id")
        parent = spawned_by or text_at(header, "parent_thread_id")
        self._is_subagent = parent is not None
        self._root_id = forked_from or self._thread_id
        if header.get("history_base"):  # Its earlier history is referred to, not copied.
            self._meter = Meter(branch=occurred_at or "unknown")
        elif forked_from:
            self._copied = CopiedHistory(self._thread_id, header.get("subagent_history_start_ordinal"))
        project = text_at(header, "cwd")
        return SessionDetails(agent=self.name, project=project, parent_session_id=parent, forked_from=forked_from)

    def _payloads(self, record: Record) -> Iterator[Payload]:
        match record.get("type"):
            case "response_item":
                yield from self._item(required(record, "payload", dict), is_metered=True)
            case "event_msg":
                yield from self._event(required(record, "payload", dict))
            case "turn_context":
                self._model = text_at(record, "payload", "model") or self._model
            case "token_usage_record":
                yield self._report(self._meter.read_record(required(record, "payload", dict)))
            case "compacted":
                yield Compaction(summary=text_at(record, "payload", "message"))
            case kind if kind in _OLD_ITEM_TYPES:
                yield from self._item(record, is_metered=False)

    def _event(self, event: Record) -> Iterator[Payload]:
        """The kinds that are missing here only echo an item for the screen."""
        match event:
            case {"type": "token_count"}:
                yield from self._count(event)
            case {"type": "task_started"}:
                self._has_answer = self._has_usage = False
            case {"type": "task_complete"} if self._has_answer and not self._has_usage:
                yield self._report(UsageReport())  # Its provider reports no usage, and unknown is not zero.
            case {"type": "exec_command_end", "call_id": str(call_id), "exit_code": int(code)}:
                yield from self._end(call_id, is_error=code != 0)
            case {"type": "patch_apply_end", "call_id": str(call_id), "success": bool(success)}:
                yield from self._end(call_id, is_error=not success)
            case {"type": "thread_name_updated", "thread_name": str(text)} if text and not self._is_copy:
                yield Title(text)
            case {"type": "error", "message": str(text)}:
                yield ApiError(text=text)
            case {"type": "thread_rolled_back", "num_turns": int(turns)} if turns > 0 and self._prompt_places:
                place = self._prompt_places[-turns:][0]
                yield Retraction("rewind", tuple(self._live[place:]))
                del self._live[place:], self._prompt_places[-turns:]

    @property
    def _is_guessing(self) -> bool:
        return self._copied is not None and not self._copied.is_certain

    @property
    def _keyed_thread(self) -> str:
        """Where the end of the copy is a guess, a call that an ancestor's file has too must get the same key."""
        return self._root_id if self._is_guessing else self._thread_id

    def _count(self, event: Record) -> Iterator[UsageReport]:
        if report := self._meter.read_count(event, self._keyed_thread):
            if self._is_guessing and self._is_copy and not self._has_warned:
                self._has_warned = True
                self.warnings.append("this fork does not mark where its copied history ends; that is told by its times")
            yield self._report(report)

    def _report(self, report: UsageReport) -> UsageReport:
        self._has_usage = True
        return attrs.evolve(report, model=self._model, inherited=self._is_copy, subagent=self._is_subagent)

    def _end(self, call_id: str, *, is_error: bool) -> Iterator[Outcome]:
        if call_id not in self._results:
            self._ends[call_id] = is_error
        elif self._results[call_id] != is_error:  # The command was still running when its output was sent.
            self._results[call_id] = is_error
            yield Outcome(call_id, is_error)

    def _item(self, item: Record, *, is_metered: bool) -> Iterator[ConversationMessage]:
        kind = required(item, "type", str)
        if kind == "ghost_snapshot":
            return
        if kind == "agent_message":  # From another agent.
            item = {"role": "user", "content": item.get("content")}
        message = read_item(item, inherited=self._is_copy, subagent=self._is_subagent)
        match message.blocks:
            case (ThinkingBlock(thinking=""),):
                return
            case (ToolUseBlock(id=call_id),):
                self._results.pop(call_id, None)
            case (ToolResultBlock(tool_use_id=call_id) as result,):
                is_error = self._ends.pop(call_id) if call_id in self._ends else _has_failed(result.output)
                self._results[call_id] = is_error
                message = attrs.evolve(message, blocks=(attrs.evolve(result, is_error=is_error),))
        if message.role == "assistant":
            if not self._is_answering:
                self._meter.start_response()
            # The old form has no usage: each run of the model's items is one response, of unknown size.
            message = attrs.evolve(
                message,
                model=self._model,
                response_key=self._meter.response_key(self._keyed_thread) if is_metered else None,
                usage_elsewhere=is_metered or self._is_answering,
            )
            self._has_answer = True
        elif message.role != "tool" and (kind == "agent_message" or _is_injected(message)):
            message = attrs.evolve(message, injected=True)
        self._is_answering = message.role == "assistant"
        yield message

    def _label(self, payload: Payload) -> str | None:
        """Lines have no ids, so a rollback names messages by their number."""
        if not isinstance(payload, ConversationMessage):
            return None
        if payload.role == "user" and not payload.injected:
            self._prompt_places.append(len(self._live))
        self._message_count += 1
        self._live.append(str(self._message_count))
        return self._live[-1]


def _is_old_header(record: Record) -> bool:
    return (
        "type" not in record and {"id", "timestamp"} <= record.keys() and bool({"instructions", "git"} & record.keys())
    )


def _header_in(record: Record) -> Record | None:
    if record.get("type") == "session_meta" and isinstance(payload := record.get("payload"), dict):
        return payload
    return record if _is_old_header(record) else None


def _thread_id(header: Record, path: Path) -> str | None:
    """The header's, unless a fork lost its first line, and this is its parent's header."""
    stated, match = text_at(header, "id"), _ID_IN_NAME.match(path.name)
    named = match[1] if match else None
    return named if stated is None or is_older(stated, named) else stated


def _is_injected(message: ConversationMessage) -> bool:
    return message.role == "system" or message.text.lstrip().startswith(_INJECTED_OPENINGS)


def _has_failed(output: str) -> bool | None:
    """What an output says of its exit code. Only its header counts: the command may print anything."""
    if output.startswith("{"):
        with suppress(BadInput):
            match parse_json(output.encode(errors="replace")):
                case {"metadata": {"exit_code": int(code)}}:
                    return code != 0
    line = _EXIT_LINE.search(_END_OF_HEADER.split(output, maxsplit=1)[0])
    return line[1] != "0" if line else None
