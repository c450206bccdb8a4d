"""A proxy on loopback that records model calls, or plays them back, for a program in any language."""

import asyncio
import errno
import logging
import re
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import httpx2
import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from eventlog.errors import BadInput, EventLogError
from eventlog.recording.exchange import Recording, is_model_call
from eventlog.recording.http_clients import wrapped
from eventlog.recording.replies import whole_response
from eventlog.replay.player import PlaybackMismatch

HOST = "127.0.0.1"
CONNECT_TIMEOUT_S = 30
SHUTDOWN_TIMEOUT_S = 2
# Longer than clients keep an idle connection, so that we never close one as they reuse it.
KEEP_ALIVE_S = 600

_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
# These headers are about one connection, so each side of the proxy has its own.
_HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
_NOT_FORWARDED = _HOP_BY_HOP | {b"host", b"content-length", b"expect", b"proxy-authorization", b"proxy-connection"}


class Provider(NamedTuple):
    name: str
    address: str
    variable: str  # What its official clients read.
    other_variables: tuple[str, ...]  # What some frameworks read first.
    key_variables: tuple[str, ...]


PROVIDERS = (
    Provider(
        "anthropic",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"),
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
    ),
    Provider("openai", "https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_BASE",), ("OPENAI_API_KEY",)),
    Provider(
        "gemini",
        "https://generativelanguage.googleapis.com",
        "GOOGLE_GEMINI_BASE_URL",
        ("GEMINI_API_BASE",),
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ),
)


class Route(NamedTuple):
    """What is sent to /`prefix` goes to `upstream`. A program learns of it from `variable`."""

    variable: str
    prefix: str
    upstream: httpx2.URL

    def url_for(self, path: str, query: bytes) -> httpx2.URL:
        base = self.upstream.raw_path.partition(b"?")[0].rstrip(b"/")
        if (self.upstream.host, base, path) == ("api.anthropic.com", b"", "/messages"):
            base = b"/v1"  # Vercel's AI SDK takes the version to be part of the base URL.
        query = b"&".join(filter(None, (self.upstream.query, query)))
        return self.upstream.copy_with(raw_path=(base + path.encode() or b"/") + (b"?" + query if query else b""))


def routes_for(environment: Mapping[str, str]) -> list[Route]:
    """Each variable is forwarded to where it points now, and else to its provider."""
    routes = []
    for provider in PROVIDERS:
        address = environment.get(provider.variable, "").strip() or provider.address
        routes.append(Route(provider.variable, provider.name, _checked(provider.variable, address)))
        for variable in provider.other_variables:
            if address := environment.get(variable, "").strip():
                routes.append(Route(variable, variable.lower(), _checked(variable, address)))
    return routes


def placeholder_keys(environment: Mapping[str, str]) -> dict[str, str]:
    """Playback needs no key, but most clients refuse to start without one."""
    unset = [each for each in PROVIDERS if not any(map(environment.get, each.key_variables))]
    return {each.key_variables[0]: "unused" for each in unset}


def bypassing_web_proxy(environment: Mapping[str, str]) -> dict[str, str]:
    """A company's web proxy can't reach this machine's loopback."""
    hosts = environment.get("no_proxy") or environment.get("NO_PROXY")
    if hosts == "*" or not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        return {}
    return dict.fromkeys(("no_proxy", "NO_PROXY"), f"{hosts},{HOST}" if hosts else HOST)


def _checked(variable: str, address: str) -> httpx2.URL:
    try:
        if (url := httpx2.URL(address)).scheme in ("http", "https") and url.host:
            return url
    except httpx2.InvalidURL:
        pass
    raise BadInput(f"{variable} must be an address that begins with http:// or https://")


