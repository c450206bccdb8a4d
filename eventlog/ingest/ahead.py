"""Reading files in other processes, ahead of the one that writes."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import BinaryIO

from eventlog.errors import EventLogError
from eventlog.ingest.files import ChangedFile, database_format
from eventlog.ingest.readers.export import is_export
from eventlog.ingest.readers.file import FileReader
from eventlog.ingest.readers.records import Identity
from eventlog.ingest.reconcile import Change
from eventlog.ingest.write import Reader, batched
from eventlog.log import EventLog
from eventlog.model.jsontext import OBJECTS_BETWEEN_COLLECTIONS

# A file that is read ahead is kept in memory whole; a larger one is streamed by the writer.
FILE_BYTES_MAX = 16 * 2**20
TASK_BYTES = 4 * 2**20
TASK_FILES_MAX = 200
TASKS_AHEAD_PER_WORKER = 2
_NICENESS = 10  # There is one writer, so it must never wait for a core.


class ReadAhead(Reader):
    """All that a file adds, in a form that can be sent to the writer."""

    def __init__(self, log: EventLog, changed: ChangedFile, stream: BinaryIO) -> None:
        self.notices: list[tuple[int | None, str]] = []
        reader = FileReader(
            log, Identity.of(changed.file, stream), stream, changed.seen, lambda *notice: self.notices.append(notice)
        )
        changes = list(reader.changes())
        # Sending a form to the writer costs more than parsing its `data` again there.
        events = [event._replace(form=None) for change in changes for event in change.events]
        self.change = Change(events, [event for change in changes for event in change.withdrawn])
        self.versions, self.seen, self.is_rewritten = reader.versions, reader.as_seen(), reader.is_rewritten


Task = list[tuple[ChangedFile, ReadAhead | None]]


def read_ahead(log_path: Path, files: Sequence[ChangedFile], workers: int) -> Iterator[Task]:
    """The files in order, a few at a time. One that comes with None is left for the writer to read."""
    context = multiprocessing.get_context("spawn")  # A forked process would share the writer's connection.
    with ProcessPoolExecutor(workers, context, _start_worker) as pool:
        pending: deque[Future[Task]] = deque()
        try:
            for task in batched(files, TASK_FILES_MAX, TASK_BYTES, lambda changed: (1, changed.size)):
                pending.append(pool.submit(_read_all, log_path, task))
                if len(pending) > workers * TASKS_AHEAD_PER_WORKER:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the writer, which then stops the workers.
    if sys.platform != "win32":
        os.nice(_NICENESS)
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    threading.Thread(target=_exit_with_writer, daemon=True).start()


def _exit_with_writer() -> None:
    if writer := multiprocessing.parent_process():
        writer.join()
        os._exit(1)


@cache
def _open(log_path: Path) -> EventLog:
    return EventLog(log_path, read_only=True)


def _read_all(log_path: Path, files: list[ChangedFile]) -> Task:
    return [(changed, _read(_open(log_path), changed)) for changed in files]


def _read(log: EventLog, changed: ChangedFile) -> ReadAhead | None:
    file = changed.file
    if changed.size > FILE_BYTES_MAX or file.path != file.plain_path or database_format(file.path):
        return None
    try:
        with file.open() as stream:
            return None if is_export(stream) else ReadAhead(log, changed, stream)
    except (OSError, EventLogError):
        return None  # The writer will meet the same trouble, and report it.
