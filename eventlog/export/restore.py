"""Writing imported files back as they were."""

import os
import re
from collections.abc import Iterable, Iterator
from operator import attrgetter
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from eventlog.errors import BadInput, EventLogError
from eventlog.export.whole_file import whole_file
from eventlog.log import EventLog
from eventlog.model.event import Event
from eventlog.model.jsontext import readable
from eventlog.model.payloads import Source
from eventlog.store.sources import Generation
from eventlog.store.store import EVENT_COLUMNS, Store
from projections import Filters

_OPENS_GENERATION = re.compile(r"[^:]+:[0-9]{1,18}:0:0")


class KeptFile(NamedTuple):
    """A generation of an imported file."""

    path: str  # As the log has it, so not to be trusted.
    session_id: str
    generation: Generation
    record_count: int
    last_position: int


class Restored(NamedTuple):
    file: KeptFile
    outcome: Literal["written", "present", "failed"]
    cause: str | None = None


def kept_files(log: EventLog, session_id: str | None = None) -> list[KeptFile]:
    """The files of the whole log, or of a session and its subagents, each as it was last seen."""
    filters = Filters(session_id, subagents=True)
    sql = f"""
        SELECT {EVENT_COLUMNS} FROM events INDEXED BY source_events
        WHERE type = 'source' AND {filters.where("session_id", "occurred_at")}
    """
    generations = [
        _kept_file(log.store, event, source)
        for event in map(Event._make, log.store.fetch(sql, filters.parameters))
        if _OPENS_GENERATION.fullmatch(event.event_id) and isinstance(source := event.payload, Source)
    ]
    last_seen = {file.generation.source_key: file for file in sorted(generations, key=attrgetter("last_position"))}
    # A session store mirrors the agent's own file under the same path, and either may have more.
    fullest = {
        (file.session_id, file.path): file for file in sorted(last_seen.values(), key=attrgetter("record_count"))
    }
    return list(fullest.values())


def _kept_file(store: Store, event: Event, source: Source) -> KeptFile:
    generation = Generation.of_event(event.event_id)
    record_count, last_position = generation.extent(store)
    return KeptFile(source.path, event.session_id, generation, record_count, last_position or event.position)


def restore(log: EventLog, files: Iterable[KeptFile], folder: Path) -> Iterator[Restored]:
    """Write files under a folder. Where two have one path, the later gets it. One that fails costs no other."""
    _make_folder(folder)
    folder = folder.resolve()
    taken: dict[Path, KeptFile] = {}
    for file in sorted(files, key=lambda file: (file.record_count > 0, file.last_position), reverse=True):
        try:
            target = _target(folder, file.path)
            records = _records(log.store, file.generation)
            if rival := taken.get(target):
                # A file that was first seen empty, or too short to name its session, is two sources.
                if not _begins_with(target, records, and_ends=False):
                    raise BadInput(f"{rival.session_id} has this path too; restore {file.session_id} to another folder")
                continue
            outcome = _write(target, records)
            taken[target] = file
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
        if not stored.event.event_id.startswith(f"{generation.prefix}{number}:"):
            raise BadInput(f"the log lacks its record {number}")
        yield stored.record or b""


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
