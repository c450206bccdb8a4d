"""Codex CLI rollouts. docs/formats/codex.md says what users see.

What each thing in the rollout becomes:
- The first `session_meta`: the project, the git branch, the tag `agent_version`, a subagent's parent and a fork's.
- `turn_context`: the model, and the permission mode, as in `on-request/workspace-write`.
- `response_item`: a message. Those that Codex wrote itself are injected.
- `token_count`, `token_usage_record`: the usage of one model call, in the service tier of the last
  `thread_settings_applied`.
- `compacted`: a compaction, after which the model sees the `replacement_history`.
- `thread_name_updated`, or a line of `session_index.jsonl`: the title. A subagent's title is its task, or the task's
  name if that is encrypted.
- `thread_rolled_back`: a retraction of the last turns. Their tokens still count.
- `error`, or the error in `task_complete`: an error event.
- Repeats for the screen, and reasoning with no readable text: only a source record.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import attrs

from eventlog.apis.counters import is_billed_search, tier_of
from eventlog.apis.responses.items import read_item
from eventlog.formats.base import Draft, Format, other_record
from eventlog.formats.codex.commands import Commands, actions_in, web_actions
from eventlog.formats.codex.files import FOLDER_NAMES, related_rollouts
from eventlog.formats.codex.forks import CopiedHistory, is_older
from eventlog.formats.codex.usage import Meter
from eventlog.formats.settings import Settings
from eventlog.model.fields import Record, objects, optional, required, text_at
from eventlog.model.messages import ConversationMessage, ThinkingBlock, ToolResultBlock, ToolUseBlock
from eventlog.model.payloads import (
    ApiError,
    Compaction,
    Continuation,
    Payload,
    Repeat,
    Retraction,
    Title,
    UsageReport,
)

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
    "<user_shell_command>",
    "<user_action>",
)
_ID_IN_NAME = re.compile(r"rollout-[-\dT]{19}-([-0-9a-f]{36})")
_DEEDS = ("CommandExecution", "FileChange", "McpToolCall", "DynamicToolCall", "WebSearch", "ImageView")
_TITLE_LENGTH_MAX = 100
_TASK = re.compile(r"Message Type: NEW_TASK\nTask name: (.*)\n(?:.*\n)*?Payload:\n(.*)")
# Copies for the screen, marks of progress, and lines that only change how later ones are read.
_HARMLESS_EVENTS = """
    token_count task_started task_complete turn_aborted user_message agent_message agent_reasoning* context_compacted
    exec_command_* patch_apply_* web_search_* mcp_tool_call_* collab_* view_image_tool_call thread_settings_applied
    thread_name_updated thread_rolled_back entered_review_mode exited_review_mode
"""
_HARMLESS_ITEMS = """
    UserMessage AgentMessage Reasoning Plan CommandExecution FileChange WebSearch ImageView McpToolCall DynamicToolCall
    CollabAgentToolCall SubAgentActivity ContextCompaction EnteredReviewMode ExitedReviewMode
