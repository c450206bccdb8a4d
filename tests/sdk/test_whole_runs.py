"""A run of several conversations is one thing, and one that stopped can be carried on."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import agents
import httpx2
import openai
import pytest

from eventlog import BadInput, ConversationMessage, PlaybackMismatch, diff_sessions, playback, record, recorded_tools
from eventlog.adapters.clients import copy_with
from eventlog.adapters.openai_agents import EventLogHooks, EventLogSession
from eventlog.adapters.run_files import loaded
from eventlog.model.payloads import SessionDetails
from eventlog.recording.limits import Limits
from eventlog.recording.recording import Recording
from eventlog.recording.run_file import write_run
from eventlog.recording.sessions import OneSession, SortedSessions
from eventlog.replay.player import Player
from tests.agents.mock_model import totals
from tests.sdk.models import OpenAi, Reply, ask, assistant, user
from tests.sdk.proxying import logged_totals, proxied, serving
from tests.support import rows

only_openai = pytest.mark.parametrize("api", [OpenAi()], ids=["openai"])


def client_of(variables):
    return openai.OpenAI(base_url=variables["OPENAI_BASE_URL"], max_retries=0)


def agent(client, prompt, tool, work, system="Be brief."):
    """It calls its one tool, whose output is what `work` returns."""
    tools = [{"type": "function", "function": {"name": tool, "description": system}}]
    messages = [user(prompt)]
    messages.append(client.chat.completions.create(model="gpt-5", messages=messages, tools=tools).choices[0].message)
    messages.append({"role": "tool", "tool_call_id": messages[1].tool_calls[0].id, "content": work()})
    return client.chat.completions.create(model="gpt-5", messages=messages, tools=tools).id


@pytest.fixture
def team(model, log):
    """Records a lead with three subagents. The second subagent's tool gives `sky`."""
    model.rules = {"Lead": {"tool": "delegate", "input": {}}}

    def run(session_id, sky="Snow", **options):
        def delegate():
            for number, output in enumerate(("Sun", sky, "Fog")):
                agent(client, f"City {number}", "weather", lambda output=output: output, **options)
            return sky

        with proxied(log, session_id) as variables:
            agent(client := client_of(variables), "Lead", "delegate", delegate)

    return run


def test_exports_totals_and_tools_take_the_whole_run_by_its_short_id(team, model, log, cli):
    team("run-0123")
    assert (
        len({json.loads(line)["session_id"] for line in cli("export", "--session", "run-0").stdout.splitlines()}) == 4
    )
    (row,) = json.loads(cli("tokens", "--session", "run-0", "--roll-up", "--json").stdout)
    assert (row["responses"], row["output_tokens"]) == (8, totals(model.ledger)["output_tokens"])
    tools = recorded_tools(log, "run-0123")
    assert [tools["weather"](city="Oslo") for _ in range(3)] == ["Sun", "Snow", "Fog"]


def test_diff_names_the_step_of_the_run_and_shows_cost_and_the_changed_text(team, model, log, cli):
    team("a")
    team("b", "Hail")
    shown = cli("diff", "a", "b").stdout
    assert "They part at step 5" in shown and "result: Hail" in shown
    assert "step 5" in cli("replay", "a.3").stdout
    diff = diff_sessions(log, "a", "b")
    assert diff.a.cost_microdollars + diff.b.cost_microdollars == log.token_totals().cost_microdollars
    assert shown.splitlines()[-1].split()[::3] == [
        "cost",
        f"+${(diff.b.cost_microdollars - diff.a.cost_microdollars) / 1e6:.4f}",
    ]
    team("c", system="Be kind.")
    assert "B  tools.0.function.description: Be kind.\n" in cli("diff", "a", "c").stdout


def test_a_run_that_goes_on_with_the_last_one_of_its_name_stores_only_what_is_new(model, log):
    for messages in ([user("Q1")], [user("Q1"), assistant("That is done."), user("Q2")]):
        with proxied(log, "chat") as variables:
            client_of(variables).chat.completions.create(model="gpt-5", messages=messages)
    assert [message.text for message in log.session("chat~2").messages[::2]] == ["Q1", "Q2"]
    assert sum(event.type == "message" for event in log.read()) == 4


@pytest.mark.parametrize(
    ("tool", "choice", "status"),
    [
        ("weather", "auto", "interrupted_turn"),
        ("weather", {"type": "function", "function": {"name": "weather"}}, "completed"),
        ("final_result", "auto", "completed"),
    ],
)
def test_a_run_that_ends_on_a_structured_output_is_completed(model, log, tool, choice, status):
    model.rules = {"Q": {"tool": tool, "input": {}}}
    tools = [{"type": "function", "function": {"name": tool}}]
    client = record(openai.OpenAI(), log, "s1")
    client.chat.completions.create(model="gpt-5", messages=[user("Q")], tools=tools, tool_choice=choice)
    assert log.session("s1").status == status


