"""The pages that cover many sessions: the overview, the list with its search, actions, tools, calls and waste."""

from collections import defaultdict
from collections.abc import Callable
from sqlite3 import Connection
from typing import Any

from starlette.responses import Response

from eventlog.reports import actions as action_reports
from eventlog.reports import names, session_details
from eventlog.reports import tools as tool_reports
from eventlog.reports.filters import UNKNOWN_PROJECT, BadFilter, doubts, read_pattern
from eventlog.reports.pruned import branch_notes, pruned_notes
from eventlog.reports.risks.rules import Risks
from eventlog.reports.sessions import session_row, session_rows, sessions_where
from eventlog.reports.waste import by_cause, waste_notes, wasted_turns
from eventlog.web import charts
from eventlog.web.visit import Visit
from projections import Filters
from projections.actions import KINDS
from projections.actions import STATUSES as ACTION_STATUSES
from projections.search import KINDS as SEARCH_KINDS
from projections.search import search
from projections.sessions import STATUSES as SESSION_STATUSES
from projections.token_report import TAG_GROUPING, TokenTotals, grand_total, token_report
from projections.tool_calls import STATUS_FILTERS

PAGE_ROWS = 50
RECENT_SESSIONS = 6
SLOWEST_CALLS = 10
WASTED_TURNS = 10

Values = dict[str, Any]


def _tags(db: Connection, period: Filters) -> list[str]:
    """People's own tags come before the agents' versions, of which there are many."""
    return sorted(names.tags(db, period), key=lambda tag: tag.startswith("agent_version="))


_CHOICES: dict[str, Callable[[Connection, Filters], Any]] = {
    "agents": names.agents,
    "branches": names.branches,
    "tags": _tags,
    "tools": names.tools,
    "kinds": lambda *_: KINDS,
    "action statuses": lambda *_: ACTION_STATUSES,
    "call statuses": lambda *_: STATUS_FILTERS,
    "session statuses": lambda *_: SESSION_STATUSES,
}


def report(*needs: str) -> Callable[[Callable[[Visit, Connection], Values]], Callable[[Visit], Response]]:
    """Makes a page of a function that gives its figures. A wrong filter is explained beside its field instead."""

    def decorate(figures: Callable[[Visit, Connection], Values]) -> Callable[[Visit], Response]:
        def page(visit: Visit) -> Response:
            visit.catch_up(*needs, *(["search"] if "q" in visit.query else []))
            with visit.log.store.snapshot() as db:
                try:
                    values: Values = figures(visit, db) | {"only_session": session_row(db, visit.filters.session)}
                    values["notes"] = [*branch_notes(db, visit.filters), *values.get("notes", ())]
                    problems, status, period = doubts(db, visit.filters, visit.query.get("tool")), 200, visit.filters
                except BadFilter as error:
                    values, problems, status = {"only_session": None}, {error.field: error.cause}, 400
                    period = Filters()
                projects = names.project_labels(names.projects(db, period)) | {UNKNOWN_PROJECT: "unknown"}
                form = {"projects": projects, "choices": lambda kind: _CHOICES[kind](db, period), "problems": problems}
                return visit.answer(figures.__name__, status, is_refused=status != 200, **form, **values)

        return page

    return decorate


@report("costs")
def overview(visit: Visit, db: Connection) -> Values:
    keys = dict.fromkeys(tag.partition("=")[0] for tag in _tags(db, visit.filters))
    splits = ["model", "project", *(TAG_GROUPING + key for key in keys)]
    by = visit.query.get("by", "")
    by = by if by == "project" or by.startswith(TAG_GROUPING) else "model"
    columns = list(dict.fromkeys(("model", "project", by)))
    rows = token_report(db, visit.filters, ["day", *columns])
    groups = {column: _totals_by(rows, column) for column in columns}
    charted, left_out = charts.chartable(rows)
    return {
        "by": by,
        "splits": dict.fromkeys([*splits, by]),
        "groups": groups,
        "spent_on": _projects_by(rows, by),
        "total": grand_total(rows),
        "undated": grand_total([row for row in left_out if not row["day"]]),
        "outliers": [row for row in left_out if row["day"]],
        "token_chart": charts.stacked_bars(charted, by, list(groups[by]), "total_tokens"),
        "cost_chart": charts.stacked_bars(charted, by, list(groups[by]), "cost_microdollars"),
        "colours": charts.COLOURS,
        "tools": tool_reports.tool_summaries(db, visit.filters),
        "sessions": session_rows(db, visit.filters, limit=RECENT_SESSIONS),
    }


