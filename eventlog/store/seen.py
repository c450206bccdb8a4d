"""The files that were imported, as they looked then."""

import hashlib
import os
import re
import time
from pathlib import Path
from typing import NamedTuple

from eventlog.store.store import Store
from eventlog.system import IS_WINDOWS

# A file written this recently could change again without its times changing.
_SETTLED_AFTER_NS = 2 * 10**9


def path_hash(path: Path) -> bytes:
    return hashlib.sha256(os.fsencode(path)).digest()[:16]


class SeenFile(NamedTuple):
    """How a file looked when it was imported. It only saves reading the file again, and can be dropped."""

    path_hash: bytes
    signature: str
    source_event_id: str | None = None
    read_to: tuple[str, tuple[int, int, int, str]] | None = None  # Its session and a bookmark, to save with it.

    @classmethod
    def of(cls, path: Path, status: os.stat_result) -> "SeenFile":
        changed_ns = status.st_mtime_ns if IS_WINDOWS else status.st_ctime_ns  # There, ctime is when it was made.
        is_settled = time.time_ns() - changed_ns > _SETTLED_AFTER_NS
        signature = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        return cls(path_hash(path), signature if is_settled else "")

    def previous(self, store: Store) -> "SeenFile | None":
        rows = store.fetch("SELECT * FROM seen_files WHERE path_hash = ?", (self.path_hash,))
        return SeenFile(*rows[0]) if rows else None

    def save(self, store: Store) -> None:
        store.fetch("INSERT OR REPLACE INTO seen_files VALUES (?, ?, ?)", self[:3])
        if self.read_to:  # A bookmark has a row of its own. It is good while the session stays at this version.
            text = " ".join(map(str, ("read", store.version(self.read_to[0]), *self.read_to[1])))
            SeenFile(self._bookmark_key, text, self.source_event_id).save(store)

    def bookmark(self, store: Store, version: int) -> tuple[int, int, int, str] | None:
        row = self._replace(path_hash=self._bookmark_key).previous(store)
        is_current = row and row.source_event_id == self.source_event_id
        found = row and re.fullmatch(rf"read {version} (\d{{1,15}}) (\d{{1,15}}) (\d{{1,15}}) (\w+)", row.signature)
        return (int(found[1]), int(found[2]), int(found[3]), found[4]) if found and is_current else None

    @property
    def _bookmark_key(self) -> bytes:
        return hashlib.sha256(self.path_hash).digest()[:16]
