"""Importing files, folders and streams: each only as far as the log lacks it."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, BinaryIO

from eventlog.audit.erasure import reset_projections
from eventlog.audit.merkle import BadProof
from eventlog.errors import BadInput, VersionConflict
from eventlog.formats.base import DatabaseSession, Format
from eventlog.ingest.decision import Change
from eventlog.ingest.excluding import Excluder
from eventlog.ingest.exported import Export, is_export
from eventlog.ingest.files import (
    ChangedFile,
    SeenFile,
    SourceFile,
    database_format,
    files_of,
    path_hash,
    reason_not_to_open,
)
from eventlog.ingest.forks import inheritances
from eventlog.ingest.reading import Identity, Unfinished, stream_name
from eventlog.ingest.summary import STILL_BEING_WRITTEN, ImportSummary, Notice, Notify, Tally
from eventlog.ingest.transcript import FileResult, FileTranscript, PushedTranscript, opening
from eventlog.log import EventLog
from eventlog.store.drafts import draft_folder
from eventlog.store.prunes import last_prune
from eventlog.store.rows import SealedEvent, check_session_id
from eventlog.store.sources import Generation, source_key

if TYPE_CHECKING:
    from eventlog.ingest.ahead import Task

BATCH_EVENTS_MAX = 2000
BATCH_BYTES_MAX = 8 * 2**20
# Each retry follows a write by someone else to the same session.
TRIES_MAX = 100
# Below this, starting other processes takes longer than it saves.
PARALLEL_BYTES_MIN = 8 * 2**20
# How many of the files that it read last an Importer can go on with, rather than read again.
OPEN_TRANSCRIPTS_MAX = 16

Input = str | os.PathLike[str] | BinaryIO


def import_transcripts(
    log: EventLog,
    *inputs: Input,
    session: str | None = None,
    tags: Mapping[str, str] | None = None,
    checkpoint: str | None = None,
    verifier: str | None = None,
    workers: int = 0,
    on_notice: Callable[[Notice], None] | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> ImportSummary:
    """Import files, folders and binary streams, telling each one's format by its content, and merge other logs.

    `tags` label the sessions that come from other logs, and `checkpoint` and `verifier` are those of one such log.
    `session` names the session of a stream. `workers` are processes that parse ahead; as with all
    multiprocessing, the calling script then needs its `__main__` guard. `on_progress` is given the bytes done
    and the bytes in all. Bad input raises nothing: it is counted in the summary, and explained in its notices.
    """
    importer = Importer(log, on_notice, on_progress, workers)
    paths = [Path(each) for each in inputs if isinstance(each, str | os.PathLike)]
    logs = [path for path in paths if _is_other_log(log, path)]
    if (tags or checkpoint is not None) and len(logs) < len(inputs):
        raise BadInput("tags and a checkpoint are for merging other logs, and not every input is another log")
    if checkpoint is not None and len(logs) > 1:
        raise BadInput("a checkpoint is of one log, so merge that log alone")
    if verifier is not None and checkpoint is None:
        raise BadInput("a verifier key needs a checkpoint to verify")
    if not all(
        isinstance(key, str) and key and "=" not in key and isinstance(value, str)
        for key, value in (tags or {}).items()
    ):
        raise BadInput("a tag's key and value must be texts, with no = in the key")
    importer.import_paths([path for path in paths if path not in logs])
    for path in logs:
        importer.merge(path, tags or {}, checkpoint, verifier)
    for each in inputs:
        if not isinstance(each, str | os.PathLike):
            importer.import_stream(each, session)
    log.catch_up()
    return importer.summary


def _is_other_log(log: EventLog, path: Path) -> bool:
    if path.suffix in (".jsonl", ".json") or reason_not_to_open(path, log.store) or database_format(path):
        return False
    from eventlog.ingest.other_log import is_log  # Slow to import, and a hook that imports a transcript is in a hurry.

    return is_log(path.resolve())


class Importer:
    def __init__(
        self,
        log: EventLog,
        on_notice: Callable[[Notice], None] | None = None,
        on_progress: Callable[[int, int], None] | None = None,
        workers: int = 0,
    ) -> None:
        self._log, self._store, self._workers = log, log.store, workers
        self._tally = Tally(on_notice, on_progress)
        self._excluder = Excluder(log.store)
        self._open: dict[Path, FileTranscript] = {}

    @property
    def summary(self) -> ImportSummary:
        return self._tally.summary

    def take_summary(self) -> ImportSummary:
        """The summary so far. A new one starts, so that a watcher's doesn't grow for ever."""
        summary, self._tally.summary = self.summary, ImportSummary()
        return summary

    def unreadable(self, error: OSError) -> None:
        self._tally.unreadable(error)

    def import_paths(self, paths: Iterable[Path]) -> None:
        absolute = (Path(os.path.abspath(path)) for path in paths)  # noqa: PTH100 (a link keeps its own name)
        self.import_files(file for path in absolute for file in files_of(path, self._store, self.unreadable))

    def import_files(self, files: Iterable[SourceFile]) -> None:
        changed = [found for file in {file.path: file for file in files}.values() if (found := self._if_changed(file))]
        changed = [each for each in changed if not self._is_left_out(each.file)]
        size = sum(each.size for each in changed)
        self._tally.expect(size)
        if self._workers and len(changed) > 1 and size >= PARALLEL_BYTES_MIN:
            from eventlog.ingest.ahead import read_ahead

            for task in read_ahead(self._log.path, changed, self._workers):
                self._import_task(task)
        else:
            for each in changed:
                self._import_file(each)

    def import_stream(self, stream: BinaryIO, session: str | None) -> None:
        with TemporaryFile() as copy:  # Telling a format and comparing with the log both read it twice.
            shutil.copyfileobj(stream, copy)
            self._tally.expect(copy.tell())
            try:
                if self._excluder and not is_export(copy) and self._excluder.excludes_stream(None, copy, session):
                    self.summary.excluded += 1
                else:
                    self._import(None, copy, session)
            except BadInput as error:
                self._tally.skip(None, str(error))

    def merge(self, path: Path, tags: Mapping[str, str], checkpoint: str | None, verifier: str | None) -> None:
        from eventlog.ingest.merging import MergeOptions, merge_log

        notify, events_before = self._tally.notifier(SourceFile(path, path.parent)), self.summary.events
        try:
            options = MergeOptions(tags, checkpoint, verifier)
            self.summary.failed += not merge_log(self._log, path.resolve(), options, notify, self._tally.add)
            self._tally.finish(self.summary.events - events_before)
        except (BadInput, BadProof) as error:
            self.summary.failed += 1
            notify(None, f"{'not merged' if self.summary.events == events_before else 'merged in part'}: {error}")

    def has_news(self, file: SourceFile) -> bool | None:
        """Whether importing a file would add anything. None if it can't be read. It writes nothing."""
        try:
            if not (changed := self._if_changed(file)) or self._is_left_out(file):
                return False
            if found := database_format(file.path):
                sessions = found.read_database(file.path) or ()
                return any(
                    self._new_rows(file, found, each) for each in sessions if not self._passes_over(file, found, each)
                )
            with file.open() as stream:
                return any(self._transcript(changed, stream, None).new_events(stream, lambda *_: None))
        except Unfinished:
            return True
        except (BadInput, OSError):
            return None

    def _is_left_out(self, file: SourceFile) -> bool:
        is_excluded = bool(self._excluder) and not database_format(file.path) and self._excluder.excludes_file(file)
        self.summary.excluded += is_excluded
        return is_excluded

    def _if_changed(self, file: SourceFile) -> ChangedFile | None:
        try:
            status = file.path.stat()
        except OSError as error:
            self._tally.unreadable(error)
            return None
        seen = SeenFile.of(file.path, status)
        previous = seen.previous(self._store)
        is_twin = file.path != file.plain_path and not file.is_named and file.plain_path.exists()
        if is_twin or (previous and seen.signature and previous.signature == seen.signature):
            self._tally.finish(events=0)
            return None
        if reason := reason_not_to_open(file.path, self._store):
            if file.is_named:
                self._tally.skip(file, reason)
            return None
        last_seen = previous.source_event_id if previous else None
        return ChangedFile(file, seen._replace(source_event_id=last_seen), status.st_size)

    def _import_task(self, task: "Task") -> None:
        """Commit together the files that were read ahead. Any whose session has moved since is read again."""
        written, left = [], []
        with self._log.transaction():
            for changed, ahead in task:
                if ahead and all(self._store.version(name) == at for name, at in ahead.versions.items()):
                    self._log.write(ahead.events)
                    written.append((changed, ahead))
                else:
                    left.append(changed)
            self._log.fold(deferred=True)  # Now, while the workers parse, rather than alone at the end.
            marks = [self._close(ahead.result, changed) for changed, ahead in written]
        for (changed, ahead), inherited in zip(written, marks, strict=True):
            notify = self._tally.notifier(changed.file)
            for notice in ahead.notices:
                notify(*notice)
            self._tally.add(ahead.events + inherited)
            self._tally.finish(len(ahead.events), is_rewritten=ahead.result.change is Change.REWRITTEN)
            self._tally.advance(changed.size)
        for changed in left:
            self._import_file(changed)

    def _import_file(self, changed: ChangedFile) -> None:
        try:
            if found := database_format(changed.file.path):
                self._import_database(changed.file, found)
            else:
                with changed.file.open() as stream:
                    self._import(changed, stream, None)
        except Unfinished:
            self._tally.notifier(changed.file)(1, STILL_BEING_WRITTEN)
            self._tally.finish(events=0)
        except BadInput as error:
            self._tally.skip(changed.file, str(error))
        except OSError as error:
            self._tally.unreadable(error)
        self._tally.advance(changed.size)

    def _import(self, changed: ChangedFile | None, stream: BinaryIO, session: str | None) -> None:
        notify, events_before = self._tally.notifier(changed.file if changed else None), self.summary.events
        if is_export(stream):
            self._import_export(stream, notify)
            self._tally.finish(self.summary.events - events_before)
            return
        for _ in range(TRIES_MAX):
            transcript = self._transcript(changed, stream, session)
            try:
                self._import_transcript(transcript, changed, stream, notify)
            except VersionConflict:
                continue
            if changed:
                self._open = dict([*self._open.items(), (changed.file.path, transcript)][-OPEN_TRANSCRIPTS_MAX:])
            is_rewritten = transcript.decision.change is Change.REWRITTEN
            self._tally.finish(self.summary.events - events_before, is_rewritten=is_rewritten)
            return
        self.summary.failed += 1
        notify(None, "another writer keeps changing its session; import it again later")

    def _transcript(self, changed: ChangedFile | None, stream: BinaryIO, session: str | None) -> FileTranscript:
        if changed is None:
            return FileTranscript(self._log, Identity.of(None, stream, session), stream, None)
        transcript = self._open.pop(changed.file.path, None)
        if transcript and transcript.go_on(stream):
            return transcript
        return FileTranscript(self._log, Identity.of(changed.file, stream), stream, changed.seen)

    def _import_transcript(
        self, transcript: FileTranscript, changed: ChangedFile | None, stream: BinaryIO, notify: Notify
    ) -> None:
        for batch, is_last in _batches(transcript.new_events(stream, notify)):
            with self._log.transaction():
                self._log.write(batch, expect=transcript.versions)
                if is_last:
                    self._log.fold()
                    batch += self._close(transcript.result, changed)
                transcript.versions[transcript.session_id] = self._store.version(transcript.session_id)
            self._tally.add(batch, bytes_into_file=stream.tell())

    def _close(self, result: FileResult, changed: ChangedFile | None) -> list[SealedEvent]:
        """In the transaction of a file's last events, once they are folded. Returns the events that it adds."""
        if marks := inheritances(self._log, result.session_id):
            self._log.write(marks)
        if changed:
            signature = changed.seen.signature if result.is_whole else ""
            # An empty file is the beginning of every source of its name, so it says nothing about which one it is.
            is_any = not changed.size and result.change is Change.UNCHANGED
            source_event_id = changed.seen.source_event_id if is_any else result.source_event_id
            seen = SeenFile(changed.seen.path_hash, signature, source_event_id)
            seen.save(self._store)
            if result.bookmark:
                seen.save_bookmark(self._store, self._store.version(result.session_id), result.bookmark)
        return marks

    def _import_database(self, file: SourceFile, found: type[Format]) -> None:
        """Keep the rows that the log lacks. A database changes in its WAL, so its size and times tell nothing."""
        events_before = self.summary.events
        for session in found.read_database(file.path) or ():
            if self._passes_over(file, found, session):
                continue
            try:
                with self._log.transaction():
                    self._log.write(events := self._new_rows(file, found, session))
                    _seen_session(file, session).save(self._store)
                self._tally.add(events)
            except BadInput as error:  # One session must not cost the others.
                self.summary.failed += 1
                self._tally.notifier(file)(None, f"the session {session.session_id!r} is left out: {error}")
        self._tally.finish(self.summary.events - events_before)

    def _passes_over(self, file: SourceFile, found: type[Format], session: DatabaseSession) -> bool:
        """Whether a session is unchanged, or excluded."""
        seen = _seen_session(file, session)
        if seen.previous(self._store) == seen:
            return True
        return bool(self._excluder) and self._excluder.excludes_rows(found(session.session_id, file.path), session)

    def _new_rows(self, file: SourceFile, found: type[Format], session: DatabaseSession) -> list[SealedEvent]:
        check_session_id(session_id := session.session_id)
        path = stream_name(session_id).removesuffix(".jsonl") + ".json"  # It is restored as one JSON document.
        generation = Generation(source_key(session_id, f"{found.name}/{path}"), 1)
        events = [] if generation.has_events(self._store) else [opening(generation, found, session_id, path)]
        transcript = PushedTranscript(self._log, generation, found(session_id, file.path), "id")
        transcript.catch_up()
        return events + [event for record in transcript.new_events(session.rows()) for event in record]

    def _may_clash(self, export: Export) -> bool:
        is_own = export.log_ids == {self._log.log_id}
        return bool(self._excluder) or (not is_own and any(map(self._store.version, export.session_ids)))

    def _merge_export(self, stream: BinaryIO, export: Export, notify: Notify) -> bool:
        """Merge it as a log, if adding its events as they are would fuse sessions or bring back pruned content."""
        from eventlog.ingest.merging import MergeOptions, merge_log, renames_sessions

        with draft_folder(self._log.path.parent) as folder:
            notices: list[tuple[int | None, str]] = []
            with EventLog(folder / "export.db", synchronous="NORMAL") as copy:
                with copy.transaction() as db:
                    db.execute("UPDATE log SET log_id = ?", (min(export.log_ids, default=copy.log_id),))
                reader = Importer(copy)
                reader._import_export(stream, lambda line, text: notices.append((line, text)))
            is_pruned = any(last_prune(self._store, name) for name in export.session_ids)
            if not (self._excluder or is_pruned or renames_sessions(self._log, copy.path)):
                return False
            for notice in notices:
                notify(*notice)
            is_whole = merge_log(self._log, copy.path, MergeOptions(), notify, self._tally.add)
        self.summary.failed += bool(reader.summary.failed) or not is_whole
        return True

    def _import_export(self, stream: BinaryIO, notify: Notify) -> None:
        export = Export(self._log, stream)
        if self._may_clash(export) and self._merge_export(stream, export, notify):
            return
        for batch, _ in _batches(export.new_events(notify)):
            with self._log.transaction(fold=False) as db:
                if export.log_id and self._store.position == 0:
                    db.execute("UPDATE log SET log_id = ?", (export.log_id,))
                batch = [event for event in batch if not self._store.find(event.event_id)]  # Another import's.
                self._log.write(batch)
                if any(event.type == "withdrawal" for event in batch):
                    reset_projections(db, self._log.projections)
            self._tally.add(batch, bytes_into_file=stream.tell())
        self._log.catch_up()
        self.summary.failed += not export.is_whole


def _seen_session(file: SourceFile, session: DatabaseSession) -> SeenFile:
    """Only a hash of the state is kept, since it may have words that are later redacted."""
    return SeenFile(path_hash(file.path / session.session_id), sha256(session.state.encode()).hexdigest()[:32])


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
