"""Finding what a source says that its session already has, from another source or an earlier generation.

An event with an id or a time is known by it. One with neither is known by its neighbours, which is the only guess
that is made at write time.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from heapq import merge
from itertools import groupby, pairwise
from math import inf
from typing import Self

import attrs

from eventlog.ingest.readers.records import Part, Place
from eventlog.model.event import Event
from eventlog.model.jsontext import from_data
from eventlog.model.masking import blank_data
from eventlog.model.sameness import Fingerprint
from eventlog.store.erasures import Erasure, Erasures, data_fits
from eventlog.store.sources import RENAMED, Generation, sessions_named
from eventlog.store.store import ALL, Condition, Store
from projections.events import withdrawn
from projections.matching import LoggedMessages, already_logged

# These describe a file or point at events, and say nothing that could be said twice.
UNMATCHED_TYPES = ("source", "record", "damaged", "retraction", "repeat", "inheritance", "fork", "withdrawal")

_Key = tuple[str, int]  # An event's shape, and the digest of what it said before anything was erased.


@attrs.define(eq=False)
class Logged:
    """An event that a source could say again."""

    event: Event
    key: _Key
    is_unique: bool
    erasure: Erasure | None
    order: int = 0  # When it was last said.
    is_retracted: bool = False


@attrs.define
class Alignment:
    same: dict[Place, Logged] = attrs.Factory(dict)
    erased: set[Place] = attrs.Factory(set)  # Those of `same` that have text which the log has erased.
    masked: set[Place] = attrs.Factory(set)  # The parts that themselves lack some content.
    edited: set[Place] = attrs.Factory(set)  # Logged in other words, so its tokens and calls must not count again.
    superseded: dict[Place, Logged] = attrs.Factory(dict)  # Logged from a copy that lacked content, which it replaces.
    missing: list[Logged] = attrs.Factory(list)  # The logged events that the source lacks.
    new: dict[str, list[Place]] = attrs.Factory(dict)  # The parts that the log lacks, by their type.
    is_doubtful: bool = False  # A part that might be an erased event is taken as new.

    def last_compaction(self) -> Place:
        """Messages from before a logged compaction must not be put back into the conversation."""
        return max((place for place, logged in self.same.items() if logged.event.type == "compaction"), default=(0, 0))

    def supersede_excerpts(self, store: Store, start: Place = (0, 0)) -> None:
        """An export by period, or a salvage, leaves part of a file. A fuller source replaces it, to keep the order."""
        self._supersede(lambda generation: generation.is_excerpt(store), start)
        self.supersede_mirrors(store, start)

    def supersede_mirrors(self, store: Store, start: Place = (0, 0)) -> None:
        """A mirror may have begun in the middle, so it is replaced from the first message that came too early.

        That is one which follows a message that is still to be written, or that was logged after it.
        """
        messages = sorted(place for place, logged in self.same.items() if logged.event.type == "message")
        early = (later for place, later in pairwise(messages) if self.same[later].order < self.same[place].order)
        if places := [place for place in (*self.new.get("message", ()), *self.superseded, *early) if place >= start]:
            self._supersede(lambda generation: generation.is_mirror(store), min(places))

    def _supersede(self, is_partial: Callable[[Generation], bool], start: Place) -> None:
        is_partial = cache(is_partial)
        for place, logged in list(self.same.items()):
            # The gate masks a remembered text again, so only what it can't find must keep its erased event.
            stays = place < start or place in self.erased or place in self.masked
            if not stays and (generation := Generation.of_event(logged.event.event_id)) and is_partial(generation):
                self.superseded[place] = self.same.pop(place)


class Aligner:
    """Aligns parts, all at once or as they come, with the events that it has learnt."""

    def __init__(self, erasures: Erasures) -> None:
        self._erasures = erasures
        self.by_id: dict[str, Logged] = {}
        self.taken: set[Logged] = set()  # Each logged event is matched only once by a generation.
        self._index: LoggedMessages[Logged] = LoggedMessages()
        self._by_shape: LoggedMessages[Logged] = LoggedMessages()
        self._lacking: set[Generation | None] = set()  # Those that came without content, and are being replaced.
        self._erased_shapes: set[str] = set()
        self._last: Logged | None = None

    def learn(self, events: Iterable[Event]) -> Self:
        runs: list[list[Logged]] = []  # What was said, in order: one event, or all that a repeat names.
        for event in events:
            if event.type in ("retraction", "repeat"):
                named = list(filter(None, map(self.by_id.get, from_data(event.data)["event_ids"])))
                for logged in named:
                    logged.is_retracted = event.type == "retraction"
                runs += [named] if event.type == "repeat" else []
            elif event.type not in UNMATCHED_TYPES:
                logged = self.by_id[event.event_id] = self._logged(event)
                runs.append([logged])
                self._by_shape.add([(logged.key[0], logged)])
                self._erased_shapes.update([logged.key[0]] if logged.erasure else [])
        # Each save of a growing file repeats all that came before. Of such a run, index only the first message.
        long_runs = [run for run in runs if len(run) > 1]
        said_again = {id(run) for run, later in pairwise(long_runs) if later[: len(run)] == run}
        for run in runs:
            for logged in run[:1] if id(run) in said_again else run:
                self._index.add([(logged.key, logged)], after=self._last)
                logged.order, self._last = self._last.order + 1 if self._last else 0, logged
            if id(run) in said_again:
                self._last, run[-1].order = run[-1], run[0].order + len(run) - 1
        return self

    def _logged(self, event: Event) -> Logged:
        found = Fingerprint.of(event.session_id, event.type, event.data, event.occurred_at)
        erasure = self._erasures.of(event)
        said = self._erasures.digest_said(erasure, found.said)
        return Logged(event, (found.shape, said), found.is_unique, erasure)

    def align(
        self,
        parts: Iterable[Part],
        stored: Mapping[int, Sequence[Event]] = {},
        *,
        by_ids: bool = False,
        may_edit: Callable[[Logged], bool] = bool,
    ) -> Alignment:
        """`stored` has the events of the records that are logged already. What those were taken for then still holds.

        With `by_ids` no event without an id or a time matches, for records that come too few at once to show an order.
        """
        alignment = Alignment()
        keys: dict[Place, _Key] = {}
        types: dict[Place, str] = {}
        counted: set[Place] = set()
        near_masks: dict[Place, Part] = {}
        blank: set[Place] = set()  # Messages of which nothing is left but a role.
        for part in parts if self.by_id else ():
            if part.type not in UNMATCHED_TYPES:
                found = Fingerprint.of(part.session_id, part.type, part.data, part.draft.occurred_at)
                if found.is_unique or not by_ids:
                    keys[part.place], types[part.place] = (
                        (found.shape, self._erasures.private.digest(found.said)),
                        part.type,
                    )
                    counted.update([part.place] if found.is_counted else [])
                    if part.is_masked or found.shape in self._erased_shapes:
                        near_masks[part.place] = part
                    if part.is_masked and part.type == "message" and not (found.is_unique or found.is_counted):
                        blank.update([part.place] if blank_data(part.data) == part.data else [])
        same, settled = alignment.same, self._settled(keys, stored, alignment)
        telling = {place: key for place, key in keys.items() if place not in blank}
        same |= _without_new_ending(same | self._pair(self._index, telling, settled), settled)
        self.taken.update(same.values())
        shapes = {place: keys[place][0] for place in sorted((counted | near_masks.keys()) - same.keys() - blank)}
        pairs = _without_new_ending(same | self._pair(self._by_shape, shapes, settled), settled)
        pairs |= self._pair_by_neighbours({place: keys[place][0] for place in blank - settled}, pairs)
        for place, logged in pairs.items():
            if place not in same:
                is_same = place in near_masks and self._is_masked_twin(logged, near_masks[place])
                alignment.is_doubtful |= is_same is None
                if is_same:
                    same[place] = logged
                elif place in counted and (logged.is_unique or is_same is None or may_edit(logged)):
                    alignment.edited.add(place)
                self.taken.update([logged] if is_same or place in alignment.edited else [])
        alignment.masked = {place for place, part in near_masks.items() if part.is_masked}
        self._settle_masks(alignment, near_masks)
        for place, kind in types.items():
            if place not in same and place not in alignment.edited:
                alignment.new.setdefault(kind, []).append(place)
        alignment.missing = [] if by_ids else [logged for logged in self.by_id.values() if logged not in self.taken]
        return alignment

    def _settled(
        self, keys: dict[Place, _Key], stored: Mapping[int, Sequence[Event]], alignment: Alignment
    ) -> set[Place]:
        """The file may have gained lines since, so the neighbours of a logged message could now tell another story."""
        answers: dict[tuple[int, _Key], list[Logged]] = defaultdict(list)
        for record, events in stored.items() if keys else ():
            for event in events:
                named = map(self.by_id.get, event.form["event_ids"]) if event.type == "repeat" else ()
                for logged in [self._logged(event)] if event.type == "message" else filter(None, named):
                    answers[record, logged.key] += [] if logged.is_unique else [logged]
        places = defaultdict(list)
        for place, key in keys.items() if answers else ():
            places[place[0], key].append(place)
        pairs = [
            pair
            for at, found in answers.items()
            if len(found) == len(places[at])
            for pair in zip(places[at], found, strict=True)
        ]
        for place, logged in pairs:
            if logged is self.by_id.get(logged.event.event_id):
                alignment.same[place] = logged
                self.taken.add(logged)
            elif logged.event.form.get("inherited") and logged.key[0] in self._by_shape.by_key:
                alignment.edited.add(place)
        return {place for place, _ in pairs}

    def _pair(
        self, index: LoggedMessages[Logged], keys: Mapping[Place, object], settled: set[Place]
    ) -> dict[Place, Logged]:
        places = [place for place in keys if place not in settled]
        found = already_logged(index, [keys[place] for place in places], taken=self.taken, oldest_first=True)
        return {place: logged for place, logged in zip(places, found, strict=True) if logged}

    def _pair_by_neighbours(self, shapes: Mapping[Place, str], pairs: Mapping[Place, Logged]) -> dict[Place, Logged]:
        """Masks fit any message, so these must also lie between the same neighbours as the logged ones."""
        orders = {place: logged.order for place, logged in pairs.items() if logged.event.type == "message"}
        places, used, found, after = sorted(orders), {*self.taken, *pairs.values()}, {}, -1
        for place in sorted({*shapes, *orders}) if shapes else ():
            if place in shapes:
                before = orders[places[index]] if (index := bisect(places, place)) < len(places) else inf
                alike = self._by_shape.by_key.get(shapes[place], ())
                if logged := next((old for old in alike if after < old.order < before and old not in used), None):
                    found[place], orders[place] = logged, logged.order
            after = orders.get(place, after)
        return found

    def _is_masked_twin(self, logged: Logged, part: Part) -> bool | None:
        """Whether the two differ only by what either has lost. None if they may, and nothing can tell."""
        data, erasure = logged.event.data, logged.erasure
        if part.is_masked and (data_fits(part.type, part.data, data) or (erasure and logged.is_unique)):
            return True
        if erasure is None or not data_fits(part.type, data, part.data):
            return False
        if erasure.original:  # Only a file that was restored with its masks can be the same and not be the original.
            return data_fits(part.type, part.data, data)
        return (
            bool(erasure.is_withheld or logged.is_unique or part.type != "message" or blank_data(data) != data) or None
        )

    def _settle_masks(self, alignment: Alignment, near_masks: dict[Place, Part]) -> None:
        """What the owner erased stays erased. What the log was merely never given, it takes."""
        lacking = self._lacking
        for place, part in near_masks.items():
            logged = alignment.same.get(place)
            if logged and logged.erasure and not data_fits(part.type, part.data, logged.event.data):
                if logged.erasure.is_withheld and not part.is_masked:
                    lacking.add(Generation.of_event(logged.event.event_id))
                elif self._erasures.must_blank(logged.event, part.data):
                    alignment.erased.add(place)
        # All that came with it is replaced too, which keeps the conversation in order.
        for place, logged in list(alignment.same.items()) if lacking else ():
            # Neither an erasure by the owner is undone, nor is content given up for masks.
            stays = not logged.erasure.is_withheld if logged.erasure else place in alignment.masked
            if Generation.of_event(logged.event.event_id) in lacking and not stays:
                alignment.superseded[place] = alignment.same.pop(place)


def _without_new_ending(pairs: dict[Place, Logged], settled: set[Place]) -> dict[Place, Logged]:
    """After a compaction, a new "yes" at the end of the file is not the "yes" that was dropped from its start."""
    messages = [(place, logged) for place, logged in sorted(pairs.items()) if logged.event.type == "message"]
    runs = groupby(enumerate(messages), key=lambda numbered: numbered[1][1].order - numbered[0])
    longest = max(([place for _, (place, _) in run] for _, run in runs), key=len, default=None)
    if not longest:
        return pairs
    oldest_kept = min(logged.order for place, logged in messages if place <= longest[-1])
    new = {
        place
        for place, logged in messages
        if place > longest[-1] and logged.order < oldest_kept and not logged.is_unique
    }
    return {place: logged for place, logged in pairs.items() if place not in new or place in settled}


def held_apart(store: Store, session_id: str, parts: Iterable[Part]) -> set[Place]:
    """The messages that count in another session of this name, because part of an export came in as that one."""
    names = set(sessions_named(store, RENAMED.sub("", session_id))) - {session_id}
    is_excerpt = cache(lambda generation: generation and generation.is_excerpt(store))
    counted = (
        event._replace(session_id=session_id)
        for event in logged_events(store, names)
        if is_excerpt(Generation.of_event(event.event_id)) and event.type == "message" and "inherited" not in event.form
    )
    return set(Aligner(Erasures(store)).learn(counted).align(parts, by_ids=True).same) if names else set()


def logged_events(store: Store, session_ids: Iterable[str], after: int = 0, where: Condition = ALL) -> Iterator[Event]:
    """The events of some sessions in log order, without those that were withdrawn."""

    def standing_in(session_id: str) -> Iterator[Event]:
        with store.connection() as db:
            gone = withdrawn(db, session_id)
        return (event for event in store.read(after, session_id, where) if event.event_id not in gone)

    return merge(*map(standing_in, session_ids))
