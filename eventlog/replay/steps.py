"""A session as a series of model calls."""

from collections.abc import Sequence
from typing import Any

import attrs

from eventlog.apis.registry import APIS
from eventlog.model.event import Event
from eventlog.model.messages import ConversationMessage
from eventlog.model.payloads import ApiError, Payload, Repeat, RequestSettings, Retraction
from eventlog.replay.arranging import is_more_of
from eventlog.session import Session, live_messages


@attrs.define(eq=False)
class Step:
    """One model call. Its outcome begins at index `start` of the session's history."""

    history: Sequence[tuple[Event, Payload | None]] = attrs.field(repr=False)
    start: int
    settings: RequestSettings | None
    flags: dict[str, Any] | None  # None where the call was imported or appended, not recorded.
    is_shared: bool  # It was made in the session that this one is a fork of.
    answer: ConversationMessage | None = None
    error: ApiError | None = None

    def has(self, flag: str) -> bool:
        return bool(self.flags and self.flags.get(flag))

    def messages(self) -> list[tuple[str, ConversationMessage]]:
        """What was asked, by event id: the live branch as it stood just before the outcome."""
        return [(event.event_id, message) for event, message in live_messages(self.history[: self.start])]


def steps_of(session: Session) -> list[Step]:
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
        step = Step(history, start, settings, flags, is_shared=event.session_id != session.session_id)
        last = steps[-1] if steps else None
        if isinstance(payload, ApiError):
            if last and step.has("cut"):
                last.error = payload
            elif flags is not None:  # The errors in a transcript are those that its agent retried.
                steps.append(attrs.evolve(step, error=payload))
        elif payload.role == "assistant" and not payload.injected and not payload.inherited:
            if last and last.answer and is_more_of(last.answer, payload, previous):
                blocks, usage = last.answer.blocks + payload.blocks, payload.usage or last.answer.usage
                last.answer = attrs.evolve(payload, blocks=blocks, usage=usage, native=None)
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
