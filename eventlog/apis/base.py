"""The interface of a model API: how its requests, responses and streams become messages, and back again."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import attrs

from eventlog.errors import BadInput
from eventlog.model.fields import Record, text_at
from eventlog.model.jsontext import parse_json
from eventlog.model.messages import ContentBlock, ConversationMessage, OpaqueBlock, Role, ThinkingBlock
from eventlog.model.payloads import UsageReport

# Some streams end with this in place of an event.
END_MARK = "[DONE]"


class Assembler:
    """Builds, from the events of a stream, the body that the response would have had unstreamed."""

    def __init__(self) -> None:
        self.body: Record = {}
        self.has_ended = False

    def add(self, event: Record) -> None:
        raise NotImplementedError

    def is_error(self, event: Record) -> bool:
        return bool(event.get("error"))

    def finished_body(self) -> Record:
        return self.body

    @property
    def is_whole(self) -> bool:
        """Whether the model has said all it had to say."""
        return self.has_ended


class Api:
    """A model API. A "form" is one message as the API writes it, and "settings" are the rest of a request.

    A message's `native` names its API and keeps the keys that its blocks can't give back: those of the message under
    "message", and those of the response around it under "response".
    """

    name: ClassVar[str]
    path: ClassVar[re.Pattern[str]]  # Found in the URL path of a model call.
    assembler: ClassVar[type[Assembler]]
    model_names: ClassVar[re.Pattern[str]]  # Matches the models that the API is likely to serve.
    messages_key: ClassVar[str] = "messages"
    system_key: ClassVar[str] = "system"
    # These choose how a request or its answer is delivered, and not what it says.
    delivery_settings: ClassVar[tuple[str, ...]] = ("stream", "stream_options")
    # A request that continues an earlier response has these settings of that response's request.
    inherited_settings: ClassVar[tuple[str, ...]] = ()
    # Set where agents write this response header into their transcripts, as part of a call's identity.
    request_id_header: ClassVar[str | None] = None

    # What the API demands of a conversation. `to_request` repairs a session to fit.
    default_settings: ClassVar[Record] = {}
    # The user speaks first, the two sides take turns, and the system prompt is a setting.
    alternates: ClassVar[bool] = False
    call_id_length_max: ClassVar[int | None]  # None where a result names its tool, and calls need no ids.
    needs_object_input: ClassVar[bool] = False
    takes_attachments_in_results: ClassVar[bool] = False

    # Requests

    def is_called(self, path: str, content: bytes) -> bool:
        """Whether this is a call of the API. A tool's server can have a path such as /messages too."""
        return bool(self.path.search(path))

    def parse_request(self, content: bytes) -> Record:
        try:
            body = json.loads(content)  # Unlike parse_json it checks no limits, which writing a message does anyway.
        except (ValueError, RecursionError):
            body = parse_json(content)
        if not isinstance(body, dict):
            raise BadInput("the request is not a JSON object")
        return body

    def split_request(self, url: str, body: Record) -> tuple[Record, list[Any]]:
        """A request's settings and its forms."""
        forms = body.get(self.messages_key, [])
        return without(body, self.messages_key), forms if type(forms) is list else [forms]

    def join_request(self, settings: Record, forms: list[Record]) -> Record:
        return settings | {self.messages_key: forms}

    def continued_response(self, settings: Record) -> str | None:
        """The id of the response that a request goes on from, where the server keeps the conversation."""
        return None

    def conversation(self, settings: Record) -> str | None:
        """The id of a conversation that the server keeps, and whose last response a request goes on from."""
        return None

    def forces_a_tool(self, settings: Record) -> bool:
        """Whether the model must call one tool and no other, which is how programs ask for structured output."""
        choice, tools = settings.get("tool_choice"), settings.get("tools")
        is_named = text_at(choice, "name") or text_at(choice, "function", "name")
        return bool(is_named) or (choice in ("required", {"type": "any"}) and len(listed(tools)) == 1)

    def read_message(self, form: Record) -> ConversationMessage:
        return self._read_exactly(self.tidy(form))

    def write_message(self, message: ConversationMessage) -> Record:
        return self.write_blocks(message) | self.native(message, "message")

    def read_blocks(self, form: Record) -> tuple[Role, tuple[ContentBlock, ...]]:
        raise NotImplementedError

    def write_blocks(self, message: ConversationMessage) -> Record:
        raise NotImplementedError

    def tidy(self, form: Record) -> Record:
        """A form from a request, spelt the way that `write_blocks` spells the same thing."""
        return without_nulls(form)

    # Responses

    def read_response(self, body: Any) -> ConversationMessage:
        raise NotImplementedError

    def extra_calls(self, answer: ConversationMessage) -> Sequence[UsageReport]:
        """The model calls that the server made on the way to an answer, and that the answer's usage leaves out."""
        return ()

    def write_response(self, message: ConversationMessage, settings: Record) -> Any:
        raise NotImplementedError

    def write_stream(self, response: Record, settings: Record, *, is_whole: bool) -> Iterator[Record | str]:
        """The events that stream a response body. Unless `is_whole`, they stop before its end."""
        raise NotImplementedError

    def write_event(self, event: Record | str) -> bytes:
        name = text_at(event, "type")  # An error's comes from the server, and may not fit on a line.
        data = event if isinstance(event, str) else json.dumps(event)
        return ((f"event: {name}\n" if name and name.isprintable() else "") + f"data: {data}\n\n").encode()

    # Repairs

    def takes_back(self, block: ThinkingBlock | OpaqueBlock, message: ConversationMessage) -> bool:
        """Whether a request may hold this block of this message."""
        raise NotImplementedError

    def why_no_thinking(self) -> str:
        return "thinking, which the API doesn't take"

    def repair(self, messages: list[ConversationMessage], repairs: Counter[str]) -> None:
        """Make any changes that only this API needs to the messages of a request, and count them."""

    def write_for_request(self, message: ConversationMessage, originals: Sequence[ConversationMessage]) -> Record:
        """If the message needed no repair, `originals` are the logged ones that it is made of.

        It then goes back in its own form, with such things as citations.
        """
        own = self.native(originals[0], "message") if len(originals) == 1 and message.role != "tool" else {}
        kept = {key: _for_a_request(own[key]) for key in _REQUEST_KEYS if own.get(key) and _fits(own[key])}
        return self.write_blocks(message) | kept

    def read_system(self, settings: Record) -> Any:
        """The system prompt among the settings, as a string or a list of text blocks."""
        prompt = settings.get(self.system_key)
        return prompt if isinstance(prompt, str) else text_blocks(prompt)

    def with_system(self, settings: Record, prompt: Any) -> Record:
        """The settings with more of a system prompt. Only an API that `alternates` needs this."""
        raise NotImplementedError

    def read_tools(self, tools: list[Any]) -> list[Record | None]:
        """Each tool's `name`, `description` and `parameters`, or None for one that the server runs."""
        raise NotImplementedError

    def write_tools(self, functions: list[Record]) -> list[Record]:
        raise NotImplementedError

    # For the APIs' own use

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


