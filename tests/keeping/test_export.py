import io
import json
from datetime import UTC, datetime

import pytest
from markdown_it import MarkdownIt

from eventlog import (
    ConversationMessage,
    EventLog,
    ImageBlock,
    OpaqueBlock,
    SessionDetails,
    ThinkingBlock,
    Title,
    TokenUsage,
    import_transcripts,
)
from eventlog.export.claw import claw_document
from eventlog.export.markdown import markdown
from eventlog.model.payloads import ApiError, Outcome, UsageReport
from projections.usage import COUNTERS
from tests.formats import builders as codex
from tests.keeping.support import SESSION, claude_session, tree
from tests.support import claude_answer, claude_call, claude_prompt, claude_result, texts, write

say = ConversationMessage.user_text


@pytest.fixture
def days(log):
    for day, (session, project) in enumerate([("one", "/work/app"), ("two", "/work/site")], 1):
        log.append(
            session, SessionDetails(project=project), say(session), occurred_at=datetime(2026, 4, day, tzinfo=UTC)
        )
    log.append("one", say("late"), occurred_at=datetime(2026, 4, 3, tzinfo=UTC))


@pytest.mark.parametrize(
    ("options", "positions"),
    [
        ([], [1, 2, 3, 4, 5]),
        (["--session", "o"], [1, 2, 5]),
        (["--project", "site"], [3, 4]),
        (["--since", "2026-04-02"], [3, 4, 5]),
        (["--until", "2026-04-01", "--tz", "America/New_York"], [1, 2, 3, 4]),
    ],
)
def test_filters_choose_events(options, positions, cli, days):
    assert [json.loads(line)["position"] for line in cli("export", *options).stdout.splitlines()] == positions


def test_a_session_moves_to_another_log_with_its_subagents_and_files(cli, log, tmp_path):
    log.append("unrelated", say("stays"))
    claude_session(tmp_path / "in")
    import_transcripts(log, tmp_path / "in")
    other = tmp_path / "other.db"
    cli("import", "-", stdin=cli("export", "--session", SESSION).stdout, db=other)
    cli("restore", "--to", tmp_path / "out", db=other)
    assert tree(tmp_path / "out") == tree(tmp_path / "in")


def test_a_fork_brings_the_history_that_it_shares_and_no_more(cli, log, tmp_path):
    log.append("parent", say("shared"), say("later"))
    log.append(log.fork("parent", version=1, into="fork"), say("own"))
    with EventLog(tmp_path / "other.db") as other:
        import_transcripts(other, io.BytesIO(cli("export", "--session", "fork").stdout.encode()))
        assert texts(other.session("fork").messages) == ["shared", "own"]
        assert texts(other.session("parent").messages) == ["shared"]


@pytest.mark.parametrize("form", ["jsonl", "claw", "markdown", "html"])
def test_a_file_holds_what_standard_output_would(form, cli, days, workspace):
    options = ("export", "--format", form, "--session", "two")
    write(workspace / "out", b"old")
    assert cli(*options, "--to", "out").stdout == ""
    assert tree(workspace) == {"out": cli(*options).stdout.encode()}
    assert b"two" in (workspace / "out").read_bytes()
    assert (workspace / "out").stat().st_mode & 0o077 == 0


def test_an_export_that_fails_halfway_leaves_the_old_file(cli, log, tmp_path, workspace):
    import_transcripts(log, claude_session(tmp_path / "in")[0])
    log.db.executescript("DROP TRIGGER sources_no_update; UPDATE sources SET record = x'00' WHERE position > 4")
    write(workspace / "out", b"old")
    assert "damaged" in cli("export", "--to", "out", code=1).stderr
    assert tree(workspace) == {"out": b"old"}


def test_it_will_not_write_over_the_log_or_a_folder(cli, days, db_path, workspace):
    (workspace / "link").symlink_to(db_path)
    assert "is the log itself" in cli("export", "--to", "link", code=1).stderr
    assert "Is a directory" in cli("export", "--to", ".", code=1).stderr
    assert "absent/out: No such file" in cli("export", "--to", "absent/out", code=1).stderr


