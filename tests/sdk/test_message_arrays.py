import json

import pytest

from eventlog import TokenUsage, import_transcripts, to_request
from eventlog.formats.message_arrays import AnthropicMessages, OpenAiMessages
from tests.sdk.models import assistant, user
from tests.support import live_texts, rows, texts, write

CITATION = {"type": "char_location", "cited_text": "x", "document_index": 0}
ANTHROPIC = [
    user([{"type": "text", "text": "Go"}, {"type": "image", "source": {"type": "url", "url": "cat.png"}}]),
    assistant(
        [
            {"type": "thinking", "thinking": "Hmm", "signature": "c2ln"},
            {"type": "redacted_thinking", "data": "eA=="},
            {"type": "tool_use", "id": "c1", "name": "ls", "input": {"path": "é"}},
        ]
    ),
    user([{"type": "tool_result", "tool_use_id": "c1", "content": "denied", "is_error": True}]),
    assistant([{"type": "text", "text": "No luck", "citations": [CITATION]}]),
]
CALL = {"id": "c1", "type": "function", "function": {"name": "ls", "arguments": '{"path": "é"}'}}
OPENAI = [
    {"role": "developer", "content": "Be brief."},
    user([{"type": "text", "text": "Go"}, {"type": "image_url", "image_url": {"url": "cat.png", "detail": "low"}}]),
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "denied"},
    assistant("No luck") | {"name": "helper"},
]


@pytest.fixture
def imported(log, tmp_path):
    def imported(document, encoding="utf-8", newline="\n"):
        text = json.dumps(document, indent=1, ensure_ascii=False).replace("\n", newline)
        return import_transcripts(log, write(tmp_path / "chat.json", text.encode(encoding)))

    return imported


@pytest.mark.parametrize(
    ("api", "messages", "status"), [("anthropic", ANTHROPIC, "error"), ("openai", OPENAI, "unknown")]
)
@pytest.mark.parametrize("saved", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}])
def test_an_array_is_imported_and_resumes_as_it_was(log, imported, api, messages, status, saved):
    assert imported(messages, **saved).messages == len(messages)
    assert [(call.name, call.output, call.status) for call in log.tool_calls()] == [("ls", "denied", status)]
    assert rows(log, "SELECT data ->> 'format' FROM events WHERE type = 'source'") == [(api,)]
    body, repairs = to_request(log.session("chat"), api)
    assert (body["messages"], repairs) == (messages, {})
    assert imported(messages, **saved).events == 0


@pytest.mark.parametrize(
    ("api", "request_body"),
    [
        ("anthropic", {"model": "m", "max_tokens": 5, "system": "Be brief.", "messages": ANTHROPIC}),
        ("openai", {"model": "m", "temperature": 0.5, "messages": OPENAI}),
        ("openai", {"model": "gpt-x", "messages": [user("Hi")]}),
    ],
)
def test_a_whole_request_keeps_its_settings(log, imported, api, request_body):
    imported(request_body)
    assert to_request(log.session("chat"), api).body == request_body


def test_a_response_kept_in_the_history_gives_its_usage(log, imported):
    imported([user("Hi"), assistant("Hello") | {"id": "msg_1", "usage": {"input_tokens": 3, "output_tokens": 4}}])
    assert log.session("chat").messages[1].usage == TokenUsage(3, 4)


def test_an_array_that_grew_adds_only_its_new_messages(log, imported):
    imported([user("Q1"), assistant("A1")])
    imported([user("Q1"), assistant("A1"), user("Q2")])
    assert texts(log.session("chat").messages) == live_texts(log, "chat") == ["Q1", "A1", "Q2"]


def test_a_damaged_message_does_not_cost_the_others(log, imported):
    summary = imported([user("Q1"), 7, user(5), {"role": "wizard", "content": "x"}, assistant("A1")])
    assert (summary.damaged, live_texts(log, "chat")) == (3, ["Q1", "A1"])


@pytest.mark.parametrize(
    "document",
    [
        {"sessionId": "g", "messages": [{"id": "1", "type": "user", "content": "Hi"}]},
        {"version": 1, "messages": [{"role": "user", "blocks": []}]},
        {"schema_version": "ATIF-v1.5", "steps": [{"source": "user", "message": "Hi"}]},
        {"messages": []},
        {"messages": ["Hi", None]},
    ],
)
def test_other_documents_are_left_alone(document):
    assert not AnthropicMessages.recognises(document) and not OpenAiMessages.recognises(document)
