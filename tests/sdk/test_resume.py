import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventlog import (
    BadInput,
    ConversationMessage,
    EventLog,
    ImageBlock,
    OpaqueBlock,
    TextBlock,
    ThinkingBlock,
    ToolResultBlock,
    ToolUseBlock,
    import_transcripts,
    to_request,
)
from eventlog.model.payloads import Compaction, RequestSettings, Retraction
from tests.sdk.models import WEATHER_RUN, Anthropic, OpenAi, run_agent
from tests.sdk.rules import check
from tests.support import EXAMPLE

APIS = ("anthropic", "openai")
prompt, answer = ConversationMessage.user_text, ConversationMessage.assistant_text
PICTURE = ImageBlock("image/png", "aGk=")


def line(*blocks, response="r1", **fields):
    return ConversationMessage("assistant", blocks, response_id=response, **fields)


def call(call_id, arguments="{}"):
    return ToolUseBlock(call_id, "ls", arguments)


def result(call_id, output="out"):
    return ConversationMessage.tool_result(call_id, "ls", output)


@pytest.fixture
def resume(log):
    def resume(api, *payloads, **options):
        session_id = f"s{log.position}"
        log.append(session_id, *payloads)
        body, repairs = to_request(log.session(session_id), api, **options)
        check(api, body)
        return body["messages"], repairs

    return resume


def test_the_lines_of_a_response_are_joined_and_parallel_results_follow_their_calls(resume):
    thinking = ThinkingBlock("Hmm. \n", "c2ln")
    session = [prompt("Go"), line(thinking), line(call("a")), result("a", "1"), line(call("b")), result("b", "2")]
    assert resume("anthropic", *session) == (
        [
            {"role": "user", "content": [{"type": "text", "text": "Go"}]},
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hmm. \n", "signature": "c2ln"},
                    *({"type": "tool_use", "id": each, "name": "ls", "input": {}} for each in "ab"),
                ],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": i, "content": o} for i, o in ("a1", "b2")],
            },
        ],
        {},
    )
    calls = [{"id": each, "type": "function", "function": {"name": "ls", "arguments": "{}"}} for each in "ab"]
    assert resume("openai", *session) == (
        [
            {"role": "user", "content": "Go"},
            {"role": "assistant", "content": None, "tool_calls": calls},
            *({"role": "tool", "tool_call_id": i, "content": o} for i, o in ("a1", "b2")),
        ],
        {"left out thinking, which the API doesn't take": 1},
    )


def test_only_the_live_branch_from_the_last_compaction_is_sent(log):
    log.append("s1", prompt("old"), Compaction(summary="So far"), answer("Right"))
    log.append("s1", prompt("oops"), event_id="oops")
    log.append("s1", Retraction("rewind", ("oops",)), prompt("new"))
    messages = to_request(log.session("s1"), "openai").body["messages"]
    assert [message["content"] for message in messages] == ["So far", "Right", "new"]
    assert len(log.session("s1").messages) == 4


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("session", "repair"),
    [
        ([line(call("a"))], "supplied an error result for an unanswered call"),
        ([result("a")], "left out a result with no call"),
        ([line(call("a")), prompt("wait"), result("a")], "moved a result up to its call"),
        ([answer(" \n")], "left out an empty text block"),
        ([line()], "left out an empty message"),
        ([answer("cut \ud83d")], "replaced half a character in a text"),
        ([line(call("a.b")), result("a.b")], "renamed a call whose id or name the API would refuse"),
        ([line(OpaqueBlock("reasoning", {"type": "reasoning"}))], "left out a block of the kind 'reasoning'"),
        ([line(TextBlock("No response requested."), injected=True)], "left out a notice that no model wrote"),
    ],
)
def test_each_repair_is_reported(resume, api, session, repair):
    assert resume(api, prompt("Go"), *session)[1] == {repair: 1}


