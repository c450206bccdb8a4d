"""Each cause of waste is priced against the difference between the ledgers of the same work with it and without."""

import csv
import io
import json
from datetime import timedelta

import pytest

from eventlog import ConversationMessage, TextBlock, TokenUsage, ToolResultBlock, ToolUseBlock, import_transcripts
from eventlog.model.payloads import UsageReport
from eventlog.reports.waste import wasted_turns
from projections import Filters
from tests.analytics.caching_model import GPT, HAIKU, SONNET, START, Agent, CachingModel, OpenAIAgent, text_of
from tests.formats.editor_builders import request, said
from tests.support import claude_answer, claude_call, claude_prompt, claude_result, write

pytestmark = pytest.mark.filterwarnings("ignore:The model .* is deprecated")

FILE, HUGE, ERROR = text_of(1500, "code"), text_of(12_000), text_of(300, "error")
READ, MAKE = {"file_path": "/app/cart.py"}, {"command": "make"}


@pytest.fixture
def server(monkeypatch):
    with CachingModel() as server:
        monkeypatch.setattr("eventlog.recording.recorder.now", lambda: f"{server.time:%Y-%m-%dT%H:%M:%S}.000Z")
        yield server


@pytest.fixture
def agent(server, log):
    agent = Agent(server, log, "run")
    agent.prompt("Mend the cart")
    return agent


def found(log, **filters):
    log.catch_up("costs")
    with log.store.snapshot() as db:
        return wasted_turns(db, Filters(**filters))


def causes(log, **filters):
    return sorted(row.cause for row in found(log, **filters))


def total(log, **filters):
    return sum(row.cost_microdollars for row in found(log, **filters))


def work(agent, wastes):
    agent.prompt("Mend the cart")
    agent.tool("Read", READ, FILE)
    for attempt in range(3 if "repeated_failure" in wastes else 1):
        agent.tool("Bash", MAKE | {"description": "Try " + "a" * (attempt + 1)}, f"{ERROR} in {attempt}s", True)
    agent.tool("Bash", {"command": "cat build.log"}, HUGE if "huge_output" in wastes else text_of(2000))
    agent.tool("Read", READ, FILE if "repeated_read" in wastes else "Unchanged")
    agent.answer()
    agent.pause(90 if "cache_expired" in wastes else 1)
    agent.prompt("Now test it")
    agent.tool("Bash", {"command": "pytest"}, "passed")
    if "cache_broken" in wastes:
        agent.system = agent.system.replace("rule", "law", 1)
    agent.tool("Bash", {"command": "git status"}, "clean")
    agent.answer()
    return agent.microdollars


EXACT, ESTIMATED = ["cache_broken", "cache_expired"], ["huge_output", "repeated_failure", "repeated_read"]
RUNS = [
    *((Agent, SONNET, "5m", [cause]) for cause in EXACT + ESTIMATED),
    (Agent, SONNET, "5m", EXACT + ESTIMATED),
    (Agent, SONNET, "1h", EXACT + ESTIMATED),
    (Agent, SONNET, "1h", ["cache_expired"]),
    (OpenAIAgent, GPT, None, ["cache_expired"]),
    (
        OpenAIAgent,
        GPT,
        None,
        [*EXACT, "huge_output", "repeated_read"],
    ),  # This API has no way to say that a tool failed.
]


@pytest.mark.parametrize(("kind", "model", "ttl", "wastes"), RUNS)
def test_the_cost_is_what_the_ledger_saves_without_the_waste(server, log, kind, model, ttl, wastes):
    wasteful = work(kind(server, log, "wasteful", model, ttl), wastes)
    saving = wasteful - work(kind(server, log, "thrifty", model, ttl), [])
    assert found(log, session="thrifty") == []
    assert causes(log) == wastes
    assert total(log) == pytest.approx(saving, rel=0.0001 if set(wastes) <= set(EXACT) else 0.02)


@pytest.mark.parametrize(("ttl", "minutes", "expected"), [("5m", 4, 0), ("5m", 5, 1), ("1h", 59, 0), ("1h", 60, 1)])
def test_a_pause_costs_only_beyond_the_life_of_the_cache(agent, log, ttl, minutes, expected):
    agent.ttl = ttl
    agent.answer()
    agent.pause(minutes)
    agent.prompt("Go on")
    agent.answer()
    assert causes(log) == ["cache_expired"] * expected


def test_a_miss_within_the_hour_of_a_long_cache_is_a_change(agent, log):
    agent.ttl = "1h"
    agent.answer()
    agent.pause(20)
    agent.model = HAIKU
    agent.prompt("Go on")
    agent.answer()
    assert [(row.cause, row.detail) for row in found(log)] == [("cache_broken", f"from {SONNET} to {HAIKU}")]


