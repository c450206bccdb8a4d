import itertools
import json
import shutil
import subprocess

import pytest
import zstandard

from eventlog import EventLog, ImageBlock, OpaqueBlock, ThinkingBlock, import_transcripts
from tests.support import (
    claude_answer,
    claude_call,
    claude_line,
    claude_prompt,
    claude_result,
    jsonl,
    live_texts,
    projected,
    rows,
    texts,
    write,
)

SUBAGENT = {"isSidechain": True, "agentId": "x"}
COUNTERS = ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


@pytest.fixture
def load(log, tmp_path):
    def load(*lines, name="s1.jsonl"):
        summary = import_transcripts(log, write(tmp_path / name, *lines))
        assert summary.notices == []
        return log.token_totals()

    return load


def in_every_order(tmp_path, files):
    """The log after importing the files, for each order of them."""
    paths = [write(tmp_path / str(n) / name, *lines) for n, (name, lines) in enumerate(files.items())]
    for number, order in enumerate(itertools.permutations(paths)):
        with EventLog(tmp_path / f"{number}.db") as log:
            for path in order:
                import_transcripts(log, path)
            yield log


def outputs(log):
    return dict(rows(log, "SELECT session_id, output_tokens FROM token_totals"))


def test_a_response_that_grows_in_a_later_import_counts_its_final_usage(load):
    lines = [claude_answer(f"a{n}", str(n), response="r", output=output) for n, output in enumerate([9, 9, 159])]
    assert load(*lines[:2])[:2] == (10, 9)
    assert load(*lines)[:2] == (10, 159)


def test_lines_without_a_request_id_count_once_and_keep_their_blocks(load, log):
    totals = load(*[claude_answer(word, word, response="r", requestId=None) for word in ("one", "two")])
    assert (totals.responses, totals.output_tokens, texts(log.session("s1").messages)) == (1, 5, ["one", "two"])


