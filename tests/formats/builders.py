"""Codex, Gemini CLI and ATIF records, and readers for what a log makes of them."""

from datetime import UTC, datetime, timedelta

from tests.support import rows

START = datetime(2026, 5, 1, 8, tzinfo=UTC)


def at(second):
    return (START + timedelta(seconds=second)).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def timed_id(second, serial=0):
    """A version 7 UUID, as Codex gives its threads and turns."""
    digits = f"{round((START.timestamp() + second) * 1000):012x}"
    return f"{digits[:8]}-{digits[8:]}-7000-8000-{serial:012x}"


def line(kind, **payload):
    return {"type": kind, "payload": payload}


def stamped(start, *records, step=1):
    return [{"timestamp": at(start + index * step), **record} for index, record in enumerate(records)]


def meta(thread="t1", cwd="/app", **fields):
    return line("session_meta", id=thread, cwd=cwd, **fields)


def spawned(thread, parent, **fields):
    return meta(thread, source={"subagent": {"thread_spawn": {"parent_thread_id": parent}}}, **fields)


def item(kind, **fields):
    return line("response_item", type=kind, **fields)


def event(kind, **fields):
    return line("event_msg", type=kind, **fields)


def said(role, text):
    part = {"type": "output_text" if role == "assistant" else "input_text", "text": text}
    return item("message", role=role, content=[part])


def call(call_id):
    return item("function_call", call_id=call_id, name="exec_command", arguments='{"cmd":"ls"}')


def output(call_id, text):
    return item("function_call_output", call_id=call_id, output=text)


def counts(size):
    """Of each 1,100 tokens, 400 are fresh input, 600 cached input and 100 output."""
    unit = size // 11
    inputs = {"input_tokens": 10 * unit, "cached_input_tokens": 6 * unit}
    return inputs | {"output_tokens": unit, "reasoning_output_tokens": unit // 2, "total_tokens": size}


def count(total, last=None):
    info = {"total_token_usage": counts(total), "last_token_usage": None if last is None else counts(last)}
    return event("token_count", info=info)


def turn(turn_id, name, total, last):
    """A whole turn, with its echoes and one tool call."""
    return [
        event("task_started", turn_id=turn_id),
        line("turn_context", turn_id=turn_id, model="gpt-x"),
        said("user", f"ask {name}"),
        event("user_message", message=f"ask {name}"),
        call(f"call-{name}"),
        output(f"call-{name}", "Process exited with code 0\nOutput:\na.py"),
        event("agent_message", message=f"answer {name}"),
        said("assistant", f"answer {name}"),
        count(total, last),
        event("task_complete", turn_id=turn_id),
    ]


def chat_header(session="g1", **fields):
    return {"sessionId": session, "projectHash": "ab12", "startTime": at(0), **fields}


def chat_prompt(number, text):
    return {"id": f"m{number}", "timestamp": at(number), "type": "user", "content": [{"text": text}]}


def chat_answer(number, text, *calls, **fields):
    tokens = {"input": 900, "cached": 600, "output": 30, "thoughts": 20, "tool": 0, "total": 950}
    form = {"id": f"m{number}", "timestamp": at(number), "type": "gemini", "model": "gemini-x", "content": text}
    return form | {"tokens": tokens, "toolCalls": list(calls)} | fields


def chat_call(call_id, status="success", text="a.py", **fields):
    result = text and [{"functionResponse": {"id": call_id, "name": "ls", "response": {"output": text}}}]
    return {"id": call_id, "name": "ls", "args": {"dir": "."}, "status": status, "result": result, **fields}


def trajectory(*steps, **fields):
    numbered = [{"step_id": number, **step} for number, step in enumerate(steps, 1)]
    agent = {"name": "demo", "version": "1", "model_name": "m"}
    return {"schema_version": "ATIF-v1.7", "session_id": "r1", "agent": agent, "steps": numbered} | fields


def user_step(text, **fields):
    return {"source": "user", "message": text, **fields}


def agent_step(text, *call_ids, results=(), **fields):
    calls = [{"tool_call_id": each, "function_name": "bash", "arguments": {"command": "ls"}} for each in call_ids]
    metrics = {"prompt_tokens": 900, "cached_tokens": 600, "completion_tokens": 50}
    step = {"source": "agent", "message": text, "tool_calls": calls, "observation": {"results": list(results)}}
    return step | {"metrics": metrics} | fields


def figures(log):
    """Responses, input, output, cache write and cache read, for the whole log."""
    sql = """
        SELECT count(*), sum(input_tokens), sum(output_tokens),
            sum(cache_creation_input_tokens), sum(cache_read_input_tokens) FROM responses
    """
    return rows(log, sql)[0]


def totals(log):
    return dict(rows(log, "SELECT session_id, total_tokens FROM token_totals"))


def statuses(log):
    return [(each.tool_use_id, each.status) for each in log.tool_calls()]


def spoken(log, session_id):
    """The live branch, without its calls and results."""
    return [logged.message.text for logged in log.session(session_id).live if logged.message.text]
