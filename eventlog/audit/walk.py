"""One pass over the events, which trusts nothing in them and recomputes every hash."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from eventlog.audit.findings import PastRedaction, Problems
from eventlog.errors import BadInput, StorageError
from eventlog.model.event import Event
from eventlog.model.jsontext import from_data
from eventlog.model.payloads import REDACTIONS_STREAM
from eventlog.store.connection import connect_read_only, explained
from eventlog.store.hashing import commit, leaf_hash
from eventlog.store.rows import StoredEvent
from eventlog.store.store import SELECT_STORED
from eventlog.system import sync

_COLUMNS = (*Event._fields, "salt", "commitment", "leaf", "record")
STORED_TYPES = (int, str, int, str, str, str | None, str, str, bytes, bytes, bytes, bytes | None)


@contextmanager
def snapshot(path: Path) -> Iterator[sqlite3.Connection]:
    """The log at one moment, on a connection of its own, so that a long audit delays no writer."""
    try:
        with closing(connect_read_only(path)) as db:
            db.text_factory = lenient_text
            db.execute("BEGIN")
            yield db
    except sqlite3.Error as error:
        raise StorageError(f"{path}: {explained(error)}") from error


def stored_at(db: sqlite3.Connection, position: int) -> StoredEvent:
    row = db.execute(f"{SELECT_STORED} WHERE position = ?", (position,)).fetchone()
    if row is None:
        raise BadInput(f"there is no event at position {position}")
    return StoredEvent.of_row(row)


def lenient_text(raw: bytes) -> str:
    """Damaged text is read all the same, so that we can say where it is."""
    return raw.decode(errors="surrogateescape")


def sync_commits(path: Path) -> None:
    """Put every commit on disk: after a power cut, a lost tail under a checkpoint would look like tampering."""
    # SQLite holds no lock on the WAL itself, so closing it drops none.
    with suppress(FileNotFoundError):
        sync(Path(f"{path}-wal"))


class Redactions:
    """The log's redactions, and the commitment that the latest gives each masked event."""

    def __init__(self, db: sqlite3.Connection, problems: Problems) -> None:
        self.past: list[PastRedaction] = []
        self.commitments: dict[str, bytes] = {}
        self.positions: dict[str, int] = {}  # Of each masked event's latest redaction.
        sql = "SELECT position, recorded_at, data FROM events WHERE session_id = ? AND type = 'redaction'"
        for position, recorded_at, data in db.execute(f"{sql} ORDER BY +position", (REDACTIONS_STREAM,)):
            try:
                masked = self._apply(db, position, data)
                self.past.append(PastRedaction(position, recorded_at, from_data(data).get("reason"), masked))
            except (ValueError, TypeError, KeyError, RecursionError):
                problems.add("the redaction event is malformed", position, REDACTIONS_STREAM)

    def _apply(self, db: sqlite3.Connection, position: int, data: str) -> tuple[int, ...]:
        masked = []
        sql = "SELECT position FROM events WHERE event_id = ? AND position < ? AND type != 'redaction'"
        for event_id, commitment in targets_of(data).items():
            if row := db.execute(sql, (event_id, position)).fetchone():
                self.commitments[event_id], self.positions[event_id] = commitment, position
                masked.append(row[0])
        return tuple(masked)

    def vouch_for(self, stored: StoredEvent, record: bytes | None) -> bool:
        """Whether an event's content is what it, or else its latest redaction, commits to."""
        expected = self.commitments.get(stored.event.event_id, stored.commitment)
        return commit(stored.salt, stored.event.data, record) == expected


def targets_of(data: str) -> dict[str, bytes]:
    return {str(target["event_id"]): bytes.fromhex(target["commitment"]) for target in from_data(data)["targets"]}


