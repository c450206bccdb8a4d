"""What holds for an import in any format."""

import io
import json
import shutil
import subprocess
import sys
from codecs import BOM_UTF8

import pytest
import zstandard

from eventlog import EventLog, import_transcripts, redact
from eventlog.ingest import files, importer
from eventlog.ingest import write as writing
from eventlog.ingest.importer import Importer
from eventlog.model.jsontext import NESTING_MAX, RECORD_BYTES_MAX
from tests.support import (
    claude_answer,
    claude_call,
    claude_prompt,
    claude_result,
    jsonl,
    live_texts,
    message,
    projected,
    rows,
    stored_bytes,
    texts,
    write,
)

ONE, TWO, THREE = claude_prompt("u1", "one"), claude_answer("a1", "two"), claude_prompt("u2", "three")


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in" / "s1.jsonl"


def said(log, session="s1"):
    return texts(log.session(session).messages)


def notices(summary):
    return [(notice.line, notice.text) for notice in summary.notices]


def test_an_unchanged_moved_copied_or_shortened_file_adds_nothing(log, source, tmp_path):
    import_transcripts(log, write(source, ONE, TWO))
    copies = [write(tmp_path / "moved" / "s1.jsonl", ONE, TWO), write(tmp_path / "copy.txt", ONE, TWO)]
    packed = write(tmp_path / "s1.jsonl.zst", zstandard.compress(source.read_bytes()))
    summary = import_transcripts(log, source, *copies, packed, write(tmp_path / "old" / "s1.jsonl", ONE))
    assert (summary.events, summary.unchanged, summary.notices) == (0, 5, [])


def test_a_file_that_looks_as_it_did_is_not_opened(log, source, monkeypatch):
    monkeypatch.setattr("eventlog.store.seen._SETTLED_AFTER_NS", 0)
    import_transcripts(log, write(source, ONE).parent)
    with monkeypatch.context() as patch:
        patch.delattr(files.SourceFile, "open")
        assert import_transcripts(log, source.parent).unchanged == 1
    assert import_transcripts(log, write(source, ONE, TWO).parent).messages == 1


@pytest.mark.parametrize("is_one_importer", [False, True])
def test_a_file_may_grow_by_any_number_of_bytes(log, source, tmp_path, is_one_importer):
    whole = jsonl(ONE) + b"\r\n" + jsonl(TWO, THREE)
    watcher = Importer(log)
    for end in [*range(0, len(whole), 37), len(jsonl(ONE)) - 1, len(whole) - 1, len(whole)]:
        if not source.exists() or end >= source.stat().st_size:
            (watcher if is_one_importer else Importer(log)).import_paths([write(source, whole[:end])])
    assert (said(log), stored_bytes(log)) == (["one", "two", "three"], whole)
    assert rows(log, "SELECT type FROM events WHERE type IN ('damaged', 'repeat', 'retraction')") == []


def test_a_last_line_is_left_until_it_is_complete(log, source):
    summary = import_transcripts(log, write(source, ONE, jsonl(TWO)[:-9]))
    assert (said(log), notices(summary)) == (["one"], [(2, "still being written; left for the next import")])
    import_transcripts(log, write(source, ONE, jsonl(TWO)[:-1]))
    assert said(log) == ["one", "two"]
    assert import_transcripts(log, write(source, ONE, TWO, THREE)).rewritten == 0
    assert (said(log), stored_bytes(log)) == (["one", "two", "three"], source.read_bytes())


def test_an_interrupted_import_resumes(log, source, monkeypatch):
    def interrupt(done, total):
        raise KeyboardInterrupt

    monkeypatch.setattr(writing, "BATCH_EVENTS_MAX", 5)
    write(source, *[claude_prompt(f"u{n}", str(n)) for n in range(20)])
    with pytest.raises(KeyboardInterrupt):
        import_transcripts(log, source, on_progress=interrupt)
    assert 0 < len(said(log)) < 20
    import_transcripts(log, source)
    assert (said(log), stored_bytes(log)) == ([str(n) for n in range(20)], source.read_bytes())


