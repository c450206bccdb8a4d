"""Comparing two runs: where they part, and how their tool calls and tokens differ."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from eventlog.apis.registry import RECORDED_APIS
from eventlog.log import EventLog
from eventlog.model.arguments import public
from eventlog.model.event import Event
from eventlog.model.messages import ContentBlock, ConversationMessage, TextBlock, ThinkingBlock
from eventlog.model.payloads import DamagedRecord, Fork, RequestSettings
from eventlog.replay.alignment import lined_up, shared_length
from eventlog.replay.asked import same_arguments
from eventlog.replay.comparing import Wording
from eventlog.replay.steps import recorded_steps, sessions_of_run, step_numbers
from eventlog.session import Session
from eventlog.timeline import Entry, describe, timeline
from projections.tool_calls import ToolCall
from projections.usage import COUNTERS, Usage, calls_in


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
    cost_microdollars: int | None = None  # None if any of its calls has no known price.
    parting_step: int | None = None  # The model call that `parts_at` is part of, or would be sent in.


class CallChange(NamedTuple):
    """A call that only one run made, or that both made with different results."""

    a: ToolCall | None
    b: ToolCall | None


class SettingChange(NamedTuple):
    """A part of a setting, such as "tools.0.description", as text. None where a run lacks it."""

    path: str
    a: str | None
    b: str | None


class SessionDiff(NamedTuple):
    shared_steps: int
    a: Side
    b: Side
    calls: list[CallChange]
    settings: list[str]  # The names of those that differ, where both runs recorded their requests.
    setting_changes: list[SettingChange]


class _Keyed(NamedTuple):
    utterance: Utterance
    key: object  # What the utterance says, without the ids and times that differ between any two runs.


class _Conversation(NamedTuple):
    session: Session
    utterances: list[_Keyed]
    calls: list[ToolCall]


_Pair = tuple[_Conversation | None, _Conversation | None]


@public
def diff_sessions(log: EventLog, a: str, b: str) -> SessionDiff:
    """Compare the whole records of two runs, whether or not one is a fork of the other."""
    log.ready("costs")
    with log.store.snapshot():
        runs = _conversations(log, a, b)
        pairs = list(_paired(*runs))
        partings = [_parting(log, (a, b), pair) for pair in pairs]
        first = min(partings, key=lambda parting: min((step for _, step in parting if step), default=float("inf")))
        sides = [_side(log, run, *parting) for run, parting in zip(runs, first, strict=True)]
    calls = [change for pair in pairs for change in _call_changes(*(side.calls if side else [] for side in pair))]
    changes = list(dict.fromkeys(change for x, y in pairs if x and y for change in _setting_changes(x, y)))
    names = sorted({change.path.partition(".")[0] for change in changes})
    return SessionDiff(sum(map(_shared, pairs)), sides[0], sides[1], calls, names, changes)


def _conversations(log: EventLog, *run_ids: str) -> list[list[_Conversation]]:
    runs = [list(map(log.session, sessions_of_run(log, run_id))) for run_id in run_ids]
    entries = {session: list(timeline(log, session)) for run in runs for session in run}
    events = {event.position: event for session in entries for event in session.events}
    common = set.intersection(*({entry.event.position for entry in entries[run[0]]} for run in runs))

    def conversation(session: Session) -> _Conversation:
        said = [keyed for entry in _without_detours(entries[session], common) for keyed in _utterances(entry, events)]
        calls = [item for entry in entries[session] for item in entry.items if isinstance(item, ToolCall)]
        return _Conversation(session, said, calls)

    return [list(map(conversation, run)) for run in runs]


def _paired(a: list[_Conversation], b: list[_Conversation]) -> Iterator[_Pair]:
    """Subagents can start in any order, so those that begin most alike go together."""
    yield a[0], b[0]
    candidates = sorted((-_shared((x, y)), i, j) for i, x in enumerate(a[1:]) for j, y in enumerate(b[1:]))
    left_a, left_b = dict(enumerate(a[1:])), dict(enumerate(b[1:]))
    for _, i, j in candidates:
        if i in left_a and j in left_b:
            yield left_a.pop(i), left_b.pop(j)
    yield from zip_longest(left_a.values(), left_b.values())


def _shared(pair: _Pair) -> int:
    return shared_length(*([keyed.key for keyed in side.utterances] if side else [] for side in pair))


def _parting(log: EventLog, run_ids: tuple[str, str], pair: _Pair) -> list[tuple[Utterance | None, int | None]]:
    """For each side, its first utterance that the other lacks, and that utterance's step."""
    shared, parting = _shared(pair), []
    for run_id, side in zip(run_ids, pair, strict=True):
        said = side.utterances[shared].utterance if side and side.utterances[shared:] else None
        parting.append((said, _step_of(log, run_id, side.session, said) if side and said else None))
    return parting


def _step_of(log: EventLog, run_id: str, session: Session, said: Utterance) -> int:
    stored = log.store.at_version(said.session_id, said.version)
    assert stored
    position = stored.event.position
    number = step_numbers(log, session.session_id).get(position)
    return number or 1 + sum(step.end.position < position for step in recorded_steps(log, run_id))


def _side(log: EventLog, run: list[_Conversation], parts_at: Utterance | None, step: int | None) -> Side:
    """The reports give a shared model call to one session alone. Here it counts for each run that has it."""
    responses = calls_in((event for member in run for event in member.session.events), None)
    sql = """
        SELECT iif(count(cost_microdollars) = ?2, coalesce(sum(cost_microdollars), 0), NULL)
        FROM costs WHERE response_key IN (SELECT value FROM json_each(?1))
    """
    [(cost,)] = log.store.fetch(sql, (json.dumps(list(responses)), len(responses)))
    utterances, calls = sum(len(member.utterances) for member in run), sum(len(member.calls) for member in run)
    return Side(run[0].session.session_id, utterances, parts_at, calls, _tokens(responses), cost, step)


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


def _tokens(responses: Mapping[str, Usage]) -> RunTokens:
    known = [usage for usage in responses.values() if usage.is_known]
    sums = [sum(getattr(usage, name) for usage in known) for name in COUNTERS]
    counters = [None if responses and not known else count for count in (*sums, sum(sums))]
    return RunTokens._make((*counters, len(responses), len(responses) - len(known)))


def _setting_changes(*pair: _Conversation) -> Iterator[SettingChange]:
    a, b = (_last_settings(side.session) for side in pair)
    for path in a | b if a and b else ():
        if a.get(path) != b.get(path):
            yield SettingChange(path, a.get(path), b.get(path))


def _last_settings(session: Session) -> dict[str, str]:
    requests = [payload for _, payload in session.with_payloads() if isinstance(payload, RequestSettings)]
    return Wording.of(requests[-1], ()).settings if requests and requests[-1].api in RECORDED_APIS else {}
