import json

from tests.agents.mock_model import SHELL_LINE
from tests.agents.more_setups import ECHOED, FAILING, actions, assert_quiet, cline, delete_and_restore


def test_commands_a_refusal_a_subagent_and_a_restore(machine_with):
    machine = cline(machine_with)
    with machine.watched():
        machine.run("cline", "--act", "--auto-approve", "true", "DELEGATE it")
        machine.run("cline", "--act", "--auto-approve", "false", "BREAK it")
    machine.import_exactly()
    refused = [("agent", command, "denied", None) for command in (FAILING, SHELL_LINE)]
    assert actions(machine) == [("agent", FAILING, "error", 3), ECHOED, *refused]
    sql = "SELECT parent_session_id IS NOT NULL, project FROM sessions ORDER BY 1"
    assert machine.sql(sql) == [(is_subagent, str(machine.project)) for is_subagent in (0, 0, 1)]
    assert_quiet(machine)

    listed = machine.run("cline", "history", "--json")
    delete_and_restore(machine, ".cline/data/sessions")
    assert json.loads(machine.run("cline", "history", "--json")) == json.loads(listed) != []
    machine.import_exactly()
