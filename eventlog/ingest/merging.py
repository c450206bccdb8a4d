"""Merging another log into this one. It only adds, and masks nothing but what came from that same log."""

import sqlite3
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from heapq import merge as in_order
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, cast

from eventlog.audit.checkpoints import Checkpoint
from eventlog.audit.erasure import erase_old_bytes, reset_projections
from eventlog.audit.findings import Problems
from eventlog.audit.pruning import note_prune, pruned_content
from eventlog.audit.redaction import Content, Plan, apply, changes, note_redaction
from eventlog.audit.walk import snapshot
from eventlog.errors import BadInput, StorageError, VersionConflict
from eventlog.formats.base import Draft
from eventlog.ingest.counterparts import Counterparts, Said
from eventlog.ingest.excluding import Excluder
from eventlog.ingest.forks import inheritances
from eventlog.ingest.matching import Matches, has_redactions
from eventlog.ingest.other_log import OtherLog, SourceId
from eventlog.ingest.reading import Part
from eventlog.ingest.recorded import Recordings
from eventlog.ingest.remasking import Remasker
from eventlog.ingest.repruning import Repruner
from eventlog.ingest.summary import Notify
from eventlog.log import EventLog
from eventlog.model.event import Event
from eventlog.model.jsontext import from_data, to_data
from eventlog.model.masking import blank_data, blank_record, is_stub, structural_values, unmask
from eventlog.model.payloads import (
    MASK,
    MERGES_STREAM,
    REDACTIONS_STREAM,
    Merge,
    OtherRecord,
    Prune,
    RedactedEvent,
    Tag,
    Withdrawal,
)
from eventlog.model.times import now
from eventlog.store.connection import explained
from eventlog.store.hashing import commit
from eventlog.store.pruned import is_pruned
from eventlog.store.prunes import last_prune
from eventlog.store.rows import SealedEvent, StoredEvent, new_event_id, seal, seal_payload
from eventlog.store.sources import CORRECTION_MARK, Generation
from projections.events import withdrawal_prefix, withdrawn
from projections.usage import call_key

_BATCH_EVENTS_MAX = 2000
_BATCH_CHARACTERS_MAX = 8 * 2**20
_TRIES_MAX = 20
_REFERRING = ("retraction", "repeat", "inheritance")


class MergeOptions(NamedTuple):
    tags: Mapping[str, str] = {}
    checkpoint: str | None = None
    verifier: str | None = None


def merge_log(
    log: EventLog, path: Path, options: MergeOptions, notify: Notify, on_written: Callable[[list[SealedEvent]], None]
) -> bool:
    """Returns whether all went well. A log that does not verify raises BadInput or BadProof, and nothing is taken."""
    anchor = None if options.checkpoint is None else Checkpoint.parse(options.checkpoint, options.verifier)
    with snapshot(path) as db:
        try:
            other = OtherLog(db, path)
            other.verify(anchor, [each.base_size for _, each in _earlier_merges(log, other.log_id)])
        except (sqlite3.Error, StorageError) as error:
            raise BadInput(f"it can't be read: {explained(error)}") from error
        for _ in range(_TRIES_MAX):
            try:
                return Merger(log, other, options, notify, on_written).run()
            except VersionConflict:
                continue
    raise BadInput("another writer keeps changing its sessions; import it again later")


def renames_sessions(log: EventLog, path: Path) -> bool:
    """Whether another log has a session with the name of an unrelated one here."""
    with snapshot(path) as db:
        other = OtherLog(db, path)
        other.verify(None, ())
        return any(theirs != ours for theirs, ours in Counterparts(log.store, other).names.items())


def _earlier_merges(log: EventLog, log_id: str) -> list[tuple[int, Merge]]:
    merges = ((event.position, cast(Merge, event.payload)) for event in log.store.of_type("merge", MERGES_STREAM))
    return [(position, each) for position, each in merges if each.log_id == log_id]


