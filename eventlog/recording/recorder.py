"""Writing model calls into a session, each message once."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, cast
from weakref import WeakSet

import attrs

from eventlog.gate import Gate
from eventlog.log import EventLog
from eventlog.model.codec import decode
from eventlog.model.messages import ConversationMessage, TextBlock, ToolResultBlock, ToolUseBlock
from eventlog.model.payloads import Payload, Repeat, RequestSettings, Retraction
from eventlog.model.times import now
from eventlog.recording.replies import Reply
from eventlog.replay.alignment import shared_length
from eventlog.replay.arranging import NO_OPENING
from eventlog.replay.asked import Asked, identity, in_full
from eventlog.replay.resume import resumed
from eventlog.store.rows import new_event_id, seal_payload
from projections.conversation import is_in_tags
from projections.matching import LoggedMessages, already_logged

_IS_RESUMED = attrgetter("is_resumed")
_SUMMARY_OPENING = "This session is being continued from a previous conversation"  # Claude Code's, after a compaction.


class Known(NamedTuple):
    """A message of a request, and its events: several, where resuming joined them."""

    identity: bytes
    event_ids: tuple[str, ...]
    is_resumed: bool = False


@attrs.define(eq=False)
class Call:
    """One request on its way."""

    asked: Asked
    # Stored with its reply, under `native["call"]`, for playback. They are "retry", "concurrent", "cut" (an error
    # follows the answer), "resumed", "proxy", "named" (its session has another id than the agent's), "subagent",
    # "side", "apart" (it was recorded apart from the session's transcript), "parallel" (it overlapped a call of any
    # session), "forced" (the model had to call one tool) and "played" (the reply is a copy from another recording).
    flags: set[str] = attrs.Factory(set)
    session_id: str = ""
    has_transcript: bool = False  # The agent names the session, and writes the call to its own transcript of it.
    keeps_ids: bool = False  # An import can find the call by its session or by the API's ids, so it needs no key.
    known: list[Known] | None = None  # Set once the request is in the log.


class Recorder:
    """Safe to share between threads. What others write to the session meanwhile is taken into account."""

    def __init__(self, log: EventLog, session_id: str) -> None:
        self._log, self._session_id = log, session_id
        self._mutex = threading.RLock()
        self._in_flight: WeakSet[Call] = WeakSet()
        self._logged: LoggedMessages[Known] = LoggedMessages()
        self._version: int | None = None  # The fields below are right while the session is at this version.
        self._live: list[str] = []
        self._latest: tuple[list[bytes], list[Known]] | None = None  # The conversation that `_live` is, if we know.
        self._settings: RequestSettings | None = None
        self._answered_calls: set[str] = set()
        self._response_ids: set[str | None] = set()  # Of the answers that were recorded.
        self._pending: dict[str, Payload] = {}
        self._bodies: dict[str, bytes | None] = {}  # By the id of a pending event.
        self._history: set[str] = set()  # The ids of those of them that the program had said before.

    def begin(self, call: Call) -> None:
        """Write the request before it is sent, so that not even a crash loses it."""
        if call.asked.continued_response:
            session = self._log.recording(self._session_id, is_apart=call.has_transcript)
            call.asked = in_full(call.asked, list(session.with_payloads()))
        with self._mutex:
            self._in_flight.add(call)
            for each in self._in_flight if len(self._in_flight) > 1 else ():
                each.flags.add("concurrent")
            with self._writing(call):
                known, old = self._add_request(call)
            call.known = known
            self._learn(known, old)

    def end(self, call: Call, reply: Reply, body: bytes | None, *, is_abandoned: bool = False) -> None:
        """Write the reply right after its own request, whatever was asked in between. Its first event keeps `body`."""
        answer, error = reply
        with self._mutex:
            self._in_flight.discard(call)
            with self._writing(call):
                live, settings = self._live, self._settings
                known, old = self._add_request(call)
                has_moved_on = self._live != live
                call.flags.update(["apart"] if call.has_transcript else [])
                call.flags.update(["cut"] if answer and error else [])
                call.flags.update(["resumed"] if any(map(_IS_RESUMED, known)) else [])
                native = {"call": dict.fromkeys(sorted(call.flags), True)}
                first = len(self._pending)
                if answer:
                    known = [
                        *known,
                        self._add_answer(call, attrs.evolve(answer, native=(answer.native or {}) | native)),
                    ]
                    self._live = [*self._live, *known[-1].event_ids]
                    self._latest = [*call.asked.identities, known[-1].identity], known
                if error:
                    self._add(attrs.evolve(error, native=(error.native or {}) | native))
                self._bodies = {list(self._pending)[first]: body}
                if is_abandoned and has_moved_on:  # A stream that is let go late must not take the conversation back.
                    self._restate(live, settings)
            self._learn(known, old)

    def _learn(self, conversation: Sequence[Known], start: int = 0) -> None:
        self._logged.add(
            ((each.identity, each) for each in conversation[start:]), conversation[start - 1] if start else None
        )

    def _add_answer(self, call: Call, answer: ConversationMessage) -> Known:
        """With its ids alone, it counts as the same call as the transcript's copy of it.

        Any other answer gets a key of its own, because mock servers and gateways reuse ids for different calls.
        """
        is_subagent = "subagent" in call.flags
        if not (call.keeps_ids and answer.response_id) or answer.response_id in self._response_ids:
            answer = attrs.evolve(answer, response_key=new_event_id(), request_id=None)
        event_id = self._add(attrs.evolve(answer, subagent=is_subagent))
        for report in () if answer.inherited else call.asked.api.extra_calls(answer):
            self._add(attrs.evolve(report, subagent=is_subagent))
        return Known(identity(answer), (event_id,))

    @contextmanager
    def _writing(self, call: Call) -> Iterator[None]:
        version, self._version, self._pending, self._history = self._version, None, {}, set()
        with self._log.transaction():
            if version != (latest := self._log.store.version(self._session_id)):
                self._load(call)
            yield
            time = now()
            events = [
                seal_payload(self._session_id, payload, time, key, self._bodies.pop(key, None))
                for key, payload in self._pending.items()
            ]
            self._log.write([event._replace(is_history=event.event_id in self._history) for event in events])
        self._version = latest + len(events)

    def _load(self, call: Call) -> None:
        session, api = self._log.recording(self._session_id, is_apart=call.has_transcript), call.asked.api
        self._latest, self._settings, self._answered_calls, self._response_ids, every = None, None, set(), set(), []
        for event, payload in session.with_payloads():
            self._note(payload)
            if isinstance(payload, ConversationMessage):
                every.append(Known(identity(payload), (event.event_id,)))
        self._learn(every)
        live = [(event.event_id, message) for event, message in session.live]
        self._live = [event_id for event_id, _ in live]
        as_logged = [Known(identity(message), (event_id,)) for event_id, message in live]
        unchanged = set(as_logged)
        parts = [Known(identity(message), tuple(part.sources)) for part, message in resumed(api, live)]
        self._learn([each._replace(is_resumed=each not in unchanged) for each in parts])
        self._learn(as_logged)

    def _add_request(self, call: Call) -> tuple[list[Known], int]:
        """Make the request the live branch. Returns its messages, and how many of the first are unchanged."""
        asked, (identities, latest) = call.asked, self._latest or ([], [])
        if latest is call.known and asked.settings == self._settings:
            return latest, len(latest)
        # The usual request is the conversation so far with more from the user or the tools. That needs no matching,
        # whose time grows with the history.
        is_next = (
            call.known is None and len(latest) == asked.answered > 0 and asked.identities[: len(latest)] == identities
        )
        old = len(latest) if is_next else 0
        matched: Sequence[Known | None] = [None] * (len(asked.messages) - old)
        if not is_next:
            matched = call.known or already_logged(self._logged, self._as_logged(asked), new_from=asked.answered)
        known, new = latest[:old], {}
        for index, each in enumerate(matched, old):
            if each is None or not each.event_ids:
                each = Known(asked.identities[index], (new_event_id(),))
                new[each.event_ids[0]] = self._marked(call, index)
                self._history.update(each.event_ids if index < asked.answered else ())
            known.append(each)
        event_ids = list({event_id: None for each in known[old:] for event_id in each.event_ids})
        self._restate(self._live + event_ids if is_next else event_ids, asked.settings, new)
        self._latest = asked.identities, known
        return known, old

    def _as_logged(self, asked: Asked) -> list[bytes]:
        """The identities of a request's messages, each as the log has it or would store it: perhaps with masks."""
        identities, gate = list(asked.identities), Gate(self._log.store) if self._log.store.private.exists else None
        for index, message in enumerate(asked.messages):
            if gate and identities[index] not in self._logged.by_key:
                event = seal_payload(self._session_id, message, None)._replace(is_history=index < asked.answered)
                identities[index] = identity(cast(ConversationMessage, decode("message", gate.as_stored(event))))
        return identities

    def _restate(
        self, wanted: list[str], settings: RequestSettings | None, new: dict[str, ConversationMessage] | None = None
    ) -> None:
        """Make the live branch the wanted messages, with the fewest events."""
        if settings and settings != self._settings:
            self._add(settings)
        in_place = len(self._live)
        if wanted[:in_place] != self._live:
            staying = set(wanted)
            if gone := [event_id for event_id in self._live if event_id not in staying]:
                self._add(Retraction("edit", tuple(gone)))
            in_place = shared_length([event_id for event_id in self._live if event_id in staying], wanted)
        for is_new, run in groupby(wanted[in_place:], key=(new or {}).__contains__):
            if new and is_new:
                for event_id in run:
                    self._add(self._unless_copy(new[event_id]), event_id)
            else:
                self._add(Repeat(tuple(run)))
        self._live, self._latest = wanted, None

    def _marked(self, call: Call, index: int) -> ConversationMessage:
        """Neither the opening that `to_request` supplies nor what an agent puts before a prompt is a prompt."""
        messages, message = call.asked.messages, call.asked.messages[index]
        following = next(
            (messages[n].role for n in range(index + 1, len(messages)) if messages[n].role != "system"), None
        )
        is_agents_own = following == "user" or _is_summary(message)
        is_context = call.has_transcript and message.role == "user" and is_agents_own
        return attrs.evolve(
            message, injected=is_context or message.text == NO_OPENING, subagent="subagent" in call.flags
        )

    def _unless_copy(self, message: ConversationMessage) -> ConversationMessage:
        """An answer that the program supplies is no model call, and an edited result is no second result."""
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
        elif isinstance(payload, ConversationMessage) and "call" in (payload.native or ()):
            self._response_ids.add(payload.response_id)
        for block in payload.blocks if isinstance(payload, ConversationMessage) else ():
            if isinstance(block, ToolResultBlock):
                self._answered_calls.add(block.tool_use_id)
            elif isinstance(block, ToolUseBlock):
                self._answered_calls.discard(block.id)


def _is_summary(message: ConversationMessage) -> bool:
    """Whether a message has the summary of a compaction, and no prompt beside it."""
    texts = [block.text for block in message.blocks if isinstance(block, TextBlock) and not is_in_tags(block.text)]
    return len(texts) == 1 and texts[0].startswith(_SUMMARY_OPENING)
