"""Claude Code transcripts. docs/formats/claude-code.md says what users see.

The project is the first `cwd`.

- Claude Code writes a response as one line for each block. Each line is a message, and the response counts once, with
  its largest output.
- A resumed or forked session can begin with copies of earlier responses. They replay in both sessions, and count in
  one. A session made with `--fork-session` names its parent in `forked_from`.
- Behind a gateway a response may have no `requestId`. It is then identified by its `message.id` and its first line, and
  a new response starts when the input counters change or a prompt comes between.
- The advisor and compaction steps in `usage.iterations` are calls of their own. Fast mode is the tier `fast`.
- Lines of a subagent inside `agent_progress` give only usage. It counts in the parent until the subagent's own file is
  imported.
- A `cost-state` line has the agent's own totals. They are never added to eventlog's. `eventlog status` compares the
  two, and they price a model that has no known price.

What each thing in the transcript becomes:
- A second typed prompt on the same parent line: a rewind, which retracts the abandoned branch.
- `compact_boundary`: a compaction. Its preserved messages stand again after the summary.
- An `attachment` with its `rendered` text: an injected user message.
- `api-request` and `api-request-shape`, or else `prompt_snapshot`: the system prompt, tools and settings of later
  requests.
- A line with `isApiErrorMessage`, or an `api_error`: an error event.
- Any other `<synthetic>` notice: an injected message, which is no model call.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs

from eventlog.apis.anthropic.content import extra_calls, read_content, read_usage, role_of
from eventlog.formats.base import Draft, Format, other_record
from eventlog.formats.claude_code.files import (
    UUID,
    companions_of,
    parent_of,
    projects_folder,
    spill_name,
    subagent_session_id,
)
from eventlog.formats.claude_code.outcomes import with_outcome
from eventlog.formats.claude_code.requests import Requests, reported_totals, settings_mark
from eventlog.formats.settings import Settings
from eventlog.model.fields import Record, objects, optional, required, text_at
from eventlog.model.messages import (
    ContentBlock,
    ConversationMessage,
    OpaqueBlock,
    TextBlock,
    TokenUsage,
    ToolResultBlock,
    ToolUseBlock,
)
from eventlog.model.payloads import (
    Action,
    ApiError,
    Compaction,
    Payload,
    Repeat,
    Retraction,
    Title,
    UsageReport,
)

_TYPED_COMMAND = re.compile(r"<bash-input>(.+)</bash-input>", re.DOTALL)
_SPILLED = re.compile(r"<persisted-output>\n[^\n]*saved to: [^\n]*[/\\]([^\n/\\]+)\n")
_INJECTED_OPENINGS = (
    "<command-name>",
    "<command-message>",
    "<local-command-",
    "<bash-input>",
    "<bash-stdout>",
    "<task-notification>",
    "[Request interrupted by user",
)
# Lines that no other agent writes. A session that was closed at once has nothing else.
_OWN_KINDS = """
    file-history-snapshot queue-operation last-prompt permission-mode custom-title ai-title agent-name agent-color
    agent-setting pr-link bridge-session worktree-state cost-state
""".split()  # noqa: SIM905
# Bookkeeping, notices for the screen, and lines that only change how later ones are read.
_HARMLESS = """
    user assistant progress summary custom-title ai-title agent-name agent-color agent-setting tag mode permission-mode
    file-history-* queue-operation last-prompt pr-link bridge-session worktree-state atis-latch tools-used call-started
    api-request api-request-shape api-request-blob api-request-route agent_metadata repeated
    system system/turn_duration system/stop_hook_summary system/away_summary system/local_command system/informational
    system/bridge_status system/microcompact_boundary system/model_fallback
"""
# Context that older versions added to a request without recording its words.
_HARMLESS_ATTACHMENTS = """
    hook_* *_reminder *_delta *_listing plan_mode* auto_mode* diagnostics command_permissions edited_text_file file
    directory nested_memory compact_file_reference invoked_skills opened_file_in_ide selected_lines_in_ide date*
    queued_command prompt_snapshot environment model session_context remote_session_change
