"""Opening a log file with the settings that its guarantees rest on."""

import fcntl
import os
import sqlite3
import threading
import time
from pathlib import Path

from eventlog.errors import StorageError
from eventlog.store.schema import APPLICATION_ID, FORMAT_VERSION

BUSY_TIMEOUT_S = 60
CACHE_KIB = 16 * 1024  # Room for one batch of an import, so that no page is written twice.
WAL_BYTES_KEPT = 16 * 2**20


class WriterLock:
    """Makes writers take turns, across processes.

    SQLite before 3.51.3 can corrupt a file when two connections write or run a WAL checkpoint at
    once. Every version takes the lock, since an affected process may share the file with a fixed one.
    """

    def __init__(self, path: Path) -> None:
        # A file of its own: closing any other descriptor of the log would drop SQLite's locks on it.
        self._file = open(f"{path}-lock", "ab", opener=_open_private)  # noqa: SIM115

    def __enter__(self) -> None:
        fcntl.flock(self._file.fileno(), fcntl.LOCK_EX)

    def __exit__(self, *_: object) -> None:
        fcntl.flock(self._file.fileno(), fcntl.LOCK_UN)

    def close(self) -> None:
        self._file.close()


class SharedConnection:
    """Makes threads take turns with a connection, and names the file in its errors."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection, self._path, self._mutex = connection, path, threading.RLock()

    def __enter__(self) -> sqlite3.Connection:
        self._mutex.acquire()
        return self._connection

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._mutex.release()
        if isinstance(error, sqlite3.Error):
            raise StorageError(f"{self._path}: {error}") from error


def connect_read_only(path: Path) -> sqlite3.Connection:
    """A connection to an existing log, which creates and changes nothing."""
    return _connect(read_only_uri(path))


def read_only_uri(path: Path) -> str:
    if not path.exists():
        raise StorageError(f"there is no log at {path}; import or append something first")
    # In a read-only folder SQLite can't make the files that a WAL reader needs. With no WAL there
    # is no writer either, so it is safe to read without them.
    frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    return f"{path.as_uri()}?{'immutable=1' if frozen else 'mode=ro'}"


def connect_writable(path: Path) -> sqlite3.Connection:
    """A connection that creates the file if need be. The caller holds the writer lock."""
    if not path.exists():
        os.close(_open_private(str(path), os.O_CREAT | os.O_WRONLY))
    return _connect(f"{path.as_uri()}?mode=rw")


def format_version(connection: sqlite3.Connection, path: Path) -> int:
    """The file's format, 0 for a blank file. Refuses what this release must not touch."""
    application_id, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application_id != APPLICATION_ID and (application_id or version or tables):
        raise StorageError(f"{path} is a SQLite file, but not a log")
    if version > FORMAT_VERSION:
        raise StorageError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}; upgrade eventlog"
        )
    return int(version)


def prepare_for_writing(connection: sqlite3.Connection, path: Path, synchronous: str) -> None:
    _switch_to_wal(connection, path)
    for setting in (
        f"synchronous = {synchronous}",
        "fullfsync = ON",  # On macOS a plain fsync stops at the drive's cache.
        "secure_delete = ON",  # Redacted text must not linger in free pages.
        "temp_store = MEMORY",
        f"cache_size = -{CACHE_KIB}",
        f"journal_size_limit = {WAL_BYTES_KEPT}",
    ):
        connection.execute(f"PRAGMA {setting}")


def _switch_to_wal(connection: sqlite3.Connection, path: Path) -> None:
    deadline = time.monotonic() + BUSY_TIMEOUT_S
    while True:
        try:
            (mode,) = connection.execute("PRAGMA journal_mode = WAL").fetchone()
            break
        except sqlite3.OperationalError as error:  # This pragma ignores the busy timeout.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    if mode != "wal":
        raise StorageError(f"{path} can't use SQLite's write-ahead log; keep it on a local file system")


def _connect(uri: str) -> sqlite3.Connection:
    return sqlite3.connect(uri, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False, uri=True)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
