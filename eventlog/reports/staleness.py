"""Whether a log is behind the agents' folders. Every report asks, so this must cost next to nothing.

Loading the formats would take too long, so an import leaves a note beside the log of where it looked.
"""

import json
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, Self

from eventlog.store.locking import is_watched
from eventlog.store.seen import SeenFile
from eventlog.store.store import Store
from eventlog.system import private_file

REMEDY = "`eventlog import` catches up, and `eventlog setup` keeps it so"
NEVER = 0.0  # When a folder was last read, until its first import has ended.
_UNFINISHED = f"The first import has not finished: {REMEDY}."
_DAY_S = 24 * 3600
_WATCHER_LAG_S_MAX = 10

Patterns = list[list[str]]  # Each is the names on the way to a file.


class ImportNote(NamedTuple):
    # The agents' folders that the log follows, each with when it was last read and with its files' patterns.
    folders: Mapping[str, tuple[float, Sequence[str]]] = MappingProxyType({})
    reached: float | None = None  # While a large import is unfinished: the time of the newest file that it has left.

    @classmethod
    def of(cls, store: Store) -> Self:
        """A damaged note counts as none, and the next import writes a new one."""
        with suppress(OSError, AttributeError, OverflowError, RecursionError, TypeError, ValueError):
            folders, reached = cls(**json.loads(Path(f"{store.path}-imported").read_bytes()))
            checked = {name: (_time(read_at), [*map(str, patterns)]) for name, (read_at, patterns) in folders.items()}
            return cls(checked, None if reached is None else _time(reached))
        return cls()

    @classmethod
    def reach(cls, store: Store, reached: float | None) -> None:
        if (note := cls.of(store)).reached != reached:
            note._replace(reached=reached).save(store)

    def save(self, store: Store) -> None:
        """A reader that meets it half written only goes without it, once."""
        path = Path(f"{store.path}-imported")
        private_file(path).close()
        path.write_text(json.dumps({"folders": dict(self.folders), "reached": self.reached}))


def staleness(store: Store, seconds: float) -> str | None:
    """One line if the log is behind. It looks for no longer than `seconds`, at the folders that changed last first."""
    note, deadline = ImportNote.of(store), time.perf_counter() + seconds
    if note.reached is not None:
        return (
            f"The import has got back to {_minute(note.reached)} so far; earlier figures are incomplete until it ends."
        )
    until = time.time() - _WATCHER_LAG_S_MAX if note.folders and is_watched(store.path) else math.inf
    for folder, (read_at, patterns) in note.folders.items():
        for path, status in _newest_first(folder, [pattern.split("/") for pattern in patterns]):
            if path and _is_news(store, Path(path), status, read_at, until):
                news = f"The agents have written since the import of {_minute(read_at)}: {REMEDY}."
                return _UNFINISHED if read_at == NEVER else news
            if time.perf_counter() > deadline:
                is_old = time.time() - read_at > _DAY_S and until == math.inf
                age = f"The last import was at {_minute(read_at)}: {REMEDY}."
                return _UNFINISHED if read_at == NEVER else age if is_old else None
    return None


def patterns_after(name: str, patterns: Patterns) -> Patterns:
    """What is left of the patterns that begin with this name."""
    return [pattern[1:] for pattern in patterns if pattern and fnmatchcase(name, pattern[0])]


def _newest_first(folder: str, patterns: Patterns) -> Iterator[tuple[str | None, os.stat_result]]:
    """The matching files. Other entries come without their path, so that the caller can stop at any time."""
    folders = []
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        for entry in entries:
            # A database's new rows go to its WAL file.
            if rest := patterns_after(entry.name.removesuffix("-wal"), patterns):
                status, is_folder = entry.stat(), entry.is_dir()
                folders += [(status.st_mtime, entry.path, rest)] if is_folder else []
                yield entry.path if [] in rest and not is_folder else None, status
    for _, path, rest in sorted(folders, reverse=True):
        yield from _newest_first(path, rest)


def _is_news(store: Store, path: Path, status: os.stat_result, read_at: float, until: float) -> bool:
    """A hook, or an import of this file alone, may have read it since."""
    # A file that was copied in keeps its old time of writing. Merely opening a WAL can change its other time.
    changed_at = status.st_mtime if path.name.endswith("-wal") else max(status.st_mtime, status.st_ctime)
    if not (read_at <= changed_at < until and status.st_size):
        return False
    seen = SeenFile.of(path, path.stat())  # On Windows a listing leaves out part of the status.
    previous = seen.previous(store)
    if previous and not previous.signature:  # It was read within moments of being written.
        return changed_at > _last_written(store)
    return not previous or previous.signature != seen.signature


def _last_written(store: Store) -> float:
    files = (path.stat() for path in (store.path, Path(f"{store.path}-wal")) if path.exists())
    return max(status.st_mtime for status in files if status.st_size)


def _time(seconds: float) -> float:
    """Raises for a value that is no time."""
    _minute(float(seconds))
    return float(seconds)


def _minute(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
