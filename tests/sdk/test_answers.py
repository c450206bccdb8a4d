"""An answer's own bytes, servers that speak an API in their own way, and credentials wherever they turn up."""

import json
from urllib.parse import quote

import httpx2
import pytest
import zstandard

from eventlog import EventLog, PlaybackMismatch, TokenUsage, import_transcripts, redact, reparse, to_request, verify
from eventlog.model.payloads import SessionDetails
from eventlog.recording.http_clients import wrapped
from eventlog.recording.recording import Recording
from eventlog.recording.run_file import write_run
from eventlog.recording.sessions import SortedSessions
from eventlog.replay.player import Player
from tests.sdk.cloud import amazon_frame
from tests.sdk.models import Anthropic, Reply, user
from tests.sdk.proxying import errors
from tests.support import rows

CHAT, RESPONSES, GEMINI = "/v1/chat/completions", "/v1/responses", "/v1beta/models/gemini-3:streamGenerateContent"
ASK = {"model": "m", "messages": [user("Hi")]}
STREAMED, CONTENTS = ASK | {"stream": True}, {"contents": [{"parts": [{"text": "Hi"}]}]}
SECRET = "sk/made+up=0123456789abcdef"


@pytest.fixture
def call(log):
    """Records an exchange in the run r. A list is the chunks of a stream."""
    recording = Recording(SortedSessions(log, "r", {}, SessionDetails(), is_one_run=True))

    def call(path, request, answer, status=200, kind=None, answer_headers=(), **options):
        is_stream = isinstance(answer, list)
        headers = {"content-type": kind or ("text/event-stream" if is_stream else "application/json")}
        headers.update(answer_headers)
        chunks = answer if is_stream else [answer if isinstance(answer, bytes) else json.dumps(answer).encode()]
        server = httpx2.MockTransport(lambda _: httpx2.Response(status, headers=headers, content=iter(chunks)))
        assert post(recording, server, path, request, **options) == b"".join(chunks)
        return b"".join(chunks)

    return call


def post(recording, transport, path, request, **options):
    client = wrapped(httpx2.Client(transport=transport), recording)
    options = options if "content" in options or "files" in options else options | {"json": request}
    return client.send(client.build_request("POST", f"https://models.test{path}", **options), stream=True).read()


def played(log, path, request, **options):
    return post(Recording(player=Player(log, "r")), httpx2.MockTransport(pytest.fail), path, request, **options)


def events(*forms):
    return [b"data: %s\n\n" % json.dumps(form).encode() for form in forms]


def deltas(*pieces, **last):
    ending = {"choices": [{"delta": {}, "finish_reason": "stop"}]} | last
    return [*events(*({"choices": [{"delta": piece}]} for piece in pieces), ending), b"data: [DONE]\n\n"]


def completion(**usage):
    return {
        "choices": [{"message": {"content": "Yes"}}],
        "usage": {"prompt_tokens": 90, "completion_tokens": 5} | usage,
    }


def answers(log):
    return [event.payload for event in log.read() if event.type == "message" and event.form["role"] == "assistant"]


def stored(log):
    return b"".join(event.event.data.encode() + (event.record or b"") for event in log.store.read_stored())


def test_a_stream_plays_back_byte_for_byte_with_what_follows_its_last_event(call, log):
    sent = call(CHAT, STREAMED, [b": waiting\r\n\r\n", *deltas({"content": "é"}, odd=1.50), b"\n", b": bye\n"])
    assert played(log, CHAT, STREAMED) == sent


@pytest.mark.parametrize("query", ["?alt=sse", ""])
def test_a_gemini_error_in_mid_stream_is_an_error_and_plays_as_one(call, log, query):
    part = {"candidates": [{"content": {"parts": [{"text": "Hal"}]}}]}
    error = {"error": {"code": 503, "message": "Busy", "status": "UNAVAILABLE"}}
    answer = [*events(part), json.dumps(error, indent=1).encode()] if query else json.dumps([part, error]).encode()
    sent = call(GEMINI + query, CONTENTS, answer)
    assert [(each.kind, each.text) for each in errors(log)] == [("UNAVAILABLE", "Busy")]
    assert (answers(log)[0].text, played(log, GEMINI + query, CONTENTS)) == ("Hal", sent)


