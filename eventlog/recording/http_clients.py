"""HTTP clients that stand in for another one. They send through it, and record or play back what goes by."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any, Self

import anyio
import httpx2
from anyio.to_thread import run_sync

from eventlog.errors import WrongType
from eventlog.recording.exchange import Exchange
from eventlog.recording.playing import DELAY_S
from eventlog.recording.recording import Recording

# How long the last event of a stream waits for the stream's end, so that every byte is kept.
_TRAILING_BYTES_S = 1


def wrapped(inner: Any, recording: Recording, *, finishes: bool = False) -> Any:
    """With `finishes`, closing the client checks that playback used every step."""
    if not isinstance(inner, httpx2.Client | httpx2.AsyncClient):
        raise WrongType(f"the client's http_client must be from httpx2, not {type(inner).__module__}")
    if isinstance(inner, _Relay) and inner._recording.sessions and recording.sessions:
        # To write each call into two sessions of one log would count it twice.
        inner = inner._inner if inner._recording.sessions.log.path == recording.sessions.log.path else inner
    if isinstance(inner, httpx2.AsyncClient):
        return _AsyncClient(inner, recording, finishes, httpx2.AsyncBaseTransport())
    return _Client(inner, recording, finishes, httpx2.BaseTransport())


class _Relay:
    """The inner client keeps its proxies, headers, hooks and connections."""

    def __init__(self, inner: Any, recording: Recording, finishes: bool, transport: object) -> None:
        settings: dict[str, Any] = {"transport": transport, "timeout": inner.timeout, "trust_env": False}
        super().__init__(**settings)
        self._inner, self._recording, self._finishes = inner, recording, finishes

    def build_request(self, *arguments: Any, **options: Any) -> Any:
        return self._inner.build_request(*arguments, **options)

    @property
    def is_closed(self) -> bool:
        return bool(self._inner.is_closed) and not self._recording.player

    def _finish_playing(self) -> bool:
        """False if this client only records. One that plays back leaves the inner client open."""
        player = self._recording.player
        if player and self._finishes and sys.exception() is None:  # An exception on its way out says more.
            player.finish()
        return player is not None


class _Client(_Relay, httpx2.Client):
    def send(self, request: httpx2.Request, **options: Any) -> Any:
        if _is_upload_to_model(request):
            request.read()
        exchange = self._recording.begin(request)
        if exchange is None:
            return self._inner.send(request, **options)
        if isinstance(exchange, httpx2.Response):
            time.sleep(exchange.extensions.get(DELAY_S, 0))
            return exchange
        try:
            response = self._inner.send(request, **options)
            exchange.note_headers(response)
            if exchange.is_streamed(response) and options.get("stream"):
                return _tapped(response, _Tap(response, exchange))
            response.read()
        except BaseException as error:
            exchange.end(error)
            raise
        exchange.end_with(response)
        return response

    def close(self) -> None:
        if not self._finish_playing():
            self._inner.close()


class _AsyncClient(_Relay, httpx2.AsyncClient):
    async def send(self, request: httpx2.Request, **options: Any) -> Any:
        if _is_upload_to_model(request):
            await request.aread()
        exchange = await run_sync(self._recording.arrive(request))
        if exchange is None:
            return await self._inner.send(request, **options)
        if isinstance(exchange, httpx2.Response):
            await anyio.sleep(exchange.extensions.get(DELAY_S, 0))
            return exchange
        try:
            response = await self._inner.send(request, **options)
            exchange.note_headers(response)
            if exchange.is_streamed(response) and options.get("stream"):
                return _tapped(response, _AsyncTap(response, exchange))
            await response.aread()
        except BaseException as error:
            await _end(exchange, exchange.end, error)
            raise
        await _end(exchange, exchange.end_with, response)
        return response

    async def aclose(self) -> None:
        if not self._finish_playing():
            await self._inner.aclose()


def _is_upload_to_model(request: httpx2.Request) -> bool:
    """Such a form names its model. Other uploads, which can be large, stay streams."""
    return any(part in request.url.path for part in ("/audio/", "/images/", "/videos"))


async def _end(exchange: Exchange, end: Callable[..., None], *arguments: object) -> None:
    """End an exchange from a worker thread; or from this one, if the task is cancelled before that starts."""
    try:
        if not exchange.has_ended:
            await run_sync(end, *arguments)
    except BaseException:
        end(*arguments)
        raise


def _tapped(response: httpx2.Response, tap: httpx2.SyncByteStream | httpx2.AsyncByteStream) -> httpx2.Response:
    headers = response.headers.copy()
    if headers.pop("content-encoding", None):  # The tap gives the bytes decoded.
        headers.pop("content-length", None)
    kept: dict[str, Any] = {name: getattr(response, name) for name in ("request", "extensions", "history")}
    return httpx2.Response(response.status_code, headers=headers, stream=tap, **kept)


class _Watching:
    """The answer is written before its last chunk is passed on, so a caller who has all of it can rely on the log."""

    def __init__(self, response: httpx2.Response, exchange: Exchange) -> None:
        self._response, self._exchange = response, exchange

    @property
    def elapsed(self) -> timedelta:
        return self._response.elapsed


class _Tap(_Watching, httpx2.SyncByteStream):
    def __iter__(self) -> Iterator[bytes]:
        exchange, held = self._exchange, b""
        try:
            chunks = self._response.iter_bytes()
            for chunk in chunks:
                exchange.feed(chunk)
                if exchange.has_last_event:
                    held = chunk
                    with suppress(httpx2.RequestError):
                        for trailing in chunks:
                            exchange.feed(trailing)
                            held += trailing
                    break
                yield chunk
        except BaseException as error:
            exchange.end(error)
            raise
        exchange.end()
        yield held

    def close(self) -> None:
        self._response.close()
        self._exchange.abandon()


class _AsyncTap(_Watching, httpx2.AsyncByteStream):
    """No generator, and no wait for a thread on closing: asyncio closes the generators of a dropped stream at once."""

    def __aiter__(self) -> Self:
        self._chunks = self._response.aiter_bytes()
        return self

    async def __anext__(self) -> bytes:
        exchange = self._exchange
        try:
            chunk = None if exchange.has_ended else await anext(self._chunks, None)
            exchange.feed(chunk or b"")
            if chunk and exchange.has_last_event:
                with anyio.move_on_after(_TRAILING_BYTES_S), suppress(httpx2.RequestError):
                    while (trailing := await anext(self._chunks, None)) is not None:
                        exchange.feed(trailing)
                        chunk += trailing
        except BaseException as error:
            await _end(exchange, exchange.end, error)
            raise
        if chunk is None or exchange.has_last_event:
            await _end(exchange, exchange.end)
        if chunk is None:
            raise StopAsyncIteration
        return chunk

    async def aclose(self) -> None:
        try:
            self._exchange.abandon()
        finally:
            await self._response.aclose()
