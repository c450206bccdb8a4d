"""JSON text, within the limits that the log promises to handle."""

import json
import math
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Any

from eventlog.errors import BadInput, PastLimit

RECORD_BYTES_MAX = 64 * 2**20
NESTING_MAX = 200
VALUES_MAX = 5_000_000  # Each takes far more memory than its few bytes of JSON. Brackets and commas stand for them.
# For processes that are ours alone: reading JSON makes many objects and few cycles.
OBJECTS_BETWEEN_COLLECTIONS = 50_000

# SQLite's JSON functions cut text at a NUL, and return undecodable bytes for half an emoji.
_UNREADABLE = re.compile("[\0\ud800-\udfff]")
_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":"))
_DECODER = json.JSONDecoder(strict=False)  # Some writers leave control characters unescaped.
_FINITE_DECODER = json.JSONDecoder(
    strict=False, parse_constant=str, parse_float=lambda text: float(text) if math.isfinite(float(text)) else text
)
_TOO_DEEP = f"nested deeper than the limit of {NESTING_MAX} levels"


def dump_json(value: Any) -> str:
    """One line of compact JSON."""
    try:
        return _ENCODER.encode(value)
    except RecursionError:
        raise PastLimit(_TOO_DEEP) from None
    except (TypeError, ValueError) as error:
        raise BadInput(f"not JSON data: {error}") from None


def parse_json(raw: bytes, *, finite: bool = False) -> Any:
    """The value in some bytes from outside. Raises BadInput, which names the cause.

    The log can't hold NaN or an infinity as a number. With `finite`, they are read as text.
    """
    if len(raw) > RECORD_BYTES_MAX:
        raise PastLimit(f"larger than the limit of {RECORD_BYTES_MAX >> 20} MiB")
    if len(raw) > VALUES_MAX and _marks(raw) > VALUES_MAX and _marks(_STRINGS.sub(b"", raw)) > VALUES_MAX:
        raise PastLimit(f"more values than the limit of {VALUES_MAX:,}")
    try:
        value = (_FINITE_DECODER if finite else _DECODER).decode(raw.removeprefix(BOM_UTF8).decode(errors="replace"))
    except RecursionError:
        raise PastLimit(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        inner_line = error.doc[: error.pos].strip().count("\n")
        where = f"line {error.lineno}, column {error.colno}" if inner_line else f"column {error.colno}"
        raise BadInput(f"not valid JSON: {error.msg.removesuffix(' at')} at {where}") from None
    except ValueError:
        raise BadInput("not valid JSON: a number is too long") from None
    if _brackets(raw) > NESTING_MAX:
        check_nesting(value)
    return value


def _marks(raw: bytes) -> int:
    return raw.count(b",") + _brackets(raw)


def _brackets(raw: bytes) -> int:
    return len(raw) - len(raw.replace(b"{", b"").replace(b"[", b""))  # Several times faster than `count`.


def check_nesting(value: Any) -> None:
    level = [value] if isinstance(value, (dict, list)) else []
    for _ in range(NESTING_MAX):
        if not level:
            return
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
    if level:
        raise PastLimit(_TOO_DEEP)


def readable(text: str) -> str:
    """The text with U+FFFD for what SQL can't read."""
    return _UNREADABLE.sub("\ufffd", text)


def map_strings(change: Callable[[str], str], value: Any) -> Any:
    """A JSON value with every string changed, keys included."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {map_strings(change, key): map_strings(change, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [map_strings(change, item) for item in value]
    return value


def to_data(form: dict[str, Any]) -> str:
    """The `data` column for an event's form: readable by SQL, with the exact form beside it if that differs."""
    data = dump_json(form)
    raw = data.encode(errors="backslashreplace")  # Half an emoji becomes an escape.
    if _brackets(raw) > NESTING_MAX:
        check_nesting(form)
    if b"\\u0000" in raw or (not data.isascii() and b"\\ud" in raw):
        shown = map_strings(readable, form)
        if dump_json(shown) != data:
            return dump_json(shown | {"exact": json.dumps(form, separators=(",", ":"))})
    return data


def from_data(data: str) -> dict[str, Any]:
    """The exact form that a `data` column holds."""
    form: dict[str, Any] = _DECODER.raw_decode(data)[0]
    return json.loads(form["exact"]) if "exact" in form else form