class Walk:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.problems = Problems()
        log_ids = [row[0] for row in db.execute("SELECT log_id FROM log LIMIT 2")]
        if [type(log_id) for log_id in log_ids] != [str]:
            self.problems.add("the log table does not have exactly one id")
        self.log_id = ascii(log_ids[0])[1:-1] if log_ids else ""
        self.redactions = Redactions(db, self.problems)
        self._position = self._start = 0
        self._versions: dict[str, int] = {}

    def leaves(self, after: int = 0) -> Iterator[bytes]:
        """Each event's leaf after a position. They can be trusted only if there are no `problems` at the end."""
        self._position = self._start = after
        try:
            yield from self._leaves(after)
        except sqlite3.DatabaseError as error:
            self.problems.add(f"the events can't be read from here on: {explained(error)}", self._position + 1)

    def leaf_at(self, position: int) -> bytes:
        """One event's leaf, with the same checks of its hashes."""
        return self._leaf_of(self._db.execute(f"{SELECT_STORED} WHERE position = ?", (position,)).fetchone())

    def _leaves(self, after: int) -> Iterator[bytes]:
        for row in self._db.execute(f"{SELECT_STORED} {f'WHERE position > {after:d}' * bool(after)} ORDER BY position"):
            self._check_position(row[0])
            if all(map(isinstance, row, STORED_TYPES)):
                self._check_stream(Event._make(row[: len(Event._fields)]))
            yield self._leaf_of(row)
        sql = (
            "SELECT position FROM sources WHERE position < 1 UNION ALL SELECT position FROM sources WHERE position > ?"
        )
        for (position,) in self._db.execute(sql, (self._position,)):
            self.problems.add("a source record is there, but its event is missing", position)

    def _leaf_of(self, row: tuple[Any, ...]) -> bytes:
        if all(map(isinstance, row, STORED_TYPES)):
            return self._checked_leaf(StoredEvent.of_row(row))
        wrong = [name for name, *pair in zip(_COLUMNS, row, STORED_TYPES, strict=True) if not isinstance(*pair)]
        self.problems.add(f"its {wrong[0]} has the wrong type", row[0], row[1])
        return b""

    def _check_position(self, position: int) -> None:
        missing = position - self._position - 1
        if missing > 0:
            text = "the event is missing" if missing == 1 else f"the events from here to {position - 1} are missing"
            self.problems.add(text, self._position + 1)
        elif missing < 0:
            self.problems.add("its position is before the start of the log", position)
        self._position = max(position, 0)

    def _check_stream(self, event: Event) -> None:
        expected = (self._versions.get(event.session_id) or self._version_at_start(event.session_id)) + 1
        self._versions[event.session_id] = event.version
        if event.version != expected:
            self._add(f"its version is {event.version}, where {expected} should follow", event)
        if (event.type == "redaction") != (event.session_id == REDACTIONS_STREAM):
            self._add(f"redaction events, and no others, belong in the stream {REDACTIONS_STREAM}", event)

    def _version_at_start(self, session_id: str) -> int:
        sql = "SELECT version FROM events WHERE session_id = ? AND +position <= ? ORDER BY version DESC LIMIT 1"
        row = self._db.execute(sql, (session_id, self._start)).fetchone() if self._start else None
        return row[0] if row and isinstance(row[0], int) else 0

    def _checked_leaf(self, stored: StoredEvent) -> bytes:
        event, leaf = stored.event, b""
        try:
            leaf = leaf_hash(self.log_id, event, stored.commitment)
            if leaf != stored.leaf:
                self._add("its position, session, id, type, times or commitment no longer match its hash", event)
            if not self.redactions.vouch_for(stored, stored.record):
                redaction = self.redactions.positions.get(event.event_id)
                source = f"the redaction at {redaction} left" if redaction else "was recorded, and no redaction says so"
                self._add(f"its content is not what {source}", event)
        except UnicodeEncodeError:
            self._add("it has text that is not UTF-8", event)
        except StorageError:
            self._add("its source record can't be unpacked: the record or the event's data was changed", event)
        return leaf

    def _add(self, text: str, event: Event) -> None:
        self.problems.add(text, event.position, event.session_id)
