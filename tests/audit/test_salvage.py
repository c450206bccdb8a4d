import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from eventlog import ConversationMessage, EventLog, checkpoint, import_transcripts, redact, verify
from eventlog.audit.salvage import salvage
from tests.audit.support import SECRET, everything_in, fill, flipped, tamper
from tests.support import claude_prompt, write

PAGE = 4096
EVENTS = 313


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A log with interior, leaf and overflow pages, a redaction, and a checkpoint of its first 8 events."""
    folder = tmp_path_factory.mktemp("salvage")
    with EventLog(folder / "log.db") as log:
        fill(log, folder)
        (folder / "early").write_text(checkpoint(log))
        lines = [claude_prompt(f"p{n}", f"line {n}", session="s3") for n in range(300)]
        import_transcripts(log, write(folder / "s3.jsonl", *lines))
        log.append("long", ConversationMessage.user_text("word " * 3000))
        log.append("s2", ConversationMessage.user_text("last"))
        redact(log, text=SECRET)
        assert log.position == EVENTS
        (folder / "whole").write_text(checkpoint(log))
    return folder / "log.db"


def stored(path):
    with EventLog(path, read_only=True) as log:
        assert verify(log).ok
        return {
            each.event.event_id: (each.event.session_id, each.event.data, each.record)
            for each in log.store.read_stored()
            if each.event.type != "loss"
        }


def page_of(path, table, kind):
    """The number and cell count of the last page of a kind."""
    with closing(sqlite3.connect(path)) as db:
        if ("ENABLE_DBSTAT_VTAB",) not in db.execute("PRAGMA compile_options").fetchall():
            pytest.skip("this SQLite can't list its pages")
        sql = "SELECT pageno, ncell FROM dbstat WHERE name = ? AND pagetype = ? ORDER BY path DESC"
        return db.execute(sql, (table, kind)).fetchone()


def zeroed(raw, page):
    return raw[: (page - 1) * PAGE] + bytes(PAGE) + raw[page * PAGE :]


def salvaged(original, folder, raw):
    """Salvages some bytes, and checks that the report tells the truth about the copy."""
    damaged, copy = folder / "damaged.db", folder / "copy.db"
    damaged.write_bytes(raw)
    copy.unlink(missing_ok=True)
    result = salvage(damaged, copy)
    assert damaged.read_bytes() == raw
    before, after = stored(original), stored(copy)
    assert after.items() <= before.items()
    lost = [before[event_id][0] for event_id in before.keys() - after.keys()]
    assert result.lost == {session_id: lost.count(session_id) for session_id in lost}
    with EventLog(copy, read_only=True) as log:
        assert SECRET.encode() not in everything_in(log)
        for name, size in (("early", 8), ("whole", EVENTS)):
            note = original.with_name(name).read_text()
            assert verify(log, checkpoint=note, allow_erased=True).ok == (size <= result.unchanged)
    return result


@pytest.mark.parametrize(
    ("table", "kind"),
    [
        ("events", "internal"),
        ("sources", "internal"),
        ("sqlite_autoindex_events_1", "leaf"),
        ("sqlite_autoindex_events_2", "leaf"),
        ("sqlite_autoindex_events_1", "internal"),
        ("projections", "leaf"),
        ("session_facts", "leaf"),
        ("search_data", "leaf"),
    ],
)
@pytest.mark.long
def test_a_page_with_no_events_on_it_costs_nothing(original, tmp_path, table, kind):
    assert salvaged(original, tmp_path, zeroed(original.read_bytes(), page_of(original, table, kind)[0])).is_whole


def test_the_first_page_costs_nothing(original, tmp_path):
    assert salvaged(original, tmp_path, zeroed(original.read_bytes(), 1)).is_whole


def test_a_page_of_records_costs_their_events(original, tmp_path):
    page, rows = page_of(original, "sources", "leaf")
    assert salvaged(original, tmp_path, zeroed(original.read_bytes(), page)).lost == {"s3": rows}


def test_the_last_events_are_missed_and_so_are_those_that_their_redaction_vouched_for(original, tmp_path):
    lost = salvaged(original, tmp_path, zeroed(original.read_bytes(), page_of(original, "events", "leaf")[0])).lost
    assert (lost["$redactions"], lost["s1"]) == (1, 4)


def test_the_rest_of_a_long_row_costs_that_event(original, tmp_path):
    page, _ = page_of(original, "events", "overflow")
    assert salvaged(original, tmp_path, zeroed(original.read_bytes(), page)).lost == {"long": 1}


def test_without_its_id_a_log_keeps_its_events_and_loses_its_checkpoints(original, tmp_path):
    result = salvaged(original, tmp_path, zeroed(original.read_bytes(), page_of(original, "log", "leaf")[0]))
    assert (result.saved, result.unchanged, result.is_whole) == (EVENTS, 0, False)


def test_a_flipped_bit_costs_one_event_which_import_brings_back(original, tmp_path):
    raw = original.read_bytes()
    assert salvaged(original, tmp_path, flipped(raw, raw.index(b'"line 150"') + 2, 0)).lost == {"s3": 1}
    with EventLog(tmp_path / "copy.db") as log:
        import_transcripts(log, original.with_name("s3.jsonl"))
        assert sorted(each.message.text for each in log.session("s3").live) == sorted(f"line {n}" for n in range(300))


def test_every_page_in_turn(original, tmp_path, request):
    raw = original.read_bytes()
    pages = len(raw) // PAGE
    for page in range(1, pages + 1, 1 if request.config.getoption("--long") else 25):
        assert salvaged(original, tmp_path, zeroed(raw, page)).saved > EVENTS - 50
    assert salvaged(original, tmp_path, raw[:-PAGE]).saved > EVENTS - 50


def test_events_that_are_only_in_the_write_ahead_log_are_saved(filled, tmp_path):
    for suffix in ("", "-wal"):  # By another process, so that this one keeps its locks.
        subprocess.run(["cp", f"{filled.path}{suffix}", f"{tmp_path}/a.db{suffix}"], check=True)
    assert salvage(tmp_path / "a.db", tmp_path / "b.db").is_whole
    assert stored(tmp_path / "b.db") == stored(filled.path)


def test_errors_point_to_the_command_and_it_says_what_was_lost(original, tmp_path, cli):
    cut = tmp_path / "cut.db"
    cut.write_bytes(original.read_bytes()[:-PAGE])
    for command in (
        ["sessions"],
        ["verify"],
        ["rebuild"],
        ["backup", tmp_path / "no.db"],
        ["sql", "SELECT * FROM log"],
    ):
        assert "--salvage" in cli(*command, db=cut, code=1).stderr
    edited = shutil.copy(original, tmp_path / "edited.db")
    tamper(edited, "UPDATE events SET data = '{}' WHERE position = 20")
    said = cli("backup", tmp_path / "new.db", "--salvage", db=edited, code=1).stdout
    assert "  s3: 1 event\nCheckpoints of up to 19 events verify" in said
    assert "Nothing was lost" in cli("backup", tmp_path / "same.db", "--salvage", db=original).stdout
