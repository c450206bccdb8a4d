"""Working out the events that a transcript adds to a log. Nothing here writes.

Every way in is a Transcript: a file or a stream, lines that an SDK pushes, and the rows of another program's database.
"""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count, islice, takewhile
from typing import BinaryIO, NamedTuple

import attrs

from eventlog.errors import BadInput
from eventlog.formats.base import Draft, Format
from eventlog.formats.tiling import read_record, tiles
from eventlog.ingest.batching import batched
from eventlog.ingest.decision import EDIT_PART, Change, Decision, decide, restated_from
from eventlog.ingest.files import SeenFile
from eventlog.ingest.matching import Logged, Matcher, Matches, PartKey, logged_events
from eventlog.ingest.reading import Bookmark, Identity, ParsedRecord, Part, RecordReader
from eventlog.ingest.recorded import Recordings
from eventlog.ingest.remasking import Remasker
from eventlog.ingest.repruning import Repruner
from eventlog.ingest.summary import STILL_BEING_WRITTEN, Notify
from eventlog.log import EventLog
from eventlog.model.event import Event
from eventlog.model.fields import Record, objects, text_at
from eventlog.model.jsontext import dump_json, from_data
from eventlog.model.masking import blank_record, is_stub
from eventlog.model.messages import ConversationMessage
from eventlog.model.payloads import (
    MASK,
    REDACTIONS_STREAM,
    Compaction,
    DamagedRecord,
    OtherRecord,
    Payload,
    Repeat,
    Retraction,
    Source,
)
from eventlog.store.pruned import Stub, is_pruned
from eventlog.store.rows import SealedEvent, check_size, seal, seal_payload
from eventlog.store.sources import Generation
from eventlog.store.store import Store
from projections.conversation import standing
from projections.events import withdrawn

MAYBE_REDACTED = (
    "it may be a copy of redacted content, but could be new, so it is kept; if it is a copy, redact it again"
)
# A line that repeats a redacted message can come just before that message, so this many are read before any is masked.
_RECORDS_READ_AHEAD = 500
# Parsing, encoding and sealing each take many records in turn. That keeps their code in the processor's cache.
_BATCH_RECORDS_MAX, _BATCH_BYTES_MAX = 200, 2**20

# A file that has grown is parsed from this many records before its new ones, where its format allows.
RECENT_RECORDS = 200
_SKIPPED_TO_BYTES_MAX = 8 * 2**20  # With more that is new, skipping saves little.


class FileResult(NamedTuple):
    """What is known of a file once it has been read."""

    session_id: str
    source_event_id: str
    change: Change
    is_whole: bool  # False if a last line was left for later.
    bookmark: Bookmark | None  # Set if the next import can go on from there.


class _InLoggedRecord(NamedTuple):
    """Where to look for a message of a record that was logged earlier, perhaps by another parser."""

    record: int
    ordinal: int  # Among the record's messages that were new.


