import click

from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.options import filter_options, output_options, resolved
from eventlog.cli.output import print_data
from eventlog.cli.tables import duration, id_shortener, print_table
from eventlog.display import local_time
from eventlog.reports.pruned import saying_pruned
from projections import Filters
from projections.tool_calls import STATUS_FILTERS, ToolCall, tool_calls


@click.command("calls")
@click.option("--tool", metavar="NAME", help="Only calls of this tool, spelt as `eventlog tools` shows it.")
@click.option("--status", type=click.Choice(STATUS_FILTERS), help="Only calls that ended this way.")
@filter_options
@output_options
@db_option
def command(tool: str | None, status: str | None, filters: Filters, output: str) -> None:
    """List each tool call with its result.

    \b
    eventlog calls --tool Bash --status error --since yesterday
    """
    log = open_for_reading()
    with log.store.snapshot() as db:
        calls = (saying_pruned(db, call) for call in tool_calls(db, resolved(log, filters, tool), tool, status))
        if output != "table":
            print_data(output, ToolCall._fields, calls)
            return
        short = id_shortener(log)
        rows = (
            (
                short(call.session_id),
                local_time(call.called_at, filters.tz),
                call.name,
                "denied" if call.denied else call.status,
                duration(call.duration_ms),
                call.input,
                call.output,
            )
            for call in calls
        )
        headings = ("session", "called", "tool", "status", "took", "input", "output")
        print_table(headings, rows, squeeze=("tool", "input", "output"), optional=("took", "session", "output"))
