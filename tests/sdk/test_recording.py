import asyncio
import gc
import random
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest

from eventlog import BadInput, EventLog, StorageError, Title, TokenUsage, import_transcripts, record, to_request
from tests.sdk.models import KEY, WEATHER_RUN, Anthropic, Reply, ask, assistant, run_agent, user
from tests.support import claude_answer, claude_call, claude_prompt, claude_result, live_texts, rows, texts, write

every_way = pytest.mark.parametrize(("is_async", "streamed"), [(a, s) for a in (False, True) for s in (False, True)])
only_anthropic = pytest.mark.parametrize("api", [Anthropic()], ids=["anthropic"])


def types(log, session_id="s1"):
    return [event.type for event in log.read(session=session_id)]


def payloads(log, event_type):
    return [event.payload for event in log.read() if event.type == event_type]


def drain(api, client, **settings):
    stream = api.endpoint(client).create(**api.settings, messages=[user("Hi")], stream=True, **settings)
    return [chunk.to_dict() for chunk in stream]


@every_way
def test_a_tool_loop_is_stored_once_and_the_caller_sees_no_difference(api, server, log, is_async, streamed):
    server.will(*WEATHER_RUN, *WEATHER_RUN)
    plain = run_agent(api, api.client(server.url, is_async), streamed=streamed)
    assert run_agent(api, record(api.client(server.url, is_async), log, "s1"), streamed=streamed) == plain
    assert server.requests[:3] == server.requests[3:]

    session = log.session("s1")
    assert set(types(log)) == {"session", "request", "message"}
    assert [text for text in texts(session.messages) if text] == ["Weather?", "Looking.", "Sunny in both. ☀"]
    assert [call.output for call in log.tool_calls()] == ["Sunny in Paris ☀", "no such city", "Sunny in Zürich ☀"]
    assert (session.status, session.title) == ("completed", "Weather?")
    answers = [message for message in session.messages if message.role == "assistant"]
    assert [answer.usage for answer in answers] == [TokenUsage(86, 7, 0, 17817)] * 3
    assert all(answer.latency_ms is not None and answer.model.endswith("-x-1") for answer in answers)
    assert log.token_totals().output_tokens == 21  # Though the server gave all three one id.
    (request,) = payloads(log, "request")
    assert request.settings.items() >= api.settings.items()


def test_the_original_client_records_nothing_and_copies_of_the_recording_one_do(api, server, log):
    original = api.client(server.url)
    client = record(original, log, "s1")
    ask(api, original, [user("unseen")])
    ask(api, client.with_options(timeout=20), [user("seen")])
    assert live_texts(log, "s1") == ["seen", "ok"]
    client.close()
    assert original.is_closed()


def test_recording_again_moves_to_the_new_session_of_the_log_or_adds_another_log(api, client, log, tmp_path):
    with EventLog(tmp_path / "other.db") as other:
        ask(api, record(record(client, log, "s2"), other, "s3"), [user("Hi")])
        assert live_texts(log, "s2") == live_texts(other, "s3") == ["Hi", "ok"]
    assert (live_texts(log, "s1"), log.token_totals().output_tokens) == ([], 7)


def test_raw_responses_keep_their_headers(api, client, log):
    raw = api.endpoint(client).with_raw_response.create(**api.settings, messages=[user("Hi")])
    assert (raw.headers["request-id"], api.said(raw.parse())) == ("req-header", "ok")
    assert live_texts(log, "s1") == ["Hi", "ok"]


def test_chunks_reach_the_caller_before_the_stream_ends(api, server, client, log):
    server.will(reply := Reply("Hello there", stop_after=4, then="wait"))
    stream = api.endpoint(client).create(**api.settings, messages=[user("Hi")], stream=True)
    next(stream)
    assert live_texts(log, "s1") == ["Hi"]
    reply.gate.set()
    list(stream)
    assert live_texts(log, "s1") == ["Hi", "Hello there"]


def test_a_compressed_stream_gives_the_same_chunks(api, server, client, log):
    server.will("Hello there", Reply("Hello there", is_gzipped=True))
    assert drain(api, api.client(server.url)) == drain(api, client)
    assert live_texts(log, "s1") == ["Hi", "Hello there"]


