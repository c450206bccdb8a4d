"""Nothing of an excluded project is stored, whichever way it comes."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from eventlog import ConversationMessage, EventLog, EventLogError, SessionDetails, import_transcripts, prune, verify
from eventlog.ingest.write import Writer
from tests.audit.support import everything_in
from tests.formats import builders as b
from tests.support import claude_prompt, write

PROJECT = "/clients/acmecorp"
NO_PROJECT = {"type": "queue-operation", "operation": "enqueue", "sessionId": "s2", "content": "feed the wombat"}
LATER_FILES = {
    "a subfolder": {
        "-clients-acmecorp-api/s2.jsonl": [claude_prompt("u2", "wombat", session="s2", cwd=f"{PROJECT}/api")]
    },
    "a first line with no folder": {"-clients-acmecorp/s2.jsonl": [NO_PROJECT]},
    "only a summary": {"-clients-acmecorp/s2.jsonl": [{"type": "summary", "summary": "wombat care", "leafUuid": "u1"}]},
    "an empty file": {"-clients-acmecorp/s2.jsonl": [b""]},
    **{
        f"a thread's name, in {index}": {
            "sessions/rollout-1.jsonl": b.stamped(0, b.meta(cwd=PROJECT), b.said("user", "wombat")),
            index: [{"id": "t1", "thread_name": "wombat care"}],
        }
        for index in ("session_index.jsonl", "z/session_index.jsonl")
    },
}


def traces(log):
    return [word for word in (b"wombat", b"acmecorp") if word in everything_in(log)]


def bring(log, folder, files):
    for name, records in files.items():
        import_transcripts(log, write(folder / name, *records).parents[name.count("/")])


@pytest.fixture
def log(log):
    log.append("s1", SessionDetails(project=PROJECT), ConversationMessage.user_text("feed the wombat"))
    return log


@pytest.mark.parametrize("files", LATER_FILES.values(), ids=LATER_FILES)
@pytest.mark.parametrize("is_before", [True, False], ids=["imported before", "imported after"])
def test_no_file_leaves_a_trace(log, tmp_path, files, is_before):
    if is_before:
        bring(log, tmp_path / "in", files)
    assert prune(log, project=PROJECT, exclude=True).ok
    bring(log, tmp_path / "in", files)
    bring(log, tmp_path / "moved", dict(reversed(files.items())))
    assert traces(log) == []
    assert verify(log).ok


def test_an_import_that_read_its_file_before_the_exclusion_stores_nothing(log, tmp_path, monkeypatch):
    file = write(tmp_path / "s2.jsonl", claude_prompt("u2", "wombat", session="s2", cwd=PROJECT))
    has_read, may_write, try_to_write = Event(), Event(), Writer._try

    def wait_for_the_lock(writer, reader):
        has_read.set()
        may_write.wait()
        return try_to_write(writer, reader)

    monkeypatch.setattr(Writer, "_try", wait_for_the_lock)
    with EventLog(log.path) as watcher, ThreadPoolExecutor() as pool:
        summary = pool.submit(import_transcripts, watcher, file)
        has_read.wait()
        prune(log, project=PROJECT, exclude=True)
        may_write.set()
        assert summary.result().excluded == 1
    assert traces(log) == []


def test_an_append_is_refused(log, cli):
    prune(log, project=PROJECT, exclude=True)
    with pytest.raises(EventLogError, match="excluded"):
        log.append("s2", SessionDetails(project=f"{PROJECT}/api"), ConversationMessage.user_text("wombat"))
    line = json.dumps(ConversationMessage.user_text("wombat").to_dict())
    assert "excluded" in cli("append", "s1", stdin=line, code=1).stderr
    assert traces(log) == []


def test_prune_names_the_subfolders_that_it_leaves_or_takes(log, cli):
    log.append("api", SessionDetails(project=f"{PROJECT}/api"), ConversationMessage.user_text("hello"))
    plain = cli("prune", "--project", PROJECT, "--yes")
    assert f"{PROJECT}/api" in plain.stdout + plain.stderr
    assert log.search("hello")
    asked = cli("prune", "--project", PROJECT, "--exclude", "--dry-run")
    assert f"{PROJECT}/api" in asked.stdout + asked.stderr
    cli("prune", "--project", PROJECT, "--exclude", "--yes")
    assert not log.search("hello")
