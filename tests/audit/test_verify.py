import sqlite3
import subprocess
import threading
from contextlib import closing

import pytest

from eventlog import BadProof, ConversationMessage, EventLog, backup, checkpoint, import_transcripts, redact, verify
from eventlog.audit import refold, verification
from eventlog.audit.findings import PROBLEMS_LISTED_MAX
from eventlog.store.hashing import commit, leaf_hash
from eventlog.store.records import pack
from eventlog.store.schema import GUARDS
from projections import Projection
from tests.audit.support import SECRET, fill, tamper, tampering

COPY = "session_id, version + 1, 'forged', type, occurred_at, recorded_at, salt, commitment, leaf, data"
EDITS = {
    "position": "position = 99",
    "session_id": "session_id = 's9'",
    "version": "version = 9",
    "version to a fraction": "version = version + 0.5",
    "event_id": "event_id = 'other'",
    "type": "type = 'record'",
    "occurred_at": "occurred_at = '2020-01-01T00:00:00.000Z'",
    "occurred_at to null": "occurred_at = NULL",
    "recorded_at": "recorded_at = '2020-01-01T00:00:00.000Z'",
    "salt": "salt = randomblob(16)",
    "salt to text": "salt = 'salt'",
    "commitment": "commitment = randomblob(32)",
    "leaf": "leaf = randomblob(32)",
    "data": "data = json_set(data, '$.injected', json('true'))",
    "data by a space": "data = data || ' '",
    "data to a blob": "data = CAST(data AS BLOB)",
    "data to no JSON": "data = 'oops'",
    "data to no UTF-8": "data = CAST(x'ff' AS TEXT)",
}


def places(log, **options):
    result = verify(log, **options)
    assert result.ok == bool(result) == (not result.problems)
    return {(problem.position, problem.session_id) for problem in result.problems}


def said(log, **options):
    return "\n".join(map(str, verify(log, **options).problems))


def test_a_whole_log_passes_and_says_what_it_could_not_prove(filled):
    result = verify(filled)
    assert (result.ok, result.events, result.redactions) == (True, 8, ())
    assert "newest events were removed" in result.unproved[0]


def test_every_column_is_in_the_matrix(filled):
    assert {name for (name,) in filled.store.fetch("SELECT name FROM pragma_table_info('events')")} <= EDITS.keys()


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.long
def test_an_edit_of_one_column_is_caught_and_placed(filled, tmp_path, edit):
    redact(filled, text=SECRET)
    # Redacted, imported, appended, and the redaction event itself.
    for position, session in ((3, "s1"), (6, "s1"), (8, "s2"), (9, "$redactions")):
        with closing(sqlite3.connect(filled.path)) as db:
            db.execute("VACUUM INTO ?", (str(copy := tmp_path / f"{position}.db"),))
        tamper(copy, f"UPDATE events SET {EDITS[edit]} WHERE position = {position}")
        place = {"position": (99, session), "session_id": (position, "s9")}.get(edit, (position, session))
        with EventLog(copy, read_only=True) as log:
            assert place in places(log)


@pytest.mark.parametrize(
    ("script", "place"),
    [
        ("UPDATE sources SET record = x'00' WHERE position = 4", (4, "s1")),
        ("UPDATE sources SET record = 'text' WHERE position = 4", (4, "s1")),
        ("DELETE FROM sources WHERE position = 4", (4, "s1")),
        ("INSERT INTO sources SELECT 7, record FROM sources WHERE position = 4", (7, "s2")),
        ("INSERT INTO sources SELECT 70, record FROM sources WHERE position = 4", (70, None)),
        ("DELETE FROM events WHERE position = 1", (1, None)),
        ("DELETE FROM events WHERE position = 7", (7, None)),
        ("DELETE FROM events WHERE position = 8", (8, None)),
        (f"INSERT INTO events SELECT 9, {COPY} FROM events WHERE position = 8", (9, "s2")),
        (f"INSERT INTO events SELECT 0, {COPY} FROM events WHERE position = 8", (0, "s2")),
        ("UPDATE events SET session_id = 's1', version = 7 WHERE position = 8", (8, "s1")),
        (
            "UPDATE events SET position = -position WHERE position > 6;"
            "UPDATE events SET position = 15 + position WHERE position < 0",
            (7, "s2"),
        ),
        ("UPDATE log SET log_id = 'another'", (1, "s1")),
        ("UPDATE session_facts SET title = 'forged' WHERE session_id = 's2'", (None, "s2")),
        ("DELETE FROM session_facts WHERE session_id = 's2'", (None, "s2")),
        ("UPDATE responses SET output_tokens = 1 WHERE position = 6", (6, "s1")),
        ("UPDATE tool_pairings SET is_error = 1", (4, "s1")),
        ("INSERT INTO spills VALUES ('forged', 7)", (7, "s2")),
        ("UPDATE prices SET input = 1", (None, None)),
        ("INSERT INTO search (rowid, words) VALUES (1, 'forged')", (1, "s1")),
        ("INSERT INTO search (search, rowid, words) VALUES ('delete', 7, 'about penguins')", (7, "s2")),
        ("DELETE FROM search_docsize WHERE id = 7", (None, None)),
        ("UPDATE search_data SET block = zeroblob(40) WHERE id > 10", (None, None)),
        ("DROP VIEW messages; CREATE VIEW messages AS SELECT 'forged' AS text", (None, None)),
        ("DROP TABLE responses", (None, None)),
        ("DROP TABLE projections", (None, None)),
        ("UPDATE projections SET position = 0 WHERE name = 'tokens'", (6, "s1")),
    ],
)
def test_tampering_is_caught_with_no_checkpoint(filled, script, place):
    tamper(filled.path, script)
    assert place in places(filled)


