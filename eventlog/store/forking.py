"""Keeping a log safe when the process forks.

SQLite remembers, for the whole process, which file locks it has taken. A forked child inherits that memory but
not the locks, so even a new connection in the child goes without them. The parent then believes that it is the
last to close, and deletes the write-ahead log that the child is still writing to.

So the child closes every connection that it inherited, which makes SQLite forget, and opens new ones as it needs them.
"""

import gc
import sqlite3
import threading
from contextlib import ExitStack, closing
from pathlib import Path
from weakref import WeakSet

from eventlog.errors import StorageError
from eventlog.system import on_fork, sqlite_uri

OTHER_THREADS_WAIT_S = 5

_open: "WeakSet[Connection]" = WeakSet()
_no_fork = threading.RLock()
_until_forked = ExitStack()
_busy_at_fork: set[Path] = set()
_unusable: set[Path] = set()


class Connection(sqlite3.Connection):
    """A connection to a log, which a forked child will not use."""

    is_inherited = False
    mutex: "threading.RLock | None" = None  # Taken by whichever thread uses it. With none, it counts as always busy.

    def __init__(self, path: Path, options: str, timeout_s: float) -> None:
        refuse_if_unusable(path)
        self.path, self.uri = path, sqlite_uri(path, options)
        with _no_fork:
            super().__init__(self.uri, timeout=timeout_s, isolation_level=None, check_same_thread=False, uri=True)
            _open.add(self)

    def close(self) -> None:
        if self.path not in _unusable:
            super().close()
        with _no_fork:
            _open.discard(self)


def refuse_if_unusable(path: Path) -> None:
    if path in _unusable:
        raise StorageError(
            f"{path} was being read or written when this process was forked, so it can't be used safely here;"
            " fork at another moment, or use multiprocessing's spawn method"
        )


def _before_fork() -> None:
    _no_fork.acquire()
    _busy_at_fork.clear()
    for connection in list(_open):
        if connection.mutex and connection.mutex.acquire(timeout=OTHER_THREADS_WAIT_S):
            _until_forked.callback(connection.mutex.release)
            if not _is_in_transaction(connection):
                continue
        _busy_at_fork.add(connection.path)
    for path in {connection.path for connection in _open} - _busy_at_fork - _unusable:
        # The last connection to close tidies up the write-ahead log, unless it is read-only. The child must not
        # tidy up with the parent's outdated view of the file, so it closes this one last.
        try:
            last = _until_forked.enter_context(closing(sqlite3.connect(sqlite_uri(path, "mode=ro"), uri=True)))
            last.execute("PRAGMA schema_version").fetchall()
        except sqlite3.Error:
            _busy_at_fork.add(path)


def _is_in_transaction(connection: Connection) -> bool:
    try:
        return connection.in_transaction
    except sqlite3.ProgrammingError:  # Another thread has just closed it.
        return False


def _after_fork() -> None:
    try:
        _until_forked.close()
    finally:
        _no_fork.release()


def _after_fork_in_child() -> None:
    _unusable.update(_busy_at_fork)
    inherited = list(_open)
    idle = [connection for connection in inherited if connection.path not in _unusable]
    for each in gc.get_referrers(*idle) if idle else ():
        if isinstance(each, sqlite3.Cursor):  # An unfinished query would keep its connection open.
            each.close()
    for connection in inherited:
        connection.is_inherited = True
        if connection.path in _unusable:
            _never_close(connection)
        connection.close()
    _after_fork()


def _never_close(connection: Connection) -> None:
    """Closing it, even when Python exits, would roll back the parent's transaction in memory that the two share."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))


on_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
