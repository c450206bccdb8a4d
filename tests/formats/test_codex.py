import sys
from itertools import permutations

import pytest
import zstandard

from eventlog import ImageBlock, OpaqueBlock, ThinkingBlock, import_transcripts
from tests.formats.builders import (
    at,
    call,
    count,
    counts,
    event,
    figures,
    item,
    line,
    meta,
    output,
    said,
    spawned,
    spoken,
    stamped,
    statuses,
    timed_id,
    totals,
    turn,
)
from tests.support import jsonl, rows, stored_bytes, write


@pytest.fixture
def load(log, tmp_path):
    def load(*records):
        return import_transcripts(log, write(tmp_path / "rollout.jsonl", *stamped(0, *records)))

    return load


def test_repeated_running_totals_count_once(log, load):
    load(meta(), event("token_count", info=None), *[count(1100, 1100)] * 3, count(3300, 2200))
    assert totals(log) == {"t1": 3300}
    assert figures(log) == (2, 1200, 300, 0, 1800)


def test_without_the_last_call_the_rise_in_the_total_counts(log, load):
    load(meta(), count(1100), count(1100), count(1100), count(3300))
    assert figures(log) == (2, 1200, 300, 0, 1800)


def test_two_calls_of_one_size_both_count(log, load):
    load(meta(), count(1100, 1100), count(2200, 1100))
    assert totals(log) == {"t1": 2200}


@pytest.mark.parametrize("has_last", [True, False])
def test_a_total_that_starts_again_loses_no_call(log, load, has_last):
    load(
        meta(), *(count(total, last if has_last else None) for total, last in [(1100,) * 2, (3300, 2200), (1100,) * 2])
    )
    assert totals(log) == {"t1": 4400}


def test_the_context_size_after_a_compaction_is_not_usage(log, load):
    size = event("token_count", info={"total_token_usage": counts(2200), "last_token_usage": counts(0)})
    load(meta(), count(1100, 1100), size)
    assert figures(log)[0] == 1


def test_usage_goes_to_the_model_of_its_turn(log, load):
    models = [line("turn_context", model=name) for name in "ab"]
    load(meta(), models[0], count(1100, 1100), models[1], count(3300, 2200))
    assert rows(log, "SELECT model, output_tokens FROM responses ORDER BY 1") == [("a", 100), ("b", 200)]


def test_a_usage_record_stands_for_the_count_that_follows_it(log, load):
    record = line("token_usage_record", response_id="r2", usage=counts(2200) | {"cache_write_input_tokens": 300})
    compacting = line("token_usage_record", response_id="r3", usage=counts(550))
    load(meta(), count(1100, 1100), record, count(3300, 2200), record, compacting, count(4400, 1100))
    assert totals(log) == {"t1": 1100 + 2200 + 550 + 1100}
    assert figures(log)[3] == 300


def test_history_that_is_only_referred_to_is_not_counted(log, load):
    load(meta(forked_from_id="t0", history_base={"thread_id": "t0"}), count(110_000), count(111_100, 1100))
    assert rows(log, "SELECT total_tokens, unknown_responses FROM token_totals") == [(1100, 1)]


def test_a_turn_with_no_usage_is_unknown_rather_than_free(log, load):
    load(meta(), event("task_started"), said("assistant", "hi"), event("token_count"), event("task_complete"))
    assert rows(log, "SELECT total_tokens, unknown_responses FROM token_totals") == [(None, 1)]


def test_echoed_text_appears_once(log, load):
    echoes = [event("agent_reasoning", text="hm"), event("item_completed", item={"text": "answer a"})]
    load(meta(), *turn("n1", "a", 1100, 1100), *echoes, line("world_state", a=1))
    assert spoken(log, "t1") == ["ask a", "answer a"]
    assert rows(log, "SELECT agent, project, title, status FROM sessions") == [("codex", "/app", "ask a", "completed")]


def test_injected_messages_are_no_prompts(log, load):
    context = [said("developer", "rules"), said("user", "# AGENTS.md"), said("user", "<environment_context>")]
    peer = item("agent_message", author="a", content=[{"type": "input_text", "text": "from a peer"}])
    load(meta(), *context, peer, said("user", "go"))
    assert [each.injected for each in log.session("t1").messages] == [True, True, True, True, False]
    assert log.session("t1").title == "go"


def test_a_named_thread_has_that_title(log, load):
    load(meta(), said("user", "go"), event("thread_name_updated", thread_name="Named"))
    assert log.session("t1").title == "Named"


