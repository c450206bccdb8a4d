import click

from eventlog.cli.options import db_option, filter_options, open_for_reading, output_options, resolved
from eventlog.cli.output import plural, print_data, warn
from projections import Filters
from projections.token_report import GROUPINGS, TokenTotals, token_report, token_totals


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
    metavar="|".join(GROUPINGS),
    help="Group by this; combine with commas.",
)
@filter_options
@output_options
@db_option
def command(by: list[str], filters: Filters, output: str) -> None:
    """Total the tokens, counting each model call once."""
    log = open_for_reading()
    filters = resolved(log, filters)
    with log.store.snapshot() as db:
        rows = [list(row.values()) for row in token_report(db, filters, by)]
        if output != "table":
            print_data(output, [*(GROUPINGS[name][0] for name in by), *TokenTotals._fields], rows)
            return
        total = token_totals(db, filters)

    from eventlog.cli.tables import print_table, short_ids

    if "session" in by:
        short, column = short_ids(log), by.index("session")
        for row in rows:
            row[column] = short[row[column]]
    if by:
        rows.append(["total", *[""] * (len(by) - 1), *total])
    headings = (*by, "input", "output", "cache write", "cache read", "total", "responses")
    print_table(headings, [row[:-1] for row in rows], squeeze=("project", "model"), total=bool(by))
    if total.unknown_responses:
        warn(f"The usage of {plural(total.unknown_responses, 'response')} is unknown, and is not in these totals.")
