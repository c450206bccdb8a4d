"""Qwen Code chats. docs/formats/qwen-code.md says what users see.

Qwen Code writes most calls down twice: on the answer, and on a telemetry line. Each counts once. The calls that compact
a chat, and those of background agents such as the one that keeps its memory, have only a telemetry line and count too.

What each thing in Qwen Code becomes:
- A command with an exit code other than 0: `error`, with the exit code.
- A call that the person or a permission rule refused: `denied`.
- A command that the person ran with `!`: nothing, since it is not in the chat's file.
- A subagent: the session `agent-ID@PARENT`, titled by its task. Only a subagent records its permission mode.
- `--fork-session`: a session with `forked_from`. Its copied calls count only if the log lacks the original.
- A rewind: the later messages are retracted, and their tokens still count.
- `/compress`: a compaction, followed by the history that replaces the old one.
- A notification or a scheduled prompt: an injected message, which begins no turn.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import attrs

from eventlog.apis.content import as_text, result_of
from eventlog.apis.counters import counter, disjoint_usage, has_counters
from eventlog.apis.gemini.content import output_of, parts_of, read_parts
from eventlog.formats.base import (
    Agent,
    Draft,
    Folder,
    Format,
    folder_from_environment,
    folder_from_settings,
    other_record,
)
from eventlog.formats.branches import Branches
from eventlog.formats.claude_code.files import subagent_session_id
from eventlog.formats.drafts import COPY, Facts, as_copies, timed, whole_number
from eventlog.formats.tools import actions_of, acts_on
from eventlog.model.fields import Record, objects, optional, required, text_at
from eventlog.model.messages import (
    ContentBlock,
    ConversationMessage,
    Role,
    TextBlock,
    TokenUsage,
    ToolResultBlock,
    ToolUseBlock,
)
from eventlog.model.payloads import ActionKind, ApiError, Compaction, SessionDetails, Title, UsageReport

_PATTERNS = ("*/chats/*.jsonl", "*/chats/archive/*.jsonl", "*/subagents/*/agent-*.jsonl", "*/subagents/*/*.meta.json")
# The prompt, the output, the thoughts, the cache read and the total: on a message, and on a telemetry line.
_MESSAGE_COUNTERS = (
    "promptTokenCount",
    "candidatesTokenCount",
    "thoughtsTokenCount",
    "cachedContentTokenCount",
    "totalTokenCount",
)
_TELEMETRY_COUNTERS = tuple(
    f"{name}_token_count" for name in ("input", "output", "thoughts", "cached_content", "total")
)
_TYPED_SUBTYPES = (None, "mid_turn_user_message", "realtime_message")
_EXIT_CODE = re.compile(r"^Exit Code: (-?\d{1,9})$", re.MULTILINE)
_REFUSAL = re.compile(r"\[Operation Cancelled\] Reason: User did not allow|Qwen Code requires permission to use ")


class Qwen(Format):
    name = "qwen-code"
    harmless = (
        COPY,
        "system/*_snapshot",
        "system/at_command",
        "system/branch_checkpoint",
        "system/rewind",
        "system/session_artifact_event",
        "system/session_model",
        "system/session_source",
        "system/slash_command",
        "system/turn_result",
        "system/ui_telemetry/qwen-code.tool_call",
        "system/user_text_elements",
    )

    def __init__(self, session_id: str, path: Path) -> None:
        super().__init__(session_id, path)
        self._facts, self._branches = Facts(self.name), Branches()
        # A call is on a telemetry line and on its message. By usage: the key and the type of the one seen first.
        self._unpaired: dict[TokenUsage | None, tuple[str, object]] = {}
        self._last_key: str | None = None

    @classmethod
    def recognises(cls, record: Record) -> bool:
        message = record.get("message")
        has_parts = isinstance(message, dict) and "parts" in message
        return "sessionId" in record and "uuid" in record and (has_parts or "systemPayload" in record)

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        first = next((record for record in records if text_at(record, "sessionId")), {})
        agent_id = _subagent_of(first)
        return subagent_session_id(agent_id, first["sessionId"]) if agent_id else first.get("sessionId")

    @classmethod
    def home(cls, path: Path) -> Path:
        projects = (folder.parent for folder in path.parents[:2] if folder.name in ("chats", "subagents"))
        return next(projects, path).parent

    def companions(self) -> Iterable[Path]:
        folder = self.path.parent.parent / "subagents" / self.path.stem
        return [folder] if folder.is_dir() else []

    def parse(self, record: Record) -> list[Draft]:
        own: Iterable[Draft] = list(self._line(record))
        if forked_from := text_at(record, "forkedFrom", "sessionId"):
            own = as_copies(own)
        drafts = list(
            self._facts.update(
                text_at(record, "version"),
                project=text_at(record, "cwd"),
                branch=text_at(record, "gitBranch"),
                forked_from=forked_from,
                parent_session_id=text_at(record, "sessionId") if _subagent_of(record) else None,
            )
        )
        if record.get("subtype") == "rewind":
            drafts += self._branches.go_back(text_at(record, "parentUuid"))
        drafts += self._branches.add(text_at(record, "uuid"), own)
        kind = (
            text_at(record, "type"),
            text_at(record, "subtype"),
            text_at(record, "systemPayload", "uiEvent", "event.name"),
        )
        return timed(drafts, self.time(record.get("timestamp"))) or [other_record(*kind)]

    def _line(self, record: Record) -> Iterator[Draft]:
        fields: dict[str, Any] = {"message_id": text_at(record, "uuid"), "subagent": bool(_subagent_of(record))}
        match record:
            case {"type": "user" | "tool_result"}:
                blocks = _blocks(required(record, "message", dict), optional(record, "toolCallResult", dict) or {})
                role = _role("user", blocks)
                is_injected = role == "user" and record.get("subtype") not in _TYPED_SUBTYPES
                yield Draft(ConversationMessage(role, blocks, injected=is_injected, **fields))
            case {"type": "assistant"}:
                yield Draft(self._assistant(record, fields))
            case {"subtype": "ui_telemetry", "systemPayload": {"uiEvent": dict(event)}}:
                yield from self._telemetry(record, event)
            case {"subtype": "chat_compression", "systemPayload": {"compressedHistory": list(history)} as payload}:
                yield Draft(Compaction(trigger=text_at(payload, "info", "triggerReason")))
                for number, content in enumerate(objects(history)):
                    blocks = _blocks(content, {})
                    role = _role("assistant" if content.get("role") == "model" else "user", blocks)
                    # Apart from the summary these are copies, whose calls and tokens are already counted.
                    message = ConversationMessage(role, blocks, injected=True, inherited=number > 0)
                    yield Draft(message, label=f"{fields['message_id']} {number}")
            case {"subtype": "custom_title", "systemPayload": {"customTitle": str(title)} as payload}:
                yield Draft(Title(title, generated=payload.get("titleSource") == "auto"))
            case {"subtype": "parent_session", "systemPayload": {"parentSessionId": str(parent)}}:
                yield Draft(SessionDetails(parent_session_id=parent))

    def _assistant(self, record: Record, fields: dict[str, Any]) -> ConversationMessage:
        blocks = _blocks(optional(record, "message", dict) or {}, {})
        usage, agent_id = _read_usage(optional(record, "usageMetadata", dict), _MESSAGE_COUNTERS), _subagent_of(record)
        if agent_id and not usage:  # A subagent's tool calls follow their response, on lines of their own.
            fields["usage_elsewhere"] = True
        else:
            self._last_key = self._call_key(record, usage, agent_id)
        model = text_at(record, "model")
        return ConversationMessage("assistant", blocks, usage, model=model, response_key=self._last_key, **fields)

    def _telemetry(self, record: Record, event: Record) -> Iterator[Draft]:
        """These lines have every call, also those that give no message: a compaction's, or a background agent's."""
        if event.get("event.name") == "qwen-code.api_error":
            text, status = text_at(event, "error_message") or "API error", whole_number(event.get("status_code"))
            yield Draft(ApiError(text=text, kind=text_at(event, "error_type"), status=status))
        elif "input_token_count" in event:  # Its name, "qwen-code.api_response", would not outlast a redaction.
            usage = _read_usage(event, _TELEMETRY_COUNTERS)
            # A subagent's prompt id is SESSION#AGENT#ROUND, and the main thread's has nothing between the signs.
            agent_id = "".join((text_at(event, "prompt_id") or "").split("#")[1:2])
            report = UsageReport(
                usage=usage,
                model=text_at(event, "model"),
                response_id=text_at(event, "response_id"),
                response_key=self._call_key(record, usage, agent_id),
                subagent=bool(agent_id),
                nested=bool(agent_id),
            )
            yield Draft(report)

    def _call_key(self, record: Record, usage: TokenUsage | None, agent_id: str | None) -> str:
        """A message has no response id, so only its usage ties it to its telemetry line."""
        if agent_id and usage:  # The two are in different files.
            return f"qwen {agent_id} {usage.total_tokens()} {usage.output_tokens}"
        key, kind = self._unpaired.pop(usage, ("", record.get("type")))
        if kind == record.get("type"):
            key = f"qwen {record.get('uuid')} {record.get('timestamp')}"
            self._unpaired[usage] = key, kind
        return key


class QwenSubagentMeta(Format):
    """The small file beside a subagent's chat."""

    name = "qwen-code-subagent-meta"
    layout = "document"

    @classmethod
    def claims(cls, path: Path) -> bool:
        # Claude Code has files of this name too, but never exactly one folder below `subagents`.
        return path.match("subagents/*/agent-*.meta.json")

    @classmethod
    def recognises(cls, record: Record) -> bool:
        return all(text_at(record, key) for key in ("agentId", "agentType", "parentSessionId"))

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        record = next(records, {})
        return subagent_session_id(record["agentId"], record["parentSessionId"]) if cls.recognises(record) else None

    @classmethod
    def home(cls, path: Path) -> Path:
        return Qwen.home(path)

    def parse(self, record: Record) -> Iterator[Draft]:
        mode, parent = text_at(record, "resolvedApprovalMode"), text_at(record, "parentSessionId")
        yield Draft(SessionDetails(agent=Qwen.name, parent_session_id=parent, permission_mode=mode))
        if description := text_at(record, "description"):
            yield Draft(Title(description, generated=True))


