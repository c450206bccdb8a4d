"""Placing a file among the generations of its source: it is new, unchanged, grown or rewritten."""

import os
from collections.abc import Sequence
from enum import Enum, auto
from itertools import accumulate
from pathlib import PurePosixPath
from typing import BinaryIO, NamedTuple

from eventlog.formats.tiling import next_tile, tiles
from eventlog.ingest.readers.records import Identity
from eventlog.model.jsontext import RECORD_BYTES_MAX, readable
from eventlog.model.payloads import Source
from eventlog.store.erasures import Erasures, record_fits
from eventlog.store.pruned import Stub
from eventlog.store.rows import StoredEvent
from eventlog.store.sources import Generation, recent_sources_in, record_number, sessions_named, source_key, sources_in
from eventlog.store.store import Store

EDIT_PART = 1  # Of record 0: the retraction of the messages that a rewritten file no longer has.
_GENERATIONS_COMPARED = 8


class State(Enum):
    NEW = auto()  # The log has no records of this source.
    UNCHANGED = auto()  # The log has all of its bytes. It may have been moved, renamed or cut short.
    GROWN = auto()  # It begins with a logged generation, and has more.
    REWRITTEN = auto()  # Its earlier content changed, so it starts a generation.


class Placement(NamedTuple):
    state: State
    generation: Generation
    source: Source | None = None  # The event that opens the generation, if the log lacks it.
    logged_lengths: Sequence[int] = ()  # Of the file's first records, which the generation already has.
    was_seen: bool = False  # This source was last imported from this very path.
    is_doubtful: bool = False  # It might be a copy of erased content, and is taken as new.


class _Overlap(NamedTuple):
    """What a file has in common with a generation, when neither contradicts the other."""

    lengths: list[int]
    has_more: bool
    is_sure: bool  # If not, it has lines that could be erased ones, and nothing in them can tell.


def place_file(store: Store, identity: Identity, stream: BinaryIO, last_seen: str | None) -> Placement:
    """`last_seen` is the source event that the file at this path matched before, if any."""
    name = PurePosixPath(identity.relative_path).name
    shared_key, own_key = (source_key(identity.session_id, each) for each in (name, f"{identity.origin}/{name}"))
    key = own_key if Generation.numbers(store, own_key) else shared_key
    # The latest generations, and older ones of the file's size. A copy of any other is still known by its messages.
    known = recent_sources_in(store, identity.session_id, key, _GENERATIONS_COMPARED, stream.seek(0, os.SEEK_END))
    sources = {generation: source for generation, _, source in reversed(known)}
    own = [generation for generation in sources if generation.source_key == key]
    # A renamed copy adds nothing either. Side files are told apart by their names alone.
    others = [other for other in sources if other not in own and identity.format and identity.layout != "text"]
    if identity.format and identity.format.shares_ids:
        namesakes = {
            other: source for name in _namesakes(store, identity) for other, _, source in sources_in(store, name)
        }
        sources, others = sources | namesakes, [*others, *namesakes]
    had_records = is_doubtful = False
    erasures = Erasures(store)
    for generation in own + others:
        source, is_own = sources[generation], generation in own
        overlap = None if generation.has_gaps(store) else _overlap(store, erasures, generation, stream, identity.layout)
        had_records |= is_own and (overlap is None or bool(overlap.lengths))
        if overlap is None:
            continue
        is_this_file = identity.names_its_session or _is_same_file(store, identity, generation, source, last_seen)
        if not (overlap.is_sure or (is_this_file and source.size in (None, *accumulate(overlap.lengths)))):
            is_doubtful |= is_own
        elif is_own and generation != own[0] and last_seen == own[0].event_id():
            break  # This very file went back to what it was, and may have gone on from there: that is a rewrite too.
        elif not overlap.has_more:
            return Placement(State.UNCHANGED, generation)
        elif is_own and _can_grow(source, identity, overlap) and generation.last_record(store) == len(overlap.lengths):
            return Placement(State.GROWN, generation, None, overlap.lengths, bool(last_seen))

    path = identity.relative_path
    if had_records and _is_another_file(store, identity, key, sources[own[0]], last_seen):
        key, had_records = own_key, False
        if any(source.path == path for _, _, source in sources_in(store, identity.session_id)):
            # Both must have a path to be restored to.
            path = readable(f"{identity.path.parents[path.count('/')].name or identity.origin}/{path}")
    number = max(Generation.numbers(store, key), default=0) + 1
    format_name, revision = (identity.format.name, identity.format.revision) if identity.format else (None, None)
    size = _whole_size(stream, identity.layout)
    source = Source(path, format_name, number, revision=revision, origin=identity.origin, size=size, masked=False)
    was_seen = bool(last_seen and last_seen.startswith(key))
    return Placement(
        State.REWRITTEN if had_records else State.NEW, Generation(key, number), source, (), was_seen, is_doubtful
    )


def at_home(store: Store, identity: Identity, stream: BinaryIO, last_seen: str | None) -> Identity:
    """A merge may have brought the file already, in a session that it had to rename."""
    names = sessions_named(store, identity.session_id)
    if names in ([], [identity.session_id]):
        return identity
    # The session with most of the file's records has it. Among equals, that is the one which had it before.
    erasures, scores = Erasures(store), {identity.session_id: (0, False)}
    for generation, event, source in (found for name in names for found in sources_in(store, name)):
        name, was_seen = event.session_id, generation.event_id() == last_seen
        if was_seen or PurePosixPath(source.path).name == identity.path.name:
            overlap = _overlap(store, erasures, generation, stream, identity.layout)
            shared = (
                len(overlap.lengths)
                if overlap
                else _records_in_common(store, erasures, generation, stream, identity.layout)
            )
            scores[name] = max(scores.get(name, (0, False)), (shared, was_seen))
    return identity._replace(session_id=max(scores, key=scores.__getitem__))


