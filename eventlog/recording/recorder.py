"""Writing model calls into a session, each message once."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from weakref import WeakSet

import attrs

from eventlog.apis.base import Api
from eventlog.log import EventLog
from eventlog.model.messages import ConversationMessage, ToolResultBlock, ToolUseBlock
from eventlog.model.payloads import ApiError, Payload, Repeat, RequestSettings, Retraction, SessionDetails
from eventlog.model.times import now
from eventlog.replay.arranging import NO_OPENING
from eventlog.replay.asked import Asked, identity, in_full
from eventlog.replay.history import History, Known
from eventlog.replay.resume import resumed
from eventlog.store.rows import new_event_id, seal_payload


@attrs.define(eq=False)
class Call:
    """One request on its way. Playback reads its flags from `native["call"]` of its outcome."""

    asked: Asked
    is_retry: bool = False
    is_concurrent: bool = False
    known: list[Known] | None = None  # Set once the request is in the log.


class Recorder:
    """Safe to share between threads. What others write to the session meanwhile is taken into account."""

    def __init__(self, log: EventLog, session_id: str) -> None:
        log.append(session_id)  # Writes nothing, but refuses a bad id or a log that is only for reading.
        self.log, self._session_id = log, session_id
        self._mutex = threading.RLock()
        self._in_flight: WeakSet[Call] = WeakSet()
        self._history = History()
        self._version: int | None = None  # What follows holds while the session is at this version.
        self._live: list[str] = []
        self._settings: RequestSettings | None = None
        self._answered_calls: set[str] = set()
        self._pending: dict[str, Payload] = {}

    def begin(self, call: Call) -> None:
        """Write the request before it is sent, so that not even a crash loses it."""
        if call.asked.continued_response:
            call.asked = in_full(call.asked, list(self.log.session(self._session_id).with_payloads()))
        with self._mutex:
            self._in_flight.add(call)
            for each in self._in_flight:
                each.is_concurrent |= len(self._in_flight) > 1
            with self._writing(call.asked.api):
                known = self._add_request(call)
            call.known = known
            self._history.learn(known)

    def end(
        self, call: Call, answer: ConversationMessage | None, error: ApiError | None, *, is_abandoned: bool
    ) -> None:
        """Write the outcome right after its own request, whatever was asked in between."""
        with self._mutex:
            self._in_flight.discard(call)
            with self._writing(call.asked.api):
                latest = self._live, self._settings
                known = self._add_request(call)
                has_moved_on = call.known is not None and self._live != latest[0]
                flags = {"retry": call.is_retry, "concurrent": call.is_concurrent, "cut": bool(answer and error)}
                flags["resumed"] = any(each.is_resumed for each in known)
                native = {"call": {name: True for name, is_set in flags.items() if is_set}}
                if answer:
                    # Mock servers and gateways reuse response ids, and yet each call costs its own tokens.
                    answer = attrs.evolve(answer, response_key=new_event_id(), native=(answer.native or {}) | native)
                    known.append(Known(identity(answer), (self._add(answer),)))
                    self._live = [*self._live, *known[-1].event_ids]
                if error:
                    self._add(attrs.evolve(error, native=(error.native or {}) | native))
                if is_abandoned and has_moved_on:  # A stream that is let go late must not take the conversation back.
                    self._restate(*latest)
            self._history.learn(known)

    @contextmanager
    def _writing(self, api: Api) -> Iterator[None]:
        version, self._version, self._pending = self._version, None, {}
        with self.log.transaction():
            if version != (latest := self.log.store.version(self._session_id)):
                self._load(api)
            yield
            time = now()
            events = [seal_payload(self._session_id, payload, time, key) for key, payload in self._pending.items()]
            self.log.write(events)
        self._version = latest + len(events)

    def _load(self, api: Api) -> None:
        session = self.log.session(self._session_id)
        self._settings, self._answered_calls, every = None, set(), []
        for event, payload in session.with_payloads():
            self._note(payload)
            if isinstance(payload, ConversationMessage):
                every.append(Known(identity(payload), (event.event_id,)))
        self._history.learn(every)
        live = [(event.event_id, message) for event, message in session.live]
        self._live = [event_id for event_id, _ in live]
        as_logged = [Known(identity(message), (event_id,)) for event_id, message in live]
        unchanged = set(as_logged)
        parts = [Known(identity(message), tuple(part.sources)) for part, message in resumed(api, live)]
        self._history.learn([each._replace(is_resumed=each not in unchanged) for each in parts])
        self._history.learn(as_logged)

    def _add_request(self, call: Call) -> list[Known]:
        _, settings, messages = call.asked
        if self._settings is None and not self._live:
            self._add_details(settings.api)
        matched: Sequence[Known | None] | None = call.known
        if matched is None:
            answered = max((n for n, message in enumerate(messages, 1) if message.role == "assistant"), default=0)
            matched = self._history.match([identity(message) for message in messages], answered)
        known, new = [], {}
        for message, each in zip(messages, matched, strict=True):
            if each is None or not each.event_ids:
                each = Known(identity(message), (new_event_id(),))
                new[each.event_ids[0]] = message
            known.append(each)
        self._restate(list({event_id: None for each in known for event_id in each.event_ids}), settings, new)
        return known

    def _add_details(self, api: str) -> None:
        if not self.log.store.version(self._session_id):
            self._add(SessionDetails(agent=f"{api}-sdk"))

    def _restate(
        self, wanted: list[str], settings: RequestSettings | None, new: dict[str, ConversationMessage] | None = None
    ) -> None:
        """Make the live branch the wanted messages, with the fewest events."""
        if settings and settings != self._settings:
            self._add(settings)
        staying = set(wanted)
        if gone := [event_id for event_id in self._live if event_id not in staying]:
            self._add(Retraction("edit", tuple(gone)))
        kept = [event_id for event_id in self._live if event_id in staying]
        in_place = next((n for n, event_id in enumerate(kept) if event_id != wanted[n]), len(kept))
        for is_new, run in groupby(wanted[in_place:], key=(new or {}).__contains__):
            if new and is_new:
                for event_id in run:
                    self._add(self._marked(new[event_id]), event_id)
            else:
                self._add(Repeat(tuple(run)))
        self._live = wanted

    def _marked(self, message: ConversationMessage) -> ConversationMessage:
        """A supplied opening is no prompt, a supplied answer no model call, and an edited result no second one."""
        if message.text == NO_OPENING:
            return attrs.evolve(message, injected=True)
        results = [block.tool_use_id for block in message.blocks if isinstance(block, ToolResultBlock)]
        is_copy = message.role == "assistant" or (bool(results) and self._answered_calls.issuperset(results))
        return attrs.evolve(message, inherited=True) if is_copy else message

    def _add(self, payload: Payload, event_id: str | None = None) -> str:
        event_id = event_id or new_event_id()
        self._pending[event_id] = payload
        self._note(payload)
        return event_id

    def _note(self, payload: Payload | None) -> None:
        if isinstance(payload, RequestSettings):
            self._settings = payload
        for block in payload.blocks if isinstance(payload, ConversationMessage) else ():
            if isinstance(block, ToolResultBlock):
                self._answered_calls.add(block.tool_use_id)
            elif isinstance(block, ToolUseBlock):
                self._answered_calls.discard(block.id)
