"""Writing imported files back as they were.

- A file that has no such generation as was asked for comes back as it was last seen.
- A file that was emptied or cut short, with nothing added after, comes back with the lines that it lost.
- A half-written last line is not restored, and a file of which a salvage lost lines is reported.
- Content that was imported under two names comes back once, under the first.
- Two different files with one name and no session id both come back. If their paths would be the same, the later one is
  put under the name of its folder, as in `run2/chat.jsonl`.
- Where two sessions have one path, the later session's file is written and the other is reported.
- A file that is already there is left alone, and is reported if it differs, even by being longer.
- A path that is absolute, contains `..` or passes a link that leads out of the folder is reported, and not written.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from eventlog.errors import BadInput, EventLogError
from eventlog.export.whole_file import whole_file
from eventlog.formats.base import Format
from eventlog.formats.registry import FORMATS
from eventlog.log import EventLog
from eventlog.model.jsontext import readable
from eventlog.model.masking import is_stub
from eventlog.store.continuations import continued_sessions
from eventlog.store.pruned import last_prune
from eventlog.store.sources import Generation, record_number, sources_in
from eventlog.store.store import Store
from eventlog.system import IS_WINDOWS
from projections import Filters
from projections.origins import origin_of


class KeptFile(NamedTuple):
    """A generation of an imported file."""

    path: str  # As the log has it, so not to be trusted.
    session_id: str
    generation: Generation
    record_count: int
    last_position: int
    format: str | None
    other_generations: tuple[int, ...] = ()


class Restored(NamedTuple):
    file: KeptFile
    outcome: Literal["written", "present", "pruned", "failed"]
    cause: str | None = None


def kept_files(log: EventLog, session_id: str | None = None, generation: int | None = None) -> list[KeptFile]:
    """The files of the whole log, or of a session and its subagents, each as it was last seen.

    With `generation`, a file that has one of that number is given in that state instead.
    """
    filters = Filters(session_id, subagents=True)
    sql = f"""
        SELECT DISTINCT session_id FROM events INDEXED BY source_events
        WHERE type = 'source' AND {filters.where("session_id", "occurred_at")}
    """
    sources = [each for (name,) in log.store.fetch(sql, filters.parameters) for each in sources_in(log.store, name)]
    if session_id and not sources and (first := log.store.at_version(session_id, 1)):
        # A reparse can give a file to another session than the one that its source event is in.
        origin = origin_of(first.event.event_id)
        sources = [each for each in sources_in(log.store) if origin and origin.correction and each[0] == origin[:2]]
    for other in sorted(continued_sessions(log.store, session_id)) if session_id else ():
        sources += sources_in(log.store, other)  # Codex won't resume a fork without them.
    by_source: dict[str, list[KeptFile]] = defaultdict(list)
    for each, event, source in sources:
        record_count, last = each.extent(log.store)
        file = KeptFile(source.path, event.session_id, each, record_count, last or event.position, source.format)
        by_source[each.source_key].append(file)
    chosen = []
    for files in by_source.values():
        asked_for = [each for each in files if each.generation.number == generation]
        candidates = asked_for or [each for each in files if not _is_replaced(log.store, each, files)]
        file = max(candidates, key=attrgetter("last_position"))
        others = tuple(each.generation.number for each in files if each != file and each.record_count)
        chosen.append(file._replace(other_generations=others))
    # A session store mirrors the agent's own file under the same path, and either may have more.
    fullest = {(file.session_id, file.path): file for file in sorted(chosen, key=attrgetter("record_count"))}
    return list(fullest.values())


def restore(log: EventLog, files: Iterable[KeptFile], folder: Path) -> Iterator[Restored]:
    """Write files under a folder. Where two have one path, the later gets it. One that fails costs no other."""
    _make_folder(folder)
    folder = folder.resolve()
    taken: dict[Path, KeptFile] = {}
    for file in sorted(files, key=lambda file: (file.record_count > 0, file.last_position), reverse=True):
        try:
            if (pruned := last_prune(log.store, file.session_id)) and _has_stubs(log.store, file.generation):
                yield Restored(file, "pruned", f"its session was {pruned.in_words()}")
                continue
            target = _target(folder, file.path)
            found = next((each for each in FORMATS if each.name == file.format), Format)
            records = found.restored(_records(log.store, file.generation))
            if rival := taken.get(target):
                # A file that was first seen empty, or too short to name its session, is two sources.
                if not _begins_with(target, records, and_ends=False):
                    raise BadInput(f"{rival.session_id} has this path too; restore {file.session_id} to another folder")
                continue
            outcome = _write(target, records)
            taken[target] = file
            if _has_lost_its_end(log.store, file):
                raise BadInput("only its start was written, because its last lines were lost before a salvage")
            yield Restored(file, outcome)
        except EventLogError as error:
            yield Restored(file, "failed", str(error))
        except OSError as error:
            yield Restored(file, "failed", error.strerror)


def _target(folder: Path, name: str) -> Path:
    """Where a name leads under the folder, once the folders on the way are made."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise BadInput("its path does not lead into the folder")
    # Windows also parts a path at a backslash, reads a colon as a drive or a stream, and has names for devices.
    if IS_WINDOWS and any(re.search(r"[\\:]|[. ]$", part) or Path(part).is_reserved() for part in path.parts):
        raise BadInput("its path has a name that Windows does not allow")
    if readable(name) != name:
        raise BadInput("its path holds a NUL or is not valid Unicode")
    parent = folder
    for part in path.parent.parts:
        if not os.path.lexists(parent / part):
            (parent / part).mkdir(mode=0o700, exist_ok=True)
        # Unless it is strict, realpath gives up at a loop and leaves the links after it unresolved.
        parent = Path(os.path.realpath(parent / part, strict=True))
        if not parent.is_relative_to(folder):
            raise BadInput("a link on its path leads out of the folder")
    return parent / path.name


