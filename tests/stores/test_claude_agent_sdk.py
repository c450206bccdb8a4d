import asyncio
import itertools
import json
import shutil
from contextlib import ExitStack, suppress

import claude_agent_sdk as sdk
import pytest
from claude_agent_sdk.testing import run_session_store_conformance

from eventlog import BadInput, EventLog, import_transcripts
from eventlog.adapters.claude_agent_sdk import EventLogSessionStore
from eventlog.audit.redaction import redact
from tests.stores.support import while_the_log_is_busy
from tests.support import claude_answer, claude_call, claude_prompt, claude_result, live_texts, projected, rows, write

run = asyncio.run

SESSION = "f0000000-0000-4000-8000-000000000001"
KEY = {"project_key": sdk.project_key_for_directory("/app"), "session_id": SESSION}
SUBAGENT_KEY = KEY | {"subpath": "subagents/agent-a1"}
SUBAGENT = f"agent-a1@{SESSION}"
METHODS = ("append", "load", "list_sessions", "list_session_summaries", "delete", "list_subkeys")


def chain(*lines):
    parents = [None, *(line["uuid"] for line in lines)]
    return [
        {"parentUuid": parent} | line | {"sessionId": SESSION} for parent, line in zip(parents, lines, strict=False)
    ]


TURN = chain(
    claude_prompt("u1", "list the files", second=0),
    claude_call("a1", "t1", second=1),
    claude_result("r1", "t1", "notes.txt", second=3),
    claude_answer("a2", "One file.", output=7, second=4),
)
SUBAGENT_TURN = chain(claude_prompt("s1", "look", isSidechain=True), claude_answer("s2", "Seen.", isSidechain=True))
COMPACTED = chain(
    *TURN,
    {"type": "system", "subtype": "compact_boundary", "uuid": "b1", "timestamp": "2026-04-02T09:00:05.000Z"},
    claude_prompt("u2", "Summary.", isCompactSummary=True, second=6),
    claude_answer("a3", "Going on.", second=7),
)
TITLE = {"type": "custom-title", "customTitle": "Files", "sessionId": SESSION}


@pytest.fixture
def store(log):
    return EventLogSessionStore(log)


def counts(log):
    calls = [(call.session_id, call.tool_use_id, call.status) for call in log.tool_calls()]
    return log.token_totals(), sorted(calls), {each.session_id: each.message_count for each in log.sessions()}


def test_the_sdks_conformance_suite_passes_with_all_six_methods(tmp_path):
    assert all(name in vars(EventLogSessionStore) for name in METHODS)
    numbers = itertools.count()
    with ExitStack() as logs:

        def make_store():
            return EventLogSessionStore(logs.enter_context(EventLog(tmp_path / f"{next(numbers)}.db")))

        run(run_session_store_conformance(make_store))


def test_entries_show_up_as_sessions_subagents_tokens_and_calls(log, store):
    run(store.append(KEY, [*TURN, TITLE]))
    run(store.append(SUBAGENT_KEY, [{"type": "agent_metadata", "description": "Look around"}, *SUBAGENT_TURN]))
    assert rows(log, "SELECT session_id, parent_session_id, title, project, status FROM sessions") == [
        (SUBAGENT, SESSION, "Look around", "/app", "completed"),
        (SESSION, None, "Files", "/app", "completed"),
    ]
    assert log.token_totals().output_tokens == 17
    assert [(call.name, call.output, call.duration_ms) for call in log.tool_calls()] == [("Bash", "notes.txt", 2000)]
    before = projected(log)
    log.rebuild()
    assert projected(log) == before


def test_a_retried_batch_is_stored_once_even_by_another_process(log, store):
    batch = [TITLE, *TURN, TITLE]
    run(store.append(KEY, batch))
    position = log.position
    run(store.append(KEY, batch))
    with EventLog(log.path) as other:
        run(EventLogSessionStore(other).append(KEY, batch))
    assert (log.position, run(store.load(KEY))) == (position, batch)


