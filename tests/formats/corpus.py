"""A small file of each format, by name. Tests cut them into pieces, and the fuzzer starts from them."""

import json

from tests.formats import builders as b
from tests.formats import editor_builders as editors
from tests.formats import more_builders as more
from tests.support import EXAMPLE, claude_answer, claude_prompt, jsonl, message

_PARENT = [b.meta(b.timed_id(0)), *b.turn(b.timed_id(1), "a", 1100, 1100)]
_CODEX = [
    b.spawned(b.timed_id(50), b.timed_id(0), forked_from_id=b.timed_id(0)),
    *_PARENT,
    *b.turn(b.timed_id(51), "bé 😀\u2028", 3300, 2200),
    b.item("reasoning", summary=[{"type": "summary_text", "text": "hm"}]),
    b.call("slow"),
    b.line("token_usage_record", response_id="r1", usage=b.counts(1100)),
    b.count(4400, 1100),
    b.output("slow", "Process running"),
    b.count(4400, 1100),
    b.event("exec_command_end", call_id="slow", exit_code=1),
    b.event("thread_rolled_back", num_turns=1),
    b.event("item_completed", item={"type": "CommandExecution", "id": "exec-1", "command": "ls", "exit_code": 1}),
    b.line("compacted", message="so far", replacement_history=[b.said("user", "ask a")["payload"]]),
    b.event("thread_name_updated", thread_name="Named"),
]
_OLD_ITEMS = [b.said("user", "go"), b.call("c"), b.output("c", '{"metadata":{"exit_code":0}}')]
_CHAT = [b.chat_prompt(1, "one"), b.chat_answer(2, "two", b.chat_call("c")), b.chat_prompt(3, "three")]
_GEMINI = [
    b.chat_header(directories=["/app"]),
    _CHAT[0],
    b.chat_answer(2, "two", tokens=None, thoughts=[{"subject": "Plan", "description": "Count."}]),
    b.chat_answer(2, "two", b.chat_call("c", "executing")),
    *_CHAT[1:],
    b.chat_prompt(4, "") | {"content": b.chat_call("c")["result"]},
    {"$patch": {"updates": [{"id": "m1", "content": "One"}], "removeIds": ["m4"], "orderIds": ["m2", "m3"]}},
    {"$rewindTo": "m3"},
    {"$set": {"summary": "Counting", "messages": _CHAT[1:]}},
]
_ATIF = b.trajectory(
    b.user_step([{"type": "text", "text": "go"}], timestamp=b.at(0)),
    b.agent_step("a", "c", results=[{"content": "a.py", "subagent_trajectory_ref": [{"trajectory_path": "b.json"}]}]),
    subagent_trajectories=[b.trajectory(b.agent_step("b", timestamp=b.at(1)), trajectory_id="sub")],
)
_USE = {"type": "tool_use", "id": "c", "name": "ls", "input": "{}"}
_RESULT = {"type": "tool_result", "tool_use_id": "c", "tool_name": "ls", "output": "a.py", "is_error": False}
_MESSAGES = [
    message("user", "go"),
    {"role": "assistant", "blocks": [_USE]},
    {"role": "tool", "blocks": [_RESULT]},
    message("assistant", "done", 5),
]
_LINKED = [
    each | {"uuid": uuid, "parent_uuid": parent}
    for each, uuid, parent in zip(_MESSAGES, "abcd", (None, "a", "b", "a"), strict=True)
]
_CLAW = [
    {"type": "session_meta", "session_id": "s1", "model": "m", "fork": {"parent_session_id": "s0"}},
    {"type": "compaction", "count": 1},
    *({"type": "message", "message": each} for each in _MESSAGES),
]
_REWOUND = [
    claude_prompt("u8", "first try", parentUuid="p", second=8),
    claude_answer("a8", "no", usage={"iterations": [{"type": "advisor_message", "input_tokens": 1}]}),
    claude_prompt("u9", "second try", parentUuid="p", second=9),
]
_MODEL_CALL = [
    {"type": "attachment", "uuid": f"c{number}", "attachment": {"type": "model_call", **half}}
    for number, half in enumerate([{"sent": {"model": "m"}}, {"came": {"usage": {"output_tokens": 1}}}])
]
_CONTENTS = [
    {"role": "model", "parts": [{"functionCall": {"id": "c", "name": "ls", "args": {}}}]},
    {"role": "user", "parts": b.chat_call("c")["result"]},
]
_ANTHROPIC = [
    {"role": "assistant", "content": [_USE | {"input": {}}], "usage": {"input_tokens": 1, "output_tokens": 1}},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "a.py"}]},
]
_OPENAI = [
    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]},
    {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": {"name": "f", "arguments": ""}}]},
    {"role": "tool", "tool_call_id": "c", "content": "a.py"},
]


