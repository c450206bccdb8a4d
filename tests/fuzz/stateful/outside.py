"""The programs around a log: older parsers, an SDK that pushes lines, and agents that are recorded."""

import asyncio
import json
import os
import sys
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from unittest.mock import patch

import anthropic
import attrs
import httpx2

from eventlog import ConversationMessage, record
from eventlog.adapters.claude_agent_sdk import EventLogSessionStore
from eventlog.formats.claude_code import ClaudeCode
from eventlog.formats.plain import PlainMessages
from tests.commands import run_command
from tests.fuzz.stateful.evidence import INVENTED

# What an older parser made of each answer.
MISREADINGS = {
    "misses answers": lambda answer: [],
    "miscounts": lambda answer: [attrs.evolve(answer, usage=attrs.evolve(answer.usage, input_tokens=999))],
    "invents": lambda answer: [ConversationMessage.user_text(INVENTED), answer],
}

BASE_URLS = ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL")
AGENT = """
import json, os, sys, urllib.request
variable, path, headers, body = json.loads(sys.argv[1])
headers["Content-Type"] = "application/json"
request = urllib.request.Request(os.environ[variable] + path, json.dumps(body).encode(), headers)
urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read()
"""


@contextmanager
def _changed_parsers(change, revision_step=0):
    with ExitStack() as patches:
        for format_class in (ClaudeCode, PlainMessages):

            def parse(self, record, parse_well=format_class.parse):
                return [changed for draft in parse_well(self, record) for changed in change(draft)]

            revision = format_class.revision + revision_step
            patches.enter_context(patch.multiple(format_class, create=True, parse=parse, revision=revision))
        yield


def older_parser(misreading):
    def misread(draft):
        if getattr(draft.payload, "role", None) != "assistant":
            return [draft]
        return [draft._replace(payload=payload) for payload in MISREADINGS[misreading](draft.payload)]

    return _changed_parsers(misread, revision_step=-1)


def ctrl_c_after(drafts):
    numbers = count()

    def interrupt(draft):
        if next(numbers) == drafts:
            raise KeyboardInterrupt
        return [draft]

    return _changed_parsers(interrupt)


def push_lines(log, transcript):
    key = {"project_key": "work", "session_id": transcript.session_id}
    if "agent-" in transcript.path:
        key["subpath"] = "subagents/agent-a1"
    asyncio.run(EventLogSessionStore(log).append(key, transcript.records()))


def ask_recorded_client(log, session_id, call):
    model = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=call.response_headers, json=call.response_body))
    http_client = httpx2.Client(transport=model, trust_env=False)
    with anthropic.Anthropic(api_key="unused", base_url="http://127.0.0.1", http_client=http_client) as client:
        record(client, log, session_id).messages.create(**call.body)


def ask_through_proxy(log_path, call):
    class Model(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(200)
            for name, value in {"Content-Type": "application/json", **call.response_headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(json.dumps(call.response_body).encode())

    with HTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with patch.dict(os.environ, dict.fromkeys(BASE_URLS, f"http://127.0.0.1:{server.server_port}")):
            request = json.dumps([call.variable, call.path, call.headers, call.body])
            run_command(log_path, "run", "--", sys.executable, "-S", "-c", AGENT, request)
