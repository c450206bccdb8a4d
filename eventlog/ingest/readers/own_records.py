"""The log's own source records, read again with today's parsers in the order in which they were logged."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from io import BytesIO
from itertools import groupby, product
from pathlib import Path

from eventlog.errors import BadInput, StorageError
from eventlog.formats.base import Draft, Format
from eventlog.formats.claude_code.sdk import SdkEntries
from eventlog.formats.detect import detect, records
from eventlog.formats.registry import FORMATS
from eventlog.ingest.align import Aligner, Logged, held_apart, logged_events
from eventlog.ingest.files import DATABASE_FORMATS
from eventlog.ingest.ordering import Rank, Ranks
from eventlog.ingest.readers.records import Part, RecordReader, stream_name
from eventlog.ingest.readers.transcript import Transcript
from eventlog.ingest.reconcile import Change, corrections, renaming
from eventlog.ingest.summary import Notice
from eventlog.ingest.write import Reader
from eventlog.model.event import Event
from eventlog.model.jsontext import readable
from eventlog.model.masking import is_stub
from eventlog.model.payloads import KNOWN, Retraction, Source
from eventlog.store.erasures import Erasures
from eventlog.store.rows import SealedEvent, StoredEvent, check_session_id, seal
from eventlog.store.sources import RENAMED, Generation, record_number, sources_in
from eventlog.store.store import Store
from projections.erased import IN_ANOTHER_LOG, ON_ARRIVAL
from projections.matching import LoggedMessages, already_logged
from projections.origins import CORRECTION_MARK, origin_of

FORMATS_BY_NAME: dict[str, type[Format]] = {found.name: found for found in FORMATS} | {SdkEntries.name: SdkEntries}
_LATE_EDIT_PART = 4  # Of record 0.
_FIXED = ("source", "fork", "withdrawal")  # These must stay where they are.


class Rereader(Reader):
    """Works out the events that today's parsers would have logged for one session, and the `change` that gives them."""

    def __init__(self, store: Store, session_id: str, *, parses: bool = True) -> None:
        """Without `parses`, it only puts the events in order."""
        super().__init__(store, session_id)
        self._store, self._session_id, self._erasures = store, session_id, Erasures(store)
        self._suffix = f"{CORRECTION_MARK}{store.position}"
        sources = sources_in(store, session_id) if parses else ()
        self.sources = {key: source for key, _, source in sources if source.format in FORMATS_BY_NAME}
        self.notices: list[Notice] = []
        self._logged: dict[str, list[Event]] = {}  # By session.
        self._ranks: dict[str, Ranks] = {}
        self._by_record: dict[tuple[Generation | None, int], list[Event]] = defaultdict(list)  # The same events.
        self._wanted: list[Event] = []
        self._successors: dict[str, str] = {}  # By the id of a logged event: the id of the wanted one in its place.
        self._aligner, self._taken = Aligner(self._erasures), defaultdict[Generation, set[Logged]](set)
        self._superseded: set[Logged] = set()
        self._is_corrected = self._skips_some = False
        # The first release took files of one name for generations of one source. What those retracted is put back.
        paths = {key._replace(number=key.number + 1): source.path for key, source in self.sources.items()}
        self._unrelated = {
            key
            for key, source in self.sources.items()
            if not source.revision and paths.get(key, source.path) != source.path
        }
        try:
            self._read_all()
        except StorageError as error:
            raise BadInput(str(error)) from error
        found = [
            corrections(logged, (event for event in self._wanted if event.session_id == name))
            for name, logged in self._logged.items()
        ]
        self.change = Change(
            [self._sealed(event) for _, new in found for event in new], [event for old, _ in found for event in old]
        )

    def changes(self) -> Iterator[Change]:
        yield self.change

    def _load(self, session_id: str) -> None:
        if session_id not in self._logged:
            self.versions.setdefault(session_id, self._store.version(session_id))
            self._logged[session_id] = [
                event for event in logged_events(self._store, [session_id]) if event.type not in _FIXED
            ]
            self._ranks[session_id] = Ranks(self._store, self._logged[session_id])
            for event in self._logged[session_id]:
                self._by_record[Generation.of_event(event.event_id), record_number(event)].append(event)

    def _read_all(self) -> None:
        transcripts: dict[Generation, Transcript | None] = {}
        steps: list[tuple[Rank, Generation | None, StoredEvent | Event]] = []
        self._load(self._session_id)
        for generation in self.sources:
            stored = list(generation.stored_records(self._store))
            # A parser needs every record. A prune, a salvage or part of an export may have left some out.
            is_whole = generation.last_record(self._store) == len(stored) and not generation.has_gaps(self._store)
            has_stubs = any(is_stub(each.record) for each in stored)
            if stored and is_whole and not (has_stubs or generation.is_superseded(self._store)):
                transcripts[generation] = self._transcript(generation, stored)
                steps += [(self._ranks[self._session_id].of(carrier.event), generation, carrier) for carrier in stored]
                for session_id in generation.session_ids(self._store):
                    self._load(session_id)
        generations = {*self.sources, *(generation for generation, _ in self._by_record if generation)}
        loaded, self._skips_some = set(self._logged), bool(generations - transcripts.keys())
        steps += [step for name in loaded for step in self._left_alone(name, transcripts)]
        for generation, run in groupby(sorted(steps, key=lambda step: step[0]), key=lambda step: step[1]):
            items, start = [item for _, _, item in run], len(self._wanted)
            if generation is None:
                self._keep([item for item in items if isinstance(item, Event)])
            elif transcript := transcripts[generation]:
                self._reread(transcript, [item for item in items if isinstance(item, StoredEvent)])
            self._aligner.learn(self._wanted[start:])
            if generation:
                self._taken[generation].update(
                    filter(None, (self._aligner.by_id.get(new.event_id) for new in self._wanted[start:]))
                )
        for name in self._logged.keys() - loaded:  # Today's parser gives a record to a session that had none of them.
            wanted, self._wanted = self._wanted, []
            self._keep(self._logged[name])
            self._wanted += wanted
        gone = {old.event.event_id: old.event.event_id.removesuffix(self._suffix) for old in self._superseded}
        self._wanted = [renaming(event, gone) for event in self._wanted if event.event_id not in gone]
        self._wanted += list(self._late_retractions(transcripts))

    def _late_retractions(self, transcripts: dict[Generation, Transcript | None]) -> Iterator[Event]:
        """A rewrite of the file took back only the messages that the old parser had found in it."""
        latest = {key.source_key: key for key in sorted(transcripts) if key.number > 1}
        known, gone = set(self._successors.values()), defaultdict(list)
        for event in self._wanted if latest else ():
            own = Generation.of_event(event.event_id)
            if own is None or own not in self.sources or (last := latest.get(own.source_key, own)) == own:
                continue
            is_dropped = self._aligner.by_id.get(event.event_id) not in self._taken[last]
            is_new = event.type == "message" and event.event_id not in known
            if is_new and is_dropped and self.sources[own].origin == self.sources[last].origin:
                gone[last, event.session_id].append(event.event_id)
        compacted = {Generation.of_event(event.event_id) for event in self._wanted if event.type == "compaction"}
        for (last, session_id), event_ids in gone.items():
            if last not in compacted and (transcript := transcripts[last]):
                part = Part.of(Draft(Retraction("edit", tuple(event_ids))), session_id, (0, _LATE_EDIT_PART))
                yield _as_event(part, transcript)

    def _left_alone(
        self, session_id: str, reread: dict[Generation, Transcript | None]
    ) -> Iterator[tuple[Rank, None, Event]]:
        """The events that came from no record that is read again."""
        for event in self._logged[session_id]:
            generation = Generation.of_event(event.event_id)
            if generation not in (reread if record_number(event) else self._unrelated):
                yield self._ranks[session_id].of(event), None, event

    def _keep(self, events: Sequence[Event]) -> None:
        for event in events:
            origin, ranks = origin_of(event.event_id), self._ranks[event.session_id]
            stem = origin._replace(correction="").event_id if origin else ranks.first_reading(event).event_id
            # A later part of an export names the event by its first id.
            self._successors[event.event_id] = self._successors[stem] = stem + self._suffix
            self._wanted.append(renaming(event, self._successors)._replace(event_id=stem + self._suffix))

    def _transcript(self, generation: Generation, stored: Sequence[StoredEvent]) -> Transcript | None:
        """None for a file that an import would skip today. Whatever it gave was misread."""
        source, session_id = self.sources[generation], self._session_id
        found = FORMATS_BY_NAME[source.format or ""]
        path = Path(
            os.devnull, source.path
        )  # It leads nowhere, so no parser depends on the files that are around today.
        is_side_file = found.claims.__func__ is not Format.claims.__func__  # type: ignore[attr-defined]
        is_told_by_content = (
            not is_side_file or next((other for other in FORMATS if other.claims(path)), found) is not found
        )
        try:
            if (
                found is not SdkEntries
                and is_told_by_content
                and not any(self._erasures.of(each.event, each.record) for each in stored)
            ):
                found, session_id = _identify(source, path, stored, found, session_id)
        except BadInput as error:
            self.notices.append(Notice(source.path, None, f"only its bytes are kept: {error}"))
            self._unrelated.add(generation)
            return None
        self._unrelated.update([generation] if session_id != self._session_id else [])
        parser = SdkEntries(session_id, self._store.version) if found is SdkEntries else found(session_id, path)
        return Transcript(self._store, generation, RecordReader(parser), self._suffix)

    def _reread(self, transcript: Transcript, carriers: Sequence[StoredEvent]) -> None:
        generation, source = transcript.generation, self.sources[transcript.generation]
        parsed = [transcript.reader.parse(carrier.record or b"") for carrier in carriers]
        is_pushed = FORMATS_BY_NAME[source.format or ""] in (SdkEntries, *DATABASE_FORMATS)
        stored = {record.number: self._by_record[generation, record.number] for record in parsed}
        # Masks hide what a parser goes by, so an erased record keeps the events that it has.
        erased = {
            record.number
            for record, carrier in zip(parsed, carriers, strict=True)
            if self._erasures.of(carrier.event, record.raw) or any(map(self._erasures.of, stored[record.number]))
        }
        settled = {number: [renaming(event, self._successors) for event in events] for number, events in stored.items()}
        self._aligner.taken = self._taken[generation]
        self._aligner.taken |= self._superseded
        alignment = self._aligner.align(
            (part._replace(is_masked=record.number in erased) for record in parsed for part in record.parts),
            settled if source.revision and not self._is_corrected else {},
            by_ids=is_pushed,
        )
        alignment.edited |= held_apart(
            self._store, transcript.session_id, (part for record in parsed for part in record.parts)
        )
        if not is_pushed:
            alignment.supersede_mirrors(self._store)
        compaction, repeats_after = (0, 0) if is_pushed else alignment.last_compaction(), None
        for record in parsed:
            logged = stored[record.number]
            # What it was known from may have been replaced by a later source that can't be read again.
            if record.number in erased or (self._skips_some and self._was_known(generation, record.number)):
                transcript.note(record, alignment, is_logged=True)
                self._keep(logged)
                continue
            for place in (part.place for part in record.parts if part.place in alignment.superseded):
                self._superseded.add(old := alignment.superseded[place])
                self._successors[old.event.event_id] = transcript.event_id(place)
            # Whether a file was an older copy can't be told from its bytes. What was logged for the record shows it.
            types = {event.type for event in logged}
            is_older_copy = bool(alignment.same) and [event.payload for event in logged if event.type == "record"] == [
                KNOWN
            ]
            if is_older_copy or "repeat" in types:  # Otherwise it goes the way of the record before it.
                repeats_after = compaction if "repeat" in types else None
            added = transcript.additions(record, alignment, repeats_after, is_older_copy=is_older_copy)
            added = _with_links(logged, added, record.number) or [
                Part.of(Draft(KNOWN), transcript.session_id, (record.number, 0))
            ]
            wanted = [_as_event(part, transcript) for part in added]
            for part in added:
                self._load(part.session_id)
            self._successors |= self._pair_messages(logged, wanted)
            self._wanted += [renaming(event, self._successors) for event in wanted]

    def _was_known(self, generation: Generation, record: int) -> bool:
        """Whether another source has the record's messages, because it came first or took their place."""
        logged = self._by_record[generation, record]
        return [event.payload for event in logged] == [KNOWN] or (
            all(event.type != "message" for event in logged)
            and generation.is_mirror(self._store)
            and any(event.type == "message" for event in generation.events(self._store, record))
        )

    def _pair_messages(self, logged: Sequence[Event], wanted: Sequence[Event]) -> dict[str, str]:
        """Which of a record's messages takes the place of which: one that reads the same, or else the next in order."""
        old, new = ([event for event in events if event.type == "message"] for events in (logged, wanted))
        index: LoggedMessages[str] = LoggedMessages()
        index.add((event.data, event.event_id) for event in new)
        same = already_logged(index, [event.data for event in old], oldest_first=True)
        self._is_corrected |= len(old) != len(new) or None in same
        taken = set(same)
        rest = (event.event_id for event in new if event.event_id not in taken)
        pairs = ((event.event_id, found or next(rest, None)) for event, found in zip(old, same, strict=True))
        return {old_id: new_id for old_id, new_id in pairs if new_id}

    def _sealed(self, event: Event) -> SealedEvent:
        """An event that is only moved keeps a recorded answer's bytes, and the commitment that other logs know it by.

        If it was erased, it stays known as that.
        """
        stored = self._store.at(event.position)
        record = stored.record if stored and not origin_of(event.event_id) else None
        sealed = seal(event.session_id, event.event_id, event.type, event.data, event.occurred_at, record)
        if stored and (erasure := self._erasures.of(stored.event)):
            reason = IN_ANOTHER_LOG.format("that it came from") if erasure.is_withheld else ON_ARRIVAL
            return sealed._replace(commitment=stored.commitment, masked_because=reason)
        if stored and (stored.event.data, stored.record) == (event.data, record):
            return sealed._replace(salt=stored.salt, commitment=stored.commitment)
        return sealed


