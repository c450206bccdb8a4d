"""One recorded request, from its bytes to its outcome."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import attrs
import httpx2

from eventlog.adapters.http import as_itself, is_model_call, is_retry
from eventlog.apis.base import Api
from eventlog.errors import BadInput, EventLogError
from eventlog.model.jsontext import map_strings
from eventlog.model.payloads import MASK, ApiError
from eventlog.replay.asked import read_request
from eventlog.replay.outcomes import ABANDONED, Outcome, StreamReader, failure, read_response
from eventlog.replay.recorder import Call, Recorder

# Model calls in forms that can't be recorded: the Responses API, Bedrock and Vertex. To let them by would hide a gap.
_OTHER_MODEL_CALLS = ("/responses", "/invoke", "/invoke-with-response-stream", ":rawPredict", ":streamRawPredict")
_KEY_HEADER_WORDS = ("auth", "key", "token", "cookie")
# A shorter one is a placeholder, and masking it would garble the words that hold it.
_KEY_LENGTH_MIN = 8


class Recording(NamedTuple):
    api: Api
    recorder: Recorder
    raises: bool

    def covers(self, request: httpx2.Request) -> bool:
        is_other = request.method == "POST" and request.url.path.endswith(_OTHER_MODEL_CALLS)
        return is_other or is_model_call(self.api, request)


class Exchange:
    """Its outcome is written once, by whichever of the ways to end comes first."""

    def __init__(self, recording: Recording, request: httpx2.Request) -> None:
        self._api, self._recorder, self._raises = recording
        self._request = request
        self._call: Call | None = None
        self._started = time.perf_counter()
        self._once = threading.Lock()
        self.stream = StreamReader(self._api)

    def begin(self) -> bool:
        """Write the request. False if it can't be read: then its response is none of our business."""
        with self._guarded():
            if not is_model_call(self._api, self._request):
                raise BadInput(
                    f"only calls to {self._api.path} can be recorded, not to {self._request.url.path}; "
                    'make it with the original client, or record with on_error="warn"'
                )
            self._call = Call(read_request(self._api, self._request.content), is_retry(self._request))
            self._recorder.begin(self._call)
        self._started = time.perf_counter()
        return self._call is not None

    @property
    def has_ended(self) -> bool:
        return self._once.locked()

    def is_streamed(self, response: httpx2.Response) -> bool:
        is_asked = self._call is not None and self._call.asked.settings.settings.get("stream")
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
            self._write(self.stream.outcome(cause), is_abandoned)

    def fail(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            self.end_stream(failure(self._api, type(error).__name__, str(error)))
        else:  # The caller was cancelled or interrupted, or let go of the stream.
            self.abandon()

    def abandon(self) -> None:
        self.end_stream(failure(self._api, ABANDONED, "the caller stopped waiting for the answer"), is_abandoned=True)

    def _write(self, outcome: Outcome, is_abandoned: bool = False) -> None:
        assert self._call is not None
        latency_ms = round((time.perf_counter() - self._started) * 1000)
        answer = outcome.answer and attrs.evolve(outcome.answer, latency_ms=latency_ms)
        error = outcome.error and attrs.evolve(self._without_keys(outcome.error), latency_ms=latency_ms)
        with self._guarded():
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

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._raises:
                logging.getLogger("eventlog").warning("a model call was not recorded in full: %s", error)
            elif isinstance(error, EventLogError):
                raise as_itself(self._api, error)  # noqa: B904
            else:
                raise as_itself(self._api, EventLogError(f"the call could not be recorded: {error!r}")) from error