def test_a_rewritten_source_keeps_both_and_says_so(log, source):
    watcher = Importer(log)
    watcher.import_paths([write(source, ONE, TWO, THREE)])
    before = list(log.read())
    watcher.import_paths([write(source, claude_prompt("u1", "uno"), TWO, THREE)])
    assert "the log keeps both" in watcher.tally.summary.notices[0].text
    assert list(log.read())[: len(before)] == before
    assert (said(log), live_texts(log, "s1")) == (["one", "two", "three", "uno"], ["uno", "two", "three"])
    assert import_transcripts(log, source).events == 0

    import_transcripts(log, write(source, claude_prompt("u1", "uno"), TWO, THREE, claude_answer("a2", "four")))
    assert (live_texts(log, "s1"), log.token_totals().output_tokens) == (["uno", "two", "three", "four"], 10)
    assert import_transcripts(log, write(source, ONE, TWO, THREE)).rewritten == 1
    assert (len(said(log)), live_texts(log, "s1")) == (5, ["one", "two", "three"])


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_file_that_is_rewritten_many_times_stands_as_it_was_last_seen(log, source, has_ids):
    def line(number):
        if has_ids:
            return claude_answer(f"a{number}", f"try {number}", second=number + 2)
        return message("assistant", f"try {number}", 5)

    prompt = ONE if has_ids else message("user", "one")
    for number in range(30):
        import_transcripts(log, write(source, prompt, line(number)))
        assert live_texts(log, log.sessions()[0].session_id) == ["one", f"try {number}"]
    counted = log.token_totals().output_tokens

    # What was taken back long ago is still known when it returns, and what stood from the start can still go.
    import_transcripts(log, write(source, line(0), line(29)))
    assert live_texts(log, log.sessions()[0].session_id) == ["try 0", "try 29"]
    assert (len(said(log)), log.token_totals().output_tokens) == (31, counted)


def test_a_file_that_goes_back_to_an_earlier_state_and_grows_from_there_is_rewritten(log, source):
    edited, more = claude_answer("a9", "edited", second=9), claude_prompt("u9", "more", second=10)
    for lines in ([ONE, TWO], [ONE, edited], [ONE, TWO, more]):
        import_transcripts(log, write(source, *lines))
    assert (live_texts(log, "s1"), log.token_totals().output_tokens) == (["one", "two", "more"], 10)


def test_a_rewrite_takes_back_a_message_however_many_older_copies_came_in_between(log):
    copies = ([ONE | {"note": number}] for number in range(12))
    for lines in ([ONE, TWO], *copies, [ONE, claude_answer("a9", "other", second=9)]):
        import_transcripts(log, io.BytesIO(jsonl(*lines)), session="s1")
    assert live_texts(log, "s1") == ["one", "other"]


def test_messages_without_ids_are_counted_once_when_an_old_order_returns(log, source):
    big = message("assistant", "big", 1000)
    order = [message("user", "intro"), message("assistant", "hello", 10), message("user", "again"), big]
    others = ([message("user", f"other {n}"), message("assistant", f"try {n}", 20 + n)] for n in range(10))
    for lines in ([message("user", "first"), big], order, *others, order):
        import_transcripts(log, write(source, *lines))
    assert log.token_totals().output_tokens == 1010 + sum(range(20, 30))


def test_a_copy_that_was_last_seen_many_rewrites_ago_is_still_the_same_source(log, tmp_path):
    start, one, other = [message("user", "q"), message("assistant", "a", 1)], tmp_path / "a", tmp_path / "b"
    for folder in (one, other):
        import_transcripts(log, write(folder / "s1.jsonl", *start))
    for number in range(12):
        import_transcripts(log, write(one / "s1.jsonl", start[0], message("assistant", f"try {number}", 1)))
    import_transcripts(log, write(other / "s1.jsonl", *start, message("user", "more")))
    assert live_texts(log, "s1") == ["q", "a", "more"]


