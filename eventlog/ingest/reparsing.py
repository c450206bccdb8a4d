"""Reading the log's own source records again with today's parsers, and appending the corrections.

For each session we work out the events that today's parsers would have logged, and compare them with those in the log.
Events that are no longer given are withdrawn. An event can only be added at the end, so from the first one that is new
or different, the rest of the session is withdrawn too and appended again in the right order. No projection or reader
needs to know: they never see a withdrawn event.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from io import BytesIO
from itertools import groupby, product
from pathlib import Path
from typing import NamedTuple, cast

import attrs

from eventlog.audit.erasure import reset_projections
from eventlog.errors import BadInput, EventLogError, StorageError, VersionConflict
from eventlog.formats.base import Format
from eventlog.formats.detect import detect, records
from eventlog.formats.registry import FORMATS
from eventlog.ingest.files import DATABASE_FORMATS
from eventlog.ingest.forks import inheritances
from eventlog.ingest.importer import TRIES_MAX
from eventlog.ingest.matching import Fingerprint, Matcher, Matches, has_redactions, logged_events
from eventlog.ingest.mirror import SdkEntries
from eventlog.ingest.reading import ParsedRecord, RecordReader, stream_name
from eventlog.ingest.summary import Notice
from eventlog.ingest.transcript import Transcript
from eventlog.log import EventLog
from eventlog.model.codec import encode
from eventlog.model.event import Event
from eventlog.model.jsontext import from_data, readable, to_data
from eventlog.model.masking import is_stub
from eventlog.model.payloads import (
    MASK,
    REDACTIONS_STREAM,
    REPARSES_STREAM,
    Reparse,
    SessionDetails,
    Source,
    Withdrawal,
)
from eventlog.model.times import now
from eventlog.store.rows import SealedEvent, StoredEvent, check_session_id, new_event_id, seal, seal_payload
from eventlog.store.sources import CORRECTION_MARK, Generation, original_id, record_of, sources_in
from projections.events import withdrawal_prefix
from projections.matching import LoggedMessages, already_logged

_FORMATS: dict[str, type[Format]] = {each.name: each for each in FORMATS} | {SdkEntries.name: SdkEntries}
# The order of these events matters only among their own type, so correcting one leaves the conversation alone.
_ORDER_FREE = ("title", "tag", "totals", "record", "damaged", "spill")
# These must stay where they are.
_FIXED = ("source", "fork", "withdrawal")
_REFERRING = ("retraction", "repeat", "inheritance")

# Which record: its generation, and its number there.
_RecordKey = tuple[Generation, int]


@attrs.define
class ReparseSummary:
    sources: int = 0  # Generations that were read again.
    sessions: int = 0  # Sessions that were corrected.
    events: int = 0  # Events that were appended, apart from the withdrawals themselves.
    withdrawn: int = 0
    failed: int = 0  # Sessions that could not be read again, and are as they were.
    notices: list[Notice] = attrs.field(factory=list, repr=False)


def is_reparse_due(log: EventLog) -> bool:
    """Whether an older parser read some source last. It reads only the source events."""
    last = log.store.at_version(REPARSES_STREAM, log.store.version(REPARSES_STREAM))
    revisions = cast(Reparse, last.event.payload).revisions if last else {}
    for _, event, source in sources_in(log.store):
        if found := _FORMATS.get(source.format or ""):
            reread = revisions.get(found.name, 0) if last and event.position < last.event.position else 0
            if max(source.revision or 0, reread) < found.revision:
                return True
    return False


def reparse(log: EventLog, *, on_progress: Callable[[int, int], None] | None = None) -> ReparseSummary:
    """Read the log's source records with today's parsers, and append what is new or corrected. No event is changed.

    Each session is corrected whole or not at all, so it is safe to interrupt. `on_progress` is given the number of
    sessions done and the number in all.
    """
    summary, corrected = ReparseSummary(), set()
    session_ids = list(dict.fromkeys(event.session_id for _, event, _ in sources_in(log.store)))
    for done, session_id in enumerate(session_ids, 1):
        try:
            corrected |= _reparse_session(log, session_id, summary)
        except (VersionConflict, _Unreadable) as error:
            summary.failed += 1
            summary.notices.append(Notice(session_id, None, f"left as it was: {error}"))
        if on_progress:
            on_progress(done, len(session_ids))
    summary.sessions = len(corrected)
    log.catch_up()
    # A corrected message may turn out to be one that a fork copied.
    for session_id in session_ids if is_reparse_due(log) or corrected else ():
        with log.transaction():
            summary.events += len(log.write(inheritances(log, session_id)))
    if not summary.failed and is_reparse_due(log):
        revisions = {name: each.revision for name, each in _FORMATS.items()}
        log.write([seal_payload(REPARSES_STREAM, Reparse(revisions), now())])
    log.catch_up()
    return summary


class _Unreadable(EventLogError):
    """A source can't be read again."""


