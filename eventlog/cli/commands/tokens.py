from collections.abc import Iterator
from typing import Any

import click

from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.options import filter_options, output_options, resolved
from eventlog.cli.output import print_data
from eventlog.cli.tables import Dollars, Number, id_shortener, note, print_table, project_shortener
from eventlog.log import EventLog
from eventlog.reports import names
from eventlog.reports.tokens import caveats
from projections import Filters
from projections.token_report import (
    GROUPINGS,
    TAG_GROUPING,
    TokenTotals,
    column_name,
    grand_total,
    token_report,
    top_sessions,
)

_HEADINGS = ("input", "output", "cache write", "cache read", "total", "responses", "cache hits", "cost")
_OPTIONAL = ("cache hits", "responses", _HEADINGS[:4], "with subagents")
_CHOICES = f"{', '.join(GROUPINGS)} or {TAG_GROUPING}KEY"

_Rows = list[dict[str, Any]]


def _groupings(_context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]) -> list[str]:
    groupings = list(dict.fromkeys(name.strip() for value in values for name in value.split(",")))
    for name in groupings:
        if name not in GROUPINGS and not (name.startswith(TAG_GROUPING) and name != TAG_GROUPING):
            raise click.BadParameter(f"{name!r} is not one of {_CHOICES}")
    return groupings


@click.command("tokens")
@click.option(
    "--by",
    multiple=True,
    callback=_groupings,
    metavar="GROUPING",
    help=f"Group by {_CHOICES}; combine with commas.",
)
@click.option("--roll-up", is_flag=True, help="With --by session, count subagents in their parent's row.")
@click.option("--waste", is_flag=True, help="Show the money that was avoidable, by cause.")
@filter_options
@output_options
@db_option
def command(by: list[str], roll_up: bool, waste: bool, filters: Filters, output: str) -> None:
    """Total the tokens and their cost, counting each model call once.

    \b
    eventlog tokens --by day,model --since 7d
    eventlog tokens --by project,branch --csv
    eventlog tokens --waste --since 30d
    """
    if waste and (by or roll_up):
        raise click.UsageError("--waste groups by cause, so it can't go with --by or --roll-up")
    log = open_for_reading("costs")
    filters = resolved(log, filters)._replace(subagents=True)
    if waste:
        from eventlog.cli.waste import print_waste  # The plain report need not wait for it to load.

        print_waste(log, filters, output)
        return
    with log.store.snapshot() as db:
        rows = token_report(db, filters, by, roll_up=roll_up)
        notes = list(caveats(db, filters, grand_total(rows))) if output == "table" else []
        tops = top_sessions(db, filters.session) if by == ["session"] else {}
    if output != "table":
        columns = [*map(column_name, by), *TokenTotals._fields]
        print_data(output, columns, (list(row.values()) for row in rows))
        return
    table = _Table(log, rows)
    cut = ("title", *(name for name in by if name not in ("session", "day", "week", "month")))
    if tops and any(tops.get(row["session_id"], row["session_id"]) != row["session_id"] for row in rows):
        headings, cells = ["session", *_HEADINGS, "with subagents"], table.nested(tops)
    else:
        headings, cells = [*by, *_HEADINGS], table.flat(by)
    print_table(headings + ["title"] * ("session" in by), cells, squeeze=cut, optional=_OPTIONAL, total=bool(by))
    for caveat in notes:
        note(caveat)


class _Table:
    """A report's rows as cells."""

    def __init__(self, log: EventLog, rows: _Rows) -> None:
        self._log, self._rows = log, rows
        self._dollars = Dollars(row["cost_microdollars"] for row in rows)
        self._short = id_shortener(log)

    def flat(self, by: list[str]) -> Iterator[list[Any]]:
        shorteners: dict[str, Any] = {"session": self._short, "project": project_shortener(self._log)}
        for row in self._rows:
            keys = [shorteners.get(name, lambda key: key)(row[column_name(name)]) for name in by]
            yield [*keys, *self._cells([row]), *([self._title(row["session_id"])] if "session" in by else [])]
        if by:
            yield ["total", *[""] * (len(by) - 1), *self._cells(self._rows), *[""] * ("session" in by)]

    def nested(self, tops: dict[str, str]) -> Iterator[list[Any]]:
        """Each session with what it and its subagents cost together, and then those subagents."""
        families: dict[str, _Rows] = {}
        for row in self._rows:
            session_id: str = row["session_id"]
            families.setdefault(tops.get(session_id, session_id), []).append(row)
        for top, family in sorted(families.items()):
            own = [row for row in family if row["session_id"] == top]
            subagents = [row for row in family if row["session_id"] != top]
            together = self._cost(grand_total(family)) if subagents else ""
            yield [self._short(top), *self._cells(own), together, self._title(top)]
            for row in subagents:
                yield [f"  {self._short(row['session_id'])}", *self._cells([row]), "", self._title(row["session_id"])]
        yield ["total", *self._cells(self._rows), "", ""]

    def _title(self, session_id: str) -> str | None:
        with self._log.store.connection() as db:
            title = names.titles(db, [session_id])[session_id]
        return None if title == session_id else title

    def _cells(self, rows: _Rows) -> list[Any]:
        totals = grand_total(rows)
        hits = None if totals.cache_hit_rate is None else Number(f"{totals.cache_hit_rate:.0%}")
        return [*totals[:6], hits, self._cost(totals)]

    def _cost(self, totals: TokenTotals) -> Number | None:
        return self._dollars(totals.cost_microdollars, totals.unpriced_tokens)
