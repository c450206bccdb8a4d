"""One request: its parameters, the log that it reads, and its answer."""

from collections.abc import Callable, Iterable, Mapping
from datetime import tzinfo
from functools import cached_property
from operator import itemgetter
from typing import Any, TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse

from eventlog.errors import BadInput
from eventlog.log import EventLog
from eventlog.model.payloads import REDACTIONS_STREAM
from eventlog.reports.filters import UnknownSession, read_filters, resolve_session
from eventlog.reports.freshness import catch_up
from eventlog.reports.staleness import staleness
from eventlog.web.periods import Period
from eventlog.web.render import render, url
from projections import Filters

NUMBER_DIGITS_MAX = 15
STALENESS_S_MAX = 0.02
SHARED_FILTERS = ("session", "project", "agent", "branch", "since", "until")

T = TypeVar("T")


def _field(row: Any, name: str) -> Any:
    return row._asdict().get(name)


class Visit:
    def __init__(self, request: Request, log: EventLog, tz: tzinfo | None) -> None:
        self.request, self.log, self.tz = request, log, tz
        # A form sends its blank fields too.
        self.query = {name: value for name, value in request.query_params.items() if value and name != "token"}
        self.tags = list(filter(None, request.query_params.getlist("tag")))
        # From before anything is read, so that a page made during a redaction is loaded again.
        self.redactions = log.store.version(REDACTIONS_STREAM)
        self.lag: dict[str, int] = {}

    def catch_up(self, *needs: str) -> None:
        """Fold what the page needs. Where the log can't be written, the page says how far it lags."""
        self.lag, _ = catch_up(self.log, *needs)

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
        project, since, until, branch, agent = map(self.query.get, ("project", "since", "until", "branch", "agent"))
        return read_filters(session, project, since, until, self.tz, self.tags, branch, agent)

    @cached_property
    def stale(self) -> str | None:
        """A sentence, if the agents have written what the log does not have yet."""
        return staleness(self.log.store, STALENESS_S_MAX)

    @property
    def shared_filters(self) -> list[tuple[str, str]]:
        """The parameters that go along to every other page."""
        given = [(name, self.query[name]) for name in SHARED_FILTERS if name in self.query]
        return given + [("tag", tag) for tag in self.tags]

    def sorted(self, rows: Iterable[T], value: Callable[[T, str], Any] = _field) -> list[T]:
        """The rows by the column that `sort` names, the largest first after a minus. Unknown values come last."""
        order = self.query.get("sort", "")
        pairs = [(value(row, order.lstrip("-")), row) for row in rows]
        known = [(key.casefold() if isinstance(key, str) else key, row) for key, row in pairs if key is not None]
        known.sort(key=itemgetter(0), reverse=order.startswith("-"))
        return [row for _, row in known] + [row for key, row in pairs if key is None]

    def sorted_groups(self, groups: Mapping[str | None, Any]) -> list[tuple[str | None, Any]]:
        return self.sorted(groups.items(), lambda group, name: group[0] if name == "name" else _field(group[1], name))

    def here(self, **changes: Any) -> str:
        """The address of this page, with some parameters changed."""
        return url(self.request.url.path, **self.query | {"tag": self.tags, "page": None} | changes)

    def link(self, path: str, /, **parameters: Any) -> str:
        """The address of another page, with the same filters."""
        return url(path, **dict(self.shared_filters) | {"tag": self.tags} | parameters)

    def period_link(self, period: Period) -> str:
        """A day leads to its sessions, and a longer period to a chart of its own. Neither goes past the filters."""
        since, until = self.filters.since, self.filters.until
        days = period.within(since, until)
        has_start = since and since.date() == days.first
        has_end = until and until.date() == days.last  # Then the filter ends in the middle of that day.
        return self.link(
            "/sessions" if days.first == days.last else "/",
            since=self.query["since"] if has_start else days.first,
            until=self.query["until"] if has_end else days.last,
            by=self.query.get("by"),
        )

    def answer(self, template: str, status: int = 200, **values: Any) -> HTMLResponse:
        return HTMLResponse(render(template, self.tz, visit=self, lag=self.lag, **values), status)
