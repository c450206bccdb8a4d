"""Small records in the forms that Cline, Roo Code and Cursor write."""

import json

from tests.formats.builders import at
from tests.formats.more_builders import START_MS


def said(role, second, *content, **fields):
    blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]
    return {"role": role, "content": blocks, "ts": START_MS + 1000 * second, **fields}


def use(name, **arguments):
    return {"type": "tool_use", "id": name, "name": name, "input": arguments}


def result(name, content, **fields):
    return {"type": "tool_result", "tool_use_id": name, "name": name, "content": content, **fields}


def request(second, **counts):
    return {"ts": START_MS + 1000 * second, "type": "say", "say": "api_req_started", "text": json.dumps(counts)}


CONTEXT = "<environment_details>\n# Current Working Directory (/app) Files\n<task>a.py\n</task></environment_details>"
TASK = [
    said("user", 1, "<task>\none\n</task>", CONTEXT),
    said("assistant", 2, "Looking.\n<execute_command>\n<command>ls</command>\n</execute_command>"),
    said("user", 3, "[execute_command for 'ls'] Result:", "Command executed in terminal. Exit code: 2\nOutput:\n"),
    said("assistant", 4, "<write_to_file><path>a.py</path><content>x</content></write_to_file>"),
    said("user", 5, "[write_to_file for 'a.py'] Result:", "The user denied this operation. <feedback>two</feedback>"),
    said("assistant", 6, use("read_file", path="b.py")),
    said("user", 7, result("read_file", "<task>not a prompt</task>")),
]
SCREEN = [request(1, tokensIn=10, tokensOut=1, cacheWrites=1, cacheReads=100, cost=0.25), request(3)]
_METRICS = {"inputTokens": 111, "outputTokens": 1, "cacheReadTokens": 100, "cacheWriteTokens": 1}
_OUTCOMES = [{"result": "", "error": "Command exited with code 2", "success": False}, {"result": "a", "success": True}]
CLINE = {
    "version": 1,
    "updated_at": at(4),
    "agent": "lead",
    "sessionId": "s1",
    "messages": [
        said("user", 1, '<user_input mode="act">one</user_input>', id="m1"),
        said("assistant", 2, use("run_commands", commands=["make", "ls"]), id="m2", metrics=_METRICS),
        said("user", 3, result("run_commands", _OUTCOMES), id="m3"),
        said("user", 4, "Go on.", id="m4", metadata={"userRunSpan": 0}),
    ],
}
CLINE_MANIFEST = {"session_id": "s1", "cwd": "/app", "workspace_root": "/app", "enable_tools": 1, "enable_spawn": 0}


def cursor_line(role, *content):
    return {"role": role, "message": {"content": said(role, 0, *content)["content"]}}


CURSOR = [
    cursor_line("user", "<timestamp>Thursday, Apr 2, 2026, 2:30 PM (UTC+5:30)</timestamp><user_query>one</user_query>"),
    cursor_line("assistant", "Looking.", {"type": "tool_use", "name": "Shell", "input": {"command": "ls"}}),
    cursor_line("assistant", "two"),
    cursor_line("user", "three"),
    {"type": "turn_ended", "status": "success"},
]


def bubble(number, kind, text="", **fields):
    return {"bubbleId": f"b{number}", "type": kind, "text": text, "createdAt": at(number), **fields}


def cursor_command(number, command, status="completed", **outcome):
    call = {"name": "run_terminal_command_v2", "toolCallId": f"c{number}", "status": status, "rawArgs": ""}
    return bubble(
        number, 2, toolFormerData=call | {"params": json.dumps({"command": command}), "result": json.dumps(outcome)}
    )


BUBBLES = [
    bubble(1, 1, "one", modelInfo={"modelName": "m"}, workspaceUris=["file:///c%3A/my%20app"]),
    cursor_command(2, "ls", output="a.py", exitCode=2),
    cursor_command(3, "rm x", rejected=True),
    bubble(4, 2, "two", tokenCount={"inputTokens": 10, "outputTokens": 1}),
    bubble(5, 2, "three", tokenCount={"inputTokens": 0, "outputTokens": 0}),
]
