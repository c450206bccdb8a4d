"""Checkpoints that leave by themselves, and a whole folder of them checked at once."""

import json
import shutil
import subprocess
import sys
import time

import pytest

from eventlog import BadInput, ConversationMessage, EventLog, SigningKey, backup, checkpoint, verify
from eventlog.audit import delivery
from eventlog.audit.coverage import coverage
from eventlog.audit.delivery import delivering, destination
from eventlog.reports.deliveries import FailedDelivery
from tests.support import claude_prompt, write

say = ConversationMessage.user_text
KEY = SigningKey.generate()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def checked(log, folder, verifier=KEY.verifier):
    found = coverage(log, folder, verifier)
    return found, found.added_to(verify(log, checkpoint=found.newest, verifier=verifier), allow_erased=False)


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    for name in ("POLL_S", "PAUSE_S", "FIRST_RETRY_S"):
        monkeypatch.setattr(delivery, name, 0.02)


@pytest.fixture
def kept(log, tmp_path):
    """Checkpoints of 1 to 5 events, and a backup from after the second."""
    folder = tmp_path / "kept"
    for number in range(1, 6):
        log.append("s1", say(f"Prompt {number}"))
        write(folder / f"{number}", checkpoint(log, key=KEY).encode())
        if number == 2:
            backup(log, tmp_path / "backup.db")
    return folder


def test_watch_delivers_what_any_writer_logs_and_verify_says_what_is_not_covered(log, db_path, cli, tmp_path):
    transcript = write(tmp_path / "runs" / "s1.jsonl", claude_prompt("u1", "Hello"))
    key, folder = write(tmp_path / "key", KEY.private_text.encode()), tmp_path / "kept"
    arguments = ["--db", db_path, "watch", transcript.parent, "--checkpoint-to", folder, "--key", key]
    with subprocess.Popen([sys.executable, "-m", "eventlog", *arguments]) as watcher:
        try:
            until(lambda: list(folder.glob("*")))
            log.append("s2", say("From a program"))
        finally:
            watcher.terminate()
    assert watcher.returncode == 0
    found, result = checked(log, folder)
    assert (result.ok, found.covered_events, found.uncovered_since) == (True, log.position, None)
    log.append("s2", say("Too late"))
    late = log.store.at(log.position).event
    said = cli("verify", "--checkpoint", folder, "--verifier", KEY.verifier).stdout
    assert f"not covered from {late.recorded_at}, position {late.position}" in said


def test_a_failed_delivery_is_retried_and_shows_in_status_until_it_succeeds(log, cli, tmp_path):
    folder, said = tmp_path / "kept", []
    log.append("s1", say("Hello"))
    with delivering(log, destination(f"|cat >> '{folder}/all'"), KEY, said.append):
        until(lambda: FailedDelivery.of(log))
        status = cli("status").stdout
        assert "No checkpoint has been delivered since" in status
        assert "Nothing needs" not in status
        assert "exited with" in json.loads(cli("status", "--json").stdout)["failed_delivery"]["cause"]
        folder.mkdir()
        until(lambda: not FailedDelivery.of(log))
        log.append("s1", say("Again"))
    found, result = checked(log, folder)
    assert (result.ok, found.checkpoints, found.covered_events, len(said)) == (True, 2, 2, 2)


def test_a_command_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr(delivery, "COMMAND_S_MAX", 0.1)
    with pytest.raises(delivery.EventLogError, match="stopped after"):
        destination("|sleep 600; true")("note")


@pytest.mark.parametrize("text", ["", "| ", "logger -t eventlog"])
def test_a_command_without_its_mark_is_not_taken_for_a_folder(text):
    with pytest.raises(BadInput, match=r"\|"):
        destination(text)


def test_a_rewritten_history_fails_though_it_has_a_newer_checkpoint_of_its_own(kept, tmp_path):
    with EventLog(tmp_path / "backup.db") as forged:
        forged.append("s1", *(say("Nothing happened") for _ in range(4)))
        write(kept / "6", checkpoint(forged, key=KEY).encode())
        found, result = checked(forged, kept)
        assert found.uncovered_since == forged.store.at(3).event.recorded_at
    assert [problem.text.split(",")[0][-8:] for problem in result.problems] == ["extend 3", "extend 4", "extend 5"]


def test_removed_events_and_a_replaced_log_fail(kept, tmp_path):
    with EventLog(tmp_path / "backup.db") as older:
        assert checked(older, kept)[1].problem_count == 3
    with EventLog(tmp_path / "new.db") as replacement:
        replacement.append("s1", *(say("Nothing happened") for _ in range(9)))
        write(kept / "9", checkpoint(replacement, key=KEY).encode())
        assert ["another log" in problem.text for problem in checked(replacement, kept)[1].problems] == [True] * 5


def test_a_spoilt_or_unsigned_checkpoint_is_a_problem(log, kept):
    write(kept / ".git" / "HEAD", b"ref")
    write(kept / "arriving")
    write(kept / "mail" / "copy", b"\xef\xbb\xbf" + (kept / "3").read_bytes().replace(b"\n", b"\r\n"))
    assert checked(log, kept)[1].ok
    write(kept / "2", b"\xff spoilt")
    write(kept / "4", checkpoint(log).encode())
    assert [problem.text[:3] for problem in checked(log, kept)[1].problems] == ["2: ", "4: "]
    shutil.rmtree(kept)
    kept.mkdir()
    with pytest.raises(BadInput, match="holds no checkpoint"):
        coverage(log, kept)
