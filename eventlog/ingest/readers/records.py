"""Telling what a transcript is, and reading its records through its format so that none can stop the import."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import attrs

from eventlog.errors import BadInput, Excluded
from eventlog.formats.base import Draft, Format, other_record
from eventlog.formats.detect import detect, records
from eventlog.formats.tiling import (
    blank_lines_before,
    is_blank,
    is_unfinished,
    next_tile,
    read_record,
    spliced_records,
    tiles,
)
from eventlog.ingest.files import SourceFile, is_rotated
from eventlog.model.codec import unstructure
from eventlog.model.fields import Record, text_at
from eventlog.model.jsontext import from_data, readable, to_data
from eventlog.model.payloads import EVENT_TYPES, DamagedRecord, OtherRecord, Payload, SessionDetails
from eventlog.store.exclusions import Exclusions
from eventlog.store.rows import check_session_id, check_size
from eventlog.store.seen import Bookmark, path_hash
from eventlog.store.store import Store

_CHUNK_BYTES = 2**20
_RECORDS_BEFORE_A_PROJECT_MAX = 200  # An agent names its project at the start of a transcript.

# Where in a source: the number of a record, and an index among that record's parts.
Place = tuple[int, int]


class Unfinished(BadInput):
    """The file's first line is still being written, so its format can't be told yet."""


class Identity(NamedTuple):
    """What a file or a stream is."""

    format: type[Format] | None  # None for a blank file.
    session_id: str
    names_its_session: bool  # If not, an unrelated file of the same name gets the same session id.
    path: Path
    relative_path: str
    origin: str | None  # A hash of the path; None for a stream.

    @classmethod
    def of(cls, file: SourceFile | None, stream: BinaryIO, session: str | None = None) -> Self:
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
        relative_path = path.relative_to(file.root).as_posix() if file else stream_name(session_id)
        origin = path_hash(path)[:6].hex() if file else None
        return cls(found, session_id, own == session_id, path, readable(relative_path), origin)

    @property
    def layout(self) -> str:
        return self.format.layout if self.format else "lines"

    @property
    def is_rotated(self) -> bool:
        return is_rotated(self.path.name)

    def reader(self) -> "RecordReader":
        return RecordReader((self.format or Format)(self.session_id, self.path), may_grow=self.origin is not None)


def refuse_if_excluded(store: Store, identity: Identity, records: Iterable["ParsedRecord"]) -> None:
    """Raises Excluded before any of a transcript is stored. The gate sees too little of it at once to tell."""
    if not (exclusions := Exclusions(store)):
        return
    session_id = identity.session_id if identity.names_its_session else None
    drafts = (draft for record in islice(records, _RECORDS_BEFORE_A_PROJECT_MAX) for draft in record.drafts)
    details = [
        draft.payload
        for draft in drafts
        if isinstance(draft.payload, SessionDetails) and draft.session_id in (None, session_id)
    ]
    project = next((found.project for found in details if found.project), None)
    parents = (exclusions.covering(found.parent_session_id) for found in details if found.parent_session_id)
    if exclusion := exclusions.covering(session_id, project, str(identity.path)) or next(filter(None, parents), None):
        raise Excluded(session_id if project else None, exclusion.digest)


def stream_name(session_id: str) -> str:
    """The file name under which the log keeps a transcript that came as no file."""
    return f"{session_id.replace('/', '-')}.jsonl"


class Part(NamedTuple):
    """An event that a record gives, encoded but still without an id."""

    draft: Draft
    session_id: str
    type: str
    data: str
    form: dict[str, Any] | None  # `data` as a dictionary, which saves the folds from parsing it.
    place: Place
    is_masked: bool = False  # It comes from a log that has erased some of it.

    @classmethod
    def of(cls, draft: Draft, session_id: str, place: Place) -> Self:
        if draft.session_id and draft.session_id != session_id:
            check_session_id(session_id := draft.session_id)
        form = unstructure(draft.payload)
        check_size(data := to_data(form))
        return cls(draft, session_id, EVENT_TYPES[type(draft.payload)], data, form, place)

    def saying(self, payload: Payload) -> Self:
        return self.of(self.draft._replace(payload=payload), self.session_id, self.place)

    def changed(self, **fields: Any) -> Self:
        """Keys that the payload's class does not know stay as they are."""
        new = unstructure(payload := attrs.evolve(self.draft.payload, **fields))
        data = to_data(new | from_data(self.data) | {key: new[key] for key in fields})
        return self._replace(draft=self.draft._replace(payload=payload), data=data, form=None)