# The keys of a message's own form that a request may hold. A response has others too.
_REQUEST_KEYS = ("role", "name", "content", "parts", "tool_calls", "function_call")
_NOT_IN_A_REQUEST = ("index", "parsed_output", "parsed_arguments")


def _fits(value: Any) -> bool:
    """A tool input that was cut short is still text in its own form."""
    parts = [part for part in value if isinstance(part, dict)] if isinstance(value, list) else []
    return not any(isinstance(part.get("input"), str) for part in parts)


def _for_a_request(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    parts = [without(tidy_part(part), *_NOT_IN_A_REQUEST) for part in listed(value)]
    return [
        part | {"function": without(call, *_NOT_IN_A_REQUEST)}
        if isinstance(call := part.get("function"), dict)
        else part
        for part in parts
    ]


def function_of(tool: Any, schema_key: str = "parameters") -> Record | None:
    if not text_at(tool, "name"):
        return None
    described = {"name": tool["name"], "description": tool.get("description"), "parameters": tool.get(schema_key)}
    return without_nulls(described)


def listed(value: Any) -> list[Record]:
    """The objects in a value that ought to be a list of them. The log keeps what the API would have refused, too."""
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def text_blocks(parts: Any) -> list[Record]:
    return [{"type": "text", "text": text} for part in listed(parts) if (text := text_at(part, "text"))]


def without(form: Record, *keys: str) -> Record:
    return {key: value for key, value in form.items() if key not in keys}


def without_nulls(form: Record) -> Record:
    return {key: value for key, value in form.items() if value is not None}


def tidy_part(part: Record) -> Record:
    """Cache marks move from one request to the next, and say nothing about the conversation."""
    return without(without_nulls(part), "cache_control")


def parse_arguments(text: str) -> Record | None:
    """A tool call's input as an object, if it is one."""
    try:
        value = json.loads(text.strip() or "{}", parse_constant=int)  # int refuses NaN, as the APIs do.
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def as_object(text: str) -> Record:
    """A tool call's input, for an API that takes only objects."""
    arguments = parse_arguments(text)
    return {"input": text} if arguments is None else arguments
