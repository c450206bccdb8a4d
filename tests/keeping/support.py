"""Agent folders to find, and commands that keep running."""

import subprocess
import sys
import time
from contextlib import contextmanager

from tests.support import claude_answer, claude_prompt, write

SESSION = "11111111-2222-4333-8444-555555555555"
OTHER = "99999999-2222-4333-8444-555555555555"
# Only a test that is going to fail waits this long.
PATIENCE_S = 60


def prompt(text, session=SESSION, **fields):
    return claude_prompt(f"u-{text}", text, session=session, **fields)


def claude_session(project, session=SESSION):
    """A main thread, a subagent in each layout, and a spilled output. Returns their paths, the main thread's first."""
    side = {"session": session, "isSidechain": True}
    return [
        write(project / f"{session}.jsonl", prompt("hello", session), claude_answer("a", "hi", session=session)),
        write(project / f"agent-old{session[0]}.jsonl", prompt("old", agentId=f"old{session[0]}", **side)),
        write(project / session / "subagents/agent-new.jsonl", prompt("new", agentId="new", **side)),
        write(project / session / "subagents/agent-new.meta.json", b'{"description": "Look around"}'),
        write(project / session / "subagents/workflows/w1/agent-deep.jsonl", prompt("deep", agentId="deep", **side)),
        write(project / session / "tool-results/big.txt", b"not UTF-8: \xff\r\n"),
    ]


def rollout(thread):
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": f"to {thread}"}]}
    time = "2026-05-01T08:00:00.000Z"
    return [
        {"timestamp": time, "type": "session_meta", "payload": {"id": thread, "cwd": "/app"}},
        {"timestamp": time, "type": "response_item", "payload": item},
    ]


def gemini_chat(session):
    return [
        {"sessionId": session, "projectHash": "ab12", "startTime": "2026-05-01T08:00:00.000Z"},
        {"id": "m1", "timestamp": "2026-05-01T08:00:01.000Z", "type": "user", "content": [{"text": f"to {session}"}]},
    ]


def tree(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def add(path, raw):
    with path.open("ab") as stream:
        stream.write(raw)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


@contextmanager
def running(db_path, *arguments):
    """The real command, which must still be running at the end, and must then stop cleanly."""
    out, err = (db_path.parent.parent / f"{arguments[0]}.{name}" for name in ("out", "err"))
    command = [sys.executable, "-m", "eventlog", "--db", db_path, *map(str, arguments)]
    with out.open("w") as stdout, err.open("w") as stderr:
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr)
    process.out, process.err = out.read_text, err.read_text
    try:
        yield process
        assert process.poll() is None, process.err()
        process.terminate()
        assert process.wait(PATIENCE_S) == 0, process.err()
    finally:
        process.kill()
        process.wait()
    assert "Traceback" not in process.err()
