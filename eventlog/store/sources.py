"""The generations of imported files in a log. An event's id names its source, generation and record."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

from eventlog.model.event import Event
from eventlog.model.payloads import MERGES_STREAM, MIRROR_FORMAT, Source
from eventlog.store.rows import StoredEvent
from eventlog.store.store import EVENT_COLUMNS, SELECT_STORED, Store
from projections.events import lost_events
from projections.origins import Origin, origin_of

RENAMED = re.compile(r"~[0-9a-f]{8}$")  # The end of the name that a merge gives a session whose own is taken.
NAMESAKES = "(session_id = ?1 OR session_id BETWEEN ?1 || '~0' AND ?1 || '~g')"
_RECORDS_PER_PAGE = 50
_IN_GENERATION = "event_id > :prefix AND event_id < :prefix || 'a'"  # A digit follows the prefix.
_RECORDS = f"events JOIN sources USING (position) WHERE {_IN_GENERATION}"
_NUMBER = "CAST(substr(event_id, length(:prefix) + 1) AS INTEGER)"  # Of an event's record.

_WITHHELD = f"SELECT 1 FROM events JOIN erased_events USING (position) WHERE {_IN_GENERATION} AND is_withheld"


class Generation(NamedTuple):
    """One version of a source. Adding lines to a file keeps its generation; changing earlier ones starts the next."""

    source_key: str
    number: int

    @classmethod
    def of_event(cls, event_id: str) -> "Generation | None":
        origin = origin_of(event_id)
        return cls(origin.source_key, origin.generation) if origin else None

    @property
    def prefix(self) -> str:
        return f"{self.source_key}:{self.number}:"

    def event_id(self, record: int = 0, part: int = 0) -> str:
        """Record 0 is the source event itself."""
        return Origin(*self, record, part).event_id

    def holds(self, event_id: str) -> bool:
        return event_id.startswith(self.prefix)

    @staticmethod
    def numbers(store: Store, source_key: str) -> list[int]:
        """Those of a source's generations. Part of an export can bring records without their source event."""
        numbers, after = [], f"{source_key}:"
        sql = "SELECT min(event_id) FROM events WHERE event_id > ? AND event_id < ?"
        while event_id := store.fetch(sql, (after, f"{source_key};"))[0][0]:
            generation = Generation.of_event(event_id)
            numbers += [generation.number] if generation else []
            after = f"{generation.prefix}a" if generation else event_id
        return numbers

    def last_record(self, store: Store) -> int:
        sql = f"SELECT max({_NUMBER}) FROM events WHERE {_IN_GENERATION}"
        return store.fetch(sql, {"prefix": self.prefix})[0][0] or 0

    def first_positions(self, store: Store) -> dict[int, int]:
        """By the number of each record, in the file's order: where the log first has an event of it."""
        sql = f"SELECT {_NUMBER}, min(position) FROM events WHERE {_IN_GENERATION} GROUP BY 1 ORDER BY 1"
        return dict(store.fetch(sql, {"prefix": self.prefix}))

    def extent(self, store: Store) -> tuple[int, int | None]:
        """How many records it has, and the position of the last."""
        [(count, last)] = store.fetch(f"SELECT count(*), max(position) FROM {_RECORDS}", {"prefix": self.prefix})
        return count, last

    def stored_records(self, store: Store) -> Iterator[StoredEvent]:
        """The events that carry the generation's records, in the file's order."""
        sql = f"SELECT position FROM {_RECORDS} ORDER BY +position"
        positions = [position for (position,) in store.fetch(sql, {"prefix": self.prefix})]
        for start in range(0, len(positions), _RECORDS_PER_PAGE):
            page = positions[start : start + _RECORDS_PER_PAGE]
            sql = f"{SELECT_STORED} WHERE position IN ({','.join('?' * len(page))}) ORDER BY position"
            yield from map(StoredEvent.of_row, store.fetch(sql, page))

    def session_ids(self, store: Store) -> list[str]:
        """The sessions that it has given events to. A transcript may include its subagents."""
        sql = f"SELECT DISTINCT session_id FROM events WHERE {_IN_GENERATION}"
        return [session_id for (session_id,) in store.fetch(sql, {"prefix": self.prefix})]

    def carrier(self, store: Store, number: int) -> StoredEvent | None:
        """The event that carries a record."""
        sql = f"{SELECT_STORED} WHERE {_IN_GENERATION} AND record IS NOT NULL"
        return next(map(StoredEvent.of_row, store.fetch(sql, {"prefix": f"{self.prefix}{number}:"})), None)

    def record(self, store: Store, number: int) -> bytes:
        """The bytes of one record; empty if the log lacks it."""
        return ((carrier := self.carrier(store, number)) and carrier.record) or b""

    def lost_records(self, store: Store) -> set[int]:
        """The numbers of the records of which a salvage lost something, or what they lean on."""
        with store.connection() as db:
            lost = lost_events(db)
        return {origin.record for name in lost if self.holds(name) and (origin := origin_of(name))}

    def has_gaps(self, store: Store) -> bool:
        """Such a generation takes no more records, since a withdrawal may name a lost id. Another replaces it."""
        return any(self.lost_records(store))

    def is_excerpt(self, store: Store) -> bool:
        """Whether it is only part of a file, as an export by period or a salvage leaves."""
        if not store.find(self.event_id()) or self.has_gaps(store):
            return True
        # Counting takes time, and only a merge can skip records.
        return store.version(MERGES_STREAM) > 0 and self.extent(store)[0] < self.last_record(store)

    def is_mirror(self, store: Store) -> bool:
        """Whether an SDK pushed its records, which it may have begun to do in the middle of a session."""
        source = store.find(self.event_id())
        return source is not None and source.event.form.get("format") == MIRROR_FORMAT

    def reach(self, store: Store) -> int:
        """The number of the last record that it ever had."""
        return max([self.last_record(store), *self.lost_records(store)])

    def is_withheld(self, store: Store) -> bool:
        """Whether the log was given some of it without content."""
        return bool(store.fetch(f"{_WITHHELD} LIMIT 1", {"prefix": self.prefix}))

    def is_superseded(self, store: Store) -> bool:
        """Whether the content that it lacked has come since, and taken its place."""
        return bool(store.fetch(f"{_WITHHELD} AND position IN withdrawn LIMIT 1", {"prefix": self.prefix}))

    def events(self, store: Store, record: int | None = None) -> list[Event]:
        """The events that came from one record or from all, in log order. Withdrawn ones are included."""
        sql = f"SELECT {EVENT_COLUMNS} FROM events WHERE {_IN_GENERATION} ORDER BY +position"
        return [*map(Event._make, store.fetch(sql, {"prefix": self.prefix + ("" if record is None else f"{record}:")}))]


