import logging
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import attrs
import pytest

from eventlog import (
    ConversationMessage,
    EventLog,
    EventLogError,
    SessionDetails,
    Title,
    TokenUsage,
    ToolUseBlock,
    import_transcripts,
)
from eventlog.model.payloads import Repeat, Retraction
from projections import Projection, projection
from tests.support import EXAMPLE, live_texts, projected, rows

say, answer = ConversationMessage.user_text, ConversationMessage.assistant_text


def call(call_id, text="{}"):
    return ConversationMessage.assistant_with_tool_use("", call_id, "search", text)


def result(call_id, output="found", is_error=False):
    return ConversationMessage.tool_result(call_id, "search", output, is_error)


@pytest.mark.parametrize(
    ("events", "status"),
    [
        ([Title("nothing yet")], "empty"),
        ([say("?")], "interrupted_prompt"),
        ([say("?"), call("c")], "interrupted_turn"),
        ([say("?"), call("c"), result("c")], "interrupted_turn"),
        ([say("?"), call("c"), result("c"), answer("!")], "completed"),
        ([say("?"), answer("!"), attrs.evolve(say("/exit"), injected=True)], "completed"),
    ],
)
def test_status_follows_how_the_session_ends(log, events, status):
    log.append("s", *events)
    assert log.session("s").status == log.sessions()[0].status == status


def test_a_session_has_its_state_at_every_version(log):
    log.append("s", say("  Count\nthe files "), answer("3"), Title("Counting"), Title("Auto", generated=True))
    states = [log.session("s", version=version) for version in range(5)]
    assert [(each.title, each.status, len(each.messages)) for each in states] == [
        (None, "empty", 0),
        ("Count the files", "interrupted_prompt", 1),
        ("Count the files", "completed", 2),
        ("Counting", "completed", 2),
        ("Counting", "completed", 2),
    ]
    with pytest.raises(ValueError, match="versions 0 to 4"):
        log.session("s", version=5)


def test_a_retraction_changes_the_live_branch_and_keeps_the_record(log):
    log.append("s", say("?"), answer("!", TokenUsage(1, 2)), event_id="e")
    log.append("s", Retraction("pop", ["e#2"]))
    assert (live_texts(log, "s"), log.session("s").status) == (["?"], "interrupted_prompt")
    assert (len(log.session("s").messages), log.token_totals().total_tokens) == (2, 3)
    log.append("s", Repeat(["e#2"]))
    assert (live_texts(log, "s"), log.session("s").status) == (["?", "!"], "completed")


def test_subagents_are_listed_under_their_parent(log):
    for session, parent in [("a", None), ("b", None), ("c", "a"), ("d", "c"), ("x", "y"), ("y", "x")]:
        log.append(session, SessionDetails(parent_session_id=parent))
    assert [each.session_id for each in log.sessions()] == ["a", "c", "d", "b", "x", "y"]


def test_unknown_usage_is_not_zero(log):
    log.append("silent", say("?"))
    log.append("unknown", answer("!"))
    log.append("mixed", answer("!"), answer("!", TokenUsage(1, 2, 3, 4)))
    assert rows(log, "SELECT session_id, total_tokens, responses, unknown_responses FROM token_totals") == [
        ("mixed", 10, 2, 1),
        ("silent", 0, 0, 0),
        ("unknown", None, 1, 1),
    ]
    assert log.token_totals(session="unknown").output_tokens is None


@pytest.mark.parametrize(
    ("events", "pairs"),
    [
        pytest.param(
            [call("search:1", "a"), result("search:1", "A"), call("search:1", "b"), result("search:1", "B", True)],
            [("a", "A", "ok"), ("b", "B", "error")],
            id="an id used in two rounds",
        ),
        pytest.param([result("c", "A"), call("c", "a")], [("a", "A", "ok")], id="the result first"),
        pytest.param(
            [call("c", "a"), call("c", "b"), result("c", "A"), result("c", "B")],
            [("a", "A", "ok"), ("b", "B", "ok")],
            id="both calls first",
        ),
        pytest.param(
            [call("c", "a"), say("never mind"), call("c", "b"), result("c", "B")],
            [("a", None, "unanswered"), ("b", "B", "ok")],
            id="a call that an earlier turn left open",
        ),
        pytest.param(
            [result("c", "A"), say("again"), call("c", "b"), result("c", "B")],
            [(None, "A", "orphan"), ("b", "B", "ok")],
            id="an orphan of an earlier turn",
        ),
        pytest.param([call("c", "a"), say("wait"), result("c", "A")], [("a", "A", "ok")], id="a prompt in between"),
        pytest.param([call("c", "a"), result("c", "A", None)], [("a", "A", "unknown")], id="no outcome"),
        pytest.param(
            [ConversationMessage("assistant", [ToolUseBlock("c", "t", "a"), ToolUseBlock("c", "t", "b")]), result("c")],
            [("a", "found", "ok"), ("b", None, "unanswered")],
            id="one id twice in a message",
        ),
    ],
)
def test_calls_pair_by_occurrence(log, events, pairs):
    for event in events:
        log.append("s", event)
    assert [(each.input, each.output, each.status) for each in log.tool_calls(session="s")] == pairs


