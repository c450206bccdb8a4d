"""What to do with each request that a program sends: answer it from the log, send and record it, or only send it."""

import logging
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from weakref import WeakSet

import attrs
import httpx2

from eventlog.apis.base import Api
from eventlog.apis.credentials import Credentials
from eventlog.apis.registry import OTHER, api_of, is_model_path
from eventlog.errors import BadInput, EventLogError, PastLimit
from eventlog.model.jsontext import RECORD_BYTES_MAX
from eventlog.model.messages import ConversationMessage
from eventlog.recording.callers import caller_of
from eventlog.recording.exchange import Exchange, ModelExchange
from eventlog.recording.fetching import FetchExchange, fetch_request, played_fetch, write_fetch
from eventlog.recording.limits import LimitReached, Limits
from eventlog.recording.playing import played_step
from eventlog.recording.recorder import Call, Recorder
from eventlog.recording.replies import Reply, with_http
from eventlog.recording.sessions import OneSession
from eventlog.replay.asked import RequestReader
from eventlog.replay.fetches import ID_PREFIX, Fetch, FetchRequest
from eventlog.replay.player import PlaybackMismatch, Player
from eventlog.replay.runs import Hosts
from eventlog.replay.steps import Step
from eventlog.store.rows import new_event_id

# A played response; or an Exchange, once the request is in the log; or None, to send it unrecorded.
Begun = httpx2.Response | Exchange | None

_SIGN_IN_OR_TELEMETRY = re.compile(
    r"/(oauth2?|log-?in|sign-?in|telemetry|event_logging|analytics-events)(/|$)|/v1/(traces|metrics|logs)$"
    r"|/(token|client_secrets|realtime/sessions|traces/ingest)$|/v1internal:(?!generate|stream|count)"
)
_OAUTH_GRANT = re.compile(rb'grant_type(=|" ?:)')
# These cost nothing, but a program's next model call can depend on their answers.
_ABOUT_MODEL_CALLS = re.compile(r"[/:](count[-_]?[tT]okens|input_tokens)$|/conversations(/conv_|$)|/responses/resp_")


@attrs.define(eq=False)
class _InFlight:
    call: Call
    sent: int  # Its place among all the run's requests.
    twins: list["_InFlight"]  # The equal requests that were in flight with it, itself included.
    answered: int | None = None  # Its place among their answers.


