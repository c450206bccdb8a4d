import json
import sqlite3
import threading
import time
from contextlib import closing, suppress
from itertools import islice

import pytest

from eventlog import EventLog, import_transcripts, redact, reparse, verify
from eventlog.errors import BadInput
from eventlog.export.restore import kept_files, restore
from eventlog.formats.opencode import database
from eventlog.ingest.discovery import usual_folders
from eventlog.ingest.status import agent_files, concerns
from eventlog.ingest.watch import watch
from tests.formats.more_builders import (
    OPENCODE,
    START_MS,
    actions,
    export,
    opencode_message,
    opencode_step,
    opencode_tool,
    spent,
)
from tests.fuzz.mutations import with_each_value_replaced
from tests.fuzz.oracle import check_parser
from tests.support import live_texts, projected, rows, stored_bytes, write

SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
CREATE TABLE session (id PRIMARY KEY, parent_id, directory, title, version, time_created, time_updated, api_token);
CREATE TABLE message (id PRIMARY KEY, session_id, time_created, time_updated, data);
CREATE TABLE part (id PRIMARY KEY, message_id, session_id, time_created, time_updated, data);
CREATE TABLE credential (value);
INSERT INTO credential VALUES ('never-to-be-read');
"""
SECRET = "hunter2-hunter2"
COMPACTED = ["so far", "two", "three", "four"]


class Database:
    """Writes as OpenCode does, and stays open, so that its newest rows are in the WAL."""

    def __init__(self, path):
        path.parent.mkdir(parents=True)
        self.path, self.db, self._clock = path, sqlite3.connect(path, isolation_level=None), time.time_ns() // 10**6
        self.db.executescript(SCHEMA)

    def start(self, session="ses_1", second=0, parent=None):
        row = (session, parent, "/app", "Named", "1.0", *[START_MS + 1000 * second] * 2, "never-to-be-read")
        self.db.execute("INSERT INTO session VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def put(self, *messages):
        for message in messages:
            self._clock += 1
            info = message["info"]
            row = (info["id"], info["sessionID"], info["time"]["created"], self._clock, self._data(info))
            self.db.execute("REPLACE INTO message VALUES (?, ?, ?, ?, ?)", row)
            self.db.execute("DELETE FROM part WHERE message_id = ?", row[:1])
            for part in message["parts"]:
                self.db.execute("INSERT INTO part VALUES (?, ?, ?, ?, ?, ?)", (part["id"], *row[:4], self._data(part)))

    def delete(self, *messages):
        for message in messages:
            self.db.execute("DELETE FROM message WHERE id = ?", (message["info"]["id"],))
            self.db.execute("DELETE FROM part WHERE message_id = ?", (message["info"]["id"],))

    def _data(self, form):
        return json.dumps({key: value for key, value in form.items() if key not in ("id", "sessionID", "messageID")})


@pytest.fixture
def opencode(home):
    agent = Database(home / ".local/share/opencode/opencode.db")
    agent.start()
    with closing(agent.db):
        yield agent


def restored(log, folder):
    assert {each.outcome for each in restore(log, kept_files(log), folder)} == {"written"}
    return json.loads((folder / "ses_1.json").read_text())


def unfinished(number, *parts):
    return opencode_message(number, "assistant", *parts, time={"created": START_MS + 1000 * number})


@pytest.mark.parametrize("order", [("database",), ("export",), ("database", "export"), ("export", "database")])
def test_the_database_and_an_export_are_one_session(log, opencode, tmp_path, order):
    opencode.put(*OPENCODE)
    paths = {"database": opencode.path, "export": write(tmp_path / "saved.json", export(*OPENCODE))}
    for name in order:
        assert import_transcripts(log, paths[name]).notices == []
    assert spent(log) == {"ses_1": (3, 30, 7, 3, 300)}
    assert live_texts(log, "ses_1") == COMPACTED
    assert actions(log) == [("agent", "ls", "error", 2)]
    assert rows(log, "SELECT count(*) FROM messages") == [(7,)]
    assert rows(log, "SELECT agent, project, title FROM sessions") == [("opencode", "/app", "Named")]
    reparse(log)
    assert (concerns(log).unknown_kinds, live_texts(log, "ses_1"), reparse(log).events) == ([], COMPACTED, 0)


def test_the_database_is_only_read_and_its_credentials_never_are(log, opencode, tmp_path, monkeypatch):
    opencode.put(*OPENCODE)
    write(opencode.path.with_name("auth.json"), {"role": "user", "content": "never-to-be-read"})
    files = [opencode.path, opencode.path.with_name("opencode.db-wal")]
    before, tables, connect = [each.read_bytes() for each in files], set(), sqlite3.connect

    def spying(path, *arguments, **options):
        db = connect(path, *arguments, **options)
        if "opencode.db" in str(path):
            db.set_authorizer(lambda action, table, *_: (action == sqlite3.SQLITE_READ and tables.add(table)) or 0)
        return db

    monkeypatch.setattr(sqlite3, "connect", spying)
    assert import_transcripts(log, opencode.path.parent).notices == []
    assert tables == {"sqlite_master", "session", "message", "part"}
    assert [each.read_bytes() for each in files] == before
    assert b"never-to-be-read" not in stored_bytes(log)
    assert restored(log, tmp_path / "out") == export(*OPENCODE)


def test_an_answer_that_was_never_finished_is_kept_after_a_while(log, opencode, monkeypatch):
    opencode.put(OPENCODE[0])
    opencode.put(unfinished(2, {"type": "text", "text": "Loo", "time": {"start": START_MS}}))
    import_transcripts(log, opencode.path)
    assert live_texts(log, "ses_1") == ["one"]
    monkeypatch.setattr("eventlog.formats.opencode.database._ABANDONED_AFTER_S", -60)
    import_transcripts(log, opencode.path)
    assert live_texts(log, "ses_1") == ["one", "Loo"]


def test_a_message_that_is_being_written_is_logged_once(log, opencode, tmp_path):
    said, other = {"type": "text", "text": "Looking", "time": {"start": START_MS, "end": START_MS}}, "c2"
    done = [opencode_tool("completed", call, output=call, metadata={"exit": 0}) for call in ("c", other)]
    states = [
        unfinished(2, said | {"text": "Loo", "time": {"start": START_MS}}),
        unfinished(2, said, opencode_tool("pending", input={})),
        unfinished(2, said, opencode_tool("running", metadata={"output": "a"}), opencode_tool("running", other)),
        unfinished(2, said, opencode_tool("running", metadata={"output": "ab"}), opencode_tool("running", other)),
        unfinished(2, said, opencode_tool("running"), done[1]),
        opencode_message(2, "assistant", said, *done, opencode_step(3)),
    ]
    opencode.put(OPENCODE[0])
    added = []
    for state in states:
        opencode.put(state)
        added.append(import_transcripts(log, opencode.path))
    assert [each.messages for each in added] == [1, 1, 2, 0, 1, 1]
    assert added[3].events == 0  # A command's output so far is not kept again and again.
    assert (spent(log), actions(log)) == ({"ses_1": (1, 10, 3, 1, 100)}, [("agent", "ls", "ok", 0)] * 2)
    assert live_texts(log, "ses_1") == ["one", "Looking", "", "", "", ""]
    assert restored(log, tmp_path / "out") == export(OPENCODE[0], states[-1])
    assert reparse(log).sessions == 0


@pytest.mark.parametrize(
    ("gone", "expected"),
    [
        (slice(6, 7), COMPACTED[:3]),
        (slice(2, 7), ["one", "", ""]),
        (slice(3, 4), ["so far", "two", "four"]),
        (slice(0, 7), []),
    ],
    ids=["the last", "back over a compaction", "one in the middle", "all"],
)
@pytest.mark.parametrize("then", [[], ["next"]], ids=["and no more", "and a new prompt"])
def test_deleted_messages_leave_the_conversation_and_still_count(log, opencode, tmp_path, gone, expected, then):
    opencode.put(*OPENCODE)
    import_transcripts(log, opencode.path)
    opencode.delete(*OPENCODE[gone])
    opencode.put(*(new := [opencode_message(8, "user", text) for text in then]))
    import_transcripts(log, opencode.path)
    assert (live_texts(log, "ses_1"), spent(log)) == (expected + then, {"ses_1": (3, 30, 7, 3, 300)})
    assert restored(log, tmp_path / "out") == export(*(each for each in OPENCODE if each not in OPENCODE[gone]), *new)
    before = projected(log)
    assert (reparse(log).sessions, projected(log)) == (0, before)


def test_a_changed_row_takes_the_place_of_the_old_one(log, opencode):
    opencode.put(*OPENCODE[2:4], OPENCODE[6])
    import_transcripts(log, opencode.path)
    opencode.put(opencode_message(4, "assistant", "other", opencode_step(1)))
    import_transcripts(log, opencode.path)
    assert (live_texts(log, "ses_1"), spent(log)) == (["two", "other", "four"], {"ses_1": (1, 10, 1, 1, 100)})


def test_a_writer_is_never_in_the_way_and_half_a_transaction_is_never_seen(log, opencode):
    opencode.put(OPENCODE[0])
    opencode.db.execute("BEGIN IMMEDIATE")
    opencode.put(*OPENCODE[1:])
    assert import_transcripts(log, opencode.path).messages == 1
    opencode.db.execute("COMMIT")
    assert [each.not_imported for each in agent_files(log) if each.agent == "OpenCode"] == [1]
    assert import_transcripts(log, opencode.path).messages == 6


def test_a_session_that_has_not_changed_is_not_read_again(log, opencode, monkeypatch):
    opencode.put(*OPENCODE)
    import_transcripts(log, opencode.path)
    monkeypatch.setattr(database, "_records", lambda *_: pytest.fail("it was read"))
    assert import_transcripts(log, opencode.path).events == 0


def test_watch_follows_the_wal(db_path, opencode):
    stop, waiting = threading.Event(), list(OPENCODE)
    timeout = threading.Timer(30, stop.set)
    timeout.start()
    with EventLog(db_path) as log:
        for _ in watch(log, usual_folders(), pytest.fail, stop=stop):
            if waiting:
                opencode.put(*waiting[:3])
                del waiting[:3]
            elif live_texts(log, "ses_1") == COMPACTED:
                stop.set()
        timeout.cancel()
        assert (live_texts(log, "ses_1"), spent(log)) == (COMPACTED, {"ses_1": (3, 30, 7, 3, 300)})


def test_redacted_text_stays_masked_when_its_row_changes(log, opencode, tmp_path):
    said = f"the key is {SECRET}"
    running = unfinished(2, said, opencode_tool("running", input={"command": f"echo {SECRET}"}))
    opencode.put(opencode_message(1, "user", said), running)
    import_transcripts(log, opencode.path)
    redact(log, text=SECRET)
    done = opencode_tool("completed", input={"command": f"echo {SECRET}"}, output=SECRET)
    for summary in ({"diffs": []}, {"diffs": ["a.py"]}):
        opencode.put(opencode_message(1, "user", said, summary=summary))
        opencode.put(opencode_message(2, "assistant", said, done, opencode_step(3), mode=str(summary)))
        import_transcripts(log, opencode.path)
    assert reparse(log).failed == 0
    assert SECRET.encode() not in stored_bytes(log)
    assert rows(log, "SELECT count(*) FROM events WHERE instr(data, ?)", SECRET) == [(0,)]
    assert live_texts(log, "ses_1") == ["the key is [REDACTED]"] * 2 + ["", ""]
    assert (spent(log), verify(log).problems) == ({"ses_1": (1, 10, 3, 1, 100)}, ())
    assert restored(log, tmp_path / "out")["messages"][1]["parts"][1]["state"]["output"] == "[REDACTED]"


def test_a_redacted_message_stays_masked_when_its_row_changes(log, opencode):
    opencode.put(opencode_message(1, "user", "a private matter"), OPENCODE[1])
    import_transcripts(log, opencode.path)
    redact(log, positions=[log.session("ses_1").live[0].event.position])
    opencode.put(opencode_message(1, "user", "a private matter", summary={"diffs": []}), *OPENCODE[2:4])
    import_transcripts(log, opencode.path)
    assert b"private" not in stored_bytes(log)
    assert live_texts(log, "ses_1") == ["[REDACTED]", "", "", "two", "three"]
    assert spent(log) == {"ses_1": (2, 20, 3, 2, 200)}


def test_a_fork_and_a_subagent(log, opencode):
    opencode.start("ses_0", second=10)
    opencode.start("ses_2", second=3, parent="ses_1")
    opencode.put(*OPENCODE[:2], opencode_message(4, "assistant", "found", opencode_step(2), session="ses_2"))
    opencode.put(*json.loads(json.dumps(OPENCODE[:2]).replace("ses_1", "ses_0")))
    opencode.put(opencode_message(11, "assistant", "mine", opencode_step(4), session="ses_0"))
    import_transcripts(log, opencode.path)
    assert {name: counts[2] for name, counts in spent(log).items()} == {"ses_1": 1, "ses_2": 2, "ses_0": 4}
    assert rows(log, "SELECT session_id FROM sessions WHERE parent_session_id = 'ses_1'") == [("ses_2",)]
    assert len(actions(log)) == 1


def test_a_damaged_row_costs_no_other_and_is_kept(log, opencode):
    opencode.put(*OPENCODE[:4])
    opencode.db.execute("UPDATE message SET data = '{\"role\": \"us' WHERE id = 'msg_03_ses_1'")
    assert import_transcripts(log, opencode.path).damaged == 1
    assert (live_texts(log, "ses_1"), spent(log)["ses_1"][0]) == (["one", "", "", "three"], 2)
    assert b'\\"us' in stored_bytes(log)


def test_another_file_of_that_name_is_skipped_with_the_cause(log, tmp_path):
    (notice,) = import_transcripts(log, write(tmp_path / "opencode.db", b"no database " * 20)).notices
    assert "can't be read as OpenCode's database: file is not a database" in notice.text


def test_no_odd_value_in_a_row_stops_an_import_or_a_restore(log, opencode, request):
    opencode.put(*OPENCODE)
    import_transcripts(log, opencode.path)
    step = 1 if request.config.getoption("--long") else 47
    for raw in islice(with_each_value_replaced(stored_bytes(log), "lines"), 0, None, step):
        check_parser(database.OpenCodeDatabase, opencode.path, raw)
        with suppress(BadInput):
            assert "messages" in json.loads(b"".join(database.OpenCodeDatabase.restored(iter(raw.splitlines()))))


def test_a_database_of_the_users_choosing_is_found(log, tmp_path, cli, monkeypatch):
    chosen = Database(tmp_path / "my data?" / "work[1].sqlite")
    with closing(chosen.db):
        chosen.start()
        chosen.put(*OPENCODE)
    monkeypatch.setenv("OPENCODE_DB", str(chosen.path))
    cli("import")
    assert spent(log) == {"ses_1": (3, 30, 7, 3, 300)}


def test_watch_is_not_woken_for_ever_by_its_own_reading(log, opencode):
    opencode.put(*OPENCODE)
    opencode.db.close()
    stop = threading.Event()
    threading.Timer(2, stop.set).start()
    assert len(list(watch(log, usual_folders(), pytest.fail, stop=stop))) <= 4


@pytest.mark.parametrize(("model", "output"), [("gpt-5", 30), ("gemini-2.5-pro", 50)])
def test_a_row_from_before_totals_has_the_providers_own_output(log, tmp_path, model, output):
    step = {"type": "step-finish", "tokens": {"input": 10, "output": 30, "reasoning": 20}}
    import_transcripts(log, write(tmp_path / "a.json", export(opencode_message(2, "assistant", step, modelID=model))))
    assert spent(log) == {"ses_1": (1, 10, output, 0, 0)}


def upgrade(agent, *messages):
    """As OpenCode 2 does: the older tables stay. Each message is (id, second, type, data)."""
    agent.db.executescript("""
        CREATE TABLE IF NOT EXISTS session_v2 AS SELECT * FROM session;
        CREATE TABLE IF NOT EXISTS session_message (
            id PRIMARY KEY, session_id, type, seq, time_created, time_updated, data
        );
    """)
    for message_id, second, kind, data in messages:
        time = dict.fromkeys(("created", "completed"), START_MS + 1000 * second)
        row = (message_id, kind, second, time["created"], json.dumps({"time": time} | data))
        agent.db.execute("REPLACE INTO session_message VALUES (?1, 'ses_1', ?2, ?3, ?4, ?4, ?5)", row)


def second_answer(output, *content):
    tokens = {key: value for key, value in opencode_step(output)["tokens"].items() if key != "total"}
    return {"model": {"id": "gpt-5"}, "agent": "plan", "content": list(content), "tokens": tokens}


@pytest.mark.parametrize("was_imported", [False, True])
def test_a_migrated_session_counts_once_and_goes_on(log, opencode, tmp_path, was_imported):
    opencode.put(*OPENCODE[2:4])
    if was_imported:
        import_transcripts(log, opencode.path)
    state = {"status": "error", "input": {"command": "rm x"}, "error": {"type": "permission.rejected", "message": "No"}}
    upgrade(
        opencode,
        ("msg_03_ses_1", 3, "user", {"text": "two"}),
        ("msg_04_ses_1", 4, "assistant", second_answer(2, {"type": "text", "text": "three"})),
        ("a", 5, "user", {"text": "four"}),
        ("b", 6, "assistant", second_answer(8, {"type": "tool", "id": "c", "name": "shell", "state": state})),
        ("c", 7, "shell", {"command": "make", "status": "exited", "exit": 2, "output": {"output": "no rule"}}),
        ("d", 8, "idle", {}),
    )
    import_transcripts(log, opencode.path)
    assert spent(log) == {"ses_1": (2, 20, 10, 2, 200)}
    assert live_texts(log, "ses_1") == ["two", "three", "four", "", "", "$ make\nno rule"]
    assert actions(log) == [("agent", "rm x", "denied", None), ("person", "make", "error", 2)]
    assert concerns(log).unknown_kinds == []
    upgrade(opencode, ("e", 9, "compaction", second_answer(4) | {"status": "completed", "summary": "so far"}))
    import_transcripts(log, opencode.path)
    assert (live_texts(log, "ses_1"), spent(log)["ses_1"][2]) == (["so far"], 14)
    assert reparse(log).events == 0
    assert [message["id"] for message in restored(log, tmp_path)["messages"]][1:] == ["msg_04_ses_1", *"abcde"]
    with EventLog(tmp_path / "other.db") as other:
        import_transcripts(other, tmp_path / "ses_1.json")
        assert (spent(other), actions(other)) == (spent(log), actions(log))


def test_status_names_a_table_that_looks_like_sessions_and_is_not_read(log, opencode):
    opencode.db.executescript("CREATE TABLE session_v3 AS SELECT 1; CREATE TABLE empty_messages (id);")
    assert [name for agent in agent_files(log) for name in agent.unread] == [f"{opencode.path}, table session_v3"]


@pytest.fixture
def kilo(home):
    database = Database(home / ".local/share/kilo/kilo.db")
    with closing(database.db):
        database.start()
        database.put(*OPENCODE)


def test_kilo_has_the_same_tables(log, kilo, cli):
    cli("import")
    assert (rows(log, "SELECT agent FROM sessions"), spent(log)) == ([("kilo",)], {"ses_1": (3, 30, 7, 3, 300)})


def test_a_restored_kilo_session_is_still_kilos(kilo, cli, tmp_path):
    cli("import")
    cli("restore", "--to", tmp_path / "back")
    cli("import", tmp_path / "back", db=tmp_path / "other.db")
    assert cli("sql", "SELECT agent FROM sessions", "--csv", db=tmp_path / "other.db").stdout.split() == [
        "agent",
        "kilo",
    ]
