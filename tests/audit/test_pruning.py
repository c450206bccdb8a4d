"""Pruning removes what was said, keeps the figures, and lasts."""

import shutil
from datetime import UTC, datetime

import pytest

from eventlog import (
    BadInput,
    ConversationMessage,
    EventLog,
    TextBlock,
    TokenUsage,
    backup,
    checkpoint,
    import_transcripts,
    lift_exclusion,
    prune,
    redact,
    reparse,
    tag,
    to_request,
    verify,
)
from eventlog.adapters.mirror import Address, Mirror
from eventlog.web.export import session_html
from tests.audit.support import everything_in
from tests.support import claude_answer, claude_call, claude_prompt, claude_result, message, rows, texts, write

SOON = datetime(2100, 1, 1, tzinfo=UTC)
FIGURES = (
    "SELECT * FROM costs",
    "SELECT session_id, name, status, duration_ms, denied, exit_code FROM tool_calls",
    "SELECT session_id, position, kind, status, exit_code, tool FROM actions",
    "SELECT session_id, position, started_at, ended_at, responses, tool_calls, total_tokens FROM turns",
    "SELECT session_id, agent, project, started_at, ended_at, message_count, status FROM sessions",
)


def figures(log):
    log.catch_up()
    return [sorted(rows(log, sql), key=repr) for sql in FIGURES]


def run_of(session, cwd="/app"):
    fields = {"session": session, "cwd": cwd, "gitBranch": "wombat-branch"}
    return [
        claude_prompt(f"{session}u1", "feed the wombat", **fields),
        claude_call(f"{session}a1", "t1", arguments={"command": "git commit -m wombat"}, second=1, **fields),
        claude_result(f"{session}u2", "t1", f"[main abc123{session[-1]}] wombat", second=2, **fields),
        claude_answer(f"{session}a2", "The wombat is fed", second=3, **fields),
        {"type": "custom-title", "customTitle": "wombat care", "sessionId": session},
    ]


@pytest.fixture
def path(log, tmp_path):
    import_transcripts(log, file := write(tmp_path / "in" / "s1.jsonl", *run_of("s1")))
    return file


def test_content_goes_and_figures_and_checkpoints_stay(log, path):
    before, note, original = figures(log), checkpoint(log), path.read_bytes()
    assert prune(log, session="s1", preview=True).sessions == ("s1",)
    assert log.search("wombat")
    assert prune(log, session="s1", reason="old").ok
    assert b"wombat" not in everything_in(log)
    assert b"abc1231" not in everything_in(log)
    assert figures(log) == before
    assert rows(log, "SELECT kind FROM actions ORDER BY position") == [("command",), ("commit",)]
    result = verify(log, checkpoint=note)
    assert (result.problems, [each.reason for each in result.redactions]) == ((), ["pruned: old"])
    assert prune(log, session="s1").events == 0
    page = session_html(log, "s1", None)
    assert "This session was pruned on" in page
    assert "<h1>s1 (pruned)</h1>" in page
    assert "[REDACTED]" not in page[page.index('<div id="run"') :]
    assert path.read_bytes() == original


@pytest.mark.parametrize("how", ["grown", "rewritten", "resumed in another file"])
def test_a_resumed_session_gets_only_its_new_messages(log, path, how):
    prune(log, session="s1")
    assert import_transcripts(log, path).events == 0
    session = "s2" if "another" in how else "s1"
    old = [line | {"sessionId": session} for line in run_of("s1")[how == "rewritten" : 4 if session == "s2" else 5]]
    new = claude_prompt("u9", "and the quokka", session=session, second=9, gitBranch="main")
    import_transcripts(
        log,
        write(
            path.with_stem(session), *(line | {"gitBranch": "main"} if session == "s2" else line for line in old), new
        ),
    )
    assert not reparse(log).failed
    assert texts(log.session(session).messages)[-1] == "and the quokka"
    assert b"wombat" not in everything_in(log)
    assert log.token_totals().output_tokens == 10
    assert verify(log).ok


def test_a_new_message_may_say_what_a_pruned_one_said(log, tmp_path):
    import_transcripts(log, file := write(tmp_path / "chat.jsonl", message("user", "go on")))
    prune(log, session="chat")
    import_transcripts(log, write(file, message("user", "go on"), message("user", "go on")))
    assert texts(log.session("chat").messages) == ["[REDACTED]", "go on"]


