import pytest

from eventlog import import_transcripts, reparse
from eventlog.formats import detect
from eventlog.formats.qwen import AGENT
from tests.formats.more_builders import (
    QWEN,
    QWEN_META,
    actions,
    qwen_answer,
    qwen_call,
    qwen_prompt,
    qwen_result,
    spent,
)
from tests.support import live_texts, rows, write

SUBAGENT = {"agentId": "a", "isSidechain": True}


def write_with_subagent(project):
    lines = [qwen_prompt(1, "look", **SUBAGENT), qwen_answer(2, {"text": "found"}, 8, model=None, **SUBAGENT)]
    write(project / "subagents/s1/agent-a.jsonl", *(line | {"uuid": f"a{line['uuid']}"} for line in lines))
    write(project / "subagents/s1/agent-a.meta.json", QWEN_META)
    return write(project / "chats/s1.jsonl", *QWEN, qwen_call(10, 8, "s1#a#0"), qwen_call(11, 16, "s1#memory#0"))


def test_each_call_counts_once_wherever_it_is_written(log, home, cli):
    write_with_subagent(home / ".qwen/projects/-app")
    cli("import")
    assert spent(log) == {"s1": (3, 30, 19, 0, 300), "agent-a@s1": (1, 10, 8, 0, 100)}
    assert rows(log, "SELECT DISTINCT model FROM responses") == [("m",)]
    found = rows(log, "SELECT agent, title, parent_session_id FROM sessions ORDER BY 2")
    assert found == [("qwen-code", "Look around", "s1"), ("qwen-code", "Named", None)]
    assert actions(log) == [("agent", "ls", "error", 2)]
    assert live_texts(log, "s1") == ["so far"]
    assert rows(log, "SELECT DISTINCT branch FROM turns WHERE prompt IS NOT NULL") == [("trunk",)]


def test_a_rewind_takes_the_prompt_back(log, tmp_path):
    import_transcripts(log, write(tmp_path / "s1.jsonl", *QWEN[:6]))
    assert live_texts(log, "s1") == ["one", "", ""]


@pytest.mark.parametrize(("total", "output"), [(120, 10), (124, 14)], ids=["within the output", "beside it"])
def test_thoughts_count_once(log, tmp_path, total, output):
    usage = {"promptTokenCount": 110, "candidatesTokenCount": 10, "thoughtsTokenCount": 4, "totalTokenCount": total}
    import_transcripts(log, write(tmp_path / "s1.jsonl", qwen_answer(1, {"text": "hi"}, 0, usageMetadata=usage)))
    assert spent(log) == {"s1": (1, 110, output, 0, 0)}


def test_two_calls_of_one_size_are_two(log, tmp_path):
    lines = [line for n in (1, 3) for line in (qwen_call(n, 5), qwen_answer(n + 1, {"text": "hi"}, 5))]
    import_transcripts(log, write(tmp_path / "s1.jsonl", *lines))
    assert spent(log) == {"s1": (2, 20, 10, 0, 200)}


def test_a_refused_call_is_denied(log, tmp_path):
    refusal = qwen_result(4, {"error": "No."}, status="error", errorType="execution_denied")
    import_transcripts(log, write(tmp_path / "s1.jsonl", *QWEN[:3], refusal))
    assert actions(log) == [("agent", "ls", "denied", None)]


def test_what_a_fork_copied_stays_with_its_parent(log, tmp_path):
    lines = [*QWEN, qwen_call(10, 16, "s1#memory#0")]
    copies = [line | {"sessionId": "a-fork", "forkedFrom": {"sessionId": "s1"}} for line in lines]
    import_transcripts(log, write(tmp_path / "a-fork.jsonl", *copies), write(tmp_path / "s1.jsonl", *lines))
    assert spent(log) == {"s1": (3, 30, 19, 0, 300)}
    assert len(actions(log)) == 1


def test_files_that_were_read_as_claude_codes_are_mended(log, tmp_path, monkeypatch):
    write_with_subagent(tmp_path / "projects/-app")
    with monkeypatch.context() as earlier:
        earlier.setattr(detect, "FORMATS", [each for each in detect.FORMATS if each not in AGENT.formats])
        import_transcripts(log, tmp_path / "projects")
    assert rows(log, "SELECT DISTINCT agent FROM sessions") == [("claude-code",)]
    reparse(log)
    assert spent(log) == {"s1": (3, 30, 19, 0, 300), "agent-a@s1": (1, 10, 8, 0, 100)}
    assert rows(log, "SELECT agent, title FROM sessions ORDER BY 2") == [
        ("qwen-code", "Look around"),
        ("qwen-code", "Named"),
    ]
    assert reparse(log).events == 0


def test_a_tool_that_is_reached_through_another_is_an_action_too(log, home, cli):
    write(home / ".qwen/settings.json", {"advanced": {"runtimeOutputDir": "~/moved"}})
    calls = [("web_fetch", {"url": "https://example.com"}), ("monitor", {"command": "tail -f log"}), ("other", {})]
    parts = [
        {"functionCall": {"id": name, "name": "tool_call", "args": {"name": name, "arguments": arguments}}}
        for name, arguments in calls
    ]
    lines = [qwen_answer(number, part, number) for number, part in enumerate(parts, 1)]
    write(home / "moved/projects/-app/chats/s1.jsonl", *lines)
    cli("import")
    assert rows(log, "SELECT kind, target FROM actions") == [
        ("fetch", "https://example.com"),
        ("command", "tail -f log"),
    ]
