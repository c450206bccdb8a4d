"""Anthropic's threads: the server holds the conversation, and a request sends only what follows an earlier answer."""

from collections.abc import Sequence

import attrs

from eventlog.model.event import Event
from eventlog.model.fields import text_at
from eventlog.model.messages import ConversationMessage
from eventlog.model.payloads import Payload, RequestSettings
from eventlog.replay.asked import Asked
from eventlog.session import live_messages

# As the request that began the thread gave them.
_HELD_SETTINGS = ("system", "tools", "thread")


def continued_response(asked: Asked) -> str | None:
    return text_at(asked.settings.settings, "thread", "previous_message_id")


def in_full(asked: Asked, history: Sequence[tuple[Event, Payload | None]]) -> Asked:
    """The request with all that the server holds for it, if the history has the answer that it continues."""
    if not (response_id := continued_response(asked)):
        return asked
    place, settings, held = None, {}, {}
    for number, (_, payload) in enumerate(history):
        if isinstance(payload, RequestSettings):
            settings = payload.settings
        elif isinstance(payload, ConversationMessage) and payload.response_id == response_id:
            place, held = number, {key: settings[key] for key in _HELD_SETTINGS if key in settings}
    if place is None:
        return asked
    earlier = [message for _, message in live_messages(history[: place + 1])]
    return Asked(attrs.evolve(asked.settings, settings=asked.settings.settings | held), earlier + asked.messages)
