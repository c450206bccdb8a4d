"""Keeping a conversation in order when messages arrive that belong before some that the log has.

Titles, turns and tool calls go by the log's own order, so the events that came too early are withdrawn and appended
again, by their `Ranks`. Those follow from the numbers of a file's records, and from when another log recorded what it
exported. Between sources that have neither in common, a repeat says what the `Order` is.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from heapq import merge
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import NamedTuple, Self

from eventlog.ingest.reconcile import REFERRING
from eventlog.model.event import Event
from eventlog.model.payloads import MERGES_STREAM, Repeat
from eventlog.store.rows import SealedEvent, new_event_id, seal_payload
from eventlog.store.sources import Generation, record_number
from eventlog.store.store import Store
from projections.conversation import standing
from projections.origins import CORRECTION_MARK, origin_of

# Such a repeat suits only the log that wrote it, so it is never merged. Each log works out its own.
ORDER_PREFIX = "order-"

# Where an event belongs: a position, and its order among the events that belong there.
Rank = tuple[int, ...]


class Ranks:
    """An event belongs where it was first logged, unless it came before its turn."""

    def __init__(self, store: Store, logged: Sequence[Event]) -> None:
        self._store, self._standing = store, {event.position for event in logged}
        self._first_positions = cache(lambda generation: generation.first_positions(store))
        self._of_records = cache(self._rank_records)
        self._is_whole = cache(lambda generation: not (generation.is_excerpt(store) or generation.is_mirror(store)))
        self._moved: dict[int, Rank] = {}  # By first position.
        appended = [self.first_reading(event) for event in logged if not origin_of(event.event_id)]
        for events in _in_their_order(store, appended):
            self._moved |= _in_turn({event.position: (event.position, 0) for event in events})
        for repeat in filter(is_ordering, logged):
            named = (stored.event for stored in map(store.find, repeat.form["event_ids"]) if stored)
            self._move([event for event in named if record_number(event)], self._first_position(repeat))

    def _move(self, messages: Sequence[Event], end: int) -> None:
        """Each that came before its turn goes just before the next that did not. A whole file stays where it is."""
        ranks = [self._moved.get(first, (first, 0)) for first in map(self._first_position, messages)]
        latest, following = list(accumulate(ranks, max)), (end, 0)
        for index, message in reversed(list(enumerate(messages))):
            if ranks[index] == latest[index] or self._is_whole(Generation.of_event(message.event_id)):
                following = ranks[index][0], ranks[index][1]
            else:
                following = self._moved[self._first_position(message)] = following[0], following[1] - 1

    def of(self, event: Event) -> Rank:
        if record := record_number(event):
            return self._of_records(Generation.of_event(event.event_id))[record]
        position = self.first_reading(event).position
        return self._moved.get(position, (position, 0))

    def first_reading(self, event: Event) -> Event:
        """The event as it was before it was moved. A program's own ids may have the same mark."""
        stem, mark, _ = event.event_id.rpartition(CORRECTION_MARK)
        first = found.event if mark and (found := self._store.find(stem)) else event
        is_same = first[4:6] == event[4:6] and (first.data == event.data or event.type in REFERRING)
        is_withdrawn = first.session_id == event.session_id and first.position not in self._standing
        return first if is_same and is_withdrawn else event

    def _first_position(self, event: Event) -> int:
        if record := record_number(event):
            return int(self._first_positions(Generation.of_event(event.event_id))[record])
        return self.first_reading(event).position

    def _rank_records(self, generation: Generation) -> dict[int, Rank]:
        """Each comes after those that precede it in the file, even if a merge brought it before them."""
        firsts = self._first_positions(generation)
        return _in_turn({number: self._moved.get(first, (first, 0)) for number, first in firsts.items() if number})


def _in_turn(ranks: Mapping[int, Rank]) -> dict[int, Rank]:
    """The same ranks, except that none is before an earlier one."""
    latest = accumulate(ranks.values(), max)
    return {key: (*rank, turn) for turn, (key, rank) in enumerate(zip(ranks, latest, strict=True))}


