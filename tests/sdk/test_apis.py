"""The Responses and Gemini APIs, Anthropic's unfinished blocks, and what playback can ignore or hand over."""

import asyncio
import json
import os
import shlex
from inspect import signature

import agents
import anthropic
import httpx2
import openai
import pytest

from eventlog import (
    BadInput,
    ConversationMessage,
    PlaybackMismatch,
    import_transcripts,
    playback,
    record,
    recorded_tools,
    to_request,
)
from eventlog.recording.recording import Recording
from eventlog.replay.player import Player
from tests.agents.mock_model import FINAL_TEXT, totals
from tests.sdk.models import assistant, user
from tests.sdk.proxying import errors, logged_totals, proxied, say, serving
from tests.support import live_texts, rows, write

WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object"}}


@pytest.fixture
def gpt(model):
    model.rules = model.rules | {"Weather": {"thinking": "Hmm"}}
    return openai.OpenAI(max_retries=0)


@pytest.fixture
def ledger(model):
    return model.ledger


def canned(*events):
    """An HTTP client whose every answer is this stream."""
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, text=text))
    return {"http_client": httpx2.Client(transport=transport), "base_url": "http://127.0.0.1", "api_key": "unused"}


def respond(client, streamed, **request):
    if not streamed:
        return client.responses.create(model="gpt-5", **request)
    with client.responses.stream(model="gpt-5", **request) as stream:
        said = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
        assert said == stream.get_final_response().output_text
        return stream.get_final_response()


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("by_id", [False, True], ids=["whole history", "previous_response_id"])
def test_a_responses_tool_loop_is_stored_once_plays_back_and_resumes(gpt, ledger, log, streamed, by_id):
    def run(client):
        settings = {"tools": [WEATHER], "instructions": "Be brief."}
        first = respond(client, streamed, input="Weather?", **settings)
        result = {"type": "function_call_output", "call_id": first.output[1].call_id, "output": "Snow"}
        history = [user("Weather?"), *(item.to_dict() for item in first.output), result]
        rest = {"previous_response_id": first.id, "input": [result]} if by_id else {"input": history}
        return [(each.id, each.output, each.usage) for each in (first, respond(client, streamed, **rest, **settings))]

    recorded = run(record(gpt, log, "s1", tags={"team": "a"}))
    assert [message.role for message in log.session("s1").messages] == ["user", "assistant", "tool", "assistant"]
    assert [(call.name, call.output) for call in log.tool_calls()] == [("weather", "Snow")]
    assert (logged_totals(log), rows(log, "SELECT * FROM tags")) == (totals(ledger), [("s1", "team", "a")])
    with playback(gpt, log, "s1") as client:
        assert run(client) == recorded
    assert len(ledger) == 2

    body, repairs = to_request(log.session("s1"), "openai-responses")
    assert (sorted(body), repairs) == (["input", "instructions", "model", "tools"], {})
    kinds = [None, "reasoning", "function_call", "function_call_output", "message"]
    assert ([item.get("type") for item in body["input"]], body["input"][1]["encrypted_content"]) == (kinds, "eA")


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
def test_a_compaction_is_a_call_whose_summary_is_stored_once(gpt, ledger, log):
    def run(client):
        client.responses.create(model="gpt-5", input="Q1")
        shorter = client.responses.compact(model="gpt-5", input=[user("Q1"), assistant(FINAL_TEXT)]).to_dict()
        client.responses.create(model="gpt-5", input=[*shorter["output"], user("Q2")])
        return shorter

    recorded = run(record(gpt, log, "s1"))
    assert (logged_totals(log), rows(log, "SELECT DISTINCT model FROM responses")) == (totals(ledger), [("gpt-5",)])
    assert (len(log.session("s1").messages), live_texts(log, "s1")) == (5, ["Q1", "", "Q2", FINAL_TEXT])
    assert to_request(log.session("s1"), "openai-responses").body["input"][:2] == recorded["output"]
    with playback(gpt, log, "s1") as client:
        assert run(client) == recorded


def test_a_built_in_tool_is_kept_and_the_credential_that_a_response_repeats_is_not(gpt, model, log):
    tool = {"type": "mcp", "server_label": "files", "authorization": "mcp-secret"}
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search"}}
    model.rules = {"Q": {"response": {"output": [search], "tools": [tool], "service_tier": "flex"}}}
    recorded = record(gpt, log, "s1").responses.create(model="m", input="Q", tools=[tool])
    assert playback(gpt, log, "s1").responses.create(model="m", input="Q", tools=[tool]).output == recorded.output
    assert (log.tool_calls(), log.session("s1").messages[-1].usage.tier) == ([], "flex")
    assert not any("mcp-secret" in event.data for event in log.read())


