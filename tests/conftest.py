import gc
import os
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from eventlog import EventLog
from eventlog.system import IS_WINDOWS
from tests.commands import in_own_process, run_command
from tests.support import SAMPLES

AGENT_VARIABLES = (
    "CLAUDE_CONFIG_DIR",
    "CLAW_CONFIG_HOME",
    "CODEX_HOME",
    "GEMINI_CLI_HOME",
    "COPILOT_HOME",
    "OPENCODE_DB",
    "KILO_DB",
    "CLINE_DIR",
    "CLINE_DATA_DIR",
    "CLINE_SESSION_DATA_DIR",
    "CURSOR_DATA_DIR",
    "PI_CODING_AGENT_DIR",
    "PI_CODING_AGENT_SESSION_DIR",
    "QWEN_HOME",
    "QWEN_RUNTIME_DIR",
    "EVENTLOG_DB",
)


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="Run the slow tests too, and the others at full length.")
    parser.addoption("--agents", action="store_true", help="Install real agents from npm, and test against them.")
    parser.addoption("--newest-agents", action="store_true", help="Like --agents, with each agent's newest version.")


def pytest_configure(config):
    config.addinivalue_line("markers", "posix: is about signals, forking, modes or names that Windows lacks")
    config.addinivalue_line("markers", "long: runs only with --long")
    settings.register_profile(  # For properties whose every example writes to a log.
        "costly",
        max_examples=400 if config.getoption("--long") else 20,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and not item.config.getoption("--long"):
        pytest.skip("runs with --long")
    if item.get_closest_marker("posix") and IS_WINDOWS:
        pytest.skip("needs a POSIX system")


def move_home(patch, folder):
    for name in ("HOME", "USERPROFILE"):
        patch.setenv(name, str(folder))
    if IS_WINDOWS:  # There platformdirs asks the system for the user's folders, unless it is told.
        for name, kind in (("APPDATA", "Roaming"), ("LOCAL_APPDATA", "Local")):
            for variable in (f"WIN_PD_OVERRIDE_{name}", name.replace("_", "")):
                patch.setenv(variable, str(folder / "AppData" / kind))


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk through every SDK that the tests import.


@pytest.fixture(scope="session")
def is_long(pytestconfig):
    return pytestconfig.getoption("--long")


@pytest.fixture(scope="session", autouse=True)
def _session_home(tmp_path_factory, is_long):
    """No test, and no fixture that tests share, may see the real agent folders or the real log."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name in AGENT_VARIABLES or name.startswith("XDG_"):
                patch.delenv(name)
        move_home(patch, folder := tmp_path_factory.mktemp("homes") / "shared")
        folder.mkdir()
        patch.setenv("TZ", "UTC")
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Or each command that a test runs compiles the package.
        if not is_long:  # Only a long run downloads anything, and each HTTP client would read this whole file.
            patch.delenv("SSL_CERT_FILE", raising=False)
        patch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
        patch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        yield folder


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_reaches_commands():
    """A shell starts a background job with SIGINT ignored, and the commands that tests interrupt would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def home(_session_home, monkeypatch):
    # mktemp would list the folders of all earlier tests.
    folder = Path(tempfile.mkdtemp(dir=_session_home.parent, prefix="home"))
    move_home(monkeypatch, folder)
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
    """Runs a command on the test's log, in this process, and checks its exit code."""
    return lambda *arguments, db=db_path, **options: run_command(db, *arguments, **options)


@pytest.fixture
def cli_process(cli):
    """Like `cli`, in a process of its own: for tests of signals, pipes, locks and what a command loads."""
    return partial(cli, runner=in_own_process)


@pytest.fixture(scope="session")
def samples():
    if not SAMPLES.is_dir():
        pytest.skip("the shared samples are absent")
    return SAMPLES
