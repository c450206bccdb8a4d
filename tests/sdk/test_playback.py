import asyncio
import pickle
import subprocess
import sys
from inspect import signature

import pytest

from eventlog import (
    BadInput,
    ConversationMessage,
    EventLog,
    PlaybackMismatch,
    RecordedToolError,
    TokenUsage,
    import_transcripts,
    record,
    recorded_tools,
    to_request,
)
from eventlog.adapters.recorded_test import RecordedTest
from eventlog.export.jsonl import event_lines
from eventlog.replay.items import ItemList
from tests.sdk.models import WEATHER_RUN, Anthropic, Reply, ask, assistant, run_agent, user
from tests.support import ROOT, claude_answer, claude_call, claude_prompt, claude_result, live_texts, write

pytest_plugins = ["pytester"]


@pytest.fixture
def responses(api, server, client):
    server.will(*WEATHER_RUN)
    return run_agent(api, client)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_tool_loop_plays_back_to_the_same_responses(api, server, log, player, is_async, streamed):
    server.will(*WEATHER_RUN)
    recorded = run_agent(api, record(api.client(server.url, is_async), log, "s1"), streamed=streamed)
    position = log.position
    played = run_agent(api, player(is_async=is_async), tools=recorded_tools(log, "s1"), streamed=streamed)
    assert [each.to_dict() for each in played] == [each.to_dict() for each in recorded]
    assert log.position == position


@pytest.mark.parametrize("streamed", [False, True])
def test_a_recording_answers_streamed_or_not(api, server, client, player, streamed):
    server.will(*WEATHER_RUN)
    recorded = run_agent(api, client, streamed=streamed)
    with player() as client:
        played = run_agent(api, client, streamed=not streamed)
    for one, other in zip(played, recorded, strict=True):
        assert (api.said(one), api.calls(one), one.usage) == (api.said(other), api.calls(other), other.usage)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_changed_prompt_fails_with_the_step_and_a_diff(api, responses, player, is_async):
    with pytest.raises(PlaybackMismatch) as caught:
        run_agent(api, player(is_async=is_async).with_options(max_retries=2), "Climate?")
    assert caught.value.step == pickle.loads(pickle.dumps(caught.value)).step == 1
    lines = str(caught.value).splitlines()
    assert lines[:3] == ["s1, step 1 of 3: the request is not the recorded one:", "--- recorded", "+++ asked"]
    assert lines[-3:] == ["-user: Weather?", "+user: Climate?", "If the change is meant, record the run again."]


def test_a_changed_tool_result_fails_at_the_step_that_sends_it(api, responses, player):
    with pytest.raises(
        PlaybackMismatch, match=r"(?s)step 2 of 3.*-result call_1: Sunny in Paris.*\+result call_1: Rain"
    ):
        run_agent(api, player(), tools={"weather": lambda city: "Rain"})


def test_changed_settings_fail_and_invisible_changes_are_spelt_out(api, responses, player):
    with pytest.raises(PlaybackMismatch, match=r"\+model: other"):
        run_agent(api, player(), model="other")
    with pytest.raises(PlaybackMismatch, match=r"\+user: 'Weather\? '"):
        run_agent(api, player(), "Weather? ")


def test_asking_more_than_was_recorded_fails(api, responses, player):
    run_agent(api, client := player())
    with pytest.raises(PlaybackMismatch, match=r"the recording has ended.*\nuser: Again"):
        ask(api, client, [user("Again")])


def test_steps_out_of_order_fail(api, client, player):
    ask(api, client, [user("Q1")])
    ask(api, client, [user("Q2")])
    with pytest.raises(PlaybackMismatch, match="step 1 of 2"):
        ask(api, player(), [user("Q2")])


def test_unused_steps_fail_on_closing(api, responses, player):
    with pytest.raises(PlaybackMismatch, match="step 2 of 3: 2 steps were left unused"), player() as client:
        ask(api, client, [user("Weather?")])
    with pytest.raises(PlaybackMismatch, match="3 steps were left unused"):
        asyncio.run(player(is_async=True).close())


def test_unused_steps_do_not_hide_the_programs_own_failure(responses, player):
    with pytest.raises(ZeroDivisionError), player():
        raise ZeroDivisionError


def test_a_mismatch_that_the_program_swallowed_fails_on_closing(api, responses, player):
    client = player()
    with pytest.raises(PlaybackMismatch):
        ask(api, client, [user("Other")])
    run_agent(api, client)
    with pytest.raises(PlaybackMismatch, match="Other"):
        client.close()


def test_other_endpoints_are_not_reached(responses, player):
    with pytest.raises(PlaybackMismatch, match="not GET /v1/models"):
        player().models.list()


