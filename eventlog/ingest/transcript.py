"""Working out the events that one transcript adds to a log. It reads the log, and writes nothing."""

from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import BinaryIO

import attrs

from eventlog.errors import BadInput
from eventlog.formats.base import Draft, Format
from eventlog.formats.detect import detect, records
from eventlog.ingest.files import SourceFile
from eventlog.ingest.generations import Generation, compare, generations_in, source_key
from eventlog.ingest.matching import MATCHED_TYPES, Fingerprint, Held, Matches, held_events, match
from eventlog.ingest.parsing import ParsedRecord, Part, check_session_id, parse_records, to_part
from eventlog.ingest.summary import Notify
from eventlog.log import EventLog
from eventlog.model.jsontext import readable
from eventlog.model.messages import ConversationMessage
from eventlog.model.payloads import DamagedRecord, OtherRecord, Payload, Repeat, Retraction, Source
from eventlog.store.rows import SealedEvent, seal

STANDARD_INPUT = Path("/standard input")


class Transcript:
    """A file, placed among the sources that the log knows. Raises BadInput if it has no known format."""

    def __init__(
        self,
        log: EventLog,
        file: SourceFile | None,
        stream: BinaryIO,
        session: str | None,
        last_seen: str | None,
    ) -> None:
        """`file` is None for standard input. `last_seen` is the source event that its path last matched."""
        self._log, self._stream, self._is_file = log, stream, file is not None
        self._file = file or SourceFile(STANDARD_INPUT, STANDARD_INPUT.parent)
        self.format = detect(self._file.path, stream)
        self.session_id = self._name_session(session)
        self._path = self._file.relative_path if file else f"{self.session_id.replace('/', '-')}.jsonl"
        self.version = log.store.version(self.session_id)  # What follows holds while the session stays here.
        self.is_rewritten = False
        self.is_whole = True  # False if a last line was left for later.
        self._lengths: Sequence[int] = ()
        self._is_new = self._has_more = False
        self._event_ids: dict[str, str] = {}  # By message id.
        self.generation = self._place(last_seen)

    def _name_session(self, given: str | None) -> str:
        path = self._file.path
        own = self.format.own_session_id(path, records(self._stream, self.format.layout)) if self.format else None
        if not (self._is_file or given or own):
            raise BadInput("it names no session; give one with --session")
        session_id = readable(given or own or path.stem)
        check_session_id(session_id)
        return session_id

    def _place(self, last_seen: str | None) -> Generation:
        """The generation that the file is, extends or starts."""
        key = source_key(self.session_id, self._path.rpartition("/")[2])
        layout = self.format.layout if self.format else "lines"
        known = generations_in(self._log.store, self.session_id)
        own = [generation for generation in known if generation.source_key == key]
        # A renamed copy adds nothing either. Side files are told apart by their names alone.
        others = [] if layout == "text" or not self.format else [each for each in known if each not in own]
        had_records = False
        for generation in own + others:
            overlap = compare(self._log.store, generation, self._stream, layout)
            is_own = generation.source_key == key
            had_records |= is_own and (overlap is None or bool(overlap.lengths))
            if overlap is None:
                continue
            if overlap.has_more:
                if is_own and self._can_grow(generation, layout):
                    self._lengths, self._has_more = overlap.lengths, True
                    return generation
            elif is_own and generation != own[0] and last_seen == own[0].event_id():
                break  # This very file went back to what it was: that is a rewrite too.
            elif not (overlap.is_masked and layout != "lines" and self._says_more()):
                return generation
        self._is_new = self._has_more = True
        self.is_rewritten = had_records
        return Generation(key, own[0].number + 1 if own else 1)

    def _can_grow(self, generation: Generation, layout: str) -> bool:
        """A file that was blank had no format, and a document is never added to."""
        stored = self._log.store.find(generation.event_id())
        source = stored and stored.event.payload
        if not isinstance(source, Source) or (source.format is None) != (self.format is None):
            return False
        return layout == "lines" or not any(generation.stored_records(self._log.store))

    def _says_more(self) -> bool:
        """A redacted document can't be compared by its bytes, so its messages decide."""
        fingerprints, held = self._fingerprints(exclude=None)
        return len(match(held, fingerprints).same) < len(fingerprints)

    def _records(self) -> Iterator[ParsedRecord]:
        parser = (self.format or Format)(self.session_id, self._file.path)
        return parse_records(parser, self._stream, self._lengths, may_grow=self._is_file)

    def _fingerprints(self, exclude: Generation | None) -> tuple[list[Fingerprint], list[Held]]:
        """What the file says, and what the log holds for the same sessions."""
        fingerprints, session_ids = [], {self.session_id}
        for record in self._records():
            for part in record.parts:
                if part.type in MATCHED_TYPES:
                    fingerprints.append(Fingerprint.of(part.type, part.data, part.draft.occurred_at))
                    session_ids.add(part.session_id)
        keep = (lambda event_id: not event_id.startswith(exclude.prefix)) if exclude else bool
        return fingerprints, held_events(self._log.store, session_ids, keep)

    def _match(self) -> Matches:
        sql = f"""
            SELECT 1 FROM events WHERE session_id = ? AND type IN {MATCHED_TYPES}
            AND substr(event_id, 1, ?) != ? AND (type = 'message' OR ?) LIMIT 1
        """
        prefix = self.generation.prefix
        is_text = self.format is not None and self.format.layout == "text"
        parameters = (self.session_id, len(prefix), prefix, self.generation.number > 1)
        if is_text or not self._log.store.fetch(sql, parameters):
            return Matches({}, set())
        fingerprints, held = self._fingerprints(exclude=self.generation)
        return match(held, fingerprints)

    def new_events(self, notify: Notify) -> Iterator[list[SealedEvent]]:
        """The events of each record that the log lacks. Those of one record must be committed together."""
        if not self._has_more:
            return
        matches, indexes = self._match(), count()
        if self._is_new:
            yield self._opening(matches)
        if self.is_rewritten:
            notify(
                None,
                f"earlier content changed; the log keeps both, this as generation {self.generation.number}",
            )
        for record in self._records():
            parts = self._resolve(record, matches, indexes)
            if record.number <= len(self._lengths):
                continue
            for warning in record.warnings:
                notify(record.line, warning)
            if not record.parts:
                self.is_whole = False
                return
            for part in parts.values():
                if isinstance(part.draft.payload, DamagedRecord):
                    notify(record.line, f"{part.draft.payload.cause}; kept as a damaged record")
            yield self._sealed(record.number, parts or {0: self._part(OtherRecord("known"))}, record.raw)

    def _opening(self, matches: Matches) -> list[SealedEvent]:
        source = Source(readable(self._path), self.format.name if self.format else None, self.generation.number)
        parts = {0: self._part(source)}
        if self.is_rewritten and not self._has_new_compaction(matches):
            kept = {held.event_id for held in matches.same.values()}
            live = (logged.event.event_id for logged in self._log.session(self.session_id).live)
            gone = [each for each in live if each.startswith(self.generation.source_key) and each not in kept]
            if gone:
                parts[1] = self._part(Retraction("edit", tuple(gone)))
        return self._sealed(0, parts, None)

    def _has_new_compaction(self, matches: Matches) -> bool:
        """Then what is gone from the file was compacted away, not taken back."""
        types = (part.type for record in self._records() for part in record.parts if part.type in MATCHED_TYPES)
        return any(kind == "compaction" and index not in matches.same for index, kind in enumerate(types))

    def _resolve(self, record: ParsedRecord, matches: Matches, indexes: Iterator[int]) -> dict[int, Part]:
        """The record's parts by number: those that the log holds give way to a Repeat, and ids become event ids."""
        parts: dict[int, Part] = {}
        repeated: dict[int, list[str]] = {}  # Each run of held messages, by the number of its first.
        run = None
        for number, part in enumerate(record.parts):
            payload = part.draft.payload
            index = next(indexes) if part.type in MATCHED_TYPES else -1
            held = matches.same.get(index)
            if isinstance(payload, ConversationMessage) and payload.message_id:
                event_id = held.event_id if held else self.generation.event_id(record.number, number)
                self._event_ids[payload.message_id] = event_id
            if held and held.is_message:
                run = number if run is None else run
                parts.setdefault(run, part)
                repeated.setdefault(run, []).append(held.event_id)
            elif not held:
                run = None
                if isinstance(payload, Retraction | Repeat):
                    ids = tuple(self._event_ids[each] for each in payload.event_ids if each in self._event_ids)
                    part = self._changed(part, attrs.evolve(payload, event_ids=ids))
                elif index in matches.edited and isinstance(payload, ConversationMessage):
                    part = self._changed(part, attrs.evolve(payload, inherited=True))
                parts[number] = part
        return parts | {run: self._changed(parts[run], Repeat(tuple(ids))) for run, ids in repeated.items()}

    def _part(self, payload: Payload) -> Part:
        return to_part(Draft(payload), self.session_id)

    def _changed(self, part: Part, payload: Payload) -> Part:
        return to_part(part.draft._replace(payload=payload), self.session_id)

    def _sealed(self, record: int, parts: dict[int, Part], raw: bytes | None) -> list[SealedEvent]:
        events = []
        for number, part in parts.items():
            event_id = self.generation.event_id(record, number)
            events.append(seal(part.session_id, event_id, part.type, part.data, part.draft.occurred_at, raw))
            raw = None  # A record's first event carries its bytes.
        return events
