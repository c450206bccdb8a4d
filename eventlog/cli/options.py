"""The options that commands share."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from eventlog.cli.output import warn
from eventlog.reports.filters import doubts, read_filters, resolve_session
from projections import Filters

if TYPE_CHECKING:
    from eventlog.log import EventLog

T = TypeVar("T")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the imports of an optional part: says how to install it if it is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        install = f"install eventlog again as agent-eventlog[{extra}], or in a clone as '.[{extra}]'"
        raise click.ClickException(f"this needs {error.name}, from the {extra} extra: {install}") from None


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


def absolute_if_relative(_context: click.Context, _parameter: click.Parameter, path: str | None) -> str | None:
    """A path that begins with . or .. is taken from here. Any other is matched as it is, or by its ending."""
    return str(Path(path).resolve()) if path and path.split("/")[0] in (".", "..") else path


project_option = click.option(
    "--project", metavar="PATH", callback=absolute_if_relative, help="Only this project: its path, or its last folders."
)
tag_filter_option = click.option(
    "--tag",
    "tags",
    metavar="KEY=VALUE",
    multiple=True,
    help="Only sessions with this tag. Repeat it to ask for several.",
)


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    """The shared filters, passed as `filters`. Their session is a prefix until `resolved` has seen it."""

    @click.option("--session", metavar="ID", help="Only this session and its subagents. A unique prefix will do.")
    @project_option
    @click.option("--agent", metavar="NAME", help="Only this agent's sessions, as in claude-code or codex.")
    @click.option("--branch", metavar="NAME", help="Only what happened on this git branch.")
    @tag_filter_option
    @click.option("--since", metavar="TIME", help="From this day or time: 2026-04-02T09:30, yesterday or 7d.")
    @click.option("--until", metavar="TIME", help="Through this day, or up to this time.")
    @tz_option
    @functools.wraps(command)
    def with_filters(**options: Any) -> None:
        names = ("session", "project", "agent", "since", "until", "tz", "tags", "branch")
        typed = {name: options.pop(name) for name in names}
        command(filters=read_filters(**typed), **options)

    return with_filters


def resolved(log: "EventLog", filters: Filters, tool: str | None = None) -> Filters:
    """The filters with their session's whole id. A name that matches nothing is pointed out."""
    from eventlog.reports.pruned import branch_notes

    if filters.session is not None:
        filters = filters._replace(session=resolve_session(log, filters.session))
    with log.store.connection() as db:
        for doubt in (*doubts(db, filters, tool).values(), *branch_notes(db, filters)):
            warn(doubt)
    return filters


def mention_pruned(log: "EventLog", filters: Filters) -> None:
    from eventlog.reports.pruned import pruned_notes

    with log.store.connection() as db:
        for note in pruned_notes(db, filters):
            warn(note)


def order_options(*orders: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """`--sort` and `--limit`, for a list that is otherwise oldest first. `in_order` applies them."""
    sort = click.option("--sort", type=click.Choice(orders), help="Put the largest first.")
    text = "Only the first N of a sorted list, or else the latest N."
    return lambda command: sort(click.option("--limit", type=click.IntRange(1), metavar="N", help=text)(command))


def in_order(rows: list[T], key: Callable[[T], Any] | None, limit: int | None) -> list[T]:
    if key is None:
        return rows[-limit:] if limit else rows
    return sorted(rows, key=lambda row: (key(row) is not None, key(row)), reverse=True)[:limit]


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


def one_value_each(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Names and values from the command line. A second value for a name is refused, so that none is dropped."""
    values: dict[str, str] = {}
    for name, value in pairs:
        if values.setdefault(name, value) != value:
            raise click.UsageError(f"{name} takes one value, and was given several")
    return values
