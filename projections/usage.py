"""The rules for counting model calls, as pure functions: which events report one, and which report to believe."""

from collections.abc import Container, Iterable
from typing import Any, NamedTuple

from projections.conversation import Logged

COUNTERS = ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class Usage(NamedTuple):
    """What a model call used. The counters are None if nobody recorded them."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_1h_input_tokens: int | None = None
    audio_input_tokens: int | None = None
    audio_output_tokens: int | None = None
    audio_cache_read_tokens: int | None = None
    tier: str | None = None
    reported_microdollars: int | None = None
    image_output_tokens: int | None = None
    web_searches: int | None = None
    billed_microdollars: int | None = None

    @property
    def is_known(self) -> bool:
        return self.output_tokens is not None

    @property
    def counters(self) -> tuple[int | None, ...]:
        return self[:4]


_UNKNOWN, _UNSAID = Usage(), Usage(0, 0, 0, 0)


def usage_in(form: dict[str, Any]) -> Usage:
    usage = form.get("usage")
    return _UNKNOWN if usage is None else Usage._make(map(usage.get, Usage._fields, _UNSAID))


def reports_a_call(event_type: str, form: dict[str, Any]) -> bool:
    """Whether an event tells of a model call. A copy tells of one only if it carries that call's usage."""
    if event_type != "message":
        return event_type == "usage"
    is_own_call = not (form.get("injected") or form.get("inherited") or form.get("usage_elsewhere"))
    return "usage" in form or (form["role"] == "assistant" and is_own_call)


def call_key(event_id: str, form: dict[str, Any]) -> str:
    """The same for every event that reports the same model call."""
    if "response_key" in form:
        return f"{'awaited' if form.get('awaited') else 'key'} {form['response_key']}"
    if "response_id" in form:
        return f"id {form['response_id']} {form.get('request_id', '')}"
    return f"event {event_id}"


def final_usage(earlier: Usage, form: dict[str, Any]) -> Usage:
    """The usage to believe once an event reports a call again.

    A streamed response grows, so the report with the most output is the final one. A correction always wins.
    """
    later = usage_in(form)
    if later == earlier or form.get("corrected"):
        return later
    fuller, other = (later, earlier) if _fullness(later) >= _fullness(earlier) else (earlier, later)
    # A transcript and a recording of one call can each know something about its price that the other does not.
    known = (mine if mine is not None else theirs for mine, theirs in zip(fuller, other, strict=True))
    return Usage._make(known) if fuller.counters == other.counters else fuller


def _fullness(usage: Usage) -> tuple[int, int]:
    return -1 if usage.output_tokens is None else usage.output_tokens, sum(filter(None, usage.counters))


def calls_in(history: Iterable[Logged], copies: Container[str] | None) -> dict[str, Usage]:
    """The model calls in one session's history, by `call_key`. Those of its subagents are left out.

    `copies` are the ids of its events that count elsewhere. With None, every copy counts here too.
    """
    calls: dict[str, Usage] = {}
    for event in history:
        if event.type in ("message", "usage"):
            form = event.form
            is_copy = copies is not None and (form.get("inherited") or event.event_id in copies)
            if not (form.get("nested") or is_copy) and reports_a_call(event.type, form):
                key = call_key(event.event_id, form)
                calls[key] = final_usage(calls.get(key, Usage()), form)
    return {key: usage for key, usage in calls.items() if not key.startswith("awaited ")} or calls
