import json
import sqlite3
from contextlib import closing
from unittest.mock import patch

import pytest

from eventlog import BadInput, ConversationMessage, EventLog, checkpoint, import_transcripts, prune, redact, verify
from eventlog.audit import erasure
from eventlog.model.payloads import MASK, ApiError, RequestSettings
from projections import Projection, projection
from tests.audit.support import SECRET, STRUCTURE, everything_in, files_of, fill, tamper, transcript
from tests.support import claude_call, claude_prompt, claude_result, projected, rows, stored_bytes, texts, write


def positions(report):
    return [each.position for each in report.masked]


@pytest.mark.parametrize("secret", [SECRET, 'pa"ss\\wörd/😀\nsecondline'])
def test_no_byte_of_the_secret_remains_and_all_else_is_as_it_was(log, tmp_path, secret):
    source = fill(log, tmp_path, secret)
    log.append("s2", RequestSettings("api", {"system": secret}), ApiError(text=secret, native={"body": [secret]}))
    log.append("s2", ConversationMessage.user_text(f"\0{secret}" + " padding" * 2000 + secret))
    log.catch_up()
    structure, before, tail = projected(log, STRUCTURE), checkpoint(log), secret[-10:].encode()
    assert tail in files_of(log.path)

    report = redact(log, text=secret, reason="leaked")

    assert (report.ok, positions(report)) == (True, [2, 3, 4, 5, 9, 10, 11])
    assert tail not in everything_in(log)
    assert projected(log, STRUCTURE) == structure
    assert log.session("s1").title == f"deploy with {MASK} please"
    assert json.loads(log.tool_calls()[0].input) == {"command": f"login {MASK}"}
    assert stored_bytes(log) == write(tmp_path / "expected", *transcript(MASK)).read_bytes()
    assert log.lag() == {}
    assert [hit.position for hit in log.search("lighthouse")] == [6]
    assert verify(log, checkpoint=before).problems == ()
    assert import_transcripts(log, source).events == 0
    assert tail not in everything_in(log)


def test_a_file_that_grows_after_a_redaction_adds_only_what_is_new(filled, source):
    redact(filled, text=SECRET)
    write(source, *transcript(), claude_prompt("u9", "and now?", second=9))
    assert import_transcripts(filled, source).messages == 1
    assert SECRET.encode() not in everything_in(filled)


def test_a_rewritten_file_does_not_bring_the_secret_back(filled, source):
    redact(filled, text=SECRET)
    write(source, *transcript()[:-1], claude_prompt("u9", "another ending", second=9))
    assert import_transcripts(filled, source).rewritten == 1
    assert SECRET.encode() not in everything_in(filled)
    assert verify(filled).ok


def test_verify_lists_redactions_and_tells_those_after_the_checkpoint(filled):
    redact(filled, text=SECRET, reason="leaked")
    between = checkpoint(filled)
    redact(filled, positions=[3, 7])
    result = verify(filled, checkpoint=between, allow_erased=True)
    assert result.ok
    listed = [(each.position, each.reason, each.positions, each.is_proved) for each in result.redactions]
    assert listed == [(9, "leaked", (2, 3, 4, 5), True), (10, None, (2, 3, 7), False)]
    assert "unproved, in 3 of the events" in result.unproved[-1]


def test_a_preview_changes_nothing_and_a_repeat_adds_nothing(filled):
    before = list(filled.store.read_stored())
    preview = redact(filled, text=SECRET, preview=True)
    assert list(filled.store.read_stored()) == before
    assert redact(filled, text=SECRET) == preview
    assert filled.store.at(3).salt != before[2].salt
    assert redact(filled, text=SECRET).masked == ()
    assert filled.position == 9


