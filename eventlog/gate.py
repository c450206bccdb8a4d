"""The gate that every event passes inside its write transaction, so that what was erased stays erased.

It masks the remembered texts, blanks the copies of erased events, and refuses the sessions of excluded projects.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby
from typing import Any

import attrs

from eventlog.built_in import read_call
from eventlog.errors import Excluded
from eventlog.model.event import Event
from eventlog.model.jsontext import from_data
from eventlog.model.masking import (
    Masker,
    blank_data,
    blank_except,
    mask_texts,
    strings_in,
    structural_values,
    whole_texts,
)
from eventlog.model.payloads import EXCLUSIONS_STREAM, PRUNES_STREAM, RESERVED_PREFIX
from eventlog.store.erasures import ANY, Erasures, identity_in
from eventlog.store.exclusions import Exclusions
from eventlog.store.hashing import SALT_BYTES, commit
from eventlog.store.private import Trace
from eventlog.store.pruned import Stub, is_pruned, last_prune, prune_data
from eventlog.store.records import pack, unpack
from eventlog.store.rows import SealedEvent, StoredEvent, redaction_events
from eventlog.store.store import Store
from projections.copies.proxied import WRITTEN_AFTER_MAX_S, shifted
from projections.erased import ON_ARRIVAL
from projections.origins import origin_of

_HAS_EXCLUDED_OR_PRUNED = " UNION ALL ".join(
    f"SELECT 1 FROM events WHERE session_id = '{name}' AND version = 1" for name in (EXCLUSIONS_STREAM, PRUNES_STREAM)
)


def admit(store: Store, events: Sequence[SealedEvent]) -> list[SealedEvent]:
    """The events as they may be stored, followed by the redactions that list those that are masked."""
    if store.private.exists or store.fetch(_HAS_EXCLUDED_OR_PRUNED):
        events = Gate(store).masked(events)
    by_reason = defaultdict(list)
    for event in events:
        if event.masked_because:
            record = event.packed_record and unpack(event.packed_record, event.data)
            by_reason[event.masked_because].append((event.event_id, commit(event.salt, event.data, record)))
    admitted = list(events)
    for reason, targets in by_reason.items():
        admitted += redaction_events(targets, reason)
    return admitted


@attrs.define
class _Arrival:
    """An event at the gate, with what is left of its content so far."""

    sealed: SealedEvent
    data: str
    record: bytes | None
    raw: bytes | None  # The record as it came.
    trace: Trace | None = None  # Set if it is a copy of an erased event.


class Gate:
    """For one write."""

    def __init__(self, store: Store) -> None:
        self._store, self._private, self._exclusions = store, store.private, Exclusions(store)
        self._details: dict[str, dict[str, Any]] = defaultdict(dict)  # What the write says of each session.
        self._traced, self._pruned_until = cache(self._find_traced), cache(self._find_pruned_until)
        self._is_excluded = cache(self._find_exclusion)

    def masked(self, events: Sequence[SealedEvent]) -> list[SealedEvent]:
        for event in events:
            if event.type in ("session", "source"):
                self._details[event.session_id] |= from_data(event.data)
        arrivals = [self._arrival(event) for event in events]
        records = [list(group) for _, group in groupby(arrivals, _record_of)]
        said = (arrival.data for arrival in arrivals if arrival.sealed.type == "message")
        shown = cache(lambda: set().union(*map(strings_in, said)))
        for record in records:
            self._mask_record(record, shown)
        if not any(map(_is_changed, arrivals)):
            return list(events)
        erasures = Erasures(self._store)
        with self._private.changing() as changes:
            for arrival in filter(_is_changed, arrivals):
                erasures.remember(changes, _as_stored(arrival.sealed), arrival.data, arrival.record)
        return [_resealed(arrival) if _is_changed(arrival) else arrival.sealed for arrival in arrivals]

    def as_stored(self, event: SealedEvent) -> str:
        """The `data` that the log would keep of an event."""
        return self._arrival(event).data

    def _arrival(self, event: SealedEvent) -> _Arrival:
        record = event.packed_record and unpack(event.packed_record, event.data)
        arrival = _Arrival(event, event.data, record, record)
        if event.session_id.startswith(RESERVED_PREFIX):
            return arrival
        is_imported = origin_of(event.event_id) is not None
        if found := {
            *self._private.texts_in(event.data),
            *self._private.texts_in((record or b"").decode(errors="replace")),
        }:
            self._mask_copy(arrival, is_imported)  # Its original may have been erased before these texts were.
            keep = [event.session_id, *structural_values(event.data)]
            arrival.data, arrival.record = Masker(found, keep).content(event.type, arrival.data, record)
        if event.type != "tag" and self._is_excluded(event.session_id):
            if not (is_imported and event.type == "title"):  # One file names the threads of every project.
                raise Excluded
            self._erase(arrival, Trace(is_pruned=True, until=None))
        elif is_imported and event.occurred_at and event.occurred_at <= self._pruned_until(event.session_id):
            self._erase(arrival, Trace(is_pruned=True, until=None))
        elif self._private.exists:
            self._mask_copy(arrival, is_imported)
        return arrival

    def _mask_copy(self, arrival: _Arrival, is_imported: bool) -> None:
        """Equal words alone make no copy: a new prompt may well say "go on" again."""
        event, form = arrival.sealed, from_data(arrival.data)
        is_repeated = event.is_history or event.type in ("title", "spill") or form.keys() & {"inherited", "copied"}
        identity, texts, traces = identity_in(form, event.occurred_at), whole_texts(form), {}
        for text in texts:
            in_family = self._trace(event.session_id, text)
            was_recorded = in_family and is_imported and "" < (event.occurred_at or "") <= (in_family.until or "")
            trace = (
                in_family
                if in_family and (is_repeated or was_recorded)
                else identity and self._private.trace(identity, text)
            )
            if trace:
                traces[text] = arrival.trace = trace
        if arrival.trace and traces.keys() == texts:
            self._erase(arrival, arrival.trace)
        elif traces:
            arrival.data = mask_texts(arrival.data, traces)

    def _erase(self, arrival: _Arrival, trace: Trace) -> None:
        arrival.trace = trace
        if is_pruned(arrival.data):
            return
        blocks = enumerate(from_data(arrival.data).get("blocks", ()))
        calls = [(index, block) for index, block in blocks if block["type"] == "tool_use"]
        actions = [(kind, index, None) for index, call in calls for kind, _ in read_call(call["name"], call["input"])]
        arrival.data = (
            prune_data(arrival.sealed.type, arrival.data, actions) if trace.is_pruned else blank_data(arrival.data)
        )

    def _mask_record(self, arrivals: list[_Arrival], shown: Callable[[], set[str]]) -> None:
        """A source record that holds an erased event keeps only the text that its other events show."""
        carrier = arrivals[0]
        if not carrier.record or not origin_of(carrier.sealed.event_id):
            carrier.record = None if _is_changed(carrier) else carrier.record  # A secret may be split over its chunks.
            return
        restated = [stored.event.data for stored in map(self._store.find, carrier.sealed.restates) if stored]
        session_id, traces = carrier.sealed.session_id, [arrival.trace for arrival in arrivals if arrival.trace]
        messages = [arrival for arrival in arrivals if arrival.sealed.type == "message"]
        records = {carrier.record, carrier.raw or carrier.record}  # With the remembered texts masked, and as it came.
        # With no id or time, an equal line may be a new message.
        if all(identity_in(from_data(message.data), message.sealed.occurred_at) for message in messages):
            is_of_pruned = not messages and any(map(is_pruned, restated))
            known = (self._trace(session_id, record.strip()) for record in records)
            if whole := Trace(True, None) if is_of_pruned else next(filter(None, known), None):
                traces.append(whole)
                for arrival in arrivals:
                    self._erase(arrival, whole)
        if not messages:
            # Agents write a message again for their screens and queues.
            texts = set().union(*map(strings_in, records)) - {ANY} if self._traced(session_id) else ()
            echoes = (trace for text in texts if (trace := self._trace(session_id, text)) and text not in shown())
            traces += echoes
        if any(trace.is_pruned for trace in traces) or any(map(is_pruned, restated)):
            carrier.record = bytes(Stub.of(carrier.record))
        elif traces or restated:
            kept = set().union(*map(strings_in, [*restated, *(arrival.data for arrival in arrivals)]))
            carrier.record = blank_except(carrier.record, kept, is_plain=carrier.sealed.type == "spill")

    def _trace(self, session_id: str, text: str | bytes) -> Trace | None:
        return next(filter(None, (self._private.trace(member, text) for member in self._traced(session_id))), None)

    def _find_traced(self, session_id: str) -> list[str]:
        family = self._family(session_id, "forked_from", "parent_session_id")
        return [member for member in family if self._private.trace(member, ANY)]

    def _family(self, session_id: str, *links: str) -> list[str]:
        """The session, and those that these columns of `sessions` lead to from it."""
        family = [session_id]
        for member in family:  # The list grows as we go.
            logged = self._store.fetch(f"SELECT {', '.join(links)} FROM sessions WHERE session_id = ?", (member,))
            found = {*map(self._details[member].get, links), *(name for row in logged for name in row)}
            family += filter(None, found - {*family})
        return family

    def _find_exclusion(self, session_id: str) -> bool:
        family = self._family(session_id, "parent_session_id") if self._exclusions else []
        return any(self._exclusions.covering(member, self._details[member].get("project")) for member in family)

    def _find_pruned_until(self, session_id: str) -> str:
        """A transcript words things differently from a recording of the same run, so only its times tell."""
        sql = """
            SELECT max(occurred_at) FROM events WHERE session_id = ? AND version <= ? AND type = 'message'
            AND json_extract(data, '$.native.call.proxy') AND position IN (
                SELECT position FROM erased_events WHERE position = events.position AND NOT is_withheld
            )
        """
        pruned = last_prune(self._store, session_id)
        last = pruned and self._store.fetch(sql, (session_id, pruned.prune.version))[0][0]
        return min(shifted(last, WRITTEN_AFTER_MAX_S) or "", pruned.at if pruned else "")  # What came later is new.


def _record_of(arrival: _Arrival) -> str:
    origin = origin_of(arrival.sealed.event_id)
    return origin.record_prefix if origin and origin.record else arrival.sealed.event_id


def _is_changed(arrival: _Arrival) -> bool:
    return (arrival.data, arrival.record) != (arrival.sealed.data, arrival.raw)


def _as_stored(sealed: SealedEvent) -> StoredEvent:
    event = Event(0, sealed.session_id, 0, sealed.event_id, sealed.type, sealed.occurred_at, "", sealed.data)
    return StoredEvent(event, sealed.salt, sealed.commitment, b"", sealed.packed_record)


def _resealed(arrival: _Arrival) -> SealedEvent:
    """As a redaction would leave it: the commitment stays, and the salt that could confirm a guess goes."""
    packed = None if arrival.record is None else pack(arrival.record, arrival.data)
    salt = os.urandom(SALT_BYTES)
    return arrival.sealed._replace(
        data=arrival.data, salt=salt, packed_record=packed, form=None, masked_because=ON_ARRIVAL
    )
