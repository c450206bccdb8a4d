"""Which of this log's sessions, files and events are the same as those of another log. Nothing here writes."""

import re
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import PurePosixPath
from typing import NamedTuple, Self, cast

from eventlog.formats.base import Draft
from eventlog.ingest.matching import Fingerprint, Matcher, Matches, compare_data, logged_events
from eventlog.ingest.other_log import OtherFile, OtherLog, SourceId
from eventlog.ingest.reading import ParsedRecord, Part
from eventlog.model.event import Event
from eventlog.model.masking import blank_record, unmask
from eventlog.model.messages import COUNTERS
from eventlog.model.payloads import MASK, OtherRecord, Source
from eventlog.model.times import timestamp
from eventlog.store.pruned import Stub
from eventlog.store.rows import ID_LENGTH_MAX
from eventlog.store.sources import Generation, source_key, sources_in
from eventlog.store.store import Store
from projections.usage import usage_in

# An id that an agent made at random or from the clock, which no unrelated session has: a UUID, for example.
_UNIQUE_NAME = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{13}|(?=[A-Za-z]*\d)[A-Za-z0-9]{24}")
_RENAMED = re.compile(r"~[0-9a-f]{8}$")
# How long before and after the proxy's record of a call its transcript may have it.
_WRITTEN_BEFORE_MAX, _WRITTEN_AFTER_MAX = timedelta(minutes=10), timedelta(seconds=10)


class Said(NamedTuple):
    """Events of the other log, in the shape of a parsed record, so that the rules of import apply to them."""

    number: int
    raw: bytes
    parts: list[Part]

    @classmethod
    def of(cls, events: list[Event], names: dict[str, str], raw: bytes = b"") -> Self:
        drafts = (Draft(each.payload or OtherRecord(), each.occurred_at) for each in events)
        pairs = zip(drafts, events, strict=True)
        return cls(events[0].position, raw, [Part(d, names[e.session_id], e.type, e.data, None) for d, e in pairs])

    @property
    def record(self) -> ParsedRecord:
        return cast(ParsedRecord, self)


