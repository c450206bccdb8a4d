"""Any sequence of events round-trips, and folds the same live, in batches and rebuilt."""

import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from eventlog import (
    ConversationMessage,
    EventLog,
    ImageBlock,
    OpaqueBlock,
    SessionDetails,
    TextBlock,
    ThinkingBlock,
    Title,
    TokenUsage,
    ToolResultBlock,
    ToolUseBlock,
)
from eventlog.model import payloads
from eventlog.model.codec import encode
from eventlog.store.rows import seal
from projections import Filters
from tests.support import VIEWS, projected

TABLES = (*VIEWS, "tool_pairings", "message_ids", "message_titles", "spills", "costs")
TABLES += ("turns", "turn_spans", "actions", "tags", "session_hours")

# No low surrogates: one that follows a high surrogate is a whole character in JSON.
text = st.text(st.characters() | st.sampled_from("\0\ud83d\u2028\\\"'u0"), max_size=8).filter(
    lambda value: not any("\udc00" <= character <= "\udfff" for character in value)
)
few = st.sampled_from("ab")
maybe = st.none() | few
rarely = st.sampled_from([False, False, False, True])
event_ids = st.lists(st.integers(0, 12).map(str), max_size=3)
json_values = st.recursive(st.none() | st.integers() | text, lambda inner: st.lists(inner, max_size=2), max_leaves=3)
usage = st.none() | st.builds(
    TokenUsage, *[st.integers(0, 3)] * 4, cache_creation_1h_input_tokens=st.none() | st.just(0)
)
blocks = st.one_of(
    st.builds(TextBlock, text),
    st.builds(ToolUseBlock, few, few, text),
    st.builds(ToolUseBlock, few, st.just("Bash"), st.just('{"command": "git commit"}')),
    st.builds(ToolResultBlock, few, few, st.just("[main 6706f44] Fix"), denied=rarely),
    st.builds(ToolResultBlock, few, few, text, st.none() | st.booleans(), spill=maybe),
    st.builds(ThinkingBlock, text, maybe) | st.builds(ImageBlock, maybe, maybe),
    st.builds(OpaqueBlock, few, st.dictionaries(text, json_values, max_size=2)),
)
response = {
    "usage": usage,
    "model": st.sampled_from([None, "claude-sonnet-4-5"]),
    "response_id": maybe,
    "request_id": maybe,
    "response_key": maybe,
    "subagent": rarely,
    "inherited": rarely,
}
roles = st.sampled_from(["user", "assistant", "tool", "system"])
messages = st.builds(
    ConversationMessage, roles, st.lists(blocks, max_size=3), message_id=maybe, injected=rarely, late=rarely, **response
)
others = st.one_of(
    st.builds(payloads.UsageReport, nested=rarely, **response),
    st.builds(SessionDetails, project=maybe, parent_session_id=maybe, branch=maybe),
    st.builds(payloads.Tag, few, maybe),
    st.builds(payloads.Action, st.just("edit"), few, action_id=maybe),
    st.builds(Title, text, st.booleans(), maybe),
    st.builds(payloads.Retraction, st.just("pop"), event_ids),
    st.builds(payloads.Repeat, event_ids),
    st.builds(payloads.Inheritance, event_ids),
    st.builds(payloads.Fork, st.integers(0, 5).map(str)),
    st.builds(payloads.Compaction, summary=maybe),
    st.builds(payloads.Spill, few, text),
)
times = st.none() | st.integers(0, 3).map("2026-04-02T09:00:0{}.000Z".format)
sequences = st.lists(st.tuples(st.sampled_from("abc"), st.one_of(messages, messages, others), times), max_size=25)


@settings.get_profile("costly")
@given(sequences, st.integers(2, 9))
def test_any_sequence_round_trips_and_folds_the_same(sequence, batch_size):
    events = [seal(session, str(n), *encode(payload), time) for n, (session, payload, time) in enumerate(sequence)]
    with tempfile.TemporaryDirectory() as folder:
        results = []
        for size in (1, batch_size):
            with EventLog(Path(folder, f"{size}.db"), synchronous="NORMAL") as log:
                for start in range(0, len(events), size):
                    with log.transaction():
                        log.write(events[start : start + size])
                    log.catch_up()
                assert log.lag() == {}
                assert [event.payload for event in log.read()] == [payload for _, payload, _ in sequence]
                assert all(e.payload == payload for name in "abc" for e, payload in log.session(name).with_payloads())
                results.append(projected(log, TABLES))
                log.rebuild()
                results.append(projected(log, TABLES))
        assert all(result == results[0] for result in results)


@settings.get_profile("costly")
@given(st.lists(st.one_of(messages, messages, others), min_size=1, max_size=8), st.lists(messages, max_size=3))
def test_a_fork_is_the_same_whether_or_not_its_parent_went_on(shared, own):
    with tempfile.TemporaryDirectory() as folder, EventLog(Path(folder, "log.db"), synchronous="NORMAL") as log:
        version = log.append("parent", *shared)
        log.fork("parent", into="at the end")
        log.append("parent", payloads.Tag("went", "on"))
        log.fork("parent", version=version, into="before it")
        found = []
        for name in ("at the end", "before it"):
            log.append(name, *own)
            (summary,) = log.sessions(Filters(name))
            calls = [(call.name, call.status, call.input, call.output) for call in log.tool_calls(session=name)]
            found.append((summary._replace(session_id="", started_at="", ended_at=""), calls))
        assert found[0] == found[1]
