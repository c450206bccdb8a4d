"""A report on a log that is behind says so, and one that is up to date says nothing."""

import json
import os
import time

import pytest

from eventlog import EventLog, import_transcripts
from tests.keeping.support import OTHER, SESSION, add, claude_session, prompt, running, wait_until
from tests.support import jsonl, rows, write

CHANGES = {
    "a line": lambda files: add(files[0], jsonl(prompt("more"))),
    "a subagent's line": lambda files: add(files[2], jsonl(prompt("more", agentId="new"))),
    "a project": lambda files: claude_session(files[0].parent.with_name("-new"), OTHER),
    "an old file, copied in": lambda files: os.utime(
        write(files[0].with_name("old.jsonl"), prompt("old", OTHER)), (0, 0)
    ),
}


@pytest.fixture
def files(home, monkeypatch):
    monkeypatch.setattr("eventlog.cli.opening._SHARE_FOR_STALENESS", 1000)  # So that no test depends on speed.
    files = claude_session(home / ".claude/projects/-app")
    time.sleep(0.03)
    return files


def later(change, files):
    time.sleep(0.03)  # Files' times are coarse.
    change(files)
    time.sleep(0.03)


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("is_named", [False, True])
def test_a_report_says_when_the_agents_have_written_since(cli, files, home, change, is_named):
    arguments = ["import", *[home / ".claude/projects"] * is_named]
    cli(*arguments)
    assert cli("sessions").stderr == ""
    later(change, files)
    report = cli("sessions", "--json")
    assert (report.stderr.count("\n"), "`eventlog import` catches up" in report.stderr) == (1, True)
    assert json.loads(report.stdout)
    cli(*arguments)
    assert cli("sessions").stderr == ""


def test_a_file_that_was_imported_alone_or_can_not_be_read_is_no_news(cli, files):
    later(lambda _: write(files[0].with_name("junk.jsonl"), b"junk\n"), files)
    cli("import")
    later(CHANGES["a line"], files)
    cli("import", files[0])
    assert cli("sessions").stderr == ""


def test_a_log_of_other_files_and_a_copy_are_not_behind(cli, files, tmp_path):
    cli("import")
    cli("backup", tmp_path / "copy.db")
    cli("import", write(tmp_path / "s.jsonl", prompt("hi")), db=tmp_path / "other.db")
    later(CHANGES["a line"], files)
    assert [cli("sessions", db=tmp_path / name).stderr for name in ("copy.db", "other.db")] == ["", ""]


def test_status_knows_of_a_watcher_and_the_log_falls_behind_only_once_it_stops(cli, db_path, files):
    db_path.parent.mkdir()
    with running(db_path, "watch") as watcher:
        wait_until(lambda: "Added" in watcher.out())
        assert json.loads(cli("status", "--json").stdout)["watching"]
        add(files[0], jsonl(prompt("at once")))
        assert cli("sessions").stderr == ""
    assert "No watcher is running" in cli("status").stdout
    later(CHANGES["a line"], files)
    assert "catches up" in cli("sessions").stderr


def test_a_large_import_takes_the_newest_first_and_reports_say_how_far_it_has_got(cli, db_path, files, monkeypatch):
    monkeypatch.setattr("eventlog.ingest.importer.LARGE_BYTES_MIN", 0)
    for file in files:
        os.utime(file, (1_700_000_000, 1_700_000_000))
    newer = claude_session(files[0].parent, OTHER)
    os.utime(newer[0], (0, 0))  # A transcript goes with its subagents, and before them.

    def stop_at_the_older(done, _total):
        if rows(log, "SELECT 1 FROM sessions WHERE instr(session_id, ?)", SESSION):
            raise KeyboardInterrupt

    with EventLog(db_path) as log, pytest.raises(KeyboardInterrupt):
        import_transcripts(log, files[0].parent, on_progress=stop_at_the_older)
    assert "got back to 2023-11-14" in (report := cli("sessions", "--json")).stderr
    assert sum(OTHER in row["session_id"] for row in json.loads(report.stdout)) == 4
    cli("import")
    assert cli("sessions").stderr == ""


def test_a_first_import_that_was_stopped_is_not_forgotten(cli, files, tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr("eventlog.ingest.importer.Importer._import_file", stop)
        cli("import", code=1)
    cli("import", write(tmp_path / "other/chat.jsonl", prompt("other", OTHER)).parent)
    assert "first import has not finished" in cli("sessions").stderr
    cli("import")
    assert cli("sessions").stderr == ""