def test_a_session_loses_its_content_and_keeps_its_structure(filled, source, tmp_path):
    structure = projected(filled, STRUCTURE)
    assert redact(filled, session="s1").ok
    assert [word for word in (SECRET, "deploy", "lighthouse", "login") if word.encode() in everything_in(filled)] == []
    assert projected(filled, STRUCTURE) == structure
    assert [(call.name, call.input, call.output) for call in filled.tool_calls()] == [("Bash", MASK, MASK)]
    assert texts(filled.session("s2").messages) == ["about penguins", "they swim"]
    assert verify(filled).ok
    assert import_transcripts(filled, source).events == 0
    with EventLog(tmp_path / "again.db") as again:  # What restore would give is still a transcript.
        import_transcripts(again, write(tmp_path / "restored" / "s1.jsonl", stored_bytes(filled)))
        assert again.token_totals().total_tokens == filled.token_totals().total_tokens == 30
        assert [call.status for call in again.tool_calls()] == ["ok"]


def test_a_position_takes_its_source_record_with_it_though_another_event_carries_it(filled):
    assert positions(redact(filled, positions=[3])) == [2, 3]
    assert b"please" not in everything_in(filled)
    assert filled.sessions()[0].project == "/app"
    assert texts(filled.session("s1").messages)[-1] == "deployed the lighthouse"


def test_a_tool_result_takes_its_spilled_output_with_it(log, tmp_path):
    preview = "<persisted-output>\nOutput too large. Full output saved to: /x/tool-results/t1.txt\nPreview"
    write(tmp_path / "in" / "s1.jsonl", claude_call("a1", "t1"), claude_result("u1", "t1", preview))
    write(tmp_path / "in" / "s1" / "tool-results" / "t1.txt", json.dumps({"id": SECRET}).encode())
    import_transcripts(log, tmp_path / "in")
    assert SECRET in log.tool_calls()[0].output
    redact(log, positions=[log.tool_calls()[0].result_position])
    assert SECRET.encode() not in everything_in(log)


def test_a_session_takes_the_title_that_another_file_gave_it(filled, tmp_path):
    summary = {"type": "summary", "summary": "Walrus rollout", "leafUuid": "s1-a2"}
    import_transcripts(filled, write(tmp_path / "s3.jsonl", summary, claude_prompt("x1", "hi", session="s3")))
    assert filled.session("s1").title == "Walrus rollout"
    redact(filled, session="s1")
    assert b"Walrus" not in everything_in(filled)


@pytest.mark.parametrize("remove", [redact, prune])
@pytest.mark.parametrize("session", ["s1", "s3", "s4"])
def test_removing_a_title_that_names_a_message_refolds_nothing_else(filled, tmp_path, remove, session):
    for name, text in (("s3", "Zebra rollout"), ("s4", "Yak shaving")):
        summary = {"type": "summary", "summary": text, "leafUuid": "s1-a2"}
        import_transcripts(filled, write(tmp_path / f"{name}.jsonl", summary, claude_prompt(name, "hi", session=name)))
    with patch.object(projection, "reset", side_effect=AssertionError):
        remove(filled, session=session)
    assert verify(filled).ok
    assert session != "s1" or filled.session("s1").title == ("(pruned)" if remove is prune else MASK)


def test_a_secret_that_only_a_source_record_holds_is_masked(log, tmp_path):
    lines = claude_prompt("u1", "hi", env=SECRET), b'{"broken": "%s\n' % SECRET.encode()
    import_transcripts(log, write(tmp_path / f"{SECRET}.jsonl", *lines))
    assert redact(log, text=SECRET).ok
    assert SECRET.encode() not in everything_in(log)


@pytest.mark.parametrize("text", ["assistant", "input_tokens", "msg_s1-a1", "claude-x", "2026-04-02", "tool_use"])
def test_a_match_in_the_structure_is_reported_and_left(filled, text):
    before = projected(filled), stored_bytes(filled)
    report = redact(filled, text=text)
    assert (report.ok, report.masked) == (False, ())
    assert (4, "s1") in [(each.position, each.session_id) for each in report.remaining]
    assert (projected(filled), stored_bytes(filled)) == before


