"""What must hold of a run's file, of an agent's database, and of what lies beside a log, however damaged.

A database is given as JSON lines: each is a table's name and one of its rows.
"""

import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import httpx2

from eventlog import EventLog, import_transcripts, redact, verify
from eventlog.adapters.run_files import loaded
from eventlog.apis.registry import RECORDED_APIS
from eventlog.errors import BadInput, StorageError
from eventlog.export.restore import kept_files, restore
from eventlog.ingest.readers.file import RECENT_RECORDS
from eventlog.model.messages import ConversationMessage
from eventlog.recording.fetching import played_fetch
from eventlog.recording.playing import played_step
from eventlog.replay.asked import Asked
from eventlog.replay.player import Player
from eventlog.reports.staleness import staleness
from tests.formats import editor_builders as editors
from tests.formats import more_builders as more
from tests.fuzz.oracle import check_log
from tests.fuzz.wire import ANSWER
from tests.support import claude_prompt, jsonl, live_texts, message, rows, write

_CALL = {"api": "openai", "settings": {"model": "m"}, "messages": [message("user", "go")]}
_RESPONSE = {"status": 200, "type": "application/json", "headers": {"a": "1"}, "request_id": "r"}
_CALLS = [
    _CALL | {"sent": 0, "answered": 0, "response": _RESPONSE | {"body": json.dumps(ANSWER)}},
    {"messages_kept": 1, "side": True, "answer": message("assistant", "Done", 1)},
    _CALL | {"conversation": 2, "error": {"text": "Busy", "kind": "k", "status": 529, "native": {"body": "Busy"}}},
    {"fetch": "GET http://tools.test/", "body_base64": "AA==", "response": {"status": 200, "headers": ["a: b"]}},
    {"fetch": "GET http://tools.test/", "response": {"status": 200, "ending": "broken", "body": "x"}},
]
RUNS = [
    jsonl({"eventlog_run": 1, "hosts": ["tools.test"], "calls": _CALLS}),
    b"eventlog_run: 1\ncalls:\n- fetch: GET http://a/\n  body: !lines\n  - a\n  response:\n    status: 200\n",
]

_CHAT = {"name": "Named", "fullConversationHeadersOnly": [{"bubbleId": said["bubbleId"]} for said in editors.BUBBLES]}
CURSOR_ROWS = jsonl(
    ["cursorDiskKV", {"key": "composerData:s1", "value": _CHAT}],
    *(["cursorDiskKV", {"key": f"bubbleId:s1:{said['bubbleId']}", "value": said}] for said in editors.BUBBLES),
)


def _row(table, row_id, second, **columns):
    times = dict.fromkeys(("time_created", "time_updated"), more.START_MS + 1000 * second)
    return [table, {"id": row_id, "session_id": "ses_1", **times, **columns}]


_ASKED = more.OPENCODE[0]
_TOOL = {"type": "tool", "id": "c", "name": "shell", "state": {"status": "error", "input": {}, "error": {"type": "x"}}}
_TIMES = dict.fromkeys(("created", "completed"), more.START_MS)
_ANSWERED = {"model": {"id": "m"}, "time": _TIMES, "tokens": {"input": 1}, "content": [_TOOL]}
OPENCODE_ROWS = jsonl(
    *(
        _row(table, "ses_1", 0, title="Named", directory="/app", model={"id": "m"})
        for table in ("session", "session_v2")
    ),
    _row("message", "m1", 1, data=_ASKED["info"]),
    _row("part", "p1", 1, message_id="m1", data=_ASKED["parts"][0]),
    _row("session_message", "m2", 2, type="user", seq=1, data={"text": "two"}),
    _row("session_message", "m3", 3, type="assistant", seq=2, data=_ANSWERED),
    _row("session_message", "m4", 4, type="shell", seq=3, data={"command": "ls", "exit": 2, "output": {"output": "a"}}),
    _row(
        "session_message",
        "m5",
        5,
        type="compaction",
        seq=4,
        data=_ANSWERED | {"status": "completed", "summary": "so far"},
    ),
)
NOTE = jsonl({"folders": {".": [1.5, ["*.db"]]}, "reached": None})
# Each is where to change a byte, and its new value.
DAMAGE = [b"\x10\x05\x00", b"\x2f\xf0\x07\x1f\xe0\x01"]