def test_usage_that_a_stream_leaves_out_is_unknown(api, client, log):
    drain(api, client)
    assert rows(log, "SELECT output_tokens FROM responses") == [(7 if api.name == "anthropic" else None,)]


def test_trimmed_history_is_retracted_and_not_stored_again(api, server, client, log):
    server.will("A1", "A2", "A3")
    ask(api, client, [user("Q1")])
    ask(api, client, [user("Q1"), assistant("A1"), user("Q2")])
    ask(api, client, [user("Q2"), assistant("A2"), user("Q3")])
    assert texts(log.session("s1").messages) == ["Q1", "A1", "Q2", "A2", "Q3", "A3"]
    assert live_texts(log, "s1") == ["Q2", "A2", "Q3", "A3"]
    assert [(each.reason, len(each.event_ids)) for each in payloads(log, "retraction")] == [("edit", 2)]


def test_an_edit_stores_only_the_edited_message(api, server, client, log):
    server.will("A1", "A2")
    ask(api, client, [user("Q1")])
    ask(api, client, [user("Q1, edited"), assistant("A1"), user("Q2")])
    assert texts(log.session("s1").messages) == ["Q1", "A1", "Q1, edited", "Q2", "A2"]
    assert live_texts(log, "s1") == ["Q1, edited", "A1", "Q2", "A2"]


def test_the_same_words_said_again_are_a_new_message(api, client, log):
    ask(api, client, [user("go on")])
    for _ in range(3):
        ask(api, client, [user("go on"), assistant("ok"), user("go on")])
    assert texts(log.session("s1").messages) == ["go on", "ok"] * 4


def test_answers_that_the_caller_supplies_are_no_model_calls(api, client, log):
    ask(api, client, [user("1+1"), assistant("2"), user("2+2")])
    assert rows(log, "SELECT responses, unknown_responses FROM token_totals") == [(1, 0)]


def test_a_shortened_result_is_no_second_result(api, server, client, log):
    server.will(Reply(calls=(("c1", "Paris"),)))
    history = [user("Q"), api.echo(ask(api, client, [user("Q")]))]
    ask(api, client, [*history, *api.results([("c1", "a long output", False)])])
    ask(api, client, [*history, *api.results([("c1", "[cleared]", False)]), assistant("ok"), user("More")])
    assert [(call.name, call.output) for call in log.tool_calls()] == [("weather", "a long output")]


@only_anthropic
def test_moving_a_cache_mark_is_no_edit(api, client, log):
    def marked(text):
        return user([{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}])

    ask(api, client, [marked("Q1")])
    ask(api, client, [user("Q1"), assistant("ok"), marked("Q2")])
    assert types(log) == ["session", "request", *["message"] * 4]


def test_settings_are_stored_when_they_change(api, client, log):
    for model in ("a", "a", "b"):
        ask(api, client, [user("Q")], model=model)
    assert [request.settings["model"] for request in payloads(log, "request")] == ["a", "b"]


def test_any_edits_leave_the_live_branch_as_sent_and_play_back(api, server, log, player):
    rng, history, sent = random.Random(4), [], []
    plain = api.client(server.url)
    for number in range(40):
        if number % 9 == 0:  # As a new process would.
            client = record(plain, log, "s1")
        if history and rng.random() < 0.6:
            start = rng.randrange(len(history))
            history[start : start + rng.randrange(4)] = rng.choices([*history, user("yes"), assistant("no")], k=2)
        history.append(user(rng.choice(["yes", "no", f"Q{number}"])))
        server.will(answer := rng.choice(["yes", "no", f"A{number}"]))
        ask(api, client, history)
        sent.append((list(history), answer))
        history.append(assistant(answer))
        assert live_texts(log, "s1") == [message["content"] for message in history]
    assert log.token_totals().output_tokens == 40 * 7
    with player() as client:
        assert [api.said(ask(api, client, messages)) for messages, _ in sent] == [answer for _, answer in sent]


