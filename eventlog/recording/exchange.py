"""One model call on its way: what to do with its request, and writing its reply."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import attrs
import httpx2

from eventlog.apis.registry import APIS, api_at
from eventlog.errors import BadInput, EventLogError
from eventlog.model.fields import text_at
from eventlog.model.jsontext import map_strings
from eventlog.model.payloads import MASK, ApiError
from eventlog.recording.recorder import Call, Recorder
from eventlog.recording.replies import ABANDONED, Reply, StreamReader, failure, played_response, read_response
from eventlog.recording.sessions import OneSession
from eventlog.replay.asked import RequestReader
from eventlog.replay.player import PlaybackMismatch, Player

# Model calls in forms that can't be recorded. To let them by in silence would hide a gap.
_OTHER_MODEL_CALLS = (
    *("/invoke", "/invoke-with-response-stream", "/converse", "/converse-stream"),
    *(":rawPredict", ":streamRawPredict", "/v1/complete", "/v1/completions", "/interactions"),
)
_KEY_NAME_WORDS = ("auth", "key", "token", "cookie", "secret", "sig")
# A shorter one is a placeholder, and masking it would garble the words that hold it.
_KEY_LENGTH_MIN = 8


def is_model_call(request: httpx2.Request) -> bool:
    path = request.url.path
    return request.method == "POST" and (api_at(path) is not None or path.endswith(_OTHER_MODEL_CALLS))


@attrs.define
class Recording:
    """Decides for each request whether it is answered from the log, sent and recorded, or only sent.

    With `sessions` it records, and with `player` it plays back. With both, it plays back until the player goes live.
    """

    sessions: OneSession | None = None
    player: Player | None = None
    raises: bool = True
    # Turns our errors into ones that the caller's SDK lets through.
    wrap_error: Callable[[EventLogError], EventLogError] = lambda error: error
    has_seen_a_call: bool = False
    failures: list[str] = attrs.Factory(list)
    _reader: RequestReader = attrs.Factory(RequestReader)

    def begin(self, request: httpx2.Request) -> "httpx2.Response | Exchange | None":
        """A played response; or an Exchange, once the request is in the log; or None, to send it unrecorded."""
        if self.sessions and not is_model_call(request):
            return None
        self.has_seen_a_call, step = True, None
        with self.guarded():
            call = self._read(request)
            step = self.player.play(call.asked, is_retry="retry" in call.flags) if self.player else None
            if self.sessions and step:
                self.sessions.played(call, request.headers, step.answer, step.end)
            elif self.sessions:
                recorder = self.sessions.recorder_for(call, request.headers)
                recorder.begin(call)
                return Exchange(self, recorder, call, request)
        if step is None:
            return None
        response = played_response(call.asked.api, Reply(step.answer, step.error), call.asked.settings.settings)
        if step.answer and step.answer.request_id and (header := call.asked.api.request_id_header):
            response.headers[header] = step.answer.request_id  # So that the agent's new transcript adds no cost.
        response.request = request
        return response

    def _read(self, request: httpx2.Request) -> Call:
        path = request.url.path
        try:
            if not (api := api_at(path)) or request.method != "POST":
                raise BadInput(f"only calls to the APIs {', '.join(APIS)} can be recorded, not {request.method} {path}")
            content = request.content
            if encoding := request.headers.get("content-encoding"):  # Only a response knows how to decompress.
                content = httpx2.Response(200, headers={"content-encoding": encoding}, content=content).content
            asked = self._reader.read(api, str(request.url), content)
        except BadInput as error:
            if self.player and not self.sessions:
                raise self.player.refuse(str(error)) from None
            raise
        return Call(asked, {"retry"} if request.headers.get("x-stainless-retry-count", "0") != "0" else set())

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Around work with the log. If it fails, so does the call, unless the user chose to be warned."""
        try:
            yield
        except PlaybackMismatch as mismatch:
            raise self.wrap_error(mismatch) from None
        except Exception as error:
            self.failures.append(str(error))
            if not self.raises:
                logging.getLogger("eventlog").warning("a model call was not recorded in full: %s", error)
            elif isinstance(error, EventLogError):
                raise self.wrap_error(error)  # noqa: B904
            else:
                raise self.wrap_error(EventLogError(f"the call could not be recorded: {error!r}")) from error


class Exchange:
    """A call whose request is in the log. Its reply is written once, by whichever way to end comes first."""

    def __init__(self, recording: Recording, recorder: Recorder, call: Call, request: httpx2.Request) -> None:
        self._recording, self._recorder, self._call, self._request = recording, recorder, call, request
        self._api = call.asked.api
        self._request_id: str | None = None
        self._started = time.perf_counter()
        self._once = threading.Lock()
        self.stream = StreamReader(self._api)

    @property
    def has_ended(self) -> bool:
        return self._once.locked()

    def note_headers(self, response: httpx2.Response) -> None:
        if header := self._api.request_id_header:
            self._request_id = response.headers.get(header)

    def is_streamed(self, response: httpx2.Response) -> bool:
        is_asked = self._call.asked.settings.settings.get("stream")
        return bool(is_asked) and response.is_success and "json" not in response.headers.get("content-type", "")

    def end_with(self, response: httpx2.Response) -> None:
        """With a response that has been read."""
        if self.is_streamed(response):
            self.stream.feed(response.content)
            self.end_stream()
        elif self._once.acquire(blocking=False):
            self._write(read_response(self._api, response.status_code, response.content))

    def end_stream(self, cause: ApiError | None = None, *, is_abandoned: bool = False) -> None:
        if self._once.acquire(blocking=False):
            self._write(self.stream.reply(cause), is_abandoned)

    def fail(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            self.end_stream(failure(self._api, type(error).__name__, str(error)))
        else:  # The caller was cancelled or interrupted, or let go of the stream.
            self.abandon()

    def abandon(self) -> None:
        self.end_stream(failure(self._api, ABANDONED, "the caller stopped waiting for the answer"), is_abandoned=True)

    def _write(self, reply: Reply, is_abandoned: bool = False) -> None:
        latency_ms = round((time.perf_counter() - self._started) * 1000)
        answer, error = reply
        if answer:
            model = answer.model or text_at(self._call.asked.settings.settings, "model")
            answer = attrs.evolve(answer, latency_ms=latency_ms, model=model, request_id=self._request_id)
        error = error and attrs.evolve(self._without_keys(error), latency_ms=latency_ms)
        with self._recording.guarded():
            assert self._recording.sessions
            self._recording.sessions.answered(self._call, None if error else answer)
            self._recorder.end(self._call, Reply(answer, error), is_abandoned=is_abandoned)

    def _without_keys(self, error: ApiError) -> ApiError:
        """A server that refuses a key may quote it, and so does the exception for a malformed header."""
        url = self._request.url
        named = [*self._request.headers.items(), *url.params.multi_items(), ("auth", url.password)]
        values = [value for name, value in named if any(word in name.lower() for word in _KEY_NAME_WORDS)]
        keys = [word for value in values for word in value.split() if len(word) >= _KEY_LENGTH_MIN]

        def mask(text: str) -> str:
            for key in keys:
                text = text.replace(key, MASK)
            return text

        return attrs.evolve(error, text=mask(error.text), native=map_strings(mask, error.native))
