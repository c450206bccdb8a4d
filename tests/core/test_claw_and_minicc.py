import json

import pytest

from eventlog import import_transcripts
from tests.support import live_texts, message, rows, texts, write

SUMMARY = message("system", "summary")
CALL = {"role": "assistant", "blocks": [{"type": "tool_use", "id": "c1", "name": "bash", "input": '{}{"a":1}'}]}


def turn(number):
    return [message("user", "yes"), message("assistant", f"a{number}", number)]


def claw_lines(messages, session="s", compactions=0, **meta):
    head = [{"session_id": session, "type": "session_meta", "updated_at_ms": len(messages), "version": 1, **meta}]
    head += [{"type": "compaction", "count": compactions, "summary": "summary"}] if compactions else []
    return [*head, *({"message": each, "type": "message"} for each in messages)]


def document(messages, **fields):
    return json.dumps({"version": 1, "messages": messages, **fields}, indent=2).encode()


def test_a_claw_document_is_named_and_dated_by_its_file(log, tmp_path):
    import_transcripts(log, write(tmp_path / "session-1775000000000.json", document([*turn(1), *turn(1), CALL])))
    (session,) = log.sessions()
    assert (session.session_id, session.started_at) == ("session-1775000000000", "2026-03-31T23:33:20.000Z")
    assert (log.token_totals().output_tokens, log.tool_calls()[0].input) == (2, '{}{"a":1}')
    assert rows(log, "SELECT DISTINCT occurred_at FROM messages") == [(None,)]


def test_a_damaged_message_costs_a_document_none_of_the_others(log, tmp_path):
    summary = import_transcripts(log, write(tmp_path / "s.json", document([*turn(1), {"role": "robot"}, 7, *turn(2)])))
    assert (summary.messages, summary.damaged, "message 3" in summary.notices[0].text) == (4, 2, True)


@pytest.mark.parametrize("as_lines", [False, True])
def test_each_save_adds_only_what_is_new(log, tmp_path, as_lines):
    messages = []
    for number in (1, 2, 3):
        messages += turn(number)
        content = claw_lines(messages, model=f"m{number}") if as_lines else [document(messages)]
        assert import_transcripts(log, write(tmp_path / "s.json", *content)).messages == 2
    assert texts(log.session("s").messages) == live_texts(log, "s") == ["yes", "a1", "yes", "a2", "yes", "a3"]
    assert log.token_totals().output_tokens == 6


def test_compaction_loses_nothing_and_repeats_nothing(log, tmp_path):
    saves = [
        claw_lines([*turn(1), *turn(2)]),
        claw_lines([SUMMARY, *turn(2), *turn(3)], compactions=1),
        claw_lines([SUMMARY, *turn(2), *turn(3), *turn(4)], compactions=1),
    ]
    for save in saves:
        import_transcripts(log, write(tmp_path / "s.jsonl", *save))
    assert texts(log.session("s").messages) == ["yes", "a1", "yes", "a2", "summary", "yes", "a3", "yes", "a4"]
    assert live_texts(log, "s") == ["summary", "yes", "a2", "yes", "a3", "yes", "a4"]
    assert (log.token_totals().output_tokens, rows(log, "SELECT 1 FROM events WHERE type = 'retraction'")) == (10, [])


def test_a_rotated_file_is_an_older_snapshot(log, tmp_path):
    write(tmp_path / "in/s.jsonl", *claw_lines([SUMMARY, *turn(2), *turn(3)], compactions=1))
    write(tmp_path / "in/s.rot-1775000000000.jsonl", *claw_lines([*turn(1), *turn(2)]))
    import_transcripts(log, tmp_path / "in")
    assert (log.token_totals().output_tokens, live_texts(log, "s")) == (6, ["summary", "yes", "a2", "yes", "a3"])


