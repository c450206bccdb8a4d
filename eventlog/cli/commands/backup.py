import click

from eventlog.audit.backups import backup
from eventlog.cli.auditing import open_as_it_is, say
from eventlog.cli.opening import db_option
from eventlog.display import plural


@click.command("backup")
@click.argument("path")
@db_option
def command(path: str) -> None:
    """Copy the log to PATH, a new file, and verify the copy. Writers can carry on meanwhile."""
    result = backup(open_as_it_is(), path)
    say(f"Copied {plural(result.events, 'event')} to {path}, and verified the copy.")
