"""Model calls to start the fuzzer from, and what must hold of any call, however odd.

A call is JSON lines: the request, and then the response or each event of its stream.
"""

import json
from contextlib import suppress

import httpx2

from eventlog import BadInput, to_request
from eventlog.apis.registry import APIS
from eventlog.recording.playing import played_response
from eventlog.recording.recording import Recording
from eventlog.recording.replies import StreamReader, read_response
from eventlog.recording.sessions import OneSession
from eventlog.replay.asked import RequestReader
from eventlog.replay.player import Player
from tests.fuzz.oracle import check_log, check_stored
from tests.support import jsonl

_PATHS = {
    "openai-responses/whole": "v1/responses",
    "openai-responses/stream": "v1/responses",
    "openai-responses/cut-stream": "v1/responses",
    "openai-responses/compact": "v1/responses/compact",
    "gemini/whole": "models/gemini-x:generateContent",
    "gemini/stream": "models/gemini-x:streamGenerateContent?alt=sse",
    "gemini/array": "models/gemini-x:streamGenerateContent",
}

_IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AA=="}
_ITEMS = [
    {"type": "reasoning", "id": "rs", "summary": [{"type": "summary_text", "text": "hm"}], "encrypted_content": "eA"},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
    {"type": "function_call", "call_id": "c", "name": "ls", "arguments": "{}"},
    {"type": "shell_call", "call_id": "d", "action": {"commands": ["ls"]}},
]
_ASK = {"model": "m", "input": "go"}
_ASK_AGAIN = {
    "model": "m",
    "instructions": "rules",
    "tools": [{"type": "function", "name": "ls", "parameters": {"type": "object"}}, {"type": "web_search"}],
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "go"}, _IMAGE]},
        *_ITEMS[:3],
        {"type": "function_call_output", "call_id": "c", "output": [{"type": "input_text", "text": "a.py"}, _IMAGE]},
    ],
}
_USAGE = {"input_tokens": 9, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 4}}
_RESPONSE = {"id": "r", "model": "m", "status": "completed", "service_tier": "flex", "output": _ITEMS, "usage": _USAGE}
_CREATED = {"type": "response.created", "response": {"id": "r", "status": "in_progress", "output": []}}
_DELTAS = [
    {"type": "response.output_item.added", "output_index": 0, "item": _ITEMS[1] | {"content": []}},
    {"type": "response.output_text.delta", "output_index": 0, "content_index": 0, "delta": "Look"},
    {"type": "response.output_item.done", "output_index": 0, "item": _ITEMS[1]},
    {"type": "response.output_item.added", "output_index": 1, "item": _ITEMS[2] | {"arguments": ""}},
    {"type": "response.function_call_arguments.delta", "output_index": 1, "delta": "{"},
]
_COMPACTED = {"object": "response.compaction", "output": [_ASK_AGAIN["input"][0], {"type": "compaction", "id": "cp"}]}

_PARTS = [
    {"text": "hm", "thought": True},
    {"text": "Looking.", "thoughtSignature": "eA"},
    {"functionCall": {"name": "ls", "args": {"path": "."}}},
]
_GO = {"role": "user", "parts": [{"text": "go"}]}
_CONTENTS = {
    "system_instruction": {"parts": [{"text": "rules"}]},
    "tools": [{"functionDeclarations": [{"name": "ls", "parameters": {"type": "OBJECT"}}]}, {"googleSearch": {}}],
    "contents": [
        {"role": "user", "parts": [{"text": "go"}, {"inline_data": {"mimeType": "image/png", "data": "AA=="}}]},
        {"role": "model", "parts": _PARTS[:2]},
        {"role": "model", "parts": _PARTS[2:]},
        {"role": "user", "parts": [{"functionResponse": {"name": "ls", "response": {"output": "a.py"}}}]},
    ],
}
_ENDING = {
    "candidates": [{"index": 0, "content": {"role": "model", "parts": _PARTS}, "finishReason": "STOP"}],
    "modelVersion": "gemini-x",
    "responseId": "r",
    "usageMetadata": {
        "promptTokenCount": 9,
        "candidatesTokenCount": 2,
        "totalTokenCount": 11,
        "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 3}],
    },
}
_CHUNKS = [{"candidates": [{"content": {"parts": [{"text": "h", "thought": True}]}}]}, _ENDING]

CALLS = {
    "openai-responses/whole": jsonl(_ASK_AGAIN, _RESPONSE),
    "openai-responses/stream": jsonl(
        _ASK | {"stream": True}, _CREATED, {"type": "response.completed", "response": _RESPONSE}
    ),
    "openai-responses/cut-stream": jsonl(
        _ASK | {"stream": True}, _CREATED, *_DELTAS, {"type": "error", "code": "overloaded", "message": "Busy"}
    ),
    "openai-responses/compact": jsonl(_ASK | {"previous_response_id": "r"}, _COMPACTED),
    "gemini/whole": jsonl(_CONTENTS, _ENDING),
    "gemini/stream": jsonl({"contents": [_GO]}, *_CHUNKS),
    "gemini/array": jsonl({"contents": [_GO]}, _CHUNKS),
}


def check_call(name, raw):
    """A request is read or refused. Any reply is kept, as an answer or an error, and plays back as the same."""
    api, (request, lines) = APIS[name.partition("/")[0]], _parts(name, raw)
    try:
        asked = RequestReader().read(api, str(request.url), request.content)
    except BadInput:
        return
    settings = asked.settings.settings
    reply = _reply(api, settings, _response(settings, lines))
    assert any(reply)
    for payload in filter(None, reply):
        check_stored(payload)
    if _is_plain_text(reply.error):
        return
    with suppress(httpx2.RequestError):  # That is how a stream that could not be read plays back.
        played = _reply(api, settings, played_response(api, reply, settings))
        assert (played.error is None) == (reply.error is None)
        if reply.error is None:
            assert (played.answer.blocks, played.answer.usage) == (reply.answer.blocks, reply.answer.usage)


def check_recording(log, name, raw):
    """The call is refused, or else it is recorded, found again by playback, and resumed in every API."""
    request, lines = _parts(name, raw)
    try:
        exchange = Recording(OneSession(log, "s1")).begin(request)
        settings = next(event.payload.settings for event in log.read() if event.type == "request")
        exchange.end_with(_response(settings, lines))
    except BadInput:
        return
    player = Player(log, "s1")
    with suppress(httpx2.RequestError):
        Recording(player=player).begin(request)
    player.finish()
    for api in APIS:
        with suppress(BadInput):
            json.dumps(to_request(log.session("s1"), api).body)
    log.catch_up()
    check_log(log)


def _is_plain_text(error):
    """Such a body is played back as it is, and no API's code has a part in that."""
    return error is not None and isinstance(error.native.get("body"), str)


def _parts(name, raw):
    body, *lines = raw.splitlines() or [b""]
    return httpx2.Request("POST", f"http://127.0.0.1/{_PATHS[name]}", content=body), lines


def _response(settings, lines):
    is_streamed = settings.get("stream")
    return httpx2.Response(200, content=b"".join(b"data: %s\n\n" % line if is_streamed else line for line in lines))


def _reply(api, settings, response):
    if not settings.get("stream"):
        return read_response(api, response.status_code, response.read())
    stream = StreamReader(api)
    stream.feed(response.read())
    return stream.reply()
