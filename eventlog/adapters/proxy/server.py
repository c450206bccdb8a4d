"""The proxy: where each of a program's connections and requests goes."""

import errno
import logging
import re
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from hmac import compare_digest
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import anyio
import h11
import httpx2
from anyio.abc import ByteStream, SocketAttribute, TaskStatus
from anyio.from_thread import start_blocking_portal
from anyio.streams.tls import TLSStream

from eventlog.adapters.proxy.certificates import Authority
from eventlog.adapters.proxy.connection import GONE, Connection, Tunnel, splice
from eventlog.adapters.proxy.outside import Outside, Refused, port_of, short_name
from eventlog.adapters.proxy.providers import hosts_in, is_provider
from eventlog.adapters.proxy.routes import LOOPBACK, Route
from eventlog.apis.registry import is_model_path
from eventlog.errors import BadInput, EventLogError
from eventlog.recording.http_clients import wrapped
from eventlog.recording.limits import LimitReached
from eventlog.recording.playing import whole_response
from eventlog.recording.recording import Recording
from eventlog.replay.player import PlaybackMismatch

HOST = "127.0.0.1"
USER = "eventlog"

_NOT_FORWARDED = {b"expect", b"proxy-authorization", b"proxy-connection", b"transfer-encoding"}
_LOG = logging.getLogger("eventlog")


class OneProgram(NamedTuple):
    """What makes the proxy a forward proxy, for the program that knows the password."""

    password: str
    authority: Authority
    keys: Mapping[str, str]  # The real key for each placeholder that the program has.


