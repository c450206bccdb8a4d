import json
import sqlite3
from contextlib import closing

import pytest

from eventlog import EventLog, import_transcripts, reparse
from tests.formats.editor_builders import BUBBLES, CURSOR, bubble, cursor_command
from tests.formats.more_builders import actions, spent
from tests.support import live_texts, rows, stored_bytes, write

OUTCOMES = [("agent", "ls", "error", 2), ("agent", "rm x", "denied", None)]


@pytest.fixture
def save(home):
    """Writes the chat s1 as the editor does."""
    path = write(home / ".config/Cursor/User/globalStorage/state.vscdb", b"")
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        for table in ("ItemTable", "cursorDiskKV"):
            db.execute(f"CREATE TABLE {table} (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB)")
        db.execute("INSERT INTO ItemTable VALUES ('cursorAuth/accessToken', 'never-to-be-kept')")
        db.execute("INSERT INTO cursorDiskKV VALUES ('composerData:unused', NULL)")

        def put(*bubbles):
            headers = [{"bubbleId": said["bubbleId"]} for said in bubbles]
            chat = {"name": "Named", "fullConversationHeadersOnly": headers, "blobEncryptionKey": "never-to-be-kept"}
            values = {"composerData:s1": chat} | {f"bubbleId:s1:{said['bubbleId']}": said for said in bubbles}
            db.executemany("INSERT INTO cursorDiskKV VALUES (?, ?)", [(key, json.dumps(values[key])) for key in values])

        yield put


def test_a_transcript_has_actions_but_no_outcomes_or_tokens(log, home, cli):
    folder = home / ".cursor/projects/app/agent-transcripts/s1"
    write(folder / "s1.jsonl", *CURSOR)
    write(folder / "subagents/s2.jsonl", CURSOR[0])
    cli("import")
    assert rows(log, "SELECT session_id, parent_session_id, title FROM sessions") == [
        ("s1", None, "one"),
        ("s2", "s1", "one"),
    ]
    assert rows(log, "SELECT occurred_at, target, status FROM actions") == [
        ("2026-04-02T09:00:00.000Z", "ls", "unknown")
    ]
    assert spent(log) == {"s1": (2, None, None, None, None)}


def test_an_editors_chat_is_followed_and_its_transcript_left_out(log, home, cli, save):
    write(home / ".cursor/projects/app/agent-transcripts/s1/s1.jsonl", *CURSOR)
    for bubbles in ([BUBBLES[0], cursor_command(2, "ls", "loading")], BUBBLES, [*BUBBLES[:4], bubble(6, 1, "instead")]):
        save(*bubbles)
        cli("import")
    assert actions(log) == OUTCOMES
    assert [text for text in live_texts(log, "s1") if text] == ["one", "two", "instead"]
    assert spent(log) == {"s1": (2, 10, 1, 0, 0)}
    assert rows(log, "SELECT agent, project, title FROM sessions") == [("cursor", "C:\\my app", "Named")]
    assert b"never-to-be-kept" not in stored_bytes(log)
    assert reparse(log).events == 0


def test_a_restored_chat_is_the_same_session(log, cli, save, tmp_path):
    save(*BUBBLES)
    cli("import")
    cli("restore", "--to", tmp_path / "back")
    assert json.loads((tmp_path / "back/s1.json").read_text())["bubbles"] == BUBBLES
    with EventLog(tmp_path / "other.db") as other:
        for target in (log, other):
            import_transcripts(target, tmp_path / "back")
            assert (actions(target), spent(target)) == (OUTCOMES, {"s1": (2, 10, 1, 0, 0)})


def test_a_transcript_is_kept_where_the_editor_has_no_messages_for_it(log, home, cli, save):
    write(home / ".cursor/projects/app/agent-transcripts/s1/s1.jsonl", *CURSOR)
    save()
    cli("import")
    assert rows(log, "SELECT target FROM actions") == [("ls",)]
