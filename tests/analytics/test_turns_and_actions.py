import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from eventlog import (
    BadInput,
    ConversationMessage,
    EventLog,
    SessionDetails,
    TextBlock,
    TokenUsage,
    ToolResultBlock,
    import_transcripts,
    verify,
)
from eventlog.model.payloads import Action, Outcome, Tag
from projections import Projection
from tests.support import claude_answer, claude_call, claude_prompt, claude_result, rows, write

say = ConversationMessage.user_text
NINE = datetime(2026, 4, 2, 9, tzinfo=UTC)


def answer(tokens):
    return ConversationMessage("assistant", [TextBlock("ok")], TokenUsage(tokens, 0), model="claude-sonnet-4-5")


def call(call_id, tool, output="", is_error=False, denied=False, **arguments):
    return (
        ConversationMessage.assistant_with_tool_use("", call_id, tool, json.dumps(arguments), TokenUsage()),
        ConversationMessage("tool", [ToolResultBlock(call_id, tool, output, is_error, denied=denied)]),
    )


def at(log, minute, session_id, *payloads):
    log.append(session_id, *payloads, occurred_at=NINE + timedelta(minutes=minute))


def listed(cli, *arguments):
    return json.loads(cli(*arguments, "--json").stdout)


@pytest.fixture
def day(log):
    at(log, 0, "main", SessionDetails(project="/srv/shop", branch="trunk", permission_mode="plan"), answer(7))
    at(log, 1, "main", say("Fix the total"), *call("1", "Edit", file_path="src/../bill.py"), answer(100))
    at(log, 2, "helper", SessionDetails(parent_session_id="main"), say("Look around"), answer(1000))
    at(log, 2, "helper", *call("1", "Read", file_path="/srv/shop/bill.py"))
    at(log, 3, "main", *call("2", "Bash", is_error=True, denied=True, command="rm -rf build"), answer(300))
    at(log, 60, "main", say("Ship it"), SessionDetails(branch="fix", permission_mode="bypassPermissions"))
    at(log, 61, "main", *call("3", "Bash", "[fix 6706f44] Round once\n", command="git commit -am x"), answer(50))
    at(log, 62, "main", *call("4", "Bash", command="make"), Outcome("4", True, exit_code=2))
    at(log, 900, "main", Action("command", "ls", actor="person", status="ok"))
    return log


def test_each_response_is_in_exactly_one_turn(day):
    sql = """SELECT prompt, substr(ended_at, 12, 5), branch, permission_mode, tool_calls, failed_calls, denied_calls,
        total_tokens, context_tokens FROM turns WHERE session_id = 'main' ORDER BY position"""
    assert rows(day, sql) == [
        (None, "09:00", "trunk", "plan", 0, 0, 0, 7, 7),
        ("Fix the total", "09:03", "trunk", "plan", 2, 0, 1, 400, 300),
        ("Ship it", "10:02", "fix", "bypassPermissions", 2, 1, 0, 50, 50),
    ]
    assert rows(day, "SELECT sum(total_tokens) FROM turns") == [(day.token_totals().total_tokens,)]


def test_a_subagent_rolls_up_under_the_prompt_that_started_it(day, cli):
    assert [turn["total_tokens"] for turn in listed(cli, "turns")] == [7, 400, 1000, 50]
    (dearest,) = listed(cli, "turns", "--roll-up", "--sort", "cost", "--limit", 1)
    assert (dearest["prompt"], dearest["cost_microdollars"], dearest["duration_ms"]) == ("Fix the total", 4200, 120_000)
    assert listed(cli, "turns", "--roll-up", "--until", "2026-04-02T09:01:30")[-1]["total_tokens"] == 1400


def test_tokens_group_and_filter_by_branch(day, cli):
    by_branch = {row["branch"]: row["total_tokens"] for row in listed(cli, "tokens", "--by", "branch")}
    assert by_branch == {None: 1000, "fix": 50, "trunk": 407}
    assert listed(cli, "tokens", "--branch", "fix")[0]["total_tokens"] == 50
    assert "Did you mean trunk?" in cli("turns", "--branch", "trunc").stderr


def test_actions_have_one_vocabulary_and_their_prompts(day, cli):
    keys = ("actor", "kind", "target", "status", "exit_code", "permission_mode", "prompt")
    assert [tuple(each[key] for key in keys) for each in listed(cli, "actions")] == [
        ("agent", "edit", "/srv/shop/bill.py", "ok", None, "plan", "Fix the total"),
        ("agent", "read", "/srv/shop/bill.py", "ok", None, None, "Fix the total"),
        ("agent", "command", "rm -rf build", "denied", None, "plan", "Fix the total"),
        ("agent", "command", "git commit -am x", "ok", None, "bypassPermissions", "Ship it"),
        ("agent", "commit", "6706f44", "ok", None, "bypassPermissions", "Ship it"),
        ("agent", "command", "make", "error", 2, "bypassPermissions", "Ship it"),
        ("person", "command", "ls", "ok", None, "bypassPermissions", None),
    ]


@pytest.mark.parametrize(
    ("options", "targets"),
    [
        (["--file", "bill.py", "--kind", "edit"], ["/srv/shop/bill.py"]),
        (["--file", "ill.py"], []),
        (["--commit", "6706F449aa"], ["6706f44"]),
        (["--commit", "6706"], ["6706f44"]),
        (["--regex", r"rm +-\w*r"], ["rm -rf build"]),
        (["--status", "denied", "--status", "error"], ["rm -rf build", "make"]),
        (["--limit", 1], ["ls"]),
    ],
)
def test_actions_can_be_filtered(day, cli, options, targets):
    assert [each["target"] for each in listed(cli, "actions", *options)] == targets