class Proxy:
    def __init__(
        self,
        recording: Recording,
        routes: list[Route],
        environment: Mapping[str, str],
        program: OneProgram | None = None,
    ) -> None:
        recording.is_behind_proxy = True
        self._recording, self._program, self._model_hosts = recording, program, hosts_in(environment)
        self._routes = {"/".join(filter(None, (program and program.password, route.prefix))): route for route in routes}
        self.outside = Outside(environment, self._may_reach)
        self._client = wrapped(_Sender(self.outside, self._put_keys_back), recording)
        self.port = 0
        self.unread: dict[str, None] = {}  # The hosts that were reached through a tunnel.
        self.distrustful: dict[str, None] = {}  # Those for which the program would not take our certificate.

    @property
    def base_urls(self) -> dict[str, str]:
        """The variables that send a program's calls here by the routes."""
        return {route.variable: f"http://{HOST}:{self.port}/{path}" for path, route in self._routes.items()}

    @contextmanager
    def serving(self, port: int = 0) -> Iterator[None]:
        """Serve from another thread. When the block ends, each call in flight is written as abandoned."""
        with start_blocking_portal() as portal:
            try:
                task, self.port = portal.start_task(self._listen, port)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
                raise EventLogError(f"port {port} is in use; give another with --port") from None
            try:
                for route in self._routes.values():
                    if self._is_own(route.upstream):
                        raise BadInput(
                            f"{route.variable} points at this proxy itself; unset it, or set it to the provider"
                        )
                yield
            finally:
                task.cancel()

    async def _listen(self, port: int, task_status: TaskStatus[int]) -> None:
        async with await anyio.create_tcp_listener(local_host=HOST, local_port=port) as listener:
            task_status.started(listener.extra(SocketAttribute.local_port))
            try:
                await listener.serve(self._accept)
            finally:
                with anyio.CancelScope(shield=True):
                    await self.outside.aclose()

    async def _accept(self, stream: ByteStream) -> None:
        try:
            async with stream:
                await self._converse(stream, None)
        except* GONE:
            pass
        except* Exception as errors:
            _LOG.error("a call failed: %s", errors.exceptions[0])

    async def _converse(self, stream: ByteStream, origin: httpx2.URL | None) -> None:
        """`origin` is the server that we stand in for, inside a tunnel."""
        connection = Connection(stream)
        while request := await _next_request(connection):
            head, body = request
            is_proxied = origin is None and not head.target.startswith(b"/")
            if is_proxied and (refusal := self._unless_own_program(head)):
                await connection.answer(head, partial(_given, refusal))
            elif is_proxied and head.method == b"CONNECT":
                return await self._tunnel(connection, head)
            else:
                await connection.answer(head, partial(self._respond, head, body, origin))
        return None

    def _unless_own_program(self, head: h11.Request) -> httpx2.Response | None:
        if self._program is None:
            return _error(403, "this proxy answers only at its base URLs")
        expected = b64encode(f"{USER}:{self._program.password}".encode())
        if compare_digest(dict(head.headers).get(b"proxy-authorization", b"").rpartition(b" ")[2], expected):
            return None
        response = _error(407, "this proxy serves only the program that `eventlog run` started")
        response.headers["proxy-authenticate"] = 'Basic realm="eventlog"'
        return response

    async def _tunnel(self, connection: Connection, head: h11.Request) -> None:
        try:
            address = _address(f"//{head.target.decode()}")
            host, port = address.raw_host.decode(), address.port or 443
            is_opened = self._is_own(address) or self.opens(host, port)
            server = None if is_opened else await self._connect_unread(host, port)
        except _BadRequest as error:
            return await connection.answer(head, partial(_given, _error(*error.args)))
        except (Refused, OSError) as error:
            failure = _error(403 if isinstance(error, Refused) else 502, str(error))
            return await connection.answer(head, partial(_given, failure))
        tunnel = await connection.open_tunnel()
        if server is None:
            await tunnel.peek()
            if tunnel.is_http1:
                return await self._stand_in(tunnel, address.copy_with(scheme="https" if tunnel.is_tls else "http"))
        with suppress(Refused):
            await splice(tunnel, server or await self._connect_unread(host, port))
        return None

    async def _connect_unread(self, host: str, port: int) -> ByteStream:
        server = await self.outside.connect(host, port)
        self.unread[short_name(host, port)] = None
        return server

    async def _stand_in(self, tunnel: Tunnel, origin: httpx2.URL) -> None:
        assert self._program
        stream: ByteStream = tunnel
        if tunnel.is_tls:
            context = self._program.authority.context_for(origin.raw_host.decode())
            try:
                stream = await TLSStream.wrap(tunnel, server_side=True, ssl_context=context, standard_compatible=False)
            except GONE as error:
                if re.search("CERTIFICATE|UNKNOWN_CA", str(error)):
                    self.distrustful[short_name(origin.host, port_of(origin))] = None
                return
        await self._converse(stream, origin)

    def opens(self, host: str, port: int) -> bool:
        """Whether it reads what is sent to a host."""
        return self._recording.hosts.has(host, port) or self._model_hosts.has(host, port) or is_provider(host)

    def _is_own(self, url: httpx2.URL) -> bool:
        return url.port == self.port and bool(LOOPBACK.fullmatch(url.host))

    def _may_reach(self, host: str, port: int) -> bool:
        player = self._recording.player
        if player is None or player.is_live or player.allowed.has(host, port):
            return True
        # `eventlog proxy` has no --allow, so it lets other endpoints through if it may go live.
        return self._program is None and self._recording.sessions is not None

    async def _respond(self, head: h11.Request, body: bytes, origin: httpx2.URL | None) -> httpx2.Response | None:
        """None breaks the program's connection, as ours was broken."""
        try:
            request, is_read = self._outgoing(head, body, origin)
        except _BadRequest as error:
            return _error(*error.args)
        name = short_name(request.url.host, port_of(request.url))
        try:
            if is_read:
                response: httpx2.Response = await self._client.send(request, stream=True)
            else:
                response = await self.outside.handle_async_request(request)
                self.unread[name] = None
            return response
        except httpx2.RequestError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                _LOG.error("the certificate of %s is not from a root that the program trusts", name)
            if is_read and is_model_path(request.url.path):
                return _error(502, f"no answer from {request.url.host}: {type(error).__name__}", may_retry=True)
            return None
        except Refused as refusal:
            return _error(404, "only model calls are played back") if is_read else _error(403, str(refusal))
        except (PlaybackMismatch, LimitReached) as refusal:
            logging.getLogger("eventlog.refusals").error("%s", refusal)
            return _error(400, str(refusal))
        except Exception as error:
            _LOG.error("a model call failed: %s", error)
            return _error(400 if isinstance(error, BadInput) else 500, str(error))

    def _outgoing(self, head: h11.Request, body: bytes, origin: httpx2.URL | None) -> tuple[httpx2.Request, bool]:
        """The request to send on, and whether we read it."""
        raw = [(name, value) for name, value in head.headers.raw_items() if name.lower() not in _NOT_FORWARDED]
        headers, target = httpx2.Headers(raw), head.target
        if target.startswith(b"/"):
            url = _address(origin or f"http://{HOST}:{self.port}", raw_path=target)
        else:
            url, target = _address(target.decode()), re.sub(rb"^\w+://[^/?]*/?", b"/", target)
        if url.scheme not in ("http", "https"):
            raise _BadRequest(400, "the proxy speaks only HTTP")
        is_routed = self._is_own(url)
        if is_routed:
            url = self._routed(target.decode(), headers)
            del headers["host"]
            if url.userinfo:
                headers["authorization"] = "Basic " + b64encode(f"{url.username}:{url.password}".encode()).decode()
        is_read = is_routed or self.opens(url.host, port_of(url))
        if is_read and headers.get("upgrade", "").lower() == "websocket":
            if is_routed or is_model_path(url.path):  # Codex then makes its call over HTTP.
                raise _BadRequest(426, "calls over a WebSocket can't be recorded; use HTTP")
            is_read = False
        extensions = {} if is_routed else {"target": target}
        return httpx2.Request(head.method.decode(), url, headers=headers, content=body, extensions=extensions), is_read

    def _routed(self, target: str, headers: httpx2.Headers) -> httpx2.URL:
        # A web page can reach this port under its own name, or send to it from its own site.
        if not LOOPBACK.fullmatch(headers.get("host", "")):
            raise _BadRequest(403, "the proxy answers only to 127.0.0.1 and localhost")
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            raise _BadRequest(403, "the proxy takes no requests from web pages")
        path, _, query = target.partition("?")
        for prefix, route in self._routes.items() if ".." not in unquote(path).split("/") else ():
            if compare_digest(f"{path}/"[: len(prefix) + 2], f"/{prefix}/"):
                return route.url_for(path[len(prefix) + 1 :], query.encode())
        known = "that of a base URL that `eventlog run` set" if self._program else f"one of /{', /'.join(self._routes)}"
        raise _BadRequest(404, f"the path must begin with {known}")

    def _put_keys_back(self, request: httpx2.Request) -> None:
        """A program that began in playback has only placeholders."""
        if not (self._program and self._program.keys and self._recording.is_live):
            return
        keys = self._program.keys
        placeholders = re.compile("|".join(map(re.escape, keys)).encode())

        def real(found: re.Match[bytes]) -> bytes:
            self._recording.credentials.note_headers([("authorization", key := keys[found[0].decode()])])
            return key.encode()

        request.headers = httpx2.Headers([(name, placeholders.sub(real, value)) for name, value in request.headers.raw])
        if placeholders.search(request.url.raw_path):
            request.url = request.url.copy_with(raw_path=placeholders.sub(real, request.url.raw_path))
            request.extensions.pop("target", None)
        if (content := placeholders.sub(real, request.content)) != request.content:
            request.stream, request.headers["content-length"] = httpx2.ByteStream(content), str(len(content))


