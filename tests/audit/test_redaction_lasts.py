"""A redaction neither swallows new content nor lets old content back."""

import asyncio
import json

import pytest

from eventlog import EventLog, find_secrets, import_transcripts, redact, verify
from eventlog.adapters.claude_agent_sdk import EventLogSessionStore
from eventlog.ingest.importer import Importer
from eventlog.ingest.readers.file import MAYBE_ERASED
from eventlog.model.payloads import MASK
from tests.audit.support import everything_in
from tests.formats import builders as b
from tests.support import (
    claude_answer,
    claude_prompt,
    claude_result,
    live_texts,
    message,
    rows,
    stored_bytes,
    texts,
    write,
)

SECRET = "walrus-7-tusk"
WAYS = ["text", "positions", "session"]


def redact_by(log, way, session):
    positions = [row[0] for row in rows(log, "SELECT position FROM events WHERE instr(data, ?)", SECRET)]
    assert redact(log, **{way: {"text": SECRET, "positions": positions, "session": session}[way]})


def said(log, session):
    return texts(log.session(session).messages)


def is_gone(log):
    log.catch_up()
    return SECRET.encode() not in everything_in(log) and verify(log).ok


@pytest.mark.parametrize("has_private_file", [True, False])
@pytest.mark.parametrize("rewritten", [["new", SECRET, "last"], [SECRET, "last", "new"], ["first", "new", SECRET]])
def test_a_rewrite_keeps_a_redacted_line_masked_or_says_that_it_can_not_tell(
    log, tmp_path, rewritten, has_private_file
):
    def imported(said):
        return import_transcripts(log, write(tmp_path / "chat.jsonl", *(message("user", each) for each in said)))

    imported(["first", SECRET, "last"])
    redact_by(log, "positions", "chat")
    if not has_private_file:
        log.store.private.path.unlink()
    notices = [notice.text for notice in imported(rewritten).notices]
    assert live_texts(log, "chat") == [MASK if text == SECRET and has_private_file else text for text in rewritten]
    assert (MAYBE_ERASED in notices, is_gone(log)) == (not has_private_file, has_private_file)


@pytest.mark.parametrize("folder", ["tue", "mon"], ids=["another file", "the same path"])
@pytest.mark.parametrize("more", [[], [message("user", "bye")]], ids=["as long", "longer"])
def test_a_different_file_of_the_same_name_is_kept(log, tmp_path, folder, more):
    import_transcripts(log, write(tmp_path / "mon/chat.jsonl", message("user", SECRET), message("assistant", "a", 3)))
    redact(log, session="chat")
    other = write(tmp_path / folder / "chat.jsonl", message("user", "new"), message("assistant", "b", 3), *more)
    summary = import_transcripts(log, other)
    assert said(log, "chat") == ["[REDACTED]", "[REDACTED]", "new", "b", *["bye"] * len(more)]
    assert MAYBE_ERASED not in [notice.text for notice in summary.notices]
    assert log.token_totals().output_tokens == (3 if folder == "mon" else 6)  # An edited answer counts once.
    assert import_transcripts(log, other).events == 0


def test_a_different_file_with_lines_of_the_same_length_is_kept(log, tmp_path):
    import_transcripts(log, write(tmp_path / "mon/chat.jsonl", message("user", "mon")))
    redact(log, session="chat")
    import_transcripts(log, write(tmp_path / "tue/chat.jsonl", message("user", "tue")))
    assert said(log, "chat") == ["[REDACTED]", "tue"]


def test_a_masked_line_does_not_stand_for_a_line_with_another_id(log, tmp_path):
    import_transcripts(log, write(tmp_path / "s1.jsonl", claude_prompt("u1", SECRET)))
    redact(log, session="s1")
    import_transcripts(log, write(tmp_path / "s1.jsonl", claude_prompt("u2", "new")))
    assert said(log, "s1") == ["[REDACTED]", "new"]


@pytest.mark.parametrize("way", WAYS)
def test_the_same_file_may_grow_after_a_redaction(log, tmp_path, way):
    lines = [message("user", f"use {SECRET}"), message("assistant", "ok", 3)]
    import_transcripts(log, write(tmp_path / "chat.jsonl", *lines))
    redact_by(log, way, "chat")
    summary = import_transcripts(log, write(tmp_path / "chat.jsonl", *lines, message("user", "more")))
    assert (summary.messages, summary.notices, said(log, "chat")[-1], is_gone(log)) == (1, [], "more", True)