def test_redacting_an_answer_drops_its_bytes_and_the_rest_still_plays(call, log):
    call(CHAT, STREAMED, deltas({"content": "It is wal"}, {"content": "rus77"}))
    redact(log, text="walrus77")
    assert b"rus77" not in stored(log)
    assert b"It is [REDACTED]" in played(log, CHAT, STREAMED)


def test_a_merge_that_follows_a_redaction_drops_bytes_that_no_message_shows(call, log, tmp_path):
    call("/v1/embeddings", {"model": "m", "input": "Hi"}, {"data": [], "note": "walrus77"})
    with EventLog(tmp_path / "team.db") as team:
        import_transcripts(team, log.path)
        assert b"walrus77" in stored(team)
        redact(log, text="walrus77")
        assert import_transcripts(team, log.path).undecided == 1
        assert import_transcripts(team, log.path, erase=True).erased == 1
        assert (b"walrus77" in stored(team), verify(team).problems) == (False, ())


def test_a_run_file_warns_of_a_credential_and_of_erased_content(call, log, tmp_path):
    call(CHAT, ASK, completion())
    assert write_run(log, "r", tmp_path / "run.yaml") == []
    call(CHAT, {"model": "m", "messages": [user("use postgres://app:tr0ub4dor3@db/shop")]}, completion())
    [warning] = write_run(log, "r", tmp_path / "run.yaml")
    assert "1 likely credential" in warning
    redact(log, text="tr0ub4dor3")
    [warning] = write_run(log, "r", tmp_path / "run.yaml")
    assert "won't match in playback" in warning


@pytest.mark.parametrize(
    ("answer", "usage"),
    [
        (completion(total_tokens=135, completion_tokens_details={"reasoning_tokens": 40}), TokenUsage(90, 45)),
        (completion(total_tokens=95, completion_tokens_details={"reasoning_tokens": 4}), TokenUsage(90, 5)),
        (completion(total_tokens=135) | {"model": "gemini-3"}, TokenUsage(90, 45)),
        (completion(prompt_cache_hit_tokens=60), TokenUsage(30, 5, 0, 60)),
        (completion(cost=0.0031), TokenUsage(90, 5, billed_microdollars=3100)),
        (deltas({"content": "Yes"}, x_groq={"usage": completion()["usage"]}), TokenUsage(90, 5)),
    ],
)
def test_a_servers_own_way_to_count_is_read(call, log, answer, usage):
    call(CHAT, STREAMED if isinstance(answer, list) else ASK, answer)
    assert [each.usage for each in answers(log)] == [usage]


def test_reparse_mends_what_an_older_parser_misread_and_the_run_still_plays(call, log, monkeypatch):
    more = ASK | {"messages": [user("Hi"), {"role": "assistant", "content": "Yes"}, user("More")]}
    exchanges = [
        (CHAT, ASK),
        (CHAT, ASK | {"messages": [user("Other")]}),
        (CHAT, more),
        (CHAT, ASK),
        (RESPONSES, {"input": "Q"}),
    ]
    with monkeypatch.context() as older:
        older.setattr("eventlog.apis.chat_completions.api._OTHER_CACHE_READS", ["absent"])
        older.setattr("eventlog.apis.responses.api.ResponsesApi.read_response", lambda *_: {}["unforeseen"])
        sent = [call(*asked, completion(cached_tokens=60) if asked[0] == CHAT else response(1)) for asked in exchanges]
    assert (log.token_totals().cache_read_input_tokens, len(errors(log))) == (0, 1)
    assert reparse(log).sessions == 4
    counted = log.token_totals()
    assert (counted.responses, counted.input_tokens, counted.cache_read_input_tokens) == (5, 4 * 30 + 9, 4 * 60)
    assert [message.text for _, message in log.session("r").live] == ["Hi", "Yes", "More", "Yes"]
    assert (reparse(log).events, verify(log).ok) == (0, True)
    playing = Recording(player=Player(log, "r"))
    assert [post(playing, httpx2.MockTransport(pytest.fail), *asked) for asked in exchanges] == sent


