import click

from eventlog.cli.opening import db_option, open_for_writing
from eventlog.display import printable
from eventlog.reports.filters import resolve_session


@click.command("fork")
@click.argument("session")
@click.option("--version", type=click.IntRange(1), metavar="N", help="Share the history up to here. Default: all.")
@click.option("--into", metavar="ID", help="The id of the new session. Default: a random one.")
@db_option
def command(session: str, version: int | None, into: str | None) -> None:
    """Start a session that shares another's history, and print its id.

    Nothing is copied, and no token counts twice. `eventlog replay` shows each message's version.

    Example: eventlog fork 3f2a --version 6 --into second-try
    """
    log = open_for_writing(create=False)
    click.echo(printable(log.fork(resolve_session(log, session), version=version, into=into)))
