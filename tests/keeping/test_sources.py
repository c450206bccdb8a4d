"""What the log takes a file for, and getting each state of it back."""

import json
import sqlite3
from contextlib import closing

import pytest

from eventlog import ConversationMessage, import_transcripts, reparse
from eventlog.adapters.mirror import Address, Mirror
from eventlog.export import restore
from eventlog.formats.base import DatabaseSession, Draft, Format
from eventlog.ingest import files
from projections.matching import LoggedMessages, already_logged
from tests.support import claude_answer, claude_prompt, jsonl, live_texts, message, write

ONE, TWO, THREE = claude_prompt("u1", "one"), claude_answer("a1", "two"), claude_prompt("u2", "three")


def restored(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("lines", "generations", "live"),
    [
        ([ONE, TWO], 1, ["one", "two"]),
        ([ONE], 1, ["one", "two"]),
        ([ONE, TWO, THREE], 1, ["one", "two", "three"]),
        ([b"\n", ONE], 2, ["one", "two"]),
        ([ONE, THREE], 2, ["one", "three"]),
    ],
    ids=["unchanged", "cut short", "grown", "an older copy", "rewritten"],
)
def test_what_a_file_is_to_the_log(log, tmp_path, lines, generations, live):
    import_transcripts(log, write(tmp_path / "s1.jsonl", ONE, TWO))
    import_transcripts(log, write(tmp_path / "other/s1.jsonl", *lines))
    assert (len(log.store.of_type("source")), live_texts(log, "s1")) == (generations, live)


@pytest.mark.parametrize(
    ("logged", "incoming", "new_from", "found"),
    [
        ("ab", "abb", None, [0, 1, None]),
        ("ayby", "by", None, [2, 3]),
        ("ayb", "by", 1, [2, None]),
        ("ayb", "ay", 1, [0, 1]),
    ],
)
def test_which_messages_are_already_logged(logged, incoming, new_from, found):
    index = LoggedMessages()
    index.add((key, number) for number, key in enumerate(logged))
    assert already_logged(index, incoming, new_from=new_from) == found


@pytest.mark.parametrize("how", ["their folder", "both names", "one by one"])
def test_two_files_side_by_side_are_two_sources(cli, log, tmp_path, how):
    paths = [write(tmp_path / "in" / run / "chat.jsonl", message("user", run)) for run in ("run1", "run2")]
    imports = {"their folder": [[tmp_path / "in"]], "both names": [paths], "one by one": [paths[:1], paths[1:]]}[how]
    for more in ([], [message("user", "more")]):
        for path in paths:
            write(path, path.read_bytes(), *more)
        assert [import_transcripts(log, *each).notices for each in imports] == [[]] * len(imports)
    cli("restore", "--to", tmp_path / "out")
    first = "run1/chat.jsonl" if how == "their folder" else "chat.jsonl"
    assert restored(tmp_path / "out") == {first: paths[0].read_bytes(), "run2/chat.jsonl": paths[1].read_bytes()}
    assert live_texts(log, "chat")[:2] == ["run1", "run2"]


def test_restore_says_that_there_is_an_earlier_generation_and_brings_it_back(cli, log, tmp_path):
    for lines in ([ONE, TWO], [ONE, THREE]):
        import_transcripts(log, write(tmp_path / "s1.jsonl", *lines))
    said = cli("restore", "s1", "--to", tmp_path / "last").stderr
    assert ("generation 2 of 2; --generation" in said, "cd /app && claude --resume s1" in said) == (True, True)
    cli("restore", "s1", "--generation", 1, "--to", tmp_path / "first")
    assert restored(tmp_path / "last") == {"s1.jsonl": jsonl(ONE, THREE)}
    assert restored(tmp_path / "first") == {"s1.jsonl": jsonl(ONE, TWO)}
    assert "generation 3" in cli("restore", "--generation", 3, "--to", tmp_path / "none", code=1).stderr


def test_importing_a_missing_path_creates_no_log(cli, db_path, tmp_path):
    assert "No such file" in cli("import", tmp_path / "missing.jsonl", code=1).stderr
    assert not db_path.parent.exists()


class Rows(Format):
    name = "rows"

    @classmethod
    def claims(cls, path):
        return path.name == "toy.db"

    @classmethod
    def read_database(cls, path):
        with closing(sqlite3.connect(path)) as db:
            said = [{"id": key, "text": text} for key, text in db.execute("SELECT * FROM said ORDER BY 1")]
            yield DatabaseSession("toy", repr(said), lambda: said)

    @classmethod
    def restored(cls, records):
        yield json.dumps({row["id"]: row["text"] for row in map(json.loads, records)}).encode()

    def parse(self, record):
        return [Draft(ConversationMessage.user_text(record["text"]))]


def test_of_a_database_the_new_and_changed_rows_are_kept(log, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "DATABASE_FORMATS", [Rows])
    monkeypatch.setattr(restore, "FORMATS", [Rows])
    with closing(sqlite3.connect(tmp_path / "toy.db", isolation_level=None)) as db:
        db.executescript("CREATE TABLE said (id, text); INSERT INTO said VALUES ('a', 'one'), ('b', 'tw')")
        assert [import_transcripts(log, tmp_path / "toy.db").messages for _ in range(2)] == [2, 0]
        db.execute("UPDATE said SET text = 'two' WHERE id = 'b'")
        assert import_transcripts(log, tmp_path / "toy.db").messages == 1
    list(restore.restore(log, restore.kept_files(log), tmp_path / "out"))
    assert restored(tmp_path / "out") == {"toy.json": b'{"a": "one", "b": "two"}'}


def test_a_deleted_transcript_that_is_pushed_again_comes_back_whole(log):
    mirror, address = Mirror(log), Address("project", "s1")
    mirror.append(address, [ONE, TWO])
    mirror.delete(address)
    mirror.append(address, [ONE, TWO])
    mirror.append(address, [THREE])
    assert (mirror.entries(address), live_texts(log, "s1")) == ([ONE, TWO, THREE], ["one", "two", "three"])
    assert reparse(log).sessions == 0
