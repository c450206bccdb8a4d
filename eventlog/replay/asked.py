"""What a request asks, in a form that can be compared and shown."""

import hashlib
import json
import re
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from eventlog.apis.base import Api, parse_arguments, text_blocks, without
from eventlog.apis.credentials import Credentials
from eventlog.model.event import Event
from eventlog.model.fields import text_at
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
from eventlog.replay.alignment import shared_length
from eventlog.session import live_messages

_DIGEST_SHOWN = 12
_ENCODED_BYTES = re.compile(r"[\w+/=-]{200,}", re.ASCII)
_CONVERSATIONS_REMEMBERED_MAX = 16


class Asked(NamedTuple):
    api: Api
    settings: RequestSettings
    messages: list[ConversationMessage]
    identities: list[bytes]  # Of the messages.

    @property
    def answered(self) -> int:
        """How many of the messages there are up to and with the model's last one."""
        return next((n for n in range(len(self.messages), 0, -1) if self.messages[n - 1].role == "assistant"), 0)

    @property
    def continued_response(self) -> str | None:
        """The id of the response, or of the conversation, that the server is to go on from."""
        return self.api.continued_response(self.settings.settings) or self.conversation

    @property
    def conversation(self) -> str | None:
        return self.api.conversation(self.settings.settings)


class RequestReader:
    """A request mostly repeats an earlier one, so this remembers the last few, and reads only what is new."""

    def __init__(self) -> None:
        self.credentials = Credentials()
        self._recent: list[tuple[list[Any], Asked]] = []  # Each with its forms.
        self._mutex = threading.Lock()

    def read(self, api: Api, url: str, content: bytes) -> Asked:
        settings, forms = api.split_request(url, api.parse_request(content))
        settings = self.credentials.masked_fields(settings)
        if (masked := self.credentials.masked_bytes(content)) != content:
            _, forms = api.split_request(url, api.parse_request(masked))
            settings = self.credentials.masked_texts(settings)
        with self._mutex:
            lengths = [shared_length(forms, each) if asked.api is api else 0 for each, asked in self._recent]
            messages, identities, shared = [], [], max(lengths, default=0)
            if shared:
                earlier_forms, earlier = self._recent[index := lengths.index(shared)]
                messages, identities = earlier.messages[:shared], earlier.identities[:shared]
                if shared * 2 > len(earlier_forms):
                    del self._recent[index]
            new = [_read(api, form) for form in forms[shared:]]
            asked = Asked(api, RequestSettings(api.name, settings), messages + new, [*identities, *map(identity, new)])
            self._recent = [(forms, asked), *self._recent[: _CONVERSATIONS_REMEMBERED_MAX - 1]]
        return asked


def in_full(asked: Asked, history: Sequence[tuple[Event, Payload | None]]) -> Asked:
    """A request that continues an earlier response, with the conversation up to that response put before it."""
    if not (response_id := asked.continued_response):
        return asked
    end, settings, inherited, conversation = None, {}, {}, asked.conversation
    for number, (_, payload) in enumerate(history, 1):
        if isinstance(payload, RequestSettings):
            settings = payload.settings
        elif isinstance(payload, ConversationMessage) and (
            payload.response_id == response_id
            or (conversation and payload.response_id and asked.api.conversation(settings) == conversation)
        ):
            end, inherited = number, {key: settings[key] for key in asked.api.inherited_settings if key in settings}
    if end is None:
        return asked
    earlier = [message for _, message in live_messages(history[:end])]
    whole = RequestSettings(asked.api.name, asked.settings.settings | inherited)
    return Asked(asked.api, whole, earlier + asked.messages, [*map(identity, earlier), *asked.identities])


def _read(api: Api, form: Any) -> ConversationMessage:
    """It is for the API to refuse a malformed message, and for the log to keep it."""
    try:
        if isinstance(form, dict):
            return api.read_message(form)
    except (TypeError, ValueError, RecursionError):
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
        case OpaqueBlock(kind="thinking"):  # As earlier recordings have Mistral's.
            thinking = "".join(part["text"] for part in text_blocks(block.value.get("thinking")))
            yield from _spelt_out(speaker, ThinkingBlock(thinking))
        case OpaqueBlock():
            # Codex gives what it adds to a conversation a new id on every run. A reference has nothing but its id.
            value = without(block.value, "id") if speaker == "system" and len(block.value) > 2 else block.value
            text = json.dumps(_without_blanks(value), ensure_ascii=False, indent=0, sort_keys=True)
            yield f"{speaker} {block.kind}", _ENCODED_BYTES.sub(lambda found: f"[{_short(found[0])}]", text)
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


def _short(value: Any) -> str:
    return _digest(value).hex()[:_DIGEST_SHOWN]


def _digest(value: Any) -> bytes:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()
