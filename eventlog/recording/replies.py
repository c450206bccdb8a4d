"""What comes back for a request: an answer, an error, or part of an answer and then an error.

We read it from a live response, and write it as a response again for playback.
"""

import json
from collections.abc import AsyncIterator, Iterator
from typing import Any, NamedTuple

import attrs
import httpx2

from eventlog.apis.base import END_MARK, Api
from eventlog.errors import BadInput
from eventlog.model.fields import Record, text_at
from eventlog.model.jsontext import parse_json
from eventlog.model.messages import ConversationMessage
from eventlog.model.payloads import ApiError

# The kinds of error that are ours. The others are the API's error types, and the names of exceptions.
CUT_SHORT, ABANDONED, UNREADABLE = "cut_short", "abandoned", "unreadable"

_ERROR_TEXT_LENGTH_MAX = 1000
# What a body or an event of some unforeseen shape raises while it is read.
_UNFORESEEN = (AttributeError, LookupError, TypeError, ValueError)


class Reply(NamedTuple):
    answer: ConversationMessage | None = None
    error: ApiError | None = None


def read_response(api: Api, status: int, content: bytes) -> Reply:
    try:
        body = parse_json(content, finite=True)
    except BadInput:
        body = content.decode(errors="replace")
    if status >= 300 or _error_text(body):
        return Reply(error=_api_error(api, body, status))
    try:
        return Reply(api.read_response(body))
    except _UNFORESEEN:
        native = {"api": api.name, "body": body}
        return Reply(
            error=ApiError(
                text="the response is not an answer of this API", kind=UNREADABLE, status=status, native=native
            )
        )


def failure(api: Api, kind: str, text: str) -> ApiError:
    return ApiError(text=text or kind, kind=kind, native={"api": api.name})


def _error_text(body: object) -> str | None:
    body = body.get("response", body) if isinstance(body, dict) else body  # A stream's event can wrap a response.
    return text_at(body, "error", "message") or text_at(body, "error") or text_at(body, "message")


def _api_error(api: Api, body: Any, status: int | None) -> ApiError:
    text = _error_text(body) or str(body).strip()[:_ERROR_TEXT_LENGTH_MAX] or "no message"
    kind = text_at(body, "error", "type") or text_at(body, "error", "status") or text_at(body, "code")
    return ApiError(text=text, kind=kind, status=status, native={"api": api.name, "body": body})


class StreamReader:
    """Follows server-sent events as their bytes go by."""

    def __init__(self, api: Api) -> None:
        self._api, self._assembler = api, api.assembler()
        self._unfinished = b""
        self._data: list[bytes] = []
        self._error: ApiError | None = None

    @property
    def has_ended(self) -> bool:
        return self._assembler.has_ended or self._error is not None

    def feed(self, chunk: bytes) -> None:
        lines = (self._unfinished + chunk).splitlines(keepends=True)
        self._unfinished = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line.removeprefix(b"data:"))
            elif line.isspace():
                data, self._data = b"".join(self._data).strip(), []
                if data and not self.has_ended:
                    self._add(data)

    def _add(self, data: bytes) -> None:
        if data.startswith(END_MARK.encode()):
            self._assembler.has_ended = True
            return
        try:
            event = parse_json(data, finite=True)
            if self._assembler.is_error(event):
                self._error = _api_error(self._api, event, None)
            if self._error is None or "response" in event:  # A response that failed still says what it used.
                self._assembler.add(event)
        except _UNFORESEEN:
            shown = data.decode(errors="replace")[:_ERROR_TEXT_LENGTH_MAX]
            self._error = failure(self._api, UNREADABLE, f"an event of the stream can't be read: {shown}")

    def reply(self, cause: ApiError | None = None) -> Reply:
        """All that has arrived. `cause` says why no more will, where it is not that the server stopped."""
        if self._unfinished.endswith(b"\r"):
            self.feed(b"\n")
        if self._assembler.is_whole and (cause is None or cause.kind == ABANDONED):
            error = self._error
        else:
            error = self._error or cause or failure(self._api, CUT_SHORT, "the stream ended before the answer did")
        try:
            body = self._assembler.finished_body()
            answer = self._api.read_response(body) if body else None
        except _UNFORESEEN:
            answer = None
        if answer is None and error is None:
            error = failure(self._api, UNREADABLE, "the stream had no answer in it")
        if answer and error and answer.stop_reason is None:
            answer = attrs.evolve(answer, stop_reason=CUT_SHORT)
        return Reply(answer, error)


def played_response(api: Api, reply: Reply, settings: Record) -> httpx2.Response:
    """The response that gives a recorded reply again. Raises the exception of a call that got no response."""
    answer, error = reply
    body, error_body = (
        answer and api.write_response(answer, settings),
        (error.native or {}).get("body") if error else None,
    )
    if error and error.status:
        return whole_response(error.status, error_body)
    if not error and not settings.get("stream"):
        return whole_response(200, body)
    lost_connection = (
        _exception(error) if error and not error_body and error.kind not in (ABANDONED, CUT_SHORT) else None
    )
    if error and (not settings.get("stream") or (lost_connection and not body)):
        raise _exception(error)
    events = [*(api.write_stream(body, settings, is_whole=not error) if body else ()), *filter(None, [error_body])]
    stream = _Chunks(list(map(api.write_event, events)), lost_connection)
    return httpx2.Response(200, headers={"content-type": "text/event-stream"}, stream=stream)


def whole_response(status: int, body: object) -> httpx2.Response:
    kind, text = ("text/plain", body) if isinstance(body, str) else ("application/json", json.dumps(body))
    headers = {"content-type": kind, "x-should-retry": "false"}
    return httpx2.Response(status, headers=headers, content=text.encode(errors="replace"))


def _exception(error: ApiError) -> httpx2.RequestError:
    kind = httpx2.ReadTimeout if error.kind == ABANDONED else vars(httpx2).get(error.kind or "")
    is_known = isinstance(kind, type) and issubclass(kind, httpx2.RequestError)
    exception: httpx2.RequestError = (kind if kind and is_known else httpx2.ReadError)(error.text)
    return exception


class _Chunks(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, chunks: list[bytes], error: Exception | None) -> None:
        self._chunks, self._error = chunks, error

    def __iter__(self) -> Iterator[bytes]:
        yield from self._chunks
        if self._error:
            raise self._error

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk
