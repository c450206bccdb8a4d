"""The real Claude Code. One long session is run once, and each test asks something of it."""

import json
import shutil

import pytest

from eventlog.formats.claude_code import AGENT
from tests.agents.mock_model import SHELL_LINE, totals
from tests.agents.setups import claude_code

# The forks have the smaller ids, so they would win any tie with their parent.
SESSION, EARLY_FORK, LATE_FORK = (f"{digit * 8}-2222-4333-8444-555555555555" for digit in "912")
TASK = {"description": "Count", "prompt": "Count pears", "subagent_type": "general-purpose", "run_in_background": False}
RULES = {
    "<summary>": {"text": "<summary>Pears were counted.</summary>", "usage": {"speed": "fast"}},
    "BREAK": {"tool": "Bash", "input": {"command": "exit 3"}},
    "FORBID": {"tool": "Bash", "input": {"command": "touch forbidden"}},
    "DELEGATE": {"tool": "Agent", "input": TASK},
    "OUTAGE": {"status": 400},
}


def ask(machine, prompt, *options, code=0):
    allowed = ("--permission-mode", "default", "--allowedTools", "Bash(echo *)", "Bash(exit *)", "Agent")
    return machine.run("claude", "-p", prompt, *options, *allowed, code=code)


@pytest.fixture(scope="module")
def machine(machine_with):
    machine = claude_code(machine_with)
    machine.rules = RULES
    with machine.watched():
        ask(machine, "Print a line", "--session-id", SESSION)
        for prompt in ("BREAK it", "FORBID it", "DELEGATE it"):
            ask(machine, prompt, "--resume", SESSION)
        ask(machine, "Fork early", "--resume", SESSION, "--fork-session", "--session-id", EARLY_FORK)
        ask(machine, "/compact", "--resume", SESSION)
        ask(machine, "Carry on", "--resume", SESSION)
        ask(machine, "Fork late", "--resume", SESSION, "--fork-session", "--session-id", LATE_FORK)
        ask(machine, "OUTAGE", "--resume", LATE_FORK, code=1)
    machine.eventlog("import")
    return machine


def billed_to(machine, session_id):
    def session_of(line):
        return {name.lower(): value for name, value in line["headers"].items()}["x-claude-code-session-id"]

    return [line for line in machine.ledger if session_of(line) == session_id]


def test_every_call_is_counted_once_in_the_session_that_made_it(machine):
    machine.import_exactly()
    sql = """
        SELECT coalesce(parent_session_id, session_id) AS run, sum(output_tokens)
        FROM responses JOIN sessions USING (session_id) GROUP BY run
    """
    sessions = (SESSION, EARLY_FORK, LATE_FORK)
    assert dict(machine.sql(sql)) == {each: totals(billed_to(machine, each))["output_tokens"] for each in sessions}


def test_its_own_totals_are_ours(machine):
    [(output,)] = machine.sql(f"SELECT sum(output_tokens) FROM reported_totals WHERE session_id = '{SESSION}'")
    assert output == totals(billed_to(machine, SESSION))["output_tokens"]
    assert machine.sql("SELECT count(*) FROM responses WHERE tier = 'fast'") == [(1,)]


def test_forks_and_the_subagent_are_linked_and_a_compaction_is_no_subagent(machine):
    assert machine.sql("SELECT parent_session_id, forked_from FROM sessions ORDER BY session_id") == [
        (None, SESSION),
        (None, SESSION),
        (None, None),
        (SESSION, None),
    ]


def test_commands_have_their_outcomes(machine):
    sql = f"SELECT target, status, exit_code FROM actions WHERE session_id = '{SESSION}' ORDER BY position LIMIT 3"
    assert machine.sql(sql) == [(SHELL_LINE, "ok", 0), ("exit 3", "error", 3), ("touch forbidden", "denied", None)]


def test_turns_have_their_branch_and_permission_mode(machine):
    sql = f"SELECT DISTINCT branch, permission_mode FROM turns WHERE session_id = '{SESSION}'"
    assert machine.sql(sql) == [("trunk", "default")]
    version = machine.run("claude", "--version").split()[0]
    assert machine.sql("SELECT DISTINCT key, value FROM tags") == [("agent_version", version)]


def test_a_failed_call_is_an_error_event(machine):
    assert machine.sql("SELECT session_id, data ->> 'status' FROM events WHERE type = 'error'") == [(LATE_FORK, 400)]


def test_every_record_is_understood(machine):
    assert machine.unknown_records(AGENT) == set()


def test_replay_gives_what_the_agent_sent(machine):
    def said(request):
        """Claude Code sends some reminders in the role `system`, which not every model takes, and reorders others."""
        return [
            (message["role"], block.get("text", "").strip() or block.get("id") or block["tool_use_id"])
            for message in request["messages"]
            for block in ([{"text": message["content"]}] if isinstance(message["content"], str) else message["content"])
            if message["role"] != "system" and not block.get("text", "").startswith("<system-reminder>")
        ]

    sent, ours = billed_to(machine, SESSION)[-1]["request"], machine.request(SESSION, "anthropic")
    assert said(ours)[:-1] == said(sent)
    assert "Primary working directory" in json.dumps(ours["messages"])
    assert [block["text"] for block in ours["system"]] == [block["text"] for block in sent["system"][1:]]  # Billing.
    for key in ("model", "max_tokens", "thinking", "output_config", "context_management", "tools"):
        assert ours[key] == sent[key]


def test_it_resumes_from_restored_files(machine):
    projects = machine.home / ".claude" / "projects"
    files = {path: path.read_bytes() for path in projects.rglob("*") if path.is_file()}
    shutil.rmtree(projects)
    machine.eventlog("restore", "--to", projects)
    assert {path: path.read_bytes() for path in projects.rglob("*") if path.is_file()} == files

    ask(machine, "Back again", "--resume", SESSION)
    assert "Pears were counted." in json.dumps(machine.ledger[-1]["request"]["messages"])
    machine.import_exactly()


def test_the_hooks_that_setup_adds_keep_a_whole_session(machine_with):
    machine = claude_code(machine_with)
    machine.rules = RULES
    machine.run("eventlog", "setup", "--yes", "--db", machine.db)
    ask(machine, "Print a line", "--session-id", SESSION)
    ask(machine, "/compact", "--resume", SESSION)
    assert machine.counted() == totals(machine.ledger)


def test_it_searches_its_history_through_the_mcp_server(machine_with):
    machine = claude_code(machine_with)
    ask(machine, "Remember the quinces")
    machine.eventlog("import")
    machine.run("claude", "mcp", "add", "history", "--", "eventlog", "--db", machine.db, "mcp", "--project", ".")
    machine.rules = {"RECALL": {"tool": "mcp__history__search", "input": {"text": "quinces"}}}
    machine.run("claude", "-p", "RECALL it", "--allowedTools", "mcp__history__search")
    machine.import_exactly()
    [(status, output)] = machine.sql("SELECT status, output FROM tool_calls WHERE name = 'mcp__history__search'")
    assert status == "ok", output
    assert "Remember the" in json.dumps(json.loads(output)["quoted_history"])
