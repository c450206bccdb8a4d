"""Merging another log, or an export of one, into this log. A merge only adds."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from heapq import merge as in_order
from itertools import groupby
from typing import Any, NamedTuple

from eventlog.audit.checkpoints import Checkpoint
from eventlog.audit.their_erasures import Erased
from eventlog.formats.base import Draft
from eventlog.ingest.align import Aligner, Alignment, logged_events
from eventlog.ingest.counterparts import Counterparts
from eventlog.ingest.ordering import Order, is_ordering
from eventlog.ingest.readers.news import COPIED, LastMerge
from eventlog.ingest.readers.other_log import OtherLog, merges_of
from eventlog.ingest.readers.records import Part
from eventlog.ingest.reconcile import REFERRING, Change, additions, change_for
from eventlog.ingest.summary import Notify
from eventlog.ingest.write import Reader
from eventlog.log import EventLog
from eventlog.model.event import Event
from eventlog.model.jsontext import from_data, to_data
from eventlog.model.payloads import KNOWN, MERGES_STREAM, Loss, Merge, OtherRecord, Tag
from eventlog.model.times import now
from eventlog.store.erasures import Erasures
from eventlog.store.exclusions import Exclusions
from eventlog.store.rows import SealedEvent, StoredEvent, new_event_id, seal_payload
from eventlog.store.sources import Generation, first_reading_of
from projections.erased import IN_ANOTHER_LOG
from projections.events import LOSSES_STREAM, withdrawn
from projections.origins import CORRECTION_MARK, origin_of
from projections.usage import call_key


class MergeOptions(NamedTuple):
    tags: Mapping[str, str] = {}
    checkpoint: str | None = None
    verifier: str | None = None
    erase: bool | None = None


class MergeReader(Reader):
    def __init__(self, log: EventLog, other: OtherLog, options: MergeOptions, notify: Notify) -> None:
        super().__init__(log.store)
        self._log, self._store, self._other, self._options, self._notify = log, log.store, other, options, notify
        # Anyone can claim a log's id, so it must also begin with the events that it had then.
        earlier = merges_of(log.store, other.log_id)
        self._spans = [
            (merge.first, end) for end, merge in earlier if other.roots.get(merge.base_size) == merge.base_root
        ]
        self.is_same_log = len(self._spans) == len(earlier)
        self._copied = copied.size if (copied := LastMerge.of(log.store, other.log_id, COPIED)) else 0
        self._is_in_parts = not other.size or any(not merge.size for _, merge in earlier)  # An export has no size.
        if other.size and not self.is_same_log:
            notify(None, "it is older than, or differs from, a log of its id that was merged before")
        self._erasures = Erasures(log.store)
        self._pairs = Counterparts(log.store, other, self._erasures, self._came_from_them)
        self._names, self._alignment = self._pairs.names, Alignment()
        self.versions |= self._pairs.versions
        self._same: dict[str, str] = {}  # By the id of their event: that of ours which says the same.
        # Their sessions of which this log has messages that they lack, and whether those are imported or a program's.
        self._ahead: set[tuple[str, bool]] = set()
        self._taken: set[str] = set()  # The ids of the events that this merge has added to sessions that were here.
        self._spills: dict[str, str] = {}  # The names that another session here has, each with its new one.
        self._orders: dict[str, Order] = {}  # By the name of a session here.
        self.unordered: list[str] = []
        self._start = log.position + 1
        self.sessions = self._not_excluded()

    def reference(self, theirs: str) -> str:
        """The id of the event that stands here for one of theirs."""
        return self._same.get(theirs) or self._pairs.event_id(theirs)

    def erased_there(self) -> dict[int, Erased]:
        """Their erased events, each by the position of the same event here."""
        other, found = self._other, {}
        for stored in (stored for name in self.sessions for stored in map(other.at, other.sessions[name])):
            event, prune = stored.event, other.prunes.get(stored.event.session_id)
            if event.event_id in other.erased and (mine := self._store.find(self.reference(event.event_id))):
                # A log that followed another's prune may have kept some messages.
                is_pruned = (
                    prune and event.version <= prune.version and (event.type != "message" or "pruned" in event.form)
                )
                if not is_pruned and event.event_id in other.withheld and self._erasures.of(mine.event):
                    continue  # Both logs have redacted it, and a copy without content can't show that they took more.
                if mine.event.type == event.type or (is_pruned and mine.packed_record):
                    found[mine.event.position] = Erased(
                        stored, other.erased[event.event_id], prune if is_pruned else None
                    )
        return found

    def _is_theirs(self, position: int) -> bool:
        index = bisect_right(self._spans, position, key=lambda span: span[0])
        return index > 0 and position <= self._spans[index - 1][1]

    def _came_from_them(self, event: Event) -> bool:
        """By a merge, even if it was moved since, or by an exact copy. A copy gives them no say over it."""
        first = self._store.find(event.event_id.rpartition(CORRECTION_MARK)[0])
        positions = (event.position, first.event.position) if first else (event.position,)
        return any(position <= self._copied or self._is_theirs(position) for position in positions)

    def _not_excluded(self) -> list[str]:
        exclusions = Exclusions(self._store)
        facts: dict[str, dict[str, Any]] = {name: {} for name in self._other.sessions}
        for event in (stored.event for name in facts if exclusions for stored in self._other.stored(name)):
            facts[event.session_id] |= event.form if event.type in ("session", "source") else {}

        def is_excluded(name: str, *children: str) -> bool:
            known, parent = facts.get(name, {}), facts.get(name, {}).get("parent_session_id")
            is_own = exclusions.covering(self._names.get(name, name), known.get("project"), known.get("path", ""))
            return bool(is_own or (parent and parent not in children and is_excluded(parent, name, *children)))

        return [name for name in facts if not is_excluded(name)]

    def changes(self) -> Iterator[Change]:
        gone = self._withdrawn_there()
        for session_id in self.sessions:
            name = self._names[session_id]
            self._align(session_id, {event.event_id for event in gone})
            if name != session_id and not self._pairs.versions[name]:
                self._notify(None, f"its session {session_id} is not this log's {session_id}, so it is named {name}")
        yield Change(list(self._losses()), gone)
        stored = map(self._other.at, in_order(*(self._other.sessions[name] for name in self.sessions)))
        for _, record in groupby(stored, lambda each: first_reading_of(each.event)):
            yield self._change(list(record))

    def _losses(self) -> Iterator[SealedEvent]:
        """A file that a salvage left incomplete there must not pass for a whole one here."""
        for loss in self._other.losses:
            lost, leaning = (self._pairs.newly_lost(names, self.sessions) for names in (loss.event_ids, loss.leaning))
            if lost or leaning:
                yield seal_payload(LOSSES_STREAM, Loss(lost, leaning), now())

    def _withdrawn_there(self) -> list[Event]:
        """What a reparse has withdrawn there since it was merged is withdrawn here too."""
        found = filter(None, (self._store.find(self._pairs.event_id(event_id)) for event_id in self._other.reparsed))
        by_session: dict[str, list[Event]] = defaultdict(list)
        for event in (mine.event for mine in found if mine.event.payload != KNOWN):
            by_session[event.session_id] += [event] if self._is_only_theirs(event.event_id) else []
        events: list[Event] = []
        for session_id in (theirs for theirs in self.sessions if self._names[theirs] in by_session):
            with self._store.connection() as db:
                gone = withdrawn(db, name := self._names[session_id])
            ours = [event for event in by_session[name] if event.event_id not in gone]
            events += ours if ours and self._can_do_without(ours, session_id) else []
        return sorted(set(events))

    def _can_do_without(self, ours: Sequence[Event], session_id: str) -> bool:
        """Whether their session will give this log all that these events of ours say."""
        positions = {event.position for event in ours}
        # No masked event may replace a whole one.
        masks_to_spare = sum(bool(self._erasures.of(event)) for event in ours)
        for event in (stored.event for stored in self._other.stored(session_id)):
            if not (mine := self._store.find(self._pairs.event_id(event.event_id))):
                masks_to_spare -= event.event_id in self._other.masked
            elif mine.event.position in positions or mine.event.payload == KNOWN != event.payload:
                return False  # It will not come again, and only an event that we would withdraw says what it says.
        return masks_to_spare >= 0

    def _is_only_theirs(self, event_id: str) -> bool:
        """Whether all that the log has from this event's record came from them, and no reparse here added to it."""
        if origin := origin_of(event_id):
            events = Generation(*origin[:2]).events(self._store, origin.record)
        else:
            events = [mine.event for mine in [self._store.find(event_id)] if mine]
        return bool(events) and all(self._is_theirs(event.position) for event in events)

    def _align(self, session_id: str, gone: set[str]) -> None:
        """Find the events that the two logs have under different ids."""
        name, held, events = self._names[session_id], self._pairs.held_apart(session_id), []
        for stored in self._other.stored(session_id):
            events.append(stored.event)
            self._alignment.edited.update([(stored.event.position, 0)] if stored.commitment in held else [])
        sql = "SELECT 1 FROM spills JOIN events USING (position) WHERE name = ? AND session_id != ?"
        for spill in (event.form["name"] for event in events if event.type == "spill"):
            if self._store.fetch(sql, (spill, name)):
                self._spills[spill] = f"{spill}~{self._other.log_id[:8]}"
        ours = [event for event in logged_events(self._store, [name]) if event.event_id not in gone]
        mine = {event.event_id: event for event in ours}
        new = []
        for event in (event for event in events if mine and event.event_id not in self._other.withdrawn):
            shared = mine.get(self._pairs.event_id(event.event_id))
            if not shared or shared.type != event.type:
                new.append(event)
            elif event.event_id not in self._other.unseen:  # If it is, they could not know it when it came again.
                del mine[shared.event_id]
        found = Aligner(self._erasures).learn(mine.values() if new else ()).align(map(self._part, new))
        if found.new or any(event.type == "source" for event in new):
            found.supersede_excerpts(self._store)
        self._same |= {
            event.event_id: same.event.event_id for event in new if (same := found.same.get((event.position, 0)))
        }
        lacking = [logged.event for logged in found.missing if logged.event.type == "message" and not found.superseded]
        # What came in another export of theirs is no sign that this one is older.
        lacking = [event for event in lacking if not (self._is_in_parts and self._came_from_them(event))]
        self._ahead.update((session_id, bool(origin_of(event.event_id))) for event in lacking)
        replaced = {
            old.event.event_id: self._pairs.event_id(event.event_id)
            for event in new
            if (old := found.superseded.get((event.position, 0)))
        }
        joins_parts = self._is_in_parts and all(
            self._came_from_them(event) for event in ours if event.type == "message"
        )
        if self._is_in_parts and new:
            self.unordered.append(name)
        if (replaced or not joins_parts) and (order := Order.of(ours, events, self.reference, replaced)):
            self._orders[name] = order
        self._alignment.same |= found.same
        self._alignment.erased |= found.erased
        self._alignment.edited |= found.edited
        self._alignment.superseded |= found.superseded

    def _part(self, event: Event) -> Part:
        draft, is_masked = (
            Draft(event.payload or OtherRecord(), event.occurred_at),
            event.event_id in self._other.masked,
        )
        return Part(draft, self._names[event.session_id], event.type, event.data, None, (event.position, 0), is_masked)

    def _change(self, record: list[StoredEvent]) -> Change:
        first, origin = record[0].event, origin_of(record[0].event.event_id)
        is_had = bool(self._store.find(event_id := self._pairs.event_id(first.event_id)))
        if origin and origin.record in self._pairs.records_had.get(Generation(*origin[:2]), ()):
            # A reparse there, or a later event about the whole file, may have added to a record that came from there.
            is_had |= not ((origin.correction or not origin.record) and self._is_only_theirs(event_id))
        if is_had:
            return Change(list(self._late_retractions(record)) if origin else [])
        parts = [self._part(stored.event) for stored in record]
        translated = filter(None, map(self._translated, record, parts))
        added = additions(list(translated), self._alignment, str, None)
        raw = next((stored.record for stored in record if stored.packed_record is not None), None)
        theirs = {stored.event.position: stored for stored in record}

        def event_id_at(place: tuple[int, int]) -> str:
            return self._pairs.event_id(theirs[place[0]].event.event_id)

        change = change_for(
            parts, added, raw if origin or added else None, self._alignment, event_id_at, parts[0].session_id
        )
        originals = {event_id_at(part.place): theirs[part.place[0]] for part in parts}
        events = [self._as_merged(event, originals[event.event_id]) for event in change.events]
        if events and raw:
            events[0] = self._with_masks_noted(events[0], record, added, raw)
        self._taken.update(event.event_id for event in events if self._pairs.versions[event.session_id])
        return change._replace(events=events)

    def _as_merged(self, sealed: SealedEvent, stored: StoredEvent) -> SealedEvent:
        """An event that is unchanged keeps its commitment, which ties it to the other log's checkpoints."""
        if sealed.data == stored.event.data and (sealed.packed_record is None) == (stored.packed_record is None):
            sealed = sealed._replace(salt=stored.salt, commitment=stored.commitment)
        reason = IN_ANOTHER_LOG.format(self._other.log_id) if stored.event.event_id in self._other.masked else None
        return sealed._replace(recorded_at=stored.event.recorded_at, masked_because=reason)

    def _with_masks_noted(
        self, carrier: SealedEvent, record: list[StoredEvent], added: list[Part], raw: bytes
    ) -> SealedEvent:
        """Tell the gate if the record lacks content, or has that of a message which this log has erased."""
        if record[0].event.event_id in self._other.masked:
            carrier = carrier._replace(masked_because=IN_ANOTHER_LOG.format(self._other.log_id))
        repeated = [name for part in added if part.type == "repeat" for name in from_data(part.data)["event_ids"]]
        found = filter(None, map(self._store.find, repeated if self._erasures else ()))
        if any(self._erasures.must_blank(mine.event, raw.decode(errors="replace")) for mine in found):
            return carrier._replace(restates=(*carrier.restates, *repeated))
        return carrier

    def _late_retractions(self, record: list[StoredEvent]) -> Iterator[SealedEvent]:
        """This log has the file as it was rewritten. What the rewrite removed has only now been merged."""
        for event in (stored.event for stored in record if stored.event.type == "retraction"):
            gone = tuple(name for name in map(self.reference, event.form["event_ids"]) if name in self._taken)
            if gone and event.event_id not in self._other.withdrawn:
                yield seal_payload(
                    self._names[event.session_id],
                    self._part(event).changed(event_ids=gone).draft.payload,
                    event.occurred_at,
                )

    def _translated(self, stored: StoredEvent, part: Part) -> Part | None:
        """One of their events in this log's names and ids; None if it adds nothing."""
        event = stored.event
        old, origin = from_data(event.data), origin_of(event.event_id)
        is_behind = (event.session_id, bool(origin)) in self._ahead
        new: dict[str, Any] = {}
        if event.event_id in self._other.withdrawn or is_ordering(event):
            return None
        if event.type in REFERRING:  # An older state of a conversation must not change a newer one.
            event_ids = tuple(
                name for name in map(self.reference, old["event_ids"]) if not is_behind or name in self._taken
            )
            return part.changed(event_ids=event_ids) if event_ids or not (old["event_ids"] or is_behind) else None
        if event.type == "compaction" and is_behind and origin and not origin.record:
            return None  # It goes with the repeat that follows it.
        is_new_tag = event.type == "tag" and part.place not in self._alignment.superseded
        if is_new_tag and (old["key"] in self._options.tags or self._has_own_tag(part.session_id, old["key"])):
            return None
        if event.type == "fork":
            new = {"event_id": self.reference(old["event_id"])}
        elif event.type == "session":
            new = {
                key: self._names.get(old[key], old[key]) for key in ("parent_session_id", "forked_from") if old.get(key)
            }
        elif event.type == "source" and origin:
            new = {"generation": self._pairs.generations[Generation(*origin[:2])].number}
        elif event.type == "spill":
            new = {"name": self._spills.get(old["name"], old["name"])}
        elif event.type == "message" and self._spills:
            renamed = (
                {"spill": self._spills[block["spill"]]} if block.get("spill") in self._spills else {}
                for block in old["blocks"]
            )
            new = {"blocks": [block | name for block, name in zip(old["blocks"], renamed, strict=True)]}
        elif old.get("corrected"):  # It may correct only its own session's calls.
            sql = "SELECT 1 FROM responses WHERE response_key = ? AND session_id != ?"
            new = {"corrected": not self._store.fetch(sql, (call_key("", old), part.session_id))}
        return part if old | new == old else part._replace(data=to_data(old | new))

    def _has_own_tag(self, session_id: str, key: str) -> bool:
        """Whether this log gave the session that tag, other than by the other log's own tag events."""
        own = (event for event in self._store.of_type("tag", session_id) if event.form["key"] == key)
        return any(not self._is_theirs(event.position) or event.event_id.startswith("label-") for event in own)

    def on_written(self, events: Sequence[Event], *, is_last: bool) -> None:
        self._note_custody(events)
        for name, order in self._orders.items() if is_last else ():
            repeat = list(order.repeat(name, list(logged_events(self._store, [name])), self._start))
            self._note_custody(self._log.write(repeat))
            self.unordered += [name] * len(repeat)
        if is_last and self._options.tags:
            self._log.fold()
            self._note_custody(self._log.write(list(self._labels())))

    def _note_custody(self, events: Sequence[Event]) -> None:
        other, (_, checkpoint, verifier, _) = self._other, self._options
        if events:
            custody = Merge(
                log_id=other.log_id,
                size=other.size,
                root=other.roots[other.size],
                first=events[0].position,
                base_size=other.base_size,
                base_root=other.roots[other.base_size],
                checkpoint_size=Checkpoint.parse(checkpoint).size if checkpoint else None,
                verifier=verifier and verifier.strip(),
            )
            self._spans.append(
                (custody.first, self._log.write([seal_payload(MERGES_STREAM, custody, now())])[0].position)
            )

    def _labels(self) -> Iterator[SealedEvent]:
        """A subagent has its parent's tags. A session that was here first keeps the values that it has."""
        names = {self._names[session_id] for session_id in self.sessions}
        for name in sorted(names):
            rows = self._store.fetch("SELECT parent_session_id FROM sessions WHERE session_id = ?", (name,))
            positions = self._store.positions(name)
            has_parent = (
                rows
                and rows[0][0] in names - {name}
                and self._store.fetch("SELECT 1 FROM sessions WHERE session_id = ?", rows[0])
            )
            if rows and not has_parent and any(map(self._is_theirs, positions)):
                has = dict(self._store.fetch("SELECT key, value FROM tags WHERE session_id = ?", (name,)))
                for key, value in self._options.tags.items():
                    if key not in has or (has[key] != value and self._is_theirs(positions[0])):
                        yield seal_payload(name, Tag(key, value), now(), f"label-{new_event_id()}")
