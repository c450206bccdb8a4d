"""Comparing two runs: where they part, and how their tool calls and tokens differ."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from eventlog.log import EventLog
from eventlog.model.event import Event
from eventlog.model.messages import ContentBlock, ConversationMessage, TextBlock, ThinkingBlock
from eventlog.model.payloads import DamagedRecord, Fork, RequestSettings
from eventlog.replay.alignment import lined_up, shared_length
from eventlog.replay.asked import same_arguments
from eventlog.session import Session
from eventlog.timeline import Entry, describe, timeline
from projections.tool_calls import ToolCall
from projections.usage import COUNTERS, calls_in


class Utterance(NamedTuple):
    """One thing that was said or done. In history that a fork shares, `session_id` is the session it came from."""

    session_id: str
    version: int
    kind: str  # A role, or "thinking", "call", "result" or "event".
    text: str


class RunTokens(NamedTuple):
    """Sums over model calls. They are None when no call's usage is known."""

    input_tokens: int | None
    output_tokens: int | None
    cache_creation_input_tokens: int | None
    cache_read_input_tokens: int | None
    total_tokens: int | None
    responses: int
    unknown_responses: int


class Side(NamedTuple):
    """One side of a comparison. Its counts take in the history that it shares, so that the sides are alike."""

    session_id: str
    steps: int  # Its utterances. The name is older than the steps of playback, which are model calls.
    parts_at: Utterance | None  # Its first utterance that the other run lacks; None if it ends before one.
    tool_calls: int
    tokens: RunTokens


class CallChange(NamedTuple):
    """A call that only one run made, or that both made with different results."""

    a: ToolCall | None
    b: ToolCall | None


class SessionDiff(NamedTuple):
    shared_steps: int
    a: Side
    b: Side
    calls: list[CallChange]
    settings: list[str]  # The names of those that differ, where both runs recorded their requests.


class _Keyed(NamedTuple):
    utterance: Utterance
    key: object  # What the utterance says, without the ids and times that differ between any two runs.


def diff_sessions(log: EventLog, a: str, b: str) -> SessionDiff:
    """Compare the whole records of two sessions, whether or not one is a fork of the other."""
    with log.store.snapshot():
        sessions = log.session(a), log.session(b)
        entries = [list(timeline(log, session)) for session in sessions]
    events = {event.position: event for session in sessions for event in session.events}
    common = set.intersection(*({entry.event.position for entry in side} for side in entries))
    compared = [_without_detours(side, common) for side in entries]
    utterances = [[each for entry in side for each in _utterances(entry, events)] for side in compared]
    calls = [[item for entry in side for item in entry.items if isinstance(item, ToolCall)] for side in entries]
    shared = shared_length(*([each.key for each in side] for side in utterances))
    run_a, run_b = (
        Side(session.session_id, len(own), own[shared].utterance if own[shared:] else None, len(made), _tokens(session))
        for session, own, made in zip(sessions, utterances, calls, strict=True)
    )
    return SessionDiff(shared, run_a, run_b, list(_call_changes(*calls)), _changed_settings(*sessions))


def _without_detours(entries: list[Entry], common: set[int]) -> list[Entry]:
    """A Codex fork lacks what its parent took back before it was forked. That is not where the two part."""
    end = max((index for index, entry in enumerate(entries) if entry.event.position in common), default=0)
    return [entry for entry in entries[:end] if entry.event.position in common] + entries[end:]


def _utterances(entry: Entry, events: Mapping[int, Event]) -> Iterator[_Keyed]:
    """An utterance for each block, since writers differ in how many messages they make of one response."""

    def said(kind: str, text: str, key: object = None, event: Event = entry.event) -> _Keyed:
        return _Keyed(Utterance(event.session_id, event.version, kind, text), (kind, key or text))

    if not isinstance(entry.payload, ConversationMessage):
        if not isinstance(entry.payload, Fork | DamagedRecord):
            yield said("event", describe(entry.payload))
        return
    for item in entry.items:
        if isinstance(item, ToolCall):
            if item.status != "orphan":
                yield said("call", f"{item.name} {item.input}", _call_key(item))
            if item.result_position is not None:
                text = f"failed: {item.output}" if item.status == "error" else item.output or ""
                yield said("result", text, _result_key(item), events[item.result_position])
        elif text := _text_of(item):
            kind = "thinking" if isinstance(item, ThinkingBlock) else entry.payload.role
            yield said(kind, text, None if isinstance(item, TextBlock | ThinkingBlock) else item)


def _text_of(block: ContentBlock) -> str:
    if isinstance(block, TextBlock):
        return block.text
    return block.thinking if isinstance(block, ThinkingBlock) else f"[{getattr(block, 'kind', block.block_type)}]"


def _call_key(call: ToolCall) -> tuple[str, str | None]:
    return call.name, call.input and same_arguments(call.input)


def _result_key(call: ToolCall) -> tuple[bool, str | None]:
    return call.status == "error", call.output


def _call_changes(a: Sequence[ToolCall], b: Sequence[ToolCall]) -> Iterator[CallChange]:
    for in_a, in_b in lined_up(list(map(_call_key, a)), list(map(_call_key, b))):
        one, other = None if in_a is None else a[in_a], None if in_b is None else b[in_b]
        if not (one and other) or _result_key(one) != _result_key(other):
            yield CallChange(one, other)


def _tokens(session: Session) -> RunTokens:
    """The reports give a shared model call to one session alone. Here it counts for each run that has it."""
    responses = calls_in(session.events, None)
    known = [usage for usage in responses.values() if usage.is_known]
    sums = [sum(getattr(usage, name) for usage in known) for name in COUNTERS]
    counters = [None if responses and not known else count for count in (*sums, sum(sums))]
    return RunTokens._make((*counters, len(responses), len(responses) - len(known)))


def _changed_settings(*sessions: Session) -> list[str]:
    a, b = map(_last_settings, sessions)
    return sorted(name for name in a | b if a.get(name) != b.get(name)) if a and b else []


def _last_settings(session: Session) -> dict[str, Any]:
    requests = [payload for _, payload in session.with_payloads() if isinstance(payload, RequestSettings)]
    return requests[-1].settings if requests else {}
