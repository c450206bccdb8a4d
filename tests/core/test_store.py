import hashlib
import sqlite3
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta, timezone

import pytest
import zstandard

from eventlog import (
    BadInput,
    ConversationMessage,
    EventIdConflict,
    EventLog,
    OpaqueBlock,
    StorageError,
    VersionConflict,
    import_transcripts,
)
from eventlog.model.jsontext import NESTING_MAX, RECORD_BYTES_MAX
from eventlog.store.rows import seal
from tests.support import message, rows, texts, write

say = ConversationMessage.user_text


def test_versions_count_from_one_in_each_session(log):
    assert log.session("a").version == 0
    assert [log.append("a", say("1")), log.append("b", say("2")), log.append("a", say("3"), say("4"))] == [1, 1, 3]
    assert [(e.position, e.session_id, e.version) for e in log.read()] == [
        (1, "a", 1),
        (2, "b", 1),
        (3, "a", 2),
        (4, "a", 3),
    ]
    assert [e.payload for e in log.read(after=2, session="a")] == [say("3"), say("4")]
    assert texts(log.session("a", version=2).messages) == ["1", "3"]


def test_a_stale_expected_version_writes_nothing(log):
    log.append("s", say("1"), expected_version=0)
    with pytest.raises(VersionConflict, match="at version 1, not 0") as caught:
        log.append("s", say("2"), say("3"), expected_version=0)
    assert (caught.value.expected, caught.value.actual, log.position) == (0, 1, 1)


def test_a_batch_with_a_bad_message_writes_nothing(log):
    with pytest.raises(TypeError):
        log.append("s", say("1"), {"role": "user"})
    assert log.position == 0


def test_a_retry_returns_what_the_first_try_did(log):
    first = log.append("s", say("1"), say("2"), event_id="e", expected_version=0)
    log.append("s", say("3"))
    assert log.append("s", say("1"), say("2"), event_id="e", expected_version=0) == first == 2
    assert log.position == 3


@pytest.mark.parametrize(("session", "words"), [("s", "1x"), ("s", "1"), ("s", "123"), ("other", "12")])
def test_an_event_id_with_other_content_is_an_error(log, session, words):
    log.append("s", say("1"), say("2"), event_id="e")
    with pytest.raises(EventIdConflict):
        log.append(session, *map(say, words), event_id="e")
    assert log.position == 2


@pytest.mark.parametrize("session", ["", "a\0b", "\ud83d", "$redactions", "x" * 513])
def test_a_session_id_that_sql_could_not_give_back_is_refused(log, session):
    with pytest.raises(BadInput):
        log.append(session, say("hi"))


def test_a_given_time_is_kept_in_utc(log):
    log.append("s", say("hi"), occurred_at=datetime(2026, 4, 2, 9, tzinfo=timezone(timedelta(hours=2))))
    assert next(log.read()).occurred_at == "2026-04-02T07:00:00.000Z"
    with pytest.raises(BadInput, match="no time zone"):
        log.append("s", say("hi"), occurred_at=datetime(2026, 4, 2))


@pytest.mark.parametrize(("text", "shown"), [("a\0b", "a\ufffdb"), ("a\ud83db", "a\ufffdb"), ("a\\u0000b",) * 2])
def test_awkward_text_is_exact_in_python_and_whole_in_sql(log, text, shown):
    log.append("s", say(text))
    assert log.session("s").messages == (say(text),)
    assert rows(log, "SELECT text FROM messages") == [(shown,)]
    assert ("exact" in next(log.read()).data) == (text != shown)


def test_the_limits_hold_on_both_sides(log):
    def nested(levels):
        value = {}
        for _ in range(levels - 4):  # The message, its list of blocks and the block are levels too.
            value = {"a": value}
        return ConversationMessage("user", [OpaqueBlock("deep", value)])

    log.append("s", nested(NESTING_MAX), say("x" * 8 * 2**20))
    for too_much in (nested(NESTING_MAX + 1), nested(5000), say("x" * RECORD_BYTES_MAX)):
        with pytest.raises(BadInput, match="limit"):
            log.append("s", too_much)
    assert log.session("s").messages[0] == nested(NESTING_MAX)


def test_types_and_keys_from_a_later_release_are_kept_and_ignored(log):
    data = '{"role":"user","mood":"calm","blocks":[{"type":"text","text":"hi","x":1},{"type":"video","url":"u"}]}'
    with log.transaction():
        log.write([seal("s", "a", "telepathy", "{}", None), seal("s", "b", "message", data, None)])
    (read,) = log.session("s").messages
    assert (read.text, read.blocks[1].kind) == ("hi", "video")
    assert (next(log.read()).payload, log.lag("sessions", "tokens", "tool_calls")) == (None, {})


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE events SET data = '{}'",
        "DELETE FROM events",
        "REPLACE INTO events SELECT * FROM events",
        "REPLACE INTO events SELECT 9, 's', 9, event_id, type, NULL, '', salt, commitment, leaf, data FROM events",
        "UPDATE sources SET record = ''",
        "DELETE FROM sources",
        "REPLACE INTO sources SELECT * FROM sources",
        "UPDATE log SET log_id = 'x'",
    ],
)
def test_the_truth_is_append_only(log, tmp_path, sql):
    import_transcripts(log, write(tmp_path / "s.jsonl", message("user", "hi")))
    with closing(sqlite3.connect(log.path)) as db, pytest.raises(sqlite3.IntegrityError, match="append-only"):
        db.execute(sql)


