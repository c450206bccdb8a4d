"""A session's turns, each with its step on the page and the files that it changed."""

from bisect import bisect_left

from eventlog.log import EventLog
from eventlog.reports.actions import files_changed
from eventlog.reports.turns import TurnReport, turns
from eventlog.web.run import PageStep, SessionPage
from projections import Filters


def outline_of(log: EventLog, run: SessionPage) -> list[tuple[TurnReport, PageStep, list[str]]]:
    """Subagents count under the turn that started them."""
    session_id = run.session.session_id
    with log.store.snapshot() as db:
        found, files = turns(db, Filters(session_id), roll_up=True), files_changed(db, session_id)
    steps = [step for step in run.steps if step.event.session_id == session_id]
    positions = [step.event.position for step in steps]
    return [
        (turn, steps[min(bisect_left(positions, turn.position), len(steps) - 1)], files.get(turn.position, []))
        for turn in (sorted(found, key=lambda turn: turn.position) if steps else ())
    ]
