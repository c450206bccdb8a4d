import io
import json
import random
from base64 import b64decode

import pytest

from eventlog import (
    BadInput,
    BadProof,
    ConversationMessage,
    SigningKey,
    check,
    checkpoint,
    import_transcripts,
    prove,
    redact,
)
from tests.audit.support import SECRET, each_bit_flipped, flipped
from tests.support import EXAMPLE, claude_answer, claude_prompt, write


def evidence(log, session, **options):
    output = io.BytesIO()
    prove(log, session, output, **options)
    return output.getvalue()


def checked(raw, **options):
    return check(io.BytesIO(raw), **options)


def revealed(raw):
    return raw + b"".join(b64decode(json.loads(line).get("record", "")) for line in raw.splitlines())


def test_evidence_proves_one_session_and_shows_no_other(filled, key):
    raw = evidence(filled, "s1", key=key)
    result = checked(raw, verifier=key.verifier)
    assert (result.session_id, result.events, result.checkpoint) == ("s1", 6, checkpoint(filled, key=key))
    assert result.unproved == ("the session may have gone on after version 6, or have subagents that are not included",)
    assert b"lighthouse" in raw
    assert b"penguins" not in revealed(raw)
    assert "anyone could have made" in checked(raw).unproved[0]
    assert checked(b"\xef\xbb\xbf" + raw.replace(b"\n", b"\r\n\r\n"), verifier=key.verifier) == result


def test_a_fork_does_not_show_the_history_that_it_shares(filled):
    filled.append(filled.fork("s2", into="branch"), ConversationMessage.user_text("and puffins?"))
    raw = evidence(filled, "branch")
    assert checked(raw).events == 2
    assert b"penguins" not in revealed(raw)


def test_what_a_sessions_file_says_of_other_sessions_is_withheld(log, tmp_path):
    nested = [claude_prompt("n1", "walrus one"), claude_answer("n2", "walrus two")]
    lines = [{"type": "progress", "sessionId": "s1", "data": {"type": "agent_progress", "message": m}} for m in nested]
    title = {"type": "summary", "summary": "walrus three", "leafUuid": "elsewhere"}
    inline = claude_prompt("u2", "walrus four", isSidechain=True)
    import_transcripts(log, write(tmp_path / "s1.jsonl", title, claude_prompt("u1", "hello"), *lines, inline))
    raw = evidence(log, "s1")
    assert b"hello" in raw
    assert b"walrus" not in revealed(raw)
    assert "withheld" in checked(raw).unproved[1]


def test_redacted_events_are_proved_by_their_redactions(filled):
    before = checkpoint(filled)
    redact(filled, text=SECRET)
    redact(filled, positions=[4])
    raw = evidence(filled, "s1", checkpoint=before)
    result = checked(raw, checkpoint=before, allow_erased=True)
    assert result.redacted == (2, 3, 4, 5)
    assert "redacted after your checkpoint" in result.unproved[0]
    assert SECRET.encode() not in revealed(raw)


def test_evidence_is_tied_to_a_checkpoint_that_the_reader_holds(filled):
    held = checkpoint(filled)
    assert checked(evidence(filled, "s2"), checkpoint=held).events == 2
    filled.append("s2", ConversationMessage.user_text("later"))
    with pytest.raises(BadProof, match="not tied"):
        checked(evidence(filled, "s2"), checkpoint=held)
    assert "after position 8" in checked(evidence(filled, "s2", checkpoint=held), checkpoint=held).unproved[0]
    for size in (7, 99):
        with pytest.raises(BadProof, match="does not extend"):
            evidence(filled, "s2", checkpoint=held.replace("\n8\n", f"\n{size}\n"))


def test_any_changed_bit_is_refused(filled, key, request):
    filled.append("s3", ConversationMessage.user_text("hi"))
    earlier = checkpoint(filled)
    redact(filled, text=SECRET)
    small, large = (evidence(filled, session, key=key, checkpoint=earlier) for session in ("s3", "s1"))
    chance, is_long = random.Random(3), request.config.getoption("--long")
    for raw in (small, large) if is_long else (small,):
        one_bit_a_byte = (flipped(raw, index, chance.randrange(8)) for index in range(len(raw)))
        for spoilt in each_bit_flipped(raw) if is_long else one_bit_a_byte:
            with pytest.raises((BadInput, BadProof)):
                checked(spoilt, verifier=key.verifier)


def test_a_line_dropped_repeated_moved_or_borrowed_is_refused(filled):
    redact(filled, text=SECRET)
    lines, borrowed = (evidence(filled, session).splitlines(keepends=True) for session in ("s1", "s2"))
    for index in range(len(lines)):
        head, line, tail = lines[:index], lines[index], lines[index + 1 :]
        changes = [head + tail, [*head, line, line, *tail], [*head, borrowed[1], *tail]]
        for changed in changes + ([[*head, *tail, line]] if tail else []):
            with pytest.raises((BadInput, BadProof)):
                checked(b"".join(changed))


def test_evidence_under_another_key_or_none_is_refused(filled, key):
    for signer in (None, SigningKey.generate(key.name)):
        with pytest.raises(BadProof, match="not signed by"):
            checked(evidence(filled, "s1", key=signer), verifier=key.verifier)


@pytest.mark.parametrize("raw", [b"", b"\xff\0", b"[]", b"{}", b'{"evidence":2}', b'{"evidence":1}', b"[" * 9999])
def test_what_is_no_evidence_is_refused(raw):
    with pytest.raises(BadInput, match="not an evidence file"):
        checked(raw)


def test_subagents_are_included_on_request_and_read_as_a_transcript(log, cli, tmp_path):
    import_transcripts(log, EXAMPLE)
    subagent = next(each for each in log.sessions() if each.parent_session_id)
    parent, file = subagent.parent_session_id, tmp_path / "all.evidence"
    assert "leaves out the session's 1 subagent" in cli("prove", parent).stderr
    assert cli("prove", parent, "--subagents", "--to", file).stderr == ""
    result = checked(file.read_bytes())
    assert result.subagents == (subagent.session_id,)
    assert result.events == log.session(parent).version + log.session(subagent.session_id).version
    assert not [text for text in result.unproved if "nothing in the evidence" in text]
    shown = cli("check", file, "--transcript").stdout
    for session_id in (parent, subagent.session_id):
        assert cli("replay", session_id, "--full").stdout in shown
    file.write_bytes(file.read_bytes()[:-20])
    assert cli("check", file, "--transcript", code=1).stdout == ""


def test_another_session_does_not_pass_for_a_subagent(filled):
    joined = checked(evidence(filled, "s1") + evidence(filled, "s2"))
    assert "nothing in the evidence shows that s2 is a subagent of this session" in joined.unproved