def test_a_source_record_that_unpacks_to_other_bytes_is_caught(filled):
    stored = filled.store.at(6)
    with tampering(filled.path) as db:
        forged = pack(stored.record.replace(b"/app", b"/etc"), stored.event.data)
        db.execute("UPDATE sources SET record = ? WHERE position = 6", (forged,))
    assert places(filled) == {(6, "s1")}


@pytest.mark.parametrize("name", GUARDS)
def test_a_missing_or_altered_guard_is_caught(log, name):
    log.store.fetch(f"DROP TRIGGER {name}")
    assert said(log) == f"the append-only trigger {name} is missing; `eventlog rebuild` mends it"
    log.store.fetch(GUARDS[name].replace(" WHEN ", " WHEN 0 AND "))
    assert said(log) == f"the append-only trigger {name} is altered; `eventlog rebuild` mends it"


def test_an_index_that_hides_an_event_is_caught(filled):
    hide = "UPDATE sqlite_master SET sql = replace(sql, '''source''', '''message''') WHERE name = 'source_events'"
    tamper(filled.path, f"PRAGMA writable_schema = ON; {hide}")
    assert "SQLite finds the file damaged" in said(filled)


def test_a_page_of_garbage_is_reported_as_damage(db_path, tmp_path):
    with EventLog(db_path) as log:
        fill(log, tmp_path)
        ((page,),) = log.store.fetch("SELECT rootpage FROM sqlite_master WHERE name = 'events'")
    with db_path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    with EventLog(db_path, read_only=True) as log:
        assert "malformed" in said(log)


def test_content_masked_without_a_redaction_event_is_caught(filled):
    tamper(filled.path, "UPDATE events SET data = replace(data, 'penguins', '[REDACTED]'), salt = randomblob(16)"
           " WHERE position = 7")  # fmt: skip
    filled.rebuild()
    assert said(filled) == "position 7, session s2: its content is not what was recorded, and no redaction says so"


def test_content_from_before_the_latest_redaction_is_caught(filled):
    earlier = [filled.store.at(7)]
    redact(filled, text="penguins")
    earlier.append(filled.store.at(7))
    redact(filled, positions=[7])
    for stored in earlier:
        with tampering(filled.path) as db:
            db.execute("UPDATE events SET data = ?, salt = ? WHERE position = 7", (stored.event.data, stored.salt))
        assert "position 7, session s2: its content is not what the redaction at 10 left" in said(filled)


def test_only_a_checkpoint_catches_a_cut_tail(filled):
    before = checkpoint(filled)
    tamper(filled.path, "DELETE FROM events WHERE position = 8")
    filled.rebuild()
    assert verify(filled).ok
    assert "position 8: the log has 7 events and the checkpoint 8" in said(filled, checkpoint=before)


def test_only_a_checkpoint_catches_an_older_copy_even_once_it_has_grown(filled, tmp_path):
    backup(filled, tmp_path / "old.db")
    filled.append("s2", ConversationMessage.user_text("the part to hide"))
    before = checkpoint(filled)
    with EventLog(tmp_path / "old.db") as old:
        assert "an older copy was put back" in said(old, checkpoint=before)
        old.append("s2", *[ConversationMessage.user_text("something else")] * 2)
        assert verify(old).ok
        assert "history was rewritten" in said(old, checkpoint=before)


