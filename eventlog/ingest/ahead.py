"""Reading files in other processes, ahead of the one that writes."""

import gc
import os
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from eventlog.errors import EventLogError
from eventlog.formats.event_lines import is_export
from eventlog.ingest.files import ChangedFile, database_format
from eventlog.ingest.readers.file import FileReader
from eventlog.ingest.readers.records import Identity
from eventlog.ingest.reconcile import Change
from eventlog.ingest.write import Reader, batched
from eventlog.log import EventLog
from eventlog.model.jsontext import OBJECTS_BETWEEN_COLLECTIONS
from eventlog.store.rows import SealedEvent
from eventlog.workers import Workers

# A file that is read ahead is kept in memory whole; a larger one is streamed by the writer.
FILE_BYTES_MAX = 16 * 2**20
TASK_BYTES = 4 * 2**20
TASK_FILES_MAX = 200
TASKS_AHEAD = 4
_NICENESS = 10  # There is one writer, so it must never wait for a core.


class ReadAhead(Reader):
    """All that a file adds, in a form that can be sent to the writer."""

    def __init__(self, log: EventLog, changed: ChangedFile, stream: BinaryIO) -> None:
        self.notices: list[tuple[int | None, str]] = []
        reader = FileReader(
            log, Identity.of(changed.file, stream), stream, changed.seen, lambda *notice: self.notices.append(notice)
        )
        changes = list(reader.changes())
        # A plain tuple is much quicker to send, and sending a form costs more than parsing its `data` again there.
        self._events: list[Any] = [tuple(event._replace(form=None)) for change in changes for event in change.events]
        self.withdraws = any(change.withdrawn for change in changes)
        self.versions, self.seen, self.is_rewritten = reader.versions, reader.as_seen(), reader.is_rewritten

    def changes(self) -> Iterator[Change]:
        yield Change(list(map(SealedEvent._make, self._events)))


Task = Sequence[tuple[ChangedFile, ReadAhead | None]]


def read_ahead(log_path: Path, files: Sequence[ChangedFile], workers: int) -> Iterator[Task]:
    """The files in order, a few at a time. One that comes with None is left for the writer to read."""
    if not workers:
        yield from ([(changed, None)] for changed in files)
        return
    tasks = batched(files, TASK_FILES_MAX, TASK_BYTES, lambda changed: (1, changed.size))
    with Workers(workers) as pool:
        started = (pool.submit(_read_all, log_path, task) for task in tasks)
        pending = deque(islice(started, max(TASKS_AHEAD, workers)))
        import_module("projections.published_prices")  # It is slow to load, and the workers are still starting.
        while pending:
            ready = [pending.popleft().result()]
            while pending and pending[0].done():  # A writer that is behind gains from a larger commit.
                ready.append(pending.popleft().result())
            pending += islice(started, len(ready))
            yield [file for task in ready for file in task]


@cache
def _open(log_path: Path) -> EventLog:
    """The first thing that a worker does."""
    if sys.platform != "win32":
        os.nice(_NICENESS)
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    return EventLog(log_path, read_only=True)


def _read_all(log_path: Path, files: list[ChangedFile]) -> Task:
    return [(changed, _read(_open(log_path), changed)) for changed in files]


def _read(log: EventLog, changed: ChangedFile) -> ReadAhead | None:
    file = changed.file
    if changed.size > FILE_BYTES_MAX or file.path != file.plain_path or database_format(file.path):
        return None
    try:
        with file.open() as stream, log.store.snapshot():
            return None if is_export(stream) else ReadAhead(log, changed, stream)
    except (OSError, EventLogError):
        return None  # The writer will meet the same trouble, and report it.