class Merger:
    """One try. Each transaction leaves a log that verifies, and that the next try can go on from."""

    def __init__(
        self,
        log: EventLog,
        other: OtherLog,
        options: MergeOptions,
        notify: Notify,
        on_written: Callable[[list[SealedEvent]], None],
    ) -> None:
        self._log, self._store, self._other, self._options = log, log.store, other, options
        self._notify, self._on_written = notify, on_written
        # Anyone can claim a log's id, so it must also begin with the events that it had then.
        earlier = _earlier_merges(log, other.log_id)
        self._spans = [(each.first, end) for end, each in earlier if other.roots.get(each.base_size) == each.base_root]
        if len(self._spans) < len(earlier):
            notify(
                None,
                "it is older than, or differs from, a log of its id that was merged before; that part is left as it is",
            )
        self._redactions = log.store.version(REDACTIONS_STREAM)
        self._pairs = Counterparts(log.store, other)
        self._names = self._pairs.names
        self._taken: set[str] = set()  # The ids of the messages that this try has added to sessions that were here.
        self._gained: set[str] = set()  # Their sessions.
        self._masked: dict[str, bytes] = {}  # By id, for this batch: the commitment to what a redaction there left.
        self._recordings = Recordings(log.store)
        self._remaskers: dict[Generation | None, Remasker] = {}
        self._repruners: dict[Generation | None, Repruner] = defaultdict(lambda: Repruner(log.store))
        self._has_redactions = has_redactions(log.store)
        self._spills: dict[str, str] = {}  # The names that another session here has, each with its new one.

    def _is_theirs(self, position: int) -> bool:
        index = bisect_right(self._spans, position, key=lambda span: span[0])
        return index > 0 and position <= self._spans[index - 1][1]

    def run(self) -> bool:
        sessions = self._not_excluded()
        self._withdraw()
        self._pairs.match(self._is_theirs)
        for session_id in sessions:
            if (name := self._names[session_id]) != session_id and not self._pairs.versions[name]:
                self._notify(None, f"its session {session_id} is not this log's {session_id}, so it is named {name}")
        batch, size = [], 0
        for record in self._records(sessions):
            batch += (events := self._new_events(record))
            size += sum(len(each.data) for each in events)
            if len(batch) >= _BATCH_EVENTS_MAX or size >= _BATCH_CHARACTERS_MAX:
                self._write(batch)
                batch, size = [], 0
        self._write(batch)
        self._write(list(self._labels(sessions)))
        for session_id in self._gained:
            if marks := inheritances(self._log, self._names[session_id]):
                self._write([each for each in marks if not self._store.find(each.event_id)])
        return self._follow_redactions(sessions)

    def _not_excluded(self) -> list[str]:
        excluder, sessions = Excluder(self._store), []
        for session_id in self._other.sessions:
            events = self._other.events(session_id)
            details = (each.payload for each in events if each.type == "session")
            if not excluder.excludes(self._names[session_id], details):
                sessions.append(session_id)
                self._rename_spills(session_id, events)
        return sessions

    def _rename_spills(self, session_id: str, events: list[Event]) -> None:
        sql = "SELECT 1 FROM spills JOIN events USING (position) WHERE name = ? AND session_id != ?"
        for name in (event.form["name"] for event in events if event.type == "spill"):
            if self._store.fetch(sql, (name, self._names[session_id])):
                self._spills[name] = f"{name}~{self._other.log_id[:8]}"

    def _write(self, events: list[SealedEvent]) -> None:
        """With the event that says where they came from."""
        if not events:
            return
        other, versions = self._other, self._pairs.versions
        expected = {each.session_id: versions[each.session_id] for each in events if each.session_id in versions}
        with self._log.transaction() as db:
            first = self._store.position + 1
            self._log.write(events, expected | {REDACTIONS_STREAM: self._redactions})
            targets = [RedactedEvent(event_id, commitment.hex()) for event_id, commitment in self._masked.items()]
            note_redaction(self._log, targets, f"masked in the log {other.log_id} before it was merged")
            checkpoint, verifier = self._options.checkpoint, self._options.verifier
            custody = Merge(
                log_id=other.log_id,
                size=other.size,
                root=other.roots[other.size],
                first=first,
                base_size=other.base_size,
                base_root=other.roots[other.base_size],
                checkpoint_size=Checkpoint.parse(checkpoint).size if checkpoint else None,
                verifier=verifier and verifier.strip(),
            )
            self._log.write([seal_payload(MERGES_STREAM, custody, now())])
            if any(each.type == "withdrawal" for each in events):
                reset_projections(db, self._log.projections)
            versions |= {name: self._store.version(name) for name in expected}
            self._redactions, self._masked = self._store.version(REDACTIONS_STREAM), {}
            self._spans.append((first, self._store.position))
        self._on_written(events)

    def _withdraw(self) -> None:
        """What a reparse has withdrawn there since it was merged is withdrawn here too."""
        by_session = defaultdict(set)
        for event_id in self._other.withdrawn:
            mine = self._store.find(self._pairs.event_id(event_id))
            if mine and self._is_only_theirs(mine.event) and mine.event.data != '{"kind":"known"}':
                by_session[mine.event.session_id].add(mine.event.event_id)
        with self._store.connection() as db:
            new = {name: sorted(event_ids - withdrawn(db, name)) for name, event_ids in by_session.items()}
        withdrawals = ((name, Withdrawal(tuple(event_ids))) for name, event_ids in new.items() if event_ids)
        self._write(
            [seal_payload(name, each, None, withdrawal_prefix(name) + new_event_id()) for name, each in withdrawals]
        )

    def _is_only_theirs(self, event: Event) -> bool:
        """Whether it came from them, and no reparse here has corrected its record since."""
        found = SourceId.of(event.event_id)
        parts = found.generation.events(self._store, found.record) if found and found.record else [event]
        return all(self._is_theirs(each.position) for each in parts)

    def _records(self, sessions: list[str]) -> Iterator[list[StoredEvent]]:
        """Their events in order, with those of one source record together."""

        def record_of(stored: StoredEvent) -> object:
            found = SourceId.of(stored.event.event_id)
            return found[:2] if found and found.record and CORRECTION_MARK not in found.part else stored.event.position

        positions = in_order(*(self._other.sessions[each] for each in sessions))
        return (list(group) for _, group in groupby(map(self._other.at, positions), record_of))

    def _new_events(self, record: list[StoredEvent]) -> list[SealedEvent]:
        events = [each.event for each in record]
        found = SourceId.of(events[0].event_id)
        if found is None and self._store.find(self._pairs.event_id(events[0].event_id)):
            return []
        is_had = found and found.record <= self._pairs.records_had.get(found.generation, -1)
        if found and is_had and not self._is_added_since(found, events[0]):
            self._learn_redacted(found, record)
            return list(self._late_retractions(events))
        raw = next((each.record for each in record if each.packed_record is not None), None)
        said = Said.of(events, self._names, raw or b"")
        parts = {
            index: part
            for index, event in enumerate(events)
            if (part := self._translated(event, said.parts[index])) is not None
        }
        if found:
            parts = self._recordings.without_recorded(parts, len(events))
        if raw is not None and not parts:
            parts = {0: Part.of(Draft(OtherRecord("known")), said.parts[0].session_id)}
        if self._has_redactions:
            masked, parts = self._masked_again(found, events, said, parts)
            raw = raw and masked
        sealed = []
        for index, part in parts.items():
            stored = record[index % len(record)]
            event_id = self._pairs.event_id(stored.event.event_id)
            event_id += f"{CORRECTION_MARK}0" * (index >= len(record))  # A link to a recorded session.
            sealed.append(self._sealed(stored, event_id, part, raw))
            raw = None  # A record's first event carries its bytes.
            self._gained.add(stored.event.session_id)
            self._taken.update([event_id] if self._pairs.ahead or self._pairs.records_had else [])
        return sealed

    def _is_added_since(self, found: SourceId, event: Event) -> bool:
        """Whether it was added there to a record that came from there: by a reparse, or about the whole file."""
        is_later = CORRECTION_MARK in found.part or not found.record
        if not is_later or self._store.find(self._pairs.event_id(event.event_id)):
            return False
        mine = self._pairs.generations[found.generation].events(self._store, found.record)
        return bool(mine) and all(self._is_theirs(each.position) for each in mine)

    def _late_retractions(self, events: list[Event]) -> Iterator[SealedEvent]:
        """This log has the file as it was rewritten. What the rewrite removed has only now been merged."""
        for event in events:
            if event.type == "retraction" and event.event_id not in self._other.withdrawn:
                form = event.form
                if gone := [each for each in map(self._pairs.reference, form["event_ids"]) if each in self._taken]:
                    data = to_data(form | {"event_ids": gone})
                    yield seal(self._names[event.session_id], new_event_id(), event.type, data, event.occurred_at)

    def _translated(self, event: Event, part: Part) -> Part | None:
        """One of their events in this log's names and ids; None if it adds nothing."""
        pairs, key = self._pairs, (event.position, 0)
        if event.event_id in self._other.withdrawn or key in pairs.matches.same:
            return None
        old = from_data(event.data)
        new: dict[str, Any] = {}
        if event.type in _REFERRING:
            event_ids = list(map(pairs.reference, old["event_ids"]))
            if event.session_id in pairs.ahead:  # An older state of a conversation must not change a newer one.
                event_ids = [each for each in event_ids if each in self._taken]
            if not event_ids and (old["event_ids"] or event.session_id in pairs.ahead):
                return None
            new = {"event_ids": event_ids}
        elif event.type == "compaction" and event.session_id in pairs.ahead and ":0:" in event.event_id:
            return None  # It goes with the repeat that follows it.
        elif event.type == "fork":
            new = {"event_id": pairs.reference(old["event_id"])}
        elif event.type == "session":
            new = {
                name: self._names.get(old[name], old[name])
                for name in ("parent_session_id", "forked_from")
                if old.get(name)
            }
        elif event.type == "source" and (found := SourceId.of(event.event_id)):
            new = {"generation": pairs.generations[found.generation].number}
        elif event.type == "spill":
            new = {"name": self._spills.get(old["name"], old["name"])}
        elif event.type == "tag" and (
            old["key"] in self._options.tags or self._has_own_tag(part.session_id, old["key"])
        ):
            return None
        elif event.type == "message" and self._spills:
            new = {
                "blocks": [
                    each | {"spill": self._spills[each["spill"]]} if each.get("spill") in self._spills else each
                    for each in old["blocks"]
                ]
            }
        if event.type in ("message", "usage") and (key in pairs.matches.edited or event.position in pairs.copies):
            new["inherited"] = True
        if old.get("corrected"):  # It may correct only its own session's calls.
            sql = "SELECT 1 FROM responses WHERE response_key = ? AND session_id != ?"
            new["corrected"] = not self._store.fetch(sql, (call_key("", old), part.session_id))
        return part if old | new == old else part._replace(data=to_data(old | new))

    def _has_own_tag(self, session_id: str, key: str) -> bool:
        """Whether this log gave the session that tag, other than by the other log's own tag events."""
        own = (each for each in self._store.of_type("tag", session_id) if each.form["key"] == key)
        return any(not self._is_theirs(each.position) or each.event_id.startswith("label-") for each in own)

    def _remasker(self, found: SourceId | None) -> Remasker:
        generation = found.generation if found else None
        if generation not in self._remaskers:
            file = self._other.files[generation] if generation else None
            is_text = (
                file
                and len(file.records) == 1
                and self._other.at(file.records[min(file.records)]).event.type == "spill"
            )
            self._remaskers[generation] = Remasker(self._store, "text" if is_text else "lines")
        return self._remaskers[generation]

    def _learn_redacted(self, found: SourceId, record: list[StoredEvent]) -> None:
        """What was redacted from a file here is masked in the rest of that file too."""
        if self._has_redactions and found.record and (raw := record[0].record):
            mine = self._pairs.generations[found.generation].record(self._store, found.record)
            if MASK.encode() in mine and mine != raw and not is_stub(raw):
                self._remasker(found).learn_record(mine, raw)

    def _masked_again(
        self, found: SourceId | None, events: list[Event], said: Said, parts: dict[int, Part]
    ) -> tuple[bytes, dict[int, Part]]:
        """Mask what this log has redacted or pruned, where the other log repeats it."""
        same = self._pairs.matches.same
        matches = Matches(
            {(said.number, n): same[e.position, 0] for n, e in enumerate(events) if (e.position, 0) in same}
        )
        remasker = self._remasker(found)
        for (_, index), logged in matches.same.items():
            if logged.masked_data and not is_pruned(logged.masked_data):
                remasker.learn_event(logged.masked_data, said.parts[index])
        if any(MASK not in part.data for part in parts.values()):
            remasker.learn_copies(said.record)
        raw, parts = remasker.mask(said.record, parts)
        if found and found.record:
            pruned, parts = self._repruners[found.generation].prune(
                said.number, said.raw, said.parts, parts, matches, None
            )
            raw = pruned if is_stub(pruned) else raw
        return raw, parts

    def _sealed(self, stored: StoredEvent, event_id: str, part: Part, raw: bytes | None) -> SealedEvent:
        """An event that is unchanged keeps its commitment, which ties it to the other log's checkpoints."""
        event = stored.event
        sealed = seal(part.session_id, event_id, part.type, part.data, part.draft.occurred_at, raw)
        sealed = sealed._replace(recorded_at=event.recorded_at)
        if (part.data, raw) == (event.data, stored.record):
            sealed = sealed._replace(salt=stored.salt, commitment=stored.commitment)
        if self._other.is_masked(event.event_id):
            self._masked[event_id] = commit(sealed.salt, part.data, raw)
        return sealed

    def _labels(self, sessions: list[str]) -> Iterator[SealedEvent]:
        """A subagent has its parent's tags. A session that was here first keeps the values that it has."""
        names = {self._names[each] for each in sessions}
        for name in sorted(names) if self._options.tags else ():
            rows = self._store.fetch("SELECT parent_session_id FROM sessions WHERE session_id = ?", (name,))
            positions = self._store.positions(name)
            if rows and rows[0][0] not in names - {name} and any(map(self._is_theirs, positions)):
                has = dict(self._store.fetch("SELECT key, value FROM tags WHERE session_id = ?", (name,)))
                for key, value in self._options.tags.items():
                    if key not in has or (has[key] != value and self._is_theirs(positions[0])):
                        yield seal_payload(name, Tag(key, value), now(), f"label-{new_event_id()}")

    def _follow_redactions(self, sessions: list[str]) -> bool:
        other, problems = self._other, Problems()
        originals: dict[int, StoredEvent] = {}  # By position here: their masked event.
        for stored in (each for name in sessions for each in other.stored(name)) if other.redacted else ():
            if stored.event.event_id in other.redacted:
                originals |= dict.fromkeys(self._came_from(stored.event), stored)

        def mask(event: Event, record: bytes | None) -> Content:
            theirs = originals[event.position]
            pruned = other.prunes.get(theirs.event.session_id)
            if pruned and theirs.event.version <= pruned.version:
                keep_project = MASK not in f"{theirs.event.form.get('project')}{theirs.event.form.get('path')}"
                return pruned_content(self._log, event, record, keep_project=keep_project)
            return _masked_like(theirs, event, record)

        with self._log.transaction() as db:
            found = changes(db, Plan(sorted(originals), mask), problems)
            masked = apply(self._log, db, found, f"masked in the log {other.log_id}, which it came from", None)
            changed = {each.session_id for each in masked}
            for session_id in (each for each in sessions if each in other.prunes):
                name, pruned = self._names[session_id], other.prunes[session_id]
                last = last_prune(self._store, name)
                events = self._store.read(0, name)
                version = max(
                    (
                        each.version
                        for each in events
                        if is_pruned(each.data) or (each.type == "spill" and MASK in each.data)
                    ),
                    default=0,
                )
                if version > (last.prune.version if last else 0) or (name in changed and version):
                    note_prune(
                        self._log, Prune(name, self._store.version(name), reason=pruned.reason, copy=pruned.copy)
                    )
            lagging = reset_projections(db, self._log.projections) if masked else []
        # Even with nothing left to mask: an earlier run may have been stopped, or blocked by a reader.
        if originals and (obstacle := erase_old_bytes(self._log, lagging)):
            problems.add(obstacle)
        if masked:
            self._notify(
                None, f"masked {len(masked):,} of the events that came from it, as it has redacted or pruned them"
            )
        for problem in problems.listed:
            self._notify(None, str(problem))
        return not problems.count

    def _came_from(self, theirs: Event) -> list[int]:
        """The position of our copy of their event, if it came from them, and those of our own readings of it."""
        mine = self._store.find(self._pairs.event_id(theirs.event_id))
        if not mine or not self._is_theirs(mine.event.position):
            return []
        found = SourceId.of(mine.event.event_id)
        parts = found.generation.events(self._store, found.record) if found and found.record else []
        readings = (each for each in parts if CORRECTION_MARK in each.event_id and each.type == theirs.type)
        return [mine.event.position, *(each.position for each in readings if not self._is_theirs(each.position))]


def _masked_like(theirs: StoredEvent, event: Event, record: bytes | None) -> Content:
    """Their redaction may only remove. Unless their content is ours with masks in it, all of ours is masked."""
    data, their_data, their_record = event.data, theirs.event.data, theirs.record
    if (
        event.type == theirs.event.type
        and MASK in their_data
        and not unmask(from_data(data), from_data(their_data)).fits
    ):
        is_same = structural_values(their_data) == structural_values(data)
        data = their_data if is_same and unmask(from_data(their_data), from_data(data)).fits else blank_data(data)
    if record and their_record and not is_stub(record) and not unmask(record, their_record).fits:
        is_plain = event.type in ("spill", "damaged")
        record = their_record if unmask(their_record, record).fits else blank_record(record, is_plain=is_plain)
    return Content(data, record)