def test_an_empty_export_says_so(cli, days):
    result = cli("export", "--since", "2999-01-01")
    assert (result.stdout, result.stderr) == ("", "No event matches, so the export is empty.\n")


def test_a_pipe_is_written_to(cli, days):
    assert cli("export", "--to", "/dev/stdout").stdout.count("\n") == 5


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        (["--format", "claw"], 2, "2 match; name one with --session"),
        (["--format", "markdown", "--project", "nowhere"], 1, "no session matches"),
        (["--to", ""], 2, "--to: it is empty"),
        (["--format", "parquet"], 2, "name it with --to"),
        (["--format", "parquet", "--to", "out", "--session", "one"], 2, "covers the whole log"),
        (["--no-content"], 2, "goes with --format parquet"),
    ],
)
def test_what_cannot_be_exported_is_explained(options, code, cause, cli, days):
    assert cause in cli("export", *options, code=code).stderr


def test_parquet_goes_to_a_folder(cli, days, workspace):
    assert cli("export", "--format", "parquet", "--to", "out", "--no-content").stdout.startswith("Wrote ")
    assert any(name.endswith(".parquet") for name in tree(workspace / "out"))


def test_claw_has_one_message_and_one_usage_for_a_response_and_each_result_after_its_call(log, tmp_path):
    lines = [
        claude_prompt("u1", "go"),
        claude_result("u2", "c1", "a.py"),
        claude_answer("a1", "Checking.", response="r", output=2),
        claude_call("a2", "c1", response="r", output=61),
    ]
    import_transcripts(log, write(tmp_path / "s1.jsonl", *lines))
    call = {"type": "tool_use", "id": "c1", "name": "Bash", "input": '{"command":"ls"}'}
    result = {"type": "tool_result", "tool_use_id": "c1", "tool_name": "Bash", "output": "a.py", "is_error": False}
    usage = dict(zip(COUNTERS, (10, 61, 0, 0), strict=True))
    assert claw_document(log, log.session("s1")) == {
        "version": 1,
        "messages": [
            {"role": "user", "blocks": [{"type": "text", "text": "go"}]},
            {"role": "assistant", "blocks": [{"type": "text", "text": "Checking."}, call], "usage": usage},
            {"role": "tool", "blocks": [result]},
        ],
    }


def test_claw_gets_only_what_it_can_load(log):
    log.append(
        "s",
        UsageReport(usage=TokenUsage(1, 1)),
        ConversationMessage("assistant", [ImageBlock(data="AA"), OpaqueBlock("document", {})], usage_elsewhere=True),
        UsageReport(usage=TokenUsage(10, 10, 5, cache_creation_1h_input_tokens=5)),
        UsageReport(usage=TokenUsage(100, 100), nested=True),
        UsageReport(usage=TokenUsage(100, 100), inherited=True),
        ConversationMessage.tool_result("c", "ls", "", is_error=None),
        ConversationMessage.tool_result("d", "ls", "", is_error=None),
        Outcome("d", is_error=True),
    )
    answer, *results = claw_document(log, log.session("s"))["messages"]
    assert answer["blocks"] == [{"type": "text", "text": "[image]"}, {"type": "text", "text": "[document]"}]
    assert answer["usage"] == dict(zip(COUNTERS, (11, 11, 5, 0), strict=True))
    assert [result["blocks"][0]["is_error"] for result in results] == [False, True]


def test_claw_keeps_apart_the_answers_of_a_rollout_that_counts_no_tokens(log, tmp_path):
    turns = [line for name in "ab" for line in codex.turn(name, name, 0, 0) if "info" not in line["payload"]]
    import_transcripts(log, write(tmp_path / "rollout.jsonl", codex.meta(), *turns))
    roles = [each["role"] for each in claw_document(log, log.session("t1"))["messages"]]
    assert roles == ["user", "assistant", "tool", "assistant"] * 2


