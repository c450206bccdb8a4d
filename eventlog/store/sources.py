"""The generations of imported files in a log. An event's id names its source, generation and record."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

from eventlog.model.event import Event
from eventlog.model.payloads import Source
from eventlog.store.rows import StoredEvent
from eventlog.store.store import EVENT_COLUMNS, SELECT_STORED, Store

# A reparse gives a corrected event the id of the original, this mark and a number.
CORRECTION_MARK = "~"

_IMPORTED_ID = re.compile(r"([0-9a-f]+):([0-9]{1,18}):([1-9][0-9]{0,18}):[0-9]+(?:~[0-9]+)?")
_SOURCE_ID = re.compile(r"[^:]+:[0-9]{1,18}:0:0")
_RECORDS_PER_PAGE = 50
_IN_GENERATION = "event_id > :prefix AND event_id < :prefix || 'a'"  # A digit follows the prefix.
_RECORDS = f"events JOIN sources USING (position) WHERE {_IN_GENERATION}"


class Generation(NamedTuple):
    """One version of a source. Adding lines to a file keeps its generation; changing earlier ones starts the next."""

    source_key: str
    number: int

    @classmethod
    def of_event(cls, event_id: str) -> "Generation":
        source_key, number, *_ = event_id.split(":")
        return cls(source_key, int(number))

    @property
    def prefix(self) -> str:
        return f"{self.source_key}:{self.number}:"

    def event_id(self, record: int = 0, part: int = 0) -> str:
        """Record 0 is the source event itself."""
        return f"{self.prefix}{record}:{part}"

    def holds(self, event_id: str) -> bool:
        return event_id.startswith(self.prefix)

    def has_events(self, store: Store) -> bool:
        return bool(store.fetch(f"SELECT 1 FROM events WHERE {_IN_GENERATION} LIMIT 1", {"prefix": self.prefix}))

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

    def record(self, store: Store, number: int) -> bytes:
        """The bytes of one record; empty if the log lacks it."""
        rows = store.fetch(
            f"{SELECT_STORED} WHERE {_IN_GENERATION} AND record IS NOT NULL", {"prefix": f"{self.prefix}{number}:"}
        )
        return (StoredEvent.of_row(rows[0]).record or b"") if rows else b""

    def repeated_ids(self, store: Store) -> set[str]:
        """The ids of the messages that its records say again."""
        sql = f"""
            SELECT value FROM events, json_each(data, '$.event_ids') WHERE {_IN_GENERATION} AND events.type = 'repeat'
        """
        return {event_id for (event_id,) in store.fetch(sql, {"prefix": self.prefix})}

    def events(self, store: Store, record: int) -> list[Event]:
        """The events that came from one record, in log order. Withdrawn ones are included."""
        sql = f"SELECT {EVENT_COLUMNS} FROM events WHERE {_IN_GENERATION} ORDER BY +position"
        return [*map(Event._make, store.fetch(sql, {"prefix": f"{self.prefix}{record}:"}))]


def record_of(event_id: str) -> tuple[Generation, int] | None:
    """The generation and the number of the record that an event came from; None if it came from no record."""
    found = _IMPORTED_ID.fullmatch(event_id)
    return (Generation(found[1], int(found[2])), int(found[3])) if found else None


def original_id(event_id: str) -> str:
    """An event's id without what a reparse added to it."""
    original, mark, number = event_id.rpartition(CORRECTION_MARK)
    return original if mark and number.isdecimal() else event_id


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


def has_source(store: Store, key: str) -> bool:
    sql = "SELECT 1 FROM events WHERE event_id > ?1 || ':' AND event_id < ?1 || ';' AND +type = 'source' LIMIT 1"
    return bool(store.fetch(sql, (key,)))


def _read_sources(events: Iterable[Event]) -> list[tuple[Generation, Event, Source]]:
    events = (event for event in events if _SOURCE_ID.fullmatch(event.event_id))
    return [(Generation.of_event(each.event_id), each, cast(Source, each.payload)) for each in events]
