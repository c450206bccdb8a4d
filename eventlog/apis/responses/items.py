"""Items as the OpenAI Responses API writes them, and Codex CLI and the OpenAI Agents SDK with it."""

import re
from typing import Any

from eventlog.apis.content import as_text, blocks_of, result_of
from eventlog.errors import BadInput
from eventlog.model.fields import Record, optional, required, text_at
from eventlog.model.messages import (
    ContentBlock,
    ConversationMessage,
    ImageBlock,
    OpaqueBlock,
    Role,
    TextBlock,
    ThinkingBlock,
    ToolResultBlock,
    ToolUseBlock,
)

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system"}
_DATA_URL = re.compile(r"data:([^;,]+);base64,")

# The built-in tools that the client runs, each with the key of its input. The server runs the others, and
# no output ever follows them, so they stay opaque rather than look like calls that were never answered.
_CLIENT_CALLS = {
    "local_shell_call": "action",
    "shell_call": "action",
    "computer_call": "action",
    "apply_patch_call": "operation",
    "tool_search_call": "arguments",
}


def read_item(item: Record, **fields: Any) -> ConversationMessage:
    """The message for an item, with `fields` set. A kind of item that has no block of its own is an opaque one.

    Outputs carry no outcome, so their `is_error` is None. Raises BadInput, TypeError or ValueError for a damaged item.
    """
    kind = optional(item, "type", str) or ("message" if "role" in item else "item_reference")
    if kind == "message":
        role = required(item, "role", str)
        if role not in _ROLES:
            raise BadInput(f"role must be one of {', '.join(_ROLES)}, not {role!r:.40}")
        return ConversationMessage(_ROLES[role], blocks_of(item.get("content"), _read_part), **fields)
    block = _read_block(kind, item)
    return ConversationMessage(_author(kind, block), (block,), **fields)


def _read_part(part: Record) -> ContentBlock:
    match kind := text_at(part, "type") or "part":
        case "input_text" | "output_text" | "text":
            return TextBlock(optional(part, "text", str) or "")
        case "refusal":
            return TextBlock(optional(part, "refusal", str) or "")
        case "input_image" | "computer_screenshot" if url := text_at(part, "image_url"):
            return read_image(url)
    return OpaqueBlock(kind, part)


def read_image(url: str) -> ImageBlock:
    """OpenAI's APIs give an image's bytes as a data URL."""
    inline = _DATA_URL.match(url)
    return ImageBlock(inline[1], url[inline.end() :]) if inline else ImageBlock(url=url)


def _read_block(kind: str, item: Record) -> ContentBlock:
    match kind:
        case "reasoning":
            parts = optional(item, "content", list) or optional(item, "summary", list) or []
            return ThinkingBlock("\n\n".join(filter(None, (text_at(part, "text") for part in parts))))
        case "function_call" | "custom_tool_call":
            arguments = item.get("arguments" if kind == "function_call" else "input")
            return ToolUseBlock(required(item, "call_id", str), required(item, "name", str), as_text(arguments))
        case "function_call_output" | "custom_tool_call_output":
            return _read_result(required(item, "call_id", str), item.get("output"))
    if call_id := text_at(item, "call_id"):
        if kind in _CLIENT_CALLS:
            return ToolUseBlock(call_id, kind.removesuffix("_call"), as_text(item.get(_CLIENT_CALLS[kind])))
        if kind == "tool_search_output":
            return _read_result(call_id, as_text(item.get("tools")))
        if kind.removesuffix("_output") in _CLIENT_CALLS:
            return _read_result(call_id, item.get("output"))
    return OpaqueBlock(kind, item)


def _read_result(call_id: str, output: Any) -> ToolResultBlock:
    items = output if isinstance(output, list) else [output]
    parts = [_read_part(each) if text_at(each, "type") else TextBlock(as_text(each)) for each in items]
    return result_of(call_id, parts)


def _author(kind: str, block: ContentBlock) -> Role:
    if isinstance(block, ToolResultBlock):
        return "tool"
    # An item that no model wrote must not pass for a response.
    return "assistant" if kind == "reasoning" or kind.endswith("_call") else "system"
