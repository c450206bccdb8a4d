"""Checkpoints and evidence that take most of the tree from the hashes that the log keeps."""

import io
import sqlite3
from contextlib import closing

import pytest

from eventlog import BadProof, ConversationMessage, check, checkpoint, prove, verify

say = ConversationMessage.user_text


def grow(log, count, session_id="bulk"):
    log.append(session_id, *[say("Hello")] * count)


def tamper(log, sql):
    with closing(sqlite3.connect(log.path, isolation_level=None)) as db:
        db.executescript(f"DROP TRIGGER IF EXISTS events_no_update; {sql}")


def evidence_of(log, session_id, **options):
    prove(log, session_id, output := io.BytesIO(), **options)
    return check(io.BytesIO(output.getvalue()), checkpoint=options.get("checkpoint"))


def test_the_quick_forms_give_the_same_root_at_every_kind_of_size(log):
    earlier = checkpoint(log)
    for count in (1, 62, 1, 1, 63, 128, 1, 300):
        grow(log, count, f"s{log.position}")
        whole = checkpoint(log)
        assert checkpoint(log, checkpoint=earlier) == whole
        assert evidence_of(log, "s0").checkpoint == evidence_of(log, "s0", checkpoint=earlier).checkpoint == whole
        earlier = whole
    assert verify(log, checkpoint=earlier).ok


def test_they_work_without_the_stored_hashes(log):
    grow(log, 200)
    earlier = checkpoint(log)
    grow(log, 70, "later")
    tamper(log, "DROP TABLE subtrees; DELETE FROM projections WHERE name = 'subtrees'")
    assert checkpoint(log, checkpoint=earlier) == evidence_of(log, "bulk").checkpoint == checkpoint(log)


def test_a_wrong_stored_hash_is_never_signed_over_an_earlier_checkpoint(log):
    grow(log, 200)
    earlier = checkpoint(log)
    grow(log, 200)
    honest = checkpoint(log)
    tamper(log, "UPDATE subtrees SET hash = zeroblob(32) WHERE width = 256")
    assert checkpoint(log, checkpoint=earlier) == checkpoint(log) == honest
    with pytest.raises(BadProof, match="does not extend"):
        checkpoint(log, checkpoint=honest)
    with pytest.raises(BadProof, match="stored hashes"):
        evidence_of(log, "bulk")
    assert any("subtrees" in problem.text for problem in verify(log).problems)


def test_only_a_plain_checkpoint_reads_the_older_events(log):
    grow(log, 2, "old")
    grow(log, 200)
    earlier = checkpoint(log)
    grow(log, 2, "new")
    tamper(log, "UPDATE events SET data = replace(data, 'Hello', 'Bye') WHERE position = 1")
    assert checkpoint(log, checkpoint=earlier) == evidence_of(log, "new").checkpoint
    for refused in (lambda: checkpoint(log), lambda: evidence_of(log, "old")):
        with pytest.raises(BadProof, match="damaged"):
            refused()
    tamper(log, "UPDATE events SET data = replace(data, 'Hello', 'Bye') WHERE position = 203")
    with pytest.raises(BadProof, match="damaged"):
        checkpoint(log, checkpoint=earlier)


def test_a_new_key_is_named_after_the_log(log, cli, tmp_path):
    name = cli("keygen", tmp_path / "key").stdout.partition("+")[0]
    note = cli("checkpoint", "--key", tmp_path / "key").stdout
    assert note.startswith(f"{name}\n")
    (tmp_path / "note").write_text(note)
    assert cli("checkpoint", "--key", tmp_path / "key", "--checkpoint", tmp_path / "note").stdout == note
