import re
import sys
from typing import Any

import click

from eventlog.built_in import deferred_in, needed
from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.options import mention_pruned, one_value_each, output_options
from eventlog.cli.output import plain, print_data
from eventlog.store.query import query
from projections import Filters

# The tables and columns that docs/schema.md and docs/costs.md promise. The file has others, which are internal.
_COUNTERS = "input_tokens output_tokens cache_creation_input_tokens cache_read_input_tokens"
_CALL = f"response_key session_id position occurred_at model {_COUNTERS} cache_creation_1h_input_tokens"
PUBLIC_COLUMNS = {
    "sessions": """session_id parent_session_id forked_from agent project folder title started_at ended_at
        message_count status cost_microdollars""",
    "turns": """session_id position end_position prompt started_at ended_at branch permission_mode responses tool_calls
        failed_calls denied_calls total_tokens context_tokens cost_microdollars""",
    "actions": "session_id position turn_position occurred_at actor kind target status exit_code tool permission_mode",
    "messages": "position session_id version role text occurred_at model injected",
    "tool_calls": """session_id tool_use_id name input output status called_at duration_ms inherited call_position
        call_block result_position result_block denied""",
    "responses": f"{_CALL} stop_reason",
    "costs": f"{_CALL} cost_microdollars priced_as price_source tier",
    "token_totals": f"session_id {_COUNTERS} total_tokens responses unknown_responses",
    "tags": "session_id key value",
    "events": "position session_id version event_id type occurred_at recorded_at data salt commitment leaf",
}
_PRUNABLE = re.compile(r"\b(text|prompt|target|input|output|search)\b", re.IGNORECASE)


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

    With no QUERY at a terminal, it lists the tables and their columns. Otherwise, or with -, the query is read from
    standard input. It also has median() and REGEXP.

    \b
    eventlog sql "select name, input from tool_calls where status = :s" -p s error
    eventlog sql
    """
    if sql is None and sys.stdin.isatty():
        _print_tables()
        return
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
    if _PRUNABLE.search(sql):
        mention_pruned(log, Filters())


def _print_tables() -> None:
    formatter = click.HelpFormatter()
    formatter.write_dl([(table, ", ".join(columns.split())) for table, columns in PUBLIC_COLUMNS.items()])
    click.echo(formatter.getvalue(), nl=False)