def test_the_hashes_are_the_documented_bytes(log, tmp_path):
    def framed(*fields):
        encoded = [field if field is None or isinstance(field, bytes) else str(field).encode() for field in fields]
        return b"".join(b"\xff" * 4 if field is None else len(field).to_bytes(4, "big") + field for field in encoded)

    source = write(tmp_path / "s.jsonl", message("user", "é"))
    import_transcripts(log, source)
    log.append("s", say("hi"))
    records = []
    for *envelope, salt, commitment, leaf, data, packed in rows(
        log, "SELECT events.*, record FROM events LEFT JOIN sources USING (position)"
    ):
        dictionary = zstandard.ZstdCompressionDict(data.encode(), zstandard.DICT_TYPE_RAWCONTENT)
        records.append(packed and zstandard.ZstdDecompressor(dictionary).decompress(packed))
        assert commitment == hashlib.sha256(framed("eventlog content 1", salt, data, records[-1])).digest()
        assert leaf == hashlib.sha256(b"\0" + framed("eventlog event 1", log.log_id, *envelope, commitment)).digest()
    assert records == [None, source.read_bytes(), None]


@pytest.mark.posix
def test_the_files_are_private_and_durable(log):
    log.append("s", say("hi"))
    assert {stat.S_IMODE(path.stat().st_mode) for path in log.path.parent.iterdir()} == {0o600}
    assert rows(log, "SELECT * FROM pragma_journal_mode, pragma_synchronous") == [("wal", 2)]
    assert log.db["events"].count == 1


@pytest.mark.parametrize(
    ("sql", "cause"), [("PRAGMA user_version = 99", "upgrade eventlog"), ("PRAGMA application_id = 1", "not a log")]
)
def test_a_newer_or_foreign_file_is_refused_untouched(db_path, sql, cause):
    EventLog(db_path).close()
    with closing(sqlite3.connect(db_path)) as db:
        db.execute(sql)
    before = db_path.read_bytes()
    with pytest.raises(StorageError, match=cause):
        EventLog(db_path)
    assert db_path.read_bytes() == before


def test_threads_share_one_log(log):
    def count_up(_):
        for _ in range(25):
            while True:
                seen = log.session("s")
                try:
                    log.append("s", say(str(seen.version)), expected_version=seen.version)
                    break
                except VersionConflict:
                    pass

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count_up, range(4)))
    assert texts(log.session("s").messages) == [str(number) for number in range(100)]


def test_four_processes_open_one_new_log_at_once(db_path):
    script = (
        "import sys, sqlite_utils; from eventlog import ConversationMessage as M, EventLog\n"
        "print(flush=True); input()\n"
        "with EventLog(sys.argv[1]) as log:\n"
        "    for _ in range(20): log.append('s', M.user_text('hi'))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", script, db_path], **pipes) for _ in range(4)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    assert [writer.communicate()[0] or writer.returncode for writer in writers] == [0] * 4
    with EventLog(db_path) as log:
        assert [(event.position, event.version) for event in log.read()] == [(n, n) for n in range(1, 81)]
        assert log.sessions()[0].message_count == 80


def test_a_writer_waits_for_the_outside_lock(log):
    with EventLog(log.path) as other, ThreadPoolExecutor(1) as pool:
        with other.store.writing():  # It holds no SQLite lock.
            appended = pool.submit(log.append, "s", say("hi"))
            with pytest.raises(TimeoutError):
                appended.result(0.2)
        assert appended.result() == 1


def test_following_gives_old_events_then_new_ones(log):
    log.append("s", say("old"))
    stop = threading.Event()
    events = log.follow(session="s", stop=stop)
    assert next(events).payload == say("old")
    with EventLog(log.path) as other:
        other.append("elsewhere", say("no"))
        other.append("s", say("new"))
    assert next(events).payload == say("new")
    stop.set()
    assert list(events) == []


def test_a_read_streams_while_the_log_is_written(log):
    log.append("s", *[say(str(number)) for number in range(1200)])
    for event in log.read():
        if event.position % 400 == 0:
            log.append("copy", event.payload)
    assert texts(log.session("copy").messages) == ["399", "799", "1199"]


def test_a_write_is_folded_from_memory(log):
    statements = []
    log.db.conn.set_trace_callback(statements.append)
    log.append("s1", ConversationMessage.user_text("half \ud83d"), ConversationMessage.assistant_text("hi"))
    assert not [sql for sql in statements if "data FROM events WHERE position >" in sql]
    assert log.session("s1").title == "half \ufffd"
