"""Finding and opening the log that a command names."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from eventlog.cli.output import warn
from eventlog.errors import StorageError

if TYPE_CHECKING:
    from eventlog.log import EventLog

F = TypeVar("F", bound=Callable[..., Any])


def _remember_db(context: click.Context, _: click.Parameter, path: str | None) -> None:
    if path is not None:
        context.meta["db"] = path


def db_option(command: F) -> F:
    """`--db`, which may stand before or after the subcommand. `log_path()` gives its value."""
    text = "The log file. Default: $EVENTLOG_DB, else eventlog.db in your data folder."
    return click.option("--db", metavar="FILE", expose_value=False, callback=_remember_db, help=text)(command)


def log_path() -> str:
    path = click.get_current_context().meta.get("db", os.environ.get("EVENTLOG_DB") or None)
    if path is None:
        import platformdirs

        return str(platformdirs.user_data_path("eventlog") / "eventlog.db")
    return str(path)


def open_for_writing(*, create: bool = True) -> "EventLog":
    """The log, open until the command ends."""
    from eventlog.log import EventLog

    if not create:
        EventLog(log_path(), read_only=True).close()
    return click.get_current_context().with_resource(EventLog(log_path()))


def open_for_reading(*needs: str) -> "EventLog":
    """The log, open until the command ends. It is written to only if a projection that is needed lags."""
    from eventlog.log import EventLog

    log = click.get_current_context().with_resource(EventLog(log_path(), read_only=True))
    needs = (*needs, *(each.name for each in log.projections if not each.deferred))
    if lag := log.lag(*needs):
        try:
            with EventLog(log_path()) as writable:
                writable.catch_up(*lag)
        except StorageError:
            for name, events in lag.items():
                warn(f"{name} lags {events:,} events behind, and the log can't be written to catch up")
    return log
