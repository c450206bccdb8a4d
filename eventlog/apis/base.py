"""What a model API is to the log: its requests, responses and streams, to messages and back."""

import json
from collections.abc import Iterator
from typing import Any, ClassVar, Literal

import attrs

from eventlog.model.fields import Record, text_at
from eventlog.model.messages import ContentBlock, ConversationMessage, OpaqueBlock, Role

ApiName = Literal["anthropic", "openai"]


class Assembler:
    """Builds, from the events of a stream, the body that the response would have had unstreamed."""

    def __init__(self) -> None:
        self.body: Record = {}
        self.has_ended = False

    def add(self, event: Record) -> None:
        raise NotImplementedError

    def finished_body(self) -> Record:
        return self.body

    @property
    def is_whole(self) -> bool:
        """Whether the model has said all it had to say."""
        raise NotImplementedError


class Api:
    """A message's `native` names its API, and holds the keys that its blocks can't give back.

    Those of the message are under "message", and those of the response around it under "response".
    """

    name: ClassVar[ApiName]
    path: ClassVar[str]  # How the URL of a model call ends.
    assembler: ClassVar[type[Assembler]]

    def read_blocks(self, form: Record) -> tuple[Role, tuple[ContentBlock, ...]]:
        raise NotImplementedError

    def write_blocks(self, message: ConversationMessage) -> Record:
        raise NotImplementedError

    def tidy(self, form: Record) -> Record:
        """A message of a request, spelt the way `write_blocks` spells the same thing."""
        raise NotImplementedError

    def read_response(self, body: Record) -> ConversationMessage:
        raise NotImplementedError

    def write_response(self, message: ConversationMessage) -> Record:
        raise NotImplementedError

    def write_stream(self, response: Record, request: Record, *, is_whole: bool) -> Iterator[bytes]:
        """A response body as the server-sent events that answer a request."""
        raise NotImplementedError

    def read_message(self, form: Record) -> ConversationMessage:
        """A message of a request."""
        return self._read_exactly(self.tidy(form))

    def write_message(self, message: ConversationMessage) -> Record:
        return self.write_blocks(message) | self.native(message, "message")

    def wrote(self, message: ConversationMessage) -> bool:
        return (message.native or {}).get("api") == self.name

    def native(self, message: ConversationMessage, part: str) -> Record:
        return dict(message.native.get(part, {})) if message.native and self.wrote(message) else {}

    def _read_exactly(self, form: Record, **native: Any) -> ConversationMessage:
        message = ConversationMessage(*self.read_blocks(form))
        written = self.write_blocks(message)
        if rest := {key: value for key, value in form.items() if key not in written or written[key] != value}:
            native["message"] = rest
        if native or any(isinstance(block, OpaqueBlock) for block in message.blocks):
            return attrs.evolve(message, native={"api": self.name, **native})
        return message


def without_nulls(form: Record) -> Record:
    return {key: value for key, value in form.items() if value is not None}


def tidy_part(part: Record) -> Record:
    """Cache marks move from one request to the next, and say nothing about the conversation."""
    return {key: value for key, value in part.items() if value is not None and key != "cache_control"}


def parse_arguments(text: str) -> Record | None:
    """A tool call's input as an object, if it is one."""
    try:
        value = json.loads(text.strip() or "{}", parse_constant=int)  # int refuses NaN, as the APIs do.
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def error_text(body: object) -> str | None:
    """What an error body says, in either API's form."""
    return text_at(body, "error", "message") or text_at(body, "error") or text_at(body, "message")


def server_sent_event(data: Record, name: str | None = None) -> bytes:
    return (f"event: {name}\n" if name else "").encode() + f"data: {json.dumps(data)}\n\n".encode()
