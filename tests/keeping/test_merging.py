"""Importing another log: each session once, at its fullest, and nothing of this log's own changed."""

import json
import re
import sqlite3
from contextlib import ExitStack, closing
from datetime import datetime
from io import BytesIO
from itertools import permutations
from pathlib import Path

import pytest

from eventlog import (
    ConversationMessage,
    EventLog,
    SessionDetails,
    SigningKey,
    TokenUsage,
    backup,
    checkpoint,
    import_transcripts,
    lift_exclusion,
    map_tool,
    prune,
    redact,
    reparse,
    verify,
)
from eventlog.export.jsonl import event_lines
from eventlog.export.restore import kept_files, restore
from projections import Filters
from tests.audit.support import everything_in
from tests.support import EXAMPLE, claude_answer, claude_prompt, jsonl, live_texts, message, rows, write

say = ConversationMessage.user_text

UUID = "3f2a9c01-0000-4000-8000-000000000001"
REPORTS = (
    "SELECT * FROM token_totals",
    "SELECT session_id, project, title, started_at, ended_at, message_count, status FROM sessions",
    "SELECT session_id, name, status, input, output FROM tool_calls",
    "SELECT session_id, prompt, responses, total_tokens FROM turns",
)


def reports(log):
    return [sorted(rows(log, sql), key=repr) for sql in REPORTS]


def lines(count, session="s1"):
    build = (claude_prompt, claude_answer)
    return [build[n % 2](f"u{n}", f"line {n} wombat", session=session, second=n) for n in range(count)]


@pytest.fixture
def host(tmp_path):
    """Makes a log that has imported each of these states of one file."""
    with ExitStack() as stack:

        def make(name, *states, file="s1.jsonl"):
            log = stack.enter_context(EventLog(tmp_path / f"{name}.db", synchronous="NORMAL"))
            for state in states:
                import_transcripts(log, write(tmp_path / name / file, *state))
            return log

        yield make


def merge(log, *others, **options):
    summary = import_transcripts(log, *(getattr(each, "path", each) for each in others), **options)
    assert not summary.failed, summary.notices
    assert verify(log).problems == ()
    return summary.events


def test_one_transcript_in_several_logs_is_one_session_in_any_order(host, tmp_path):
    logs = [host("short", lines(2)), host("long", lines(6)), host("rewritten", lines(4)[1:], lines(5))]
    for number, order in enumerate(permutations(logs)):
        merge(team := host(f"team{number}"), *order)
        assert reports(team)[0] == reports(logs[1])[0]
        assert sorted(live_texts(team, "s1")) == live_texts(logs[1], "s1")
        assert merge(team, *order) == 0
    merge(logs[0], logs[1])
    assert (merge(logs[1], logs[0]), reports(logs[0])) == (0, reports(logs[1]))
    list(restore(logs[0], kept_files(logs[0]), tmp_path / "out"))
    assert (tmp_path / "out" / "s1.jsonl").read_bytes() == jsonl(*lines(6))


def test_a_merged_log_has_the_same_reports_and_its_custody(host):
    theirs, ours, key = host("theirs"), host("ours"), SigningKey.generate("dev1")
    import_transcripts(theirs, EXAMPLE)
    theirs.fork("fix-rounding", into="fork")
    map_tool(theirs, "Deploy", "command", "target")
    note = checkpoint(theirs, key=key)
    merge(ours, theirs, checkpoint=note, verifier=key.verifier, tags={"user": "dev1"})
    assert reports(ours) == reports(theirs)
    custody = ours.store.of_type("merge")[0].payload
    assert [f"eventlog/{custody.log_id}", str(custody.size), custody.root] == note.splitlines()[:3]
    assert set(rows(ours, "SELECT key, value FROM tags")) == {("user", "dev1")}
    assert rows(ours, "SELECT * FROM tool_mappings") == []


