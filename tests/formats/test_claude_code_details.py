"""What Claude Code records besides the conversation: outcomes, settings, side files and its own totals."""

import pytest

from eventlog import import_transcripts, to_request
from eventlog.formats.claude_code import ClaudeCode
from tests.formats.builders import figures, spoken, totals
from tests.support import claude_answer, claude_call, claude_prompt, claude_result, jsonl, rows, write

SESSION = "99999999-2222-4333-8444-555555555555"
SHAPE = {"system": [{"type": "text", "text": "Be brief."}], "tools": [{"name": "Bash", "input_schema": {}}]}


@pytest.fixture
def load(log, tmp_path):
    return lambda *records, name="s1": import_transcripts(log, write(tmp_path / f"{name}.jsonl", *records))


def attachment(uuid, kind, content=(), **fields):
    return {
        "type": "attachment",
        "uuid": uuid,
        "sessionId": "s1",
        "attachment": {"type": kind, **dict(content)},
    } | fields


def request(request_id, **params):
    return {"type": "api-request", "sessionId": "s1", "id": request_id, "shapeHash": "h", "params": params}


def actions(log):
    log.catch_up()
    return rows(log, "SELECT actor, target, status, exit_code FROM actions")


@pytest.mark.parametrize(
    ("text", "is_error", "fields", "outcome"),
    [
        ("a.py", False, {"toolUseResult": {"stdout": "a.py", "interrupted": False}}, ("ok", 0)),
        ("", False, {"toolUseResult": {"stdout": "", "interrupted": False, "backgroundTaskId": "b"}}, ("ok", None)),
        ("Exit code 2\nThis command requires approval", True, {}, ("error", 2)),
        ("No such file", True, {}, ("error", None)),
        ("The user doesn't want to proceed with this tool use.", True, {}, ("denied", None)),
        ("This command requires approval", True, {}, ("denied", None)),
        ("Not today", True, {"toolDenialKind": "user-rejected"}, ("denied", None)),
        ("The user doesn't want to proceed", False, {}, ("ok", None)),
    ],
)
def test_a_call_has_its_outcome(log, load, text, is_error, fields, outcome):
    load(claude_call("a", "c"), claude_result("r", "c", text, is_error, **fields))
    assert actions(log) == [("agent", "ls", *outcome)]


def test_a_typed_command_is_listed_once_however_many_sessions_copy_it(log, load):
    for name in ("s1", "s2"):
        load(claude_prompt("u", "<bash-input>git status</bash-input>", session=name), name=name)
    assert actions(log) == [("person", "git status", "unknown", None)]


def test_settings_are_logged_when_they_change(log, load):
    load(
        claude_prompt("u1", "one", gitBranch="trunk", permissionMode="plan", version="2.1"),
        claude_answer("a1", "ok", gitBranch="trunk", version="2.1"),
        claude_prompt("u2", "two", gitBranch="fix", permissionMode="bypassPermissions", version="2.2"),
        claude_answer("a2", "ok", gitBranch="fix", version="2.2"),
    )
    assert rows(log, "SELECT branch, permission_mode FROM turns") == [("trunk", "plan"), ("fix", "bypassPermissions")]
    assert rows(log, "SELECT key, value FROM tags") == [("agent_version", "2.2")]
    assert rows(log, "SELECT count(*) FROM events WHERE type IN ('session', 'tag')") == [(4,)]


def test_a_compaction_call_counts_in_its_session_and_other_side_files_are_kept(log, home, cli):
    folder = home / ".claude/projects/app"
    write(folder / f"{SESSION}.jsonl", claude_prompt("u", "go"), claude_answer("a", "ok"))
    side = {"isSidechain": True, "agentId": "model-calls"}
    came = {"requestId": "r", "usage": {"input_tokens": 100, "output_tokens": 7, "speed": "fast"}}
    write(
        folder / SESSION / "subagents/model-calls/calls.jsonl.record",
        attachment("c1", "model_call", {"source": "compact", "sent": {"model": "claude-y"}}, **side),
        claude_prompt("c2", "Summarise", **side),
        attachment("c3", "model_call", {"source": "compact", "came": came}, **side),
    )
    write(folder / SESSION / "subagents/notes/note-12.md", b"later")
    cli("import")
    assert totals(log) == {SESSION: 15 + 107}
    assert rows(log, "SELECT model, tier FROM responses ORDER BY position") == [
        ("claude-x", None),
        ("claude-y", "fast"),
    ]
    assert spoken(log, SESSION) == ["go", "ok"]
    assert ("file/notes/note-*.md",) in rows(log, "SELECT data ->> 'kind' FROM events")


