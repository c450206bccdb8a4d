import pytest

from eventlog import import_transcripts
from eventlog.ingest.status import concerns
from tests.formats.more_builders import (
    COPILOT,
    UUID,
    actions,
    copilot_call,
    copilot_event,
    copilot_shutdown,
    copilot_start,
    spent,
)
from tests.support import live_texts, rows, write


def old_call(second, output):
    return copilot_event(second, "assistant.message", content="hi", outputTokens=output, apiCallId=f"id{second}")


def test_a_session_is_found_and_counted(log, home, cli):
    write(home / ".copilot/session-state/s1/events.jsonl", *COPILOT)
    write(home / ".copilot/session-state/s1/workspace.yaml", b"id: s1\nname: 'It''s: named'\nuser_named: true\n")
    cli("import")
    assert spent(log) == {"s1": (3, 30, 13, 3, 300), "agent-helper@s1": (1, 10, 2, 1, 100)}
    assert rows(log, "SELECT title, project FROM sessions WHERE session_id = 's1'") == [("It's: named", "/app")]
    assert actions(log) == [("agent", "ls", "error", 2)]
    assert live_texts(log, "s1") == ["so far"]
    assert rows(log, "SELECT output_tokens FROM reported_totals") == [(15,)]
    assert concerns(log)[:2] == ([], [])


def test_calls_that_share_an_id_are_two(log, tmp_path):
    import_transcripts(log, write(tmp_path / "e.jsonl", copilot_start(), *copilot_call(1, 1), *copilot_call(3, 2)))
    assert spent(log) == {"s1": (2, 20, 3, 2, 200)}


@pytest.mark.parametrize("second_totals", [(5, 31), (3, 28)], ids=["totals go on", "totals begin again"])
def test_an_older_versions_totals_are_shared_out_among_its_calls(log, tmp_path, second_totals):
    first = [copilot_start(), old_call(1, 1), old_call(2, 2)]
    import_transcripts(log, write(tmp_path / "e.jsonl", *first))
    assert spent(log) == {"s1": (2, 0, 3, 0, 0)}
    second = [old_call(4, 4), old_call(5, 8), old_call(6, 16), copilot_shutdown(7, *second_totals)]
    import_transcripts(log, write(tmp_path / "e.jsonl", *first, copilot_shutdown(3, 2, 3), *second))
    assert spent(log) == {"s1": (5, 50, 31, 5, 500)}
    assert rows(log, "SELECT output_tokens FROM responses ORDER BY position") == [(1,), (2,), (4,), (8,), (16,)]
    assert concerns(log).different_totals == []


@pytest.mark.parametrize("totals", [(2, 7), (1, 6)], ids=["in the totals", "left out of them"])
def test_a_call_whose_model_the_totals_do_not_name_counts_once(log, tmp_path, totals):
    record, message = copilot_call(1, 1)
    record["data"]["usage"]["model"] = "m-2026"
    lines = [copilot_start(), record, message, old_call(3, 6), copilot_shutdown(4, *totals)]
    import_transcripts(log, write(tmp_path / "e.jsonl", *lines))
    assert spent(log) == {"s1": (2, 20, 7, 2, 200)}


def test_what_a_fork_copied_stays_with_its_parent(log, tmp_path):
    notice = copilot_event(21, "session.info", infoType="fork", message=f'Forked from "one" ({UUID}) as "two".')
    fork = [copilot_start("0", 20), *COPILOT[1:], notice, *copilot_call(22, 32), copilot_shutdown(24, 4, 39)]
    import_transcripts(
        log, write(tmp_path / "a.jsonl", *fork), write(tmp_path / "b.jsonl", copilot_start(UUID), *COPILOT[1:])
    )
    assert {name: counts[2] for name, counts in spent(log).items()} == {"0": 32, UUID: 13, f"agent-helper@{UUID}": 2}
    assert rows(log, "SELECT session_id FROM sessions WHERE forked_from = ?", UUID) == [("0",)]
    assert concerns(log).different_totals == []


def test_a_refusal_and_a_command_that_the_person_typed(log, tmp_path):
    ending = {"toolCallId": "mine", "success": False, "shellExecution": {"exitCode": 4}}
    lines = [
        copilot_event(4, "tool.execution_complete", toolCallId="c", success=False, error={"code": "denied"}),
        copilot_event(5, "tool.user_requested", toolCallId="mine", arguments={"command": "make"}),
        copilot_event(6, "tool.execution_complete", **ending),
    ]
    import_transcripts(log, write(tmp_path / "e.jsonl", *COPILOT[:4], *lines))
    assert actions(log) == [("agent", "ls", "denied", None), ("person", "make", "error", 4)]


@pytest.mark.parametrize("requests", [1, 0], ids=["counted", "not counted"])
def test_totals_that_began_again_never_lower_what_the_calls_recorded(log, tmp_path, requests):
    shutdown = copilot_shutdown(4, 1, 3)
    shutdown["data"]["modelMetrics"]["m"]["requests"]["count"] = requests
    lines = [copilot_start(), old_call(1, 500), old_call(2, 60), old_call(3, 3), shutdown]
    import_transcripts(log, write(tmp_path / "e.jsonl", *lines))
    assert spent(log) == {"s1": (3, 10, 563, 1, 100)}
    assert bool(concerns(log).different_totals) == (not requests)