def test_errors_play_back_as_the_program_saw_them(api, server, client, player):
    def run(client):
        seen = []
        for prompt in "123":
            try:
                seen.append(api.said(ask(api, client.with_options(max_retries=int(prompt < "3")), [user(prompt)])))
            except api.sdk.APIError as error:
                seen.append((type(error).__name__, getattr(error, "body", None)))
        return seen

    server.will(Reply("Busy", status=429), "Done", *[Reply("Down", status=500)] * 2, Reply(then="break"))
    recorded = run(client)
    assert [recorded[0], recorded[1][0], recorded[2][0]] == ["Done", "InternalServerError", "APIConnectionError"]
    with player() as client:
        assert run(client) == recorded


def test_a_fork_plays_from_its_start_or_from_where_it_parts(api, server, responses, log, player):
    log.fork("s1", into="f")
    messages = [*to_request(log.session("f"), api.name).body["messages"], user("Thanks")]
    server.will("Welcome")
    ask(api, record(api.client(server.url), log, "f"), messages)
    with player("f") as client:
        assert api.said(ask(api, client, messages)) == "Welcome"
    with player("f") as client:
        run_agent(api, client)
        assert api.said(ask(api, client, messages)) == "Welcome"


@pytest.mark.parametrize("streamed", [False, True])
def test_an_imported_transcript_plays_back(api, log, player, tmp_path, streamed):
    lines = [
        claude_prompt("u1", "Weather?"),
        claude_answer("a1", "Looking.", response="r1"),
        claude_call("a2", "c1", "weather", {"city": "Oslo"}, response="r1"),
        claude_result("u2", "c1", "Snow"),
        claude_answer("a3", "It snows."),
    ]
    import_transcripts(log, write(tmp_path / "s1.jsonl", *lines))
    with player() as client:
        played = run_agent(api, client, tools=recorded_tools(log, "s1"), streamed=streamed)
    assert [api.said(each) for each in played] == ["Looking.", "It snows."]


@pytest.mark.parametrize("api", [Anthropic()], ids=["anthropic"])
def test_the_tool_runners_thread_is_recorded_as_a_whole_conversation(api, server, client, log, player):
    def run(client, output="Sun", **options):
        @api.sdk.beta_tool
        def weather(city: str) -> str:
            """The weather."""
            return output

        settings = {"model": "claude-x", "max_tokens": 9, "system": "Be brief.", "tools": [weather]}
        return api.said(client.beta.messages.tool_runner(**settings, **options, messages=[user("Q")]).until_done())

    server.will(*WEATHER_RUN)
    answer = run(client)
    assert (server.requests[-1]["thread"]["type"], len(server.requests[-1]["messages"])) == ("continue", 1)
    assert [event.type for event in log.read()] == ["session", "request", *["message"] * 6]
    body = to_request(log.session("s1"), "anthropic").body
    assert (sorted(body), len(body["messages"])) == (["max_tokens", "messages", "model", "system", "tools"], 6)
    for options in ({}, {"thread": False}):
        with player() as client:
            assert run(client, **options) == answer
    with pytest.raises(PlaybackMismatch, match=r"(?s)step 2 of 3.*\+result call_1: Rain"):
        run(player(), "Rain")


@pytest.mark.parametrize("api", [Anthropic()], ids=["anthropic"])
def test_a_thread_is_continued_from_the_answer_that_it_names(api, server, client, log, player):
    def run(client):
        ask(api, client, [user("Q1")], extra_body={"thread": {"type": "create"}})
        for prompt, previous in (("Q2", "A1"), ("Q3", "A1")):
            thread = {"type": "continue", "previous_message_id": previous}
            client.beta.messages.create(model="claude-x", max_tokens=99, messages=[user(prompt)], thread=thread)

    server.will(*(Reply(body=api.body(Reply(name)) | {"id": name}) for name in ("A1", "A2", "A3")))
    run(client)
    assert live_texts(log, "s1") == ["Q1", "A1", "Q3", "A3"]
    with player() as client:
        run(client)


@pytest.mark.parametrize("has_hooks", [False, True])
def test_the_items_of_one_response_of_an_agent_resume_and_play_back_as_one(api, log, player, has_hooks):
    calls = [{"type": "function_call", "call_id": each, "name": "weather", "arguments": "{}"} for each in "ab"]
    outputs = [{"type": "function_call_output", "call_id": each, "output": "Sun"} for each in "ab"]
    items = [user("Weather?"), assistant("Looking."), *calls, *outputs, assistant("Sunny.")]
    ItemList(log, "s1").add(items, {}, usage_elsewhere=has_hooks)
    body, repairs = to_request(log.session("s1"), api.name)
    assert ([each["role"] for each in body["messages"]].count("assistant"), repairs) == (2, {})
    with player() as client:
        played = run_agent(api, client, tools=recorded_tools(log, "s1"))
    assert [(api.said(each), len(api.calls(each))) for each in played] == [("Looking.", 2), ("Sunny.", 0)]


def test_an_appended_answer_keeps_its_usage(api, log, player):
    log.append(
        "s1", ConversationMessage.user_text("Q"), ConversationMessage.assistant_text("A", TokenUsage(86, 7, 0, 9))
    )
    usage = ask(api, player(), [user("Q")]).usage.to_dict()
    assert usage.get("input_tokens") == 86 if api.name == "anthropic" else usage["prompt_tokens"] == 95


