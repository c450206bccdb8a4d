"""Changes to the schema and the bookkeeping: `verify` finds them, and `rebuild` mends them."""

import os
import shutil
import sqlite3
from contextlib import closing, suppress

import pytest

from eventlog import EventLog, EventLogError, backup, checkpoint, import_transcripts, redact, verify
from tests.audit.support import fill
from tests.promises.test_old_logs import FIRST
from tests.support import EXAMPLE, projected

FORGERIES = {
    "a column that shadows one in a view": "ALTER TABLE events ADD COLUMN call_position DEFAULT 3",
    "a trigger that drops appends": "CREATE TRIGGER t BEFORE INSERT ON events BEGIN SELECT RAISE(IGNORE); END",
    "a trigger that rewrites rows": "CREATE TRIGGER t AFTER INSERT ON Session_facts BEGIN DELETE FROM responses; END",
    "a trigger on the cursors": "CREATE TRIGGER t BEFORE UPDATE ON projections BEGIN SELECT RAISE(IGNORE); END",
    "a dropped guard": "DROP TRIGGER events_no_delete",
    "a dropped index of the events": "DROP INDEX source_events",
    "a dropped index of a projection": "DROP INDEX responses_by_session",
    "a unique index": "CREATE UNIQUE INDEX one_each ON responses (output_tokens, position)",
    "a table that hides a function": "CREATE TABLE json_each (value)",
    "a table in place of a view": "DROP VIEW messages; CREATE TABLE messages (text)",
    "two cursors": """
        CREATE TABLE p AS SELECT * FROM projections; INSERT INTO p SELECT * FROM p WHERE name = 'tokens';
        PRAGMA legacy_alter_table = ON; DROP TABLE projections; ALTER TABLE p RENAME TO projections""",
    "a claim to the sources": """UPDATE projections SET objects = '[["table","sources"]]' WHERE name = 'tokens'""",
    "a stranger's claim to the events": """INSERT INTO projections VALUES ('x', 1, 0, '[["table","EVENTS"]]')""",
    "a list of tables that is no list": "UPDATE projections SET objects = 'oops' WHERE name = 'tokens'",
    "a file seen larger": "UPDATE seen_files SET signature = '1 99999 1 1'",
    "a file seen and never stored": "INSERT INTO seen_files VALUES (x'00', '1 99999 1 1', NULL)",
}


def edit(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def problems(path):
    with EventLog(path, read_only=True) as log:
        return verify(log).problems


@pytest.mark.parametrize("forgery", FORGERIES)
def test_verify_finds_it_and_rebuild_mends_it(filled, forgery):
    before, note = projected(filled), checkpoint(filled)
    edit(filled.path, FORGERIES[forgery])
    assert "rebuild" in problems(filled.path)[0].text
    with EventLog(filled.path) as log:
        log.rebuild()
        assert verify(log, checkpoint=note).problems == ()
        assert projected(log) == before


def test_a_users_own_tables_views_and_plain_indexes_are_allowed_and_kept(filled):
    script = """
        CREATE TABLE notes (text UNIQUE); INSERT INTO notes VALUES ('mine'); CREATE INDEX by_type ON events (type);
        CREATE TRIGGER tidy AFTER INSERT ON notes BEGIN SELECT 1; END; CREATE VIEW titles AS SELECT title FROM sessions;
        ANALYZE
    """
    edit(filled.path, script)
    assert problems(filled.path) == ()
    edit(filled.path, """UPDATE projections SET objects = '[["table","notes"]]' WHERE name = 'tokens'""")
    filled.rebuild()
    assert filled.store.fetch("SELECT * FROM notes") == [("mine",)]
    assert len(filled.store.fetch("SELECT 1 FROM sqlite_master WHERE name IN ('by_type', 'tidy', 'titles')")) == 3


@pytest.mark.parametrize("name", ["tokens", "absent"])
def test_no_list_of_tables_makes_opening_or_redacting_drop_the_truth(filled, name):
    claim = '[["table","responses"],["view","token_totals"],["table","reported_totals"],["virtual","Sources"]]'
    claim = claim if name == "tokens" else '[["virtual","sources"]]'
    edit(filled.path, f"INSERT OR REPLACE INTO projections VALUES ('{name}', 0, 0, '{claim}')")
    with EventLog(filled.path) as log:
        with suppress(EventLogError):
            redact(log, positions=[7])
        assert log.store.at(6).record


def test_files_that_were_really_imported_verify(log, monkeypatch):
    monkeypatch.setattr("time.time_ns", lambda: 2**62)  # Only a file that has not changed lately is remembered.
    import_transcripts(log, EXAMPLE)
    assert log.store.fetch("SELECT 1 FROM seen_files WHERE signature != ''")
    assert problems(log.path) == ()
    redact(log, session=log.sessions()[0].session_id)
    import_transcripts(log, EXAMPLE)
    assert problems(log.path) == ()


def test_an_outdated_projection_is_not_compared_and_no_report_believes_it(tmp_path):
    path = shutil.copy(FIRST / "log.sqlite", tmp_path / "old.db")
    edit(path, "UPDATE sessions SET title = 'forged'")
    with EventLog(path, read_only=True) as old:
        assert backup(old, tmp_path / "copy.db").ok
        assert (
            "the projection sessions is outdated, and was not compared; run `eventlog rebuild`" in verify(old).unproved
        )
        assert "forged" not in [session.title for session in old.sessions()]


@pytest.mark.parametrize("table", ["session_facts", "responses_by_session", "search_data", "seen_files"])
def test_rebuild_mends_a_damaged_page_outside_the_truth(db_path, tmp_path, table):
    with EventLog(db_path) as log:
        fill(log, tmp_path)
        before = projected(log)
        ((page,),) = log.store.fetch("SELECT rootpage FROM sqlite_master WHERE name = ?", (table,))
    with db_path.open("r+b") as file:
        os.pwrite(file.fileno(), bytes(4096), (page - 1) * 4096)
    with EventLog(db_path) as log:
        log.rebuild()
        assert (verify(log).problems, projected(log)) == ((), before)


def test_an_earlier_releases_log_answers_read_only_as_it_does_once_upgraded(tmp_path):
    def answers(log):
        found = (log.sessions(), log.tool_calls(), log.token_totals(), log.search("started"))
        return found, log.store.fetch("SELECT * FROM turns")

    path = shutil.copy(FIRST / "log.sqlite", tmp_path / "old.db")
    with EventLog(path, read_only=True) as old:
        before = answers(old)
        assert path.read_bytes() == (FIRST / "log.sqlite").read_bytes()
        with EventLog(path) as log:
            log.catch_up()
            assert answers(log) == before
            redact(log, session="s1")
            log.catch_up()
            assert answers(old) == answers(log) != before
