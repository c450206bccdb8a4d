"""The chunks in which the OpenAI Chat Completions API streams a response."""

from collections.abc import Iterator

from eventlog.apis.base import END_MARK, Assembler, without_nulls
from eventlog.model.fields import Record

# Some servers send these again in every chunk. All other strings come in pieces.
_SENT_WHOLE = ("role", "id", "type", "name", "format", "finish_reason")


class CompletionAssembler(Assembler):
    def __init__(self) -> None:
        super().__init__()
        self._choices: dict[int, Record] = {}
        self._calls: dict[int, dict[object, Record]] = {}  # By choice, then by the call's index.

    def add(self, event: Record) -> None:
        told = {key: value for key, value in event.items() if value or key not in self.body}
        self.body |= told | {"object": "chat.completion"}
        self.body.pop("obfuscation", None)  # Padding, which hides the length of a chunk.
        for choice in event.get("choices") or ():
            index = choice.pop("index", 0)
            delta = choice.pop("delta", None) or {}
            calls = self._calls.setdefault(index, {})
            for call in delta.pop("tool_calls", None) or ():
                key = call.pop("index", call.get("id") or next(reversed(calls), 0))
                _extend(calls.setdefault(key, {}), call)
            blank = {"index": index, "message": {"role": "assistant", "content": None}, "finish_reason": None}
            _extend(self._choices.setdefault(index, blank), choice | {"message": delta})

    def finished_body(self) -> Record:
        for index, calls in self._calls.items():
            if calls:
                self._choices[index]["message"]["tool_calls"] = [{"function": {}} | call for call in calls.values()]
        return self.body and self.body | {"choices": [self._choices[index] for index in sorted(self._choices)]}

    @property
    def is_whole(self) -> bool:
        reasons = [choice["finish_reason"] for choice in self._choices.values()]
        return self.has_ended or (bool(reasons) and all(reasons))


def _extend(whole: Record, piece: Record) -> None:
    for key, value in piece.items():
        so_far = whole.get(key)
        if isinstance(so_far, dict) and isinstance(value, dict):
            _extend(so_far, value)
        elif isinstance(so_far, str | list) and type(value) is type(so_far):
            whole[key] = (value or so_far) if key in _SENT_WHOLE else whole[key] + value
        elif value is not None or key not in whole:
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