def _records_in_common(store: Store, erasures: Erasures, generation: Generation, stream: BinaryIO, layout: str) -> int:
    stream.seek(0)
    records = ((stored.event, stored.record or b"") for stored in generation.stored_records(store))
    if generation.is_withheld(store):  # Only the outlines of its records came.
        fits = list(map(record_fits, (record for _, record in records), tiles(stream, layout)))
        return len(fits) if all(fits) else 0
    digests = {erasures.digest_record(erasures.of(event, record), record) for event, record in records}
    return len(digests.intersection(map(erasures.private.record_digest, tiles(stream, layout))))


def restated_from(store: Store, generation: Generation) -> int:
    """The position from which the log mentions every message of this source that still stands. It may be 0.

    A generation that takes messages back also repeats those that it keeps. Several in a row are asked for, since an
    import can be killed between the two.
    """
    position = 0
    for back in range(1, _GENERATIONS_COMPARED + 1):
        if not (retraction := store.find(generation._replace(number=generation.number - back).event_id(0, EDIT_PART))):
            return 0
        position = retraction.event.position
    return position


def _is_same_file(
    store: Store, identity: Identity, generation: Generation, source: Source, last_seen: str | None
) -> bool:
    if last_seen == generation.event_id():
        return True
    if source.origin or source.revision:
        return source.origin == identity.origin
    # The first release kept no origin. There the path has to do, unless another file is known to be this source.
    sql = "SELECT 1 FROM seen_files WHERE source_event_id = ?"
    is_taken = not identity.names_its_session and store.fetch(sql, (generation.event_id(),))
    return source.path == identity.relative_path and not is_taken


def _is_another_file(store: Store, identity: Identity, key: str, latest: Source, last_seen: str | None) -> bool:
    """Whether a file that differs from a source of its name lies beside that one, rather than being a later state."""
    if identity.origin is None or (latest.path == identity.relative_path and identity.names_its_session):
        return False
    if last_seen and last_seen.startswith(key):
        return False
    own = (found for found in sources_in(store, identity.session_id) if found[0].source_key == key)
    return not any(_is_same_file(store, identity, generation, source, last_seen) for generation, _, source in own)


def _namesakes(store: Store, identity: Identity) -> list[str]:
    sql = "SELECT session_id FROM sessions WHERE session_id = :id OR session_id BETWEEN :id || '@' AND :id || 'A'"
    rows = store.fetch(sql, {"id": identity.session_id.partition("@")[0]})
    return [name for (name,) in rows if name != identity.session_id]


def _can_grow(source: Source, identity: Identity, overlap: _Overlap) -> bool:
    """A file that was blank had no format, and a document is never added to."""
    return (source.format is None) == (identity.format is None) and (identity.layout == "lines" or not overlap.lengths)


def _whole_size(stream: BinaryIO, layout: str) -> int | None:
    """The size of the file, unless its last line is unfinished."""
    size = stream.seek(0, os.SEEK_END)
    stream.seek(max(0, size - 1))
    return size if layout != "lines" or stream.read(1) == b"\n" else None


def _overlap(
    store: Store, erasures: Erasures, generation: Generation, stream: BinaryIO, layout: str
) -> _Overlap | None:
    """None if the file differs. An older, shorter copy of it doesn't."""
    stream.seek(0)
    lengths: list[int] = []
    is_sure = True
    for stored in generation.stored_records(store):
        record = stored.record or b""
        found = stream.read(len(record))
        if found != record and record.startswith(found) and layout == "lines":
            return _Overlap(lengths, False, is_sure)
        if record_number(stored.event) != len(lengths) + 1 or (found == record and _was_cut_short(stored, stream)):
            return None
        if found != record:
            stream.seek(-len(found), os.SEEK_CUR)
            erasure = erasures.of(stored.event, record)
            found = _record_in_place_of(record, stream, layout) if erasure else b""
            if not erasure or (is_same := erasures.was(erasure, record, found)) is False:
                return None
            is_sure &= is_same is True
        lengths.append(len(found))
    return _Overlap(lengths, bool(stream.read(1)), is_sure)


def _was_cut_short(stored: StoredEvent, stream: BinaryIO) -> bool:
    """A stream that ended in mid-line left a damaged record. With the rest of the line, the file is another."""
    if (
        stored.event.type != "damaged"
        or (record := stored.record or b"").endswith(b"\n")
        or len(record) > RECORD_BYTES_MAX
    ):
        return False
    following = stream.read(1)
    stream.seek(-len(following), os.SEEK_CUR)
    return bool(following.strip(b"\r\n"))


def _record_in_place_of(erased: bytes, stream: BinaryIO, layout: str) -> bytes:
    if (stub := Stub.read(erased)) and stub.length:
        return stream.read(stub.length) + (b"" if layout == "lines" else stream.read(1))
    raw = next_tile(stream, layout)
    if layout != "lines" or erased.endswith(b"\n"):
        return raw
    line = raw.rstrip(b"\r\n")  # Its line end came later, and belongs to the next record.
    stream.seek(len(line) - len(raw), os.SEEK_CUR)
    return line
