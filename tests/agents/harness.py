"""Real agents from npm, each run in a scratch home with an empty environment and no network but loopback."""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import pytest

from tests.agents.mock_model import COUNTERS, read_ledger, totals

HERE = Path(__file__).parent
# Each run has a network of its own, so the port is always free.
MOCK_PORT = 8901
MOCK_URL = f"http://127.0.0.1:{MOCK_PORT}"
NODE_MAJOR_MIN = 22
RUN_S_MAX = 180
# Read before the tests replace HOME: npm needs the user's own settings to find its registry.
USER_ENVIRONMENT = dict(os.environ)
CACHE = Path(os.environ.get("EVENTLOG_AGENTS_CACHE") or Path.home() / ".cache" / "eventlog-agents")


def unavailable(reason):
    """A missing program skips the tests, except in CI, where a skip would go unseen."""
    return pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)


@cache
def node_folder():
    node = shutil.which("node")
    version = subprocess.run([node, "--version"], capture_output=True, text=True).stdout if node else "v0"
    if int(version[1:].partition(".")[0]) < NODE_MAJOR_MIN or not shutil.which("npm"):
        unavailable(f"the agents need npm and Node {NODE_MAJOR_MIN} or later on PATH")
    return Path(node).parent


@cache
def offline():
    """The words to put before a command so that it has no network but loopback."""
    as_user = [] if os.geteuid() == 0 else ["--map-root-user"]
    prefix = [shutil.which("unshare") or "unshare", "--net", *as_user, sys.executable, str(HERE / "loopback.py")]
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", None) or error
        unavailable(f"the agents run only in a Linux network namespace, and this user can't make one: {cause}")
    return prefix


@cache
def install(package, version):
    """The folder with the package's commands. A pinned version is installed once, and `latest` on every run."""
    node_folder()
    folder = CACHE / f"{package.removeprefix('@').replace('/', '-')}@{version}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "installed").open("a+") as mark:
        fcntl.flock(mark, fcntl.LOCK_EX)  # Other test processes may want the same package.
        if version == "latest" or not os.fstat(mark.fileno()).st_size:
            command = ["npm", "install", "--no-audit", "--no-fund", "--prefix", folder, f"{package}@{version}"]
            done = subprocess.run(command, env=USER_ENVIRONMENT, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            mark.write("yes\n")
    return folder / "node_modules" / ".bin"


class Machine:
    """A user's home with a git repository, an agent and a log in it, and the ledger of what the agent was billed."""

    def __init__(self, folder, commands):
        self.home, self.project = folder / "home", folder / "home" / "shop"
        self.db, self._ledger_path = folder / "log" / "agent.db", folder / "ledger.jsonl"
        self.project.mkdir(parents=True)
        (folder / "tmp").mkdir()
        path = os.pathsep.join(map(str, [commands, node_folder(), Path(sys.executable).parent, "/usr/bin", "/bin"]))
        self.environment = {"PATH": path, "HOME": str(self.home), "TMPDIR": str(folder / "tmp")}
        self.environment |= {"TZ": "UTC", "LANG": "C.UTF-8"}
        self.rules = {}  # For the mock model: see mock_model.py.
        author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        for words in (["init", "-b", "trunk"], [*author, "commit", "--allow-empty", "-m", "Start"]):
            subprocess.run(["git", *words], cwd=self.project, env=self.environment, check=True, capture_output=True)

    def write(self, name, content):
        """Put a file in the home folder. Anything but text is written as JSON."""
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    @contextmanager
    def started(self, *command, **options):
        """A command that runs in the repository, with the mock model at MOCK_URL. It ends with the block."""
        mock = [sys.executable, HERE / "mock_model.py", "--port", MOCK_PORT, "--ledger", self._ledger_path]
        words = map(str, [*offline(), *mock, "--rules", json.dumps(self.rules), "--", *command])
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        with subprocess.Popen(
            list(words), cwd=self.project, env=self.environment, text=True, start_new_session=True, **pipes
        ) as process:
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def run(self, *command, code=0):
        """Run a command to its end, and return what it printed. With `code=None`, any exit code will do."""
        with self.started(*command) as process:
            stdout, stderr = process.communicate(timeout=RUN_S_MAX)
        assert code in (None, process.returncode), stdout + stderr
        return stdout

    @property
    def ledger(self):
        """A line for each call that was billed, with its `request`."""
        return read_ledger(self._ledger_path)

    def eventlog(self, *arguments, db=None):
        done = subprocess.run(self._eventlog(arguments, db), env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def sql(self, query, db=None):
        """The rows of a query, as tuples."""
        return [tuple(row.values()) for row in json.loads(self.eventlog("sql", query, "--json", db=db).stdout)]

    def counted(self, db=None):
        """The log's totals, in the form of `mock_model.totals`."""
        sums = ", ".join(f"coalesce(sum({name}), 0) AS {name}" for name in COUNTERS)
        (row,) = self.sql(f"SELECT {sums}, count(*) FROM responses", db)
        return dict(zip((*COUNTERS, "responses"), row, strict=True))

    def import_exactly(self, billed=None):
        """A bare `eventlog import` must count what was billed: the whole ledger, or these lines of it."""
        billed = self.ledger if billed is None else billed
        self.eventlog("import")
        assert billed
        assert self.counted() == totals(billed)
        assert self.sql("SELECT count(*) FROM events WHERE type = 'damaged'") == [(0,)]

    @contextmanager
    def watched(self, billed=lambda ledger: ledger):
        """`eventlog watch` follows the block in a log of its own, and must come to count what was billed."""
        db = self.db.with_name("watched.db")
        self.eventlog("import", self.write("empty.jsonl", ""), db=db)
        command = self._eventlog(["watch"], db)
        with subprocess.Popen(command, env=self.environment, stdout=subprocess.DEVNULL) as watcher:
            try:
                yield db
                deadline = time.monotonic() + 60
                while self.counted(db) != totals(billed(self.ledger)) and time.monotonic() < deadline:
                    time.sleep(0.2)
                assert self.counted(db) == totals(billed(self.ledger))
            finally:
                watcher.terminate()

    def _eventlog(self, arguments, db):
        return [sys.executable, "-m", "eventlog", "--db", str(db or self.db), *map(str, arguments)]

    def request(self, session_id, api):
        """The request that would carry a session on."""
        return json.loads(self.eventlog("replay", session_id, "--as", api).stdout)

    def unknown_records(self, agent):
        """The kinds of record in the log that none of the agent's formats understands."""
        kinds = {kind for (kind,) in self.sql("SELECT data ->> 'kind' FROM events WHERE type = 'record'")}
        understood = [each for each in agent.formats if "*" not in each.harmless]
        return {kind for kind in kinds - {"blank", "known"} if not any(each.is_harmless(kind) for each in understood)}
