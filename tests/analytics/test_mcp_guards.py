"""What the MCP server must not show, and what must not hang it."""

import json

import pytest

from eventlog import BadInput, ConversationMessage, SessionDetails, TextBlock
from eventlog.mcp import server
from eventlog.mcp.server import History
from eventlog.model.payloads import Inheritance, Title

say = ConversationMessage.user_text
PASSWORD = "Tr0ub4dor3x"


def run(call, command):
    return ConversationMessage.assistant_with_tool_use("", call, "Bash", json.dumps({"command": command}))


def rows(answer):
    return json.loads(answer)["quoted_history"]


@pytest.fixture
def with_password(log):
    log.append("s1", say(f"The quince is {PASSWORD}"), run("a", f"echo {PASSWORD}"), say("Go on"))
    log.append("s1", run("b", f"mysql -p{PASSWORD}"))


@pytest.mark.parametrize(
    "ask",
    [
        lambda history: history.search("quince"),
        lambda history: history.read_session("s1", limit=1),
        lambda history: history.actions(offset=1),
        lambda history: history.turns(offset=1),
        lambda history: history.sql("SELECT substr(text, 1, 23) FROM messages LIMIT 1"),
    ],
)
def test_a_password_is_masked_in_rows_that_do_not_give_it_away(log, with_password, ask):
    answer = ask(History(log, None))
    assert "The quince is [REDACTED]" in answer
    assert PASSWORD[:7] not in answer


def test_a_password_that_is_recognised_later_is_masked_from_then_on(log):
    log.append("s1", say(f"The quince is {PASSWORD}"))
    history = History(log, None)
    assert PASSWORD in history.search("quince")
    log.append("s1", run("b", f"mysql -p{PASSWORD}"))
    assert PASSWORD not in history.search("quince")


def test_sql_on_a_log_too_large_to_search_needs_the_session(log, with_password, monkeypatch):
    monkeypatch.setattr(server, "LEARNING_SECONDS_MAX", 0)
    history = History(log, None)
    with pytest.raises(BadInput, match="select session_id too"):
        history.sql("SELECT text FROM messages LIMIT 1")
    assert rows(history.sql("SELECT session_id, text FROM messages LIMIT 1"))[0]["text"] == "The quince is [REDACTED]"


@pytest.mark.long
def test_one_slow_step_of_a_query_is_stopped(log, with_password):
    with pytest.raises(BadInput, match="stopped after 5 seconds"):
        History(log, None).sql("SELECT instr(hex(zeroblob(20000000)), hex(zeroblob(5000000)) || 'x')")


def test_a_project_shows_nothing_of_another_through_its_relatives(log):
    log.append("bank", SessionDetails(project="/srv/bank"), Title("private title"), say("private quince"))
    log.append("bank", run("a", "cat private"), ConversationMessage.tool_result("a", "Bash", "private output"))
    log.fork("bank", into="fork")
    log.append("fork", SessionDetails(project="/srv/shop"), run("b", "ls"), say("public quince"))
    log.fork("fork", into="second")
    log.append("copy", SessionDetails(project="/srv/shop", forked_from="bank"))
    log.append("copy", ConversationMessage("user", [TextBlock("private quince")], inherited=True), run("c", "ls"))
    log.append("helper", SessionDetails(project="/srv/shop", parent_session_id="bank"), say("Look"), run("d", "ls"))
    log.append("marked", SessionDetails(project="/srv/shop", forked_from="bank"))
    log.append("marked", say("private quince"), event_id="copied")
    log.append("marked", Inheritance(["copied"]))
    history = History(log, "shop")
    answers = [history.read_session(session) for session in ("fork", "second", "copy", "marked", "helper")]
    answers += [history.search("private"), history.actions(), history.turns()]
    assert [answer for answer in answers if "private" in answer] == []
    assert "public quince" in history.read_session("second")
    assert [row["snippet"] for row in rows(history.search("quince", limit=1))] == ["public quince"]
    assert len(rows(history.actions())) == 3
    assert "private output" in History(log, None).read_session("fork")
