"""The pairing and ordering rules of each API, written from the APIs' side and with none of eventlog's code."""

import json
import re


def check(api, request):
    json.dumps(request, ensure_ascii=False, allow_nan=False).encode()  # Raises on half a character.
    {"anthropic": _check_anthropic, "openai": _check_openai}[api](request["messages"])


def _check_anthropic(messages):
    owed, seen = [], set()
    for number, message in enumerate(messages):
        assert set(message) == {"role", "content"}
        assert message["role"] == ("user", "assistant")[number % 2], "roles alternate, from the user"
        blocks = message["content"]
        kinds = [block["type"] for block in blocks]
        assert blocks
        assert sorted(block.get("tool_use_id", "") for block in blocks[: len(owed)]) == sorted(owed), "results lead"
        assert kinds.count("tool_result") == len(owed), "no orphan"
        assert kinds[-1] not in ("thinking", "redacted_thinking")
        if message["role"] == "user":
            assert not {"tool_use", "thinking"} & set(kinds)
        for block in blocks:
            _check_anthropic_block(block)
        owed = [block["id"] for block in blocks if block["type"] == "tool_use"]
        assert len(seen | set(owed)) == len(seen) + len(owed), "ids are unique"
        seen.update(owed)
    assert not owed
    if messages and messages[-1]["role"] == "assistant":
        assert not messages[-1]["content"][-1].get("text", "")[-1:].isspace()


def _check_anthropic_block(block):
    if block["type"] == "text":
        assert block["text"].strip()
    elif block["type"] == "thinking":
        assert block["signature"]
    elif block["type"] == "tool_use":
        assert re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]) and block["name"] and isinstance(block["input"], dict)
    elif block["type"] == "tool_result":
        assert block.get("content") or not block.get("is_error")
        for part in block["content"] if isinstance(block.get("content"), list) else ():
            assert part["type"] in ("text", "image", "document", "search_result")
            _check_anthropic_block(part)


def _check_openai(messages):
    owed = []
    for message in messages:
        content = message["content"]
        if message["role"] == "tool":
            assert message["tool_call_id"] in owed, "no orphan"
            assert isinstance(content, str)
            owed.remove(message["tool_call_id"])
            continue
        assert not owed, "results come right after their calls"
        assert message["role"] in ("system", "developer", "user", "assistant")
        assert content or message.get("tool_calls")
        assert message.get("tool_calls") != []
        for part in content if isinstance(content, list) else [{"type": "text", "text": content}] * bool(content):
            assert part["text"].strip() if part["type"] == "text" else message["role"] == "user"
            assert part["type"] in ("text", "image_url", "input_audio", "file")
        for call in message.get("tool_calls", ()):
            assert message["role"] == "assistant" and 0 < len(call["id"]) <= 40 and call["id"] not in owed
            assert re.fullmatch(r"[a-zA-Z0-9_-]+", call["function"]["name"])
            assert isinstance(call["function"]["arguments"], str)
            owed.append(call["id"])
    assert not owed
