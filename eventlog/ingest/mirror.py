"""Claude Code transcripts that the Claude Agent SDK hands over line by line, rather than as files.

Each is a source like an imported file. Deleting one starts an empty generation, so the log keeps the old lines.
"""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote, unquote

from eventlog.errors import BadInput
from eventlog.formats.claude_code.files import subagent_session_id
from eventlog.ingest.mirror_writer import MirrorWriter, entries_after
from eventlog.log import EventLog
from eventlog.model.codec import encode
from eventlog.model.fields import Record
from eventlog.model.payloads import REDACTIONS_STREAM, Retraction, Source
from eventlog.model.times import now
from eventlog.store.rows import check_session_id, new_event_id, seal
from eventlog.store.sources import Generation, generations_in, source_key

FORMAT = "claude-agent-sdk"
# A writer remembers a little of every line. One that was dropped reads its transcript again.
WRITERS_KEPT_MAX = 64


class Address(NamedTuple):
    """Which transcript: a session's own or, with a subpath, that of one of its subagents."""

    project: str
    session: str
    subpath: str | None = None

    @property
    def session_id(self) -> str:
        """The session that importing the transcript's file would give."""
        if self.subpath is None:
            return self.session
        name = self.subpath.rpartition("/")[2].removeprefix("agent-")
        return subagent_session_id(_escaped(name), self.session)

    @property
    def path(self) -> str:
        """Where Claude Code keeps the file, so that a restore puts it back there."""
        folders = () if self.subpath is None else self.subpath.split("/")
        return "/".join(map(_escaped, ("projects", self.project, self.session, *folders))) + ".jsonl"

    @property
    def source_key(self) -> str:
        return source_key(self.session_id, f"{FORMAT}/{self.path}")


class Mirrored(NamedTuple):
    """A transcript that has lines. Two that are equal have the same content."""

    address: Address
    generation: Generation
    written_at_ms: int
    position: int  # Of its last event.
    redactions: int  # In the whole log.


class Mirror:
    """The mirrored transcripts of a log. Use it from one thread at a time."""

    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._writers: dict[Address, MirrorWriter] = {}  # The least recently used first.

    def append(self, address: Address, entries: Sequence[Record]) -> None:
        """Add the entries that the transcript lacks, all or none."""
        check_session_id(address.session)
        if address.subpath == "":
            raise BadInput("a subpath can't be empty; leave it out for the main transcript")
        if not entries:
            return
        # Taken out, and put back only after the commit: after a failure it would remember lines that are not there.
        writer = self._caught_up(address, self._writers.pop(address, None))
        with self._log.transaction():
            if self._generation(address) is None:
                self._start(address, 1)
            writer = self._caught_up(address, writer)  # The first time did the long part, outside the write lock.
            writer.write(entries)
        self._writers[address] = writer
        if len(self._writers) > WRITERS_KEPT_MAX:
            del self._writers[next(iter(self._writers))]

    def entries(self, address: Address) -> list[Record]:
        """The transcript. An entry that was sent again with changes stands in its first place, as it was last."""
        with self._log.store.snapshot():
            generation = self._generation(address)
            entries = entries_after(self._log.store, generation, 0) if generation else ()
            return list({each.uuid or number: each.entry for number, each in enumerate(entries)}.values())

    def delete(self, address: Address) -> None:
        """Empty a transcript and, with a main one, those of its subagents."""
        with self._log.transaction():
            for each in [address, *(self.subagents(address) if address.subpath is None else ())]:
                if found := self._find(each):
                    self._start(each, found.generation.number + 1)
                    self._clear_sessions(found.generation)

    def sessions(self, project: str) -> list[Mirrored]:
        """The main transcripts of a project."""
        # Told by their source keys, since a redaction may have masked the project in their paths.
        sources = ((Address(project, session_id), key) for session_id, key, _ in self._sources())
        addresses = dict.fromkeys(address for address, key in sources if address.source_key == key)
        return [found for address in addresses if (found := self._find(address))]

    def subagents(self, main: Address) -> list[Address]:
        paths = dict.fromkeys(path for _, _, path in self._sources(f"@{main.session}"))
        subpaths = ("/".join(path.removesuffix(".jsonl").split("/")[3:]) for path in paths)
        addresses = dict.fromkeys(main._replace(subpath=unquote(each, errors="surrogatepass")) for each in subpaths)
        return [address for address in addresses if self._find(address)]

    def _sources(self, in_session_id: str = "") -> Iterator[tuple[str, str, str]]:
        """The session, source key and path of each generation."""
        sql = """
            SELECT session_id, event_id, data FROM events INDEXED BY source_events
            WHERE type = 'source' AND instr(session_id, ?) AND data ->> 'format' = ? ORDER BY position
        """
        for session_id, event_id, data in self._log.store.fetch(sql, (in_session_id, FORMAT)):
            yield session_id, Generation.of_event(event_id).source_key, json.loads(data)["path"]

    def _generation(self, address: Address) -> Generation | None:
        key, generations = address.source_key, generations_in(self._log.store, address.session_id)
        return next((each for each in generations if each.source_key == key), None)

    def _find(self, address: Address) -> Mirrored | None:
        generation = self._generation(address)
        if generation is None:
            return None
        sql = """
            SELECT recorded_at, position FROM events WHERE type != 'source' AND position =
                (SELECT max(+position) FROM events WHERE event_id > ?1 AND event_id < ?1 || 'a')
        """
        rows = self._log.store.fetch(sql, (generation.prefix,))
        if not rows:
            return None
        written_at_ms = round(datetime.fromisoformat(rows[0][0]).timestamp() * 1000)
        return Mirrored(address, generation, written_at_ms, rows[0][1], self._log.store.version(REDACTIONS_STREAM))

    def _caught_up(self, address: Address, writer: MirrorWriter | None) -> MirrorWriter:
        generation = self._generation(address) or Generation(address.source_key, 1)
        if writer is None or writer.generation != generation:
            writer = MirrorWriter(self._log.store, address.session_id, generation)
        writer.catch_up()
        return writer

    def _start(self, address: Address, number: int) -> None:
        event_id = Generation(address.source_key, number).event_id()
        self._log.store.insert(
            [seal(address.session_id, event_id, *encode(Source(address.path, FORMAT, number)), None)]
        )

    def _clear_sessions(self, generation: Generation) -> None:
        """Early versions kept subagents in the main transcript, so it may have written to several sessions."""
        sql = "SELECT DISTINCT session_id FROM events WHERE event_id > ?1 AND event_id < ?1 || 'a'"
        for (session_id,) in self._log.store.fetch(sql, (generation.prefix,)):
            live = tuple(logged.event.event_id for logged in self._log.session(session_id).live)
            self._log.store.insert([seal(session_id, new_event_id(), *encode(Retraction("clear", live)), now())])


def _escaped(name: str) -> str:
    return quote(name, safe="", errors="surrogatepass")