class Transcript:
    """One generation of a source, and what has to be remembered of its earlier records."""

    def __init__(self, log: EventLog, generation: Generation, reader: RecordReader) -> None:
        self._log, self.generation, self.reader = log, generation, reader
        self.session_id = reader.parser.session_id
        # What it works out is right only while these streams stay at these versions.
        self.versions = {name: log.store.version(name) for name in (self.session_id, REDACTIONS_STREAM)}
        self._remasker = Remasker(log.store, reader.parser.layout) if self.versions[REDACTIONS_STREAM] else None
        self._event_ids: dict[str, str | _InLoggedRecord] = {}  # By message id or label.
        self._withdrawn: dict[str, set[str]] = {}  # By session.
        self._recordings = Recordings(log.store)
        self._repruner = Repruner(log.store)

    def pass_over(self, record: ParsedRecord, matches: Matches) -> None:
        """Take note of a record that is already logged."""
        ordinals = count()
        for index, draft in enumerate(record.drafts):
            if isinstance(draft.payload, ConversationMessage):
                logged = matches.same.get((record.number, index))
                found = logged.event_id if logged else _InLoggedRecord(record.number, next(ordinals))
                if label := draft.label or draft.payload.message_id:
                    self._event_ids[label] = found

    def new_parts(
        self,
        record: ParsedRecord,
        matches: Matches,
        is_repeated: Callable[[PartKey, Logged], bool],
        *,
        is_older_copy: bool = False,
        id_suffix: str = "",
    ) -> dict[int, Part]:
        """What a record adds, by part number. Messages that are already logged give way to a Repeat, or to nothing."""
        parts: dict[int, Part] = {}
        repeats: dict[int, list[str]] = {}  # Each run of logged messages, by the number of its first.
        run = None
        for index, part in enumerate(record.parts):
            payload, logged = part.draft.payload, matches.same.get((record.number, index))
            if isinstance(payload, ConversationMessage):
                if label := part.draft.label or payload.message_id:
                    own_id = self.generation.event_id(record.number, index) + id_suffix
                    self._event_ids[label] = logged.event_id if logged else own_id
                if logged and not is_older_copy and is_repeated((record.number, index), logged):
                    run = index if run is None else run
                    parts.setdefault(run, part)
                    repeats.setdefault(run, []).append(logged.event_id)
                elif (record.number, index) in matches.edited:
                    part = part.changed(inherited=True)
            if logged:
                continue
            run = None
            if not isinstance(payload, Retraction | Repeat):
                parts[index] = part
            elif not is_older_copy:
                parts[index] = part.changed(event_ids=tuple(filter(None, map(self._event_id, payload.event_ids))))
        parts |= {run: parts[run].saying(Repeat(tuple(event_ids))) for run, event_ids in repeats.items()}
        return self._recordings.without_recorded(parts, len(record.parts)) or {0: self._part(OtherRecord("known"))}

    def _event_id(self, label: str) -> str | None:
        found = self._event_ids.get(label)
        if not isinstance(found, _InLoggedRecord):
            return found
        messages = [event for event in self._logged_from(found.record) if event.type == "message"]
        named = [event for event in messages if from_data(event.data).get("message_id") == label]
        return next((event.event_id for event in named or messages[found.ordinal :]), None)

    def _logged_from(self, record: int) -> list[Event]:
        events = self.generation.events(self._log.store, record)
        for session_id in {event.session_id for event in events} - self._withdrawn.keys():
            with self._log.store.connection() as db:
                self._withdrawn[session_id] = withdrawn(db, session_id)
        return [event for event in events if event.event_id not in self._withdrawn[event.session_id]]

    def _learn_redacted(self, masked: bytes, record: ParsedRecord) -> None:
        """Learn what was redacted from the logged record, given its original."""
        if self._remasker and not is_stub(masked):
            self._remasker.learn_record(masked, record.raw)
            events = self._logged_from(record.number)
            for kind in {event.type for event in events if MASK in event.data}:
                parts = [part for part in record.parts if part.type == kind]
                for event, part in zip((event for event in events if event.type == kind), parts, strict=False):
                    self._remasker.learn_event(event.data, part)

    def _with_copies_learnt(self, records: Iterator[ParsedRecord], matches: Matches) -> Iterator[ParsedRecord]:
        if not self._remasker:
            yield from records
            return
        for masked_data, part in matches.redacted:
            if not is_pruned(masked_data):  # A new message may well say the same as a pruned one.
                self._remasker.learn_event(masked_data, part)
        while some := list(islice(records, _RECORDS_READ_AHEAD)):
            for record in some:
                self._remasker.learn_copies(record)
            yield from some

    def _part(self, payload: Payload) -> Part:
        return Part.of(Draft(payload), self.session_id)

    def _sealed(
        self,
        parts: dict[int, Part],
        record: ParsedRecord | None = None,
        matches: Matches | None = None,
        record_id: str | None = None,
    ) -> list[SealedEvent]:
        """With no record, these are events about the whole file."""
        raw = record.raw if record else None
        if self._remasker and record:
            raw, parts = self._remasker.mask(record, parts)
            pruned, parts = self._repruner.prune(
                record.number, record.raw, record.parts, parts, matches or Matches(), record_id
            )
            raw = pruned if is_stub(pruned) else raw
        events = []
        for number, (draft, session_id, kind, data, form) in parts.items():
            event_id = self.generation.event_id(record.number if record else 0, number)
            events.append(seal(session_id, event_id, kind, data, draft.occurred_at, raw, form))
            raw = None  # A record's first event carries its bytes.
        return events


