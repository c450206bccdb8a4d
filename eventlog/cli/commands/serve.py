from datetime import tzinfo

import click

from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.options import needs_extra, tz_option


@click.command("serve")
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help="The port; 0 is any free one. Default: 8411 if free."
)
@tz_option
@db_option
def command(port: int | None, tz: tzinfo | None) -> None:
    """Browse the log in a read-only viewer on this machine.

    \b
    eventlog serve --port 8300
    """
    with needs_extra("viewer"):
        from eventlog.web.server import serve

    def announce(address: str) -> None:
        click.echo(address)
        click.echo("Open this address to browse the log. Ctrl-C stops the viewer.", err=True)

    with open_for_reading("costs") as log:
        path = log.path
    serve(path, port, tz, announce)