def test_an_open_reader_is_reported_and_a_second_run_finishes(filled, monkeypatch):
    monkeypatch.setattr(erasure, "READER_WAIT_S", 0)
    with closing(sqlite3.connect(filled.path, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM events").fetchall()
        report = redact(filled, text=SECRET)
        assert not report
        assert "reading the log" in report.remaining[0].text
        assert SECRET.encode() in files_of(filled.path)
        reader.execute("COMMIT")
        assert redact(filled, text=SECRET).ok
        assert SECRET.encode() not in everything_in(filled)


def test_copies_that_other_programs_made_are_erased_or_reported(filled):
    copy = "AS SELECT data FROM events"
    tamper(
        filled.path, f"PRAGMA secure_delete = OFF; CREATE TABLE gone {copy}; CREATE TABLE mine {copy}; DROP TABLE gone"
    )
    assert [each.text for each in redact(filled, text=SECRET).remaining] == [
        "the table mine holds the text, and is not eventlog's to change"
    ]
    tamper(filled.path, "PRAGMA secure_delete = OFF; DROP TABLE mine")
    assert redact(filled, text=SECRET).ok
    assert SECRET.encode() not in everything_in(filled)


def test_a_projection_whose_code_is_absent_is_emptied_and_comes_back(db_path, tmp_path):
    def fold(db, events):
        for table in ("copies", "words"):
            db.executemany(f"INSERT INTO {table} VALUES (?)", [(event.data,) for event in events])

    mine = Projection("mine", 1, "CREATE TABLE copies (data); CREATE VIRTUAL TABLE words USING fts5(data);", fold)
    with EventLog(db_path, projections=[mine]) as log:
        fill(log, tmp_path)
    with EventLog(db_path) as log:
        assert redact(log, text=SECRET).ok
        assert SECRET.encode() not in everything_in(log)
        assert rows(log, "SELECT * FROM copies") == []
    with EventLog(db_path, projections=[mine]) as log:
        assert rows(log, "SELECT count(*) FROM copies") == [(9,)]
        assert verify(log).problems == ()


def test_a_damaged_event_is_not_made_lawful_by_masking_it(filled):
    tamper(filled.path, "UPDATE events SET data = replace(data, 'about', 'forged') WHERE position = 7")
    assert "damaged" in redact(filled, text="penguins").remaining[0].text
    assert not verify(filled).ok


def test_many_targets_are_split_over_several_events(filled, monkeypatch):
    monkeypatch.setattr("eventlog.store.rows.TARGETS_PER_EVENT_MAX", 3)
    redact(filled, text=SECRET)
    result = verify(filled)
    assert (result.ok, [each.positions for each in result.redactions]) == (True, [(2, 3, 4), (5,)])


@pytest.mark.parametrize(
    "request_",
    [
        {},
        {"text": SECRET, "session": "s1"},
        {"text": ""},
        {"text": SECRET, "reason": f"leaked {SECRET}"},
        {"positions": [3, 99]},
        {"positions": [2**70]},
        {"positions": [9]},
        {"session": "nobody"},
        {"session": "$redactions"},
    ],
)
def test_a_bad_request_changes_nothing(filled, request_):
    redact(filled, positions=[8])
    before = list(filled.store.read_stored())
    with pytest.raises(BadInput):
        redact(filled, **request_)
    assert list(filled.store.read_stored()) == before


def test_redacting_all_of_the_samples_keeps_every_total(log, samples, request):
    names = ("claw", "gemini", "atif", *(("codex", "claude-code") if request.config.getoption("--long") else ()))
    inputs = [samples / name for name in names]
    import_transcripts(log, *inputs)
    structure = projected(log, STRUCTURE)
    redact(log, positions=range(1, log.position + 1))
    assert projected(log, STRUCTURE) == structure
    assert verify(log).problems == ()
    assert len([event.payload for event in log.read()]) == log.position
    assert import_transcripts(log, *inputs).messages == 0