@pytest.mark.parametrize("kept", [0, 1])
def test_a_line_in_the_place_of_a_pruned_one_without_an_id_is_kept(log, tmp_path, kept):
    lines = [message("user", "first"), message("user", "second")]
    import_transcripts(log, file := write(tmp_path / "chat.jsonl", *lines))
    prune(log, session="chat")
    summary = import_transcripts(log, write(file, *lines[:kept], message("user", "something else")))
    assert texts(log.session("chat").messages)[-1] == "something else"
    assert (summary.messages, b'"first"' in everything_in(log)) == (1, False)


def test_pushed_lines_stay_pruned_and_new_ones_are_kept(log):
    address, new = Address("app", "s1"), claude_prompt("u9", "and the quokka", second=9)
    Mirror(log).append(address, run_of("s1"))
    prune(log, session="s1")
    Mirror(log).append(address, [*run_of("s1"), new])
    assert Mirror(log).entries(address) == [new]
    assert b"wombat" not in everything_in(log)
    assert verify(log).ok


def test_the_transcript_of_a_pruned_recording_brings_nothing_back(log, tmp_path):
    time, recorded = datetime(2026, 4, 2, 9, 0, 3, tzinfo=UTC), {"native": {"call": {"proxy": True}}}
    answer = ConversationMessage(
        "assistant", [TextBlock("wombat")], TokenUsage(10, 5), response_id="msg_a1", **recorded
    )
    log.append("s1", ConversationMessage.user_text("feed the wombat"), answer, occurred_at=time)
    prune(log, session="s1")
    lines = claude_prompt("u1", "feed the wombat"), claude_answer("a1", "wombat", second=3)
    assert import_transcripts(log, write(tmp_path / "s1.jsonl", *lines)).masked == 3
    assert b"wombat" not in everything_in(log)
    assert (log.token_totals().output_tokens, log.sessions()[0].message_count) == (5, 2)


def test_age_goes_by_the_last_activity_or_else_by_when_it_was_stored(log, path, tmp_path):
    import_transcripts(log, write(tmp_path / "chat.jsonl", message("user", "no time")))
    tag(log, "s1", {"team": "a"})
    assert prune(log, before=datetime(2026, 4, 2, 9, 0, 2, tzinfo=UTC), preview=True).sessions == ()
    assert prune(log, before=datetime(2026, 4, 3, tzinfo=UTC), preview=True).sessions == ("s1",)
    assert prune(log, before=SOON, preview=True).sessions == ("chat", "s1")
    assert prune(log, before=SOON, tags={"team": "a"}, preview=True).sessions == ("s1",)
    with pytest.raises(BadInput, match="say what to prune"):
        prune(log)


def test_a_session_that_a_kept_fork_needs_is_kept(log, path):
    log.fork("s1", into="fork")
    report = prune(log, session="s1")
    assert (report.sessions, report.kept) == ((), {"s1": "fork"})
    assert prune(log, session=["s1", "fork"]).kept == {}
    assert b"wombat" not in everything_in(log)
    assert verify(log).ok


def test_an_excluded_project_is_never_stored_until_that_is_lifted(log, tmp_path):
    folder = tmp_path / "projects" / "-clients-acmecorp"
    import_transcripts(log, write(folder / "s1.jsonl", *run_of("s1", "/clients/acmecorp")).parent.parent)
    assert prune(log, project="acmecorp", exclude=True).ok
    write(
        folder / "s1.jsonl", *run_of("s1", "/clients/acmecorp"), claude_prompt("u9", "wombat", cwd="/clients/acmecorp")
    )
    write(folder / "s2.jsonl", *run_of("s2", "/clients/acmecorp"))
    write(folder / "s2" / "tool-results" / "t1.txt", b"wombat")
    write(folder.parent / "-app" / "s3.jsonl", claude_prompt("u3", "hello", session="s3"))
    summary = import_transcripts(log, folder.parent)
    assert (summary.excluded, summary.messages) == (3, 1)
    assert b"wombat" not in everything_in(log)
    assert b"acmecorp" not in everything_in(log)
    lift_exclusion(log, "/clients/acmecorp")
    assert import_transcripts(log, folder.parent).messages == 5
    assert texts(log.session("s1").messages)[0] == "[REDACTED]"
    assert verify(log).ok