class ParsedRecord:
    """A record and what it says. It has at least one draft, so that an event can carry its bytes."""

    def __init__(self, parser: Format, raw: bytes, number: int, line: int) -> None:
        self.raw, self.number, self.line, self._session_id = raw, number, line, parser.session_id
        parser.record_number = number
        self.drafts = self._read(parser)
        self.warnings = parser.warnings.copy()
        parser.warnings.clear()

    @cached_property
    def parts(self) -> list[Part]:
        """The drafts, encoded. That is slow, and a record that is already logged seldom needs it."""
        try:
            return [Part.of(draft, self._session_id, (self.number, index)) for index, draft in enumerate(self.drafts)]
        except (TypeError, ValueError) as error:
            return [Part.of(self._damaged(error), self._session_id, (self.number, 0))]

    def _read(self, parser: Format) -> list[Draft]:
        if is_blank(self.raw) and parser.layout != "text":
            return [Draft(OtherRecord("blank"))]
        try:
            return self._parse(parser, read_record(self.raw, parser.layout))
        except BadInput as error:
            whole, is_all = spliced_records(self.raw) if parser.layout == "lines" else ([], False)
            if whole and not is_all and not parser.recognises(whole[0]):
                del whole[0]  # It may be only an object from inside the half record.
            drafts = [draft for record in whole for draft in self._parse(parser, record)]
            return drafts if is_all and drafts else [self._damaged(error), *drafts]

    def _parse(self, parser: Format, record: Record) -> list[Draft]:
        try:
            return list(parser.parse(record)) or [other_record(text_at(record, "type"))]
        except KeyError as error:
            return [self._damaged(BadInput(f"{error} is missing"))]
        except (TypeError, ValueError) as error:
            return [self._damaged(error)]

    def _damaged(self, error: Exception) -> Draft:
        return Draft(DamagedRecord(self.line, readable(str(error))))


class RecordReader:
    """A parser, and how far into its transcript it has read."""

    def __init__(self, parser: Format, *, may_grow: bool = False) -> None:
        self.parser = parser
        self.unfinished_line: int | None = None  # A last line that is still being written, and was not read.
        self._may_grow = may_grow and parser.layout == "lines"
        self._records = self._lines = self._offset = 0
        self._digest = hashlib.sha256()

    def parse(self, raw: bytes) -> ParsedRecord:
        """Read the next record."""
        line = self._lines + blank_lines_before(raw) + 1
        self._records += 1
        self._lines += len(raw) - len(raw.replace(b"\n", b""))  # Several times faster than `count`.
        self._offset += len(raw)
        self._digest.update(raw)
        return ParsedRecord(self.parser, raw, self._records, line)

    def read(self, stream: BinaryIO, logged_lengths: Sequence[int] = ()) -> Iterator[ParsedRecord]:
        """The records from where it stopped. Those that are already logged are cut where they were cut before."""
        stream.seek(self._offset)
        self.unfinished_line = None
        for raw in chain(map(stream.read, logged_lengths[self._records :]), tiles(stream, self.parser.layout)):
            if self._may_grow and self._records >= len(logged_lengths) and is_unfinished(raw):
                self.unfinished_line = self._lines + blank_lines_before(raw) + 1
                return
            yield self.parse(raw)

    @property
    def bookmark(self) -> Bookmark:
        landmarks = sorted(set(self.parser.landmarks() or ()))
        return Bookmark(self._records, self._lines, self._offset, self._digest.hexdigest(), landmarks)

    def go_to(self, bookmark: Bookmark, stream: BinaryIO) -> bool:
        """Read on from a bookmark, if the file still begins with the same bytes."""
        stream.seek(0)
        digest = hashlib.sha256()
        for start in range(0, bookmark.offset, _CHUNK_BYTES):
            digest.update(stream.read(min(_CHUNK_BYTES, bookmark.offset - start)))
        if not self._may_grow or digest.hexdigest() != bookmark.digest:
            return False
        self._records, self._lines, self._offset, self._digest = *bookmark[:3], digest
        return True
