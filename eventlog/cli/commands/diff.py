import click

from eventlog.cli.comparison import as_json, print_comparison
from eventlog.cli.options import db_option, open_for_reading, resolve_session
from eventlog.cli.output import print_json
from eventlog.replay.diff import diff_sessions


@click.command("diff")
@click.argument("a")
@click.argument("b")
@click.option("--json", "is_json", is_flag=True, help="Print one object, with every text whole.")
@db_option
def command(a: str, b: str, is_json: bool) -> None:
    """Show where two runs part, and how their tool calls and tokens differ."""
    log = open_for_reading()
    diff = diff_sessions(log, resolve_session(log, a), resolve_session(log, b))
    if is_json:
        print_json(as_json(diff))
    else:
        print_comparison(diff)
