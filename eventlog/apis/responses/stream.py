"""The events in which the OpenAI Responses API streams a response."""

from collections.abc import Iterator

from eventlog.apis.base import Assembler, listed
from eventlog.model.fields import Record, text_at

# By the name in an event's type: the list of parts that the text belongs to, if any, and the text's key.
_TEXTS = {
    "output_text": ("content", "text"),
    "refusal": ("content", "refusal"),
    "reasoning_text": ("content", "text"),
    "reasoning_summary_text": ("summary", "text"),
    "function_call_arguments": (None, "arguments"),
    "custom_tool_call_input": (None, "input"),
}
_PART_EVENTS = {"content": "content_part", "summary": "reasoning_summary_part"}
_CALL_EVENTS = {"function_call": "function_call_arguments", "custom_tool_call": "custom_tool_call_input"}


class ResponseAssembler(Assembler):
    """The last event repeats the whole response, so the deltas matter only if the stream stops early."""

    def __init__(self) -> None:
        super().__init__()
        self._items: dict[int, Record] = {}

    def is_error(self, event: Record) -> bool:
        return event.get("type") in ("error", "response.failed") or super().is_error(event)

    def add(self, event: Record) -> None:
        name, _, stage = event["type"].removeprefix("response.").partition(".")
        if "response" in event:
            self.body = event["response"]
            self.has_ended = name in ("completed", "incomplete")
        elif name == "output_item":
            index = event.get("output_index", len(self._items) - (stage == "done" and self._last_is_open()))
            self._items[index] = event["item"] | ({"status": "in_progress"} if stage == "added" else {})
        elif stage == "delta" and name in _TEXTS and (target := self._items.get(event.get("output_index", -1))):
            list_key, key = _TEXTS[name]
            if list_key:
                parts = target[list_key] = target.get(list_key) or []
                if event.get(f"{list_key}_index", 0) >= len(parts):
                    parts.append({"type": name.replace("reasoning_summary", "summary")})
                target = parts[-1]
            target[key] = target.get(key, "") + event["delta"]

    def _last_is_open(self) -> bool:
        return self._items.get(len(self._items) - 1, {}).get("status") == "in_progress"

    def finished_body(self) -> Record:
        """Some servers leave the output out of the last event."""
        streamed = [self._items[index] for index in sorted(self._items)]
        return self.body and self.body | {"output": self.body.get("output") or streamed}


def write(response: Record, *, is_whole: bool) -> Iterator[Record]:
    events: list[tuple[str, Record]] = [
        ("created", {"response": response | {"status": "in_progress", "output": [], "usage": None}})
    ]
    for index, item in enumerate(response["output"]):
        events += [(name, {"output_index": index} | fields) for name, fields in _item_events(item)]
    if is_whole:
        events.append(("incomplete" if response.get("status") == "incomplete" else "completed", {"response": response}))
    for number, (name, fields) in enumerate(events):
        yield {"type": f"response.{name}", "sequence_number": number, **fields}


def _item_events(item: Record) -> Iterator[tuple[str, Record]]:
    """An item that was cut off gets no event that says it is done."""
    at, blank = {"item_id": item.get("id")}, dict(item)
    events: list[tuple[str, Record]] = []
    if name := _CALL_EVENTS.get(text_at(item, "type") or ""):
        key = _TEXTS[name][1]
        blank[key], text = "", text_at(item, key) or ""
        events += [(f"{name}.delta", at | {"delta": text}), (f"{name}.done", at | {key: text})]
    elif item.get("type") in ("message", "reasoning"):
        for list_key, part_event in _PART_EVENTS.items():
            for index, part in enumerate(listed(item.get(list_key))):
                blank[list_key], in_part = [], at | {f"{list_key}_index": index}
                events += [(name, in_part | fields) for name, fields in _part_events(part_event, part)]
    yield "output_item.added", {"item": blank}
    events.append(("output_item.done", {"item": item}))
    for name, fields in events:
        if item.get("status") != "in_progress" or not name.endswith(".done"):
            yield name, fields


def _part_events(part_event: str, part: Record) -> Iterator[tuple[str, Record]]:
    """Only a text comes in deltas. Any other part is whole from the start."""
    name = (text_at(part, "type") or "").replace("summary", "reasoning_summary")
    if name in _TEXTS and isinstance(text := part.get(key := _TEXTS[name][1]), str):
        yield f"{part_event}.added", {"part": part | {key: ""}}
        yield f"{name}.delta", {"delta": text, "logprobs": []}
        yield f"{name}.done", {key: text, "logprobs": []}
    else:
        yield f"{part_event}.added", {"part": part}
    yield f"{part_event}.done", {"part": part}