class Counterparts:
    def __init__(self, store: Store, other: OtherLog) -> None:
        self._store, self._other, self._mark = store, other, other.log_id[:8]
        self._files_of: dict[str, list[OtherFile]] = defaultdict(list)
        for file in other.files.values():
            self._files_of[file.session_id].append(file)
        self.names: dict[str, str] = {}  # By their session id: ours.
        for session_id in other.sessions:
            self.names[session_id] = self._name_for(session_id)
        self.versions = {name: store.version(name) for name in self.names.values()}
        self.generations: dict[Generation, Generation] = {}
        self.records_had: dict[Generation, int] = {}  # By their generation, if this log has it.
        for generation, file in other.files.items():
            self._pair_file(generation, file)
        self._ids: dict[str, str] = {}  # Those that are not from a source, and must change.
        for session_id in other.sessions:
            self._pair_ids(session_id)
        self.matches = Matches()  # By position in the other log, and 0.
        self._same: dict[str, str] = {}  # By the id of their event: that of ours which says the same.
        self.ahead: set[str] = set()  # Their sessions of which this log has messages that they lack.
        self.copies: set[int] = set()  # Their recorded messages that this log has from a transcript.

    def event_id(self, theirs: str) -> str:
        """The id that one of their events has here, or would get."""
        stem, suffix = (theirs.removesuffix(":inherited"), ":inherited" * theirs.endswith(":inherited"))
        if (found := SourceId.of(stem)) and (generation := self.generations.get(found.generation)):
            return f"{generation.prefix}{found.record}:{found.part}{suffix}"
        return self._ids.get(theirs, theirs)

    def reference(self, theirs: str) -> str:
        """The id of the event that stands here for one of theirs."""
        return self._same.get(theirs) or self.event_id(theirs)

    def has(self, event: Event) -> bool:
        sql = "SELECT 1 FROM events WHERE event_id = ? AND type = ?"
        return bool(self._store.fetch(sql, (self.event_id(event.event_id), event.type)))

    def _name_for(self, session_id: str) -> str:
        stem = _RENAMED.sub("", session_id)
        apart = f"{stem[: ID_LENGTH_MAX - 9]}~{self._mark}"
        sql = """
            SELECT session_id FROM events
            WHERE version = 1 AND (session_id = ?1 OR session_id BETWEEN ?1 || '~0' AND ?1 || '~g')
        """
        namesakes = [str(name) for (name,) in self._store.fetch(sql, (stem,)) if _RENAMED.sub("", name) == stem]
        taken = set(self.names.values()) if namesakes else set()
        for name in sorted(namesakes, key=lambda name: (name != apart, name != session_id)):
            if name not in taken and self._is_same(session_id, name):
                return name
        if session_id not in namesakes and session_id not in taken:
            return session_id
        while apart in namesakes or apart in taken or apart in self._other.sessions:
            apart = f"{apart[:-8]}{source_key(session_id, apart)[:8]}"
        return apart

    def _is_same(self, theirs: str, ours: str) -> bool:
        if theirs == ours and _UNIQUE_NAME.search(ours):
            return True
        # A merge keeps an event's commitment, and so does a redaction.
        sql = "SELECT commitment FROM events WHERE session_id = ?"
        commitments = {commitment for (commitment,) in self._store.fetch(sql, (ours,))}
        if any(each.commitment in commitments for each in self._other.stored(theirs)):
            return True
        said, calls = defaultdict(list), set()
        for event in self._store.of_type("message", ours):
            fingerprint = Fingerprint.of("", event.type, event.data, event.occurred_at)
            if fingerprint.is_unique and SourceId.of(event.event_id):
                said[fingerprint.shape].append(event.data)
            calls.add(_call_in(event))
        for event in (each for each in self._other.events(theirs) if each.type == "message"):
            alike = said.get(Fingerprint.of("", event.type, event.data, event.occurred_at).shape, ())
            if any(compare_data(data, event.data).fits or compare_data(event.data, data).fits for data in alike):
                return True
            # A recording and a transcript of one run agree on little but the ids of its calls.
            if (call := _call_in(event)) and (call[0], not call[1]) in calls:
                return True
        return any(
            self._agree(file, generation, is_strict=not file.source or file.source.origin != source.origin)
            for file in self._files_of[theirs]
            for generation, source in self._namesake_files(file, ours)
        )

    def _namesake_files(self, file: OtherFile, session_id: str) -> list[tuple[Generation, Source]]:
        name = file.source and PurePosixPath(file.source.path).name
        sources = sources_in(self._store, session_id)
        return [(generation, source) for generation, _, source in sources if PurePosixPath(source.path).name == name]

    def _agree(self, file: OtherFile, ours: Generation, *, is_strict: bool = False) -> int:
        """How many records two generations share, if one begins with the other. If `is_strict`, masks fit nothing."""
        shared = 0
        for stored in ours.stored_records(self._store):
            found = SourceId.of(stored.event.event_id)
            if found and found.record in file.records:
                mine, theirs = stored.record or b"", self._other.at(file.records[found.record]).record or b""
                if not (_are_alike(mine, theirs) if not is_strict else mine == theirs and not Stub.read(mine)):
                    return 0
                shared += 1
        return shared

    def _pair_file(self, theirs: Generation, file: OtherFile) -> None:
        name = self.names[file.session_id]
        own = [each for each, _ in self._namesake_files(file, name)] if self.versions[name] else []
        taken = set(self.generations.values()) if own else set()
        key = theirs.source_key
        sql = "SELECT session_id FROM events WHERE event_id > ?1 || ':' AND event_id < ?1 || ';' LIMIT 1"
        owner = self._store.fetch(sql, (key,))
        is_ours = not owner or any(each.source_key == key for each in own) or owner == [(name,)]
        generation = Generation(key if name == file.session_id and is_ours else source_key(name, key), theirs.number)
        if not file.source and generation.has_events(self._store):  # Part of an export can lack the source event.
            own = [generation]
        for each in sorted(own, key=lambda each: each != generation):
            if each not in taken:
                count = each.extent(self._store)[0]
                is_empty = not (count and file.records) and (each == generation or count == len(file.records))
                if is_empty or self._agree(file, each):
                    last = self._store.at(each.extent(self._store)[1] or 0)
                    found = last and SourceId.of(last.event.event_id)
                    self.generations[theirs], self.records_had[theirs] = each, found.record if found else 0
                    return
        while generation.has_events(self._store) or generation in taken:
            generation = generation._replace(number=generation.number + 1)
        self.generations[theirs] = generation

    def _pair_ids(self, session_id: str) -> None:
        """Programs choose their own event ids, so two logs can have one id for different events."""
        for stored in self._other.stored(session_id):
            event = stored.event
            if SourceId.of(event.event_id.removesuffix(":inherited")):
                continue
            stem = re.sub(r"^[0-9a-f]{8}@", "", event.event_id)
            apart = f"{self._mark}@{stem}"[:ID_LENGTH_MAX]
            found = {each: self._store.find(each) for each in dict.fromkeys((event.event_id, stem, apart))}
            sameness = (self.names[session_id], event.type, event.occurred_at)
            same = (
                each for each, mine in found.items() if mine and (mine.event.session_id, *mine.event[4:6]) == sameness
            )
            # An id that begins like a source's would be taken for part of that file.
            is_free = not found[event.event_id] and not re.match(r"[0-9a-f]+:\d+:", event.event_id)
            if (chosen := next(same, event.event_id if is_free else apart)) != event.event_id:
                self._ids[event.event_id] = chosen

    def match(self, is_theirs: Callable[[int], bool]) -> None:
        """Find the messages that the two logs have under different ids. `is_theirs` tells a position merged from it."""
        has_transcripts = bool(
            self._store.fetch("SELECT 1 FROM events INDEXED BY source_events WHERE type = 'source' LIMIT 1")
        )
        for session_id, name in self.names.items():
            events = self._other.events(session_id)
            shared = {self.event_id(each.event_id) for each in events if self.versions[name] and self.has(each)}
            new = [each for each in events if self.event_id(each.event_id) not in shared]
            if has_transcripts:
                self._find_copies(new, name, is_theirs)
            if not (new and self.versions[name]):
                continue
            mine = [each for each in logged_events(self._store, [name]) if each.event_id not in shared]
            matcher = Matcher(has_redactions=True).learn(mine)
            found = matcher.match(Said.of([each], self.names).record for each in self._as_ours(new, mine))
            self.matches.same |= found.same
            self.matches.edited |= found.edited
            self._same |= {e.event_id: found.same[e.position, 0].event_id for e in new if (e.position, 0) in found.same}
            if "message" in found.missing_types:
                self.ahead.add(session_id)

    def _as_ours(self, theirs: list[Event], mine: list[Event]) -> list[Event]:
        """Matching expects masks only in this log. So a masked event of theirs is matched as ours that it fits."""
        by_shape = defaultdict(list)
        for event in mine if any(MASK in each.data for each in theirs) else ():
            by_shape[Fingerprint.of("", event.type, event.data, event.occurred_at).shape].append(event)
        events = []
        for event in theirs:
            alike = by_shape[Fingerprint.of("", event.type, event.data, event.occurred_at).shape] if by_shape else []
            fit = next(
                (each for each in alike if MASK in event.data and compare_data(event.data, each.data).fits), None
            )
            if fit:
                alike.remove(fit)
            events.append(event._replace(data=fit.data) if fit else event)
        return events

    def _find_copies(self, events: list[Event], name: str, is_theirs: Callable[[int], bool]) -> None:
        """A call that their proxy recorded is a copy if a transcript here has it, and so is what its request added."""
        is_copy = False
        for event in reversed(events):
            if event.type == "message" and not SourceId.of(event.event_id):
                if '"proxy":' in event.data and event.form["role"] == "assistant":
                    sessions = [session for position, session in self._imported_calls(event) if not is_theirs(position)]
                    is_copy = name in sessions
                    self.copies.update([event.position] if sessions else [])
                elif is_copy:
                    self.copies.add(event.position)

    def _imported_calls(self, recorded: Event) -> list[tuple[int, str]]:
        form, calls = recorded.form, "SELECT position, responses.session_id FROM responses JOIN events USING (position)"
        sql = f"{calls} WHERE response_key >= ?1 || ' ' AND response_key < ?1 || '!' AND instr(event_id, ':')"
        found = self._store.fetch(sql, (f"id {form['response_id']}",)) if "response_id" in form else []
        if found or not (usage := usage_in(form)).output_tokens or not "1" < (recorded.occurred_at or "") < "9":
            return found
        time = datetime.fromisoformat(recorded.occurred_at or "")
        sql = f"""
            {calls} WHERE responses.occurred_at BETWEEN ? AND ? AND ({", ".join(COUNTERS)}) = (?, ?, ?, ?)
            AND instr(event_id, ':') AND +response_key NOT GLOB 'id *'
        """
        period = timestamp(time - _WRITTEN_BEFORE_MAX), timestamp(time + _WRITTEN_AFTER_MAX)
        return self._store.fetch(sql, (*period, *usage.counters))


def _call_in(message: Event) -> tuple[str, bool] | None:
    """The id of its model call, and whether it came from a transcript."""
    response_id = message.form.get("response_id")
    return (response_id, SourceId.of(message.event_id) is not None) if response_id else None


def _are_alike(one: bytes, other: bytes) -> bool:
    """Whether two source records are the same, apart from what either has lost to a redaction or a prune."""
    if one == other:
        return True
    if stub := Stub.read(one) or Stub.read(other):
        return stub.fits(one) and stub.fits(other)
    masked = [MASK.encode() in each for each in (one, other)]
    if all(masked):
        return blank_record(one) == blank_record(other)
    return any(masked) and unmask(*((one, other) if masked[0] else (other, one))).fits
