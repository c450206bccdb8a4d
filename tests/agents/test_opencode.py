import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

from tests.agents.harness import HERE, RUN_S_MAX, install
from tests.agents.more_setups import (
    ECHOED,
    FAILING,
    actions,
    assert_quiet,
    errors,
    last_request,
    opencode,
    prompts,
    shell_rules,
)


@contextmanager
def server(machine):
    command = ("timeout", RUN_S_MAX, sys.executable, HERE / "opencode_client.py")
    with machine.started(*command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:

        def post(path, **body):
            print(json.dumps([path, body]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield post


def test_all_that_a_session_can_do_and_a_restore(machine_with):
    machine = opencode(machine_with)
    with machine.watched() as watched, server(machine) as post:

        def say(text, session_id):
            return post(f"session/{session_id}/message", parts=[{"type": "text", "text": text}])["info"]

        # OpenCode writes down no call that names a session, so this one has its name from the start.
        session = post("session", title="Named")["id"]
        for text in ("BREAK it", "FORBIDDEN it", "DELEGATE it", "OUTAGE now"):
            say(text, session)
        post(f"session/{session}/shell", agent="build", command="echo mine")
        post(f"session/{session}/summarize", providerID="anthropic", modelID="claude-sonnet-4-5")
        mistake = say("A mistake", session)
        machine.import_exactly()  # A revert deletes the calls from the database.
        post(f"session/{session}/revert", messageID=mistake["parentID"])
        say("Instead", session)
        sent = [each["role"] for each in machine.ledger[-1]["request"]["messages"]]
        say("In the fork", post(f"session/{session}/fork")["id"])
    machine.import_exactly()
    refused, typed = ("agent", "touch forbidden", "denied", None), ("person", "echo mine", "unknown", None)
    assert actions(machine) == [("agent", FAILING, "error", 3), refused, ECHOED, typed, ECHOED, ECHOED, ECHOED]
    assert (prompts(machine, session)[-1], errors(machine)[0]) == ("Instead", 400)
    assert "A mistake" not in prompts(machine, session)
    assert sent[-3:] == [each["role"] for each in machine.request(session, "anthropic")["messages"]][-4:-1]
    sql = "SELECT parent_session_id, responses FROM sessions JOIN token_totals USING (session_id) ORDER BY 2, 1"
    assert machine.sql(sql) == machine.sql(sql, watched) == [(None, 2), (session, 2), (None, 11)]
    sql = "SELECT role, count(*) FROM messages GROUP BY 1"
    assert machine.sql(sql) == machine.sql(sql, watched)
    assert_quiet(machine)

    exported = json.loads(machine.run("opencode", "export", session))
    shutil.rmtree(machine.home / ".local/share/opencode")
    hint = machine.eventlog("restore", session, "--to", machine.home / "restored").stderr
    assert json.loads((machine.home / "restored" / f"{session}.json").read_text()) == exported
    command = (
        hint.partition("To resume it: ")[2].strip().replace("opencode --session", "opencode run 'Carry on' --session")
    )
    machine.run("sh", "-c", command)
    assert ("Instead" in last_request(machine), "A mistake" in last_request(machine)) == (True, False)
    machine.import_exactly()

    machine.eventlog("import", machine.write("export.json", exported))
    machine.import_exactly()
    assert prompts(machine, session)[-2] == "Instead"


def resumed(machine, session, agent, *options):
    """Delete the agent's data, restore a session, and carry it on with the command that `restore` prints."""
    shutil.rmtree(machine.home / ".local/share" / agent)
    hint = machine.eventlog("restore", session, "--to", machine.home / "restored").stderr
    command = hint.partition("To resume it: ")[2].strip().replace(" import ", f" import {' '.join(options)} ", 1)
    machine.run(
        "sh", "-c", command.replace(f"{agent} --session", f"{agent} run {' '.join(options)} 'Carry on' --session")
    )
    return last_request(machine)


def test_an_upgrade_to_opencode_2(machine_with):
    machine = opencode(machine_with)
    machine.run("opencode", "run", "--title", "Old", "BREAK it")
    machine.import_exactly()
    [(session,)] = machine.sql("SELECT session_id FROM sessions")
    machine.environment["PATH"] = f"{install('@opencode/cli', '2.2.5')}{os.pathsep}{machine.environment['PATH']}"
    task = {"description": "Look around", "prompt": "BREAK it", "agent": "general"}
    machine.rules = shell_rules("shell") | {"DELEGATE": {"tool": "subagent", "input": task}}
    machine.rules["Carry on"] = {"text": "Gladly."}
    with machine.watched():
        for words in (["FORBIDDEN it"], ["DELEGATE it"], ["--fork", "BREAK it"]):
            machine.run("opencode", "run", "--standalone", "--session", session, *words)
    machine.import_exactly()
    failed = ("agent", FAILING, "error", 3)
    expected = [failed, ("agent", "touch forbidden", "denied", None), failed, failed]
    assert actions(machine) == expected
    assert sorted(machine.sql("SELECT count(forked_from), count(parent_session_id) FROM sessions")) == [(1, 1)]
    assert_quiet(machine)
    request = resumed(machine, session, "opencode", "--standalone")
    assert ("BREAK" in request, "DELEGATE" in request) == (True, True)
    machine.import_exactly()
    assert actions(machine) == expected


def test_kilo(machine_with):
    machine = opencode(machine_with, "@kilocode/cli", "7.7.7", "KILO")
    machine.rules["Carry on"] = {"text": "Gladly."}
    with machine.watched():
        machine.run("kilo", "run", "--auto", "--title", "Named", "BREAK it")
    machine.import_exactly()
    assert actions(machine) == [("agent", FAILING, "error", 3)]
    assert_quiet(machine)
    [(session,)] = machine.sql("SELECT session_id FROM sessions WHERE agent = 'kilo'")
    assert "BREAK" in resumed(machine, session, "kilo")
    machine.import_exactly()