def test_a_new_process_adds_only_what_is_new_to_a_fork(api, server, client, log, db_path):
    server.will(*WEATHER_RUN)
    run_agent(api, client)
    log.fork("s1", into="f")
    with EventLog(db_path) as again:
        messages = to_request(again.session("f"), api.name).body["messages"]
        ask(api, record(api.client(server.url), again, "f"), [*messages, user("Thanks")])
    assert types(log, "f") == ["fork", "message", "message"]
    assert (log.token_totals().output_tokens, len(log.tool_calls())) == (28, 3)


def test_resuming_a_transcript_stores_none_of_it_again(api, server, log, player, tmp_path):
    lines = [
        claude_prompt("u1", "Go"),
        claude_answer("a1", "On it", response="r1"),
        claude_call("a2", "c1", response="r1"),
        claude_result("u2", "c1", "one"),
        claude_call("a3", "c2", response="r1"),
        claude_prompt("u3", "Stop"),
    ]
    import_transcripts(log, write(tmp_path / "s1.jsonl", *lines))
    before = len(log.session("s1").messages)
    messages = [*to_request(log.session("s1"), api.name).body["messages"], user("Why?")]
    client = record(api.client(server.url), log, "s1")
    ask(api, client, messages)
    ask(api, client, later := [*messages, assistant("ok"), user("And?")])
    assert [text for text in texts(log.session("s1").messages[before:]) if text] == ["Why?", "ok", "And?", "ok"]
    assert "retraction" not in types(log)
    with player() as client:
        assert [api.said(ask(api, client, each)) for each in (messages, later)] == ["ok", "ok"]


@only_anthropic
def test_the_opening_that_a_limit_supplies_is_no_prompt(api, client, log):
    ask(api, client, [user("Q1"), assistant("A1"), user("Q2")])
    ask(api, client, [*to_request(log.session("s1"), api.name, limit=2).body["messages"], user("Q3")])
    prompts = [each.text for each in log.session("s1").messages if each.role == "user" and not each.injected]
    assert prompts == ["Q1", "Q2", "Q3"]


@pytest.mark.filterwarnings("ignore:Pydantic serializer")  # The SDK warns so of its own parsed message.
def test_the_parse_helper_records_and_its_answer_is_no_edit(api, server, client, log):
    class Sum(pydantic.BaseModel):
        total: int

    server.will('{"total": 4}')
    form = {"output_format": Sum, "max_tokens": 9} if api.name == "anthropic" else {"response_format": Sum}
    response = api.endpoint(client).parse(model="m", messages=[user("2+2")], **form)
    ask(api, client, [user("2+2"), api.echo(response), user("Ta")])
    assert texts(log.session("s1").messages) == ["2+2", '{"total": 4}', "Ta", "ok"]


def test_a_stream_that_is_dropped_unclosed_is_stored(api, server, client, log):
    server.will(Reply("Hello there", stop_after=2, then="wait"))
    for _ in api.endpoint(client).create(**api.settings, messages=[user("Hi")], stream=True):
        break
    gc.collect()
    assert [error.kind for error in payloads(log, "error")] == ["abandoned"]


def test_an_async_stream_that_is_dropped_unclosed_is_stored_quietly(api, server, log, caplog):
    server.will(Reply("Hello there", stop_after=2, then="wait"))

    async def drop():
        client = record(api.client(server.url, True), log, "s1")
        async for _ in await api.endpoint(client).create(**api.settings, messages=[user("Hi")], stream=True):
            break

    asyncio.run(drop())
    assert [error.kind for error in payloads(log, "error")] == ["abandoned"]
    if api.name == "anthropic":  # The OpenAI client sometimes logs an error here, recorded or not.
        assert [each.message for each in caplog.records if each.name == "asyncio"] == []


def test_what_others_write_meanwhile_is_no_conflict(api, server, client, log):
    ask(api, client, [user("Q1")])
    log.append("s1", Title("Mine"))
    ask(api, record(api.client(server.url), log, "s1"), history := [user("Q1"), assistant("ok"), user("Q2")])
    ask(api, client, [*history, assistant("ok"), user("Q3")])
    assert texts(log.session("s1").messages) == live_texts(log, "s1") == ["Q1", "ok", "Q2", "ok", "Q3", "ok"]


