"""What newer versions of Codex write: scripts, polls, references to other files, names and settings."""

import json
from itertools import permutations

import pytest

from eventlog import EventLog, import_transcripts
from eventlog.formats.codex import Codex
from eventlog.timeline import timeline
from tests.formats.builders import (
    call,
    count,
    event,
    figures,
    item,
    line,
    meta,
    output,
    said,
    spoken,
    stamped,
    statuses,
    timed_id,
    turn,
)
from tests.support import rows, write

THREAD, REVERT, FORK = (timed_id(second) for second in (0, 100, 200))


@pytest.fixture
def load(log, tmp_path):
    return lambda *records: import_transcripts(log, write(tmp_path / "rollout.jsonl", *stamped(0, *records)))


def script(call_id, *inside, says="Script completed\nOutput:\n"):
    opening = item("custom_tool_call", call_id=call_id, name="exec", input="...")
    return [opening, *inside, item("custom_tool_call_output", call_id=call_id, output=says)]


def completed(kind, item_id, **fields):
    return event("item_completed", item={"type": kind, "id": item_id, **fields})


def ran(item_id, command, code, **fields):
    return completed("CommandExecution", item_id, command=["sh", "-c", command], exit_code=code, **fields)


def poll(call_id, name="write_stdin", **arguments):
    return item("function_call", call_id=call_id, name=name, arguments=json.dumps(arguments))


def actions(log):
    log.catch_up()
    return rows(log, "SELECT actor, kind, target, status, exit_code FROM actions ORDER BY position")


def test_a_script_fails_if_anything_in_it_does_and_each_thing_is_an_action(log, load):
    patch = completed("FileChange", "exec-4", status="declined", changes={"/app/a": {"move_path": "/app/b"}})
    load(
        meta(),
        *script("fine", ran("exec-1", "ls", 0)),
        *script("broken", ran("exec-2", "make", 2), ran("exec-3", "pwd", 0)),
        *script("threw", says="Script failed\nOutput:\n"),
        *script("refused", patch),
    )
    assert statuses(log) == [("fine", "ok"), ("broken", "error"), ("threw", "error"), ("refused", "error")]
    assert actions(log) == [
        ("agent", "command", "ls", "ok", 0),
        ("agent", "command", "make", "error", 2),
        ("agent", "command", "pwd", "ok", 0),
        ("agent", "edit", "/app/a", "denied", None),
        ("agent", "edit", "/app/b", "denied", None),
    ]


def test_a_command_that_outlives_its_script_fails_that_script(log, load):
    left = script("first", says='Script completed\nOutput:\n{"session_id":7}')
    load(meta(), *left, *script("second", ran("exec-1", "make", 2, process_id="7")))
    assert statuses(log) == [("first", "error"), ("second", "ok")]


@pytest.mark.parametrize(("code", "status"), [(0, "ok"), (1, "error")])
def test_a_slow_script_ends_in_its_wait(log, load, code, status):
    slow = script("slow", says="Script running with cell ID 3\nOutput:\n")
    load(meta(), *slow, poll("w", "wait", cell_id="3"), ran("exec-1", "make", code), output("w", "Script completed"))
    assert statuses(log) == [("slow", status), ("w", "ok")]


def test_a_slow_command_and_its_polls_have_one_outcome(log, load):
    running = "Process running with session ID 7\nOutput:\n"
    polls = [poll("p1", session_id=7), output("p1", running), poll("p2", session_id=7)]
    load(meta(), call("c"), output("c", running), *polls, output("p2", "Process exited with code 2\nOutput:\nboom"))
    assert statuses(log) == [("c", "error"), ("p1", "ok"), ("p2", "ok")]
    assert actions(log) == [("agent", "command", "ls", "error", 2)]
    assert rows(log, "SELECT data ->> 'poll_id' FROM events WHERE type = 'outcome'") == [("p2",)]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("apply_patch verification failed: no such line", "error"),
        ("collab spawn failed: too many", "error"),
        ("exec command rejected by user", "denied"),
        ('exec_command failed for `ps`: CreateProcess { message: "Codex(Sandbox(Denied {', "denied"),
        ("Process exited with code 0\nOutput:\nexec command rejected by user", "ok"),
    ],
)
def test_an_output_can_tell_of_a_failure_in_words(log, load, text, status):
    load(meta(), call("c"), output("c", text))
    assert [each[3] for each in actions(log)] == [status]


