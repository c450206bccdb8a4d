"""Builders and readers that tests share."""

import json
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SAMPLES = ROOT.parent / "shared" / "samples"
EXAMPLE = ROOT / "docs" / "example"

VIEWS = ("sessions", "messages", "responses", "token_totals", "tool_calls")


def jsonl(*records):
    return b"".join(json.dumps(record).encode() + b"\n" for record in records)


def write(path, *records):
    """Write JSON lines, or bytes as they are, and return the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(each if isinstance(each, bytes) else jsonl(each) for each in records))
    return path


def rows(log, sql, *parameters):
    return log.store.fetch(sql, parameters)


def projected(log, tables=VIEWS):
    """Every row of some tables, in a fixed order."""
    return {table: sorted(rows(log, f"SELECT * FROM {table}"), key=repr) for table in tables}


def texts(messages):
    return [message.text for message in messages]


def live_texts(log, session_id):
    return texts(logged.message for logged in log.session(session_id).live)


def stored_bytes(log):
    """Every source record in the log, end to end."""
    return b"".join(stored.record or b"" for stored in log.store.read_stored())


def message(role, text, output=None, **fields):
    """A message in the log's own form."""
    usage = {} if output is None else {"usage": {"input_tokens": 10, "output_tokens": output}}
    return {"role": role, "blocks": [{"type": "text", "text": text}], **usage, **fields}


def claude_line(kind, uuid, body, *, session="s1", second=0, **fields):
    time = f"2026-04-02T09:{second // 60:02}:{second % 60:02}.000Z"
    return {
        "type": kind,
        "uuid": uuid,
        "sessionId": session,
        "cwd": "/app",
        "timestamp": time,
        "message": body,
    } | fields


def claude_prompt(uuid, content, **fields):
    return claude_line("user", uuid, {"role": "user", "content": content}, **fields)


def claude_answer(uuid, content, *, response=None, output=5, usage=(), model="claude-x", **fields):
    """A line of a response. `content` is its text, or its blocks."""
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    counters = {"input_tokens": 10, "output_tokens": output, **dict(usage)}
    body = {"id": f"msg_{response or uuid}", "role": "assistant", "model": model, "content": blocks, "usage": counters}
    return claude_line("assistant", uuid, body, **{"requestId": f"req_{response or uuid}"} | fields)


def claude_call(uuid, call_id, name="Bash", arguments=None, **fields):
    block = {"type": "tool_use", "id": call_id, "name": name, "input": arguments or {"command": "ls"}}
    return claude_answer(uuid, [block], **fields)


def claude_result(uuid, call_id, output, is_error=False, **fields):
    block = {"type": "tool_result", "tool_use_id": call_id, "content": output, "is_error": is_error}
    return claude_prompt(uuid, [block], **fields)
