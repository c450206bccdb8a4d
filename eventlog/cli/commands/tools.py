import click

from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.options import filter_options, output_options, resolved
from eventlog.cli.output import print_data
from eventlog.cli.tables import Number, duration, note, print_table
from eventlog.display import plural
from eventlog.reports.tools import ToolSummary, tool_summaries
from projections import Filters


@click.command("tools")
@filter_options
@output_options
@db_option
def command(filters: Filters, output: str) -> None:
    """Show each tool's calls, failure rate and duration.

    A call that a person or a policy refused is counted as denied, and not as failed.

    \b
    eventlog tools --since 7d --project .
    """
    log = open_for_reading()
    with log.store.connection() as db:
        tools = tool_summaries(db, resolved(log, filters))
    if output != "table":
        print_data(output, ToolSummary._fields, tools)
        return
    rows = [
        (
            tool.name or None,
            tool.calls,
            tool.errors,
            None if tool.failure_rate is None else Number(f"{tool.failure_rate:.1%}"),
            tool.denied,
            tool.unanswered,
            duration(tool.mean_duration_ms),
            duration(tool.max_duration_ms),
        )
        for tool in tools
    ]
    headings = ("tool", "calls", "failed", "failure rate", "denied", "unanswered", "mean", "longest")
    print_table(headings, rows, squeeze=("tool",), optional=("longest", "unanswered"))
    notes = {
        ("call", "with an unknown outcome"): sum(tool.unknown for tool in tools),
        ("call", "with an unknown duration"): sum(tool.unknown_durations for tool in tools),
        ("result", "with no call"): sum(tool.orphans for tool in tools),
    }
    if said := [f"{plural(count, noun)} {what}" for (noun, what), count in notes.items() if count]:
        note(f"{'; '.join(said)}.")