def test_calls_never_pair_across_sessions(log):
    log.append("a", call("c"))
    log.append("b", result("c"))
    assert [each.status for each in log.tool_calls()] == ["unanswered", "orphan"]


def test_another_connection_never_sees_the_tables_stale(log):
    with closing(sqlite3.connect(log.path)) as shell:
        log.append("s", answer("!", TokenUsage(1, 2)))
        assert shell.execute("SELECT total_tokens FROM token_totals").fetchall() == [(3,)]


def test_rebuild_mends_edited_and_dropped_tables(log):
    log.append("s", say("?"), call("c"), result("c"), answer("!", TokenUsage(1, 2)))
    before = projected(log)
    log.db.executescript("UPDATE responses SET output_tokens = 9; DROP TABLE tool_pairings; DROP TABLE projections")
    log.rebuild()
    assert projected(log) == before


def test_rebuild_brings_back_all_that_is_not_the_truth(log):
    log.db["seen_files"].drop()
    log.rebuild()
    assert import_transcripts(log, EXAMPLE).files == 3


def words(version=1, fail_on=None):
    def fold(db, events):
        for event in events:
            db.execute("INSERT INTO words VALUES (?)", (f"{event.form['blocks'][0]['text']} v{version}",))
            if event.position == fail_on:
                raise RuntimeError("a bug")

    return Projection("words", version, "CREATE TABLE words (word TEXT); -- One; or more.", fold)


def test_a_users_projection_catches_up_and_is_rebuilt_by_a_new_version(log):
    log.append("s", say("one"))
    with EventLog(log.path, projections=[words()]) as own:
        log.append("s", say("two"))
        own.append("s", say("three"))
        assert rows(own, "SELECT * FROM words") == [("one v1",), ("two v1",), ("three v1",)]
    with EventLog(log.path, projections=[words(version=2)]) as own:
        assert rows(own, "SELECT * FROM words") == [("one v2",), ("two v2",), ("three v2",)]


def test_an_append_never_adds_to_the_rows_of_another_version(db_path):
    with EventLog(db_path, projections=[words()]) as old, EventLog(db_path, projections=[words(version=2)]) as new:
        new.append("s", say("one"))
        old.append("s", say("two"))
        assert rows(old, "SELECT * FROM words") == [("one v1",), ("two v1",)]


def test_a_projection_owns_its_tables_but_not_those_of_its_full_text_index(db_path):
    schema = "CREATE VIRTUAL TABLE notes USING fts5(text); CREATE TABLE notes_read (position INTEGER);"
    with EventLog(db_path, projections=[Projection("notes", 1, schema, lambda *_: None)]) as log:
        assert projection.objects(log.db.conn, "notes") == [("table", "notes_read"), ("virtual", "notes")]


def test_a_plain_answer_writes_only_the_pages_that_it_changes(log):
    noon = datetime(2026, 4, 2, 12, tzinfo=UTC)
    log.append("s", SessionDetails(project="/home/dev/shop"), say("?"), answer("!"), occurred_at=noon)
    rows(log, "PRAGMA wal_checkpoint(TRUNCATE)")
    log.append("s", answer("And more.", TokenUsage(1, 2)), occurred_at=noon)
    [(_, pages, _)] = rows(log, "PRAGMA wal_checkpoint")
    assert pages == 8  # Three each for the event and its response, and one each for the session and the cursors.


def test_a_failing_projection_lags_says_so_and_costs_no_event(db_path, caplog):
    with EventLog(db_path, projections=[words(fail_on=2)]) as log, caplog.at_level(logging.WARNING):
        for word in ("one", "two", "three"):
            log.append("s", say(word))
        assert (log.sessions()[0].message_count, log.lag("words")) == (3, {"words": 2})
        assert "words failed" in caplog.text
        with pytest.raises(EventLogError, match="a bug"):
            log.rebuild()
        assert rows(log, "SELECT * FROM words") == [("one v1",)]
    with EventLog(db_path, projections=[words()]) as log:
        assert (log.lag("words"), len(rows(log, "SELECT * FROM words"))) == ({}, 3)


def test_a_deferred_projection_waits_to_be_asked(db_path):
    with EventLog(db_path, projections=[words()._replace(deferred=True)]) as log:
        log.append("s", say("one"))
        assert rows(log, "SELECT * FROM words") == []
        log.catch_up()
        assert rows(log, "SELECT * FROM words") == [("one v1",)]
