"""Serving the viewer on loopback."""

import errno
import gc
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from datetime import tzinfo
from pathlib import Path

import uvicorn

from eventlog.errors import EventLogError
from eventlog.model.codec import decode, encode
from eventlog.model.messages import ConversationMessage
from eventlog.web.app import application
from eventlog.web.guard import Guard
from eventlog.web.render import compile_templates

HOST = "127.0.0.1"
USUAL_PORT = 8411
TOKEN_BYTES = 24
SHUTDOWN_TIMEOUT_S = 2


def serve(path: Path, port: int | None, tz: tzinfo | None, announce: Callable[[str], None]) -> None:
    """Serve a log until interrupted. `announce` gets the address, with its token, once it can be opened."""
    token = secrets.token_urlsafe(TOKEN_BYTES)
    config = uvicorn.Config(
        Guard(application(path, tz), token),
        log_level="warning",
        access_log=False,  # It would print the token, and what was searched for.
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_S,
    )
    with _listen(port) as listener, suppress(KeyboardInterrupt):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or an answer's body waits on its headers.
        announce(f"http://{HOST}:{listener.getsockname()[1]}/?token={token}")
        _warm_up()
        uvicorn.Server(config).run([listener])


def _warm_up() -> None:
    """While the reader reaches for the browser, do what the first session's page would wait for."""
    compile_templates()
    decode(*encode(ConversationMessage.user_text("")))
    gc.freeze()  # Reading a long session sets off many collections, which need not walk the modules too.


def _listen(port: int | None) -> socket.socket:
    """With no port, the usual one, so that links last from one start to the next; if that is taken, any."""
    try:
        return socket.create_server((HOST, USUAL_PORT if port is None else port))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        if port is not None:
            raise EventLogError(f"port {port} is in use; give another with --port") from None
        return socket.create_server((HOST, 0))
