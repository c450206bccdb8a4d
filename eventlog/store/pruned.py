"""Which sessions were pruned, and what is left of an event and of a source record once they are."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, cast

from eventlog.model.event import Event
from eventlog.model.jsontext import from_data, to_data
from eventlog.model.masking import STUB, blank_data, blank_record
from eventlog.model.payloads import MASK, PRUNES_STREAM, Prune
from eventlog.store.store import EVENT_COLUMNS, Store
from projections.actions import without_hash
from projections.copies.proxied import call_flags


class Pruned(NamedTuple):
    at: str
    prune: Prune

    def in_words(self) -> str:
        return f"pruned on {self.at[:10]}" + (f" ({self.prune.reason})" if self.prune.reason else "")


def prune_prefix(session_id: str) -> str:
    """How the ids of a session's prune events begin, so that the index of ids finds them."""
    return f"prune:{session_id[:400]}:"


def last_prune(store: Store, session_id: str) -> Pruned | None:
    sql = f"""
        SELECT {EVENT_COLUMNS} FROM events WHERE event_id > ?1 AND event_id < ?1 || 'g'
        AND +session_id = '{PRUNES_STREAM}' AND type = 'prune' ORDER BY +position DESC
    """
    events = map(Event._make, store.fetch(sql, (prune_prefix(session_id),)))
    found = (Pruned(event.recorded_at, cast(Prune, event.payload)) for event in events)
    return next((pruned for pruned in found if pruned.prune.session_id == session_id), None)


class Stub(NamedTuple):
    """It stands in for a pruned source record, so that import knows the record again. It has none of its text."""

    digest: str  # Of the record with all of its content masked.
    length: int | None  # None if the record had masks, since its original has another length.
    ends_line: bool

    @classmethod
    def of(cls, raw: bytes) -> Self:
        length = None if MASK.encode() in raw else len(raw)
        return cls.read(raw) or cls(_digest(raw), length, raw.endswith(b"\n"))

    @classmethod
    def read(cls, record: bytes | None) -> Self | None:
        """None unless the record is a stub."""
        found = STUB.fullmatch(record or b"")
        return cls(found[1].decode(), int(found[2]) if found[2] else None, bool(found[4])) if found else None

    def __bytes__(self) -> bytes:
        return f"\0{self.digest} {self.length or ''} ".encode() + b"\n" * self.ends_line

    def fits(self, record: bytes) -> bool:
        """Whether a record, or the stub of one, could be the one that was pruned."""
        other = self.of(record)
        # The first bytes of a line that is one longer have the right length too, but lack the line end.
        is_as_long = (self.length, self.ends_line) == (other.length, other.ends_line)
        # Blanking respaces a record only if it finds text there, so give some to one whose texts are all masks.
        with_text = record.replace(MASK.encode(), b"some text")
        is_alike = self.digest == other.digest or (with_text != record and self.digest == _digest(with_text))
        return is_alike and (is_as_long or not (self.length and other.length))


def _digest(raw: bytes) -> str:
    return hashlib.sha256(blank_record(raw).strip()).hexdigest()[:8]


def prune_data(event_type: str, data: str, actions: Sequence[Sequence[Any]] = (), *, keep_project: bool = True) -> str:
    """An event's `data` without content. A message keeps a list of its `actions`, which only its text could tell."""
    original, form = from_data(data), from_data(blank_data(data))
    if event_type == "message":
        form.setdefault("pruned", [list(each) for each in actions])
        form.pop("native", None)
        if (flags := call_flags(original)) is not None:  # By these its copies are known.
            form["native"] = {"call": {name: True for name, is_set in flags.items() if is_set is True}}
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