def test_only_a_checkpoint_catches_a_rewrite_with_every_hash_recomputed(filled):
    before, stored = checkpoint(filled), filled.store.at(7)
    data = stored.event.data.replace("penguins", "puffins")
    commitment = commit(stored.salt, data, None)
    with tampering(filled.path) as db:
        forged = (data, commitment, leaf_hash(filled.log_id, stored.event, commitment))
        db.execute("UPDATE events SET data = ?, commitment = ?, leaf = ? WHERE position = 7", forged)
    filled.rebuild()
    assert verify(filled).ok
    assert "history was rewritten" in said(filled, checkpoint=before)


def test_the_checkpoint_of_another_log_is_named_as_such(filled, tmp_path):
    with EventLog(tmp_path / "other.db") as other:
        assert "of another log" in said(filled, checkpoint=checkpoint(other))


def test_projections_are_compared_at_their_cursors_and_left_there(filled):
    filled.append("s2", ConversationMessage.user_text("not yet searchable"))
    assert verify(filled).ok
    assert filled.lag() == {"costs": 1, "search": 1, "unread": 1}


def test_a_search_index_built_in_other_batches_has_the_same_pages(log, monkeypatch):
    for number in range(40):
        log.append("s1", ConversationMessage.user_text(" ".join(f"w{number * n} common" for n in range(300))))
        log.catch_up()
    monkeypatch.setattr(refold, "_terms", None)  # The slow way, which only a difference should need.
    assert verify(log).ok


def test_a_users_projection_is_compared_if_its_code_is_given(db_path):
    def fold(db, events):
        sql = "INSERT INTO said SELECT role FROM messages WHERE position BETWEEN ? AND ?"
        db.execute(sql, (events[0].position, events[-1].position))

    with EventLog(db_path, projections=[Projection("said", 1, "CREATE TABLE said (role);", fold)]) as log:
        log.append("s1", ConversationMessage.user_text("hi"))
        assert verify(log).ok
        tamper(db_path, "INSERT INTO said SELECT * FROM said")
        assert "said repeats a row" in said(log)
    with EventLog(db_path) as log:
        assert "the projection said was not compared, because its code is absent" in verify(log).unproved


def test_a_wrecked_log_counts_every_problem_and_lists_the_first(log):
    log.append("s1", *[ConversationMessage.user_text("hi")] * 150)
    tamper(log.path, "UPDATE events SET leaf = x''")
    result = verify(log)
    stored_subtrees = 3
    assert (result.problem_count, len(result.problems)) == (150 + stored_subtrees, PROBLEMS_LISTED_MAX)


def use_a_worker(monkeypatch):
    monkeypatch.setattr(verification, "WORKER_LOG_BYTES_MIN", 0)
    monkeypatch.setattr(verification, "usable_cores", lambda: 2)


def test_a_small_log_starts_no_process(filled, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    assert verify(filled).ok


def test_a_worker_finds_what_one_process_does(filled, monkeypatch):
    note = checkpoint(filled)
    redact(filled, text=SECRET)
    tamper(
        filled.path,
        """
        UPDATE events SET leaf = randomblob(32) WHERE position = 7;
        INSERT INTO search (rowid, words) VALUES (1, 'forged');
        UPDATE responses SET output_tokens = 999;
        UPDATE projections SET objects = '[["table", "events"]]' WHERE name = 'tags';
        """,
    )
    alone = verify(filled, checkpoint=note)
    text = "\n".join(map(str, alone.problems))
    assert all(words in text for words in ("match its hash", "search", "responses")) and alone.erasures
    assert text.count("claims a table") == 1
    use_a_worker(monkeypatch)
    assert verify(filled, checkpoint=note) == alone


def test_a_writer_makes_no_damage_appear_to_a_worker(filled, monkeypatch):
    def write():
        while not stop.wait(0.005):
            filled.append("s3", ConversationMessage.user_text("more"))
            filled.catch_up()

    use_a_worker(monkeypatch)
    stop = threading.Event()
    (writer := threading.Thread(target=write)).start()
    try:
        result = verify(filled)
    finally:
        stop.set()
        writer.join()
    assert (result.problems, result.events > 8) == ((), True)


def test_a_damaged_log_gets_no_backup(filled, tmp_path):
    tamper(filled.path, "DELETE FROM events WHERE position = 7")
    with pytest.raises(BadProof, match="position 7"):
        backup(filled, tmp_path / "copies" / "copy.db")
    assert list((tmp_path / "copies").iterdir()) == []


def test_the_samples_verify(log, samples):
    import_transcripts(log, samples / "claw", samples / "gemini", samples / "atif")
    assert log.position > 100
    assert verify(log).problems == ()
