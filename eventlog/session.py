"""A session, rebuilt from its events."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from eventlog.model.codec import decode_all
from eventlog.model.event import Event
from eventlog.model.messages import ConversationMessage, ToolResultBlock, ToolUseBlock
from eventlog.model.payloads import Compaction, Payload, Repeat, Retraction
from projections.sessions import SessionSummary

_TYPE_AND_DATA = itemgetter(Event._fields.index("type"), Event._fields.index("data"))


class LoggedMessage(NamedTuple):
    event: Event
    message: ConversationMessage


class Session:
    """A session as it stood at one version. A fork begins with the history that it shares."""

    def __init__(self, summary: SessionSummary, version: int, rows: Sequence[tuple[Any, ...]]) -> None:
        self.session_id = summary.session_id
        self.parent_session_id = summary.parent_session_id
        self.title = summary.title
        self.status = summary.status
        self.version = version
        self._rows = rows

    @cached_property
    def events(self) -> tuple[Event, ...]:
        return tuple(map(Event._make, self._rows))

    @cached_property
    def messages(self) -> tuple[ConversationMessage, ...]:
        """Every message, with those that were later retracted or compacted away."""
        messages = [payload for payload in self._payloads if type(payload) is ConversationMessage]
        return tuple(map(messages.__getitem__, _reading_order(messages)))

    @cached_property
    def live(self) -> tuple[LoggedMessage, ...]:
        """The messages that the model would see next: the live branch, from the last compaction."""
        return live_messages(self.with_payloads())

    def with_payloads(self) -> Iterator[tuple[Event, Payload | None]]:
        """Each event with its payload, which is decoded only once."""
        return zip(self.events, self._payloads, strict=True)

    @cached_property
    def _payloads(self) -> list[Payload | None]:
        return decode_all(map(_TYPE_AND_DATA, self._rows))

    def __repr__(self) -> str:
        return f"<Session {self.session_id!r} at version {self.version}: {self.status}>"


def live_messages(history: Iterable[tuple[Event, Payload | None]]) -> tuple[LoggedMessage, ...]:
    every: dict[str, LoggedMessage] = {}
    live: dict[str, LoggedMessage] = {}
    for event, payload in history:
        if isinstance(payload, ConversationMessage):
            every[event.event_id] = live[event.event_id] = LoggedMessage(event, payload)
        elif isinstance(payload, Compaction):
            live.clear()
            if payload.summary:
                summary = ConversationMessage.user_text(payload.summary)
                every[event.event_id] = live[event.event_id] = LoggedMessage(event, summary)
        elif isinstance(payload, Retraction | Repeat):
            for event_id in payload.event_ids:
                live.pop(event_id, None)
                if isinstance(payload, Repeat) and event_id in every:
                    live[event_id] = every[event_id]
    logged = list(live.values())
    return tuple(logged[index] for index in _reading_order([message for _, message in logged]))


def _reading_order(messages: Sequence[ConversationMessage]) -> Sequence[int]:
    """Log order, except that a result which its agent saved late goes right after its call."""
    if not any(map(attrgetter("late"), messages)):
        return range(len(messages))
    places = list(range(len(messages)))
    open_calls: dict[str, deque[int]] = defaultdict(deque)
    for index, message in enumerate(messages):
        if message.role == "user":
            open_calls.clear()
        for block in message.blocks:
            if isinstance(block, ToolUseBlock):
                open_calls[block.id].append(index)
            elif isinstance(block, ToolResultBlock) and (calls := open_calls[block.tool_use_id]):
                call = calls.popleft()
                places[index] = call if message.late else index
    return sorted(range(len(messages)), key=places.__getitem__)
