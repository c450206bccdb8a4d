"""The real Gemini CLI. One long session is run once, and each test asks something of it."""

import json
import shutil

import pytest

from eventlog.formats.gemini import AGENT
from tests.agents.mock_model import SHELL_LINE
from tests.agents.setups import gemini

MODEL = "gemini-3.8-flash"
SUMMARY = "<state_snapshot>Pears were counted.</state_snapshot>"
RULES = {
    "<state_snapshot>": {"text": SUMMARY},
    "BREAK": {"tool": "run_shell_command", "input": {"command": "exit 3"}},
    "FORBID": {"tool": "run_shell_command", "input": {"command": "rm pears"}},
    "DELEGATE": {"tool": "invoke_agent", "input": {"agent_name": "generalist", "prompt": "FINISH it"}},
    "FINISH": {"tool": "complete_task", "input": {"result": {"response": "Nine pears"}}},
}
POLICY = """
[[rule]]
toolName = "run_shell_command"
commandPrefix = "rm"
decision = "deny"
priority = 999
"""


def ask(machine, prompt, *options):
    machine.run("gemini", "-m", MODEL, "-p", prompt, "--approval-mode", "yolo", *options)


def in_transcripts(ledger):
    """Gemini CLI writes down no usage for the calls that compact a chat, which are the ones that it doesn't stream."""
    return [line for line in ledger if ":stream" in line["path"]]


@pytest.fixture(scope="module")
def machine(machine_with):
    machine = gemini(machine_with)
    machine.rules = RULES
    machine.write(".gemini/policies/test.toml", POLICY)
    with machine.watched(in_transcripts):
        ask(machine, "Print a line")
        for prompt in ("BREAK it", "FORBID it", "DELEGATE it"):
            ask(machine, prompt, "--resume", "latest")
        # With no terminal there is no /compress, so make every history seem too long for one run.
        settings = (machine.home / ".gemini/settings.json").read_text()
        machine.write(".gemini/settings.json", json.loads(settings) | {"model": {"compressionThreshold": 0.0001}})
        machine.rules = RULES | {"Carry on": {"text": "Carried on."}}
        ask(machine, "Carry on", "--resume", "latest")
        machine.write(".gemini/settings.json", settings)
        ask(machine, "Once more", "--resume", "latest")
    machine.eventlog("import")
    [(machine.session,)] = machine.sql("SELECT session_id FROM sessions WHERE parent_session_id IS NULL")
    return machine


def test_every_call_in_a_transcript_is_counted_once(machine):
    machine.import_exactly(in_transcripts(machine.ledger))
    assert machine.unknown_records(AGENT) == set()


def test_sessions_have_their_titles_and_project(machine):
    assert machine.sql("SELECT title, project, parent_session_id FROM sessions ORDER BY started_at") == [
        ("Print a line", str(machine.project), None),
        ("FINISH it", str(machine.project), machine.session),
    ]


def test_commands_have_their_outcomes_and_a_compaction_repeats_none(machine):
    assert machine.sql("SELECT target, status, exit_code FROM actions ORDER BY position") == [
        (SHELL_LINE, "ok", 0),
        ("exit 3", "error", 3),
        ("rm pears", "denied", None),
        (SHELL_LINE, "ok", 0),
    ]
    prompts = machine.sql(f"SELECT prompt FROM turns WHERE session_id = '{machine.session}' AND prompt NOT NULL")
    assert [text for (text,) in prompts] == [
        "Print a line",
        "BREAK it",
        "FORBID it",
        "DELEGATE it",
        "Carry on",
        "Once more",
    ]


def test_replay_gives_what_the_agent_sent_after_a_compaction(machine):
    def said(request):
        parts = [part for content in request["contents"] for part in content["parts"]]
        return [part.get("text") or min(part) for part in parts]

    sent = said(machine.ledger[-1]["request"])
    assert SUMMARY in sent
    assert said(machine.request(machine.session, "gemini"))[:-1] == sent


def test_it_resumes_from_restored_files(machine):
    chats = machine.home / ".gemini" / "tmp"
    shutil.rmtree(chats)
    machine.eventlog("restore", machine.session, "--to", chats)
    ask(machine, "Back again", "--resume", machine.session)
    assert SUMMARY in json.dumps(machine.ledger[-1]["request"]["contents"])
    machine.import_exactly(in_transcripts(machine.ledger))


def test_chats_in_the_sandbox_folder_are_found(machine_with):
    machine = gemini(machine_with)
    machine.environment["SANDBOX"] = "sandbox-exec"
    ask(machine, "Print a line")
    assert list(machine.home.glob(".cache/.gemini/tmp/*/chats/*"))
    machine.import_exactly()
