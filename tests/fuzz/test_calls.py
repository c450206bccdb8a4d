"""The fuzzer's checks of model calls, on inputs that need no fuzzer, and what it has found."""

import json
from itertools import islice

import pytest

from eventlog import ConversationMessage, EventLog, ImageBlock, to_request
from eventlog.apis.registry import APIS
from eventlog.model.payloads import RequestSettings
from eventlog.recording.playing import whole_response
from tests.fuzz.calls import CALLS, check_call, check_recording
from tests.fuzz.mutations import with_each_value_replaced
from tests.support import jsonl

# Primes, so that they don't keep step with the list of odd values.
QUICK_STEP = 31
RECORD_ONE_IN = 31

RESPONSES, GEMINI = APIS["openai-responses"], APIS["gemini"]


@pytest.mark.parametrize("name", CALLS)
def test_no_odd_value_stops_a_recording_or_its_playback(tmp_path, request, name):
    step = 1 if request.config.getoption("--long") else QUICK_STEP
    changed = islice(with_each_value_replaced(CALLS[name], "lines"), 0, None, step)
    for number, raw in enumerate([CALLS[name], *changed]):
        check_call(name, raw)
        if number % RECORD_ONE_IN == 0:
            with EventLog(tmp_path / f"{number}.db", synchronous="NORMAL") as log:
                check_recording(log, name, raw)


@pytest.mark.parametrize("part", [{"type": "output_audio", "data": "AA=="}, {"type": "output_text", "text": None}, {}])
def test_a_part_that_is_no_text_is_streamed_whole(part):
    response = {"output": [{"type": "message", "role": "assistant", "content": [part]}]}
    events = list(RESPONSES.write_stream(response, {}, is_whole=True))[2:-2]
    assert [(event["type"], event["part"]) for event in events] == [
        ("response.content_part.added", part),
        ("response.content_part.done", part),
    ]


@pytest.mark.parametrize(
    "item", [{"type": []}, {"type": "reasoning", "summary": "hm"}, {"type": "message", "content": 1}]
)
def test_an_item_of_an_odd_shape_is_streamed_as_it_came(item):
    events = list(RESPONSES.write_stream({"output": [item]}, {}, is_whole=True))
    assert [event["item"] for event in events[1:-1]] == [item, item]


@pytest.mark.parametrize("kind", ["a\n\nb", "\ud83d"])
def test_a_type_that_fits_on_no_line_does_not_name_its_event(kind):
    assert RESPONSES.write_event({"type": kind}) == f"data: {json.dumps({'type': kind})}\n\n".encode()


@pytest.mark.parametrize(
    ("api", "settings", "system"),
    [
        ("openai-responses", {"instructions": 7}, None),
        ("anthropic", {"system": [None, {"type": "text"}, {"type": "text", "text": "rules"}]}, "rules"),
        ("gemini", {"systemInstruction": [{"parts": {"text": "rules"}}]}, "rules"),
        ("gemini", {"systemInstruction": {"parts": [7]}, "tools": [{"functionDeclarations": [[]]}]}, None),
    ],
)
def test_what_is_sound_in_odd_settings_carries_over_to_another_api(log, api, settings, system):
    log.append("s1", RequestSettings(api, settings), ConversationMessage.user_text("go"))
    messages = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": "go"}]
    assert to_request(log.session("s1"), "openai").body == {"messages": messages}


def test_a_response_with_nothing_but_its_output_plays_back_whole():
    output = [{"type": "web_search_call", "id": "ws"}]
    assert RESPONSES.write_response(RESPONSES.read_response({"output": output}), {})["output"] == output


def test_an_image_is_one_in_either_spelling():
    part = {"inline_data": {"mime_type": "image/png", "data": "AA=="}}
    assert GEMINI.read_message({"parts": [part]}).blocks == (ImageBlock("image/png", "AA=="),)


@pytest.mark.parametrize("number", ["NaN", "-Infinity", "1e999"])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_number_that_json_cannot_hold_costs_neither_the_answer_nor_its_usage(log, number, is_streamed):
    chunk = {"candidates": [{"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP", "avgLogprobs": "?"}]}
    chunk["usageMetadata"] = {"promptTokenCount": 9, "candidatesTokenCount": 2}
    raw = jsonl({"contents": [{"parts": [{"text": "go"}]}]}, chunk).replace(b'"?"', number.encode())
    check_recording(log, "gemini/stream" if is_streamed else "gemini/whole", raw)
    assert (log.session("s1").messages[-1].text, log.token_totals().total_tokens) == ("Hi", 11)


def test_a_body_of_half_an_emoji_plays_back():
    assert whole_response(500, "\ud83d").text == "?"


def test_a_number_in_place_of_the_tools_is_left_out_for_another_api(log):
    log.append("s1", RequestSettings("gemini", {"tools": 7}), ConversationMessage.user_text("go"))
    assert "tools" not in to_request(log.session("s1"), "openai").body
