"""After a reparse, a log gives what a fresh import gives."""

import shutil
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import attrs
import pytest

from eventlog import ConversationMessage, EventLog, checkpoint, import_transcripts, redact, reparse, verify
from eventlog.export.restore import kept_files, restore
from eventlog.formats.base import Draft
from eventlog.formats.claude_code.transcript import ClaudeCode
from eventlog.ingest.reparsing import is_reparse_due
from eventlog.model.payloads import Title
from tests.audit.support import everything_in
from tests.formats.corpus import CORPUS
from tests.support import (
    claude_answer,
    claude_call,
    claude_prompt,
    claude_result,
    live_texts,
    message,
    rows,
    stored_bytes,
    write,
)

# The first release filled this log from one small file of each format, with spliced lines and a rewritten file.
RELEASED = Path(__file__).parent / "released"

LINES = [
    claude_prompt("u1", "list the files", second=0),
    claude_call("a1", "c1", second=1),
    claude_result("r1", "c1", "no such folder", is_error=True, second=2),
    claude_answer("a2", "None.", output=7, second=3),
    claude_prompt("u2", "a walrus", parentUuid="a2", second=4),
    claude_answer("a3", "Sorry?", second=5),
]
REWIND = claude_prompt("u3", "try again", parentUuid="a2", second=6)
NOON = datetime(2026, 4, 2, 12, tzinfo=UTC)


def reports(log):
    """All that the projections and readers say, but for positions and event ids, which corrections shift."""
    log.catch_up()
    found = {}
    sql = "SELECT name FROM sqlite_master WHERE type = 'view' OR name IN ('sessions', 'responses', 'tags')"
    for (table,) in rows(log, sql):
        names = [row[1] for row in rows(log, f"PRAGMA table_info({table})")]
        kept = [name for name in names if not name.endswith(("position", "version", "response_key"))]
        found[table] = sorted(rows(log, f"SELECT {', '.join(kept)} FROM {table}"), key=repr)
    for name in (each.session_id for each in log.sessions()):
        session, calls = log.session(name), log.tool_calls(session=name)
        found[name] = session.messages, [each.message for each in session.live], [call.tool_use_id for call in calls]
    return found | {"totals": log.token_totals(), "hits": sorted(hit.session_id for hit in log.search("a.py"))}


def check_reparse(log, fresh):
    events, records, note = list(log.read()), stored_bytes(log), checkpoint(log)
    summary = reparse(log)
    assert summary.notices == []
    assert reports(log) == reports(fresh)
    assert (list(log.read())[: len(events)], stored_bytes(log)) == (events, records)
    assert verify(log, checkpoint=note).problems == ()
    position = log.position
    assert (reparse(log).sessions, log.position, is_reparse_due(log)) == (0, position, False)
    return summary


@pytest.fixture
def fresh(tmp_path):
    with EventLog(tmp_path / "fresh.db") as log:
        yield log


def test_a_log_that_the_first_release_filled(fresh, tmp_path):
    with EventLog(shutil.copy(RELEASED / "log.sqlite", tmp_path)) as log:
        for generation in (1, 2):
            shutil.rmtree(tmp_path / "files", ignore_errors=True)
            list(restore(log, kept_files(log, generation=generation), tmp_path / "files"))
            import_transcripts(fresh, tmp_path / "files")
        assert is_reparse_due(log)
        assert reports(log) != reports(fresh)
        check_reparse(log, fresh)
        assert verify(log, checkpoint=(RELEASED / "checkpoint").read_text()).ok
        assert import_transcripts(log, tmp_path / "files").messages == 0
        assert reports(log) == reports(fresh)


def test_a_log_that_todays_parsers_filled_needs_nothing(log, tmp_path):
    for name, raw in CORPUS.items():
        write(tmp_path / "in" / name, raw)
    for lines in (LINES, [*LINES[:4], REWIND], LINES):
        import_transcripts(log, write(tmp_path / "in" / "rewritten.jsonl", *lines).parent)
    shutil.rmtree(tmp_path / "in")
    position = log.position
    assert (is_reparse_due(log), reparse(log).sessions, log.position) == (False, 0, position)


