"""What `import`, `watch` and `reparse` share."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import attrs
import click

from eventlog.cli.output import print_json, warn
from eventlog.display import plural
from eventlog.ingest.summary import ImportSummary, Notice

if TYPE_CHECKING:
    from eventlog.ingest.reparsing import ReparseSummary

# More processes than this parse faster than one can write.
WORKERS = min(2, os.cpu_count() or 1)


def say_notice(notice: Notice) -> None:
    warn(str(notice))


def in_words(summary: ImportSummary) -> str:
    added = f"Added {plural(summary.events, 'event')} ({plural(summary.messages, 'message')})"
    counts = {name: getattr(summary, name) for name in ("unchanged", "rewritten", "skipped", "excluded", "failed")}
    notes = [f"{count:,} {name}" for name, count in counts.items() if count]
    notes += [f"{plural(summary.damaged, 'damaged record')} kept"] if summary.damaged else []
    notes += [f"{plural(summary.masked, 'event')} masked on the way in"] if summary.masked else []
    notes += [f"{plural(summary.erased, 'event')} erased"] if summary.erased else []
    notes += [f"{plural(summary.undecided, 'event')} erased there and not here"] if summary.undecided else []
    return f"{added} from {plural(summary.files, 'file')}{'; ' if notes else ''}{', '.join(notes)}."


def print_summary(summary: "ImportSummary | ReparseSummary", words: str, *, as_json: bool) -> None:
    """Print it, and exit with 1 if anything failed."""
    if as_json:
        print_json(attrs.asdict(summary, filter=attrs.filters.exclude("notices")))
    else:
        click.echo(words)
    if summary.failed:
        raise click.exceptions.Exit(1)


@contextmanager
def progress_bar(label: str, *, in_bytes: bool = True) -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (label, BarColumn(), DownloadColumn() if in_bytes else MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("", total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)
