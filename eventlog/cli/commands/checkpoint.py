import sys

import click

from eventlog.audit import verification
from eventlog.audit.notes import SigningKey
from eventlog.cli.auditing import checkpoint_option, key_option, open_as_it_is
from eventlog.cli.opening import db_option


@click.command("checkpoint")
@key_option
@checkpoint_option("Extend this earlier checkpoint, and read only the events after it.")
@db_option
def command(key: SigningKey | None, checkpoint: str | None) -> None:
    """Print a checkpoint of the log. Keep it where those who can write the log can't change it.

    \b
    eventlog checkpoint --key signing.key > today.checkpoint
    """
    sys.stdout.buffer.write(verification.checkpoint(open_as_it_is(), key=key, checkpoint=checkpoint).encode())