def _reparse_session(log: EventLog, session_id: str, summary: ReparseSummary) -> set[str]:
    """Correct what a session's sources gave. Returns the sessions that changed, which may include its subagents."""
    for tries_left in reversed(range(TRIES_MAX)):
        rereading = _Rereading(log, session_id)
        corrections = [each for each in rereading.corrections() if each.withdrawn or each.events]
        try:
            if corrections:
                with log.transaction(fold=False) as db:
                    log.write([event for each in corrections for event in each.sealed()], expect=rereading.versions)
                    if any(each.withdrawn for each in corrections):
                        reset_projections(db, log.projections)
            break
        except VersionConflict:
            if not tries_left:
                raise
    summary.notices += rereading.notices if corrections else []
    summary.sources += len(rereading.sources)
    summary.events += sum(len(each.events) for each in corrections)
    summary.withdrawn += sum(len(each.withdrawn) for each in corrections)
    return {each.session_id for each in corrections}


class _Correction(NamedTuple):
    session_id: str
    withdrawn: list[str]
    events: list[Event]

    def sealed(self) -> Iterator[SealedEvent]:
        if self.withdrawn:
            event_id = withdrawal_prefix(self.session_id) + new_event_id()
            yield seal_payload(self.session_id, Withdrawal(tuple(self.withdrawn)), None, event_id)
        for event in self.events:
            yield seal(self.session_id, event.event_id, event.type, event.data, event.occurred_at)