def record_number(event: Event) -> int:
    """0 for an event that came from no record."""
    return origin.record if (origin := origin_of(event.event_id)) else 0


def first_reading_of(event: Event) -> str | int:
    """The same for the events that one source record gave when it was first read. Any other has its position."""
    origin = origin_of(event.event_id)
    return origin.record_prefix if origin and origin.record and not origin.correction else event.position


def source_key(session_id: str, file_name: str) -> str:
    """A source is known by its session and its base name, so a file may move to another folder."""
    return hashlib.sha256(f"{session_id}/{file_name}".encode(errors="surrogatepass")).hexdigest()[:20]


def sources_in(store: Store, session_id: str | None = None) -> list[tuple[Generation, Event, Source]]:
    """Every generation of a session's sources, or of the whole log's, with its source event. The oldest come first."""
    return _read_sources(store.of_type("source", session_id))


def recent_sources_in(
    store: Store, session_id: str, key: str, count: int, size: int
) -> list[tuple[Generation, Event, Source]]:
    """Like `sources_in`, but it leaves out most generations of the source `key`.

    It keeps the last `count`, and up to `count` older ones whose size is `size` or unknown.
    """
    sources = (
        f"SELECT {EVENT_COLUMNS} FROM events INDEXED BY source_events WHERE type = 'source' AND session_id = :session"
    )
    sql = f"""
        WITH latest AS ({sources} AND event_id GLOB :own ORDER BY position DESC LIMIT :count), older AS (
            {sources} AND event_id GLOB :own AND position < (SELECT min(position) FROM latest)
            AND coalesce(json_extract(data, '$.size'), :size) = :size ORDER BY position DESC LIMIT :count
        )
        {sources} AND event_id NOT GLOB :own UNION ALL SELECT * FROM latest UNION ALL SELECT * FROM older
    """
    rows = store.fetch(sql, {"session": session_id, "own": f"{key}:*", "count": count, "size": size})
    return _read_sources(sorted(map(Event._make, rows)))


def _read_sources(events: Iterable[Event]) -> list[tuple[Generation, Event, Source]]:
    found = ((Generation.of_event(event.event_id), event) for event in events)
    return [(generation, event, cast(Source, event.payload)) for generation, event in found if generation]


def sessions_named(store: Store, name: str) -> list[str]:
    """The session of this name, and those that a merge renamed because the name was taken."""
    sql = f"SELECT session_id FROM events WHERE version = 1 AND {NAMESAKES}"
    return [found for (found,) in store.fetch(sql, (name,)) if name in (found, RENAMED.sub("", found))]
