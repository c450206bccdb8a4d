"""Making a new log from every event of a damaged one that can be read and still matches its hash.

Events after the first loss move up to close the gap, which is why larger checkpoints no longer match. If a redaction
event is lost, the events that it masked are lost too, because nothing is left to check them against.
"""

import mmap
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from eventlog.audit.backups import new_log_file, verified
from eventlog.audit.pages import Cell, Pages, Row
from eventlog.audit.walk import STORED_TYPES, targets_of
from eventlog.errors import StorageError
from eventlog.log import EventLog
from eventlog.model.payloads import KNOWN, Loss
from eventlog.model.times import now
from eventlog.store.hashing import commit, leaf_hash
from eventlog.store.locking import WAIT_S, WriterLock
from eventlog.store.private import SUFFIX
from eventlog.store.rows import SealedEvent, StoredEvent, seal_payload
from eventlog.system import private_file, sync
from projections.events import LOSSES_STREAM
from projections.origins import origin_of

BATCH_BYTES_MAX = 8 * 2**20


class Salvage(NamedTuple):
    saved: int
    lost: dict[str | None, int]  # How many events each session lost. None is for those whose session is unknown.
    unchanged: int  # The new log begins with this many events that have their old positions and leaves.
    has_log_id: bool  # If not, it has a new id, and only the events' content could be checked.
    is_end_known: bool  # If not, more events may have followed the last that was found.

    @property
    def is_whole(self) -> bool:
        return not self.lost and self.has_log_id and self.is_end_known


def salvage(damaged: Path, path: str | os.PathLike[str], wait_s: float = WAIT_S) -> Salvage:
    """Write what a damaged log still has to a new, verified log. The damaged file is only read.

    This process must not have the damaged log open: closing the file here would drop SQLite's locks on it.
    """
    damaged = Path(os.path.realpath(damaged))
    if not damaged.is_file():
        raise StorageError(f"there is no log at {damaged}")
    with ExitStack() as stack:
        if os.access(f"{damaged}-lock", os.W_OK):
            stack.enter_context(stack.enter_context(closing(WriterLock(damaged, wait_s))))
        remains = _Remains(Pages(_mapped(damaged, stack), _mapped(Path(f"{damaged}-wal"), stack)))
        with new_log_file(path) as draft:
            with EventLog(draft) as log:
                _write(log, remains)
            if not remains.saved:
                raise StorageError(f"no event could be read from {damaged}")
            verified(draft, ())
    # The new log takes the damaged one's place, so it must go on masking what that one had erased.
    if (private := Path(f"{damaged}{SUFFIX}")).exists():
        private_file(copy := Path(f"{Path(path).expanduser()}{SUFFIX}")).close()
        copy.write_bytes(private.read_bytes())
        sync(copy)
    return remains.summary()


def _mapped(path: Path, stack: ExitStack) -> bytes | mmap.mmap:
    if not path.exists() or not path.stat().st_size:
        return b""
    with path.open("rb") as file:
        return stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _write(log: EventLog, remains: "_Remains") -> None:
    if remains.log_id:
        with log.transaction() as db:
            db.execute("UPDATE log SET log_id = ?", (remains.log_id,))
    batch, size = [], 0
    for stored in remains.events():
        batch.append(stored.sealed())
        size += len(stored.event.data) + len(stored.packed_record or b"")
        if size > BATCH_BYTES_MAX:
            _copy(log, batch)
            batch, size = [], 0
    _copy(log, batch)
    # By these, import and restore know a file that lacks something.
    loss = Loss(remains.lost_ids(), tuple(_leaning(log, remains.summary().lost)))
    if loss.event_ids or loss.leaning:
        _copy(log, [seal_payload(LOSSES_STREAM, loss, now())])
    log.catch_up()


def _leaning(log: EventLog, session_ids: Iterable[str | None]) -> Iterator[str]:
    """The ids of the saved events that may stand for a lost message.

    A line whose message the log already had gave a repeat that names that message, or a record that names nothing.
    """
    for event in (event for session_id in filter(None, session_ids) for event in log.read(session=session_id)):
        lacks_one = event.type == "repeat" and not all(map(log.store.find, event.form["event_ids"]))
        if origin_of(event.event_id) and (lacks_one or (event.type == "record" and event.payload == KNOWN)):
            yield event.event_id


def _copy(log: EventLog, events: Sequence[SealedEvent]) -> None:
    with log.transaction(fold=False):  # The projections must first know what was lost.
        log.write(events, is_copy=True)