def test_an_api_error_is_stored_and_raised_as_ever(api, server, client, log):
    server.will(Reply("Too long", status=400))
    with pytest.raises(api.sdk.BadRequestError, match="Too long"):
        ask(api, client, [user("Hi")])
    assert [(error.status, error.text) for error in payloads(log, "error")] == [(400, "Too long")]
    assert log.session("s1").status == "interrupted_prompt"


def test_retries_store_each_error_and_the_prompt_once(api, server, client, log):
    server.will(Reply("Busy", status=429), Reply("Busy", status=500), "Done")
    ask(api, client.with_options(max_retries=2), [user("Hi")])
    assert types(log) == ["session", "request", "message", "error", "error", "message"]


def test_a_lost_connection_is_stored_and_raised_as_ever(api, server, client, log):
    server.will(Reply(then="break"))
    with pytest.raises(api.sdk.APIConnectionError):
        ask(api, client, [user("Hi")])
    assert [error.kind for error in payloads(log, "error")] == ["RemoteProtocolError"]


def test_a_response_that_is_no_answer_is_kept(api, server, client, log):
    server.will(Reply(body={"hello": "proxy"}))
    ask(api, client, [user("Hi")])
    assert [(error.kind, error.native["body"]) for error in payloads(log, "error")] == [
        ("unreadable", {"hello": "proxy"})
    ]


def test_a_malformed_message_is_left_for_the_api_to_refuse(api, server, client, log):
    server.will(Reply("Bad role", status=400))
    with pytest.raises(api.sdk.BadRequestError):
        ask(api, client, [{"role": "wizard", "content": "Hi"}])
    assert log.session("s1").messages[0].blocks[0].value == {"message": {"role": "wizard", "content": "Hi"}}


@pytest.mark.parametrize(
    ("then", "kind"), [("end", "cut_short"), ("break", "RemoteProtocolError"), ("error", "overloaded_error")]
)
def test_a_stream_cut_short_keeps_what_arrived_and_plays_back_so(api, server, client, log, player, then, kind):
    def outcome(client):
        try:
            return "Hell" in str(drain(api, client))
        except api.sdk.APIError as error:
            return type(error), error.body

    server.will(*[Reply("Hello there", stop_after=4 if api.name == "anthropic" else 2, then=then)] * 2)
    expected = outcome(api.client(server.url))
    assert outcome(client) == expected
    assert live_texts(log, "s1") == ["Hi", "Hell"]
    assert [error.kind for error in payloads(log, "error")] == [kind]
    assert (log.session("s1").messages[-1].stop_reason, log.session("s1").status) == ("cut_short", "interrupted_turn")
    with player() as client:
        assert outcome(client) == expected


def test_a_stream_that_is_let_go_late_leaves_the_conversation_where_it_is(api, server, client, log):
    server.will(Reply("Hello there", stop_after=2, then="wait"))
    stream = api.endpoint(client).create(**api.settings, messages=[user("Hi")], stream=True)
    next(stream)
    ask(api, client, [user("Never mind")])
    stream.close()
    assert [error.kind for error in payloads(log, "error")] == ["abandoned"]
    assert live_texts(log, "s1") == ["Never mind", "ok"]


def test_a_cancelled_task_stores_its_part_of_the_stream(api, server, log):
    server.will(Reply("Hello there", stop_after=4 if api.name == "anthropic" else 2, then="wait"))

    async def read(client, has_text):
        async for chunk in await api.endpoint(client).create(**api.settings, messages=[user("Hi")], stream=True):
            if "Hell" in str(chunk):
                has_text.set()

    async def cancel():
        task = asyncio.create_task(read(record(api.client(server.url, True), log, "s1"), has_text := asyncio.Event()))
        await has_text.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel())
    assert live_texts(log, "s1") == ["Hi", "Hell"]
    assert [error.kind for error in payloads(log, "error")] == ["abandoned"]


