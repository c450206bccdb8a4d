"""Telling a file's format by its content."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from eventlog.errors import BadInput
from eventlog.formats.base import Format
from eventlog.formats.registry import FORMATS
from eventlog.formats.strangers import refuse_by_content, refuse_by_folder
from eventlog.formats.tiling import has_bare_cr_endings, is_blank, next_tile, read_record, spliced_records, tiles
from eventlog.model.fields import Record

# A transcript can open with damaged lines, or with kinds of line that say nothing about its format.
LINES_TRIED_MAX = 50


def detect(path: Path, stream: BinaryIO) -> type[Format] | None:
    """The file's format, or None if the file is blank. Raises BadInput if it has none that can be read."""
    refuse_by_folder(path)
    if claimant := next((each for each in FORMATS if each.claims(path)), None):
        return claimant
    stream.seek(0)
    first = next_tile(stream, "lines")
    if not first or is_blank(first):
        return None
    for record in records(stream, "lines", limit=1):
        if found := _recognise(record, "lines"):
            return found
    cause = "no line or document of a known kind"
    stream.seek(0)
    try:
        document = read_record(next_tile(stream, "document"), "document")
    except BadInput as error:
        if not any(records(stream, "lines", limit=1)):
            cause = str(error)
    else:
        if found := _recognise(document, "document"):
            return found
    for record in records(stream, "lines", limit=LINES_TRIED_MAX):
        if found := _recognise(record, "lines"):
            return found
    if has_bare_cr_endings(first):
        raise BadInput("its lines end in a bare carriage return; convert a copy with `tr '\\r' '\\n'`")
    raise BadInput(f"not a known format: {cause}")


def records(stream: BinaryIO, layout: str, limit: int | None = None) -> Iterator[Record]:
    """The readable records among the file's first."""
    stream.seek(0)
    for raw in islice(tiles(stream, layout), limit):
        try:
            record = read_record(raw, layout)
        except BadInput:
            spliced, is_all = spliced_records(raw) if layout == "lines" else ([], False)
            yield from spliced if is_all and not has_bare_cr_endings(raw) else ()
        else:
            yield record


def _recognise(record: Record, layout: str) -> type[Format] | None:
    refuse_by_content(record)
    return next((each for each in FORMATS if each.layout == layout and each.recognises(record)), None)
