"""`setup` with the real agents: their own commands take the MCP server."""

import pytest

from tests.agents import more_setups, setups

AGENTS = {"claude": setups.claude_code, "codex": setups.codex, "gemini": setups.gemini, "qwen": more_setups.qwen}


@pytest.mark.parametrize("agent", AGENTS)
def test_the_server_is_registered_and_removed(machine_with, agent):
    machine = AGENTS[agent](machine_with)
    listing = ["sh", "-c", f"{agent} mcp list 2>&1"]
    for _ in range(2):
        machine.run("eventlog", "setup", "--yes", "--db", machine.db)
    listed = machine.run(*listing)
    assert f"-P -m eventlog mcp --project . --db {machine.db}" in listed
    assert agent in ("claude", "codex") or "Connected" in listed  # Those two start no server here in order to list it.
    machine.run("eventlog", "setup", "--undo", "--yes")
    assert "eventlog" not in machine.run(*listing)
