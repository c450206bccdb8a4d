"""The mock model over TLS, with the clouds' forms of its APIs and a tool's server. None of it uses eventlog.

As a program, in a network namespace that has a mount namespace too, it is https://models.test while COMMAND runs:

    python -m tests.sdk.cloud FOLDER LEDGER COMMAND...

FOLDER gets `ca.pem`, which signed it, and `sent.jsonl`, which has each request as it arrived.
"""

import base64
import json
import socket
import socketserver
import ssl
import struct
import subprocess
import sys
import threading
import zlib
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import trustme
import zstandard

from tests.agents import mock_model

NAMES = ("models.test", "tools.test", "other.test", "localhost")


def amazon_frame(event):
    headers = b""
    for name, value in (
        (b":event-type", b"chunk"),
        (b":content-type", b"application/json"),
        (b":message-type", b"event"),
    ):
        headers += struct.pack("B", len(name)) + name + b"\x07" + struct.pack(">H", len(value)) + value
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "abc"}).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


class _Handler(mock_model._Handler):
    def do_GET(self):
        self._note(b"")
        if self.path.startswith("/tool"):
            return self._send_json(200, {"visits": len(self.server.sent)})
        if self.path.endswith("/accounts/check"):  # Codex asks where its ChatGPT workspace is.
            workspace = {"workspace_backend_origin": "https://models.test", "account_routing_override": "NO_CONSTRAINT"}
            return self._send_json(200, {"accounts": [{"id": "a", **workspace}]})
        return self._send_json(426 if self.headers["upgrade"] else 404, {})

    do_HEAD = do_GET

    def do_POST(self):
        content = super()._content()
        self._body = zstandard.decompress(content, 2**26) if self.headers["content-encoding"] == "zstd" else content
        self._note(self._body)
        path = unquote(self.path.partition("?")[0])
        if canned := self.server.canned.get(path):
            status, kind, body = canned.pop(0) if isinstance(canned, list) else canned
            self._start(status, "canned", {"content-type": kind, "content-length": len(body), "x-total": "7"})
            return self.wfile.write(body)
        if path.startswith("/tool"):
            return self._send_json(200, {"receipt": len(self.server.sent)})
        if path.endswith(":loadCodeAssist"):
            return self._send_json(200, {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "p"})
        if path.endswith("/embeddings"):
            usage = {"prompt_tokens": 8, "total_tokens": 8}
            vector = {"object": "embedding", "index": 0, "embedding": [len(self.server.sent) / 7]}
            return self._send_json(200, {"model": "text-embedding-3-small", "data": [vector], "usage": usage})
        if path.startswith("/v1internal:") and path.endswith("enerateContent"):
            return self._code_assist(path, json.loads(self._body))
        if path.endswith(("/invoke", "/invoke-with-response-stream", "awPredict")):
            return self._claude_on_a_cloud(path, json.loads(self._body))
        return super().do_POST()

    def _content(self):
        return self._body

    def _note(self, body):
        request = {"method": self.command, "path": self.path, "headers": list(self.headers.items())}
        if self.server._keeps_requests:
            self.server.sent.append(request | {"body": body.decode(errors="replace")})

    def _answer(self, api, path, request):
        bill = self.server.bill(api, path, request, dict(self.headers))
        return api.body(mock_model.Answer(self.server.rule_for(api, request), bill))

    def _code_assist(self, path, wrapped):
        api = mock_model.Gemini()
        body = self._answer(api, path, wrapped["request"] | {"model": wrapped["model"]})
        if ":stream" not in path:
            return self._send_json(200, {"response": body, "traceId": "t"})
        return self._send_events([{"response": event, "traceId": "t"} for event in api.events(body, {})], None, "t")

    def _claude_on_a_cloud(self, path, request):
        api = mock_model.Anthropic()
        body = self._answer(api, path, request | {"model": "claude-sonnet-4-5"})
        if path.endswith("-stream"):
            frames = b"".join(map(amazon_frame, api.events(body, request)))
            self._start(200, "b", {"content-type": "application/vnd.amazon.eventstream", "content-length": len(frames)})
            return self.wfile.write(frames)
        if request.get("stream"):
            return self._send_events(list(api.events(body, request)), None, body["id"])
        return self._send_json(200, body, body["id"])


class Cloud(mock_model.MockModel):
    """`canned` has a status, a content type and a body for a path; or a list of those, to give in turn."""

    def __init__(self, folder, rules=None, **options):
        authority, self._context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(*NAMES).configure_cert(self._context)
        self.roots, self.sent, self.canned = Path(folder, "ca.pem"), [], {}
        authority.cert_pem.write_to_path(self.roots)
        super().__init__(rules, **options)

    def finish_request(self, request, client_address):
        with suppress(ssl.SSLError), self._context.wrap_socket(request, server_side=True) as secure:
            _Handler(secure, client_address, self)


class _Relay(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        if self.rfile.read(1) == b"\x05":
            self.rfile.read(self.rfile.read(1)[0])
            self.wfile.write(b"\x05\x00")
            name = self.rfile.read(self.rfile.read(5)[4]).decode()
            self.rfile.read(2)
            self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        else:
            name = self.rfile.readline().split()[1].decode().rpartition(":")[0]
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.server.asked_for.append(name)
        with socket.create_connection(("127.0.0.1", self.server.cloud_port)) as cloud:
            threading.Thread(target=_pour, args=(cloud, self.connection), daemon=True).start()
            _pour(self.connection, cloud)


def _pour(source, sink):
    with suppress(OSError):
        while chunk := source.recv(65536):
            sink.sendall(chunk)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


class CompanyProxy(socketserver.ThreadingTCPServer):
    """An HTTP and SOCKS5 proxy through which every name leads to the cloud, so that no name is ever looked up."""

    daemon_threads = True

    def __init__(self, cloud):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.cloud_port, self.asked_for = cloud.server_port, []
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def main(folder, ledger, *command):
    (hosts := Path(folder, "hosts")).write_text(f"127.0.0.1 {' '.join(NAMES)} {socket.gethostname()}\n")
    subprocess.run(["mount", "--bind", hosts, "/etc/hosts"], check=True)
    with Cloud(folder, port=443, ledger_path=ledger) as cloud:
        code = subprocess.run(command).returncode
    Path(folder, "sent.jsonl").write_text("".join(json.dumps(request) + "\n" for request in cloud.sent))
    return code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
