"""Finding the files to import, and the order to take them in."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO, NamedTuple

from eventlog.errors import BadInput
from eventlog.formats.base import Format
from eventlog.formats.detect import detect, records
from eventlog.formats.registry import AGENTS, FORMATS
from eventlog.store.records import zstd
from eventlog.store.seen import SeenFile
from eventlog.store.store import Store

_BUFFER_BYTES = 2**17
_DAY_S = 24 * 3600
DATABASE_FORMATS = [each for each in FORMATS if each.known_tables]
_CREDENTIALS = {".env", *(name for agent in AGENTS for name in agent.credentials)}


class SourceFile(NamedTuple):
    path: Path  # Absolute.
    root: Path  # The log keeps the path from here.
    is_named: bool = False  # Asked for by name, rather than found in a folder.

    @property
    def plain_path(self) -> Path:
        """A compressed file is the same source as the file that it unpacks to."""
        return self.path.with_suffix("") if self.path.suffix == ".zst" else self.path

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with self.path.open("rb", _BUFFER_BYTES) as stream:
            if self.path == self.plain_path:
                yield stream
                return
            with TemporaryFile() as unpacked:
                try:
                    shutil.copyfileobj(zstd.ZstdFile(stream), unpacked)
                except (zstd.ZstdError, EOFError) as error:
                    raise BadInput(f"it can't be unpacked: {error}") from None
                yield unpacked


def database_format(path: Path) -> type[Format] | None:
    """The format of an agent's database, which is read row by row rather than as a file."""
    return next((each for each in DATABASE_FORMATS if each.claims(path)), None)


def files_of(path: Path, store: Store, on_error: Callable[[OSError], None]) -> Iterator[SourceFile]:
    """The files in a folder; or a file, with those that belong with it."""
    if path.is_dir():
        yield from files_under(path, path, on_error)
        return
    root, companions = (path.parent, []) if reason_not_to_open(path, store) else root_and_companions(path)
    yield SourceFile(path, root, is_named=True)
    for companion in companions:
        yield from files_under(companion, root, on_error) if companion.is_dir() else [SourceFile(companion, root)]


def root_and_companions(path: Path) -> tuple[Path, list[Path]]:
    """For a file that is named alone: the folder to keep its path from, and what belongs with it."""
    file = SourceFile(path, path.parent)
    if not database_format(path):
        # Importing the file will report any trouble with it.
        with suppress(OSError, BadInput), file.open() as stream:
            if found := detect(file.plain_path, stream):
                session_id = found.own_session_id(file.plain_path, records(stream, found.layout)) or path.stem
                return found.home(file.plain_path), list(found(session_id, file.plain_path).companions())
    return path.parent, []


def files_under(folder: Path, root: Path, on_error: Callable[[OSError], None]) -> Iterator[SourceFile]:
    for parent, folders, names in os.walk(folder, onerror=on_error):
        folders[:] = sorted(name for name in folders if name != ".git")
        for name in sorted(names, key=import_order):
            yield SourceFile(Path(parent, name), root)


def is_rotated(name: str) -> bool:
    """claw-code's rotated files are older snapshots of a session."""
    return ".rot-" in name


def import_order(name: str) -> tuple[bool, str]:
    return not is_rotated(name), f"{name}/"  # So a session's folder, X, comes after its transcript, X.jsonl.


def reason_not_to_open(path: Path, store: Store) -> str | None:
    if path.name in _CREDENTIALS:
        return "it holds credentials"
    if store.owns(path):
        return "it is the log itself"  # Closing it again would drop SQLite's locks.
    return None if path.is_file() else "it is not a regular file; to import a pipe, use -"


class ChangedFile(NamedTuple):
    """A file that may have something new."""

    file: SourceFile
    seen: SeenFile  # As it looks now, with the source event that it matched before.
    size: int
    written_at: float


def newest_first(files: Sequence[ChangedFile]) -> list[ChangedFile]:
    """By day, so that today's reports are whole first. What lies in a transcript's own folder stays after it."""
    groups: dict[Path, list[ChangedFile]] = {}
    for changed in files:
        path = changed.file.path
        own = path.with_name(path.name.partition(".")[0] or path.name)  # Its rotated files have that name too.
        groups.setdefault(next((folder for folder in path.parents if folder in groups), own), []).append(changed)
    by_day = sorted(groups.values(), key=lambda group: -(max(changed.written_at for changed in group) // _DAY_S))
    return [changed for group in by_day for changed in group]