@pytest.mark.parametrize("way", ["log", "export"])
@pytest.mark.parametrize("kind", ["appended", "imported"])
def test_unrelated_sessions_of_one_name_stay_apart(host, way, kind):
    ours, theirs = (host(name, *[[message("user", name)]] * (kind == "imported")) for name in ("ours", "theirs"))
    for log in (ours, theirs) if kind == "appended" else ():
        log.append("s1", ConversationMessage.user_text(log.path.stem), event_id="first")

    def take(log, other):
        return merge(log, other if way == "log" else BytesIO("".join(event_lines(other)).encode()))

    assert take(ours, theirs)
    assert take(ours, theirs) == 0
    assert (live_texts(ours, "s1"), live_texts(ours, f"s1~{theirs.log_id[:8]}")) == (["ours"], ["theirs"])
    take(theirs, ours)
    assert sorted(each.title for each in theirs.sessions()) == ["ours", "theirs"]


@pytest.mark.parametrize("remove", ["text", "session", "prune"])
@pytest.mark.parametrize("came_from", ["theirs", "its own import"])
def test_its_erasures_are_listed_and_applied_only_on_request(host, cli, remove, came_from):
    theirs, twin = host("theirs", lines(4)), host("twin", lines(4))
    merge(ours := host("ours", *[lines(4)] * (came_from != "theirs")), theirs)
    if remove == "prune":
        prune(theirs, session="s1", reason="old")
    else:
        redact(theirs, **{remove: "wombat" if remove == "text" else "s1"}, reason="old")
    asked = cli("import", theirs.path, db=ours.path)
    assert re.search(r"it has erased \d events of s1 \(.*old\): still here", asked.stderr)
    assert "erased there and not here" in asked.stdout
    assert live_texts(ours, "s1") == [f"line {n} wombat" for n in range(4)]
    assert "that this one still holds" in " ".join(cli("status", db=ours.path).stdout.split())

    summary = json.loads(cli("import", theirs.path, "--yes", "--json", db=ours.path).stdout)
    assert (summary["erased"] >= 4, summary["undecided"], b"wombat" in everything_in(ours)) == (True, 0, False)
    assert reports(ours) == reports(theirs)
    assert json.loads(cli("status", "--json", db=ours.path).stdout)["undecided"] == []
    position = ours.position
    merge(ours, theirs, twin, theirs.path.parent / "twin" / "s1.jsonl")
    assert (ours.position, b"wombat" in everything_in(ours)) == (position, False)


def test_a_text_that_was_erased_on_request_is_remembered_here_too(host, tmp_path):
    theirs, ours = host("theirs", lines(2)), host("ours", lines(2))
    redact(theirs, text="wombat")
    import_transcripts(ours, theirs.path, erase=True)
    ours.append("s2", ConversationMessage.user_text("another wombat"))
    assert live_texts(ours, "s2") == ["another [REDACTED]"]


def test_what_the_owner_chose_to_keep_is_not_listed_again(host):
    merge(ours := host("ours"), theirs := host("theirs", lines(2)))
    prune(theirs, session="s1")
    assert import_transcripts(ours, theirs.path, erase=False).undecided == 0
    assert import_transcripts(ours, theirs.path).notices == []
    assert live_texts(ours, "s1") == ["line 0 wombat", "line 1 wombat"]


def test_a_copy_without_content_asks_for_no_more_than_the_redaction_that_both_logs_have(host, tmp_path):
    merge(ours := host("ours"), theirs := host("theirs", lines(2)))
    redact(theirs, text="line 0")
    merge(ours, theirs, erase=True)
    backup(theirs, tmp_path / "bare.db", content=False)
    assert import_transcripts(ours, tmp_path / "bare.db", erase=True).erased == 0
    assert live_texts(ours, "s1") == ["[REDACTED] wombat", "line 1 wombat"]


