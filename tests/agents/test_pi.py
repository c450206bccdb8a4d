import json
import subprocess

from tests.agents.harness import RUN_S_MAX
from tests.agents.more_setups import (
    ECHOED,
    FAILING,
    SESSION,
    actions,
    assert_quiet,
    assert_same_tokens,
    delete_and_restore,
    errors,
    last_request,
    pi,
    prompts,
)

# What /tree does in pi's own interface.
GO_BACK = """
export default (pi) => pi.registerCommand("back", {
  handler: (_, context) => {
    const prompts = context.sessionManager.getBranch().filter((entry) => entry.message?.role === "user");
    return context.navigateTree(prompts.at(-1).id, {summarize: false});
  },
});
"""


def command(machine, *requests):
    words = ("timeout", RUN_S_MAX, "pi", "--session", SESSION, "--mode", "rpc")
    with machine.started(*words, stdin=subprocess.PIPE) as process:
        for request in requests:
            print(json.dumps(request), file=process.stdin, flush=True)
            reply = next(each for each in map(json.loads, process.stdout) if each["type"] == "response")
            assert reply["success"], reply


def test_tools_an_error_a_revert_a_fork_and_a_restore(machine_with):
    machine = pi(machine_with)
    with machine.watched():
        machine.run("pi", "--session-id", SESSION, "-p", "Print a line", "BREAK it", "OUTAGE now", code=1)
        command(machine, {"type": "bash", "command": "exit 4"})
        machine.run("pi", "-e", machine.write("back.js", GO_BACK), "--session", SESSION, "-p", "/back", "Instead")
        machine.run("pi", "--fork", SESSION, "-p", "In the fork")
    machine.import_exactly()
    assert actions(machine) == [
        ECHOED,
        ("agent", FAILING, "error", 3),
        ("person", "exit 4", "error", 4),
        ECHOED,
        ECHOED,
    ]
    assert (errors(machine), prompts(machine, SESSION)) == ([400], ["Print a line", "BREAK it", "Instead"])
    found = machine.sql("SELECT forked_from, responses FROM sessions JOIN token_totals USING (session_id) ORDER BY 2")
    assert found == [(SESSION, 2), (None, 6)]
    assert machine.sql("SELECT count(*) FROM responses WHERE reported_microdollars IS NULL") == [(0,)]
    assert_quiet(machine)

    delete_and_restore(machine, ".pi/agent/sessions")
    machine.run("pi", "--session", SESSION, "-p", "Carry on")
    assert ("Instead" in last_request(machine), "OUTAGE" in last_request(machine)) == (True, False)
    machine.import_exactly()


def test_a_compaction(machine_with):
    machine = pi(machine_with)
    machine.run("pi", "--session-id", SESSION, "-p", "Print a line", "Once more")
    command(machine, {"type": "compact"})
    machine.run("pi", "--session", SESSION, "-p", "Carry on")
    assert_same_tokens(machine)
    sent = [each["role"] for each in machine.ledger[-1]["request"]["messages"] if each["role"] != "system"]
    assert [each["role"] for each in machine.request(SESSION, "anthropic")["messages"]] == [*sent, "assistant"]
    assert_quiet(machine)