def test_an_unanswered_call_gets_an_error_and_a_result_logged_early_is_kept(resume):
    messages, _ = resume("anthropic", prompt("Go"), result("b", "early"), line(call("a"), call("b")), prompt("Stop"))
    assert [(block.get("tool_use_id"), block.get("is_error")) for block in messages[2]["content"]] == [
        ("b", None),
        ("a", True),
        (None, None),
    ]


def test_a_reused_id_keeps_each_result_with_its_own_call(resume):
    session = [prompt("Go"), line(call("a")), prompt("Again"), line(call("a"), response="r2"), result("a", "second")]
    messages, _ = resume("openai", *session)
    assert [message["content"][:6] for message in messages if message["role"] == "tool"] == ["Error:", "second"]


def test_an_image_in_a_result_stays_in_view(resume):
    shown = ConversationMessage("tool", (ToolResultBlock("a", "ls", "", attachments=(PICTURE,)),))
    session = [prompt("Go"), line(call("a"), call("b")), shown, result("b")]
    assert resume("anthropic", *session)[0][2]["content"][0]["content"][0]["source"]["data"] == "aGk="
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}
    assert resume("openai", *session)[0][-1] == {"role": "user", "content": [image]}


def test_a_limit_keeps_the_system_prompt_and_leaves_no_orphan(resume):
    system = ConversationMessage("system", (TextBlock("Rules"),))
    session = [system, prompt("Go"), line(call("a"), call("b")), result("a"), result("b"), answer("Done"), prompt("Ta")]
    messages, repairs = resume("openai", *session, limit=3)
    assert [message["content"] for message in messages] == ["Rules", "Done", "Ta"]
    assert repairs == {"trimmed an old message": 4}
    messages, repairs = resume("anthropic", *session, limit=3)
    assert [message["content"][0]["text"][:4] for message in messages] == ["[The", "Done", "Ta"]
    assert repairs == {"trimmed an old message": 3, "supplied an opening user message": 1}


def test_wrong_arguments_are_refused(log):
    with pytest.raises(BadInput, match="one of anthropic, openai, openai-responses, gemini"):
        to_request(log.session("s1"), "bedrock")
    with pytest.raises(BadInput, match="1 or more"):
        to_request(log.session("s1"), "openai", limit=0)


def test_a_recorded_session_resumes_with_its_settings_in_either_api(api, server, client, log):
    server.will(*WEATHER_RUN)
    run_agent(api, client, streamed=True)
    body, _ = to_request(log.session("s1"), api.name)
    check(api.name, body)
    assert body == api.settings | {"messages": body["messages"]}
    api.endpoint(client).create(**body)
    assert server.requests[-1] == body

    other = OpenAi() if api.name == "anthropic" else Anthropic()
    body, _ = to_request(log.session("s1"), other.name, model="theirs")
    check(other.name, body)
    assert (body["model"], body["tools"]) == ("theirs", other.settings["tools"])
    if other.name == "openai":
        assert body["messages"][0] == {"role": "system", "content": "Be brief."}


words = st.sampled_from(["", " ", "hi", "end \n", "half \ud83d", "nul \0"])
ids = st.sampled_from(["a", "b", "a_2", "", "x.y", "z" * 50])
media = st.sampled_from([PICTURE, ImageBlock(), OpaqueBlock("tool_reference", {"type": "tool_reference"})])
blocks = st.one_of(
    media,
    st.builds(TextBlock, words),
    st.builds(ThinkingBlock, words, st.sampled_from([None, "c2ln"])),
    st.builds(ToolUseBlock, ids, words, st.sampled_from(["{}", "", "[1]", '{"a', '{"a":"\\ud83d"}', '{"a":NaN}'])),
    st.builds(ToolResultBlock, ids, words, words, st.booleans(), attachments=st.lists(media, max_size=1)),
)
messages = st.builds(
    ConversationMessage,
    st.sampled_from(["user", "assistant", "assistant", "tool", "system"]),
    st.lists(blocks, max_size=4),
    response_id=st.sampled_from([None, "r1", "r2"]),
    injected=st.booleans(),
)