def test_of_an_overlapping_batch_only_the_new_entries_are_stored(store):
    run(store.append(KEY, TURN[:3]))
    run(store.append(KEY, [*TURN[1:], TURN[3]]))
    assert run(store.load(KEY)) == TURN


def test_an_entry_with_no_uuid_may_come_twice(store):
    run(store.append(KEY, [TITLE]))
    run(store.append(KEY, [TITLE]))
    assert run(store.load(KEY)) == [TITLE, TITLE]


def test_an_entry_sent_again_with_changes_replaces_the_first(log, store):
    fuller = TURN[1] | {"message": TURN[1]["message"] | {"usage": {"input_tokens": 10, "output_tokens": 50}}}
    run(store.append(KEY, [*TURN, fuller]))
    assert run(store.load(KEY)) == [TURN[0], fuller, *TURN[2:]]
    assert (log.token_totals().output_tokens, len(log.tool_calls())) == (57, 1)


def test_odd_entries_and_keys_come_back_as_they_were(store):
    key = {"project_key": "a/b %2F", "session_id": "x@y/z", "subpath": "subagents/é %41/../agent-@.jsonl"}
    entries = [claude_prompt("u", "half \ud83d, nul \0, \u2028\r\n"), {"type": "user", "message": 5}, {"n": 10**30}]
    run(store.append(key, entries))
    assert run(store.load(key)) == entries
    assert run(store.list_subkeys(key)) == [key["subpath"]]


@pytest.mark.parametrize("bad", [{"type": "x", "n": {1, 2}}, "text", {"type": "x", "n": float("nan")}])
def test_a_batch_with_a_bad_entry_is_refused_whole(log, store, bad):
    with pytest.raises(BadInput):
        run(store.append(KEY, [*TURN, bad]))
    assert log.position == 0


def test_a_batch_whose_write_failed_can_be_retried(log, store):
    run(store.append(KEY, TURN[:1]))
    log.store.fetch(
        "CREATE TEMP TRIGGER full BEFORE INSERT ON events WHEN NEW.version > 4 BEGIN SELECT RAISE(ABORT, 'full'); END"
    )
    with pytest.raises(Exception, match="full"):
        run(store.append(KEY, TURN[1:]))
    log.store.fetch("DROP TRIGGER full")
    run(store.append(KEY, TURN[1:]))
    assert (run(store.load(KEY)), len(log.session(SESSION).messages)) == (TURN, 4)


def test_a_rewind_is_seen_by_a_store_that_did_not_write_the_earlier_lines(log, store):
    first, again = (claude_prompt(text, text, parentUuid="a2", second=n) for n, text in ((5, "wrong"), (6, "right")))
    run(store.append(KEY, [*TURN, first]))
    run(EventLogSessionStore(log).append(KEY, [again]))
    assert live_texts(log, SESSION)[-2:] == ["One file.", "right"]


def test_two_stores_can_take_turns_on_one_transcript(log, store):
    for writer, entry in zip(itertools.cycle([store, EventLogSessionStore(log)]), TURN):
        run(writer.append(KEY, [entry]))
    assert run(store.load(KEY)) == TURN


def test_delete_empties_the_conversation_and_the_log_keeps_it(log, store):
    run(store.append(KEY, COMPACTED))
    run(store.append(SUBAGENT_KEY, SUBAGENT_TURN))
    before = counts(log)
    run(store.delete(KEY))
    assert (run(store.load(KEY)), live_texts(log, SESSION), live_texts(log, SUBAGENT)) == (None, [], [])
    assert counts(log) == before
    run(store.append(KEY, COMPACTED))
    assert (run(store.load(KEY)), live_texts(log, SESSION)) == (COMPACTED, ["Summary.", "Going on."])
    assert counts(log) == before