@contextmanager
def serving(recording: Recording, routes: list[Route], port: int = 0) -> Iterator[dict[str, str]]:
    """Serve from another thread. Gives the variables that send a program's calls here."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        raise EventLogError(f"port {port} is in use; give another with --port") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or an answer's body waits on its headers.
        port = listener.getsockname()[1]
        for route in routes:
            if route.upstream.port == port and _LOOPBACK_HOST.fullmatch(route.upstream.host):
                raise BadInput(f"{route.variable} points at this proxy itself; unset it, or set it to the provider")
        config = uvicorn.Config(
            _Proxy(recording, routes),
            log_config=None,
            log_level="critical",  # It would print URLs, which can hold a key, and each stream that we break off.
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_S,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield {route.variable: f"http://{HOST}:{port}/{route.prefix}" for route in routes}
        finally:
            server.should_exit = True
            thread.join()


class _Proxy:
    def __init__(self, recording: Recording, routes: list[Route]) -> None:
        self._is_offline, self._routes = recording.sessions is None, {route.prefix: route for route in routes}
        # How long to wait for an answer is for the program to decide: it hangs up when it has had enough.
        self._timeout = httpx2.Timeout(None, connect=CONNECT_TIMEOUT_S).as_dict()
        self._upstream = httpx2.AsyncClient(limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20))
        self._client = wrapped(self._upstream, recording)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            outgoing = await self._outgoing(Request(scope, receive))
        except ClientDisconnect:
            return
        answering = asyncio.create_task(self._answer(outgoing, send))
        hanging_up = asyncio.ensure_future(receive())
        try:
            await asyncio.wait((answering, hanging_up), return_when=asyncio.FIRST_COMPLETED)
        finally:
            hanging_up.cancel()
            answering.cancel()
            await asyncio.wait([answering])  # It writes what had arrived.

    async def _outgoing(self, request: Request) -> httpx2.Request | httpx2.Response:
        """The request to send on, or the reason why we won't."""
        headers = request.headers
        # A web page can reach this port under its own name, or send to it from its own site.
        if not _LOOPBACK_HOST.fullmatch(headers.get("host", "")):
            return _error(403, "the proxy answers only to 127.0.0.1 and localhost")
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            return _error(403, "the proxy takes no requests from web pages")
        if headers.get("upgrade", "").lower() == "websocket":
            return _error(426, "calls over a WebSocket can't be recorded; use HTTP")
        found = re.fullmatch(r"/([^/]*)(.*)", request.scope["raw_path"].decode())
        if not found or found[1] not in self._routes or ".." in request.scope["path"].split("/"):
            return _error(404, f"the path must begin with one of /{', /'.join(self._routes)}")
        url = self._routes[found[1]].url_for(found[2], request.scope["query_string"])
        sent = [(name, value) for name, value in headers.raw if name not in _NOT_FORWARDED]
        content, extensions = await request.body(), {"timeout": self._timeout}
        return httpx2.Request(request.method, url, headers=sent, content=content, extensions=extensions)

    async def _answer(self, outgoing: httpx2.Request | httpx2.Response, send: Send) -> None:
        response = outgoing if isinstance(outgoing, httpx2.Response) else await self._response(outgoing)
        try:
            await _pass_on(response, send)
        except httpx2.RequestError:
            pass  # We leave our answer unfinished, and so the program's connection breaks as ours did.
        except Exception as error:
            logging.getLogger("eventlog").error("a model call failed: %s", error)
        finally:
            await response.aclose()

    async def _response(self, request: httpx2.Request) -> httpx2.Response:
        try:
            if is_model_call(request):
                _accept_only_what_we_can_read(request)
                response: httpx2.Response = await self._client.send(request, stream=True)
                return response
            if self._is_offline:
                return _error(404, "only model calls are played back")
            return await self._upstream.send(request, stream=True)
        except httpx2.RequestError as error:
            return _error(502, f"no answer from {request.url.host}: {type(error).__name__}", may_retry=True)
        except PlaybackMismatch as mismatch:
            logging.getLogger("eventlog.playback").error("%s", mismatch)
            return _error(400, str(mismatch))
        except Exception as error:
            logging.getLogger("eventlog").error("a model call failed: %s", error)
            return _error(400 if isinstance(error, BadInput) else 500, str(error))


def _accept_only_what_we_can_read(request: httpx2.Request) -> None:
    if accepted := request.headers.get("accept-encoding"):
        readable = [each.strip() for each in accepted.split(",") if each.strip().startswith(("gzip", "deflate"))]
        request.headers["accept-encoding"] = ", ".join(readable) or "identity"


async def _pass_on(response: httpx2.Response, send: Send) -> None:
    is_read = response.is_stream_consumed  # Then its content is decoded.
    left_out = _HOP_BY_HOP | ({b"content-encoding", b"content-length"} if is_read else set())
    headers = [(name, value) for name, value in response.headers.raw if name.lower() not in left_out]
    headers += [(b"content-length", b"%d" % len(response.content))] if is_read else []
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
    if not is_read:
        async for chunk in response.aiter_raw():
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body", "body": response.content if is_read else b""})


def _error(status: int, text: str, *, may_retry: bool = False) -> httpx2.Response:
    """In a form that the clients of all four APIs show to their user."""
    error = {"type": "eventlog_error", "code": status, "message": f"eventlog: {text}"}
    response = whole_response(status, {"type": "error", "error": error})
    if may_retry:
        del response.headers["x-should-retry"]
    return response
