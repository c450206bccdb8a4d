"""What makes two events, or two source records, the same."""

import json
from typing import Any, NamedTuple, Self

from eventlog.model.jsontext import from_data
from eventlog.model.messages import COUNTERS
from eventlog.model.payloads import MASK

_OUTCOME = ("is_error", "denied", "exit_code")
_IDS = ("message_id", "response_id", "response_key")


class Fingerprint(NamedTuple):
    shape: str  # Only what erasing leaves alone.
    said: str
    is_unique: bool  # It has an id or a time, so an equal one is the same one wherever it stands.
    is_counted: bool  # An edited copy would add its tokens or tool calls a second time.

    @classmethod
    def of(cls, session_id: str, event_type: str, data: str, occurred_at: str | None) -> Self:
        form = from_data(data)
        blocks = [(block["type"], block.get("id"), block.get("tool_use_id")) for block in form.get("blocks", ())]
        usage = "usage" in form and [form["usage"].get(name) for name in COUNTERS]
        shape = [session_id, event_type, occurred_at, blocks, usage, *map(form.get, ("role", *_IDS))]
        is_unique = occurred_at is not None or any(key in form for key in _IDS)
        is_counted = ("usage" in form and not is_unique) or any(any(ids) for _, *ids in blocks)
        return cls(json.dumps(shape), said_in(form), is_unique, is_counted)


def said_in(form: dict[str, Any]) -> str:
    """What an event says. A message's other fields change between copies, and with better parsers."""
    blocks = [{key: value for key, value in block.items() if key not in _OUTCOME} for block in form.get("blocks", ())]
    rest = {key: value for key, value in form.items() if key not in ("model", "inherited", "pruned")}
    return json.dumps(blocks or rest, sort_keys=True)


def fits(masked: str, text: str) -> bool:
    """Whether the two are equal wherever the first has no mask."""
    first, *pieces = masked.split(MASK)
    end = len(first) if text.startswith(first) else -1
    for piece in pieces[:-1]:
        if end < 0 or (start := text.find(piece, end)) < 0:
            return False
        end = start + len(piece)
    return end >= 0 and text[end:].endswith(pieces[-1]) if pieces else masked == text
