"""A session, rebuilt from its events."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from eventlog.model.codec import decode
from eventlog.model.event import Event
from eventlog.model.messages import ConversationMessage, ToolResultBlock, ToolUseBlock
from eventlog.model.payloads import Compaction, Payload
from projections.conversation import Pairer, is_prompt, standing
from projections.sessions import SessionSummary

_IS_LATE = attrgetter("late")


class LoggedMessage(NamedTuple):
    event: Event
    message: ConversationMessage


class Session:
    """A session as it stood at one version. A fork begins with the history that it shares."""

    events: tuple[Event, ...]

    def __init__(
        self, summary: SessionSummary, version: int, events: Sequence[Event], copies: Collection[str] = ()
    ) -> None:
        self.session_id = summary.session_id
        self.parent_session_id = summary.parent_session_id
        self.title = summary.title
        self.status = summary.status
        self.version = version
        self.copies = copies  # The ids of its events that count in another session.
        self.events = tuple(events)

    @cached_property
    def messages(self) -> tuple[ConversationMessage, ...]:
        """Every message, with those that were later retracted or compacted away."""
        messages = tuple([payload for payload in self._payloads if type(payload) is ConversationMessage])
        return tuple(message for _, message in self.logged_messages()) if any(map(_IS_LATE, messages)) else messages

    def logged_messages(self) -> Sequence[LoggedMessage]:
        """`messages`, each with its event."""
        pairs = self.with_payloads()
        return _in_reading_order([LoggedMessage(event, it) for event, it in pairs if type(it) is ConversationMessage])

    @cached_property
    def live(self) -> tuple[LoggedMessage, ...]:
        """The messages that the model would see next: the live branch, from the last compaction."""
        return live_messages(self.with_payloads())

    def with_payloads(self) -> Iterator[tuple[Event, Payload | None]]:
        """Each event with its payload, which is decoded only once."""
        return zip(self.events, self._payloads, strict=True)

    @cached_property
    def _payloads(self) -> list[Payload | None]:
        return [decode(event.type, event.data) for event in self.events]

    def __repr__(self) -> str:
        return f"<Session {self.session_id!r} at version {self.version}: {self.status}>"


def live_messages(history: Iterable[tuple[Event, Payload | None]]) -> tuple[LoggedMessage, ...]:
    """The messages that still stand at the end of a history. A compaction's summary is one of them."""
    events, payloads = {}, {}
    for event, payload in history:
        events[event.event_id], payloads[event.event_id] = event, payload
    live = reversed(list(standing(reversed(events.values()), events.get)))
    return tuple(_in_reading_order([LoggedMessage(event, _as_message(payloads[event.event_id])) for event in live]))


def _as_message(payload: Payload | None) -> ConversationMessage:
    if isinstance(payload, Compaction):
        return ConversationMessage.user_text(payload.summary or "")
    assert isinstance(payload, ConversationMessage)
    return payload


def _in_reading_order(logged: Sequence[LoggedMessage]) -> Sequence[LoggedMessage]:
    """Log order, except that a result which its agent saved late goes right after its call."""
    if not any(message.late for _, message in logged):
        return logged
    order = list(range(len(logged)))
    pairer: Pairer[int] = Pairer()
    for index, (event, message) in enumerate(logged):
        if is_prompt(event):
            pairer.begin_turn()
        for block in message.blocks:
            if isinstance(block, ToolUseBlock):
                pairer.add_call(block.id, index)
            elif isinstance(block, ToolResultBlock):
                call = pairer.add_result(block.tool_use_id, index)
                order[index] = call if message.late and call is not None else index
    return [logged[index] for index in sorted(range(len(logged)), key=order.__getitem__)]