class _Rereading:
    """The sources of one session, read again in the order in which their records were logged.

    A wanted event is one that the log should have. Its `position` is where its record, or its original, was logged.
    """

    def __init__(self, log: EventLog, session_id: str) -> None:
        self._log, self._store, self._session_id = log, log.store, session_id
        self.versions = {name: log.store.version(name) for name in (session_id, REDACTIONS_STREAM)}
        self._suffix = f"{CORRECTION_MARK}{log.position}"
        self._has_redactions = has_redactions(log.store)
        self.sources = {
            each: source for each, _, source in sources_in(log.store, session_id) if source.format in _FORMATS
        }
        self.notices: list[Notice] = []
        self._logged: dict[str, list[Event]] = {}  # By session.
        self._by_record: dict[_RecordKey | None, list[Event]] = defaultdict(list)  # The same events.
        self._wanted: list[Event] = []  # From the records that were read again.
        self._reread: set[_RecordKey] = set()
        # Generations that were taken for a rewrite of the one before, so what they retracted is put back.
        self._unrelated = {
            each
            for each, source in self.sources.items()
            if not source.revision and _path_before(self.sources, each) not in (None, source.path)
        }
        self._successors: dict[str, str] = {}  # By the id of a logged event: the id of the wanted one in its place.
        self._record_position = cache(lambda key: key[0].events(self._store, key[1])[0].position)

    def corrections(self) -> list[_Correction]:
        try:
            self._read_sources()
        except (StorageError, ValueError) as error:
            raise _Unreadable(error) from error
        wanted = [*self._wanted, *(copy for events in self._logged.values() for copy in self._left_alone(events))]
        by_session = defaultdict(list)
        for event in sorted(wanted, key=lambda event: event.position):
            by_session[event.session_id].append(event)
        return [self._compare(name, logged, by_session[name]) for name, logged in self._logged.items()]

    def _load(self, session_id: str) -> None:
        if session_id not in self._logged:
            self.versions.setdefault(session_id, self._store.version(session_id))
            events = [each for each in logged_events(self._store, [session_id]) if each.type not in _FIXED]
            self._logged[session_id] = events
            for event in events:
                self._by_record[record_of(event.event_id)].append(event)

    def _read_sources(self) -> None:
        stored = {generation: list(generation.stored_records(self._store)) for generation in self.sources}
        if any(is_stub(each.record) for found in stored.values() for each in found):
            return  # A parser needs every record, and some were pruned.
        self._load(self._session_id)
        for generation in self.sources:
            for session_id in generation.session_ids(self._store):
                self._load(session_id)
        # Only an export that left some records out has gaps, and a parser needs them all.
        whole = {
            each: found
            for each, found in stored.items()
            if found and record_of(found[-1].event.event_id) == (each, len(found))
        }
        transcripts = {}
        for each, found in list(whole.items()):
            try:
                transcripts[each] = self._transcript(each, found)
            except BadInput as error:  # An import would skip it today, so whatever it gave was misread.
                self.notices.append(Notice(self.sources[each].path, None, f"only its bytes are kept: {error}"))
                self._reread.update((each, number) for number in range(1, len(whole.pop(each)) + 1))
                self._unrelated.add(each)
        last = {each: found[-1].event.position for each, found in whole.items()}
        matchers: dict[Generation, tuple[Matcher, int]] = {}  # Each with how many wanted events it has learnt.
        in_order = sorted((each.event.position, generation, each) for generation in whole for each in whole[generation])
        for generation, run in groupby(in_order, key=lambda each: each[1]):
            some = [each for _, _, each in run]
            matcher, learnt = matchers.pop(generation) if generation in matchers else (self._matcher(), 0)
            matcher.learn(each for each in self._wanted[learnt:] if not generation.holds(each.event_id))
            self._read(transcripts[generation], some, matcher)
            if some[-1].event.position < last[generation]:
                matchers[generation] = matcher, len(self._wanted)

    def _matcher(self) -> Matcher:
        """It starts with the events that came from no source of this session, such as recorded calls."""
        others = (
            event
            for event in self._logged[self._session_id]
            if not any(generation.holds(event.event_id) for generation in self.sources)
        )
        return Matcher(has_redactions=self._has_redactions).learn(others)

    def _transcript(self, generation: Generation, stored: Sequence[StoredEvent]) -> Transcript:
        source = self.sources[generation]
        found: type[Format] = _FORMATS[source.format or ""]
        session_id = self._session_id
        if source.format == SdkEntries.name:
            return Transcript(self._log, generation, RecordReader(SdkEntries(session_id, self._store)))
        # A path that leads nowhere, so that no parser's answer depends on the files that are around today.
        path = Path(os.devnull, source.path)
        is_side_file = found.claims.__func__ is not Format.claims.__func__  # type: ignore[attr-defined]
        claimant = next((each for each in FORMATS if each.claims(path)), found)
        if (not is_side_file or claimant is not found) and not any(map(self._is_redacted, stored)):
            found, session_id = _identify(source, path, stored, found, session_id)
        if session_id != self._session_id:
            self._unrelated.add(generation)
        return Transcript(self._log, generation, RecordReader(found(session_id, path)))

    def _is_redacted(self, stored: StoredEvent) -> bool:
        if not self._has_redactions:
            return False
        logged = self._by_record.get(record_of(stored.event.event_id), ())
        return stored.is_masked or MASK.encode() in (stored.record or b"") or any(MASK in each.data for each in logged)

    def _read(self, transcript: Transcript, stored: Sequence[StoredEvent], matcher: Matcher) -> None:
        generation, source = transcript.generation, self.sources[transcript.generation]
        parsed = [transcript.reader.parse(each.record or b"") for each in stored]
        is_pushed = _FORMATS[source.format or ""] in (SdkEntries, *DATABASE_FORMATS)
        # Anything fits a masked message that has no id or time. So it matches only where import found nothing new.
        logged_here = (event for record in parsed for event in self._by_record.get((generation, record.number), ()))
        had_new_messages = any(event.type == "message" for event in logged_here)
        matches = matcher.match(parsed, trusts=lambda _: not had_new_messages, by_ids=is_pushed)
        compaction, repeats = (0, 0) if is_pushed else matches.last_compaction(), False
        for record, carrier in zip(parsed, stored, strict=True):
            key, position = (generation, record.number), carrier.event.position
            logged = self._by_record.get(key, [])
            self._reread.add(key)
            if self._is_redacted(carrier):  # Masks hide what the parser goes by, so the logged events know better.
                transcript.pass_over(record, matches)
                self._wanted += [self._copy(event, position) for event in logged]
                continue
            if source.revision and matcher.by_id:
                self._keep_guess(record, logged, matcher, matches)
            # Whether a file was an older copy can't be told from its bytes. What was logged for the record shows it.
            types = {event.type for event in logged}
            is_older_copy = bool(matches.same) and [event.data for event in logged] == ['{"kind":"known"}']
            if is_older_copy or types & {"message", "repeat"}:  # Otherwise it goes the way of the record before it.
                repeats = "repeat" in types
            parts = transcript.new_parts(
                record,
                matches,
                lambda part, _, repeats=repeats: repeats and part > compaction,  # type: ignore[misc]
                is_older_copy=is_older_copy,
                id_suffix=self._suffix,
            )
            wanted = []
            for number, part in parts.items():
                self._load(part.session_id)
                event_id = generation.event_id(record.number, number) + self._suffix
                time = part.draft.occurred_at
                wanted.append(Event(position, part.session_id, 0, event_id, part.type, time, "", part.data))
            wanted = self._with_parent_links(logged, wanted, position)
            self._successors |= _pair_messages(logged, wanted)
            self._wanted += wanted

    def _keep_guess(self, record: ParsedRecord, logged: Sequence[Event], matcher: Matcher, matches: Matches) -> None:
        """A message with no id or time is told by its neighbours, and the file may have gained some since the import.

        So the import's answer stands, as long as the message reads the same.
        """
        parts = [(index, part) for index, part in enumerate(record.parts) if part.type == "message"]
        events = [event for event in logged if event.type in ("message", "repeat")]
        if len(parts) != 1 or len(events) != 1:
            return
        [(index, part)], [event] = parts, events
        fingerprint = Fingerprint.of(part.session_id, part.type, part.data, part.draft.occurred_at)
        if fingerprint.is_unique:
            return
        if event.data == part.data:
            matches.same.pop((record.number, index), None)
            matches.edited.discard((record.number, index))
        elif event.type == "repeat":
            for event_id in from_data(event.data)["event_ids"]:
                original = matcher.by_id.get(self._successors.get(event_id, event_id))
                if original and original.fingerprint.content == fingerprint.content:
                    matches.same[record.number, index] = original

    def _with_parent_links(self, logged: Sequence[Event], wanted: list[Event], position: int) -> list[Event]:
        """A session's parent or project may have been told by the files around it, which the log does not keep."""
        for old, name in product(logged, ("parent_session_id", "project")):
            if old.type == "session" and (value := from_data(old.data).get(name)):
                same = [each for each in wanted if (each.type, each.session_id) == ("session", old.session_id)]
                forms = [from_data(each.data) for each in same]
                if not same and len(from_data(old.data)) == 1:
                    wanted.append(self._copy(old, position))
                elif same and not any(name in form for form in forms):
                    details = attrs.evolve(cast(SessionDetails, same[0].payload), **{name: value})
                    wanted[wanted.index(same[0])] = same[0]._replace(data=encode(details)[1])
        return wanted

    def _left_alone(self, logged: Iterable[Event]) -> Iterator[Event]:
        """The events that came from no record that was read again. They keep their place among those that did."""
        for event in logged:
            if key := record_of(event.event_id):
                if key not in self._reread:
                    yield self._copy(event, self._record_position(key))
            elif not any(generation.holds(event.event_id) for generation in self._unrelated):
                original = self._store.find(original_id(event.event_id))
                yield self._copy(event, original.event.position if original else event.position)

    def _copy(self, event: Event, position: int) -> Event:
        self._successors[event.event_id] = event_id = original_id(event.event_id) + self._suffix
        return event._replace(position=position, event_id=event_id)

    def _compare(self, session_id: str, logged: Sequence[Event], wanted: Sequence[Event]) -> _Correction:
        # By content: the indexes of the logged events, the first one last.
        unused: dict[tuple[object, ...], list[int]] = defaultdict(list)
        for index, event in reversed(list(enumerate(logged))):
            unused[_sameness(event)].append(index)
        # Order is kept within a lane: the conversation is one, and each order-free type is another.
        reached: dict[str, int] = {}  # By lane: the index of the last logged event that stays.
        staying: dict[str, str] = {}  # By the id of a wanted event: the id of the logged one that it is.
        appended = []
        for event in wanted:
            if event.type in _REFERRING:
                form = from_data(event.data)
                event_ids = (self._successors.get(each, each) for each in form["event_ids"])
                event = event._replace(
                    data=to_data(form | {"event_ids": [staying.get(each, each) for each in event_ids]})
                )
            lane, indexes = event.type if event.type in _ORDER_FREE else "", unused[_sameness(event)]
            while lane != "record" and indexes and indexes[-1] <= reached.get(lane, -1):  # Records have no order.
                indexes.pop()
            if indexes:
                reached[lane] = indexes.pop()
                staying[event.event_id] = logged[reached[lane]].event_id
            else:
                appended.append(event)
                reached[lane] = len(logged)
        kept = set(staying.values())
        return _Correction(session_id, [event.event_id for event in logged if event.event_id not in kept], appended)