def test_calls_that_overlap_each_keep_their_own_answer_and_play_back_in_any_order(api, server, client, log, player):
    slow = Reply("A1", then="wait")
    server.answer = lambda request: slow if request["messages"] == [user("Q1")] else Reply("A2")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(ask, api, client, [user("Q1")])
        next(event for event in log.follow() if event.type == "message")
        ask(api, client, [user("Q2")])
        slow.gate.set()
        first.result()
    assert texts(log.session("s1").messages) == ["Q1", "Q2", "A2", "A1"]
    for order in ("12", "21"):
        with player() as client:
            assert [api.said(ask(api, client, [user(f"Q{n}")])) for n in order] == [f"A{n}" for n in order]


def test_no_header_or_key_reaches_the_file(api, server, client, log):
    server.will(Reply(f"Incorrect API key provided: {KEY}.", status=401))
    secrets = {"mcp_servers": [{"name": "files", "authorization_token": "mcp-secret"}], "api_key": "gateway-secret"}
    with pytest.raises(api.sdk.AuthenticationError, match=KEY):
        ask(api, client, [user("Hi")], extra_headers={"x-team": "header-secret"}, extra_body=secrets)
    ask(api, client, [user("Hi")])
    stored = b"".join(path.read_bytes() for path in log.path.parent.iterdir())
    assert b"Incorrect API key provided: [REDACTED]." in stored
    assert [word for word in (KEY, "-secret", "req-header") if word.encode() in stored] == []


@every_way
def test_a_failure_to_record_raises_before_anything_is_sent(api, server, log, is_async, streamed):
    client = record(api.client(server.url, is_async, max_retries=2), log, "s1")
    log.close()
    with pytest.raises(StorageError, match=r"not open for writing|closed"):
        ask(api, client, [user("Hi")], streamed=streamed)
    assert server.requests == []


@every_way
def test_a_failure_to_record_the_answer_raises_and_is_not_retried(api, server, log, is_async, streamed):
    server.answer = lambda _: log.close() or Reply("ok")
    client = record(api.client(server.url, is_async, max_retries=2), log, "s1")
    with pytest.raises(StorageError):
        ask(api, client, [user("Hi")], streamed=streamed)
    assert len(server.requests) == 1


def test_warn_goes_on_and_the_next_call_catches_up(api, server, log, caplog):
    client = record(api.client(server.url), log, "s1", on_error="warn")
    log.db.execute("CREATE TRIGGER full BEFORE INSERT ON events BEGIN SELECT raise(ABORT, 'disk full'); END")
    assert api.said(ask(api, client, [user("Q1")], streamed=True)) == "ok"
    assert "disk full" in caplog.text
    log.db.execute("DROP TRIGGER full")
    ask(api, client, [user("Q1"), assistant("ok"), user("Q2")])
    assert live_texts(log, "s1") == ["Q1", "ok", "Q2", "ok"]


def test_other_endpoints_go_by_but_a_model_call_that_cannot_be_read_does_not(api, server, client, log):
    client.post("/v1/batches", body={"input_file_id": "f"}, cast_to=object)
    with pytest.raises(BadInput, match="not a JSON object"):
        client.post("/chat/completions", body=["Hi"], cast_to=object)
    assert (len(server.requests), log.position) == (1, 0)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_stream_that_cannot_be_recorded_still_arrives_chunk_by_chunk_under_warn(api, server, log, caplog, is_async):
    server.will(Reply("Hello there", stop_after=2, then="wait"))
    client = record(api.client(server.url, is_async, timeout=5), log, "s1", on_error="warn")
    log.db.execute("CREATE TRIGGER full BEFORE INSERT ON events BEGIN SELECT raise(ABORT, 'disk full'); END")
    stream_class = api.sdk.AsyncStream if is_async else api.sdk.Stream
    sent = client.post(
        "/model/m/invoke", body={"stream": True}, cast_to=object, stream=True, stream_cls=stream_class[object]
    )

    async def first():
        async with await sent as stream:
            return await anext(stream)

    assert asyncio.run(first()) if is_async else next(sent)
    assert "disk full" in caplog.text and log.position == 0


def test_wrong_arguments_are_refused_at_once(api, server, log):
    with pytest.raises(TypeError, match="not str"):
        record("client", log, "s1")
    with pytest.raises(BadInput, match="raise or warn"):
        record(api.client(server.url), log, "s1", on_error="ignore")
    with pytest.raises(BadInput, match="session id"):
        record(api.client(server.url), log, "")
