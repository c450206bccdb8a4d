"""Content as the Gemini API writes it, and the usage and tool calls that Gemini CLI keeps beside it."""

from collections.abc import Iterator
from typing import Any

from eventlog.apis.content import as_text, result_of
from eventlog.apis.counters import counter, disjoint_usage, has_counters
from eventlog.errors import BadInput
from eventlog.model.fields import Record, objects, optional, text_at
from eventlog.model.messages import (
    ContentBlock,
    ImageBlock,
    OpaqueBlock,
    TextBlock,
    ThinkingBlock,
    TokenUsage,
    ToolResultBlock,
)

# Whether a call failed, by its status. With any other status it has not ended.
_FAILED = {"success": False, "error": True, "cancelled": True}


def parts_of(content: Any) -> list[Record]:
    """Content is a string, a part, or a list of either."""
    items = [] if content is None else content if isinstance(content, list) else [content]
    if not all(isinstance(item, str | dict) for item in items):
        raise BadInput("content must be a string, a part or a list of parts")
    return [{"text": item} if isinstance(item, str) else item for item in items]


def read_blocks(message: Record) -> tuple[ContentBlock, ...]:
    """What a message thinks and says, without its calls and results."""
    thoughts = [
        ThinkingBlock("\n".join(filter(None, (text_at(thought, "subject"), text_at(thought, "description")))))
        for thought in objects(optional(message, "thoughts", list) or [])
    ]
    return (*thoughts, *read_parts(parts_of(message.get("content"))))


def read_usage(tokens: Record | None) -> TokenUsage | None:
    if not tokens or not has_counters(tokens, "input", "output", "cached", "thoughts", "tool"):
        return None
    prompt = counter(tokens, "input") + counter(tokens, "tool")
    output = counter(tokens, "output") + counter(tokens, "thoughts")
    return disjoint_usage(prompt, output, cache_read=counter(tokens, "cached"))


def read_result(call_id: str, call: Record) -> ToolResultBlock | None:
    """The result in an item of `toolCalls`; None while the call has none."""
    parts = parts_of(call.get("result"))
    is_error = _FAILED.get(text_at(call, "status") or "")
    if not parts and is_error is None:
        return None
    outputs = [output_of(part["functionResponse"]) for part in parts if "functionResponse" in part]
    blocks = [*map(TextBlock, outputs if parts else [text_at(call, "resultDisplay") or ""]), *read_parts(parts)]
    return result_of(call_id, blocks, name=text_at(call, "name") or "", is_error=is_error)


def output_of(function_response: Any) -> str:
    match function_response:
        case {"response": {"output": str(text)} | {"error": str(text)} as response} if len(response) == 1:
            return text
        case {"response": response}:
            return as_text(response)
    return ""


def read_parts(parts: list[Record]) -> Iterator[ContentBlock]:
    for part in parts:
        media_type = text_at(part, "inlineData", "mimeType") or text_at(part, "fileData", "mimeType") or ""
        if "text" in part:
            if text := optional(part, "text", str):
                yield ThinkingBlock(text) if part.get("thought") else TextBlock(text)
        elif media_type.startswith("image/"):
            yield ImageBlock(media_type, text_at(part, "inlineData", "data"), text_at(part, "fileData", "fileUri"))
        elif part and "functionCall" not in part and "functionResponse" not in part:
            yield OpaqueBlock(next(iter(part)), part)
