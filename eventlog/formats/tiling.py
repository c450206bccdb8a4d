"""Cutting a file into records that, put end to end, are the file again."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import BinaryIO

from eventlog.errors import BadInput, PastLimit
from eventlog.model.fields import Record
from eventlog.model.jsontext import RECORD_BYTES_MAX, parse_json


def tiles(stream: BinaryIO, layout: str) -> Iterator[bytes]:
    """The records from here to the end. One that is past the limit comes in pieces, each of them damaged."""
    while raw := next_tile(stream, layout):
        yield raw


def next_tile(stream: BinaryIO, layout: str) -> bytes:
    if layout != "lines":
        return stream.read(RECORD_BYTES_MAX + 1)
    # Blank lines go with the line after them, so that they change no event's number.
    blanks = bytearray()
    while (line := stream.readline(RECORD_BYTES_MAX + 1 - len(blanks))) and is_blank(line):
        blanks += line
    return bytes(blanks) + line


def is_blank(raw: bytes) -> bool:
    return raw == BOM_UTF8 or raw.removeprefix(BOM_UTF8).isspace()


def blank_lines_before(raw: bytes) -> int:
    return raw.count(b"\n", 0, len(raw) - len(raw.removeprefix(BOM_UTF8).lstrip()))


def read_record(raw: bytes, layout: str) -> Record:
    """The object in a record. A document that is a bare array is read as {"messages": array}."""
    if layout == "text" and len(raw) <= RECORD_BYTES_MAX:
        return {"text": raw.decode("utf-8-sig", "replace")}
    value = parse_json(raw)
    if layout == "document" and isinstance(value, list):
        return {"messages": value}
    if not isinstance(value, dict):
        raise BadInput("not a JSON object")
    return value


def is_unfinished(raw: bytes) -> bool:
    """Whether this is a last line that its writer is still in the middle of."""
    if raw.endswith(b"\n") or len(raw) > RECORD_BYTES_MAX or is_blank(raw):
        return False
    try:
        read_record(raw, "lines")
    except BadInput as error:
        return not isinstance(error, PastLimit)
    return False
