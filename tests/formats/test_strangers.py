"""Which agent wrote a file: those that we know are read right, and those that we don't are refused by name."""

import pytest

from eventlog import import_transcripts
from eventlog.ingest.status import concerns
from tests.formats.more_builders import UUID, spent
from tests.support import claude_prompt, write


@pytest.mark.parametrize(
    ("agent", "name", "lines"),
    [
        ("iFlow", "a.jsonl", [claude_prompt("u", "hi", session=f"session-{UUID}", parentUuid=None)]),
        ("Droid", "a.jsonl", [{"type": "session_start", "id": "d"}, {"type": "message", "parentId": "d"}]),
        ("CodeBuddy", "a.jsonl", [{"type": "message", "sessionId": "s", "providerData": {}}]),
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
        ("cases/qwen-as-claude", (1, 100, 10, 0, 0)),
    ],
)
def test_a_public_sample_has_its_own_totals(log, samples, name, totals):
    assert import_transcripts(log, samples.parent / name).notices == []
    assert tuple(map(sum, zip(*spent(log).values(), strict=True))) == totals
    assert concerns(log)[:2] == ([], [])
