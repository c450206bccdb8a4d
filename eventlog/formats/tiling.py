"""Cutting a file into records that, put end to end, are the file again."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import BinaryIO

from eventlog.errors import BadInput, PastLimit
from eventlog.model.fields import Record
from eventlog.model.jsontext import RECORD_BYTES_MAX, parse_json

_BETWEEN_RECORDS = b" \t\r\n\0"
# A JSON string or a bracket, in a line that is written backwards.
# There, a quote is escaped if an odd number of backslashes follow it.
_BACKWARDS_TOKEN = re.compile(rb'"(?:[^"]++|"(?=\\(?:\\\\)*+(?!\\)))*+"|[{}]')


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


def spliced_records(raw: bytes) -> tuple[list[Record], bool]:
    """The whole records that a broken line ends with, and whether they are all of the line.

    Two writers can leave their records on one line, and one that was killed leaves half a record before the next.
    Only the end of such a line can be trusted, so it is read backwards.
    """
    backwards = raw.removeprefix(BOM_UTF8).strip(_BETWEEN_RECORDS)[::-1] if len(raw) <= RECORD_BYTES_MAX else b"?"
    found: list[Record] = []
    depth = start = 0
    for token in _BACKWARDS_TOKEN.finditer(backwards):
        if depth == 0 and (token[0] != b"}" or backwards[start : token.start()].strip(_BETWEEN_RECORDS)):
            break
        depth += (token[0] == b"}") - (token[0] == b"{")
        if depth == 0:
            try:
                found.append(read_record(backwards[start : token.end()][::-1].rstrip(_BETWEEN_RECORDS), "lines"))
            except BadInput:
                break
            start = token.end()
    return found[::-1], start == len(backwards)


def has_bare_cr_endings(raw: bytes) -> bool:
    """Whether this "line" is really several, with only a carriage return between them."""
    return bool(re.search(rb"\}\r+\{", raw))


def is_unfinished(raw: bytes) -> bool:
    """Whether this is a last line that its writer is still in the middle of."""
    if raw.endswith(b"\n") or len(raw) > RECORD_BYTES_MAX or is_blank(raw) or has_bare_cr_endings(raw):
        return False
    try:
        read_record(raw, "lines")
    except BadInput as error:
        return not isinstance(error, PastLimit)
    return False
