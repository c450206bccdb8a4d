import json

import pytest

from eventlog import ConversationMessage, TextBlock, TokenUsage
from eventlog.model.payloads import ModelTotal, ReportedTotals
from tests.support import claude_answer, claude_prompt, jsonl, write

SONNET = "claude-sonnet-4-5"
TURN = (claude_prompt("u1", "Hello", version="2.1.400"), claude_answer("a1", "Hi", model=SONNET, version="2.1.400"))


@pytest.fixture
def transcript(home):
    return write(home / ".claude/projects/shop/s1.jsonl", *TURN)


def status(cli):
    return json.loads(cli("status", "--json").stdout)


def claude_files(cli):
    found = next(each for each in status(cli)["agents"] if each["agent"] == "Claude Code")
    return found["files"], found["not_imported"], found["unreadable"]


def test_it_counts_what_is_not_imported_and_creates_no_log(cli, db_path, transcript):
    assert claude_files(cli) == (1, 1, 0)
    assert "no log here yet" in cli("status").stdout
    assert not db_path.exists()

    assert "Note:" not in cli("import").stderr
    assert claude_files(cli) == (1, 0, 0)
    assert "Nothing needs your attention" in cli("status").stdout

    write(transcript, *TURN, claude_prompt("u2", "More"))
    write(transcript.with_name("other.jsonl"), {"what": "is this"})
    assert claude_files(cli) == (2, 1, 1)


def test_import_tells_of_an_unknown_kind_of_record_once(cli, transcript):
    harmless = {"type": "file-history-snapshot", "messageId": "u1"}
    novel = {"type": "telepathy", "sessionId": "s1"}
    write(transcript, *TURN, harmless, b"\n", novel)
    assert "Note: 1 kind of record not understood" in cli("import").stderr
    transcript.write_bytes(transcript.read_bytes() + jsonl(novel))
    assert "Note:" not in cli("import").stderr
    assert status(cli)["unknown_kinds"] == [
        {"agent": "claude-code", "version": "2.1.400", "kind": "telepathy", "records": 2}
    ]
    assert "telepathy" in cli("status").stdout


def test_it_names_unpriced_models_and_totals_that_differ(cli, log):
    def session(name, model, reported_tokens, reported_microdollars):
        total = ModelTotal(model, TokenUsage(reported_tokens, reported_microdollars=reported_microdollars))
        answer = ConversationMessage("assistant", [TextBlock("Hi")], TokenUsage(1000), model=model)
        log.append(name, answer, ReportedTotals([total]))
        return answer

    session("same", SONNET, 1000, 3000)
    session("more tokens", SONNET, 1500, 4500)
    session("dearer", SONNET, 1000, 6000)
    session("unpriced", "unheard-of", 1000, 70)
    log.append("went on", session("went on", SONNET, 1000, 3000))
    found = status(cli)
    assert [each["session_id"] for each in found["different_totals"]] == ["dearer", "more tokens"]
    assert found["unpriced_models"] == [{"model": "unheard-of", "total_tokens": 1000, "reported_microdollars": 70}]
    assert (found["events"], found["reparse_due"]) == (log.position, False)
    assert "differs in 2 sessions" in cli("status").stdout
    assert "$0.0001 of the cost is as reported by the agent" in cli("tokens").stderr


@pytest.mark.long
def test_the_samples_have_nothing_that_is_not_understood(cli, samples):
    cli("import", samples)
    assert status(cli)["unknown_kinds"] == []
