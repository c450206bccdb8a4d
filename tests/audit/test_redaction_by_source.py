"""Redaction over everything that writes to a log: each format's importer, and the recorded clients."""

import json
import os
from datetime import UTC, datetime

import pytest

from eventlog import EventLog, backup, checkpoint, import_transcripts, prune, record, redact, reparse, verify
from tests.audit.support import SECRET, STRUCTURE, everything_in
from tests.formats import builders as b
from tests.formats.corpus import CORPUS
from tests.sdk.models import Anthropic, OpenAi, Reply, Server, run_agent
from tests.support import EXAMPLE, jsonl, projected, rows, stored_bytes, texts, write

AWKWARD = f'"\\é/{SECRET}'
CONTENT_KEYS = (
    "thread_name",
    "text",
    "content",
    "message",
    "output",
    "input",
    "arguments",
    "command",
    "summary",
    "description",
    "task",
    "prompt",
    "title",
)


def sown(value, key=""):
    """The JSON value, with the secret at the end of everything that was said."""
    if isinstance(value, dict):
        return {name: sown(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [sown(each) for each in value]
    return f"{value} {AWKWARD}" if isinstance(value, str) and key in CONTENT_KEYS else value


@pytest.fixture(params=CORPUS)
def leaky(request, log, tmp_path):
    name, raw = request.param, CORPUS[request.param]
    if ".jsonl" in name:
        raw = jsonl(*(sown(json.loads(line)) for line in raw.splitlines()))
    else:
        raw = json.dumps(sown(json.loads(raw))).encode() if name.endswith(".json") else raw + AWKWARD.encode()
    write(tmp_path / "in" / name, raw)
    import_transcripts(log, tmp_path / "in")
    assert SECRET.encode() in everything_in(log)
    return tmp_path / "in"


@pytest.mark.parametrize("by", ["text", "positions"])
@pytest.mark.long
def test_a_redaction_holds_through_import_restore_and_export(leaky, log, cli, tmp_path, by):
    def figures(log):
        # Cline's conversation names its project only in the text of a prompt.
        project = "NULL" if by == "positions" and (leaky / "cline-task").exists() else "project"
        sessions = rows(log, f"SELECT session_id, agent, {project} FROM sessions ORDER BY 1")
        return b.totals(log), sessions, rows(log, "SELECT model FROM responses ORDER BY 1")

    structure, before = projected(log, STRUCTURE), checkpoint(log)
    assert redact(log, **{by: AWKWARD if by == "text" else range(1, log.position + 1)})
    assert import_transcripts(log, leaky).events == 0
    assert SECRET.encode() not in everything_in(log)
    assert projected(log, STRUCTURE) == structure

    cli("restore", "--to", tmp_path / "restored")
    with EventLog(tmp_path / "restored.db") as restored:
        import_transcripts(restored, tmp_path / "restored")
        assert figures(restored) == figures(log)

    cli("export", "--to", tmp_path / "export.jsonl")
    with EventLog(tmp_path / "copy.db") as copy:
        import_transcripts(copy, tmp_path / "export.jsonl")
        assert verify(copy, checkpoint=before).problems == ()
        assert import_transcripts(copy, leaky).events == 0
        assert projected(copy) == projected(log)
        assert SECRET.encode() not in everything_in(copy)


@pytest.mark.long
def test_a_prune_holds_through_import_reparse_and_merging(leaky, log, tmp_path):
    backup(log, tmp_path / "before.db")
    with EventLog(tmp_path / "twin.db", synchronous="NORMAL") as twin:
        import_transcripts(twin, leaky)
    totals, before = b.totals(log), checkpoint(log)
    assert prune(log, before=datetime(2100, 1, 1, tzinfo=UTC))
    summary = import_transcripts(log, leaky, tmp_path / "before.db", tmp_path / "twin.db")
    assert (summary.events, summary.failed, reparse(log).events) == (0, 0, 0)
    assert SECRET.encode() not in everything_in(log)
    assert b.totals(log) == totals
    assert verify(log, checkpoint=before).problems == ()


@pytest.mark.parametrize("by", [{"text": SECRET}, {"session": "s1"}], ids=["text", "session"])
@pytest.mark.parametrize("kind", [Anthropic, OpenAi])
def test_nothing_is_left_of_a_secret_that_a_client_recorded(log, kind, by, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    api = kind()
    api.settings["tools"] = sown(api.settings["tools"])
    server = Server(api)
    try:
        server.will(Reply(SECRET, calls=(("c1", SECRET),), thinking=SECRET), Reply(SECRET))
        run_agent(api, record(api.client(server.url), log, "s1"), prompt=SECRET, streamed=True)
    finally:
        server.stop()
    log.catch_up()
    structure = projected(log, STRUCTURE)
    assert redact(log, **by)
    assert SECRET.encode() not in everything_in(log)
    assert projected(log, STRUCTURE) == structure
    assert verify(log).problems == ()


def position_of(log, text):
    return rows(log, f"SELECT position FROM events WHERE type = 'message' AND instr(data, '{text}')")[0][0]


def test_a_position_takes_the_lines_that_echo_its_message_and_no_others(log, tmp_path):
    ended = b.event("exec_command_end", call_id="call-one", exit_code=0, command=["ls", "walrus"])
    turns = [*b.turn("t1", "one", 1100, 1100), ended, *b.turn("t2", "two", 2200, 1100)]
    source = write(tmp_path / "t.jsonl", *b.stamped(0, b.meta(), *turns, b.said("user", "ask two")))
    import_transcripts(log, source)
    assert [stored_bytes(log).count(text) for text in (b"ask one", b"ask two", b"walrus")] == [2, 3, 1]

    assert redact(log, positions=[position_of(log, text) for text in ("ask one", "ask two", "call-one")])

    assert [text for text in (b"ask one", b"walrus") if text in everything_in(log)] == []
    # The later message with the same words is its own, and so is the call's result.
    assert [stored_bytes(log).count(text) for text in (b"ask two", b"answer one", b"a.py")] == [1, 2, 2]
    assert import_transcripts(log, source).events == 0
    assert verify(log).ok


def test_a_position_takes_the_line_that_wrote_its_message_again_with_more(log, tmp_path):
    answers = b.chat_answer(2, SECRET, tokens=None), b.chat_answer(2, SECRET, b.chat_call("c"))
    import_transcripts(log, write(tmp_path / "session.jsonl", b.chat_header(), b.chat_prompt(1, "go"), *answers))
    assert redact(log, positions=[position_of(log, SECRET)])
    assert SECRET.encode() not in everything_in(log)
    assert [(call.input, call.output) for call in log.tool_calls()] == [('{"dir":"."}', "a.py")]


def test_a_session_takes_its_subagents_and_no_other_session(log):
    import_transcripts(log, EXAMPLE)
    report = redact(log, session="fix-rounding")
    assert {event.session_id for event in report.masked} == {"fix-rounding", "agent-a1@fix-rounding"}
    assert set(texts(log.session("agent-a1@fix-rounding").messages)) <= {"[REDACTED]", ""}


DOCUMENTS = [
    "atif/trajectory.json",
    "claw-json/session-1775000000000.json",
    "cline/s1.messages.json",
    "gemini-json/session.json",
    "minicc-json/s1.json",
    "opencode-export/ses_1.json",
]


@pytest.mark.parametrize("has_private_file", [True, False])
@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_position_leaves_the_other_messages_of_a_document(log, cli, tmp_path, name, has_private_file):
    def said(log):
        return [texts(log.session(session.session_id).messages) for session in log.sessions()]

    import_transcripts(log, source := write(tmp_path / "in" / name, CORPUS[name]))
    sql = "SELECT position, json_extract(data, '$.blocks[0].text') AS text FROM events WHERE text NOT NULL"
    (position, _), *others = rows(log, sql)
    assert others and redact(log, positions=[position])
    expected = said(log)
    if not has_private_file:
        log.store.private.path.unlink()
    os.utime(source, (0, 0))
    assert import_transcripts(log, source).events == 0
    cli("restore", "--to", tmp_path / "restored")
    with EventLog(tmp_path / "restored.db") as restored:
        import_transcripts(restored, tmp_path / "restored")
        assert said(restored) == expected


def test_a_position_takes_its_words_from_a_document_that_has_grown_and_says_them_twice(log, cli, tmp_path):
    def save(*said):
        return write(tmp_path / "chat.json", json.dumps([{"role": "user", "content": text} for text in said]).encode())

    import_transcripts(log, save("first", SECRET))
    import_transcripts(log, save("first", SECRET, "third", SECRET))
    assert redact(log, positions=[position_of(log, SECRET)])
    assert texts(log.session("chat").messages) == ["first", "[REDACTED]", "third", SECRET]
    assert not any(SECRET.encode() in (stored.record or b"") for stored in log.store.read_stored())
    cli("restore", "--to", tmp_path / "restored")
    [restored] = (tmp_path / "restored").rglob("chat.json")
    assert [line["content"] for line in json.loads(restored.read_text())] == [
        "first",
        "[REDACTED]",
        "third",
        "[REDACTED]",
    ]
