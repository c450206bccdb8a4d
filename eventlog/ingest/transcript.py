"""Working out the events that one transcript adds to a log. It reads the log, and writes nothing."""

from collections.abc import Iterator
from itertools import count
from typing import BinaryIO, NamedTuple

import attrs

from eventlog.formats.base import Draft
from eventlog.ingest.files import is_rotated
from eventlog.ingest.matching import MATCHED_TYPES, NO_MATCHES, Matches
from eventlog.ingest.parsing import ParsedRecord, Part, to_part
from eventlog.ingest.remasking import Remasker
from eventlog.ingest.source import Identity, find_place, match_with_log, matched_parts
from eventlog.ingest.summary import STILL_BEING_WRITTEN, Notify
from eventlog.log import EventLog
from eventlog.model.messages import ConversationMessage
from eventlog.model.payloads import Compaction, DamagedRecord, OtherRecord, Payload, Repeat, Retraction, Source
from eventlog.store.rows import SealedEvent, seal


class Reading(NamedTuple):
    """What is known of a transcript once it has been read."""

    source_event_id: str
    is_rewritten: bool
    is_whole: bool  # False if a last line was left for later.


class Transcript:
    """A file and its place in the log, which holds for as long as its session stays at `version`."""

    def __init__(self, log: EventLog, identity: Identity, stream: BinaryIO, last_seen: str | None) -> None:
        self._log, self._identity = log, identity
        self.session_id = identity.session_id
        self.version = log.store.version(self.session_id)
        self._place = find_place(log.store, identity, stream, last_seen)
        self._matches = self._match(stream)
        # Only the file that the log last saw at this path has the last word. Another may be an old backup.
        self._is_same_file = last_seen is not None and last_seen.startswith(self._place.generation.source_key)
        self._predates_compaction = is_rotated(identity.path.name) and "compaction" in self._matches.missed
        says_nothing_new = bool(self._matches.same) and "message" not in self._matches.unmatched
        self._is_older_copy = self._predates_compaction or (
            says_nothing_new and not (self._is_same_file and self._place.generation.number > 1)
        )
        # Held messages that a held compaction follows must not come back to life.
        compactions = (index for index, held in self._matches.same.items() if held.fingerprint.type == "compaction")
        self._compacted_through = max(compactions, default=-1)
        self._remasker = self._find_redacted_text(stream)
        self._reader = identity.reader()
        self._indexes = count()  # Of the parts that can be matched.
        self._event_ids: dict[str, str] = {}  # By message id or label.

    @property
    def reading(self) -> Reading:
        place = self._place
        return Reading(place.generation.event_id(), place.is_rewritten, self._reader.unfinished_line is None)

    def go_on(self, stream: BinaryIO) -> bool:
        """Get ready to read just what the file has gained, if nothing else has changed."""
        if not self._place.has_more or self._matches.same or not self._identity.format:
            return False
        self._place = self._place._replace(is_new=False, is_rewritten=False)
        return self._log.store.version(self.session_id) == self.version and self._reader.can_go_on(stream)

    def new_events(self, stream: BinaryIO, notify: Notify) -> Iterator[list[SealedEvent]]:
        """The events of each record that the log lacks. Those of one record must be committed together."""
        place = self._place
        if not place.has_more:
            return
        live = self._live() if place.is_new and self._predates_compaction else ()
        if place.is_new:
            yield self._opening()
        if place.is_rewritten:
            notify(None, f"earlier content changed; the log keeps both, this as generation {place.generation.number}")
        for record in self._reader.read(stream, place.known_lengths):
            parts = self._resolve(record)
            if record.number <= len(place.known_lengths):
                continue
            for warning in record.warnings:
                notify(record.line, warning)
            for part in parts.values():
                if isinstance(part.draft.payload, DamagedRecord):
                    notify(record.line, f"{part.draft.payload.cause}; kept as a damaged record")
            yield self._sealed(record.number, parts or {0: self._part(OtherRecord("known"))}, record.raw)
        if live:  # What was recovered from before the compaction is history: the conversation stays as it was.
            yield self._sealed(0, {2: self._part(Compaction()), 3: self._part(Repeat(live))}, None)
        if self._reader.unfinished_line:
            notify(self._reader.unfinished_line, STILL_BEING_WRITTEN)

    def _match(self, stream: BinaryIO) -> Matches:
        """Matching reads the file once more, so it is done only where the log holds something to match."""
        generation = self._place.generation
        if not self._place.has_more or self._identity.layout == "text":
            return NO_MATCHES
        sql = f"""
            SELECT 1 FROM events WHERE session_id = :session AND type IN {MATCHED_TYPES}
            AND substr(event_id, 1, length(:prefix)) != :prefix AND (type = 'message' OR :number > 1) LIMIT 1
        """
        parameters = {"session": self.session_id, "prefix": generation.prefix, "number": generation.number}
        if not self._log.store.fetch(sql, parameters):
            return NO_MATCHES
        return match_with_log(self._log.store, self._identity, stream, self._place)

    def _find_redacted_text(self, stream: BinaryIO) -> Remasker | None:
        masked = {index: held.event_id for index, held in self._matches.same.items() if held.is_masked}
        if not masked:
            return None
        parts = enumerate(matched_parts(self._identity, stream, self._place))
        pairs = ((self._log.store.find(masked[index]), part) for index, part in parts if index in masked)
        return Remasker((stored.event.data, part.data) for stored, part in pairs if stored)

    def _opening(self) -> list[SealedEvent]:
        identity, generation = self._identity, self._place.generation
        format_name = identity.format.name if identity.format else None
        source = Source(identity.relative_path, format_name, generation.number, masked=self._remasker is not None)
        parts = {0: self._part(source)}
        # What a compaction removed from the file was not taken back.
        kept = {held.event_id for held in self._matches.same.values() if held.is_message}
        has_last_word = self._is_same_file or (kept and not self._is_older_copy)
        if self._place.is_rewritten and has_last_word and "compaction" not in self._matches.unmatched:
            gone = [each for each in self._live() if each.startswith(generation.source_key) and each not in kept]
            if gone:
                parts[1] = self._part(Retraction("edit", tuple(gone)))
        return self._sealed(0, parts, None)

    def _live(self) -> tuple[str, ...]:
        return tuple(logged.event.event_id for logged in self._log.session(self.session_id).live)

    def _resolve(self, record: ParsedRecord) -> dict[int, Part]:
        """The record's parts by number: those that the log holds give way to a Repeat, and ids become event ids."""
        parts: dict[int, Part] = {}
        repeated: dict[int, list[str]] = {}  # Each run of held messages, by the number of its first.
        run = None
        for number, part in enumerate(record.parts):
            payload = part.draft.payload
            index = next(self._indexes) if part.type in MATCHED_TYPES else -1
            held = self._matches.same.get(index)
            if isinstance(payload, ConversationMessage) and (label := part.draft.label or payload.message_id):
                event_id = held.event_id if held else self._place.generation.event_id(record.number, number)
                self._event_ids[label] = event_id
            if held and held.is_message and not self._is_older_copy and index > self._compacted_through:
                run = number if run is None else run
                parts.setdefault(run, part)
                repeated.setdefault(run, []).append(held.event_id)
            elif not held:
                run = None
                if isinstance(payload, Retraction | Repeat):
                    if self._is_older_copy:
                        continue
                    ids = tuple(self._event_ids[each] for each in payload.event_ids if each in self._event_ids)
                    part = self._changed(part, attrs.evolve(payload, event_ids=ids))
                elif index in self._matches.edited and isinstance(payload, ConversationMessage):
                    part = self._changed(part, attrs.evolve(payload, inherited=True))
                parts[number] = part
        return parts | {run: self._changed(parts[run], Repeat(tuple(ids))) for run, ids in repeated.items()}

    def _part(self, payload: Payload) -> Part:
        return to_part(Draft(payload), self.session_id)

    def _changed(self, part: Part, payload: Payload) -> Part:
        return to_part(part.draft._replace(payload=payload), self.session_id)

    def _sealed(self, record: int, parts: dict[int, Part], raw: bytes | None) -> list[SealedEvent]:
        events = []
        if self._remasker:
            raw = raw and self._remasker.record(raw)
            parts = {number: part._replace(data=self._remasker.data(part.data)) for number, part in parts.items()}
        for number, part in parts.items():
            event_id = self._place.generation.event_id(record, number)
            events.append(seal(part.session_id, event_id, part.type, part.data, part.draft.occurred_at, raw))
            raw = None  # A record's first event carries its bytes.
        return events
