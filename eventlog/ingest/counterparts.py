"""Which of this log's sessions, files and events are the same as those of another log. Nothing here writes.

Two sessions with the same name are taken as one if they share a message or the start of a file, if ours came from that
log, or if an agent generated the name, as with a UUID.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from pathlib import PurePosixPath

from eventlog.ingest.readers.other_log import OtherFile, OtherLog
from eventlog.model.event import Event
from eventlog.model.masking import is_stub
from eventlog.model.payloads import RESERVED_PREFIX, Source
from eventlog.model.sameness import Fingerprint, said_in
from eventlog.store.erasures import Erasures, data_fits, record_fits
from eventlog.store.rows import ID_LENGTH_MAX, StoredEvent
from eventlog.store.sources import (
    NAMESAKES,
    RENAMED,
    Generation,
    record_number,
    sessions_named,
    source_key,
    sources_in,
)
from eventlog.store.store import Store
from projections.events import lost_events, withdrawn
from projections.origins import origin_of

# An id that an agent made at random or from the clock, which no unrelated session has: a UUID, for example.
_UNIQUE_NAME = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{13}|(?=[A-Za-z]*\d)[A-Za-z0-9]{24}")


class Counterparts:
    def __init__(
        self, store: Store, other: OtherLog, erasures: Erasures, came_from_them: Callable[[Event], bool]
    ) -> None:
        self._came_from_them = came_from_them
        self._store, self._other, self._erasures, self._mark = store, other, erasures, other.log_id[:8]
        with store.connection() as db:
            self._lost = lost_events(db)
        self._files_of: dict[str, dict[Generation, OtherFile]] = defaultdict(dict)
        for generation, file in other.files.items():
            self._files_of[file.session_id][generation] = file
        self.names: dict[str, str] = {}  # By their session id: ours.
        for session_id in other.sessions:
            self.names[session_id] = self._name_for(session_id)
        self.versions = {name: store.version(name) for name in self.names.values()}
        self.generations: dict[Generation, Generation] = {}
        self.records_had: dict[Generation, Container[int]] = {}  # Their numbers, by their generation.
        self._taken: set[Generation] = set()
        for session_id, files in self._files_of.items():
            self._pair_files(self.names[session_id], files)
        self._ids: dict[str, str] = {}  # For the events that came from no source.
        for session_id in other.sessions:
            self._pair_ids(session_id)

    def event_id(self, theirs: str) -> str:
        """The id that one of their events has here, or would get."""
        if (origin := origin_of(theirs)) and (ours := self.generations.get(Generation(*origin[:2]))):
            return origin._replace(source_key=ours.source_key, generation=ours.number).event_id
        return self._ids.get(theirs, theirs)

    def held_apart(self, session_id: str) -> set[bytes]:
        """The commitments in the other sessions of this name. Part of an export may have come in as one of those."""
        sql = f"SELECT commitment FROM events WHERE {NAMESAKES} AND session_id != ?2"
        return {held for (held,) in self._store.fetch(sql, (RENAMED.sub("", session_id), self.names[session_id]))}

    def _name_for(self, session_id: str) -> str:
        stem = RENAMED.sub("", session_id)
        apart = f"{stem[: ID_LENGTH_MAX - 9]}~{self._mark}"
        namesakes = sessions_named(self._store, stem)
        taken = set(self.names.values()) if namesakes else set()
        for name in sorted(namesakes, key=lambda name: (name != session_id, name != apart)):
            if self._shares_an_event(session_id, name) or (
                name not in taken and self._is_same_session(session_id, name)
            ):
                return name
        for name in (name for name in (session_id, apart) if name in namesakes and name not in taken):
            if self._came_from_them(next(self._store.read(0, name))):  # Exports of two periods share no event.
                return name
        if session_id not in namesakes and session_id not in taken:
            return session_id
        while apart in namesakes or apart in taken or apart in self._other.sessions:
            apart = f"{apart[:-8]}{source_key(session_id, apart)[:8]}"
        return apart

    def _shares_an_event(self, theirs: str, ours: str) -> bool:
        """A merge keeps an event's commitment. A fork event, or a masked one in an export, keeps its id and time."""
        sql = "SELECT commitment, event_id || occurred_at FROM events WHERE session_id = ?"
        known = {value for row in self._store.fetch(sql, (ours,)) for value in row}
        return any(
            commitment in known
            or (
                (event.type == "fork" or event.event_id in self._other.masked)
                and f"{event.event_id}{event.occurred_at}" in known
            )
            for event, commitment in ((stored.event, stored.commitment) for stored in self._other.stored(theirs))
        )

    def _is_same_session(self, theirs: str, ours: str) -> bool:
        if theirs == ours and (_UNIQUE_NAME.search(ours) or ours.startswith(RESERVED_PREFIX)):
            return True
        said, calls, shares_a_count = defaultdict[str, list[Event]](list), set(), False
        for event in self._store.of_type("message", ours):
            found = Fingerprint.of("", event.type, event.data, event.occurred_at)
            if (found.is_unique or "usage" in event.form) and origin_of(event.event_id):
                said[found.shape].append(event)
            calls.add((event.form.get("response_id"), origin_of(event.event_id) is None))
        for event in (stored.event for stored in self._other.stored(theirs) if stored.event.type == "message"):
            found = Fingerprint.of("", event.type, event.data, event.occurred_at)
            for mine in (mine for mine in said[found.shape] if _are_alike(event, mine.data)):
                original = self._erasures.digest_said(self._erasures.of(mine), said_in(mine.form))
                is_equal = original == self._erasures.private.digest(found.said)
                if found.is_unique or (is_equal and event.event_id not in self._other.masked):
                    return True
                shares_a_count = True
            # A recording and a transcript of one run agree on little but the ids of its calls.
            if (call := event.form.get("response_id")) and (call, origin_of(event.event_id) is not None) in calls:
                return True
        return any(
            self._shared_records(
                file, generation, masks_fit=shares_a_count or bool(file.source and file.source.origin == source.origin)
            )
            for file in self._files_of.get(theirs, {}).values()
            for generation, source in self._namesake_files(file, ours)
        )

    def _namesake_files(self, file: OtherFile, session_id: str) -> list[tuple[Generation, Source]]:
        name = file.source and PurePosixPath(file.source.path).name
        sources = sources_in(self._store, session_id)
        return [(generation, source) for generation, _, source in sources if PurePosixPath(source.path).name == name]

    def _shared_records(self, file: OtherFile, ours: Generation, *, masks_fit: bool = True) -> list[bool] | None:
        """For each record that two generations share, whether its bytes are equal rather than fit around masks.

        None if the generations differ, or if theirs has content that ours was not given.
        """
        shared = []
        for mine in ours.stored_records(self._store):
            if position := file.records.get(record_number(mine.event)):
                if not self._has_record(mine, theirs := self._other.at(position), masks_fit):
                    return None
                shared.append(mine.record == theirs.record)
        return shared

    def _has_record(self, mine: StoredEvent, theirs: StoredEvent, masks_fit: bool) -> bool:
        record, raw = mine.record or b"", theirs.record or b""
        if record == raw:
            return masks_fit or not is_stub(raw)
        erasure, is_masked = self._erasures.of(mine.event, record), theirs.event.event_id in self._other.masked
        if erasure and not is_masked:
            return not erasure.is_withheld and (
                mine.commitment == theirs.commitment or bool(self._erasures.was(erasure, record, raw))
            )
        fits = record_fits(raw, record) or (erasure is not None and record_fits(record, raw))
        return masks_fit and is_masked and (mine.commitment == theirs.commitment or fits)

    def _pair_files(self, name: str, files: dict[Generation, OtherFile]) -> None:
        """Masks fit many files, so the pairs of one source, and with the most in common, are made first."""
        store, pairs, taken = self._store, [], self._taken
        wanted = {theirs: theirs._replace(source_key=self._source_key(theirs, name)) for theirs in files}
        for theirs, file in files.items() if self.versions[name] else ():
            key = wanted[theirs].source_key
            own = [generation for generation, _ in self._namesake_files(file, name)]
            # Part of an export can lack the source event.
            for mine in own if file.source else [Generation(key, number) for number in Generation.numbers(store, key)]:
                shared, is_wanted = self._shared_records(file, mine), mine == wanted[theirs]
                # Parts of an export join up in any order. Any other generation can only be added to at its end.
                has_gaps = mine.has_gaps(store)
                is_part = not (store.find(mine.event_id()) or has_gaps)
                had = mine.first_positions(store).keys() if is_part else range(mine.reach(store) + 1)
                if len(shared or ()) < sum(number in had for number in file.records) or (
                    has_gaps and self._has_what_we_lost(theirs, mine)
                ):
                    continue
                if shared or (shared == [] and (is_wanted or not (file.records or mine.last_record(store)))):
                    rank = mine.source_key != key, -len(shared), mine.is_withheld(store), -sum(shared), not is_wanted
                    pairs.append((rank, theirs, mine, had))
        for _, theirs, mine, had in sorted(pairs):
            if theirs not in self.generations and mine not in taken:
                self.generations[theirs], self.records_had[theirs] = mine, had
                taken.add(mine)
        for theirs, generation in wanted.items():
            numbers = Generation.numbers(store, generation.source_key)
            while theirs not in self.generations and (generation.number in numbers or generation in taken):
                generation = generation._replace(number=generation.number + 1)
            taken.add(self.generations.setdefault(theirs, generation))

    def _has_what_we_lost(self, theirs: Generation, ours: Generation) -> bool:
        def places(generation: Generation, names: Iterable[str]) -> set[tuple[int, int]]:
            return {origin[2:4] for origin in map(origin_of, filter(generation.holds, names)) if origin}

        stored = self._other.stored(self._other.files[theirs].session_id)
        had = places(theirs, (each.event.event_id for each in stored)) - places(
            theirs, self._other.lost.get(theirs, ())
        )
        return not had.isdisjoint(places(ours, self._lost))

    def newly_lost(self, theirs: Iterable[str], session_ids: Container[str]) -> tuple[str, ...]:
        """Of the events that a loss of theirs lists, the ids here of those whose records come only from them."""
        ours = {
            self.event_id(origin.event_id)
            for origin in filter(None, map(origin_of, theirs))
            if (file := self._other.files.get(generation := Generation(*origin[:2])))
            and file.session_id in session_ids
            and origin.record not in self.records_had.get(generation, ())
        }
        return tuple(sorted(ours - self._lost))

    def _source_key(self, theirs: Generation, name: str) -> str:
        """Theirs, unless the session is renamed or the key belongs to another session here."""
        file, key = self._other.files[theirs], theirs.source_key
        sql = "SELECT session_id FROM events WHERE event_id > ?1 || ':' AND event_id < ?1 || ';' LIMIT 1"
        is_ours = self._store.fetch(sql, (key,)) in ([], [(name,)]) or any(
            mine.source_key == key for mine, _ in self._namesake_files(file, name)
        )
        return key if name == file.session_id and is_ours else source_key(name, key)

    def _pair_ids(self, session_id: str) -> None:
        """Programs choose their own event ids, so two logs can have one id for different events."""
        free_ids, is_lacking = {}, False
        with self._store.connection() as db:
            gone = withdrawn(db, self.names[session_id])  # A salvage may have lost the event of such an id.
        for stored in self._other.stored(session_id):
            event = stored.event
            if origin_of(event.event_id):
                continue
            stem = re.sub(r"^[0-9a-f]{8}@", "", event.event_id)
            names = (event.event_id, f"{self._mark}@{stem}"[:ID_LENGTH_MAX], f"{self._mark}@{stored.commitment.hex()}")
            found = {name: self._store.find(name) for name in (names[0], stem, *names[1:])}
            same = [mine for mine in found.values() if mine and self._is_same_event(mine, stored)]
            free = next((name for name in names if not (found[name] or name in gone)), None)
            self._ids[event.event_id] = same[-1].event.event_id if same else free or names[-1]
            erasure = self._erasures.of(same[-1].event) if same else None
            is_lacking |= bool(erasure and erasure.is_withheld and event.event_id not in self._other.masked)
            if free and event.type != "fork" and not (erasure and not erasure.is_withheld):
                free_ids[event.event_id] = free
        if is_lacking:  # Their events take the place of those that came without content.
            self._ids |= free_ids

    def _is_same_event(self, mine: StoredEvent, theirs: StoredEvent) -> bool:
        event = theirs.event
        is_alike = (mine.event.session_id, *mine.event[4:6]) == (
            self.names[event.session_id],
            event.type,
            event.occurred_at,
        )
        return mine.commitment == theirs.commitment or (
            is_alike and (event.type != "message" or _are_alike(event, mine.event.data))
        )


def _are_alike(event: Event, data: str) -> bool:
    return data_fits(event.type, event.data, data) or data_fits(event.type, data, event.data)