def test_a_provider_that_misses_for_no_reason_is_not_the_users_waste(server, log):
    agent = OpenAIAgent(server, log, "run", GPT)
    for _ in range(2):
        agent.prompt("Go on")
        agent.tool("Bash", MAKE, "built")
        agent.answer()
        server.expiries.clear()
    assert server.ledger[2]["cache_read_input_tokens"] == 0
    assert found(log) == []


def test_another_conversation_in_the_session_breaks_no_cache(agent, log):
    agent.tool("Read", READ, FILE)
    agent.answer()
    agent.messages, agent.system = [], text_of(5000, "other")
    agent.prompt("Something else")
    agent.tool("Read", READ, FILE)
    agent.answer()
    assert found(log) == []


@pytest.mark.parametrize(
    ("between", "error", "expected"),
    [
        (lambda agent: agent.tool("Read", READ, FILE), ERROR, ["repeated_failure"]),
        (lambda agent: agent.tool("Edit", READ, "edited"), ERROR, []),
        (lambda agent: agent.tool("Bash", {"command": "pip install x"}, "half done", True), ERROR, []),
        (lambda agent: (agent.answer(), agent.prompt("I mended it")), ERROR, []),
        (lambda agent: None, "another error", []),
    ],
)
def test_a_failure_is_repeated_only_if_nothing_could_have_changed(agent, log, between, error, expected):
    agent.tool("Bash", MAKE, ERROR, True)
    between(agent)
    agent.tool("Bash", MAKE, error, True)
    agent.answer()
    assert causes(log) == expected


def test_waiting_for_a_server_is_no_repeated_failure(agent, log):
    for _ in range(3):
        agent.tool("Bash", {"command": "sleep 5; curl localhost"}, ERROR, True)
    agent.answer()
    assert found(log) == []


def test_a_file_that_changed_and_changed_back_is_read_for_a_reason(agent, log):
    for text in (FILE, f"{FILE} more", FILE):
        agent.tool("Read", READ, text)
    agent.tool("Edit", READ, "edited")
    agent.tool("Read", READ, FILE)
    agent.answer()
    assert found(log) == []


def test_equal_masks_are_not_equal_content(agent, log, cli):
    for secret in ("first-secret", "other-secret"):
        agent.tool("Read", READ, f"{FILE} {secret}")
    for secret in ("first-secret", "other-secret"):
        agent.tool("Bash", {"command": f"login {secret}"}, ERROR, True)
    agent.answer()
    for secret in ("first-secret", "other-secret"):
        cli("redact", "--text-file", "-", "--yes", stdin=secret)
    assert cli("sql", "SELECT count(DISTINCT output) FROM tool_calls", "--csv").stdout.split()[-1] == "2"
    assert found(log) == []


def test_a_pruned_session_keeps_its_cache_findings_and_says_what_it_lost(server, log, cli):
    work(Agent(server, log, "run"), ["cache_expired", "repeated_failure", "repeated_read"])
    cli("prune", "--session", "run", "--yes")
    assert causes(log) == ["cache_expired"]
    assert "were pruned" in cli("tokens", "--waste").stderr


def test_an_unpriced_model_has_tokens_and_no_cost(server, log, cli):
    work(Agent(server, log, "run", "our-own-model"), ["huge_output"])
    (row,) = found(log)
    assert (row.cost_microdollars, row.unpriced_tokens) == (None, row.tokens)
    assert row.tokens == pytest.approx(5 * 10_000, rel=0.01)
    assert "unpriced tokens" in cli("tokens", "--waste").stderr


def test_periods_share_the_cost_by_the_calls_that_paid(server, log):
    work(Agent(server, log, "run"), EXACT + ESTIMATED)
    middle = server.time - timedelta(minutes=30)
    assert causes(log, until=middle) == ESTIMATED
    assert causes(log, since=middle) == EXACT + ESTIMATED
    assert total(log, until=middle) + total(log, since=middle) == pytest.approx(total(log), abs=5)


