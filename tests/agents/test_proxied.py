"""Real frameworks and agents through `eventlog run`: recorded to the token, then played with no call to the mock."""

import fcntl
import os
import subprocess
import sys
from functools import cache

import pytest

from tests.agents.harness import CACHE, HERE, MOCK_URL, USER_ENVIRONMENT
from tests.agents.mock_model import FINAL_TEXT, totals
from tests.agents.setups import claude_code
from tests.support import ROOT

NODE_SDK = ("openai", "7.79.0")
# LiteLLM needs another version of `openai` than the others, so it has an environment of its own.
PACKAGES = {
    "litellm": ["litellm==1.108.22"],
    "frameworks": [
        *("openai-agents==0.28.0", "pydantic-ai-slim[openai]==2.82.0", "google-genai==3.12.0"),
        *("langgraph==1.3.6", "langchain-openai==1.8.11", "langchain-anthropic==1.9.3"),
        "boto3",
        *("attrs", "cattrs", "backports-zstd; python_version < '3.14'"),  # For reading a log.
    ],
}
ENVIRONMENT = {
    "ANTHROPIC_BASE_URL": MOCK_URL,
    "OPENAI_BASE_URL": f"{MOCK_URL}/v1",
    "GOOGLE_GEMINI_BASE_URL": MOCK_URL,
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}
KEYS = [f"{name}_API_KEY=sk-ant-made-up" for name in ("ANTHROPIC", "OPENAI", "GEMINI")]
FRAMEWORKS = HERE / "clients" / "frameworks.py"


@cache
def python_with(name, is_newest):
    packages = [each.partition("==")[0] if is_newest else each for each in PACKAGES[name]]
    folder = CACHE / f"python-{name}{'-newest' * is_newest}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "installed").open("a+") as mark:
        fcntl.flock(mark, fcntl.LOCK_EX)  # Other test processes may want the same packages.
        if is_newest or (folder / "installed").read_text() != repr(packages):
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            command = [folder / "bin" / "python", "-m", "pip", "install", "-qU", "--no-compile", *packages]
            subprocess.run(command, env=USER_ENVIRONMENT, check=True)
            (folder / "installed").write_text(repr(packages))
    return folder / "bin" / "python"


def run(machine, *options, program, has_keys=True):
    machine.environment |= ENVIRONMENT
    return machine.run(
        "env", *(KEYS if has_keys else ()), "eventlog", "--db", machine.db, "run", *options, "--", *program
    )


def only_session(machine):
    """The log must have what was billed, in one session of two steps, with no tool call twice."""
    assert machine.counted() == totals(machine.ledger)
    ((session_id,),) = machine.sql("SELECT session_id FROM sessions WHERE parent_session_id IS NULL")
    answers = machine.sql(f"SELECT position FROM messages WHERE session_id = '{session_id}' AND role = 'assistant'")
    assert len(answers) == 2
    assert machine.sql("SELECT name FROM tool_calls WHERE inherited OR status IN ('unanswered', 'orphan')") == []
    return session_id


def record_and_play(machine, *program, imports=False):
    """Returns the session. Only the recording has keys."""
    assert FINAL_TEXT in run(machine, program=program)
    ledger = machine.ledger
    session_id = only_session(machine)
    if imports:
        machine.eventlog("import")
        assert machine.sql("SELECT count(*) > 0 FROM sources") == [(1,)]
        assert only_session(machine) == session_id
    assert FINAL_TEXT in run(machine, "--play", session_id, program=program, has_keys=False)
    assert machine.ledger == ledger
    return session_id


@pytest.mark.parametrize(
    "name",
    [
        *("openai_agents", "openai_agents_streamed", "pydantic_ai", "langgraph_sync", "langgraph_async"),
        *("google_genai", "google_genai_streamed", "litellm"),
    ],
)
def test_a_python_framework(machine_with, request, name):
    machine = machine_with(*NODE_SDK)
    python = python_with("litellm" if name == "litellm" else "frameworks", request.config.getoption("--newest-agents"))
    session_id = record_and_play(machine, python, FRAMEWORKS, name)
    if name == "pydantic_ai":
        program = [
            "env",
            f"PYTHONPATH={ROOT}",
            python,
            FRAMEWORKS,
            f"{name}_with_recorded_tools",
            machine.db,
            session_id,
        ]
        assert FINAL_TEXT in run(machine, "--play", session_id, program=program)


