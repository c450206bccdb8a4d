"""What a request asks, in a form that can be compared and shown."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from eventlog.apis.base import Api, parse_arguments
from eventlog.apis.registry import masked_settings
from eventlog.errors import BadInput
from eventlog.model.event import Event
from eventlog.model.fields import Record, text_at
from eventlog.model.jsontext import parse_json
from eventlog.model.messages import (
    ContentBlock,
    ConversationMessage,
    OpaqueBlock,
    TextBlock,
    ThinkingBlock,
    ToolResultBlock,
    ToolUseBlock,
)
from eventlog.model.payloads import Payload, RequestSettings
from eventlog.session import live_messages

_DIGEST_SHOWN = 12


class Asked(NamedTuple):
    api: Api
    settings: RequestSettings
    messages: list[ConversationMessage]

    @property
    def continued_response(self) -> str | None:
        return self.api.continued_response(self.settings.settings)


def read_request(api: Api, url: str, content: bytes) -> Asked:
    body = parse_json(content)
    if not isinstance(body, dict):
        raise BadInput("the request is not a JSON object")
    settings, forms = api.split_request(url, body)
    return Asked(api, masked_settings(api, settings), [_read(api, form) for form in forms])


def in_full(asked: Asked, history: Sequence[tuple[Event, Payload | None]]) -> Asked:
    """A request that continues an earlier response, with the conversation up to that response put before it."""
    if not (response_id := asked.continued_response):
        return asked
    end, settings, inherited = None, {}, {}
    for number, (_, payload) in enumerate(history, 1):
        if isinstance(payload, RequestSettings):
            settings = payload.settings
        elif isinstance(payload, ConversationMessage) and payload.response_id == response_id:
            end, inherited = number, {key: settings[key] for key in asked.api.inherited_settings if key in settings}
    if end is None:
        return asked
    earlier = [message for _, message in live_messages(history[:end])]
    whole = RequestSettings(asked.api.name, asked.settings.settings | inherited)
    return Asked(asked.api, whole, earlier + asked.messages)


def _read(api: Api, form: Any) -> ConversationMessage:
    """It is for the API to refuse a malformed message, and for the log to keep it."""
    try:
        if isinstance(form, dict):
            return api.read_message(form)
    except (TypeError, ValueError):
        pass
    return ConversationMessage("user", (OpaqueBlock("malformed", {"message": form}),))


def spelt_out(message: ConversationMessage) -> Iterator[tuple[str, str]]:
    """All that a message says to a model, as labelled texts, however the caller's code wrote it."""
    name = text_at(message.native, "message", "name") if message.role != "tool" else None
    speaker = message.role if name is None else f"{message.role} {name}"
    for block in message.blocks:
        yield from _spelt_out(speaker, block)


def _spelt_out(speaker: str, block: ContentBlock) -> Iterator[tuple[str, str]]:
    match block:
        case TextBlock():
            if block.text:
                yield speaker, block.text
        case ThinkingBlock():
            yield f"{speaker} thinks", f"{block.thinking}\nsignature {_short(block.signature or '')}"
        case ToolUseBlock():
            yield f"call {block.id}", f"{block.name} {same_arguments(block.input)}"
        case ToolResultBlock():
            label = f"{'error' if block.is_error else 'result'} {block.tool_use_id}"
            yield label, block.output
            for attachment in block.attachments:
                yield from _spelt_out(label, attachment)
        case OpaqueBlock():
            yield speaker, f"[{block.kind} {_short(_without_blanks(block.value))}]"
        case _:
            yield speaker, f"[{block.block_type} {_short(block.to_dict())}]"


def same_arguments(text: str) -> str:
    """A tool input, spelt the same whatever its spacing and the order of its keys."""
    arguments = parse_arguments(text)
    return text if arguments is None else json.dumps(arguments, ensure_ascii=False, sort_keys=True)


def identity(message: ConversationMessage) -> bytes:
    """The same for two messages that say the same."""
    return _digest([message.role, list(spelt_out(message))])


def _without_blanks(value: Any) -> Any:
    """An SDK's objects gain and lose nulls on their way back into a request."""
    if isinstance(value, list):
        return [_without_blanks(item) for item in value]
    if isinstance(value, dict):
        return {key: _without_blanks(item) for key, item in value.items() if item is not None}
    return value


def _short(value: Record | str) -> str:
    return _digest(value).hex()[:_DIGEST_SHOWN]


def _digest(value: Any) -> bytes:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()
