"""Opening a log file with the settings that its guarantees rest on."""

import os
import sqlite3
from pathlib import Path

from eventlog.errors import StorageError
from eventlog.store.forking import Connection
from eventlog.store.locking import WAIT_S, WriterLock
from eventlog.store.schema import APPLICATION_ID, FORMAT_VERSION
from eventlog.system import private_file

BUSY_TIMEOUT_S = WAIT_S
CACHE_KIB = 16 * 1024  # Room for one batch of an import, so that no page is written twice.
WAL_BYTES_KEPT = 16 * 2**20
SALVAGE_ADVICE = "`eventlog backup PATH --salvage` copies what can still be read to a new log"

_OLDEST_SQLITE = (3, 37)
_NO_ROOM_FOR_SIDE_FILES = ("SQLITE_IOERR_SHM", "SQLITE_CANTOPEN", "SQLITE_FULL")


def is_damage(error: BaseException | None) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


def explained(error: BaseException) -> str:
    """SQLite's message, with the remedy if it says that the file is damaged."""
    if is_damage(error) and 'near ">>"' in str(error):
        return (
            f"SQLite {sqlite3.sqlite_version} can't read the views that an earlier eventlog put in this log;"
            " run `eventlog rebuild` once where Python has SQLite 3.38 or later, or copy the log with"
            " `eventlog backup PATH --salvage`"
        )
    return f"{error}; {SALVAGE_ADVICE}" if is_damage(error) else str(error)


def connect_read_only(path: Path) -> Connection:
    """A connection to an existing log. It changes nothing, and works in a read-only folder or on a full disk."""
    if not path.exists():
        raise StorageError(f"there is no log at {path}; import or append something first")
    # A reader normally shares an index of the write-ahead log (WAL) with the writers, in a file beside the log.
    # If it can't write that file, it keeps the index in memory. With no WAL there is no writer, and no need for one.
    has_wal = Path(f"{path}-wal").exists()
    ways = ["mode=ro", "mode=ro&readonly_shm=1"] if has_wal or os.access(path.parent, os.W_OK) else []
    *first_ways, last_way = ways if has_wal else [*ways, "immutable=1"]
    for options in first_ways:
        connection = _connect(path, options)
        try:
            connection.execute("PRAGMA schema_version").fetchall()
        except sqlite3.Error as error:
            if error.sqlite_errorname.startswith(_NO_ROOM_FOR_SIDE_FILES):
                connection.close()
                continue
        return connection  # With any other error, the caller's first query reports it.
    return _connect(path, last_way)


def connect_writable(path: Path) -> Connection:
    """A connection that creates the file if need be. The caller holds the writer lock."""
    if not path.exists():
        private_file(path).close()
    return _connect(path, "mode=rw")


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


def prepare_for_writing(connection: Connection, lock: WriterLock, synchronous: str) -> None:
    lock.execute(connection, "PRAGMA journal_mode = WAL")
    if connection.execute("PRAGMA journal_mode").fetchall() != [("wal",)]:
        raise StorageError(f"{connection.path} can't use SQLite's write-ahead log; keep it on a local file system")
    for setting in (
        f"synchronous = {synchronous}",
        "fullfsync = ON",  # On macOS a plain fsync stops at the drive's cache.
        "secure_delete = ON",  # Redacted text must not linger in free pages.
        "temp_store = MEMORY",
        f"cache_size = -{CACHE_KIB}",
        f"journal_size_limit = {WAL_BYTES_KEPT}",
    ):
        connection.execute(f"PRAGMA {setting}")


def _connect(path: Path, options: str) -> Connection:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise StorageError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and eventlog needs 3.37 or later;"
            " install eventlog with `uv tool install --managed-python`, which brings a newer one"
        )
    return Connection(path, options, BUSY_TIMEOUT_S)