"""


class ClaudeCode(Format):
    name = "claude-code"
    revision = 3
    harmless = (*_HARMLESS.split(), *(f"attachment/{kind}" for kind in _HARMLESS_ATTACHMENTS.split()))

    def __init__(self, session_id: str, path: Path) -> None:
        super().__init__(session_id, path)
        self._threads: dict[str, _Thread] = {}

    @classmethod
    def recognises(cls, record: Record) -> bool:
        match record:
            case {"type": "user" | "assistant", "message": {"role": str(), "content": _}}:
                return True
            case {"type": str(), "parentUuid": _, "sessionId": _} | {"type": "summary", "leafUuid": _}:
                return True
            case {"type": str(kind)} if kind in _OWN_KINDS:
                return "sessionId" in record or "snapshot" in record
        return False

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        # A resumed file can open with lines that keep the previous id, so its name says more than they do.
        if UUID.fullmatch(path.stem):
            return path.stem
        named_agent = path.stem.removeprefix("agent-") if path.stem.startswith("agent-") else None
        last = None
        for record in records:
            if session_id := text_at(record, "sessionId"):
                agent_id = text_at(record, "agentId") or named_agent
                if last is None and agent_id and record.get("isSidechain"):
                    return subagent_session_id(agent_id, session_id)
                if session_id == path.stem:
                    return session_id
                last = session_id
        return last

    @classmethod
    def home(cls, path: Path) -> Path:
        return projects_folder(path)

    def companions(self) -> Iterable[Path]:
        return companions_of(self.path, self.session_id)

    @classmethod
    def can_skip_to(cls, recent: Sequence[Record], new: Sequence[Record]) -> bool:
        uuids = {text_at(line, "uuid") for line in (*recent, *new)} - {None}
        oldest_response = next(filter(None, (text_at(line, "message", "id") for line in recent)), "")

        def follows_on(line: Record) -> bool:
            """A rewind and a line that is written again have a parent from long ago, or none."""
            if "uuid" not in line:
                return line.get("type") not in ("custom-title", "ai-title") or line in recent
            parent = text_at(line, "parentUuid") or text_at(line, "logicalParentUuid")
            return parent in uuids and text_at(line, "message", "id") != oldest_response

        kept = {uuid for line in (*recent, *new) for uuid in _kept_after(new, line.get("compactMetadata"))}
        return kept <= uuids and _has_settings_for(recent, new) and all(map(follows_on, new))

    def parse(self, record: Record) -> list[Draft]:
        thread = self._thread_of(record)
        uuid = text_at(record, "uuid")
        kind = (text_at(record, "type"), text_at(record, "subtype") or text_at(record, "attachment", "type"))
        if uuid in thread.uuids:  # Written again, word for word.
            return [other_record("repeated")]
        payloads = list(thread.payloads(record))
        if uuid and record.get("type") != "assistant":  # A response may be written again with more usage.
            thread.uuids.add(uuid)
        payloads[:0] = thread.new_details(record)
        if not payloads:
            return [other_record(*kind)]
        occurred_at = self.time(record.get("timestamp"))
        return [Draft(payload, occurred_at, thread.session_id) for payload in payloads]

    def _thread_of(self, record: Record) -> "_Thread":
        session_id, parent = self.session_id, parent_of(self.session_id)
        if not parent and record.get("isSidechain") is True:  # Early versions kept subagents in the main file.
            session_id = subagent_session_id(text_at(record, "agentId") or "inline", session_id)
            parent = self.session_id
        if session_id not in self._threads:
            self._threads[session_id] = _Thread(session_id, parent, self.warnings.append)
        return self._threads[session_id]


class _Thread:
    """The main thread or one subagent, and what has to be remembered of its earlier lines."""

    def __init__(self, session_id: str, parent_session_id: str | None, warn: Callable[[str], None]) -> None:
        self.session_id = session_id
        self.uuids: set[str | None] = set()
        self._parent, self._warn = parent_session_id, warn
        self._inputs: dict[str, int] = {}  # By call id: the hash of its latest input.
        self._project: str | None = None
        self._settings, self._requests = Settings(), Requests()
        self._preserved: tuple[str | None, tuple[str, ...]] = (None, ())  # The line that they follow, and their ids.
        self._titles: dict[bool, Title] = {}
        self._live: list[str] = []
        self._prompts: dict[str, tuple[int, object]] = {}  # By parent: the index in _live, and the time.
        self._last_keys: dict[str | None, tuple[str, int]] = {}  # By message id: a key, and its input tokens.
        self._blocks: dict[tuple[str | None, ...], set[object]] = {}  # By response: marks of its blocks.

    def new_details(self, record: Record) -> Iterator[Payload]:
        self._project = self._project or text_at(record, "cwd")
        return self._settings.changes(
            agent=ClaudeCode.name,
            project=self._project,
            parent_session_id=self._parent,
            forked_from=self._copied_from(record),
            branch=text_at(record, "gitBranch"),
            permission_mode=text_at(record, "permissionMode"),
            agent_version=text_at(record, "version"),
        )

    def _copied_from(self, record: Record) -> str | None:
        """A fork marks each response that it copies with the session that asked for it."""
        original = text_at(record, "requestSessionId")
        return original if not self._parent and original != self.session_id else None

    def payloads(self, record: Record) -> Iterator[Payload]:
        yield from self._payloads(record)
        if self._preserved[1] and self._preserved[0] == record.get("uuid"):
            yield Repeat(self._preserved[1])

    def _payloads(self, record: Record) -> Iterator[Payload]:
        match record:
            case {"type": "user"}:
                yield from self._user(record, required(record, "message", dict).get("content"))
            case {"type": "attachment", "attachment": {"type": "queued_command", "commandMode": "prompt"}}:
                queued = read_content(record["attachment"].get("prompt"))
                yield self._message(record, "user", queued, injected=_opening(queued).startswith(_INJECTED_OPENINGS))
            case {"type": "api-request" | "api-request-shape"} | {
                "type": "attachment",
                "attachment": {"type": "prompt_snapshot"},
            }:
                self._requests.note(record)
            case {"type": "attachment", "rendered": [_, *_] as reminders}:
                blocks = [block for each in objects(reminders) for block in read_content(each.get("content"))]
                yield self._message(record, "user", blocks, injected=True)
            case {"type": "cost-state"}:
                yield reported_totals(record)
            case {"type": "assistant", "isApiErrorMessage": True}:
                yield _failed_call(record)
            case {"type": "assistant"}:
                yield from self._assistant(record, required(record, "message", dict))
            case {
                "type": "progress",
                "data": {"type": "agent_progress", "message": {"type": "assistant"} as line},
            }:
                message = required(line, "message", dict)
                if message.get("model") != "<synthetic>":
                    response = self._response(line, message, text_at(record, "data", "agentId"))
                    yield attrs.evolve(UsageReport(**response), subagent=True, nested=True)
            case {"type": "system", "subtype": "compact_boundary"}:
                yield Compaction(trigger=text_at(record, "compactMetadata", "trigger"))
                self._preserved = self._preserved_by(optional(record, "compactMetadata", dict) or {})
            case {"type": "system", "subtype": "api_error"}:
                yield _api_error(record)
            case {"type": "summary", "summary": str(text), "leafUuid": str(message_id)}:
                yield Title(text, generated=True, message_id=message_id)
            case {"type": "custom-title", "customTitle": str(text)} | {
                "type": "ai-title",
                "aiTitle": str(text),
            }:
                title = Title(text, generated=record["type"] == "ai-title")
                if text and self._titles.get(title.generated) != title:
                    self._titles[title.generated] = title
                    yield title

    def _preserved_by(self, compaction: Record) -> tuple[str | None, tuple[str, ...]]:
        """The earlier messages that a compaction keeps. A fork's file lacks them here, and has them further on."""
        match compaction:
            case {"preservedMessages": {"anchorUuid": str(anchor), "uuids": list(uuids)}}:
                return anchor, tuple(each for each in uuids if each in self._live)
            case {"preservedSegment": {"anchorUuid": str(anchor), "headUuid": head}} if head in self._live:
                tail = text_at(compaction, "preservedSegment", "tailUuid")
                end = self._live.index(tail) + 1 if tail in self._live else None
                return anchor, tuple(self._live[self._live.index(head) : end])
        return None, ()

    def _user(self, record: Record, content: Any) -> Iterator[Payload]:
        blocks = tuple(self._completed(block, record) for block in read_content(content))
        opening = _opening(blocks)
        flagged = bool(record.get("isMeta") or record.get("isCompactSummary"))
        role = role_of("user", blocks)
        injected = role == "user" and (flagged or opening.startswith(_INJECTED_OPENINGS))
        if role == "user" and not injected:
            self._last_keys.clear()
            yield from self._rewind(record)
        yield self._message(record, role, blocks, injected=injected)
        if typed := _TYPED_COMMAND.match(opening):  # Claude Code does not record how it ended.
            yield Action("command", typed[1].strip(), actor="person", action_id=text_at(record, "uuid"))

    def _rewind(self, prompt: Record) -> Iterator[Retraction]:
        """Parallel calls branch the chain too; only a second typed prompt on one parent is a rewind."""
        if parent := text_at(prompt, "parentUuid"):
            first, time = self._prompts.get(parent, (len(self._live), None))
            if self._live[first:] and time != prompt.get("timestamp"):
                yield Retraction("rewind", tuple(self._live[first:]))
                del self._live[first:]
                self._prompts = {key: value for key, value in self._prompts.items() if value[0] < first}
            self._prompts[parent] = (len(self._live), prompt.get("timestamp"))

    def _assistant(self, record: Record, message: Record) -> Iterator[Payload]:
        blocks = read_content(message.get("content"))
        if message.get("model") == "<synthetic>":  # A local notice: no model was called.
            yield self._message(record, "assistant", blocks, injected=True)
            return
        for call in (block for block in blocks if isinstance(block, ToolUseBlock)):
            if self._inputs.get(call.id, hash(call.input)) != hash(call.input):  # Another round under the same ids.
                self._last_keys.clear()
            self._inputs[call.id] = hash(call.input)
        response = self._response(record, message, text_at(record, "agentId"))
        new_blocks = self._unseen(response, blocks)
        yield from self._requests.new_settings(record)
        if new_blocks or not blocks:
            copied = self._copied_from(record) is not None
            yield self._message(record, "assistant", new_blocks, copied=copied, **response)
        else:
            yield UsageReport(**response)
        if response["usage"]:
            owner = response["response_key"] or response["response_id"] or f"{self.session_id} {len(self._live)}"
            for extra in extra_calls(message["usage"], owner, response["model"]):
                yield attrs.evolve(extra, subagent=response["subagent"])

    def _response(self, record: Record, message: Record, agent_id: str | None) -> dict[str, Any]:
        try:
            usage = read_usage(optional(message, "usage", dict))
        except (TypeError, ValueError) as error:
            usage = None
            self._warn(f"{error}; the usage is taken as unknown")
        response_id, request_id = text_at(message, "id"), text_at(record, "requestId")
        return {
            "usage": usage,
            "model": text_at(message, "model"),
            "response_id": response_id,
            "request_id": request_id,
            "response_key": None if response_id and request_id else self._key(record, response_id, usage, agent_id),
            "stop_reason": text_at(message, "stop_reason"),
            "subagent": self._parent is not None,
        }

    def _key(
        self, record: Record, response_id: str | None, usage: TokenUsage | None, agent_id: str | None
    ) -> str | None:
        """Gateways give no request id, and may reuse the message id: name a response by its first line."""
        uuid = text_at(record, "uuid")
        if response_id is None:
            return uuid
        prompt_tokens = usage.total_tokens() - usage.output_tokens if usage else 0
        key, known_tokens = self._last_keys.get(response_id, ("", 0))
        if not key or (prompt_tokens and known_tokens and prompt_tokens != known_tokens):
            first_line = uuid or f"{self.session_id} {len(self._blocks)}"
            # A subagent's parent sees only some of its lines, so there the size of the prompt has to do.
            key = f"{response_id} {f'{agent_id} {prompt_tokens}' if agent_id and prompt_tokens else first_line}"
        self._last_keys[response_id] = (key, prompt_tokens or known_tokens)
        return key

    def _unseen(self, response: dict[str, Any], blocks: tuple[ContentBlock, ...]) -> tuple[ContentBlock, ...]:
        """Some writers repeat a response's earlier blocks in its later lines."""
        key = (response["response_key"], response["response_id"], response["request_id"])
        if not any(key):
            return blocks
        seen = self._blocks.setdefault(key, set())
        marks = list(map(_mark, blocks))
        unseen = tuple(block for block, mark in zip(blocks, marks, strict=True) if mark not in seen)
        seen.update(marks)
        return unseen

    def _message(self, record: Record, role: Any, blocks: Any, **fields: Any) -> ConversationMessage:
        message = ConversationMessage(role, blocks, message_id=text_at(record, "uuid"), **fields)
        if message.message_id:
            self._live.append(message.message_id)
        return message

    def _completed(self, block: ContentBlock, record: Record) -> ContentBlock:
        if not isinstance(block, ToolResultBlock):
            return block
        if spilled := _SPILLED.match(block.output):
            block = attrs.evolve(block, spill=spill_name(self._parent or self.session_id, spilled[1]))
        return with_outcome(block, record)