def _totals_by(rows: list[Values], column: str) -> dict[str | None, TokenTotals]:
    """The totals of each group, the largest first."""
    totals = {name: grand_total(members) for name, members in _grouped(rows, column).items()}
    return dict(sorted(totals.items(), key=lambda group: -(group[1].total_tokens or 0)))


def _projects_by(rows: list[Values], column: str) -> dict[str | None, list[tuple[str | None, TokenTotals]]]:
    """The projects of each group, the costliest first."""
    return {
        name: sorted(_totals_by(members, "project").items(), key=lambda project: -(project[1].cost_microdollars or 0))
        for name, members in _grouped(rows, column).items()
    }


def _grouped(rows: list[Values], column: str) -> dict[str | None, list[Values]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return groups


@report("costs")
def sessions(visit: Visit, db: Connection) -> Values:
    text = visit.query.get("q", "").strip() or None
    skip, status = _skip(visit), visit.query.get("status")
    if "sort" in visit.query:  # Most columns are totals, so every session has to be added up first.
        rows = visit.sorted(session_rows(db, visit.filters, -1, text=text, status=status))[skip:]
    else:
        rows = session_rows(db, visit.filters, PAGE_ROWS + 1, skip, text=text, status=status)
    kinds, within = [kind for kind in SEARCH_KINDS if kind != "title"], sessions_where(db, status)
    hits = search(db, text, visit.filters, skip + PAGE_ROWS + 1, kinds, within)[skip:] if text else []
    notes = pruned_notes(db, visit.filters) if text else []
    return {"sessions": rows[:PAGE_ROWS], "hits": hits[:PAGE_ROWS], "notes": notes, **_paged(visit, db, hits, rows)}


@report()
def actions(visit: Visit, db: Connection) -> Values:
    kind, status, file, regex = map(visit.query.get, ("kind", "status", "file", "regex"))
    is_risky = "risky" in visit.query
    only = action_reports.ActionFilters([kind] if kind else [], [status] if status else [], file, None, regex, is_risky)
    found = action_reports.actions(db, visit.filters, only, PAGE_ROWS + 1, _skip(visit), Risks(visit.log.path))
    return {
        "actions": found[:PAGE_ROWS],
        "pattern": read_pattern("regex", regex) if regex else None,
        "project_of": names.projects_of(db, [action.session_id for action in found]),
        "notes": pruned_notes(db, visit.filters),
        "unchecked": action_reports.unreadable_actions(db, visit.filters) if is_risky else 0,
        **_paged(visit, db, found),
    }


@report()
def tools(visit: Visit, db: Connection) -> Values:
    slowest = tool_reports.calls(db, visit.filters, SLOWEST_CALLS, slowest=True)
    return {
        "tools": visit.sorted(tool_reports.tool_summaries(db, visit.filters)),
        "calls": [call for call in slowest if call.duration_ms is not None],
        "polled": session_details.polled_errors(db, slowest),
        "titles": names.titles(db, [call.session_id for call in slowest]),
        "notes": pruned_notes(db, visit.filters),
    }


@report()
def calls(visit: Visit, db: Connection) -> Values:
    # A result with no call may name no tool, so here a blank name is a name.
    tool = "" if "unnamed" in visit.query else visit.query.get("tool")
    status, slowest = visit.query.get("status"), visit.query.get("order") == "slowest"
    found = tool_reports.calls(
        db, visit.filters, PAGE_ROWS + 1, _skip(visit), tool=tool, status=status, slowest=slowest
    )
    polled, notes = session_details.polled_errors(db, found), pruned_notes(db, visit.filters)
    return {"calls": found[:PAGE_ROWS], "polled": polled, "notes": notes, **_paged(visit, db, found)}


@report("costs")
def waste(visit: Visit, db: Connection) -> Values:
    found = wasted_turns(db, visit.filters)
    causes = [total for total in by_cause(found) if total.turns]
    return {"causes": causes, "turns_shown": WASTED_TURNS, "notes": list(waste_notes(db, visit.filters, found))}


def _skip(visit: Visit) -> int:
    return ((visit.number("page") or 1) - 1) * PAGE_ROWS


def _paged(visit: Visit, db: Connection, rows: list[Any], *others: list[Any]) -> Values:
    """Each list has one more row than a page holds, if there is one."""
    has_more = any(len(each) > PAGE_ROWS for each in (rows, *others))
    titles = names.titles(db, [row.session_id for row in rows])
    return {"page": visit.number("page") or 1, "has_more": has_more, "titles": titles}