@pytest.mark.parametrize(
    "states",
    [
        ("bdacdddb", "dba", "dbacd"),
        ("dccac", "dcccc", "cdabb", "ad", "adadb"),
        ("dcd", "cdab", "bdbdddcdcd", "dad", "dcd", "dcdd"),
    ],
)
def test_equal_messages_with_no_ids_stand_as_last_seen_in_a_file_that_is_rewritten_and_grows(log, tmp_path, states):
    for letters in states:
        import_transcripts(log, write(tmp_path / "chat.jsonl", *(message("user", each) for each in letters)))
    assert live_texts(log, "chat") == list(states[-1])
    assert reparse(log).sessions == 0


def changed(draft, **fields):
    return draft._replace(payload=attrs.evolve(draft.payload, **fields))


# What an older parser might have made of a line's drafts, by the line's uuid.
MISREADINGS = {
    "a missed message": {"r1": lambda drafts: []},
    "a missed first line": {"u1": lambda drafts: []},
    "too many tokens": {"a2": lambda d: [changed(d[-1], usage=attrs.evolve(d[-1].payload.usage, output_tokens=99))]},
    "a wrong outcome": {
        "r1": lambda d: [changed(d[-1], blocks=[attrs.evolve(d[-1].payload.blocks[0], is_error=False)])]
    },
    "a false response": {"u2": lambda drafts: [Draft(ConversationMessage.assistant_text("?")), *drafts]},
    "a phantom subagent": {"a2": lambda drafts: [each._replace(session_id="phantom") for each in drafts]},
    "a wrong title": {"u2": lambda drafts: [*drafts, Draft(Title("Wrong"))]},
}


@pytest.fixture
def older_parser(monkeypatch):
    @contextmanager
    def using(name):
        def misread(self, record):
            return MISREADINGS[name].get(record.get("uuid"), list)(parse(self, record))

        parse = ClaudeCode.parse
        with monkeypatch.context() as patch:
            patch.setattr(ClaudeCode, "parse", misread)
            patch.setattr(ClaudeCode, "revision", 0)
            yield

    return using


def test_evidence_reads_as_the_corrected_transcript(log, cli, tmp_path, older_parser):
    with older_parser("a false response"):
        import_transcripts(log, write(tmp_path / "s1.jsonl", *LINES))
    reparse(log)
    shown = cli("check", "-", "--transcript", stdin=cli("prove", "s1").stdout).stdout
    assert (shown.count("a walrus"), shown.count("Sorry?"), shown.count("  ?\n")) == (1, 1, 0)


@pytest.mark.parametrize("misreading", MISREADINGS)
@pytest.mark.parametrize("history", ["whole", "rewritten", "appended to"])
@pytest.mark.long
def test_whatever_an_older_parser_misread_is_corrected(log, fresh, tmp_path, older_parser, misreading, history):
    def fill(log):
        import_transcripts(log, write(tmp_path / "s1.jsonl", *LINES))
        if history == "rewritten":
            import_transcripts(log, write(tmp_path / "s1.jsonl", b"\n", *LINES[:4], claude_prompt("u9", "instead")))
        if history == "appended to":
            log.append("s1", ConversationMessage.user_text("by hand"), occurred_at=NOON)

    with older_parser(misreading):
        fill(log)
    fill(fresh)
    (tmp_path / "s1.jsonl").unlink()
    assert is_reparse_due(log)
    assert check_reparse(log, fresh).sessions


@pytest.mark.parametrize("misreading", ["a false response", "a wrong title"])
def test_withdrawing_an_event_appends_nothing_again(log, tmp_path, older_parser, misreading):
    with older_parser(misreading):
        import_transcripts(log, write(tmp_path / "s1.jsonl", *LINES))
    summary = reparse(log)
    assert (summary.withdrawn, summary.events) == (1, 0)


@pytest.mark.parametrize("misreading", ["a false response", "too many tokens"])
@pytest.mark.parametrize("is_reparsed_first", [False, True])
def test_a_file_may_grow_across_the_upgrade(log, fresh, tmp_path, older_parser, misreading, is_reparsed_first):
    with older_parser(misreading):
        import_transcripts(log, write(tmp_path / "s1.jsonl", *LINES))
    if is_reparsed_first:
        reparse(log)
    for each in (log, fresh):
        import_transcripts(each, write(tmp_path / "s1.jsonl", *LINES, REWIND))
    assert "a walrus" not in live_texts(log, "s1")
    check_reparse(log, fresh)