"""


class Codex(Format):
    name = "codex"
    revision = 3
    harmless = (
        *("", "session_meta", "turn_context", "world_state", "inter_agent_communication_metadata", "reasoning"),
        *("response_item/reasoning", "response_item/ghost_snapshot"),
        *(f"event_msg/{kind}" for kind in _HARMLESS_EVENTS.split()),
        *(f"event_msg/item_completed/{kind}" for kind in _HARMLESS_ITEMS.split()),
    )

    def __init__(self, session_id: str, path: Path) -> None:
        super().__init__(session_id, path)
        self._has_header = self._has_warned = self._is_subagent = self._is_copy = False
        self._thread_id = self._root_id = session_id
        self._copied: CopiedHistory | None = None
        self._meter = Meter()
        self._searches = 0  # Those of the call whose usage is still to come.
        self._model: str | None = None
        self._tier: str | None = None
        self._settings, self._commands = Settings(), Commands()
        self._is_reviewing = self._has_task = False
        self._is_answering = False  # The last message was the model's.
        self._has_answer = self._has_usage = self._has_error = False  # In this turn.
        self._message_count = 0
        self._live: list[str] = []
        self._prompt_indexes: list[int] = []  # In _live.
        self._labels: dict[int, str] = {}  # By the hash of a message's content: the latest that has it.
        self._landmarks: dict[object, int] = {}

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

    def companions(self) -> Iterable[Path]:
        return related_rollouts(self.path, self.home(self.path))

    @classmethod
    def can_skip_to(cls, recent: Sequence[Record], new: Sequence[Record]) -> bool:
        """The recent lines must span a whole call, and the new ones must name no message and no command before them."""
        trial, totals = cls("", Path()), set()
        try:
            for line in recent:
                trial.parse(line)
                totals.add(trial._meter.total)
            surprises = trial._commands.surprises
            for line in new:
                trial.parse(line)
        except (KeyError, TypeError, ValueError):
            return False
        return len(totals) > 2 and trial._commands.surprises == surprises and not any(map(_counts_messages, new))

    def landmarks(self) -> Iterable[int] | None:
        return None if self._is_copy else self._landmarks.values()

    def parse(self, record: Record) -> list[Draft]:
        header = _header_in(record)
        occurred_at = self.time(record.get("timestamp"))
        payloads: list[Payload] = [] if self._has_header else list(self._header(header or {}, occurred_at))
        self._is_copy = self._copied is not None and self._copied.holds(record, occurred_at)
        if header is None:
            payloads += self._payloads(record)
        elif (ancestor := text_at(header, "id")) and ancestor != self._thread_id:
            self._root_id = ancestor
        drafts = [Draft(payload, occurred_at, label=self._label(payload)) for payload in payloads]
        kind = [text_at(record, *keys) for keys in (("type",), ("payload", "type"), ("payload", "item", "type"))]
        # What lasts is set by the latest line of each kind, or by the first line of a new stage.
        self._landmarks[*kind, text_at(record, "payload", "model") is None] = self.record_number
        stage = self._is_copy, self._is_guessing, self._root_id, self._has_task, self._meter.restarts
        self._landmarks.setdefault(stage, self.record_number)
        return drafts or [other_record(*kind)]

    def _header(self, header: Record, occurred_at: str | None) -> Iterator[Payload]:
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
        yield from self._settings.changes(
            agent=self.name,
            project=text_at(header, "cwd"),
            parent_session_id=parent,
            forked_from=forked_from,
            branch=text_at(header, "git", "branch"),
            agent_version=text_at(header, "cli_version"),
        )
        match header.get("history_base"):
            case {"thread_id": str(rollout_id), "end_ordinal_exclusive": int(records)}:
                yield Continuation(f"{rollout_id}.jsonl", records)

    def _payloads(self, record: Record) -> Iterator[Payload]:
        match record.get("type"):
            case "response_item":
                yield from self._item(required(record, "payload", dict), is_metered=True)
            case "event_msg":
                yield from self._event(required(record, "payload", dict))
            case "turn_context":
                self._model = text_at(record, "payload", "model") or self._model
                yield from self._settings.changes(permission_mode=_permission_mode(record.get("payload")))
            case "token_usage_record":
                yield self._report(self._meter.read_record(required(record, "payload", dict)))
            case "compacted":
                yield from self._compaction(optional(record, "payload", dict) or {})
            case kind if kind in _OLD_ITEM_TYPES:
                yield from self._item(record, is_metered=False)

    def _event(self, event: Record) -> Iterator[Payload]:
        """The kinds that are missing here only repeat an item for the screen."""
        match event:
            case {"type": "token_count"}:
                yield from self._count(event)
            case {"type": "task_started"}:
                self._has_answer = self._has_usage = self._has_error = False
            case {"type": "task_complete"}:
                if self._has_answer and not self._has_usage and not self._is_reviewing:
                    yield self._report(UsageReport())  # Its provider reports no usage, and unknown is not zero.
                if (text := text_at(event, "error", "message")) and not (self._has_error or self._is_copy):
                    yield _api_error(text, event["error"])
                self._is_reviewing = False
            case {"type": "turn_aborted"}:
                self._is_reviewing = False
            case {"type": "thread_settings_applied", "thread_settings": dict(settings)}:
                self._tier = tier_of(settings.get("service_tier"))
            case {"type": "entered_review_mode"} | {"type": "item_completed", "item": {"type": "EnteredReviewMode"}}:
                self._is_reviewing = True  # A subagent does the work, and this thread only repeats what that says.
            case {"type": "exec_command_end" | "patch_apply_end", "call_id": str(call_id)}:
                yield from self._end(call_id, event)
            case {"type": "item_completed", "item": {"id": str(call_id), "type": str(kind)} as item} if kind in _DEEDS:
                yield from self._end(call_id, item)
            case {"type": "thread_name_updated", "thread_name": str(text)} if text and not self._is_copy:
                yield Title(text)
            case {"type": "error", "message": str(text)}:
                self._has_error = True
                yield _api_error(text, event)
            case {"type": "thread_rolled_back", "num_turns": int(turns)} if turns > 0 and self._prompt_indexes:
                first = self._prompt_indexes[-turns:][0]
                yield Retraction("rewind", tuple(self._live[first:]))
                del self._live[first:], self._prompt_indexes[-turns:]

    @property
    def _is_guessing(self) -> bool:
        return self._copied is not None and not self._copied.is_certain

    @property
    def _keyed_thread(self) -> str:
        """Where the end of the copy is a guess, a call that an ancestor's file has too must get the same key."""
        return self._root_id if self._is_guessing else self._thread_id

    def _count(self, event: Record) -> Iterator[UsageReport]:
        total, report = self._meter.total, self._meter.read_count(event, self._keyed_thread)
        if self._meter.total != total:  # A restart shows only after the total that it fell from.
            self._landmarks[self._meter.restarts] = self.record_number
        if report:
            if self._is_guessing and self._is_copy and not self._has_warned:
                self._has_warned = True
                self.warnings.append("this fork does not mark where its copied history ends; that is told by its times")
            yield self._report(report)

    def _report(self, report: UsageReport) -> UsageReport:
        self._has_usage = True
        usage = report.usage and attrs.evolve(report.usage, tier=self._tier, web_searches=self._searches or None)
        self._searches = 0
        model = report.model or self._model
        return attrs.evolve(report, usage=usage, model=model, inherited=self._is_copy, subagent=self._is_subagent)

    def _end(self, call_id: str, event: Record) -> Iterator[Payload]:
        if not self._is_reviewing:
            yield from self._commands.end(call_id, event)
            yield from () if self._is_copy else actions_in(call_id, event)

    def _compaction(self, compacted: Record) -> Iterator[Payload]:
        """From here the model sees the `replacement_history`: earlier messages, and new ones from Codex."""
        items = objects(optional(compacted, "replacement_history", list) or [])
        kept = [item for item in items if item.get("type") != "ghost_snapshot"]
        history = [_read(item, inherited=True, subagent=self._is_subagent) for item in kept]
        summary = text_at(compacted, "message")
        yield Compaction(summary=None if any(summary in each.text for each in history if summary) else summary)
        labels = dict(self._labels)
        for message in history:
            if label := labels.pop(_mark(message), None):
                yield Repeat((label,))
            else:
                yield attrs.evolve(message, injected=message.role in ("user", "system"))

    def _item(self, item: Record, *, is_metered: bool) -> Iterator[Payload]:
        kind = required(item, "type", str)
        if kind == "ghost_snapshot":
            return
        message = _read(item, inherited=self._is_copy, subagent=self._is_subagent)
        after: list[Payload] = []
        self._searches += is_billed_search(item)
        if kind == "web_search_call" and not self._is_copy:
            after += web_actions(text_at(item, "id") or f"{self.path.stem} {self._message_count}", item)
        if kind == "agent_message" and not (self._is_copy or self._has_task) and (task := _TASK.match(message.text)):
            self._has_task = True
            after.append(Title(task[2].strip()[:_TITLE_LENGTH_MAX] or task[1], generated=True))  # It may be encrypted.
        match message.blocks:
            case (ThinkingBlock(thinking=""),):
                return
            case (ToolUseBlock() as call,):
                self._commands.call(call)
            case (ToolResultBlock() as result,):
                result, outcomes = self._commands.result(result)
                message = attrs.evolve(message, blocks=(result,))
                after += outcomes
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
        elif message.role != "tool" and (kind == "agent_message" or _is_injected(message, item)):
            message = attrs.evolve(message, injected=True)
        self._is_answering = message.role == "assistant"
        yield message
        yield from after

    def _label(self, payload: Payload) -> str | None:
        """Lines have no ids, so a rollback names messages by their number."""
        if not isinstance(payload, ConversationMessage):
            return None
        if payload.role == "user" and not payload.injected:
            self._prompt_indexes.append(len(self._live))
        self._message_count += 1
        self._live.append(str(self._message_count))
        self._labels[_mark(payload)] = self._live[-1]
        return self._live[-1]


