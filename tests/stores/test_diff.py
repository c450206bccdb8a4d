import json
from functools import cache

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventlog import ConversationMessage, ImageBlock, TextBlock, TokenUsage, ToolUseBlock, import_transcripts
from eventlog.model.payloads import ApiError, RequestSettings
from eventlog.replay.alignment import lined_up
from eventlog.replay.diff import Utterance, diff_sessions
from tests.support import claude_answer, claude_prompt, write

user, answer = ConversationMessage.user_text, ConversationMessage.assistant_text


def tool(call_id, name, arguments, output, is_error=False):
    return (
        ConversationMessage.assistant_with_tool_use("", call_id, name, arguments, TokenUsage(10, 5)),
        ConversationMessage.tool_result(call_id, name, output, is_error),
    )


def changes(diff):
    return [tuple(call and (call.name, call.output) for call in change) for change in diff.calls]


@pytest.fixture
def runs(log):
    log.append("main", user("fix it"), *tool("c1", "read", "{}", "code"), *tool("c2", "test", "{}", "1 failed", True))
    log.fork("main", version=3, into="retry")
    log.append("retry", *tool("c3", "edit", "{}", "done"), *tool("c4", "test", "{}", "passed"))


def test_a_fork_parts_from_its_parent_after_what_they_share(log, runs):
    diff = diff_sessions(log, "main", "retry")
    assert diff.shared_steps == 3
    assert diff.a.parts_at == Utterance("main", 4, "call", "test {}")
    assert diff.b.parts_at == Utterance("retry", 2, "call", "edit {}")
    assert changes(diff) == [(None, ("edit", "done")), (("test", "1 failed"), ("test", "passed"))]


def test_the_counts_of_both_sides_take_in_the_shared_history(log, runs):
    diff = diff_sessions(log, "main", "retry")
    assert [(run.tool_calls, run.tokens.total_tokens) for run in (diff.a, diff.b)] == [(2, 30), (3, 45)]


def test_a_call_that_is_open_at_the_fork_parts_at_its_result(log, runs):
    log.fork("main", version=2, into="open")
    diff = diff_sessions(log, "main", "open")
    assert (diff.a.parts_at, diff.b.parts_at) == (Utterance("main", 3, "result", "code"), None)
    log.append("open", ConversationMessage.tool_result("c1", "read", "gone", is_error=True))
    assert diff_sessions(log, "main", "open").b.parts_at == Utterance("open", 2, "result", "failed: gone")


def test_ids_spacing_and_the_split_into_messages_make_no_difference(log):
    whole = ConversationMessage("assistant", [TextBlock("Look."), ToolUseBlock("x", "ls", '{"a": 1, "b": 2}')])
    log.append("a", user("hi"), whole, ConversationMessage.tool_result("x", "ls", "ok"))
    log.append("b", user("hi"), answer("Look."), *tool("y", "ls", '{"b":2,"a":1}', "ok"))
    diff = diff_sessions(log, "a", "b")
    assert (diff.shared_steps, diff.a.parts_at, diff.b.parts_at, diff.calls) == (4, None, None, [])


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (user("same"), answer("same")),
        (ConversationMessage("user", [ImageBlock(url="a")]), ConversationMessage("user", [ImageBlock(url="b")])),
        (answer("fine"), ApiError(text="overloaded", status=529)),
    ],
)
def test_a_role_an_image_or_an_error_is_a_difference(log, one, other):
    log.append("a", user("hi"), one)
    log.append("b", user("hi"), other)
    diff = diff_sessions(log, "a", "b")
    assert (diff.shared_steps, diff.a.parts_at.version, diff.b.parts_at.version) == (1, 2, 2)


def test_a_response_that_two_transcripts_hold_counts_once_for_each(log, tmp_path):
    for session in ("a", "b"):
        lines = [claude_answer(f"l{n}", f"part {n}", response="r", output=n, session=session) for n in (1, 9)]
        import_transcripts(log, write(tmp_path / f"{session}.jsonl", claude_prompt("u", "hi", session=session), *lines))
    diff = diff_sessions(log, "a", "b")
    assert diff.a.tokens == diff.b.tokens == log.token_totals()[:7]
    assert diff.a.tokens.output_tokens == 9


def test_unknown_usage_is_not_zero(log, cli):
    log.append("a", answer("hi"))
    log.append("b", answer("hi", TokenUsage(1, 2)))
    assert diff_sessions(log, "a", "b").a.tokens.total_tokens is None
    assert cli("diff", "a", "b").stdout.splitlines()[-1].split() == ["total", "tokens", "-", "3", "-"]


def test_request_settings_that_differ_are_named(log):
    settings = RequestSettings("anthropic", {"model": "m", "system": "Be brief."})
    log.append("a", settings)
    log.append("b", attrs.evolve(settings, settings={"model": "m", "system": "Be kind.", "tools": []}))
    assert diff_sessions(log, "a", "b").settings == ["system", "tools"]


def test_the_command_shows_the_parting_the_calls_and_the_tokens(runs, cli):
    lines = [" ".join(line.split()) for line in cli("diff", "ma", "re").stdout.splitlines()]
    assert lines[3:6] == ["They part at step 2", "A v4 call: test {}", "B v2 call: edit {}"]
    assert lines[8:12] == ["B edit {} ← ok", "= test {}", "A ← error 1 failed", "B ← ok passed"]
    assert lines[-1] == "total tokens 30 45 +15"


def test_the_command_shows_long_texts_where_they_differ_and_escapes_them(log, cli):
    log.append("a", user("x" * 5000 + "left\x1b[2J"))
    log.append("b", user("x" * 5000 + "right\nA  fake"))
    shown = cli("diff", "a", "b").stdout
    assert "xleft\\x1b[2J\n" in shown
    assert "xright\\nA  fake\n" in shown


def test_the_command_prints_json(runs, cli):
    diff = json.loads(cli("diff", "main", "retry", "--json").stdout)
    assert diff["b"]["parts_at"] == {"session_id": "retry", "version": 2, "kind": "call", "text": "edit {}", "step": 2}
    assert diff["b"]["tokens"]["output_tokens"] == 15
    edit = {"tool_use_id": "c3", "name": "edit", "input": "{}", "output": "done", "status": "ok"}
    assert diff["calls"][0] == {"a": None, "b": edit}


@given(st.text("abc", max_size=12), st.text("abc", max_size=12))
def test_lining_up_keeps_every_item_in_order_and_pairs_the_most(a, b):
    @cache
    def most(a, b):
        return max(most(a[1:], b), most(a, b[1:]), most(a[1:], b[1:]) + (a[0] == b[0])) if a and b else 0

    pairs = list(lined_up(a, b))
    assert [one for one, _ in pairs if one is not None] == list(range(len(a)))
    assert [other for _, other in pairs if other is not None] == list(range(len(b)))
    assert [a[one] == b[other] for one, other in pairs if None not in (one, other)] == [True] * most(a, b)
