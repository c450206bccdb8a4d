import json
import os
import pty
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from eventlog import ConversationMessage
from tests.audit.support import SECRET, everything_in, tamper
from tests.support import EXAMPLE, write


def test_from_a_new_key_to_checked_evidence(filled, cli, tmp_path):
    key, evidence = tmp_path / "signing.key", tmp_path / "s1.evidence"
    verifier = cli("keygen", key).stdout.strip()
    assert key.stat().st_mode & 0o777 == 0o600
    assert "never overwritten" in cli("keygen", key, code=1).stderr
    note = write(tmp_path / "checkpoint", cli("checkpoint", "--key", key).stdout.encode())
    cli("redact", "--position", 7, "--yes", "--reason", "asked \x1b[31m")
    verified = cli("verify", "--checkpoint", note, "--verifier", verifier, code=1).stdout
    assert "extends the signed checkpoint of 8 events" in verified
    assert "(7): asked \\x1b[31m (after the checkpoint)" in verified
    cli("prove", "s1", "--key", key, "--to", evidence)
    absent = tmp_path / "absent.db"
    assert "Proved 6 events of s1" in cli("check", evidence, "--verifier", f"{key}.pub", db=absent).stdout
    assert not absent.exists()
    forged = evidence.read_bytes().replace(b"lighthouse", b"windmill")
    assert "line 7: the content at position 6" in cli("check", "-", stdin=forged, code=1).stderr


def test_a_folder_is_no_name_for_a_backup(filled, cli, tmp_path):
    for path in (tmp_path, f"{tmp_path}/new/"):
        assert "is a folder" in cli("backup", path, code=1).stderr
    assert not (tmp_path / "new").exists()


def test_verify_exits_1_and_names_the_place(filled, cli):
    tamper(filled.path, "UPDATE events SET recorded_at = 'never' WHERE position = 7")
    assert "position 7, session s2: its position, session" in cli("verify", code=1).stdout
    result = json.loads(cli("verify", "--json", code=1).stdout)
    assert (result["ok"], result["problems"][0]["position"]) == (False, 7)


def test_redact_previews_and_asks(filled, cli, tmp_path):
    file = write(tmp_path / "secret.txt", f"\ufeff{SECRET}\r\n".encode())
    refused = cli("redact", "--text-file", file, stdin="n\n", code=1)
    assert refused.stdout == "Would mask 4 events in 1 session:\n  s1: 4 events (message, session), at 2, 3, 4, 5\n"
    assert "--yes" in cli("redact", "--text-file", "-", stdin=SECRET, code=1).stderr
    assert filled.position == 8
    done = cli("redact", "--text-file", file, stdin="y\n")
    assert SECRET.encode() not in everything_in(filled) + (refused.stdout + done.stdout + done.stderr).encode()


def test_redact_asks_the_terminal_when_the_secret_is_piped(filled):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")
    command = [sys.executable, "-m", "eventlog", "--db", filled.path, "redact", "--text-file", "-"]
    subprocess.run(command, input=SECRET.encode(), stdout=terminal, stderr=terminal, check=True, timeout=300)
    os.close(keyboard)
    os.close(terminal)
    assert SECRET.encode() not in everything_in(filled)


def test_redact_exits_1_under_an_open_reader(filled, cli, monkeypatch):
    monkeypatch.setattr("eventlog.audit.erasure.READER_WAIT_S", 0)
    with closing(sqlite3.connect(filled.path, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM events").fetchall()
        assert "old bytes are still in the file" in cli("redact", "--session", "s1", "--yes", code=1).stderr


def test_secrets_are_listed_masked_and_handed_to_redaction(log, cli):
    first, second = "ghp_" + "a1" * 18, "ghp_" + "b2" * 18
    log.append("s1", ConversationMessage.user_text(f"{first} and {second}"))
    row = {"number": 1, "kind": "GitHub Token", "masked": "ghp_a1…", "length": 40, "events": 1, "position": 1}
    assert json.loads(cli("secrets", "--json").stdout)[0] == row | {"session_id": "s1"}
    assert second not in cli("secrets", "--redact", "--only", 2, "--yes").stdout
    assert log.session("s1").messages[0].text == f"{first} and [REDACTED]"


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["checkpoint", "--key", "JUNK"], 1, "not a signing key"),
        (["verify", "--checkpoint", "JUNK"], 1, "not a checkpoint"),
        (["verify", "--checkpoint", "BINARY"], 1, "not UTF-8"),
        (["verify", "--verifier", "a+b+c"], 2, "goes with --checkpoint"),
        (["check", "BINARY"], 1, "not an evidence file"),
        (["backup", "JUNK"], 1, "exists already"),
        (["redact"], 2, "give one of"),
    ],
)
def test_bad_input_gets_one_clear_line(log, cli, tmp_path, arguments, code, words):
    files = {"JUNK": write(tmp_path / "junk", b"junk\n"), "BINARY": write(tmp_path / "binary", b"\xff\xfe")}
    assert words in cli(*(files.get(each, each) for each in arguments), code=code).stderr.splitlines()[-1]


def test_a_restored_backup_says_that_it_has_forgotten_the_redacted_texts(filled, cli, tmp_path):
    def complaints(db):
        said = cli("import", EXAMPLE, db=db).stderr, " ".join(cli("status", db=db).stdout.split())
        is_missing = json.loads(cli("status", "--json", db=db).stdout)["private_file_missing"]
        return {is_missing, *("would be stored again" in text for text in said)}

    cli("prune", "--session", "s2", "--yes")
    assert cli("backup", tmp_path / "pruned.db").stderr == ""
    assert complaints(tmp_path / "pruned.db") == {False}

    cli("redact", "--text-file", "-", "--yes", stdin=SECRET)
    assert "-private" in cli("backup", tmp_path / "restored.db").stderr
    assert (complaints(filled.path), complaints(tmp_path / "restored.db")) == ({False}, {True})
    cli("prune", "--session", "s1", "--yes", db=tmp_path / "restored.db")  # It makes a private file with no texts.
    assert complaints(tmp_path / "restored.db") == {True}
    cli("redact", "--text-file", "-", "--yes", stdin=SECRET, db=tmp_path / "restored.db")
    assert complaints(tmp_path / "restored.db") == {False}


def test_an_export_does_not_replace_the_private_file(filled, cli):
    cli("redact", "--text-file", "-", "--yes", stdin=SECRET)
    assert "is the log itself" in cli("export", "--to", f"{filled.path}-private", code=1).stderr
    assert len(filled.store.private.texts) == 1
