"""A recording as a series of steps. A step is one model call."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import attrs

from eventlog.apis.registry import RECORDED_APIS
from eventlog.log import EventLog
from eventlog.model.event import Event
from eventlog.model.messages import ConversationMessage
from eventlog.model.payloads import ApiError, Payload, Repeat, RequestSettings, Retraction
from eventlog.replay.arranging import is_more_of
from eventlog.session import Session, live_messages
from projections import Filters
from projections.sessions import ids_with_prefix


@attrs.define(eq=False)
class Step:
    """One model call. The events of its reply begin at index `start` of the session's history, and go up to `end`."""

    session_id: str
    history: Sequence[tuple[Event, Payload | None]] = attrs.field(repr=False)
    start: int
    end: Event
    settings: RequestSettings | None
    flags: dict[str, Any] | None  # None where the call was imported or appended, not recorded.
    is_shared: bool  # It was made in the session that this one is a fork of.
    answer: ConversationMessage | None = None
    error: ApiError | None = None
    number: int = 0
    body: bytes | None = attrs.field(default=None, repr=False)  # The response's own bytes, once they are fetched.

    @property
    def http(self) -> dict[str, Any]:
        """The response's `status` and `type`. For one of several equal calls, its place as `sent` and `answered`."""
        reply = self.answer or self.error
        return dict((reply.native or {}).get("http", {})) if reply else {}

    def has(self, flag: str) -> bool:
        return bool(self.flags and self.flags.get(flag))

    def messages(self) -> list[tuple[str, ConversationMessage]]:
        """What was asked, by event id: the live branch as it stood just before the reply."""
        return [(event.event_id, message) for event, message in live_messages(self.history[: self.start])]


def numbered_session(first: str, number: int) -> str:
    """The id of a run's first conversation, or of a later one."""
    return first if number == 1 else f"{first}.{number}"


def sessions_of_run(log: EventLog, session_id: str) -> list[str]:
    """A session, and then those that the proxy sorted the other calls of its run into."""
    with log.store.snapshot() as db:
        # In recordings from 0.2, the later conversations of a run are not beneath the first.
        later = [
            other for other in ids_with_prefix(db, f"{session_id}.", -1, Filters()) if _is_numbered(other, session_id)
        ]
        families = [log.sessions(Filters(first, subagents=True)) for first in (session_id, *later)]
        others = dict.fromkeys(member.session_id for family in families for member in family)
        return [session_id, *(other for other in others if other != session_id and is_proxied(log, other))]


def is_proxied(log: EventLog, session_id: str) -> bool:
    """Whether the proxy recorded something in a session. A fork may have nothing but what it shares."""
    sql = """
        SELECT 1 FROM events WHERE session_id = ? AND (
            type = 'fork' AND EXISTS (SELECT 1 FROM sessions WHERE session_id = ?1 AND parent_session_id IS NOT NULL)
            OR type IN ('message', 'error') AND json_extract(data, '$.native.call.proxy')
            OR type = 'action' AND json_extract(data, '$.action_id') GLOB 'http *'
        ) LIMIT 1
    """
    return bool(log.store.fetch(sql, (session_id,)))


def kept_bytes(log: EventLog, event: Event) -> bytes | None:
    """What was received for a recorded event, unless it has been erased."""
    is_recorded = event.type == "action" or '"http"' in event.data
    stored = log.store.at(event.position) if is_recorded else None
    return stored.record if stored and not stored.is_masked else None


def recorded_steps(log: EventLog, session_id: str) -> list[Step]:
    """The steps of a session and of the rest of its run."""
    with log.store.snapshot():
        steps = _without_retried(steps_of(log.recording(session_id)))
        if not steps or any(step.has("proxy") for step in steps):
            others = sessions_of_run(log, session_id)[1:]
            for other in others:
                steps += [step for step in _without_retried(steps_of(log.recording(other))) if step.has("proxy")]
    steps.sort(key=lambda step: step.history[step.start][0].position)
    for number, step in enumerate(steps, 1):
        step.number = number
    return steps


def run_of(log: EventLog, session_id: str) -> str:
    """The first session of the run that a session is part of."""
    sql = "SELECT parent_session_id FROM sessions WHERE session_id = ?"
    line = [session_id]
    while is_proxied(log, line[-1]) and (parent := log.store.fetch(sql, (line[-1],))[0][0]) and parent not in line:
        if not is_proxied(log, parent):
            break
        line.append(parent)
    return line[-1]


def step_numbers(log: EventLog, session_id: str) -> dict[int, int]:
    """By the position of each event of a session, the number in its run of the step that it is or leads up to."""
    steps = [step for step in recorded_steps(log, run_of(log, session_id)) if step.session_id == session_id]
    steps = steps or [step for step in recorded_steps(log, session_id) if step.session_id == session_id]
    ends = [step.end.position for step in steps]
    positions = [event.position for event, _ in steps[0].history if event.position <= ends[-1]] if steps else []
    return {position: steps[bisect_left(ends, position)].number for position in positions}


def _is_numbered(session_id: str, first: str) -> bool:
    return bool(re.fullmatch(r"\.\d+", session_id.removeprefix(first)))


def steps_of(session: Session) -> list[Step]:
    """Every attempt at a call, with those that a client retried."""
    history = list(session.with_payloads())
    steps: list[Step] = []
    settings, previous = None, None
    for start, (event, payload) in enumerate(history):
        if isinstance(payload, RequestSettings):
            settings = payload if payload.api in RECORDED_APIS else None
        elif isinstance(payload, Retraction | Repeat):
            previous = None
        if not isinstance(payload, ConversationMessage | ApiError):
            continue
        flags = (payload.native or {}).get("call")
        step = Step(session.session_id, history, start, event, settings, flags, event.session_id != session.session_id)
        last = steps[-1] if steps else None
        if isinstance(payload, ApiError):
            if last and step.has("cut"):
                last.error, last.end = payload, event
            elif flags is not None:  # The errors in a transcript are those that its agent retried.
                steps.append(attrs.evolve(step, error=payload))
        elif payload.role == "assistant" and not payload.injected and (not payload.inherited or step.has("played")):
            if last and last.answer and flags is None and is_more_of(last.answer, payload, previous):
                blocks, usage = last.answer.blocks + payload.blocks, payload.usage or last.answer.usage
                last.answer = attrs.evolve(payload, blocks=blocks, usage=usage, native=None)
                last.end = event
            else:
                steps.append(attrs.evolve(step, answer=payload))
        previous = payload if isinstance(payload, ConversationMessage) else None
    return steps


def _without_retried(steps: Sequence[Step]) -> list[Step]:
    """The program never saw the failures that its client retried."""
    kept: list[Step] = []
    for step in steps:
        failures = (
            earlier
            for earlier in reversed(kept)
            if earlier.error and earlier.settings == step.settings and earlier.messages() == step.messages()
        )
        if step.flags and step.has("retry") and (failed := next(failures, None)):
            kept.remove(failed)
            step.flags = (failed.flags or {}) | step.flags
        kept.append(step)
    return kept
