"""The OpenAI Chat Completions API."""

import re
from collections.abc import Iterator
from typing import Any

import attrs

from eventlog.apis.base import Api, function_of, text_blocks, tidy_part, without_nulls
from eventlog.apis.chat_completions import stream
from eventlog.apis.content import as_text, result_of
from eventlog.apis.counters import counter, disjoint_usage, has_counters, tier_of
from eventlog.apis.responses.items import image_url, read_image
from eventlog.apis.usage import checked_usage, with_stated_total
from eventlog.model.fields import Record, objects, optional, required, text_at
from eventlog.model.messages import (
    ContentBlock,
    ConversationMessage,
    ImageBlock,
    OpaqueBlock,
    Role,
    TextBlock,
    ThinkingBlock,
    TokenUsage,
    ToolResultBlock,
    ToolUseBlock,
)

_ROLES: dict[str, Any] = {"developer": "system", "function": "user"}
_OTHER_CACHE_READS = ("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens")  # DeepSeek, Moonshot, Mistral.


class ChatCompletionsApi(Api):
    name = "openai"
    path = re.compile(r"/chat/completions$")
    assembler = stream.CompletionAssembler
    model_names = re.compile(r"(?!.*(claude|gemini))")
    call_id_length_max = 40

    def read_blocks(self, form: Record) -> tuple[Role, tuple[ContentBlock, ...]]:
        role = required(form, "role", str)
        parts = _read_content(form)
        if role == "tool":  # The API has no way to say how a call went.
            return "tool", (result_of(required(form, "tool_call_id", str), parts, name=text_at(form, "name") or ""),)
        calls = map(_read_call, objects(optional(form, "tool_calls", list) or []))
        return _ROLES.get(role, role), (*parts, *calls)

    def write_blocks(self, message: ConversationMessage) -> Record:
        match message.blocks:
            case (ToolResultBlock() as result,):
                return {"role": "tool", "tool_call_id": result.tool_use_id, "content": result.output}
        parts = [part for block in message.blocks if (part := _write_part(block))]
        content = (message.text if parts else None) if message.role == "assistant" else _shortest(parts)
        calls = [_write_call(block) for block in message.blocks if isinstance(block, ToolUseBlock)]
        return {"role": message.role, "content": content} | ({"tool_calls": calls} if calls else {})

    def tidy(self, form: Record) -> Record:
        if isinstance(content := form.get("content"), list):
            form = form | {"content": _shortest([tidy_part(part) for part in objects(content)])}
        return without_nulls(form)

    def read_response(self, body: Record) -> ConversationMessage:
        """The message is the first choice. Any others stay in `native`."""
        choices = list(objects(required(body, "choices", list)))
        first = dict(choices[0]) if choices else {}
        form = {"role": "assistant"} | (first.pop("message", None) or {})
        # Groq puts a stream's usage under a key of its own.
        counted = body | {"usage": body.get("usage") or (optional(body, "x_groq", dict) or {}).get("usage")}
        usage = _read_usage(optional(counted, "usage", dict), body.get("service_tier"))
        answer = attrs.evolve(
            self._read_exactly(form, response=body | {"choices": [first, *choices[1:]] if choices else []}),
            usage=checked_usage(usage, counted, "chat"),
            model=text_at(body, "model"),
            response_id=text_at(body, "id"),
            stop_reason=text_at(first, "finish_reason"),
        )
        return with_stated_total(answer, counted)

    def write_response(self, message: ConversationMessage, settings: Record) -> Record:
        form = self.write_message(message)
        envelope = self.native(message, "response") or {
            "id": message.response_id or "chatcmpl-playback",
            "object": "chat.completion",
            "created": 0,
            "model": message.model or "unknown",
            "choices": [{"index": 0, "finish_reason": "tool_calls" if "tool_calls" in form else "stop"}],
            "usage": message.usage and _write_usage(message.usage),
        }
        choices = envelope["choices"]
        return envelope | {"choices": [choice | {"message": form} for choice in choices[:1]] + choices[1:]}

    def write_stream(self, response: Record, settings: Record, *, is_whole: bool) -> Iterator[Record | str]:
        with_usage = bool((settings.get("stream_options") or {}).get("include_usage"))
        return stream.write(response, is_whole=is_whole, with_usage=with_usage)

    def takes_back(self, block: ThinkingBlock | OpaqueBlock, message: ConversationMessage) -> bool:
        if isinstance(block, ThinkingBlock) or message.role in ("assistant", "system") or "type" not in block.value:
            return False
        return self.wrote(message) or block.kind in ("input_audio", "file")

    def read_tools(self, tools: list[Any]) -> list[Record | None]:
        return [function_of(tool.get("function")) for tool in tools]

    def write_tools(self, functions: list[Record]) -> list[Record]:
        return [{"type": "function", "function": function} for function in functions]


def _read_usage(usage: Record | None, tier: object) -> TokenUsage | None:
    """The API counts what was read from the cache, or written to it, inside the prompt."""
    if not usage or not has_counters(usage, "prompt_tokens", "completion_tokens"):
        return None
    details = optional(usage, "prompt_tokens_details", dict) or {}
    return disjoint_usage(
        counter(usage, "prompt_tokens"),
        counter(usage, "completion_tokens"),
        cache_read=counter(details, "cached_tokens") or max(counter(usage, key) for key in _OTHER_CACHE_READS),
        cache_write=counter(details, "cache_write_tokens"),
        audio_input_tokens=counter(details, "audio_tokens"),
        audio_output_tokens=counter(optional(usage, "completion_tokens_details", dict) or {}, "audio_tokens"),
        tier=tier_of(tier),
    )


def _write_usage(usage: TokenUsage) -> Record:
    return {
        "prompt_tokens": usage.total_tokens() - usage.output_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens(),
        "prompt_tokens_details": {
            "cached_tokens": usage.cache_read_input_tokens,
            "cache_write_tokens": usage.cache_creation_input_tokens,
        },
    }


def _read_content(form: Record) -> tuple[ContentBlock, ...]:
    if text := text_at(form, "content") or text_at(form, "refusal"):
        return (TextBlock(text),)
    parts = [] if form.get("content") == "" else optional(form, "content", list) or []
    return tuple(map(_read_part, objects(parts)))


def _read_part(part: Record) -> ContentBlock:
    kind = required(part, "type", str)
    if kind in ("text", "refusal"):
        return TextBlock(optional(part, kind, str) or "")
    if kind == "image_url" and (url := text_at(part, "image_url", "url")):
        return read_image(url)
    if kind == "thinking":  # Mistral's.
        return ThinkingBlock("".join(block["text"] for block in text_blocks(part.get("thinking"))))
    return OpaqueBlock(kind, part)


def _write_part(block: ContentBlock) -> Record | None:
    match block:
        case TextBlock():
            return {"type": "text", "text": block.text}
        case ImageBlock():
            return {"type": "image_url", "image_url": {"url": image_url(block)}}
        case OpaqueBlock():
            return block.value
    return None


def _shortest(parts: list[Record]) -> Any:
    match parts:
        case []:
            return ""
        case [{"type": "text", "text": text, **rest}] if not rest:
            return text
    return parts


def _read_call(call: Record) -> ToolUseBlock:
    tool = optional(call, "custom", dict) or required(call, "function", dict)
    arguments = as_text(tool.get("arguments", tool.get("input")) or "")
    return ToolUseBlock(text_at(call, "id") or "", text_at(tool, "name") or "", arguments)


def _write_call(call: ToolUseBlock) -> Record:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.input}}
