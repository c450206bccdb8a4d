"""`eventlog run` and `eventlog proxy`, as real processes, against the mock model's ledger."""

import json
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from gzip import compress

import anthropic
import httpx2
import openai
import pytest

from eventlog import EventLog, import_transcripts, reparse, verify
from eventlog.adapters.proxy.routes import routes_for
from eventlog.model.times import now
from tests.agents.mock_model import FINAL_TEXT, totals
from tests.sdk.models import assistant, user
from tests.sdk.proxying import KEY, errors, logged_totals, proxied, say
from tests.support import live_texts, rows, texts, write

TOOLS = [{"name": "weather", "input_schema": {"type": "object"}}]
CLAUDE = {"x-claude-code-session-id": "c1"}

# Each argument is a conversation, with its prompts between commas. It swallows every error.
PROGRAM = """
import json, os, sys, urllib.request
for conversation in sys.argv[1:]:
    messages = []
    for prompt in conversation.split(","):
        messages.append({"role": "user", "content": prompt})
        body = json.dumps({"model": "gpt-5", "messages": messages, "metadata": {"pid": os.getpid()}}).encode()
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
        try:
            answer = json.load(urllib.request.urlopen(request))
        except OSError as error:
            sys.exit(print(error))
        messages.append(answer["choices"][0]["message"])
        print(answer["id"])
"""


@pytest.fixture
def proxy(model, log):
    with proxied(log) as variables:
        yield variables


@pytest.fixture
def claude(proxy):
    return anthropic.Anthropic(base_url=proxy["ANTHROPIC_BASE_URL"], api_key=KEY, max_retries=0)


