"""EventLog: one store and its projections."""

import os
import re
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from eventlog.built_in import needed, with_built_in
from eventlog.errors import BadInput, EventIdConflict, EventLogError, StorageError, VersionConflict, WriterBusy, warn
from eventlog.gate import admit
from eventlog.model.arguments import public
from eventlog.model.event import Event
from eventlog.model.payloads import (
    PRICES_STREAM,
    REDACTIONS_STREAM,
    TOOLS_STREAM,
    Fork,
    Payload,
    PriceList,
    ToolMapping,
)
from eventlog.model.times import now, timestamp
from eventlog.session import Session
from eventlog.store.connection import is_damage
from eventlog.store.continuations import continued
from eventlog.store.locking import WAIT_S
from eventlog.store.rows import SealedEvent, check_session_id, new_event_id, seal_payload
from eventlog.store.schema import wrap
from eventlog.store.stand_ins import StandIns
from eventlog.store.store import Store
from projections import Filters, Projection, projection, search, sessions, token_report, tool_calls
from projections.copies.proxied import call_flags
from projections.costs import needs_prices
from projections.erased import ERASED
from projections.events import Event as FoldedEvent
from projections.events import copies_in, lineage, withdrawn
from projections.origins import origin_of
from projections.search import Hit
from projections.sessions import SessionSummary
from projections.tool_calls import ToolCall

if TYPE_CHECKING:
    import sqlite_utils

    from eventlog.store.layout import Layout

FOLLOW_POLL_S = 0.05
# Catching up commits this often, so that other writers get their turn.
CATCH_UP_EVENTS_MAX = 10_000

_SETTINGS_STREAMS = {PRICES_STREAM: PriceList, TOOLS_STREAM: ToolMapping}
# The types of event that `append` refuses, each with the only thing that writes it.
_WRITTEN_ONLY_BY = {"redaction": "a redaction", "withdrawal": "a reparse", "reparse": "a reparse"}
_WRITTEN_ONLY_BY |= {
    "prune": "a prune",
    "exclusion": "a prune",
    "merge": "a merge",
    "erasures": "a merge",
    "loss": "a salvage",
}


