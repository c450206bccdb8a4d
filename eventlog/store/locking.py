"""Making writers take turns, with a limit on how long each waits."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import Self
from weakref import WeakSet

from eventlog.errors import WriterBusy, warn
from eventlog.system import lock, on_fork, private_file, unlock

WAIT_S = 60
SILENT_WAIT_S = 2
_WAIT_AS_USUAL = f"PRAGMA busy_timeout = {WAIT_S * 1000}"

_lock_files: "WeakSet[FileIO]" = WeakSet()


class WriterLock:
    """Lets one process write at a time.

    SQLite before 3.51.3 can corrupt a file when two connections write or run a WAL checkpoint at
    once. Every version takes the lock, since an affected process may share the file with a fixed one.
    """

    def __init__(self, path: Path, wait_s: float) -> None:
        self._path, self._wait_s = path, wait_s
        self._file = self._open()

    def _open(self) -> FileIO:
        # A file of its own: closing any other descriptor of the log would drop SQLite's locks on it.
        return _lock_file(f"{self._path}-lock")

    def __enter__(self) -> Self:
        if not lock(self._file):
            with self._queued() as succeeds_within:
                self._wait(succeeds_within)
        return self

    def __exit__(self, *_: object) -> None:
        if not self._file.closed:
            unlock(self._file)

    def take_unless_stuck(self) -> None:
        """Take the lock until `close()`, or go on without it after a short wait."""
        if not lock(self._file):
            with self._queued() as succeeds_within:
                succeeds_within(min(self._wait_s, SILENT_WAIT_S))

    def close(self) -> None:
        self._file.close()

    def execute(self, connection: sqlite3.Connection, sql: str) -> None:
        """Run a statement that must also wait for other programs, such as the sqlite3 shell, to stop writing."""
        connection.execute("PRAGMA busy_timeout = 0")  # SQLite's own wait is silent, and deaf to Ctrl-C.
        try:
            if not _runs_within(connection, sql, 0):
                self._wait(partial(_runs_within, connection, sql))
        finally:
            connection.execute(_WAIT_AS_USUAL)

    @contextmanager
    def _queued(self) -> Iterator[Callable[[float], bool]]:
        """Join the queue for the lock. Yields a function that waits some seconds for our turn.

        A lock has no timeout, and polling would starve us behind a busy writer, so a thread does the waiting.
        """
        file, is_taken, is_decided = self._open(), threading.Event(), threading.Event()

        def block() -> None:
            lock(file, wait=True)
            is_taken.set()
            is_decided.wait()
            if not is_kept:  # We gave up, so pass the lock on.
                file.close()

        def succeeds_within(seconds: float) -> bool:
            return is_taken.wait(min(seconds, threading.TIMEOUT_MAX))

        is_kept = False
        threading.Thread(target=block, name="eventlog lock", daemon=True).start()
        try:
            yield succeeds_within
            if is_kept := is_taken.is_set():
                self._file.close()
                self._file = file
        finally:
            is_decided.set()

    def _wait(self, succeeds_within: Callable[[float], bool]) -> None:
        if succeeds_within(min(self._wait_s, SILENT_WAIT_S)):
            return
        if self._wait_s > SILENT_WAIT_S:
            warn(f"waiting up to {self._wait_s:g} seconds for another process to finish writing to {self._path}")
            if succeeds_within(self._wait_s - SILENT_WAIT_S):
                return
        raise WriterBusy(
            f"another process is still writing to {self._path} after {self._wait_s:g} seconds;"
            " resume it or end it if it is stopped, or allow more time with --wait"
        )


def _runs_within(connection: sqlite3.Connection, sql: str, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while True:
        try:
            connection.execute(sql).fetchall()
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise
        else:
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.01)


@contextmanager
def watching(path: Path) -> Iterator[None]:
    """Show that a watcher of this log is running. The system lets go of the lock however the process ends."""
    with _lock_file(f"{path}-watch") as file:
        lock(file, shared=True, wait=True)
        yield


def is_watched(path: Path) -> bool:
    with suppress(OSError), FileIO(f"{path}-watch") as file:
        return not lock(file)
    return False


def _lock_file(name: str) -> FileIO:
    file = private_file(Path(name))
    _lock_files.add(file)
    return file


def _close_in_child() -> None:
    """A forked child shares these locks with its parent, so neither would wait for the other."""
    for file in list(_lock_files):
        file.close()


on_fork(after_in_child=_close_in_child)
