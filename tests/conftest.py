import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from eventlog import EventLog
from tests.support import SAMPLES

AGENT_VARIABLES = (
    "CLAUDE_CONFIG_DIR",
    "CLAW_CONFIG_HOME",
    "CODEX_HOME",
    "GEMINI_CLI_HOME",
    "COPILOT_HOME",
    "OPENCODE_DB",
    "PI_CODING_AGENT_DIR",
    "PI_CODING_AGENT_SESSION_DIR",
    "QWEN_HOME",
    "QWEN_RUNTIME_DIR",
    "EVENTLOG_DB",
)


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="Run the fault and fuzz tests at full length.")
    parser.addoption("--agents", action="store_true", help="Install real agents from npm, and test against them.")
    parser.addoption("--newest-agents", action="store_true", help="Like --agents, with each agent's newest version.")


@pytest.fixture(scope="session", autouse=True)
def _session_home(tmp_path_factory):
    """No test, and no fixture that tests share, may see the real agent folders or the real log."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name in AGENT_VARIABLES or name.startswith("XDG_"):
                patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("TZ", "UTC")
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Or each command that a test runs compiles the package.
        patch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        patch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        yield


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_reaches_commands():
    """A shell starts a background job with SIGINT ignored, and the commands that tests interrupt would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def home(_session_home, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture
def db_path(tmp_path):
    return tmp_path / "log" / "agent.db"


@pytest.fixture
def log(db_path):
    with EventLog(db_path) as log:
        yield log


@pytest.fixture
def cli(db_path):
    """Runs the real command on the test's log, and checks its exit code."""

    def run(*arguments, stdin=b"", code=0, db=db_path):
        command = [sys.executable, "-m", "eventlog", "--db", db, *map(str, arguments)]
        stdin = stdin.encode() if isinstance(stdin, str) else stdin
        done = subprocess.run(command, input=stdin, capture_output=True, timeout=300)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == code, done.stdout + done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def samples():
    if not SAMPLES.is_dir():
        pytest.skip("the shared samples are absent")
    return SAMPLES
