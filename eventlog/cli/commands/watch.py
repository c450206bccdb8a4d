import glob
import os
import signal
import sys
from contextlib import nullcontext, suppress
from pathlib import Path

import click

from eventlog.audit.delivery import delivering, destination
from eventlog.audit.notes import SigningKey
from eventlog.cli.auditing import key_option
from eventlog.cli.importing import WORKERS, in_words, say_notice
from eventlog.cli.opening import db_option, open_for_writing
from eventlog.cli.output import warn
from eventlog.errors import BadInput
from eventlog.ingest.discovery import TranscriptFolder, usual_folders
from eventlog.ingest.files import reason_not_to_open, root_and_companions
from eventlog.ingest.watch import watch
from eventlog.log import EventLog


@click.command("watch")
@click.argument("paths", metavar="[PATH...]", nargs=-1)
@click.option(
    "--checkpoint-to", metavar="DEST",
    help="Deliver a checkpoint soon after anything is logged: to a folder, or to the standard input of '|COMMAND'.",
)  # fmt: skip
@key_option
@db_option
def command(paths: tuple[str, ...], checkpoint_to: str | None, key: SigningKey | None) -> None:
    """Import transcripts, and keep importing as they grow.

    With no PATH, watch the usual folders of every supported agent, even those that don't exist yet.
    It runs until it is interrupted.

    \b
    eventlog watch runs/
    eventlog watch --checkpoint-to /mnt/audit --key signing.key
    """
    if "" in paths:  # As from an unset variable. It would stand for the current folder.
        raise click.UsageError("a PATH is empty")
    if key and checkpoint_to is None:
        raise click.UsageError("--key goes with --checkpoint-to")
    send = None if checkpoint_to is None else destination(checkpoint_to)
    named = [_existing(path) for path in paths]
    log = open_for_writing()
    folders = [_folder_for(path, log) for path in named] or usual_folders()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # That is how a service is stopped.
    with suppress(KeyboardInterrupt), delivering(log, send, key, warn) if send else nullcontext():
        present = [folder for folder in folders if os.path.isdir(folder.path)]  # noqa: PTH112 (it never raises)
        for folder in present:
            warn(f"Watching {folder.path}{f' ({folder.agent})' if folder.agent else ''}")
        if not present:
            warn("No agent has a folder yet; watching for one to appear.")
        for number, summary in enumerate(watch(log, folders, say_notice, workers=WORKERS)):
            # A service's journal should not get a line for each message.
            if number == 0 or (summary.events and sys.stdout.isatty()):
                click.echo(in_words(summary))


def _existing(name: str) -> Path:
    path = Path(os.path.abspath(name))  # noqa: PTH100 (a link keeps its own name)
    if not path.exists():
        raise BadInput(f"there is no file or folder {name}")
    return path


def _folder_for(path: Path, log: EventLog) -> TranscriptFolder:
    if path.is_dir():
        return TranscriptFolder(path, path)
    if reason := reason_not_to_open(path, log.store):
        raise BadInput(f"{path} can't be watched: {reason}")
    root, companions = root_and_companions(path)
    # New subagents and long outputs appear in a folder of the transcript's name.
    patterns = [glob.escape(path.stem) + "/*" * depth for depth in range(1, 5)]
    patterns += [glob.escape(each.name) for each in (path, *companions) if each.parent == path.parent]
    return TranscriptFolder(path.parent, root, f"only {path.name}", tuple(patterns))
