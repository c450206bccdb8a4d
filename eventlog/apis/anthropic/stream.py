"""The events in which the Anthropic Messages API streams a response."""

import json
from collections.abc import Iterator

from eventlog.apis.base import Assembler, parse_arguments, without, without_nulls
from eventlog.model.fields import Record

_KNOWN_AT_THE_END = ("stop_reason", "stop_sequence", "stop_details")


class MessageAssembler(Assembler):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, Record] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}  # By block and key.

    def add(self, event: Record) -> None:
        match event.get("type"):
            case "message_start":
                self.body = event["message"]
                self._blocks = dict(enumerate(self.body.get("content") or ()))
            case "content_block_start":
                self._blocks[event["index"]] = block = event["content_block"]
                if self.body.get("incomplete_content"):
                    self.body["incomplete_content"] = []
                if block.get("type") == "fallback":  # Another model takes over here.
                    self.body["model"] = block["to"]["model"]
            case "content_block_stop" if event.get("incomplete"):
                self.body["incomplete_content"] = self._take_out(event["index"])
            case "content_block_delta":
                self._add_delta(event["index"], event["delta"])
            case "message_delta":
                rest = {key: value for key, value in event.items() if key not in ("type", "delta", "usage")}
                usage = (self.body.get("usage") or {}) | without_nulls(event.get("usage") or {})
                self.body |= event["delta"] | without_nulls(rest) | {"usage": usage}
            case "message_stop":
                self.has_ended = True

    def _add_delta(self, index: int, delta: Record) -> None:
        block = self._blocks[index]
        for key, value in delta.items():
            if key in ("text", "thinking", "partial_json"):
                self._pieces.setdefault((index, key), [block.get(key) or ""]).append(value)
            elif key == "citation":
                block["citations"] = [*(block.get("citations") or ()), value]
            elif key != "type":
                block[key] = value

    def _take_out(self, index: int) -> list[Record]:
        """Remove a block that the model never finished, and describe it as a whole response would."""
        block = self._blocks.pop(index)
        texts = {key: "".join(self._pieces.pop((at, key))) for at, key in list(self._pieces) if at == index}
        if block["type"].endswith("tool_use"):
            texts = {"tool_use_id": block["id"], "partial_json": ""} | texts
        elif block["type"] not in ("text", "thinking"):
            return []
        return [without(block, "id", "input", "signature") | texts | {"type": f"incomplete_{block['type']}"}]

    def finished_body(self) -> Record:
        for (index, key), pieces in self._pieces.items():
            text = "".join(pieces)
            if key != "partial_json":
                self._blocks[index][key] = text
            elif text:  # Input that was cut short stays the text it is.
                arguments = parse_arguments(text)
                self._blocks[index]["input"] = text if arguments is None else arguments
        return self.body and self.body | {"content": list(self._blocks.values())}

    @property
    def is_whole(self) -> bool:
        return self.has_ended or self.body.get("stop_reason") is not None


def write(response: Record, *, is_whole: bool) -> Iterator[Record]:
    ending = {key: response[key] for key in _KNOWN_AT_THE_END if key in response}
    content, unfinished = response["content"], response.get("incomplete_content") or []
    blank: Record = {"content": []} | ({"incomplete_content": []} if unfinished else {})
    yield _event("message_start", message=response | dict.fromkeys(ending) | blank)
    for index, block in enumerate([*content, *map(_as_it_began, unfinished)]):
        empty, deltas = _taken_apart(block)
        yield _event("content_block_start", index=index, content_block=block | empty)
        for delta in deltas:
            yield _event("content_block_delta", index=index, delta=delta)
        if index >= len(content):
            yield _event("content_block_stop", index=index, incomplete=True)
        elif is_whole or unfinished or index < len(content) - 1:
            yield _event("content_block_stop", index=index)
    if is_whole:
        yield _event("message_delta", delta=ending, usage=response.get("usage") or {"output_tokens": 0})
        yield _event("message_stop")


def _as_it_began(unfinished: Record) -> Record:
    names = {"tool_use_id": "id", "partial_json": "input"}
    block = {names.get(key, key): value for key, value in unfinished.items()}
    return block | {"type": block["type"].removeprefix("incomplete_")}


def _taken_apart(block: Record) -> tuple[Record, list[Record]]:
    """What a block starts with, and the deltas that fill it."""
    match block:
        case {"type": "text", "text": text}:
            cited = [{"type": "citations_delta", "citation": each} for each in block.get("citations") or ()]
            return {"text": ""} | ({"citations": []} if cited else {}), [*cited, {"type": "text_delta", "text": text}]
        case {"type": "thinking", "thinking": thinking}:
            signed = [{"type": "signature_delta", "signature": block["signature"]}] if block.get("signature") else []
            return {"thinking": "", "signature": ""}, [{"type": "thinking_delta", "thinking": thinking}, *signed]
        case {"type": "tool_use" | "server_tool_use" | "mcp_tool_use", "input": arguments}:
            text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": text}]
    return {}, []


def _event(name: str, **fields: object) -> Record:
    return {"type": name, **fields}
