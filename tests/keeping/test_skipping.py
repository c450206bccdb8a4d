"""A long file that has grown is parsed from near its end, wherever that gives the same events as parsing it all."""

import pytest

from eventlog import EventLog, import_transcripts, verify
from eventlog.export import restore
from eventlog.formats.claude_code.transcript import ClaudeCode
from eventlog.formats.codex.rollout import Codex
from eventlog.ingest.readers.file import RECENT_RECORDS
from tests.formats.builders import call, count, event, item, line, meta, output, said, stamped, turn
from tests.support import claude_answer, claude_prompt, jsonl, rows, write

CHAIN = [
    (claude_answer if n % 2 else claude_prompt)(f"m{n}", f"text {n}", second=n, parentUuid=f"m{n - 1}" if n else None)
    for n in range(RECENT_RECORDS + 100)
]
LAST = CHAIN[-1]["uuid"]
NEXT = claude_prompt("next", "next", parentUuid=LAST, second=3000)


def compaction(*kept):
    metadata = {"preservedMessages": {"anchorUuid": "sum", "uuids": list(kept)}}
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "b", "compactMetadata": metadata}
    summary = claude_prompt("sum", "summary", isCompactSummary=True, parentUuid="b", second=2000)
    return [boundary | {"parentUuid": None, "logicalParentUuid": LAST}, summary, NEXT | {"parentUuid": "sum"}]


def work(first, calls):
    """One long turn, whose running total goes on from so many calls."""
    numbers = range(first + 1, first + calls + 1)
    return [record for n in numbers for record in (call(f"c{n}"), output(f"c{n}", "ok"), count(1100 * n, 1100))]


# The model, the tier, a restart of the total and a running command all lie far from the end.
ROLLOUT = [
    meta(),
    *turn("turn-1", "one", 110_000, 110_000),
    event("thread_settings_applied", thread_settings={"service_tier": "priority"}),
    event("task_started", turn_id="turn-2"),
    line("turn_context", turn_id="turn-2", model="gpt-y", approval_policy="never"),
    said("user", "serve it"),
    call("server"),
    output("server", "Process running with session ID 7\nOutput:\n"),
    *work(0, 200),
]
COMPACTED = line("compacted", message="summary", replacement_history=[said("user", "serve it")["payload"]])
POLL = item("function_call", call_id="poll", name="write_stdin", arguments='{"session_id": 7}')

CASES = {
    "a new line": (CHAIN, [NEXT], True),
    "a short rewind": (CHAIN, [NEXT | {"parentUuid": CHAIN[-5]["uuid"]}], True),
    "a long rewind": (CHAIN, [NEXT | {"parentUuid": "m3"}], False),
    "an old line again": (CHAIN, [CHAIN[4]], False),
    "a compaction": (CHAIN, compaction(CHAIN[-2]["uuid"], LAST), True),
    "a compaction that keeps an old message": (CHAIN, compaction("m3", LAST), False),
    "a summary that brings back an old message": ([*CHAIN, compaction("m3")[0]], compaction()[1:], False),
    "Codex goes on": (ROLLOUT, [*work(200, 1), said("assistant", "done")], True),
    "Codex keeps its settings": (ROLLOUT, [line("turn_context", model="gpt-y", approval_policy="never")], True),
    "Codex compacts": (ROLLOUT, [COMPACTED], False),
    "Codex has compacted": ([*ROLLOUT, COMPACTED], [said("user", "more"), *work(200, 1)], True),
    "Codex goes back": (ROLLOUT, [event("thread_rolled_back", num_turns=2)], False),
    "Codex polls an old command": (ROLLOUT, [POLL, output("poll", "Process exited with code 1\nOutput:\n")], False),
    "an old command ends": (ROLLOUT, [event("exec_command_end", call_id="server", exit_code=1)], False),
}


@pytest.mark.parametrize("name", CASES)
def test_the_end_of_a_file_gives_what_the_whole_file_does(log, tmp_path, monkeypatch, name):
    old, new, is_skipped = CASES[name]
    found, lines = (Codex, stamped(0, *old, *new)) if old[0] == meta() else (ClaudeCode, [*old, *new])
    import_transcripts(log, write(tmp_path / "s1.jsonl", *lines[: len(old)]))
    parsed, parse = set(), found.parse
    monkeypatch.setattr(found, "parse", lambda self, record: parsed.add(str(record)) or parse(self, record))
    import_transcripts(log, write(tmp_path / "s1.jsonl", *lines))
    assert (len(parsed) < RECENT_RECORDS + 50) == is_skipped
    with EventLog(tmp_path / "whole.db") as whole:
        import_transcripts(whole, tmp_path / "s1.jsonl")
        sql = "SELECT event_id, type, data FROM events WHERE type != 'source' ORDER BY position"
        assert rows(log, sql) == rows(whole, sql)
    list(restore.restore(log, restore.kept_files(log), tmp_path / "out"))
    assert ((tmp_path / "out/s1.jsonl").read_bytes(), verify(log).problems) == (jsonl(*lines), ())


def test_an_early_edit_of_the_same_length_is_seen(log, tmp_path):
    import_transcripts(log, write(tmp_path / "s1.jsonl", *CHAIN))
    edited = write(tmp_path / "s1.jsonl", CHAIN[0] | {"cwd": "/opt"}, *CHAIN[1:], NEXT)
    assert import_transcripts(log, edited).rewritten == 1
