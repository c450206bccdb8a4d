"""A recorded reply as a response again."""

import json
from collections.abc import AsyncIterator, Iterator

import anyio
import httpx2

from eventlog.apis.base import Api
from eventlog.apis.framing import AMAZON_STREAM, EVENT_STREAM, amazon_frame
from eventlog.model.fields import Record
from eventlog.model.payloads import ApiError
from eventlog.recording.replies import ABANDONED, CUT_SHORT, UNREADABLE, Reply
from eventlog.replay.asked import Asked
from eventlog.replay.steps import Step

# A played response's extension: how long to hold it back, so that equal calls end in the order that they did.
DELAY_S = "eventlog_delay_s"

_BETWEEN_TWINS_S = 0.05
# A request gets the recorded bytes only if it asks for its answer in the same form.
_SHAPING_SETTINGS = ("stream", "stream_options", "as_array", "amazon_stream", "code_assist")


def played_step(step: Step, asked: Asked) -> httpx2.Response:
    """The recorded bytes; or, where there are none for this request, a response that is made from the message."""
    api, settings, error = asked.api, asked.settings.settings, step.error
    recorded = step.settings.settings if step.settings else {}
    if step.body is None or any(
        (settings.get(key) or None) != (recorded.get(key) or None) for key in _SHAPING_SETTINGS
    ):
        response = played_response(api, Reply(step.answer, error), settings)
    else:
        kept = {"x-should-retry": "false"} | ({"content-type": kind} if (kind := step.http["type"]) else {})
        headers = httpx2.Headers(kept | step.http.get("headers", {}), encoding="utf-8")
        lost_connection = error and _is_lost_connection(error)
        body: Record = {"stream": Chunks([step.body], _exception(error))} if error and lost_connection else {}
        response = httpx2.Response(step.http["status"], headers=headers, **body or {"content": step.body})
    if step.answer and step.answer.request_id and api.request_id_header:
        response.headers[api.request_id_header] = step.answer.request_id  # So the agent's new transcript adds no cost.
    response.extensions[DELAY_S] = step.http.get("answered", 0) * _BETWEEN_TWINS_S
    return response


def _is_lost_connection(error: ApiError) -> bool:
    return "body" not in (error.native or {}) and error.kind not in (ABANDONED, CUT_SHORT, UNREADABLE)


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
    kind, write = (AMAZON_STREAM, amazon_frame) if settings.get("amazon_stream") else (EVENT_STREAM, api.write_event)
    return httpx2.Response(
        200, headers={"content-type": kind}, stream=Chunks(list(map(write, events)), lost_connection)
    )


def whole_response(status: int, body: object) -> httpx2.Response:
    kind, text = ("text/plain", body) if isinstance(body, str) else ("application/json", json.dumps(body))
    headers = {"content-type": kind, "x-should-retry": "false"}
    return httpx2.Response(status, headers=headers, content=text.encode(errors="replace"))


def _exception(error: ApiError) -> httpx2.RequestError:
    kind = httpx2.ReadTimeout if error.kind == ABANDONED else vars(httpx2).get(error.kind or "")
    is_known = isinstance(kind, type) and issubclass(kind, httpx2.RequestError)
    exception: httpx2.RequestError = (kind if kind and is_known else httpx2.ReadError)(error.text)
    return exception


class Chunks(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, chunks: list[bytes], error: Exception | None, *, stays_open: bool = False) -> None:
        self._chunks, self._error, self._stays_open = chunks, error, stays_open

    def __iter__(self) -> Iterator[bytes]:
        yield from self._chunks
        if self._error:
            raise self._error

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk
        if self._stays_open:
            await anyio.sleep_forever()
