"""OpenCode, Qwen Code, pi and Copilot CLI at their pinned versions, and what their tests have in common."""

import json
import shutil
import subprocess
from contextlib import contextmanager

from eventlog import EventLog
from tests.agents.harness import MOCK_URL, RUN_S_MAX
from tests.agents.mock_model import SHELL_LINE, totals

SESSION = "11111111-2222-4333-8444-555555555555"
ECHOED = ("agent", SHELL_LINE, "ok", 0)
SUMMARY = {"ummar": {"text": "So far, so good."}}  # A request for one quotes the prompts, so this rule goes first.
FAILING = "sh -c 'exit 3'"


def shell_rules(tool):
    commands = {"BREAK": FAILING, "FORBIDDEN": "touch forbidden"}
    rules = {
        word: {"tool": tool, "input": {"command": line, "description": "Try it"}} for word, line in commands.items()
    }
    return {"OUTAGE": {"status": 400}} | rules


def opencode(machine_with, package="opencode-ai", version="1.19.5", prefix="OPENCODE"):
    machine = machine_with(package, version)
    settings = {
        "model": "anthropic/claude-sonnet-4-5",
        "provider": {"anthropic": {"options": {"baseURL": f"{MOCK_URL}/v1", "apiKey": "made-up"}}},
        "permission": {"bash": {"touch *": "deny"}},
        "autoupdate": False,
    }
    machine.environment[f"{prefix}_CONFIG"] = str(machine.write("opencode.json", settings))
    machine.environment |= {f"{prefix}_DISABLE_MODELS_FETCH": "1", f"{prefix}_DISABLE_DEFAULT_PLUGINS": "1"}
    task = {"description": "Look around", "prompt": "Print a line", "subagent_type": "general"}
    machine.rules = SUMMARY | shell_rules("bash") | {"DELEGATE": {"tool": "task", "input": task}}
    return machine


def cline(machine_with):
    machine = machine_with("cline", "3.0.76")
    machine.environment["CLINE_SESSION_BACKEND_MODE"] = "local"  # Or it leaves a daemon running.
    machine.run("cline", "auth", "-p", "openai-compatible", "-k", "made-up", "-m", "gpt-5", "-b", f"{MOCK_URL}/v1")
    machine.rules = {
        "BREAK": {"tool": "run_commands", "input": {"commands": [FAILING, SHELL_LINE]}},
        "DELEGATE": {"tool": "spawn_agent", "input": {"systemPrompt": "Help", "task": "BREAK it"}},
    }
    return machine


def qwen(machine_with):
    machine = machine_with("@qwen-code/qwen-code", "0.24.4")
    machine.environment |= {
        "OPENAI_BASE_URL": f"{MOCK_URL}/v1",
        "OPENAI_API_KEY": "made-up",
        "OPENAI_MODEL": "qwen3-coder-plus",
    }
    task = {"description": "Look around", "prompt": "Print a line", "subagent_type": "general-purpose"}
    machine.rules = shell_rules("run_shell_command") | {
        "DELEGATE": {"tool": "agent", "input": task | {"run_in_background": False}}
    }
    return machine


def pi(machine_with):
    machine = machine_with("@earendil-works/pi-coding-agent", "1.10.0")
    machine.environment |= {"ANTHROPIC_API_KEY": "made-up", "PI_OFFLINE": "1"}
    machine.write(".pi/agent/models.json", {"providers": {"anthropic": {"baseUrl": MOCK_URL}}})
    machine.write(".pi/agent/settings.json", {"retry": {"enabled": False}, "compaction": {"keepRecentTokens": 1}})
    machine.rules = shell_rules("bash")
    return machine


def copilot(machine_with, version="1.0.102"):
    machine = machine_with("@github/copilot", version)
    provider = {"BASE_URL": MOCK_URL, "TYPE": "anthropic", "API_KEY": "made-up"}
    machine.environment |= {f"COPILOT_PROVIDER_{name}": value for name, value in provider.items()}
    machine.environment |= {"COPILOT_MODEL": "claude-sonnet-4.5", "COPILOT_OFFLINE": "true"}
    task = {"name": "Look around", "description": "Look", "prompt": "Print a line", "agent_type": "general-purpose"}
    machine.rules = SUMMARY | shell_rules("bash")
    machine.rules["DELEGATE"] = {"tool": "task", "input": task | {"mode": "sync"}}
    return machine


@contextmanager
def json_rpc(machine, *command, has_headers=False):
    """Yields a function that calls a method of the agent. Each message is a line, or else follows its length."""
    with machine.started("timeout", RUN_S_MAX, *command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output = process.stdout.buffer

        def replies():
            for line in output:
                yield json.loads(output.readline() and output.read(int(line.split()[1])) if has_headers else line)

        def call(method, **params):
            request = json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params})
            process.stdin.write(f"Content-Length: {len(request)}\r\n\r\n{request}" if has_headers else f"{request}\n")
            process.stdin.flush()
            reply = next(each for each in replies() if each.get("id") == method)
            assert "result" in reply, reply
            return reply["result"]

        yield call


def actions(machine):
    return machine.sql("SELECT actor, target, status, exit_code FROM actions ORDER BY occurred_at, position")


def errors(machine):
    return [status for (status,) in machine.sql("SELECT data ->> 'status' FROM events WHERE type = 'error'")]


def prompts(machine, session_id):
    """What the person said, of the conversation that stands."""
    with EventLog(machine.db) as log:
        messages = [each.message for each in log.session(session_id).live]
    return [each.text for each in messages if each.role == "user" and not each.injected]


def last_request(machine):
    return json.dumps(machine.ledger[-1]["request"])


def assert_quiet(machine):
    status = json.loads(machine.eventlog("status", "--json").stdout)
    assert (status["unknown_kinds"], status["different_totals"]) == ([], [])
    assert [name for agent in status["agents"] for name in agent["unread"]] == []


def assert_same_tokens(machine):
    """For where the agent writes several calls down as one."""
    machine.eventlog("import")
    assert machine.counted() | {"responses": 0} == totals(machine.ledger) | {"responses": 0}


def delete_and_restore(machine, folder):
    """Delete the agent's folder of sessions, and write it again from the log."""
    shutil.rmtree(machine.home / folder)
    machine.eventlog("restore", "--to", machine.home / folder)
