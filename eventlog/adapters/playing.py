"""HTTP clients that answer from a recorded session."""

import json
import sys
from collections.abc import AsyncIterator, Iterator
from typing import Any

import httpx2

from eventlog.adapters.http import as_itself, is_async, is_model_call, is_retry
from eventlog.apis.base import Api, server_sent_event
from eventlog.errors import EventLogError
from eventlog.model.fields import Record
from eventlog.model.payloads import ApiError
from eventlog.replay.asked import read_request
from eventlog.replay.outcomes import ABANDONED, CUT_SHORT
from eventlog.replay.player import Player
from eventlog.replay.steps import Step


def playing_http_client(inner: Any, api: Api, player: Player, *, finishes: bool) -> httpx2.Client | httpx2.AsyncClient:
    """With `finishes`, closing it checks that every step was used."""
    kind = httpx2.AsyncClient if is_async(inner) else httpx2.Client
    return kind(transport=_Transport(api, player, finishes), timeout=inner.timeout, trust_env=False)


class _Transport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    def __init__(self, api: Api, player: Player, finishes: bool) -> None:
        self._api, self._player, self._finishes = api, player, finishes

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            if not is_model_call(self._api, request):
                raise self._player.refuse(f"only model calls are recorded, not {request.method} {request.url.path}")
            asked = read_request(self._api, request.content)
            step = self._player.play(self._api, asked, is_retry=is_retry(request))
        except EventLogError as error:
            raise as_itself(self._api, error) from None
        return _response(self._api, step, asked.settings.settings)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return self.handle_request(request)

    def close(self) -> None:
        if self._finishes and sys.exception() is None:  # An exception on its way out says more than its unused steps.
            self._player.finish()

    async def aclose(self) -> None:
        self.close()


def _response(api: Api, step: Step, settings: Record) -> httpx2.Response:
    error, body = step.error, step.answer and api.write_response(step.answer)
    said = (error.native or {}).get("body") if error else None
    if error and error.status:
        return _whole_response(error.status, said)
    if not error and not settings.get("stream"):
        return _whole_response(200, body)
    if error and not (settings.get("stream") and (body or said or error.kind in (ABANDONED, CUT_SHORT))):
        raise _exception(error)
    chunks = list(api.write_stream(body, settings, is_whole=error is None)) if body else []
    if said:
        chunks.append(server_sent_event(said, "error" if api.name == "anthropic" else None))
    broke = error and not said and error.kind not in (ABANDONED, CUT_SHORT)
    stream = _Chunks(chunks, _exception(error) if error and broke else None)
    return httpx2.Response(200, headers={"content-type": "text/event-stream"}, stream=stream)


def _whole_response(status: int, body: object) -> httpx2.Response:
    kind, text = ("text/plain", body) if isinstance(body, str) else ("application/json", json.dumps(body))
    return httpx2.Response(status, headers={"content-type": kind, "x-should-retry": "false"}, text=text)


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
