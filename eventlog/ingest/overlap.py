"""How a file compares with a generation that the log holds."""

import os
from typing import BinaryIO, NamedTuple

from eventlog.formats.tiling import next_tile
from eventlog.model.jsontext import RECORD_BYTES_MAX
from eventlog.model.payloads import MASK
from eventlog.store.rows import StoredEvent
from eventlog.store.sources import Generation
from eventlog.store.store import Store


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
            source = generation.source(store)
            if not (stored.is_masked or (source and source.masked and MASK.encode() in record)):
                return None
            is_masked = True
            stream.seek(-len(found), os.SEEK_CUR)
            found = _stand_in(stream, record, layout)
        elif _was_cut_short(stored, record, stream):
            return None
        lengths.append(len(found))
    return Overlap(lengths, bool(stream.read(1)), is_masked)


def _was_cut_short(stored: StoredEvent, record: bytes, stream: BinaryIO) -> bool:
    """A stream that ended in mid-line left a damaged record. With the rest of the line, the file is another."""
    if stored.event.type != "damaged" or record.endswith(b"\n") or len(record) > RECORD_BYTES_MAX:
        return False
    following = stream.read(1)
    stream.seek(-len(following), os.SEEK_CUR)
    return bool(following.strip(b"\r\n"))


def _stand_in(stream: BinaryIO, masked: bytes, layout: str) -> bytes:
    """A redacted record matches whatever stands in its place."""
    raw = next_tile(stream, layout)
    if layout != "lines" or masked.endswith(b"\n"):
        return raw
    line = raw.rstrip(b"\r\n")  # Its line end came later, and belongs to the next record.
    stream.seek(len(line) - len(raw), os.SEEK_CUR)
    return line