@pytest.mark.parametrize("ending", [[], [{"type": "error", "code": "overloaded", "message": "Busy"}]])
def test_a_responses_call_that_was_cut_off_never_plays_back_as_done(log, ending):
    def kinds(client):
        seen = []
        try:
            seen += (event.type for event in client.responses.create(model="m", input="Q", stream=True))
        except openai.APIError as error:
            seen.append(error.message)
        return seen

    call = {"type": "function_call", "id": "fc", "call_id": "c", "name": "sh", "arguments": ""}
    events = [
        {"type": "response.created", "response": {"id": "r", "status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": call},
        {"type": "response.function_call_arguments.delta", "output_index": 0, "delta": '{"cmd": "rm /tm'},
    ]
    client = openai.OpenAI(**canned(*events, *ending))
    assert kinds(record(client, log, "s1")) == kinds(playback(client, log, "s1"))
    assert [call.input for call in log.tool_calls()] == ['{"cmd": "rm /tm']
    assert [error.kind for error in errors(log)] == ["overloaded" if ending else "cut_short"]


@pytest.mark.parametrize("falls_back", [False, True])
def test_an_unfinished_block_is_no_tool_call_and_a_fallback_changes_the_model(log, falls_back):
    def final(client):
        with client.beta.messages.stream(model="a", max_tokens=9, messages=[user("Q")]) as stream:
            return stream.get_final_message().to_dict()

    start = {"id": "m", "role": "assistant", "model": "a", "content": [], "usage": {"input_tokens": 5}}
    call = {"type": "tool_use", "id": "c", "name": "sh", "input": {}}
    fallback = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}
    handover = [{"type": "content_block_start", "content_block": fallback}, {"type": "content_block_stop"}]
    blocks = [
        {"type": "content_block_start", "content_block": call},
        {"type": "content_block_delta", "delta": {"type": "input_json_delta", "partial_json": '{"cmd": "rm /"}'}},
        {"type": "content_block_stop", "incomplete": True},
        *(handover if falls_back else ()),
    ]
    ending = {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": {"output_tokens": 9}}
    events = [{"type": "message_start", "message": start}, *(each | {"index": 0} for each in blocks), ending]
    client = anthropic.Anthropic(**canned(*events, {"type": "message_stop"}))
    recorded = final(record(client, log, "s1"))
    assert (log.tool_calls(), log.session("s1").messages[-1].model) == ([], "b" if falls_back else "a")
    played = final(playback(client, log, "s1"))
    assert (played["content"], played["model"]) == (recorded["content"], recorded["model"])
    assert (played.get("incomplete_content") or []) == recorded.get("incomplete_content", [])


def test_fast_mode_and_the_calls_in_iterations_are_kept(model, log):
    iterations = [
        {"type": "compaction", "input_tokens": 7000, "output_tokens": 300},
        {"type": "advisor_message", "model": "claude-opus-4-5", "input_tokens": 50, "output_tokens": 5},
        {"type": "message", "input_tokens": 203, "output_tokens": 21},
    ]
    model.rules = {"Q": {"usage": {"speed": "fast", "iterations": iterations}}}
    say(record(anthropic.Anthropic(api_key="made-up"), log, "s1"), user("Q"))
    assert rows(log, "SELECT model, input_tokens, tier FROM responses ORDER BY position") == [
        ("claude-sonnet-4-5", 203, "fast"),
        ("claude-sonnet-4-5", 7000, "fast"),
        ("claude-opus-4-5", 50, None),
    ]


def test_audio_tokens_are_kept(gpt, model, log):
    details = {"prompt_tokens_details": {"audio_tokens": 70}, "completion_tokens_details": {"audio_tokens": 8}}
    model.rules = {"Q": {"usage": details, "response": {"service_tier": "default"}}}
    record(gpt, log, "s1").chat.completions.create(model="m", messages=[user("Q")])
    assert rows(log, "SELECT audio_input_tokens, audio_output_tokens, tier FROM responses") == [(70, 8, None)]


@pytest.mark.parametrize("method", ["generateContent", "streamGenerateContent?alt=sse"])
def test_a_gemini_tool_loop_is_stored_once_plays_back_and_resumes(gpt, ledger, log, method):
    def run(variables):
        def answer():
            body = {"contents": contents, "tools": [{"functionDeclarations": [{"name": "weather"}]}]}
            text = httpx2.post(f"{variables['GOOGLE_GEMINI_BASE_URL']}/v1beta/models/gemini-3:{method}", json=body).text
            chunks = [json.loads(line.removeprefix("data:")) for line in text.splitlines() if line]
            contents.extend(chunk["candidates"][0]["content"] for chunk in chunks)
            return chunks[-1]["usageMetadata"]

        contents = [{"role": "user", "parts": [{"text": "Weather?"}]}]
        first = answer()
        result = {"id": os.urandom(4).hex(), "name": "weather", "response": {"output": "Snow"}}
        contents.append({"role": "user", "parts": [{"functionResponse": result}]})
        return first, answer()

    with proxied(log) as variables:
        recorded = run(variables)
    session = log.session(log.sessions()[0].session_id)
    assert [message.text for message in session.messages] == ["Weather?", "", "", FINAL_TEXT]
    assert [(call.name, call.output) for call in log.tool_calls()] == [("weather", "Snow")]
    with serving(Recording(player=Player(log, session.session_id))) as variables:
        assert run(variables) == recorded
    assert (logged_totals(log), len(ledger)) == (totals(ledger), 2)
    body, repairs = to_request(session, "gemini")
    assert (body["model"], body["contents"][1]["parts"][-1]["thoughtSignature"], repairs) == ("gemini-3", "c2ln", {})


CALL = {"name": "ls", "args": {"path": "é"}}
REQUESTS = {
    "openai-responses": {
        "model": "gpt-5",
        "instructions": "Be brief.",
        "tools": [{"type": "function", "name": "ls", "parameters": {"type": "object"}, "strict": False}],
        "input": [
            user("Go"),
            {"type": "function_call", "call_id": "ls", "name": "ls", "arguments": '{"path":"é"}'},
            {"type": "function_call_output", "call_id": "ls", "output": "a.txt"},
            assistant("Done"),
        ],
    },
    "gemini": {
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "tools": [{"functionDeclarations": [{"name": "ls", "parametersJsonSchema": {"type": "object"}}]}],
        "contents": [
            {"role": "user", "parts": [{"text": "Go"}]},
            {
                "role": "model",
                "parts": [{"functionCall": CALL, "thoughtSignature": "skip_thought_signature_validator"}],
            },
            {"role": "user", "parts": [{"functionResponse": {"name": "ls", "response": {"output": "a.txt"}}}]},
            {"role": "model", "parts": [{"text": "Done"}]},
        ],
    },
}


@pytest.mark.parametrize(("name", "key"), [("openai-responses", "input"), ("gemini", "contents")])
def test_a_request_or_its_bare_array_is_imported_and_resumes_as_it_was(log, tmp_path, name, key):
    for session_id, document in (("whole", REQUESTS[name]), ("bare", REQUESTS[name][key])):
        import_transcripts(log, write(tmp_path / f"{session_id}.json", json.dumps(document).encode()))
    assert to_request(log.session("whole"), name) == (REQUESTS[name], {})
    assert to_request(log.session("bare"), name) == ({key: REQUESTS[name][key]}, {})


def test_a_session_of_one_api_resumes_in_the_other(log, tmp_path):
    for name, request in REQUESTS.items():
        import_transcripts(log, write(tmp_path / f"{name}.json", json.dumps(request).encode()))
    assert to_request(log.session("openai-responses"), "gemini").body == REQUESTS["gemini"]
    expected = REQUESTS["openai-responses"]
    system = {"role": "system", "content": "Be brief."}
    body = to_request(log.session("gemini"), "openai-responses").body
    assert body == {"tools": expected["tools"], "input": [system, *expected["input"]]}


def test_a_server_tools_result_with_no_call_is_left_out(log):
    orphan = {"type": "advisor_tool_result", "tool_use_id": "srv_1"}
    blocks = [{"type": "opaque", "kind": orphan["type"], "value": orphan}, {"type": "text", "text": "ok"}]
    log.append(
        "s1",
        ConversationMessage.user_text("Go"),
        ConversationMessage.from_dict({"role": "assistant", "blocks": blocks}),
    )
    body, repairs = to_request(log.session("s1"), "anthropic")
    assert (body["messages"][1]["content"], repairs) == (
        blocks[1:],
        {"left out a server tool's result with no call": 1},
    )


def chat(client, *prompts, **settings):
    messages, ids = [], []
    for prompt in prompts:
        messages.append(user(prompt))
        response = client.chat.completions.create(model="gpt-5", messages=messages, **settings)
        messages.append(response.choices[0].message)
        ids.append(response.id)
    return ids


@pytest.mark.parametrize(
    "ask",
    [
        lambda client, n: chat(client, "Q", seed=n),
        lambda client, n: chat(client, "Q", extra_body={"options": {"trace": f"t{n}", "depth": 2}}),
        lambda client, n: chat(client, f"It is 10:0{n}:1{n} in /tmp/w{n}. Go on."),
        lambda client, n: chat(client, json.dumps({"took": n / 7, "id": f"a{n}f"}, separators=(",", ":"))),
    ],
)
def test_the_suggested_ignore_passes_later_runs_and_hides_no_other_change(gpt, log, ask):
    recorded = ask(record(gpt, log, "s1"), 1)
    with pytest.raises(PlaybackMismatch) as caught:
        ask(playback(gpt, log, "s1"), 2)
    ignore = shlex.split(str(caught.value).partition("This would pass with: ")[2])[1::2]
    assert ask(playback(gpt, log, "s1", ignore=ignore), 3) == recorded
    with pytest.raises(PlaybackMismatch):
        chat(playback(gpt, log, "s1", ignore=ignore), "Something else")


@pytest.mark.parametrize(("live_from", "played"), [(1, 0), (2, 1), (3, 2), ("mismatch", 2)])
def test_playback_hands_over_to_the_model_and_records_a_fork(gpt, ledger, log, live_from, played):
    recorded = chat(record(gpt, log, "s1"), "Q1", "Q2", "Q3")
    with playback(gpt, log, "s1", live_from=live_from, into="f") as client:
        again = chat(client, "Q1", "Q2", "New")
    assert [one == other for one, other in zip(recorded, again, strict=True)] == [n < played for n in range(3)]
    assert (log.token_totals(session="f").responses, logged_totals(log)) == (3 - played, totals(ledger))
    assert [message.text for message in log.session("f").messages[::2]] == ["Q1", "Q2", "New"]


def test_a_mismatch_before_the_live_step_and_wrong_arguments_reach_no_model(gpt, ledger, log):
    chat(record(gpt, log, "s1"), "Q1")
    with pytest.raises(PlaybackMismatch, match="step 1 of 1"):
        chat(playback(gpt, log, "s1", live_from=2), "Other")
    with pytest.raises(PlaybackMismatch, match="s1, after its 1 step: the recording has ended"):
        chat(playback(gpt, log, "s1"), "Q1", "Q2")
    for wrong in ({"live_from": 0}, {"live_from": "x"}, {"into": "f"}, {"live_from": 1, "into": "s1"}, {"ignore": "("}):
        with pytest.raises(BadInput):
            playback(gpt, log, "s1", **wrong)
    assert (len(ledger), len(log.sessions())) == (1, 1)


def test_openai_agents_takes_the_recorded_tools_in_place_of_the_real_ones(gpt, ledger, log):
    def weather(city: str, days: list[int] | None = None) -> str:
        """Look at the sky.

        Args:
            city: Where to look.
        """
        return f"Snow in {city}"

    def run(client, tool):
        untraced = agents.RunConfig(tracing_disabled=True)  # Or it would send its traces to OpenAI.
        agent = agents.Agent(
            "a", model=agents.OpenAIResponsesModel("gpt-5", client), tools=[agents.function_tool(tool)]
        )
        return asyncio.run(agents.Runner.run(agent, "Weather?", run_config=untraced)).to_input_list()

    recorded = run(record(openai.AsyncOpenAI(), log, "s1"), weather)
    stand_in = recorded_tools(log, "s1")["weather"]
    assert (stand_in.__name__, list(signature(stand_in).parameters)) == ("weather", ["city", "days"])
    assert run(playback(openai.AsyncOpenAI(), log, "s1"), stand_in) == recorded
    assert len(ledger) == 2


def test_replay_opens_around_a_position(cli, log):
    log.append("s1", *(ConversationMessage.user_text(f"word{number}") for number in range(1, 21)))
    shown = cli("replay", "s1", "--around", 10).stdout
    assert [word for word in shown.split()[1:] if word.startswith("word")] == [f"word{n}" for n in range(7, 14)]
    assert "… 6 earlier" in shown and "… 7 later" in shown
    assert "not in the session" in cli("replay", "s1", "--around", 99, code=1).stderr
