import json

from tests.agents.more_setups import (
    ECHOED,
    FAILING,
    SESSION,
    actions,
    assert_quiet,
    copilot,
    delete_and_restore,
    errors,
    json_rpc,
    last_request,
    prompts,
)

FOLDER = ".copilot/session-state"
COPILOT = ("copilot", "--allow-all-tools", "--deny-tool=shell(touch)")


def resume(machine, prompt, session=SESSION, **options):
    machine.run(*COPILOT, f"--resume={session}", "-p", prompt, **options)


def test_an_older_version_that_records_only_totals(machine_with):
    machine = copilot(machine_with, "1.0.68")
    machine.run(*COPILOT, "--session-id", SESSION, "-p", "BREAK it")
    resume(machine, "DELEGATE it")
    machine.import_exactly()
    assert actions(machine) == [("agent", FAILING, "error", 3), ECHOED]
    assert_quiet(machine)


def test_tools_a_subagent_a_compaction_and_a_restore(machine_with):
    machine = copilot(machine_with)
    with machine.watched():
        machine.run(*COPILOT, "--session-id", SESSION, "--name", "Named", "-p", "BREAK it")
        for prompt in ("DELEGATE it", "FORBIDDEN it", "/compact"):
            resume(machine, prompt)
    machine.import_exactly()
    assert actions(machine) == [("agent", FAILING, "error", 3), ECHOED, ("agent", "touch forbidden", "denied", None)]
    sql = "SELECT responses FROM sessions JOIN token_totals USING (session_id) WHERE parent_session_id IS NOT NULL"
    assert machine.sql(sql) == [(2,)]
    assert machine.sql("SELECT title FROM sessions WHERE parent_session_id IS NULL") == [("Named",)]
    assert machine.sql("SELECT branch FROM turns WHERE prompt = 'BREAK it'") == [("trunk",)]
    assert_quiet(machine)

    delete_and_restore(machine, FOLDER)
    resume(machine, "Carry on")
    assert "So far, so good." in last_request(machine)
    machine.import_exactly()


def test_a_fork_a_rewind_a_typed_command_and_an_error(machine_with):
    machine = copilot(machine_with)
    machine.run(*COPILOT, "--session-id", SESSION, "-p", "One")
    resume(machine, "Two")
    machine.import_exactly()  # A rewind takes the calls out of the file.
    events = map(json.loads, (machine.home / FOLDER / SESSION / "events.jsonl").read_text().splitlines())
    second = [each["id"] for each in events if each["type"] == "user.message"][1]
    with json_rpc(machine, "copilot", "--headless", "--stdio", has_headers=True) as call:
        fork = call("sessions.fork", sessionId=SESSION)["sessionId"]
        call("session.resume", sessionId=SESSION)
        call("session.history.truncate", sessionId=SESSION, eventId=second)
        call("session.shell.executeUserRequested", sessionId=SESSION, requestId="mine", command=FAILING)
        call("session.destroy", sessionId=SESSION)
    resume(machine, "Three")
    resume(machine, "In the fork", fork)
    resume(machine, "OUTAGE now", fork, code=1)
    machine.import_exactly()
    assert (prompts(machine, SESSION), errors(machine)) == (["One", "Three"], [400])
    assert actions(machine) == [ECHOED, ECHOED, ("person", FAILING, "error", 3), ECHOED, ECHOED]
    found = machine.sql("SELECT forked_from, responses FROM sessions JOIN token_totals USING (session_id) ORDER BY 2")
    assert found == [(SESSION, 2), (None, 6)]
