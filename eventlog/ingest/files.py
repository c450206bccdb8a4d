"""Finding the files to import, and remembering which of them have nothing new."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from eventlog.store.store import Store

# A file written this recently could change again without its times changing.
_SETTLED_AFTER_NS = 2 * 10**9
_LOG_SUFFIXES = ("", "-wal", "-shm", "-lock")


class SourceFile(NamedTuple):
    path: Path  # Absolute.
    root: Path  # The log keeps the path from here.
    is_named: bool = False  # Asked for by name, rather than found in a folder.

    @property
    def relative_path(self) -> str:
        return self.path.relative_to(self.root).as_posix()


def files_under(folder: Path, root: Path, on_error: Callable[[OSError], None]) -> Iterator[SourceFile]:
    for parent, folders, names in os.walk(folder, onerror=on_error):
        folders[:] = sorted(name for name in folders if name != ".git")
        # claw-code's rotated files are older snapshots of a session, so they go before its live file.
        for name in sorted(names, key=lambda name: (".rot-" not in name, name)):
            yield SourceFile(Path(parent, name), root)


def own_files(store: Store) -> set[str]:
    """The log's own files. Opening and closing one of them would drop SQLite's locks."""
    return {f"{store.path}{suffix}" for suffix in _LOG_SUFFIXES}


class Sighting(NamedTuple):
    """How a file looked when it was imported. It only saves reading the file again, and can be dropped."""

    path_hash: bytes
    signature: str
    source_event_id: str | None = None

    @classmethod
    def of(cls, path: Path, status: os.stat_result) -> "Sighting":
        is_settled = time.time_ns() - status.st_ctime_ns > _SETTLED_AFTER_NS
        signature = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        return cls(hashlib.sha256(os.fsencode(path)).digest()[:16], signature if is_settled else "")

    def previous(self, store: Store) -> "Sighting | None":
        rows = store.fetch("SELECT * FROM seen_files WHERE path_hash = ?", (self.path_hash,))
        return Sighting(*rows[0]) if rows else None

    def save(self, store: Store) -> None:
        store.fetch("INSERT OR REPLACE INTO seen_files VALUES (?, ?, ?)", self)
