"""Requests to start the fuzzer from, and what must hold of any bytes that a program sends to the proxy.

The proxy's way out is replaced, so no address in a request is ever looked up.
"""

import gzip
import socket
import zlib
from base64 import b64encode
from contextlib import contextmanager, suppress

import h11
import httpx2

from eventlog.adapters.proxy.certificates import Authority
from eventlog.adapters.proxy.routes import routes_for
from eventlog.adapters.proxy.server import OneProgram, Proxy
from eventlog.recording.recording import Recording
from eventlog.recording.sessions import OneSession
from eventlog.replay.runs import Hosts
from tests.fuzz.calls import CALLS
from tests.support import jsonl

WAIT_S = 10
PASSWORD = b"Proxy-Authorization: Basic " + b64encode(b"eventlog:pw")
ASK = jsonl({"model": "m", "messages": [{"role": "user", "content": "go"}]})
ANSWER = {"model": "m", "choices": [{"message": {"role": "assistant", "content": "Done"}, "finish_reason": "stop"}]}
CHAT = b"POST /pw/openai/chat/completions"

_FORM = b'--x\r\nContent-Disposition: form-data; name="model"\r\n\r\nm\r\n--x--\r\n'


def request(line, *headers, body=b""):
    lines = [line + b" HTTP/1.1", b"Host: localhost", PASSWORD, *headers, b"Content-Length: %d" % len(body), b"", body]
    return b"\r\n".join(lines)


REQUESTS = [
    request(CHAT, b"Authorization: Bearer made-up-0123", b"Cookie: a=b", b"Expect: 100-continue", body=ASK),
    request(CHAT, b"Content-Encoding: gzip", body=gzip.compress(ASK, mtime=0)),
    request(CHAT, b"Content-Encoding: deflate", b"X-Claude-Code-Session-Id: s", body=zlib.compress(ASK)),
    request(CHAT).replace(b"Content-Length: 0", b"Transfer-Encoding: chunked")
    + b"%x\r\n%s\r\n0\r\n\r\n" % (len(ASK), ASK),
    request(b"POST /pw/gemini/models/m:generateContent?key=made-up-0123", body=CALLS["gemini/whole"].splitlines()[0]),
    request(b"POST http://models.test:81/v1/audio/transcriptions", body=_FORM),
    request(b"POST https://me:made-up@tools.test/a%20b?sig=1", b"Content-Type: x-www-form-urlencoded", body=b"token=1"),
    request(b"GET http://[::1]:81/", b"Upgrade: websocket"),
    request(b"CONNECT models.test:80") + request(b"POST /v1/chat/completions", body=ASK),
    request(b"CONNECT a.tools.test:443") + b"\x16\x03\x01\x00\x01\x01",
    request(b"CONNECT [::1]:81"),
]


@contextmanager
def proxy_with_mock(log):
    recording = Recording(OneSession(log, "s1"), hosts=Hosts.of("*tools.test"))
    environment = {f"{name}_BASE_URL": "http://models.test/v1" for name in ("OPENAI", "ANTHROPIC", "GOOGLE_GEMINI")}
    proxy = Proxy(recording, routes_for(environment), environment, OneProgram("pw", Authority(log.path.parent), {}))

    async def answer(outgoing):
        _check_address(outgoing.url.raw_host.decode(), outgoing.url.port or 80)
        return httpx2.Response(200, json=ANSWER)

    async def connect(host, port):
        _check_address(host, port)
        raise ConnectionRefusedError

    proxy.outside.handle_async_request, proxy.outside.connect = answer, connect
    with proxy.serving():
        yield proxy


def _check_address(host, port):
    """The system's own calls raise no OSError for these."""
    assert host.encode("idna")
    assert 0 <= port < 2**16


def status_for(proxy, raw):
    """That of the last response, or None if the proxy hung up without one."""
    status = None
    client = socket.create_connection(("127.0.0.1", proxy.port), WAIT_S)
    with client, client.makefile("rb") as replies, suppress(ConnectionError):
        client.sendall(raw)
        while (rest := _after_request(raw)) is not None and (line := replies.readline()).startswith(b"HTTP/1.1 "):
            status = int(line.split()[1])
            while replies.readline().strip():
                pass
            if status != 100:
                raw = rest if b"established" in line and len(rest) > 5 and rest[:1] != b"\x16" else b""
    return status


def _after_request(raw):
    """What follows the first request. None while a server must wait for more of it."""
    reader = h11.Connection(h11.SERVER, max_incomplete_event_size=len(raw) + 1)
    reader.receive_data(raw)
    with suppress(h11.RemoteProtocolError):
        while not isinstance(event := reader.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA or not raw:
                return None
        return reader.trailing_data[0]
    return b""


def check_request(proxy, log, raw):
    """It is answered, the proxy never blames itself, and the next call is served and recorded."""
    status = status_for(proxy, raw)
    assert status or _after_request(raw) is None
    assert status != 500
    before = log.position
    assert status_for(proxy, request(CHAT, body=ASK)) == 200
    assert log.position > before
