"""The chunks in which the OpenAI Chat Completions API streams a response."""

from collections.abc import Iterator

from eventlog.apis.base import END_MARK, Assembler, without_nulls
from eventlog.model.fields import Record, text_at

# Some servers send these again in every chunk. All other strings come in pieces.
_SENT_WHOLE = ("role", "id", "type", "name", "format", "finish_reason")


class CompletionAssembler(Assembler):
    def __init__(self) -> None:
        super().__init__()
        self._choices: dict[int, Record] = {}
        self._calls: dict[int, list[tuple[object, Record]]] = {}  # By choice, each with the index that it came under.

    def add(self, event: Record) -> None:
        told = {key: value for key, value in event.items() if value or key not in self.body}
        self.body |= told | {"object": "chat.completion"}
        self.body.pop("obfuscation", None)  # Padding, which hides the length of a chunk.
        for choice in event.get("choices") or ():
            index = choice.pop("index", 0)
            delta = choice.pop("delta", None) or {}
            for piece in delta.pop("tool_calls", None) or ():
                _extend(_call_of(piece, self._calls.setdefault(index, [])), piece)
            blank = {"index": index, "message": {"role": "assistant", "content": None}, "finish_reason": None}
            _extend(self._choices.setdefault(index, blank), choice | {"message": delta})

    def finished_body(self) -> Record:
        for index, calls in self._calls.items():
            self._choices[index]["message"]["tool_calls"] = [{"function": {}} | call for _, call in calls]
        return self.body and self.body | {"choices": [self._choices[index] for index in sorted(self._choices)]}

    @property
    def is_whole(self) -> bool:
        reasons = [choice["finish_reason"] for choice in self._choices.values()]
        return self.has_ended or (bool(reasons) and all(reasons))


def _call_of(piece: Record, calls: list[tuple[object, Record]]) -> Record:
    """The call that a piece belongs to. Some servers give every call the index 0, so a new id starts one."""
    index, call_id = piece.pop("index", None), piece.get("id")
    # Others give each piece a new id. Those pieces don't name the tool.
    is_opening = call_id and (index is None or text_at(piece, "function", "name"))
    for own_index, call in reversed(calls):
        if index in (None, own_index) and (not is_opening or call.get("id") in (None, "", call_id)):
            return call
    calls.append((index, {}))
    return calls[-1][1]


def _as_parts(content: str | list[Record]) -> list[Record]:
    return content if isinstance(content, list) else [{"type": "text", "text": content}] * bool(content)


def _join_parts(parts: list[Record], more: list[Record]) -> list[Record]:
    """Mistral streams thinking as lists of parts, and then the answer as plain text."""
    for part in more:
        if parts and parts[-1].get("type") == part.get("type") in ("text", "thinking"):
            _extend(parts[-1], part)
        else:
            parts.append(part)
    return parts


def _extend(whole: Record, piece: Record) -> None:
    for key, value in piece.items():
        so_far = whole.get(key)
        if isinstance(so_far, dict) and isinstance(value, dict):
            _extend(so_far, value)
        elif key in ("content", "thinking") and so_far and value and list in (type(so_far), type(value)):
            whole[key] = _join_parts(_as_parts(so_far), _as_parts(value))
        elif isinstance(so_far, str | list) and type(value) is type(so_far):
            whole[key] = (value or so_far) if key in _SENT_WHOLE else whole[key] + value
        elif value or (value is not None and not so_far) or key not in whole:
            whole[key] = value


def write(response: Record, *, is_whole: bool, with_usage: bool) -> Iterator[Record | str]:
    envelope = {key: value for key, value in response.items() if key != "usage"} | {"object": "chat.completion.chunk"}
    for choice in response["choices"]:
        rest = {key: value for key, value in choice.items() if key != "message"}
        for delta in _deltas(dict(choice["message"])):
            piece = {"index": choice.get("index", 0), "delta": delta, "finish_reason": None}
            yield envelope | {"choices": [piece]}
        if choice.get("finish_reason"):
            yield envelope | {"choices": [rest | {"delta": {}}]}
    if with_usage and response.get("usage"):
        yield envelope | {"choices": [], "usage": response["usage"]}
    if is_whole:
        yield END_MARK


def _deltas(message: Record) -> Iterator[Record]:
    calls, content = message.pop("tool_calls", None) or (), message.pop("content", None)
    yield {"role": message.pop("role"), "content": None if content is None else ""}
    if rest := without_nulls(message | {"content": content or None}):
        yield rest
    for index, call in enumerate(calls):
        function = call.get("function")
        yield {
            "tool_calls": [call | {"index": index} | ({"function": function | {"arguments": ""}} if function else {})]
        }
        if function and function.get("arguments"):
            yield {"tool_calls": [{"index": index, "function": {"arguments": function["arguments"]}}]}
