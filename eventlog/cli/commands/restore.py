from collections import Counter
from pathlib import Path

import click

from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.options import resolve_session
from eventlog.cli.output import warn
from eventlog.display import plural, printable
from eventlog.errors import BadInput
from eventlog.export.restore import KeptFile, kept_files, restore
from eventlog.log import EventLog
from eventlog.store.rows import check_id


@click.command("restore")
@click.argument("sessions", metavar="[SESSION...]", nargs=-1)
@click.option("--to", metavar="DIR", required=True, help="The folder to write under. It is made if need be.")
@db_option
def command(sessions: tuple[str, ...], to: str) -> None:
    """Write imported transcripts back, byte for byte, under their original paths.

    A session comes with its subagents and spilled outputs. With no SESSION, every file is restored.
    A different file that is already there is never overwritten.
    """
    if not to:
        raise click.BadParameter("it is empty", param_hint="--to")
    log = open_for_reading()
    files = {file for name in sessions for file in _files_of(log, name)} if sessions else kept_files(log)
    counts: Counter[str] = Counter()
    for file, outcome, cause in restore(log, files, Path(to).expanduser()):
        counts[outcome] += 1
        if cause:
            warn(f"{file.path}: not restored: {cause}")
    notes = [
        f"{counts[key]:,} {text}" for key, text in (("present", "already there"), ("failed", "failed")) if counts[key]
    ]
    click.echo(
        printable(f"Restored {plural(counts['written'], 'file')} to {to}{'; ' if notes else ''}{', '.join(notes)}.")
    )
    if counts["failed"]:
        raise click.exceptions.Exit(1)


def _files_of(log: EventLog, name: str) -> list[KeptFile]:
    check_id("session id", name)
    # An empty file makes no session, so only its whole id names it.
    session_id = name if log.store.version(name) else resolve_session(log, name)
    if files := kept_files(log, session_id):
        return files
    raise BadInput(f"{session_id} has no file of its own to restore; `eventlog export` writes any session")