@pytest.mark.parametrize("order", ["store file", "file store", "store- file store", "store+ file", "file- store file"])
def test_the_transcripts_file_and_its_mirror_count_nothing_twice(log, store, tmp_path, order):
    path = tmp_path / f"{SESSION}.jsonl"
    for step in order.split():
        lines = COMPACTED[: {"-": 2, "+": -1}.get(step[-1])]  # A sign marks a step that sees only the start.
        if step.startswith("store"):
            run(store.append(KEY, lines))
            assert run(store.load(KEY)) == lines
        else:
            import_transcripts(log, write(path, *lines))
    with EventLog(tmp_path / "alone.db") as alone:
        import_transcripts(alone, path)
        assert counts(log) == counts(alone)
    assert live_texts(log, SESSION) == ["Summary.", "Going on."]


def test_a_restore_gives_the_file_that_claude_code_would_have_written(store, cli, tmp_path):
    run(store.append(KEY, TURN))
    cli("restore", "--to", tmp_path / "out")
    lines = (tmp_path / "out" / "projects" / KEY["project_key"] / f"{SESSION}.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == TURN


def test_a_fork_made_by_the_sdk_leaves_the_tokens_with_the_original(log, store):
    run(store.append(KEY, [{key: value for key, value in line.items() if key != "requestId"} for line in TURN]))
    fork = run(sdk.fork_session_via_store(store, SESSION, directory="/app")).session_id
    assert log.token_totals() == log.token_totals(session=SESSION)
    assert [call.session_id for call in log.tool_calls()] == [SESSION]
    assert rows(log, "SELECT forked_from, message_count FROM sessions WHERE session_id = ?", fork) == [(SESSION, 4)]


def test_the_sdks_helpers_read_and_rename_through_the_store(log, store):
    run(store.append(KEY, TURN))
    assert [each.summary for each in run(sdk.list_sessions_from_store(store, directory="/app"))] == ["list the files"]
    run(sdk.rename_session_via_store(store, SESSION, "Renamed", directory="/app"))
    assert [each.summary for each in run(sdk.list_sessions_from_store(store, directory="/app"))] == ["Renamed"]
    assert len(run(sdk.get_session_messages_from_store(store, SESSION, directory="/app"))) == 4
    assert log.session(SESSION).title == "Renamed"


def test_what_was_redacted_is_not_served_or_stored_again(log, store):
    run(store.append(KEY, TURN))
    run(store.list_session_summaries(KEY["project_key"]))
    redact(log, text="the files")
    run(EventLogSessionStore(log).append(KEY, TURN))
    served = run(store.load(KEY)), run(store.list_session_summaries(KEY["project_key"]))
    assert len(served[0]) == 4
    assert "the files" not in json.dumps(served)


def test_appends_wait_off_the_event_loop_and_land_in_call_order(log, store):
    run(while_the_log_is_busy(log, *(store.append(KEY, [entry]) for entry in TURN)))
    assert run(store.load(KEY)) == TURN


def test_real_sessions_come_back_and_count_as_their_files_do(log, store, samples, tmp_path, home, request):
    projects = samples / "claude-code" / "projects"
    chosen = sorted(projects.iterdir()) if request.config.getoption("--long") else [projects / "-experiments-worktrees"]
    for project in chosen:
        shutil.copytree(project, home / ".claude" / "projects" / project.name)
    paths = sorted(path for path in home.glob(".claude/projects/*/*-*-*-*-*.jsonl") if path.stat().st_size)
    reference = sdk.InMemorySessionStore()
    for path, each in itertools.product(paths, (store, reference)):
        with suppress(json.JSONDecodeError):  # The SDK stops at a damaged line.
            run(sdk.import_session_to_store(path.stem, each))
    for path in paths:
        key = {"project_key": path.parent.name, "session_id": path.stem}
        for each in [key, *(key | {"subpath": subpath} for subpath in run(reference.list_subkeys(key)))]:
            entries = run(reference.load(each)) or []
            expected = list({entry.get("uuid") or n: entry for n, entry in enumerate(entries)}.values())
            assert (run(store.load(each)) or []) == expected
    assert log.token_totals().output_tokens > 0
    import_transcripts(log, home / ".claude")
    with EventLog(tmp_path / "alone.db") as alone:
        import_transcripts(alone, home / ".claude")
        assert counts(log) == counts(alone)
