"""The Gemini generateContent API.

A result names its tool, and the ids that clients add differ from run to run. So in the log a call's id is the name of
its tool, and calls pair with results by their order.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import attrs

from eventlog.apis.base import (
    Api,
    Assembler,
    as_object,
    function_of,
    listed,
    parse_arguments,
    text_blocks,
    without,
    without_nulls,
)
from eventlog.apis.content import as_text, role_of
from eventlog.apis.counters import counter, disjoint_usage, has_counters, tier_of
from eventlog.apis.gemini.content import output_of, parts_of, read_parts
from eventlog.apis.usage import with_stated_total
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

# The newer models refuse a call with no signature, and take this for one that they did not make.
_NO_SIGNATURE = "skip_thought_signature_validator"
_FILE_KEYS = ("inlineData", "fileData")


class _CandidateAssembler(Assembler):
    """Each event is a response in itself, with the next parts of each candidate."""

    def __init__(self) -> None:
        super().__init__()
        self._candidates: dict[int, Record] = {}

    def add(self, event: Record) -> None:
        event = _unwrapped(event)
        self.body |= event
        for candidate in event.get("candidates") or ():
            so_far = self._candidates.get(candidate.get("index", 0), {})
            parts = [part for each in (so_far, candidate) for part in each.get("content", {}).get("parts") or ()]
            content = {"role": "model", "parts": _joined_texts(parts)}
            self._candidates[candidate.get("index", 0)] = so_far | candidate | {"content": content}
        self.has_ended = self.is_whole and has_counters(event.get("usageMetadata") or {}, "totalTokenCount")

    def finished_body(self) -> Record:
        return self.body | ({"candidates": list(self._candidates.values())} if self._candidates else {})

    @property
    def is_whole(self) -> bool:
        reasons = [each.get("finishReason") for each in self._candidates.values()]
        return all(reasons or [text_at(self.body, "promptFeedback", "blockReason")])


class GeminiApi(Api):
    name = "gemini"
    path = re.compile(r"([^/]+):(generate|streamGenerate)Content$")
    assembler = _CandidateAssembler
    model_names = re.compile(r".*gemini")
    messages_key = "contents"
    system_key = "systemInstruction"
    delivery_settings = ("stream", "as_array", "code_assist")
    alternates = needs_object_input = True
    call_id_length_max = None

    def split_request(self, url: str, body: Record) -> tuple[Record, list[Any]]:
        """The URL names the model, and says whether to stream: as events, or else as one JSON array."""
        if isinstance(body.get("request"), dict):  # With a Google login, Gemini CLI calls Code Assist, which wraps it.
            body = without(body["request"], "session_id") | {"model": body.get("model"), "code_assist": True}
        settings, contents = super().split_request(url, _in_camel_case(without(body, "code_assist")))
        address = urlsplit(url)
        if call := self.path.search(unquote(address.path)):
            delivery = "stream" if parse_qs(address.query).get("alt") == ["sse"] else "as_array"
            settings |= {"code_assist": True} if body.get("code_assist") else {"model": call[1]}
            settings |= {delivery: True} if call[2] == "streamGenerate" else {}
        forms: list[Any] = []
        for form in contents:  # A client may keep each chunk of a streamed answer as a message of its own.
            if forms and _is_answer(form) and _is_answer(forms[-1]):
                form = form | {"parts": forms.pop()["parts"] + form["parts"]}
            forms.append(form)
        return settings, forms

    def forces_a_tool(self, settings: Record) -> bool:
        if text_at(settings, "toolConfig", "functionCallingConfig", "mode") != "ANY":
            return False
        allowed = settings["toolConfig"]["functionCallingConfig"].get("allowedFunctionNames")
        return len(allowed if isinstance(allowed, list) else self.read_tools(listed(settings.get("tools")))) == 1

    def tidy(self, form: Record) -> Record:
        parts = list(map(_tidy_part, parts_of(form.get("parts"))))
        return (
            {"role": "user"}
            | without_nulls(form)
            | {"parts": _joined_texts(parts) if form.get("role") == "model" else parts}
        )

    def read_blocks(self, form: Record) -> tuple[Role, tuple[ContentBlock, ...]]:
        blocks = tuple(block for part in form["parts"] for block in _read_part(part))
        return role_of("assistant" if form["role"] == "model" else "user", blocks), blocks

    def write_blocks(self, message: ConversationMessage) -> Record:
        role = "model" if message.role == "assistant" else "user"
        return {"role": role, "parts": list(map(_write_part, message.blocks))}

    def read_response(self, body: Any) -> ConversationMessage:
        """The message is the first candidate. Any others stay in `native`."""
        if isinstance(body, list):
            assembler = _CandidateAssembler()
            for event in objects(body):
                assembler.add(event)
            body = assembler.finished_body()
        body = _unwrapped(body)
        blocked = text_at(body, "promptFeedback", "blockReason")
        candidates = [] if blocked else list(objects(required(body, "candidates", list)))
        first = candidates[0] if candidates else {}
        envelope = body | ({"candidates": [without(first, "content"), *candidates[1:]]} if candidates else {})
        answer = attrs.evolve(
            self._read_exactly(self.tidy(first.get("content", {}) | {"role": "model"}), response=envelope),
            usage=_read_usage(optional(body, "usageMetadata", dict), _searches(body, first)),
            model=text_at(body, "modelVersion"),
            response_id=text_at(body, "responseId"),
            stop_reason=text_at(first, "finishReason") or blocked,
        )
        return with_stated_total(answer, body)

    def write_response(self, message: ConversationMessage, settings: Record) -> Any:
        body = self.native(message, "response") or {
            "modelVersion": message.model or "unknown",
            "candidates": [{"index": 0, "finishReason": "STOP"}],
            "usageMetadata": _write_usage(message.usage or TokenUsage()),
        }
        if candidates := body.get("candidates"):
            body["candidates"] = [candidates[0] | {"content": self.write_message(message)}, *candidates[1:]]
        body = {"response": body} if settings.get("code_assist") else body
        return [body] if settings.get("as_array") else body

    def write_stream(self, response: Record, settings: Record, *, is_whole: bool) -> Iterator[Record]:
        yield response

    def takes_back(self, block: ThinkingBlock | OpaqueBlock, message: ConversationMessage) -> bool:
        is_part = isinstance(block, OpaqueBlock) and block.kind in _FILE_KEYS
        return message.role != "system" and (self.wrote(message) or is_part)

    def why_no_thinking(self) -> str:
        return "thinking from another API"

    def write_for_request(self, message: ConversationMessage, originals: Sequence[ConversationMessage]) -> Record:
        form = super().write_for_request(message, originals)
        if first_call := next((part for part in form["parts"] if "functionCall" in part), None):
            first_call.setdefault("thoughtSignature", _NO_SIGNATURE)
        return form

    def read_system(self, settings: Record) -> Any:
        return [block for each in listed(settings.get(self.system_key)) for block in text_blocks(each.get("parts"))]

    def with_system(self, settings: Record, prompt: Any) -> Record:
        blocks = [*self.read_system(settings), *([{"text": prompt}] if isinstance(prompt, str) else prompt)]
        return settings | {self.system_key: {"parts": [{"text": block["text"]} for block in blocks]}}

    def read_tools(self, tools: list[Any]) -> list[Record | None]:
        declared = [each for tool in tools for each in listed(_in_camel_case(tool).get("functionDeclarations")) or [{}]]
        return [function_of(_with_json_schema(_in_camel_case(each))) for each in declared]

    def write_tools(self, functions: list[Record]) -> list[Record]:
        declared = [
            without(each, "parameters") | {"parametersJsonSchema": each.get("parameters")} for each in functions
        ]
        return [{"functionDeclarations": list(map(without_nulls, declared))}]


def _unwrapped(body: Record) -> Record:
    return optional(body, "response", dict) or body


def _is_answer(form: Any) -> bool:
    return text_at(form, "role") == "model" and isinstance(form.get("parts"), list)


def _in_camel_case(form: Record) -> Record:
    """The API takes each key in two spellings."""
    return {re.sub(r"_([a-z])", lambda found: found[1].upper(), key): value for key, value in form.items()}


def _tidy_part(part: Record) -> Record:
    part = _in_camel_case(without_nulls(part))
    return part | {key: _in_camel_case(part[key]) for key in _FILE_KEYS if isinstance(part.get(key), dict)}


def _with_json_schema(declaration: Record) -> Record:
    """The API's own kind of schema writes its types in capitals."""

    def lowered(value: Any) -> Any:
        if isinstance(value, dict):
            return {k: v.lower() if k == "type" and isinstance(v, str) else lowered(v) for k, v in value.items()}
        return list(map(lowered, value)) if isinstance(value, list) else value

    return declaration | {
        "parameters": declaration.get("parametersJsonSchema") or lowered(declaration.get("parameters"))
    }