def test_a_session_with_no_call_is_refused(player):
    with pytest.raises(BadInput, match="no model call"):
        player("absent")


@pytest.mark.parametrize("api", [Anthropic()], ids=["anthropic"])
def test_playback_needs_no_key(api, client, player, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    ask(api, client, history := [user("1+1"), assistant("2"), user("2+2")])
    assert api.said(ask(api, player(api_key=None), history)) == "ok"


def test_recorded_tools_answer_by_arguments_and_in_turn(log):
    for number, (arguments, output) in enumerate([('{"a":1,"b":2}', "x"), ('{"a":3}', "y"), ('{"b":2, "a":1}', "z")]):
        call = ConversationMessage.assistant_with_tool_use("", f"c{number}", "add", arguments)
        log.append("s1", call, ConversationMessage.tool_result(f"c{number}", "add", output, is_error=output == "y"))
    add = recorded_tools(log, "s1")["add"]
    assert [add(b=2, a=1), add(a=1, b=2)] == ["x", "z"]
    with pytest.raises(PlaybackMismatch, match=r'-add {"a": 3}\n\+add {"a": 1, "b": 2}'):
        add(a=1, b=2)
    with pytest.raises(RecordedToolError, match=r"^y$"):
        add(a=3)


def test_the_fixtures_tools_are_called_like_the_real_ones_and_look_like_them(log, tmp_path):
    async def weather(city):
        """The weather."""

    def never_called():
        pass

    call = ConversationMessage.assistant_with_tool_use("", "c1", "weather", '{"city": "Oslo"}')
    log.append("s1", call, ConversationMessage.tool_result("c1", "weather", "Snow"))
    (path := tmp_path / "test.jsonl").write_text("".join(event_lines(log)))
    with EventLog(tmp_path / "played.db") as played:
        tools = RecordedTest(played, path, is_recording=False).tools({"weather": weather, "other": never_called})
    assert (tools["weather"].__doc__, signature(tools["weather"])) == ("The weather.", signature(weather))
    assert asyncio.run(tools["weather"]("Oslo")) == "Snow"
    with pytest.raises(PlaybackMismatch, match="no unused result for this call of other"):
        tools["other"]()


USERS_TESTS = """
import os

import anthropic
import pytest


def ask(client, text):
    return client.messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": text}])


@pytest.fixture
def client(recorded):
    return recorded(anthropic.Anthropic(api_key="dummy", base_url=os.environ["URL"], max_retries=0))


@pytest.mark.parametrize("prompt", ["a/b", "a?b"])
def test_same(client, prompt):
    assert ask(client, prompt).content[0].text == "ok"


def test_changed(client):
    ask(client, os.environ["MODE"])


def test_unused(client):
    for _ in range(2 if os.environ["MODE"] == "record" else 1):
        ask(client, "Hi")


def test_tools(client, recorded):
    tools = recorded.tools({"weather": lambda city: os.environ["MODE"]})
    messages = [{"role": "user", "content": "Weather?"}]
    (call,) = ask(client, "Weather?").content
    result = {"type": "tool_result", "tool_use_id": call.id, "content": tools[call.name](**call.input)}
    messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    client.messages.create(model="m", max_tokens=9, messages=messages)
    assert result["content"] == "record"


@pytest.mark.skipif(os.environ["MODE"] == "record", reason="not yet written")
def test_new(client):
    pass
"""


@pytest.mark.parametrize("api", [Anthropic()], ids=["anthropic"])
def test_the_fixture_records_on_request_and_plays_back_otherwise(server, pytester, monkeypatch):
    def run(mode, *options):
        monkeypatch.setenv("MODE", mode)
        return pytester.runpytest_inprocess("--tb=line", *options).stdout.str()

    monkeypatch.setenv("URL", server.url)
    pytester.makepyfile(test_agent=USERS_TESTS)
    server.answer = lambda asked: (
        Reply(calls=(("c", "Oslo"),)) if asked["messages"] == [user("Weather?")] else Reply("ok")
    )
    assert "5 passed, 1 skipped" in run("record", "--eventlog-record")
    recordings = {path: path.read_bytes() for path in (pytester.path / "recordings" / "test_agent").iterdir()}
    assert len(recordings) == 5
    server.stop()
    assert "5 failed" in run("record", "--eventlog-record")
    assert {path: path.read_bytes() for path in recordings} == recordings
    report = run("play")
    assert "2 failed, 3 passed, 1 error" in report
    assert "step 1 of 1: the request is not the recorded one" in report
    assert "step 2 of 2: 1 step was left unused" in report
    assert "test_new.yaml; make it with: pytest --eventlog-record" in report


def test_the_plugin_loads_nothing_heavy():
    code = (
        "import sys, eventlog.adapters.pytest_plugin; print(*{'anthropic', 'httpx2', 'eventlog.log'} & {*sys.modules})"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, check=True).stdout.split() == []
