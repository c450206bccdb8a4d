from datetime import tzinfo
from typing import Any

import click

from eventlog.cli.opening import db_option, open_for_reading, open_for_writing
from eventlog.cli.options import absolute_if_relative, filter_options, output_options, resolved
from eventlog.cli.output import print_data
from eventlog.cli.tables import PathText, id_shortener, note, print_table
from eventlog.display import local_time
from eventlog.log import EventLog
from eventlog.reports.actions import ActionFilters, ActionReport, actions, map_tool
from projections import Filters
from projections.actions import KINDS, STATUSES
from projections.sessions import title_from


@click.command("actions")
@click.option("--kind", "kinds", multiple=True, type=click.Choice(KINDS), help="Only this kind; repeatable.")
@click.option("--status", "statuses", multiple=True, type=click.Choice(STATUSES), help="Only this outcome; repeatable.")
@click.option(
    "--file", metavar="PATH", callback=absolute_if_relative, help="Only this file: its path, or its last parts."
)
@click.option("--commit", metavar="HASH", help="Only the making of this commit.")
@click.option("--regex", metavar="PATTERN", help="Only where the target matches this regular expression.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the latest N.")
@click.option(
    "--map", "mappings", type=(str, click.Choice((*KINDS, "none")), str), multiple=True, metavar="TOOL KIND ARGUMENT",
    help="First record in the log that each call of TOOL is an action of this KIND, whose target is its ARGUMENT.",
)  # fmt: skip
@filter_options
@output_options
@db_option
def command(
    limit: int | None, mappings: tuple[tuple[str, str, str], ...], filters: Filters, output: str, **only: Any
) -> None:
    """List the commands run, files read or edited, fetches, searches and commits.

    It sees what tools were asked to do. A file that a shell command wrote shows only as that command.

    \b
    eventlog actions --file src/billing.py --kind edit --limit 1
    eventlog actions --commit 6706f44
    eventlog actions --kind command --regex 'rm +-[a-z]*r'
    """
    for tool, kind, argument in mappings:
        map_tool(open_for_writing(create=False), tool, None if kind == "none" else kind, argument)
    log = open_for_reading()
    with log.store.snapshot() as db:
        found = actions(db, resolved(log, filters)._replace(subagents=True), ActionFilters(**only), limit)[::-1]
    if output != "table":
        print_data(output, ActionReport._fields, found)
    elif found:
        _print(log, found, filters.tz)
    else:
        note("No action matches." + " What a shell command did to a file can't be seen here." * bool(only["file"]))


def _print(log: EventLog, found: list[ActionReport], tz: tzinfo | None) -> None:
    short = id_shortener(log)
    rows = [
        (
            *(local_time(each.occurred_at, tz), short(each.session_id), each.kind),
            f"exit {each.exit_code}" if each.exit_code and each.status == "error" else each.status,
            PathText(each.target) if each.target and each.kind in ("read", "edit") else each.target,
            "(typed by the person)" if each.actor == "person" else each.prompt and title_from(each.prompt),
        )
        for each in found
    ]
    headings = ("when", "session", "kind", "status", "target", "prompt")
    print_table(headings, rows, squeeze=("target", "prompt"), optional=("prompt", "session"))
