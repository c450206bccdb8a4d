import sys

import click

from eventlog.audit.notes import SigningKey
from eventlog.audit.verification import checkpoint
from eventlog.cli.auditing import key_option, open_as_it_is
from eventlog.cli.opening import db_option


@click.command("checkpoint")
@key_option
@db_option
def command(key: SigningKey | None) -> None:
    """Print a checkpoint of the log. Keep it where those who can write the log can't change it.

    \b
    eventlog checkpoint --key signing.key > today.checkpoint
    """
    sys.stdout.buffer.write(checkpoint(open_as_it_is(), key=key).encode())
