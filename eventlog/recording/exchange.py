"""One model call on its way: what to do with its request, and writing its reply."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import attrs
import httpx2

from eventlog.apis.registry import api_at
from eventlog.errors import BadInput, EventLogError
from eventlog.model.jsontext import map_strings
from eventlog.model.payloads import MASK, ApiError
from eventlog.recording.recorder import Call, Recorder
from eventlog.recording.replies import ABANDONED, Reply, StreamReader, failure, played_response, read_response
from eventlog.replay.asked import read_request
from eventlog.replay.player import Player

# Model calls in forms that can't be recorded. To let them by in silence would hide a gap.
_OTHER_MODEL_CALLS = ("/responses", "/invoke", "/invoke-with-response-stream", ":rawPredict", ":streamRawPredict")
_KEY_HEADER_WORDS = ("auth", "key", "token", "cookie")
# A shorter one is a placeholder, and masking it would garble the words that hold it.
_KEY_LENGTH_MIN = 8


@attrs.define
class Recording:
    """Decides for each request whether it is answered from the log, sent and recorded, or only sent."""

    recorder: Recorder | None = None
    player: Player | None = None
    raises: bool = True
    # Turns our errors into ones that the caller's SDK lets through.
    wrap_error: Callable[[EventLogError], EventLogError] = lambda error: error

    def begin(self, request: httpx2.Request) -> "httpx2.Response | Exchange | None":
        """A played response; or an Exchange, once the request is in the log; or None, to send it unrecorded."""
        path = request.url.path
        api = api_at(path) if request.method == "POST" else None
        step = None
        with self.guarded():
            if self.player and not api:
                raise self.player.refuse(f"only model calls are recorded, not {request.method} {path}")
            if not api:
                if request.method == "POST" and path.endswith(_OTHER_MODEL_CALLS):
                    raise BadInput(f"calls to {path} can't be recorded")
                return None
            is_retry = request.headers.get("x-stainless-retry-count", "0") != "0"
            call = Call(read_request(api, str(request.url), request.content), is_retry)
            if self.recorder:
                self.recorder.begin(call)
                return Exchange(self, self.recorder, call, request)
            assert self.player
            step = self.player.play(call.asked, is_retry=is_retry)
        return (
            played_response(call.asked.api, Reply(step.answer, step.error), call.asked.settings.settings)
            if step
            else None
        )

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Around work with the log. If it fails, so does the call, unless the user chose to be warned."""
        try:
            yield
        except Exception as error:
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
        self._started = time.perf_counter()
        self._once = threading.Lock()
        self.stream = StreamReader(self._api)

    @property
    def has_ended(self) -> bool:
        return self._once.locked()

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
        answer = reply.answer and attrs.evolve(reply.answer, latency_ms=latency_ms)
        error = reply.error and attrs.evolve(self._without_keys(reply.error), latency_ms=latency_ms)
        with self._recording.guarded():
            self._recorder.end(self._call, answer, error, is_abandoned=is_abandoned)

    def _without_keys(self, error: ApiError) -> ApiError:
        """A server that refuses a key may quote it, and so does the exception for a malformed header."""
        values = [v for name, v in self._request.headers.items() if any(word in name for word in _KEY_HEADER_WORDS)]
        keys = [word for value in values for word in value.split() if len(word) >= _KEY_LENGTH_MIN]

        def mask(text: str) -> str:
            for key in keys:
                text = text.replace(key, MASK)
            return text

        return attrs.evolve(error, text=mask(error.text), native=map_strings(mask, error.native))
