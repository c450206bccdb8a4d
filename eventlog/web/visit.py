"""One request: its parameters, the log that it reads, and its answer."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cached_property
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse

from eventlog.errors import StorageError
from eventlog.log import EventLog
from eventlog.web.render import render, url
from projections import Filters
from projections.sessions import ids_with_prefix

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
        needs = (*needs, *(each.name for each in self.log.projections if not each.deferred))
        if lag := self.log.lag(*needs):
            seen = self.log.position
            with suppress(StorageError), EventLog(self.log.path) as writable:
                writable.catch_up(*lag)
            with self.log.store.snapshot():
                arrived = self.log.position - seen  # Events that landed meanwhile are no lag worth a word.
                self._lag = {name: events for name, events in self.log.lag(*lag).items() if events > arrived}

    def number(self, name: str) -> int | None:
        text = self.query.get(name, self.request.path_params.get(name))
        if text is not None and not (text.isdecimal() and len(text) <= NUMBER_DIGITS_MAX):
            raise HTTPException(400, f"{name} must be a whole number.")
        return None if text is None else int(text)

    def session_id(self, name: str) -> str:
        """The session that a parameter names: as in commands, by its id or any unique prefix."""
        prefix = self.query.get(name, "")
        with self.log.store.connection() as db:
            found = ids_with_prefix(db, prefix, 2) if prefix else []
        if not found:
            raise HTTPException(404, f"There is no session {prefix}.")
        if len(found) > 1 and found[0] != prefix:
            raise HTTPException(400, f"Several sessions begin with {prefix}.")
        return found[0]

    @cached_property
    def filters(self) -> Filters:
        since, until = self._midnight("since", days_on=0), self._midnight("until", days_on=1)
        session = self.session_id("session") if "session" in self.query else None
        return Filters(session, self.query.get("project"), since, until, self.tz, subagents=True)

    def _midnight(self, name: str, days_on: int) -> datetime | None:
        if name not in self.query:
            return None
        try:
            day = date.fromisoformat(self.query[name]) + timedelta(days_on)
            return datetime.combine(day, time(), self.tz).astimezone(UTC)
        except (ValueError, OverflowError):
            raise HTTPException(400, f"{name} must be a day like 2026-04-02.") from None

    def here(self, **changes: Any) -> str:
        """The address of this page, with some parameters changed."""
        return url(self.request.url.path, **self.query | {"page": None} | changes)

    def link(self, path: str, **parameters: Any) -> str:
        """The address of another page, with the same filters."""
        return url(path, **{name: self.query.get(name) for name in SHARED_FILTERS} | parameters)

    def answer(self, template: str, **values: Any) -> HTMLResponse:
        return HTMLResponse(render(template, self.tz, visit=self, lag=self._lag, **values))