@pytest.mark.parametrize("door", ["file", "merge"])
def test_the_whole_session_after_an_export_by_period_is_in_order(host, door):
    theirs = host("theirs", lines(6))
    [(since,)] = rows(theirs, "SELECT occurred_at FROM messages WHERE text LIKE 'line 3%'")
    excerpt = "".join(event_lines(theirs, Filters(since=datetime.fromisoformat(since))))
    merge(ours := host("ours"), BytesIO(excerpt.encode()))
    assert len(live_texts(ours, "s1")) == 3
    merge(ours, theirs if door == "merge" else Path(theirs.path).with_name("theirs") / "s1.jsonl")
    assert reports(ours) == (whole := reports(theirs))
    assert (reparse(ours).events, merge(ours, BytesIO(excerpt.encode()), theirs)) == (0, 0)
    merge(theirs, ours)
    assert reports(ours) == reports(theirs) == whole


def test_its_prune_spares_the_history_of_our_fork(host):
    merge(ours := host("ours"), theirs := host("theirs", lines(2)))
    ours.fork("s1", into="mine")
    prune(theirs, session="s1")
    summary = import_transcripts(ours, theirs.path, erase=True)
    assert (summary.erased, "the fork mine needs its history" in summary.notices[0].text) == (0, True)
    assert live_texts(ours, "mine") == ["line 0 wombat", "line 1 wombat"]


def test_a_log_that_went_back_to_a_backup_still_tells_of_its_redaction(host, tmp_path):
    theirs = host("theirs", lines(2))
    backup(theirs, tmp_path / "older.db")
    merge(ours := host("ours"), host("theirs", lines(4)))
    redact(older := host("older"), text="line 0")
    assert import_transcripts(ours, older.path).undecided
    assert import_transcripts(ours, older.path, erase=True).erased
    assert (b"line 0" in everything_in(ours), live_texts(ours, "s1")[:2]) == (
        False,
        ["[REDACTED] wombat", "line 1 wombat"],
    )


def test_a_log_that_only_claims_the_id_can_redact_nothing(host):
    theirs, ours, forged = host("theirs", lines(2)), host("ours"), host("forged")
    merge(ours, theirs)
    with forged.transaction() as db:
        db.execute("UPDATE log SET log_id = ?", (theirs.log_id,))
    prune(host("forged", lines(2)), session="s1")
    merge(ours, forged)
    assert live_texts(ours, "s1") == ["line 0 wombat", "line 1 wombat"]


def test_an_export_can_not_claim_that_our_events_came_from_elsewhere(host):
    theirs, ours, copy = host("theirs"), host("ours", lines(2, "mine")), host("copy")
    merge(theirs, host("third", lines(2)))
    for log in (ours, copy):
        merge(log, BytesIO("".join(event_lines(theirs)).encode()))
    [custody], own = ours.store.of_type("merge"), ours.store.positions("mine")
    assert (custody.payload.log_id, custody.payload.first > own[-1]) == (theirs.log_id, True)
    assert checkpoint(copy) == checkpoint(theirs)


@pytest.mark.parametrize("theirs", [lines(5), lines(5)[1:]], ids=["grown", "rewritten"])
def test_merging_brings_no_pruned_content_back(host, theirs):
    ours = host("ours", lines(4))
    prune(ours, session="s1")
    merge(ours, host("theirs", theirs))
    assert live_texts(ours, "s1") == [*["[REDACTED]"] * 4, "line 4 wombat"]
    assert b"line 3" not in everything_in(ours)


def test_a_damaged_log_or_a_wrong_checkpoint_gives_nothing(host):
    theirs, ours = host("theirs", lines(2)), host("ours")
    assert import_transcripts(ours, theirs.path, checkpoint=checkpoint(host("third", lines(2)))).failed
    with closing(sqlite3.connect(theirs.path)) as db:
        db.executescript("DROP TRIGGER events_no_update; UPDATE events SET occurred_at = NULL WHERE position = 4")
    assert "damaged" in import_transcripts(ours, theirs.path).notices[0].text
    assert ours.position == 0


def tamper(log, session_id):
    with closing(sqlite3.connect(log.path)) as db, db:
        db.execute("DROP TRIGGER IF EXISTS events_no_update")
        sql = "UPDATE events SET data = replace(data, 'wombat', 'forged') WHERE session_id = ?"
        db.execute(sql, (session_id,))


