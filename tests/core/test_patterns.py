"""A pattern that would run for years is stopped, in every door."""

import json

import pytest
from starlette.testclient import TestClient

from eventlog import BadInput, ConversationMessage, patterns
from eventlog.patterns import Pattern
from eventlog.store.query import query
from eventlog.web.app import application

RUNAWAY, TEXT = "(a|aa)+$", "a" * 90 + "!"


@pytest.fixture(autouse=True)
def history(log, monkeypatch):
    monkeypatch.setattr(patterns, "SECONDS_MAX", 0.05)
    log.append("s1", ConversationMessage.assistant_with_tool_use(TEXT, "c", "Bash", json.dumps({"command": TEXT})))


@pytest.mark.parametrize(
    "arguments",
    [
        ["search", "--regex", RUNAWAY],
        ["actions", "--regex", RUNAWAY],
        ["sql", f"SELECT text REGEXP '{RUNAWAY}' FROM messages"],
    ],
)
@pytest.mark.long
def test_a_command_stops_it(cli, arguments):
    assert "takes too long" in cli(*arguments, code=1).stderr


def test_sql_stops_it(db_path):
    sql = f"SELECT text REGEXP '{RUNAWAY}' FROM messages"
    with pytest.raises(BadInput, match="takes too long"), query(db_path, sql, {}) as (_, rows):
        list(rows)


def test_the_viewer_stops_it(db_path):
    page = TestClient(application(db_path, None)).get("/actions", params={"regex": RUNAWAY})
    assert (page.status_code, "takes too long" in page.text) == (400, True)


def test_many_slow_matches_add_up():
    pattern = Pattern(RUNAWAY)
    with pytest.raises(BadInput, match="takes too long"):
        for _ in range(10_000):
            pattern.search("a" * 18 + "!")


@pytest.mark.parametrize("text", ["((a{1000}){1000}){1000}", "a{4000000000}", "(" * 30 + "a" + ")+" * 30])
def test_a_pattern_that_would_fill_the_memory_is_refused(text):
    with pytest.raises(BadInput, match="too large"):
        Pattern(text)


def test_ordinary_repeats_are_allowed():
    uuid = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    assert Pattern(f"(?<=id ){uuid}|{uuid}x").search("id 12345678-1234-1234-1234-123456789abc")
