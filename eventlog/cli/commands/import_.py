import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from eventlog.cli.importing import WORKERS, in_words, print_summary, progress_bar, say_notice
from eventlog.cli.opening import db_option, open_for_writing
from eventlog.cli.options import one_value_each
from eventlog.cli.output import warn
from eventlog.display import plural
from eventlog.ingest.discovery import note_folders, usual_folders
from eventlog.ingest.files import SourceFile
from eventlog.ingest.importer import Importer, import_transcripts
from eventlog.ingest.status import NEEDS, concerns
from eventlog.ingest.summary import ImportSummary, Tally
from eventlog.log import EventLog
from eventlog.reports.filters import read_tag


@click.command("import")
@click.argument("paths", metavar="[PATH...]", nargs=-1)
@click.option("--session", metavar="ID", help="The session for what comes from standard input.")
@click.option(
    "--tag", "tags", metavar="KEY=VALUE", multiple=True, help="Label the sessions that come from another log."
)
@click.option("--checkpoint", metavar="FILE", help="Merge another log only if it extends this checkpoint.")
@click.option("--verifier", metavar="KEY", help="The verifier key that must have signed it, or its file.")
@click.option("--yes", "-y", is_flag=True, help="Also erase what the other log has erased, without asking.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
@db_option
def command(
    paths: tuple[str, ...],
    session: str | None,
    tags: tuple[str, ...],
    checkpoint: str | None,
    verifier: str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Import transcripts from files, folders or standard input (-), or merge another log.

    With no PATH, import from the usual folders of every supported agent.
    The format is told by content. Run it again at any time: only what is new is added.
    Put -- before a path that begins with a dash.

    \b
    eventlog import ~/backups/claude runs/chat.jsonl
    eventlog import dev1.db --tag user=dev1
    """
    if session is not None and "-" not in paths:
        raise click.UsageError("--session goes with standard input (-); a file names its own session")
    if "" in paths:  # As from an unset variable. It would stand for the current folder.
        raise click.UsageError("a PATH is empty")
    if (tags or checkpoint or verifier) and not paths:
        raise click.UsageError("--tag, --checkpoint and --verifier go with the path of another log")
    options: dict[str, Any] = {"session": session, "tags": one_value_each(map(read_tag, tags)), "erase": yes or None}
    if checkpoint is not None or verifier is not None:
        from eventlog.cli.auditing import read_text, read_verifier

        options |= {
            "checkpoint": None if checkpoint is None else read_text(checkpoint),
            "verifier": read_verifier(verifier),
        }
    summary = _import_named(paths, options) if paths else _import_usual()
    if summary.undecided and "-" not in paths and sys.stdin.isatty():
        from eventlog.cli.auditing import agrees

        question = f"Erase {plural(summary.undecided, 'event')} here too? This can't be undone. [y/N] "
        decided = _import_named(paths, options | {"erase": agrees(question)})
        summary.erased, summary.undecided, summary.failed = decided.erased, decided.undecided, decided.failed
    elif summary.undecided:
        warn("Nothing was erased here. To erase it too, import again with --yes.")
    print_summary(summary, in_words(summary), as_json=as_json)


@contextmanager
def _log_to_import_into() -> Iterator[EventLog]:
    """Afterwards, one line says what `status` has to say that is new."""
    log = open_for_writing()
    before = log.position
    yield log
    if log.position > before and not log.lag(*NEEDS) and (news := concerns(log, after=before).in_words()):
        warn(f"Note: {news}")


def _import_named(paths: tuple[str, ...], options: dict[str, Any]) -> ImportSummary:
    inputs = [sys.stdin.buffer if path == "-" else path for path in dict.fromkeys(paths)]
    if "-" not in paths and not any(map(os.path.exists, paths)):  # A mistyped path must not leave a new log behind.
        tally = Tally(say_notice, None)
        for path in paths:
            try:
                Path(path).stat()
            except OSError as error:
                tally.unreadable(error)
        return tally.summary
    with _log_to_import_into() as log, progress_bar("Importing") as on_progress:
        began = time.time()
        summary = import_transcripts(
            log, *inputs, **options, workers=WORKERS, on_notice=say_notice, on_progress=on_progress
        )
        named = [Path(path).absolute() for path in paths]
        note_folders(
            log.store, [found for found in usual_folders() if any(map(found.path.is_relative_to, named))], began
        )
        return summary


def _import_usual() -> ImportSummary:
    folders = usual_folders()
    files: list[SourceFile] = []
    errors: list[OSError] = []
    began = time.time()
    for folder in folders:
        if found := list(folder.files(errors.append)):
            warn(f"Found {plural(len(found), f'{folder.agent} file')} in {folder.path}")
            files += found
    if not files and not errors:
        warn("Found no transcripts. To import from elsewhere, name a file or folder. Looked in:")
        for folder in folders:
            warn(f"  {folder.path} ({folder.agent})")
        return ImportSummary()
    with _log_to_import_into() as log, progress_bar("Importing") as on_progress:
        importer = Importer(log, say_notice, on_progress, WORKERS)
        for error in errors:
            importer.tally.unreadable(error)
        note_folders(log.store, folders)
        importer.import_files(files)
        note_folders(log.store, folders, began)
        log.catch_up()
    return importer.tally.summary
