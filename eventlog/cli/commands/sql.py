import sys
from typing import Any

import click

from eventlog.built_in import deferred_in, needed
from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.options import one_value_each, output_options
from eventlog.cli.output import plain, print_data
from eventlog.store.query import query


@click.command("sql")
@click.argument("sql", metavar="[QUERY]", required=False)
@click.option(
    "-p", "--param", "parameters", type=(str, str), multiple=True, metavar="NAME VALUE",
    help="The text for :NAME in the query. Use CAST(:NAME AS INTEGER) for a number.",
)  # fmt: skip
@output_options
@db_option
def command(sql: str | None, parameters: tuple[tuple[str, str], ...], output: str) -> None:
    """Run one read-only SQL query. Ctrl-C stops it.

    With no QUERY, or with -, it is read from standard input. The tables are sessions, turns, actions, messages,
    responses, token_totals, costs, tool_calls, tags and events. It also has median() and REGEXP.

    \b
    eventlog sql "select name, input from tool_calls where status = :s" -p s error
    eventlog sql "pragma table_info(tool_calls)"
    """
    if sql is None and sys.stdin.isatty():
        raise click.UsageError("give a query, or pipe one in")
    if sql is None or sql == "-":
        sql = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")
    deferred = deferred_in(sql)
    log = open_for_reading(*deferred)
    values = one_value_each((name.removeprefix(":"), value) for name, value in parameters)
    with query(log.path, sql, values, needed(*deferred)) as (columns, rows):
        if output != "table":
            print_data(output, columns, rows)
        elif columns:
            from eventlog.cli.tables import Number, print_table

            def cell(value: Any) -> Any:  # A year or an id must not get a thousands separator.
                return Number(str(value)) if isinstance(value, int | float) else plain(value)

            print_table(
                columns,
                ([cell(value) for value in row] for row in rows),
                squeeze=columns if sys.stdout.isatty() else (),
            )