def check_run(folder, raw):
    """It is refused as it is opened, or else each of its responses can be given."""
    try:
        with loaded(write(folder / "run.yaml", raw)) as (log, session_id):
            player = Player(log, session_id)
    except BadInput:
        return
    for step in player.steps:
        with suppress(BadInput, httpx2.RequestError):
            played_step(step, Asked(RECORDED_APIS[step.settings.api], step.settings, [], []))
    for fetch in player._unused_fetches:
        with suppress(httpx2.RequestError):
            assert not fetch.response or 100 <= played_fetch(fetch.response).status_code <= 999


def check_database(name, folder, raw):
    """It is imported once, and what the log keeps of it can be shown and restored."""
    try:
        write_database(folder / name, raw)
    except (AttributeError, OverflowError, RecursionError, TypeError, ValueError, sqlite3.Error):
        return
    with EventLog(folder / "log.db", synchronous="NORMAL") as log:
        import_transcripts(log, folder / name)
        assert import_transcripts(log, folder / name).events == 0
        check_log(log)
        list(restore(log, kept_files(log), folder / "restored"))


def write_database(path, raw):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA synchronous = OFF")
        for table, row in map(json.loads, raw.splitlines()):
            values = [json.dumps(value) if isinstance(value, dict) else _as_blob(value) for value in row.values()]
            db.execute(f"CREATE TABLE IF NOT EXISTS [{table}] ([{'], ['.join(row)}])")
            db.execute(f"INSERT INTO [{table}] VALUES ({', '.join('?' * len(row))})", values)


def _as_blob(value):
    return json.dumps(value).encode() if isinstance(value, list) else value


def check_note(folder, raw):
    """The note only gives advice, so it stops neither a report nor an import."""
    with EventLog(folder / "log.db", synchronous="NORMAL") as log:
        write(Path(f"{log.path}-imported"), raw)
        staleness(log.store, 0)
        assert import_transcripts(log, write(folder / "s1.jsonl", claude_prompt("u1", "one"))).events


def check_private_file(folder, raw):
    """A write goes through, or fails with the file's name. The log stays sound."""
    with EventLog(folder / "log.db", synchronous="NORMAL") as log:
        log.append("s1", ConversationMessage.user_text("say made-up-1"))
        redact(log, text="made-up-1")
    content = bytearray((path := folder / "log.db-private").read_bytes())
    used = [index for index, byte in enumerate(content) if byte]
    for high, low, byte in zip(raw[::3], raw[1::3], raw[2::3], strict=False):
        content[used[(high * 256 + low) % len(used)]] = byte
    path.write_bytes(content)
    with EventLog(folder / "log.db", synchronous="NORMAL") as log:
        try:
            log.append("s1", ConversationMessage.user_text("again made-up-1"))
        except StorageError as error:
            assert path.name in str(error)
        path.unlink()
        assert verify(log).ok


def check_bookmark(folder, raw):
    """Whatever a bookmark says, the next import gets just the new line. Each pair of bytes changes one of its words."""
    said = [str(number) for number in range(RECENT_RECORDS + 5)]
    lines = [claude_prompt(f"u{text}", text, parentUuid=f"u{int(text) - 1}") for text in said]
    with EventLog(folder / "log.db", synchronous="NORMAL") as log:
        import_transcripts(log, write(folder / "s1.jsonl", *lines[:-1]))
        [(bookmark,)] = rows(log, "SELECT signature FROM seen_files WHERE signature LIKE 'read to %'")
        words = bookmark.split()
        for place, number in zip(raw[::2], raw[1::2], strict=False):
            words[(start := place % (len(words) + 1)) : start + 1] = [str(number ** (1 + place // 64))]
        with closing(sqlite3.connect(log.path)) as db, db:
            db.execute("UPDATE seen_files SET signature = ? WHERE signature = ?", (" ".join(words), bookmark))
        assert import_transcripts(log, write(folder / "s1.jsonl", *lines)).events == 1
        assert live_texts(log, "s1") == said
