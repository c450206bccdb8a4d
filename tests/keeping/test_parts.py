"""A session that reaches a log in parts, or by several ways, reads as it does after one plain import."""

import json
from datetime import UTC, datetime
from itertools import permutations

import pytest

from eventlog import ConversationMessage, EventLog, import_transcripts, redact, reparse, verify
from eventlog.adapters.mirror import Address, Mirror
from eventlog.model.payloads import Compaction
from tests.audit.support import everything_in
from tests.fuzz.stateful.evidence import reports
from tests.keeping.support import SESSION
from tests.support import claude_answer, claude_call, claude_prompt, claude_result, live_texts, rows, texts, write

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


def conversation():
    """A line a minute. The cuts fall between a call and its result, and between a rewind and what it takes back."""
    lines = [
        claude_prompt("u0", "list the files"),
        claude_call("u1", "toolu_1"),
        claude_result("u2", "toolu_1", "a.py"),
        claude_answer("u3", "there is one"),
        claude_prompt("u4", "delete it"),
        claude_answer("u5", "are you sure"),
        claude_prompt("u6", "rename it"),
        claude_answer("u7", "done"),
    ]
    parents = [None, "u0", "u1", "u2", "u3", "u4", "u3", "u6"]
    return [
        line | {"sessionId": SESSION, "timestamp": time_of(number), "parentUuid": parent}
        for number, (line, parent) in enumerate(zip(lines, parents, strict=True))
    ]


def imported(log, folder):
    import_transcripts(log, write(folder / f"{SESSION}.jsonl", *conversation()))


def appended(log, folder):
    with EventLog(folder / "scratch.db") as scratch:
        imported(scratch, folder)
        for event in (event for event in scratch.read() if event.type == "message"):
            log.append(SESSION, event.payload, occurred_at=datetime.fromisoformat(event.occurred_at))


def assert_reads_alike(log, other):
    for _ in range(2):
        assert reports(log.path) == reports(other.path)
        assert live_texts(log, SESSION) == live_texts(other, SESSION)
        assert reparse(log).events == 0
    assert verify(log).ok


@pytest.mark.parametrize("fill", [imported, appended])
@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_periods_give_the_reports_of_the_whole_in_any_order(log, other, cli, tmp_path, fill, order):
    fill(other, tmp_path)
    periods = [("--until", time_of(2)), ("--since", time_of(2), "--until", time_of(6)), ("--since", time_of(6))]
    parts = [cli("export", *periods[index], db=other.path).stdout for index in order]
    for part in parts:
        cli("import", "-", stdin=part)
    position = log.position
    for part in parts:
        cli("import", "-", stdin=part)
    assert log.position == position
    assert_reads_alike(log, other)
    import_transcripts(log, other.path)
    assert_reads_alike(log, other)


@pytest.mark.parametrize("days", [(1, 2, 3), (3, 1, 2)])
@pytest.mark.parametrize("has_a_namesake", [False, True])
def test_daily_exports_of_a_session_with_a_plain_name_stay_one_session(log, other, cli, days, has_a_namesake):
    for day in sorted(days):
        other.append(
            "support", ConversationMessage.user_text(f"day {day}"), occurred_at=datetime(2026, 5, day, 9, tzinfo=UTC)
        )
    if has_a_namesake:
        log.append("support", ConversationMessage.user_text("unrelated"))
    for day in days:
        period = ("--since", f"2026-05-0{day}T00:00:00Z", "--until", f"2026-05-0{day + 1}T00:00:00Z")
        cli("import", "-", stdin=cli("export", *period, db=other.path).stdout)
    found = [texts(log.session(session.session_id).messages) for session in log.sessions()]
    assert sorted(found) == [["day 1", "day 2", "day 3"], *[["unrelated"]] * has_a_namesake]


