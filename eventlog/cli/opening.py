"""Finding and opening the log that a command names."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import click

from eventlog.cli.output import warn

if TYPE_CHECKING:
    from eventlog.log import EventLog

F = TypeVar("F", bound=Callable[..., Any])

_NO_REPORTS = ("status", "tail", "mcp", "serve", "run", "proxy")
_SHARE_FOR_STALENESS = 0.1  # Of the time that the command has taken.


def _remember(context: click.Context, parameter: click.Parameter, value: object) -> None:
    if value is not None and context.meta.setdefault(str(parameter.name), value) != value:
        raise click.UsageError(f"--{parameter.name} takes one value, and was given several")


def db_option(command: F) -> F:
    """`--db` and `--wait`, which may stand before or after the subcommand."""
    option = partial(click.option, expose_value=False, callback=_remember)
    text = "How long to wait for another writer. Default: 60, or 2 for a report."
    command = option("--wait", metavar="SECONDS", type=click.FloatRange(0), help=text)(command)
    text = "The log file. Default: $EVENTLOG_DB, else eventlog.db in your data folder."
    return option("--db", metavar="FILE", help=text)(command)


def _named_path() -> object:
    return click.get_current_context().meta.get("db", os.environ.get("EVENTLOG_DB") or None)


def log_path() -> str:
    if (path := _named_path()) is None:
        import platformdirs

        return str(platformdirs.user_data_path("eventlog") / "eventlog.db")
    return os.path.expanduser(str(path))  # noqa: PTH111


def wait_s() -> float:
    """How long a command that writes waits for another writer."""
    from eventlog.store.locking import WAIT_S

    return float(click.get_current_context().meta.get("wait", WAIT_S))


def open_for_writing(*, create: bool = True) -> "EventLog":
    """The log, open until the command ends. A command that may `create` it is one that brings content in."""
    from eventlog.audit.erasure import lost_memory
    from eventlog.log import EventLog

    if not create:
        EventLog(log_path(), read_only=True).close()
    log = click.get_current_context().with_resource(EventLog(log_path(), wait=wait_s()))
    if create and (notice := lost_memory(log)):
        warn(notice)
    return log


def open_for_reading(*needs: str) -> "EventLog":
    """The log, open until the command ends. It is written to only if a projection that is needed lags."""
    from eventlog.log import EventLog
    from eventlog.reports.freshness import catch_up

    context = click.get_current_context()
    log = context.with_resource(EventLog(log_path(), read_only=True))
    lag, cause = catch_up(log, *needs, wait=context.meta.get("wait"))
    for name, events in lag.items():
        warn(f"{name} lags {events:,} events behind, and the log can't be written to catch up: {cause}")
    if context.info_name not in _NO_REPORTS:
        context.call_on_close(partial(_say_if_stale, log, context.meta["began"]))
    return log


def _say_if_stale(log: "EventLog", began: float) -> None:
    from eventlog.reports.staleness import ImportNote, staleness

    if _named_path() is None and not ImportNote.of(log.store).folders:
        _follow_usual_folders(log)

    if line := staleness(log.store, (time.perf_counter() - began) * _SHARE_FOR_STALENESS):
        warn(line)


def _follow_usual_folders(log: "EventLog") -> None:
    """The user's own log follows the agents once it has any transcript, even if no import has left a note of that."""
    if log.store.fetch("SELECT 1 FROM seen_files LIMIT 1") and (last := log.store.at(log.position)):
        from eventlog.ingest.discovery import note_folders, usual_folders

        with suppress(OSError):
            note_folders(log.store, usual_folders(), datetime.fromisoformat(last.event.recorded_at).timestamp())
