"""Small records in the forms that OpenCode, Qwen Code, pi and Copilot CLI write."""

from tests.formats.builders import at

START_MS = 1_780_000_000_000
UUID = "0f0e0d0c-0b0a-4908-8706-050403020100"


def pi_header(session="s1", second=0, **fields):
    return {"type": "session", "version": 3, "id": session, "timestamp": at(second), "cwd": "/app", **fields}


def pi_entry(number, kind, parent=None, /, **fields):
    """Each follows the entry with the number before its own, unless it names a parent."""
    parent_id = f"e{parent or number - 1}" if number > 1 else None
    return {"type": kind, "id": f"e{number}", "parentId": parent_id, "timestamp": at(number), **fields}


def pi_usage(output):
    return {"input": 10, "output": output, "cacheRead": 100, "cacheWrite": 1, "cost": {"total": 0.25}}


def pi_said(number, role, content, parent=None, **fields):
    if role == "assistant":
        fields = {"model": "m", "usage": pi_usage(number), "stopReason": "stop", "responseId": "same"} | fields
    return pi_entry(number, "message", parent, message={"role": role, "content": content, **fields})


PI = [
    pi_header(),
    pi_said(1, "user", "one"),
    pi_said(2, "assistant", [{"type": "toolCall", "id": "c", "name": "bash", "arguments": {"command": "ls"}}]),
    pi_said(3, "toolResult", "a.py\n\nCommand exited with code 2", toolCallId="c", toolName="bash", isError=True),
    pi_said(4, "assistant", [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "two"}]),
    pi_said(5, "user", "three"),
    pi_said(6, "user", "four", parent=4),
    pi_entry(7, "compaction", summary="so far", firstKeptEntryId="e4", usage=pi_usage(7)),
    pi_said(8, "bashExecution", None, command="make", output="no rule", exitCode=2),
    pi_entry(9, "session_info", name="Named"),
]


def qwen_line(number, kind, parent=None, **fields):
    ids = {"uuid": f"q{number}", "parentUuid": f"q{parent or number - 1}" if number > 1 else None, "sessionId": "s1"}
    return ids | {"timestamp": at(number), "type": kind, "cwd": "/app", "version": "0.1", "gitBranch": "trunk"} | fields


def qwen_prompt(number, text, **fields):
    return qwen_line(number, "user", message={"role": "user", "parts": [{"text": text}]}, **fields)


def qwen_answer(number, part, output, **fields):
    usage = {"promptTokenCount": 110, "candidatesTokenCount": output, "cachedContentTokenCount": 100}
    fields = {"model": "m", "usageMetadata": usage | {"totalTokenCount": 110 + output}} | fields
    return qwen_line(number, "assistant", message={"role": "model", "parts": [part]}, **fields)


def qwen_system(number, subtype, parent=None, **payload):
    return qwen_line(number, "system", parent, subtype=subtype, systemPayload=payload)


def qwen_call(number, output, prompt_id="s1########0"):
    counts = {"input_token_count": 110, "output_token_count": output, "cached_content_token_count": 100}
    event = {"event.name": "qwen-code.api_response", "model": "m", "prompt_id": prompt_id, **counts}
    return qwen_system(number, "ui_telemetry", uiEvent=event)


def qwen_result(number, response, **outcome):
    part = {"functionResponse": {"id": "c", "name": "run_shell_command", "response": response}}
    return qwen_line(number, "tool_result", message={"role": "user", "parts": [part]}, toolCallResult=outcome)


QWEN = [
    qwen_prompt(1, "one"),
    qwen_call(2, 1),
    qwen_answer(3, {"functionCall": {"id": "c", "name": "run_shell_command", "args": {"command": "ls"}}}, 1),
    qwen_result(4, {"output": "Output: a.py\nExit Code: 0\nError: (none)\nExit Code: 2"}, status="success"),
    qwen_prompt(5, "two"),
    qwen_system(6, "rewind", parent=4),
    qwen_call(7, 2, "compress-1"),
    qwen_system(8, "chat_compression", compressedHistory=[{"role": "user", "parts": [{"text": "so far"}]}]),
    qwen_system(9, "custom_title", customTitle="Named"),
]
QWEN_META = {"agentId": "a", "agentType": "helper", "parentSessionId": "s1", "description": "Look around"}


def copilot_event(second, kind, agent=None, **data):
    event = {"type": kind, "data": data, "id": f"v{second}", "timestamp": at(second), "parentId": None}
    return event | ({"agentId": agent} if agent else {})