class FileTranscript(Transcript):
    """A file or a stream, which is seen whole each time and compared with the log by its bytes."""

    def __init__(self, log: EventLog, identity: Identity, stream: BinaryIO, seen: SeenFile | None) -> None:
        # From before the decision, so that a write during it is noticed.
        versions = {name: log.store.version(name) for name in (identity.session_id, REDACTIONS_STREAM)}
        self._has_format, last_seen = identity.format is not None, seen.source_event_id if seen else None
        self._has_skipped = False
        if seen and last_seen and (bookmark := seen.bookmark(log.store, versions[identity.session_id])):
            super().__init__(log, Generation.of_event(last_seen), identity.reader())
            self.decision, self.versions = Decision(Change.GROWN, self.generation), versions
            self._has_skipped = self._skip_to(Bookmark(*bookmark), stream)
            if self._has_skipped:
                return
        self.decision = decide(log.store, identity, stream, last_seen)
        super().__init__(log, self.decision.generation, identity.reader())
        self.versions = versions

    def _skip_to(self, bookmark: Bookmark, stream: BinaryIO) -> bool:
        """Show the parser only the last few logged records. Returns False if the whole file must be read instead."""
        store, parser = self._log.store, self.reader.parser
        numbers = range(bookmark.records - RECENT_RECORDS + 1, bookmark.records + 2)
        *recent, following = (self.generation.record(store, number) for number in numbers)
        # The bookmark is no part of the truth, so check that the log and the file both agree with it.
        logged = b"".join(recent)
        stream.seek(max(0, bookmark.offset - len(logged)))
        if following or not all(recent) or stream.read(len(logged)) != logged:
            return False
        if stream.seek(0, os.SEEK_END) - stream.seek(bookmark.offset) > _SKIPPED_TO_BYTES_MAX:
            return False
        try:
            new = [read_record(raw, "lines") for raw in tiles(stream, "lines")]
            if not parser.can_skip_to([read_record(raw, "lines") for raw in recent], new):
                return False
        except BadInput:
            return False
        for number, raw in zip(numbers, recent, strict=False):
            self.pass_over(ParsedRecord(parser, raw, number, 0), Matches())
        return self.reader.go_to(bookmark, stream)

    @property
    def result(self) -> FileResult:
        # Skipping would lose what the earlier records show: which messages other sources have, and what was redacted.
        depends_on_all = self.decision.matches.same or (self._remasker and self._remasker.has_learnt)
        bookmark = None if depends_on_all or self.reader.bookmark.records <= RECENT_RECORDS else self.reader.bookmark
        is_whole = self.reader.unfinished_line is None
        return FileResult(self.session_id, self.generation.event_id(), self.decision.change, is_whole, bookmark)

    def go_on(self, stream: BinaryIO) -> bool:
        """Get ready to read just what the file has gained, if nothing else has changed."""
        if (
            self._has_skipped
            or self.decision.change is Change.UNCHANGED
            or self.decision.matches.same
            or not self._has_format
        ):
            return False
        self.decision = attrs.evolve(self.decision, change=Change.GROWN, source=None, is_doubtful=False)
        self._recordings.catch_up()
        is_current = all(self._log.store.version(name) == version for name, version in self.versions.items())
        return is_current and self.reader.go_to(self.reader.bookmark, stream)

    def new_events(self, stream: BinaryIO, notify: Notify) -> Iterator[list[SealedEvent]]:
        """The events of each record that the log lacks. Those of one record must be committed together."""
        decision, matches = self.decision, self.decision.matches
        if decision.change is Change.UNCHANGED:
            return
        live = self._live() if decision.source and decision.predates_compaction else ()
        if decision.change is Change.REWRITTEN:
            notify(None, f"earlier content changed; the log keeps both, this as generation {self.generation.number}")
        if decision.is_doubtful:
            notify(None, MAYBE_REDACTED)
        records = self._with_copies_learnt(self._new_records(stream), matches)
        first = list(islice(records, 1))  # Reading it shows whether anything is masked on the way in.
        if decision.source:
            yield self._opening()
        compaction, is_older_copy = matches.last_compaction(), decision.change is Change.OLDER_COPY
        for batch in batched(chain(first, records), _BATCH_RECORDS_MAX, _BATCH_BYTES_MAX, lambda each: len(each.raw)):
            added = [
                (record, self.new_parts(record, matches, lambda key, _: key > compaction, is_older_copy=is_older_copy))
                for record in batch
            ]
            for record, parts in added:
                _tell_of_trouble(record, parts, notify)
                yield self._sealed(parts, record, matches)
        if live:  # What was recovered from before the compaction is history: the conversation stays as it was.
            yield self._sealed({2: self._part(Compaction()), 3: self._part(Repeat(live))})
        if self.reader.unfinished_line:
            notify(self.reader.unfinished_line, STILL_BEING_WRITTEN)

    def _new_records(self, stream: BinaryIO) -> Iterator[ParsedRecord]:
        """The records that the generation lacks. The parser sees the others too, since later ones depend on them."""
        store, lengths = self._log.store, self.decision.logged_lengths
        stored = self.generation.stored_records(store)
        for record in self.reader.read(stream, lengths):
            if record.number <= len(lengths):
                self.pass_over(record, self.decision.matches)
                if self._remasker and (masked := next(stored).record or b"") != record.raw:
                    self._learn_redacted(masked, record)
                continue
            if self._remasker and self.reader.parser.layout == "document":
                for earlier in self.generation._replace(number=self.generation.number - 1).stored_records(store):
                    if not is_stub(earlier.record):
                        self._remasker.learn_record(earlier.record or b"", record.raw)
            yield record

    def _opening(self) -> list[SealedEvent]:
        assert self.decision.source
        is_masked = self._remasker is not None and (
            self._remasker.has_learnt or self._repruner.is_pruned(self.session_id)
        )
        parts = {0: self._part(attrs.evolve(self.decision.source, masked=is_masked))}
        if self.decision.retracts:
            kept = {logged.event_id for logged in self.decision.matches.same.values()}
            after = restated_from(self._log.store, self.generation)
            live = self._live_since(after) if after else self._live()
            gone = [each for each in live if each.startswith(self.generation.source_key) and each not in kept]
            if gone:
                parts[EDIT_PART] = self._part(Retraction("edit", tuple(gone)))
        return self._sealed(parts)

    def _live(self) -> tuple[str, ...]:
        events = {event.event_id: event for event in self._log.session(self.session_id).events}
        return tuple(event.event_id for event in standing(reversed(events.values()), events.get))[::-1]

    def _live_since(self, position: int) -> tuple[str, ...]:
        """Like `_live`, but only the messages that were said or repeated after a position."""
        store = self._log.store
        events = list(logged_events(store, [self.session_id], position))
        live = standing(reversed(events), lambda event_id: found.event if (found := store.find(event_id)) else None)
        return tuple(event.event_id for event in live)[::-1]