def _opening(blocks: Iterable[ContentBlock]) -> str:
    return next((block.text.lstrip() for block in blocks if isinstance(block, TextBlock)), "")


def _kept_after(new: Sequence[Record], compaction: object) -> list[str]:
    """The lines from which a compaction keeps messages, if these are to follow one of the new lines."""
    match compaction:
        case {"preservedMessages": {"anchorUuid": anchor, "uuids": list(uuids)}}:
            pass
        case {"preservedSegment": {"anchorUuid": anchor, "headUuid": head}}:
            uuids = [head]
        case _:
            return []
    return list(map(str, uuids)) if any(line.get("uuid") == anchor for line in new) else []


def _has_settings_for(recent: Sequence[Record], new: Sequence[Record]) -> bool:
    """Whether the recent lines tell all that is needed to see which settings the new lines change."""
    if not any("cwd" in line for line in recent) or any("requestSessionId" in line for line in new):
        return False
    for key in ("gitBranch", "permissionMode", "version"):
        if any(text_at(line, key) for line in new) and not any(text_at(line, key) for line in recent):
            return False
    requests = {text_at(line, "id"): line for line in (*recent, *new) if line.get("type") == "api-request"}
    earlier, later = (
        [settings_mark(requests[ref]) for line in lines if (ref := text_at(line, "requestRef")) in requests and ref]
        for lines in (recent, new)
    )
    has_snapshot = any(text_at(line, "attachment", "type") == "prompt_snapshot" for line in (*recent, *new))
    return all([mark] == earlier[-1:] for mark in later) and (bool(requests) or not has_snapshot)


def _mark(block: ContentBlock) -> object:
    """What tells a block from the others of its response, without holding on to its text."""
    if isinstance(block, ToolUseBlock):
        return block.id
    return hash(repr(block) if isinstance(block, OpaqueBlock) else block)


def _api_error(record: Record) -> ApiError:
    error = record.get("error")
    status = error.get("status") if isinstance(error, dict) else None
    text = text_at(error, "error", "error", "message") or text_at(error, "message") or text_at(record, "error")
    return ApiError(text=text or "API error", status=status if type(status) is int else None)


def _failed_call(record: Record) -> ApiError:
    """The notice that is shown instead of a response. No model wrote it, and none is sent it."""
    blocks = read_content(required(record, "message", dict).get("content"))
    status = record.get("apiErrorStatus")
    return ApiError(
        text=ConversationMessage("assistant", blocks).text or "API error",
        kind=text_at(record, "apiErrorType") or text_at(record, "error"),
        status=status if type(status) is int else None,
    )
