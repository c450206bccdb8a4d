"""Importing files, folders and streams: each only as far as the log lacks it."""

import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

from eventlog.errors import BadInput, VersionConflict
from eventlog.formats.detect import companions
from eventlog.ingest.exported import Export, is_export
from eventlog.ingest.files import Sighting, SourceFile, files_under, own_files
from eventlog.ingest.forks import inheritances
from eventlog.ingest.summary import NOTICES_PER_FILE_MAX, ImportSummary, Notice, Notify
from eventlog.ingest.transcript import Transcript
from eventlog.log import EventLog
from eventlog.store.rows import SealedEvent

BATCH_EVENTS_MAX = 2000
BATCH_BYTES_MAX = 8 * 2**20
# Each retry follows a write by someone else to the same session.
TRIES_MAX = 100

Input = str | os.PathLike[str] | BinaryIO


def import_transcripts(
    log: EventLog,
    *inputs: Input,
    session: str | None = None,
    on_notice: Callable[[Notice], None] | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> ImportSummary:
    """Import files, folders and binary streams, telling each one's format by its content.

    `session` names the session of a stream. `on_progress` is given the bytes done and the bytes in all.
    Bad input raises nothing: it is counted in the summary, and explained in its notices.
    """
    importer = Importer(log, on_notice, on_progress)
    importer.import_paths([Path(each) for each in inputs if isinstance(each, str | os.PathLike)])
    for each in inputs:
        if not isinstance(each, str | os.PathLike):
            importer.import_stream(each, session)
    log.catch_up()
    return importer.summary


class Importer:
    def __init__(
        self,
        log: EventLog,
        on_notice: Callable[[Notice], None] | None = None,
        on_progress: Callable[[int, int], None] | None = None,
    ) -> None:
        self.summary = ImportSummary()
        self._log, self._on_notice, self._on_progress = log, on_notice, on_progress
        self._bytes_done = self._bytes_total = 0

    def import_paths(self, paths: Iterable[Path]) -> None:
        files = {file.path: file for path in paths for file in self._files_of(Path(os.path.abspath(path)))}  # noqa: PTH100
        changed = [found for file in files.values() if (found := self._if_changed(file))]
        self._bytes_total += sum(size for _, _, size in changed)
        for file, sighting, size in changed:
            try:
                with file.path.open("rb") as stream:
                    self._import(file, stream, None, sighting)
            except OSError as error:
                self._fail(error)
            self._bytes_done += size
            self._progress(0)

    def import_stream(self, stream: BinaryIO, session: str | None) -> None:
        with TemporaryFile() as copy:  # Telling a format and comparing with the log both read it twice.
            shutil.copyfileobj(stream, copy)
            self._bytes_total += copy.tell()
            self._import(None, copy, session, None)

    def _files_of(self, path: Path) -> Iterator[SourceFile]:
        if path.is_dir():
            yield from files_under(path, path, self._fail)
            return
        yield SourceFile(path, path.parent, is_named=True)
        if path.is_file() and os.path.realpath(path) not in own_files(self._log.store):
            for companion in companions(path):
                if companion.is_dir():
                    yield from files_under(companion, path.parent, self._fail)
                else:
                    yield SourceFile(companion, path.parent)

    def _if_changed(self, file: SourceFile) -> tuple[SourceFile, Sighting, int] | None:
        try:
            status = file.path.stat()
        except OSError as error:
            self._fail(error)
            return None
        sighting = Sighting.of(file.path, status)
        previous = sighting.previous(self._log.store)
        if previous and sighting.signature and previous.signature == sighting.signature:
            self.summary.files += 1
            self.summary.unchanged += 1
            return None
        if os.path.realpath(file.path) in own_files(self._log.store) or not stat.S_ISREG(status.st_mode):
            if file.is_named:
                self._skip(file, "it is the log itself, or not a regular file; to import a pipe, use -")
            return None
        return file, sighting._replace(source_event_id=previous and previous.source_event_id), status.st_size

    def _import(
        self, file: SourceFile | None, stream: BinaryIO, session: str | None, sighting: Sighting | None
    ) -> None:
        notify, events_before = self._notifier(file), self.summary.events
        for _ in range(TRIES_MAX):
            try:
                if is_export(stream):
                    self._import_export(stream, notify)
                else:
                    last_seen = sighting and sighting.source_event_id
                    transcript = Transcript(self._log, file, stream, session, last_seen)
                    if transcript.format is None and not (file and file.path.suffix in (".jsonl", ".json")):
                        raise BadInput("it is empty")
                    self._import_transcript(transcript, stream, notify, sighting)
            except VersionConflict:
                continue
            except BadInput as error:
                self._skip(file, str(error))
            else:
                self.summary.files += 1
                self.summary.unchanged += self.summary.events == events_before
            return
        self.summary.failed += 1
        notify(None, "another writer keeps changing its session; import it again later")

    def _import_transcript(
        self, transcript: Transcript, stream: BinaryIO, notify: Notify, sighting: Sighting | None
    ) -> None:
        store, expected = self._log.store, {transcript.session_id: transcript.version}
        for batch, is_last in _batches(transcript.new_events(notify)):
            with self._log.transaction():
                store.expect(expected)
                store.insert(batch)
                expected = {transcript.session_id: store.version(transcript.session_id)}
                if is_last:
                    self._log.fold()
                    batch += (marks := inheritances(self._log, transcript.session_id))
                    store.insert(marks)
                if is_last and sighting and transcript.is_whole:
                    sighting._replace(source_event_id=transcript.generation.event_id()).save(store)
            self._count(batch, stream)
        self.summary.rewritten += transcript.is_rewritten

    def _import_export(self, stream: BinaryIO, notify: Notify) -> None:
        store, export = self._log.store, Export(self._log, stream)
        for batch, _ in _batches(export.new_events(notify)):
            with self._log.transaction() as db:
                if export.log_id and store.position == 0:
                    db.execute("UPDATE log SET log_id = ?", (export.log_id,))
                batch = [event for event in batch if not store.find(event.event_id)]  # Another import's.
                store.insert(batch)
            self._count(batch, stream)
        self.summary.failed += not export.is_whole

    def _count(self, events: list[SealedEvent], stream: BinaryIO) -> None:
        self.summary.events += len(events)
        self.summary.messages += sum(event.type == "message" for event in events)
        self.summary.damaged += sum(event.type == "damaged" for event in events)
        self._progress(stream.tell())

    def _progress(self, bytes_into_file: int) -> None:
        if self._on_progress:
            self._on_progress(min(self._bytes_done + bytes_into_file, self._bytes_total), self._bytes_total)

    def _notifier(self, file: SourceFile | None) -> Notify:
        name, first = str(file.path) if file else "standard input", len(self.summary.notices)

        def notify(line: int | None, text: str) -> None:
            said = len(self.summary.notices) - first
            if said < NOTICES_PER_FILE_MAX:
                self._say(Notice(name, line, text))
            elif said == NOTICES_PER_FILE_MAX:
                self._say(Notice(name, None, "more notices about this file are left out"))

        return notify

    def _skip(self, file: SourceFile | None, cause: str) -> None:
        self.summary.skipped += 1
        self.summary.failed += file is None or file.is_named
        self._notifier(file)(None, f"skipped: {cause}")

    def _fail(self, error: OSError) -> None:
        self.summary.failed += 1
        self._say(Notice(str(error.filename), None, f"can't be read: {error.strerror}"))

    def _say(self, notice: Notice) -> None:
        self.summary.notices.append(notice)
        if self._on_notice:
            self._on_notice(notice)


def _batches(records: Iterable[list[SealedEvent]]) -> Iterator[tuple[list[SealedEvent], bool]]:
    """The events of whole records in batches, each with whether it is the last. The last may be empty."""
    batch: list[SealedEvent] = []
    size = 0
    for events in records:
        batch += events
        size += sum(len(event.data) + len(event.packed_record or b"") for event in events)
        if len(batch) >= BATCH_EVENTS_MAX or size >= BATCH_BYTES_MAX:
            yield batch, False
            batch, size = [], 0
    yield batch, True
