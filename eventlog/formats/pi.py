"""pi sessions. docs/formats/pi.md says what users see.

What each thing in pi becomes:
- A command with an exit code other than 0: `error`, with the exit code.
- A command that the person ran with `!`: an action by the person, with its exit code.
- Going back with `/tree`: the branch that you left is retracted, and its tokens still count. The branch that you chose
  stands again.
- `/fork` and `--fork`: a session with `forked_from`. Its copied calls count only if the log lacks the original.
- A compaction: the summary, followed by the messages that pi kept.
- A message that an extension adds: an injected message, which begins no turn.
- A message that is removed from the context: retracted. One whose text is replaced keeps its old text, and `eventlog
  status` mentions that.

A file under a folder that is named after a session is that session's subagent.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import attrs

from eventlog.apis.content import as_text, blocks_of, result_of
from eventlog.apis.counters import counter, has_counters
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
from eventlog.formats.drafts import COPY, Facts, as_copies, injected, microdollars, timed, typed_command, whole_number
from eventlog.formats.tools import acts_on
from eventlog.model.fields import Record, optional, required, text_at
from eventlog.model.messages import (
    ContentBlock,
    ConversationMessage,
    ImageBlock,
    OpaqueBlock,
    TextBlock,
    ThinkingBlock,
    TokenUsage,
    ToolResultBlock,
    ToolUseBlock,
)
from eventlog.model.payloads import ApiError, Compaction, Repeat, Retraction, Title, UsageReport

_COUNTERS = ("input", "output", "cacheWrite", "cacheRead")  # In the order of TokenUsage. They never overlap.
_EXIT_CODE = re.compile(r"Command exited with code (-?\d{1,9})\s*\Z")
_STATUS = re.compile(r"[45]\d\d\b")
_SESSION_NAME = re.compile(r"\d{4}-\d\d-\d\dT[\d-]+Z_(.+)")
_FOLDERS_DEEP_MAX = 8  # Each subagent of a subagent adds up to three.
_SHELLS = ("bash", "powershell")


class Pi(Format):
    name = "pi"
    revision = 2
    harmless = (
        COPY,
        "model_change",
        "thinking_level_change",
        "label",
        "custom",
        "session_info",
        "title",
        "context_edit/removal",
        "message/system",
    )

    def __init__(self, session_id: str, path: Path) -> None:
        super().__init__(session_id, path)
        self._facts, self._branches = Facts(self.name), Branches()
        self._forked_at: str | None = None
        self._model: str | None = None  # A summary's usage doesn't name its model.
        self._parents: dict[str | None, str | None] = {}  # By entry id.

    @classmethod
    def recognises(cls, record: Record) -> bool:
        if record.get("type") == "session":
            return all(isinstance(record.get(key), str) for key in ("id", "timestamp", "cwd"))
        return record.get("type") == "message" and "parentId" in record and "sessionId" not in record

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        header = next((record for record in records if record.get("type") != "title"), {})
        return text_at(header, "id") if header.get("type") == "session" else None

    @classmethod
    def home(cls, path: Path) -> Path:
        return next((folder for folder in path.parents if folder.name.startswith("--")), path).parent

    def companions(self) -> Iterable[Path]:
        folder = self.path.with_suffix("")
        return [folder] if _SESSION_NAME.fullmatch(folder.name) and folder.is_dir() else []

    def parse(self, record: Record) -> list[Draft]:
        occurred_at = self.time(record.get("timestamp"))
        if record.get("type") == "session":
            # A file is named TIME_ID.jsonl. PureWindowsPath takes either kind of slash.
            parent = PureWindowsPath(text_at(record, "parentSession") or text_at(record, "branchedFrom") or "").stem
            self._forked_at = occurred_at if parent else None
            forked_from = parent.partition("_")[2] or parent
            facts = self._facts.update(
                project=text_at(record, "cwd"), forked_from=forked_from, parent_session_id=_started_by(self.path)
            )
            return timed(facts, occurred_at)
        if record.get("type") == "title":  # Some builds of pi keep it on a line before the header.
            title = text_at(record, "title")
            return [Draft(Title(title, generated=record.get("source") != "user"))] if title else []
        entry_id = text_at(record, "id")
        own: Iterable[Draft] = list(self._entry(record, entry_id))
        if self._forked_at and occurred_at and occurred_at < self._forked_at:
            own = as_copies(own)
        drafts = list(self._facts.update())
        if "parentId" in record:  # The first version of the format has no tree.
            self._parents.setdefault(entry_id, text_at(record, "parentId"))
            drafts += self._branches.go_back(text_at(record, "parentId"))
        return timed([*drafts, *self._branches.add(entry_id, own)], occurred_at)

    def _entry(self, entry: Record, entry_id: str | None) -> Iterator[Draft]:
        # Entry ids are short, and some providers reuse theirs. A fork's copy keeps both the id and the time.
        key = f"pi {entry_id} {entry.get('timestamp')}"
        match entry.get("type"):
            case "message":
                yield from self._message(required(entry, "message", dict), entry_id, key)
            case "custom_message":
                yield from self._message(entry | {"role": "custom"}, entry_id, key)
            case "compaction":
                summary = injected(text_at(entry, "summary") or "", message_id=entry_id)
                yield from self._usage(entry, key)
                yield from (Draft(Compaction()), Draft(summary))
                if kept := self._kept_by(entry):
                    yield Draft(Repeat(kept))
            case "branch_summary":
                yield from self._usage(entry, key)
                yield Draft(injected(text_at(entry, "summary") or "", message_id=entry_id))
            case "usage":
                yield from self._usage(entry, key)
            case "context_edit" if entry.get("replacement") is not None:
                yield other_record("context_edit", "replacement")
            case "context_edit":
                is_said = entry.get("targetId") in self._branches.labels(text_at(entry, "parentId"))
                yield (
                    Draft(Retraction("edit", (entry["targetId"],)))
                    if is_said
                    else other_record("context_edit", "removal")
                )
            case "session_info" if name := text_at(entry, "name"):
                yield Draft(Title(name))
            case "model_change":
                self._model = text_at(entry, "modelId")

    def _kept_by(self, compaction: Record) -> tuple[str, ...]:
        """The messages from `firstKeptEntryId` on, which the model still sees after the summary."""
        first, path = text_at(compaction, "firstKeptEntryId"), dict[str, None]()
        entry_id = text_at(compaction, "parentId")
        while entry_id and entry_id not in path and first not in path:
            path[entry_id], entry_id = None, self._parents.get(entry_id)
        standing = self._branches.labels(text_at(compaction, "parentId")) if first in path else []
        return tuple(label for label in standing if label in path)

    def _message(self, message: Record, entry_id: str | None, key: str) -> Iterator[Draft]:
        blocks = blocks_of(message.get("content"), _block)
        match required(message, "role", str):
            case "user":
                yield Draft(ConversationMessage("user", blocks, message_id=entry_id))
            case "custom" | "hookMessage":
                yield Draft(ConversationMessage("user", blocks, message_id=entry_id, injected=True))
            case "system":
                yield other_record("message", "system")
            case "assistant":
                yield from self._assistant(message, blocks, entry_id, key)
            case "toolResult":
                yield Draft(ConversationMessage("tool", (_result(message, blocks),), message_id=entry_id))
                yield from self._usage(message, key)  # The tool called a model itself.
            case "bashExecution":
                command, output = required(message, "command", str), text_at(message, "output") or ""
                yield from typed_command(command, output, whole_number(message.get("exitCode")), entry_id)
                if message.get("excludeFromContext") and entry_id:
                    yield Draft(Retraction("edit", (entry_id,)))
            case role:
                yield other_record("message", role)

    def _assistant(
        self, message: Record, blocks: tuple[ContentBlock, ...], entry_id: str | None, key: str
    ) -> Iterator[Draft]:
        self._model = text_at(message, "model") or self._model
        usage, stop_reason = _read_usage(message), text_at(message, "stopReason")
        is_cut_short = stop_reason in ("error", "aborted")
        if usage and not usage.total_tokens():  # pi writes zeros when the provider said nothing.
            usage = None
        if blocks or usage or not is_cut_short:
            fields: dict[str, Any] = {
                "model": text_at(message, "responseModel") or self._model,
                "response_id": text_at(message, "responseId"),
                "latency_ms": whole_number(message.get("durationMs")),
            }
            yield Draft(
                ConversationMessage(
                    "assistant", blocks, usage, response_key=key, stop_reason=stop_reason, message_id=entry_id, **fields
                )
            )
        if is_cut_short:
            text = text_at(message, "errorMessage") or "API error"
            status = _STATUS.match(text)
            yield Draft(ApiError(text=text, kind=stop_reason, status=int(status[0]) if status else None))

    def _usage(self, record: Record, key: str) -> Iterator[Draft]:
        if usage := _read_usage(record):
            yield Draft(UsageReport(usage=usage, model=text_at(record, "model") or self._model, response_key=key))


def _started_by(path: Path) -> str | None:
    """Extensions keep a subagent's file somewhere under a folder that is named as its parent's file is."""
    return next((found[1] for folder in path.parents if (found := _SESSION_NAME.fullmatch(folder.name))), None)


def _read_usage(record: Record) -> TokenUsage | None:
    usage = optional(record, "usage", dict)
    if not usage or not has_counters(usage, *_COUNTERS):
        return None
    return TokenUsage(
        *(counter(usage, name) for name in _COUNTERS),
        cache_creation_1h_input_tokens=counter(usage, "cacheWrite1h") or None,
        reported_microdollars=microdollars((optional(usage, "cost", dict) or {}).get("total")),
    )


def _block(part: Record) -> ContentBlock:
    match required(part, "type", str):
        case "text":
            return TextBlock(required(part, "text", str))
        case "thinking":
            return ThinkingBlock(text_at(part, "thinking") or "", text_at(part, "thinkingSignature"))
        case "image":
            return ImageBlock(text_at(part, "mimeType"), text_at(part, "data"))
        case "toolCall":
            return ToolUseBlock(required(part, "id", str), required(part, "name", str), as_text(part.get("arguments")))
        case kind:
            return OpaqueBlock(kind, part)


def _result(message: Record, blocks: tuple[ContentBlock, ...]) -> ToolResultBlock:
    name, is_error = text_at(message, "toolName") or "", optional(message, "isError", bool)
    result = result_of(required(message, "toolCallId", str), blocks, name=name, is_error=is_error)
    if name not in _SHELLS or is_error is None:
        return result
    failure = _EXIT_CODE.search(result.output)
    return attrs.evolve(result, exit_code=0 if not is_error else int(failure[1]) if failure else None)


def _folders() -> list[Folder]:
    home = folder_from_environment("PI_CODING_AGENT_DIR") or Path.home() / ".pi/agent"
    chosen = [folder_from_environment("PI_CODING_AGENT_SESSION_DIR")]
    chosen += [folder_from_settings(file, "sessionDir") for file in (home / "settings.json", Path(".pi/settings.json"))]
    own = ("*.jsonl", *(f"*Z_*/{'*/' * depth}*.jsonl" for depth in range(_FOLDERS_DEEP_MAX)))
    by_project = Folder(home / "sessions", tuple(f"*/{pattern}" for pattern in own))
    return [by_project, *(Folder(folder, own) for folder in chosen if folder and folder != by_project.path)]


_TOOLS = {
    **dict.fromkeys(_SHELLS, acts_on("command", "command")),
    "read": acts_on("read", "path"),
    **dict.fromkeys(("edit", "write"), acts_on("edit", "path")),
}

AGENT = Agent("pi", (Pi,), _folders, credentials=("auth.json",), resume="pi --session {id}", tools=_TOOLS)