@pytest.fixture
def run(cli, model):
    return lambda *options, asks, code=0: cli("run", *options, "--", sys.executable, "-c", PROGRAM, *asks, code=code)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_run_is_recorded_and_plays_back_with_no_model_and_no_key(run, model, log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    identity = ["-c", "user.name=-", "-c", "user.email=-"]
    subprocess.run(["git", "init", "-qb", "trunk"], check=True)
    subprocess.run(["git", *identity, "commit", "-qm", "-", "--allow-empty"], check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()

    recorded = run("--session", "r", "--tag", "team=a=b", asks=["Q1,Q2", "Other"])
    assert recorded.stderr == "eventlog: recorded r: 3 calls, 3,426 tokens, $0.0018, in 2 sessions\n"
    assert logged_totals(log) == totals(model.ledger)
    assert live_texts(log, "r") == ["Q1", FINAL_TEXT, "Q2", FINAL_TEXT]
    assert rows(log, "SELECT key, value FROM tags WHERE session_id = 'r'") == [("commit", commit), ("team", "a=b")]
    details = next(log.read(session="r")).payload
    assert (details.project, details.branch) == (str(tmp_path), "trunk")

    monkeypatch.delenv("OPENAI_API_KEY")
    position, seen = log.position, len(model.seen)
    played = run("--play", "r", asks=["Q1,Q2", "Other"])
    assert (played.stdout, played.stderr) == (recorded.stdout, "eventlog: played 3 of 3 steps from r\n")
    assert (log.position, len(model.seen)) == (position, seen)


def test_a_mismatch_that_the_program_swallows_fails_the_run_and_its_suggestion_passes(run, model):
    run("--session", "r", asks=["Today is 2026-12-01"])
    shown = run("--play", "r", asks=["Today is 2026-12-02"], code=1).stderr
    assert "-user: Today is 2026-12-01\n+user: Today is 2026-12-02\n" in shown
    assert shown.endswith("This would pass with: --ignore 'Today is [\\w./-]+'\n")
    run("--play", "r", "--ignore", r"Today is [\w./-]+", asks=["Today is 2027-01-31"])
    assert "1 step was left unused" in run("--play", "r", asks=[], code=1).stderr
    assert len(model.ledger) == 1


@pytest.mark.parametrize(("live_from", "third"), [("3", "Q3"), ("mismatch", "New")])
def test_going_live_records_a_fork_that_pays_for_its_own_calls_and_plays_in_turn(
    run, cli, model, log, live_from, third
):
    first = run("--session", "r", asks=["Other", "Q2,Q3"]).stdout.split()
    second = run("--play", "r", "--live-from", live_from, "--session", "f", asks=["Other", f"Q2,{third}"]).stdout
    assert (second.split()[:2], len(model.ledger)) == (first[:2], 4)
    assert logged_totals(log) == totals(model.ledger)
    assert log.token_totals(session="f.2").output_tokens == model.ledger[-1]["output_tokens"]
    assert {each.session_id: each.forked_from for each in log.sessions()} == {
        "r": None,
        "r.2": None,
        "f": "r",
        "f.2": "r.2",
    }
    assert run("--play", "f", asks=["Other", f"Q2,{third}"]).stdout == second


def test_replay_shows_the_steps_that_live_from_takes(run, cli):
    run("--session", "r", asks=["Q1,Q2"])
    assert [line.split(" · ")[0] for line in cli("replay", "r").stdout.splitlines() if "step" in line] == [
        "assistant  step 1",
        "assistant  step 2",
    ]
    assert "from 1 to 3" in run("--play", "r", "--live-from", 4, asks=[], code=1).stderr
    assert "go with --play" in run("--live-from", 1, asks=[], code=2).stderr


def test_the_exit_code_and_the_standard_streams_pass_through(cli, model):
    done = cli("run", "--", "sh", "-c", "cat; echo oops >&2; exit 7", stdin="hello", code=7)
    assert (done.stdout, done.stderr.startswith("oops\neventlog: saw no model call")) == ("hello", True)
    assert "can't run no-such-program" in cli("run", "no-such-program", code=127).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_program(model, db_path, number):
    command = [sys.executable, "-m", "eventlog", "--db", db_path, "run", "--", "sh", "-c", "echo up; exec sleep 60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(30) == 128 + number


def test_each_variable_is_forwarded_to_where_it_pointed_or_else_to_its_provider():
    def target(environment, prefix, path):
        return str(next(each for each in routes_for(environment) if each.prefix == prefix).url_for(path, b"a=1"))

    assert target({}, "anthropic", "/v1/messages") == "https://api.anthropic.com/v1/messages?a=1"
    assert target({}, "anthropic", "/messages") == "https://api.anthropic.com/v1/messages?a=1"
    assert target({}, "openai", "/responses") == "https://api.openai.com/v1/responses?a=1"
    assert target({}, "gemini", "/v1beta/models") == "https://generativelanguage.googleapis.com/v1beta/models?a=1"
    own = {"OPENAI_API_BASE": "http://127.0.0.1:9/x/?v=2"}
    assert target(own, "openai_api_base", "//other/y") == "http://127.0.0.1:9/x//other/y?v=2&a=1"


def test_a_request_and_its_response_pass_unchanged_and_no_credential_is_stored(proxy, model, log):
    content = compress(b'{"contents":  [{"parts": [{"text": "Hi"}]}]}')
    headers = {"x-goog-api-key": "header-secret", "content-encoding": "gzip", "x-mine": "1"}
    path = "/v1beta/models/gemini-3:generateContent?key=query-secret"
    response = httpx2.post(proxy["GOOGLE_GEMINI_BASE_URL"] + path, content=content, headers=headers)
    ((_, seen_path, seen_headers),) = model.seen
    assert (seen_path, seen_headers["Content-Length"]) == (path, str(len(content)))
    assert seen_headers.items() >= headers.items()
    assert response.headers["request-id"] == f"req_{response.json()['responseId']}"
    assert texts(log.session(log.sessions()[0].session_id).messages) == ["Hi", FINAL_TEXT]
    assert b"-secret" not in b"".join(each.read_bytes() for each in log.path.parent.iterdir())


def test_other_endpoints_pass_but_a_model_call_that_cannot_be_read_does_not(proxy, model, log):
    client = openai.OpenAI(base_url=proxy["OPENAI_BASE_URL"])
    assert client.models.list().data == []
    with pytest.raises(openai.BadRequestError, match="not a JSON object"):
        client.post("/chat/completions", body=["Hi"], cast_to=object)
    assert (len(model.seen), log.position) == (1, 0)


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/openai/models", {"host": "example.test"}, 403),
        ("/openai/models", {"origin": "http://example.test"}, 403),
        ("/openai/models", {"sec-fetch-site": "cross-site"}, 403),
        ("/openai/%2e%2e/models", {}, 404),
        ("/elsewhere/models", {}, 404),
    ],
)
def test_requests_from_browsers_and_to_other_places_are_refused(proxy, model, path, headers, status):
    address = proxy["OPENAI_BASE_URL"].removesuffix("/openai")
    assert (httpx2.get(address + path, headers=headers).status_code, model.seen) == (status, [])


@pytest.mark.parametrize("raises", [True, False])
def test_a_log_that_cannot_be_written_fails_the_call_unless_the_user_chose_a_warning(model, log, caplog, raises):
    log.db.execute("CREATE TRIGGER full BEFORE INSERT ON events BEGIN SELECT raise(ABORT, 'disk full'); END")
    with proxied(log, raises=raises) as variables:
        response = httpx2.post(f"{variables['OPENAI_BASE_URL']}/responses", json={"model": "m", "input": "Hi"})
    assert (response.status_code, len(model.ledger)) == ((500, 0) if raises else (200, 1))
    assert "disk full" in caplog.text


def test_chunks_arrive_while_the_upstream_stalls_and_a_client_that_hangs_up_leaves_its_part(claude, log):
    with say(claude, user("STALL"), stream=True) as stream:
        assert next(event for event in stream if event.type == "content_block_delta").delta.text == "That i"
    eventually(lambda: errors(log))
    assert [error.kind for error in errors(log)] == ["abandoned"]
    assert live_texts(log, log.sessions()[0].session_id) == ["STALL", "That i"]


def test_a_client_that_gives_up_on_a_stalled_upstream_leaves_an_error(claude, log):
    with pytest.raises(anthropic.APITimeoutError):
        say(claude, user("STALL"), timeout=0.5)
    eventually(lambda: [error.kind for error in errors(log)] == ["abandoned"])


def test_an_upstream_that_fails_fails_the_client_and_a_retry_stays_in_its_session(claude, log):
    with pytest.raises(anthropic.APIStatusError, match="told to fail"):
        say(claude.with_options(max_retries=1), user("FAIL"))
    assert len(log.sessions()) == 1
    with pytest.raises(anthropic.APIStatusError, match="502"):
        say(claude, user("DROP"))
    with pytest.raises((anthropic.APIConnectionError, httpx2.RemoteProtocolError)):
        list(say(claude, user("DROP"), stream=True))
    assert [error.status or error.kind for error in errors(log)] == [529, 529, *["RemoteProtocolError"] * 2]


def test_fifty_streams_at_once_each_keep_their_own_conversation(claude, model, log):
    everyone_is_streaming = threading.Barrier(50, action=model.go_on.set)

    def converse(number):
        with say(claude, prompt := user(f"STALL {number}"), stream=True) as stream:
            next(stream)
            everyone_is_streaming.wait(60)
            list(stream)
        say(claude, prompt, assistant(FINAL_TEXT), user(f"More {number}"))

    with ThreadPoolExecutor(50) as pool:
        list(pool.map(converse, range(50)))
    assert logged_totals(log) == totals(model.ledger)
    conversations = sorted(texts(log.session(each.session_id).messages) for each in log.sessions())
    assert conversations == sorted([f"STALL {n}", FINAL_TEXT, f"More {n}", FINAL_TEXT] for n in range(50))


def test_killing_the_proxy_loses_no_request_and_no_answer_that_was_delivered(model, db_path):
    command = [sys.executable, "-m", "eventlog", "--db", db_path, "proxy", "--port", "0", "--session", "p"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        client = anthropic.Anthropic(base_url=process.stdout.readline().strip().partition("=")[2], api_key=KEY)
        try:
            say(client, user("Q1"))
            stream = say(client, user("Q1"), assistant(FINAL_TEXT), user("STALL"), stream=True)
            next(stream)  # A stream that is let go hangs up, and the proxy may then write its part before it dies.
        finally:
            process.kill()
    with EventLog(db_path) as log:
        assert live_texts(log, "p") == ["Q1", FINAL_TEXT, "STALL"]
        assert verify(log).ok


def test_a_call_in_between_takes_over_no_session_and_trimmed_history_stays_in_its_own(claude, log):
    say(claude, user("Q1"))
    say(claude, user("Give it a title"))
    say(claude, user("Q1"), assistant(FINAL_TEXT), user("Q2"))
    say(claude, user("Q2"), assistant(FINAL_TEXT), user("Q3"))
    main, title = (each.session_id for each in log.sessions())
    assert (title, live_texts(log, main)) == (f"{main}.2", ["Q2", FINAL_TEXT, "Q3", FINAL_TEXT])


def test_an_agents_headers_name_its_sessions_subagents_and_side_calls(claude, log):
    say(claude, user("Give it a title"), extra_headers=CLAUDE)
    say(claude, user("Fix it"), tools=TOOLS, extra_headers=CLAUDE)
    say(claude, user("Look"), tools=TOOLS, extra_headers=CLAUDE | {"x-claude-code-agent-id": "a1"})
    say(claude, user("Help"), extra_headers={"session-id": "t1", "thread-id": "t2"})
    assert {each.session_id: (each.parent_session_id, each.agent, each.title) for each in log.sessions()} == {
        "c1": (None, "claude-code", "Fix it"),
        "side-calls@c1": ("c1", "claude-code", "Give it a title"),
        "agent-a1@c1": ("c1", "claude-code", "Look"),
        "t1": ("c1", "codex", None),
        "t2": ("t1", "codex", "Help"),
    }


def line(number, role, message, **rest):
    parent = f"u{number - 1}" if number > 1 else None
    named = {"type": role, "sessionId": "c1", "uuid": f"u{number}", "parentUuid": parent, "timestamp": now()}
    return named | {"message": message} | rest


@pytest.mark.parametrize("imports_after", [(3,), (0, 3), (0, 1, 2, 3)], ids=["at the end", "first", "as it goes"])
def test_a_run_that_is_recorded_and_imported_counts_once_in_one_session(claude, model, log, tmp_path, imports_after):
    lines, sent = [], [user([{"type": "text", "text": "<reminder>-</reminder>"}, {"type": "text", "text": "Go"}])]

    def note(role, message, **rest):
        lines.append(line(len(lines) + 1, role, message, **rest))
        if len(lines) - 1 in imports_after:
            import_transcripts(log, write(tmp_path / "c1.jsonl", *lines))

    note("user", user("Go"))
    call = say(claude, *sent, tools=TOOLS, extra_headers=CLAUDE)
    note("assistant", call.to_dict(), requestId=call._request_id)
    note("user", result := user([{"type": "tool_result", "tool_use_id": call.content[0].id, "content": "Snow"}]))
    answer = say(claude, *sent, assistant(call.content), result, tools=TOOLS, extra_headers=CLAUDE)
    note("assistant", answer.to_dict(), requestId=answer._request_id)

    assert reparse(log).withdrawn == 0
    assert logged_totals(log) == totals(model.ledger)
    assert [(each.session_id, each.status) for each in log.sessions()] == [("c1", "completed")]
    assert [(each.name, each.output) for each in log.tool_calls()] == [("weather", "Snow")]
    assert rows(log, "SELECT count(*) FROM turns") == [(1,)]
    assert [message.role for _, message in log.session("c1").live] == ["user", "assistant", "tool", "assistant"]


def test_a_recorded_compaction_adds_no_turn_and_no_result_with_no_call(claude, log, cli):
    def text(*texts):
        return [{"type": "text", "text": each} for each in texts]

    def ask(*messages):
        return assistant(say(claude, *messages, tools=TOOLS, extra_headers=CLAUDE).content)

    prompt = user(text("<system-reminder>On trunk</system-reminder>\n", "Go"))
    call = ask(prompt)
    [(call_id,)] = rows(log, "SELECT tool_use_id FROM tool_calls")
    result = {"type": "tool_result", "tool_use_id": call_id, "content": "Snow"}
    answer = ask(prompt, call, user([result]))
    ask(prompt, call, user([result, *text("Summarise")]))
    ask(user("This session is being continued from a previous conversation."), answer, user("Go on"))
    assert rows(log, "SELECT prompt FROM turns ORDER BY position") == [("Go",), ("Go on",)]
    assert cli("replay", "c1").stdout.count("Snow") == 1


def test_a_call_that_a_transcript_knows_by_its_request_id_counts_once_in_a_named_run(model, log, tmp_path):
    with proxied(log, "named") as proxy:
        client = anthropic.Anthropic(base_url=proxy["ANTHROPIC_BASE_URL"], api_key=KEY)
        answer = say(client, user("Summarise"), tools=TOOLS, extra_headers=CLAUDE)
    call = {"type": "model_call", "came": {"requestId": answer._request_id, "usage": answer.usage.to_dict()}}
    record = line(1, "attachment", None, attachment=call)
    import_transcripts(log, write(tmp_path / "c1/subagents/model-calls/calls.jsonl.record", record))
    assert reparse(log).withdrawn == 0
    assert logged_totals(log) == totals(model.ledger)
    assert rows(log, "SELECT count(*) FROM events WHERE type = 'usage'") == [(1,)]


def test_an_answer_that_was_imported_while_it_streamed_counts_once_and_in_full(claude, model, log, tmp_path):
    with say(claude, user("STALL"), tools=TOOLS, stream=True, extra_headers=CLAUDE) as stream:
        start, block = next(stream).message.to_dict(), next(stream).content_block.to_dict()
        early = line(1, "assistant", start | {"content": [block]}, requestId=stream.response.headers["request-id"])
        import_transcripts(log, write(tmp_path / "c1.jsonl", early))
        model.go_on.set()
        list(stream)
    assert logged_totals(log) == totals(model.ledger)
    assert rows(log, "SELECT count(*) FROM tool_calls WHERE NOT inherited") == [(1,)]


def test_a_transcript_whose_requests_named_no_session_adopts_the_recording(proxy, model, log, tmp_path):
    address = f"{proxy['GOOGLE_GEMINI_BASE_URL']}/v1beta/models/gemini-3:generateContent"
    usage = httpx2.post(address, json={"contents": [{"parts": [{"text": "Hi"}]}]}).json()["usageMetadata"]
    names = {"input": "promptTokenCount", "output": "candidatesTokenCount", "cached": "cachedContentTokenCount"}
    answer = {"id": "2", "type": "gemini", "content": FINAL_TEXT, "tokens": {k: usage[v] for k, v in names.items()}}
    messages = [each | {"timestamp": now()} for each in ({"id": "1", "type": "user", "content": "Hi"}, answer)]
    chat = {"sessionId": "g1", "projectHash": "p", "startTime": now(), "messages": messages}
    import_transcripts(log, write(tmp_path / "session-g1.json", json.dumps(chat).encode()))
    assert logged_totals(log) == totals(model.ledger)
    assert [each.session_id for each in log.sessions() if not each.parent_session_id] == ["g1"]


def test_a_tag_is_set_replaced_and_removed(cli, run, log):
    run("--session", "r", asks=["Q1"])
    cli("tag", "r", "team=a", "gone=soon")
    cli("tag", "r", "team=b", "gone=")
    assert rows(log, "SELECT key, value FROM tags WHERE key != 'commit'") == [("team", "b")]
    assert "team=billing" in cli("tag", "r", "team", code=2).stderr
