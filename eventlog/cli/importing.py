"""What `import`, `watch` and `reparse` share."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import attrs
import click

from eventlog.cli.output import print_json, warn
from eventlog.display import cut_to, plural
from eventlog.ingest.summary import ImportSummary, Notice

if TYPE_CHECKING:
    from eventlog.ingest.reparsing import ReparseSummary

# The writer needs a core of its own, and more than two processes parse faster than it can write.
WORKERS = min(2, (os.cpu_count() or 1) - 1)
_BAR_WIDTH = 20
_SHARE_TO_ESTIMATE_FROM = 0.05  # Before that, the time went mostly on starting.
_CLEAR_LINE = "\r\x1b[K"


def say_notice(notice: Notice) -> None:
    if sys.stderr.isatty():  # The progress bar may be on this line.
        click.echo(_CLEAR_LINE, nl=False, err=True)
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
    # Click's bar is too wide for a narrow terminal, and it estimates hours from a slow start.
    began, shown = time.monotonic(), ""

    def show(done: int, total: int) -> None:
        nonlocal shown
        counts = f"{done / 1e6:,.1f} of {total / 1e6:,.1f} MB" if in_bytes else f"{done:,} of {total:,}"
        line = f"{label} {counts}  {_bar(done / max(total, 1), time.monotonic() - began)}"
        if line != shown:
            shown, columns = line, os.get_terminal_size(sys.stderr.fileno()).columns or len(line) + 1
            click.echo(_CLEAR_LINE + cut_to(line, columns - 1), nl=False, err=True)  # A line that wraps would stay.

    try:
        yield show
    finally:
        click.echo(_CLEAR_LINE, nl=False, err=True)


def _bar(share: float, elapsed_s: float) -> str:
    bar = f"[{'#' * int(share * _BAR_WIDTH):-<{_BAR_WIDTH}}]"
    if share < _SHARE_TO_ESTIMATE_FROM:
        return bar
    minutes, seconds = divmod(round(elapsed_s * (1 - share) / share), 60)
    return f"{bar}  {minutes}:{seconds:02} left"
