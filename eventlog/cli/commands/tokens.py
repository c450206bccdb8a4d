from typing import TYPE_CHECKING, Any

import click

from eventlog.cli.options import db_option, filter_options, open_for_reading, output_options, resolved
from eventlog.cli.output import plural, print_data, warn
from projections import Filters
from projections.costs import dollars
from projections.token_report import GROUPINGS, TokenTotals, grand_total, token_report

if TYPE_CHECKING:
    from eventlog.log import EventLog

_HEADINGS = ("input", "output", "cache write", "cache read", "total", "responses", "cache hits", "cost")
_MODELS_SHOWN = 5


def _groupings(_context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]) -> list[str]:
    names = list(dict.fromkeys(name.strip() for value in values for name in value.split(",")))
    for name in names:
        if name not in GROUPINGS:
            raise click.BadParameter(f"{name!r} is not one of {', '.join(GROUPINGS)}")
    return names


@click.command("tokens")
@click.option(
    "--by",
    multiple=True,
    callback=_groupings,
    metavar="GROUPING",
    help=f"Group by {', '.join(GROUPINGS)}; combine with commas.",
)
@click.option("--no-subagents", is_flag=True, help="With --session, leave out the subagents that it started.")
@filter_options
@output_options
@db_option
def command(by: list[str], no_subagents: bool, filters: Filters, output: str) -> None:
    """Total the tokens and their cost, counting each model call once.

    A subagent counts under the session that started it; `--by session,subagent` shows each apart.
    """
    if no_subagents and filters.session is None:
        raise click.UsageError("--no-subagents goes with --session; `--by subagent` sets them apart in any report")
    log = open_for_reading("costs")
    filters = resolved(log, filters)._replace(subagents=not no_subagents)
    with log.store.snapshot() as db:
        rows = token_report(db, filters, by)
        if output != "table":
            columns = [*(GROUPINGS[name][0] for name in by), *TokenTotals._fields]
            print_data(output, columns, (list(row.values()) for row in rows))
            return
        total = grand_total(rows)
        by_model = token_report(db, filters, ["model"]) if total.unpriced_tokens else []
    _print_table(log, by, rows, total)
    if total.unknown_responses:
        warn(f"The usage of {plural(total.unknown_responses, 'response')} is unknown, and is not in these totals.")
    if models := [row["model"] or "no model named" for row in by_model if row["unpriced_tokens"]]:
        names = ", ".join(models[:_MODELS_SHOWN]) + (", …" if len(models) > _MODELS_SHOWN else "")
        unpriced = plural(total.unpriced_tokens, "unpriced token")
        warn(f"The cost leaves out {unpriced} ({names}); `eventlog prices FILE` gives a price.")


def _print_table(log: "EventLog", by: list[str], rows: list[dict[str, Any]], total: TokenTotals) -> None:
    from eventlog.cli.tables import Number, print_table, short_ids

    short = short_ids(log) if {"session", "subagent"} & set(by) else {}

    def key(name: str, value: str | None) -> str | None:
        return short.get(value or "", value or "") if name in ("session", "subagent") else value

    def cells(totals: TokenTotals) -> list[Any]:
        hits, cost = totals.cache_hit_rate, totals.cost_microdollars
        money = None if cost is None else Number(dollars(cost) + ("+" if totals.unpriced_tokens else ""))
        return [*totals[:6], None if hits is None else Number(f"{hits:.0%}"), money]

    values = [list(row.values()) for row in rows]
    lines = [[*map(key, by, row), *cells(TokenTotals._make(row[len(by) :]))] for row in values]
    if by:
        lines.append(["total", *[""] * (len(by) - 1), *cells(total)])
    print_table((*by, *_HEADINGS), lines, squeeze=("project", "model"), total=bool(by))
