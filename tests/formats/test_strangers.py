"""Which agent wrote a file: those that we know are read right, and those that we don't are refused by name."""

import pytest

from eventlog import import_transcripts
from eventlog.ingest.status import agent_files, concerns
from tests.formats.more_builders import UUID, export, opencode_message, spent
from tests.support import claude_line, claude_prompt, rows, write


@pytest.mark.parametrize(
    ("agent", "name", "lines"),
    [
        ("iFlow", "a.jsonl", [claude_prompt("u", "hi", session=f"session-{UUID}", parentUuid=None)]),
        ("Droid", "a.jsonl", [{"type": "session_start", "id": "d"}, {"type": "message", "parentId": "d"}]),
        ("CodeBuddy", "a.jsonl", [{"type": "message", "sessionId": "s", "providerData": {}}]),
        ("Amp", "a.json", [{"v": 1, "id": "T-9", "messages": [{"role": "user", "content": "hi"}]}]),
        ("Qoder", ".qoder/projects/app/a.jsonl", [claude_prompt("u", "hi")]),
    ],
)
def test_an_unknown_agents_file_is_refused_by_name(log, tmp_path, agent, name, lines):
    summary = import_transcripts(log, write(tmp_path / name, *lines))
    assert (summary.skipped, log.position) == (1, 0)
    assert f"written by {agent}," in summary.notices[0].text


@pytest.mark.parametrize(
    ("name", "totals"),
    [
        ("samples-more/copilot", (13, 54, 3141, 22998, 198884)),
        ("samples-more/opencode", (11, 12340, 1480, 0, 122368)),
        ("samples-more/pi", (11, 32397, 1555, 0, 0)),
        ("cases/opencode-2-fresh", (1, 2000, 250, 0, 8000)),
        ("cases/copilot-totals-reset-mid-run", (3, 5000, 1640, 0, 0)),
        ("cases/copilot-no-shutdown", (2, 0, 200, 0, 0)),
        ("cases/pi-nested-subagents", (3, 300, 30, 0, 900)),
        ("cases/qwen-glued-only-line", (1, 300, 30, 0, 600)),
    ],
)
def test_a_public_sample_has_its_own_totals(log, samples, name, totals):
    assert import_transcripts(log, samples.parent / name).notices == []
    assert tuple(map(sum, zip(*spent(log).values(), strict=True))) == totals
    assert concerns(log)[:2] == ([], [])


def test_a_type_and_a_session_id_are_not_enough_for_claude_code(log, tmp_path):
    summary = import_transcripts(log, write(tmp_path / "a.jsonl", {"type": "note", "sessionId": "s", "text": "hi"}))
    assert (summary.skipped, log.position) == (1, 0)
    import_transcripts(log, write(tmp_path / "b.jsonl", {"type": "ai-title", "sessionId": "s", "aiTitle": "Named"}))
    assert rows(log, "SELECT agent, title FROM sessions") == [("claude-code", "Named")]


def test_an_export_is_known_by_its_shape_and_not_by_its_id(log, tmp_path):
    import_transcripts(log, write(tmp_path / "a.json", export(opencode_message(1, "user", "hi"), session="mine")))
    assert rows(log, "SELECT session_id, agent FROM sessions") == [("mine", "opencode")]


def test_a_queued_notification_is_no_prompt(log, tmp_path):
    def queued(uuid, text):
        attachment = {"type": "queued_command", "commandMode": "prompt", "prompt": text}
        return claude_line("attachment", uuid, {}, attachment=attachment)

    lines = [claude_prompt("u", "go"), queued("n", "<task-notification>done</task-notification>"), queued("p", "more")]
    import_transcripts(log, write(tmp_path / "s1.jsonl", *lines))
    assert rows(log, "SELECT prompt FROM turns") == [("go",), ("more",)]


def test_status_names_the_files_that_look_like_sessions_and_are_not_read(log, home, cli):
    data = home / ".local/share/opencode"
    unread = write(data / "storage/message/ses_1/msg_1.json", {})
    for name in ("auth.json", "snapshot/app/data.jsonl", "storage/session_diff/ses_1.json"):
        write(data / name, {})
    assert [name for agent in agent_files(log) for name in agent.unread] == [str(unread)]
    said = cli("status").stdout
    assert (str(unread) in said, "Nothing needs your attention" in said) == (True, False)