@only_openai
@pytest.mark.parametrize("is_proxied", [False, True])
@pytest.mark.long
def test_equal_requests_in_flight_get_their_own_answers_and_end_in_their_own_order(
    api, server, log, tmp_path, monkeypatch, is_proxied
):
    monkeypatch.setattr("eventlog.recording.playing._BETWEEN_TWINS_S", 0.6)  # Wide gaps, for a busy machine.
    replies = [Reply(text, then="wait") for text in ("first", "second", "third")]
    server.will(*replies)

    async def best_of_three(client, is_live):
        ended = []

        async def one(number):
            await asyncio.sleep(0.2 * number)  # Only their order tells equal requests apart.
            while is_live and len(server.requests) < number:
                await asyncio.sleep(0.001)
            text = api.said(await client.chat.completions.create(model="m", messages=[user("Q")]))
            ended.append(text)
            replies[number - 1].gate.set()
            return text

        async def open_the_last_gate():
            while len(server.requests) < 3:
                await asyncio.sleep(0.001)
            replies[2].gate.set()

        return await asyncio.gather(*map(one, range(3)), open_the_last_gate()), ended

    def run(recording, is_live=False):
        if not is_proxied:
            return asyncio.run(best_of_three(copy_with(api.client(server.url, True), recording), is_live))
        with serving(recording) as variables:
            return asyncio.run(
                best_of_three(openai.AsyncOpenAI(base_url=variables["OPENAI_BASE_URL"], api_key="-"), is_live)
            )

    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    sessions = SortedSessions(log, "r", {}, SessionDetails(), is_one_run=True) if is_proxied else OneSession(log, "r")
    recorded = run(Recording(sessions), is_live=True)
    assert recorded == (["first", "second", "third", None], ["third", "second", "first"])
    assert run(Recording(player=Player(log, "r"))) == recorded
    write_run(log, "r", tmp_path / "r.yaml")
    with loaded(tmp_path / "r.yaml") as (from_file, session_id):
        assert run(Recording(player=Player(from_file, session_id))) == recorded


@only_openai
def test_the_answers_to_equal_requests_may_be_quoted_in_any_order_but_not_changed(api, server, log):
    def best_of(client, order):
        with ThreadPoolExecutor() as pool:
            texts = sorted(pool.map(lambda _: api.said(ask(api, client, [user("Q")])), range(2)))
        return api.said(ask(api, client, [user(f"Judge {[texts[number] for number in order]}")]))

    both_are_in_flight, texts = threading.Barrier(2), ["Ayr", "Wye"]
    server.answer = lambda _: Reply(texts[both_are_in_flight.wait(30)] if len(server.requests) < 3 else "Judged")
    best_of(record(api.client(server.url), log, "s1"), (0, 1))
    assert best_of(playback(api.client(server.url), log, "s1"), (1, 0)) == "Judged"
    with pytest.raises(PlaybackMismatch):
        best_of(playback(api.client(server.url), log, "s1"), (1, 1))


@pytest.mark.parametrize("recorder", ["record", "hooks"])
def test_a_program_that_also_records_itself_counts_once_and_is_still_held_to_its_limit(model, log, recorder):
    sessions = SortedSessions(log, "r", {}, SessionDetails(), is_one_run=True)
    limits = Limits(sessions, dollars=0.001, calls=None)
    with serving(Recording(sessions, limits=limits)) as variables:
        if recorder == "record":
            agent(record(client_of(variables), log, "own"), "Weather?", "weather", lambda: "Snow")
        else:
            client, own = openai.AsyncOpenAI(base_url=variables["OPENAI_BASE_URL"]), EventLogSession(log, "own")
            weather = agents.function_tool(lambda city: "Snow", name_override="weather", strict_mode=False)
            forecaster = agents.Agent("a", model=agents.OpenAIResponsesModel("gpt-5", client), tools=[weather])
            untraced = agents.RunConfig(tracing_disabled=True)
            asyncio.run(
                agents.Runner.run(forecaster, "Weather?", session=own, hooks=EventLogHooks(own), run_config=untraced)
            )
    assert (logged_totals(log), len(model.ledger)) == (totals(model.ledger), 2)
    assert rows(log, "SELECT count(*) FROM tool_calls WHERE NOT inherited") == [(1,)]
    with pytest.raises(BadInput, match="the run has cost"):
        limits.admit()


@only_openai
def test_a_run_that_ended_on_an_outage_goes_live_there_and_one_that_got_over_it_plays_it(api, server, log):
    def run(client):
        said = []
        for prompt in ("Q1", "Q2", "Q3"):
            with suppress(openai.InternalServerError):
                said.append(api.said(ask(api, client, [user(prompt)])))
        return said

    server.will(Reply(status=503), "A2", Reply(status=503), "A3")
    assert run(record(api.client(server.url), log, "s1")) == ["A2"]
    assert run(playback(api.client(server.url), log, "s1", live_from="mismatch")) == ["A2", "A3"]
    assert len(server.requests) == 4


