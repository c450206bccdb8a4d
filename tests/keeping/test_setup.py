"""`setup` makes a service that starts as it is written, and takes back all that it made."""

import json
import os
import plistlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from eventlog.service import managers
from eventlog.service.managers import Job
from tests.keeping.support import SESSION, claude_session, tree
from tests.support import ROOT, write

AWKWARD = 'my "logs" 100% $HOME \\ é'
JOBS = [Job("eventlog", "Watch", ["watch", "--db", AWKWARD]), Job("eventlog-prune", "Prune", ["prune"], is_weekly=True)]


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """The only programs in reach, so that no test meets this machine's service manager or agents."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))

    def add(name, script=""):
        write(folder / name, f'#!/bin/sh\necho {name} "$@" >> {tmp_path}/calls\n{script}\n'.encode()).chmod(0o755)

    add.calls = lambda: (tmp_path / "calls").read_text().splitlines()
    return add


def test_with_no_service_manager_it_asks_and_then_adds_hooks_that_work(cli, home, programs, db_path):
    settings = write(home / ".claude/settings.json", b'\xef\xbb\xbf{"model": "x", "hooks": {"Stop": [{"hooks": []}]}}')
    mine, before = json.loads(settings.read_bytes()), tree(home)
    assert "No service manager" in cli("setup", "--dry-run").stdout
    assert "nothing was changed" in cli("setup", stdin="n\n", code=1).stderr
    assert (tree(home), db_path.exists()) == (before, False)
    for _ in range(2):
        assert "eventlog sessions" in cli("setup", stdin="y\n").stdout
    _, ours = json.loads(settings.read_text())["hooks"]["Stop"]
    claude_session(home / ".claude/projects/-app")
    assert subprocess.run(ours["hooks"][0]["command"], shell=True, capture_output=True).returncode == 0
    assert SESSION in cli("sessions", "--json").stdout
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"theme": "dark"}))
    cli("setup", "--undo", "--yes")
    assert json.loads(settings.read_text()) == mine | {"theme": "dark"}
    assert "no set-up" in cli("setup", "--undo").stdout


def test_undo_leaves_a_bare_home_bare(cli, home, programs):
    cli("setup", "--yes")
    cli("setup", "--undo", "--yes")
    assert (tree(home), (home / ".claude").exists()) == ({}, False)


def test_broken_settings_are_left_alone(cli, home, programs):
    write(home / ".claude/settings.json", b"{oops")
    assert "not valid settings" in cli("setup", "--yes", code=1).stderr
    assert tree(home) == {".claude/settings.json": b"{oops"}


def test_what_hooks_can_not_do_is_given_as_crontab_lines_that_run(cli, log, programs):
    line = cli("setup", "--prune-before", "90d", code=1).stdout.splitlines()[-1]
    assert subprocess.run(line.split(maxsplit=5)[-1], shell=True, env={"PATH": "/usr/bin:/bin"}).returncode == 0
    assert "such as 90d" in cli("setup", "--prune-before", "2026-01-01", code=2).stderr


def test_a_service_that_is_refused_leaves_the_users_own_unit(cli, home, programs):
    programs("systemctl", '[ "$2" != restart ] || { echo no >&2; exit 1; }')
    write(home / ".config/systemd/user/eventlog.service", b"mine")
    assert "restart eventlog.service` failed: no" in cli("setup", "--yes", code=1).stderr
    assert tree(home) == {".config/systemd/user/eventlog.service": b"mine"}


def test_a_second_setup_that_fails_leaves_the_first(cli, home, programs, monkeypatch):
    monkeypatch.setattr("eventlog.cli.commands.setup.is_watched", bool)
    programs("systemctl", '[ "$3" != eventlog-prune.timer ]')
    cli("setup", "--yes")
    first = tree(home)
    cli("setup", "--yes", "--prune-before", "90d", code=1)
    assert tree(home) == first
    assert programs.calls()[-1] == "systemctl --user restart eventlog.service"


@pytest.mark.parametrize("was_lingering", [True, False])
def test_lingering_is_turned_off_only_if_setup_turned_it_on(cli, programs, monkeypatch, was_lingering):
    monkeypatch.setattr("eventlog.cli.commands.setup.is_watched", bool)
    programs("systemctl")
    for answer in ("yes" if was_lingering else "no", "yes"):
        programs("loginctl", f"echo Linger={answer}")
        cli("setup", "--yes")
    cli("setup", "--undo", "--yes")
    changes = [call.split()[1] for call in programs.calls() if "-linger" in call]
    assert changes == ([] if was_lingering else ["enable-linger", "disable-linger"] * 2)


def test_a_server_that_an_agent_refuses_is_not_removed_later(cli, programs):
    programs("claude", "echo it exists; exit 1")
    assert "it exists" in cli("setup", "--yes").stderr
    cli("setup", "--undo", "--yes")
    assert not any("remove" in call for call in programs.calls())


def test_the_service_gets_every_variable_that_the_manual_names():
    table = (ROOT / "docs/keeping.md").read_text().partition("| Agent | Folder | Variable |")[2].partition("\n\n")[0]
    assert {*re.findall(r"`([A-Z][A-Z_]+)`", table)} - {"APPDATA"} <= {*managers.VARIABLES}


def test_the_files_of_launchd_and_task_scheduler_parse_and_keep_awkward_text(monkeypatch):
    monkeypatch.setenv("OPENCODE_DB", AWKWARD)
    watch, prune = (plistlib.loads(text.encode()) for step in managers.launchd(JOBS) for text in step.files.values())
    assert (watch["ProgramArguments"][-1], watch["EnvironmentVariables"]["OPENCODE_DB"]) == (AWKWARD, AWKWARD)
    assert (watch["KeepAlive"], prune["StartCalendarInterval"]["Weekday"]) == (True, 0)
    for step in managers.task_scheduler(JOBS):
        (launcher, code), (_, task) = step.files.items()
        assert ascii(AWKWARD) in code
        assert launcher in ElementTree.fromstring(task).findtext(".//{*}Arguments")


@pytest.mark.long
def test_under_a_real_systemd(home, tmp_path):
    """The manager is our own, in namespaces and a control group of its own."""
    groups = [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines() if " cgroup2 " in line]
    if os.geteuid() or not (shutil.which("systemctl") and groups and os.access(groups[0], os.W_OK)):
        pytest.skip("it needs root, systemd and a control group")
    claude_session((folder := tmp_path / AWKWARD) / "projects/-app")
    environment = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": str(home), "LANG": "C.UTF-8"}
    environment |= {"CLAUDE_CONFIG_DIR": str(folder), "EVENTLOG_DB": str(folder / "log.db")}
    (group := Path(groups[0], f"eventlog-test-{os.getpid()}")).mkdir()
    script = shlex.join(
        [
            "unshare",
            "--cgroup",
            "--net",
            "--pid",
            "--fork",
            "--mount-proc",
            "sh",
            str(Path(__file__).with_name("under_systemd.sh")),
        ]
    )
    try:
        done = subprocess.run(
            f"echo $$ > {group}/cgroup.procs && exec {script}",
            shell=True,
            env=environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=200,
        )
    finally:
        for path, _, _ in os.walk(group, topdown=False):
            Path(path).rmdir()
    assert done.returncode == 0, done.stdout + done.stderr
    assert "6 Claude Code files" in done.stdout
    assert tree(home) == {}
