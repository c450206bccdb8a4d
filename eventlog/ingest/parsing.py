"""Reading a file's records through its format, so that no record can stop the import."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import BinaryIO, NamedTuple

from eventlog.errors import BadInput
from eventlog.formats.base import Draft, Format, text_at
from eventlog.formats.tiling import blank_lines_before, is_blank, is_unfinished, read_record, tiles
from eventlog.model.codec import encode
from eventlog.model.jsontext import readable
from eventlog.model.payloads import REDACTIONS_STREAM, DamagedRecord, OtherRecord
from eventlog.store.rows import check_id, check_size

_KIND_LENGTH_MAX = 80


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
    parts: list[Part]  # Empty for a last line that is still being written.
    warnings: list[str]


def parse_records(
    parser: Format, stream: BinaryIO, known_lengths: Sequence[int], *, may_grow: bool
) -> Iterator[ParsedRecord]:
    """Every record of a file. Those that the log holds are cut where they were cut before."""
    stream.seek(0)
    lines_before = 0
    records = chain(map(stream.read, known_lengths), tiles(stream, parser.layout))
    for number, raw in enumerate(records, 1):
        line = lines_before + blank_lines_before(raw) + 1
        lines_before += raw.count(b"\n")
        if may_grow and parser.layout == "lines" and number > len(known_lengths) and is_unfinished(raw):
            yield ParsedRecord(number, line, raw, [], ["still being written; left for the next import"])
            return
        parts = _parts(parser, raw, line)
        warnings, parser.warnings = parser.warnings, []
        yield ParsedRecord(number, line, raw, parts, warnings)


def to_part(draft: Draft, session_id: str) -> Part:
    part = Part(draft, draft.session_id or session_id, *encode(draft.payload))
    if part.session_id != session_id:
        check_session_id(part.session_id)
    check_size(part.data)
    return part


def check_session_id(session_id: str) -> None:
    check_id("session id", session_id)
    if session_id == REDACTIONS_STREAM:
        raise BadInput(f"the session id {session_id} is reserved")


def _parts(parser: Format, raw: bytes, line: int) -> list[Part]:
    if is_blank(raw) and parser.layout != "text":
        return [to_part(Draft(OtherRecord("blank")), parser.session_id)]
    try:
        record = read_record(raw, parser.layout)
        kind = text_at(record, "type")
        drafts = list(parser.parse(record)) or [Draft(OtherRecord(kind and kind[:_KIND_LENGTH_MAX]))]
        return [to_part(draft, parser.session_id) for draft in drafts]
    except (TypeError, ValueError) as error:
        return [to_part(Draft(DamagedRecord(line, readable(str(error)))), parser.session_id)]
