"""What the fuzzer starts from: the corpus, and files with the rarer records that it lacks."""

from tests.formats import builders as b
from tests.formats import more_builders as more
from tests.formats.corpus import CORPUS
from tests.support import claude_answer, claude_call, claude_prompt, claude_result, jsonl

_CODEX = [
    b.meta(history_base={"thread_id": "t0", "end_ordinal_exclusive": 3}, git={"branch": "trunk"}),
    b.line("turn_context", model="m", approval_policy="never", sandbox_policy={"type": "read-only"}),
    b.event("thread_settings_applied", thread_settings={"service_tier": "flex"}),
    b.item("agent_message", content=[{"type": "input_text", "text": "look"}]),
    b.item("custom_tool_call", call_id="s", name="exec", input="run()"),
    b.event("item_completed", item={"type": "FileChange", "id": "exec-1", "changes": {"a": {"move_path": "b"}}}),
    b.output("s", "Script running with cell ID 1"),
    b.item("function_call", call_id="w", name="wait", arguments='{"cell_id":"1"}'),
    b.output("w", "Script failed"),
    b.event("exec_command_end", call_id="u", source="user_shell", command=["sh", "-c", "ls"], status="declined"),
    b.item("web_search_call", id="ws", status="completed", action={"queries": ["tides"]}),
    b.event("task_complete", error={"message": "Busy", "codex_error_info": "overloaded"}),
]
_GEMINI = [
    b.chat_header(),
    b.chat_prompt(1, "<session_context>\n - /app"),
    b.chat_answer(2, "", b.chat_call("c", text="Exit Code: 2\nProcess Group PGID: 7", name="run_shell_command")),
    b.chat_prompt(3, "<state_snapshot>so far"),
    {"id": "m4", "type": "gemini", "content": [{"text": "Got it. Thanks for the additional context!"}]},
    b.chat_prompt(5, "kept"),
    {"$patch": {"removeIds": ["m2"], "orderIds": ["m3", "m4", "m5"]}},
]
_TOOLS = [{"name": "Bash", "input_schema": {"type": "object"}}]
_KEPT = {"trigger": "auto", "preservedMessages": {"anchorUuid": "u2", "uuids": ["a1"]}}
_CLAUDE_CODE = [
    claude_prompt("u1", "<bash-input>ls</bash-input>", gitBranch="trunk", permissionMode="plan"),
    {"type": "attachment", "attachment": {"type": "prompt_snapshot", "systemPrompt": ["rules"], "tools": _TOOLS}},
    claude_call("a1", "c", requestSessionId="s0"),
    claude_result("r1", "c", "No", is_error=True, permissionDecision={"decision": "reject"}),
    {"type": "api-request-shape", "shapeHash": "h", "shape": {"system": "rules", "tools": _TOOLS}},
    {"type": "api-request", "id": "q", "shapeHash": "h", "params": {"model": "m"}},
    claude_answer("a2", "Busy", requestRef="q"),
    {"type": "system", "subtype": "compact_boundary", "compactMetadata": _KEPT},
    claude_prompt("u2", "so far", isCompactSummary=True),
    {"type": "attachment", "uuid": "n", "rendered": [{"content": "a reminder"}]},
    {"type": "cost-state", "modelUsage": {"m[1m]": {"inputTokens": 1, "costUSD": 0.5}}},
]
_COPILOT = [
    more.copilot_start(second=5),
    *more.copilot_call(1, 1, content="copied"),
    more.copilot_event(6, "session.info", message=f"Forked from {more.UUID}"),
    more.copilot_event(7, "tool.user_requested", toolCallId="t", toolName="bash", arguments={"command": "ls"}),
    more.copilot_event(8, "tool.execution_complete", toolCallId="t", shellExecution={"exitCode": 1}),
    more.copilot_event(9, "session.error", message="Busy", statusCode=529),
    more.copilot_event(10, "session.context_cleared"),
]
_OPENCODE_ROWS = [
    {"type": "session", "id": "ses_1", "info": more.opencode_session()},
    {"type": "message", "id": "msg_01_ses_1", "previousID": None, **more.OPENCODE[0]},
    {"type": "message", "id": "msg_02_ses_1", "previousID": "msg_01_ses_1", **more.OPENCODE[1]},
    {"type": "end", "id": "ses_1-end", "lastID": "msg_01_ses_1"},
]

SEEDS = CORPUS | {
    "claude-code/rare.jsonl": jsonl(*_CLAUDE_CODE),
    "codex/rare.jsonl": jsonl(*b.stamped(0, *_CODEX)),
    "copilot-cli/rare.jsonl": jsonl(*_COPILOT),
    "gemini-jsonl/rare.jsonl": jsonl(*_GEMINI),
    "opencode-database/rows.jsonl": jsonl(*_OPENCODE_ROWS),
}