class _Remains:
    """What the pages hold. The schema may be gone too, so each row is known by the types of its values."""

    def __init__(self, pages: Pages) -> None:
        self._pages = pages
        self._events: dict[int, list[Cell]] = defaultdict(list)
        self._records: dict[int, list[Cell]] = defaultdict(list)
        self._indexed: dict[int, tuple[str, int]] = {}  # The session and version at each position.
        self._sessions: dict[int, str] = {}  # The same from the events' own rows, which may be the damaged part.
        self._event_ids: dict[int, str] = {}  # By position: from the index of ids, or else from the event's own row.
        self._cursors: dict[str, int] = {}
        self._redactions: set[int] = set()
        self._masked: dict[str, bytes] = {}
        self._log_ids: set[str] = set()
        self.saved: dict[int, tuple[str, int]] = {}
        for cell, row in pages.rows():
            self._sort(cell, row)
        self.log_id = self._find_log_id()
        for position in sorted(self._redactions):
            if (stored := self._intact(position)) and stored.event.type == "redaction":
                self._masked |= targets_of(stored.event.data)

    def _sort(self, cell: Cell, row: Row) -> None:
        match row:
            case (int(position), [None, str(session_id), _, event_id, kind, _, _, _, _, _, _, *_]):
                self._events[position].append(cell)
                self._sessions[position] = session_id
                self._event_ids.setdefault(position, str(event_id))
                if kind == "redaction":
                    self._redactions.add(position)
            case (int(position), [None, bytes(record)]) if record.startswith(b"\x28\xb5\x2f\xfd"):  # A zstd frame.
                self._records[position].append(cell)
            case (int(), [str(log_id)]) if re.fullmatch("[0-9a-f]{32}", log_id):
                self._log_ids.add(log_id)
            case (None, [str(session_id), int(version), int(position)]):
                self._indexed[position] = (session_id, version)
            case (None, [str(event_id), int(position)]) if origin_of(event_id):
                self._event_ids[position] = event_id
            case (None, [str(name), int(), int(position), str(objects)]) if objects.startswith("[["):
                self._cursors[name] = max(position, self._cursors.get(name, 0))

    def _find_log_id(self) -> str | None:
        """The id that the events' leaves were made with."""
        for position in self._events if self._log_ids else ():
            for stored in self._readings(position):
                for log_id in self._log_ids:
                    if leaf_hash(log_id, stored.event, stored.commitment) == stored.leaf:
                        return log_id
        return None

    def _readings(self, position: int) -> Iterator[StoredEvent]:
        """Each way to read an event. There is more than one where a page still holds an old copy of a row."""
        records = [self._pages.row(cell).values[1] for cell in self._records.get(position, ())]
        for cell in self._events[position]:
            *envelope, salt, commitment, leaf, data = self._pages.row(cell).values[1:11]
            for record in [*records, None]:
                row: list[Any] = [position, *envelope, data, salt, commitment, leaf, record]
                if all(map(isinstance, row, STORED_TYPES)):
                    yield StoredEvent.of_row(row)

    def _intact(self, position: int) -> StoredEvent | None:
        for stored in self._readings(position):
            event = stored.event
            if self.log_id is None or leaf_hash(self.log_id, event, stored.commitment) == stored.leaf:
                with suppress(StorageError):  # Its source record can't be unpacked.
                    expected = self._masked.get(event.event_id, stored.commitment)
                    if commit(stored.salt, event.data, stored.record) == expected:
                        return stored
        return None

    def events(self) -> Iterator[StoredEvent]:
        for position in sorted(self._events):
            if stored := self._intact(position):
                self.saved[position] = (stored.event.session_id, stored.event.version)
                yield stored

    def lost_ids(self) -> tuple[str, ...]:
        """The ids of the imported events that were not saved, once `events` has been read."""
        return tuple(
            name for position, name in self._event_ids.items() if position not in self.saved and origin_of(name)
        )

    def summary(self) -> Salvage:
        """What was saved and lost, once `events` has been read."""
        kept = set(self.saved.values())
        indexed = {position: key[0] for position, key in self._indexed.items() if key not in kept}
        # Any one number may be the damaged one, so the end of the log needs two witnesses or a hash.
        witnesses = [*self._cursors.values(), max(self._indexed, default=0), max(self._events, default=0)]
        end = max(*self.saved, sorted(witnesses)[-2])
        lost = [position for position in range(1, end + 1) if position not in self.saved]
        by_session = Counter(indexed.get(position, self._sessions.get(position)) for position in lost)
        unchanged = 0 if self.log_id is None else lost[0] - 1 if lost else end
        is_end_known = end in self._cursors.values() or end == max(self._indexed, default=0)
        return Salvage(len(self.saved), dict(by_session), unchanged, self.log_id is not None, is_end_known)
