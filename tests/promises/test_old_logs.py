"""A log that a release wrote opens, whole, in every later one. Never make the files in format_1 again."""

import shutil
from pathlib import Path

import pytest

from eventlog import EventLog, ImageBlock, OpaqueBlock, TextBlock, ThinkingBlock, check, import_transcripts, verify
from tests.support import live_texts

FORMAT_1 = Path(__file__).with_name("format_1")
VERIFIER = (FORMAT_1 / "verifier.pub").read_text().strip()
PROMPT = "half \ud83d, nul \0, key [REDACTED]"
TYPES = """
    message session title usage outcome request error fork inheritance compaction retraction repeat redaction
    source spill record damaged prices
"""


@pytest.fixture(params=["read-only", "writable", "rebuilt"])
def old(request, db_path):
    db_path.parent.mkdir()
    shutil.copy(FORMAT_1 / "log.sqlite", db_path)
    with EventLog(db_path, read_only=request.param == "read-only") as log:
        if request.param == "rebuilt":
            log.rebuild()
        yield log


def test_every_event_is_read(old):
    events = list(old.read())
    assert {event.type for event in events} == set(TYPES.split())
    assert None not in [event.payload for event in events]
    prompt, call, *_ = old.session("live").messages
    assert prompt.blocks == (TextBlock(PROMPT), ImageBlock("image/png", "AA=="))
    assert call.blocks[:2] == (ThinkingBlock("hm", "sig"), OpaqueBlock("doc", {"a": [1]}))
    assert live_texts(old, "fork") == ["so far", PROMPT]


@pytest.mark.parametrize("name", ["before-redaction", "whole"])
def test_its_checkpoints_verify(old, name):
    result = verify(old, checkpoint=(FORMAT_1 / f"{name}.checkpoint").read_text(), verifier=VERIFIER)
    assert result.ok, result.problems
    assert [redaction.is_proved for redaction in result.redactions] == [name == "whole"]


def test_its_projections_give_the_same_answers(old):
    totals = old.token_totals(session="live")
    assert (totals.total_tokens, totals.cost_microdollars) == (40, 62)
    assert [(call.session_id, call.status, call.output) for call in old.tool_calls()] == [
        ("s1", "ok", "a.py\nb.py\n"),
        ("live", "error", "started"),
    ]


def test_sql_has_todays_tables_even_if_the_log_cannot_be_written(cli, db_path):
    db_path.parent.mkdir()
    shutil.copy(FORMAT_1 / "log.sqlite", db_path)
    sql = "SELECT * FROM turns JOIN sessions USING (session_id), (SELECT count(*) FROM actions) ORDER BY position"
    lock = db_path.with_name(f"{db_path.name}-lock")
    lock.mkdir()  # Permissions don't stop root; this stops any writer.
    answer = cli("sql", sql, "--csv").stdout
    lock.rmdir()
    assert answer == cli("sql", sql, "--csv").stdout
    assert len(answer.splitlines()) > 1


def test_its_sources_are_recognised_and_restored(cli, old, tmp_path):
    with EventLog(old.path) as log:
        assert import_transcripts(log, FORMAT_1 / "transcripts").events == 0
    cli("restore", "--to", tmp_path / "out")
    for name in ("s1.jsonl", "s1/tool-results/big.txt"):
        assert (tmp_path / "out" / name).read_bytes() == (FORMAT_1 / "transcripts" / name).read_bytes()


def test_its_evidence_checks():
    with (FORMAT_1 / "s1.evidence").open("rb") as evidence:
        assert check(evidence, verifier=VERIFIER).session_id == "s1"
