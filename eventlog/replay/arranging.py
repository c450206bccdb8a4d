"""Arranging logged messages into those of a request that an API accepts, with each call followed by its result.

The request has the messages since the last compaction, without those that were taken back. The lines of one response
are joined, and results come right after their calls. For Anthropic and Gemini, neighbouring messages of one side are
joined, and system messages move to the system prompt. A Gemini call that has no thought signature gets the placeholder
that the API accepts for one. `repairs` counts every other difference, in words meant for people:

What each thing in the session becomes:
- A call with no result: an error result is supplied.
- A pruned message: left out. It is an error if no other message remains.
- A result with no call, also after `limit` trimmed the call: left out.
- A result after a later message: moved up to its call.
- A call id that is reused, too long or has odd characters: renamed, with its result.
- Half a character (a lone surrogate): U+FFFD.
- Empty text, a notice from the agent itself, a block that the API doesn't take: left out.
- Thinking that is unsigned, that no answer followed, or that another API wrote: left out.
- For Anthropic and Gemini, a first message from the assistant: a short user message goes before it.
- For Anthropic and Gemini, a tool input that is no JSON object: wrapped as `{"input": …}`.
- For Anthropic, white space at the end of a final answer: removed.
- For Anthropic, a server tool's result with no call: left out.
- For Chat Completions and Gemini, an image in a result: moved to a user message after the results.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple

import attrs

from eventlog.apis.base import Api, parse_arguments, without_nulls
from eventlog.model.messages import (
    ContentBlock,
    ConversationMessage,
    ImageBlock,
    OpaqueBlock,
    Role,
    TextBlock,
    ThinkingBlock,
    ToolResultBlock,
    ToolUseBlock,
)
from projections.conversation import Pairer
from projections.usage import call_key

NO_RESULT = "Error: this call was interrupted, and has no result."
NO_OPENING = "[The earlier part of this conversation is left out.]"
NO_OUTPUT = "[no output]"

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")


@attrs.define
class RequestPart:
    """One message of a request, and the logged messages that it is made of, by event id."""

    role: Role
    blocks: list[ContentBlock]
    sources: dict[str, ConversationMessage] = attrs.Factory(dict)

    def join(self, other: "RequestPart") -> None:
        self.blocks += other.blocks
        self.sources |= other.sources


@attrs.define(eq=False)
class _Group:
    """One message of a request, with the results of its calls."""

    part: RequestPart
    results: list[RequestPart] = attrs.Factory(list)
    open_calls: list[str] = attrs.Factory(list)  # By their ids in the request.


class _Call(NamedTuple):
    group: _Group
    id: str  # In the request.


class Arranger:
    """Arranges one conversation. `repairs` counts what had to change."""

    def __init__(self, api: Api) -> None:
        self.repairs: Counter[str] = Counter()
        self._api = api
        self._groups: list[_Group] = []
        self._response: tuple[ConversationMessage, _Group] | None = None  # The one that may have more lines.
        self._previous: ConversationMessage | None = None
        self._pairer: Pairer[Any] = Pairer()  # Of a _Call and the RequestPart that holds its result.
        self._results_with_no_call = 0
        self._call_ids: set[str] = set()

    def arrange(
        self, messages: Iterable[tuple[str, ConversationMessage]], limit: int | None = None
    ) -> list[RequestPart]:
        for event_id, message in messages:
            self._add(event_id, message)
        self.repairs["left out a result with no call"] += self._results_with_no_call
        parts = [part for group in self._groups for part in self._parts_of(group)]
        if self._api.alternates:
            parts = [part for part in parts if part.role == "system"] + _alternating(parts)
        return self._opened(parts if limit is None else self._trimmed(parts, limit))

    def _add(self, event_id: str, message: ConversationMessage) -> None:
        sources = {event_id: message}
        if message.role == "assistant" and message.injected and all(type(b) is TextBlock for b in message.blocks):
            self.repairs["left out a notice that no model wrote"] += 1
            return
        if not message.blocks:
            self.repairs["left out an empty message"] += 1
        results = [block for block in message.blocks if isinstance(block, ToolResultBlock)]
        said = [b for b in message.blocks if not isinstance(b, ToolResultBlock) and self._is_accepted(b, message)]
        if message.role == "assistant":
            self._add_response_line(message, RequestPart("assistant", said, sources))
        self._previous = message
        for result in results:
            self._results_with_no_call += 1
            part = RequestPart("tool", [result], dict(sources))
            if call := self._pairer.add_result(result.tool_use_id, part):
                self._answer(call, part)
        if message.role != "assistant" and said:
            if message.role == "user" and not message.injected and not results:
                self._pairer.begin_turn()
                self._response = None
            self._groups.append(_Group(RequestPart("system" if message.role == "system" else "user", said, sources)))

    def _add_response_line(self, message: ConversationMessage, line: RequestPart) -> None:
        if not (self._response and is_more_of(self._response[0], message, self._previous)):
            self._groups.append(_Group(RequestPart("assistant", [])))
            self._response = (message, self._groups[-1])
        group = self._response[1]
        line.blocks = [self._call(b, group) if isinstance(b, ToolUseBlock) else b for b in line.blocks]
        group.part.join(line)

    def _call(self, call: ToolUseBlock, group: _Group) -> ToolUseBlock:
        name = _NOT_IN_A_NAME.sub("_", call.name) or "unknown"
        length_max = self._api.call_id_length_max
        call_id = self._unused_id(call.id, length_max) if length_max else name
        group.open_calls.append(call_id)
        if name != call.name or (length_max and call_id != call.id):
            self.repairs["renamed a call whose id or name the API would refuse"] += 1
        if self._api.needs_object_input and parse_arguments(call.input) is None:
            self.repairs["wrapped a tool input that is no JSON object"] += 1
        if early_result := self._pairer.add_call(call.id, _Call(group, call_id)):
            self._answer(_Call(group, call_id), early_result)
        return ToolUseBlock(call_id, name, call.input)

    def _unused_id(self, wanted: str, length_max: int) -> str:
        call_id = stem = _NOT_IN_A_NAME.sub("_", wanted)[:length_max] or "call"
        numbers = count(len(self._call_ids) + 1)
        while call_id in self._call_ids:
            suffix = f"_{next(numbers)}"
            call_id = stem[: length_max - len(suffix)] + suffix
        self._call_ids.add(call_id)
        return call_id

    def _answer(self, call: _Call, part: RequestPart) -> None:
        (result,), (message,) = part.blocks, part.sources.values()
        assert isinstance(result, ToolResultBlock)
        part.blocks = [self._result(attrs.evolve(result, tool_use_id=call.id), message)]
        call.group.open_calls.remove(call.id)
        call.group.results.append(part)
        self._results_with_no_call -= 1
        self.repairs["moved a result up to its call"] += call.group is not self._groups[-1]

    def _result(self, result: ToolResultBlock, message: ConversationMessage) -> ToolResultBlock:
        output, attachments = [result.output] if result.output.strip() else [], []
        for block in result.attachments:
            if isinstance(block, OpaqueBlock) and block.kind == "tool_reference" and not self._api.wrote(message):
                # The API refuses one whose tool the request doesn't define.
                self.repairs["wrote a tool reference as text"] += 1
                output.append(f"[tool: {block.value.get('tool_name')}]")
            elif self._is_accepted(block, message):
                attachments.append(block)
        if result.is_error and not output and not attachments:
            self.repairs["gave an empty error result a text"] += 1
            output = [NO_OUTPUT]
        return attrs.evolve(result, output="\n".join(output), attachments=tuple(attachments))

    def _is_accepted(self, block: ContentBlock, message: ConversationMessage) -> bool:
        if what := _refused(self._api, block, message):
            self.repairs[f"left out {what}"] += 1
        return what is None

    def _parts_of(self, group: _Group) -> Iterator[RequestPart]:
        part, results = group.part, group.results
        while part.blocks and _is_thinking(part.blocks[-1]):
            self.repairs["left out thinking that no answer followed"] += 1
            part.blocks.pop()
        if part.blocks:
            yield part
        for call_id in group.open_calls:
            self.repairs["supplied an error result for an unanswered call"] += 1
            results.append(RequestPart("tool", [ToolResultBlock(call_id, "", NO_RESULT, is_error=True)]))
        shown = RequestPart("user", [])
        for each in results:
            result = each.blocks[0]
            assert isinstance(result, ToolResultBlock)
            if result.attachments and not self._api.takes_attachments_in_results:
                self.repairs["moved a result's attachments to a message after it"] += 1
                shown.join(RequestPart("user", list(result.attachments), each.sources))
                each.blocks = [attrs.evolve(result, attachments=())]
            yield each
        if shown.blocks:
            yield shown

    def _trimmed(self, parts: list[RequestPart], limit: int) -> list[RequestPart]:
        """The system messages and the last of the others, with room for an opening where one is needed."""
        others = [part for part in parts if part.role != "system"]
        if len(others) <= limit - self._needs_opening(others):
            return parts
        kept = others[-limit:]
        while kept:
            kept[0].blocks = [block for block in kept[0].blocks if not isinstance(block, ToolResultBlock)]
            if kept[0].blocks and len(kept) + self._needs_opening(kept) <= limit:
                break
            del kept[0]
        self.repairs["trimmed an old message"] += len(others) - len(kept)
        kept_ids = set(map(id, kept))
        return [part for part in parts if part.role == "system" or id(part) in kept_ids] + self._opening(not kept)

    def _needs_opening(self, parts: list[RequestPart]) -> bool:
        return self._api.alternates and bool(parts) and parts[0].role == "assistant"

    def _opened(self, parts: list[RequestPart]) -> list[RequestPart]:
        start = sum(part.role == "system" for part in parts)
        return parts[:start] + self._opening(self._needs_opening(parts[start:])) + parts[start:]

    def _opening(self, is_needed: bool) -> list[RequestPart]:
        self.repairs["supplied an opening user message"] += is_needed
        return [RequestPart("user", [TextBlock(NO_OPENING)])] if is_needed else []


def _refused(api: Api, block: ContentBlock, message: ConversationMessage) -> str | None:
    """What the block is, in a few words, if the API would refuse it in this message."""
    is_response = message.role == "assistant"
    match block:
        case TextBlock() if not block.text.strip():
            return "an empty text block"
        case ThinkingBlock() if not (is_response and api.takes_back(block, message)):
            return api.why_no_thinking()
        case ToolUseBlock() if not is_response:
            return "a call that no model made"
        case ImageBlock():
            is_readable = block.url if block.data is None else block.data and block.media_type in _IMAGE_TYPES
            return None if is_readable and message.role in ("user", "tool") else "an image that the API doesn't take"
        case OpaqueBlock() if not api.takes_back(block, message):
            return f"a block of the kind {block.kind!r:.40}"
    return None


def is_more_of(response: ConversationMessage, line: ConversationMessage, previous: ConversationMessage | None) -> bool:
    """Whether a line belongs to an earlier response: by its id, or else as the next item of the model's."""
    if line.response_key or line.response_id:
        return _call_of(line) == _call_of(response)
    return line.usage_elsewhere and previous is not None and previous.role == "assistant"


def _call_of(message: ConversationMessage) -> str:
    ids = {name: getattr(message, name) for name in ("response_key", "response_id", "request_id")}
    return call_key("", without_nulls(ids))


def _is_thinking(block: ContentBlock) -> bool:
    return isinstance(block, ThinkingBlock) or (isinstance(block, OpaqueBlock) and block.kind == "redacted_thinking")


def _alternating(parts: list[RequestPart]) -> list[RequestPart]:
    """The user's messages and the model's, with those that follow one of the same side joined to it."""
    joined: list[RequestPart] = []
    for part in parts:
        if part.role == "system":
            continue
        if joined and (joined[-1].role == "assistant") == (part.role == "assistant"):
            joined[-1].join(part)
        else:
            joined.append(part)
    return joined
