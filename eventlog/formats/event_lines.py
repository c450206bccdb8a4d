"""Whole events, one a line: what `export --format jsonl` writes and `import` takes back."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

from eventlog.errors import BadInput
from eventlog.formats.detect import LINES_TRIED_MAX
from eventlog.formats.tiling import is_blank
from eventlog.model.event import Event
from eventlog.model.fields import optional, required
from eventlog.model.jsontext import RECORD_BYTES_MAX, dump_json
from eventlog.model.times import is_timestamp

# A line holds an event's data, and its record in base64.
LINE_BYTES_MAX = 3 * RECORD_BYTES_MAX

_HEAD_BYTES = 4096
_HASHES = ("salt", "commitment", "leaf")


class EventLine(NamedTuple):
    log_id: str
    event: Event
    salt: bytes
    commitment: bytes
    leaf: bytes
    record: bytes | None


def is_export(stream: BinaryIO) -> bool:
    stream.seek(0)
    head = stream.read(_HEAD_BYTES)
    is_likely = all(b'"%s"' % key in head for key in (b"log_id", b"position", b"commitment", b"event_id"))
    for _, _, raw in islice(numbered_lines(stream), LINES_TRIED_MAX) if is_likely else ():
        with suppress(BadInput):
            return bool(read_line(raw))
    return False


def numbered_lines(stream: BinaryIO) -> Iterator[tuple[int, int, bytes]]:
    """Each with its number and offset."""
    offset = stream.seek(0)
    for number, raw in enumerate(iter(lambda: stream.readline(LINE_BYTES_MAX), b""), 1):
        if not is_blank(raw):
            yield number, offset, raw
        offset += len(raw)


def write_line(line: EventLine) -> str:
    """One line of JSON, without its line end. `data` goes in as it is stored, so its hash still holds."""
    fields: dict[str, Any] = {"log_id": line.log_id, **line.event._asdict()}
    data = fields.pop("data")
    fields |= {name: getattr(line, name).hex() for name in _HASHES}
    if line.record is not None:
        fields["record"] = b64encode(line.record).decode()
    return f'{dump_json(fields)[:-1]},"data":{data}}}'


def read_line(raw: bytes) -> EventLine:
    """Raises BadInput, which names the cause."""
    try:
        fields = json.loads(raw.decode("utf-8-sig"))
        if not isinstance(fields, dict):
            raise BadInput("not a JSON object")
        event = Event(
            required(fields, "position", int),
            required(fields, "session_id", str),
            required(fields, "version", int),
            required(fields, "event_id", str),
            required(fields, "type", str),
            optional(fields, "occurred_at", str),
            required(fields, "recorded_at", str),
            dump_json(required(fields, "data", dict)),
        )
        dump_json(event).encode()  # The log holds no half characters.
        for time in (event.occurred_at, event.recorded_at):
            if time is not None and not is_timestamp(time):
                raise BadInput(f"the time {time!r:.40} is not in the log's form")
        salt, commitment, leaf = (bytes.fromhex(required(fields, name, str)) for name in _HASHES)
        encoded = optional(fields, "record", str)
        record = None if encoded is None else b64decode(encoded, validate=True)
        return EventLine(required(fields, "log_id", str), event, salt, commitment, leaf, record)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"not an exported event: {error}") from None
