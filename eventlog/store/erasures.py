"""What a log has erased, and whether something that arrives is that very thing."""

import re
from functools import cache
from typing import Any, NamedTuple

from eventlog.model.event import Event
from eventlog.model.jsontext import from_data
from eventlog.model.masking import blank_data, blank_record, is_blanked_from, is_stub, whole_texts
from eventlog.model.payloads import MASK, REDACTIONS_STREAM
from eventlog.model.sameness import fits, said_in
from eventlog.store.private import Changes, Original, Trace
from eventlog.store.pruned import Stub, is_pruned, prune_data
from eventlog.store.rows import StoredEvent
from eventlog.store.store import Store
from projections.copies.proxied import WRITTEN_AFTER_MAX_S, shifted
from projections.origins import origin_of

ANY = ""  # Every session that has a trace has one of this text.
_ID_OR_TIME = re.compile(rb'"(?:uuid|message_id|response_id|timestamp)"\s*:\s*"?[\w-]')
_UNIQUE_ID_LENGTH_MIN = 16  # A shorter id may be only a counter, which other sessions use too.


class Erasure(NamedTuple):
    is_withheld: bool  # This log was given the event without content, and would take the content.
    original: Original | None  # None if the private file does not know it.


class Erasures:
    """It is right for as long as the log gains no redaction."""

    def __init__(self, store: Store) -> None:
        self._store, self.private = store, store.private
        self._first = store.at_version(REDACTIONS_STREAM, 1)
        self._lists_masks = cache(self._source_lists_masks)

    def __bool__(self) -> bool:
        return self._first is not None

    def of(self, event: Event, record: bytes | None = None) -> Erasure | None:
        """None unless the event, or the source record that it carries, was erased."""
        found = self._listing(event, record)
        return found and Erasure(found[0], self.private.original(found[1]))

    def _listing(self, event: Event, record: bytes | None) -> tuple[bool, bytes] | None:
        if self._first is None:
            return None
        sql = "SELECT is_withheld, commitment FROM erased_events JOIN events USING (position) WHERE position = ?"
        for is_withheld, commitment in self._store.fetch(sql, (event.position,)):
            return is_withheld, commitment
        is_masked = MASK in event.data or MASK.encode() in (record or b"") or is_stub(record)
        if is_masked and event.position > self._first.event.position and (origin := origin_of(event.event_id)):
            return None if self._lists_masks(origin.source_event_id) else (False, b"")
        return None

    def _source_lists_masks(self, source_event_id: str) -> bool:
        """Release 0.2 masked transcripts on their way in, and no redaction says where."""
        source = self._store.find(source_event_id)
        return not source or source.event.form.get("masked") is False

    def digest_said(self, erasure: Erasure | None, said: str) -> int:
        """The digest of what an event said before its erasure, as far as the private file knows that."""
        return erasure.original.said if erasure and erasure.original else self.private.digest(said)

    def digest_record(self, erasure: Erasure | None, record: bytes) -> int:
        """The same for a source record."""
        return erasure.original.record if erasure and erasure.original else self.private.record_digest(record)

    def was(self, erasure: Erasure, record: bytes, raw: bytes) -> bool | None:
        """Whether `raw` is what the owner erased from a record. None if it may be, and nothing can tell."""
        if erasure.original:
            return erasure.original.record == self.private.record_digest(raw)
        if erasure.is_withheld or not record_fits(record, raw):
            return False
        return (
            True
            if _ID_OR_TIME.search(record if not is_stub(record) else raw) or blank_record(record) != record
            else None
        )

    def must_blank(self, event: Event, text: str) -> bool:
        """Whether a text that says an event again has what the owner erased from it, and the gate can't find that."""
        erasure = self.of(event)
        if erasure is None or erasure.is_withheld or MASK not in event.data:
            return False
        return blank_data(event.data) == event.data or not any(self.private.texts_in(text))

    def remember(self, changes: Changes, stored: StoredEvent, data: str, record: bytes | None) -> None:
        """Take note of an event that is about to be erased, and of what will be left of it."""
        event, old_record = stored.event, stored.record
        form = from_data(event.data)
        if not self._listing(event, old_record):
            changes.add_original(stored.commitment, said_in(form), old_record)
        until = None if origin_of(event.event_id) else shifted(event.occurred_at, WRITTEN_AFTER_MAX_S)
        trace = Trace(is_stub(record) or is_pruned(data), until)
        if data == blank_data(data) != event.data:
            for scope in filter(None, (event.session_id, identity_in(form, event.occurred_at))):
                changes.add_traces(scope, whole_texts(form) - {MASK}, trace)
            changes.add_traces(event.session_id, [ANY, *call_ids(form)], trace)
        if old_record and record and record == blank_record(record) != old_record:
            changes.add_traces(event.session_id, [ANY, old_record.strip()], trace)


def call_ids(form: dict[str, Any]) -> list[str]:
    return [block[key] for block in form.get("blocks", ()) for key in ("id", "tool_use_id") if key in block]


def identity_in(form: dict[str, Any], occurred_at: str | None) -> str | None:
    """What an event's copies in other sessions have in common with it, if anything."""
    ids = [*call_ids(form), *(form[key] for key in ("response_id", "message_id", "name", "action_id") if key in form)]
    if unique := next((each for each in ids if len(each) >= _UNIQUE_ID_LENGTH_MIN), None):
        return f"$ {unique}"
    return f"$ {ids[:1]} {occurred_at}" if occurred_at or "message_id" in form else None


def record_fits(masked: bytes, raw: bytes) -> bool:
    """Whether a source record could be what is left of another."""
    if stub := Stub.read(masked):
        return stub.fits(raw)
    if blank_record(masked) == masked or _ID_OR_TIME.search(masked):
        is_alike = masked.strip() == MASK.encode() or blank_record(raw).strip() == blank_record(masked).strip()
        if is_alike:
            return True
    if is_blanked_from(masked, raw):
        return True
    return fits(*(each.strip().decode(errors="replace").replace(f'"{MASK}"', MASK) for each in (masked, raw)))


def data_fits(event_type: str, masked: str, data: str) -> bool:
    """Whether an event's `data` could be what is left of another's."""
    said = said_in(from_data(masked))
    return any(fits(said, said_in(from_data(each))) for each in (data, blank_data(data), prune_data(event_type, data)))