class EventLog:
    """A log file. One EventLog can be shared between threads, and one file between processes.

    A write waits up to `wait` seconds for another process to finish writing, and then raises StorageError.
    The members that the manual does not show are for the rest of this package, and may change.
    """

    @public
    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        projections: Iterable[Projection] = (),
        read_only: bool = False,
        synchronous: Literal["FULL", "NORMAL"] = "FULL",
        wait: float = WAIT_S,
    ) -> None:
        if synchronous not in ("FULL", "NORMAL"):
            raise BadInput(f"synchronous must be FULL or NORMAL, not {synchronous!r}")
        if not wait >= 0:
            raise BadInput(f"wait must be 0 seconds or more, not {wait!r}")
        if os.fspath(path) in ("", ":memory:"):
            raise BadInput("a log needs the path of a file")
        self.projections = with_built_in(list(projections))
        self._immediate = [p for p in self.projections if not p.deferred]
        self._reported_failures: set[str] = set()
        self._unfolded: list[FoldedEvent] = []  # What the open transaction has written since it last folded.
        self._needs_prices = False
        self._db: sqlite_utils.Database | None = None
        self._stand_ins: StandIns | None = None
        self.store = Store(Path(path).expanduser(), read_only=read_only, synchronous=synchronous, wait_s=wait)
        try:
            if not read_only:
                self._install_projections()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.store.close()

    @property
    def path(self) -> Path:
        return self.store.path

    @property
    def log_id(self) -> str:
        return self.store.log_id

    @property
    def position(self) -> int:
        """The position of the last event; 0 in an empty log."""
        return self.store.position

    @property
    def db(self) -> "sqlite_utils.Database":
        """The log's own connection, for ad-hoc queries. Use it from one thread at a time."""
        with self.store.connection() as connection:
            if self._db is None or self._db.conn is not connection:  # A forked child has a new connection.
                self._db = wrap(connection)
            return self._db

    @public
    def append(
        self,
        session_id: str,
        *messages: Payload,
        expected_version: int | None = None,
        event_id: str | None = None,
        occurred_at: datetime | None = None,
    ) -> int:
        """Add messages to a session, all or none, and return the version of the last.

        With `expected_version`, raises VersionConflict unless the session is at that version.
        With `event_id`, a retry writes nothing and returns what the first try did.
        """
        setting = _SETTINGS_STREAMS.get(session_id) if isinstance(session_id, str) else None
        if not (setting and all(isinstance(message, setting) for message in messages)):
            check_session_id(session_id)
        if event_id is not None and re.search(r"#\d+$", event_id):
            raise BadInput(f"the event id {event_id} ends in # and a number, as only a batch's later messages may")
        if event_id is not None and origin_of(event_id):
            raise BadInput(f"the event id {event_id} has the form that only an imported event's may")
        time = now() if occurred_at is None else timestamp(occurred_at)
        events = [
            seal_payload(session_id, message, time, _part_id(event_id, number))
            for number, message in enumerate(messages, 1)
        ]
        for event in events:
            if event.type in _WRITTEN_ONLY_BY:
                raise BadInput(f"only {_WRITTEN_ONLY_BY[event.type]} writes {event.type} events")
        with self.transaction():
            if event_id is not None and (version := self._first_try(event_id, events)):
                return version
            written = self.write(events, None if expected_version is None else {session_id: expected_version})
            return written[-1].version if written else self.store.version(session_id)

    @public
    def fork(self, session_id: str, *, version: int | None = None, into: str | None = None) -> str:
        """Start a session that shares another's history, up to a version or all of it, and return its id.

        `into` is the new id; it must have no events yet.
        """
        latest = self.store.version(session_id)
        last_shared = self.store.at_version(session_id, latest if version is None else version)
        if not last_shared:
            has = f"has versions 1 to {latest}, not {version}" if latest else "has no events to share"
            raise BadInput(f"{session_id} {has}")
        into = f"fork-{os.urandom(6).hex()}" if into is None else into
        try:
            self.append(into, Fork(last_shared.event.event_id), expected_version=0)
        except VersionConflict:
            raise BadInput(f"there is already a session {into}") from None
        return into

    def _first_try(self, event_id: str, events: Sequence[SealedEvent]) -> int | None:
        """The version that this batch reached, if it was appended before."""
        found = [self.store.find(event.event_id) for event in events]
        if not any(found):
            return None
        version = None
        for new, old in zip(events, found, strict=True):
            if not old or (old.event.session_id, old.event.type) != (new.session_id, new.type):
                raise EventIdConflict(event_id)
            if old.event.data != new.data and not old.is_masked:
                raise EventIdConflict(event_id)
            version = old.event.version
        if self.store.find(_part_id(event_id, len(events) + 1)):
            raise EventIdConflict(event_id)
        return version

    def write(
        self, events: Sequence[SealedEvent], expect: Mapping[str, int] | None = None, *, is_copy: bool = False
    ) -> list[Event]:
        """Store events, all or none, and return them as they were stored. Every event enters the log here.

        `expect` gives the versions that sessions must be at. Inside `transaction()`, it commits with the rest.
        `is_copy` is for making an exact copy of a log, whose events have passed its own gate.
        """
        if not self.store.is_writing:
            with self.transaction():
                return self.write(events, expect, is_copy=is_copy)
        if expect:
            self.store.expect(expect)
        admitted = events if is_copy else admit(self.store, events)
        written = self.store.insert(admitted)
        for event, sealed in zip(written, admitted, strict=True):
            self._unfolded.append(FoldedEvent(*event[:6], event.data, sealed.form))
        return written[: len(events)]

    @contextmanager
    def transaction(self, *, fold: bool = True) -> Iterator[sqlite3.Connection]:
        """Read and `write` with no other writer in between. The projections commit together with the events.

        Without `fold`, all but the one that the gate needs lag until `catch_up`. That is for work that withdraws
        events, which would otherwise fold the whole log many times.
        """
        with self.store.transaction() as db:
            try:
                yield db
                self._fold(db, self._immediate if fold else [ERASED])
            finally:
                self._unfolded = []
        if self._needs_prices and not self.store.is_writing:  # So that plain SQL has a new model's cost at once.
            self._needs_prices = False
            with suppress(StorageError):  # The events are stored, and the next report prices them.
                self.catch_up("costs")

    def fold(self, *, deferred: bool = False) -> None:
        """Inside `transaction()`, bring the projections up to what has been written so far."""
        with self.store.connection() as db:
            self._fold(db, self.projections if deferred else self._immediate)

    def _fold(self, db: sqlite3.Connection, chosen: Sequence[Projection]) -> None:
        new, self._unfolded = self._unfolded, []
        self._report(projection.fold_new(db, chosen, new) if new else projection.catch_up(db, chosen, self.position))
        if chosen is self._immediate:
            with suppress(sqlite3.OperationalError):  # A projection that fails never costs an event.
                self._needs_prices |= needs_prices(db, new)

    @public
    def read(self, after: int = 0, *, session: str | None = None) -> Iterator[Event]:
        """The events after a position, in order and streamed: of the whole log, or of one session."""
        return self.store.read(after, session)

    @public
    def follow(
        self, after: int = 0, *, session: str | None = None, stop: threading.Event | None = None
    ) -> Iterator[Event]:
        """Like `read`, and then each new event as it lands, until `stop` is set."""
        stop = stop or threading.Event()
        while True:
            for event in self.read(after, session=session):
                yield event
                after = event.position
            if stop.wait(FOLLOW_POLL_S):
                return

    @public
    def session(self, session_id: str, *, version: int | None = None) -> Session:
        """A session as it is, or as it stood at a version. One with no events is empty, at version 0."""
        return self._session(session_id, version, is_recording=False)

    def recording(self, session_id: str, *, is_apart: bool = False) -> Session:
        """A session as a recorder sees it: with each call as it was sent, even if a transcript has it too.

        Where the agent writes a transcript of the session, the recording `is_apart` from what was imported.
        """
        return self._session(session_id, None, is_recording=True, is_apart=is_apart)

    def _session(self, session_id: str, version: int | None, *, is_recording: bool, is_apart: bool = False) -> Session:
        with self.store.snapshot() as db:
            latest = self.store.version(session_id)
            if version is not None and not 0 <= version <= latest:
                raise BadInput(f"{session_id} has versions 0 to {latest}, not {version}")
            through = latest if version is None else version
            events: list[Event] = []
            copies: dict[str, bool] = {}
            for stream in lineage(db, session_id, through):
                copies |= copies_in(db, *stream)
                gone = withdrawn(db, *stream)
                events += [event for event in map(Event._make, self.store.rows(*stream)) if event.event_id not in gone]
            if not is_recording:
                events = [event for event in events if not copies.get(event.event_id)] if copies else events
            elif is_apart or any(copies.values()) or any(map(_is_recorded_apart, events)):
                events = [event for event in events if not origin_of(event.event_id)]
            if any(event.type == "continuation" for event in events):
                events = continued(self.store, db, events)
            is_current = through == latest and not self.lag("sessions")
            summary = sessions.summary_at(db, session_id, None if is_current else through)
        return Session(summary, through, events, copies)

    @public
    def sessions(self, filters: Filters = Filters()) -> list[SessionSummary]:  # noqa: B008
        """The sessions, oldest first, each followed by its subagents."""
        self.ready()
        with self.store.connection() as db:
            return sessions.sessions(db, filters)

    @public
    def token_totals(self, *, session: str | None = None) -> token_report.TokenTotals:
        """The tokens of the whole log, or of one session without its subagents, and what they cost."""
        self.ready("costs")
        with self.store.connection() as db:
            return token_report.token_totals(db, Filters(session))

    @public
    def search(self, text: str, *, session: str | None = None, limit: int | None = None) -> list[Hit]:
        """The prompts, answers, tool inputs and tool outputs that contain some text."""
        self.ready("search")
        with self.store.connection() as db:
            return search.search(db, text, Filters(session), limit)

    @public
    def tool_calls(
        self, *, session: str | None = None, tool: str | None = None, status: str | None = None
    ) -> list[ToolCall]:
        """The tool calls of the whole log or of one session, each with its result."""
        if status not in (None, *tool_calls.STATUSES):
            raise BadInput(f"status must be one of {', '.join(tool_calls.STATUSES)}, not {status!r}")
        self.ready()
        with self.store.connection() as db:
            return list(tool_calls.tool_calls(db, Filters(session), tool, status))

    @public
    def lag(self, *names: str) -> dict[str, int]:
        """How many events each projection has yet to fold, for those that are behind."""
        with self.store.snapshot() as db:
            end, positions = self.position, projection.cursors(db, self._named(names))
        if self._stand_ins:
            positions |= {name: at for name, at in self._stand_ins.positions.items() if name in positions}
        return {name: end - (position or 0) for name, position in positions.items() if position != end}

    @public
    def catch_up(self, *names: str) -> None:
        """Bring projections up to date, deferred ones included: those named, or else all."""
        failed: set[str] = set()
        while lag := {name: events for name, events in self.lag(*names).items() if name not in failed}:
            with self.store.transaction() as db:
                through = self.position - max(0, max(lag.values()) - CATCH_UP_EVENTS_MAX)
                failures = projection.catch_up(db, self._named(list(lag)), through)
                is_done = through == self.position
            self._report(failures)
            failed.update(failures)
            if is_done:
                return

    def ready(self, *deferred: str) -> None:
        """Make the projections fit to answer a question: those that are never stale, and the deferred ones named."""
        if self.store.read_only:
            with self.store.snapshot() as db:
                redactions = self.store.version(REDACTIONS_STREAM)
                if not self._stand_ins or (self._stand_ins.db, self._stand_ins.redactions) != (db, redactions):
                    self._stand_ins = StandIns(db, redactions)
                self._stand_ins.catch_up(needed(*deferred), self.position)
        elif deferred:
            try:
                self.catch_up(*deferred)
            except WriterBusy as error:
                warn(f"the answer leaves out the last {max(self.lag(*deferred).values(), default=0):,} events: {error}")

    @public
    def rebuild(self, *names: str) -> None:
        """Fold projections afresh: those named, or else all. If one fails, nothing changes.

        It also puts back the log's own indexes and triggers, and removes any that would change what is stored or read.
        """
        from eventlog.store.layout import Layout

        layout, chosen = Layout(self.projections), self._named(names)
        try:
            self._rebuild(layout, chosen)
        except StorageError as error:
            if not is_damage(error.__cause__):
                raise
            with self.store.transaction() as db:
                layout.detach_damaged(db)
            with self.store.writing() as db:
                db.execute("VACUUM")  # It copies only the pages that are still in use.
            self._rebuild(layout, self.projections)

    def _rebuild(self, layout: "Layout", chosen: Sequence[Projection]) -> None:
        with self.store.transaction() as db:
            removed = layout.mend(db, chosen)
            for each in chosen:
                projection.reset(db, each)
            for name, error in projection.catch_up(db, chosen, self.position).items():
                if is_damage(error):
                    raise error
                raise EventLogError(f"the projection {name} failed: {error!r}") from error
        for what in removed:
            warn(f"removed {what}, which was not eventlog's and could change what is stored or read")

    def _install_projections(self) -> None:
        """Give every projection its tables, and bring up to date those that must never be stale."""
        with self.store.connection() as db:
            is_installed = None not in projection.cursors(db, self.projections).values()
        if not is_installed:
            with self.store.transaction() as db:
                failures = projection.catch_up(db, self.projections, through=0)
            self._report(failures)
        self.catch_up(*(p.name for p in self._immediate))

    def _named(self, names: Sequence[str]) -> list[Projection]:
        by_name = {p.name: p for p in self.projections}
        for name in names:
            if name not in by_name:
                raise BadInput(f"there is no projection {name!r}; there are {', '.join(by_name)}")
        return [p for p in self.projections if not names or p.name in names]

    def _report(self, failures: dict[str, Exception]) -> None:
        for name in failures.keys() - self._reported_failures:
            warn(f"the projection {name} failed, and lags until it is mended; no event is lost: {failures[name]!r}")
            self._reported_failures.add(name)


def _is_recorded_apart(event: Event) -> bool:
    return '"apart":' in event.data and "apart" in (call_flags(event.form) or ())


def _part_id(event_id: str | None, number: int) -> str:
    if event_id is None:
        return new_event_id()
    return event_id if number == 1 else f"{event_id}#{number}"
