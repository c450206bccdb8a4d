"""From what is logged and what is wanted, to what must be appended and withdrawn. Nothing here reads or writes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from eventlog.formats.base import Draft
from eventlog.ingest.align import Alignment
from eventlog.ingest.readers.records import Part, Place
from eventlog.model.event import Event
from eventlog.model.jsontext import from_data, to_data
from eventlog.model.payloads import KNOWN, Repeat, Retraction
from eventlog.store.rows import SealedEvent, seal
from projections.origins import origin_of

REFERRING = ("retraction", "repeat", "inheritance")
# The order of these events matters only among their own type, so correcting one leaves the conversation alone.
_ORDER_FREE = ("title", "tag", "totals", "record", "damaged", "spill")


class Change(NamedTuple):
    """What must be committed together."""

    events: list[SealedEvent]
    withdrawn: Sequence[Event] = ()


def additions(
    parts: Sequence[Part],
    alignment: Alignment,
    event_id_of: Callable[[str], str | None] | None,
    repeats_after: Place | None,
) -> list[Part]:
    """What one record adds. Messages that are already logged give way to a Repeat after a place, or else to nothing.

    `event_id_of` gives the event that a part's label stands for. Without it, the record may not move any message.
    """
    added: list[Part] = []
    repeats: dict[int, list[str]] = {}  # Each run of logged messages, by its index in `added`.
    for part in parts:
        payload = part.draft.payload
        if logged := alignment.same.get(part.place):
            if part.type == "message" and event_id_of and repeats_after is not None and part.place > repeats_after:
                added += [] if len(added) - 1 in repeats else [part]
                repeats.setdefault(len(added) - 1, []).append(logged.event.event_id)
        elif not isinstance(payload, Retraction | Repeat):
            added.append(
                part.changed(inherited=True) if part.place in alignment.edited and part.type == "message" else part
            )
        elif event_id_of:
            added.append(part.changed(event_ids=tuple(filter(None, map(event_id_of, payload.event_ids)))))
    for index, event_ids in repeats.items():
        added[index] = added[index].saying(Repeat(tuple(event_ids)))
    return added


def change_for(
    parts: Sequence[Part],
    added: Sequence[Part],
    raw: bytes | None,
    alignment: Alignment,
    event_id_at: Callable[[Place], str],
    session_id: str,
) -> Change:
    """Seal what a record adds. Its first event carries its bytes, so a record that adds nothing gets one for that."""
    if raw is not None and not added:
        added = [Part.of(Draft(KNOWN), session_id, parts[0].place)]
    events = [
        seal(part.session_id, event_id_at(part.place), part.type, part.data, part.draft.occurred_at, record, part.form)
        for part, record in zip(added, [raw, *[None] * len(added)], strict=False)
    ]
    if not (alignment.erased or alignment.superseded):
        return Change(events)
    places = [part.place for part in parts]
    if events and not alignment.erased.isdisjoint(places):
        restated = tuple(alignment.same[place].event.event_id for place in places if place in alignment.same)
        events[0] = events[0]._replace(restates=restated)
    return Change(events, [alignment.superseded[place].event for place in places if place in alignment.superseded])


def corrections(logged: Sequence[Event], wanted: Iterable[Event]) -> tuple[list[Event], list[Event]]:
    """What to withdraw from a session and what to append, so that it reads as wanted.

    An event can only be added at the end. So from the first one that is new or different, the rest are withdrawn too,
    and appended again in the right order. A wanted event that is a logged one has that one's position, and a new id.
    """
    unused: dict[tuple[object, ...], list[int]] = defaultdict(list)  # The indexes of equal events, the first one last.
    for index, event in reversed(list(enumerate(logged))):
        unused[_sameness(event)].append(index)
    # Order is kept within a lane: the conversation is one, and each order-free type is another.
    reached: dict[str, int] = {}  # By lane: the index of the last logged event that stays.
    staying: dict[str, str] = {}  # By the id of a wanted event: the id of the logged one that it is.
    appended = []
    for event in wanted:
        event = renaming(event, staying)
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
    return [event for event in logged if event.event_id not in kept], appended


def renaming(event: Event, new_ids: Mapping[str, str]) -> Event:
    """The event, with new ids for those that it refers to."""
    if event.type not in REFERRING:
        return event
    form = from_data(event.data)
    return event._replace(data=to_data(form | {"event_ids": [new_ids.get(old, old) for old in form["event_ids"]]}))


def _sameness(event: Event) -> tuple[object, ...]:
    origin = origin_of(event.event_id)
    return origin.record_prefix if origin else event.position, event.type, event.occurred_at, event.data
