import click

from eventlog.cli.opening import db_option, open_for_writing
from eventlog.display import plural


@click.command("rebuild")
@click.argument("names", metavar="[PROJECTION]...", nargs=-1)
@db_option
def command(names: tuple[str, ...]) -> None:
    """Rebuild the report tables from the events, which stay as they are.

    A PROJECTION is a name in the table `projections`, such as sessions or search. Default: all. It also puts
    back eventlog's own indexes and triggers. You need this only if `eventlog verify` tells you so.

    \b
    eventlog rebuild
    """
    log = open_for_writing(create=False)
    log.rebuild(*names)
    rebuilt = names or [projection.name for projection in log.projections]
    click.echo(f"Rebuilt {', '.join(rebuilt)} from {plural(log.position, 'event')}.")
