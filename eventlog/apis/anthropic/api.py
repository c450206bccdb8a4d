"""The Anthropic Messages API."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar
from urllib.parse import unquote, urlsplit

import attrs

from eventlog.apis.anthropic import stream
from eventlog.apis.anthropic.content import extra_calls, read_content, read_usage, role_of
from eventlog.apis.base import Api, as_object, function_of, tidy_part, without, without_nulls
from eventlog.model.fields import Record, objects, optional, required, text_at
from eventlog.model.messages import (
    COUNTERS,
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
from eventlog.model.payloads import UsageReport

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
# The kinds of opaque block that the API takes back, whichever agent wrote them.
_OPAQUE_KINDS = re.compile(
    r"redacted_thinking|document|image|search_result|container_upload|compaction|\w+_tool_(use|result)"
)
# Bedrock and Vertex name the model in the path, and Bedrock also says there whether to stream.
_ON_A_CLOUD = re.compile(r"/model/(.+)/invoke(-with-response-stream)?$|/models/([^/]+):(?:raw|streamRaw)Predict$")


class AnthropicApi(Api):
    name = "anthropic"
    path = re.compile(rf"/messages$|{_ON_A_CLOUD.pattern}")
    assembler = stream.MessageAssembler
    model_names = re.compile(r".*claude")
    delivery_settings = ("stream", "thread", "amazon_stream", "anthropic_version", "anthropic_beta")
    inherited_settings = ("system", "tools", "thread")
    request_id_header = "request-id"
    # The API demands a bound on the answer, and most transcripts don't say what theirs was.
    default_settings: ClassVar[Record] = {"max_tokens": 4096}
    alternates = needs_object_input = takes_attachments_in_results = True
    call_id_length_max = 128

    def is_called(self, path: str, content: bytes) -> bool:
        is_own = b'"anthropic_version"' in content or (path.endswith("/messages") and b'"model"' in content)
        return super().is_called(path, content) and is_own and b'"messages"' in content

    def split_request(self, url: str, body: Record) -> tuple[Record, list[Any]]:
        settings, forms = super().split_request(url, body)
        if call := _ON_A_CLOUD.search(unquote(urlsplit(url).path)):
            settings |= {"model": call[1] or call[3]} | ({"stream": True, "amazon_stream": True} if call[2] else {})
        return settings, forms

    def continued_response(self, settings: Record) -> str | None:
        return text_at(settings, "thread", "previous_message_id")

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

    def extra_calls(self, answer: ConversationMessage) -> Sequence[UsageReport]:
        usage = self.native(answer, "response").get("usage") or {}
        return extra_calls(usage, answer.response_key or answer.response_id or "", answer.model)

    def write_response(self, message: ConversationMessage, settings: Record) -> Record:
        has_calls = any(isinstance(block, ToolUseBlock) for block in message.blocks)
        usage = {name: getattr(message.usage or TokenUsage(), name) for name in COUNTERS}
        envelope = self.native(message, "response") or {
            "id": message.response_id or "msg_playback",
            "type": "message",
            "model": message.model or "unknown",
            "stop_reason": "tool_use" if has_calls else "end_turn",
            "stop_sequence": None,
            "usage": usage,
        }
        return envelope | self.write_message(message)

    def write_stream(self, response: Record, settings: Record, *, is_whole: bool) -> Iterator[Record]:
        return stream.write(response, is_whole=is_whole)

    def takes_back(self, block: ThinkingBlock | OpaqueBlock, message: ConversationMessage) -> bool:
        if isinstance(block, ThinkingBlock):
            return bool(block.signature) and not _HALF_CHARACTER.search(block.thinking)
        is_known = self.wrote(message) or _OPAQUE_KINDS.fullmatch(block.kind)
        return bool(is_known) and "type" in block.value and message.role != "system"

    def why_no_thinking(self) -> str:
        return "thinking that is unsigned or damaged"

    def repair(self, messages: list[ConversationMessage], repairs: Counter[str]) -> None:
        server_calls = {block.value.get("id") for each in messages for block in _server_blocks(each, "_tool_use")}
        for index, message in enumerate(messages):
            results = _server_blocks(message, "_tool_result")
            if orphans := [block for block in results if block.value.get("tool_use_id") not in server_calls]:
                repairs["left out a server tool's result with no call"] += len(orphans)
                rest = [block for block in message.blocks if block not in orphans] or [TextBlock("[no output]")]
                messages[index] = ConversationMessage(message.role, tuple(rest))
        if messages and messages[-1].role == "assistant":
            *rest, last = messages[-1].blocks
            if isinstance(last, TextBlock) and last.text != last.text.rstrip():
                repairs["took the white space off the end of the last answer"] += 1
                messages[-1] = ConversationMessage("assistant", (*rest, TextBlock(last.text.rstrip())))

    def write_for_request(self, message: ConversationMessage, originals: Sequence[ConversationMessage]) -> Record:
        return super().write_for_request(message, () if isinstance(message.blocks[0], ToolResultBlock) else originals)

    def with_system(self, settings: Record, prompt: Any) -> Record:
        own = settings.get("system")
        own = [{"type": "text", "text": own}] if own and isinstance(own, str) else own
        return settings | {"system": [*own, *prompt] if own else prompt}

    def read_tools(self, tools: list[Any]) -> list[Record | None]:
        return [function_of(tool, "input_schema") if "input_schema" in tool else None for tool in tools]

    def write_tools(self, functions: list[Record]) -> list[Record]:
        anything = {"type": "object", "properties": {}}
        return [without(f, "parameters") | {"input_schema": f.get("parameters") or anything} for f in functions]


def _server_blocks(message: ConversationMessage, ending: str) -> list[OpaqueBlock]:
    return [block for block in message.blocks if isinstance(block, OpaqueBlock) and block.kind.endswith(ending)]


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
            return {"type": "tool_use", "id": block.id, "name": block.name, "input": as_object(block.input)}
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
