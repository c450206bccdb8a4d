"""One request: its parameters, the log that it reads, and its answer."""

from datetime import tzinfo
from functools import cached_property
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse

from eventlog.errors import BadInput
from eventlog.log import EventLog
from eventlog.reports.filters import UnknownSession, read_filters, resolve_session
from eventlog.reports.freshness import catch_up
from eventlog.web.render import render, url
from projections import Filters

NUMBER_DIGITS_MAX = 15
SHARED_FILTERS = ("session", "project", "since", "until")


class Visit:
    def __init__(self, request: Request, log: EventLog, tz: tzinfo | None) -> None:
        self.request, self.log, self.tz = request, log, tz
        # A form sends its blank fields too.
        self.query = {name: value for name, value in request.query_params.items() if value and name != "token"}
        self._lag: dict[str, int] = {}

    def catch_up(self, *needs: str) -> None:
        """Fold what the page needs. Where the log can't be written, the page says how far it lags."""
        self._lag, _ = catch_up(self.log, *needs)

    def number(self, name: str) -> int | None:
        text = self.query.get(name, self.request.path_params.get(name))
        if text is not None and not (text.isdecimal() and len(text) <= NUMBER_DIGITS_MAX):
            raise HTTPException(400, f"{name} must be a whole number.")
        return None if text is None else int(text)

    def session_id(self, name: str) -> str:
        """The session that a parameter names: as in commands, by its id or any unique prefix."""
        try:
            return resolve_session(self.log, self.query.get(name, " "))
        except BadInput as error:
            raise HTTPException(404 if isinstance(error, UnknownSession) else 400, str(error)) from None

    @cached_property
    def filters(self) -> Filters:
        session = self.session_id("session") if "session" in self.query else None
        project, since, until, branch = map(self.query.get, ("project", "since", "until", "branch"))
        tags = filter(None, self.request.query_params.getlist("tag"))
        try:
            return read_filters(session, project, since, until, self.tz, tags, branch)._replace(subagents=True)
        except BadInput as error:
            raise HTTPException(400, str(error)) from None

    def here(self, **changes: Any) -> str:
        """The address of this page, with some parameters changed."""
        return url(self.request.url.path, **self.query | {"page": None} | changes)

    def link(self, path: str, **parameters: Any) -> str:
        """The address of another page, with the same filters."""
        return url(path, **{name: self.query.get(name) for name in SHARED_FILTERS} | parameters)

    def answer(self, template: str, **values: Any) -> HTMLResponse:
        return HTMLResponse(render(template, self.tz, visit=self, lag=self._lag, **values))
