"""A log with a little of everything, and the means to tamper with it."""

import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

from eventlog import ConversationMessage, import_transcripts
from eventlog.system import IS_WINDOWS
from tests.support import claude_answer, claude_call, claude_prompt, claude_result, write

SECRET = "zq7wombatx9kettle41"
STRUCTURE = ("responses", "token_totals", "tool_pairings", "costs")


def transcript(secret=SECRET, session="s1"):
    return [
        claude_prompt(f"{session}-u1", f"deploy with {secret} please", session=session, second=1),
        claude_call(f"{session}-a1", "t1", arguments={"command": f"login {secret}"}, session=session, second=2),
        claude_result(
            f"{session}-u2", "t1", f"hello {secret}", session=session, second=3, toolUseResult={"id": secret}
        ),
        claude_answer(f"{session}-a2", "deployed the lighthouse", session=session, second=4),
    ]


def fill(log, folder, secret=SECRET):
    """Session s1 is imported, at positions 1 to 6; s2 is appended, at 7 and 8. Returns the file."""
    source = write(folder / "s1.jsonl", *transcript(secret))
    import_transcripts(log, source)
    log.append("s2", ConversationMessage.user_text("about penguins"), ConversationMessage.assistant_text("they swim"))
    log.catch_up()
    return source


@contextmanager
def tampering(path):
    """A connection with the guards lifted. They are put back, as a careful forger would."""
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        guards = db.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'").fetchall()
        for name, _ in guards:
            db.execute(f"DROP TRIGGER {name}")
        yield db
        for _, sql in guards:
            db.execute(sql)


def tamper(path, script):
    with tampering(path) as db:
        db.executescript(script)


def files_of(path):
    """The bytes of a log and its side files. Another process reads them, so that this one keeps its locks."""
    if IS_WINDOWS:  # There a lock belongs to one handle, and nobody can read what it covers.
        files = [file for file in path.parent.glob(f"{path.name}*") if not file.name.endswith(("-shm", "-lock"))]
        return b"".join(file.read_bytes() for file in files)
    return subprocess.run(["cat", *path.parent.glob(f"{path.name}*")], capture_output=True, check=True).stdout


def everything_in(log):
    return files_of(log.path) + b"".join(stored.record or b"" for stored in log.store.read_stored())


def flipped(raw, index, bit):
    return raw[:index] + bytes([raw[index] ^ 1 << bit]) + raw[index + 1 :]


def each_bit_flipped(raw):
    return (flipped(raw, index, bit) for index in range(len(raw)) for bit in range(8))


def python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
