"""Content and usage as the Anthropic Messages API writes them, and Claude Code with it."""

from typing import Any

from eventlog.apis.content import blocks_of, result_of
from eventlog.apis.content import role_of as role_of
from eventlog.apis.counters import counter, has_counters, tier_of
from eventlog.model.fields import Record, objects, optional, required, text_at
from eventlog.model.jsontext import dump_json
from eventlog.model.messages import (
    COUNTERS,
    ContentBlock,
    ImageBlock,
    OpaqueBlock,
    TextBlock,
    ThinkingBlock,
    TokenUsage,
    ToolResultBlock,
    ToolUseBlock,
)
from eventlog.model.payloads import UsageReport


def read_content(content: Any) -> tuple[ContentBlock, ...]:
    return blocks_of(content, _read_block)


def read_usage(usage: Record | None) -> TokenUsage | None:
    """A null counter is a zero beside known ones. Where none is known, neither is the usage."""
    if not usage or not has_counters(usage, *COUNTERS):
        return None
    one_hour = counter(optional(usage, "cache_creation", dict) or {}, "ephemeral_1h_input_tokens")
    return TokenUsage(
        *(counter(usage, name) for name in COUNTERS),
        cache_creation_1h_input_tokens=one_hour or counter(usage, "cache_creation_1h_input_tokens") or None,
        web_searches=counter(optional(usage, "server_tool_use", dict) or {}, "web_search_requests") or None,
        tier=tier_of(usage.get("speed")) or tier_of(usage.get("service_tier")),
    )


def extra_calls(usage: Record, owner: str, model: str | None) -> list[UsageReport]:
    """The calls in `iterations` that a response's own counters leave out. `owner` is that response's key or id."""
    reports = []
    for index, iteration in enumerate(objects(optional(usage, "iterations", list) or [])):
        if iteration.get("type") in ("advisor_message", "compaction"):
            kind = iteration["type"].removesuffix("_message")
            tier = {key: usage.get(key) for key in ("speed", "service_tier") if kind == "compaction"}
            own_model = text_at(iteration, "model") or (model if kind == "compaction" else None)
            key = f"{owner} {kind} {index}"
            reports.append(UsageReport(usage=read_usage(tier | iteration), model=own_model, response_key=key))
    return reports


def _read_block(block: Record) -> ContentBlock:
    match kind := required(block, "type", str):
        case "text":
            return TextBlock(optional(block, "text", str) or "")
        case "thinking":
            return ThinkingBlock(optional(block, "thinking", str) or "", optional(block, "signature", str))
        case "tool_use":
            arguments = block.get("input", {})
            text = arguments if isinstance(arguments, str) else dump_json(arguments)
            return ToolUseBlock(required(block, "id", str), required(block, "name", str), text)
        case "tool_result":
            return _read_result(block)
        case "image" if text_at(block, "source", "data") or text_at(block, "source", "url"):
            return ImageBlock(*(text_at(block, "source", key) for key in ("media_type", "data", "url")))
    return OpaqueBlock(kind, block)


def _read_result(block: Record) -> ToolResultBlock:
    parts = read_content(block.get("content"))
    return result_of(required(block, "tool_use_id", str), parts, is_error=optional(block, "is_error", bool) or False)