def test_a_refusal_is_counted_apart_from_failures(day, cli):
    bash = next(tool for tool in listed(cli, "tools") if tool["name"] == "Bash")
    assert (bash["calls"], bash["errors"], bash["denied"], bash["failure_rate"]) == (3, 1, 1, 0.5)
    assert [(each["status"], each["denied"]) for each in listed(cli, "calls", "--status", "denied")] == [
        ("error", True)
    ]


def test_reading_a_saved_git_log_is_no_commit(log):
    line = "[main 6706f44] Round once\n"
    log.append("s", *call("1", "Bash", command="git commit -q"), *call("2", "Read", line, file_path="/notes"))
    log.append("s", *call("3", "Bash", line, command="cat notes"))
    assert rows(log, "SELECT count(*) FROM actions WHERE kind = 'commit'") == [(0,)]


def test_each_file_of_a_patch_is_an_action(log):
    patch = "*** Begin Patch\n*** Add File: a.py\n+x\n*** Update File: C:\\b.py\n*** Move to: c.py\n*** End Patch"
    log.append("s", SessionDetails(project="C:\\shop"))
    log.append("s", ConversationMessage.assistant_with_tool_use("", "1", "apply_patch", patch))
    assert rows(log, "SELECT target, status FROM actions") == [
        (path, "unknown") for path in ("C:\\shop\\a.py", "C:\\b.py", "C:\\shop\\c.py")
    ]


def test_a_user_maps_their_own_tool_for_past_and_future_calls(log, cli):
    log.append("s", *call("1", "download", link="https://example.com/a"), *call("2", "Read", file_path="/a"))
    cli("actions", "--map", "download", "fetch", "link", "--map", "Read", "none", "-")
    log.append("s", *call("3", "download", is_error=True, link="https://example.com/b"))
    assert rows(log, "SELECT kind, target, status FROM actions ORDER BY position") == [
        ("fetch", "https://example.com/a", "ok"),
        ("fetch", "https://example.com/b", "error"),
    ]


def test_copies_in_forks_and_resumed_sessions_are_listed_once(log, tmp_path):
    def first_turn(session):
        return (
            claude_prompt("u1", "List", session=session),
            claude_call("u2", "c1", session=session, second=1),
            claude_result("u3", "c1", "a.py", session=session, second=2),
        )

    later = (claude_prompt("u4", "More", session="b", second=9), claude_answer("u5", "No.", session="b", second=10))
    import_transcripts(log, write(tmp_path / "b.jsonl", *first_turn("b"), *later))
    import_transcripts(log, write(tmp_path / "a.jsonl", *first_turn("a")))
    log.append(log.fork("a", into="fork"), say("Else"))
    assert rows(log, "SELECT session_id, prompt FROM turns ORDER BY 1") == [
        ("a", "List"),
        ("b", "More"),
        ("fork", "Else"),
    ]
    assert rows(log, "SELECT session_id, target FROM actions") == [("a", "ls")]


def test_context_is_shared_among_what_was_added_before_each_request(log, cli):
    log.append("s", say("x" * 400), answer(5100), *call("1", "Read", "y" * 9000)[1:], say("z" * 1000), answer(7100))
    shares = {each["source"]: each["tokens"] for each in listed(cli, "turns", "--session", "s", "--context")}
    assert shares == {"(system prompt and tools)": 5000, "Read": 1800, "(prompts)": 300, "(answers)": 0}


def test_tags_reach_subagents_and_keep_their_latest_value(day, cli):
    day.append("main", Tag("team", "web"), Tag("team", "billing"), Tag("gone", "soon"), Tag("gone"))
    day.append("other", answer(5))
    assert rows(day, "SELECT * FROM tags") == [("main", "team", "billing")]
    assert listed(cli, "tokens", "--tag", "team=billing")[0]["total_tokens"] == 1457
    by_team = listed(cli, "tokens", "--by", "tag:team")
    assert [(row["tag:team"], row["total_tokens"]) for row in by_team] == [(None, 5), ("billing", 1457)]
    day.append("helper", Tag("team", "search"))
    assert listed(cli, "tokens", "--tag", "team=billing")[0]["total_tokens"] == 457
    assert day.sessions()[0].ended_at.startswith("2026-04-03")


@pytest.mark.long
def test_turns_add_up_on_the_samples(log, samples):
    import_transcripts(log, samples)
    totals = log.token_totals()
    assert rows(log, "SELECT sum(responses), sum(total_tokens) FROM turns") == [(totals.responses, totals.total_tokens)]
    assert rows(log, "SELECT count(*) FROM actions WHERE turn_position IS NULL OR target IS NULL") == [(0,)]


@pytest.mark.parametrize(("name", "table"), [("turns", "my_turns"), ("mine", "actions"), ("tags", "tags")])
def test_a_programs_own_projection_may_not_take_one_of_our_names(db_path, name, table):
    own = Projection(name, 1, f"create table {table} (mine);", lambda db, events: None)
    with pytest.raises(BadInput, match=f"the projection {name} needs another name"):
        EventLog(db_path, projections=[own])


@pytest.mark.parametrize("name", ["tags", "mine"])
def test_a_log_in_which_a_program_took_one_of_our_names_opens(db_path, name):
    with EventLog(db_path) as log:
        log.append("s", say("Hello"), Tag("team", "search"))
    with closing(sqlite3.connect(db_path)) as db:
        db.executescript(f"""
            DROP TABLE tags; CREATE TABLE tags (mine); INSERT INTO tags VALUES (1);
            UPDATE projections SET version = 1, name = '{name}' WHERE name = 'tags';
        """)
    with EventLog(db_path) as log:
        assert rows(log, "SELECT key, value FROM tags") == [("team", "search")]
        assert verify(log).ok
