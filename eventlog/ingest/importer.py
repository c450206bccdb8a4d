"""Importing files, folders and streams: each only as far as the log lacks it."""

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from hashlib import sha256
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, BinaryIO

from eventlog.audit.merkle import BadProof
from eventlog.errors import BadInput, Excluded, StorageError, VersionConflict
from eventlog.formats.base import DatabaseSession, Format
from eventlog.ingest.files import (
    ChangedFile,
    SourceFile,
    database_format,
    files_of,
    newest_first,
    reason_not_to_open,
)
from eventlog.ingest.readers.export import CopyReader, Export, is_export
from eventlog.ingest.readers.file import FileReader
from eventlog.ingest.readers.pushed import rows_to_add
from eventlog.ingest.readers.records import Identity, Unfinished
from eventlog.ingest.summary import STILL_BEING_WRITTEN, ImportSummary, Notice, Notify, Tally
from eventlog.ingest.write import Writer
from eventlog.log import EventLog
from eventlog.model.arguments import public
from eventlog.model.payloads import MASK
from eventlog.reports.staleness import ImportNote
from eventlog.store.connection import explained
from eventlog.store.exclusions import Exclusions
from eventlog.store.seen import SeenFile, path_hash

if TYPE_CHECKING:
    from eventlog.ingest.ahead import Task
    from eventlog.ingest.merging import MergeOptions
    from eventlog.ingest.readers.other_log import OtherLog

# Below this, starting other processes takes longer than it saves, and nobody waits for the newest files.
LARGE_BYTES_MIN = 8 * 2**20
# How many of the files that it read last an Importer can go on with, rather than read again.
OPEN_READERS_MAX = 16

Input = str | os.PathLike[str] | BinaryIO


