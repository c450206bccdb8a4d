import json
import os

import pytest
import zstandard

from eventlog.ingest.discovery import usual_folders
from tests.keeping.support import SESSION, claude_session, gemini_chat, prompt, rollout, tree
from tests.support import jsonl, message, rows, write


def found():
    return {file.path for folder in usual_folders() for file in folder.files(pytest.fail)}


def test_import_with_no_path_says_what_it_found_and_restore_puts_it_back(cli, log, home, tmp_path):
    claude_session(home / ".claude/projects/-app")
    write(home / ".codex/sessions/2026/05/01/rollout-a.jsonl", *rollout("t1"))
    write(home / ".codex/archived_sessions/rollout-b.jsonl", *rollout("t2"))
    write(home / ".gemini/tmp/ab12/chats/session-1.jsonl", *gemini_chat("g1"))

    done = cli("import", "--json")

    assert [line for line in done.stderr.splitlines() if not line.startswith("Note: ")] == [
        f"Found 6 Claude Code files in {home}/.claude/projects",
        f"Found 1 Codex CLI file in {home}/.codex/sessions",
        f"Found 1 Codex CLI file in {home}/.codex/archived_sessions",
        f"Found 1 Gemini CLI file in {home}/.gemini/tmp",
    ]
    assert json.loads(done.stdout)["files"] == 9
    assert log.lag() == {}
    assert json.loads(cli("import", "--json").stdout)["events"] == 0
    cli("restore", "--to", tmp_path / "out")
    assert tree(tmp_path / "out") == tree(home / ".claude/projects") | tree(home / ".codex") | tree(
        home / ".gemini/tmp"
    )


def test_every_usual_place_is_found(home, workspace):
    names = [
        ".claude/projects/-app/s.jsonl",
        ".config/claude/projects/-app/s.jsonl",
        ".codex/sessions/rollout-old.jsonl",
        ".codex/sessions/2026/05/01/rollout-idle.jsonl.zst",
        ".gemini/tmp/ab12/chats/session-1.json",
        ".gemini/tmp/ab12/chats/g1/g2.jsonl",
        ".claw/sessions/ab12/session-1-0.jsonl",
        ".mini-claude-code/sessions/0123456789ab.jsonl",
    ]
    local = [".claw/sessions/session-2-0.rot-5.jsonl", ".claude/sessions/session-3.json"]
    paths = {write(home / name) for name in names} | {write(workspace / name) for name in local}
    assert found() == paths


def test_nothing_but_transcripts_is_read(home):
    for name in (
        ".claude/.credentials.json",
        ".claude/history.jsonl",
        ".claude/projects/-app/sessions-index.json",
        ".claude/projects/-app/memory/notes.jsonl",
        ".claude/projects/-app/s/subagents/workflows/w1/journal.jsonl",
        ".codex/auth.json",
        ".codex/history.jsonl",
        ".codex/sessions/auth.json",
        ".gemini/oauth_creds.json",
        ".gemini/tmp/ab12/logs.json",
        ".claw/credentials.json",
    ):
        write(home / name, message("user", "looks like a transcript"))
    os.mkfifo(home / ".claude/projects/-app/pipe.jsonl")
    assert found() == set()


@pytest.mark.parametrize(
    ("variable", "default", "inside"),
    [
        ("CLAUDE_CONFIG_DIR", ".claude", "projects/-app/s.jsonl"),
        ("XDG_CONFIG_HOME", ".config", "claude/projects/-app/s.jsonl"),
        ("CODEX_HOME", ".codex", "sessions/2026/05/01/rollout-a.jsonl"),
        ("GEMINI_CLI_HOME", ".", ".gemini/tmp/ab12/chats/session-1.jsonl"),
        ("CLAW_CONFIG_HOME", ".claw", "sessions/session-1-0.jsonl"),
    ],
)
def test_an_agents_variable_moves_its_folder_unless_it_is_empty(variable, default, inside, home, monkeypatch):
    usual, moved = write(home / default / inside), write(home / "else[where]" / inside)
    monkeypatch.setenv(variable, "~/else[where]")
    assert found() == {moved}
    monkeypatch.setenv(variable, "")
    assert found() == {usual}


def test_a_project_folder_that_is_a_link_is_followed(home, tmp_path):
    write(tmp_path / "synced/s.jsonl")
    (home / ".claude/projects").mkdir(parents=True)
    (home / ".claude/projects/-app").symlink_to(tmp_path / "synced")
    assert found() == {home / ".claude/projects/-app/s.jsonl"}


def test_a_folder_that_cannot_be_listed_fails_the_import_but_costs_no_other(cli, log, home):
    write(home / f".claude/projects/-b/{SESSION}.jsonl", prompt("kept"))
    (home / ".claude/projects/-a").symlink_to("-a")
    assert "projects/-a: can't be read" in cli("import", code=1).stderr
    assert rows(log, "SELECT text FROM messages") == [("kept",)]


def test_finding_nothing_says_where_it_looked_and_makes_no_log(cli, home, db_path):
    assert f"{home}/.claude/projects (Claude Code)" in cli("import").stderr
    assert not db_path.exists()


def test_a_current_folder_that_was_removed_does_not_matter(home, workspace):
    path = write(home / ".claude/projects/-app/s.jsonl")
    workspace.rmdir()
    assert found() == {path}


def test_an_empty_path_is_refused(cli, workspace):
    write(workspace / "s.jsonl", prompt("not asked for"))
    assert "empty" in cli("import", "", code=2).stderr


def test_a_compressed_rollout_comes_back_unpacked(cli, home, tmp_path):
    raw = jsonl(*rollout("t1"))
    write(home / ".codex/sessions/2026/05/01/rollout-a.jsonl.zst", zstandard.compress(raw))
    cli("import")
    cli("restore", "--to", tmp_path / "out")
    assert tree(tmp_path / "out") == {"sessions/2026/05/01/rollout-a.jsonl": raw}
