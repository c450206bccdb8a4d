"""The private file beside a log, by which the log knows again what was erased from it.

The log itself must never confirm a guess at erased content, so no backup, export or merge carries this file.
It holds a random key, hashes under that key, and three characters of each remembered text, to search for.
"""

import hashlib
import json
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from eventlog.errors import StorageError
from eventlog.model.masking import INVISIBLE
from eventlog.store.locking import WAIT_S
from eventlog.system import private_file

SUFFIX = "-private"

_ANCHOR_LENGTH = 3
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_ESCAPE_LEVELS_MAX = 7
_SCHEMA = """
PRAGMA secure_delete = ON;
PRAGMA fullfsync = ON;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS key (value BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS texts (digest INTEGER PRIMARY KEY, length INTEGER, anchor BLOB, anchor_offset INTEGER);
CREATE TABLE IF NOT EXISTS originals (commitment INTEGER PRIMARY KEY, said INTEGER, record INTEGER);
CREATE TABLE IF NOT EXISTS traces (digest INTEGER PRIMARY KEY, is_pruned INTEGER, until TEXT);
"""


class Original(NamedTuple):
    """The digests of an event as it was before it was first erased."""

    said: int
    record: int


class Trace(NamedTuple):
    """A text of an event that was erased whole."""

    is_pruned: bool
    until: str | None  # For a recorded event: its transcript may have it up to this time.