def test_status_reports_a_total_that_no_reading_gives(call, cli):
    call(CHAT, ASK, completion(total_tokens=95))
    assert json.loads(cli("status", "--json").stdout)["different_totals"] == []
    call(CHAT, ASK, completion(total_tokens=120))
    (found,) = json.loads(cli("status", "--json").stdout)["different_totals"]
    assert (found["session_id"], found["total_tokens"], found["reported_tokens"]) == ("r.2", 95, 120)


def test_calls_that_share_an_index_stay_apart_and_thinking_in_parts_is_kept(call, log):
    def piece(arguments, call_id=None):
        return {
            "tool_calls": [{"index": 0, "id": call_id, "function": {"name": call_id and "ls", "arguments": arguments}}]
        }

    thinking = [{"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]} for text in "ab"]
    call(CHAT, STREAMED, deltas(*thinking, {"content": "So"}, piece("{", "c1"), piece("}"), piece("[]", "c2")))
    thought, said, *calls = answers(log)[0].blocks
    assert (thought.thinking, said.text, [(each.id, each.input) for each in calls]) == (
        "ab",
        "So",
        [("c1", "{}"), ("c2", "[]")],
    )


def test_a_compressed_request_is_read(call, log):
    content = zstandard.compress(json.dumps(ASK).encode())
    call(CHAT, None, completion(), content=content, headers={"content-encoding": "zstd"})
    assert [message.text for message in log.session("r").messages] == ["Hi", "Yes"]


def response(number, *output):
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": f"A{number}"}]}
    return {"id": f"resp_{number}", "output": [*output, said], "usage": {"input_tokens": 9, "output_tokens": 2}}


@pytest.mark.parametrize(
    "hosted",
    [
        [
            {"type": "shell_call", "call_id": "c", "action": {}, "environment": {"type": "container_reference"}},
            {"type": "shell_call_output", "call_id": "c", "output": [{"stdout": "a.py"}]},
        ],
        [{"type": "program", "call_id": "c", "code": "1"}, {"type": "program_output", "call_id": "c", "result": "1"}],
    ],
)
def test_a_hosted_tools_output_starts_no_session(call, log, hosted):
    call(RESPONSES, {"input": [user("Q1")]}, first := response(1, *hosted))
    call(RESPONSES, {"input": [user("Q1"), *first["output"], user("Q2")]}, response(2))
    assert [(each.session_id, each.message_count) for each in log.sessions()] == [("r", 4)]


def test_a_conversation_that_the_server_keeps_is_one_session_and_plays_back(call, log):
    asked = [{"input": f"Q{number}", "conversation": "conv_1"} for number in (1, 2)]
    sent = [call(RESPONSES, request, response(number)) for number, request in enumerate(asked, 1)]
    assert [message.text for _, message in log.session("r").live] == ["Q1", "A1", "Q2", "A2"]
    playing = Recording(player=Player(log, "r"))
    assert [post(playing, httpx2.MockTransport(pytest.fail), RESPONSES, request) for request in asked] == sent


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_failed_response_keeps_its_usage(call, log, is_streamed):
    failed = response(1) | {"status": "failed", "output": [], "error": {"code": "server_error", "message": "Oops"}}
    request = {"input": "Q", "stream": is_streamed}
    sent = call(RESPONSES, request, events({"type": "response.failed", "response": failed}) if is_streamed else failed)
    assert (log.token_totals().total_tokens, [error.text for error in errors(log)]) == (11, ["Oops"])
    assert played(log, RESPONSES, request) == sent


def test_claude_on_bedrock_is_a_conversation_and_plays_even_without_its_bytes(call, log):
    path = "/model/us.anthropic.claude-x-v1%3A0/invoke-with-response-stream"
    request = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": [user("Hi")]}
    forms = [json.loads(event.partition(b"data:")[2]) for event in Anthropic().events(Reply("It is walrus77"), {})]
    frames = b"".join(map(amazon_frame, forms))
    call(path, request, [frames[:50], frames[50:]], kind="application/vnd.amazon.eventstream")
    assert (answers(log)[0].usage, played(log, path, request)) == (TokenUsage(86, 7, 0, 17817), frames)
    assert "anthropic_version" not in to_request(log.session("r"), "anthropic").body
    redact(log, text="walrus77")
    again = played(log, path, request)
    assert again != frames and again.count(b":event-type") == 6


def test_any_other_call_that_names_a_model_is_kept_counted_and_played(call, log):
    request, upload = (
        {"model": "embedder", "input": ["a", "b"]},
        {"files": {"file": b"\xff\0"}, "data": {"model": "ear"}},
    )
    vectors = call("/v1/embeddings", request, {"data": [0.10], "usage": {"prompt_tokens": 8, "total_tokens": 8}})
    call("/v1/audio/transcriptions", None, b"Hello", kind="text/plain", **upload)
    count = call("/v1/messages/count_tokens", ASK, {"input_tokens": 9})
    assert rows(log, "SELECT model, input_tokens FROM responses ORDER BY position") == [("embedder", 8), ("ear", None)]
    playing, offline = Recording(player=Player(log, "r")), httpx2.MockTransport(pytest.fail)
    assert post(playing, offline, "/v1/embeddings", request) == vectors
    assert post(playing, offline, "/v1/audio/transcriptions", None, **upload) == b"Hello"
    assert post(playing, offline, "/v1/messages/count_tokens", ASK) == count
    with pytest.raises(PlaybackMismatch, match=r"\+input.1: c"):
        played(log, "/v1/embeddings", request | {"input": ["a", "c"]})


def test_a_bedrock_model_that_counts_only_in_headers_is_counted(call, log):
    counts = {"x-amzn-bedrock-input-token-count": "4"}
    call("/model/cohere.embed-v4%3A0/invoke", {"texts": ["a"]}, {"embeddings": [[0.5]]}, answer_headers=counts)
    assert reparse(log).events == 0
    assert rows(log, "SELECT model, input_tokens FROM responses") == [("cohere.embed-v4:0", 4)]


BEARER = {"authorization": f"Bearer {SECRET}"}
MCP = {"mcp_servers": [{"authorization_token": SECRET}]}


@pytest.mark.parametrize(
    ("settings", "headers", "status", "answer"),
    [
        ({"tools": [{"mcpServers": [{"transport": {"headers": {"X-Team": SECRET}}}]}]}, {}, 200, completion()),
        ({"mcp_servers": [{"url": f"https://tools.test/mcp?api_key={quote(SECRET, safe='')}"}]}, {}, 200, completion()),
        ({"extra_body": {"api_key": SECRET}}, {}, 200, completion() | {"echo": SECRET}),
        (MCP, {}, 422, {"detail": [{"input": MCP, "msg": f"{SECRET} is wrong"}]}),
        ({}, BEARER, 401, b"x" * 980 + SECRET.encode()),
        ({}, BEARER, 401, {"error": {"message": f"No access for key={quote(SECRET, safe='')}"}}),
        ({}, BEARER, 401, json.dumps({"error": SECRET}).replace("/", "\\/").encode()),
        ({"stream": True}, BEARER, 200, deltas({"content": SECRET[:20]}, {"content": SECRET[20:]})),
        ({"messages": [user(f"My key is {SECRET}")]}, BEARER, 200, completion()),
    ],
)
def test_a_credential_is_in_nothing_that_is_stored_and_the_call_still_plays(
    call, log, settings, headers, status, answer
):
    call(CHAT, ASK | settings, answer, status, headers=headers)
    assert b"made" not in stored(log)
    assert played(log, CHAT, ASK | settings, headers=headers)


def test_what_only_looks_like_a_credential_is_kept(call, log):
    tool = {"function": {"name": "log_in", "parameters": {"properties": {"password": {"type": "string"}}}}}
    request = {"model": "m", "max_tokens": 9, "tools": [tool], "messages": [user("That is not-needed")]}
    call(CHAT, request, completion(), headers={"authorization": "Bearer not-needed"})
    assert b"REDACTED" not in stored(log)
