"""A recording as a series of steps. A step is one model call."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import attrs

from eventlog.apis.registry import APIS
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

    def has(self, flag: str) -> bool:
        return bool(self.flags and self.flags.get(flag))

    def messages(self) -> list[tuple[str, ConversationMessage]]:
        """What was asked, by event id: the live branch as it stood just before the reply."""
        return [(event.event_id, message) for event, message in live_messages(self.history[: self.start])]


def numbered_session(first: str, number: int) -> str:
    """The id of a run's first conversation, or of a later one."""
    return first if number == 1 else f"{first}.{number}"


def recorded_steps(log: EventLog, session_id: str) -> list[Step]:
    """The steps of a session, and those that the proxy sorted into its subagents and its run's other sessions."""
    with log.store.snapshot() as db:
        steps = _steps_of(log.recording(session_id))
        if not steps or any(step.has("proxy") for step in steps):
            later = [
                each for each in ids_with_prefix(db, f"{session_id}.", -1, Filters()) if _is_numbered(each, session_id)
            ]
            families = [log.sessions(Filters(each, subagents=True)) for each in (session_id, *later)]
            others = {each.session_id for family in families for each in family} - {session_id}
            steps += [step for each in others for step in _steps_of(log.recording(each)) if step.has("proxy")]
    steps.sort(key=lambda step: step.history[step.start][0].position)
    for number, step in enumerate(steps, 1):
        step.number = number
    return steps


def step_numbers(log: EventLog, session_id: str) -> dict[int, int]:
    """By the position of each event of a session, the number of the step that it is part of or leads up to."""
    steps = [step for step in recorded_steps(log, session_id) if step.session_id == session_id]
    ends = [step.end.position for step in steps]
    positions = [event.position for event, _ in steps[0].history if event.position <= ends[-1]] if steps else []
    return {position: steps[bisect_left(ends, position)].number for position in positions}


def _is_numbered(session_id: str, first: str) -> bool:
    return bool(re.fullmatch(r"\.\d+", session_id.removeprefix(first)))


def _steps_of(session: Session) -> list[Step]:
    history = list(session.with_payloads())
    steps: list[Step] = []
    settings, previous = None, None
    for start, (event, payload) in enumerate(history):
        if isinstance(payload, RequestSettings):
            settings = payload if payload.api in APIS else None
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
        elif payload.role == "assistant" and not payload.injected and not payload.inherited:
            if last and last.answer and is_more_of(last.answer, payload, previous):
                blocks, usage = last.answer.blocks + payload.blocks, payload.usage or last.answer.usage
                last.answer = attrs.evolve(payload, blocks=blocks, usage=usage, native=None)
                last.end = event
            else:
                steps.append(attrs.evolve(step, answer=payload))
        previous = payload if isinstance(payload, ConversationMessage) else None
    return _without_retried(steps)


def _without_retried(steps: Sequence[Step]) -> list[Step]:
    """The program never saw the failures that its client retried."""
    kept: list[Step] = []
    for step in steps:
        failures = (each for each in reversed(kept) if each.error and each.messages() == step.messages())
        if step.flags and step.has("retry") and (failed := next(failures, None)):
            kept.remove(failed)
            step.flags = (failed.flags or {}) | step.flags
        kept.append(step)
    return kept
