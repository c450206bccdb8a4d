import sys
from collections.abc import Callable
from datetime import tzinfo
from typing import Any

import click

from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.options import filter_options, in_order, order_options, output_options, resolved
from eventlog.cli.output import print_data
from eventlog.cli.tables import Dollars, id_shortener, note, print_table, project_shortener
from eventlog.display import local_time, plural
from eventlog.log import EventLog
from eventlog.reports.sessions import SessionCost, sessions_with_costs
from projections import Filters
from projections.sessions import SessionSummary

_ORDERS: dict[str, Callable[[SessionCost], Any]] = {
    "cost": lambda row: row.cost_microdollars,
    "tokens": lambda row: row.total_tokens,
    "messages": lambda row: row.summary.message_count,
    "started": lambda row: row.summary.started_at,
    "ended": lambda row: row.summary.ended_at,
}


@click.command("sessions")
@order_options(*_ORDERS)
@click.option("--all", "show_all", is_flag=True, help="At a terminal, show empty and warm-up sessions too.")
@filter_options
@output_options
@db_option
def command(sort: str | None, limit: int | None, show_all: bool, filters: Filters, output: str) -> None:
    """List sessions and their cost, oldest first, with subagents under their parent.

    With a period, it lists the sessions that did something in it, and what they spent in it.

    \b
    eventlog sessions --since 7d
    eventlog sessions --project . --sort cost --limit 10
    """
    log = open_for_reading("costs")
    with log.store.snapshot() as db:
        every = sessions_with_costs(db, resolved(log, filters))
    hides_idle = output == "table" and sys.stdout.isatty() and not show_all
    listed = [row for row in every if not (hides_idle and row.is_idle and row.summary.session_id != filters.session)]
    shown = in_order(listed, _ORDERS.get(sort or ""), limit)
    if output != "table":
        print_data(output, (*SessionSummary._fields, *SessionCost._fields[1:]), (row[0] + row[1:] for row in shown))
        return
    _print(log, shown, filters.tz, nested=sort is None)
    if hidden := len(every) - len(listed):
        note(f"Left out {plural(hidden, 'empty or warm-up session')}; --all shows them.")


def _print(log: EventLog, shown: list[SessionCost], tz: tzinfo | None, *, nested: bool) -> None:
    short, project, dollars = id_shortener(log), project_shortener(log), Dollars(row.cost_microdollars for row in shown)
    depths: dict[str | None, int] = {}
    rows = []
    for session, _, microdollars, unpriced_tokens in shown:
        depth = depths[session.session_id] = depths.get(session.parent_session_id, -1) + 1 if nested else 0
        name = f"{'  ' * (depth - 1)}{'└ ' if depth else ''}{short(session.session_id)}"
        started, cost = local_time(session.started_at, tz), dollars(microdollars, unpriced_tokens)
        rows.append(
            (name, started, project(session.project), session.message_count, session.status, cost, session.title)
        )
    headings = ("session", "started", "project", "messages", "status", "cost", "title")
    print_table(headings, rows, squeeze=("project", "title"), optional=("status", "messages", "project"))