def test_items_keep_their_kind(log, load):
    image = item("message", role="user", content=[{"type": "input_image", "image_url": "data:image/png;base64,AA=="}])
    search = item("web_search_call", action={"query": "q"})
    thoughts = [item("reasoning", summary=[]), item("reasoning", summary=[{"text": "hm"}], encrypted_content="x")]
    patch = item("custom_tool_call", call_id="c1", name="apply_patch", input="*** Begin")
    done = item("custom_tool_call_output", call_id="c1", output=[{"type": "input_text", "text": "ok"}])
    load(meta(), image, *thoughts, search, item("ghost_snapshot"), patch, done)
    assert [each.blocks[0] for each in log.session("t1").messages[:3]] == [
        ImageBlock("image/png", "AA=="),
        ThinkingBlock("hm"),
        OpaqueBlock("web_search_call", search["payload"]),
    ]
    assert [(each.name, each.input, each.output) for each in log.tool_calls()] == [("apply_patch", "*** Begin", "ok")]


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        ([], "unanswered"),
        ([output("c", "Something happened")], "unknown"),
        ([output("c", "Wall time: 1\nProcess exited with code 0\nOutput:\n")], "ok"),
        ([output("c", "Process exited with code -1\nOutput:\n")], "error"),
        ([output("c", "Exit code: 2\nOutput:\n")], "error"),
        ([output("c", "Process running\nOutput:\nProcess exited with code 1\n")], "unknown"),
        ([output("c", '{"output":"","metadata":{"exit_code":1}}')], "error"),
        ([output("c", '{"output":')], "unknown"),
        ([event("patch_apply_end", call_id="c", success=False), output("c", "")], "error"),
        ([event("exec_command_end", call_id="c", exit_code=0), output("c", "Exit code: 1")], "ok"),
        ([output("c", "Process running"), event("exec_command_end", call_id="c", exit_code=1)], "error"),
        ([output("c", "Process running"), event("exec_command_end", call_id="c", exit_code=0)], "ok"),
    ],
)
def test_a_call_has_the_outcome_that_the_file_gives(log, load, lines, status):
    load(meta(), call("c"), *lines)
    assert statuses(log) == [("c", status)]


def test_a_reused_call_id_gets_its_own_outcome(log, load):
    failed, passed = (event("exec_command_end", call_id="c", exit_code=code) for code in (1, 0))
    load(meta(), call("c"), output("c", ""), failed, call("c"), passed, output("c", ""), call("c"), output("c", ""))
    assert statuses(log) == [("c", "error"), ("c", "ok"), ("c", "unknown")]


def test_a_compaction_adds_no_messages(log, load):
    compacted = line("compacted", message="so far", replacement_history=[said("user", "ask a")["payload"]])
    load(meta(), *turn("n1", "a", 1100, 1100), compacted, said("user", "more"))
    assert [each.text for each in log.session("t1").messages if each.text] == ["ask a", "answer a", "more"]
    assert spoken(log, "t1") == ["so far", "ask a", "more"]


def test_a_rollback_retracts_turns_and_keeps_their_tokens(log, load):
    turns = [each for number, name in enumerate("abc", 1) for each in turn(name, name, number * 1100, 1100)]
    load(meta(), *turns, event("thread_rolled_back", num_turns=2), said("user", "again"))
    assert spoken(log, "t1") == ["ask a", "answer a", "again"]
    assert totals(log) == {"t1": 3300}


def test_a_rewritten_rollout_repeats_nothing(log, tmp_path):
    records = stamped(0, meta(), said("user", "dropped"), *turn("n1", "a", 1100, 1100))
    import_transcripts(log, write(tmp_path / "r.jsonl", *records))
    summary = import_transcripts(log, write(tmp_path / "r.jsonl", records[0], *records[2:]))
    assert (summary.rewritten, summary.messages) == (1, 0)
    assert (spoken(log, "t1"), totals(log)) == (["ask a", "answer a"], {"t1": 1100})


def test_the_further_file_of_a_reverted_thread_joins_its_session(log, tmp_path):
    header = meta(history_base={"thread_id": "t1", "end_ordinal_exclusive": 11})
    write(tmp_path / "in" / "rollout-t1.jsonl", *stamped(0, meta(), *turn("n1", "a", 1100, 1100)))
    write(tmp_path / "in" / "rollout-t1_r2.jsonl", *stamped(50, header, *turn("n2", "b", 3300, 2200)))
    import_transcripts(log, tmp_path / "in")
    assert (spoken(log, "t1"), totals(log)) == (["ask a", "answer a", "ask b", "answer b"], {"t1": 3300})