@pytest.mark.parametrize("is_reparsed_first", [False, True])
@pytest.mark.parametrize("way", ["text", "positions"])
def test_redacted_text_stays_masked(log, tmp_path, older_parser, way, is_reparsed_first):
    with older_parser("a missed message"):
        import_transcripts(log, write(tmp_path / "s1.jsonl", *LINES))
    if is_reparsed_first:
        reparse(log)
    positions = [position for (position,) in rows(log, "SELECT position FROM messages WHERE text = 'a walrus'")]
    assert redact(log, **{way: "a walrus" if way == "text" else positions})
    reparse(log)
    assert import_transcripts(log, tmp_path / "s1.jsonl").events == reparse(log).events == 0
    assert live_texts(log, "s1") == ["list the files", "", "", "None.", "[REDACTED]", "Sorry?"]
    assert (b"walrus" in everything_in(log), verify(log).problems) == (False, ())


def test_redacting_a_session_reaches_what_was_misread_as_another(log, tmp_path, older_parser):
    with older_parser("a phantom subagent"):
        import_transcripts(log, write(tmp_path / "s1.jsonl", *LINES[:3], claude_answer("a2", "a walrus")))
    reparse(log)
    assert redact(log, session="s1")
    assert b"walrus" not in everything_in(log)


def test_an_interrupted_reparse_leaves_a_sound_log_and_can_go_on(log, fresh, tmp_path, older_parser):
    def interrupt(done, total):
        raise KeyboardInterrupt

    for session in ("s1", "s2"):
        write(tmp_path / "in" / f"{session}.jsonl", *(line | {"sessionId": session} for line in LINES))
    with older_parser("too many tokens"):
        import_transcripts(log, tmp_path / "in")
    import_transcripts(fresh, tmp_path / "in")
    with pytest.raises(KeyboardInterrupt):
        reparse(log, on_progress=interrupt)
    assert (verify(log).problems, is_reparse_due(log)) == ((), True)
    assert check_reparse(log, fresh).sessions == 1


def test_a_fork_keeps_its_history_and_an_export_carries_the_corrections(cli, log, fresh, tmp_path, older_parser):
    with older_parser("too many tokens"):
        import_transcripts(log, write(tmp_path / "s1.jsonl", *LINES))
    shared = log.session(log.fork("s1", into="fork")).messages
    cli("export", "--to", tmp_path / "before.jsonl")
    assert "corrected 1 session: appended 3 events and withdrew 3" in cli("reparse").stdout
    cli("export", "--to", tmp_path / "after.jsonl")
    for name in ("before.jsonl", "after.jsonl"):
        import_transcripts(fresh, tmp_path / name)
    assert (log.session("fork").messages, reports(fresh)) == (shared, reports(log))


def test_a_file_that_was_taken_for_another_agents_is_withdrawn_and_can_be_restored(log, tmp_path, monkeypatch):
    path = write(tmp_path / "other.jsonl", {"speaker": "user", "type": "user", "message": {"content": "hi"}})
    with monkeypatch.context() as patch:
        patch.setattr(ClaudeCode, "recognises", classmethod(lambda cls, record: True))
        assert import_transcripts(log, path).messages == 1
    assert [notice.file for notice in reparse(log).notices] == ["other.jsonl"]
    assert (log.sessions(), reparse(log).notices, stored_bytes(log)) == ([], [], path.read_bytes())


def test_a_file_may_turn_out_to_be_another_session(cli, log, fresh, tmp_path, monkeypatch):
    path = write(tmp_path / "in" / "s1.jsonl", *LINES)
    with monkeypatch.context() as patch:
        patch.setattr(ClaudeCode, "own_session_id", classmethod(lambda cls, path, records: "wrong"))
        patch.setattr(ClaudeCode, "revision", 0)
        import_transcripts(log, path)
    import_transcripts(fresh, path)
    check_reparse(log, fresh)
    cli("restore", "s1", "--to", tmp_path / "out")
    assert (tmp_path / "out" / "s1.jsonl").read_bytes() == path.read_bytes()
    for each in (log, fresh):
        import_transcripts(each, write(path, *LINES, REWIND))
    assert reports(log) == reports(fresh)
    check_reparse(log, fresh)


def test_a_message_is_not_taken_for_another_files_redacted_one(log, tmp_path):
    for day in ("mon", "tue"):
        import_transcripts(log, write(tmp_path / day / "chat.jsonl", message("user", f"said on {day}")))
    assert redact(log, positions=[2]).ok
    assert reparse(log).withdrawn == 0
    assert live_texts(log, "chat") == ["[REDACTED]", "said on tue"]
