"""Appending to the events table, and reading it back."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from eventlog.errors import StorageError, VersionConflict
from eventlog.model.event import Event
from eventlog.model.times import now
from eventlog.store.connection import (
    SharedConnection,
    WriterLock,
    connect_read_only,
    connect_writable,
    format_version,
    prepare_for_writing,
)
from eventlog.store.hashing import leaf_hash
from eventlog.store.rows import SealedEvent, StoredEvent
from eventlog.store.schema import FORMAT_VERSION, migrate

# Reads go a page at a time, so that a slow reader holds neither the connection nor the WAL.
PAGE_EVENTS_MAX = 500
PAGE_CHARACTERS_MAX = 8 * 2**20

EVENT_COLUMNS = ", ".join(Event._fields)
_SELECT_EVENTS = f"SELECT {EVENT_COLUMNS} FROM events"
SELECT_STORED = f"SELECT {EVENT_COLUMNS}, salt, commitment, leaf, record FROM events LEFT JOIN sources USING (position)"
# A statement on a table with triggers first saves the pages that it changes, so one for many rows is much faster.
_ROWS_PER_INSERT = 64


class Store:
    """One connection to a log file, safe to share between threads."""

    def __init__(self, path: Path, *, read_only: bool = False, synchronous: str = "FULL") -> None:
        self.path = Path(os.path.realpath(path))  # Two names for one file must share its lock.
        self._writer_lock: WriterLock | None = None
        self._writing_thread: int | None = None
        try:
            if self.path.is_dir():
                raise StorageError(f"{self.path} is a folder, not a log")
            with ExitStack() as on_failure:
                if read_only:
                    self._open_read_only(on_failure)
                else:
                    self._open_writable(synchronous, on_failure)
                on_failure.pop_all()
        except sqlite3.Error as error:
            raise StorageError(f"{self.path}: {error}") from error
        except OSError as error:
            raise StorageError(f"{error.filename or self.path}: {error.strerror}") from error
        self._shared = SharedConnection(self._connection, self.path)

    def _open_read_only(self, on_failure: ExitStack) -> None:
        self._connection = connect_read_only(self.path)
        on_failure.callback(self._connection.close)
        if format_version(self._connection, self.path) < FORMAT_VERSION:
            raise StorageError(f"{self.path} holds no log yet; import or append something first")

    def _open_writable(self, synchronous: str, on_failure: ExitStack) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._writer_lock = WriterLock(self.path)
        on_failure.callback(self._writer_lock.close)
        with self._writer_lock:
            self._connection = connect_writable(self.path)
            on_failure.callback(self._connection.close)
            version = format_version(self._connection, self.path)
            prepare_for_writing(self._connection, self.path, synchronous)
            if version < FORMAT_VERSION:
                with self._connection:
                    self._connection.execute("BEGIN IMMEDIATE")
                    migrate(self._connection)

    @property
    def read_only(self) -> bool:
        return self._writer_lock is None

    def owns(self, path: Path) -> bool:
        """Whether this is the log, or one of the files beside it."""
        return os.path.realpath(path) in {f"{self.path}{suffix}" for suffix in ("", "-wal", "-shm", "-lock")}

    def close(self) -> None:
        with self._shared:
            lock, self._writer_lock = self._writer_lock, None
            if lock is None:
                self._connection.close()
                return
            with lock:  # The last connection to close runs a WAL checkpoint.
                self._connection.close()
            lock.close()

    def connection(self) -> AbstractContextManager[sqlite3.Connection]:
        """The connection, for this thread alone."""
        return self._shared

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
        with self._shared as connection, self._lock():
            yield connection

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """A write transaction: all of it is kept, or none. It can't be nested."""
        with self._shared as connection, self._lock():
            connection.execute("BEGIN IMMEDIATE")
            self._writing_thread = threading.get_ident()
            try:
                with connection:
                    yield connection
            finally:
                self._writing_thread = None

    def _lock(self) -> WriterLock:
        if self._writer_lock is None:
            raise StorageError(f"{self.path} is not open for writing")
        return self._writer_lock

    def insert(self, events: Sequence[SealedEvent]) -> list[Event]:
        """Give events their positions and versions, and store them. Only `EventLog.write` calls this."""
        connection = self._connection
        log_id, position = connection.execute(
            "SELECT log_id, (SELECT coalesce(max(position), 0) FROM events) FROM log"
        ).fetchone()
        versions = {session_id: self.version(session_id) for session_id in {e.session_id for e in events}}
        recorded_now, written, rows, records = now(), [], [], []
        for session_id, event_id, kind, occurred_at, data, salt, commitment, record, recorded_at, _ in events:
            position += 1
            version = versions[session_id] = versions[session_id] + 1
            event = Event(position, session_id, version, event_id, kind, occurred_at, recorded_at or recorded_now, data)
            written.append(event)
            rows.append((*event, salt, commitment, leaf_hash(log_id, event, commitment)))
            if record is not None:
                records.append((position, record))
        _insert_rows(connection, f"events ({EVENT_COLUMNS}, salt, commitment, leaf)", rows)
        _insert_rows(connection, "sources (position, record)", records)
        return written

    def expect(self, versions: Mapping[str, int]) -> None:
        for session_id, expected in versions.items():
            if (actual := self.version(session_id)) != expected:
                raise VersionConflict(session_id, expected, actual)

    def fetch(self, sql: str, parameters: Sequence[Any] | Mapping[str, Any] = ()) -> list[Any]:
        """All the rows of a query."""
        with self._shared as connection:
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
        return self._writing_thread == threading.get_ident()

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

    def read(self, after: int = 0, session_id: str | None = None) -> Iterator[Event]:
        """The events after a position, in order, up to the end of the log as it is when reading starts."""
        return map(Event._make, self._pages(_SELECT_EVENTS, after, session_id))

    def read_stored(self, after: int = 0, session_id: str | None = None) -> Iterator[StoredEvent]:
        """Like `read`, with each event's hashes and source record."""
        return map(StoredEvent.of_row, self._pages(SELECT_STORED, after, session_id))

    def _pages(self, select: str, after: int, session_id: str | None) -> Iterator[Any]:
        if session_id is None:
            key, scope, cursor, end = "position", "", after, self.position
        else:
            key, scope = "version", "session_id = :session_id AND"
            cursor, end = self._version_at(session_id, after), self.version(session_id)
        sql = f"{select} WHERE {scope} {key} > :cursor AND {key} <= :end ORDER BY {key} LIMIT {PAGE_EVENTS_MAX}"
        while page := self._page(sql, {"session_id": session_id, "cursor": cursor, "end": end}):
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


def _insert_rows(connection: sqlite3.Connection, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    for start in range(0, len(rows), _ROWS_PER_INSERT):
        some = rows[start : start + _ROWS_PER_INSERT]
        values = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        connection.execute(f"INSERT INTO {table} VALUES {values}", [*chain.from_iterable(some)])
