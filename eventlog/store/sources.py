"""The generations of imported files that a log holds. Their event ids tie each one's records together."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from eventlog.model.payloads import Source
from eventlog.store.rows import StoredEvent
from eventlog.store.store import Store

_IN_GENERATION = "event_id > :prefix AND event_id < :prefix || 'a'"  # A digit follows the prefix.
_RECORDS = f"events JOIN sources USING (position) WHERE {_IN_GENERATION}"


class Generation(NamedTuple):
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

    def source(self, store: Store) -> Source | None:
        stored = store.find(self.event_id())
        return payload if stored and isinstance(payload := stored.event.payload, Source) else None

    def extent(self, store: Store) -> tuple[int, int | None]:
        """How many records it has, and the position of the last."""
        [(count, last)] = store.fetch(f"SELECT count(*), max(position) FROM {_RECORDS}", {"prefix": self.prefix})
        return count, last

    def stored_records(self, store: Store) -> Iterator[StoredEvent]:
        """The events that carry the generation's records, in the file's order."""
        sql = f"SELECT position FROM {_RECORDS} ORDER BY +position"
        for (position,) in store.fetch(sql, {"prefix": self.prefix}):
            if stored := store.at(position):
                yield stored


def source_key(session_id: str, file_name: str) -> str:
    """A source is known by its session and its base name, never by its folder."""
    return hashlib.sha256(f"{session_id}/{file_name}".encode(errors="surrogatepass")).hexdigest()[:20]


def generations_in(store: Store, session_id: str) -> list[Generation]:
    """The generations of every source of a session, the newest first."""
    sql = """
        SELECT event_id FROM events INDEXED BY source_events
        WHERE session_id = ? AND type = 'source' AND event_id GLOB '*:[0-9]*:0:0' ORDER BY position DESC
    """
    return [Generation.of_event(event_id) for (event_id,) in store.fetch(sql, (session_id,))]