@attrs.define
class Recording:
    """With `sessions` it records, and with `player` it plays back. With both, it plays until the player goes live."""

    sessions: OneSession | None = None
    player: Player | None = None
    raises: bool = True
    hosts: Hosts = Hosts()  # Every exchange with these is recorded, and not only model calls.  # noqa: RUF009
    limits: Limits | None = None
    # The proxy decides for itself what else may go out during playback. For a wrapped client that is a mismatch.
    is_behind_proxy: bool = False
    # Told of each answer that is played to an agent, whose transcript will have it as if it had been paid for.
    on_played: Callable[[ConversationMessage], None] = lambda _: None
    # Turns our errors into ones that the caller's SDK lets through.
    wrap_error: Callable[[EventLogError], EventLogError] = lambda error: error
    has_seen_a_call: bool = False
    failures: list[str] = attrs.Factory(list)
    _reader: RequestReader = attrs.Factory(RequestReader)
    _in_flight: WeakSet[_InFlight] = attrs.Factory(WeakSet)
    _tickets: Iterator[int] = attrs.Factory(count)
    _mutex: threading.Lock = attrs.Factory(threading.Lock)

    @property
    def is_live(self) -> bool:
        return self.player is None or self.player.is_live

    @property
    def credentials(self) -> Credentials:
        return self._reader.credentials

    def begin(self, request: httpx2.Request) -> Begun:
        return self.arrive(request)()

    def arrive(self, request: httpx2.Request) -> Callable[[], Begun]:
        """Do what depends on the order of requests. The function that it returns does what may wait for the log."""
        with self.guarded():
            url, path, content = str(request.url), request.url.path, _content(request)
            self.credentials.note_headers(request.headers.multi_items())
            self.credentials.masked_url(url)
            is_free = _ABOUT_MODEL_CALLS.search(path)
            api = api_of(url, path, content) if request.method == "POST" and not is_free else None
            is_private = _is_sign_in_or_telemetry(api, path, content)
            if api and not is_private:
                return self._model_call(request, api, content)
            is_allowed = self.player and not self.is_live and self.player.allowed.has_url(url)
            if not is_private and not is_allowed and (is_free or self.hosts.has_url(url)):
                return self._fetch(request, content, is_needed=not is_free)
            self._check_may_go(request)
        return lambda: None

    def _check_may_go(self, request: httpx2.Request) -> None:
        if self.player and not self.sessions and not self.is_behind_proxy:
            raise self.player.refuse(f"only model calls are played back, not {request.method} {request.url.path}")

    def _model_call(self, request: httpx2.Request, api: Api, content: bytes) -> Callable[[], Begun]:
        self.has_seen_a_call = True
        try:
            asked = self._reader.read(api, str(request.url), content)
        except BadInput as error:
            if self.player and not self.sessions:
                raise self.player.refuse(str(error)) from None
            raise
        call = Call(asked, {"retry"} if request.headers.get("x-stainless-retry-count", "0") != "0" else set())
        call.flags.update(["forced"] if api.forces_a_tool(asked.settings.settings) else [])
        if self.player and (caller := caller_of(request.headers)):
            self.player.ignore(caller.noise)
        if step := self.player and self.player.play(asked, is_retry="retry" in call.flags):
            return partial(self._play, request, call, step)
        return partial(self._record, request, self._take_off(call))

    def _play(self, request: httpx2.Request, call: Call, step: Step) -> httpx2.Response:
        if self.sessions:
            with self.guarded():
                self.sessions.played(call, request.headers, step)
        if step.answer and caller_of(request.headers):
            self.on_played(step.answer)
        try:
            response = played_step(step, call.asked)
        except BadInput as error:
            assert self.player
            raise self.wrap_error(self.player.refuse(str(error), step)) from None
        response.request = request
        return response

    def _take_off(self, call: Call) -> _InFlight:
        with self._mutex:
            others, asked = list(self._in_flight), call.asked
            twins = (
                other.twins
                for other in others
                if (other.call.asked.identities, other.call.asked.settings) == (asked.identities, asked.settings)
            )
            flight = _InFlight(call, next(self._tickets), next(twins, []))
            flight.twins.append(flight)
            self._in_flight.add(flight)
            for overlapping in (flight, *others) if others else ():
                overlapping.call.flags.add("parallel")
        return flight

    def _record(self, request: httpx2.Request, flight: _InFlight) -> Begun:
        assert self.sessions
        exchange = None
        try:
            with self.guarded():
                if self.limits:
                    self.limits.admit()
                recorder = self.sessions.recorder_for(flight.call, request.headers)
                recorder.begin(flight.call)
                write = partial(self._write_reply, recorder, flight)
                exchange = ModelExchange(self.guarded, flight.call, self.credentials, write)
        finally:
            if exchange is None:
                self._land(flight)
        return exchange

    def _land(self, flight: _InFlight) -> dict[str, int]:
        """What playback needs to tell this call from equal ones."""
        with self._mutex:
            self._in_flight.discard(flight)
            flight.answered = sum(twin.answered is not None for twin in flight.twins)
            return {"sent": flight.sent, "answered": flight.answered} if len(flight.twins) > 1 else {}

    def _write_reply(
        self, recorder: Recorder, flight: _InFlight, reply: Reply, body: bytes | None, is_abandoned: bool
    ) -> None:
        assert self.sessions
        reply = with_http(reply, place) if (place := self._land(flight)) else reply
        self.sessions.answered(flight.call, None if reply.error else reply.answer)
        recorder.end(flight.call, reply, body, is_abandoned=is_abandoned)

    def _fetch(self, request: httpx2.Request, content: bytes, *, is_needed: bool) -> Callable[[], Begun]:
        sent = fetch_request(request, content, self.credentials)
        if fetch := self.player and self.player.play_fetch(sent, is_needed=is_needed):
            return partial(self._play_fetch, request, fetch)
        if self.sessions and self.is_live:
            return partial(self._record_fetch, sent)
        self._check_may_go(request)
        return lambda: None

    def _play_fetch(self, request: httpx2.Request, fetch: Fetch) -> httpx2.Response:
        assert fetch.response
        if self.sessions:
            with self.guarded():
                if session_id := self.sessions.played_fetch(fetch):
                    for response in (None, fetch.response):
                        write_fetch(self.sessions.log, session_id, fetch.action_id, fetch.request, response)
        played = played_fetch(fetch.response)
        played.request = request
        return played

    def _record_fetch(self, sent: FetchRequest) -> Begun:
        assert self.sessions
        with self.guarded():
            session_id = self.sessions.session_for_fetches()
            write = partial(write_fetch, self.sessions.log, session_id, ID_PREFIX + new_event_id(), sent)
            write()
            return FetchExchange(self.guarded, self.credentials, write)
        return None

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Around work with the log. If it fails, so does the call, unless the user chose to be warned."""
        try:
            yield
        except (PlaybackMismatch, LimitReached) as refusal:
            raise self.wrap_error(refusal) from None
        except Exception as error:
            self.failures.append(str(error))
            if not self.raises and self.is_live:
                logging.getLogger("eventlog").warning("a model call was not recorded in full: %s", error)
            elif isinstance(error, EventLogError):
                raise self.wrap_error(error)  # noqa: B904
            else:
                raise self.wrap_error(EventLogError(f"the call could not be recorded: {error!r}")) from error


def _is_sign_in_or_telemetry(api: Api | None, path: str, content: bytes) -> bool:
    if api is None and _OAUTH_GRANT.search(content):
        return True
    return api in (None, OTHER) and bool(_SIGN_IN_OR_TELEMETRY.search(path))


def _content(request: httpx2.Request) -> bytes:
    try:
        content = request.content
    except httpx2.RequestNotRead:  # An upload that its client reads as it sends.
        return b""
    if encoding := request.headers.get("content-encoding"):
        try:
            return _decompressed(content, encoding)
        except BadInput:  # Only a conversation must be read. Any other body can go on as it is.
            if is_model_path(request.url.path):
                raise
    return content


def _decompressed(content: bytes, encoding: str) -> bytes:
    # Only a response knows how to decompress.
    response = httpx2.Response(200, headers={"content-encoding": encoding}, stream=httpx2.ByteStream(content))
    plain = bytearray()
    try:
        for chunk in response.iter_bytes():
            plain += chunk
            if len(plain) > RECORD_BYTES_MAX:
                raise PastLimit(f"the request's body is larger than the limit of {RECORD_BYTES_MAX >> 20} MiB")
    except httpx2.DecodingError as error:
        raise BadInput(f"the request's body is not valid {encoding}: {error}") from None
    return bytes(plain)