def test_a_tool_for_subagents_worked_if_it_answers_in_json(log, load):
    answers = {"a": '{"agent_id": "t2"}', "b": "collab spawn failed: too many"}
    load(meta(), *(each for name, text in answers.items() for each in (poll(name, "spawn_agent"), output(name, text))))
    assert statuses(log) == [("a", "ok"), ("b", "error")]


def test_typed_commands_and_web_searches_are_actions(log, load):
    load(
        meta(),
        ran("1", "git status", 0, source="user_shell"),
        said("user", "<user_shell_command>git status</user_shell_command>"),
        item("web_search_call", status="completed", action={"type": "search", "query": "pears"}),
        item("web_search_call", status="failed", action={"type": "open_page", "url": "https://example.com"}),
    )
    assert actions(log) == [
        ("person", "command", "git status", "ok", 0),
        ("agent", "search", "pears", "ok", None),
        ("agent", "fetch", "https://example.com", "error", None),
    ]
    assert log.session("t1").title is None


def test_settings_hold_from_where_they_are_applied(log, load):
    context = line("turn_context", model="gpt-x", approval_policy="never", sandbox_policy={"type": "read-only"})
    tiers = [
        event("thread_settings_applied", thread_settings={"service_tier": each}) for each in ("priority", "default")
    ]
    header = meta(git={"branch": "trunk"}, cli_version="0.9")
    load(header, context, said("user", "go"), tiers[0], count(1100, 1100), tiers[1], count(2200, 1100))
    assert rows(log, "SELECT tier FROM responses ORDER BY position") == [("priority",), (None,)]
    assert rows(log, "SELECT branch, permission_mode FROM turns") == [("trunk", "never/read-only")]
    assert rows(log, "SELECT key, value FROM tags") == [("agent_version", "0.9")]


def test_a_turn_that_fails_has_one_error(log, load):
    failed = [event("task_started"), event("task_complete", error={"message": "overloaded"})]
    load(meta(), *failed, failed[0], event("error", message="overloaded"), failed[1])
    assert rows(log, "SELECT data ->> 'text' FROM events WHERE type = 'error'") == [("overloaded",)] * 2


def test_what_a_thread_repeats_of_a_review_is_no_response_and_no_action(log, load):
    repeated = [ran("exec-1", "git diff", 0), said("user", "<user_action>review"), said("assistant", "Looks fine")]
    load(meta(), completed("EnteredReviewMode", "r"), event("task_started"), *repeated, event("task_complete"))
    assert (figures(log)[0], actions(log)) == (0, [])


def test_a_subagent_is_titled_by_its_task(log, load):
    text = "Message Type: NEW_TASK\nTask name: /root/pears\nSender: /root\nPayload:\nCount the pears"
    load(meta(), item("agent_message", content=[{"type": "input_text", "text": text}]))
    assert log.session("t1").title == "Count the pears"


def test_a_thread_has_its_latest_name_and_the_index_is_no_session(log, home, cli):
    write(home / ".codex/sessions/rollout-1.jsonl", *stamped(0, meta(), said("user", "first words")))
    write(home / ".codex/session_index.jsonl", *({"id": "t1", "thread_name": name} for name in ("Old", "New")))
    cli("import")
    assert [(each.session_id, each.title) for each in log.sessions()] == [("t1", "New")]