def _in_their_order(store: Store, events: Sequence[Event]) -> Iterator[list[Event]]:
    """For each other log that gave some of these events by an export: all that it gave, as it recorded them."""
    merges = list(store.of_type("merge", MERGES_STREAM)) if events else []
    parts = defaultdict[str, defaultdict[int, list[Event]]](lambda: defaultdict(list))  # By log, and then by merge.
    own_id = store.log_id
    for event in sorted(events):
        index = bisect(merges, event.position, key=attrgetter("position"))
        if index < len(merges) and (custody := merges[index].form)["first"] <= event.position:
            parts[custody["log_id"]][index].append(event)
        else:  # The first export may have made this log an exact copy, with the other's id and no merge.
            parts[own_id][-1].append(event)
    for by_merge in parts.values():
        if any(not merges[index].form["size"] for index in by_merge if index >= 0):  # An export has no size.
            yield list(merge(*by_merge.values(), key=lambda event: (event.recorded_at, event.occurred_at or "")))


class Order(NamedTuple):
    """Their messages in their order, with each that only this log has before the next one that both have."""

    ranks: dict[str, tuple[int, bool]]  # By the id here: a place among theirs, and whether it is one of theirs.
    is_sure: bool  # Their file replaces part of one here. Otherwise the times must bear the order out.

    @classmethod
    def of(
        cls, ours: Sequence[Event], theirs: Sequence[Event], here: Callable[[str], str], replaced: Mapping[str, str]
    ) -> Self | None:
        """None if what they bring can simply go at the end.

        `here` gives the id here of one of their events, and `replaced` that of the event which replaces one of ours.
        """
        if any(event.type == "request" for event in (*ours, *theirs)):  # A recorder keeps its own order, for playback.
            return None
        had, live = {event.event_id for event in ours}, _live(theirs)
        names = [here(event.event_id) for event in live]
        fills_a_gap = any(earlier not in had and later in had for earlier, later in pairwise(names))
        may_come_first = bool(ours) and had.isdisjoint(names) and all(event.occurred_at for event in live)
        if not (replaced or fills_a_gap or may_come_first or any(event.type == "repeat" for event in theirs)):
            return None
        ranks, following = {name: (index, True) for index, name in enumerate(names)}, len(names)
        for event in reversed(_live(ours)):
            name = event.event_id
            while following and names[following - 1] not in had and _is_before(event, live[following - 1]):
                following -= 1  # Each log has messages here that the other lacks.
            following, _ = ranks[name] = ranks.get(replaced.get(name, name), (following, False))
        return cls(ranks, bool(replaced))

    def repeat(self, session_id: str, events: Sequence[Event], merged_from: int) -> Iterator[SealedEvent]:
        """What puts the session in this order, now that the merge has added its events from a position on."""
        if not any(event.position >= merged_from and event.type in ("message", "repeat") for event in events):
            return
        live = _live(events)
        # One that stood in neither log is from before a compaction in one of them.
        wanted = sorted(live, key=lambda event: self.ranks.get(event.event_id, (-1, False)))
        seams = (pair for pair in pairwise(wanted) if pair[1].position < merged_from <= pair[0].position)
        is_borne_out = all(_may_be_before(new, old) for new, old in seams)
        start = next((index for index, event in enumerate(wanted) if event != live[index]), None)
        if start is not None and (self.is_sure or is_borne_out):
            yield ordering(session_id, [event.event_id for event in wanted[start:]])


def ordering(session_id: str, event_ids: Sequence[str]) -> SealedEvent:
    return seal_payload(session_id, Repeat(tuple(event_ids)), None, ORDER_PREFIX + new_event_id())


def is_ordering(event: Event) -> bool:
    return event.type == "repeat" and event.event_id.startswith(ORDER_PREFIX)


def _is_before(event: Event, other: Event) -> bool:
    return bool(event.occurred_at and other.occurred_at and event.occurred_at < other.occurred_at)


def _may_be_before(event: Event, other: Event) -> bool:
    """Between equal times, a file's order holds. That of a program's messages may be only how a log merged them."""
    is_tie = event.occurred_at == other.occurred_at and not record_number(event)
    return not (_is_before(other, event) or is_tie)


def _live(events: Sequence[Event]) -> list[Event]:
    known = {event.event_id: event for event in events}
    return list(standing(reversed(events), known.get))[::-1]
