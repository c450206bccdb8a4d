import asyncio
import json
import random
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from agents import Agent, OpenAIResponsesCompactionSession, RunConfig, Runner, SQLiteSession, Usage, function_tool
from agents.memory import Session
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from hypothesis import given
from hypothesis import strategies as st
from openai import AsyncOpenAI
from openai.types.responses.response_usage import InputTokensDetails

from eventlog import BadInput, ConversationMessage, EventLog
from eventlog.adapters.openai_agents import EventLogHooks, EventLogSession
from eventlog.apis.responses.exact_items import to_items, to_message
from eventlog.audit.redaction import redact
from eventlog.model.payloads import Compaction
from tests.stores.support import while_the_log_is_busy
from tests.support import live_texts, projected, rows, texts

run = asyncio.run

PROMPT = {"role": "user", "content": "add them"}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "add", "arguments": '{"a":1,"b":2}'}
OUTPUT = {"type": "function_call_output", "call_id": "c1", "output": "the sum is 3"}
REPLY = assistant_message("It is three.").model_dump(exclude_unset=True)
TURN = [PROMPT, CALL, OUTPUT, REPLY]


@function_tool
def add(a: int, b: int) -> int:
    if a < 0:
        raise ValueError("negative")
    return a + b


def usage(fresh, output, cached=0):
    details = InputTokensDetails(cached_tokens=cached, cache_write_tokens=0)
    return Usage(requests=1, input_tokens=fresh + cached, output_tokens=output, input_tokens_details=details)


def adding(call_id="c1", a=1):
    return [
        ModelStep(
            [assistant_message("Adding."), function_call("add", {"a": a, "b": 2}, call_id=call_id)], usage(86, 5, 17817)
        ),
        ModelStep([assistant_message("Done.")], usage(10, 7)),
    ]


async def converse(session, steps, prompt="add them", *, streamed=False, **options):
    """Runs the real Runner. Returns its output, or its error, and what the model was sent."""
    model = ScriptedModel(steps)
    agent = Agent(name="adder", model=model, tools=[add])
    try:
        if streamed:
            result = Runner.run_streamed(agent, prompt, session=session, **options)
            async for _ in result.stream_events():
                pass
        else:
            result = await Runner.run(agent, prompt, session=session, **options)
        outcome = result.final_output
    except RuntimeError as error:
        outcome = repr(error)
    return outcome, [call.input for call in model.calls]


@pytest.fixture
def session(log):
    return EventLogSession(log, "s1")


def statuses(log):
    return [call.status for call in log.tool_calls()]


async def random_operation(rng, session, number, taken):
    match rng.choice(["run", "run", "run", "fail", "get", "pop", "pop", "put back", "put back", "add", "clear"]):
        case "run":
            steps = adding(f"c{number}", rng.choice([1, -1]))[rng.randrange(2) :]
            hooks = EventLogHooks(session) if rng.random() < 0.5 and isinstance(session, EventLogSession) else None
            return await converse(session, steps, rng.choice(["yes", "no"]), streamed=rng.random() < 0.5, hooks=hooks)
        case "fail":
            return await converse(session, [adding(f"c{number}")[0], RuntimeError("down")])
        case "get":
            return await session.get_items(rng.choice([None, -1, 0, 1, 3, 1000]))
        case "pop":
            popped = [await session.pop_item() for _ in range(rng.randint(1, 4))]
            taken[:] = [item for item in reversed(popped) if item]
            return popped
        case "put back":
            return await session.add_items(taken[rng.randrange(2) :])
        case "add":
            return await session.add_items([{"role": "user", "content": "yes"}] * rng.randrange(3))
        case "clear":
            taken[:] = await session.get_items()
            return await session.clear_session()


@pytest.mark.parametrize("seed", range(6))
def test_the_runner_behaves_as_on_the_sdks_own_session(log, seed, request):
    async def trace(session):
        rng, taken, seen = random.Random(seed), [], []
        for number in range(200 if request.config.getoption("--long") else 30):
            seen.append((await random_operation(rng, session, number, taken), await session.get_items(-1)))
        return seen

    settings = {"limit": 5} if seed % 3 == 0 else None
    reference = SQLiteSession("s1", session_settings=settings)
    expected = run(trace(reference))
    reference.close()
    assert run(trace(EventLogSession(log, "s1", session_settings=settings))) == expected
    assert [item for each in log.session("s1").live for item in to_items(each.message.to_dict())] == expected[-1][1]
    before = projected(log)
    log.rebuild()
    assert projected(log) == before


