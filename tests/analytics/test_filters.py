"""Each filter means the same in every report, and no report takes what was pruned for what never happened."""

import json
from pathlib import Path

import pytest

from eventlog import (
    ConversationMessage,
    EventLog,
    SessionDetails,
    TokenUsage,
    import_transcripts,
    prune,
    redact,
    verify,
)
from eventlog.cli.commands.sql import PUBLIC_COLUMNS
from eventlog.ingest.merging import MergeReader
from eventlog.mcp.server import History
from eventlog.model.payloads import Spill, Title
from projections.projects import repository_of
from tests.support import claude_prompt, rows, write
from tests.viewer.support import serving

REPORTS = ("sessions", "turns", "actions", "calls", "tokens --by session", "search go")


def work(log, session_id, tool="Bash", arguments=None, **details):
    call = ConversationMessage.assistant_with_tool_use("", "c", tool, json.dumps(arguments or {"command": "rm -rf x"}))
    paid = ConversationMessage("assistant", call.blocks, TokenUsage(1000), model="claude-sonnet-4-5")
    result = ConversationMessage.tool_result("c", tool, "gone")
    log.append(session_id, SessionDetails(**details), ConversationMessage.user_text("go"), paid, result)


def listed(cli, report, *options):
    return {row["session_id"] for row in json.loads(cli(*report.split(), *options, "--json").stdout)}


@pytest.mark.parametrize("report", REPORTS)
def test_a_filter_chooses_the_same_sessions_in_every_report(log, cli, report):
    work(log, "main", project="/srv/shop", agent="claude-code")
    work(log, "sub", project="/srv/shop/.claude/worktrees/a1", agent="claude-code", parent_session_id="main")
    work(log, "app", project="/home/me/.codex/worktrees/9f/shop", agent="codex")
    work(log, "other", project="c:\\work\\a\\api", agent="codex")
    assert listed(cli, report, "--session", "main") == {"main", "sub"}
    assert listed(cli, report, "--project", "/srv/shop/") == {"main", "sub", "app"}
    assert listed(cli, report, "--project", "worktrees/a1") == {"sub"}
    assert listed(cli, report, "--agent", "codex") == {"app", "other"}
    for spelling in ("a/api", "C:/work/a/api", "/mnt/c/work/a/api", "a\\api\\"):
        assert listed(cli, report, "--project", spelling) == {"other"}
    assert log.token_totals(session="main").total_tokens == 1000


@pytest.mark.parametrize(
    ("folder", "repository"),
    [
        ("/srv/shop/.worktrees/fix/src", ("/srv/shop", "shop")),
        ("/srv/shop.worktrees/fix", ("/srv/shop", "shop")),
        ("c:\\shop\\.claude\\worktrees\\fix", ("C:\\shop", "shop")),
        ("/home/me/.cursor/worktrees/shop/abc", (None, "shop")),
        ("/home/me/.tool/worktrees/fix", ("/home/me/.tool/worktrees/fix", "fix")),
        ("/srv/worktrees/shop", ("/srv/worktrees/shop", "shop")),
    ],
)
def test_a_worktree_belongs_to_its_repository(folder, repository):
    assert repository_of(folder) == repository


def test_a_worktree_is_not_given_to_one_of_two_repositories_of_its_name(log):
    for name, folder in enumerate(("/a/shop", "/b/shop", "/home/me/.codex/worktrees/9f/shop")):
        work(log, str(name), project=folder)
    assert [session.project for session in log.sessions()] == ["/a/shop", "/b/shop", "shop"]
    assert log.sessions()[2].folder == "/home/me/.codex/worktrees/9f/shop"


@pytest.mark.parametrize("spelling", ["src/cart.py", "./cart.py", "cart.py ", ".\\src\\cart.py", "c:/shop/src/cart.py"])
def test_a_file_is_found_however_it_is_spelt(log, cli, spelling):
    work(log, "s", "Edit", {"file_path": "C:\\shop\\src\\cart.py"})
    work(log, "other", "Edit", {"file_path": "C:\\shop\\src\\my_cart.py"})
    assert listed(cli, "actions", "--file", spelling) == {"s"}


@pytest.mark.parametrize("spelling", ["a/api", "c:/work/a", "C:\\work\\a\\", "/mnt/c/work/a/api"])
def test_an_exclusion_covers_a_windows_path_however_it_is_spelt(log, tmp_path, spelling):
    prune(log, project=spelling, exclude=True)
    path = write(tmp_path / "s1.jsonl", claude_prompt("u", "hi", cwd="C:\\work\\a\\api"))
    assert import_transcripts(log, path).excluded == 1