@pytest.mark.parametrize("prompts_before", [1, 2, 3])
def test_a_compaction_call_is_in_the_turn_of_its_time_whenever_it_is_imported(log, load, tmp_path, prompts_before):
    def at(minute):
        return {"timestamp": f"2026-05-01T08:0{minute}:00.000Z", "sessionId": SESSION}

    lines = []
    for minute in (0, 3, 6):
        lines += [claude_prompt(f"u{minute}", "go") | at(minute), claude_answer(f"a{minute}", "ok") | at(minute + 1)]
    call = attachment("c", "model_call", {"came": {"usage": {"input_tokens": 100, "output_tokens": 7}}}, **at(2))
    load(*lines[: 2 * prompts_before], name=SESSION)
    import_transcripts(log, write(tmp_path / SESSION / "subagents/model-calls/calls.jsonl.record", call))
    load(*lines, name=SESSION)
    turns = rows(log, "SELECT total_tokens, substr(ended_at, 16, 1) FROM turns ORDER BY position")
    assert turns == [(122, "1"), (15, "4"), (15, "7")]


def test_a_compaction_inside_a_response_is_a_call_of_its_own(log, load):
    steps = [{"type": "compaction", "input_tokens": 900, "output_tokens": 30}, {"type": "message", "input_tokens": 10}]
    load(claude_answer("a", "ok", usage={"iterations": steps}))
    assert figures(log)[:3] == (2, 910, 35)


def test_its_own_totals_price_a_model_that_we_do_not_know(log, load):
    usage = {"inputTokens": 10, "outputTokens": 5, "costUSD": 0.25}
    load(claude_answer("a", "ok"), {"type": "cost-state", "sessionId": "s1", "modelUsage": {"claude-x[1m]": usage}})
    assert log.token_totals().cost_microdollars == 250_000


@pytest.mark.parametrize(
    "kept",
    [
        {"preservedMessages": {"anchorUuid": "sum", "uuids": ["a1"]}},
        {"preservedSegment": {"anchorUuid": "sum", "headUuid": "a1", "tailUuid": "a1"}},
    ],
)
def test_a_request_has_the_settings_reminders_and_preserved_messages(log, load, kept):
    load(
        claude_prompt("u1", "old"),
        {"type": "api-request-shape", "sessionId": "s1", "shapeHash": "h", "shape": SHAPE},
        request("r1", model="claude-x", max_tokens=77, betas=["b"]),
        claude_answer("a1", "kept", requestRef="r1"),
        request("unanswered", max_tokens=1),
        {"type": "system", "subtype": "compact_boundary", "uuid": "b", "compactMetadata": kept},
        claude_prompt("sum", "summary", isCompactSummary=True),
        attachment("d", "date", rendered=[{"content": "It is Friday."}]),
    )
    body = to_request(log.session("s1"), "anthropic").body
    assert [each["content"][0]["text"] for each in body.pop("messages")] == ["summary", "kept", "It is Friday."]
    assert body == SHAPE | {"model": "claude-x", "max_tokens": 77}


def test_without_a_shape_the_snapshot_gives_the_system_prompt(log, load):
    snapshot = attachment("p", "prompt_snapshot", {"systemPrompt": ["Be brief."]})
    load(claude_prompt("u", "go"), snapshot, claude_answer("a", "ok"))
    assert to_request(log.session("s1"), "anthropic").body["system"] == SHAPE["system"]


def test_a_fork_is_linked_and_its_copies_count_only_until_the_original_comes(log, load):
    copies = [claude_prompt("u", "go", session="s0"), claude_answer("a", "ok", session="s0", requestSessionId="s1")]
    load(*copies, name="s0")
    assert (totals(log), log.sessions()[0].forked_from) == ({"s0": 15}, "s1")
    load(claude_prompt("u", "go"), claude_answer("a", "ok"))
    assert rows(log, "SELECT session_id FROM responses") == [("s1",)]


def test_a_failed_call_is_an_error_event(log, load):
    load(claude_answer("a", "API Error: 529", model="<synthetic>", isApiErrorMessage=True, apiErrorStatus=529))
    sql = "SELECT type, data ->> 'text', data ->> 'status' FROM events WHERE type IN ('error', 'message')"
    assert rows(log, sql) == [("error", "API Error: 529", 529)]


def test_whole_records_on_a_spliced_line_are_read(log, load):
    load(claude_prompt("u", "go"), jsonl(claude_answer("a", "one")).rstrip() + jsonl(claude_answer("b", "two")))
    assert figures(log)[0] == 2


def test_only_unknown_records_are_worth_a_mention(log, load):
    load(claude_prompt("u", "go"), request("r"), attachment("a", "hook_success"), attachment("b", "hologram"))
    kinds = [kind for (kind,) in rows(log, "SELECT data ->> 'kind' FROM events WHERE type = 'record'")]
    assert [kind for kind in kinds if not ClaudeCode.is_harmless(kind)] == ["attachment/hologram"]


def test_the_end_of_a_file_is_parsed_alone_only_if_it_changes_no_settings_unseen():
    recent = [claude_answer("a0", "x"), request("r1", max_tokens=1), claude_answer("a1", "x", requestRef="r1")]
    answer = claude_answer("a2", "x", parentUuid="a1", requestRef="r2")
    assert ClaudeCode.can_skip_to(recent, [request("r2", max_tokens=1), answer])
    assert not ClaudeCode.can_skip_to(recent, [request("r2", max_tokens=2), answer])
    assert not ClaudeCode.can_skip_to(recent, [claude_prompt("u", "x", parentUuid="a1", permissionMode="plan")])
