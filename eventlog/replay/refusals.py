"""The blocks that an API would refuse in a request."""

import re

from eventlog.apis.base import Api
from eventlog.apis.registry import ANTHROPIC
from eventlog.model.messages import (
    ContentBlock,
    ConversationMessage,
    ImageBlock,
    OpaqueBlock,
    TextBlock,
    ThinkingBlock,
    ToolUseBlock,
)

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
# The kinds of opaque block that each API takes back, whichever agent wrote them.
_OPAQUE_KINDS = {
    "anthropic": re.compile(
        r"redacted_thinking|document|image|search_result|container_upload|compaction|\w+_tool_(use|result)"
    ),
    "openai": re.compile(r"input_audio|file"),
}


def refused(api: Api, block: ContentBlock, message: ConversationMessage) -> str | None:
    """What the block is, in a few words, if the API would refuse it in this message."""
    is_response = message.role == "assistant"
    match block:
        case TextBlock() if not block.text.strip():
            return "an empty text block"
        case ThinkingBlock() if api is not ANTHROPIC:
            return "thinking, which the API doesn't take"
        case ThinkingBlock() if not (block.signature and is_response) or _HALF_CHARACTER.search(block.thinking):
            return "thinking that is unsigned or damaged"
        case ToolUseBlock() if not is_response:
            return "a call that no model made"
        case ImageBlock():
            is_readable = block.url if block.data is None else block.data and block.media_type in _IMAGE_TYPES
            return None if is_readable and message.role in ("user", "tool") else "an image that the API doesn't take"
        case OpaqueBlock():
            is_known = api.wrote(message) or _OPAQUE_KINDS[api.name].fullmatch(block.kind)
            has_place = message.role != "system" and (api is ANTHROPIC or not is_response)
            return (
                None if is_known and has_place and "type" in block.value else f"a block of the kind {block.kind!r:.40}"
            )
    return None
