import click

from eventlog.cli.opening import db_option, open_for_writing
from eventlog.display import plural


@click.command("rebuild")
@click.argument("names", metavar="[PROJECTION]...", nargs=-1)
@db_option
def command(names: tuple[str, ...]) -> None:
    """Rebuild the report tables from the events, which stay as they are.

    A PROJECTION is sessions, tokens, tool_calls, costs or search. Default: all. You need this only
    if one of their tables was changed by hand, or `eventlog verify` finds one damaged.
    """
    log = open_for_writing(create=False)
    log.rebuild(*names)
    rebuilt = names or [each.name for each in log.projections]
    click.echo(f"Rebuilt {', '.join(rebuilt)} from {plural(log.position, 'event')}.")