def _subagent_of(record: Record) -> str | None:
    return text_at(record, "agentId") if record.get("isSidechain") else None


def _read_usage(counts: Record | None, names: tuple[str, ...]) -> TokenUsage | None:
    if not counts or not has_counters(counts, *names[:2]):
        return None
    prompt, output, thoughts, cached, total = (counter(counts, name) for name in names)
    # Gemini's models count thoughts beside the output, and the others within it. The total shows which.
    output += thoughts if total >= prompt + output + thoughts else 0
    return disjoint_usage(prompt, output, cache_read=cached) if prompt or output else None


def _role(role: Role, blocks: tuple[ContentBlock, ...]) -> Role:
    return "tool" if any(isinstance(block, ToolResultBlock) for block in blocks) else role


def _blocks(content: Record, outcome: Record) -> tuple[ContentBlock, ...]:
    blocks: list[ContentBlock] = []
    for part in parts_of(content.get("parts")):
        if call := optional(part, "functionCall", dict):
            name = required(call, "name", str)
            blocks.append(ToolUseBlock(text_at(call, "id") or name, name, as_text(call.get("args"))))
        elif response := optional(part, "functionResponse", dict):
            blocks.append(_result(response, outcome))
        else:
            blocks += read_parts([part])
    return tuple(blocks)


