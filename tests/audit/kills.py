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
    assert redact(log, text=secret_of(name)).ok


def do_prune(log, name):
    do_append(log, name)
    assert prune(log, session=name).ok


def do_merge(log, name):
    with EventLog(log.path.with_name(f"{name}.db"), synchronous="NORMAL") as other:
        do_import(other, name)
    assert not import_transcripts(log, other.path, tags={"user": name}).failed


def check_append(log, name, is_acknowledged):
    assert len(log.session(name).messages) in ((BATCH,) if is_acknowledged else (0, BATCH))


def check_import(log, name, is_acknowledged):
    def records():
        return b"".join(stored.record or b"" for stored in log.store.read_stored(session_id=name))

    if not is_acknowledged:
        assert file_of(name).startswith(records())
        assert len(log.session(name).messages) == records().count(b"\n")
        do_import(log, name)
    assert records() == file_of(name)
    assert log.token_totals(session=name).output_tokens == 200


def check_rebuild(log, *_):
    assert log.lag("sessions", "tokens", "tool_calls") == {}


def check_redact(log, name, is_acknowledged):
    check_append(log, name, is_acknowledged)
    if not is_acknowledged:
        assert sum(secret_of(name) in each.text for each in log.session(name).messages) in (0, BATCH)
        assert redact(log, text=secret_of(name)).ok
    assert secret_of(name).encode() not in files_of(log.path)


def check_prune(log, name, is_acknowledged):
    check_append(log, name, is_acknowledged)
    if not is_acknowledged and log.store.version(name):
        assert sum(secret_of(name) in each.text for each in log.session(name).messages) in (0, BATCH)
        assert prune(log, session=name).ok
    assert secret_of(name).encode() not in files_of(log.path)


def check_merge(log, name, is_acknowledged):
    if not is_acknowledged:
        do_merge(log, name)
    check_import(log, name, is_acknowledged=True)
    assert log.store.fetch("SELECT value FROM tags WHERE session_id = ?", (name,)) == [(name,)]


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
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        return 1 + len(acknowledgements.read())


def main(folder, kills, seed):
    chance, figures, path = random.Random(seed), Counter(), folder / "kills" / "agent.db"
    for kill in range(kills):
        if kill % KILLS_PER_LOG == 0:
            shutil.rmtree(path.parent, ignore_errors=True)
            with EventLog(path) as log:
                fill(log, path.parent)
                before = checkpoint(log)
        name, (operation, check) = list(OPERATIONS.items())[kill % len(OPERATIONS)]
        done = run_until_killed(path, operation, f"k{kill}", chance.random())
        with EventLog(path, read_only=True) as log:  # As the kill left it, before any writer has mended anything.
            result = verify(log, checkpoint=before)
            assert result.ok, (kill, name, result.problems)
        with EventLog(path) as log:
            for number in range(done + 1):
                check(log, f"k{kill}-{number}", number < done)
            before = checkpoint(log)
        figures.update({f"{name} kills": 1, f"{name} acknowledged": done})
    print(json.dumps(figures))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
