import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import click

from eventlog.cli.importing import WORKERS, in_words, say_notice
from eventlog.cli.opening import db_option, open_for_writing
from eventlog.cli.output import warn
from eventlog.errors import BadInput
from eventlog.ingest.discovery import TranscriptFolder, usual_folders
from eventlog.ingest.watch import watch


@click.command("watch")
@click.argument("paths", metavar="[DIR...]", nargs=-1)
@db_option
def command(paths: tuple[str, ...]) -> None:
    """Import transcripts, and keep importing as they grow.

    With no DIR, watch the usual folders of every supported agent, even those that don't exist yet.
    It runs until it is interrupted.

    \b
    eventlog watch runs/
    """
    if "" in paths:  # As from an unset variable. It would stand for the current folder.
        raise click.UsageError("a DIR is empty")
    folders = [_named(path) for path in paths] or usual_folders()
    log = open_for_writing()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # That is how a service is stopped.
    with suppress(KeyboardInterrupt):
        present = [folder for folder in folders if os.path.isdir(folder.path)]  # noqa: PTH112 (it never raises)
        for folder in present:
            warn(f"Watching {folder.path}{f' ({folder.agent})' if folder.agent else ''}")
        if not present:
            warn("No agent has a folder yet; watching for one to appear.")
        for number, summary in enumerate(watch(log, folders, say_notice, workers=WORKERS)):
            # A service's journal should not get a line for each message.
            if number == 0 or (summary.events and sys.stdout.isatty()):
                click.echo(in_words(summary))


def _named(name: str) -> TranscriptFolder:
    path = Path(os.path.abspath(name))  # noqa: PTH100 (a link keeps its own name)
    if not path.is_dir():
        raise BadInput(f"{name} is not a folder" if path.exists() else f"there is no folder {name}")
    return TranscriptFolder(path, path)
