"""A real viewer process, a real browser, and sessions for them to show."""

import html
import json
import re
import shutil
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from urllib.parse import parse_qsl, urlencode, urlsplit

import attrs

from eventlog import ConversationMessage, TokenUsage

MODEL = "claude-sonnet-4-5"
START = datetime(2026, 4, 2, 9, tzinfo=UTC)


class Viewer:
    def __init__(self, process):
        self.process = process
        self.address = process.stdout.readline().strip()
        assert self.address, process.stderr.read()
        parts = urlsplit(self.address)
        self.port, self.token = parts.port, parts.query.removeprefix("token=")
        self.origin = f"http://{parts.netloc}"

    def url(self, path, /, **parameters):
        return f"{self.origin}{path}?{urlencode({'token': self.token} | parameters)}"

    def get(self, path, /, method="GET", headers=(), **parameters):
        """The response, with its body as `text`."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, self.url(path, **parameters).removeprefix(self.origin), headers=dict(headers))
            response = connection.getresponse()
            response.text = response.read().decode()
        return response

    def words(self, path, /, **parameters):
        """What a page says, without its markup."""
        response = self.get(path, **parameters)
        assert response.status == 200
        return " ".join(html.unescape(re.sub(r"(?s)<(style|script)>.*?</\1>|<[^>]*>", " ", response.text)).split())

    def links(self, path, /, **parameters):
        """The parameters of each link on a page, by the path that it leads to."""
        found = defaultdict(list)
        for address in re.findall(r'<a [^>]*?href="([^"]*)"', self.get(path, **parameters).text):
            parts = urlsplit(html.unescape(address))
            found[parts.path].append(dict(parse_qsl(parts.query)))
        return found


@contextmanager
def serving(db_path, *options, port=0, env=None):
    command = [sys.executable, "-m", "eventlog", "--db", db_path, "serve", "--port", str(port), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=env) as process:
        try:
            yield Viewer(process)
        finally:
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=60)
        assert "Traceback" not in errors, errors
        assert process.returncode == 0, errors


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        arguments = ["--disable-gpu", "--disable-quic", "--in-process-gpu", "--disable-software-rasterizer"]
        with closing(playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)) as browser:
            yield browser


def at(seconds):
    return START + timedelta(seconds=seconds)


def prompt(text):
    return ConversationMessage.user_text(text)


def answer(text, tokens=100):
    return attrs.evolve(ConversationMessage.assistant_text(text, TokenUsage(tokens - 10, 10)), model=MODEL)


def call(call_id, name="Bash", text="Running it.", **arguments):
    message = ConversationMessage.assistant_with_tool_use(
        text, call_id, name, json.dumps(arguments), TokenUsage(90, 10)
    )
    return attrs.evolve(message, model=MODEL)


def result(call_id, output, is_error=False):
    return ConversationMessage.tool_result(call_id, "Bash", output, is_error)


def turns(count, output="done"):
    """Four messages and four steps for each turn. The call of every 50th fails."""
    for number in range(1, count + 1):
        yield prompt(f"Please do job {number}.")
        yield call(f"call-{number}", command=f"make job-{number}")
        yield result(f"call-{number}", output, is_error=number % 50 == 0)
        yield answer(f"Job {number} is **finished**.")
