"""The Anthropic Messages API."""

from collections.abc import Iterator
from typing import Any

import attrs

from eventlog.apis.anthropic import stream
from eventlog.apis.anthropic.content import read_content, read_usage, role_of
from eventlog.apis.base import Api, parse_arguments, tidy_part, without_nulls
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


class AnthropicApi(Api):
    name = "anthropic"
    path = "/v1/messages"
    assembler = stream.MessageAssembler

    def read_blocks(self, form: Record) -> tuple[Role, tuple[ContentBlock, ...]]:
        role: Any = required(form, "role", str)
        blocks = read_content(form.get("content"))
        return role_of(role, blocks), blocks

    def write_blocks(self, message: ConversationMessage) -> Record:
        role = "user" if message.role == "tool" else message.role
        return {"role": role, "content": [_write_block(block) for block in message.blocks]}

    def tidy(self, form: Record) -> Record:
        return without_nulls(form) | {"content": _tidy_content(form.get("content"))}

    def read_response(self, body: Record) -> ConversationMessage:
        form = {"role": "assistant", "content": required(body, "content", list)}
        return attrs.evolve(
            self._read_exactly(form, response={key: value for key, value in body.items() if key not in form}),
            usage=read_usage(optional(body, "usage", dict)),
            model=text_at(body, "model"),
            response_id=text_at(body, "id"),
            stop_reason=text_at(body, "stop_reason"),
        )

    def write_response(self, message: ConversationMessage) -> Record:
        has_calls = any(isinstance(block, ToolUseBlock) for block in message.blocks)
        usage = attrs.asdict(message.usage or TokenUsage())
        del usage["cache_creation_1h_input_tokens"]
        envelope = self.native(message, "response") or {
            "id": message.response_id or "msg_playback",
            "type": "message",
            "model": message.model or "unknown",
            "stop_reason": "tool_use" if has_calls else "end_turn",
            "stop_sequence": None,
            "usage": usage,
        }
        return envelope | self.write_message(message)

    def write_stream(self, response: Record, request: Record, *, is_whole: bool) -> Iterator[bytes]:
        return stream.write(response, is_whole=is_whole)


def write_result_content(result: ToolResultBlock) -> str | list[Record]:
    if not result.attachments:
        return result.output
    text = [TextBlock(result.output)] if result.output.strip() else []
    return [_write_block(block) for block in (*text, *result.attachments)]


def _write_block(block: ContentBlock) -> Record:
    match block:
        case ThinkingBlock():
            return {"type": "thinking", "thinking": block.thinking, "signature": block.signature or ""}
        case ImageBlock(data=None):
            return {"type": "image", "source": {"type": "url", "url": block.url}}
        case ImageBlock():
            return {"type": "image", "source": {"type": "base64", "media_type": block.media_type, "data": block.data}}
        case ToolUseBlock():
            arguments = parse_arguments(block.input)
            arguments = {"input": block.input} if arguments is None else arguments
            return {"type": "tool_use", "id": block.id, "name": block.name, "input": arguments}
        case ToolResultBlock():
            rest = {"content": write_result_content(block) or None, "is_error": block.is_error or None}
            return {"type": "tool_result", "tool_use_id": block.tool_use_id, **without_nulls(rest)}
        case OpaqueBlock():
            return block.value
    return block.to_dict()


def _tidy_content(content: Any) -> Any:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [_tidy_block(block) for block in objects(content)] if isinstance(content, list) else content


def _tidy_block(block: Record) -> Record:
    if block.get("type") != "tool_result":
        return tidy_part(block)
    content = _tidy_content(block.get("content"))
    match content:
        case [{"type": "text", "text": text, **rest}] if not rest:
            content = text
    return tidy_part(block | {"content": content or None, "is_error": block.get("is_error") or None})
