"""A session that reaches a log in parts, or by several ways, reads as it does after one plain import."""

import json

import pytest

from eventlog import ConversationMessage, EventLog, import_transcripts, redact, verify
from tests.audit.support import everything_in
from tests.keeping.support import SESSION
from tests.support import claude_prompt, live_texts, rows, texts, write

WORDS = ["alpha", "bravo", "charlie", "delta", "echo", "foxtrot"]
MIDDLE = "2026-05-01T08:03:00Z"


def time_of(number):
    return f"2026-05-01T08:0{number}:00.000Z"


def transcript(folder, words=WORDS):
    lines = (claude_prompt(f"u{n}", word, session=SESSION, timestamp=time_of(n)) for n, word in enumerate(words))
    return write(folder / f"{SESSION}.jsonl", *lines)


def document(folder, words=WORDS):
    messages = [
        {"id": f"m{n}", "timestamp": time_of(n), "type": "user", "content": word} for n, word in enumerate(words)
    ]
    chat = {"sessionId": SESSION, "projectHash": "ab12", "startTime": time_of(0), "messages": messages}
    return write(folder / "session-1.json", json.dumps(chat).encode())


@pytest.fixture
def other(tmp_path):
    with EventLog(tmp_path / "other.db") as other:
        yield other


def salvaged_without(word, log, cli, folder):
    log.close()
    log.path.write_bytes(log.path.read_bytes().replace(f'"text":"{word}'.encode(), f'"text":"{word.upper()}'.encode()))
    cli("backup", saved := folder / "saved.db", "--salvage", db=log.path, code=1)
    return saved


@pytest.mark.parametrize("file", [transcript, document])
@pytest.mark.parametrize("periods", [("--until", "--since"), ("--since", "--until")])
def test_exports_of_two_periods_add_up(log, other, cli, tmp_path, file, periods):
    import_transcripts(other, file(tmp_path))
    for period in periods:
        cli("import", "-", stdin=cli("export", period, MIDDLE, db=other.path).stdout)
    assert live_texts(log, SESSION) == WORDS
    assert len(log.session(SESSION).messages) == len(WORDS)


@pytest.mark.parametrize("last", [4, 6])
def test_a_document_that_two_logs_saw_at_different_lengths(log, other, tmp_path, last):
    for each, length in ((other, 2), (log, 4), (other, last)):
        import_transcripts(each, document(tmp_path, WORDS[:length]))
    import_transcripts(log, other.path)
    assert live_texts(log, SESSION) == WORDS[:last]
    assert import_transcripts(log, other.path).events == 0


def test_the_order_in_which_another_log_merged_is_no_gap(log, other):
    def say(each, text):
        each.append("s1", ConversationMessage.user_text(text))

    say(log, "both")
    import_transcripts(other, log.path)
    say(log, "ours")
    say(other, "theirs")
    import_transcripts(other, log.path)
    import_transcripts(log, other.path)
    assert live_texts(log, "s1") == ["both", "ours", "theirs"]


def test_the_export_of_a_salvaged_session_says_what_it_lost(log, other, cli, tmp_path):
    import_transcripts(other, path := transcript(tmp_path))
    saved = salvaged_without("alpha", other, cli, tmp_path)  # The rest of its line was saved.
    cli("import", "-", stdin=cli("export", "--session", SESSION, db=saved).stdout)
    import_transcripts(log, path)
    assert texts(log.session(SESSION).messages) == WORDS


def test_a_salvaged_file_with_a_redacted_text_is_made_whole_in_order(other, cli, tmp_path):
    import_transcripts(other, transcript(tmp_path, WORDS[:4]))
    with EventLog(salvaged_without("bravo", other, cli, tmp_path)) as log:
        redact(log, text="harli")
        import_transcripts(log, transcript(tmp_path))
        expected = [word.replace("harli", "[REDACTED]") for word in WORDS]
        assert live_texts(log, SESSION) == expected
        assert [prompt for (prompt,) in rows(log, "SELECT prompt FROM turns ORDER BY position")] == expected
        assert b"harli" not in everything_in(log)
        assert verify(log).ok