def test_after_a_compaction_the_model_sees_the_replacement_history(log, load):
    history = [said("user", text)["payload"] for text in ("<environment_context>", "ask a", "Summary: so far")]
    compacted = line("compacted", message="Summary: so far", replacement_history=history)
    load(meta(), *turn("n1", "a", 1100, 1100), compacted, said("user", "more"))
    assert spoken(log, "t1") == ["<environment_context>", "ask a", "Summary: so far", "more"]
    assert rows(log, "SELECT prompt FROM turns") == [("ask a",), ("more",)]


def test_only_unknown_records_are_worth_a_mention(log, load):
    load(meta(), *turn("n1", "a", 1100, 1100), completed("UserMessage", "u"), completed("Hologram", "h"))
    kinds = [kind for (kind,) in rows(log, "SELECT data ->> 'kind' FROM events WHERE type = 'record'")]
    assert [kind for kind in kinds if not Codex.is_harmless(kind)] == ["event_msg/item_completed/Hologram"]


@pytest.fixture
def rollouts(tmp_path):
    """A thread whose second turn and compaction were reverted, and a fork of it from before its last turn."""

    def rollout(name, second, *records):
        return write(tmp_path / f"codex/sessions/rollout-2026-05-01T08-00-00-{name}.jsonl", *stamped(second, *records))

    def after(rollout_id, turns):  # A header has one line, and a turn has ten.
        return {"thread_id": rollout_id, "end_ordinal_exclusive": 11 * turns}

    undone = [*turn("n2", "b", 2200, 1100), line("compacted", message="undone")]
    later = [*turn("n3", "c", 2200, 1100), *turn("n4", "d", 3300, 1100)]
    fork = meta(FORK, forked_from_id=THREAD, history_base=after(REVERT, 2))
    return [
        rollout(THREAD, 0, meta(THREAD), *turn("n1", "a", 1100, 1100), *undone),
        rollout(f"{THREAD}_{REVERT}", 100, meta(THREAD, history_base=after(THREAD, 1)), *later),
        rollout(FORK, 200, fork, *turn("n5", "e", 3300, 1100)),
    ]


def test_forks_and_reverts_by_reference_replay_in_any_order(tmp_path, rollouts):
    for number, order in enumerate(permutations(rollouts)):
        with EventLog(tmp_path / f"{number}.db") as log:
            for index, path in enumerate(order):  # Each alone, so that it doesn't bring the others.
                import_transcripts(log, write(tmp_path / f"{number}-{index}" / path.name, path.read_bytes()))
            assert spoken(log, THREAD)[::2] == ["ask a", "ask c", "ask d"]
            assert spoken(log, FORK)[::2] == ["ask a", "ask c", "ask e"]
            assert figures(log)[0] == 5
            entries = list(timeline(log, log.session(FORK)))
            calls = [each.tool_use_id for entry in entries for each in entry.items if hasattr(each, "status")]
            assert calls == ["call-a", "call-c", "call-e"]
            retracted = [entry.payload.text for entry in timeline(log, log.session(THREAD)) if entry.is_retracted]
            assert retracted == ["ask b", "", "answer b"]


def test_a_fork_by_reference_parts_from_its_parent_where_it_was_forked(cli, rollouts):
    cli("import", *rollouts)
    found = json.loads(cli("diff", THREAD, FORK, "--json").stdout)
    assert [found[side]["parts_at"]["text"] for side in "ab"] == ["ask d", "ask e"]
    assert [found[side]["tokens"]["total_tokens"] for side in "ab"] == [4400, 3300]


def test_a_fork_is_imported_and_restored_with_the_files_that_it_goes_on_from(cli, tmp_path, rollouts):
    cli("import", rollouts[-1])
    cli("restore", FORK, "--to", tmp_path / "back")
    assert [(tmp_path / "back/sessions" / path.name).read_bytes() for path in rollouts] == [
        path.read_bytes() for path in rollouts
    ]


def test_a_fork_whose_parent_is_missing_has_its_own_turns(log, tmp_path, rollouts):
    import_transcripts(log, write(tmp_path / rollouts[-1].name, rollouts[-1].read_bytes()))
    assert spoken(log, FORK) == ["ask e", "answer e"]