def test_a_gateway_that_reuses_one_id_still_counts_each_call(load):
    def lines(session):
        shared = {"response": "same", "requestId": None, "session": session}
        return [claude_answer(f"{session}{n}", "x", usage={"input_tokens": 10 + n // 2}, **shared) for n in range(4)]

    load(*lines("s1"))
    assert load(*lines("s2"), name="s2.jsonl").responses == 4


def test_blocks_that_a_later_line_repeats_are_stored_once(load, log):
    first = claude_call("a1", "c1", response="r")
    again = claude_answer("a2", [*first["message"]["content"], {"type": "text", "text": "so"}], response="r")
    totals = load(first, again, claude_answer("a2", "so", response="r", output=70))
    assert (totals.output_tokens, len(log.tool_calls()), texts(log.session("s1").messages)) == (70, 1, ["", "so"])


def test_a_copied_response_belongs_to_the_earliest_session_in_any_order(tmp_path):
    def copied(session):
        return claude_call("a1", "c1", output=100, session=session, second=5)

    files = {
        "z.jsonl": [claude_prompt("u1", "go", session="z"), copied("z")],
        "b.jsonl": [copied("b"), claude_answer("a2", "more", output=50, session="b", second=9)],
        "c.jsonl": [copied("c")],
    }
    for log in in_every_order(tmp_path, files):
        assert outputs(log) == {"z": 100, "b": 50, "c": 0}
        assert [len(log.session(name).messages) for name in "zbc"] == [2, 2, 1]
        assert rows(log, "SELECT session_id, inherited FROM tool_calls ORDER BY 1") == [("b", 1), ("c", 1), ("z", 0)]


def test_a_subagent_counts_once_beside_progress_lines_and_replays(tmp_path):
    own, unfiled = claude_answer("x1", "found", output=30, **SUBAGENT), claude_answer("y1", "lost", output=4)
    progress = [{"type": "progress", "data": {"type": "agent_progress", "message": line}} for line in (own, unfiled)]
    result = claude_result("r1", "c1", "found", toolUseResult={"usage": {"output_tokens": 999}})
    replay = claude_call("x0", "c1", response="a1", requestId="req_new", **SUBAGENT)
    files = {"s1.jsonl": [claude_call("a1", "c1"), *progress, result], "agent-x.jsonl": [replay, own]}
    for log in in_every_order(tmp_path, files):
        assert outputs(log) == {"s1": 9, "agent-x@s1": 30}
        assert [(each.session_id, each.parent_session_id) for each in log.sessions()][1] == ("agent-x@s1", "s1")
        assert len(log.tool_calls()) == 1


def test_a_summary_titles_the_session_that_holds_its_message(tmp_path):
    files = {
        "s1.jsonl": [claude_prompt("u1", "go")],
        "t.jsonl": [{"type": "summary", "summary": "T", "leafUuid": "u1"}],
    }
    for log in in_every_order(tmp_path, files):
        assert (log.session("s1").title, log.session("t").title) == ("T", None)


def test_a_transcript_brings_its_subagents_and_spilled_outputs(log, tmp_path):
    project = tmp_path / "projects" / "-app"

    def spilled(uuid, name):
        return claude_result(uuid, uuid, f"<persisted-output>\nToo large. Full output saved to: {name}\n\nPreview")

    write(project / "s1/subagents/agent-x.jsonl", claude_answer("x1", "new layout", **SUBAGENT))
    write(project / "s1/subagents/agent-x.meta.json", {"description": "Look around"})
    write(project / "agent-y.jsonl", claude_answer("y1", "old layout", isSidechain=True, agentId="y"))
    write(project / "agent-z.jsonl", claude_answer("z1", "not ours", isSidechain=True, agentId="z", session="s2"))
    write(project / "s1/tool-results/big.txt", b"all of it \xff")
    private = write(tmp_path / "private.txt", b"not a tool output")
    (project / "s1/tool-results/link.txt").symlink_to(private)
    main = write(project / "s1.jsonl", spilled("1", "/far/big.txt"), spilled("2", private), spilled("3", "/link.txt"))
    import_transcripts(log, main)
    assert {each.session_id: each.title for each in log.sessions()} == {
        "s1": None,
        "agent-x@s1": "Look around",
        "agent-y@s1": None,
    }
    assert [each.output[-7:] for each in log.tool_calls()] == ["of it \ufffd", "Preview", "Preview"]
    assert log.session("s1").messages[0].blocks[0].output.endswith("Preview")
    assert next(log.read()).payload.path == "-app/s1.jsonl"


def test_a_session_is_not_named_after_its_first_line(load, log):
    load(claude_prompt("u1", "old", session="before"), claude_prompt("u2", "new", session="now"), name="copy.jsonl")
    assert [(each.session_id, each.project, each.agent) for each in log.sessions()] == [("now", "/app", "claude-code")]


def test_an_inline_sidechain_is_a_subagent(load, log):
    load(claude_prompt("u1", "go"), claude_answer("x1", "aside", isSidechain=True), claude_answer("a1", "done"))
    assert [(each.session_id, each.message_count) for each in log.sessions()] == [("s1", 2), ("agent-inline@s1", 1)]


def test_only_a_second_typed_prompt_on_one_parent_is_a_rewind(load, log):
    load(
        claude_call("a0", "c1"),
        claude_call("a1", "c2", parentUuid="a0"),
        claude_result("r1", "c1", "one", parentUuid="a0"),
        claude_prompt("u1", "wrong", parentUuid="r1", second=1),
        claude_answer("a2", "oops", parentUuid="u1"),
        claude_prompt("u2", "right", parentUuid="r1", second=2),
    )
    assert (live_texts(log, "s1"), log.token_totals().output_tokens) == (["", "", "", "right"], 15)


def test_compaction_notices_and_injected_text(load, log):
    totals = load(
        claude_prompt("u0", "<command-name>/clear</command-name>"),
        claude_prompt("u1", [{"type": "text", "text": "<ide_file>a.py</ide_file>"}, {"type": "text", "text": "go"}]),
        claude_line("system", "c", None, subtype="compact_boundary"),
        claude_prompt("u2", "summary", isCompactSummary=True),
        claude_line(
            "attachment", "q", None, attachment={"type": "queued_command", "commandMode": "prompt", "prompt": "?"}
        ),
        claude_line("system", "e", None, subtype="api_error", error={"status": 529}),
        claude_answer("a1", "API Error", model="<synthetic>", output=0),
    )
    session = log.session("s1")
    assert (totals.responses, session.title, session.status) == (0, "go", "interrupted_prompt")
    assert live_texts(log, "s1") == ["summary", "?", "API Error"]
    assert [event.payload.status for event in session.events if event.type == "error"] == [529]


def test_advisor_calls_are_extra_and_the_cache_split_is_not(load, log):
    iterations = [
        {"type": "message", "output_tokens": 5},
        {"type": "advisor_message", "model": "big", "output_tokens": 7},
    ]
    usage = {
        "iterations": iterations,
        "cache_creation_input_tokens": 9,
        "cache_creation": {"ephemeral_1h_input_tokens": 4},
    }
    load(*[claude_answer(word, word, response="r", usage=usage) for word in "ab"])
    columns = "model, output_tokens, cache_creation_input_tokens, cache_creation_1h_input_tokens"
    assert rows(log, f"SELECT {columns} FROM responses ORDER BY 1") == [("big", 7, 0, None), ("claude-x", 5, 9, 4)]


def test_every_kind_of_block_is_kept(load, log):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
    unknown = {"type": "redacted_thinking", "data": "x"}
    load(
        claude_result("r1", "c1", [{"type": "text", "text": "a"}, image, {"type": "text", "text": "b"}], second=3),
        claude_answer("a1", [{"type": "thinking", "thinking": "", "signature": "s"}, unknown]),
        claude_call("a2", "c1", second=1),
    )
    result, answer, _ = log.session("s1").messages
    assert (result.role, result.blocks[0].attachments) == ("tool", (ImageBlock("image/png", "AA=="),))
    assert answer.blocks == (ThinkingBlock("", "s"), OpaqueBlock("redacted_thinking", unknown))
    assert [(each.name, each.output, each.duration_ms) for each in log.tool_calls()] == [("Bash", "a\nb", 2000)]


@pytest.mark.parametrize(
    ("folder", "figures"),
    [("claude-code", [96_304, 441_813, 5_967_140, 108_163_268]), ("claw", [920_992, 8_851, 0, 0])],
)
@pytest.mark.long
def test_the_samples_give_the_reference_figures(cli, db_path, samples, folder, figures):
    cli("import", samples / folder)
    (totals,) = json.loads(cli("tokens", "--json").stdout)
    assert [totals[name] for name in COUNTERS] == figures
    assert json.loads(cli("import", samples / folder, "--json").stdout)["events"] == 0
    with EventLog(db_path) as log:
        before = projected(log)
        cli("rebuild")
        assert projected(log) == before
    if not shutil.which("sqlite3"):
        pytest.skip("the sqlite3 shell is not installed")
    sql = f"""
        SELECT {", ".join(f"sum({name})" for name in COUNTERS)} FROM token_totals;
        SELECT count(*), sum(status = 'error'), sum(status = 'unanswered') FROM tool_calls WHERE NOT inherited;
        SELECT count(*) FROM responses;
    """
    tokens, calls, responses = subprocess.check_output(["sqlite3", db_path, sql], text=True).split()
    assert tokens == "|".join(map(str, figures))
    assert (calls, responses) == ("1647|107|1", "1613") if folder == "claude-code" else calls.startswith("27|")


def test_a_gateways_subagent_counts_once_though_its_parent_saw_only_the_last_line(tmp_path):
    lines = [claude_answer(uuid, uuid, response="r", requestId=None, **SUBAGENT) for uuid in ("x1", "x2")]
    progress = {"type": "progress", "data": {"type": "agent_progress", "agentId": "x", "message": lines[1]}}
    for log in in_every_order(tmp_path, {"s1.jsonl": [claude_prompt("u1", "go"), progress], "agent-x.jsonl": lines}):
        assert outputs(log) == {"s1": 0, "agent-x@s1": 5}


def test_a_gateway_that_reuses_every_id_still_has_both_rounds(load, log):
    same = {"response": "r", "requestId": None, "usage": {"input_tokens": 0}}
    rounds = [
        (claude_call(q, "search:1", arguments={"q": q}, **same), claude_result(q * 2, "search:1", q)) for q in "ab"
    ]
    assert load(*rounds[0], *rounds[1]).output_tokens == 10
    assert [(each.input, each.output) for each in log.tool_calls()] == [('{"q":"a"}', "a"), ('{"q":"b"}', "b")]


def test_a_compressed_transcript_named_alone_keeps_its_project_folder(log, tmp_path):
    packed = zstandard.compress(jsonl(claude_prompt("u1", "go")))
    import_transcripts(log, write(tmp_path / "projects/-app/s1.jsonl.zst", packed))
    assert next(log.read()).payload.path == "-app/s1.jsonl"