@pytest.mark.parametrize("order", ["abc", "cba", "bca"])
def test_a_fork_counts_what_it_copied_once(log, tmp_path, order):
    shared = [*turn(1), CALL]
    files = {
        "a": claw_lines([*shared, *turn(2)], "a"),
        "b": claw_lines([*shared, *turn(4)], "b", fork={"parent_session_id": "a"}),
        "c": claw_lines([*shared, *turn(4), *turn(8)], "c", fork={"parent_session_id": "b"}),
    }
    for name in order * 2:
        import_transcripts(log, write(tmp_path / f"{name}.jsonl", *files[name]))
    assert rows(log, "SELECT session_id, output_tokens FROM token_totals") == [("a", 3), ("b", 4), ("c", 8)]
    assert ([each.session_id for each in log.tool_calls()], len(log.session("c").messages)) == (["a"], 7)


def linked(uuid, parent, role="user"):
    return message(role, uuid, uuid=uuid, parent_uuid=parent, timestamp=1775000000.5)


BRANCHED = [linked("a", ""), linked("b", "a"), linked("c", "a"), linked("d", "b", "assistant")]


@pytest.mark.parametrize("as_lines", [False, True])
def test_minicc_branches_are_kept_and_the_last_is_live(log, tmp_path, as_lines):
    lines = [*(each | {"type": each["role"]} for each in BRANCHED), {"type": "custom-title", "title": "T"}]
    content = lines if as_lines else [document(BRANCHED, session_id="s")]
    import_transcripts(log, write(tmp_path / ("s.jsonl" if as_lines else "any.json"), *content))
    session = log.session("s")
    assert (texts(session.messages), live_texts(log, "s")) == (list("abcd"), list("abd"))
    assert (session.title, session.messages[3].parent_id) == ("T" if as_lines else "a", "b")
    assert (log.sessions()[0].started_at, log.token_totals().total_tokens) == ("2026-03-31T23:33:20.500Z", None)


def test_mini_claude_code_results_replay_right_after_their_calls(log, tmp_path):
    result = {"type": "tool_result", "id": "c1", "name": "bash", "output": "a.py", "is_error": None}
    saved = [message("user", "go"), CALL, message("assistant", "done"), {"role": "tool", "blocks": [result]}]
    lines = [
        {"uuid": f"m{n}", "parent_uuid": f"m{n - 1}" if n else None, "timestamp": "2026-04-10T08:00:00.123456+00:00"}
        | {"message": {"role": each["role"], "content": each["blocks"]}}
        for n, each in enumerate(saved)
    ]
    import_transcripts(log, write(tmp_path / "0123456789ab.jsonl", *lines))
    session = log.session("0123456789ab")
    assert ([each.role for each in session.messages], session.status) == (
        ["user", "assistant", "tool", "assistant"],
        "completed",
    )
    assert [(each.output, each.status, each.duration_ms) for each in log.tool_calls()] == [("a.py", "unknown", None)]


def test_a_rotated_file_that_comes_late_is_history(log, tmp_path):
    live = write(tmp_path / "s.jsonl", *claw_lines([SUMMARY, *turn(2), *turn(3)], compactions=1))
    import_transcripts(log, live, write(tmp_path / "s.rot-1775000000000.jsonl", *claw_lines([*turn(1), *turn(2)])))
    assert (log.token_totals().output_tokens, live_texts(log, "s")) == (6, ["summary", "yes", "a2", "yes", "a3"])


def test_an_older_backup_or_a_renamed_copy_changes_no_message(log, tmp_path):
    name = "session-1775000000000"
    for path, messages in [(f"{name}.json", 4), (f"old/{name}.json", 2), (f"{name} copy.json", 4)]:
        import_transcripts(log, write(tmp_path / path, document([*turn(1), *turn(2)][:messages])))
    assert (live_texts(log, name), log.token_totals().output_tokens) == (["yes", "a1", "yes", "a2"], 3)


def test_a_fork_of_a_parent_that_was_compacted_since_counts_once(log, tmp_path):
    write(tmp_path / "in/a.jsonl", *claw_lines([SUMMARY, message("assistant", "a2", 2), *turn(4)], "a", compactions=1))
    fork = [message("assistant", "a1", 1), message("assistant", "a2", 2), message("assistant", "a8", 8)]
    write(tmp_path / "in/b.jsonl", *claw_lines(fork, "b", fork={"parent_session_id": "a"}))
    import_transcripts(log, tmp_path / "in")
    assert log.token_totals().output_tokens == 15
