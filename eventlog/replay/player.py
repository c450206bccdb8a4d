"""Answering requests from a session, step by step."""

import difflib
import json
import textwrap
import threading
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from typing import Any

import attrs

from eventlog.errors import BadInput, EventLogError
from eventlog.formats.api import Api
from eventlog.formats.apis import APIS
from eventlog.model.messages import ConversationMessage
from eventlog.model.payloads import ApiError, RequestSettings
from eventlog.replay.asked import Asked, spelt_out
from eventlog.replay.resume import DELIVERY_SETTINGS, resumed
from eventlog.session import Session, live_messages

DIFF_LINES_MAX = 60
_DIFF_WIDTH = 110

_Text = list[tuple[str, str]]


class PlaybackMismatch(EventLogError, AssertionError):
    """The program did not ask what was recorded. `step` counts model calls from 1; a tool call has none."""

    def __init__(self, message: str, step: int | None) -> None:
        super().__init__(message, step)
        self.step = step

    def __str__(self) -> str:
        return str(self.args[0])


@attrs.define(eq=False)
class Step:
    """One model call. Its request is the live branch as it stood at `place`, among the session's events."""

    place: int
    settings: RequestSettings | None
    flags: dict[str, Any] | None  # None where the call was imported or appended, not recorded.
    is_shared: bool  # It was made in the session that this one is a fork of.
    answer: ConversationMessage | None = None
    error: ApiError | None = None

    def has(self, flag: str) -> bool:
        return bool(self.flags and self.flags.get(flag))


