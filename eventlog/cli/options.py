"""The options that commands share."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta, tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from eventlog.cli.output import warn
from eventlog.errors import BadInput
from projections import Filters

if TYPE_CHECKING:
    from eventlog.log import EventLog

_CANDIDATES_SHOWN = 5


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the imports of an optional part: says how to install it if it is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        install = f"pip install 'agent-eventlog[{extra}]', or pip install '.[{extra}]' in a clone"
        raise click.ClickException(f"this needs {error.name}, from the {extra} extra: {install}") from None


def resolve_session(log: "EventLog", prefix: str) -> str:
    """The one session that a prefix names."""
    from eventlog.store.rows import check_id
    from projections.sessions import ids_with_prefix

    check_id("session id", prefix)
    with log.store.connection() as db:
        found = ids_with_prefix(db, prefix, _CANDIDATES_SHOWN + 1)
    if not found:
        raise BadInput(f"no session begins with {prefix}; `eventlog sessions` lists them")
    if len(found) > 1 and found[0] != prefix:
        more = ", …" if len(found) > _CANDIDATES_SHOWN else ""
        raise BadInput(f"several sessions begin with {prefix}: {', '.join(found[:_CANDIDATES_SHOWN])}{more}")
    return found[0]


def _zone(_context: click.Context, _parameter: click.Parameter, name: str | None) -> tzinfo | None:
    if name is None or name == "local":
        return None
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo("UTC" if name.upper() == "UTC" else name)
    except (KeyError, ValueError, OSError):
        raise click.BadParameter(f"{name!r} is not a time zone; give one like UTC or Europe/Paris") from None


tz_option = click.option(
    "--tz", metavar="ZONE", callback=_zone, help="The time zone for days and times. Default: local."
)


def _project(_context: click.Context, _parameter: click.Parameter, path: str | None) -> str | None:
    return str(Path(path).resolve()) if path and path.split("/")[0] in (".", "..") else path


project_option = click.option(
    "--project", metavar="PATH", callback=_project, help="Only this project: its path, or its last folders."
)


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """The shared filters, passed as `filters`. Their session is a prefix until `resolved` has seen it."""

    @click.option("--session", metavar="ID", help="Only this session, named by any unique prefix.")
    @project_option
    @click.option("--since", metavar="TIME", help="From this day or time, like 2026-04-02 or 2026-04-02T09:30.")
    @click.option("--until", metavar="TIME", help="Through this day, or up to this time.")
    @tz_option
    @functools.wraps(command)
    def with_filters(
        session: str | None,
        project: str | None,
        since: str | None,
        until: str | None,
        tz: tzinfo | None,
        **rest: Any,
    ) -> None:
        start, end = _moment("--since", since, tz, days_on=0), _moment("--until", until, tz, days_on=1)
        if start and end and start >= end:
            raise click.UsageError("--since must be earlier than --until")
        command(filters=Filters(session, project, start, end, tz), **rest)

    return with_filters


def resolved(log: "EventLog", filters: Filters) -> Filters:
    """The filters with their session's whole id. A mistyped project is pointed out: it looks like an idle one."""
    if filters.project is not None and not log.sessions(Filters(project=filters.project)):
        warn(f"No session is in the project {filters.project}; `eventlog sessions` lists them.")
    return filters if filters.session is None else filters._replace(session=resolve_session(log, filters.session))


def _moment(option: str, text: str | None, tz: tzinfo | None, days_on: int) -> datetime | None:
    if text is None:
        return None
    try:
        try:
            moment = datetime.combine(date.fromisoformat(text) + timedelta(days_on), time())
        except ValueError:
            moment = datetime.fromisoformat(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=tz)).astimezone(tz)
    except (ValueError, OverflowError):
        cause = f"{text!r} is not a day or time like 2026-04-02 or 2026-04-02T09:30"
        raise click.BadParameter(cause, param_hint=option) from None


def output_options(command: Callable[..., None]) -> Callable[..., None]:
    """`--json` and `--csv`, passed as `output`: "json", "csv" or "table"."""

    @click.option("--json", "as_json", is_flag=True, help="Print an array of row objects.")
    @click.option("--csv", "as_csv", is_flag=True, help="Print CSV with a header.")
    @functools.wraps(command)
    def with_output(as_json: bool, as_csv: bool, **rest: Any) -> None:
        if as_json and as_csv:
            raise click.UsageError("give --json or --csv, not both")
        command(output="json" if as_json else "csv" if as_csv else "table", **rest)

    return with_output
