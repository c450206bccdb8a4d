from collections.abc import Callable
from datetime import tzinfo
from operator import attrgetter
from typing import Any

import click

from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.options import filter_options, in_order, order_options, output_options, resolved
from eventlog.cli.output import print_data
from eventlog.cli.tables import Dollars, Number, duration, id_shortener, note, print_table, project_shortener
from eventlog.display import local_time
from eventlog.log import EventLog
from eventlog.reports.turns import ContextShare, TurnReport, context_by_source, turns
from projections import Filters
from projections.sessions import title_from

_ORDERS: dict[str, Callable[[TurnReport], Any]] = {
    "cost": attrgetter("cost_microdollars"),
    "tokens": attrgetter("total_tokens"),
    "context": attrgetter("context_tokens"),
    "duration": attrgetter("duration_ms"),
    "calls": attrgetter("tool_calls"),
    "failures": attrgetter("failed_calls"),
}
_HEADINGS = (
    "started",
    "session",
    "project",
    "branch",
    "took",
    "calls",
    "failed",
    "tokens",
    "context",
    "cost",
    "prompt",
)


@click.command("turns")
@order_options(*_ORDERS)
@click.option("--roll-up", is_flag=True, help="Count each subagent under the prompt that started it.")
@click.option("--context", is_flag=True, help="With --session: show what filled its context, by tool.")
@filter_options
@output_options
@db_option
def command(sort: str | None, limit: int | None, roll_up: bool, context: bool, filters: Filters, output: str) -> None:
    """List each prompt with the time, calls, tokens and money that it took.

    \b
    eventlog turns --since yesterday
    eventlog turns --roll-up --sort cost --limit 10
    eventlog turns --session 3f2a --context
    """
    if context and (filters != Filters(filters.session or "", subagents=True) or sort or limit or roll_up):
        raise click.UsageError("--context goes with --session, and with no other filter or order")
    log = open_for_reading("costs")
    filters = resolved(log, filters)
    with log.store.snapshot() as db:
        if context:
            _print_context(context_by_source(db, filters.session or ""), output)
            return
        shown = in_order(turns(db, filters, roll_up=roll_up), _ORDERS.get(sort or ""), limit)
    if output != "table":
        print_data(output, TurnReport._fields, shown)
    else:
        _print_turns(log, shown, filters.tz)


def _print_turns(log: EventLog, shown: list[TurnReport], tz: tzinfo | None) -> None:
    short, project = id_shortener(log), project_shortener(log)
    dollars = Dollars(turn.cost_microdollars for turn in shown)
    rows = [
        (
            *(local_time(turn.started_at, tz), short(turn.session_id), project(turn.project), turn.branch),
            *(duration(turn.duration_ms), turn.tool_calls, turn.failed_calls, turn.total_tokens, turn.context_tokens),
            dollars(turn.cost_microdollars, turn.unpriced_tokens),
            turn.prompt and f"{'└ ' if turn.parent_session_id else ''}{title_from(turn.prompt)}",
        )
        for turn in shown
    ]
    optional = ("context", "branch", "tokens", "failed", "project", "calls", "session")
    print_table(_HEADINGS, rows, squeeze=("project", "branch", "prompt"), optional=optional)
    if any(turn.parent_session_id for turn in shown):
        note("└ marks a subagent's prompt; --roll-up counts it under the prompt that started it.")


def _print_context(shares: list[ContextShare], output: str) -> None:
    if output != "table":
        print_data(output, ContextShare._fields, shares)
        return
    total = sum(share.tokens for share in shares)
    rows = [(*share, Number(f"{share.tokens / total:.0%}") if total else None) for share in shares]
    print_table(("source", "characters", "tokens", "share"), rows, squeeze=("source",))
    note("Tokens are an estimate: the growth of each request, shared among the new texts by their length.")