def _as_event(part: Part, transcript: Transcript) -> Event:
    event_id = transcript.event_id(part.place)
    return Event(0, part.session_id, 0, event_id, part.type, part.draft.occurred_at, "", part.data)


def _with_links(logged: Sequence[Event], parts: list[Part], record: int) -> list[Part]:
    """A session's parent or project may have been told by the files around it, which the log does not keep.

    A merge may also have renamed its parent.
    """
    for old, key in product(logged, ("parent_session_id", "project")):
        if old.type == "session" and (value := old.form.get(key)) and (origin := origin_of(old.event_id)):
            same = [part for part in parts if (part.type, part.session_id) == ("session", old.session_id)]
            replaceable = {None, "", RENAMED.sub("", value)} - {value}
            if not same and len(old.form) == 1 and (payload := old.payload):
                place = record, max([origin.part, *(part.place[1] + 1 for part in parts)])
                parts.append(Part.of(Draft(payload, old.occurred_at), old.session_id, place))
            elif same and {getattr(part.draft.payload, key) for part in same} <= replaceable:
                parts[parts.index(same[0])] = same[0].changed(**{key: value})
    return parts


def _identify(
    source: Source, path: Path, stored: Sequence[StoredEvent], found: type[Format], session_id: str
) -> tuple[type[Format], str]:
    """The format and session that today's parsers give a file. A file that they refuse raises BadInput."""
    stream = BytesIO(b"".join(carrier.record or b"" for carrier in stored))
    today = detect(path, stream)
    if today is None or today.layout != found.layout:
        return found, session_id
    # A stream's session may have been named by hand. Today's parser saw the whole path, and we have only its end.
    if source.path != stream_name(session_id) and (today is not found or source.revision != found.revision):
        session_id = readable(today.own_session_id(path, records(stream, today.layout)) or session_id)
        check_session_id(session_id)
    return today, session_id