def _counts_messages(record: Record) -> bool:
    """Whether it may name, or be named by, the number of any earlier message."""
    kind = text_at(record, "payload", "type") or record.get("type")
    return kind in ("compacted", "thread_rolled_back") or (
        kind == "web_search_call" and not text_at(record, "payload", "id")
    )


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


def _read(item: Record, **fields: bool) -> ConversationMessage:
    if item.get("type") == "agent_message":  # From another agent.
        item = {"role": "user", "content": item.get("content")}
    return read_item(item, **fields)


def _mark(message: ConversationMessage) -> int:
    return hash((message.role, message.blocks))


def _is_injected(message: ConversationMessage, item: Record) -> bool:
    match item:  # Newer versions say where each part came from.
        case {"internal_chat_message_metadata_passthrough": {"content_item_kinds": [_, *_] as kinds}}:
            if not any(str(kind).startswith(("user.", "unknown")) for kind in kinds):
                return True
    return message.role == "system" or message.text.lstrip().startswith(_INJECTED_OPENINGS)


def _permission_mode(context: object) -> str | None:
    """When Codex asks, and what its sandbox allows, as in "on-request/workspace-write"."""
    sandbox = text_at(context, "sandbox_policy", "type") or text_at(context, "sandbox_policy", "mode")
    return "/".join(filter(None, (text_at(context, "approval_policy"), sandbox))) or None


def _api_error(text: str, error: Record) -> ApiError:
    return ApiError(text=text, kind=text_at(error, "codex_error_info"))
