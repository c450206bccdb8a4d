import pytest

from eventlog import import_transcripts, reparse
from eventlog.ingest.status import agent_files
from tests.formats.editor_builders import CLINE, CLINE_MANIFEST, SCREEN, TASK, request, said
from tests.formats.more_builders import actions, spent
from tests.support import rows, write

STORAGE = ".config/Code/User/globalStorage"
OUTCOMES = [("agent", "ls", "error", 2), ("agent", "/app/a.py", "denied", None), ("agent", "/app/b.py", "ok", None)]


def save(folder, messages, shown):
    write(folder / "api_conversation_history.json", messages)
    write(folder / "ui_messages.json", shown)


@pytest.mark.parametrize("has_times", [True, False])
def test_a_task_that_is_saved_again_and_again_counts_once(log, home, cli, tmp_path, has_times):
    folder = home / STORAGE / "saoudrizwan.claude-dev/tasks/1"
    task = [{key: value for key, value in message.items() if has_times or key != "ts"} for message in TASK]
    for count in (2, 3, 5, 7):
        save(folder, task[:count], SCREEN if count < 5 else [SCREEN[0], request(3, tokensIn=10, tokensOut=2)])
        cli("import")
    assert spent(log) == {"1": (2, 20, 3, 1, 100)}
    assert actions(log) == OUTCOMES
    assert rows(log, "SELECT agent, project, title, cost_microdollars FROM sessions") == [
        ("cline", "/app", "one", 250_000)
    ]
    assert rows(log, "SELECT prompt FROM turns") == [("one",), ("two",)]
    assert not any(agent.unread or agent.not_imported for agent in agent_files(log))
    cli("restore", "--to", tmp_path / "back")
    for path in folder.iterdir():
        assert (tmp_path / "back" / path.relative_to(home / STORAGE)).read_bytes() == path.read_bytes()
    reparse(log)
    assert (spent(log), actions(log)) == ({"1": (2, 20, 3, 1, 100)}, OUTCOMES)


def test_roo_code_counts_the_cache_within_the_input_and_has_subtasks(log, home, cli):
    tasks = home / STORAGE / "rooveterinaryinc.roo-cline/tasks"
    shown = [request(1, apiProtocol="anthropic", tokensIn=111, tokensOut=1, cacheWrites=1, cacheReads=100)]
    for name in "12":
        save(tasks / name, [said("user", 1, f"<user_message>Task {name}</user_message>")], shown)
    write(tasks / "2/history_item.json", {"workspace": "/app", "parentTaskId": "1"})
    cli("import")
    assert spent(log) == dict.fromkeys("12", (1, 10, 1, 1, 100))
    sql = "SELECT agent, title, parent_session_id FROM sessions"
    assert rows(log, sql) == [("roo-code", "Task 1", None), ("roo-code", "Task 2", "1")]


def test_each_command_of_a_call_has_its_own_outcome(log, tmp_path):
    write(tmp_path / "s1/s1.json", CLINE_MANIFEST)
    import_transcripts(log, write(tmp_path / "s1/s1.messages.json", CLINE))
    assert actions(log) == [("agent", "make", "error", 2), ("agent", "ls", "ok", 0)]
    assert spent(log) == {"s1": (1, 10, 1, 1, 100)}
    assert rows(log, "SELECT project, prompt FROM sessions JOIN turns USING (session_id)") == [("/app", "one")]


@pytest.mark.parametrize("order", [1, -1])
def test_a_task_costs_an_unknown_amount_until_its_screen_comes(log, tmp_path, order):
    task = [said("user", 1, "Go"), said("assistant", 2, "One"), said("user", 3, "On"), said("assistant", 4, "Two")]
    shown = [request(time, tokensIn=10, tokensOut=2, cost=0.25) for time in (1, 3)]
    files = [("api_conversation_history.json", task), ("ui_messages.json", shown)][::order]
    seen = []
    for name, content in files:
        import_transcripts(log, write(tmp_path / "tasks/1" / name, content))
        totals = log.token_totals()
        seen.append(
            (totals.responses, totals.unknown_responses, rows(log, "SELECT cost_microdollars FROM sessions")[0][0])
        )
    assert seen == [(2, 2, None) if order == 1 else (2, 0, 500_000), (2, 0, 500_000)]
