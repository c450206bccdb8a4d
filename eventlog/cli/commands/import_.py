import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import attrs
import click

from eventlog.cli.options import db_option, open_for_writing
from eventlog.cli.output import plural, print_json, warn
from eventlog.ingest.importer import import_transcripts
from eventlog.ingest.summary import ImportSummary


@click.command("import")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--session", metavar="ID", help="The session for what comes from standard input.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
@db_option
def command(paths: tuple[str, ...], session: str | None, as_json: bool) -> None:
    """Import transcripts from files, folders or standard input (-).

    The format is told by content. Run it again at any time: only what is new is added.
    Put -- before a path that begins with a dash.
    """
    if session is not None and "-" not in paths:
        raise click.UsageError("--session goes with standard input (-); a file names its own session")
    inputs = [sys.stdin.buffer if path == "-" else path for path in dict.fromkeys(paths)]
    log = open_for_writing()
    with _progress_bar() as on_progress:
        summary = import_transcripts(
            log, *inputs, session=session, on_notice=lambda notice: warn(str(notice)), on_progress=on_progress
        )
    if as_json:
        print_json(attrs.asdict(summary, filter=attrs.filters.exclude("notices")))
    else:
        click.echo(_in_words(summary))
    if summary.failed:
        raise click.exceptions.Exit(1)


def _in_words(summary: ImportSummary) -> str:
    added = f"Added {plural(summary.events, 'event')} ({plural(summary.messages, 'message')})"
    counts = {name: getattr(summary, name) for name in ("unchanged", "rewritten", "skipped", "failed")}
    notes = [f"{count:,} {name}" for name, count in counts.items() if count]
    notes += [f"{plural(summary.damaged, 'damaged record')} kept"] if summary.damaged else []
    return f"{added} from {plural(summary.files, 'file')}{'; ' if notes else ''}{', '.join(notes)}."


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