def _document(value):
    return json.dumps(value, indent=1).encode()


CORPUS = {
    "anthropic/a.json": _document({"model": "claude-x", "system": "rules", "messages": _ANTHROPIC}),
    "atif/trajectory.json": _document(_ATIF),
    "claude-code/fix-rounding.jsonl": (EXAMPLE / "fix-rounding.jsonl").read_bytes(),
    "claude-code/s1.jsonl": jsonl(*_REWOUND),
    "claude-code-model-calls/s1/subagents/model-calls/calls.jsonl.record": jsonl(
        claude_prompt("c", "Summarise"), *_MODEL_CALL
    ),
    f"claude-code-side-file/{b.timed_id(0)}/subagents/notes.txt": b"a note\n",
    "claude-code-spill/s1/tool-results/a.txt": b"a long output\n",
    "claude-code-subagent-meta/s1/subagents/agent-a.meta.json": _document({"description": "Look around"}),
    "claw-json/session-1775000000000.json": _document({"version": 1, "messages": _MESSAGES}),
    "claw-jsonl/s1.jsonl": jsonl(*_CLAW),
    "codex/fork.jsonl": jsonl(*b.stamped(50, *_CODEX)),
    "codex/old.jsonl": jsonl({"id": "t0", "timestamp": b.at(0), "git": {}}, *(each["payload"] for each in _OLD_ITEMS)),
    "codex-names/session_index.jsonl": jsonl({"id": "t1", "thread_name": "Named"}),
    "gemini-contents/a.json": _document({"contents": _CONTENTS}),
    "gemini-json/session.json": _document(b.chat_header(summary="Counting", messages=_CHAT)),
    "gemini-jsonl/session.jsonl": jsonl(*_GEMINI),
    "messages/s1.jsonl": jsonl(*_MESSAGES),
    "mini-claude-code/s1.jsonl": jsonl(
        *(
            {"uuid": each["uuid"], "parent_uuid": each["parent_uuid"], "message": plain | {"content": plain["blocks"]}}
            for each, plain in zip(_LINKED, _MESSAGES, strict=True)
        )
    ),
    "minicc-json/s1.json": _document({"session_id": "s1", "messages": _LINKED}),
    "minicc-jsonl/s1.jsonl": jsonl(*_LINKED, {"type": "custom-title", "title": "Named"}),
    "cline/s1.messages.json": _document(editors.CLINE),
    "cline-manifest/s1.json": _document(editors.CLINE_MANIFEST | {"prompt": "List the files"}),
    "cline-task/tasks/1/api_conversation_history.json": _document(editors.TASK),
    "cline-task-details/tasks/1/history_item.json": _document({"workspace": "/app", "task": "List the files"}),
    "cline-task-screen/tasks/1/ui_messages.json": _document(editors.SCREEN),
    "cursor/s1.jsonl": jsonl(*editors.CURSOR),
    "cursor-chat/s1.json": _document({"composer": {"composerId": "s1"}, "bubbles": editors.BUBBLES}),
    "copilot-cli/events.jsonl": jsonl(*more.COPILOT),
    "copilot-cli-workspace/session-state/s1/workspace.yaml": b"id: s1\nname: Named\n",
    "opencode-export/ses_1.json": _document(more.export(*more.OPENCODE)),
    "pi/s1.jsonl": jsonl(*more.PI),
    "qwen-code/s1.jsonl": jsonl(*more.QWEN),
    "qwen-code-subagent-meta/subagents/s1/agent-q.meta.json": _document(more.QWEN_META | {"agentId": "q"}),
    "openai/a.json": _document(_OPENAI),
    "openai-responses/a.json": _document({"input": [each["payload"] for each in _OLD_ITEMS]}),
}