class PushedTranscript(Transcript):
    """Records that arrive one by one, from an SDK or a database. Each that the log lacks is kept as a line of JSON.

    It remembers what it needs of earlier lines, so adding one costs the same however many there are.
    """

    def __init__(self, log: EventLog, generation: Generation, parser: Format, id_key: str) -> None:
        """A record's id is under `id_key`. A record without one may rightly come twice."""
        super().__init__(log, generation, RecordReader(parser))
        self._id_key = id_key
        self._digests: list[bytes] = []  # Of each record.
        self._indexes: dict[bytes, int] = {}  # In `_digests`, of the records that have an id.
        self._redacted: dict[str | None, bytes] = {}  # By id: the masked line.
        self._pruned: dict[str | None, list[Stub]] = defaultdict(list)  # By id.
        self._matcher = Matcher(has_redactions=self._remasker is not None)
        self._positions = {self.session_id: 0}  # By session: how far the matcher has learnt.

    @property
    def is_outdated(self) -> bool:
        """Whether a redaction or a reparse has changed what it remembers."""
        store = self._log.store
        newer = store.read(self._positions[self.session_id], self.session_id) if self._digests else ()
        was_reparsed = any(event.type == "withdrawal" for event in newer)
        return was_reparsed or store.version(REDACTIONS_STREAM) != self.versions[REDACTIONS_STREAM]

    def catch_up(self) -> None:
        """Take in what others have written."""
        self._recordings.catch_up()
        for session_id in self._positions:
            self._learn_session(session_id)
        for raw in pushed_lines(self._log.store, self.generation, len(self._digests)):
            if stub := Stub.read(raw):
                self._pruned[stub.record_id].append(stub)
                self._digests.append(b"")
                self.reader.parse(b"\n")  # It only counts the record.
                continue
            entry = json.loads(raw)
            record = self._read(entry, raw)
            self.pass_over(record, self._match(record))
            if self._remasker and MASK.encode() in raw and (record_id := text_at(entry, self._id_key)):
                self._redacted[record_id] = raw

    def new_events(self, entries: Sequence[Record]) -> Iterator[list[SealedEvent]]:
        """The events of each entry that the log lacks. Call it inside a transaction, after `catch_up` in it."""
        lines = [_line(entry) for entry in objects(list(entries))]
        entries = [json.loads(line) for line in lines]  # As they will be read back.
        if self._is_retry(list(map(_digest, entries))):
            return
        for entry, line in zip(entries, lines, strict=True):
            record_id = text_at(entry, self._id_key)
            if self._is_pruned(line, record_id):
                continue
            if self._remasker and (masked := self._redacted.get(record_id)):
                if blank_record(masked) == masked:  # It stays masked whole, however it has changed.
                    entry = json.loads(line := blank_record(line))
                if self._remasker.learn_record(masked, line, is_same_record=True):
                    continue
            if _digest(entry) not in self._indexes:
                record = self._read(entry, line)
                matches = self._match(record)
                [record] = self._with_copies_learnt(iter([record]), matches)
                yield self._sealed(self.new_parts(record, matches, _is_retracted), record, matches, record_id)

    def _is_pruned(self, line: bytes, record_id: str | None) -> bool:
        """A pruned record stays out, however it has changed. The parser still sees it, since new ones depend on it."""
        stubs = self._pruned.get(record_id)
        if not stubs or not (record_id or any(stub.fits(line) for stub in stubs)):
            return False
        ParsedRecord(self.reader.parser, line, 0, 0)
        return True

    def _is_retry(self, digests: list[bytes]) -> bool:
        """Only its neighbours can tell that an entry with no id was sent before."""
        starts = (self._indexes[digest] - index for index, digest in enumerate(digests) if digest in self._indexes)
        start = next(starts, -1)
        return start >= 0 and self._digests[start : start + len(digests)] == digests

    def _read(self, entry: Record, line: bytes) -> ParsedRecord:
        self._digests.append(_digest(entry))
        if text_at(entry, self._id_key):
            self._indexes[self._digests[-1]] = len(self._digests) - 1
        return self.reader.parse(line)

    def _match(self, record: ParsedRecord) -> Matches:
        for session_id in {draft.session_id or self.session_id for draft in record.drafts} - self._positions.keys():
            self._learn_session(session_id)
        return self._matcher.match([record], by_ids=True)

    def _learn_session(self, session_id: str) -> None:
        """Its messages from elsewhere: from the transcript's file, or from before the transcript was deleted."""
        for event in logged_events(self._log.store, [session_id], self._positions.setdefault(session_id, 0)):
            self._positions[session_id] = event.position
            if event.type in ("retraction", "repeat") or not self.generation.holds(event.event_id):
                self._matcher.learn([event])


