"""The files that were imported, as they looked then."""

import hashlib
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from eventlog.store.store import Store
from eventlog.system import IS_WINDOWS

# A file written this recently could change again without its times changing.
_SETTLED_AFTER_NS = 2 * 10**9
_NUMBER = r" \d{1,15}"


def path_hash(path: Path) -> bytes:
    return hashlib.sha256(os.fsencode(path)).digest()[:16]


class Bookmark(NamedTuple):
    """How far a file was read. It lets the next import skip to what is new."""

    records: int
    lines: int
    offset: int
    digest: str  # Of the bytes up to there.
    landmarks: Sequence[int] = ()  # The numbers of the records that later ones may depend on.


class SeenFile(NamedTuple):
    """How a file looked when it was imported. It only saves reading the file again, and can be dropped."""

    path_hash: bytes
    signature: str
    source_event_id: str | None = None
    read_to: tuple[str, Bookmark] | None = None  # Its session and a bookmark, to save with it.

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
            session_id, bookmark = self.read_to
            text = " ".join(map(str, ("read to", store.version(session_id), *bookmark[:4], *bookmark.landmarks)))
            SeenFile(self._bookmark_key, text, self.source_event_id).save(store)

    def bookmark(self, store: Store, version: int) -> Bookmark | None:
        row = self._replace(path_hash=self._bookmark_key).previous(store)
        found = row and re.fullmatch(rf"read to {version}({_NUMBER * 3}) (\w+)((?:{_NUMBER})*)", row.signature)
        if not (row and found and row.source_event_id == self.source_event_id):
            return None
        records, lines, offset = map(int, found[1].split())
        return Bookmark(records, lines, offset, found[2], list(map(int, found[3].split())))

    @property
    def _bookmark_key(self) -> bytes:
        return hashlib.sha256(self.path_hash).digest()[:16]
