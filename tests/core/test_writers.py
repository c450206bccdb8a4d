"""Other processes: forked children, stopped writers, and programs that meddle with the file."""

import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from eventlog import ConversationMessage, EventLog, StorageError, system, verify
from tests.audit.support import python
from tests.audit.test_faults import with_room
from tests.support import jsonl, message

HI = ConversationMessage.user_text("hi")

FORKING = """
import os, sys, threading, warnings
from eventlog import ConversationMessage, EventLog, StorageError
warnings.simplefilter("ignore", DeprecationWarning)
path, hi = sys.argv[1], ConversationMessage.user_text("hi")
log = EventLog(path)
log.append("s", hi)
"""
PARENT_CLOSES_FIRST = """
{before}
(started, start), (closed, close) = os.pipe(), os.pipe()
if not os.fork():
    own = {childs_log}
    own.position
    os.write(start, b".")
    os.read(closed, 1)
    print([own.append("s", hi) for _ in range(100)][-1], flush=True)
    os._exit(0)
os.read(started, 1)
{after}
log.close()
os.write(close, b".")
os.wait()
"""


def forking(db_path, script):
    done = python("-c", FORKING + script, db_path, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    with EventLog(db_path) as log:
        assert verify(log).ok
        return done.stdout, log.position


@pytest.mark.parametrize("childs_log", ["EventLog(path)", "log"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", ""),
        ("reader = EventLog(path, read_only=True)", "reader.close()"),
        ("rows = log.db.execute('SELECT name FROM sqlite_master'); next(rows)", "assert list(rows)"),
    ],
    ids=["idle", "with a reader", "in the middle of a query"],
)
@pytest.mark.posix
@pytest.mark.long
def test_a_forked_childs_appends_outlive_its_parents_log(db_path, childs_log, before, after):
    script = PARENT_CLOSES_FIRST.format(childs_log=childs_log, before=before, after=after)
    assert forking(db_path, script) == ("101\n", 101)


@pytest.mark.posix
def test_children_forked_while_a_thread_writes_lose_nothing(db_path):
    script = """
thread = threading.Thread(target=lambda: [log.append("t", hi) for _ in range(100)])
thread.start()
for _ in range(5):
    if not os.fork():
        [log.append("s", hi) for _ in range(10)]
        os._exit(0)
thread.join()
log.close()
print([os.wait()[1] for _ in range(5)])
"""
    assert forking(db_path, script) == ("[0, 0, 0, 0, 0]\n", 151)


@pytest.mark.posix
def test_a_child_forked_inside_a_transaction_is_refused(db_path):
    script = """
with log.transaction():
    if not os.fork():
        for attempt in (lambda: EventLog(path), lambda: log.append("s", hi)):
            try:
                attempt()
            except StorageError as error:
                print("forked" in str(error), flush=True)
        os._exit(0)
    os.wait()
log.append("s", hi)
"""
    assert forking(db_path, script) == ("True\nTrue\n", 2)


@pytest.mark.parametrize(
    "trigger",
    [
        "BEFORE INSERT ON events BEGIN SELECT RAISE(IGNORE); END",
        "AFTER INSERT ON events BEGIN DELETE FROM events WHERE position = NEW.position; END",
    ],
)
def test_an_append_that_a_trigger_drops_is_an_error(log, trigger):
    log.db.executescript(f"DROP TRIGGER events_no_delete; CREATE TRIGGER drops {trigger}")
    with pytest.raises(StorageError, match="nothing was written"):
        log.append("s", HI)


@pytest.mark.parametrize("suffix", ["", "-wal"])
@pytest.mark.posix
def test_an_append_to_a_deleted_file_is_an_error(log, suffix):
    Path(f"{log.path}{suffix}").unlink()
    with pytest.raises(StorageError, match="deleted or replaced"):
        log.append("s", HI)


@contextmanager
def stopped_writer(path):
    with Path(f"{path}-lock").open("ab") as lock:
        system.lock(lock, wait=True)
        yield


@contextmanager
def open_shell(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as shell:
        shell.execute("BEGIN IMMEDIATE")
        yield


@pytest.mark.parametrize("writer", [stopped_writer, open_shell])
def test_a_wait_is_announced_and_ends_and_leaves_the_log_usable(db_path, writer, caplog, monkeypatch):
    monkeypatch.setattr("eventlog.store.locking.SILENT_WAIT_S", 0.01)
    with EventLog(db_path, wait=0.5) as log:
        with writer(db_path), pytest.raises(StorageError, match="still writing"):
            log.append("s", HI)
        assert "waiting up to 0.5 seconds" in caplog.text
        assert log.append("s", HI) == 1


def test_behind_a_stopped_writer_reports_answer_with_their_lag(log, cli):
    log.append("s", HI)
    log.catch_up()
    log.append("s", HI)
    with stopped_writer(log.path):
        assert "--wait" in cli("append", "s", "--wait", 0, stdin=jsonl(message("user", "x")), code=1).stderr
        found = cli("search", "hi", "--json")
    assert (found.stdout.count("snippet"), "search lags 1" in found.stderr) == (1, True)


@pytest.mark.parametrize("ending", ["log.close()", "os._exit(0)"], ids=["closed", "killed"])
def test_a_log_is_read_where_no_file_can_grow(db_path, ending):
    python("-c", FORKING + ending, db_path, check=True)
    done = with_room(db_path, 0, "sql", "--csv", "SELECT text FROM messages")
    assert (done.stdout, done.stderr) == ("text\nhi\n", "")
