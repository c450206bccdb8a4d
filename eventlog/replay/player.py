"""Answering requests from a recording, step by step."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from operator import attrgetter
from typing import Literal

from eventlog.display import plural
from eventlog.errors import BadInput, EventLogError
from eventlog.log import EventLog
from eventlog.model.messages import ConversationMessage
from eventlog.replay.asked import Asked, in_full
from eventlog.replay.comparing import Wording, check_ignores, explained, ignoring, is_same_but_for_order, shortened
from eventlog.replay.fetches import Fetch, FetchRequest, recorded_fetches
from eventlog.replay.resume import resumed
from eventlog.replay.runs import Hosts
from eventlog.replay.steps import Step, kept_bytes, recorded_steps, sessions_of_run
from eventlog.store.pruned import last_prune

LiveFrom = int | Literal["mismatch"] | None
_NUMBER = attrgetter("number")


class PlaybackMismatch(EventLogError, AssertionError):
    """The program did not ask what was recorded. `step` counts model calls from 1; a tool call has none."""

    def __init__(self, message: str, step: int | None) -> None:
        super().__init__(message, step)
        self.step = step

    def __str__(self) -> str:
        return str(self.args[0])


class Player:
    """Safe to share between threads. It needs no log once it is made."""

    def __init__(
        self,
        log: EventLog,
        session_id: str,
        *,
        live_from: LiveFrom = None,
        ignore: str | Iterable[str] = (),
        allowed: Hosts = Hosts(),  # noqa: B008
        name: str | None = None,
    ) -> None:
        """Exchanges with the `allowed` hosts are not played. Messages call the recording by its `name`."""
        self.session_id, self._live_from, self._ignores = session_id, live_from, check_ignores(ignore)
        self.name, self.hosts, self.allowed = name or session_id, Hosts.of_run(log, session_id), allowed
        self.steps = recorded_steps(log, session_id)
        if self.steps and (pruned := last_prune(log.store, session_id)):
            raise BadInput(f"{self.name} can't be played, because it was {pruned.in_words()}")
        fetches = recorded_fetches(log, sessions_of_run(log, session_id))
        if not self.steps and not fetches and live_from != "mismatch":
            raise BadInput(f"the session {self.name} has no model call to play back")
        past_the_end = len(self.steps) + 1
        if live_from not in (None, "mismatch") and not (type(live_from) is int and 1 <= live_from <= past_the_end):
            has = f"{self.name} has {plural(len(self.steps), 'step')}"
            raise BadInput(f"{has}, so go live from a step from 1 to {past_the_end} or from mismatch, not {live_from}")
        self._first_live = live_from if isinstance(live_from, int) else past_the_end
        # One branch of a program may come to the end of its recording while the others have steps left.
        self._plays_on = live_from == "mismatch" and any(step.has("parallel") for step in self.steps)
        self._unused: dict[str, list[Step]] = {}  # By session. The sessions of a run can take turns in any way.
        for step in self.steps:
            step.body = kept_bytes(log, step.history[step.start][0])
            self._unused.setdefault(step.session_id, []).append(step)
        self._unused_fetches = [fetch for fetch in fetches if not allowed.has_url(fetch.request.url)]
        if live_from == "mismatch":
            self._forget_final_failures()
        self.played: list[Step] = []
        self.played_fetches: list[Fetch] = []
        self.sent_again: list[Fetch] = []  # The recording has no response to these, so they may have had their effect.
        self.is_live = live_from == 1 and not self._unused_fetches  # Then there is nothing to play.
        self._mismatch: PlaybackMismatch | None = None
        self._mutex = threading.Lock()

    def ignore(self, patterns: Iterable[str]) -> None:
        with self._mutex:
            self._ignores += [pattern for pattern in patterns if pattern not in self._ignores]

    def play(self, asked: Asked, *, is_retry: bool = False) -> Step | None:
        """The step that answers a request, or None if the model is to answer it."""
        with self._mutex:
            if self.is_live and not self._owed() and not self._plays_on:
                return None
            for earlier in reversed(self.played) if is_retry and not self.is_live else ():
                if earlier.error and self._is_asked(earlier, asked):
                    return earlier  # The recorded retries failed too.
            step = self._step_for(asked)
            if step:
                self._use(step)
            if step and step.number < self._first_live:
                self.played.append(step)
                return step
            if step is None and (self._live_from is None or self._owed()):
                raise self._explain(asked)
            self.is_live = True
            return None

    def play_fetch(self, request: FetchRequest, *, is_needed: bool) -> Fetch | None:
        """The exchange that answers a request. If one `is_needed` and there is none, that is a mismatch."""
        with self._mutex:
            if self.is_live and not self._plays_on:
                return None
            answered_first = sorted(self._unused_fetches, key=lambda fetch: not (fetch.response or fetch.is_erased))
            fetch = next((fetch for fetch in answered_first if self._is_sent(fetch, request)), None)
            if fetch and fetch.is_erased:
                raise self.refuse(f"{request.method} {request.url} was redacted or pruned, so it can't be played")
            if fetch:
                self._unused_fetches.remove(fetch)
            if fetch and fetch.response:
                self.played_fetches.append(fetch)
                return fetch
            if is_needed and (self._live_from is None or self._owed()):
                raise self._explain_fetch(request)
            self.sent_again += [fetch] if fetch and request.method != "GET" else []
            self.is_live |= is_needed
            return None

    def refuse(self, cause: str, step: Step | None = None) -> PlaybackMismatch:
        """The error to raise. It is remembered, since an agent's own error handling may swallow it."""
        step = step or next(iter(self._owed()), None)
        count = len(self.steps)
        at = f"step {step.number} of {count}" if step else f"after its {plural(count, 'step')}"
        mismatch = PlaybackMismatch(f"{self.name}, {at}: {cause}", step.number if step else count + 1)
        self._mismatch = self._mismatch or mismatch
        return mismatch

    def finish(self) -> None:
        """Raises unless the program asked all that was to be played, and nothing else."""
        if self._mismatch:
            raise self._mismatch
        if owed := self._owed():
            cause = f"{len(owed)} step{' was' if len(owed) == 1 else 's were'} left unused; this one answers:"
            raise self.refuse(_quoting(cause, [message for _, message in owed[0].messages()]))
        for fetch in self._unused_fetches if self._live_from is None else ():
            method, url, _ = fetch.request
            # Clients poll and listen as they have the time.
            if fetch.response and method not in ("GET", "HEAD") and self.hosts.has_url(url):
                raise self.refuse(f"the program did not send the recorded {method} {url}")

    def _forget_final_failures(self) -> None:
        """A run that is carried on must try again what it ended on, and not play the outage back."""
        last_answer = max((step.end.position for step in self.steps if not step.error), default=0)
        for steps in self._unused.values():
            while steps and steps[-1].error and (steps[-1].end.position > last_answer or steps[-1].has("parallel")):
                steps.pop()
        answered = [fetch for fetch in self._unused_fetches if fetch.response and not fetch.response.is_outage]
        last_answer = max([last_answer, *(fetch.end.position for fetch in answered)])
        for index, fetch in enumerate(self._unused_fetches):
            if fetch.response and fetch.response.is_outage and fetch.end.position > last_answer:
                self._unused_fetches[index] = fetch._replace(response=None)

    def _owed(self) -> list[Step]:
        """The steps that the program has yet to ask for. An agent makes a side call only if it has the time."""
        if self._live_from == "mismatch":
            return []
        unused = (step for steps in self._unused.values() for step in steps)
        return sorted((s for s in unused if s.number < self._first_live and not s.has("side")), key=_NUMBER)

    def _step_for(self, asked: Asked) -> Step | None:
        """Equal requests that were in flight together get their answers in the order in which they were sent."""
        matching = (step for step in self._next_steps() if self._is_asked(step, asked))
        first = next(matching, None) or self._step_with_twins_exchanged(asked)
        if first is None or "sent" not in first.http:
            return first
        return min((first, *(step for step in matching if "sent" in step.http)), key=lambda step: step.http["sent"])

    def _step_with_twins_exchanged(self, asked: Asked) -> Step | None:
        """Equal requests don't say which thread sent which, so a program may quote their answers in any order."""
        texts = {step.answer.text for step in self.played if step.answer and "sent" in step.http} - {""}
        steps = self._next_steps() if len(texts) > 1 else []
        return next((step for step in steps if is_same_but_for_order(texts, *self._wordings(step, asked))), None)

    def _next_steps(self) -> list[Step]:
        return sorted((step for steps in self._unused.values() for step in self._next_in(steps)), key=_NUMBER)

    def _next_in(self, unused: list[Step]) -> Iterator[Step]:
        """Calls that overlapped when they were recorded may come in any order."""
        for start in {0, self._given(unused)}:
            overlapping = list(takewhile(lambda step: step.has("concurrent") or step.has("side"), unused[start:]))
            yield from overlapping or unused[start : start + 1]

    def _given(self, unused: list[Step]) -> int:
        """How many steps a program may have been given as history, because it resumed the session after them."""
        if not unused or any(step.session_id == unused[0].session_id for step in self.played):
            return 0
        return len(list(takewhile(lambda step: step.is_shared or step.flags is None, unused)))

    def _use(self, step: Step) -> None:
        unused = self._unused[step.session_id]
        given = self._given(unused)
        self._unused[step.session_id] = [s for s in unused[given if step in unused[given:] else 0 :] if s is not step]

    def _explain(self, asked: Asked) -> PlaybackMismatch:
        step = min(self._next_steps(), key=lambda step: _distance(*self._wordings(step, asked)), default=None)
        if not step:
            cause = "the recording has ended, but the program makes another call:"
            return self.refuse(_quoting(cause, asked.messages))
        lines = explained(*self._wordings(step, asked))
        return self.refuse("\n".join(["the request is not the recorded one:", *lines]), step)

    def _explain_fetch(self, request: FetchRequest) -> PlaybackMismatch:
        same_host = [fetch for fetch in self._unused_fetches if fetch.response and fetch.request.host == request.host]
        pairs = [ignoring(self._ignores, (fetch.request.wording(), request.wording())) for fetch in same_host]
        if not pairs:
            return self.refuse(f"the recording has no response to {request.method} {request.url}")
        lines = explained(*min(pairs, key=lambda pair: _distance(*pair)))
        return self.refuse("\n".join([f"the request to {request.host} is not the recorded one:", *lines]))

    def _is_sent(self, fetch: Fetch, request: FetchRequest) -> bool:
        if not fetch.request.method:
            return fetch.request.url == request.url
        if not self._ignores and fetch.request[:2] != request[:2]:
            return False
        recorded, got = ignoring(self._ignores, (fetch.request.wording(), request.wording()))
        return recorded == got

    def _is_asked(self, step: Step, asked: Asked) -> bool:
        recorded, got = self._wordings(step, asked)
        return recorded == got

    def _wordings(self, step: Step, asked: Asked) -> Sequence[Wording]:
        """The recorded request and the program's. Where the log has more than was sent, both are resumed first."""
        if step.http or not asked.conversation:  # Recordings from 0.2 have the requests of a conversation as sent.
            asked = in_full(asked, step.history[: step.start])
        sides = [step.messages(), [(str(number), message) for number, message in enumerate(asked.messages)]]
        if asked.messages and (step.flags is None or step.has("resumed")):
            recorded, got = ([message for _, message in resumed(asked.api, side)] for side in sides)
        else:
            recorded, got = ([message for _, message in side] for side in sides)
        # An imported session may be played through another API than the one that its settings are for.
        has_settings = step.settings is not None and (step.flags is not None or step.settings.api == asked.api.name)
        settings = (step.settings, asked.settings) if has_settings else (None, None)
        return ignoring(self._ignores, [Wording.of(settings[0], recorded), Wording.of(settings[1], got)])


def _distance(*sides: Wording) -> int:
    recorded, got = ({*side.settings.items(), *side.messages} for side in sides)
    return len(recorded ^ got)


def _quoting(cause: str, messages: Sequence[ConversationMessage]) -> str:
    return "\n".join([cause, *shortened(Wording.of(None, messages[-1:]).lines())])
