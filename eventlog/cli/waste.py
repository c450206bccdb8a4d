"""The report of `tokens --waste`, for a terminal."""

import re

import click

from eventlog.cli.output import print_data, warn
from eventlog.cli.tables import Dollars, Number, PathText, id_shortener, note, print_table
from eventlog.display import local_time
from eventlog.log import EventLog
from eventlog.reports.waste import CauseTotal, WastedTurn, by_cause, waste_notes, wasted_turns
from projections import Filters
from projections.sessions import title_from
from projections.token_report import grand_total, sum_known, token_report

_TURNS_SHOWN = 3
_TOOL_AND_PATH = re.compile(r"\S+: \S+")


def print_waste(log: EventLog, filters: Filters, output: str) -> None:
    with log.store.snapshot() as db:
        rows = wasted_turns(db, filters)
        notes = list(waste_notes(db, filters, rows))
        spent = grand_total(token_report(db, filters, [])).cost_microdollars
    if output != "table":
        print_data(output, WastedTurn._fields, rows)
        for text in notes:
            warn(text)
        return
    totals, dollars = by_cause(rows), Dollars(row.cost_microdollars for row in rows)
    _print_totals(totals, dollars, spent)
    for total in totals:
        if total.turns:
            _print_worst_turns(log, filters, total, dollars)
    for text in notes:
        note(text)


def _print_totals(totals: list[CauseTotal], dollars: Dollars, spent: int | None) -> None:
    def cells(name: str, parts: list[CauseTotal]) -> list[object]:
        found = [part for part in parts if part.turns]
        cost = sum_known([part.cost_microdollars for part in found]) if found else 0
        return [
            name,
            sum(part.findings for part in found),
            sum(part.tokens for part in found),
            dollars(cost, sum(part.unpriced_tokens for part in found)),
            Number(f"{cost / spent:.1%}") if spent and cost is not None else None,
            "estimate" if any(part.cause.is_estimate for part in found) else "counters" if found else "",
        ]

    rows = [*(cells(total.cause.title, [total]) for total in totals), cells("total", totals)]
    headings = ("cause", "times", "tokens", "avoidable", "of all cost", "basis")
    print_table(headings, rows, optional=("tokens", "times", "of all cost"), total=True)


def _print_worst_turns(log: EventLog, filters: Filters, total: CauseTotal, dollars: Dollars) -> None:
    short = id_shortener(log)
    click.secho(f"\n{total.cause.title}", bold=True)
    click.echo(total.cause.advice)
    rows = [
        (
            local_time(turn.started_at, filters.tz),
            short(turn.session_id),
            dollars(turn.cost_microdollars, turn.unpriced_tokens),
            PathText(turn.detail) if _TOOL_AND_PATH.fullmatch(turn.detail) else turn.detail,
            turn.prompt and title_from(turn.prompt),
        )
        for turn in total.turns[:_TURNS_SHOWN]
    ]
    print_table(("started", "session", "avoidable", "what", "prompt"), rows, squeeze=("what", "prompt"))
