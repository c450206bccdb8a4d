"""Responses API items as messages that give them back exactly, without holding their text twice.

A message's `native` holds its item, with a reference wherever a block has the value: [null, 0] is the content of
block 0, and [null, 0, 1] that of its attachment 1. An item's own list that begins with null gets another null in
front. References hold no strings, so no redaction can break one.
"""

from collections.abc import Iterator
from typing import Any

import attrs

from eventlog.apis.responses.items import read_item
from eventlog.model.fields import Record
from eventlog.model.messages import ConversationMessage, OpaqueBlock

API = "openai-responses"

_CONTENT_KEYS = {
    "text": "text",
    "thinking": "thinking",
    "tool_use": "input",
    "tool_result": "output",
    "opaque": "value",
}
# A text that happens to equal one of these is not their value, and must not take them along when it is redacted.
_STRUCTURE_KEYS = ("type", "role", "id", "call_id", "name", "status")


def to_message(item: Record) -> ConversationMessage:
    """The message for any item, however it is made."""
    try:
        message = read_item(item)
    except (TypeError, ValueError):
        message = ConversationMessage("system", (OpaqueBlock("item", item),))
    contents = list(_contents(message.to_dict()["blocks"]))
    return attrs.evolve(message, native={"api": API, "item": _with_references(item, contents)})


def to_items(form: Record) -> list[Record]:
    """The items of a message's form. A message that never was an item may make none, or several."""
    if "item" in form.get("native", ()):
        return [_filled(form["native"]["item"], form["blocks"])]
    return [item for block in form["blocks"] if (item := _block_as_item(form["role"], block))]


def _with_references(value: Any, contents: list[tuple[Any, list[int]]]) -> Any:
    for content, place in contents:
        # An opaque block holds the very object. Equal ones may differ, since 1 equals true.
        if content and (content is value or (isinstance(content, str) and content == value)):
            return [None, *place]
    if isinstance(value, dict):
        return {key: _with_references(each, [] if key in _STRUCTURE_KEYS else contents) for key, each in value.items()}
    if isinstance(value, list):
        return [None] * (value[:1] == [None]) + [_with_references(each, contents) for each in value]
    return value


def _filled(value: Any, blocks: list[Record]) -> Any:
    if type(value) is dict:
        return {key: each if type(each) is str else _filled(each, blocks) for key, each in value.items()}
    if type(value) is not list or not value:
        return value
    if value[0] is None and value[1] is not None:
        block = blocks[value[1]]
        return _content(block["attachments"][value[2]] if value[2:] else block)
    return [_filled(each, blocks) for each in (value[1:] if value[0] is None else value)]


def _contents(blocks: list[Record]) -> Iterator[tuple[Any, list[int]]]:
    for index, block in enumerate(blocks):
        yield _content(block), [index]
        for number, attachment in enumerate(block.get("attachments", ())):
            yield _content(attachment), [index, number]


def _content(block: Record) -> Any:
    if block["type"] != "image":
        return block[_CONTENT_KEYS[block["type"]]]
    return f"data:{block.get('media_type')};base64,{block['data']}" if "data" in block else block.get("url")


def _block_as_item(role: str, block: Record) -> Record | None:
    """Another API's thinking and opaque blocks mean nothing to this one."""
    match block:
        case {"type": "text", "text": text} if text:
            return {"role": "user" if role == "tool" else role, "content": text}
        case {"type": "image"} if role != "assistant":
            return {"role": "user", "content": [{"type": "input_image", "image_url": _content(block)}]}
        case {"type": "tool_use"}:
            return {"type": "function_call", "call_id": block["id"], "name": block["name"], "arguments": block["input"]}
        case {"type": "tool_result"}:
            return {"type": "function_call_output", "call_id": block["tool_use_id"], "output": block["output"]}
    return None
