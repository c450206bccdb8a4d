"""The service files and the hook in the manual do what it says."""

import configparser
import json
import plistlib
import shutil
import subprocess

import pytest

from tests.keeping.support import claude_session, tree
from tests.support import ROOT
from tests.test_docs import blocks

PAGE = ROOT / "docs/keeping.md"


def test_the_service_files_parse_and_start_the_watcher():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(*blocks(PAGE, "ini"))
    assert unit["Service"]["ExecStart"].endswith("/eventlog watch")
    [plist] = blocks(PAGE, "xml")
    assert " ".join(plistlib.loads(plist.encode())["ProgramArguments"]).endswith("/eventlog watch")


@pytest.mark.skipif(not shutil.which("jq"), reason="jq is absent")
def test_the_hook_keeps_a_session_so_that_it_can_be_put_back_and_never_blocks(cli, db_path, home, monkeypatch):
    def run_hook(transcript):
        command = json.loads(*blocks(PAGE, "json"))["hooks"]["Stop"][0]["hooks"][0]["command"]
        return subprocess.run(command, shell=True, text=True, input=json.dumps({"transcript_path": transcript}))

    monkeypatch.setenv("EVENTLOG_DB", str(db_path))
    projects = home / ".claude/projects"
    assert run_hook(str(claude_session(projects / "-my app")[0])).returncode == 0
    assert run_hook("").returncode == 1
    before = tree(projects)
    shutil.rmtree(projects)
    cli("restore", "--to", projects)
    assert tree(projects) == before
