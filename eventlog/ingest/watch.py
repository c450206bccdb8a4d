"""Importing transcripts as they are written."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from string import digits

import watchfiles
from watchfiles._rust_notify import WatchfilesRustInternalError

from eventlog.ingest.discovery import TranscriptFolder, note_folders, usual_folders
from eventlog.ingest.files import import_order
from eventlog.ingest.importer import Importer
from eventlog.ingest.summary import STILL_BEING_WRITTEN, ImportSummary, Notice
from eventlog.log import EventLog
from eventlog.store.locking import watching

# The longest that a change waits for others, and how often missing folders are looked for.
TICK_MS = 300
# The system drops notifications when too many queue up, and a network drive sends none.
SWEEP_EVERY_S = 300
NOTICES_REMEMBERED_MAX = 10_000

# A folder, and the file or folder in it that may have something new.
Change = tuple[TranscriptFolder, Path]


def watch(
    log: EventLog,
    folders: Sequence[TranscriptFolder],
    on_notice: Callable[[Notice], None],
    *,
    workers: int = 0,
    stop: threading.Event | None = None,
) -> Iterator[ImportSummary]:
    """Import what the folders hold and then what they gain, until `stop` is set. Yields what each round did."""
    importer = Importer(log, _once_each(on_notice), workers=workers)
    has_added = False
    usual = [found for found in usual_folders() if any(folder.path == found.path for folder in folders)]
    with watching(log.path):
        note_folders(log.store, usual)
        for changes in _changes(folders, stop or threading.Event()):
            if changes:
                began = time.time() - 2 * TICK_MS / 1000  # A change is reported a little after it is made.
                importer.import_files(
                    file for folder, at in changes for file in folder.files(importer.tally.unreadable, at)
                )
                note_folders(log.store, usual, began)
                summary, importer.tally.summary = importer.tally.summary, ImportSummary()
                has_added |= summary.events > 0
                yield summary
            elif has_added:  # Deferred projections wait for a quiet moment, so that new lines don't wait for them.
                log.catch_up()
                has_added = False


def _once_each(on_notice: Callable[[Notice], None]) -> Callable[[Notice], None]:
    said: set[Notice] = set()

    def say(notice: Notice) -> None:
        # Some agents rewrite a file for each message, and then only the number of its generation differs.
        gist = notice._replace(text=notice.text.rstrip(digits))
        if notice.text != STILL_BEING_WRITTEN and gist not in said:
            if len(said) >= NOTICES_REMEMBERED_MAX:
                said.clear()
            said.add(gist)
            on_notice(notice)

    return say


def _changes(folders: Sequence[TranscriptFolder], stop: threading.Event) -> Iterator[list[Change]]:
    """What changed in each tick. Whenever changes may have been missed, that is every folder, whole."""
    while not stop.is_set():
        try:
            yield from _while_folders_stay(folders, stop)
        except (FileNotFoundError, WatchfilesRustInternalError):
            # A folder went just as it was to be watched, or a name was not UTF-8.
            yield [(folder, folder.path) for folder in folders]
            stop.wait(TICK_MS / 1000)


def _while_folders_stay(folders: Sequence[TranscriptFolder], stop: threading.Event) -> Iterator[list[Change]]:
    """Ends when a folder is made, removed or replaced, since a watch holds on to the folder that was there."""
    inodes = _inodes(folders)
    real_paths = {folder: folder.path.resolve() for folder in inodes}  # Some systems report changes by these.
    next_sweep = 0.0
    wals: dict[str, tuple[int, int]] = {}
    for tick in watchfiles.watch(
        *real_paths.values(),
        watch_filter=None,
        debounce=TICK_MS,
        rust_timeout=TICK_MS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
        stop_event=stop,
    ):
        is_removed = any((watchfiles.Change.deleted, str(real)) in tick for real in real_paths.values())
        if is_removed or _inodes(folders) != inodes:  # A new folder may well get the old one's inode.
            return
        # The first sweep comes after the first tick: only then is it sure that later changes will be reported.
        if time.monotonic() >= next_sweep:
            yield [(folder, folder.path) for folder in folders]
            next_sweep = time.monotonic() + SWEEP_EVERY_S
            continue
        # A database's new rows go to its WAL file.
        paths = sorted(
            {Path(path.removesuffix("-wal")) for _, path in tick if _is_news(path, wals)},
            key=lambda path: (path.parent, import_order(path.name)),
        )
        yield [
            (folder, folder.path / path.relative_to(real))
            for path in paths
            for folder, real in real_paths.items()
            if path.is_relative_to(real)
        ]


def _is_news(path: str, wals: dict[str, tuple[int, int]]) -> bool:
    """As root, SQLite sets the owner of a WAL file whenever it opens it. Our own reading must not wake us for ever."""
    if not path.endswith("-wal"):
        return True
    before = wals.pop(path, None)
    with suppress(OSError):
        status = Path(path).stat()
        wals[path] = status.st_size, status.st_mtime_ns
    return before is None or before != wals.get(path)


def _inodes(folders: Sequence[TranscriptFolder]) -> dict[TranscriptFolder, int]:
    """Those of the folders that exist."""
    inodes = {}
    for folder in folders:
        with suppress(OSError):
            inodes[folder] = folder.path.stat().st_ino
    return inodes
