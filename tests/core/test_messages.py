import attrs
import pytest

from eventlog import (
    ContentBlock,
    ConversationMessage,
    ImageBlock,
    OpaqueBlock,
    TextBlock,
    ThinkingBlock,
    TokenUsage,
    ToolResultBlock,
    ToolUseBlock,
)
from eventlog.errors import PastLimit
from eventlog.model.jsontext import VALUES_MAX, parse_json

RESULT = {"type": "tool_result", "tool_use_id": "c1", "tool_name": "bash", "output": "a.py"}


@pytest.mark.parametrize(
    ("block", "form"),
    [
        (TextBlock("hi"), {"type": "text", "text": "hi"}),
        (ToolUseBlock("c1", "bash", "{"), {"type": "tool_use", "id": "c1", "name": "bash", "input": "{"}),
        (ToolResultBlock("c1", "bash", "a.py"), RESULT | {"is_error": False}),
        (ToolResultBlock("c1", "bash", "a.py", None), RESULT | {"is_error": None}),
        (
            ToolResultBlock("c1", "bash", "a.py", attachments=[ImageBlock("image/png", "AA==")]),
            RESULT | {"is_error": False, "attachments": [{"type": "image", "media_type": "image/png", "data": "AA=="}]},
        ),
        (ThinkingBlock("hm", "sig"), {"type": "thinking", "thinking": "hm", "signature": "sig"}),
        (OpaqueBlock("doc", {"a": [1]}), {"type": "opaque", "kind": "doc", "value": {"a": [1]}}),
    ],
)
def test_a_block_has_exactly_its_form(block, form):
    assert block.to_dict() == form
    assert block.block_type == form["type"]
    assert ContentBlock.from_dict(form) == block


def test_a_missing_is_error_is_false():
    assert ContentBlock.from_dict(RESULT).is_error is False


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({"type": "video"}, "unknown block type 'video'"),
        ({"text": "hi"}, "'type' is missing"),
        ({"type": "text"}, "'text' is missing"),
        ({"type": "text", "text": None}, "text must be str"),
        ({"type": "text", "text": 3}, "text must be str"),
        ({"type": "tool_use", "id": "c", "name": "n", "input": {}}, "input must be str"),
        (RESULT | {"is_error": "false"}, "is_error must be bool"),
        (RESULT | {"is_error": 0}, "is_error must be bool"),
        (RESULT | {"attachments": "x"}, "expected a list"),
        ("text", "expected a block"),
    ],
)
def test_a_wrong_block_is_refused_not_coerced(form, cause):
    with pytest.raises(ValueError, match=cause):
        ContentBlock.from_dict(form)


@pytest.mark.parametrize("count", [3.9, "3", True, None, -1, 2**63])
def test_a_wrong_counter_is_refused(count):
    with pytest.raises((TypeError, ValueError), match="input_tokens"):
        TokenUsage(count)
    with pytest.raises(ValueError, match="input_tokens"):
        ConversationMessage.from_dict({"role": "assistant", "blocks": [], "usage": {"input_tokens": count}})


@pytest.mark.parametrize(("role", "blocks"), [("robot", ()), ("user", "hi"), ("user", ["hi"]), ("user", None)])
def test_a_wrong_message_is_refused(role, blocks):
    with pytest.raises((TypeError, ValueError)):
        ConversationMessage(role, blocks)


def test_factories_give_the_documented_forms():
    usage = TokenUsage(1, 2, 3, 4)
    call = ConversationMessage.assistant_with_tool_use("ok", "c1", "bash", "{}", usage)
    assert call.blocks == (TextBlock("ok"), ToolUseBlock("c1", "bash", "{}"))
    assert usage.total_tokens() == 10
    assert ConversationMessage.user_text("hi").to_dict() == {"role": "user", "blocks": [{"type": "text", "text": "hi"}]}
    assert ConversationMessage.tool_result("c1", "bash", "a.py").role == "tool"
    assert ConversationMessage.assistant_text("4", TokenUsage(5)).to_dict()["usage"] == {
        "input_tokens": 5,
        "output_tokens": 0,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": 0,
    }


def test_a_message_is_frozen_and_hashable():
    message = ConversationMessage("user", [TextBlock("hi")])
    assert {message} == {ConversationMessage.user_text("hi")}
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        message.role = "system"


def test_a_record_may_not_have_millions_of_values_but_its_text_may_look_so():
    many = b"[]," * (VALUES_MAX // 2)
    assert len(parse_json(b'["%b"]' % many)[0]) == len(many)
    with pytest.raises(PastLimit, match="more values"):
        parse_json(b"[%b[]]" % many)