@public
def import_transcripts(
    log: EventLog,
    *inputs: Input,
    session: str | None = None,
    tags: Mapping[str, str] | None = None,
    checkpoint: str | None = None,
    verifier: str | None = None,
    erase: bool | None = None,
    workers: int = 0,
    on_notice: Callable[[Notice], None] | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> ImportSummary:
    """Import files, folders and binary streams, telling each one's format by its content, and merge other logs.

    `tags` label the sessions that come from other logs, and `checkpoint` and `verifier` are those of one such log.
    What another log has erased of this one's content is erased here too if `erase` is true, and kept if it is false.
    `session` names the session of a stream. `workers` are processes that parse ahead; as with all
    multiprocessing, the calling script then needs its `__main__` guard. `on_progress` is given the bytes done
    and the bytes in all. Bad input raises nothing: it is counted in the summary, and explained in its notices.
    """
    importer = Importer(log, on_notice, on_progress, workers, erase)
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
    from eventlog.ingest.readers.other_log import is_log  # Slow to import, and a hook is in a hurry.

    return is_log(path.resolve())


class Importer:
    def __init__(
        self,
        log: EventLog,
        on_notice: Callable[[Notice], None] | None = None,
        on_progress: Callable[[int, int], None] | None = None,
        workers: int = 0,
        erase: bool | None = None,
    ) -> None:
        self._log, self._store, self._workers, self._erase = log, log.store, workers, erase
        self._tally = Tally(on_notice, on_progress)
        self._writer = Writer(log, self._tally.add)
        self._open: dict[Path, FileReader] = {}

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
        files = {file.path: file for file in files}.values()
        changed = [found for file in files if (found := self._if_changed(file))]
        size = sum(each.size for each in changed)
        self._tally.expect(size)
        is_large = len(changed) > 1 and size >= LARGE_BYTES_MIN
        changed = newest_first(changed) if is_large else changed
        # For each number of files done: the time of the newest that is left.
        left = list(accumulate((found.written_at for found in reversed(changed)), max))[::-1] if is_large else []
        for done in self._import_in_steps(changed, is_large):
            if done < len(left):
                ImportNote.of(self._store)._replace(reached=left[done]).save(self._store)
        if (note := ImportNote.of(self._store)).reached is not None and (
            left or not any(file.is_named for file in files)
        ):
            note._replace(reached=None).save(self._store)
        if self._writer.has_withdrawn:
            self._log.catch_up()
            self._writer.has_withdrawn = False

    def _import_in_steps(self, files: list[ChangedFile], is_large: bool) -> Iterator[int]:
        """Before each step, yields how many files are done."""
        # A session's side files are known to be excluded only once its transcript has been read.
        if self._workers and is_large and not Exclusions(self._store):
            from eventlog.ingest.ahead import read_ahead

            yield (done := 0)
            for task in read_ahead(self._log.path, files, self._workers):
                self._import_task(task)
                yield (done := done + len(task))
        else:
            for done, changed in enumerate(files):
                yield done
                self._import_file(changed)

    def import_stream(self, stream: BinaryIO, session: str | None) -> None:
        with TemporaryFile() as copy:  # Telling a format and comparing with the log both read it twice.
            shutil.copyfileobj(stream, copy)
            self._tally.expect(copy.tell())
            try:
                self._import(None, copy, session)
            except BadInput as error:
                self._tally.skip(None, str(error))

    def merge(self, path: Path, tags: Mapping[str, str], checkpoint: str | None, verifier: str | None) -> None:
        from eventlog.audit.checkpoints import Checkpoint
        from eventlog.audit.walk import snapshot
        from eventlog.ingest.merging import MergeOptions, earlier_merges
        from eventlog.ingest.readers.other_log import read_log

        notify, events_before = self._tally.notifier(SourceFile(path, path.parent)), self.summary.events
        try:
            anchor = None if checkpoint is None else Checkpoint.parse(checkpoint, verifier)
            with snapshot(path := path.resolve()) as db:
                try:
                    other = read_log(db, path, anchor, [merge.base_size for _, merge in earlier_merges(self._store)])
                except (sqlite3.Error, StorageError) as error:
                    raise BadInput(f"it can't be read: {explained(error)}") from error
                self._merge(other, MergeOptions(tags, checkpoint, verifier), notify)
            self._tally.finish(self.summary.events - events_before)
        except (BadInput, BadProof, VersionConflict) as error:
            self.summary.failed += 1
            notify(None, f"{'not merged' if self.summary.events == events_before else 'merged in part'}: {error}")

    def _merge(self, other: "OtherLog", options: "MergeOptions", notify: Notify) -> None:
        from eventlog.audit.their_erasures import follow_erasures
        from eventlog.ingest.merging import MergeReader

        reader = self._writer.write_all(partial(MergeReader, self._log, other, options, notify))
        if other.erased:
            outcome = follow_erasures(self._log, other.log_id, reader.erased_there(), self._erase)
            self.summary.erased += outcome.erased
            self.summary.undecided += outcome.undecided
            self.summary.failed += bool(outcome.remaining)
            for text in (*outcome.remaining, *outcome.notices):
                notify(None, text)

    def has_news(self, file: SourceFile) -> bool | None:
        """Whether importing a file would add anything. None if it can't be read. It writes nothing."""
        try:
            if not (changed := self._if_changed(file)):
                return False
            if found := database_format(file.path):
                for session in self._changed_sessions(file, found):
                    with suppress(Excluded):
                        if rows_to_add(self._store, file.path, found, session)[1]:
                            return True
                return False
            with file.open() as stream:
                return any(self._reader(changed, stream, None, lambda *_: None).changes())
        except (Unfinished, Excluded) as error:
            return isinstance(error, Unfinished)
        except (BadInput, OSError):
            return None

    def _turn_away(self, excluded: Excluded) -> None:
        """What came before the session named its project goes too, such as its name in another file."""
        self.summary.excluded += 1
        if session_id := excluded.session_id:
            Exclusions(self._store).remember(excluded.digest, session_id)
            sql = "SELECT 1 FROM session_facts WHERE session_id = ? AND folder IS NULL AND coalesce(title, '') != ?"
            if self._store.fetch(sql, (session_id, MASK)):
                from eventlog.audit.pruning import prune

                prune(self._log, session=session_id, reason="its project is excluded")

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
        return ChangedFile(file, seen._replace(source_event_id=last_seen), status.st_size, status.st_mtime)

    def _import_task(self, task: "Task") -> None:
        """Commit together the files that were read ahead. Any whose session has moved since is read again."""
        written, left = [], []
        with self._log.transaction(fold=not self._writer.has_withdrawn):
            for changed, ahead in task:
                with suppress(VersionConflict, Excluded):
                    if ahead and not ahead.change.withdrawn:
                        written.append((changed, ahead, self._writer.write(ahead, [ahead.change])))
                        (ahead.seen or changed.seen).save(self._store)
                        continue
                left.append(changed)
            if not self._writer.has_withdrawn:
                self._log.fold(deferred=True)  # Now, while the workers parse, rather than alone at the end.
        for changed, ahead, (events, masked) in written:
            notify = self._tally.notifier(changed.file)
            for notice in ahead.notices:
                notify(*notice)
            self._tally.add(events, masked)
            self._tally.finish(len(events), is_rewritten=ahead.is_rewritten)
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
        self._tally.stream, is_rewritten = stream, False
        try:
            if is_export(stream):
                self._import_export(stream, notify)
            else:
                reader = self._writer.write_all(partial(self._reader, changed, stream, session, notify))
                self._open = (
                    dict([*self._open.items(), (changed.file.path, reader)][-OPEN_READERS_MAX:]) if changed else {}
                )
                is_rewritten = reader.is_rewritten
        except Excluded as error:
            self._turn_away(error)
        except VersionConflict:
            self.summary.failed += 1
            notify(None, "another writer keeps changing its session; import it again later")
        else:
            self._tally.finish(self.summary.events - events_before, is_rewritten=is_rewritten)

    def _reader(self, changed: ChangedFile | None, stream: BinaryIO, session: str | None, notify: Notify) -> FileReader:
        if changed is None:
            return FileReader(self._log, Identity.of(None, stream, session), stream, None, notify)
        reader = self._open.pop(changed.file.path, None)
        if reader and reader.go_on(stream, changed.seen, notify):
            return reader
        return FileReader(self._log, Identity.of(changed.file, stream), stream, changed.seen, notify)

    def _import_export(self, stream: BinaryIO, notify: Notify) -> None:
        from eventlog.ingest.merging import MergeOptions

        export = Export(stream, notify)
        if export.extends(self._store):
            self._writer.write_all(partial(CopyReader, self._store, export))
            self._log.catch_up()
        else:
            for other in export.logs:
                self._merge(other, MergeOptions(), notify)
        self.summary.failed += not export.is_sound

    def _import_database(self, file: SourceFile, found: type[Format]) -> None:
        """Keep the rows that the log lacks. A database changes in its WAL, so its size and times tell nothing."""
        events_before = self.summary.events
        for session in self._changed_sessions(file, found):
            try:
                with self._log.transaction():
                    written = self._writer.write(*rows_to_add(self._store, file.path, found, session))
                    _seen_session(file, session).save(self._store)
                self._tally.add(*written)
            except Excluded as error:
                self._turn_away(error)
            except BadInput as error:  # One session must not cost the others.
                self.summary.failed += 1
                self._tally.notifier(file)(None, f"the session {session.session_id!r} is left out: {error}")
        self._tally.finish(self.summary.events - events_before)

    def _changed_sessions(self, file: SourceFile, found: type[Format]) -> Iterable[DatabaseSession]:
        for session in found.read_database(file.path) or ():
            if (seen := _seen_session(file, session)).previous(self._store) != seen:
                yield session


def _seen_session(file: SourceFile, session: DatabaseSession) -> SeenFile:
    """Only a hash of the state is kept, since it may have words that are later redacted."""
    return SeenFile(path_hash(file.path / session.session_id), sha256(session.state.encode()).hexdigest()[:32])
