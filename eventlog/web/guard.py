"""Who may read the pages, and what a browser may do with them."""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from eventlog.web.render import SERVER_POLICY

_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_HEADERS = {
    "Content-Security-Policy": SERVER_POLICY,
    "Cache-Control": "no-store",  # Text that is redacted later must not stay in the browser's cache.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Lets in requests that name this machine and carry the token: in the URL at first, and then in a cookie."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        host = request.headers.get("host", "")
        name, _, port = host.rpartition(":") if host.rpartition(":")[2].isdecimal() else (host, "", "")
        cookie = f"eventlog-{port}"  # Browsers share cookies between ports, and each viewer has its own token.
        headers, respond = dict(_HEADERS), self._app
        # Another name that resolves to this machine would let a page from that name read the log.
        if name.lower() not in _LOOPBACK_NAMES:
            respond = PlainTextResponse("The viewer answers only to 127.0.0.1 and localhost.\n", 403)
        elif self._is_token(request.query_params.get("token", "")):
            headers["Set-Cookie"] = f"{cookie}={self._token}; HttpOnly; Path=/; SameSite=Lax"
        elif not self._is_token(request.cookies.get(cookie, "")):
            respond = PlainTextResponse("Open the address that `eventlog serve` printed, with its token.\n", 403)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(headers)
            await send(message)

        await respond(scope, receive, send_with_headers)

    def _is_token(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(), self._token.encode())
