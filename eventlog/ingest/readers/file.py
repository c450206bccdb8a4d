"""A file or a stream, which is seen whole each time and compared with the log by its bytes."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from eventlog.errors import BadInput
from eventlog.formats.base import Draft
from eventlog.formats.tiling import read_record, tiles
from eventlog.ingest.align import UNMATCHED_TYPES, Aligner, Alignment, held_apart, logged_events
from eventlog.ingest.generations import EDIT_PART, Placement, State, at_home, place_file, restated_from
from eventlog.ingest.ordering import ordering
from eventlog.ingest.readers.records import Identity, ParsedRecord, Part, refuse_if_excluded
from eventlog.ingest.readers.transcript import Transcript
from eventlog.ingest.reconcile import Change, change_for
from eventlog.ingest.summary import STILL_BEING_WRITTEN, Notify
from eventlog.ingest.write import Reader, batched
from eventlog.log import EventLog
from eventlog.model.event import Event
from eventlog.model.jsontext import dump_json
from eventlog.model.messages import ConversationMessage
from eventlog.model.payloads import Compaction, DamagedRecord, Payload, Repeat, Retraction
from eventlog.store.erasures import Erasures
from eventlog.store.seen import SeenFile
from eventlog.store.sources import Generation, record_number
from eventlog.store.store import Condition
from projections.conversation import standing

MAYBE_ERASED = "it may be a copy of erased content, but could be new, so it is kept; if it is a copy, redact it again"
# A file that has grown is parsed from this many records before its new ones, where its format allows.
RECENT_RECORDS = 200
_SKIPPED_TO_BYTES_MAX = 8 * 2**20  # With more that is new, skipping saves little.
# Parsing, encoding and sealing each take many records in turn. That keeps their code in the processor's cache.
_BATCH_RECORDS_MAX, _BATCH_BYTES_MAX = 200, 2**20
_TIMES_LISTED_MAX = 500  # A longer list costs more than the messages that it would rule out.


class FileReader(Reader):
    def __init__(
        self, log: EventLog, identity: Identity, stream: BinaryIO, seen: SeenFile | None, notify: Notify
    ) -> None:
        identity = at_home(log.store, identity, stream, seen and seen.source_event_id)
        super().__init__(log.store, identity.session_id)
        self._log, self._store, self._identity = log, log.store, identity
        self._stream, self._seen, self._notify = stream, seen, notify
        self._alignment = Alignment()
        self._is_older_copy = self._retracts = self._predates_compaction = False
        self._rest: Sequence[str] = ()
        refuse_if_excluded(log.store, identity, identity.reader().read(stream))
        self._has_skipped = self._skip_to_bookmark()
        if not self._has_skipped:
            self.placement = place_file(log.store, identity, stream, seen and seen.source_event_id)
            self._transcript = Transcript(log.store, self.placement.generation, identity.reader())
            if self.placement.state is not State.UNCHANGED and identity.layout != "text":
                if self._has_other_events():
                    self._align()
                records = identity.reader().read(stream, self.placement.logged_lengths)
                parts = (part for record in records for part in record.parts)
                self._alignment.edited |= held_apart(log.store, identity.session_id, parts)

    @property
    def is_rewritten(self) -> bool:
        return self.placement.state is State.REWRITTEN and not (self._is_older_copy or self._alignment.superseded)

    def _skip_to_bookmark(self) -> bool:
        """Show the parser only its landmarks and the last few records. Returns False if it must see the whole file."""
        store, stream, seen = self._store, self._stream, self._seen
        bookmark = seen and seen.bookmark(store, self.versions[self._identity.session_id])
        if not (seen and bookmark and (generation := Generation.of_event(seen.source_event_id or ""))):
            return False
        self.placement = Placement(State.GROWN, generation)
        self._transcript = Transcript(store, generation, reader := self._identity.reader())
        numbers = range(bookmark.records - RECENT_RECORDS + 1, bookmark.records + 2)
        *recent, following = (generation.record(store, number) for number in numbers)
        # The bookmark is no part of the truth, so check that the log and the file both agree with it.
        logged = b"".join(recent)
        stream.seek(max(0, bookmark.offset - len(logged)))
        if following or not all(recent) or stream.read(len(logged)) != logged:
            return False
        if stream.seek(0, os.SEEK_END) - stream.seek(bookmark.offset) > _SKIPPED_TO_BYTES_MAX:
            return False
        try:
            new = [read_record(raw, "lines") for raw in tiles(stream, "lines")]
            if not reader.parser.can_skip_to([read_record(raw, "lines") for raw in recent], new):
                return False
        except BadInput:
            return False
        landmarks = [(number, generation.record(store, number)) for number in bookmark.landmarks if number < numbers[0]]
        for number, raw in (*landmarks, *zip(numbers, recent, strict=False)):
            self._transcript.note(ParsedRecord(reader.parser, raw, number, 0), self._alignment, is_logged=True)
        return reader.go_to(bookmark, stream)

    def go_on(self, stream: BinaryIO, seen: SeenFile) -> bool:
        """Get ready to read just what the file has gained, if nothing else has changed."""
        is_whole_story = not (self._has_skipped or self._alignment.same or self._alignment.superseded)
        if not (is_whole_story and self._identity.format) or self.placement.state is State.UNCHANGED:
            return False
        self._stream, self._seen = stream, seen
        self.placement, self._alignment = Placement(State.GROWN, self.placement.generation), Alignment()
        is_current = all(self._store.version(name) == version for name, version in self.versions.items())
        refuse_if_excluded(self._store, self._identity, self._identity.reader().read(stream))
        return is_current and self._transcript.reader.go_to(self._transcript.reader.bookmark, stream)

    def _has_other_events(self) -> bool:
        """Aligning reads the file again, so it is done only where the log has something to align it with."""
        generation = self.placement.generation
        sql = f"""
            SELECT 1 FROM events WHERE session_id = ? AND type NOT IN {UNMATCHED_TYPES} AND event_id NOT GLOB ?
            AND (type = 'message' OR ? > 1) LIMIT 1
        """
        return bool(self._store.fetch(sql, (self._identity.session_id, f"{generation.prefix}*", generation.number)))

    def _align(self) -> None:
        identity, (_, generation, _, lengths, was_seen, _) = self._identity, self.placement
        # A document is one record. Lines may not all fit in memory, so they are read twice.
        document = list(identity.reader().read(self._stream, lengths)) if identity.layout == "document" else None
        session_ids, times = set(), set()
        for record in document or identity.reader().read(self._stream, lengths):
            session_ids |= {draft.session_id or identity.session_id for draft in record.drafts}
            times |= {draft.occurred_at for draft in record.drafts if isinstance(draft.payload, ConversationMessage)}
        stored = defaultdict(list)
        for event in self._transcript.logged() if lengths and None in times else ():
            stored[record_number(event)].append(event)
        aligner = Aligner(Erasures(self._store)).learn(
            logged_events(self._store, session_ids, where=self._could_match(times))
        )
        alignment = self._alignment = aligner.align(
            (part for record in document or identity.reader().read(self._stream, lengths) for part in record.parts),
            stored,
            may_edit=lambda logged: (
                identity.names_its_session or logged.event.event_id.startswith(generation.source_key)
            ),
        )
        alignment.supersede_excerpts(self._store, (len(lengths) + 1, 0))
        lacks_a_compaction = any(logged.event.type == "compaction" for logged in alignment.missing)
        self._predates_compaction = identity.is_rotated and lacks_a_compaction
        says_nothing_new = bool(alignment.same) and not ("message" in alignment.new or alignment.superseded)
        # Trust deletions only from the file last imported here, or one that goes further. Another may be a backup.
        self._is_older_copy = self._predates_compaction or (
            says_nothing_new and not (was_seen and generation.number > 1)
        )
        is_trusted = was_seen or any(logged.event.type == "message" for logged in alignment.same.values())
        # What a compaction removed from the file was not taken back.
        self._retracts = self.is_rewritten and is_trusted and "compaction" not in alignment.new

    def _could_match(self, times: set[str | None]) -> Condition:
        """The events to compare a file with, given the times of its messages.

        A message with a time can only be one that has the same time. One with no time is told by its neighbours, so
        then every message matters, and so does every order that an earlier generation put them in.
        """
        generation = self.placement.generation
        sql = """
            event_id NOT GLOB :generation AND CASE
                WHEN type = 'message' THEN :times IS NULL OR occurred_at IN (SELECT value FROM json_each(:times))
                WHEN type IN ('retraction', 'repeat') THEN position >= :restated_from OR event_id NOT GLOB :source
                ELSE type NOT IN ('source', 'record')
            END
        """
        parameters = {
            "times": None if None in times or len(times) > _TIMES_LISTED_MAX else dump_json(list(times)),
            "restated_from": 0 if None in times else restated_from(self._store, generation),
            "source": f"{generation.source_key}:*",
            "generation": f"{generation.prefix}*",
        }
        return Condition(sql, parameters)

    def changes(self) -> Iterator[Change]:
        placement, alignment, transcript = self.placement, self._alignment, self._transcript
        if placement.state is State.UNCHANGED:
            return
        if self.is_rewritten:
            self._notify(
                None, f"earlier content changed; the log keeps both, this as generation {placement.generation.number}"
            )
        if alignment.is_doubtful or (placement.is_doubtful and not alignment.erased):
            self._notify(None, MAYBE_ERASED)
        # An older snapshot ends as the session stood before it came.
        standing_before = self._live(0) if placement.source and self._predates_compaction else ()
        if alignment.superseded and not self._predates_compaction:
            self._rest = self._live_after_the_file()
            self.unordered = [self._identity.session_id] if self._rest or alignment.same else []
        if placement.source:
            yield self._about_the_file({0: placement.source, **self._retraction()})
        compaction = alignment.last_compaction()
        for batch in batched(
            self._new_records(), _BATCH_RECORDS_MAX, _BATCH_BYTES_MAX, lambda record: (1, len(record.raw))
        ):
            added = [
                transcript.additions(record, alignment, compaction, is_older_copy=self._is_older_copy)
                for record in batch
            ]
            for record, parts in zip(batch, added, strict=True):
                damage = (part.draft.payload for part in parts if isinstance(part.draft.payload, DamagedRecord))
                for trouble in (*record.warnings, *(f"{found.cause}; kept as a damaged record" for found in damage)):
                    self._notify(record.line, trouble)
                yield transcript.change(record, parts, alignment)
        if standing_before:
            yield self._about_the_file({2: Compaction(), 3: Repeat(standing_before)})
        if transcript.reader.unfinished_line:
            self._notify(transcript.reader.unfinished_line, STILL_BEING_WRITTEN)

    def _new_records(self) -> Iterator[ParsedRecord]:
        """The records that the generation lacks. The parser sees the others too, since later ones depend on them."""
        for record in self._transcript.reader.read(self._stream, self.placement.logged_lengths):
            if record.number <= len(self.placement.logged_lengths):
                self._transcript.note(record, self._alignment, is_logged=True)
            else:
                yield record

    def _retraction(self) -> dict[int, Payload]:
        """Of the messages that a rewritten file no longer has."""
        generation, kept = (
            self.placement.generation,
            {logged.event.event_id for logged in self._alignment.same.values()},
        )
        live = self._live(restated_from(self._store, generation)) if self._retracts else ()
        gone = tuple(name for name in live if name.startswith(generation.source_key) and name not in kept)
        return {EDIT_PART: Retraction("edit", gone)} if gone else {}

    def _live_after_the_file(self) -> Sequence[str]:
        """If the file has only the start of the conversation, the rest must still come after it."""
        in_file = {logged.event.event_id for logged in (self._alignment.same | self._alignment.superseded).values()}
        live, holds = self._live(0), self.placement.generation.holds
        last = max((index for index, name in enumerate(live) if name in in_file or holds(name)), default=len(live))
        return live[last + 1 :]

    def _live(self, after: int) -> tuple[str, ...]:
        """The ids of the messages that stand, as far as they were said or repeated after a position."""
        store, session_id = self._store, self._identity.session_id
        events = list(logged_events(store, [session_id], after)) if after else self._log.session(session_id).events
        known = {event.event_id: event for event in events}

        def find(event_id: str) -> Event | None:
            return known.get(event_id) or (stored.event if after and (stored := store.find(event_id)) else None)

        return tuple(event.event_id for event in standing(reversed(events), find))[::-1]

    def _about_the_file(self, payloads: dict[int, Payload]) -> Change:
        session_id = self._identity.session_id
        parts = [Part.of(Draft(payload), session_id, (0, number)) for number, payload in payloads.items()]
        return change_for(parts, parts, None, Alignment(), self._transcript.event_id, session_id)

    def as_seen(self) -> SeenFile | None:
        """What to remember of the file once it has been read."""
        reader, seen = self._transcript.reader, self._seen
        if seen is None:
            return None
        # An empty file is the beginning of every source of its name, so it says nothing about which one it is.
        is_any = self.placement.state is State.UNCHANGED and not self._stream.seek(0, os.SEEK_END)
        # Skipping would lose what the earlier records show of the messages that other sources have.
        can_skip = (
            not self._alignment.same
            and reader.parser.landmarks() is not None
            and reader.bookmark.records > RECENT_RECORDS
        )
        return seen._replace(
            signature="" if reader.unfinished_line else seen.signature,
            source_event_id=seen.source_event_id if is_any else self.placement.generation.event_id(),
            read_to=(self._identity.session_id, reader.bookmark) if can_skip else None,
        )

    def on_written(self, events: Sequence[Event], *, is_last: bool) -> None:
        if is_last and self.unordered:
            names = sorted(self._live(0), key=set(self._rest).__contains__)
            self._log.write([ordering(self._identity.session_id, names)])
        if is_last and (seen := self.as_seen()):
            seen.save(self._store)
