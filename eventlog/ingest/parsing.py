"""Reading a file's records through its format, so that no record can stop the import."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import BinaryIO, NamedTuple

from eventlog.errors import BadInput
from eventlog.formats.base import Draft, Format
from eventlog.formats.tiling import blank_lines_before, is_blank, is_unfinished, read_record, spliced_records, tiles
from eventlog.model.codec import encode
from eventlog.model.fields import Record, text_at
from eventlog.model.jsontext import readable
from eventlog.model.payloads import DamagedRecord, OtherRecord
from eventlog.store.rows import check_session_id, check_size

_KIND_LENGTH_MAX = 80
_CHUNK_BYTES = 2**20


class Part(NamedTuple):
    """A draft, encoded."""

    draft: Draft
    session_id: str
    type: str
    data: str


class ParsedRecord(NamedTuple):
    number: int
    line: int
    raw: bytes
    parts: list[Part]
    warnings: list[str]


class RecordReader:
    """A parser, and how far into its file it has read."""

    def __init__(self, parser: Format, *, may_grow: bool) -> None:
        self.unfinished_line: int | None = None  # A last line that is still being written, and was not read.
        self._parser = parser
        self._may_grow = may_grow and parser.layout == "lines"
        self._records = self._lines = self._offset = 0
        self._digest = hashlib.sha256()

    def read(self, stream: BinaryIO, known_lengths: Sequence[int] = ()) -> Iterator[ParsedRecord]:
        """The records from where it stopped. Those that the log holds are cut where they were cut before."""
        stream.seek(self._offset)
        self.unfinished_line = None
        known = map(stream.read, known_lengths[self._records :])
        for raw in chain(known, tiles(stream, self._parser.layout)):
            line = self._lines + blank_lines_before(raw) + 1
            if self._may_grow and self._records >= len(known_lengths) and is_unfinished(raw):
                self.unfinished_line = line
                return
            self._records += 1
            self._lines += raw.count(b"\n")
            self._offset += len(raw)
            self._digest.update(raw)
            parts = parse_record(self._parser, raw, line)
            warnings = self._parser.warnings.copy()
            self._parser.warnings.clear()
            yield ParsedRecord(self._records, line, raw, parts, warnings)

    def can_go_on(self, stream: BinaryIO) -> bool:
        """Whether the file still begins with what was read."""
        stream.seek(0)
        digest = hashlib.sha256()
        for start in range(0, self._offset, _CHUNK_BYTES):
            digest.update(stream.read(min(_CHUNK_BYTES, self._offset - start)))
        return self._may_grow and digest.digest() == self._digest.digest()


def parse_record(parser: Format, raw: bytes, line: int) -> list[Part]:
    """At least one part, so that the record's bytes have an event to carry them."""
    if is_blank(raw) and parser.layout != "text":
        return [to_part(Draft(OtherRecord("blank")), parser.session_id)]
    try:
        return _parts(parser, read_record(raw, parser.layout), line)
    except BadInput as error:
        records, is_all = spliced_records(raw) if parser.layout == "lines" else ([], False)
        if not is_all:  # What follows half a record may be only an object from inside it.
            records = records[bool(records) and not parser.recognises(records[0]) :]
        parts = [part for record in records for part in _parts(parser, record, line)]
        return parts if is_all and parts else [_damaged(parser, line, error), *parts]


def _parts(parser: Format, record: Record, line: int) -> list[Part]:
    try:
        kind = text_at(record, "type")
        drafts = list(parser.parse(record)) or [Draft(OtherRecord(kind and kind[:_KIND_LENGTH_MAX]))]
        return [to_part(draft, parser.session_id) for draft in drafts]
    except (TypeError, ValueError) as error:
        return [_damaged(parser, line, error)]


def _damaged(parser: Format, line: int, error: Exception) -> Part:
    return to_part(Draft(DamagedRecord(line, readable(str(error)))), parser.session_id)


def to_part(draft: Draft, session_id: str) -> Part:
    part = Part(draft, draft.session_id or session_id, *encode(draft.payload))
    if part.session_id != session_id:
        check_session_id(part.session_id)
    check_size(part.data)
    return part
