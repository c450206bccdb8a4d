"""Answering requests from a session, step by step."""

import difflib
import json
import textwrap
import threading
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from eventlog.apis.registry import APIS
from eventlog.errors import BadInput, EventLogError
from eventlog.model.messages import ConversationMessage
from eventlog.model.payloads import RequestSettings
from eventlog.replay.asked import Asked, in_full, spelt_out
from eventlog.replay.resume import resumed
from eventlog.replay.steps import Step, steps_of
from eventlog.session import Session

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


class Player:
    """Safe to share between threads. It needs no log once it is made."""

    def __init__(self, session: Session) -> None:
        self._session_id = session.session_id
        self._steps = steps_of(session)
        if not self._steps:
            raise BadInput(f"the session {session.session_id} has no model call to play back")
        self._unused = list(self._steps)
        self._mismatch: PlaybackMismatch | None = None
        self._mutex = threading.Lock()

    def play(self, asked: Asked, *, is_retry: bool = False) -> Step:
        """The step that answers a request. A retry gets the failure again, as the recorded retries did."""
        with self._mutex:
            if is_retry:
                for step in reversed(self._steps):
                    if step.error and step not in self._unused and self._is_asked(step, asked):
                        return step
            for step, skipped in self._next_steps():
                if self._is_asked(step, asked):
                    self._unused = [each for each in self._unused[skipped:] if each is not step]
                    return step
            raise self._explain(asked)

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
            cause = f"{count} step{' was' if count == 1 else 's were'} left unused; this one answers:"
            raise self.refuse(_quoting(cause, [message for _, message in self._unused[0].messages()]))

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

    def _explain(self, asked: Asked) -> PlaybackMismatch:
        def difference(step: Step) -> int:
            recorded, got = self._texts(step, asked)
            return len(set(recorded) ^ set(got))

        if not self._unused:
            return self.refuse(_quoting("the recording has ended, but the program asks more:", asked.messages))
        step = min((step for step, _ in self._next_steps()), key=difference)
        recorded, got = map(_lines, self._texts(step, asked))
        diff = list(difflib.unified_diff(recorded, got, "recorded", "asked", lineterm="", n=2))
        return self.refuse("\n".join(["the request is not the recorded one:", *_shortened(diff)]), step)

    def _is_asked(self, step: Step, asked: Asked) -> bool:
        recorded, got = self._texts(step, asked)
        return recorded == got

    def _texts(self, step: Step, asked: Asked) -> tuple[_Text, _Text]:
        """The recorded request and the program's. Where the log holds more than was sent, both are resumed first."""
        asked = in_full(asked, step.history[: step.start])
        sides = [step.messages(), [(str(number), message) for number, message in enumerate(asked.messages)]]
        if step.flags is None or step.has("resumed"):
            conversations = [[message for _, message in resumed(asked.api, side)] for side in sides]
        else:
            conversations = [[message for _, message in side] for side in sides]
        recorded, got = ([pair for message in each for pair in spelt_out(message)] for each in conversations)
        if step.settings is None or (step.flags is None and step.settings.api != asked.api.name):
            return recorded, got
        return _settings_text(step.settings) + recorded, _settings_text(asked.settings) + got


def _quoting(cause: str, messages: Sequence[ConversationMessage]) -> str:
    last = [pair for message in messages[-1:] for pair in spelt_out(message)]
    return "\n".join([cause, *_shortened(_lines(last))])


def _settings_text(request: RequestSettings) -> _Text:
    settings = {"api": request.api} | request.settings
    return [
        (key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2, sort_keys=True))
        for key, value in sorted(settings.items())
        if key not in APIS[request.api].delivery_settings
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
