"""Records that arrive one by one, from an SDK or a database. Each that the log lacks is kept as a line of JSON."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from eventlog.formats.base import DatabaseSession, Format
from eventlog.ingest.align import Aligner, Alignment, logged_events
from eventlog.ingest.readers.records import Identity, ParsedRecord, RecordReader, refuse_if_excluded, stream_name
from eventlog.ingest.readers.transcript import Transcript
from eventlog.ingest.reconcile import Change
from eventlog.ingest.write import Reader
from eventlog.model.fields import Record, objects, text_at
from eventlog.model.jsontext import dump_json
from eventlog.model.masking import is_stub
from eventlog.model.payloads import REDACTIONS_STREAM, Source
from eventlog.store.erasures import Erasure, Erasures
from eventlog.store.pruned import Stub
from eventlog.store.rows import SealedEvent, StoredEvent, check_session_id, check_size, seal_payload
from eventlog.store.sources import Generation, source_key
from eventlog.store.store import Store


class PushedReader(Reader):
    """It remembers what it needs of earlier lines, so adding one costs the same however many there are."""

    def __init__(self, store: Store, generation: Generation, parser: Format, id_key: str) -> None:
        """A record's id is under `id_key`. A record without one may rightly come twice."""
        super().__init__(store)
        self._store, self.generation, self._id_key = store, generation, id_key
        self._redactions = self.versions[REDACTIONS_STREAM]
        self._transcript, self._erasures = Transcript(store, generation, RecordReader(parser)), Erasures(store)
        self._digests: list[int] = []  # Of each record.
        self._indexes: dict[int, int] = {}  # In `_digests`, of the records that have an id, and of erased ones.
        self._unknown: dict[str, list[tuple[Erasure, bytes]]] = defaultdict(list)  # Erased, with no digest to go by.
        self._pruned: set[int] = set()  # The digests of those that the parser could not be shown.
        self._aligner = Aligner(self._erasures)
        self._positions = {parser.session_id: 0}  # By session: how far the aligner has learnt.

    @property
    def is_outdated(self) -> bool:
        """Whether a redaction or a reparse has changed what it remembers."""
        session_id = self._transcript.session_id
        newer = self._store.read(self._positions[session_id], session_id) if self._digests else ()
        was_reparsed = any(event.type == "withdrawal" for event in newer)
        return was_reparsed or self._store.version(REDACTIONS_STREAM) != self._redactions

    def catch_up(self) -> None:
        """Take in what others have written."""
        for session_id in self._positions:
            self._learn_session(session_id)
        for stored in pushed_records(self._store, self.generation, len(self._digests)):
            raw = stored.record or b""
            erasure = self._erasures.of(stored.event, raw)
            entry = {} if is_stub(raw) else json.loads(raw)
            digest = self._erasures.digest_record(erasure, raw)
            if erasure and not erasure.original:
                self._unknown[Stub.of(raw).digest].append((erasure, raw))
            self._pruned.update([digest] if is_stub(raw) else [])
            record = self._read(digest, entry, b"\n" if is_stub(raw) else raw)
            self._transcript.note(record, self._align(record), is_logged=True)

    def changes_for(self, entries: Sequence[Record]) -> Iterator[Change]:
        """For each entry that the log lacks. Call it inside a transaction, after `catch_up` in it."""
        self.versions = {}  # Nobody can write in between.
        lines = [_line(entry) for entry in objects(list(entries))]
        digests = list(map(self._erasures.private.record_digest, lines))
        if self._is_retry(digests):
            return
        for line, digest in zip(lines, digests, strict=True):
            alike = self._unknown.get(Stub.of(line).digest, ()) if self._unknown else ()
            if digest in self._pruned or any(self._erasures.was(*erased, line) for erased in alike):
                ParsedRecord(self._transcript.reader.parser, line, 0, 0)  # New records depend on it.
            elif digest not in self._indexes:
                record = self._read(digest, json.loads(line), line)
                alignment = self._align(record)
                alignment.supersede_excerpts(self._store)
                is_back = any(logged.is_retracted for logged in alignment.same.values())
                added = self._transcript.additions(record, alignment, (0, 0) if is_back else None)
                yield self._transcript.change(record, added, alignment)

    def _is_retry(self, digests: list[int]) -> bool:
        """Only its neighbours can tell that an entry with no id was sent before."""
        starts = (self._indexes[digest] - index for index, digest in enumerate(digests) if digest in self._indexes)
        start = next(starts, -1)
        return start >= 0 and self._digests[start : start + len(digests)] == digests

    def _read(self, digest: int, entry: Record, line: bytes) -> ParsedRecord:
        if text_at(entry, self._id_key):
            self._indexes[digest] = len(self._digests)
        self._digests.append(digest)
        return self._transcript.reader.parse(line)

    def _align(self, record: ParsedRecord) -> Alignment:
        for session_id in {draft.session_id for draft in record.drafts if draft.session_id} - self._positions.keys():
            self._learn_session(session_id)
        return self._aligner.align(record.parts if self._aligner.by_id else (), by_ids=True)

    def _learn_session(self, session_id: str) -> None:
        """Its messages from elsewhere: from the transcript's file, or from before the transcript was deleted."""
        for event in logged_events(self._store, [session_id], self._positions.setdefault(session_id, 0)):
            self._positions[session_id] = event.position
            if event.type in ("retraction", "repeat") or not self.generation.holds(event.event_id):
                self._aligner.learn([event])


def rows_to_add(
    store: Store, database: Path, found: type[Format], session: DatabaseSession
) -> tuple[Reader, list[Change]]:
    """The rows of a session in an agent's database that the log lacks."""
    check_session_id(session_id := session.session_id)
    path, rows = (
        stream_name(session_id).removesuffix(".jsonl") + ".json",
        session.rows(),
    )  # It is restored as one document.
    records = map(RecordReader(found(session_id, database)).parse, map(_line, rows))
    refuse_if_excluded(store, Identity(found, session_id, True, Path(path), path, None), records)
    key, opening = source_key(session_id, f"{found.name}/{path}"), []
    if not (generation := taking_records(store, key)):
        generation, source = open_generation(store, key, found, session_id, path)
        opening = [Change([source])]
    reader = PushedReader(store, generation, found(session_id, database), "id")
    reader.catch_up()
    return reader, [*opening, *reader.changes_for(rows)]


def open_generation(
    store: Store, source_key: str, pushed: type[Format], session_id: str, path: str
) -> tuple[Generation, SealedEvent]:
    """The next generation of some pushed records, with the source event that starts it."""
    generation = Generation(source_key, max(Generation.numbers(store, source_key), default=0) + 1)
    source = Source(path, pushed.name, generation.number, revision=pushed.revision, masked=False)
    return generation, seal_payload(session_id, source, None, generation.event_id())


def taking_records(store: Store, source_key: str) -> Generation | None:
    """The generation that takes new records. One that lacks something takes none, so that it can be replaced."""
    generation = Generation(source_key, max(Generation.numbers(store, source_key), default=0))
    return None if generation.is_excerpt(store) or generation.is_withheld(store) else generation


def pushed_records(store: Store, generation: Generation, skipped: int = 0) -> Iterator[StoredEvent]:
    for number in count(skipped + 1):
        if not (stored := generation.carrier(store, number)):
            return
        yield stored


def _line(entry: Record) -> bytes:
    """The bytes that Claude Code writes to its file, so that an import can see that it has nothing to add."""
    line = f"{dump_json(entry)}\n".encode(errors="backslashreplace")  # Half an emoji becomes its JSON escape.
    check_size(line.decode())
    return line
