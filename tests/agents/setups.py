"""Each agent at its pinned version, set up to call the mock model with a made-up key."""

import json
import subprocess
from contextlib import contextmanager
from itertools import count

from tests.agents.harness import MOCK_URL, RUN_S_MAX

CODEX_CONFIG = f"""
model_provider = "mock"
approval_policy = "never"
sandbox_mode = "danger-full-access"  # Its own sandbox can't start inside ours.

[model_providers.mock]
name = "mock"
base_url = "{MOCK_URL}/v1"
env_key = "MOCK_KEY"
wire_api = "responses"
"""


def claude_code(machine_with):
    machine = machine_with("@anthropic-ai/claude-code", "2.1.358")
    machine.environment |= {
        "ANTHROPIC_BASE_URL": MOCK_URL,
        "ANTHROPIC_API_KEY": "sk-ant-made-up",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    return machine


def codex(machine_with):
    machine = machine_with("@openai/codex", "0.177.3")
    machine.environment["MOCK_KEY"] = "made-up"
    machine.write(".codex/config.toml", CODEX_CONFIG)
    return machine


def gemini(machine_with):
    machine = machine_with("@google/gemini-cli", "0.72.0")
    machine.environment |= {
        "GEMINI_API_KEY": "made-up",
        "GOOGLE_GEMINI_BASE_URL": MOCK_URL,
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
    }
    machine.write(".gemini/settings.json", {"security": {"auth": {"selectedType": "gemini-api-key"}}})
    return machine


class CodexServer:
    """A client of `codex app-server`, which can do what `codex exec` can't: revert, compact, name and review."""

    def __init__(self, process):
        self._process, self._ids = process, count(1)

    def call(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params}
        print(json.dumps(request), file=self._process.stdin, flush=True)
        reply = self.wait(lambda message: message.get("id") == request["id"] and "method" not in message)
        assert "result" in reply, reply
        return reply["result"]

    def wait(self, is_wanted):
        return next(filter(is_wanted, map(json.loads, self._process.stdout)))

    def wait_for_turn(self, is_wanted_thread):
        def is_end(message):
            return message.get("method") == "turn/completed" and is_wanted_thread(message["params"]["threadId"])

        return self.wait(is_end)["params"]["turn"]["id"]

    def work(self, method, thread, **params):
        """Start something that takes a turn, and return the turn's id once it has ended."""
        self.call(method, threadId=thread, **params)
        return self.wait_for_turn(thread.__eq__)

    def ask(self, thread, prompt, **params):
        return self.work("turn/start", thread, input=[{"type": "text", "text": prompt}], **params)


@contextmanager
def codex_server(machine):
    command = ("timeout", RUN_S_MAX, "codex", "app-server")
    with machine.started(*command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        server = CodexServer(process)
        server.call("initialize", clientInfo={"name": "test", "version": "1"}, capabilities={"experimentalApi": True})
        yield server
        process.communicate(timeout=RUN_S_MAX)
