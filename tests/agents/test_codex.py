"""The real Codex CLI. Its threads are run once, and each test asks something of them."""

import json
import shutil

import pytest

from eventlog.formats.codex import AGENT
from tests.agents.mock_model import SHELL_LINE
from tests.agents.setups import CODEX_CONFIG, codex, codex_server

PATCH = "*** Begin Patch\n*** Add File: a.txt\n+a\n*** Add File: b.txt\n+b\n*** End Patch"
POLLED = """
    let result = await tools.exec_command({cmd: "sleep 1; exit 4", yield_time_ms: 250});
    while (result.session_id) result = await tools.write_stdin({session_id: result.session_id, chars: ""});
"""
TASK = {"task_name": "pears", "message": "Count the pears"}
RULES = {
    "CHECKPOINT": {"text": "Things were done."},
    "BREAK": {
        "tool": "exec",
        "input": 'await tools.exec_command({cmd: "true"}); await tools.exec_command({cmd: "exit 3"})',
    },
    "PATCH": {"tool": "exec", "input": f"await tools.apply_patch({json.dumps(PATCH)})"},
    "POLL": {"tool": "exec", "input": POLLED},
    "THROW": {"tool": "exec", "input": "throw new Error('no')"},
    "LINGER": {"tool": "exec_command", "input": {"cmd": "sleep 2; exit 6", "yield_time_ms": 250}},
    "<command_sessions>": {"text": "It is running."},
    "DELEGATE": {"tool": "spawn_agent", "namespace": "collaboration", "input": TASK},
    "OUTAGE": {"status": 400},
}


@pytest.fixture(scope="module")
def machine(machine_with):
    machine = codex(machine_with)
    machine.rules, threads = RULES, {}
    machine.threads = threads
    with machine.watched(), codex_server(machine) as server:

        def begin(name, method="thread/start", **params):
            threads[name] = server.call(method, **params)["thread"]["id"]
            return threads[name]

        scripts = begin("scripts")
        for prompt in ("BREAK", "PATCH", "POLL", "THROW", "OUTAGE"):
            server.ask(scripts, prompt)
        server.ask(scripts, "Hurry", serviceTier="priority")
        server.call("thread/name/set", threadId=scripts, name="Invoice cleanup")

        parent = begin("parent")
        server.call("turn/start", threadId=parent, input=[{"type": "text", "text": "DELEGATE"}])
        for _ in ("parent", "subagent"):
            server.wait_for_turn(bool)

        reverted = begin("reverted")
        server.ask(reverted, "One")
        second = server.ask(reverted, "Two")
        server.ask(begin("early fork", "thread/fork", threadId=reverted), "Early")
        server.call("thread/revert", threadId=reverted, beforeTurnId=second)
        server.ask(reverted, "Three")
        server.ask(begin("late fork", "thread/fork", threadId=reverted), "Late")

        compacted = begin("compacted", "thread/fork", threadId=reverted)
        server.ask(compacted, "Four")
        server.work("thread/compact/start", compacted)
        server.ask(compacted, "Five")

        direct = begin("direct", model="gpt-5.5")
        server.ask(direct, "LINGER")
        server.wait(lambda message: message.get("params", {}).get("item", {}).get("exitCode") == 6)
        server.work("thread/shellCommand", direct, command="exit 2")
        server.work("review/start", direct, target={"type": "custom", "instructions": "Look it over"})
    machine.eventlog("import")
    return machine


def actions(machine, name):
    sql = f"SELECT actor, kind, target, status, exit_code FROM actions WHERE session_id = '{machine.threads[name]}'"
    return machine.sql(f"{sql} ORDER BY position")


def said(items):
    """The texts and call ids of a request, in order."""
    return [
        each
        for item in items
        for content in [item.get("content") or []]
        for each in (
            [content] if isinstance(content, str) else [part["text"] for part in content] or [item.get("call_id")]
        )
        if each
    ]


def test_every_call_is_counted_once(machine):
    machine.import_exactly()
    hurried = [line["output_tokens"] for line in machine.ledger if line["request"].get("service_tier") == "priority"]
    assert hurried
    assert machine.sql("SELECT output_tokens FROM responses WHERE tier = 'priority' ORDER BY 1") == list(zip(hurried))


def test_each_command_and_patch_in_a_script_is_an_action(machine):
    found = actions(machine, "scripts")
    assert [*found[:2], *sorted(found[2:4]), *found[4:]] == [
        ("agent", "command", "true", "ok", 0),
        ("agent", "command", "exit 3", "error", 3),
        ("agent", "edit", f"{machine.project}/a.txt", "ok", None),
        ("agent", "edit", f"{machine.project}/b.txt", "ok", None),
        ("agent", "command", "sleep 1; exit 4", "error", 4),
        ("agent", "command", SHELL_LINE, "ok", 0),
    ]
    sql = f"SELECT status FROM tool_calls WHERE session_id = '{machine.threads['scripts']}' ORDER BY call_position"
    assert [status for (status,) in machine.sql(sql)] == ["error", "ok", "error", "error", "ok"]


def test_a_slow_command_and_a_typed_one_have_their_outcomes_and_a_review_adds_none(machine):
    assert actions(machine, "direct") == [
        ("agent", "command", "sleep 2; exit 6", "error", 6),
        ("person", "command", "exit 2", "error", 2),
    ]


def test_titles_errors_and_settings(machine):
    threads, scripts = machine.threads, machine.threads["scripts"]
    assert machine.sql(f"SELECT title FROM sessions WHERE session_id = '{scripts}'") == [("Invoice cleanup",)]
    assert dict(machine.sql("SELECT parent_session_id, title FROM sessions WHERE parent_session_id NOT NULL")) == {
        threads["parent"]: "/root/pears",
        threads["direct"]: "Look it over",
    }
    assert machine.sql("SELECT session_id FROM events WHERE type = 'error'") == [(scripts,)]
    assert machine.sql("SELECT DISTINCT branch, permission_mode FROM turns WHERE prompt NOT NULL") == [
        ("trunk", "never/danger-full-access")
    ]
    assert machine.unknown_records(AGENT) == set()


@pytest.mark.parametrize("name", ["reverted", "early fork", "late fork", "compacted"])
def test_replay_gives_what_the_agent_sent(machine, name):
    thread = machine.threads[name]
    sent = [line["request"] for line in machine.ledger if line["headers"].get("thread-id") == thread][-1]
    assert said(machine.request(thread, "openai-responses")["input"])[:-1] == said(sent["input"])


def test_a_restored_fork_resumes(machine):
    fork = machine.threads["late fork"]
    shutil.rmtree(machine.home / ".codex")
    machine.write(".codex/config.toml", CODEX_CONFIG)
    machine.eventlog("restore", fork, "--to", machine.home / ".codex")
    machine.run("codex", "exec", "resume", fork, "Back again")
    prompts = ("One", "Two", "Three", "Late", "Back again")
    sent = said(machine.ledger[-1]["request"]["input"])
    assert [text for text in sent if text in prompts] == ["One", "Three", "Late", "Back again"]
    machine.import_exactly()