def test_a_node_program(machine_with):
    machine = machine_with(*NODE_SDK)
    commands = machine.environment["PATH"].partition(os.pathsep)[0]
    machine.environment["NODE_PATH"] = os.path.dirname(commands)  # noqa: PTH120
    record_and_play(machine, "node", HERE / "clients" / "weather.cjs")


def test_claude_code_with_a_subagent(machine_with):
    machine = machine_with("@anthropic-ai/claude-code", "2.1.358")
    machine.environment["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    task = {"description": "Echo", "prompt": "Print a line", "subagent_type": "general-purpose"}
    machine.rules = {"DELEGATE": {"tool": "Agent", "input": task | {"run_in_background": False}}}
    program = ("claude", "-p", "DELEGATE it", "--allowedTools", "Bash(echo *)", "Agent")
    record_and_play(machine, *program, imports=True)
    assert machine.sql("SELECT title FROM sessions WHERE parent_session_id IS NULL") == [("DELEGATE it",)]


@pytest.mark.parametrize("options", [(), ("--session", "named")], ids=["its own session", "a named session"])
def test_claude_code_with_a_compaction(machine_with, options):
    machine = claude_code(machine_with)
    machine.rules = {"<summary>": {"text": "<summary>A line was printed.</summary>"}}
    prompts = ("'Print a line'", "/compact --continue", "'Carry on' --continue")
    script = "; ".join(f"claude -p {prompt} --allowedTools 'Bash(echo *)'" for prompt in prompts)
    run(machine, *options, program=("sh", "-c", script))
    assert machine.sql("SELECT prompt FROM turns ORDER BY position") == [("Print a line",), ("Carry on",)]
    assert "ORPHAN" not in machine.eventlog("replay", *machine.sql("SELECT session_id FROM sessions")[0]).stdout
    machine.import_exactly()
    machine.eventlog("reparse")
    assert machine.counted() == totals(machine.ledger)
    assert machine.sql("SELECT count(*) FROM actions") == [(2,)]


def codex_run(machine_with):
    machine = machine_with("@openai/codex", "0.177.3")
    provider = r"model_providers.log={name=\"log\",base_url=\"$OPENAI_BASE_URL\",env_key=\"OPENAI_API_KEY\"}"
    program = ("sh", "-c", f'codex exec -c model_provider=log -c "{provider}" "Print a line"')
    return machine, program


def opencode_run(machine_with):
    machine = machine_with("opencode-ai", "1.19.5")
    settings = {"model": "anthropic/claude-sonnet-4-5", "autoupdate": False, "share": "disabled"}
    settings["provider"] = {"anthropic": {"options": {"baseURL": "{env:ANTHROPIC_BASE_URL}/v1"}}}
    machine.environment["OPENCODE_CONFIG"] = str(machine.write("opencode.json", settings))
    machine.environment |= {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1"}
    return machine, ("opencode", "run", "Print a line")


def test_codex(machine_with):
    machine, program = codex_run(machine_with)
    record_and_play(machine, *program, imports=True)


def test_opencode(machine_with):
    machine, program = opencode_run(machine_with)
    record_and_play(machine, *program, imports=True)
    machine.import_exactly()  # OpenCode's transcript of the playback has no ids, and must still add no cost.


@pytest.mark.parametrize("set_up", [codex_run, opencode_run])
def test_a_run_in_a_named_session_counts_once_when_it_is_imported_too(machine_with, set_up):
    machine, program = set_up(machine_with)
    run(machine, "--session", "named", program=program)
    for command in ("import", "reparse"):
        machine.eventlog(command)
        assert machine.counted() == totals(machine.ledger)
        assert machine.sql("SELECT status FROM tool_calls WHERE NOT inherited") == [("ok",)]
        assert machine.sql("SELECT status FROM actions") == [("ok",)]
    machine.eventlog("verify")


def test_gemini_cli(machine_with):
    machine = machine_with("@google/gemini-cli", "0.72.0")
    machine.write(".gemini/settings.json", {"security": {"auth": {"selectedType": "gemini-api-key"}}})
    machine.environment["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
    run(machine, program=("gemini", "-p", "Print a line", "--allowed-tools", "run_shell_command"))
    machine.import_exactly()
    assert machine.sql("SELECT count(*) FROM sessions WHERE parent_session_id IS NULL") == [(1,)]
    assert machine.sql("SELECT count(*) FROM tool_calls WHERE NOT inherited") == [(1,)]
