"""The tasks of the editor extensions. Each is a folder, named by its id, whose files are rewritten as it goes on."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import attrs

from eventlog.apis.anthropic.content import read_content
from eventlog.apis.counters import counter, has_counters
from eventlog.formats.base import Draft, Format, other_record
from eventlog.formats.cline.markup import calls_in, is_only_typed, typed_in, with_outcome, with_results
from eventlog.formats.databases import parsed
from eventlog.formats.drafts import Facts, microdollars
from eventlog.model.fields import Record, required, text_at
from eventlog.model.messages import (
    ContentBlock,
    ConversationMessage,
    TextBlock,
    TokenUsage,
    ToolResultBlock,
    ToolUseBlock,
)
from eventlog.model.payloads import Compaction, SessionDetails, UsageReport

EXTENSIONS = {"saoudrizwan.claude-dev": "cline", "rooveterinaryinc.roo-cline": "roo-code", "kilocode.kilo-code": "kilo"}
_CONVERSATIONS = ("api_conversation_history.json", "claude_messages.json")
_SCREEN = "ui_messages.json"
_DETAILS = ("history_item.json", "task_metadata.json", "context_history.json")
TASK_FILES = (*_CONVERSATIONS, _SCREEN, *_DETAILS)
_FOLDER = re.compile(r"^# Current (?:Working|Workspace) Directory \((.+)\) Files", re.MULTILINE)
_MODEL = re.compile(r"<environment_details>.*<model>([^<]+)</model>", re.DOTALL)
# Their results are what the person answered.
_ASKING = ("attempt_completion", "ask_followup_question", "plan_mode_respond")


class _TaskFile(Format):
    layout = "document"
    file_names: tuple[str, ...]

    @classmethod
    def claims(cls, path: Path) -> bool:
        return path.name in cls.file_names and path.parent.parent.name == "tasks"

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        return path.parent.name

    @classmethod
    def home(cls, path: Path) -> Path:
        return path.parents[3 if path.parents[2].name in EXTENSIONS else 2]

    def companions(self) -> Iterable[Path]:
        return filter(Path.is_file, (self.path.with_name(name) for name in TASK_FILES if name != self.path.name))


class ClineTask(_TaskFile):
    """The conversation, as it is sent to the model."""

    name = "cline-task"
    revision = 2
    file_names = _CONVERSATIONS

    def __init__(self, session_id: str, path: Path) -> None:
        super().__init__(session_id, path)
        self._facts = Facts(next((EXTENSIONS[name] for name in path.parts if name in EXTENSIONS), "cline"))
        self._tools: dict[str, str] = {}  # By call id.
        self._has_prompt = False
        self._answers = 0

    def parse(self, record: Record) -> Iterator[Draft]:
        yield from self._facts.update()
        yield from self.each(required(record, "messages", list), self._message)

    def _message(self, message: Record) -> Iterator[Draft]:
        occurred_at, blocks = self.time(message.get("ts")), read_content(message.get("content"))
        if message.get("type") == "reasoning":  # Encrypted.
            return
        if message.get("isSummary") or message.get("isTruncationMarker"):
            yield from [Draft(Compaction(), occurred_at)] if message.get("isSummary") else ()
            yield Draft(ConversationMessage("user", blocks, injected=True), occurred_at)
        elif required(message, "role", str) == "assistant":
            if not any(isinstance(block, ToolUseBlock) for block in blocks):
                blocks += tuple(
                    call for block in blocks if isinstance(block, TextBlock) for call in calls_in(block.text)
                )
            self._tools |= {block.id: block.name for block in blocks if isinstance(block, ToolUseBlock)}
            model = text_at(message, "modelInfo", "modelId") or text_at(message, "model")
            yield Draft(ConversationMessage("assistant", blocks, model=model, usage_elsewhere=True), occurred_at)
            self._answers += 1  # A call of unknown usage, unless the log gets the task's screen.
            key = f"cline {self.session_id} answer {self._answers}"
            yield Draft(UsageReport(model=model, response_key=key, awaited=True), occurred_at)
        else:
            yield from (draft._replace(occurred_at=occurred_at) for draft in self._user(with_results(blocks)))

    def _user(self, blocks: list[ContentBlock]) -> Iterator[Draft]:
        """One message holds the tools' results, what the person typed, and what the extension adds."""
        results = [with_outcome(block) for block in blocks if isinstance(block, ToolResultBlock)]
        others = [block for block in blocks if not isinstance(block, ToolResultBlock)]
        texts = [block.text for block in others if isinstance(block, TextBlock)]
        if folder := next(filter(None, map(_FOLDER.search, texts)), None):
            yield from self._facts.update(project=folder[1])
        if results:
            yield Draft(ConversationMessage("tool", results))
        answers = [
            result.output for result in results if result.denied or self._tools.get(result.tool_use_id) in _ASKING
        ]
        typed = [TextBlock(text) for text in map(typed_in, (*answers, *texts)) if text]
        added = [block for block in others if not (isinstance(block, TextBlock) and is_only_typed(block.text))]
        if not (typed or self._has_prompt):  # A task begins with a prompt, marked or not.
            typed, added = [], []
            yield Draft(ConversationMessage("user", others))
        yield from [Draft(ConversationMessage("user", typed))] if typed else ()
        yield from [Draft(ConversationMessage("user", added, injected=True))] if added else ()
        self._has_prompt = True


class ClineTaskScreen(_TaskFile):
    """What the extension showed. Only this has the usage of every call."""

    name = "cline-task-screen"
    file_names = (_SCREEN,)
    harmless = ("screen",)
    _model: str | None = None

    def parse(self, record: Record) -> list[Draft]:
        return list(self.each(required(record, "messages", list), self._usage)) or [other_record("screen")]

    def _usage(self, shown: Record) -> Iterator[Draft]:
        call = parsed(shown.get("text")) if shown.get("say") in ("api_req_started", "subagent_usage") else None
        if not isinstance(call, dict):
            return
        named = _MODEL.search(text_at(call, "request") or "")
        self._model = text_at(shown, "modelInfo", "modelId") or (named[1] if named else self._model)
        if has_counters(call, "tokensIn", "tokensOut"):  # They are filled in when the call ends.
            key = f"cline {self.session_id} {shown.get('ts')}"
            report = UsageReport(usage=_read_usage(call), model=self._model, response_key=key, late=True)
            yield Draft(report, self.time(shown.get("ts")))


class ClineTaskDetails(_TaskFile):
    """The small files of a task. Roo Code's says where it ran, and which task started it."""

    name = "cline-task-details"
    file_names = _DETAILS
    harmless = ("details",)

    def parse(self, record: Record) -> Iterator[Draft]:
        details = SessionDetails(
            project=text_at(record, "workspace"), parent_session_id=text_at(record, "parentTaskId")
        )
        yield other_record("details") if details == SessionDetails() else Draft(details)


def _read_usage(call: Record) -> TokenUsage:
    prompt, output, written, read = (
        counter(call, key) for key in ("tokensIn", "tokensOut", "cacheWrites", "cacheReads")
    )
    # Only Roo Code names the protocol. It counts cached tokens within the input, where they fit, and Cline does not.
    is_within = "apiProtocol" in call and prompt >= written + read
    usage = TokenUsage(prompt - (written + read) * is_within, output, written, read)
    return attrs.evolve(usage, reported_microdollars=microdollars(call.get("cost")))
