import json
import os
import shutil
import threading
from itertools import islice

import pytest

from eventlog.ingest import watch as watching
from eventlog.ingest.discovery import TranscriptFolder
from tests.keeping.support import OTHER, SESSION, add, claude_session, prompt, rollout, running, tree, wait_until
from tests.support import jsonl, message, rows, write


@pytest.fixture
def lands(log):
    """Waits for texts to be in the log, and checks that they are all it holds, each once."""
    expected = []

    def held():
        return sorted(text for (text,) in rows(log, "SELECT text FROM messages"))

    def lands(*texts):
        expected.extend(texts)
        wait_until(lambda: set(expected) <= set(held()))
        assert held() == sorted(expected)

    return lands


def test_what_is_there_and_what_is_added_land_once(db_path, home, log, lands):
    main = claude_session(home / ".claude/projects/-app")[0]
    with running(db_path, "watch") as watcher:
        lands("hello", "hi", "old", "new", "deep")
        line = jsonl(prompt("in two halves"))
        add(main, jsonl(prompt("whole")) + line[:30])
        lands("whole")
        add(main, line[30:])
        lands("in two halves")
        write(home / ".claude/projects/-app/memory/notes.jsonl", prompt("not a transcript"))
        write(home / f".claude/projects/-new/{OTHER}.jsonl", prompt("new project", OTHER))
        lands("new project")
        wait_until(lambda: log.lag() == {})
    assert watcher.err() == f"Watching {home}/.claude/projects (Claude Code)\n"
    assert watcher.out().startswith("Added ") and watcher.out().count("\n") == 1
    assert rows(log, "SELECT * FROM events WHERE type = 'damaged'") == []


def test_it_survives_rewritten_rotated_truncated_and_deleted_files(db_path, cli, lands, tmp_path):
    path = write(tmp_path / f"in/{SESSION}.jsonl", prompt("one"), prompt("two"))
    with running(db_path, "watch", path.parent):
        lands("one", "two")
        write(path, prompt("uno"), prompt("two"))  # In place, at the same size.
        lands("uno")
        write(tmp_path / "next", prompt("uno"), prompt("two"), prompt("replaced")).rename(path)
        lands("replaced")
        path.rename(path.with_suffix(".jsonl.1"))
        write(path, prompt("rotated"))
        lands("rotated")
        path.unlink()
        write(path.with_name(f"{OTHER}.jsonl"), prompt("other", OTHER))
        lands("other")
        write(path)
        add(path, jsonl(prompt("back")))
        lands("back")
    cli("restore", SESSION, "--to", tmp_path / "out")
    assert tree(tmp_path / "out")[path.name] == path.read_bytes()


def test_an_agents_folder_may_come_go_and_come_again(db_path, home, lands):
    day = home / ".codex/sessions/2026/05/01"
    with running(db_path, "watch") as watcher:
        wait_until(watcher.out)
        write(day / "rollout-1.jsonl", *rollout("t1"))
        lands("to t1")
        shutil.rmtree(home / ".codex")
        write(day / "rollout-2.jsonl", *rollout("t2"))
        lands("to t2")
        write(day / "rollout-3.jsonl", *rollout("t3"))
        lands("to t3")
    assert "No agent has a folder yet" in watcher.err()


def test_a_document_that_is_saved_whole_each_time_adds_only_what_is_new(db_path, lands, tmp_path):
    def save(*texts):
        document = {"version": 1, "messages": [message("user", text) for text in texts]}
        write(tmp_path / "real/session-1.json", json.dumps(document).encode())

    save("a")
    (tmp_path / "link").symlink_to("real")
    with running(db_path, "watch", tmp_path / "link") as watcher:
        lands("a")
        save("a", "b")
        lands("b")
        save("a", "b", "c")
        lands("c")
    assert watcher.err().count("earlier content changed") == 1


def test_odd_files_are_reported_once_and_stop_nothing(db_path, lands, tmp_path):
    notes = write(tmp_path / "in/notes.txt", b"just notes\n")
    with running(db_path, "watch", notes.parent) as watcher:
        wait_until(watcher.out)
        add(notes, b"more notes\n")
        os.mkfifo(tmp_path / "in/pipe.jsonl")
        write(tmp_path / "in" / os.fsdecode(b"\xff.jsonl"), prompt("odd name"))
        lands("odd name")
        write(tmp_path / f"in/{OTHER}.jsonl", b"broken\n", prompt("after", OTHER))
        lands("after")
    assert watcher.err().count("notes.txt: skipped") == 1
    assert "line 1: not valid JSON" in watcher.err()


def test_when_nothing_changes_nothing_is_read_even_with_the_log_in_the_folder(log, db_path, monkeypatch):
    monkeypatch.setattr(watching, "TICK_MS", 50)
    folder = db_path.parent
    write(folder / "s.jsonl", prompt("a"))
    stop = threading.Event()
    rounds = watching.watch(log, [TranscriptFolder(folder, folder)], pytest.fail, stop=stop)
    assert next(rounds).messages == 1
    threading.Timer(1, stop.set).start()
    later = list(rounds)  # The log's own files change twice: by the import, and by catching up.
    assert len(later) <= 4
    assert [summary for summary in later if summary.files] == []


def test_a_change_that_the_system_does_not_report_is_swept_up(log, tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "SWEEP_EVERY_S", 0)
    path = write(tmp_path / "in/s.jsonl", prompt("a"))
    os.link(path, tmp_path / "same file")
    rounds = watching.watch(log, [TranscriptFolder(path.parent, path.parent)], pytest.fail)
    next(rounds)
    add(tmp_path / "same file", jsonl(prompt("b")))
    assert [summary.messages for summary in islice(rounds, 1)] == [1]
    rounds.close()


def test_one_file_is_watched_with_its_subagents_and_without_its_neighbours(db_path, tmp_path, lands):
    main = claude_session(tmp_path / "in [1]")[0]
    write(main.with_name(f"{OTHER}.jsonl"), prompt("a neighbour", OTHER))
    with running(db_path, "watch", main):
        lands("hello", "hi", "old", "new", "deep")
        add(main, jsonl(prompt("more")))
        lands("more")


def test_what_is_not_there_is_refused(cli, tmp_path, db_path):
    assert "there is no file or folder" in cli("watch", tmp_path / "typo", code=1).stderr
    assert "a PATH is empty" in cli("watch", "", code=2).stderr
    assert not db_path.exists()
