"""Kill a writer at random moments, and check the log after each: python -m tests.audit.kills FOLDER KILLS SEED."""

import json
import os
import random
import shutil
import signal
import sys
import time
import traceback
from collections import Counter
from itertools import count
from pathlib import Path

from eventlog import ConversationMessage, EventLog, checkpoint, import_transcripts, prune, redact, verify
from tests.audit.support import files_of, fill
from tests.support import claude_answer, claude_prompt, jsonl

KILLS_PER_LOG = 8
BATCH = 3


def secret_of(name):
    return f"secret{name.replace('-', 'x')}end"


def file_of(name):
    prompts = [claude_prompt(f"{name}u{n}", f"question {n}", session=name) for n in range(40)]
    answers = [claude_answer(f"{name}a{n}", f"answer {n}", session=name) for n in range(40)]
    return jsonl(*(line for pair in zip(prompts, answers, strict=True) for line in pair))


def do_append(log, name):
    log.append(name, *(ConversationMessage.user_text(f"{secret_of(name)} {n}") for n in range(BATCH)))


def do_import(log, name):
    path = log.path.with_name(f"{name}.jsonl")
    path.write_bytes(file_of(name))
    import_transcripts(log, path)


def do_rebuild(log, _):
    log.rebuild()


def do_redact(log, name):
    do_append(log, name)
    assert_ok(redact(log, text=secret_of(name)))


def do_prune(log, name):
    do_append(log, name)
    assert_ok(prune(log, session=name))


def do_merge(log, name):
    with EventLog(log.path.with_name(f"{name}.db"), synchronous="NORMAL") as other:
        do_import(other, name)
    summary = import_transcripts(log, other.path, tags={"user": name})
    assert not summary.failed, f"the merge failed: {summary.notices}"


def assert_ok(report):
    assert report.ok, f"some content remains: {report.remaining}"


def assert_erased(log, name):
    files = [path.name for path in log.path.parent.glob(f"{log.path.name}*")]
    assert secret_of(name).encode() not in files_of(log.path), f"{secret_of(name)} can be read in one of {files}"


def assert_masked_whole_or_not_at_all(log, name):
    texts = [message.text for message in log.session(name).messages]
    assert sum(secret_of(name) in text for text in texts) in (0, BATCH), f"only some messages were masked: {texts}"


def check_append(log, name, is_acknowledged):
    stored = len(log.session(name).messages)
    assert stored in ((BATCH,) if is_acknowledged else (0, BATCH)), f"it has {stored} of its {BATCH} messages"


def check_import(log, name, is_acknowledged):
    def records():
        return b"".join(stored.record or b"" for stored in log.store.read_stored(session_id=name))

    if not is_acknowledged:
        assert file_of(name).startswith(records()), "its records are not the start of its file"
        messages, lines = len(log.session(name).messages), records().count(b"\n")
        assert messages == lines, f"it has {messages} messages for {lines} lines"
        do_import(log, name)
    assert records() == file_of(name), (
        f"its {len(records())} bytes of records are not its {len(file_of(name))}-byte file"
    )
    assert (tokens := log.token_totals(session=name).output_tokens) == 200, f"it has {tokens} of 200 output tokens"


def check_rebuild(log, *_):
    assert (lag := log.lag("sessions", "tokens", "tool_calls")) == {}, f"projections lag: {lag}"


def check_redact(log, name, is_acknowledged):
    check_append(log, name, is_acknowledged)
    if not is_acknowledged:
        assert_masked_whole_or_not_at_all(log, name)
        assert_ok(redact(log, text=secret_of(name)))
    assert_erased(log, name)


def check_prune(log, name, is_acknowledged):
    check_append(log, name, is_acknowledged)
    if not log.session(name).messages:
        return  # The kill came during the append. Its unfinished pages may be in the WAL, and no prune was asked for.
    if not is_acknowledged:
        assert_masked_whole_or_not_at_all(log, name)
        assert_ok(prune(log, session=name))
    assert_erased(log, name)


def check_merge(log, name, is_acknowledged):
    if not is_acknowledged:
        do_merge(log, name)
    check_import(log, name, is_acknowledged=True)
    tags = log.db.execute("SELECT value FROM tags WHERE session_id = ?", (name,)).fetchall()
    assert tags == [(name,)], f"its tags are {tags}"


OPERATIONS = {
    "append": (do_append, check_append),
    "import": (do_import, check_import),
    "rebuild": (do_rebuild, check_rebuild),
    "redact": (do_redact, check_redact),
    "prune": (do_prune, check_prune),
    "merge": (do_merge, check_merge),
}


def run_until_killed(path, operation, tag, fraction):
    """How many times a child finished the operation, which it does without a pause, before it was killed.

    The first time sets the scale of the wait, so that kills fall all over the operation on any machine.
    """
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writer, b"!")
            log = EventLog(path)
            for number in count():
                operation(log, f"{tag}-{number}")
                os.write(writer, b".")
        finally:
            traceback.print_exc()
            os._exit(1)
    os.close(writer)
    with os.fdopen(reader, "rb") as acknowledgements:
        acknowledgements.read(1)
        start = time.monotonic()
        acknowledgements.read(1)
        time.sleep((time.monotonic() - start) * fraction)
        os.kill(child, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code == -signal.SIGKILL, f"the writer of {tag} ended by itself, with {code}"
        return 1 + len(acknowledgements.read())


def check_after_kill(path, before, name, tag, done, moment):
    """Check a log in which an operation was acknowledged `done` times and then killed. Returns a new checkpoint."""
    checking = "the log as the kill left it"
    try:
        with EventLog(path, read_only=True) as log:
            assert (result := verify(log, checkpoint=before, allow_erased=True)).ok, (
                f"it does not verify: {result.problems}"
            )
        with EventLog(path) as log:
            for number in range(done + 1):
                checking = f"session {tag}-{number}, which was {'' if number < done else 'not '}acknowledged"
                OPERATIONS[name][1](log, f"{tag}-{number}", number < done)
            return checkpoint(log)
    except Exception as error:
        error.add_note(f"That is about {checking}, after {name} was killed {moment}. The log is {path}.")
        raise


def main(folder, kills, seed):
    chance, figures, path = random.Random(seed), Counter(), folder / "kills" / "agent.db"
    for kill in range(kills):
        if kill % KILLS_PER_LOG == 0:
            shutil.rmtree(path.parent, ignore_errors=True)
            with EventLog(path) as log:
                fill(log, path.parent)
                before = checkpoint(log)
        name, fraction = list(OPERATIONS)[kill % len(OPERATIONS)], chance.random()
        done = run_until_killed(path, OPERATIONS[name][0], f"k{kill}", fraction)
        before = check_after_kill(path, before, name, f"k{kill}", done, f"about {fraction:.0%} of the way through")
        figures.update({f"{name} kills": 1, f"{name} acknowledged": done})
    print(json.dumps(figures))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