def copilot_start(session="s1", second=0):
    context = {"cwd": "/app", "branch": "trunk"}
    facts = {"sessionId": session, "copilotVersion": "1.0", "startTime": at(second), "context": context}
    return copilot_event(second, "session.start", **facts)


def copilot_counts(calls, output):
    return {
        "inputTokens": 111 * calls,
        "outputTokens": output,
        "cacheReadTokens": 100 * calls,
        "cacheWriteTokens": calls,
    }


def copilot_call(second, output, agent=None, **message):
    usage = copilot_counts(1, output) | {"model": "m", "apiCallId": "same"}
    return [
        copilot_event(second, "session.usage_record", agent, usage=usage),
        copilot_event(second + 1, "assistant.message", agent, model="m", apiCallId="same", **message),
    ]


def copilot_shutdown(second, calls, output):
    metrics = {"m": {"requests": {"count": calls}, "usage": copilot_counts(calls, output)}}
    return copilot_event(second, "session.shutdown", modelMetrics=metrics, currentModel="m")


COPILOT = [
    copilot_start(),
    copilot_event(1, "user.message", content="one"),
    *copilot_call(2, 1, toolRequests=[{"toolCallId": "c", "name": "bash", "arguments": {"command": "ls"}}]),
    copilot_event(
        4,
        "tool.execution_complete",
        toolCallId="c",
        success=True,
        result={"content": "a.py\n<exited with exit code 2>"},
    ),
    *copilot_call(5, 2, "helper", content="found"),
    copilot_event(7, "assistant.message", model="m", content="two", outputTokens=4, reasoningText="hm"),
    copilot_event(
        8,
        "session.compaction_complete",
        success=True,
        summaryContent="so far",
        compactionTokensUsed=copilot_counts(1, 8),
    ),
    copilot_shutdown(9, 3, 7),
]


def opencode_session(session="ses_1", second=0, **fields):
    time = {"created": START_MS + 1000 * second, "updated": START_MS + 1000 * second}
    return {"id": session, "directory": "/app", "title": "Named", "version": "1.0", "time": time, **fields}


def opencode_message(number, role, *parts, session="ses_1", **fields):
    message_id = f"msg_{number:02}_{session}"
    time = {"created": START_MS + 1000 * number} | (
        {"completed": START_MS + 1000 * number + 500} if role == "assistant" else {}
    )
    info = {"id": message_id, "sessionID": session, "role": role, "agent": "build", "time": time}
    if role == "assistant":
        info |= {"modelID": "m", "parentID": f"msg_{number - 1:02}_{session}"}
    ids = {"sessionID": session, "messageID": message_id}
    parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return {
        "info": info | fields,
        "parts": [part | ids | {"id": f"prt_{n}_{message_id}"} for n, part in enumerate(parts)],
    }


def opencode_step(output):
    tokens = {"input": 10, "output": output - 1, "reasoning": 1, "cache": {"read": 100, "write": 1}}
    return {"type": "step-finish", "reason": "stop", "cost": 0.25, "tokens": tokens | {"total": 111 + output}}


def opencode_tool(status, call="c", **state):
    return {
        "type": "tool",
        "tool": "bash",
        "callID": call,
        "state": {"status": status, "input": {"command": "ls"}, **state},
    }


def export(*messages, **fields):
    return {"info": opencode_session(**fields), "messages": list(messages)}


OPENCODE = [
    opencode_message(1, "user", "one"),
    opencode_message(2, "assistant", opencode_tool("completed", output="a.py", metadata={"exit": 2}), opencode_step(1)),
    opencode_message(3, "user", "two"),
    opencode_message(4, "assistant", "three", opencode_step(2), tokens=opencode_step(2)["tokens"]),
    opencode_message(5, "user", {"type": "compaction", "auto": True, "tail_start_id": "msg_03_ses_1"}),
    opencode_message(6, "assistant", "so far", opencode_step(4), summary=True),
    opencode_message(7, "user", "four"),
]


def spent(log):
    """By session: how many calls, and their input, output, cache writes and cache reads."""
    sql = """
        SELECT session_id, count(*), sum(input_tokens), sum(output_tokens), sum(cache_creation_input_tokens),
            sum(cache_read_input_tokens)
        FROM responses GROUP BY 1
    """
    return {session_id: tuple(rest) for session_id, *rest in log.store.fetch(sql)}


def actions(log):
    log.catch_up()
    return [
        tuple(row) for row in log.store.fetch("SELECT actor, target, status, exit_code FROM actions ORDER BY position")
    ]
