"""The steps of a session's page, before any browser sees them."""

import attrs
import pytest

from eventlog import ConversationMessage, TokenUsage
from eventlog.audit.redaction import redact
from eventlog.model.messages import TextBlock, ThinkingBlock, ToolResultBlock, ToolUseBlock
from eventlog.model.payloads import SessionDetails, Spill, Title, UsageReport
from eventlog.web.export import session_html
from eventlog.web.run import read_run
from tests.viewer.support import answer, at, call, prompt, result


def kinds(run):
    return [step.item.session_id if step.kind in ("subagent", "branch") else step.kind for step in run.steps]


def add_subagent(log, session_id, text, seconds):
    log.append(
        session_id, SessionDetails(parent_session_id="main"), prompt(text), answer("Done."), occurred_at=at(seconds)
    )


def test_each_subagent_follows_the_call_that_gave_it_its_prompt(log):
    log.append(
        "main", call("1", "Agent", prompt="Look left."), call("2", "Agent", prompt="Look right."), occurred_at=at(0)
    )
    add_subagent(log, "right", "Look right.", 1)
    add_subagent(log, "left", "Look left.", 2)
    assert kinds(read_run(log, "main")) == ["assistant", "call", "left", "assistant", "call", "right"]


def test_a_subagent_that_no_call_names_is_placed_by_its_time(log):
    log.append("main", prompt("Go."), occurred_at=at(10))
    log.append("main", answer("Gone."), occurred_at=at(20))
    add_subagent(log, "early", "Warm up.", 5)
    add_subagent(log, "between", "Help.", 15)
    assert kinds(read_run(log, "main")) == ["early", "user", "between", "assistant"]


def test_running_tokens_count_a_response_once_and_end_at_the_total_with_subagents(log):
    def line(block, output):
        return ConversationMessage("assistant", [block], TokenUsage(100, output), response_id="r1")

    apart = attrs.evolve(ConversationMessage.assistant_text("Later."), usage_elsewhere=True)
    lines = (line(ThinkingBlock("", "signed"), 1), line(TextBlock("One"), 2), line(TextBlock("Two"), 7))
    log.append(
        "main", prompt("Go."), *lines, apart, UsageReport(usage=TokenUsage(20, 3)), prompt("On."), occurred_at=at(0)
    )
    add_subagent(log, "helper", "Help.", 5)
    log.catch_up("costs")
    run = read_run(log, "main")
    assert [step.running.tokens for step in run.steps] == [None, 107, 107, 130, 130, 230]
    assert (run.session.tokens, run.session.unpriced_tokens) == (230, 130)


def test_a_fork_marks_what_it_shares_and_counts_only_its_own_tokens(log):
    log.append("main", prompt("Go."), answer("One way."), prompt("On."))
    log.fork("main", version=2, into="fork")
    log.append("fork", answer("Another way.", tokens=40))
    steps = read_run(log, "fork").steps
    assert [(step.is_inherited, step.running.tokens) for step in steps] == [(True, None)] * 2 + [
        (False, None),
        (False, 40),
    ]
    assert kinds(read_run(log, "main")) == ["user", "assistant", "fork", "user"]


@pytest.mark.parametrize(
    ("position", "options", "number"),
    [(2, {}, 2), (2, {"block": 1}, 3), (2, {"text": "MAKE"}, 3), (3, {}, 3), (4, {}, 3), (5, {}, 4), (0, {}, 1)],
)
def test_every_event_leads_to_a_step(log, position, options, number):
    log.append("main", prompt("Go."), call("1", command="make"), result("1", "ok"), Title("A title"), answer("Done."))
    assert read_run(log, "main").step_at(position, **options).number == number


def test_a_call_is_marked_when_its_spilled_output_is_redacted(log):
    preview = ToolResultBlock("1", "Bash", "KEY=…", spill="all.txt")
    log.append("main", call("1"), ConversationMessage("tool", [preview]), Spill("all.txt", "KEY=swordfish"))
    redact(log, text="swordfish")
    assert [step.redaction for step in read_run(log, "main").steps] == [None, ""]


@pytest.mark.parametrize(
    ("given", "shown"),
    [("not JSON", "not JSON"), ('{"a":' + "[" * 900 + "]" * 900 + "}", "[" * 900), (r'{"half": "\ud83d"}', r"\ud83d")],
    ids=["text", "deep", "half a character"],
)
def test_any_input_is_shown(log, given, shown):
    log.append("main", ConversationMessage.assistant_with_tool_use("", "1", "Odd", given))
    assert shown in session_html(log, "main", None)


def test_sessions_that_name_each_other_as_parents_are_each_exported_once(log):
    log.append("main", SessionDetails(parent_session_id="other"), answer("From main."))
    log.append("other", SessionDetails(parent_session_id="main"), answer("From other."))
    html = session_html(log, "main", None)
    assert (html.count("<p>From main."), html.count("<p>From other.")) == (1, 1)


def test_each_step_has_its_own_anchor_where_calls_and_results_share_a_message(log):
    pairs = [(ToolUseBlock(name, "search", "{}"), ToolResultBlock(name, "search", "found")) for name in "ab"]
    log.append("main", ConversationMessage("assistant", (*pairs[0], *pairs[1], TextBlock("Both found."))))
    assert [step.anchor for step in read_run(log, "main").steps] == ["e1", "e1-2", "e1-4"]