def family(marking):
    """A parent, a fork of it and a fork of that, each with one turn of its own, by thread id."""
    ids = [timed_id(second) if marking == "ids" else f"t{second}" for second in (0, 100, 200)]
    files, copied, total = {}, [], 0
    for index, thread in enumerate(ids):
        total += (size := 1100 * 2**index)
        own = turn(timed_id(index * 100 + 0.02) if marking == "ids" else None, thread, total, size)
        header = meta(thread, forked_from_id=ids[index - 1]) if index else meta(thread)
        if marking == "ordinals":
            header["payload"]["subagent_history_start_ordinal"] = len(copied) + 1
        # Where something better marks the end of the copy, the times are made to give no hint.
        copy_step, own_step = {"times": (0.001, 1), "nothing": (1, 1)}.get(marking, (0, 0))
        records = stamped(index * 100, header, *copied, step=copy_step) + stamped(
            index * 100 + (len(copied) + 1) * copy_step, *own, step=own_step
        )
        files[thread] = [record | {"ordinal": number} for number, record in enumerate(records)]
        copied = [header, *copied, *own]
    return files


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("marking", ["ids", "ordinals", "times", "nothing"])
def test_what_a_fork_replays_counts_once_in_any_order(log, tmp_path, marking, order):
    files = family(marking)
    for thread in (list(files)[index] for index in order):
        import_transcripts(log, write(tmp_path / f"{thread}.jsonl", *files[thread]))
    assert totals(log) == dict(zip(files, (1100, 2200, 4400), strict=True))
    assert sorted((each.session_id, each.tool_use_id) for each in log.tool_calls()) == [
        (thread, f"call-{thread}") for thread in files
    ]
    assert len(spoken(log, list(files)[-1])) == 6


@pytest.mark.parametrize("marking", ["ids", "ordinals", "times"])
def test_a_fork_without_its_parent_counts_only_its_own(log, tmp_path, marking):
    thread, records = family(marking).popitem()
    summary = import_transcripts(log, write(tmp_path / "fork.jsonl", *records))
    assert totals(log) == {thread: 4400}
    assert ["told by its times" in notice.text for notice in summary.notices] == [True] * (marking == "times")


def test_sibling_forks_that_reach_one_total_both_count(log, tmp_path):
    parent, copied = timed_id(0), turn(timed_id(1), "a", 1100, 1100)
    for serial in (1, 2):
        header = spawned(timed_id(50, serial), parent, forked_from_id=parent)
        own = turn(timed_id(51, serial), "b", 2200, 1100)
        write(tmp_path / "in" / f"{serial}.jsonl", *stamped(50, header, meta(parent), *copied, *own))
    import_transcripts(log, tmp_path / "in")
    assert list(totals(log).values()) == [1100, 1100]
    assert rows(log, "SELECT DISTINCT parent_session_id, forked_from FROM sessions") == [(parent, parent)]


def test_a_turn_id_of_another_kind_ends_the_copy_by_its_time(log, load):
    parent, thread = timed_id(-100), timed_id(0)
    load(meta(thread, forked_from_id=parent), *turn(timed_id(-99), "a", 1100, 1100), *turn("7", "b", 3300, 2200))
    assert totals(log) == {thread: 2200}


def test_a_fork_with_a_broken_first_line_does_not_pass_for_its_parent(log, tmp_path):
    thread, records = family("ids").popitem()
    path = write(tmp_path / f"rollout-2026-05-01T08-03-20-{thread}.jsonl", b"\0\0\n", *records[1:])
    assert import_transcripts(log, path).damaged == 1
    assert totals(log) == {thread: 4400}


@pytest.mark.parametrize("header", [spawned("t1", "t0"), meta(source={"subagent": "review"}, parent_thread_id="t0")])
def test_a_subagent_that_starts_empty_owns_all_its_usage(log, load, header):
    load(header, *turn("n1", "a", 1100, 1100))
    assert (log.session("t1").parent_session_id, totals(log)) == ("t0", {"t1": 1100})


def test_the_old_form_has_no_times_model_or_usage(log, tmp_path):
    items = [said("user", "go"), said("assistant", "looking"), call("c"), output("c", "a"), said("assistant", "done")]
    header = {"id": "t0", "timestamp": at(0), "instructions": None}
    import_transcripts(
        log, write(tmp_path / "r.jsonl", header, {"record_type": "state"}, *(i["payload"] for i in items))
    )
    assert (spoken(log, "t0"), statuses(log)) == (["go", "looking", "done"], [("c", "unknown")])
    assert rows(log, "SELECT DISTINCT occurred_at, model FROM messages") == [(None, None)]
    assert rows(log, "SELECT total_tokens, unknown_responses FROM token_totals") == [(None, 2)]