def test_a_later_merge_reads_and_checks_only_the_sessions_in_question(host):
    theirs, ours = host("theirs", lines(200)), host("ours")
    theirs.append("s2", say("wombat"))
    merge(ours, theirs, tags={"user": "a"})
    tamper(theirs, "s1")
    theirs.append("s2", say("more"))
    assert merge(ours, theirs, tags={"user": "a"}) == 1
    assert "damaged" in import_transcripts(ours, theirs.path, tags={"user": "b"}).notices[0].text
    tamper(theirs, "s2")
    theirs.append("s2", say("still more"))
    assert "damaged" in import_transcripts(ours, theirs.path, tags={"user": "a"}).notices[0].text
    assert live_texts(ours, "s2") == ["wombat", "more"]
    assert b"forged" not in everything_in(ours)


def test_a_later_merge_checks_a_checkpoint_of_any_age(host):
    theirs, ours = host("theirs", lines(70)), host("ours")
    early = checkpoint(theirs)
    theirs.append("s2", *map(say, map(str, range(70))))
    merge(ours, theirs)
    theirs.append("s3", say("new"))
    origin, size, _ = early.split("\n", 2)
    wrong = f"{origin}\n{size}\n{checkpoint(theirs).splitlines()[2]}\n"
    assert "does not begin" in import_transcripts(ours, theirs.path, checkpoint=wrong).notices[0].text
    assert merge(ours, theirs, checkpoint=early) == 1


def test_a_later_merge_keeps_the_new_name_of_a_session_that_a_new_one_names(host):
    theirs, ours = host("theirs"), host("ours")
    theirs.append("s1", say("theirs"))
    ours.append("s1", say("ours"))
    merge(ours, theirs)
    theirs.fork("s1", into="fork")
    theirs.append("helper", SessionDetails(parent_session_id="s1"), say("help"))
    merge(ours, theirs)
    assert live_texts(ours, "fork") == ["theirs"]
    [(parent,)] = rows(ours, "SELECT parent_session_id FROM sessions WHERE session_id = 'helper'")
    assert live_texts(ours, parent) == ["theirs"]


def test_a_later_merge_takes_what_an_exclusion_kept_out(host):
    theirs, ours = host("theirs"), host("ours")
    theirs.append("s1", SessionDetails(project="/work/client"), say("theirs"))
    prune(ours, project="/work/client", exclude=True)
    assert merge(ours, theirs) == 0
    lift_exclusion(ours, "/work/client")
    assert merge(ours, theirs) == 2


def test_a_run_that_one_log_recorded_and_another_imported_counts_once(host):
    recorded = host("recorded")
    answer = {"response_id": "msg_u1", "native": {"call": {"proxy": True}}}
    blocks = ConversationMessage.user_text("line 1 wombat").blocks
    recorded.append(UUID, ConversationMessage("assistant", blocks, TokenUsage(10, 5), **answer))
    imported = host("imported", lines(4, UUID), file=f"{UUID}.jsonl")
    for number, order in enumerate(permutations([recorded, imported])):
        merge(team := host(f"team{number}"), *order)
        assert rows(team, "SELECT session_id, responses, output_tokens FROM token_totals") == [(UUID, 2, 10)]


def test_a_lead_counts_a_team_from_copies_without_content(host, cli, tmp_path):
    for number, name in enumerate(["dev1", "dev2"], 1):
        log = host(name)
        for week in (1, 2):
            log.append("s1", ConversationMessage.assistant_text("wombat", TokenUsage(0, number)))
            backup(log, copy := tmp_path / f"{name}{week}.db", content=False)
            cli("import", copy, "--tag", f"user={name}")
    table = cli("tokens", "--by", "tag:user,project,model", "--csv").stdout.splitlines()
    output = table[0].split(",").index("output_tokens")
    assert sorted((row.split(",")[0], row.split(",")[output]) for row in table[1:]) == [("dev1", "2"), ("dev2", "4")]
    assert "pruned" in cli("replay", "s1", code=1).stderr