def _result(response: Record, outcome: Record) -> ToolResultBlock:
    name, output = text_at(response, "name") or "", output_of(response)
    codes = _EXIT_CODE.findall(output) if name == "run_shell_command" else []
    exit_code = int(codes[-1]) if codes else None  # The command's own output comes before it.
    has_error = text_at(response, "response", "error") is not None
    is_error = has_error or bool(exit_code) or outcome.get("status") in ("error", "cancelled")
    is_denied = is_error and (outcome.get("errorType") == "execution_denied" or bool(_REFUSAL.match(output)))
    parts = [TextBlock(output), *read_parts(parts_of(response.get("parts")))]
    result = result_of(text_at(response, "id") or name, parts, name=name, is_error=is_error)
    return attrs.evolve(result, denied=is_denied, exit_code=exit_code)


def _folders() -> list[Folder]:
    home = folder_from_environment("QWEN_HOME") or Path.home() / ".qwen"
    settings = (home / "settings.json", Path(".qwen/settings.json"))
    chosen = [folder_from_settings(file, "advanced", "runtimeOutputDir") for file in settings]
    # Chats from before a setting was made stay where they were.
    folders = [folder_from_environment("QWEN_RUNTIME_DIR"), *chosen, home]
    return [Folder(folder / "projects", _PATTERNS, others=("*/chats/*.json",)) for folder in folders if folder]


def _deferred_call(call: Any) -> Iterable[tuple[ActionKind, str | None]]:
    """The model reaches the tools that it seldom needs through one that takes their name and their arguments."""
    tool = _TOOLS.get(text_at(call, "name") or "")
    return actions_of([tool], as_text(call.get("arguments"))) if tool else ()


_TOOLS = {
    **dict.fromkeys(("run_shell_command", "monitor"), acts_on("command", "command")),
    "read_file": acts_on("read", "file_path", "absolute_path"),
    **dict.fromkeys(("edit", "write_file", "notebook_edit"), acts_on("edit", "file_path", "notebook_path")),
    "web_fetch": acts_on("fetch", "url"),
    "web_search": acts_on("search", "query"),
}

AGENT = Agent(
    "Qwen Code",
    (Qwen, QwenSubagentMeta),
    _folders,
    credentials=("oauth_creds.json",),
    resume="qwen --resume {id}",
    tools=_TOOLS | {"tool_call": _deferred_call},
)
