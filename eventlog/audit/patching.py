"""Bringing the projections into line with a few blanked events, without folding the whole log again."""

from sqlite3 import Connection
from typing import cast

from eventlog.audit.erasure import reset_projections
from eventlog.built_in import ACTIONS, BUILT_IN
from eventlog.log import EventLog
from eventlog.model.event import Event
from projections import projection, search, sessions
from projections.copies import MindingCopies, forks, proxied
from projections.events import Event as FoldedEvent
from projections.turns import TURNS


class Patch:
    """It is for changes that leave ids, tags and tool names alone, as blanking and pruning do.

    Only titles, projects, branches, actions and the search index can then differ from a fresh fold.
    """

    def __init__(self, log: EventLog, db: Connection) -> None:
        self._log, self._db = log, db
        self._session_ids: set[str] = set()
        cursors = projection.cursors(db, BUILT_IN)
        self._indexed = cursors[search.SEARCH.name] or 0
        lag = log.lag(*(built_in.name for built_in in BUILT_IN if not built_in.deferred))
        self._is_possible = not (lag or projection.overtaken(db, BUILT_IN, cursors))

    def replace(self, event: Event, data: str) -> None:
        """Take note of an event's new `data`."""
        if not self._is_possible or data == event.data:
            return
        self._session_ids.add(event.session_id)
        old, new = FoldedEvent(*event[:6], event.data), FoldedEvent(*event[:6], data)
        if event.type == "title" and "message_id" in new.form:
            sessions.replace_title(self._db, new)
        is_withdrawn = self._db.execute("SELECT 1 FROM withdrawn WHERE position = ?", (event.position,)).fetchone()
        if event.position <= self._indexed and not is_withdrawn:
            search.replace(self._db, old, new)

    def finish(self) -> list[str]:
        """Returns the names of the deferred projections that had to be emptied, to be folded again."""
        changes_copies = (forks.goes_by_content, proxied.is_shown_beside_original)
        if not self._is_possible or any(ask(self._db, name) for name in self._session_ids for ask in changes_copies):
            return reset_projections(self._db, self._log.projections)
        for session_id in self._with_forks():
            self._refold(session_id)
        return reset_projections(self._db, self._log.projections, keep=BUILT_IN)

    def _with_forks(self) -> list[str]:
        """A fork comes after its parent, whose settings it takes."""
        pending = list(self._session_ids)
        sql = """
            SELECT session_id FROM sessions JOIN events USING (session_id)
            WHERE forked_from = ? AND version = 1 AND type = 'fork'
        """
        while pending:
            found = {fork for (fork,) in self._db.execute(sql, (pending.pop(),))} - self._session_ids
            self._session_ids |= found
            pending += found
        first = "SELECT position FROM events WHERE session_id = ? AND version = 1"
        return sorted(self._session_ids, key=lambda name: self._db.execute(first, (name,)).fetchone())

    def _refold(self, session_id: str) -> None:
        db, version = self._db, self._log.store.version(session_id)
        if session_id.startswith("$"):
            return
        sessions.replace_texts(db, session_id, version)
        for each in (ACTIONS, TURNS):
            cast(MindingCopies, each.fold).refold(db, session_id, before=self._log.position + 1)
