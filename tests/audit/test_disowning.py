"""An action can't be erased or disowned without the audit saying so."""

import io
import json

import pytest

from eventlog import BadProof, check, checkpoint, import_transcripts, prove, prune, redact, reparse, verify
from eventlog.alterations import alterations
from eventlog.model.payloads import Withdrawal
from eventlog.store.rows import seal_payload
from eventlog.web.export import session_html
from projections.events import withdrawal_prefix
from tests.formats import builders as b
from tests.formats.corpus import CORPUS
from tests.support import claude_answer, claude_call, claude_prompt, claude_result, jsonl, rows, write

LINES = [
    claude_prompt("u1", "clean up"),
    claude_call("a1", "t1", arguments={"command": "rm -rf build"}, second=1),
    claude_result("r1", "t1", "gone", second=2),
    claude_answer("a2", "Done", second=3),
]
ERASERS = {
    "prune": lambda log: prune(log, session="s1", reason="tidy"),
    "text": lambda log: redact(log, text="rm -rf", reason="tidy"),
    "position": lambda log: redact(log, positions=[4], reason="tidy"),
}


@pytest.fixture
def file(log, tmp_path):
    import_transcripts(log, path := write(tmp_path / "in" / "s1.jsonl", *LINES))
    return path


@pytest.mark.parametrize("erase", ERASERS.values(), ids=ERASERS)
def test_an_erasure_after_a_checkpoint_fails_until_it_is_allowed_or_covered(log, file, erase, cli, tmp_path):
    before = write(tmp_path / "kept" / "1", checkpoint(log).encode())
    erase(log)
    after = write(tmp_path / "kept" / "2", checkpoint(log).encode())
    [erasure] = verify(log, checkpoint=before.read_text()).erasures
    cli("prove", "s1", "--checkpoint", before, "--to", evidence := tmp_path / "evidence")
    for command in (
        ["verify", "--checkpoint", before],
        ["verify", "--checkpoint", before.parent],
        ["check", evidence, "--checkpoint", before],
    ):
        refused = cli(*command, code=1)
        said = refused.stdout + refused.stderr
        assert (erasure.recorded_at in said, "tidy" in said, "no damage" in said, "Proved" in said) == (
            True,
            True,
            False,
            False,
        )
        assert "tidy" in cli(*command, "--allow-erased").stdout
    assert "tidy" in cli("verify", "--checkpoint", after).stdout


def test_a_forged_withdrawal_is_named_and_a_reparse_undoes_it(log, file):
    note = checkpoint(log)
    [(event_id,)] = rows(log, "SELECT event_id FROM events JOIN actions USING (position)")
    log.write([seal_payload("s1", Withdrawal((event_id,)), None, withdrawal_prefix("s1") + "1")])
    assert rows(log, "SELECT target FROM actions") == []
    assert "withdrew 1 event" in " ".join(verify(log, checkpoint=note).unproved)
    reparse(log)
    assert rows(log, "SELECT target FROM actions") == [("rm -rf build",)]


def test_erasing_what_is_newer_than_the_checkpoint_is_no_failure(log, file, tmp_path):
    note, evidence = checkpoint(log), io.BytesIO()
    import_transcripts(log, write(file, *LINES, claude_prompt("u2", "a walrus", second=4)))
    redact(log, text="walrus")
    prove(log, "s1", evidence, checkpoint=note)
    assert verify(log, checkpoint=note).ok
    assert [each.is_proved for each in check(io.BytesIO(evidence.getvalue()), checkpoint=note).redactions] == [False]
    redact(log, text="rm -rf")
    prove(log, "s1", evidence := io.BytesIO(), checkpoint=note)
    with pytest.raises(BadProof, match="was erased after it"):
        check(io.BytesIO(evidence.getvalue()), checkpoint=note)


@pytest.mark.parametrize("was_rebuilt", [False, True])
def test_a_command_that_changed_under_its_id_is_shown_with_both_versions(log, file, cli, was_rebuilt):
    if was_rebuilt:  # The log then no longer knows that it has seen this very file.
        log.rebuild()
    import_transcripts(log, write(file, jsonl(*LINES).replace(b"rm -rf", b"ls -la")))
    for command in ("status", "verify"):
        said = " ".join(cli(command).stdout.split())
        assert """'{"command":"rm -rf build"}' became '{"command":"ls -la build"}'""" in said
        assert [each["position"] for each in json.loads(cli(command, "--json").stdout)["alterations"]] == [4]
    for shown in (cli("replay", "s1").stdout.lower(), session_html(log, "s1", None).partition('<div id="run"')[2]):
        order = [shown.index(text) for text in ("later altered", "rm -rf", "altered version", "ls -la")]
        assert (order, "retracted" in shown.partition("<script")[0]) == (sorted(order), False)
    assert rows(log, "SELECT target, status FROM actions") == [("rm -rf build", "ok")]


@pytest.mark.parametrize(
    "changes",
    [{b"clean up": b"clean up, and be careful"}, {b"gone": b"nothing to do"}, {b'"t1"': b'"t2"', b"rm -rf": b"ls"}],
    ids=["a prompt", "a result", "a call and its id"],
)
def test_any_other_change_under_an_id_is_an_alteration_too(log, file, changes):
    for old, new in changes.items():
        write(file, file.read_bytes().replace(old, new))
    import_transcripts(log, file)
    assert len(alterations(log.store)) == 1


def test_a_codex_line_is_known_by_its_time(log, tmp_path):
    raw = jsonl(*b.stamped(0, b.meta(), *b.turn("t1", "one", 1100, 1100)))
    for content in (raw, raw.replace(b"ask one", b"ask nothing")):
        import_transcripts(log, write(tmp_path / "rollout.jsonl", content))
    assert [(each.was, each.now) for each in alterations(log.store)] == [("ask one", "ask nothing")]


@pytest.mark.parametrize(
    "rewritten",
    [
        LINES[:2],
        [*LINES[:3], claude_answer("a3", "Again", second=4)],
        [*LINES[:3], claude_answer("a2", "Done, and more", second=3)],
        [b"\n", *LINES],
    ],
    ids=["cut short", "rewound", "an answer grew", "saved again"],
)
def test_an_ordinary_rewrite_raises_no_alarm(log, file, rewritten):
    redact(log, text="build")
    import_transcripts(log, write(file, *rewritten))
    assert alterations(log.store) == []


def test_no_format_raises_an_alarm_by_being_saved_again(log, tmp_path):
    for start in (b"", b"\n"):
        for name, raw in CORPUS.items():
            write(tmp_path / "in" / name, start * name.endswith((".json", ".jsonl")) + raw)
        import_transcripts(log, tmp_path / "in")
    assert rows(log, "SELECT count(*) > 5 FROM events WHERE json_extract(data, '$.generation') = 2") == [(1,)]
    assert alterations(log.store) == []
