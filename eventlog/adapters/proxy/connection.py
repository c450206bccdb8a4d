"""HTTP/1.1 with one of the program's connections, or the bytes of a tunnel."""

import re
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio
import h11
import httpx2
from anyio.abc import ByteStream

# What a connection raises when its other end has gone, or speaks nonsense.
GONE = (
    OSError,
    ssl.SSLError,
    anyio.EndOfStream,
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    h11.ProtocolError,
)

_CHUNK_BYTES = 256 * 1024
_TLS_HANDSHAKE, _TLS_HEADER_BYTES = b"\x16", 5
# In a TLS greeting: the list of protocols that the client speaks, when it has HTTP/2 and nothing older.
_ONLY_HTTP2 = re.compile(rb"\x00\x10\x00(\x05\x00\x03|\x0e\x00\x0c\x08grpc-exp)\x02h2")
# These headers are about one connection, so each side of the proxy has its own.
_HOP_BY_HOP = {b"connection", b"keep-alive", b"trailer", b"transfer-encoding"}


class Tunnel(ByteStream):
    """A connection whose first bytes can be looked at, and are then read again."""

    def __init__(self, stream: ByteStream, first: bytes) -> None:
        self._stream, self._first = stream, first

    async def peek(self) -> None:
        """Wait until there is enough to tell what the client speaks."""
        while len(self._first) < _TLS_HEADER_BYTES + (int.from_bytes(self._first[3:5]) if self.is_tls else 0):
            self._first += await self._stream.receive()

    @property
    def is_tls(self) -> bool:
        return self._first.startswith(_TLS_HANDSHAKE)

    @property
    def is_http1(self) -> bool:
        """gRPC is not."""
        return not _ONLY_HTTP2.search(self._first) if self.is_tls else bool(re.match(rb"(?!PRI )[A-Z]{3}", self._first))

    async def receive(self, max_bytes: int = _CHUNK_BYTES) -> bytes:
        chunk, self._first = self._first[:max_bytes], self._first[max_bytes:]
        return chunk or await self._stream.receive(max_bytes)

    async def send(self, item: bytes) -> None:
        await self._stream.send(item)

    async def send_eof(self) -> None:
        await self._stream.send_eof()

    async def aclose(self) -> None:
        await self._stream.aclose()


async def splice(one: ByteStream, other: ByteStream) -> None:
    """Pass bytes both ways, until both sides have finished or one has gone."""

    async def pour(source: ByteStream, sink: ByteStream) -> None:
        try:
            async for chunk in source:
                await sink.send(chunk)
            await sink.send_eof()
        except (*GONE, NotImplementedError, httpx2.TransportError):  # TLS can't close just one direction.
            both.cancel_scope.cancel()

    async with other, anyio.create_task_group() as both:
        both.start_soon(pour, one, other)
        both.start_soon(pour, other, one)


class _Upgraded(ByteStream):
    """The server's side of a WebSocket."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def receive(self, max_bytes: int = _CHUNK_BYTES) -> bytes:
        if chunk := await self._stream.read(max_bytes):
            return bytes(chunk)
        raise anyio.EndOfStream

    async def send(self, item: bytes) -> None:
        await self._stream.write(item)

    async def send_eof(self) -> None:
        raise NotImplementedError

    async def aclose(self) -> None:
        await self._stream.aclose()


class Connection:
    def __init__(self, stream: ByteStream) -> None:
        self._stream, self._http = stream, h11.Connection(h11.SERVER, max_incomplete_event_size=_CHUNK_BYTES)

    async def next_request(self) -> tuple[h11.Request, bytes] | None:
        """A request and its body; None once the connection can carry no more. Raises h11.RemoteProtocolError."""
        if self._http.our_state is h11.DONE and self._http.their_state is h11.DONE:
            self._http.start_next_cycle()
        if self._http.our_state is not h11.IDLE or not isinstance(head := await self._next_event(), h11.Request):
            return None
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        chunks = []
        while isinstance(event := await self._next_event(), h11.Data):
            chunks.append(event.data)
        return head, b"".join(chunks)

    async def refuse(self, response: httpx2.Response) -> None:
        """The last answer on a connection whose request can't be read."""
        await self._pass_on(response, has_body=True)

    async def open_tunnel(self) -> Tunnel:
        await self._send(h11.Response(status_code=200, headers=[], reason=b"Connection established"))
        return Tunnel(self._stream, self._http.trailing_data[0])

    async def answer(self, head: h11.Request, respond: Callable[[], Awaitable[httpx2.Response | None]]) -> None:
        """Stops the work if the program hangs up. An answer that is missing or unfinished closes the connection."""
        response = None
        try:
            async with anyio.create_task_group() as work:
                work.start_soon(self._notice_hanging_up, work.cancel_scope)
                with suppress(*GONE, httpx2.RequestError):
                    if response := await respond():
                        await self._pass_on(response, has_body=head.method != b"HEAD")
                work.cancel_scope.cancel()
            if response and self._http.our_state is h11.SWITCHED_PROTOCOL:
                upgraded = _Upgraded(response.extensions["network_stream"])
                await splice(Tunnel(self._stream, self._http.trailing_data[0]), upgraded)
        finally:
            if response:
                with anyio.CancelScope(shield=True):
                    await response.aclose()

    async def _notice_hanging_up(self, work: anyio.CancelScope) -> None:
        with suppress(*GONE):
            while True:
                self._http.receive_data(await self._stream.receive())
        work.cancel()

    async def _pass_on(self, response: httpx2.Response, *, has_body: bool) -> None:
        status, reason = response.status_code, response.reason_phrase
        if status == 101:
            await self._send(h11.InformationalResponse(status_code=status, headers=response.headers.raw, reason=reason))
            return
        is_read = response.is_stream_consumed  # Then its content is decoded.
        left_out = _HOP_BY_HOP | ({b"content-encoding", b"content-length"} if is_read and has_body else set())
        headers = [(name, value) for name, value in response.headers.raw if name.lower() not in left_out]
        headers += [(b"content-length", b"%d" % len(response.content))] if is_read and has_body else []
        start = h11.Response(status_code=status, headers=headers, reason=reason)
        if is_read:
            await self._send(start, h11.Data(response.content if has_body else b""), h11.EndOfMessage())
            return
        await self._send(start)
        async for chunk in response.aiter_raw():
            await self._send(h11.Data(chunk))
        await self._send(h11.EndOfMessage())

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self._stream.receive(_CHUNK_BYTES))
        return event

    async def _send(self, *events: h11.Event) -> None:
        if chunk := b"".join(self._http.send(event) or b"" for event in events):
            await self._stream.send(chunk)
