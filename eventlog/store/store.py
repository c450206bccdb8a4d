"""Appending to the events table, and reading it back."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from eventlog.errors import StorageError, VersionConflict
from eventlog.model.event import Event
from eventlog.model.times import now
from eventlog.store.connection import (
    connect_read_only,
    connect_writable,
    explained,
    format_version,
    prepare_for_writing,
)
from eventlog.store.forking import Connection, refuse_if_unusable
from eventlog.store.hashing import leaf_hash
from eventlog.store.locking import WAIT_S, WriterLock
from eventlog.store.private import SUFFIX, PrivateFile
from eventlog.store.rows import SealedEvent, StoredEvent
from eventlog.store.schema import FORMAT_VERSION, migrate
from eventlog.system import make_private

# Reads go a page at a time, so that a slow reader blocks no other thread and lets SQLite empty the WAL.
PAGE_EVENTS_MAX = 500
PAGE_CHARACTERS_MAX = 8 * 2**20

EVENT_COLUMNS = ", ".join(Event._fields)
_SELECT_EVENTS = f"SELECT {EVENT_COLUMNS} FROM events"
SELECT_STORED = f"SELECT {EVENT_COLUMNS}, salt, commitment, leaf, record FROM events LEFT JOIN sources USING (position)"
_INSERT = f"INSERT INTO events ({EVENT_COLUMNS}, salt, commitment, leaf) VALUES (?,?,?,?,?,?,?,?,?,?,?)"
_ENDS = """
    SELECT log_id, coalesce((SELECT max(position) FROM events), 0),
        coalesce((SELECT max(version) FROM events WHERE session_id = ?), 0)
    FROM log
