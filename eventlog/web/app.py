"""The viewer's routes. Each request opens the log for itself, so an idle viewer holds nothing back."""

from collections.abc import Callable
from datetime import tzinfo
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from eventlog.errors import BadInput, EventLogError
from eventlog.log import EventLog
from eventlog.web import files, notices, reports, session_page
from eventlog.web.render import render
from eventlog.web.visit import Visit

# Addresses under /parts are the pages' own business, and may change in any release.
_PAGES: dict[str, Callable[[Visit], Response]] = {
    "/": reports.overview,
    "/sessions": reports.sessions,
    "/actions": reports.actions,
    "/tools": reports.tools,
    "/calls": reports.calls,
    "/waste": reports.waste,
    "/file": files.page,
    "/changes": files.changes,
    "/session": session_page.page,
    "/events/{position}": session_page.event,
    "/events/{position}/data": session_page.event_data,
    "/parts/news": session_page.news,
    "/parts/chunk": session_page.chunk,
    "/parts/step": session_page.whole_step,
    "/parts/outline": session_page.outline,
    "/parts/status": notices.status,
    "/parts/findings": notices.findings,
    "/parts/redactions": notices.redactions,
    "/parts/download": session_page.download,
    "/parts/version": files.download,
    "/parts/patch": files.download_patch,
}


def application(path: Path, tz: tzinfo | None) -> Starlette:
    def route(address: str, page: Callable[[Visit], Response]) -> Route:
        def respond(request: Request) -> Response:
            with EventLog(path, read_only=True) as log:
                return page(Visit(request, log, tz))

        return Route(address, respond)

    def explain(_: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            status, cause, headers = error.status_code, error.detail, error.headers
        else:
            status, cause, headers = 400 if isinstance(error, BadInput) else 500, str(error), None
        return HTMLResponse(render("error", tz, visit=None, cause=cause), status, headers)

    routes = [route(address, page) for address, page in _PAGES.items()]
    app = Starlette(routes=routes, exception_handlers={HTTPException: explain, EventLogError: explain})
    app.state.runs = session_page.Runs()
    app.state.findings = {}
    return app
