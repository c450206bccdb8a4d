"""The pages that cover many sessions: the overview, the list with its search, tools and calls."""

from collections import defaultdict
from sqlite3 import Connection
from typing import Any

from starlette.responses import Response

from eventlog.reports import names
from eventlog.reports import tools as tool_reports
from eventlog.reports.sessions import session_row, session_rows
from eventlog.web import charts
from eventlog.web.visit import Visit
from projections import tool_calls
from projections.search import search
from projections.sessions import STATUSES as SESSION_STATUSES
from projections.token_report import TokenTotals, grand_total, token_report

PAGE_ROWS = 50
RECENT_SESSIONS = 6
SLOWEST_CALLS = 10


def overview(visit: Visit) -> Response:
    visit.catch_up("costs")
    by = "project" if visit.query.get("by") == "project" else "model"
    with visit.log.store.snapshot() as db:
        rows = token_report(db, visit.filters, ["day", "model", "project"])
        groups = {name: _totals_by(rows, name) for name in ("model", "project")}
        return visit.answer(
            "overview",
            by=by,
            groups=groups,
            total=grand_total(rows),
            undated=grand_total([row for row in rows if not row["day"]]),
            token_chart=charts.stacked_bars(rows, by, list(groups[by]), "total_tokens"),
            cost_chart=charts.stacked_bars(rows, by, list(groups[by]), "cost_microdollars"),
            colours=charts.COLOURS,
            tools=tool_reports.tool_summaries(db, visit.filters),
            sessions=session_rows(db, visit.filters, limit=RECENT_SESSIONS),
            **_filter_choices(db, visit),
        )


def _totals_by(rows: list[dict[str, Any]], column: str) -> dict[str | None, TokenTotals]:
    """The totals of each group, the largest first."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    totals = {name: grand_total(members) for name, members in groups.items()}
    return dict(sorted(totals.items(), key=lambda group: -(group[1].total_tokens or 0)))


def sessions(visit: Visit) -> Response:
    text = visit.query.get("q", "").strip() or None
    visit.catch_up("costs", *(["search"] if text else []))
    page = visit.number("page") or 1
    skip, agent, status = (page - 1) * PAGE_ROWS, visit.query.get("agent"), visit.query.get("status")
    with visit.log.store.snapshot() as db:
        rows = session_rows(db, visit.filters, PAGE_ROWS + 1, skip, text=text, agent=agent, status=status)
        hits = search(db, text, visit.filters, skip + PAGE_ROWS + 1)[skip:] if text else []
        return visit.answer(
            "sessions",
            text=text,
            sessions=rows[:PAGE_ROWS],
            hits=hits[:PAGE_ROWS],
            titles=names.titles(db, [hit.session_id for hit in hits]),
            page=page,
            has_more=max(len(rows), len(hits)) > PAGE_ROWS,
            agents=names.agents(db),
            statuses=SESSION_STATUSES,
            **_filter_choices(db, visit),
        )


def tools(visit: Visit) -> Response:
    visit.catch_up()
    with visit.log.store.snapshot() as db:
        slowest = tool_reports.calls(db, visit.filters, SLOWEST_CALLS, slowest=True)
        return visit.answer(
            "tools",
            tools=tool_reports.tool_summaries(db, visit.filters),
            calls=[call for call in slowest if call.duration_ms is not None],
            titles=names.titles(db, [call.session_id for call in slowest]),
            **_filter_choices(db, visit),
        )


def calls(visit: Visit) -> Response:
    visit.catch_up()
    page = visit.number("page") or 1
    # A result with no call may name no tool, so here a blank name is a name.
    tool = "" if "unnamed" in visit.query else visit.query.get("tool")
    status, slowest = visit.query.get("status"), visit.query.get("order") == "slowest"
    with visit.log.store.snapshot() as db:
        skip = (page - 1) * PAGE_ROWS
        found = tool_reports.calls(db, visit.filters, PAGE_ROWS + 1, skip, tool=tool, status=status, slowest=slowest)
        return visit.answer(
            "calls",
            calls=found[:PAGE_ROWS],
            titles=names.titles(db, [call.session_id for call in found]),
            page=page,
            has_more=len(found) > PAGE_ROWS,
            names=names.tools(db),
            statuses=tool_calls.STATUSES,
            **_filter_choices(db, visit),
        )


def _filter_choices(db: Connection, visit: Visit) -> dict[str, Any]:
    return {
        "projects": names.project_labels(names.projects(db)),
        "only_session": session_row(db, visit.filters.session),
    }
