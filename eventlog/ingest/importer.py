"""Importing files, folders and streams: each only as far as the log lacks it."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from hashlib import sha256
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, BinaryIO

from eventlog.errors import BadInput, Excluded, VersionConflict
from eventlog.formats.base import DatabaseSession, Format
from eventlog.formats.event_lines import is_export
from eventlog.ingest.files import (
    ChangedFile,
    SourceFile,
    database_format,
    files_of,
    newest_first,
    reason_not_to_open,
)
from eventlog.ingest.readers.file import FileReader
from eventlog.ingest.readers.own_records import Rereader
from eventlog.ingest.readers.pushed import rows_to_add
from eventlog.ingest.readers.records import Identity, Unfinished
from eventlog.ingest.summary import STILL_BEING_WRITTEN, ImportSummary, Notice, Tally
from eventlog.ingest.write import Writer
from eventlog.log import EventLog
from eventlog.model.arguments import public
from eventlog.model.payloads import MASK
from eventlog.reports.staleness import ImportNote
from eventlog.store.exclusions import Exclusions
from eventlog.store.seen import SeenFile, path_hash

if TYPE_CHECKING:
    from eventlog.ingest.ahead import Task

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
    `session` names the session of a stream. `workers` are processes that parse ahead. `on_progress` is given the bytes
    done and the bytes in all. Bad input raises nothing: it is counted in the summary, and explained in its notices.
    """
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
    importer = Importer(log, on_notice, on_progress, workers, erase)
    importer.import_paths([path for path in paths if path not in logs])
    for path in logs:
        from eventlog.ingest.merging import MergeOptions
        from eventlog.ingest.other_logs import import_log

        import_log(importer.writer, importer.tally, path, MergeOptions(tags or {}, checkpoint, verifier, erase))
    for stream in inputs:
        if not isinstance(stream, str | os.PathLike):
            importer.import_stream(stream, session)
    importer.settle()
    log.catch_up()
    return importer.tally.summary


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
        self.tally = Tally(on_notice, on_progress)
        self.writer = Writer(log, self.tally.add)
        self._open: dict[Path, FileReader] = {}  # The one that was read last comes last.

    def import_paths(self, paths: Iterable[Path]) -> None:
        absolute = (Path(os.path.abspath(path)) for path in paths)  # noqa: PTH100 (a link keeps its own name)
        self.import_files(file for path in absolute for file in files_of(path, self._store, self.tally.unreadable))

    def import_files(self, files: Iterable[SourceFile]) -> None:
        files = {file.path: file for file in files}.values()
        changed = [found for file in files if (found := self._if_changed(file))]
        self.tally.bytes_total += (size := sum(found.size for found in changed))
        self.writer.is_bulk = size >= LARGE_BYTES_MIN
        is_large = len(changed) > 1 and self.writer.is_bulk
        if is_large:
            self._import_newest_first(newest_first(changed))
        else:
            for found in changed:
                self._import_file(found)
        if is_large or not any(file.is_named for file in files):
            ImportNote.reach(self._store, None)
        self.settle()

    def settle(self) -> None:
        """Withdrawals make the projections start again, so what follows from them waits until all is written."""
        writer, mover = self.writer, Writer(self._log)  # What is only moved is no part of the summary.
        mover.has_withdrawn = writer.has_withdrawn
        while writer.unordered:
            self.tally.begin(session_id := writer.unordered.pop())
            try:
                mover.write_all(partial(Rereader, self._store, session_id, parses=False))
            except (BadInput, VersionConflict) as error:
                self.tally.fail(f"its events are not in order yet, so run `eventlog reparse`: {error}")
        if mover.has_withdrawn:
            self._log.catch_up()
            writer.has_withdrawn = False

    def _import_newest_first(self, files: list[ChangedFile]) -> None:
        from eventlog.ingest.ahead import read_ahead

        # For each file: the time of the newest among it and those that follow.
        left, done = list(accumulate((found.written_at for found in reversed(files)), max))[::-1], 0
        # A session's side files are known to be excluded only once its transcript has been read.
        for task in read_ahead(self._log.path, files, 0 if Exclusions(self._store) else self._workers):
            ImportNote.reach(self._store, left[done])
            self._import_task(task)
            done += len(task)

    def import_stream(self, stream: BinaryIO, session: str | None) -> None:
        self.tally.begin("standard input")
        with TemporaryFile() as copy, self._reporting(is_named=True):  # It is read more than once.
            shutil.copyfileobj(stream, copy)
            self.tally.bytes_total += copy.tell()
            self._import(None, copy, session)

    def has_news(self, file: SourceFile) -> bool | None:
        """Whether importing a file would add anything. None if it can't be read. It writes nothing."""
        try:
            if not (changed := self._if_changed(file)):
                return False
            if found := database_format(file.path):
                for session, _ in self._changed_sessions(file, found):
                    with suppress(Excluded):
                        if rows_to_add(self._store, file.path, found, session)[1]:
                            return True
                return False
            with file.open() as stream:
                return any(self._reader(changed, stream, None).changes())
        except (Unfinished, Excluded) as error:
            return isinstance(error, Unfinished)
        except (BadInput, OSError):
            return None

    def _if_changed(self, file: SourceFile) -> ChangedFile | None:
        self.tally.begin(file.path)
        try:
            status = file.path.stat()
        except OSError as error:
            self.tally.unreadable(error)
            return None
        seen = SeenFile.of(file.path, status)
        previous = seen.previous(self._store)
        is_twin = file.path != file.plain_path and not file.is_named and file.plain_path.exists()
        if is_twin or (previous and seen.signature and previous.signature == seen.signature):
            self.tally.finish()
            return None
        if reason := reason_not_to_open(file.path, self._store):
            if file.is_named:
                self.tally.skip(reason, is_named=True)
            return None
        last_seen = previous.source_event_id if previous else None
        return ChangedFile(file, seen._replace(source_event_id=last_seen), status.st_size, status.st_mtime)

    def _import_task(self, task: "Task") -> None:
        """Commit together the files that were read ahead. Any whose session has moved since is read again."""
        written = {}
        if ready := [(changed, ahead) for changed, ahead in task if ahead and not ahead.withdraws]:
            with self.writer.transaction():
                for changed, ahead in ready:
                    with suppress(VersionConflict, Excluded):
                        written[changed] = ahead, self.writer.write(ahead, ahead.changes())
                        (ahead.seen or changed.seen).save(self._store)
        for changed, (ahead, (events, masked)) in written.items():
            self.tally.begin(changed.file.path)
            for notice in ahead.notices:
                self.tally.notify(*notice)
            self.tally.add(events, masked)
            self.tally.finish(is_rewritten=ahead.is_rewritten)
            self.tally.advance(changed.size)
        for changed, _ in task:
            if changed not in written:
                self._import_file(changed)

    def _import_file(self, changed: ChangedFile) -> None:
        self.tally.begin(changed.file.path)
        with self._reporting(is_named=changed.file.is_named):
            if found := database_format(changed.file.path):
                self._import_database(changed.file, found)
            else:
                with changed.file.open() as stream:
                    self._import(changed, stream, None)
        self.tally.advance(changed.size)

    @contextmanager
    def _reporting(self, *, is_named: bool) -> Iterator[None]:
        """Trouble with one input must not cost the others."""
        try:
            yield
        except Excluded as error:
            self._turn_away(error)
        except VersionConflict:
            self.tally.fail("another writer keeps changing its session; import it again later")
        except Unfinished:
            self.tally.notify(1, STILL_BEING_WRITTEN)
            self.tally.finish()
        except BadInput as error:
            self.tally.skip(error, is_named=is_named)
        except OSError as error:
            self.tally.unreadable(error)

    def _turn_away(self, excluded: Excluded) -> None:
        """What came before the session named its project goes too, such as its name in another file."""
        self.tally.summary.excluded += 1
        if session_id := excluded.session_id:
            Exclusions(self._store).remember(excluded.digest, session_id)
            sql = "SELECT 1 FROM session_facts WHERE session_id = ? AND folder IS NULL AND coalesce(title, '') != ?"
            if self._store.fetch(sql, (session_id, MASK)):
                from eventlog.audit.pruning import prune

                prune(self._log, session=session_id, reason="its project is excluded")

    def _import(self, changed: ChangedFile | None, stream: BinaryIO, session: str | None) -> None:
        self.tally.stream = stream
        if is_export(stream):
            from eventlog.ingest.other_logs import import_export

            import_export(self.writer, self.tally, stream, self._erase)
            self.tally.finish()
            return
        reader = self.writer.write_all(partial(self._reader, changed, stream, session))
        self._open = dict([*self._open.items(), (changed.file.path, reader)][-OPEN_READERS_MAX:]) if changed else {}
        self.tally.finish(is_rewritten=reader.is_rewritten)

    def _reader(self, changed: ChangedFile | None, stream: BinaryIO, session: str | None) -> FileReader:
        file, seen = changed[:2] if changed else (None, None)
        if file and seen and (reader := self._open.pop(file.path, None)) and reader.go_on(stream, seen):
            return reader
        return FileReader(self._log, Identity.of(file, stream, session), stream, seen, self.tally.notify)

    def _import_database(self, file: SourceFile, found: type[Format]) -> None:
        """Keep the rows that the log lacks. A database changes in its WAL, so its size and times tell nothing."""
        for session, seen in self._changed_sessions(file, found):
            try:
                with self._log.transaction():
                    written = self.writer.write(*rows_to_add(self._store, file.path, found, session))
                    seen.save(self._store)
                self.tally.add(*written)
            except Excluded as error:
                self._turn_away(error)
            except BadInput as error:  # One session must not cost the others.
                self.tally.fail(f"the session {session.session_id!r} is left out: {error}")
        self.tally.finish()

    def _changed_sessions(self, file: SourceFile, found: type[Format]) -> Iterator[tuple[DatabaseSession, SeenFile]]:
        for session in found.read_database(file.path) or ():
            # Only a hash of the state is kept, since it may have words that are later redacted.
            seen = SeenFile(path_hash(file.path / session.session_id), sha256(session.state.encode()).hexdigest()[:32])
            if seen.previous(self._store) != seen:
                yield session, seen
