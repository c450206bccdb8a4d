"""The OpenAI Responses API.

One response is several items, such as reasoning and two calls, and the log keeps it as one message. So here a form is
`{"items": [...]}`: either a run of the model's items, or a single item of any other kind.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from eventlog.apis.base import Api, function_of, without
from eventlog.apis.counters import counter, disjoint_usage, has_counters, is_billed_search, tier_of
from eventlog.apis.responses import stream
from eventlog.apis.responses.exact_items import API, to_items, to_one_message
from eventlog.apis.responses.items import by_author, write_items
from eventlog.apis.usage import checked_usage, with_stated_total
from eventlog.model.fields import Record, objects, optional, required, text_at
from eventlog.model.messages import ConversationMessage, OpaqueBlock, ThinkingBlock, TokenUsage

# A response repeats these from its request. They are long, and a tool can hold a credential, so they are not stored.
_REPEATED_SETTINGS = ("instructions", "tools")
_TELLING_KEYS = (b'"model"', b'"input"', b'"prompt"')


class ResponsesApi(Api):
    name = API
    path = re.compile(r"/responses(/compact)?$")
    assembler = stream.ResponseAssembler
    model_names = re.compile(r"(?!.*(claude|gemini))")
    messages_key = "input"
    system_key = "instructions"
    delivery_settings = ("stream", "stream_options", "background", "previous_response_id")
    call_id_length_max = 64
    takes_attachments_in_results = True

    def is_called(self, path: str, content: bytes) -> bool:
        return super().is_called(path, content) and any(key in content for key in _TELLING_KEYS)

    def split_request(self, url: str, body: Record) -> tuple[Record, list[Any]]:
        settings, items = super().split_request(url, body)
        if isinstance(body.get("input"), str):
            items = [{"role": "user", "content": body["input"]}]
        forms = [{"items": run} for run in by_author(items)]
        return settings | ({"compact": True} if url.partition("?")[0].endswith("/compact") else {}), forms

    def join_request(self, settings: Record, forms: list[Record]) -> Record:
        return without(settings, "compact") | {"input": [item for form in forms for item in form["items"]]}

    def continued_response(self, settings: Record) -> str | None:
        return text_at(settings, "previous_response_id")

    def conversation(self, settings: Record) -> str | None:
        return text_at(settings, "conversation") or text_at(settings, "conversation", "id")

    def read_message(self, form: Record) -> ConversationMessage:
        return to_one_message(list(objects(form["items"])))

    def read_response(self, body: Record) -> ConversationMessage:
        output = list(objects(required(body, "output", list)))
        # A compaction also gives back earlier messages. Only its summary is new.
        is_compaction = body.get("object") == "response.compaction"
        said = [item for item in output if item.get("type") == "compaction"] if is_compaction else output
        message = to_one_message(output, said)
        usage = _read_usage(optional(body, "usage", dict), body.get("service_tier"), output)
        answer = attrs.evolve(
            message,
            role="assistant",
            usage=checked_usage(usage, body, "responses"),
            model=text_at(body, "model"),
            response_id=text_at(body, "id"),
            stop_reason=text_at(body, "incomplete_details", "reason") or _ending(text_at(body, "status")),
            native=(message.native or {}) | {"response": without(body, "output", *_REPEATED_SETTINGS)},
        )
        return with_stated_total(answer, body)

    def write_response(self, message: ConversationMessage, settings: Record) -> Record:
        repeated = {"instructions": settings.get("instructions"), "tools": settings.get("tools") or []}
        if self.wrote(message) and (envelope := (message.native or {}).get("response")) is not None:
            is_compaction = envelope.get("object") == "response.compaction"
            return dict(envelope) | ({} if is_compaction else repeated) | {"output": to_items(message.to_dict())}
        response_id = message.response_id or "resp_playback"
        items = write_items("assistant", [b for b in message.blocks if not isinstance(b, OpaqueBlock)])
        return repeated | {
            "id": response_id,
            "object": "response",
            "created_at": 0,
            "status": "completed",
            "model": message.model or "unknown",
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "output": [_as_output(item, f"{response_id}_{number}") for number, item in enumerate(items)],
            "usage": message.usage and _write_usage(message.usage),
        }

    def write_stream(self, response: Record, settings: Record, *, is_whole: bool) -> Iterator[Record]:
        return stream.write(response, is_whole=is_whole)

    def takes_back(self, block: ThinkingBlock | OpaqueBlock, message: ConversationMessage) -> bool:
        return self.wrote(message) or (isinstance(block, OpaqueBlock) and block.kind in ("compaction", "input_file"))

    def why_no_thinking(self) -> str:
        return "thinking that has no reasoning item"

    def write_for_request(self, message: ConversationMessage, originals: Sequence[ConversationMessage]) -> Record:
        if not originals or not all(map(self.wrote, originals)):
            return {"items": write_items(message.role, message.blocks)}
        return {"items": [item for original in originals for item in _own_items(original)]}

    def read_tools(self, tools: list[Any]) -> list[Record | None]:
        return [function_of(tool) if tool.get("type") == "function" else None for tool in tools]

    def write_tools(self, functions: list[Record]) -> list[Record]:
        return [{"type": "function", "parameters": None, **function, "strict": False} for function in functions]


def _own_items(message: ConversationMessage) -> list[Record]:
    """The messages that a compaction gave back are in the request already."""
    items = to_items(message.to_dict())
    is_compaction = text_at(message.native, "response", "object") == "response.compaction"
    return [item for item in items if item.get("type") == "compaction" or not is_compaction]


def _ending(status: str | None) -> str | None:
    return None if status in ("queued", "in_progress") else status


def _as_output(item: Record, item_id: str) -> Record:
    if item.get("role"):
        item = item | {"type": "message"}
        item["content"] = [{"type": "output_text", "text": item["content"], "annotations": []}]
    return item | {"id": item_id, "status": "completed"}


def _read_usage(usage: Record | None, tier: object, output: list[Record]) -> TokenUsage | None:
    if not usage or not has_counters(usage, "input_tokens", "output_tokens"):
        return None
    details = optional(usage, "input_tokens_details", dict) or {}
    return disjoint_usage(
        counter(usage, "input_tokens"),
        counter(usage, "output_tokens"),
        cache_read=counter(details, "cached_tokens"),
        cache_write=counter(details, "cache_write_tokens"),
        cache_creation_1h_input_tokens=counter(
            optional(details, "cache_write_tokens_details", dict) or {}, "ttl_12h_tokens"
        ),
        web_searches=sum(map(is_billed_search, output)),
        tier=tier_of(tier),
    )


def _write_usage(usage: TokenUsage) -> Record:
    cached = {"cached_tokens": usage.cache_read_input_tokens, "cache_write_tokens": usage.cache_creation_input_tokens}
    return {
        "input_tokens": usage.total_tokens() - usage.output_tokens,
        "input_tokens_details": cached,
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.total_tokens(),
    }