@pytest.mark.parametrize("remove", [prune, redact])
def test_removing_one_session_folds_no_other(log, path, remove):
    log.append("other", ConversationMessage.user_text("hello"))
    log.catch_up()
    with log.transaction() as db:
        db.execute("UPDATE session_facts SET title = 'not folded again' WHERE session_id = 'other'")
    assert remove(log, session="s1").ok
    title = "(pruned)" if remove is prune else "[REDACTED]"
    assert rows(log, "SELECT title FROM sessions ORDER BY session_id") == [("not folded again",), (title,)]
    assert (log.search("wombat"), len(log.search("hello"))) == ([], 1)


@pytest.mark.parametrize("projects", [True, False])
def test_a_copy_without_content_has_no_planted_text(log, path, tmp_path, projects):
    log.db["notes"].insert({"text": "wombat"})
    note = checkpoint(log)
    backup(log, tmp_path / "totals.db", content=False, projects=projects)
    assert b"wombat" not in (tmp_path / "totals.db").read_bytes()
    with EventLog(tmp_path / "totals.db") as copy:
        assert b"wombat" not in everything_in(copy)
        assert (b"/app" in everything_in(copy)) == projects
        assert figures(copy)[:4] == figures(log)[:4]
        assert verify(copy, checkpoint=note, allow_erased=True).ok
    assert log.search("wombat")


def test_the_commands_ask_and_say_that_a_session_was_pruned(cli, tmp_path):
    cli("import", write(tmp_path / "s1.jsonl", *run_of("s1")))
    assert "wombat care" in cli("prune", "--project", "app", "--dry-run").stdout
    assert "nothing was pruned" in cli("prune", "--project", "app", stdin="n\n", code=1).stderr
    cli("prune", "--project", "app", "--exclude", "--reason", "contract ended", stdin="y\n")
    assert "s1 was pruned on" in cli("replay", "s1", code=1).stderr
    assert "was pruned on" in cli("restore", "s1", "--to", tmp_path / "out", code=1).stderr
    assert not list((tmp_path / "out").iterdir())
    assert "contract ended" in cli("status").stdout
    cli("prune", "--project", "app", "--lift")
    assert "excluded" not in cli("status").stdout


def test_no_request_is_made_of_masks(log, path):
    prune(log, session="s1")
    with pytest.raises(BadInput, match="s1 was pruned"):
        to_request(log.session("s1"), "anthropic")
    log.append("s1", ConversationMessage.user_text("and the quokka"))
    body, repairs = to_request(log.session("s1"), "anthropic")
    assert (len(body["messages"]), repairs) == (1, {"left out a pruned message": 4})
    assert "REDACTED" not in str(body)


@pytest.mark.parametrize(
    ("command", "code"),
    [
        (("export", "--format", "markdown", "--session", "s1"), 0),
        (("export", "--format", "claw", "--session", "s1"), 1),
        (("replay", "s1", "--as", "anthropic"), 1),
    ],
)
def test_no_transcript_is_made_of_masks(cli, tmp_path, command, code):
    cli("import", file := write(tmp_path / "s1.jsonl", *run_of("s1")))
    cli("prune", "--session", "s1", "--yes")
    wholly = cli(*command, code=code)
    cli("import", write(file, *run_of("s1"), claude_prompt("u9", "and the quokka", second=9)))
    resumed = cli(*command)
    assert "and the quokka" in resumed.stdout
    for each in (wholly, resumed):
        assert "s1 was pruned on" in each.stdout + each.stderr
        assert "REDACTED" not in each.stdout


def test_the_samples_shrink_to_about_a_third_and_stay_pruned(cli, db_path, samples, tmp_path, request):
    if not request.config.getoption("--long"):
        pytest.skip("runs with --long")
    cli("import", samples)
    size = db_path.stat().st_size
    with EventLog(db_path) as log:
        before = figures(log)
        assert prune(log, before=SOON).ok
        pruned_size = db_path.stat().st_size
        assert figures(log) == before
        assert import_transcripts(log, shutil.copytree(samples / "claude-code", tmp_path / "moved")).events == 0
        assert verify(log).ok
    assert pruned_size <= 0.35 * size


@pytest.mark.parametrize("text", ["ab", "abcd", "abcde"])
def test_a_line_of_another_length_in_place_of_a_pruned_one_is_stored(log, tmp_path, text):
    import_transcripts(log, write(tmp_path / "chat.jsonl", message("user", "old")))
    prune(log, session="chat")
    import_transcripts(log, write(tmp_path / "chat.jsonl", message("user", text)))
    assert texts(log.session("chat").messages)[-1] == text
