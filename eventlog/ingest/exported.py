"""Importing the events that another log exported."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import BinaryIO

from eventlog.errors import BadInput
from eventlog.formats.detect import LINES_TRIED_MAX
from eventlog.formats.event_lines import LINE_BYTES_MAX, EventLine, is_event_line, read_line
from eventlog.formats.tiling import is_blank
from eventlog.ingest.summary import Notify
from eventlog.log import EventLog
from eventlog.model.payloads import RESERVED_PREFIX, Redaction
from eventlog.store.hashing import commit, leaf_hash
from eventlog.store.rows import SealedEvent, seal

_HEAD_BYTES = 4096


def is_export(stream: BinaryIO) -> bool:
    stream.seek(0)
    if not is_event_line(stream.read(_HEAD_BYTES)):
        return False
    for _, raw in islice(_lines(stream), LINES_TRIED_MAX):
        with suppress(BadInput):
            return bool(read_line(raw))
    return False


class Export:
    """An export, read once to learn whether it is a whole log and what its redactions vouch for."""

    def __init__(self, log: EventLog, stream: BinaryIO) -> None:
        self._log, self._stream = log, stream
        self._masked: dict[str, bytes] = {}
        self._refused: set[str] = set()
        self._differing: set[str] = set()  # Redacted here or there, but not alike.
        self.log_ids: set[str] = set()
        self.session_ids: set[str] = set()
        is_gapless, last = True, log.store.at(log.position)
        extends_log = last is None
        for position, (_, raw) in enumerate(_lines(stream), 1):
            try:
                line = read_line(raw)
                if line.event.type == "redaction" and isinstance(redaction := line.event.payload, Redaction):
                    self._masked |= {each.event_id: bytes.fromhex(each.commitment) for each in redaction.targets}
            except ValueError:
                is_gapless = False
                continue
            self.log_ids.add(line.log_id)
            if not line.event.session_id.startswith(RESERVED_PREFIX):
                self.session_ids.add(line.event.session_id)
            is_gapless &= line.event.position == position
            extends_log |= last is not None and (line.event.position, line.leaf) == (last.event.position, last.leaf)
        self.log_id = min(self.log_ids) if is_gapless and len(self.log_ids) == 1 else None
        self._is_copy = extends_log and self.log_id is not None  # Its events keep their positions here.

    @property
    def is_whole(self) -> bool:
        """Whether every line read so far is now in the log."""
        return not self._refused

    def new_events(self, notify: Notify) -> Iterator[list[SealedEvent]]:
        seen: set[str] = set()
        for number, raw in _lines(self._stream):
            event_id = f"line {number}"
            try:
                line = read_line(raw)
                event_id = line.event.event_id
                if event_id not in seen and (sealed := self._sealed(line, number, notify)):
                    # Only an export that is not one whole log can hold an id twice.
                    seen.update(() if self.log_id else (event_id,))
                    yield [sealed]
            except BadInput as error:
                self._refused.add(event_id)
                notify(number, f"{error}; not imported")

    def _sealed(self, line: EventLine, number: int, notify: Notify) -> SealedEvent | None:
        event, payload = line.event, line.event.payload
        if leaf_hash(line.log_id, event, line.commitment) != line.leaf:
            raise BadInput("the event does not match its hash")
        if event.type in ("merge", "exclusion") and not self._is_copy:
            return None  # The one names positions of its own log, and the other is that log's setting.
        if logged := self._log.store.find(event.event_id):
            if (logged.event.session_id, logged.event.data) != (
                event.session_id,
                event.data,
            ) and not logged.is_masked:
                raise BadInput(f"the log already has the event {event.event_id} with other content")
            if logged.salt != line.salt:
                self._differing.add(event.event_id)
            return None
        targets = {each.event_id for each in payload.targets} if isinstance(payload, Redaction) else set()
        if targets & (self._refused | self._differing):
            raise BadInput("it redacts an event that is different in this log; redact it here too")
        fresh = seal(event.session_id, event.event_id, event.type, event.data, event.occurred_at, line.record)
        fresh = fresh._replace(recorded_at=event.recorded_at)
        if commit(line.salt, event.data, line.record) == self._masked.get(event.event_id, line.commitment):
            return fresh._replace(salt=line.salt, commitment=line.commitment)
        notify(
            number,
            "the content was redacted or edited after it was recorded; imported under a new commitment",
        )
        return fresh


def _lines(stream: BinaryIO) -> Iterator[tuple[int, bytes]]:
    stream.seek(0)
    lines = enumerate(iter(lambda: stream.readline(LINE_BYTES_MAX), b""), 1)
    return ((number, raw) for number, raw in lines if not is_blank(raw))