class PrivateFile:
    """The file as it is when this is made. A log with no such file remembers nothing."""

    def __init__(self, log_path: Path, db: sqlite3.Connection | None = None) -> None:
        self.path, self._db = Path(f"{log_path}{SUFFIX}"), db
        self._opened = self._identity()
        if self._opened and db is None:
            with self._explained():
                self._db = sqlite3.connect(self.path, timeout=WAIT_S, isolation_level=None, check_same_thread=False)
        self._version = self._fetch("PRAGMA data_version")
        self.exists = bool(self._fetch("SELECT 1 FROM sqlite_master"))  # Its first transaction may have been cut short.
        with self._explained(AttributeError, LookupError, TypeError, ValueError):  # SQLite can't tell a damaged value.
            self._key = self._fetch("SELECT value FROM key")[0][0] if self.exists else b""
            self.digest("")
            self.texts = [
                (digest, int(length), anchor.decode(errors="surrogatepass"), int(offset))
                for digest, length, anchor, offset in (self._fetch("SELECT * FROM texts") if self.exists else [])
            ]

    @property
    def is_current(self) -> bool:
        is_same_file = self._identity() == self._opened
        return is_same_file and (self._db is None or self._fetch("PRAGMA data_version") == self._version)

    @property
    def is_unused_by_redact(self) -> bool:
        """A prune makes a new file too, and that one has none of the texts that were redacted before."""
        return not self.path.exists() or self._fetch("PRAGMA user_version") == [(0,)]

    def _identity(self) -> tuple[int, int] | None:
        """A forked child needs a connection of its own. Another user, who may only read the log, needs none."""
        return (os.getpid(), self.path.stat().st_ino) if os.access(self.path, os.R_OK) else None

    def digest(self, *values: str | bytes) -> int:
        raw = b"\0".join(each if isinstance(each, bytes) else each.encode(errors="surrogatepass") for each in values)
        return int.from_bytes(hashlib.blake2b(raw, digest_size=8, key=self._key).digest(), signed=True)

    def record_digest(self, record: bytes) -> int:
        """The same however the record's JSON is laid out."""
        with suppress(ValueError, RecursionError):
            return self.digest(json.dumps(json.loads(record), sort_keys=True))
        return self.digest(record.strip())

    def original(self, commitment: bytes) -> Original | None:
        rows = self.exists and self._fetch(
            "SELECT said, record FROM originals WHERE commitment = ?", _number(commitment)
        )
        return Original(*rows[0]) if rows else None

    def trace(self, scope: str, text: str | bytes) -> Trace | None:
        rows = self.exists and self._fetch(
            "SELECT is_pruned, until FROM traces WHERE digest = ?", self.digest(scope, text)
        )
        return Trace(*rows[0]) if rows else None

    def texts_in(self, text: str) -> Iterator[str]:
        """The remembered texts that occur in a text, however often JSON has escaped them."""
        for _ in range(_ESCAPE_LEVELS_MAX if self.texts else 0):
            plain = _plain(text)
            for digest, length, anchor, offset in self.texts:
                for found in re.finditer(f"(?={re.escape(anchor)})", plain):
                    if (
                        self.digest(candidate := plain[found.start() - offset : found.start() - offset + length])
                        == digest
                    ):
                        yield candidate
                        break
            if text == (text := _ESCAPES.sub(lambda escapes: _unescaped(escapes[0]), text)):
                return

    @contextmanager
    def changing(self) -> Iterator["Changes"]:
        """The caller holds the log's writer lock. It commits before the log does, since too much here does no harm."""
        private_file(self.path).close()
        with self._explained(), closing(sqlite3.connect(self.path, timeout=WAIT_S, isolation_level=None)) as db:
            db.executescript(_SCHEMA)
            db.execute("INSERT INTO key SELECT ? WHERE NOT EXISTS (SELECT 1 FROM key)", (os.urandom(32),))
            yield Changes(PrivateFile(Path(str(self.path).removesuffix(SUFFIX)), db), db)
            db.commit()

    def _fetch(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        with self._explained():
            return self._db.execute(sql, values).fetchall() if self._db else []

    @contextmanager
    def _explained(self, *kinds: type[Exception]) -> Iterator[None]:
        kinds += (sqlite3.Error,)
        try:
            yield
        except kinds as error:
            raise StorageError(
                f"{self.path}: {error}; if it is damaged, delete it, and redact each text again"
            ) from None


class Changes(NamedTuple):
    file: PrivateFile
    db: sqlite3.Connection

    def note_redaction(self) -> None:
        self.db.execute("PRAGMA user_version = 1")

    def add_text(self, text: str) -> None:
        text = _plain(text)
        # Digits and capitals are rare in most text, so there are few places to try.
        starts = range(max(1, len(text) - _ANCHOR_LENGTH + 1))
        offset = min(starts, key=lambda at: sum(c.islower() or c.isspace() for c in text[at : at + _ANCHOR_LENGTH]))
        anchor = text[offset : offset + _ANCHOR_LENGTH].encode(errors="surrogatepass")
        row = (self.file.digest(text), len(text), anchor, offset)
        self.db.execute("INSERT OR IGNORE INTO texts VALUES (?, ?, ?, ?)", row)

    def remove_text(self, text: str) -> bool:
        return self.db.execute("DELETE FROM texts WHERE digest = ?", (self.file.digest(_plain(text)),)).rowcount > 0

    def add_original(self, commitment: bytes, said: str, record: bytes | None) -> None:
        row = (_number(commitment), self.file.digest(said), self.file.record_digest(record or b""))
        self.db.execute("INSERT OR IGNORE INTO originals VALUES (?, ?, ?)", row)

    def add_traces(self, scope: str, texts: Iterable[str | bytes], trace: Trace) -> None:
        rows = [(self.file.digest(scope, text), *trace) for text in texts]
        self.db.executemany("INSERT OR REPLACE INTO traces VALUES (?, ?, ?)", rows)


def _number(commitment: bytes) -> int:
    return int.from_bytes(commitment[:8], signed=True)


def _plain(text: str) -> str:
    return (text if text.isascii() and "\x1b" not in text else INVISIBLE.sub("", text)).replace("\r\n", "\n")


@lru_cache(4096)
def _unescaped(escapes: str) -> str:
    return str(json.loads(f'"{escapes}"'))