def _joined_texts(parts: list[Record]) -> list[Record]:
    """Pieces of one text become one part. A signature ends the text that it comes with."""
    joined: list[Record] = []
    for part in parts:
        last = joined[-1] if joined else {}
        is_same_kind = "text" in last and "text" in part and bool(last.get("thought")) == bool(part.get("thought"))
        if is_same_kind and "thoughtSignature" not in last:
            part = part | {"text": joined.pop()["text"] + part["text"]}
        joined.append(part)
    return joined


def _read_part(part: Record) -> Iterator[ContentBlock]:
    if call := optional(part, "functionCall", dict):
        name = required(call, "name", str)
        yield ToolUseBlock(name, name, as_text(call.get("args") or {}))
    elif result := optional(part, "functionResponse", dict):
        name, failed = required(result, "name", str), "error" in (optional(result, "response", dict) or {})
        yield ToolResultBlock(name, name, output_of(result), failed or None)
    else:
        yield from read_parts([part])


def _write_part(block: ContentBlock) -> Record:
    match block:
        case ThinkingBlock():
            return {"text": block.thinking, "thought": True}
        case ImageBlock(data=None):
            return {"fileData": without_nulls({"mimeType": block.media_type, "fileUri": block.url})}
        case ImageBlock():
            return {"inlineData": {"mimeType": block.media_type, "data": block.data}}
        case ToolUseBlock():
            return {"functionCall": {"name": block.name, "args": as_object(block.input)}}
        case ToolResultBlock():
            as_it_is = None if block.is_error else parse_arguments(block.output)
            response = as_it_is or {"error" if block.is_error else "output": block.output}
            return {"functionResponse": {"name": block.tool_use_id, "response": response}}
        case OpaqueBlock():
            return block.value
    assert isinstance(block, TextBlock)
    return {"text": block.text}


