"""Responses API items as messages that give them back exactly, without storing their text twice.

A message's `native` has its `item`, or the `items` of a whole response, with a reference wherever a block has the
value: [null, 0] is the content of block 0, and [null, 0, 1] that of its attachment 1. An item's own list that begins
with null gets another null in front. References have no strings in them, so no redaction can break one.
"""

from collections.abc import Iterator
from typing import Any

import attrs

from eventlog.apis.responses.items import is_from_the_model, read_item, write_items
from eventlog.model.fields import Record
from eventlog.model.messages import ContentBlock, ConversationMessage, OpaqueBlock, TextBlock, ToolResultBlock

API = "openai-responses"

_PORTABLE = ("text", "image", "tool_use", "tool_result")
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
    return _with_native(_read(item), "item", item)


def to_one_message(items: list[Record], said: list[Record] | None = None) -> ConversationMessage:
    """One message for several items. Its blocks are those of `said`, which is all of them by default."""
    messages = list(map(_read, items if said is None else said))
    role = "assistant" if not messages or is_from_the_model(items[0]) else messages[0].role
    return _with_native(ConversationMessage(role, tuple(b for each in messages for b in each.blocks)), "items", items)


def to_items(form: Record) -> list[Record]:
    """The items of a message's form. A message that never was an item may make none, or several."""
    native = form.get("native", {})
    if "item" in native:
        return [_filled(native["item"], form["blocks"])]
    if "items" in native:
        return list(_filled(native["items"], form["blocks"]))
    # Another API's opaque blocks mean nothing to this one.
    blocks = [
        _without_attachments(ContentBlock.from_dict(block)) for block in form["blocks"] if block["type"] in _PORTABLE
    ]
    return [item for block in blocks if block != TextBlock("") for item in write_items(form["role"], [block])]


def _without_attachments(block: ContentBlock) -> ContentBlock:
    return attrs.evolve(block, attachments=()) if isinstance(block, ToolResultBlock) else block


def _read(item: Record) -> ConversationMessage:
    try:
        return read_item(item)
    except (TypeError, ValueError):
        return ConversationMessage("system", (OpaqueBlock("item", item),))


def _with_native(message: ConversationMessage, key: str, value: Any) -> ConversationMessage:
    contents = list(_contents(message.to_dict()["blocks"]))
    return attrs.evolve(message, native={"api": API, key: _with_references(value, contents)})


def _with_references(value: Any, contents: list[tuple[Any, list[int]]]) -> Any:
    for content, indexes in contents:
        # An opaque block holds the very object. Equal ones may differ, since 1 equals true.
        if content and (content is value or (isinstance(content, str) and content == value)):
            return [None, *indexes]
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
