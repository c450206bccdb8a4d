"""The events that a log exported. A whole export that extends this log is copied exactly, and any other is merged."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from eventlog.errors import BadInput
from eventlog.formats.event_lines import LINE_BYTES_MAX, numbered_lines, read_line
from eventlog.ingest.readers.other_log import OtherLog
from eventlog.ingest.reconcile import Change
from eventlog.ingest.summary import Notify
from eventlog.ingest.write import Reader
from eventlog.model.payloads import MASK, Redaction
from eventlog.store.hashing import SALT_BYTES, commit, leaf_hash
from eventlog.store.records import pack
from eventlog.store.rows import StoredEvent
from eventlog.store.store import Store


class Export:
    """It may hold the lines of several logs, and some twice. Those that fail their checks are reported and left out."""

    def __init__(self, stream: BinaryIO, notify: Notify) -> None:
        self._stream, self.is_sound = stream, True
        self._lines = defaultdict[str, dict[int, tuple[int, int]]](dict)  # Numbers and offsets, by log and position.
        self._redacted: dict[str, bytes] = {}  # By event id: the commitment to what a redaction left.
        self._edited: set[int] = set()  # The numbers of lines.
        for number, offset, raw in numbered_lines(stream):
            try:
                line = read_line(raw)
                if leaf_hash(line.log_id, line.event, line.commitment) != line.leaf:
                    raise BadInput("the event does not match its hash")
                if line.event.type == "redaction" and isinstance(redaction := line.event.payload, Redaction):
                    self._redacted |= {
                        target.event_id: bytes.fromhex(target.commitment) for target in redaction.targets
                    }
                self._lines[line.log_id][line.event.position] = number, offset
            except ValueError as error:
                self.is_sound = False
                notify(number, f"{error}; not imported")
        self.logs = [OtherLog(log_id, partial(self._at, log_id)) for log_id in self._lines]
        for other in self.logs:
            self._check(other, notify)

    def _check(self, other: OtherLog, notify: Notify) -> None:
        for position, (number, _) in sorted(self._lines[other.log_id].items()):
            stored = other.at(position)
            event, record = stored.event, stored.record
            if commit(stored.salt, event.data, record) != self._redacted.get(event.event_id, stored.commitment):
                notify(
                    number, "the content was redacted or edited after it was recorded; imported under a new commitment"
                )
                self._edited.add(number)
                other.masked.update([event.event_id] if MASK in event.data or MASK.encode() in (record or b"") else [])
            try:
                other.note(stored)
            except BadInput as error:
                self.is_sound = False
                notify(number, f"{error}; not imported")

    def _at(self, log_id: str, position: int) -> StoredEvent:
        number, offset = self._lines[log_id][position]
        self._stream.seek(offset)
        _, event, salt, commitment, leaf, record = read_line(self._stream.readline(LINE_BYTES_MAX))
        if number in self._edited:
            commitment = commit(salt := os.urandom(SALT_BYTES), event.data, record)
        return StoredEvent(event, salt, commitment, leaf, None if record is None else pack(record, event.data))

    def extends(self, store: Store) -> bool:
        """Whether it is a whole log that begins with this one, and has erased nothing that this one holds."""
        if len(self.logs) != 1 or not self.is_sound or self._edited or store.private.exists:
            return False
        other, positions = self.logs[0], self._lines[self.logs[0].log_id]
        last = store.at(store.position)
        if positions.keys() != set(range(1, len(positions) + 1)) or store.position > len(positions):
            return False
        held = ((store.find(event_id), left) for event_id, left in self._redacted.items() if last)
        is_alike = all(commit(mine.salt, mine.event.data, mine.record) == left for mine, left in held if mine)
        return last is None or (is_alike and other.at(last.event.position).leaf == last.leaf)

    def size(self) -> int:
        return len(self._lines[self.logs[0].log_id])


class CopyReader(Reader):
    """The events of an export that `extends` the log, which keep their positions and hashes."""

    is_copy = True

    def __init__(self, store: Store, export: Export) -> None:
        super().__init__(store)
        self._store, self._export, self.versions = store, export, {}
        with store.transaction() as db:
            db.execute("UPDATE log SET log_id = ? WHERE NOT EXISTS (SELECT 1 FROM events)", (export.logs[0].log_id,))

    def changes(self) -> Iterator[Change]:
        for position in range(self._store.position + 1, self._export.size() + 1):
            stored = self._export.logs[0].at(position)
            # Another import of the same export may get there first.
            self.versions.setdefault(stored.event.session_id, stored.event.version - 1)
            yield Change([stored.sealed()])