def test_an_edited_answer_without_ids_is_counted_once(log, source):
    import_transcripts(log, write(source, message("user", "?"), message("assistant", "long answer", 7)))
    import_transcripts(log, write(source, message("user", "?"), message("assistant", "long…", 7)))
    assert (said(log), log.token_totals().output_tokens) == (["?", "long answer", "long…"], 7)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"\0" * 100, "not valid JSON"),
        (b'{"type":"user","message":' + jsonl(THREE["message"]).strip(), "not valid JSON"),
        (b"[1, 2]", "not a JSON object"),
        (b'{"type":"user","message":{"content":7}}', "content must be"),
        (b'{"n":' + b"9" * 5000 + b"}", "too long"),
        (b'{"a":' * NESTING_MAX + b"{}" + b"}" * NESTING_MAX, "deeper than the limit"),
        (b"[" * 100_000, "deeper than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("place", [0, 1])
def test_a_broken_line_is_kept_and_reported_and_the_rest_imported(log, source, line, cause, place):
    lines = [ONE, TWO]
    lines.insert(place, line + b"\n")
    summary = import_transcripts(log, write(source, *lines))
    ((number, text),) = notices(summary)
    assert (number, cause in text, summary.damaged, summary.failed) == (place + 1, True, 1, 0)
    assert (said(log), stored_bytes(log)) == (["one", "two"], source.read_bytes())


@pytest.mark.parametrize(
    "before", [b"", b"\0\0", jsonl(ONE)[:9], jsonl(ONE)[:20], b'{"text":"a \\"{', b'{"a":[{"b":1},']
)
def test_whole_records_on_a_spliced_line_are_read(log, source, before):
    awkward = claude_prompt("u2", 'a "}" and a \\')
    summary = import_transcripts(log, write(source, ONE, before + jsonl(TWO).strip() + jsonl(awkward)))
    assert (said(log), log.token_totals().output_tokens) == (["one", "two", 'a "}" and a \\'], 5)
    assert (summary.damaged, stored_bytes(log)) == (bool(before.strip(b"\0")), source.read_bytes())


def test_a_record_past_the_size_limit_is_kept_but_not_parsed(log, source):
    big = claude_result("r1", "c1", "x" * 6 * 2**20)
    summary = import_transcripts(log, write(source, big, b'{"a":"' + b"x" * RECORD_BYTES_MAX + b'"}\n', TWO))
    assert notices(summary)[0] == (2, "larger than the limit of 64 MiB; kept as a damaged record")
    assert (len(said(log)), stored_bytes(log)) == (2, source.read_bytes())


@pytest.mark.parametrize(
    ("spelling", "shown"),
    [
        (rb"\ud83d", "\ufffd"),
        (rb"\u0000", "\ufffd"),
        (b"\0", "\ufffd"),
        (b"\xff", "\ufffd"),
        (b"\xe2\x80\xa8", "\u2028"),
    ],
)
def test_awkward_bytes_cost_no_text_and_no_tokens(log, source, spelling, shown):
    lines = jsonl(claude_call("a1", "c1", arguments={"q": "a@b"}), claude_result("r1", "c1", "a@b"), THREE)
    summary = import_transcripts(log, write(source, lines.replace(b"@", spelling).replace(b"three", spelling)))
    assert (summary.damaged, stored_bytes(log), log.token_totals().output_tokens) == (0, source.read_bytes(), 5)
    assert (log.tool_calls()[0].output, log.session("s1").title or shown) == (f"a{shown}b", shown)
    assert len(projected(log)["messages"]) == 3


@pytest.mark.parametrize(
    "resave",
    [
        lambda raw: BOM_UTF8 + raw,
        lambda raw: raw.replace(b"\n", b"\r\n"),
        lambda raw: BOM_UTF8 + b"\n" + raw.replace(b"\n", b"\n \n\n") + b"\n",
        lambda raw: raw.replace(b'"usage": {', b'"usage": {"cache_read_input_tokens": null, '),
        lambda raw: raw.replace(b"T09:00:00.000Z", b" 11:00:00+02:00"),
    ],
    ids=["BOM", "CRLF", "blank lines", "null counters", "another time spelling"],
)
@pytest.mark.parametrize(
    "clean",
    [
        jsonl(ONE, TWO),
        jsonl(message("user", "?"), message("assistant", "!", 3)),
        json.dumps({"version": 1, "messages": [message("assistant", "!", 3)]}, indent=0).encode().replace(b"{\n", b"{"),
    ],
    ids=["Claude Code", "plain", "claw"],
)
def test_a_file_as_people_save_it_gives_the_clean_result(log, source, tmp_path, clean, resave):
    with EventLog(tmp_path / "clean.db") as reference:
        import_transcripts(reference, write(source, clean))
        assert import_transcripts(log, write(source, resave(clean))).notices == []
        assert (projected(log), stored_bytes(log)) == (projected(reference), source.read_bytes())
        assert log.token_totals().output_tokens > 0


def test_an_unreadable_time_is_unknown_and_reported(log, source):
    summary = import_transcripts(log, write(source, TWO | {"timestamp": "01/02/2026"}))
    assert notices(summary) == [(1, "the time '01/02/2026' is not ISO 8601, and is taken as unknown")]
    assert rows(log, "SELECT occurred_at, output_tokens FROM responses") == [(None, 5)]


@pytest.mark.parametrize("content", [b"# Notes\n", b'{"name": "x"}\n', b"\x89PNG\0", b'{"version": 1, "messages": [\n'])
def test_a_file_of_no_known_format_is_named_and_skipped(log, source, content):
    other = write(source.with_name("other.json"), content)
    summary = import_transcripts(log, write(source, ONE).parent)
    assert (summary.skipped, summary.failed, summary.notices[0].file, said(log)) == (1, 0, str(other), ["one"])
    assert import_transcripts(log, other).failed == 1


def test_the_log_is_not_imported_from_its_own_folder(log):
    summary = import_transcripts(log, write(log.path.with_name("s1.jsonl"), ONE).parent)
    assert (summary.files, summary.notices) == (1, [])


def test_a_stream_needs_a_session_unless_it_names_one(log):
    plain = jsonl(message("user", "?"))
    assert "--session" in import_transcripts(log, io.BytesIO(plain)).notices[0].text
    import_transcripts(log, io.BytesIO(jsonl(ONE)))
    import_transcripts(log, io.BytesIO(plain), session="a/b")
    summary = import_transcripts(log, io.BytesIO(plain + jsonl(message("user", "?")) + b'{"ro'), session="a/b")
    assert (said(log), said(log, "a/b"), summary.damaged) == (["one"], ["?", "?"], 1)


def test_two_processes_importing_one_file_store_it_once(db_path, source):
    write(source, *[claude_answer(f"a{n}", "x") for n in range(5000)])
    command = [sys.executable, "-m", "eventlog", "--db", db_path, "import", source]
    assert [each.wait() for each in [subprocess.Popen(command), subprocess.Popen(command)]] == [0, 0]
    with EventLog(db_path) as log:
        assert (len(said(log)), stored_bytes(log)) == (5000, source.read_bytes())


def test_workers_give_what_one_process_gives(log, source, tmp_path, monkeypatch):
    monkeypatch.setattr(importer, "LARGE_BYTES_MIN", 0)
    write(source, ONE, b"broken\n", TWO)
    write(source.with_name("t.jsonl"), ONE, TWO, THREE)  # The same session, so it must wait for the first.
    write(source.with_name("u.txt"), b"notes")
    shutil.copy(source, source.with_name("v.jsonl"))
    with EventLog(tmp_path / "alone.db") as alone:
        assert import_transcripts(log, source.parent, workers=2) == import_transcripts(alone, source.parent)
        assert (projected(log), said(log)) == (projected(alone), ["one", "two", "three"])


def test_a_line_that_a_stream_cut_short_is_imported_once_it_is_whole(log, source):
    import_transcripts(log, io.BytesIO(jsonl(ONE, TWO)[:-40]))
    import_transcripts(log, write(source, ONE, TWO))
    assert (said(log), live_texts(log, "s1"), log.token_totals().output_tokens) == (["one", "two"], ["one", "two"], 5)


def test_a_first_line_that_is_still_being_written_is_no_failure(log, source):
    summary = import_transcripts(log, write(source, jsonl(ONE)[:20]))
    assert (summary.failed, notices(summary)) == (0, [(1, "still being written; left for the next import")])


@pytest.mark.parametrize("other", [[{"type": "custom-title", "customTitle": "T", "sessionId": "s1"}], [b"\n", TWO]])
def test_a_namesake_in_another_folder_retracts_nothing(log, source, tmp_path, other):
    import_transcripts(log, write(source, ONE, TWO, THREE), write(tmp_path / "backup" / "s1.jsonl", *other))
    assert live_texts(log, "s1") == ["one", "two", "three"]


def test_a_counter_of_the_wrong_type_costs_only_the_usage(log, source):
    summary = import_transcripts(log, write(source, claude_call("a1", "c1", output="9")))
    cause = "output_tokens must be a whole number from 0 to 1,000,000,000,000, not '9'"
    assert notices(summary) == [(1, f"{cause}; the usage is taken as unknown")]
    assert (len(log.tool_calls()), log.token_totals().unknown_responses) == (1, 1)


def test_the_year_one_stands_for_no_time(log, source):
    import_transcripts(log, write(source, ONE | {"timestamp": "0001-01-01T00:00:00Z"}))
    assert log.sessions()[0].started_at is None


@pytest.mark.parametrize("as_document", [False, True])
def test_a_rewritten_source_does_not_bring_a_secret_back(log, source, as_document):
    def save(*messages):
        head = {"type": "session_meta", "session_id": "s1", "updated_at_ms": len(messages)}
        lines = [head, *({"type": "message", "message": each} for each in messages)]
        return write(source, *([{"version": 1, "messages": messages}] if as_document else lines))

    first = [message("user", "use hunter2-key, please"), message("assistant", "ok", 3)]
    import_transcripts(log, save(*first))
    redact(log, text="hunter2-key")
    assert import_transcripts(log, source).events == 0
    assert import_transcripts(log, save(*first, message("user", "was hunter2-key right?"))).messages == 1
    assert import_transcripts(log, source).events == 0
    assert said(log) == ["use [REDACTED], please", "ok", "was [REDACTED] right?"]
    assert b"hunter2" not in stored_bytes(log)
