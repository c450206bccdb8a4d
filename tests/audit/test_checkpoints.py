import pytest

from eventlog import BadInput, BadProof, ConversationMessage, checkpoint, verify
from eventlog.audit.checkpoints import Checkpoint
from eventlog.audit.notes import SigningKey, check_signature
from tests.audit.support import each_bit_flipped, tamper
from tests.audit.test_merkle import ROOTS

VERIFIER = "example.com/log+d455c521+AQOhB7/zzhC+HXDdGOdLwJln5NYwm6UNXx3chmQSVTG4"
TEXT = "example.com/log\n8\nXcnaeacGWamtVZy3Ad7ZoqudgjqtL0lgz+Nw7/RgQyg=\n"
SIGNATURE = "1FXFIQghEbt48JV0nbbvyoj51oOGWi8PWVu51z3js1zWy2qLhh2zcvy6M2X+e8pEVRpGR/9z7MVVru29jIzLkdPuEwg="
NOTE = f"{TEXT}\n— example.com/log {SIGNATURE}\n"
HEAD = Checkpoint("example.com/log", 8, ROOTS[8])


def test_the_example_of_the_signed_note_specification_verifies():
    signature = "Uw2QOkn8srV1yJGh2VYRlL1Tnagv1YEq6TfXppzi2ONncAlTgK7Ztg1ERYNZXsYjOBH3mFXmRKuwHjG1Yu72IneyaQM="
    note = f"This is an example message.\n\n— example.com/foo {signature}\n"
    verifier = "example.com/foo+530d903a+AekyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k"
    check_signature(note, verifier)
    with pytest.raises(BadProof):
        check_signature(note.replace("This", "That"), verifier)


def test_signing_matches_the_vector(key):
    assert (key.verifier, HEAD.note(key), HEAD.note()) == (VERIFIER, NOTE, TEXT)
    assert SigningKey.parse(key.private_text).verifier == VERIFIER


def test_any_changed_bit_of_a_checkpoint_or_key_is_refused(key):
    for raw in each_bit_flipped(NOTE.encode()):
        with pytest.raises((BadInput, BadProof)):
            Checkpoint.parse(raw.decode(errors="surrogateescape"), VERIFIER)
    for raw in each_bit_flipped(VERIFIER.encode()):
        with pytest.raises(BadInput):
            Checkpoint.parse(NOTE, raw.decode(errors="surrogateescape"))
    for raw in each_bit_flipped(key.private_text.encode()):
        with pytest.raises(BadInput):
            SigningKey.parse(raw.decode(errors="surrogateescape"))


def test_files_as_editors_save_them_read_the_same(key):
    def saved(text):
        return "\ufeff" + f"{text}\n\n".replace("\n", "\r\n")

    assert Checkpoint.parse(saved(NOTE), saved(VERIFIER)) == Checkpoint.parse(NOTE.rstrip()) == HEAD
    assert SigningKey.parse(saved(key.private_text)).verifier == VERIFIER


def test_other_signers_are_passed_over_and_do_not_suffice():
    witness = SigningKey.generate("witness").sign(TEXT).splitlines(keepends=True)[-1]
    assert Checkpoint.parse(NOTE + witness * 20, VERIFIER) == HEAD
    for note in (TEXT, f"{TEXT}\n{witness}", SigningKey.generate("example.com/log").sign(TEXT)):
        with pytest.raises(BadProof, match="not signed by"):
            Checkpoint.parse(note, VERIFIER)


@pytest.mark.parametrize(
    "text",
    ["", "hello", "{}", TEXT[:-8], NOTE[:-8], f"{TEXT}\nsigned\n", TEXT.replace("\n", "\u2028")]
    + [TEXT.replace("\n8\n", f"\n{size}\n") for size in ("08", "+8", "-1", "1_0", "٨", "9" * 5000)],
    ids=lambda text: ascii(text[:24]),
)
def test_a_malformed_checkpoint_is_refused(text):
    with pytest.raises(BadInput, match="not a checkpoint"):
        Checkpoint.parse(text)


def test_a_log_extends_each_of_its_checkpoints(log, key):
    notes = [checkpoint(log, key=key)]
    for number in range(5):
        log.append("s1", ConversationMessage.user_text(f"{number}"))
        notes.append(checkpoint(log, key=key))
    results = [verify(log, checkpoint=note, verifier=VERIFIER) for note in notes]
    assert [(result.ok, result.checkpoint_size) for result in results] == [(True, size) for size in range(6)]
    assert "after position 4 are newer" in results[4].unproved[0]
    assert results[5].unproved == ()


def test_a_damaged_log_gets_no_checkpoint(filled):
    tamper(filled.path, "UPDATE events SET data = replace(data, 'swim', 'fly') WHERE position = 8")
    with pytest.raises(BadProof, match="position 8, session s2"):
        checkpoint(filled)
