"""What a server that is confined to one project may show.

A session of the project can hold another project's history: a fork shares it, and a resumed session copies it.
"""

from functools import cache

from eventlog.log import EventLog
from eventlog.model.event import Event
from eventlog.model.messages import ConversationMessage
from eventlog.reports.actions import ActionReport
from eventlog.reports.turns import starting_turn
from projections import Filters
from projections.search import Hit


class Confinement:
    """For one answer. With no project, everything may be shown."""

    def __init__(self, log: EventLog, project: str | None) -> None:
        self._log, self._filters = log, Filters(project=project)
        self._is_inside = cache(self._read_is_inside)
        self._began_outside = cache(self._read_began_outside)

    def shows(self, event: Event) -> bool:
        if not self._is_inside(event.session_id):
            return False
        if not self._began_outside(event.session_id):
            return True
        is_copy = isinstance(message := event.payload, ConversationMessage) and message.inherited
        return not (
            is_copy or self._log.store.fetch("SELECT 1 FROM copied_events WHERE position = ?", (event.position,))
        )

    def shows_position(self, position: int) -> bool:
        stored = self._log.store.at(position)
        return stored is not None and self.shows(stored.event)

    def shows_hit(self, hit: Hit) -> bool:
        """A fork takes its title from its origin."""
        return not self._began_outside(hit.session_id) if hit.kind == "title" else self.shows_position(hit.position)

    def without_other_prompt(self, action: ActionReport) -> ActionReport:
        """A subagent's action names its parent's prompt, and the parent may be in another project."""
        if action.turn_position is None:
            return action
        with self._log.store.connection() as db:
            _, position = starting_turn(db, action.session_id, action.turn_position)
        return action if self.shows_position(position) else action._replace(prompt=None)

    def _read_is_inside(self, session_id: str) -> bool:
        sql = f"SELECT {self._filters.where(':id')}"
        return bool(self._log.store.fetch(sql, self._filters.parameters | {"id": session_id})[0][0])

    def _read_began_outside(self, session_id: str) -> bool:
        """Whether any session that it descends from is not known to be in the project."""
        sql = """
            WITH RECURSIVE origins (id) AS (
                SELECT ?
                UNION SELECT coalesce(forked_from, parent_session_id) FROM origins JOIN sessions ON session_id = id
            ) SELECT id FROM origins WHERE id IS NOT NULL
        """
        return not all(self._is_inside(origin) for (origin,) in self._log.store.fetch(sql, (session_id,)))
