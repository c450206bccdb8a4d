import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import attrs
import click

from eventlog.cli.importing import WORKERS, in_words, say_notice
from eventlog.cli.opening import db_option, open_for_writing
from eventlog.cli.output import print_json, warn
from eventlog.display import plural
from eventlog.ingest.discovery import usual_folders
from eventlog.ingest.files import SourceFile
from eventlog.ingest.importer import Importer, import_transcripts
from eventlog.ingest.summary import ImportSummary


@click.command("import")
@click.argument("paths", metavar="[PATH...]", nargs=-1)
@click.option("--session", metavar="ID", help="The session for what comes from standard input.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
@db_option
def command(paths: tuple[str, ...], session: str | None, as_json: bool) -> None:
    """Import transcripts from files, folders or standard input (-).

    With no PATH, import from the usual folders of every supported agent.
    The format is told by content. Run it again at any time: only what is new is added.
    Put -- before a path that begins with a dash.
    """
    if session is not None and "-" not in paths:
        raise click.UsageError("--session goes with standard input (-); a file names its own session")
    if "" in paths:  # As from an unset variable. It would stand for the current folder.
        raise click.UsageError("a PATH is empty")
    summary = _import_named(paths, session) if paths else _import_usual()
    if as_json:
        print_json(attrs.asdict(summary, filter=attrs.filters.exclude("notices")))
    else:
        click.echo(in_words(summary))
    if summary.failed:
        raise click.exceptions.Exit(1)


def _import_named(paths: tuple[str, ...], session: str | None) -> ImportSummary:
    inputs = [sys.stdin.buffer if path == "-" else path for path in dict.fromkeys(paths)]
    log = open_for_writing()
    with _progress_bar() as on_progress:
        return import_transcripts(
            log, *inputs, session=session, workers=WORKERS, on_notice=say_notice, on_progress=on_progress
        )


def _import_usual() -> ImportSummary:
    folders = usual_folders()
    files: list[SourceFile] = []
    errors: list[OSError] = []
    for folder in folders:
        if found := list(folder.files(errors.append)):
            warn(f"Found {plural(len(found), f'{folder.agent} file')} in {folder.path}")
            files += found
    if not files and not errors:
        warn("Found no transcripts. To import from elsewhere, name a file or folder. Looked in:")
        for folder in folders:
            warn(f"  {folder.path} ({folder.agent})")
        return ImportSummary()
    log = open_for_writing()
    with _progress_bar() as on_progress:
        importer = Importer(log, say_notice, on_progress, WORKERS)
        for error in errors:
            importer.unreadable(error)
        importer.import_files(files)
        log.catch_up()
    return importer.summary


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = ("Importing", BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("", total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)