def test_any_session_gives_a_request_that_keeps_the_rules(resume, request):
    @settings(max_examples=3000 if request.config.getoption("--long") else 100, deadline=None, database=None)
    @given(st.lists(messages, min_size=1, max_size=10), st.none() | st.integers(1, 6))
    def holds(session, limit):
        for api in APIS:
            sent, _ = resume(api, *session, limit=limit)
            assert limit is None or sum(message["role"] != "system" for message in sent) <= limit

    holds()


@pytest.mark.long
def test_every_sample_session_keeps_the_rules_and_all_its_calls_and_thinking(samples, tmp_path):
    with EventLog(tmp_path / "samples.db", synchronous="NORMAL") as log:
        import_transcripts(log, samples / "claude-code")
        sessions = [log.session(summary.session_id) for summary in log.sessions()]
    assert sessions
    for session in sessions:
        for api in APIS:
            for limit in (None, 1, 6):
                check(api, to_request(session, api, limit=limit).body)
        body, repairs = to_request(session, "anthropic")
        sent = [block for message in body["messages"] for block in message["content"]]
        live = [block for _, message in session.live for block in message.blocks]
        assert [b["id"] for b in sent if b["type"] == "tool_use"] == [b.id for b in live if type(b) is ToolUseBlock]
        thinking = [block.to_dict() for block in live if type(block) is ThinkingBlock]
        kept = [block for block in sent if block["type"] == "thinking"]
        assert all(block in thinking for block in kept)
        assert len(thinking) - len(kept) == repairs.get("left out thinking that no answer followed", 0)


@pytest.mark.parametrize("api", APIS)
def test_the_command_prints_the_request_and_reports_repairs_apart(cli, log, api):
    log.append("s1", prompt("Go \x1b[2J"), line(call("a"), model="claude-x"))
    done = cli("replay", "s", "--as", api)
    assert json.loads(done.stdout) == to_request(log.session("s1"), api).body
    assert "\x1b" not in done.stdout
    assert done.stderr.startswith("supplied an error result for an unanswered call\n")
    assert ("--model" in done.stderr) == (api == "openai")


def test_the_command_takes_a_limit_and_a_model_only_with_an_api(cli, log):
    import_transcripts(log, EXAMPLE)
    session_id = log.sessions()[0].session_id
    body = json.loads(cli("replay", session_id, "--as", "openai", "--limit", 1, "--model", "m").stdout)
    assert (body["model"], len(body["messages"])) == ("m", 1)
    assert "go with --as" in cli("replay", session_id, "--limit", 1, code=2).stderr
    assert "not both" in cli("replay", session_id, "--as", "openai", "--json", code=2).stderr


@pytest.mark.parametrize("source", APIS)
def test_a_system_prompt_of_your_own_replaces_the_sessions_in_either_form(log, source):
    old = RequestSettings("anthropic", {"system": "Old."})
    log.append("s1", old if source == "anthropic" else ConversationMessage("system", (TextBlock("Old."),)), prompt("Q"))
    assert to_request(log.session("s1"), "anthropic", system="New.").body["system"] == "New."
    assert "system" not in to_request(log.session("s1"), "anthropic", system=None).body
    messages = [{"role": "system", "content": "New."}, {"role": "user", "content": "Q"}]
    assert to_request(log.session("s1"), "openai", system="New.").body == {"messages": messages}


def test_the_mask_of_a_credential_is_not_sent_in_its_place(log):
    masked = {"api_key": "[REDACTED]", "mcp_servers": [{"name": "files", "authorization_token": "[REDACTED]"}]}
    log.append("s1", RequestSettings("anthropic", masked), prompt("Q"))
    body, repairs = to_request(log.session("s1"), "anthropic")
    assert ("api_key" in body, body["mcp_servers"]) == (False, [{"name": "files"}])
    assert repairs == {"left out a credential, which is never stored": 2}
