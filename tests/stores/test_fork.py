import json
import random

import pytest

from eventlog import BadInput, ConversationMessage, EventLog, SessionDetails, TokenUsage, import_transcripts
from eventlog.export.jsonl import event_lines
from eventlog.model.payloads import Compaction, Repeat, Retraction
from tests.support import live_texts, projected, rows, texts, write

user, answer = ConversationMessage.user_text, ConversationMessage.assistant_text


def call(call_id, output=5):
    return ConversationMessage.assistant_with_tool_use("", call_id, "ls", "{}", TokenUsage(10, output))


def result(call_id, output):
    return ConversationMessage.tool_result(call_id, "ls", output)


@pytest.fixture
def main(log):
    log.append("main", user("list"), call("c1"), result("c1", "a.txt"), answer("One file.", TokenUsage(20, 7)))


def test_a_fork_shares_the_history_up_to_its_version_in_one_event(log, main):
    before = log.position
    fork = log.fork("main", version=3)
    assert log.position == before + 1
    assert log.session(fork).messages == log.session("main", version=3).messages
    assert log.session(fork).status == "interrupted_turn"


def test_a_fork_and_its_parent_go_on_apart(log, main):
    log.fork("main", into="fork")
    log.append("main", user("later"))
    log.append("fork", user("other"), expected_version=1)
    assert live_texts(log, "main")[-2:] == ["One file.", "later"]
    assert live_texts(log, "fork")[-2:] == ["One file.", "other"]


def test_shared_tokens_and_calls_count_once(log, main):
    log.fork("main", into="fork")
    log.append("fork", user("again"), call("c2", output=100))
    assert log.token_totals().output_tokens == 112
    assert log.token_totals(session="main").output_tokens == 12
    assert log.token_totals(session="fork").output_tokens == 100
    assert [(each.session_id, each.tool_use_id) for each in log.tool_calls()] == [("main", "c1"), ("fork", "c2")]


def test_a_call_that_is_open_at_the_fork_gets_an_answer_on_each_side(log, main):
    log.fork("main", version=2, into="fork")
    assert [each.status for each in log.tool_calls(session="fork")] == ["unanswered"]
    log.append("fork", result("c1", "b.txt"))
    assert [(each.status, each.output) for each in log.tool_calls(session="fork")] == [("ok", "b.txt")]
    assert [(each.status, each.output) for each in log.tool_calls()] == [("ok", "a.txt")]


def test_a_fork_of_a_fork_shares_both_histories(log, main):
    log.append("main", SessionDetails(agent="mine", project="/app"))
    log.append(log.fork("main", into="one"), user("in one"), user("not shared"))
    log.append(log.fork("one", version=2, into="two"), user("in two"))
    assert texts(log.session("two").messages)[-3:] == ["One file.", "in one", "in two"]
    sql = "SELECT forked_from, agent, project, title, message_count FROM sessions WHERE session_id = 'two'"
    assert rows(log, sql) == [("one", "mine", "/app", "list", 6)]


def test_retracting_shared_history_leaves_the_parent_alone(log, main):
    last = log.session("main").events[-1].event_id
    log.append(log.fork("main", into="fork"), Retraction("pop", (last,)))
    assert (log.session("fork").status, len(log.session("fork").live)) == ("interrupted_turn", 3)
    assert (log.session("main").status, len(log.session("main").live)) == ("completed", 4)


@pytest.mark.parametrize(
    ("session", "options", "cause"),
    [
        ("main", {"version": 5}, "versions 1 to 4, not 5"),
        ("main", {"version": 0}, "versions 1 to 4, not 0"),
        ("main", {"into": "main"}, "already a session main"),
        ("nobody", {}, "no events"),
    ],
)
def test_an_impossible_fork_is_refused_and_writes_nothing(log, main, session, options, cause):
    with pytest.raises(BadInput, match=cause):
        log.fork(session, **options)
    assert log.position == 4


def grow_random_forks(log, rng):
    """Returns what each session's live branch must be, and the output tokens and calls that were really made."""
    states, made = {"s0": [[]]}, 0
    for number in range(1, 120):
        session = rng.choice(list(states))
        live, roll = states[session][-1], rng.random()
        if roll < 0.15 and len(states[session]) > 1:
            version = rng.randrange(1, len(states[session]))
            states[log.fork(session, version=version, into=f"s{number}")] = [[], states[session][version]]
            continue
        if roll < 0.25 and live:
            payload, live = Retraction("pop", (live[-1],)), live[:-1]
        elif roll < 0.3 and live:
            payload, live = Repeat((live[0],)), [*live[1:], live[0]]
        elif roll < 0.33:
            payload, live = Compaction(), []
        else:
            payload = rng.choice([user("hi"), call(f"c{number % 3}", output=1), result(f"c{number % 3}", "ok")])
            live, made = [*live, f"e{number}"], made + (payload.role == "assistant")
        log.append(session, payload, event_id=f"e{number}")
        states[session].append(live)
    return {session: versions[-1] for session, versions in states.items()}, made


@pytest.mark.parametrize("seed", range(5))
def test_a_random_tree_of_forks_counts_once_and_survives_rebuild_and_export(log, tmp_path, seed):
    expected, made = grow_random_forks(log, random.Random(seed))
    assert {session: [each.event.event_id for each in log.session(session).live] for session in expected} == expected
    assert log.token_totals().output_tokens == made
    assert sum(each.status != "orphan" for each in log.tool_calls()) == made
    before = projected(log)
    log.rebuild()
    assert projected(log) == before
    with EventLog(tmp_path / "copy.db") as copy:
        import_transcripts(copy, write(tmp_path / "export.jsonl", "".join(event_lines(log)).encode()))
        assert projected(copy) == before


def test_the_command_prints_the_new_id(log, main, cli):
    fork = cli("fork", "ma", "--version", 1).stdout.strip()
    assert [each["role"] for each in json.loads(cli("replay", fork, "--json").stdout)] == ["user"]
    assert cli("fork", "main", "--into", "retry").stdout == "retry\n"
    assert "already a session retry" in cli("fork", "main", "--into", "retry", code=1).stderr


def test_the_command_creates_no_log(cli, db_path):
    assert "no log" in cli("fork", "main", code=1).stderr
    assert not db_path.exists()
