from tests.agents.more_setups import (
    ECHOED,
    FAILING,
    SESSION,
    actions,
    assert_quiet,
    delete_and_restore,
    errors,
    json_rpc,
    last_request,
    prompts,
    qwen,
)


def test_tools_a_subagent_a_compaction_a_fork_and_a_restore(machine_with):
    machine = qwen(machine_with)
    resume = ("qwen", "--resume", SESSION)
    with machine.watched():
        machine.run("qwen", "--yolo", "--session-id", SESSION, "-p", "BREAK it")
        machine.run(*resume, "--yolo", "-p", "DELEGATE it")
        machine.run(*resume, "-p", "/compress")
        machine.run(*resume, "--approval-mode", "default", "-p", "FORBIDDEN it")
        machine.run(*resume, "--yolo", "--fork-session", "-p", "In the fork")
    machine.import_exactly()
    assert actions(machine) == [
        ("agent", FAILING, "error", 3),
        ECHOED,
        ("agent", "touch forbidden", "denied", None),
        ECHOED,
    ]
    sql = "SELECT title, parent_session_id, forked_from, responses FROM sessions JOIN token_totals USING (session_id)"
    assert {("Look around", SESSION, None, 2), ("In the fork", None, SESSION, 2)} < set(machine.sql(sql))
    assert prompts(machine, SESSION) == ["FORBIDDEN it"]
    assert machine.sql("SELECT DISTINCT branch FROM turns WHERE prompt IS NOT NULL") == [("trunk",)]
    assert machine.sql("SELECT count(DISTINCT session_id) FROM tags WHERE key = 'agent_version'") == [(3,)]
    assert_quiet(machine)

    delete_and_restore(machine, ".qwen/projects")
    machine.run(*resume, "--yolo", "-p", "Carry on")
    assert "FORBIDDEN it" in last_request(machine)
    machine.run(*resume, "-p", "OUTAGE now", code=1)
    machine.import_exactly()
    assert errors(machine) == [400]


def test_a_rewind(machine_with):
    machine = qwen(machine_with)
    # It writes down no call for a suggestion. It does for its memory, but may be stopped in the middle of one.
    settings = {"ui": {"enableFollowupSuggestions": False}, "memory": {"enableManagedAutoMemory": False}}
    machine.write(".qwen/settings.json", settings)
    with json_rpc(machine, "qwen", "--yolo", "--acp") as call:
        call("initialize", protocolVersion=1, clientCapabilities={})
        session = call("session/new", cwd=str(machine.project), mcpServers=[])["sessionId"]
        for text in ("One", "Two", "Three"):
            if text == "Three":
                call("rewindSession", sessionId=session, targetTurnIndex=1, rewindFiles=False)
            call("session/prompt", sessionId=session, prompt=[{"type": "text", "text": text}])
    machine.import_exactly()
    assert prompts(machine, session) == ["One", "Three"]
    assert_quiet(machine)
