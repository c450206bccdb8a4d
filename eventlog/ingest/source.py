"""What a file is: its format, its session, and its place among the sources that the log knows."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple, Self

from eventlog.errors import BadInput
from eventlog.formats.base import Format
from eventlog.formats.detect import detect, records
from eventlog.formats.tiling import is_unfinished, next_tile
from eventlog.ingest.files import SourceFile
from eventlog.ingest.matching import MATCHED_TYPES, Fingerprint, Matches, held_events, match
from eventlog.ingest.overlap import compare
from eventlog.ingest.parsing import Part, RecordReader
from eventlog.model.jsontext import readable
from eventlog.store.rows import check_session_id
from eventlog.store.sources import Generation, generations_in, source_key
from eventlog.store.store import Store


class Unfinished(BadInput):
    """The file's first line is still being written, so its format can't be told yet."""


class Identity(NamedTuple):
    format: type[Format] | None  # None for a blank file.
    session_id: str
    path: Path
    relative_path: str
    may_grow: bool

    @classmethod
    def of(cls, file: SourceFile | None, stream: BinaryIO, session: str | None) -> Self:
        """`file` is None for a stream. Raises BadInput if the format or the session can't be told."""
        path = file.plain_path if file else Path("standard input")
        stream.seek(0)
        if path.suffix == ".jsonl" and (first := next_tile(stream, "lines"))[:1] == b"{" and is_unfinished(first):
            raise Unfinished
        found = detect(path, stream)
        if found is None and path.suffix not in (".jsonl", ".json"):
            raise BadInput("it is empty")
        own = found.own_session_id(path, records(stream, found.layout)) if found else None
        if not (file or session or own):
            raise BadInput("it names no session; give one with --session")
        session_id = readable(session or own or path.stem)
        check_session_id(session_id)
        relative_path = path.relative_to(file.root).as_posix() if file else f"{session_id.replace('/', '-')}.jsonl"
        return cls(found, session_id, path, readable(relative_path), may_grow=file is not None)

    @property
    def layout(self) -> str:
        return self.format.layout if self.format else "lines"

    def reader(self) -> RecordReader:
        return RecordReader((self.format or Format)(self.session_id, self.path), may_grow=self.may_grow)


class Place(NamedTuple):
    """The generation that a file is, extends or starts."""

    generation: Generation
    known_lengths: Sequence[int] = ()  # Of the file's records that the generation holds.
    has_more: bool = False
    is_new: bool = False
    is_rewritten: bool = False


def find_place(store: Store, identity: Identity, stream: BinaryIO, last_seen: str | None) -> Place:
    """`last_seen` is the source event that the file at this path matched before, if any."""
    key = source_key(identity.session_id, PurePosixPath(identity.relative_path).name)
    known = generations_in(store, identity.session_id)
    own = [generation for generation in known if generation.source_key == key]
    # A renamed copy adds nothing either. Side files are told apart by their names alone.
    others = [each for each in known if each not in own] if identity.format and identity.layout != "text" else []
    if identity.format and identity.format.shares_ids:
        others += [each for name in _namesakes(store, identity.session_id) for each in generations_in(store, name)]
    had_records = False
    for generation in own + others:
        overlap = compare(store, generation, stream, identity.layout)
        is_own = generation.source_key == key
        had_records |= is_own and (overlap is None or bool(overlap.lengths))
        if overlap is None:
            continue
        if overlap.has_more:
            if is_own and _can_grow(store, generation, identity):
                return Place(generation, overlap.lengths, has_more=True)
        elif is_own and generation != own[0] and last_seen == own[0].event_id():
            break  # This very file went back to what it was: that is a rewrite too.
        elif not (overlap.is_masked and identity.layout != "lines" and _says_more(store, identity, stream)):
            return Place(generation)
    generation = Generation(key, own[0].number + 1 if own else 1)
    while generation.has_events(store):  # A part of an export can bring records without their source event.
        generation = Generation(key, generation.number + 1)
    return Place(generation, has_more=True, is_new=True, is_rewritten=had_records)


def match_with_log(store: Store, identity: Identity, stream: BinaryIO, place: Place | None) -> Matches:
    """Match what the file says with what its sessions hold, apart from the file's own generation."""
    fingerprints, session_ids = [], {identity.session_id}
    for part in matched_parts(identity, stream, place):
        fingerprints.append(Fingerprint.of(part.type, part.data, part.draft.occurred_at))
        session_ids.add(part.session_id)
    held = held_events(store, session_ids)
    return match([each for each in held if not (place and place.generation.holds(each.event_id))], fingerprints)


def matched_parts(identity: Identity, stream: BinaryIO, place: Place | None) -> Iterator[Part]:
    """The parts of the file that take part in matching, in the order of their indexes."""
    records = identity.reader().read(stream, place.known_lengths if place else ())
    return (part for record in records for part in record.parts if part.type in MATCHED_TYPES)


def _namesakes(store: Store, session_id: str) -> list[str]:
    sql = "SELECT session_id FROM sessions WHERE session_id = :id OR session_id BETWEEN :id || '@' AND :id || 'A'"
    return [name for (name,) in store.fetch(sql, {"id": session_id.partition("@")[0]}) if name != session_id]


def _can_grow(store: Store, generation: Generation, identity: Identity) -> bool:
    """A file that was blank had no format, and a document is never added to."""
    source = generation.source(store)
    if source is None or (source.format is None) != (identity.format is None):
        return False
    return identity.layout == "lines" or not any(generation.stored_records(store))


def _says_more(store: Store, identity: Identity, stream: BinaryIO) -> bool:
    """A redacted document can't be compared by its bytes, so its messages decide."""
    return bool(match_with_log(store, identity, stream, None).unmatched)
