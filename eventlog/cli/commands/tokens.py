from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from eventlog.cli.opening import db_option, open_for_reading
from eventlog.cli.options import filter_options, output_options, resolved
from eventlog.cli.output import print_data, warn
from eventlog.cli.tables import Number, print_table, short_ids
from eventlog.display import plural
from projections import Filters
from projections.token_report import GROUPINGS, TokenTotals, grand_total, token_report, top_sessions

if TYPE_CHECKING:
    from sqlite3 import Connection

_HEADINGS = ("input", "output", "cache write", "cache read", "total", "responses", "cache hits", "cost")
_MODELS_SHOWN = 5
_CENTS_SUFFICE_MICRODOLLARS = 10 * 10**6

_Rows = list[dict[str, Any]]


def _groupings(_context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]) -> list[str]:
    names = list(dict.fromkeys(name.strip() for value in values for name in value.split(",")))
    for name in names:
        if name not in GROUPINGS:
            raise click.BadParameter(f"{name!r} is not one of {', '.join(GROUPINGS)}")
    return names


@click.command("tokens")
@click.option(
    "--by",
    multiple=True,
    callback=_groupings,
    metavar="GROUPING",
    help=f"Group by {', '.join(GROUPINGS)}; combine with commas.",
)
@click.option("--roll-up", is_flag=True, help="Count subagents under their parent, in --by session and --session.")
@filter_options
@output_options
@db_option
def command(by: list[str], roll_up: bool, filters: Filters, output: str) -> None:
    """Total the tokens and their cost, counting each model call once."""
    log = open_for_reading("costs")
    filters = resolved(log, filters)._replace(subagents=roll_up)
    with log.store.snapshot() as db:
        rows = token_report(db, filters, by)
        notes = list(_notes(db, filters, grand_total(rows))) if output == "table" else []
        tops = top_sessions(db, filters.session) if by == ["session"] else {}
    if output != "table":
        columns = [*(GROUPINGS[name][0] for name in by), *TokenTotals._fields]
        print_data(output, columns, (list(row.values()) for row in rows))
        return
    table = _Table(rows, short_ids(log) if "session" in by else {})
    if tops and any(tops.get(row["session_id"], row["session_id"]) != row["session_id"] for row in rows):
        print_table(("session", *_HEADINGS, "with subagents"), table.nested(tops), total=True)
    else:
        print_table((*by, *_HEADINGS), table.flat(by), squeeze=("project", "model"), total=bool(by))
    for note in notes:
        warn(note)


class _Table:
    """A report's rows as cells."""

    def __init__(self, rows: _Rows, short_ids: dict[str, str]) -> None:
        self.rows, self.short_ids = rows, short_ids
        self.decimals = 2 if (grand_total(rows).cost_microdollars or 0) >= _CENTS_SUFFICE_MICRODOLLARS else 4

    def flat(self, by: list[str]) -> Iterator[list[Any]]:
        for row in self.rows:
            keys = [self._id(row["session_id"]) if name == "session" else row[name] for name in by]
            yield [*keys, *self._cells([row])]
        if by:
            yield ["total", *[""] * (len(by) - 1), *self._cells(self.rows)]

    def nested(self, tops: dict[str, str]) -> Iterator[list[Any]]:
        """Each session with what it and its subagents cost together, and then those subagents."""
        families: dict[str, _Rows] = {}
        for row in self.rows:
            session_id: str = row["session_id"]
            families.setdefault(tops.get(session_id, session_id), []).append(row)
        for top, family in sorted(families.items()):
            own = [row for row in family if row["session_id"] == top]
            subagents = [row for row in family if row["session_id"] != top]
            yield [self._id(top), *self._cells(own), self._cost(grand_total(family)) if subagents else ""]
            yield from ([f"  {self._id(row['session_id'])}", *self._cells([row]), ""] for row in subagents)
        yield ["total", *self._cells(self.rows), ""]

    def _id(self, session_id: str) -> str:
        return self.short_ids.get(session_id, session_id)

    def _cells(self, rows: _Rows) -> list[Any]:
        totals = grand_total(rows)
        hits = None if totals.cache_hit_rate is None else Number(f"{totals.cache_hit_rate:.0%}")
        return [*totals[:6], hits, self._cost(totals)]

    def _cost(self, totals: TokenTotals) -> Number | None:
        if totals.cost_microdollars is None:
            return None
        dollars, least = totals.cost_microdollars / 1e6, 10**-self.decimals
        text = f"<${least}" if 0 < dollars <= least / 2 else f"${dollars:,.{self.decimals}f}"
        return Number(text + ("+" if totals.unpriced_tokens else ""))


def _notes(db: "Connection", filters: Filters, total: TokenTotals) -> Iterator[str]:
    """What the table leaves out."""
    if total.unknown_responses:
        yield f"The usage of {plural(total.unknown_responses, 'response')} is unknown, and is not in these totals."
    if total.unpriced_tokens:
        models = [row["model"] or "no model" for row in token_report(db, filters, ["model"]) if row["unpriced_tokens"]]
        names = ", ".join(models[:_MODELS_SHOWN]) + (", …" if len(models) > _MODELS_SHOWN else "")
        unpriced = plural(total.unpriced_tokens, "unpriced token")
        yield f"The cost leaves out {unpriced} ({names}); `eventlog prices FILE` sets a price."
    if filters.session is not None and not filters.subagents:
        family = grand_total(token_report(db, filters._replace(subagents=True)))
        if more := family.responses - total.responses:
            yield f"Its subagents had {plural(more, 'more response')}; --roll-up counts them in."
