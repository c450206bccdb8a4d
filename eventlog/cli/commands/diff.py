import click

from eventlog.cli.comparison import json_form, print_comparison
from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.output import print_json
from eventlog.replay.diff import diff_sessions
from eventlog.reports.filters import resolve_session


@click.command("diff")
@click.argument("a")
@click.argument("b")
@click.option("--json", "as_json", is_flag=True, help="Print one object, with every text whole.")
@db_option
def command(a: str, b: str, as_json: bool) -> None:
    """Show where two runs part, and how their settings, tool calls and costs differ.

    Example: eventlog diff 3f2a second-try
    """
    log = open_for_reading("costs")
    diff = diff_sessions(log, resolve_session(log, a), resolve_session(log, b))
    if as_json:
        print_json(json_form(diff))
    else:
        print_comparison(diff)
