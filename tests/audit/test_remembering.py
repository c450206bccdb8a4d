"""A redacted text is masked when it comes again, though neither the log nor its copies can confirm a guess at it."""

import json
import shutil
from pathlib import Path

import pytest

from eventlog import ConversationMessage, EventLog, backup, import_transcripts, prune, redact, verify
from eventlog.system import IS_WINDOWS
from tests.audit.support import SECRET, everything_in
from tests.support import claude_prompt, texts, write

say = ConversationMessage.user_text
LATER_FILES = {
    "a subagent": ("s1/subagents/agent-a1.jsonl", claude_prompt("u7", f"use {SECRET}", agentId="a1", isSidechain=True)),
    "a saved output": ("s1/tool-results/t9.txt", f"the key is {SECRET}\n".encode()),
    "another session": ("s9.jsonl", claude_prompt("u9", SECRET, session="s9")),
}


@pytest.fixture
def log(log, tmp_path):
    import_transcripts(log, write(tmp_path / "in" / "s1.jsonl", claude_prompt("u1", SECRET)).parent)
    assert redact(log, text=SECRET).ok
    return log


@pytest.mark.parametrize(("name", "content"), LATER_FILES.values(), ids=LATER_FILES)
@pytest.mark.parametrize("is_pruned", [False, True])
def test_a_new_file_is_masked_and_import_says_so(log, tmp_path, cli, name, content, is_pruned):
    if is_pruned:
        prune(log, session="s1")
    write(tmp_path / "in" / name, content)
    assert json.loads(cli("import", tmp_path / "in", "--json").stdout)["masked"] >= 1
    assert SECRET.encode() not in everything_in(log)
    assert verify(log).ok


@pytest.mark.parametrize("erase", [redact, prune])
@pytest.mark.parametrize("is_text_first", [False, True])
def test_a_copy_of_an_erased_message_stays_out_though_a_text_in_it_was_redacted(log, tmp_path, erase, is_text_first):
    def transcript(name):
        line = claude_prompt("u5", "the takeover needs hunter2", session=name, timestamp="2026-04-02T09:00:00.000Z")
        return write(tmp_path / f"{name}.jsonl", line)

    import_transcripts(log, transcript("first"))
    steps = [lambda: erase(log, session="first"), lambda: redact(log, text="hunter2")]
    for step in reversed(steps) if is_text_first else steps:
        assert step().ok
    assert import_transcripts(log, transcript("resumed")).masked
    assert b"takeover" not in everything_in(log)
    assert verify(log).ok


def test_status_counts_the_texts_and_lift_forgets_one(log, cli):
    def remembered():
        return json.loads(cli("status", "--json").stdout)["remembered_texts"]

    log.append("s2", say(f"a {SECRET}"))
    assert remembered() == 1
    cli("redact", "--text-file", "-", "--lift", stdin=SECRET)
    assert remembered() == 0
    log.append("s2", say(f"b {SECRET}"))
    assert texts(log.session("s2").messages) == ["a [REDACTED]", f"b {SECRET}"]


def test_a_copy_of_the_log_can_not_tell_a_right_guess(log, tmp_path):
    backup(log, tmp_path / "copy.db")
    with EventLog(tmp_path / "copy.db") as copy:
        copy.append("s2", say(SECRET))
        assert texts(copy.session("s2").messages) == [SECRET]
    assert IS_WINDOWS or Path(f"{log.path}-private").stat().st_mode & 0o777 == 0o600


def test_a_salvaged_log_goes_on_masking(log, cli_process, tmp_path):
    cli_process("backup", tmp_path / "saved.db", "--salvage")
    with EventLog(tmp_path / "saved.db") as saved:
        saved.append("s2", say(SECRET))
        assert texts(saved.session("s2").messages) == ["[REDACTED]"]


def test_a_copy_without_content_never_has_any_in_its_folder(log, tmp_path, monkeypatch):
    """Whenever a file is opened, copied or moved, all that the folder then holds is looked at."""
    log.append("s2", say("feed the wombat"))
    seen = []

    def watching(step):
        def watched(*arguments, **options):
            result = step(*arguments, **options)
            seen.extend(file.read_bytes() for file in (tmp_path / "synced").rglob("*") if file.is_file())
            return result

        return watched

    monkeypatch.setattr(EventLog, "__enter__", watching(EventLog.__enter__))
    monkeypatch.setattr(shutil, "copy", watching(shutil.copy))
    backup(log, tmp_path / "synced" / "totals.db", content=False)
    assert seen
    assert not any(b"wombat" in content for content in seen)