def opening(generation: Generation, pushed: type[Format], session_id: str, path: str) -> SealedEvent:
    """The source event that starts a generation of pushed records."""
    source = Source(path, pushed.name, generation.number, revision=pushed.revision)
    return seal_payload(session_id, source, None, generation.event_id())


def pushed_lines(store: Store, generation: Generation, skipped: int = 0) -> Iterator[bytes]:
    """The lines of a pushed transcript, but for the first few."""
    return takewhile(bool, (generation.record(store, number) for number in count(skipped + 1)))


def _tell_of_trouble(record: ParsedRecord, parts: dict[int, Part], notify: Notify) -> None:
    for warning in record.warnings:
        notify(record.line, warning)
    for part in parts.values():
        if isinstance(part.draft.payload, DamagedRecord):
            notify(record.line, f"{part.draft.payload.cause}; kept as a damaged record")


def _is_retracted(_key: PartKey, logged: Logged) -> bool:
    return logged.is_retracted


def _line(entry: Record) -> bytes:
    """The bytes that Claude Code writes to its file, so that an import can see that it has nothing to add."""
    line = f"{dump_json(entry)}\n".encode(errors="backslashreplace")  # Half an emoji becomes its JSON escape.
    check_size(line.decode())
    return line


def _digest(entry: Record) -> bytes:
    return hashlib.sha256(json.dumps(entry, sort_keys=True).encode()).digest()[:16]