def _searches(body: Record, candidate: Record) -> int:
    """Up to Gemini 2.5 a grounded answer is charged as one search, however many it made."""
    queries = optional(optional(candidate, "groundingMetadata", dict) or {}, "webSearchQueries", list) or []
    count = sum(map(bool, queries))
    return min(count, 1) if (text_at(body, "modelVersion") or "").startswith(("gemini-1", "gemini-2")) else count


def _read_usage(usage: Record | None, searches: int) -> TokenUsage | None:
    if not usage or not has_counters(usage, "promptTokenCount", "candidatesTokenCount"):
        return None

    def tokens(key: str, modality: str = "AUDIO") -> int:
        details = objects(optional(usage, key, list) or [])
        return sum(counter(each, "tokenCount") for each in details if each.get("modality") == modality)

    return disjoint_usage(
        counter(usage, "promptTokenCount") + counter(usage, "toolUsePromptTokenCount"),
        counter(usage, "candidatesTokenCount") + counter(usage, "thoughtsTokenCount"),
        cache_read=counter(usage, "cachedContentTokenCount"),
        audio_input_tokens=max(0, tokens("promptTokensDetails") - tokens("cacheTokensDetails")),
        audio_output_tokens=tokens("candidatesTokensDetails"),
        audio_cache_read_tokens=tokens("cacheTokensDetails"),
        image_output_tokens=tokens("candidatesTokensDetails", "IMAGE"),
        web_searches=searches,
        tier=tier_of(usage.get("serviceTier") or (text_at(usage, "trafficType") or "").removeprefix("ON_DEMAND_")),
    )


def _write_usage(usage: TokenUsage) -> Record:
    return {
        "promptTokenCount": usage.total_tokens() - usage.output_tokens,
        "cachedContentTokenCount": usage.cache_read_input_tokens,
        "candidatesTokenCount": usage.output_tokens,
        "totalTokenCount": usage.total_tokens(),
    }