class _Sender(httpx2.AsyncClient):
    """A client with no ways of its own: cookies and redirects are the program's business."""

    def __init__(self, outside: Outside, prepare: Callable[[httpx2.Request], None]) -> None:
        super().__init__(transport=outside, trust_env=False)
        self._outside, self._prepare = outside, prepare

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        self._prepare(request)
        response = await self._outside.handle_async_request(request)
        response.request = request
        return response


class _BadRequest(Exception):
    """Its arguments are a status and the reason."""


async def _next_request(connection: Connection) -> tuple[h11.Request, bytes] | None:
    try:
        return await connection.next_request()
    except h11.RemoteProtocolError as error:
        await connection.refuse(_error(error.error_status_hint, f"the request is not valid HTTP/1.1: {error}"))
        return None


def _address(url: httpx2.URL | str, **parts: bytes) -> httpx2.URL:
    """One that a connection can be made to. The library also takes one with no host, or with any number as its port."""
    with suppress(httpx2.InvalidURL, ValueError):
        address = httpx2.URL(url, **parts)
        if address.host and address.raw_host.decode().encode("idna") and urlsplit(str(address)).port != 0:
            return address
    raise _BadRequest(400, "the request's address can't be read")


async def _given(response: httpx2.Response) -> httpx2.Response:
    return response


def _error(status: int, text: str, *, may_retry: bool = False) -> httpx2.Response:
    """In a form that the clients of all the APIs show to their user."""
    error = {"type": "eventlog_error", "code": status, "message": f"eventlog: {text}"}
    response = whole_response(status, {"type": "error", "error": error, "message": error["message"]})
    if may_retry:
        del response.headers["x-should-retry"]
    return response