def _records(store: Store, generation: Generation) -> Iterator[bytes]:
    for number, stored in enumerate(generation.stored_records(store), 1):
        if record_number(stored.event) != number:
            raise BadInput(f"the log lacks its record {number}")
        if is_stub(stored.record):
            raise BadInput(f"its record {number} was pruned")
        yield stored.record or b""


def _is_replaced(store: Store, file: KeptFile, files: Iterable[KeptFile]) -> bool:
    """Whether a salvage damaged this generation, and another has all of it. A merge may bring them in either order."""
    if not (damaged := file.generation).has_gaps(store):
        return False
    last = damaged.last_record(store)
    whole = (each.generation for each in files if each.record_count >= damaged.reach(store))
    return any(not each.has_gaps(store) and each.record(store, last) == damaged.record(store, last) for each in whole)


def _has_lost_its_end(store: Store, file: KeptFile) -> bool:
    """Whether a generation that a salvage damaged went further. A merge may have brought only its start again."""
    own, last = file.generation, file.record_count
    generations = (own._replace(number=number) for number in (own.number, *file.other_generations))
    longer = (each for each in generations if each.has_gaps(store) and each.reach(store) > last)
    return any(each.record(store, last) in (own.record(store, last), b"") for each in longer)


def _has_stubs(store: Store, generation: Generation) -> bool:
    return any(is_stub(stored.record) for stored in generation.stored_records(store))


def _write(target: Path, records: Iterator[bytes]) -> Literal["written", "present"]:
    if os.path.lexists(target):
        if not (target.is_file() and _begins_with(target, records, and_ends=True)):
            raise BadInput("a different file is there, and is left as it is")
        return "present"
    with whole_file(target, replace=False) as stream:
        stream.writelines(records)
    return "written"


def _begins_with(path: Path, records: Iterator[bytes], *, and_ends: bool) -> bool:
    with path.open("rb") as stream:
        return all(stream.read(len(record)) == record for record in records) and not (and_ends and stream.read(1))


def _make_folder(folder: Path) -> None:
    """Path.mkdir would leave the parents that it makes open to others."""
    for each in (*reversed(folder.parents), folder):
        if not each.is_dir():
            if os.path.lexists(each):
                raise BadInput(f"{each} is not a folder")
            each.mkdir(mode=0o700, exist_ok=True)
