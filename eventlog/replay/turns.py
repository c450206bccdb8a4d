"""Arranging messages into the turns that an API accepts: each call followed by its result."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import count

import attrs

from eventlog.apis.base import Api, parse_arguments
from eventlog.apis.registry import ANTHROPIC
from eventlog.model.messages import (
    ContentBlock,
    ConversationMessage,
    OpaqueBlock,
    Role,
    TextBlock,
    ThinkingBlock,
    ToolResultBlock,
    ToolUseBlock,
)
from eventlog.replay.refusals import refused

NO_RESULT = "Error: this call was interrupted, and has no result."
NO_OPENING = "[The earlier part of this conversation is left out.]"
NO_OUTPUT = "[no output]"

_CALL_ID_LENGTH_MAX = {"anthropic": 128, "openai": 40}
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")


@attrs.define
class Turn:
    """One message of a request, and the logged messages that it is made of, by event id."""

    role: Role
    blocks: list[ContentBlock]
    sources: dict[str, ConversationMessage] = attrs.Factory(dict)

    def join(self, other: "Turn") -> None:
        self.blocks += other.blocks
        self.sources |= other.sources


@attrs.define(eq=False)
class _Exchange:
    """A turn, with the results of its calls."""

    turn: Turn
    results: list[Turn] = attrs.Factory(list)
    open_calls: list[str] = attrs.Factory(list)  # By their ids in the request.


class Arranger:
    """Arranges one conversation. `repairs` counts what had to change."""

    def __init__(self, api: Api) -> None:
        self.repairs: Counter[str] = Counter()
        self._api = api
        self._exchanges: list[_Exchange] = []
        self._response: tuple[ConversationMessage, _Exchange] | None = None  # The one that may have more lines.
        self._previous: ConversationMessage | None = None
        self._early_results: list[Turn] = []
        self._call_ids: set[str] = set()
        self._waiting: dict[str, list[tuple[_Exchange, str]]] = defaultdict(list)  # By a call's id in the log.

    def arrange(self, messages: Iterable[tuple[str, ConversationMessage]], limit: int | None = None) -> list[Turn]:
        for event_id, message in messages:
            self._add(event_id, message)
        self._end_turn()
        turns = [turn for exchange in self._exchanges for turn in self._turns_of(exchange)]
        if self._api is ANTHROPIC:
            turns = [turn for turn in turns if turn.role == "system"] + _alternating(turns)
        return self._opened(turns if limit is None else self._trimmed(turns, limit))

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
            self._add_response_line(message, Turn("assistant", said, sources))
        self._previous = message
        self._early_results += [Turn("tool", [result], dict(sources)) for result in results]
        self._place_results()
        if message.role != "assistant" and said:
            if message.role == "user" and not message.injected and not results:
                self._end_turn()
            self._exchanges.append(_Exchange(Turn("system" if message.role == "system" else "user", said, sources)))

    def _add_response_line(self, message: ConversationMessage, line: Turn) -> None:
        if not (self._response and is_more_of(self._response[0], message, self._previous)):
            self._exchanges.append(_Exchange(Turn("assistant", [])))
            self._response = (message, self._exchanges[-1])
        exchange = self._response[1]
        line.blocks = [self._call(b, exchange) if isinstance(b, ToolUseBlock) else b for b in line.blocks]
        exchange.turn.join(line)

    def _call(self, call: ToolUseBlock, exchange: _Exchange) -> ToolUseBlock:
        length_max = _CALL_ID_LENGTH_MAX[self._api.name]
        call_id = stem = _NOT_IN_A_NAME.sub("_", call.id)[:length_max] or "call"
        numbers = count(len(self._call_ids) + 1)
        while call_id in self._call_ids:
            suffix = f"_{next(numbers)}"
            call_id = stem[: length_max - len(suffix)] + suffix
        self._call_ids.add(call_id)
        exchange.open_calls.append(call_id)
        self._waiting[call.id].append((exchange, call_id))
        name = _NOT_IN_A_NAME.sub("_", call.name) or "unknown"
        if (call_id, name) != (call.id, call.name):
            self.repairs["renamed a call whose id or name the API would refuse"] += 1
        if self._api is ANTHROPIC and parse_arguments(call.input) is None:
            self.repairs["wrapped a tool input that is no JSON object"] += 1
        return ToolUseBlock(call_id, name, call.input)

    def _place_results(self) -> None:
        """A result can be logged just before its call, so one without a call waits until the next prompt."""
        self._early_results = [turn for turn in self._early_results if not self._place(turn)]

    def _place(self, turn: Turn) -> bool:
        result = turn.blocks[0]
        assert isinstance(result, ToolResultBlock)
        if not (waiting := self._waiting[result.tool_use_id]):
            return False
        # Where ids are reused, it answers the latest response, and the first such call in it.
        exchange, call_id = next(each for each in waiting if each[0] is waiting[-1][0])
        waiting.remove((exchange, call_id))
        exchange.open_calls.remove(call_id)
        (message,) = turn.sources.values()
        turn.blocks = [self._result(attrs.evolve(result, tool_use_id=call_id), message)]
        exchange.results.append(turn)
        self.repairs["moved a result up to its call"] += exchange is not self._exchanges[-1]
        return True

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

    def _end_turn(self) -> None:
        self.repairs["left out a result with no call"] += len(self._early_results)
        self._early_results, self._response = [], None

    def _is_accepted(self, block: ContentBlock, message: ConversationMessage) -> bool:
        if what := refused(self._api, block, message):
            self.repairs[f"left out {what}"] += 1
        return what is None

    def _turns_of(self, exchange: _Exchange) -> Iterator[Turn]:
        turn, results = exchange.turn, exchange.results
        while turn.blocks and _is_thinking(turn.blocks[-1]):
            self.repairs["left out thinking that no answer followed"] += 1
            turn.blocks.pop()
        if turn.blocks:
            yield turn
        for call_id in exchange.open_calls:
            self.repairs["supplied an error result for an unanswered call"] += 1
            results.append(Turn("tool", [ToolResultBlock(call_id, "", NO_RESULT, is_error=True)]))
        shown = Turn("user", [])
        for each in results:
            result = each.blocks[0]
            if self._api is not ANTHROPIC and isinstance(result, ToolResultBlock) and result.attachments:
                self.repairs["moved a result's attachments to a message after it"] += 1
                shown.join(Turn("user", list(result.attachments), each.sources))
                each.blocks = [attrs.evolve(result, attachments=())]
            yield each
        if shown.blocks:
            yield shown

    def _trimmed(self, turns: list[Turn], limit: int) -> list[Turn]:
        """The system messages and the last of the others, with room for an opening where one is needed."""
        others = [turn for turn in turns if turn.role != "system"]
        if len(others) <= limit - self._needs_opening(others):
            return turns
        kept = others[-limit:]
        while kept:
            kept[0].blocks = [block for block in kept[0].blocks if not isinstance(block, ToolResultBlock)]
            if kept[0].blocks and len(kept) + self._needs_opening(kept) <= limit:
                break
            del kept[0]
        self.repairs["trimmed an old message"] += len(others) - len(kept)
        places = set(map(id, kept))
        return [turn for turn in turns if turn.role == "system" or id(turn) in places] + self._opening(not kept)

    def _needs_opening(self, turns: list[Turn]) -> bool:
        return self._api is ANTHROPIC and bool(turns) and turns[0].role == "assistant"

    def _opened(self, turns: list[Turn]) -> list[Turn]:
        start = sum(turn.role == "system" for turn in turns)
        return turns[:start] + self._opening(self._needs_opening(turns[start:])) + turns[start:]

    def _opening(self, is_needed: bool) -> list[Turn]:
        self.repairs["supplied an opening user message"] += is_needed
        return [Turn("user", [TextBlock(NO_OPENING)])] if is_needed else []


def is_more_of(response: ConversationMessage, line: ConversationMessage, previous: ConversationMessage | None) -> bool:
    """Whether a line belongs to an earlier response: by its id, or else as the next item of the model's."""
    if key := _response_of(line):
        return key == _response_of(response)
    return line.usage_elsewhere and previous is not None and previous.role == "assistant"


def _response_of(message: ConversationMessage) -> object:
    return message.response_key or (message.response_id and (message.response_id, message.request_id))


def _is_thinking(block: ContentBlock) -> bool:
    return isinstance(block, ThinkingBlock) or (isinstance(block, OpaqueBlock) and block.kind == "redacted_thinking")


def _alternating(turns: list[Turn]) -> list[Turn]:
    """The user's turns and the model's, with those that follow one of the same side joined to it."""
    joined: list[Turn] = []
    for turn in turns:
        if turn.role == "system":
            continue
        if joined and (joined[-1].role == "assistant") == (turn.role == "assistant"):
            joined[-1].join(turn)
        else:
            joined.append(turn)
    return joined