def test_periods_keep_the_lines_that_have_no_time(log, other, cli, tmp_path):
    mode = {"type": "permission-mode", "permissionMode": "plan", "sessionId": SESSION}
    title = {"type": "ai-title", "aiTitle": "Renaming a file", "sessionId": SESSION}
    import_transcripts(other, write(tmp_path / f"{SESSION}.jsonl", mode, *conversation(), title))
    parts = [cli("export", period, MIDDLE, db=other.path).stdout for period in ("--since", "--until")]
    assert ["Renaming a file" in part for part in parts] == [True, False]
    for part in parts:
        cli("import", "-", stdin=part)
    assert rows(log, "SELECT DISTINCT permission_mode FROM turns") == [("plan",)]
    assert_reads_alike(log, other)


@pytest.mark.parametrize("order", [(1, 0, 2), (2, 1, 0)])
def test_periods_of_a_compacted_session_keep_the_compaction_in_its_place(log, other, cli, order):
    for number in range(3):
        payloads = [*[Compaction()] * (number == 1), ConversationMessage.user_text(WORDS[number])]
        other.append(SESSION, *payloads, occurred_at=datetime.fromisoformat(time_of(number)))
    for number in order:
        part = cli("export", "--since", time_of(number), "--until", time_of(number + 1), db=other.path).stdout
        assert "(1 message)" in cli("import", "-", stdin=part).stdout  # What is only moved is not counted.
    assert live_texts(log, SESSION) == WORDS[1:3]
    assert_reads_alike(log, other)


def test_periods_that_another_log_passes_on_as_they_come_are_put_in_order(log, other, cli, tmp_path):
    for number in range(3):
        other.append(
            "s1", ConversationMessage.user_text(WORDS[number]), occurred_at=datetime.fromisoformat(time_of(number))
        )
    for number in (1, 2, 0):  # The first is all that the relay has, so it makes this log an exact copy of that.
        export = ("export", "--since", time_of(number), "--until", time_of(number + 1))
        cli("import", "-", stdin=cli(*export, db=other.path).stdout, db=tmp_path / "relay.db")
        cli("import", "-", stdin=cli(*export, db=tmp_path / "relay.db").stdout)
    assert texts(log.session("s1").messages) == WORDS[:3]


def test_a_copy_of_a_log_keeps_its_own_session_apart_from_a_later_namesake(log, other, cli):
    def say(each, session_id, number):
        moment = datetime.fromisoformat(time_of(number))
        each.append(session_id, ConversationMessage.user_text(WORDS[number]), occurred_at=moment)

    say(other, "old", 0)
    cli("import", "-", stdin=cli("export", db=other.path).stdout)
    for each, number in ((other, 1), (log, 2), (other, 3)):
        say(each, "chat", number)
    cli("import", "-", stdin=cli("export", "--since", time_of(3), db=other.path).stdout)
    assert live_texts(log, "chat") == [WORDS[2]]


def test_a_transcript_orders_a_mirror_that_was_given_its_start_last(log, other, tmp_path):
    for lines in (conversation()[4:], conversation()):
        Mirror(log).append(Address("app", SESSION), lines)
    for each in (log, other):
        imported(each, tmp_path)
    assert_reads_alike(log, other)


@pytest.mark.parametrize("pushed_first", [slice(2, 8), slice(4, 6)])
def test_a_transcript_gives_the_start_of_a_session_that_was_mirrored_from_its_middle(
    log, other, tmp_path, pushed_first
):
    mirror, address = Mirror(log), Address("app", SESSION)
    mirror.append(address, conversation()[pushed_first])
    for each in (log, other):
        imported(each, tmp_path)
    mirror.append(address, conversation()[pushed_first.stop :])
    assert_reads_alike(log, other)
    assert mirror.entries(address) == conversation()[pushed_first.start :]


def test_a_session_is_mirrored_after_an_export_of_its_end(log, other, cli):
    Mirror(other).append(address := Address("app", SESSION), conversation())
    cli("import", "-", stdin=cli("export", "--since", time_of(2), db=other.path).stdout)
    Mirror(log).append(address, conversation())
    assert_reads_alike(log, other)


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