def test_a_watcher_masks_the_secret_in_the_next_line_of_its_file(log, tmp_path):
    watcher, first = Importer(log), claude_prompt("u1", f"use {SECRET}")
    watcher.import_paths([write(tmp_path / "s1.jsonl", first)])
    redact(log, text=SECRET)
    for _ in range(2):
        watcher.import_paths([write(tmp_path / "s1.jsonl", first, claude_answer("a1", f"using {SECRET} now"))])
    assert (said(log, "s1"), is_gone(log)) == (["use [REDACTED]", "using [REDACTED] now"], True)
    assert import_transcripts(log, tmp_path / "s1.jsonl").events == 0


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("by", ["file", "store"])
def test_the_copy_in_a_resumed_session_stays_masked(log, tmp_path, way, by):
    old = [claude_prompt("u1", f"use {SECRET}"), claude_result("r1", "c1", SECRET, toolUseResult={"stdout": SECRET})]
    title = {"type": "summary", "summary": f"About {SECRET}", "leafUuid": "r1"}
    import_transcripts(log, write(tmp_path / "s1.jsonl", *old, title))
    redact_by(log, way, "s1")
    resumed = [title, *(line | {"sessionId": "s2"} for line in old), claude_prompt("u2", "go on", session="s2")]
    if by == "file":
        import_transcripts(log, write(tmp_path / "s2.jsonl", *resumed))
        assert import_transcripts(log, tmp_path / "s2.jsonl").events == 0
    else:
        asyncio.run(EventLogSessionStore(log).append({"project_key": "p", "session_id": "s2"}, resumed))
    assert (len(said(log, "s2")), said(log, "s2")[-1], is_gone(log)) == (3, "go on", True)


@pytest.mark.parametrize("way", WAYS)
def test_the_copy_in_a_codex_fork_stays_masked(log, tmp_path, way):
    turn = json.loads(json.dumps(b.turn("t1", "one", 1100, 1100)).replace("ask one", f"use {SECRET}"))
    import_transcripts(log, write(tmp_path / "parent.jsonl", *b.stamped(0, b.meta(), *turn)))
    (parent,) = (each.session_id for each in log.sessions())
    redact_by(log, way, parent)
    header = {"type": "session_meta", "payload": b.meta()["payload"] | {"id": "fork", "forked_from_id": parent}}
    copied = [line | {"timestamp": "2026-05-01T00:00:00.000Z"} for line in (header, b.meta(), *turn)]
    own = b.said("user", "my own") | {"timestamp": "2026-05-01T00:01:00.000Z"}
    import_transcripts(log, write(tmp_path / "fork.jsonl", *copied, own))
    assert (said(log, "fork")[-1], is_gone(log)) == ("my own", True)


@pytest.mark.parametrize("way", WAYS)
def test_a_document_that_gains_messages_stays_masked(log, tmp_path, way):
    call = b.chat_call("c") | {"args": {"key": SECRET}, "resultDisplay": f"used {SECRET}"}
    messages = [b.chat_prompt(1, f"use {SECRET}"), b.chat_answer(2, "ok", call)]

    def save():
        return write(tmp_path / "session.json", json.dumps(b.chat_header() | {"messages": messages}).encode())

    import_transcripts(log, save())
    (session,) = (each.session_id for each in log.sessions())
    redact_by(log, way, session)
    for number in (3, 4):
        messages.append(b.chat_prompt(number, f"prompt {number}"))
        assert import_transcripts(log, save()).messages == 1
        assert (said(log, session)[-1], is_gone(log)) == (f"prompt {number}", True)
        assert f"prompt {number}".encode() in stored_bytes(log)
        assert import_transcripts(log, save()).events == 0


def test_redact_takes_several_sessions(cli, db_path):
    for session in "abc":
        cli("append", session, stdin=json.dumps(message("user", f"from {session}")))
    cli("redact", "--session", "a", "--session", "b", "--yes")
    with EventLog(db_path) as log:
        assert [said(log, session) for session in "abc"] == [["[REDACTED]"], ["[REDACTED]"], ["from c"]]


