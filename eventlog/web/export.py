"""A session's page as one file, which needs no server and loads nothing."""

from datetime import tzinfo

from eventlog.audit.concealing import Concealer
from eventlog.errors import BadInput
from eventlog.log import EventLog
from eventlog.web.outline import outline_of
from eventlog.web.render import render
from eventlog.web.run import SUBAGENT_DEPTH_MAX, SessionPage, read_run


def session_html(log: EventLog, session_id: str, tz: tzinfo | None, concealer: Concealer | None = None) -> str:
    """The whole session and its subagents, with nothing left out but credentials."""
    concealer = concealer or Concealer(log)
    nested: dict[str, SessionPage] = {}
    with log.store.snapshot():
        run = read_run(log, session_id)
        if run is None:
            raise BadInput(f"there is no session {session_id}")
        level = [run]
        for _ in range(SUBAGENT_DEPTH_MAX):
            # Sessions can name each other as parents, so the walk stops where it began.
            ids = [each.session_id for parent in level for each in parent.subagents if each.session_id != session_id]
            level = [found for each in ids if (found := read_run(log, each))]
            nested.update((each.session.session_id, each) for each in level)
        values: dict[str, object] = {"run": run, "nested": nested, "outline": outline_of(log, run)}
        concealer.learn_sessions([session_id, *(row.session_id for row in (*run.forks, run.original) if row)])
    # Before rendering, which cuts texts short and sets marks inside their words.
    values = concealer.conceal(values) | {"masked": concealer.in_words()}
    return render("session", tz, **values, is_file=True, is_whole=True, target=None, stamp=None)
