"""The generations of a source that the log holds, and how a file compares with them."""

import hashlib
import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from eventlog.formats.tiling import next_tile
from eventlog.store.rows import StoredEvent
from eventlog.store.store import Store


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

    def stored_records(self, store: Store) -> Iterator[StoredEvent]:
        """The events that carry the generation's records, in the file's order."""
        sql = """
            SELECT position FROM events JOIN sources USING (position)
            WHERE event_id > :prefix AND event_id < :prefix || 'a' ORDER BY +position
        """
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


class Overlap(NamedTuple):
    """What a file has in common with a generation, when neither contradicts the other."""

    lengths: list[int]  # Of the file's records that the log holds.
    has_more: bool
    is_masked: bool  # Some of it was redacted, and could not be compared.


def compare(store: Store, generation: Generation, stream: BinaryIO, layout: str) -> Overlap | None:
    """None if the file differs. An older, shorter copy of it doesn't."""
    stream.seek(0)
    lengths: list[int] = []
    is_masked = False
    for stored in generation.stored_records(store):
        record = stored.record or b""
        found = stream.read(len(record))
        if found != record:
            if record.startswith(found) and layout == "lines":
                return Overlap(lengths, False, is_masked)
            if not stored.is_masked:
                return None
            is_masked = True
            stream.seek(-len(found), os.SEEK_CUR)
            found = _stand_in(stream, record, layout)
        lengths.append(len(found))
    return Overlap(lengths, bool(stream.read(1)), is_masked)


def _stand_in(stream: BinaryIO, masked: bytes, layout: str) -> bytes:
    """A redacted record matches whatever stands in its place."""
    raw = next_tile(stream, layout)
    if layout != "lines" or masked.endswith(b"\n"):
        return raw
    line = raw.rstrip(b"\r\n")  # Its line end came later, and belongs to the next record.
    stream.seek(len(line) - len(raw), os.SEEK_CUR)
    return line
