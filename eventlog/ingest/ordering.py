"""Keeping a conversation in order when a merge brings messages that belong before some that this log has."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, Self

from eventlog.model.event import Event
from eventlog.model.payloads import Repeat
from eventlog.store.rows import SealedEvent, new_event_id, seal_payload
from projections.conversation import standing

# Such a repeat suits only the log that wrote it, so it is never merged. Each log works out its own.
ORDER_PREFIX = "order-"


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
        is_borne_out = all(_is_before(new, old) or not (new.occurred_at and old.occurred_at) for new, old in seams)
        start = next((index for index, event in enumerate(wanted) if event != live[index]), None)
        if start is not None and (self.is_sure or is_borne_out):
            moved = Repeat(tuple(event.event_id for event in wanted[start:]))
            yield seal_payload(session_id, moved, None, ORDER_PREFIX + new_event_id())


def is_ordering(event: Event) -> bool:
    return event.type == "repeat" and event.event_id.startswith(ORDER_PREFIX)


def _is_before(event: Event, other: Event) -> bool:
    return bool(event.occurred_at and other.occurred_at and event.occurred_at < other.occurred_at)


def _live(events: Sequence[Event]) -> list[Event]:
    known = {event.event_id: event for event in events}
    return list(standing(reversed(events), known.get))[::-1]
