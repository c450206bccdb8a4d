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
from eventlog.formats.claude_code.sdk import SdkEntries
from eventlog.ingest.readers.pushed import PushedReader, open_generation, pushed_records, taking_records
from eventlog.ingest.write import Writer
from eventlog.log import EventLog
from eventlog.model.fields import Record, text_at
from eventlog.model.masking import is_stub
from eventlog.model.payloads import REDACTIONS_STREAM, Retraction
from eventlog.model.times import now
from eventlog.store.rows import check_session_id, seal_payload
from eventlog.store.sources import Generation, source_key, sources_in

# An open transcript remembers a little of every line. One that was dropped is read again.
OPEN_TRANSCRIPTS_MAX = 64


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
        return source_key(self.session_id, f"{SdkEntries.name}/{self.path}")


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
        self._open: dict[Address, PushedReader] = {}  # The least recently used first.

    def append(self, address: Address, entries: Sequence[Record]) -> None:
        """Add the entries that the transcript lacks, all or none."""
        check_session_id(address.session)
        if address.subpath == "":
            raise BadInput("a subpath can't be empty; leave it out for the main transcript")
        if not entries:
            return
        # Taken out, and put back only after the commit: after a failure it would remember lines that are not there.
        reader = self._caught_up(address, self._open.pop(address, None))  # The long part, outside the write lock.
        with self._log.transaction():
            if self._generation(address) is None:
                self._start(address)
            reader = self._caught_up(address, reader)
            Writer(self._log).write(reader, reader.changes_for(entries))
        self._open[address] = reader
        if len(self._open) > OPEN_TRANSCRIPTS_MAX:
            del self._open[next(iter(self._open))]

    def entries(self, address: Address) -> list[Record]:
        """The transcript. An entry that was sent again with changes keeps its place, and has its latest content."""
        with self._log.store.snapshot():
            generation = self._generation(address)
            lines = (
                [stored.record or b"" for stored in pushed_records(self._log.store, generation)] if generation else ()
            )
            entries = (json.loads(line) for line in lines if not is_stub(line))
            return list({text_at(each, "uuid") or number: each for number, each in enumerate(entries)}.values())

    def delete(self, address: Address) -> None:
        """Empty a transcript and, with a main one, those of its subagents."""
        with self._log.transaction():
            for each in [address, *(self.subagents(address) if address.subpath is None else ())]:
                if found := self._find(each):
                    self._start(each)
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
        for generation, event, source in sources_in(self._log.store):
            if source.format == SdkEntries.name and in_session_id in event.session_id:
                yield event.session_id, generation.source_key, source.path

    def _generation(self, address: Address) -> Generation | None:
        return taking_records(self._log.store, address.source_key)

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

    def _caught_up(self, address: Address, reader: PushedReader | None) -> PushedReader:
        store, generation = self._log.store, self._generation(address) or Generation(address.source_key, 0)
        if reader is None or reader.generation != generation or reader.is_outdated:
            reader = PushedReader(store, generation, SdkEntries(address.session_id, store.version), "uuid")
        reader.catch_up()
        return reader

    def _start(self, address: Address) -> None:
        self._log.write(
            [open_generation(self._log.store, address.source_key, SdkEntries, address.session_id, address.path)[1]]
        )

    def _clear_sessions(self, generation: Generation) -> None:
        """Early versions kept subagents in the main transcript, so it may have written to several sessions."""
        for session_id in generation.session_ids(self._log.store):
            live = tuple(logged.event.event_id for logged in self._log.session(session_id).live)
            self._log.write([seal_payload(session_id, Retraction("clear", live), now())])


def _escaped(name: str) -> str:
    return quote(name, safe="", errors="surrogatepass")
