"""An OpenCode session, from its export or its database. docs/formats/opencode.md says what users see.

What each thing in OpenCode becomes:
- A command with an exit code other than 0, or one that was stopped: `error`, with the exit code if there is one.
- A call that the person or a permission rule refused: `denied`.
- A command that the person ran with `!`: an action by the person. Only OpenCode 2 records its exit code.
- The agent of a prompt, such as `build` or `plan`: the turn's permission mode. OpenCode records no git branch.
- A subagent: a session of its own, under its parent.
- A fork: a session whose copied calls count only if the log lacks the original. Only OpenCode 2 records which session
  it came from.
- A compaction: the summary, followed by the messages that OpenCode kept.
- A message that is still being written: its finished parts and running calls now, and the rest when it is complete.
- A message that changes: only what is new is added. Text that was replaced is retracted.
- A deleted message: retracted. It stays in the log, and its tokens still count.
- A deleted session: it stays in the log as it was.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import attrs

from eventlog.formats.base import Draft, Format
from eventlog.formats.branches import changes
from eventlog.formats.databases import chain_to
from eventlog.formats.drafts import COPY, Facts, as_copies, injected, timed, typed_command, whole_number
from eventlog.formats.opencode.parts import is_settled, read_block, read_call, read_result, read_usage, time_of
from eventlog.formats.opencode.second_form import as_first_form
from eventlog.model.fields import Record, objects, optional, required, text_at
from eventlog.model.messages import ContentBlock, ConversationMessage, Role
from eventlog.model.payloads import MASK, Action, ApiError, Compaction, Repeat, Title, UsageReport

_UNNAMED = re.compile(r"(New|Child) session - \d{4}-")
_TYPED_COMMAND = "The following tool was executed by the user"

# The events that a message gives, each under a label that stays the same however often the message is written.
_Pieces = Iterator[tuple[str, Draft]]


@attrs.define
class _Message:
    """What has to be remembered of a message."""

    labels: list[str] = attrs.Factory(list)  # Of the log's messages for it.
    compaction: Record | None = None  # Its part, if it asks for a summary.
    summarises: "_Message | None" = None  # For a summary: the message that asked for it.
    is_typed_command: bool = False


class OpenCode(Format):
    """A message is given again each time it changes, and only what is new in it is logged."""

    revision = 2
    agent: ClassVar[str] = "opencode"

    def __init__(self, session_id: str, path: Path) -> None:
        super().__init__(session_id, path)
        self._facts = Facts(self.agent)
        self._created_at: str | None = None
        self._title: str | None = None
        self._is_subagent = False
        self._model: str | None = None  # Not every summary names its own.
        self._messages: dict[str | None, _Message] = {}
        self._previous: dict[str | None, str | None] = {}  # By message id.
        self._last_id: str | None = None
        self._logged: dict[str, tuple[str, int | None]] = {}  # By piece: its latest label, and a hash of what it said.
        self._keys: dict[str, str] = {}  # By piece: the key of a call, which a correction of its usage must keep.
        self._live: list[str] = []  # The conversation as the log has it.
        self._has_moved = False  # Whether messages were moved since the last `end`.
        self._is_in_order = True  # Whether `_live` is known to be the conversation that ends at `_last_id`.

    def session(self, info: Record) -> Iterator[Draft]:
        parent, title = text_at(info, "parentID"), text_at(info, "title")
        self._created_at, self._is_subagent = self.time(time_of(info, "created")), parent is not None
        project = text_at(info, "directory") or text_at(info, "location", "directory")
        original = text_at(info, "fork", "sessionID")
        facts = self._facts.update(text_at(info, "version"), project, parent_session_id=parent, forked_from=original)
        yield from timed(facts, self._created_at)
        if title and title != self._title and not _UNNAMED.match(title):
            self._title = title
            yield Draft(Title(title, generated=True))

    def message(self, record: Record, previous_id: str | None) -> list[Draft]:
        info, parts = required(record, "info", dict), list(objects(optional(record, "parts", list) or []))
        message_id, occurred_at = required(info, "id", str), self.time(time_of(info, "created"))
        is_new = message_id not in self._messages
        self._is_in_order &= is_new or self._previous[message_id] == previous_id
        # Before anything can fail, so that a damaged message doesn't cut off those before it.
        message, self._previous[message_id] = self._messages.setdefault(message_id, _Message()), previous_id
        is_user = required(info, "role", str) == "user"
        pieces = list(self._user(message, info, parts) if is_user else self._assistant(message, info, parts))
        drafts = list(self._stand(previous_id)) if is_new else []
        self._last_id = message_id if is_new else self._last_id
        if is_new:
            drafts += self._facts.update(permission_mode=text_at(info, "agent" if is_user else "permissionMode"))
        new: Iterable[Draft] = list(self._new_pieces(message, pieces))
        self._is_in_order &= not new or (message_id == self._last_id and not message.summarises)
        # A fork copies its parent's messages under new ids, but with their own times.
        if occurred_at and self._created_at and occurred_at < self._created_at:
            new = as_copies(new)
        return timed([*drafts, *new, *self._stand(self._last_id)], occurred_at)

    def end(self, last_id: str | None) -> Iterator[Draft]:
        """After the last of the messages that were read together."""
        yield from self._stand(last_id)
        # If the log had these messages from an export, only the moves were logged now, and they came too late.
        if self._has_moved and self._live:
            yield Draft(Repeat(tuple(self._live)))
        self._has_moved = False

    def _stand(self, last_id: str | None) -> Iterator[Draft]:
        """Make the conversation that ends with this message the one that stands."""
        if last_id != self._last_id or not self._is_in_order:
            before, self._live = self._live, self._conversation(last_id)
            self._last_id, self._is_in_order = last_id, True
            for draft in changes(before, self._live):
                self._has_moved |= isinstance(draft.payload, Repeat)
                yield draft

    def _conversation(self, last_id: str | None) -> list[str]:
        """The labels of what the model would see: the latest summary, the messages that it spared, and all since."""
        ids = chain_to(last_id, self._previous)
        for index in reversed(range(len(ids))):
            if (request := self._messages[ids[index]].summarises) and request.compaction:
                earlier, spared = ids[:index], text_at(request.compaction, "tail_start_id")
                tail = earlier[earlier.index(spared) :] if spared in earlier else []
                ids = [ids[index], *(each for each in tail if not self._messages[each].summarises), *ids[index + 1 :]]
                break
        return [label for each in ids for label in self._messages[each].labels]

    def _new_pieces(self, message: _Message, pieces: list[tuple[str, Draft]]) -> Iterator[Draft]:
        labels, before = [], message.labels.copy()
        for name, draft in pieces:
            content = repr(draft.payload)
            label, logged = self._logged.get(name, (None, 0))
            # What was redacted differs from the database for good, and is not to be logged again for that.
            if label is None or (logged not in (None, hash(content)) and MASK not in content):
                replaced, label = label, f"{label}+" if label else name
                if replaced and isinstance(draft.payload, UsageReport):
                    draft = draft._replace(payload=attrs.evolve(draft.payload, corrected=True))
                self._logged[name] = label, None if MASK in content else hash(content)
                if isinstance(draft.payload, ConversationMessage):
                    self._live.append(label)
                    before.insert(before.index(replaced) if replaced in before else len(before), label)
                elif isinstance(draft.payload, Compaction):
                    self._live = []
                yield draft._replace(label=label)
            if isinstance(draft.payload, ConversationMessage):
                labels.append(label)
        # Parallel calls end in any order, so the pieces that remain keep the order in which they were logged.
        message.labels = [label for label in before if label in labels] + [
            each for each in labels if each not in before
        ]
        self._is_in_order &= message.labels == before

    def _user(self, message: _Message, info: Record, parts: list[Record]) -> _Pieces:
        message.compaction = next((part for part in parts if part.get("type") == "compaction"), None)
        message.is_typed_command = [part.get("text") for part in parts] == [_TYPED_COMMAND]
        if not message.is_typed_command and (blocks := tuple(filter(None, map(read_block, parts)))):
            is_injected = all(part.get("synthetic") for part in parts)
            yield info["id"], self._said("user", *blocks, message_id=info["id"], injected=is_injected)

    def _assistant(self, message: _Message, info: Record, parts: list[Record]) -> _Pieces:
        # In OpenCode 2 no message of the person's asks for a summary or runs a command.
        unsaid = _Message(compaction=optional(info, "compaction", dict), is_typed_command="isTypedCommand" in info)
        prompt = self._messages.get(text_at(info, "parentID"), unsaid)
        self._model = text_at(info, "modelID") or self._model
        if prompt.is_typed_command:
            yield from self._typed_commands(parts)
            return
        if info.get("summary") is not True:
            for part in parts:
                yield from self._part(info, part)
        yield from self._usage(info, parts)
        if "error" in info:
            yield f"{info['id']} error", Draft(_error(info["error"]), self.time(time_of(info, "completed")))
        elif info.get("summary") is True and is_settled(info) and prompt.compaction:
            message.summarises = prompt
            summary = "\n".join(text_at(part, "text") or "" for part in parts if part.get("type") == "text")
            yield (
                f"{info['id']} compaction",
                Draft(Compaction(trigger="auto" if prompt.compaction.get("auto") else "manual")),
            )
            yield info["id"], Draft(injected(summary, message_id=info["id"], subagent=self._is_subagent))

    def _part(self, info: Record, part: Record) -> _Pieces:
        part_id = required(part, "id", str)
        is_tool = part.get("type") == "tool"
        timed_by = required(part, "state", dict) if is_tool else part
        if block := read_call(part) if is_tool else read_block(part):
            said = self._said(
                "assistant", block, message_id=part_id, model=text_at(info, "modelID"), usage_elsewhere=True
            )
            # OpenCode moves a call's start while it runs, so a call has its message's time.
            yield part_id, said if is_tool else said._replace(occurred_at=self.time(time_of(part, "start")))
        if is_tool and (result := read_result(part)):
            said = self._said("tool", result, message_id=f"{part_id}-result")
            yield f"{part_id} result", said._replace(occurred_at=self.time(time_of(timed_by, "end")))
        if part.get("type") == "retry":
            yield part_id, Draft(_error(part.get("error")), self.time(time_of(part, "created")))

    def _typed_commands(self, parts: list[Record]) -> _Pieces:
        for part in parts:
            if (
                (command := text_at(part, "state", "input", "command"))
                and read_call(part)
                and (result := read_result(part))
            ):
                for draft in typed_command(command, result.output, result.exit_code, None):
                    yield f"{part.get('id')} {isinstance(draft.payload, Action)}", draft

    def _usage(self, info: Record, parts: list[Record]) -> _Pieces:
        """Each step is a call. The message repeats the last step's usage, so it counts only if there are no steps."""
        steps = [part for part in parts if part.get("type") == "step-finish"]
        was_answered = any(part.get("type") in ("step-start", "text") for part in parts)
        if not steps and is_settled(info) and (was_answered or read_usage(info, self._model)):
            steps = [info]
        for number, step in enumerate(steps):
            usage = read_usage(step, self._model)
            # A fork's copy has none of the original's ids. Subagents can start in one millisecond, so the counts help.
            counts = f"{usage.total_tokens()} {usage.output_tokens}" if usage else "unknown"
            name = f"{info['id']} usage {number}"
            key = self._keys.setdefault(name, f"{self.call_name(info)} {number} {counts}")
            report = UsageReport(
                usage=usage,
                model=self._model,
                response_key=key,
                stop_reason=text_at(step, "reason") or text_at(step, "finish"),
                subagent=self._is_subagent,
            )
            yield name, Draft(report)

    def call_name(self, info: Record) -> str:
        """What a message's calls are known by, in every copy of it."""
        return f"opencode {time_of(info, 'created')}"

    def _said(self, role: Role, *blocks: ContentBlock, **fields: Any) -> Draft:
        return Draft(ConversationMessage(role, blocks, subagent=self._is_subagent, **fields))


class OpenCodeExport(OpenCode):
    """What `opencode export` prints, or `opencode session export` in OpenCode 2."""

    name = "opencode-export"
    layout = "document"
    harmless = (COPY,)

    @classmethod
    def recognises(cls, record: Record) -> bool:
        match record:
            case {"info": {"id": str(), "time": {"created": _}}, "messages": list()}:
                return True
        return False

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        return text_at(next(records, None), "info", "id")

    def parse(self, record: Record) -> Iterator[Draft]:
        if record.get("agent") == "kilo":
            self._facts = Facts("kilo")
        yield from self.session(required(record, "info", dict))
        yield from self.each(required(record, "messages", list), self._next_message)

    def _next_message(self, message: Record) -> list[Draft]:
        return self.message(as_first_form(message) if "type" in message else message, self._last_id)


def _error(error: object) -> ApiError:
    data = error.get("data") if isinstance(error, dict) else None
    status = whole_number(data.get("statusCode")) if isinstance(data, dict) else None
    kind = text_at(error, "name")
    return ApiError(text=text_at(data, "message") or kind or "API error", kind=kind, status=status)