@pytest.mark.parametrize("streamed", [False, True])
def test_a_run_shows_up_with_its_tokens_model_and_calls(log, session, streamed):
    assert isinstance(session, Session)
    run(converse(session, adding(), streamed=streamed, hooks=EventLogHooks(session, model="gpt-5")))
    totals = log.token_totals()
    assert totals[:7] == (96, 12, 0, 17817, 17925, 2, 0)
    assert rows(log, "SELECT DISTINCT model FROM responses") == [("gpt-5",)]
    assert rows(log, "SELECT agent, title, status FROM sessions") == [("openai-agents", "add them", "completed")]
    (call,) = log.tool_calls()
    assert (call.name, call.output, call.status) == ("add", "3", "unknown")
    assert call.duration_ms is not None
    assert totals.cost_microdollars > 0
    assert totals.unpriced_tokens == 0


def test_without_hooks_usage_and_durations_are_unknown(log, session):
    run(converse(session, adding(), hooks=EventLogHooks(session)))
    run(converse(session, adding("c2")))
    totals = log.token_totals()
    assert (totals.responses, totals.unknown_responses) == (4, 2)
    assert log.tool_calls()[1].duration_ms is None


@pytest.mark.parametrize(("model", "name"), [("openai/gpt-5", "gpt-5"), ("litellm/openai/o3", "o3"), ("o3", "o3")])
def test_the_model_is_the_agents_own(log, session, model, name):
    class Provider:
        def get_model(self, _):
            return ScriptedModel([[assistant_message("Hello.")]])

    config = RunConfig()
    config.model_provider = Provider()
    run(Runner.run(Agent("a", model=model), "hi", session=session, hooks=EventLogHooks(session), run_config=config))
    assert rows(log, "SELECT model, output_tokens FROM responses") == [(name, None)]


def test_a_tool_that_raises_is_a_failed_call(log, session):
    run(converse(session, adding(a=-1)))
    assert statuses(log) == ["error"]


def test_pop_and_clear_are_events_and_the_log_keeps_what_they_removed(log, session):
    run(session.add_items(TURN))
    assert run(session.pop_item()) == REPLY
    run(session.clear_session())
    assert (run(session.get_items()), run(session.pop_item())) == ([], None)
    assert texts(log.session("s1").messages) == ["add them", "", "", "It is three."]
    assert rows(log, "SELECT data ->> 'reason' FROM events WHERE type = 'retraction'") == [("pop",), ("clear",)]


@pytest.mark.parametrize(
    "batches",
    [
        [TURN],
        [[CALL], [OUTPUT]],
        [[{"role": "user", "content": "other"}], [CALL, OUTPUT]],
        [[CALL | {"status": "completed"}, OUTPUT]],
        [[CALL, OUTPUT | {"output": "shortened"}]],
    ],
)
def test_a_call_that_is_removed_and_put_back_counts_once(log, session, batches):
    run(session.add_items(TURN))
    run(session.clear_session())
    for batch in batches:
        run(session.add_items(batch))
    assert run(session.get_items()) == [item for batch in batches for item in batch]
    assert statuses(log) == ["unknown"]


def test_a_call_that_the_model_makes_again_under_the_same_id_counts_again(log, session):
    for _ in range(2):
        run(converse(session, adding(), hooks=EventLogHooks(session)))
        run(session.clear_session())
    assert statuses(log) == ["unknown", "unknown"]


def test_the_compaction_wrapper_replaces_the_history_and_counts_nothing_twice(log, session):
    kept = [PROMPT, CALL, OUTPUT, {"type": "compaction", "id": "cmp_1", "encrypted_content": "opaque"}]
    body = {"id": "resp_1", "object": "response.compaction", "created_at": 0, "output": kept}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=body))
    client = AsyncOpenAI(api_key="none", http_client=httpx2.AsyncClient(transport=transport))
    wrapper = OpenAIResponsesCompactionSession("s1", session, client=client, compaction_mode="input")
    run(wrapper.add_items(TURN))
    run(wrapper.run_compaction({"force": True}))
    assert run(session.get_items()) == kept
    assert (statuses(log), len(log.session("s1").messages)) == (["unknown"], 5)


@pytest.mark.parametrize("is_automatic", [True, False])
def test_the_compaction_wrappers_own_call_counts(log, session, is_automatic):
    used = {"input_tokens": 700, "output_tokens": 50, "total_tokens": 750}
    used |= {"input_tokens_details": {"cached_tokens": 200}, "output_tokens_details": {"reasoning_tokens": 0}}
    kept = [PROMPT, {"type": "compaction", "id": "cmp_1", "encrypted_content": "opaque"}]
    body = {"id": "resp_1", "object": "response.compaction", "created_at": 0, "output": kept, "usage": used}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=body))
    client = AsyncOpenAI(api_key="none", http_client=httpx2.AsyncClient(transport=transport))
    wrapper = OpenAIResponsesCompactionSession(
        "s1", session, client=client, compaction_mode="input", should_trigger_compaction=lambda _: is_automatic
    )
    run(converse(wrapper, [ModelStep([assistant_message("4")], usage(10, 7))], hooks=EventLogHooks(session)))
    if not is_automatic:  # Then no run hears of its usage.
        run(wrapper.run_compaction({"force": True}))
    sql = "SELECT input_tokens, cache_read_input_tokens, output_tokens FROM responses ORDER BY position"
    assert rows(log, sql) == [(10, 0, 7), (500, 200, 50) if is_automatic else (None, None, None)]


IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,SECRET", "detail": "low"}


@pytest.mark.parametrize(
    "item",
    [
        {"role": "developer", "content": "SECRET"},
        {"role": "user", "content": [{"type": "input_text", "text": "half \ud83d, nul \0"}, IMAGE]},
        {"role": "user", "content": [{"type": "input_file", "file_data": "SECRET"}]},
        {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "SECRET"}], "x": [None, 0]},
        CALL | {"arguments": "SECRET"},
        OUTPUT | {"output": [{"type": "input_text", "text": "see"}, IMAGE]},
        {"type": "web_search_call", "id": "w", "action": {"query": "SECRET"}},
        {"role": "nobody", "content": "SECRET"},
    ],
)
def test_an_item_comes_back_equal_and_its_text_is_stored_once(log, session, item):
    run(session.add_items([item]))
    assert run(session.get_items()) == [item]
    (message,) = log.session("s1").messages
    assert json.dumps(message.to_dict()).count("SECRET") == 1


WORDS = st.sampled_from(["type", "role", "content", "text", "user", "input_text", "output", "call_id", "reasoning", ""])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1) | WORDS,
    lambda values: st.lists(values, max_size=3) | st.dictionaries(WORDS, values, max_size=3),
    max_leaves=8,
)


@given(st.sampled_from([{}, *TURN]), st.dictionaries(WORDS, VALUES, max_size=2))
def test_any_json_object_comes_back_equal(base, changes):
    form = json.loads(json.dumps(to_message(base | changes).to_dict()))
    assert json.dumps(to_items(form)) == json.dumps([base | changes])


@pytest.mark.parametrize("bad", ["text", {"content": {1, 2}}])
def test_a_batch_with_a_bad_item_is_refused_whole(log, session, bad):
    with pytest.raises(BadInput):
        run(session.add_items([PROMPT, bad]))
    assert log.position == 0


def test_redacted_items_keep_their_shape(log, session):
    run(session.add_items(TURN))
    redact(log, session="s1")
    assert run(session.get_items())[:3:2] == [PROMPT | {"content": "[REDACTED]"}, OUTPUT | {"output": "[REDACTED]"}]


def test_a_fork_goes_on_from_the_shared_items(log, session):
    run(session.add_items(TURN))
    fork = EventLogSession(log, log.fork("s1"))
    assert run(fork.pop_item()) == REPLY
    assert run(converse(fork, adding()[1:]))[1] == [[*TURN[:3], PROMPT]]
    assert run(session.get_items()) == TURN


def test_a_session_that_was_written_some_other_way_reads_as_items(log, session):
    call = ConversationMessage.assistant_with_tool_use("Adding.", "c1", "add", "{}")
    log.append("s1", ConversationMessage.user_text("old"), Compaction(summary="So far."), call)
    assert run(session.pop_item()) == {"type": "function_call", "call_id": "c1", "name": "add", "arguments": "{}"}
    assert [item["content"] for item in run(session.get_items())] == live_texts(log, "s1") == ["So far.", "Adding."]


def test_writers_that_pop_at_once_each_get_another_item(log, session):
    run(session.add_items([{"role": "user", "content": str(number)} for number in range(40)]))

    def pop_ten(_):
        with EventLog(log.path) as own:
            return [int(run(EventLogSession(own, "s1").pop_item())["content"]) for _ in range(10)]

    with ThreadPoolExecutor(4) as pool:
        assert sorted(number for numbers in pool.map(pop_ten, range(4)) for number in numbers) == list(range(40))


def test_a_limit_reads_no_further_back_than_it_must(log, session):
    run(session.add_items([PROMPT] * 500))
    steps = []
    with log.store.connection() as db:
        db.set_progress_handler(lambda: steps.append(1), 1)
    assert run(session.get_items(2)) == [PROMPT] * 2
    assert 0 < len(steps) < 500


def test_every_method_waits_off_the_event_loop(log, session):
    calls = session.add_items(TURN), session.get_items(), session.pop_item(), session.clear_session()
    run(while_the_log_is_busy(log, *calls))
