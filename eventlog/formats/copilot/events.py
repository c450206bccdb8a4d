"""The events of a Copilot CLI session. docs/formats/copilot-cli.md says what users see.

What each thing in Copilot CLI becomes:
- A command with an exit code other than 0: `error`, with the exit code.
- A call that the person or a permission rule refused: `denied`.
- A command that the person ran with `!`: an action by the person, with its exit code.
- The permission mode: known from when it changes or a permission is asked for. Options such as `--allow-all-tools` are
  not recorded.
- A subagent: the session `agent-ID@PARENT`.
- A fork: a session with `forked_from`. Its copied calls count only if the log lacks the original.
- A rewind: a new generation of the file. The later messages are retracted.
- `/compact`: a compaction, with its summary.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import attrs

from eventlog.apis.content import as_text
from eventlog.apis.counters import counter
from eventlog.formats.base import Draft, Format, other_record
from eventlog.formats.claude_code.files import subagent_session_id
from eventlog.formats.copilot.usage import Meter, read_usage
from eventlog.formats.copilot.workspace import WORKSPACE, CopilotWorkspace
from eventlog.formats.drafts import COPY, Facts, as_copies, injected, timed, typed_command, whole_number
from eventlog.model.fields import Record, objects, optional, required, text_at
from eventlog.model.messages import (
    ContentBlock,
    ConversationMessage,
    TextBlock,
    ThinkingBlock,
    ToolResultBlock,
    ToolUseBlock,
)
from eventlog.model.payloads import ApiError, Compaction, Retraction, Title, UsageReport

SHELLS = ("bash", "powershell", "local_shell")
_KINDS = ("session.", "user.message", "assistant.", "tool.execution_")
_EXIT_CODE = re.compile(r"<(?:exited|shellId: \S+ completed) with exit code (-?\d{1,9})>\s*\Z")
_FORKED_FROM = re.compile(r"Forked from .*?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")


class Copilot(Format):
    name = "copilot-cli"
    revision = 2
    harmless = (
        COPY,
        "abort",
        "assistant.turn_*",
        "external_tool.*",
        "hook.*",
        "model.*",  # The steps of a compaction, whose last event has their usage.
        "permission.*",
        "session.auto_mode_resolved",
        "session.compaction_*",
        "session.context_changed",
        "session.info",
        "session.mode_*",
        "session.model_*",
        "session.permissions_changed",
        "session.plan_changed",
        "session.resume",
        "session.shutdown",
        "session.task_complete",
        "session.usage_checkpoint",
        "session.warning",
        "session.workspace_file_changed",
        "subagent.*",
        "system.message",
        "tool.execution_start",
        "tool.user_requested",
        "tool_search.*",
    )

    def __init__(self, session_id: str, path: Path) -> None:
        super().__init__(session_id, path)
        self._meter = Meter()
        self._facts: dict[str, Facts] = {}  # By session, since subagents write to their parent's file.
        self._keys: dict[str, dict[str | None, str]] = {}  # By session and API call id, within one step.
        self._tools: dict[str, str] = {}  # By call id.
        self._typed: dict[str, str] = {}  # By call id: the commands that the person typed.
        self._started_at: str | None = None
        self._project: str | None = None
        self._model: str | None = None
        self._is_fork = False

    @classmethod
    def recognises(cls, record: Record) -> bool:
        is_event = "parentId" in record and isinstance(record.get("data"), dict)
        return is_event and (text_at(record, "type") or "").startswith(_KINDS)

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        by_folder = path.parent.name if path.parent.parent.name == "session-state" else None
        return text_at(next(records, None), "data", "sessionId") or by_folder

    @classmethod
    def home(cls, path: Path) -> Path:
        return path.parent.parent if path.name == "events.jsonl" else path.parent

    def companions(self) -> Iterable[Path]:
        workspace = self.path.with_name(WORKSPACE)
        return [workspace] if CopilotWorkspace.claims(workspace) and workspace.is_file() else []

    def parse(self, record: Record) -> list[Draft]:
        kind, data = required(record, "type", str), optional(record, "data", dict) or {}
        occurred_at = self.time(record.get("timestamp"))
        agent_id = text_at(record, "agentId") or text_at(data, "parentToolCallId")
        session_id = subagent_session_id(agent_id, self.session_id) if agent_id else self.session_id
        if kind == "session.start":
            self._started_at = self.time(data.get("startTime"))
        is_copy = bool(occurred_at and self._started_at and occurred_at < self._started_at)
        self._is_fork |= is_copy
        line = _Line(kind, data, text_at(record, "id"), session_id, bool(agent_id), occurred_at)
        drafts: Iterable[Draft] = [*self._details(line), *self._conversation(line), *self._usage(line)]
        if is_copy and agent_id:  # A fork's subagents stay with its parent.
            drafts = [each._replace(session_id=self.session_id) for each in drafts if type(each.payload) is UsageReport]
            drafts = drafts or [other_record(COPY)._replace(session_id=self.session_id)]
        drafts = as_copies(drafts) if is_copy else drafts
        return timed((each._replace(session_id=each.session_id or session_id) for each in drafts), occurred_at)

    def _details(self, line: "_Line") -> Iterator[Draft]:
        data, details = line.data, dict[str, str | None]()
        match line.kind:
            case "session.start" | "session.resume" | "session.context_changed":
                context = optional(data, "context", dict) or data
                self._project = self._project or text_at(context, "cwd")
                details = {"branch": text_at(context, "branch")}
            case "session.info" if fork := _FORKED_FROM.match(text_at(data, "message") or ""):
                details = {"forked_from": fork[1]}
            case "session.permissions_changed":
                details = {"permission_mode": text_at(data, "mode")}
            case "permission.requested":
                details = {"permission_mode": text_at(data, "permissionMode")}
        facts = self._facts.setdefault(line.session_id, Facts(self.name))
        parent = self.session_id if line.is_subagent else None
        yield from facts.update(text_at(data, "copilotVersion"), self._project, parent_session_id=parent, **details)
        if line.kind == "subagent.started" and line.is_subagent and (name := text_at(data, "agentDisplayName")):
            yield Draft(Title(name, generated=True))

    def _conversation(self, line: "_Line") -> Iterator[Draft]:
        data = line.data
        fields: dict[str, Any] = {"message_id": line.id, "subagent": line.is_subagent}
        match line.kind:
            case "user.message":
                is_typed = line.is_subagent or text_at(data, "source") in (None, "user")
                is_injected = not is_typed or bool(data.get("isAutopilotContinuation"))
                said = TextBlock(required(data, "content", str))
                yield Draft(ConversationMessage("user", (said,), injected=is_injected, **fields))
            case "system.notification" | "skill.invoked":
                yield Draft(injected(required(data, "content", str), **fields))
            case "assistant.turn_start":
                self._keys.pop(line.session_id, None)
            case "assistant.reasoning":
                thinking = ThinkingBlock(required(data, "content", str))
                yield Draft(ConversationMessage("assistant", (thinking,), usage_elsewhere=True, **fields))
            case "assistant.message":
                blocks = tuple(self._blocks(data))
                call = self._call(line, data)
                usage = self._meter.expect(
                    Draft(UsageReport(**call), line.occurred_at, line.session_id), counter(data, "outputTokens")
                )
                yield Draft(ConversationMessage("assistant", blocks, usage, **fields | call))
            case "tool.user_requested" if command := text_at(data, "arguments", "command"):
                self._typed[required(data, "toolCallId", str)] = command
                self._tools[data["toolCallId"]] = text_at(data, "toolName") or ""
            case "tool.execution_complete":
                result = self._result(data)
                if command := self._typed.pop(result.tool_use_id, None):
                    yield from typed_command(command, result.output, result.exit_code, line.id)
                else:
                    yield Draft(ConversationMessage("tool", (result,), **fields))
            case "session.compaction_complete" if data.get("success"):
                yield Draft(Compaction(trigger=text_at(data, "trigger"), summary=text_at(data, "summaryContent")))
            case "session.context_cleared":
                yield Draft(Retraction("clear", ()))
            case "session.error":
                text, status = text_at(data, "message") or "API error", whole_number(data.get("statusCode"))
                yield Draft(ApiError(text=text, kind=text_at(data, "errorType"), status=status))

    def _usage(self, line: "_Line") -> Iterator[Draft]:
        data = line.data
        match line.kind:
            case "session.usage_record":
                counts = required(data, "usage", dict)
                if self._meter.has_counted(self._keys.get(line.session_id, {}).get(text_at(counts, "apiCallId"))):
                    del self._keys[line.session_id]  # Another call under the same id, or under none.
                stop_reason = text_at(counts, "finishReason")
                report = UsageReport(usage=read_usage(counts), stop_reason=stop_reason, **self._call(line, counts))
                self._meter.count(report)
                yield Draft(report)
            case "session.compaction_complete" if counts := optional(data, "compactionTokensUsed", dict) or {}:
                model, key = text_at(counts, "model") or self._model, f"copilot {line.id}"
                report = UsageReport(usage=read_usage(counts), model=model, response_key=key, subagent=line.is_subagent)
                self._meter.count(report, is_compaction=True)
                yield Draft(report)
            case "session.shutdown":
                shares, totals = self._meter.settle(data)
                yield from shares
                # A fork's totals take in its parent's calls, so they can't be compared with ours.
                if not self._is_fork and totals.models:
                    yield Draft(totals)

    def _call(self, line: "_Line", data: Record) -> dict[str, Any]:
        """What a call's usage and its messages have in common. It is named after the first of their events."""
        self._model, response_id = text_at(data, "model") or self._model, text_at(data, "apiCallId")
        keys = self._keys.setdefault(line.session_id, {})
        key = f"copilot {line.id}"
        if response_id or line.kind != "assistant.message":
            key = keys.setdefault(response_id, key)
        else:
            key = keys.pop(None, key)
        model = text_at(data, "model")
        return {"model": model, "response_id": response_id, "response_key": key, "subagent": line.is_subagent}

    def _blocks(self, data: Record) -> Iterator[ContentBlock]:
        if thinking := text_at(data, "reasoningText"):
            yield ThinkingBlock(thinking)
        if text := optional(data, "content", str):
            yield TextBlock(text)
        for request in objects(optional(data, "toolRequests", list) or []):
            call_id, name = required(request, "toolCallId", str), required(request, "name", str)
            self._tools[call_id] = name
            yield ToolUseBlock(call_id, name, as_text(request.get("arguments")))

    def _result(self, data: Record) -> ToolResultBlock:
        call_id, success = required(data, "toolCallId", str), optional(data, "success", bool)
        name = self._tools.get(call_id, "")
        output = text_at(data, "result", "content") or text_at(data, "error", "message") or ""
        exit_code = whole_number((optional(data, "shellExecution", dict) or {}).get("exitCode"))
        if exit_code is None and name in SHELLS and (ending := _EXIT_CODE.search(output)):
            exit_code = int(ending[1])
        # A command that ran is a success to Copilot, however it ended.
        is_error = True if exit_code else None if success is None else not success
        is_denied = bool(is_error) and text_at(data, "error", "code") in ("denied", "rejected")
        return ToolResultBlock(call_id, name, output, is_error, denied=is_denied, exit_code=exit_code)


@attrs.frozen
class _Line:
    kind: str
    data: Record
    id: str | None
    session_id: str
    is_subagent: bool
    occurred_at: str | None
