import click

from eventlog.cli.options import db_option, open_for_writing
from eventlog.display import plural


@click.command("rebuild")
@click.argument("names", metavar="[PROJECTION]...", nargs=-1)
@db_option
def command(names: tuple[str, ...]) -> None:
    """Fold the projections afresh from the events, which stay as they are."""
    log = open_for_writing(create=False)
    log.rebuild(*names)
    rebuilt = names or [each.name for each in log.projections]
    click.echo(f"Rebuilt {', '.join(rebuilt)} from {plural(log.position, 'event')}.")