FIRST = jsonl(*stamped(0, meta(), *turn("n1", "a", 1100, 1100)))
SECOND = jsonl(*stamped(20, *turn("n2", "b", 3300, 2200)))


def test_compressing_and_resuming_a_rollout_adds_only_what_is_new(log, tmp_path):
    plain = write(tmp_path / "in" / "r.jsonl", FIRST)
    import_transcripts(log, plain.parent)
    plain.unlink()
    write(tmp_path / "in" / "r.jsonl.zst", zstandard.compress(FIRST))
    assert import_transcripts(log, plain.parent).events == 0
    write(plain, FIRST + SECOND)
    assert import_transcripts(log, plain.parent).rewritten == 0
    assert (stored_bytes(log), totals(log)) == (FIRST + SECOND, {"t1": 3300})


def test_every_frame_of_a_compressed_rollout_is_read(log, tmp_path):
    import_transcripts(log, write(tmp_path / "r.jsonl.zst", zstandard.compress(FIRST), zstandard.compress(SECOND)))
    assert stored_bytes(log) == FIRST + SECOND


@pytest.mark.parametrize("raw", [b"not zstd", zstandard.compress(FIRST) + zstandard.compress(SECOND)[:-9]])
def test_a_broken_compressed_file_is_reported(log, tmp_path, raw):
    summary = import_transcripts(log, write(tmp_path / "r.jsonl.zst", raw))
    assert summary.failed == 1
    assert "can't be unpacked" in summary.notices[0].text


def test_the_other_files_of_codex_are_no_rollouts(log, tmp_path):
    write(tmp_path / "in" / "history.jsonl", {"session_id": "t1", "ts": 1, "text": "go"})
    write(tmp_path / "in" / "exec.jsonl", {"type": "thread.started", "thread_id": "t1"}, {"type": "turn.started"})
    summary = import_transcripts(log, tmp_path / "in")
    assert (summary.skipped, summary.events) == (2, 0)


def test_credentials_are_never_opened(log, tmp_path):
    auth = write(tmp_path / "in" / "auth.json", {"OPENAI_API_KEY": "made up"})
    rollout = write(tmp_path / "in" / "r.jsonl", FIRST)
    watched, opened = {str(auth), str(rollout)}, set()
    sys.addaudithook(
        lambda name, details: name == "open" and str(details[0]) in watched and opened.add(str(details[0]))
    )
    import_transcripts(log, auth.parent, auth)
    assert opened == {str(rollout)}


def test_a_rollout_named_alone_keeps_its_place_in_the_folder(log, tmp_path):
    import_transcripts(log, write(tmp_path / "sessions/2026/05/01/r.jsonl", FIRST))
    assert rows(log, "SELECT data ->> 'path' FROM events WHERE type = 'source'") == [("sessions/2026/05/01/r.jsonl",)]


def test_a_damaged_line_costs_no_other(log, load):
    bad_count = event("token_count", info={"total_token_usage": {"input_tokens": "many"}})
    summary = load(meta(), item("function_call", name="x"), bad_count, *turn("n1", "a", 1100, 1100))
    assert [(notice.line, notice.text.split(";")[0]) for notice in summary.notices] == [
        (2, "the key 'call_id' is missing"),
        (3, "input_tokens must be a whole number from 0 to 1,000,000,000,000, not 'many'"),
    ]
    assert totals(log) == {"t1": 1100}


def test_a_call_id_may_be_used_again_where_no_tokens_are_counted(log, tmp_path):
    rounds = [call("call_0"), output("call_0", "Process exited with code 0")] * 2
    import_transcripts(log, write(tmp_path / "rollout.jsonl", meta(), *rounds))
    assert statuses(log) == [("call_0", "ok")] * 2
    assert len({each.response_key for each in log.session("t1").messages if each.role == "assistant"}) == 2


def test_two_retries_from_one_point_both_count_though_they_reach_one_total(log, tmp_path):
    write(tmp_path / "in/first.jsonl", *stamped(0, meta(), *turn("a", "a", 1100, 1100)))
    for start in (100, 200):
        retry = stamped(start, meta(history_base={"thread_id": "t1"}), *turn(f"n{start}", "b", 2200, 1100))
        write(tmp_path / f"in/retry-{start}.jsonl", *retry)
    import_transcripts(log, tmp_path / "in")
    assert totals(log) == {"t1": 3300}
