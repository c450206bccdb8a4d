"""A session's turns, each with its step on the page and the files that it changed."""

from bisect import bisect_left
from collections import defaultdict
from sqlite3 import Connection
from typing import NamedTuple

from eventlog.log import EventLog
from eventlog.reports.actions import ActionFilters, ActionReport, actions
from eventlog.reports.turns import TurnReport, starting_turn, turns
from eventlog.web.run import PageStep, SessionPage
from projections import Filters
from projections.filters import PRUNED


class OutlineTurn(NamedTuple):
    turn: TurnReport
    step: PageStep
    files: list[ActionReport]  # The turn's last edit of each.
    # An edit without a path can't be told from another of the same file, so these are only counted.
    pruned_edits: int
    unnamed_edits: int

    @property
    def has_changes(self) -> bool:
        """A command that writes a file names none as its target, but its lines are counted."""
        return bool(self.files or self.turn.lines_added or self.turn.lines_removed)


def outline_of(log: EventLog, run: SessionPage) -> list[OutlineTurn]:
    """Subagents count under the turn that started them."""
    session_id = run.session.session_id
    with log.store.snapshot() as db:
        found, edits = turns(db, Filters(session_id), roll_up=True), _edits_by_turn(db, session_id)
    steps = [step for step in run.steps if step.event.session_id == session_id]
    positions = [step.event.position for step in steps]
    outline = []
    for turn in sorted(found, key=lambda turn: turn.position) if steps else ():
        step = steps[min(bisect_left(positions, turn.position), len(steps) - 1)]
        files = {edit.target: edit for edit in edits[turn.position] if edit.target not in (None, PRUNED)}
        paths = [edit.target for edit in edits[turn.position]]
        outline.append(OutlineTurn(turn, step, list(files.values()), paths.count(PRUNED), paths.count(None)))
    return outline


def _edits_by_turn(db: Connection, session_id: str) -> dict[int, list[ActionReport]]:
    by_turn = defaultdict(list)
    for edit in reversed(actions(db, Filters(session_id, subagents=True), ActionFilters(["edit"], ["ok", "unknown"]))):
        if edit.turn_position:
            _, position = starting_turn(db, edit.session_id, edit.turn_position, within=session_id)
            by_turn[position].append(edit)
    return by_turn