def test_the_command_gives_the_same_rows_in_every_form(server, log, cli):
    work(Agent(server, log, "run"), ["cache_expired", "huge_output"])
    rows = json.loads(cli("tokens", "--waste", "--json").stdout)
    assert [(row["cause"], row["prompt"], row["detail"], row["is_estimate"]) for row in rows] == [
        ("huge_output", "Mend the cart", "Bash: cat build.log", True),
        ("cache_expired", "Now test it", "a pause of 90.2 min", False),
    ]
    costs = [row["cost_microdollars"] for row in rows]
    as_csv = csv.DictReader(io.StringIO(cli("tokens", "--waste", "--csv").stdout))
    assert [int(row["cost_microdollars"]) for row in as_csv] == costs
    table = cli("tokens", "--waste").stdout
    for text in (f"${sum(costs) / 1e6:.4f}", "estimate", rows[0]["advice"], rows[1]["advice"], "Now test it"):
        assert text in table
    assert "--by" in cli("tokens", "--waste", "--by", "day", code=2).stderr


def cached(read, written, **fields):
    usage = {"input_tokens": 0, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return {"usage": usage, "model": SONNET} | fields


def with_a_huge_output(session):
    """The output takes 12,000 tokens, of which 10,000 are avoidable. One call writes them to the cache."""
    return [
        claude_prompt("p1", "Look", session=session),
        claude_call("a1", "c1", **cached(0, 5000, session=session, second=1, output=20)),
        claude_result("r1", "c1", HUGE, session=session, second=2),
        claude_answer("a2", "Seen", **cached(5000, 12_020, session=session, second=3)),
    ]


WRITTEN_ONCE, READ_ONCE = 37_500, 3000


def test_a_resumed_session_pays_only_for_its_own_calls(log, tmp_path):
    own = [
        claude_prompt("p2", "More", session="s2", second=60),
        claude_answer("a3", "Yes", **cached(17_020, 10, session="s2", second=61)),
        claude_prompt("p3", "And more", session="s2", second=62),
    ]
    write(tmp_path / "in" / "s1.jsonl", *with_a_huge_output("s1"))
    write(tmp_path / "in" / "s2.jsonl", *with_a_huge_output("s2"), *own)
    import_transcripts(log, tmp_path / "in")
    rows = [(row.session_id, row.prompt, row.cost_microdollars) for row in found(log)]
    assert rows == [("s1", "Look", WRITTEN_ONCE), ("s2", "More", READ_ONCE)]


def test_a_fork_pays_only_for_its_own_calls(agent, server, log):
    agent.tool("Bash", MAKE, HUGE)
    agent.answer()
    before = total(log)
    fork = Agent(server, log, log.fork("run", into="fork"))
    assert found(log, session="fork") == []
    fork.system, fork.messages = agent.system, agent.messages
    fork.pause(10)
    fork.prompt("Go on")
    fork.answer()
    assert causes(log, session="fork") == ["cache_expired", "huge_output"]
    assert total(log, session="run") == before


def test_a_compaction_ends_what_was_carried_and_breaks_no_cache(log, tmp_path):
    boundary = claude_prompt("b", "", second=4) | {"type": "system", "subtype": "compact_boundary"}
    later = [claude_prompt("p2", "More", second=5), claude_answer("a3", "Yes", **cached(0, 17_500, second=6))]
    import_transcripts(log, write(tmp_path / "s1.jsonl", *with_a_huge_output("s1"), boundary, *later))
    assert total(log) == WRITTEN_ONCE


def test_a_subagent_has_a_context_of_its_own(log, tmp_path):
    side = {"isSidechain": True, "agentId": "helper"}
    write(tmp_path / "in" / "s1.jsonl", *with_a_huge_output("s1"))
    write(
        tmp_path / "in" / "s1" / "subagents" / "agent-helper.jsonl",
        claude_prompt("q1", "Help", second=4, **side),
        claude_answer("b1", "Yes", **cached(0, 20_000, second=5, **side)),
        claude_prompt("q2", "Again", second=600, **side),
        claude_answer("b2", "Yes", **cached(0, 20_010, second=601, **side)),
    )
    import_transcripts(log, tmp_path / "in")
    assert total(log, session="s1") == WRITTEN_ONCE
    assert total(log, session="s1", subagents=True) == WRITTEN_ONCE + 20_000 * 3.45


def test_codex_reads_through_its_shell_and_reports_usage_after_the_output(log, tmp_path):
    def line(kind, **payload):
        return {"timestamp": "2026-04-02T09:00:00.000Z", "type": kind, "payload": payload}

    def usage(input_tokens):
        sizes.append(input_tokens)
        last = {"input_tokens": input_tokens, "cached_input_tokens": 0, "output_tokens": 50}
        so_far = last | {"input_tokens": sum(sizes), "output_tokens": 50 * len(sizes)}
        return line("event_msg", type="token_count", info={"last_token_usage": last, "total_token_usage": so_far})

    def read(call_id):
        arguments = json.dumps({"cmd": "sed -n '1,200p' cart.py"})
        output = f"Chunk ID: {call_id}\nWall time: 0.1 seconds\nProcess exited with code 0\nOutput:\n{FILE}"
        yield line("response_item", type="function_call", name="exec_command", arguments=arguments, call_id=call_id)
        yield line("response_item", type="function_call_output", call_id=call_id, output=output)

    sizes = []
    lines = [
        line("session_meta", id="c1", cwd="/app", originator="codex_cli_rs", cli_version="0.100.0"),
        line("turn_context", model=GPT, cwd="/app"),
        line("response_item", type="message", role="user", content=[{"type": "input_text", "text": "Look"}]),
        *(*read("one"), usage(5000), *read("two"), usage(6550)),
        line("response_item", type="message", role="assistant", content=[{"type": "output_text", "text": "Seen"}]),
        usage(8100),
    ]
    import_transcripts(log, write(tmp_path / "rollout-c1.jsonl", *lines))
    assert [(row.cause, row.tokens, row.cost_microdollars) for row in found(log)] == [("repeated_read", 1500, 1875)]


def test_cline_keeps_its_usage_in_another_file(log, tmp_path):
    def read(second):
        call = {"type": "tool_use", "id": f"c{second}", "name": "read_file", "input": {"path": "cart.py"}}
        result = {"type": "tool_result", "tool_use_id": f"c{second}", "content": FILE}
        return said("assistant", second, call), said("user", second + 1, result)

    folder = tmp_path / "tasks" / "1"
    messages = [said("user", 1, "<task>Look</task>"), *read(3), *read(6), said("assistant", 9, "Seen")]
    write(folder / "api_conversation_history.json", messages)
    sizes = {2: 5000, 5: 6550, 8: 8100}
    write(folder / "ui_messages.json", [request(second, tokensIn=size, tokensOut=50) for second, size in sizes.items()])
    import_transcripts(log, folder)
    assert [(row.cause, row.tokens) for row in found(log)] == [("repeated_read", 1500)]


def test_usage_can_come_before_its_answer(log):
    for size, output in ((5000, HUGE), (17_050, "ok"), (17_101, "ok")):
        log.append(
            "run",
            UsageReport(usage=TokenUsage(size, 50), model=GPT),
            ConversationMessage("assistant", (ToolUseBlock("c", "look", "{}"),), usage_elsewhere=True),
            ConversationMessage("tool", (ToolResultBlock("c", "look", output, False),)),
        )
    assert [(row.cause, row.tokens) for row in found(log)] == [("huge_output", 2 * 10_000)]


def answer(*counters):
    return ConversationMessage("assistant", (TextBlock("Yes"),), TokenUsage(*counters), model=SONNET)


@pytest.mark.parametrize(
    "aside", [UsageReport(usage=TokenUsage(20_000, 500), model=HAIKU), answer(300, 5)], ids=["advisor", "title"]
)
def test_a_call_on_the_side_neither_breaks_the_cache_nor_hides_a_pause(log, aside):
    log.append("run", answer(0, 5, 20_000), aside, occurred_at=START)
    log.append("run", answer(0, 5, 20_100), occurred_at=START + timedelta(minutes=10))
    assert [(row.cause, row.tokens) for row in found(log)] == [("cache_expired", 20_000)]


def test_even_shares_of_a_total_say_nothing_of_the_cache(log):
    log.append("run", answer(3, 5, 9000, 9000), answer(3, 80, 9001, 9000), answer(4, 9, 9001, 9001))
    assert found(log) == []


def test_a_bill_of_the_provider_sets_the_rate(log):
    for minutes, written in ((0, 20_000), (10, 20_100)):
        usage = TokenUsage(0, 0, written, billed_microdollars=round(written * 3.75 / 2))
        message = ConversationMessage("assistant", (TextBlock("Yes"),), usage, model=SONNET)
        log.append("run", message, occurred_at=START + timedelta(minutes=minutes))
    assert total(log) == 20_000 * 3.45 / 2


def test_only_the_chosen_sessions_are_read(log, tmp_path):
    import_transcripts(log, write(tmp_path / "s1.jsonl", *with_a_huge_output("s1")))
    import_transcripts(log, write(tmp_path / "other.jsonl", claude_answer("x", "Hi", session="other")))
    log.catch_up("costs")
    statements = []
    with log.store.snapshot() as db:
        db.set_trace_callback(statements.append)
        assert wasted_turns(db, Filters(session="s1"))
        db.set_trace_callback(None)
    assert any("'s1'" in statement for statement in statements)
    assert not any("'other'" in statement for statement in statements)
