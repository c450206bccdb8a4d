import json

import attrs
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from eventlog import BadInput
from eventlog.model.jsontext import from_data, to_data
from eventlog.model.masking import Masker, blank_data, blank_record
from eventlog.model.payloads import EVENT_TYPES, MASK
from tests.support import message

AWKWARD = st.text('Zq"\\/\n\t\0é😀<&', min_size=4, max_size=12)


@settings(derandomize=True, database=None, deadline=None)
@given(AWKWARD, st.lists(st.booleans(), min_size=1, max_size=4))
def test_a_secret_is_masked_at_every_depth_and_the_json_survives(secret, levels):
    assume(set(secret) & set("Zqé😀<&"))
    text = f"before {secret} after"
    for ensure_ascii in levels:
        text = json.dumps({"inner": text}, ensure_ascii=ensure_ascii)
    masked = Masker([secret]).record(text.encode())
    for _ in levels:
        masked = json.loads(masked)["inner"]
    assert masked == f"before {MASK} after"


@pytest.mark.parametrize("spelling", [r"a/b<é", r"a\/b\u003c\u00e9", r"\u0061\u002Fb\u003C\u00E9", r"a\\/b\\u003cé"])
def test_only_the_secret_changes_in_a_record(spelling):
    record = '\ufeff\n{ "n": 1.50,  "text" : "\\u00fc %s\\/" }\r\n'
    assert Masker(["a/b<é"]).record((record % spelling).encode()) == (record % MASK).encode()


@pytest.mark.parametrize(
    ("secret", "record", "masked"),
    [
        ("hunter2", b'\xff{"cut": "hunter2', b'\xff{"cut": "[REDACTED]'),
        ("482913", b'{"pin": 482913}', b'{"pin": "[REDACTED]"}'),
        ("hunter2", b'{"/hunter2": 1}', b'{"/[REDACTED]": 1}'),
        ("content", b'{"content": "content"}', b'{"content": "[REDACTED]"}'),
        ('{"k":"v"}', b'{"input":{"k":"v"}}', b'{"input":"[REDACTED]"}'),
        ('k":"v', b'{"type":"user","k":"v"}\n', b'{"type":"user","k":"[REDACTED]"}\n'),
        ("nabc", rb'{"a":"\nabc nabc"}', rb'{"a":"\nabc [REDACTED]"}'),
        ("one\r\ntwo", rb'["one\ntwo", "one\r\ntwo"]', b'["[REDACTED]", "[REDACTED]"]'),
    ],
)
def test_awkward_records(secret, record, masked):
    assert Masker([secret]).record(record) == masked


def test_the_longer_of_two_secrets_is_masked_whole():
    assert Masker(["abcd", "abcdefgh"]).text("abcdefgh abcd") == f"{MASK} {MASK}"


def test_the_exact_form_is_masked_too():
    masked = Masker(["hunter2"]).data(to_data(message("user", "\0 hunter2 \ud83d")))
    assert "hunter2" not in masked
    assert from_data(masked) == message("user", f"\0 {MASK} \ud83d")
    assert from_data(blank_data(masked)) == message("user", MASK)


def test_of_all_the_fields_that_events_have_only_these_are_content():
    """A new field that a fold depends on must be named in masking.py, or a redaction would change totals."""
    masked = {
        f"{event_type}.{field.name}"
        for payload_class, event_type in EVENT_TYPES.items()
        for field in attrs.fields(payload_class)
        if "str" in str(field.type) and "dict" not in str(field.type) and MASK in blank_data(to_data({field.name: "x"}))
    }
    assert masked == {"action.target", "title.text", "error.text", "compaction.summary", "spill.text", "damaged.cause"}


def test_a_blank_record_keeps_structure_and_usage_but_nothing_that_a_tool_was_given():
    call = {"type": "tool_use", "id": "t1", "name": "Bash"}
    body = {"id": "m1", "usage": {"input_tokens": 3}}
    record = {"uuid": "u1", "message": body | {"content": [call | {"input": {"id": "x", "pin": 1}}]}, "/a/b": 1}
    blank = {"uuid": "u1", "message": body | {"content": [call | {"input": {}}]}}
    assert json.loads(blank_record(json.dumps(record).encode())) == blank
    assert blank_record(b"\n not json\r\n") == b"\n [REDACTED]\r\n"
    assert blank_record(b'{"id": "x"}', is_plain=True) == b"[REDACTED]"


@pytest.mark.parametrize("value", ["two words", "https://me:hunter2@example.com", "QUJD" * 100])
def test_content_under_a_key_like_those_of_structure_is_blanked(value):
    assert json.loads(blank_record(json.dumps({"source": value}).encode())) == {"source": MASK}


@pytest.mark.parametrize("secrets", [[], [""], ["abc"], ["REDACT"]])
def test_a_text_that_would_mask_everything_is_refused(secrets):
    with pytest.raises(BadInput):
        Masker(secrets)
