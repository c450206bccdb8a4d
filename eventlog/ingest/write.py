"""The one loop that batches what a reader brings, commits it, and starts again if another writer got in between."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import TypeVar

from eventlog.errors import VersionConflict
from eventlog.ingest.reconcile import Change
from eventlog.log import EventLog
from eventlog.model.event import Event
from eventlog.model.payloads import EXCLUSIONS_STREAM, REDACTIONS_STREAM, Withdrawal
from eventlog.store.rows import SealedEvent, new_event_id, seal_payload
from eventlog.store.store import Store
from projections.erased import ON_ARRIVAL
from projections.events import withdrawal_prefix

BATCH_EVENTS_MAX = 2000
BATCH_BYTES_MAX = 8 * 2**20
TRIES_MAX = 100  # Each retry follows a write by someone else to the same session.

T = TypeVar("T")
R = TypeVar("R", bound="Reader")


class Reader:
    """What one input would change. That is right only while some streams stay at the `versions` that it read."""

    is_copy = False  # It makes an exact copy of a log.
    unordered: Sequence[str] = ()  # The sessions in which it may have left events out of order.

    def __init__(self, store: Store, *session_ids: str) -> None:
        self.versions = {name: store.version(name) for name in (*session_ids, REDACTIONS_STREAM, EXCLUSIONS_STREAM)}

    def changes(self) -> Iterator[Change]:
        raise NotImplementedError

    def on_written(self, events: Sequence[Event], *, is_last: bool) -> None:
        """Called inside the transaction of each batch."""


class Writer:
    def __init__(self, log: EventLog, on_commit: Callable[[Sequence[Event], int], None] = lambda *_: None) -> None:
        """`on_commit` is given the events of each batch, and how many of them the gate masked."""
        self.log, self._on_commit = log, on_commit
        self.has_withdrawn = False  # If so, the projections lag until the caller has them catch up.
        self.unordered: set[str] = set()  # The sessions that the caller must have put in order.
        self.is_bulk = False  # If so, the deferred projections fold each batch while it is still in memory.

    @contextmanager
    def transaction(self, *, is_copy: bool = False) -> Iterator[None]:
        folds = not (self.has_withdrawn or is_copy)
        with self.log.transaction(fold=folds):
            yield
            if folds and self.is_bulk:
                self.log.fold(deferred=True)

    def write_all(self, start: Callable[[], R]) -> R:
        """Returns the reader that got through. Each transaction leaves a log that the next try can go on from."""
        for _ in range(TRIES_MAX - 1):
            try:
                return self._try(start())
            except VersionConflict:
                continue
        return self._try(start())

    def _try(self, reader: R) -> R:
        batches = batched(reader.changes(), BATCH_EVENTS_MAX, BATCH_BYTES_MAX, _measure)
        batch = next(batches, [])
        for following in chain(batches, [None]):
            self.has_withdrawn |= any(change.withdrawn for change in batch)
            with self.transaction(is_copy=reader.is_copy):
                written = self.write(reader, batch, is_last=following is None)
            self._on_commit(*written)
            batch = following or []
        self.unordered.update(reader.unordered)
        return reader

    def write(self, reader: Reader, batch: Iterable[Change], *, is_last: bool = True) -> tuple[list[Event], int]:
        """Inside the caller's transaction. Returns the events, and how many of them the gate masked."""
        log, events, gone = self.log, [], defaultdict(list)
        for change in batch:
            events += change.events
            for event in change.withdrawn:
                gone[event.session_id].append(event.event_id)
        written = log.write([*map(_withdrawal, gone.items()), *events], reader.versions, is_copy=reader.is_copy)
        notes = log.read(written[-1].position) if written else ()
        masked = sum(len(note.form["targets"]) for note in notes if note.form.get("reason") == ON_ARRIVAL)
        reader.on_written(written, is_last=is_last)
        changed = {REDACTIONS_STREAM, *(event.session_id for event in written)}
        reader.versions |= {name: log.store.version(name) for name in changed & reader.versions.keys()}
        return written[len(gone) :], masked


def batched(
    items: Iterable[T], count_max: int, bytes_max: int, measure: Callable[[T], tuple[int, int]]
) -> Iterator[list[T]]:
    """The items in order. `measure` gives an item's count and bytes, and a batch ends when it reaches either limit."""
    batch, count, size = [], 0, 0
    for item in items:
        batch.append(item)
        item_count, item_size = measure(item)
        count, size = count + item_count, size + item_size
        if count >= count_max or size >= bytes_max:
            yield batch
            batch, count, size = [], 0, 0
    if batch:
        yield batch


def _measure(change: Change) -> tuple[int, int]:
    return len(change.events), sum(len(event.data) + len(event.packed_record or b"") for event in change.events)


def _withdrawal(of_session: tuple[str, list[str]]) -> SealedEvent:
    session_id, event_ids = of_session
    return seal_payload(session_id, Withdrawal(tuple(event_ids)), None, withdrawal_prefix(session_id) + new_event_id())
