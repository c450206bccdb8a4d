"""Items as the OpenAI Responses API writes them, and Codex CLI and the OpenAI Agents SDK with it."""

import re
from collections.abc import Sequence
from itertools import groupby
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
_SERVER_ITEMS = (
    *("reasoning", "reasoning_deadline", "compaction", "mcp_list_tools", "mcp_approval_request"),
    *("program", "program_output", "current_time_reminder"),
)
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


def image_url(image: ImageBlock) -> str | None:
    return image.url if image.data is None else f"data:{image.media_type};base64,{image.data}"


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


def is_from_the_model(item: Any) -> bool:
    """Whether a response could have included this item."""
    if not isinstance(item, dict):
        return False
    kind = str(item.get("type") or "message")
    if kind == "message":
        return item.get("role") == "assistant"
    is_server_search = kind == "tool_search_output" and item.get("execution") == "server"
    return kind in _SERVER_ITEMS or kind.endswith("_call") or is_server_search


def by_author(items: list[Any]) -> list[list[Any]]:
    """Each run of items that one response could have given, and each other item alone."""
    runs: list[list[Any]] = []
    is_in_answer = False
    for item in items:
        is_models = is_from_the_model(item) or (is_in_answer and any(_ran_on_server(call, item) for call in runs[-1]))
        if is_models and is_in_answer:
            runs[-1].append(item)
        else:
            runs.append([item])
        is_in_answer = is_models
    return runs


def _ran_on_server(call: Record, output: Any) -> bool:
    kind = text_at(call, "type")
    if text_at(output, "type") != f"{kind}_output" or call.get("call_id") != output.get("call_id"):
        return False
    is_in_container = (text_at(call, "environment", "type") or "").startswith("container")
    return is_in_container or kind not in (*_CLIENT_CALLS, "function_call", "custom_tool_call")


def write_items(role: Role, blocks: Sequence[ContentBlock]) -> list[Record]:
    """Items that say what the blocks do. Thinking gives none, since the API takes back only its own reasoning."""
    items: list[Record] = []
    for is_part, run in groupby(blocks, _is_part):
        if is_part and role == "assistant":
            items += [{"role": role, "content": block.text} for block in run if isinstance(block, TextBlock)]
        elif is_part:
            items.append({"role": "user" if role == "tool" else role, "content": _write_content(list(run))})
        else:
            items += filter(None, map(_write_item, run))
    return items


def _is_part(block: ContentBlock) -> bool:
    """Whether a block goes inside a message, rather than being an item."""
    return block.kind.startswith("input_") if isinstance(block, OpaqueBlock) else type(block) in (TextBlock, ImageBlock)


def _write_item(block: ContentBlock) -> Record | None:
    match block:
        case ToolUseBlock():
            return {"type": "function_call", "call_id": block.id, "name": block.name, "arguments": block.input}
        case ToolResultBlock():
            output = _write_content([TextBlock(block.output), *block.attachments])
            return {"type": "function_call_output", "call_id": block.tool_use_id, "output": output}
    return block.value if isinstance(block, OpaqueBlock) else None


def _write_content(blocks: list[ContentBlock]) -> str | list[Record]:
    match blocks:
        case [TextBlock(text=text)]:
            return text
    return [_write_part(block) for block in blocks if block != TextBlock("")]


def _write_part(block: ContentBlock) -> Record:
    if isinstance(block, ImageBlock):
        return {"type": "input_image", "image_url": image_url(block)}
    return block.value if isinstance(block, OpaqueBlock) else block.to_dict() | {"type": "input_text"}
