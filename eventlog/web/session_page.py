"""The session page, the parts that it fetches, and the links to events."""

import re
from collections import OrderedDict
from threading import Lock

from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, RedirectResponse, Response

from eventlog.audit.concealing import Concealer
from eventlog.model.event import Event
from eventlog.model.jsontext import from_data
from eventlog.reports import session_details
from eventlog.reports.pruned import was_pruned
from eventlog.reports.sessions import session_row
from eventlog.web import text
from eventlog.web.export import session_html
from eventlog.web.outline import outline_of
from eventlog.web.render import url
from eventlog.web.run import SessionPage, read_run
from eventlog.web.visit import NUMBER_DIGITS_MAX, Visit

RUNS_KEPT = 8
_NAME_LENGTH_MAX = 36


class Runs:
    """The runs that were read last, since a page asks for its run again with each chunk."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, tuple[str, SessionPage]] = OrderedDict()
        self._lock = Lock()

    def current(self, visit: Visit) -> tuple[str, SessionPage]:
        """The run that the request names, as it is now, and its stamp."""
        visit.catch_up("costs")
        session_id = visit.session_id("id")
        with self._lock, visit.log.store.snapshot() as db:
            stamp = session_details.stamp(db, session_id)
            kept_stamp, kept = self._kept.pop(session_id, (None, None))
            run = kept if kept_stamp == stamp else read_run(visit.log, session_id)
            if run is None:
                raise HTTPException(404, f"There is no session {session_id}.")
            self._kept[session_id] = stamp, run
            if len(self._kept) > RUNS_KEPT:
                self._kept.popitem(last=False)
        return stamp, run


def _current(visit: Visit) -> tuple[str, SessionPage]:
    runs: Runs = visit.request.app.state.runs
    return runs.current(visit)


def page(visit: Visit) -> Response:
    stamp, run = _current(visit)
    return visit.answer("session", run=run, stamp=stamp, target=_target(visit, run))


def _target(visit: Visit, run: SessionPage) -> tuple[int, ...] | None:
    """The path of the step to open at, such as (47, 3) for the third step of the subagent at step 47."""
    if path := visit.query.get("step"):
        if not re.fullmatch(rf"\d{{1,{NUMBER_DIGITS_MAX}}}(\.\d{{1,{NUMBER_DIGITS_MAX}}})*", path, re.ASCII):
            raise HTTPException(400, "step must be a whole number.")
        numbers = tuple(map(int, path.split(".")))
        return numbers if 1 <= numbers[0] <= len(run.steps) else None
    if (position := visit.number("event")) is not None:
        step = run.step_at(position, visit.number("block"), visit.query.get("q", ""))
    else:
        step = run.step_of(visit.query["at"]) if "at" in visit.query else run.first_own_step
    return (step.number,) if step else None


def news(visit: Visit) -> Response:
    """The page without its steps, or no content if it is still as the stamp has it."""
    stamp, run = _current(visit)
    if stamp == visit.query.get("stamp"):
        return Response(status_code=204)
    return visit.answer("parts/news", run=run, stamp=stamp)


def chunk(visit: Visit) -> Response:
    _, run = _current(visit)
    index = visit.number("chunk") or 0
    steps = run.chunks[index] if index < len(run.chunks) else []
    return visit.answer("parts/steps", run=run, steps=steps, scope=visit.query.get("scope", ""))


def whole_step(visit: Visit) -> Response:
    _, run = _current(visit)
    if (position := visit.number("event")) is not None:
        steps = list(filter(None, [run.step_at(position, visit.number("block"))]))
    else:
        steps = [step for step in run.steps if step.anchor == visit.query.get("anchor")]
    return visit.answer("parts/steps", run=run, steps=steps, scope=visit.query.get("scope", ""), is_whole=True)


def outline(visit: Visit) -> Response:
    _, run = _current(visit)
    return visit.answer("parts/outline", run=run, outline=outline_of(visit.log, run))


def download(visit: Visit) -> Response:
    _, run = _current(visit)
    concealer = Concealer(visit.log)
    html = session_html(visit.log, run.session.session_id, visit.tz, concealer)
    title = concealer.conceal(run.session.title or "")
    words = re.findall(r"[A-Za-z0-9]+", f"{run.session.session_id[:_NAME_LENGTH_MAX]} {title}")
    name = "-".join(words).lower()[: 2 * _NAME_LENGTH_MAX].strip("-") or "session"
    headers = {"Content-Disposition": f'attachment; filename="{name}.html"'}
    return Response(html, headers=headers, media_type="text/html")


def event(visit: Visit) -> Response:
    found = _event(visit)
    with visit.log.store.connection() as db:
        if session_row(db, found.session_id) is None:  # A redaction, or a file with no conversation.
            return RedirectResponse(f"/events/{found.position}/data")
    return RedirectResponse(url("/session", id=found.session_id, event=found.position))


def event_data(visit: Visit) -> Response:
    """A browser gets a page, since plain text could not load itself again after a redaction."""
    found = _event(visit)
    shown = text.as_json(found._asdict() | {"data": from_data(found.data)}).encode(errors="backslashreplace")
    if "text/html" not in visit.request.headers.get("accept", ""):
        return PlainTextResponse(shown)
    with visit.log.store.connection() as db:
        session, is_pruned = session_row(db, found.session_id), was_pruned(db, found.position)
    return visit.answer("event", event=found, data=shown.decode(), session=session, is_pruned=is_pruned)


def _event(visit: Visit) -> Event:
    position = visit.number("position") or 0
    stored = visit.log.store.at(position)
    if stored is None:
        raise HTTPException(404, f"There is no event at position {position}.")
    return stored.event