def test_workers_side_by_side_are_carried_on_with_no_call_paid_twice(model, log):
    model.rules = {"STALL": {"fault": "stall"}}

    def say(client, prompt):
        return client.chat.completions.create(model="gpt-5", messages=[user(prompt)]).id

    with proxied(log, "r") as variables, ThreadPoolExecutor() as pool:
        slow = pool.submit(say, client_of(variables), "STALL")
        next(event for event in log.follow() if event.type == "message")
        quick = say(client_of(variables), "Quick")
        model.go_on.set()
        slow = slow.result()
    sessions = SortedSessions(log, "f", {}, SessionDetails(), is_one_run=True)
    sessions.fork_of("r")
    with serving(Recording(sessions, Player(log, "r", live_from="mismatch"))) as variables:
        resumed = [say(client_of(variables), prompt) for prompt in ("Quick", "New", "STALL")]
    assert (resumed[::2], len(model.ledger), logged_totals(log)) == ([quick, slow], 3, totals(model.ledger))
    with serving(Recording(player=Player(log, "f"))) as variables:
        assert [say(client_of(variables), prompt) for prompt in ("Quick", "New", "STALL")] == resumed


def test_a_recorded_tool_falls_back_to_the_real_one_once_its_results_are_used_up(log):
    async def weather(city, days=1):
        return f"Really {city}"

    call = ConversationMessage.assistant_with_tool_use("", "c1", "weather", '{"city": "Oslo"}')
    log.append("s1", call, ConversationMessage.tool_result("c1", "weather", "Snow"))
    tools = recorded_tools(log, "s1", fallback={"weather": weather, "time": lambda: "noon"})
    assert [asyncio.run(tools["weather"]("Oslo", 1)) for _ in range(2)] == ["Snow", "Really Oslo"]
    assert tools["time"]() == "noon"


def test_a_limit_on_cost_stops_at_a_model_with_no_price_and_is_not_retried(model, log):
    sessions = OneSession(log, "s1")
    client = copy_with(openai.OpenAI(), Recording(sessions, limits=Limits(sessions, dollars=5, calls=None)))
    client.chat.completions.create(model="home-made", messages=[user("Q")])
    with pytest.raises(BadInput, match="the cost of a call to home-made is unknown"):
        client.chat.completions.create(model="home-made", messages=[user("Q")])
    assert len(model.ledger) == 1


@pytest.mark.parametrize(
    ("recorded", "asked", "is_offered"),
    [
        ("Pay 50 to Ann", "Pay 60 to Ann", False),
        ("Use the blue one", "Use the red one", False),
        ("Today is Monday. Pay 50", "Today is Friday. Pay 60", False),
        ("Today is Monday", "Today is Friday", True),
        ("Order 7f3a9c2e is late", "Order b41d07aa is late", True),
        ("It took 12 ms", "It took 9 ms", True),
    ],
)
def test_a_mismatch_offers_an_ignore_only_for_a_time_or_an_id(log, recorded, asked, is_offered):
    log.append("s1", ConversationMessage.user_text(recorded), ConversationMessage.assistant_text("Done"))
    client = playback(openai.OpenAI(api_key="-", base_url="http://127.0.0.1"), log, "s1")
    with pytest.raises(PlaybackMismatch, match="record the run again") as caught:
        client.chat.completions.create(model="m", messages=[user(asked)])
    assert ("--ignore" in str(caught.value)) == is_offered


@pytest.mark.parametrize("text", ["calls: [", "eventlog_run: 1\ncalls: [{api: x}]", "eventlog_run: 2", ""])
def test_a_file_that_is_no_run_is_refused_by_name(tmp_path, text):
    (path := tmp_path / "run.yaml").write_text(text)
    with pytest.raises(BadInput, match=r"run\.yaml can't be read as a run"), loaded(path):
        pass


def test_any_text_survives_the_file_however_it_is_saved(model, log, tmp_path):
    text = "a \n\tb\r\n\x85\ud83d\0 é\u2028\n\n"
    request = {"model": "gpt-5", "messages": [user(text), user(" x\ny\n"), user("no"), user("2026-01-01")]}

    def send(recording):
        with serving(recording) as variables:
            return httpx2.post(f"{variables['OPENAI_BASE_URL']}/chat/completions", content=json.dumps(request)).content

    answer = send(Recording(OneSession(log, "s1")))
    write_run(log, "s1", path := tmp_path / "run.yaml")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    with loaded(path) as (from_file, session_id):
        assert send(Recording(player=Player(from_file, session_id))) == answer


@pytest.mark.parametrize(("headers", "status"), [({"x-claude-code-session-id": "c"}, 200), ({}, 400)])
def test_what_an_agent_adds_anew_in_every_run_is_ignored_for_that_agent(model, log, headers, status):
    def send(variables, milliseconds):
        body = {"model": "gpt-5", "messages": [user(f"Done. duration_ms: {milliseconds}")]}
        return httpx2.post(f"{variables['OPENAI_BASE_URL']}/chat/completions", json=body, headers=headers).status_code

    with proxied(log, "r") as variables:
        send(variables, 17)
    with serving(Recording(player=Player(log, "r"))) as variables:
        assert send(variables, 23) == status