@pytest.mark.parametrize(
    "codes",
    [("\x1b[1;31m", "\x1b[m"), ("\x1b[01;31m\x1b[K", "\x1b[m\x1b[K"), ("", "\u200b"), ("", "\ufeff")],
    ids=["git", "grep", "zero-width space", "BOM"],
)
def test_a_secret_that_invisible_characters_split_is_found_and_masked(log, tmp_path, codes):
    key = "sk-ant-api03-" + "q7Zx" * 10
    coloured = f"key = {codes[0]}sk-ant{codes[1]}{key[6:]} end"
    line = claude_result("r1", "c1", coloured, toolUseResult=json.dumps({"stdout": coloured}))
    import_transcripts(log, write(tmp_path / "s1.jsonl", line))
    assert [each.value for each in find_secrets(log)] == [key]
    assert redact(log, text=key)
    assert (log.tool_calls()[0].output, b"q7Zx" in everything_in(log)) == (f"key = {codes[0]}[REDACTED] end", False)
    assert import_transcripts(log, tmp_path / "s1.jsonl").events == 0


@pytest.mark.parametrize(
    ("text", "is_found"),
    [
        ("curl -H 'Authorization: Bearer {}' https://example.com", True),
        ('{{"headers": {{"authorization": "bearer {}"}}}}', True),
        ("headers['Authorization'] = 'Basic {}'", True),
        ("Authorization: Bearer $TOKEN_FOR_2026_A", False),
        ("Authorization: Bearer YOUR_ACCESS_TOKEN_HERE", False),
        ("the bearer {} of bad news", False),
    ],
)
def test_secrets_finds_the_token_in_an_authorization_header(log, tmp_path, text, is_found):
    token = "f3Kq9.vT2x-Lm8_Rw4z"
    import_transcripts(log, write(tmp_path / "s1.jsonl", claude_prompt("u1", text.format(token))))
    assert [each.value for each in find_secrets(log)] == [token] * is_found


def test_secrets_takes_filters_and_can_fail_a_job(cli, log, tmp_path):
    for session, text in (("leaky", "use postgres://app:tr0ub4dor3@db"), ("clean", "hello")):
        import_transcripts(log, write(tmp_path / f"{session}.jsonl", claude_prompt(session, text, session=session)))
    assert "leaky" in cli("secrets", "--check", "--since", "2026-04-02", "--project", "/app", code=1).stdout
    assert cli("secrets", "--check", "--session", "clean").stdout == ""
    assert cli("secrets", "--check", "--since", "2026-04-03").stdout == ""


def test_a_document_that_its_agent_saves_again_as_lines_stays_masked(log, tmp_path):
    answer = b.chat_answer(2, "", b.chat_call("c")) | {"thoughts": [{"subject": "Keys", "description": SECRET}]}
    messages = [b.chat_prompt(1, "go"), answer]
    import_transcripts(log, write(tmp_path / "s.json", json.dumps(b.chat_header() | {"messages": messages}).encode()))
    redact_by(log, "positions", None)
    lines = write(tmp_path / "s.jsonl", b.chat_header(), *messages, b.chat_prompt(3, "more"))
    assert (import_transcripts(log, lines).messages, is_gone(log)) == (1, True)


@pytest.mark.parametrize("replacement", ["x", "something much longer"])
def test_a_line_in_the_place_of_a_redacted_one_is_kept_though_the_rest_is_equal(log, tmp_path, replacement):
    last = message("assistant", "unchanged")
    import_transcripts(log, file := write(tmp_path / "chat.jsonl", message("user", "wombat"), last))
    redact(log, positions=[2])
    assert import_transcripts(log, file).events == 0
    import_transcripts(log, write(file, message("user", replacement), last))
    assert replacement in texts(log.session("chat").messages)


def test_a_file_that_was_empty_is_not_taken_for_a_redacted_one_of_its_name(log, tmp_path):
    monday, tuesday = (write(tmp_path / day / "chat.jsonl") for day in ("mon", "tue"))
    import_transcripts(log, monday, tuesday)
    import_transcripts(log, write(monday, message("user", "wombat")))
    redact(log, session="chat")
    import_transcripts(log, write(tuesday, message("user", "something new")))
    assert "something new" in texts(log.session("chat").messages)


def test_a_file_that_was_empty_does_not_inherit_the_masks_of_one_that_came_later(log, tmp_path):
    import_transcripts(log, monday := write(tmp_path / "mon" / "chat.jsonl"))
    import_transcripts(log, write(tmp_path / "tue" / "chat.jsonl", message("user", "wombat"), message("user", "kept")))
    redact(log, positions=[event.position for event in log.read() if "wombat" in event.data])
    import_transcripts(log, write(monday, message("user", "something new"), message("user", "and more")))
    assert "something new" in texts(log.session("chat").messages)
