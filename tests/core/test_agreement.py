"""SQL, the library, diff, the exports and the viewer give the same answers about any session."""

import tempfile
from collections import Counter
from pathlib import Path

import duckdb
from hypothesis import example, given, settings
from hypothesis import strategies as st

from eventlog import ConversationMessage, EventLog, TextBlock, TokenUsage, diff_sessions, import_transcripts
from eventlog.export.claw import claw_document
from eventlog.export.jsonl import event_lines
from eventlog.export.parquet import export_parquet
from eventlog.model.payloads import Compaction, Outcome, Repeat, Retraction, UsageReport
from eventlog.replay.items import ItemList
from eventlog.timeline import timeline
from eventlog.web.run import read_run
from projections import Filters
from projections.usage import COUNTERS
from tests.support import rows, write

say = ConversationMessage.user_text


def answer(response_id, *counters):
    return ConversationMessage("assistant", [TextBlock("ok")], TokenUsage(*counters), response_id=response_id)


ids = st.sampled_from("ab")
small = st.integers(0, 120)
usage = st.builds(TokenUsage, small, small, small, small)
earlier = st.lists(st.integers(0, 12).map("e{}".format), min_size=1, max_size=2)
payloads = st.one_of(
    st.builds(say, st.sampled_from(["go", "again"])),
    st.builds(answer, st.none() | ids, small, small),
    st.builds(ConversationMessage.assistant_with_tool_use, st.just("so"), ids, st.just("ls"), st.just("{}"), usage),
    st.builds(ConversationMessage.tool_result, ids, st.just("ls"), st.just("out"), st.booleans()),
    st.builds(UsageReport, usage=usage, response_id=ids, corrected=st.booleans()),
    st.builds(Outcome, ids, st.booleans()),
    st.builds(Retraction, st.sampled_from(["pop", "rewind", "clear"]), earlier),
    st.builds(Repeat, earlier),
    st.builds(Compaction, summary=st.none() | st.just("So far")),
)


def standing_by_hand(events):
    """The plainest reading of docs/schema.md, forwards, to hold the backward scan against."""
    known, live = set(), []
    for event in events:
        payload = event.payload
        if isinstance(payload, Compaction) or getattr(payload, "reason", None) == "clear":
            live = []
        for event_id in getattr(payload, "event_ids", ()):
            live = [each for each in live if each != event_id]
            live += [event_id] * (isinstance(payload, Repeat) and event_id in known)
        if isinstance(payload, ConversationMessage) or getattr(payload, "summary", None):
            known.add(event.event_id)
            live.append(event.event_id)
    return live


def statuses(calls):
    return Counter(call.status for call in calls)


@settings.get_profile("costly")
@given(st.lists(payloads, max_size=14))
@example([answer("a", 100, 1), answer("a", 10, 5)])
@example([say("go"), Compaction(), say("again"), Retraction("pop", ["e3"])])
def test_every_reader_agrees(sequence):
    with tempfile.TemporaryDirectory() as folder, EventLog(Path(folder, "log.db"), synchronous="NORMAL") as log:
        for number, payload in enumerate([answer(None, 1, 1), *sequence]):
            log.append("s", payload, event_id=f"e{number}")
        session = log.session("s")

        ((total,),) = rows(log, "SELECT total_tokens FROM token_totals")
        claw = claw_document(log, session)["messages"]
        assert log.token_totals().total_tokens == total
        assert rows(log, "SELECT sum(total_tokens) FROM turns") == [(total,)]
        page, side = read_run(log, "s"), diff_sessions(log, "s", "s").a
        assert page.steps[-1].running.tokens == page.session.tokens == side.tokens.total_tokens == total
        assert sum(sum(message.get("usage", {}).values()) for message in claw) == total
        export_parquet(log, Path(folder, "parquet"), content=True)
        sql = f"SELECT sum({' + '.join(COUNTERS)}) FROM read_parquet('{folder}/parquet/responses/**/*.parquet')"
        assert duckdb.sql(sql).fetchall() == [(total,)]

        calls = Counter(dict(rows(log, "SELECT status, count(*) FROM tool_calls GROUP BY status")))
        assert statuses(log.tool_calls()) == calls
        assert statuses(step.item for step in page.steps if step.kind == "call") == calls
        assert side.tool_calls == calls.total()
        results = [block for message in claw for block in message["blocks"] if block["type"] == "tool_result"]
        assert len(results) == calls.total() - calls["unanswered"]
        assert calls["error"] <= sum(block["is_error"] for block in results) <= calls["error"] + calls["orphan"]

        live = [event.event_id for event, _ in session.live]
        assert live == standing_by_hand(session.events)
        assert bool(ItemList(log, "s").last(None)) == bool(live)
        assert not {entry.event.event_id for entry in timeline(log, session) if entry.is_retracted} & set(live)
        if isinstance(session.events[-1].payload, Retraction | Repeat):
            assert (session.status == "empty") == (not live)
        assert session.status == log.sessions()[0].status == page.session.status

        with EventLog(Path(folder, "copy.db"), synchronous="NORMAL") as copy:
            import_transcripts(copy, write(Path(folder, "e.jsonl"), "".join(event_lines(log, Filters())).encode()))
            assert (copy.token_totals(), statuses(copy.tool_calls())) == (log.token_totals(), calls)


def test_the_report_with_the_most_output_is_believed_everywhere(log):
    log.append("s", answer("r", 100, 1), answer("r", 10, 5))
    (message,) = claw_document(log, log.session("s"))["messages"]
    assert sum(message["usage"].values()) == log.token_totals().total_tokens == 15


def test_a_prompt_before_a_compaction_does_not_wait_for_an_answer_after_a_pop(log):
    log.append("s", say("one"), Compaction())
    log.append("s", say("two"), event_id="two")
    log.append("s", Retraction("pop", ["two"]))
    assert (log.session("s").live, log.session("s").status) == ((), "empty")