"""

_BESIDE = ("-wal", "-shm", "-lock", "-watch", "-imported", "-undelivered", SUFFIX)  # How their names end.


class Condition(NamedTuple):
    """SQL that an event must satisfy, with its named parameters."""

    sql: str
    parameters: Mapping[str, Any]


ALL = Condition("1", {})


class Store:
    """One connection to a log file. Threads can share it, and a forked child gets a connection of its own."""

    def __init__(
        self, path: Path, *, read_only: bool = False, synchronous: str = "FULL", wait_s: float = WAIT_S
    ) -> None:
        self.path = Path(os.path.realpath(path))  # Two names for one file must share its lock.
        self.read_only, self._synchronous, self._wait_s = read_only, synchronous, wait_s
        self._mutex = threading.RLock()
        self._writer_lock: WriterLock | None = None
        self._writing_thread: int | None = None
        self._private: PrivateFile | None = None
        self._open()

    def _open(self) -> None:
        refuse_if_unusable(self.path)
        try:
            if self.path.is_dir():
                raise StorageError(f"{self.path} is a folder, not a log")
            with ExitStack() as on_failure:
                self._connection = (self._open_read_only if self.read_only else self._open_writable)(on_failure)
                on_failure.pop_all()
        except sqlite3.Error as error:
            raise StorageError(f"{self.path}: {explained(error)}") from error
        except OSError as error:
            raise StorageError(f"{error.filename or self.path}: {error.strerror}") from error
        self._connection.mutex = self._mutex

    def _open_read_only(self, on_failure: ExitStack) -> Connection:
        connection = on_failure.enter_context(closing(connect_read_only(self.path)))
        if format_version(connection, self.path) < FORMAT_VERSION:
            raise StorageError(f"{self.path} holds no log yet; import or append something first")
        return connection

    def _open_writable(self, on_failure: ExitStack) -> Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = on_failure.enter_context(closing(WriterLock(self.path, self._wait_s)))
        with lock:
            connection = on_failure.enter_context(closing(connect_writable(self.path)))
            version = format_version(connection, self.path)
            prepare_for_writing(connection, lock, self._synchronous)
            if version < FORMAT_VERSION:
                with connection:
                    lock.execute(connection, "BEGIN IMMEDIATE")
                    migrate(connection)
            connection.execute("PRAGMA schema_version").fetchall()  # The first read creates the write-ahead log.
            self._opened_files = self._files()
            for suffix in ("-wal", "-shm"):
                make_private(Path(f"{self.path}{suffix}"))
        self._writer_lock = lock
        return connection

    def _files(self) -> tuple[int, int] | None:
        """Which files have the names of the log and its write-ahead log now."""
        try:
            return os.stat(self.path).st_ino, os.stat(f"{self.path}-wal").st_ino  # noqa: PTH116
        except FileNotFoundError:
            return None

    def owns(self, path: Path) -> bool:
        """Whether this is the log, or one of the files beside it."""
        return os.path.realpath(path) in {f"{self.path}{suffix}" for suffix in ("", *_BESIDE)}

    @property
    def private(self) -> PrivateFile:
        """The private file as it is now."""
        if self._private is None or not self._private.is_current:
            self._private = PrivateFile(self.path)
        return self._private

    def close(self) -> None:
        if self._connection.is_inherited:  # The fork closed it already. It only must not be opened again.
            self._connection.is_inherited, self._writer_lock, self._mutex = False, None, threading.RLock()
            return
        with self._mutex, ExitStack() as stack:
            lock, self._writer_lock = self._writer_lock, None
            if lock:  # The last connection to close runs a WAL checkpoint. Behind a stuck writer we aren't the last.
                stack.enter_context(closing(lock)).take_unless_stuck()
            self._connection.close()
            self._private = None

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        """The connection, for this thread alone. SQLite's errors become StorageError."""
        refuse_if_unusable(self.path)
        with self._mutex:
            if self._connection.is_inherited:
                self._open()
            try:
                yield self._connection
            except sqlite3.Error as error:
                raise StorageError(f"{self.path}: {explained(error)}") from error

    @contextmanager
    def snapshot(self) -> Iterator[sqlite3.Connection]:
        """The connection, with every query seeing the log as it stood at one moment."""
        with self.connection() as connection:
            if connection.in_transaction:
                yield connection
            else:
                connection.execute("BEGIN")
                with connection:
                    yield connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """The connection, with every other writer waiting. For work that can't be in a transaction."""
        with self.connection() as connection, self._lock():
            yield connection

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """A write transaction: all of it is kept, or none. It can't be nested."""
        with self.connection() as connection, self._lock() as lock:
            lock.execute(connection, "BEGIN IMMEDIATE")
            self._writing_thread = threading.get_ident()
            try:
                with connection:
                    yield connection
                    if self._files() != self._opened_files:  # SQLite would commit to a file that nobody can open.
                        raise StorageError(
                            f"{self.path} or its -wal file was deleted or replaced while it was open,"
                            " so nothing was written; open the log again"
                        )
            finally:
                self._writing_thread = None

    def _lock(self) -> WriterLock:
        if self._writer_lock is None:
            raise StorageError(f"{self.path} is not open for writing")
        return self._writer_lock

    def insert(self, events: Sequence[SealedEvent]) -> list[Event]:
        """Give events their positions and versions, and store them. Only `EventLog.write` calls this."""
        connection = self._connection
        versions: dict[str, int] = {}
        written: list[Event] = []
        recorded_now, rows, records = now(), [], []
        for session_id, event_id, kind, occurred_at, data, salt, commitment, record, recorded_at, *_ in events:
            if session_id not in versions:
                log_id, end, versions[session_id] = connection.execute(_ENDS, (session_id,)).fetchone()
            position = end + len(written) + 1
            version = versions[session_id] = versions[session_id] + 1
            event = Event(position, session_id, version, event_id, kind, occurred_at, recorded_at or recorded_now, data)
            written.append(event)
            rows.append((*event, salt, commitment, leaf_hash(log_id, event, commitment)))
            if record is not None:
                records.append((position, record))
        changes = connection.total_changes
        inserted = connection.executemany(_INSERT, rows).rowcount
        if records:
            inserted += connection.executemany("INSERT INTO sources VALUES (?, ?)", records).rowcount
        # Any other count means that someone's trigger has acted, so look at what it left.
        if not inserted == connection.total_changes - changes == len(rows) + len(records):
            self._check_stored(rows, dict(records))
        return written

    def _check_stored(self, rows: Sequence[tuple[Any, ...]], records: Mapping[int, bytes]) -> None:
        for row in rows:
            if self.at(row[0]) != StoredEvent.of_row((*row, records.get(row[0]))):
                raise StorageError(
                    f"{self.path} has a trigger that drops or changes new events, so nothing was written;"
                    " `eventlog verify` names it, and `eventlog rebuild` removes it"
                )

    def expect(self, versions: Mapping[str, int]) -> None:
        for session_id, expected in versions.items():
            if (actual := self.version(session_id)) != expected:
                raise VersionConflict(session_id, expected, actual)

    def fetch(self, sql: str, parameters: Sequence[Any] | Mapping[str, Any] = ()) -> list[Any]:
        """All the rows of a query."""
        with self.connection() as connection:
            return connection.execute(sql, parameters).fetchall()

    @property
    def log_id(self) -> str:
        return str(self.fetch("SELECT log_id FROM log")[0][0])

    @property
    def position(self) -> int:
        return self.fetch("SELECT max(position) FROM events")[0][0] or 0

    def version(self, session_id: str) -> int:
        return self.fetch("SELECT max(version) FROM events WHERE session_id = ?", (session_id,))[0][0] or 0

    @property
    def is_writing(self) -> bool:
        """Whether this thread is inside `transaction()`."""
        return self._writing_thread == threading.get_ident() and not self._connection.is_inherited

    def find(self, event_id: str) -> StoredEvent | None:
        return self._one("event_id = ?", event_id)

    def at(self, position: int) -> StoredEvent | None:
        return self._one("position = ?", position)

    def at_version(self, session_id: str, version: int) -> StoredEvent | None:
        return self._one("session_id = ? AND version = ?", session_id, version)

    def _one(self, condition: str, *values: object) -> StoredEvent | None:
        rows = self.fetch(f"{SELECT_STORED} WHERE {condition}", values)
        return StoredEvent.of_row(rows[0]) if rows else None

    def of_type(self, event_type: str, session_id: str | None = None) -> list[Event]:
        """The events of one type, in order: of one session, or of the whole log. Only `source` has an index."""
        table = "events INDEXED BY source_events" if event_type == "source" else "events"
        # SQLite uses the index only if the type is written in the query itself.
        condition = "type = 'source'" if event_type == "source" else "type = :type"
        if session_id is not None:
            condition += " AND session_id = :session_id"
        sql = f"SELECT {EVENT_COLUMNS} FROM {table} WHERE {condition} ORDER BY +position"
        return [*map(Event._make, self.fetch(sql, {"type": event_type, "session_id": session_id}))]

    def positions(self, session_id: str) -> list[int]:
        """The positions of a session's own events, in order."""
        sql = "SELECT position FROM events WHERE session_id = ? ORDER BY version"
        return [position for (position,) in self.fetch(sql, (session_id,))]

    def rows(self, session_id: str, through: int) -> list[Any]:
        """A stream up to a version, all at once, as plain rows in the order of Event's fields."""
        sql = f"{_SELECT_EVENTS} WHERE session_id = ? AND version <= ? ORDER BY version"
        return self.fetch(sql, (session_id, through))

    def read(self, after: int = 0, session_id: str | None = None, where: Condition = ALL) -> Iterator[Event]:
        """The events after a position, in order, up to the end of the log as it is when reading starts."""
        return map(Event._make, self._pages(_SELECT_EVENTS, after, session_id, where))

    def read_stored(self, after: int = 0, session_id: str | None = None) -> Iterator[StoredEvent]:
        """Like `read`, with each event's hashes and source record."""
        return map(StoredEvent.of_row, self._pages(SELECT_STORED, after, session_id))

    def _pages(self, select: str, after: int, session_id: str | None, where: Condition = ALL) -> Iterator[Any]:
        if session_id is None:
            key, scope, cursor, end = "position", "", after, self.position
        else:
            key, scope = "version", "session_id = :session_id AND"
            cursor, end = self._version_at(session_id, after), self.version(session_id)
        sql = f"""
            {select} WHERE {scope} {key} > :cursor AND {key} <= :end AND ({where.sql})
            ORDER BY {key} LIMIT {PAGE_EVENTS_MAX}
        """
        while page := self._page(sql, {**where.parameters, "session_id": session_id, "cursor": cursor, "end": end}):
            yield from page
            cursor = page[-1][Event._fields.index(key)]

    def _page(self, sql: str, parameters: Mapping[str, Any]) -> list[Any]:
        page, characters, data = [], 0, Event._fields.index("data")
        with self.connection() as connection:
            rows = connection.execute(sql, parameters)
            for row in rows:
                page.append(row)
                characters += len(row[data])
                if characters > PAGE_CHARACTERS_MAX:
                    break
            rows.close()
        return page

    def _version_at(self, session_id: str, position: int) -> int:
        if position <= 0:
            return 0
        sql = "SELECT version FROM events WHERE session_id = ? AND +position <= ? ORDER BY version DESC LIMIT 1"
        rows = self.fetch(sql, (session_id, position))
        return rows[0][0] if rows else 0
