"""An array of messages in the form of a model API, alone or in a whole request. docs/replay.md gives the rules."""

from collections.abc import Iterator
from typing import Any, ClassVar

from eventlog.apis.base import Api
from eventlog.apis.registry import APIS, masked_settings
from eventlog.formats.base import Draft, Format
from eventlog.model.fields import Record, required, text_at

ANTHROPIC, OPENAI = APIS["anthropic"], APIS["openai"]
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document")
_OPENAI_PARTS = ("image_url", "input_audio", "file", "refusal")
_OPENAI_ROLES = ("system", "developer", "tool", "function")


class _MessageArray(Format):
    layout = "document"
    api: ClassVar[Api]

    @classmethod
    def recognises(cls, record: Record) -> bool:
        messages = record.get("messages")
        forms = [form for form in messages if _is_message(form)] if isinstance(messages, list) else []
        return bool(forms) and _api_of(record, forms) is cls.api

    def parse(self, record: Record) -> Iterator[Draft]:
        if any(key in record for key in ("model", "system", "tools")):
            yield Draft(masked_settings(self.api, self.api.split_request("", record)[0]))
        yield from self.each(required(record, "messages", list), self._message)

    def _message(self, form: Record) -> Iterator[Draft]:
        # A program may keep a whole response in its history, and then the usage is known.
        is_response = self.api is ANTHROPIC and form.get("role") == "assistant" and "usage" in form
        message = self.api.read_response(self.api.tidy(form)) if is_response else self.api.read_message(form)
        yield Draft(message, self.time(form.get("timestamp")))


class AnthropicMessages(_MessageArray):
    name = "anthropic"
    api = ANTHROPIC


class OpenAiMessages(_MessageArray):
    name = "openai"
    api = OPENAI


def _is_message(form: Any) -> bool:
    return bool(text_at(form, "role")) and "blocks" not in form and ("content" in form or "tool_calls" in form)


def _api_of(request: Record, forms: list[Record]) -> Api:
    """Plain text reads the same in both forms, so then the settings decide."""
    kinds = {
        text_at(part, "type") for form in forms if isinstance(form.get("content"), list) for part in form["content"]
    }
    if kinds.intersection(_ANTHROPIC_BLOCKS):
        return ANTHROPIC
    if kinds.intersection(_OPENAI_PARTS) or any("tool_calls" in form or "refusal" in form for form in forms):
        return OPENAI
    if "system" in request:
        return ANTHROPIC
    tools = request["tools"] if isinstance(request.get("tools"), list) else []
    if any(form["role"] in _OPENAI_ROLES for form in forms) or any(text_at(tool, "function", "name") for tool in tools):
        return OPENAI
    return ANTHROPIC if "claude" in (text_at(request, "model") or "claude") else OPENAI
