"""What is left of an event and of a source record once they are pruned."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from eventlog.model.jsontext import from_data, to_data
from eventlog.model.masking import STUB, blank_data, blank_record
from eventlog.model.payloads import MASK
from projections.actions import without_hash


class Stub(NamedTuple):
    """It stands in for a pruned source record, so that import knows the record again. It has none of its text."""

    digest: str  # Of the record with all of its content masked.
    length: int | None  # None if the record had masks, since its original has another length.
    record_id: str | None  # Only for records that are known by their ids, such as the rows of a database.
    ends_line: bool

    @classmethod
    def of(cls, raw: bytes, record_id: str | None = None) -> Self:
        length = None if MASK.encode() in raw else len(raw)
        return cls.read(raw) or cls(_digest(raw), length, record_id, raw.endswith(b"\n"))

    @classmethod
    def read(cls, record: bytes | None) -> Self | None:
        """None unless the record is a stub."""
        if not (found := STUB.fullmatch(record or b"")):
            return None
        try:
            record_id = json.loads(b'"%s"' % found[3]) or None
        except ValueError:
            return None
        return cls(found[1].decode(), int(found[2]) if found[2] else None, record_id, bool(found[4]))

    def __bytes__(self) -> bytes:
        record_id = json.dumps(self.record_id or "")[1:-1].replace("\x7f", "\\u007f")
        return f"\0{self.digest} {self.length or ''} {record_id}".encode() + b"\n" * self.ends_line

    def fits(self, record: bytes) -> bool:
        """Whether a record, or the stub of one, could be the one that was pruned."""
        other = self.of(record)
        # The first bytes of a line that is one longer have the right length too, but lack the line end.
        is_as_long = (self.length, self.ends_line) == (other.length, other.ends_line)
        return self.digest == other.digest and (is_as_long or not (self.length and other.length))


def _digest(raw: bytes) -> str:
    return hashlib.sha256(blank_record(raw).strip()).hexdigest()[:8]


def prune_data(event_type: str, data: str, actions: Sequence[Sequence[Any]] = (), *, keep_project: bool = True) -> str:
    """An event's `data` without content. A message keeps a list of its `actions`, which only its text could tell."""
    original, form = from_data(data), from_data(blank_data(data))
    if event_type == "message":
        form.setdefault("pruned", [list(each) for each in actions])
        form.pop("native", None)
        if (call := original.get("native", {}).get("call")) and isinstance(call, dict) and call.get("proxy"):
            form["native"] = {"call": {"proxy": True}}  # Import must still know that the proxy recorded it.
        for block in form["blocks"]:
            for each in (block, *block.get("attachments", ())):
                each.update({"value": {}} if "value" in each else {})
    elif event_type == "request":
        form["settings"] = {}
    elif event_type == "error":
        form.pop("native", None)
    elif event_type == "action" and "action_id" in form:
        form["action_id"] = without_hash(form["action_id"])
    elif event_type == "session":
        form |= {name: MASK for name in ("branch", "project")[: 1 if keep_project else 2] if form.get(name)}
    elif event_type == "source" and not keep_project:  # Agents name their folders after the project.
        folder, _, name = form["path"].rpartition("/")
        form["path"] = f"{MASK}/{name}" if folder else name
    return data if form == original else to_data(form)


def is_pruned(data: str) -> bool:
    """Whether this is the `data` of a pruned message."""
    return '"pruned":' in data and "pruned" in from_data(data)