def _identify(
    source: Source, path: Path, stored: Sequence[StoredEvent], found: type[Format], session_id: str
) -> tuple[type[Format], str]:
    """The format and session that today's parsers give a file. A file that they refuse raises BadInput."""
    stream = BytesIO(b"".join(each.record or b"" for each in stored))
    today = detect(path, stream)
    if today is None or today.layout != found.layout:
        return found, session_id
    # A stream's session may have been named by hand. Today's parser saw the whole path, and we have only its end.
    if source.path != stream_name(session_id) and (today is not found or source.revision != found.revision):
        check_session_id(
            session_id := readable(today.own_session_id(path, records(stream, today.layout)) or session_id)
        )
    return today, session_id


def _path_before(sources: dict[Generation, Source], generation: Generation) -> str | None:
    """The first release took files of one name in different folders for generations of one source."""
    earlier = sources.get(generation._replace(number=generation.number - 1))
    return earlier.path if earlier else None


def _sameness(event: Event) -> tuple[object, ...]:
    origin = record_of(event.event_id) or original_id(event.event_id)
    return origin, event.type, event.occurred_at, event.data


def _pair_messages(logged: Sequence[Event], wanted: Sequence[Event]) -> dict[str, str]:
    """Which of a record's messages takes the place of which: one that reads the same, or else the next in order."""
    old, new = ([event for event in events if event.type == "message"] for events in (logged, wanted))
    index: LoggedMessages[str] = LoggedMessages()
    index.add((event.data, event.event_id) for event in new)
    same = already_logged(index, [event.data for event in old], oldest_first=True)
    taken = set(same)
    rest = (event.event_id for event in new if event.event_id not in taken)
    pairs = ((event.event_id, found or next(rest, None)) for event, found in zip(old, same, strict=True))
    return {old_id: new_id for old_id, new_id in pairs if new_id}
