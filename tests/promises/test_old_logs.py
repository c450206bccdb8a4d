"""A log that a release wrote opens, whole, in every later one. Never make a release's files again.

Each release's log tells the story of the one before it, and adds what is new.
"""

import json
import shutil
from pathlib import Path

import httpx2
import pytest

from eventlog import (
    EventLog,
    ImageBlock,
    OpaqueBlock,
    TextBlock,
    ThinkingBlock,
    check,
    checkpoint,
    import_transcripts,
    reparse,
    verify,
)
from eventlog.recording.recording import Recording
from eventlog.replay.player import Player
from tests.support import live_texts, rows

FIRST, SECOND = Path(__file__).with_name("format_1"), Path(__file__).with_name("second_release")
PROMPT = "half \ud83d, nul \0, key [REDACTED]"
FIRST_TYPES = """
    message session title usage outcome request error fork inheritance compaction retraction repeat redaction
    source spill record damaged prices
"""
TYPES = {
    FIRST: FIRST_TYPES,
    SECOND: f"{FIRST_TYPES} tag totals action mapping continuation prune exclusion merge withdrawal reparse",
}

since_the_second = pytest.mark.parametrize("release", [SECOND], ids=[SECOND.name])


@pytest.fixture(params=TYPES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def copy(release, db_path):
    db_path.parent.mkdir()
    return shutil.copy(release / "log.sqlite", db_path)


@pytest.fixture(params=["read-only", "writable", "rebuilt"])
def old(request, copy):
    with EventLog(copy, read_only=request.param == "read-only") as log:
        if request.param == "rebuilt":
            log.rebuild()
        yield log


def verified(log, release, name):
    note, verifier = ((release / each).read_text() for each in (f"{name}.checkpoint", "verifier.pub"))
    return verify(log, checkpoint=note, verifier=verifier.strip(), allow_erased=True)


def test_every_event_is_read(release, old):
    events = list(old.read())
    assert {event.type for event in events} == set(TYPES[release].split())
    assert None not in [event.payload for event in events]
    prompt, call, *_ = old.session("live").messages
    assert prompt.blocks == (TextBlock(PROMPT), ImageBlock("image/png", "AA=="))
    assert call.blocks[:2] == (ThinkingBlock("hm", "sig"), OpaqueBlock("doc", {"a": [1]}))
    assert live_texts(old, "fork") == ["so far", PROMPT]


@pytest.mark.parametrize("name", ["before-redaction", "whole"])
def test_its_checkpoints_verify(release, old, name):
    result = verified(old, release, name)
    assert result.ok, result.problems
    assert {redaction.is_proved for redaction in result.redactions} == {name == "whole"}


def test_its_checkpoints_outlast_a_reparse_and_can_be_extended(release, copy):
    with EventLog(copy) as log:
        assert reparse(log).failed == 0
        log.fork("live")
        assert verified(log, release, "whole").problems == ()
        assert checkpoint(log, checkpoint=(release / "whole.checkpoint").read_text()) == checkpoint(log)


def test_reading_it_changes_nothing(release, copy):
    with EventLog(copy, read_only=True) as log:
        assert [hit.session_id for hit in log.search("count the files")] == ["s1"]
        assert verify(log).ok
    assert copy.read_bytes() == (release / "log.sqlite").read_bytes()


def test_its_projections_give_the_same_answers(old):
    totals = old.token_totals(session="live")
    assert (totals.total_tokens, totals.cost_microdollars) == (40, 62)
    assert [(call.session_id, call.status, call.output) for call in old.tool_calls()[:2]] == [
        ("s1", "ok", "a.py\nb.py\n"),
        ("live", "error", "started"),
    ]


@pytest.mark.usefixtures("copy")
def test_sql_has_todays_tables_even_if_the_log_cannot_be_written(cli, db_path):
    sql = "SELECT * FROM turns JOIN sessions USING (session_id), (SELECT count(*) FROM actions) ORDER BY position"
    lock = db_path.with_name(f"{db_path.name}-lock")
    lock.mkdir()  # Permissions don't stop root; this stops any writer.
    answer = cli("sql", sql, "--csv").stdout
    lock.rmdir()
    assert answer == cli("sql", sql, "--csv").stdout
    assert len(answer.splitlines()) > 1


def test_its_sources_are_recognised_and_restored(cli, release, old, tmp_path):
    transcripts = release / "transcripts"
    with EventLog(old.path) as log:
        assert import_transcripts(log, transcripts).events == 0
    cli("restore", "--to", tmp_path / "out")
    assert files_in(tmp_path / "out") == files_in(transcripts)


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_its_evidence_checks(release):
    with (release / "s1.evidence").open("rb") as evidence:
        assert check(evidence, verifier=(release / "verifier.pub").read_text().strip()).session_id == "s1"


@since_the_second
def test_its_tags_actions_and_corrections_stand(old):
    assert sorted(rows(old, "SELECT session_id, key, value FROM tags")) == [
        ("merged", "host", "laptop"),
        ("s2", "team", "billing"),
    ]
    assert rows(old, "SELECT actor, kind, target, status FROM actions WHERE session_id = 's2' ORDER BY position") == [
        ("agent", "fetch", "https://example.com/list", "denied"),
        ("person", "command", "make", "unknown"),
    ]
    assert live_texts(old, "t1") == ["one", "two"]


@since_the_second
def test_what_it_merged_or_pruned_still_counts(old):
    assert [old.token_totals(session=each).total_tokens for each in ("merged", "private")] == [10, 15]
    assert [live_texts(old, each) for each in ("merged", "private")] == [["from afar"], ["[REDACTED]"] * 2]


@since_the_second
def test_its_exclusion_holds(release, copy, tmp_path):
    another = tmp_path / "another.jsonl"
    another.write_text((release / "private.jsonl").read_text().replace('"private"', '"another"'))
    with EventLog(copy) as log:
        assert import_transcripts(log, release / "private.jsonl", another).excluded == 2
        assert not any("walrus" in event.data for event in log.read())


@since_the_second
@pytest.mark.parametrize("api", ["openai-responses", "gemini"])
def test_its_recorded_calls_play_back(release, old, api):
    address, request, response = map(json.loads, (release / f"{api}.jsonl").read_text().splitlines())
    played = Recording(player=Player(old, api)).begin(httpx2.Request("POST", address["url"], json=request))
    assert {key: played.json()[key] for key in response} == response
