"""An exchange on its way: its request is in the log, and its response is written when it ends."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

import httpx2

from eventlog.apis.credentials import Credentials
from eventlog.apis.registry import OTHER
from eventlog.apis.usage import USAGE_HEADERS
from eventlog.model.payloads import ApiError
from eventlog.recording.recorder import Call
from eventlog.recording.replies import (
    ABANDONED,
    Received,
    Reply,
    StreamReader,
    as_stored,
    failure,
    is_events,
    read_reply,
)

# Around work with the log: it decides what a failure of that work does to the program's call.
Guard = Callable[[], AbstractContextManager[None]]


class Exchange:
    """It is written once, by whichever way to end comes first."""

    def __init__(self, guarded: Guard) -> None:
        self._guarded, self._once = guarded, threading.Lock()
        self._response: httpx2.Response | None = None
        self._chunks: list[bytes] = []

    @property
    def has_ended(self) -> bool:
        return self._once.locked()

    @property
    def has_last_event(self) -> bool:
        """Whether a program that is given the chunks so far may act on the whole answer."""
        return False

    def note_headers(self, response: httpx2.Response) -> None:
        self._response = response

    def is_streamed(self, response: httpx2.Response) -> bool:
        is_json = response.headers.get("content-type", "").startswith("application/json")
        return response.is_success and not is_json and "content-length" not in response.headers

    def feed(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def end_with(self, response: httpx2.Response) -> None:
        """With a response that has been read."""
        if not self.has_ended:
            self.note_headers(response)
            self.feed(response.content)
            self.end()

    def end(self, cause: BaseException | None = None) -> None:
        """`cause` is why no more will come, if the server has not finished."""
        if self._once.acquire(blocking=False):
            with self._guarded():
                self._write(b"".join(self._chunks), cause)

    def abandon(self) -> None:
        self.end(GeneratorExit())

    def _write(self, body: bytes, cause: BaseException | None) -> None:
        raise NotImplementedError


def is_abandonment(cause: BaseException | None) -> bool:
    """The caller was cancelled or interrupted, or let go of the stream."""
    return cause is not None and not isinstance(cause, Exception)


class ModelExchange(Exchange):
    def __init__(
        self, guarded: Guard, call: Call, credentials: Credentials, write: Callable[[Reply, bytes | None, bool], None]
    ) -> None:
        super().__init__(guarded)
        self._call, self._credentials, self._write_reply = call, credentials, write
        self._api, self._settings = call.asked.api, call.asked.settings.settings
        self._stream: StreamReader | None = None
        self._started = time.perf_counter()

    @property
    def has_last_event(self) -> bool:
        return self._stream is not None and self._stream.has_ended

    def note_headers(self, response: httpx2.Response) -> None:
        super().note_headers(response)
        content_type = response.headers.get("content-type", "")
        if is_events(self._api, self._settings, response.status_code, content_type):
            self._stream = StreamReader(self._api, content_type)

    def is_streamed(self, response: httpx2.Response) -> bool:
        is_array = response.is_success and bool(self._settings.get("as_array"))
        return self._stream is not None or is_array or (self._api is OTHER and super().is_streamed(response))

    def feed(self, chunk: bytes) -> None:
        super().feed(chunk)
        if self._stream:
            self._stream.feed(chunk)

    def _write(self, body: bytes, cause: BaseException | None) -> None:
        latency_ms = round((time.perf_counter() - self._started) * 1000)
        error = self._error(cause) if cause else None
        received = None
        if (response := self._response) and (self._stream or not cause):
            request_id = response.headers.get(self._api.request_id_header or "")
            counts = {name: response.headers[name] for name in USAGE_HEADERS if name in response.headers}
            content_type = response.headers.get("content-type", "")
            received = Received(response.status_code, content_type, body, request_id, counts)
        if self._stream:
            reply = self._stream.reply(error)
        else:
            reply = read_reply(self._api, self._settings, received) if received else Reply(error=error)
        reply, kept = as_stored(reply, received, self._settings, self._credentials, latency_ms)
        self._write_reply(reply, kept, is_abandonment(cause))

    def _error(self, cause: BaseException) -> ApiError:
        if is_abandonment(cause):
            return failure(self._api, ABANDONED, "the caller stopped waiting for the answer")
        return failure(self._api, type(cause).__name__, str(cause))