class Player:
    """Safe to share between threads. It needs no log once it is made."""

    def __init__(self, session: Session) -> None:
        self._session_id = session.session_id
        self._history = list(session.with_payloads())
        self._steps = self._without_retried(self._read_steps())
        if not self._steps:
            raise BadInput(f"the session {session.session_id} has no model call to play back")
        self._unused = list(self._steps)
        self._mismatch: PlaybackMismatch | None = None
        self._mutex = threading.Lock()

    def play(self, api: Api, asked: Asked, *, is_retry: bool = False) -> Step:
        """The step that answers a request. A retry gets the failure again, as the recorded retries did."""
        with self._mutex:
            if is_retry:
                for step in reversed(self._steps):
                    if step.error and step not in self._unused and self._is_asked(step, api, asked):
                        return step
            for step, skipped in self._next_steps():
                if self._is_asked(step, api, asked):
                    self._unused = [each for each in self._unused[skipped:] if each is not step]
                    return step
            if not self._unused:
                last = _lines([pair for message in asked.messages[-1:] for pair in spelt_out(message)])
                raise self.refuse("\n".join(["the recording has ended, but the program asks more:", *_shortened(last)]))
            recorded, got = map(_lines, self._texts(self._likeliest(api, asked), api, asked))
            diff = list(difflib.unified_diff(recorded, got, "recorded", "asked", lineterm="", n=2))
            cause = "\n".join(["the request is not the recorded one:", *_shortened(diff)])
            raise self.refuse(cause, self._likeliest(api, asked))

    def refuse(self, cause: str, step: Step | None = None) -> PlaybackMismatch:
        """The error to raise. It is remembered, since an agent's own error handling may swallow it."""
        step = step or next(iter(self._unused), None)
        number = self._steps.index(step) + 1 if step else len(self._steps) + 1
        mismatch = PlaybackMismatch(f"{self._session_id}, step {number} of {len(self._steps)}: {cause}", number)
        self._mismatch = self._mismatch or mismatch
        return mismatch

    def finish(self) -> None:
        """Raises unless the program asked all that was recorded, and nothing else."""
        if self._mismatch:
            raise self._mismatch
        if count := len(self._unused):
            last = _lines([pair for _, message in self._asked_at(self._unused[0])[-1:] for pair in spelt_out(message)])
            cause = f"{count} step{' was' if count == 1 else 's were'} left unused; this one answers:"
            raise self.refuse("\n".join([cause, *_shortened(last)]))

    def _next_steps(self) -> Iterator[tuple[Step, int]]:
        """The steps that may come now, each with the number of those before it that it makes needless."""
        for start in self._starts():
            steps = self._unused[start:]
            overlapping = list(takewhile(lambda step: step.has("concurrent"), steps))
            yield from ((step, start) for step in overlapping or steps[:1])

    def _starts(self) -> list[int]:
        """A program that resumed a session began after the history that it was given."""
        if len(self._unused) < len(self._steps):
            return [0]
        given = takewhile(lambda step: step.is_shared or step.flags is None, self._steps)
        return sorted({0, len(list(given))} - {len(self._steps)})

    def _likeliest(self, api: Api, asked: Asked) -> Step:
        def difference(step: Step) -> int:
            recorded, got = self._texts(step, api, asked)
            return len(set(recorded) ^ set(got))

        return min((step for step, _ in self._next_steps()), key=difference)

    def _is_asked(self, step: Step, api: Api, asked: Asked) -> bool:
        recorded, got = self._texts(step, api, asked)
        return recorded == got

    def _texts(self, step: Step, api: Api, asked: Asked) -> tuple[_Text, _Text]:
        """The recorded request and the program's. Where the log holds more than was sent, both are resumed first."""
        sides = [self._asked_at(step), [(str(number), message) for number, message in enumerate(asked.messages)]]
        if step.flags is None or step.has("resumed"):
            conversations = [[message for _, message in resumed(api, side)] for side in sides]
        else:
            conversations = [[message for _, message in side] for side in sides]
        recorded, got = ([pair for message in each for pair in spelt_out(message)] for each in conversations)
        if step.settings is None or (step.flags is None and step.settings.api != api.name):
            return recorded, got
        return _settings_text(step.settings) + recorded, _settings_text(asked.settings) + got

    def _asked_at(self, step: Step) -> list[tuple[str, ConversationMessage]]:
        return [(event.event_id, message) for event, message in live_messages(self._history[: step.place])]

    def _read_steps(self) -> list[Step]:
        steps: list[Step] = []
        settings = None
        for place, (event, payload) in enumerate(self._history):
            if isinstance(payload, RequestSettings):
                settings = payload if payload.api in APIS else None
            if not isinstance(payload, ConversationMessage | ApiError):
                continue
            step = Step(place, settings, (payload.native or {}).get("call"), event.session_id != self._session_id)
            last = steps[-1] if steps else None
            if isinstance(payload, ApiError):
                if last and step.has("cut"):
                    last.error = payload
                elif step.flags is not None:
                    steps.append(attrs.evolve(step, error=payload))
            elif payload.role == "assistant" and not payload.injected and not payload.inherited:
                if last and last.answer and _is_same_response(last.answer, payload):
                    blocks, usage = last.answer.blocks + payload.blocks, payload.usage or last.answer.usage
                    last.answer = attrs.evolve(payload, blocks=blocks, usage=usage, native=None)
                else:
                    steps.append(attrs.evolve(step, answer=payload))
        return steps

    def _without_retried(self, steps: Sequence[Step]) -> list[Step]:
        """The program never saw the failures that its client retried."""
        kept: list[Step] = []
        for step in steps:
            failures = (each for each in reversed(kept) if each.error and self._asked_at(each) == self._asked_at(step))
            if step.flags and step.has("retry") and (failed := next(failures, None)):
                kept.remove(failed)
                step.flags = (failed.flags or {}) | step.flags
            kept.append(step)
        return kept


def _is_same_response(one: ConversationMessage, other: ConversationMessage) -> bool:
    ids = [(each.response_key, each.response_id, each.request_id) for each in (one, other)]
    return any(ids[0]) and ids[0] == ids[1]


def _settings_text(request: RequestSettings) -> _Text:
    settings = {"api": request.api} | request.settings
    return [
        (key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2, sort_keys=True))
        for key, value in sorted(settings.items())
        if key not in DELIVERY_SETTINGS
    ]


def _lines(text: _Text) -> list[str]:
    """Lines that fit a terminal, with what would be invisible or act on it spelt out."""
    return [
        f"{_visible(label)}: {_visible(piece)}"
        for label, value in text
        for line in value.split("\n")
        for piece in textwrap.wrap(
            line, _DIFF_WIDTH, expand_tabs=False, replace_whitespace=False, drop_whitespace=False
        )
        or [""]
    ]


def _visible(text: str) -> str:
    return text if text.isprintable() and text == text.rstrip() else repr(text)


def _shortened(lines: list[str]) -> Iterator[str]:
    yield from islice(lines, DIFF_LINES_MAX)
    if len(lines) > DIFF_LINES_MAX:
        yield f"… {len(lines) - DIFF_LINES_MAX:,} more lines"