def test_claw_gives_an_outcome_to_one_use_of_a_call_id(log):
    result = ConversationMessage.tool_result("c", "ls", "", is_error=None)
    log.append("s", result, result, Outcome("c", is_error=True), result)
    assert [each["blocks"][0]["is_error"] for each in claw_document(log, log.session("s"))["messages"]] == [
        False,
        True,
        False,
    ]


def test_claw_samples_come_out_as_they_went_in(log, samples):
    import_transcripts(log, samples / "claw/json")
    originals = {path.stem: json.loads(path.read_bytes()) for path in (samples / "claw/json").iterdir()}
    assert originals
    assert {name: claw_document(log, log.session(name)) for name in originals} == originals


@pytest.mark.parametrize("pattern", ["claude-code/projects/entire-git-sync", "codex/sessions/2026/04/29", "gemini"])
def test_claw_keeps_each_sample_sessions_tokens(pattern, log, samples):
    import_transcripts(log, samples / pattern)
    assert log.token_totals().output_tokens
    for session in log.sessions():
        messages = claw_document(log, log.session(session.session_id))["messages"]
        totals = log.token_totals(session=session.session_id)
        for name in COUNTERS:
            assert sum(each["usage"][name] for each in messages if "usage" in each) == (getattr(totals, name) or 0)


def test_markdown_shows_each_call_beside_its_result(cli, log, tmp_path):
    lines = [
        claude_prompt("u1", "List the files"),
        claude_answer("a1", "Checking.", response="r"),
        claude_call("a2", "c1", response="r"),
        claude_result("u2", "c1", "denied", is_error=True),
    ]
    import_transcripts(log, write(tmp_path / "s1.jsonl", *lines))
    assert cli("export", "--format", "markdown", "--tz", "Europe/Paris").stdout.split("\n\n") == [
        "# List the files",
        "Session `s1` · interrupted turn",
        "## User · 2026-04-02 11:00:00 CEST",
        "```text\nList the files\n```",
        "## Assistant · 2026-04-02 11:00:00 CEST · claude-x",
        "```text\nChecking.\n```",
        "**Tool call** `Bash`",
        '```text\n{"command":"ls"}\n```',
        "**Result:** failed",
        "```text\ndenied\n```",
        "",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script> <img src=x>",
        "![x](http://example.com/x.png) [y](y) <http://example.com>",
        "```\n# out\n````\n<b>x</b>\n~~~",
        "` <b>x</b> `` *y* &lt; \\<i>",
        "x\r```\r<b>x</b>\n\n===\n- y",
    ],
)
def test_no_text_becomes_markup(text, log):
    def structure(words):
        log.append(
            words,
            Title(words),
            SessionDetails(parent_session_id=f"p{words}"),
            say(words),
            ConversationMessage("assistant", [ThinkingBlock(words), OpaqueBlock(words, {})], model=words),
            ConversationMessage.assistant_with_tool_use(words, "c", words, words),
            ConversationMessage.tool_result("c", words, words),
            ApiError(text=words),
        )
        tokens = MarkdownIt().parse("".join(markdown(log, log.session(words), UTC)))
        assert {token.content for token in tokens if token.type == "fence"} == {words.replace("\r", "\\r") + "\n"}
        assert tokens[1].children[0].content == " ".join(words.split())
        return [(token.type, [child.type for child in token.children or ()]) for token in tokens]

    assert structure(text) == structure("plain")


@pytest.mark.parametrize("form", ["claw", "markdown"])
def test_controls_and_half_characters_are_spelt_out(form, cli, log):
    log.append("s", say("\x1b[2J\x9b\0\ud83d"))
    printed = cli("export", "--format", form).stdout
    assert "\\ud83d" in printed
    assert not {"\x1b", "\x9b", "\0"} & set(printed)