def test_a_team_log_gains_the_labels_that_its_subagents_were_not_given(log, tmp_path, monkeypatch):
    with EventLog(tmp_path / "theirs.db") as theirs:
        work(theirs, "main")
        work(theirs, "stray", parent_session_id="lost")
        theirs.append("lost", Spill("a.txt", "All that is left of it."))
    work(log, "ours", parent_session_id="lost")
    labels = MergeReader._labels
    monkeypatch.setattr(MergeReader, "_labels", lambda self: (tag for tag in labels(self) if tag.session_id == "main"))
    import_transcripts(log, tmp_path / "theirs.db", tags={"user": "a"})
    log.append("lost", SessionDetails(agent="late"))
    assert rows(log, "SELECT session_id, value FROM tags") == [("main", "a"), ("stray", "a")]
    assert verify(log).ok


def test_sql_has_the_cost_of_sessions_and_turns(log, cli):
    work(log, "s")
    for query in ("SELECT cost_microdollars FROM sessions", "SELECT * FROM turns"):
        assert json.loads(cli("sql", query, "--json").stdout)[0]["cost_microdollars"] == 3000


def test_the_listed_columns_exist_and_are_in_the_manual(log):
    manual = "".join((Path(__file__).parents[2] / "docs" / name).read_text() for name in ("schema.md", "costs.md"))
    for table, columns in PUBLIC_COLUMNS.items():
        assert rows(log, f"SELECT {', '.join(columns.split())} FROM {table}") == []
        assert [name for name in (table, *columns.split()) if f"`{name}`" not in manual] == []


@pytest.fixture
def pruned(log):
    work(log, "old", project="/srv/shop", branch="trunk")
    log.append("old", Title("Named"))
    work(log, "new", "Read", {"file_path": "/a"}, project="/srv/blog", branch="trunk")
    prune(log, session="old")


@pytest.mark.parametrize("question", [("actions", "--regex", "rm -rf"), ("search", "rm -rf")])
def test_nothing_found_says_what_was_pruned_in_its_scope(pruned, cli, question):
    for scope in ((), ("--project", "shop"), ("--branch", "trunk")):
        assert "3 messages in 1 session were pruned" in cli(*question, *scope).stderr
    assert "pruned" not in cli(*question, "--project", "blog").stderr


@pytest.mark.parametrize("report", ["sessions", "turns", "actions", "calls", "tokens --by branch"])
def test_what_was_pruned_says_so(pruned, cli, report):
    said = cli(*report.split(), "--session", "old").stdout
    assert ("(pruned)" in said, "REDACTED" in said) == (True, False)


@pytest.mark.parametrize("report", ["sessions", "turns", "tokens", "tools"])
def test_a_branch_says_which_pruned_sessions_it_misses(pruned, cli, report):
    assert "leaves out 1 pruned session" in cli(report, "--branch", "trunk").stderr
    assert "pruned" not in cli(report, "--branch", "trunk", "--project", "blog").stderr


def test_a_model_is_told_what_was_pruned(pruned, log):
    history = History(log, None)
    for answer in (history.search("rm"), history.actions(), history.turns(), history.read_session("old")):
        assert ("were pruned" in answer, "REDACTED" in json.dumps(json.loads(answer)["quoted_history"])) == (
            True,
            False,
        )
    assert json.loads(history.search("go", agent="codex"))["quoted_history"] == []


def test_only_a_mask_that_somebody_wrote_is_found(pruned, log, cli):
    log.append("masked", ConversationMessage.user_text("the key hunter2-hunter2 works"))
    log.append("written", ConversationMessage.user_text("[REDACTED] by me"))
    redact(log, text="hunter2-hunter2")
    assert listed(cli, "search redacted") == listed(cli, "search --regex REDACT") == {"written"}
    assert [hit.snippet for hit in log.search("works")] == ["the key [REDACTED] works"]


def test_the_viewer_says_what_was_pruned(pruned, log):
    with serving(log.path) as viewer:
        for page in (viewer.get("/actions", regex="rm -rf"), viewer.get("/sessions", q="rm")):
            assert "3 messages in 1 session were pruned" in page.text
        for path in ("/actions", "/calls", "/sessions"):
            text = viewer.get(path).text
            assert ("(pruned)" in text, "[REDACTED]" in text, "not recorded" in text) == (True, False, False), path
        assert "No session is of the agent nobody" in viewer.get("/actions", agent="nobody").text
