"""An array of messages in the form of a model API, alone or in a whole request. docs/replay.md gives the rules."""

from collections.abc import Iterator
from typing import Any, ClassVar

from eventlog.apis.base import Api, without
from eventlog.apis.registry import APIS, masked_settings
from eventlog.formats.base import Draft, Format
from eventlog.model.fields import Record, required, text_at

ANTHROPIC, OPENAI, RESPONSES, GEMINI = (APIS[name] for name in ("anthropic", "openai", "openai-responses", "gemini"))
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document")
_OPENAI_PARTS = ("image_url", "input_audio", "file", "refusal")
_RESPONSES_KINDS = ("reasoning", "function_call", "function_call_output", "input_text", "output_text")
_GEMINI_ROLES = ("user", "model", "function")
_OPENAI_ROLES = ("system", "developer", "tool", "function")


class _MessageArray(Format):
    layout = "document"
    revision = 2
    api: ClassVar[Api]

    @classmethod
    def recognises(cls, record: Record) -> bool:
        return _api_of(record) is cls.api

    def parse(self, record: Record) -> Iterator[Draft]:
        if self.api.messages_key not in record:  # A bare array arrives under "messages".
            record = without(record, "messages") | {self.api.messages_key: required(record, "messages", list)}
        settings, forms = self.api.split_request("", record)
        if any(key in settings for key in ("model", "tools", self.api.system_key)):
            yield Draft(masked_settings(self.api, settings))
        yield from self.each(forms, self._message)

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


class ResponsesItems(_MessageArray):
    name = "openai-responses"
    api = RESPONSES


class GeminiContents(_MessageArray):
    name = "gemini-contents"
    api = GEMINI


MESSAGE_ARRAYS = (AnthropicMessages, OpenAiMessages, ResponsesItems, GeminiContents)


def _api_of(request: Record) -> Api | None:
    if isinstance(request.get("input"), str):
        return RESPONSES if "model" in request and request.keys().isdisjoint(("output", "messages")) else None
    key = next((key for key in ("messages", "input", "contents") if isinstance(request.get(key), list)), None)
    forms = [form for form in request[key] if isinstance(form, dict)] if key else []
    if any(isinstance(form.get("parts"), list) and "content" not in form for form in forms):
        return GEMINI if key != "input" and all(map(_is_gemini_content, forms)) else None
    messages = list(filter(_is_message, forms))
    if not messages or key == "contents":
        return None
    parts = [part for form in messages if isinstance(form.get("content"), list) for part in form["content"]]
    kinds = {text_at(part, "type") for part in parts}
    # An Anthropic response has the type "message" too.
    item_kinds = {text_at(form, "type") for form in forms} - {"message"}
    if key == "input" or (kinds | item_kinds).intersection(_RESPONSES_KINDS):
        return RESPONSES
    return _anthropic_or_openai(request, messages, kinds)


def _is_gemini_content(form: Record) -> bool:
    """Other programs have `parts` too, but give each a `type`."""
    parts = form["parts"] if isinstance(form.get("parts"), list) else []
    return form.get("role", "user") in _GEMINI_ROLES and not any(text_at(part, "type") for part in parts)


def _is_message(form: Any) -> bool:
    return bool(text_at(form, "role")) and "blocks" not in form and ("content" in form or "tool_calls" in form)


def _anthropic_or_openai(request: Record, forms: list[Record], kinds: set[str | None]) -> Api:
    """Plain text reads the same in both forms, so then the settings decide."""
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
