"""Telling a file's format by its content."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from eventlog.errors import BadInput
from eventlog.formats.base import Format, Record
from eventlog.formats.registry import FORMATS
from eventlog.formats.tiling import is_blank, next_tile, read_record, tiles

# A transcript can open with damaged lines, or with kinds of line that say nothing about its format.
LINES_TRIED_MAX = 50


def detect(path: Path, stream: BinaryIO) -> type[Format] | None:
    """The file's format, or None if the file is blank. Raises BadInput if it has no known format."""
    if claimant := next((each for each in FORMATS if each.claims(path)), None):
        return claimant
    stream.seek(0)
    first = next_tile(stream, "lines")
    if not first or is_blank(first):
        return None
    cause = "no line or document of a known kind"
    with suppress(BadInput):
        if found := _recognise(read_record(first, "lines"), "lines"):
            return found
    try:
        stream.seek(0)
        if found := _recognise(read_record(next_tile(stream, "document"), "document"), "document"):
            return found
    except BadInput as error:
        if not any(records(stream, "lines", limit=1)):
            cause = str(error)
    for record in records(stream, "lines", limit=LINES_TRIED_MAX):
        if found := _recognise(record, "lines"):
            return found
    raise BadInput(f"not a known format: {cause}")


def companions(path: Path) -> list[Path]:
    """The files and folders that belong with a transcript. Importing it will report any trouble with it."""
    with suppress(OSError, BadInput), path.open("rb") as stream:
        if found := detect(path, stream):
            session_id = found.own_session_id(path, records(stream, found.layout)) or path.stem
            return list(found(session_id, path).companions())
    return []


def records(stream: BinaryIO, layout: str, limit: int | None = None) -> Iterator[Record]:
    """The readable records among the file's first."""
    stream.seek(0)
    for raw in islice(tiles(stream, layout), limit):
        try:
            record = read_record(raw, layout)
        except BadInput:
            continue
        yield record


def _recognise(record: Record, layout: str) -> type[Format] | None:
    return next((each for each in FORMATS if each.layout == layout and each.recognises(record)), None)
