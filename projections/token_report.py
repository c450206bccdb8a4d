"""Tokens and their cost, whole or in groups."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta, tzinfo
from functools import cache
from sqlite3 import Connection
from typing import Any, NamedTuple

from projections.costs import REPORTED
from projections.filters import Filters, setting_at
from projections.usage import COUNTERS

# Every zone's midnight falls on a quarter of an hour, so Python is asked about each quarter only once.
_QUARTER_S = 15 * 60
_DAY = f"local_day(unixepoch(occurred_at) / {_QUARTER_S})"

# Each grouping's column name and SQL.
GROUPINGS = {
    "session": ("session_id", "counted_under(session_id)"),
    "day": ("day", _DAY),
    "week": ("week", f"monday({_DAY})"),
    "month": ("month", f"substr({_DAY}, 1, 7)"),
    "model": ("model", "model"),
    "project": ("project", "(SELECT project FROM sessions WHERE session_id = costs.session_id)"),
    "agent": ("agent", "(SELECT agent FROM session_facts WHERE session_id = costs.session_id)"),
    "branch": ("branch", setting_at("branch", "session_id", "position")),
}
TAG_GROUPING = "tag:"  # With a key after it, this groups by that tag's value.

# The value of a tag: the session's own, else that of its nearest ancestor that has one.
_TAG_VALUE = """(
    WITH RECURSIVE family (member) AS (
        SELECT costs.session_id
        UNION SELECT parent_session_id FROM family JOIN sessions ON sessions.session_id = member
    ) SELECT value FROM family CROSS JOIN tags ON tags.session_id = member AND key = :{0} LIMIT 1
)"""


def column_name(grouping: str) -> str:
    return grouping if grouping.startswith(TAG_GROUPING) else GROUPINGS[grouping][0]


class TokenTotals(NamedTuple):
    """Sums over model calls. They are None when no call's usage, or price, is known."""

    input_tokens: int | None
    output_tokens: int | None
    cache_creation_input_tokens: int | None
    cache_read_input_tokens: int | None
    total_tokens: int | None
    responses: int
    unknown_responses: int
    cost_microdollars: int | None
    unpriced_tokens: int  # Those of models with no known price, which the cost leaves out.
    cache_hit_rate: float | None  # The share of all input that was read from the cache.
    reported_microdollars: int = 0  # The part of the cost that is the agent's own figure, for want of a price.


class _Sums(NamedTuple):
    """The part of TokenTotals that adds up."""

    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cache_creation_input_tokens: int | None = 0
    cache_read_input_tokens: int | None = 0
    responses: int = 0
    unknown_responses: int = 0
    cost_microdollars: int | None = 0
    unpriced_tokens: int = 0
    reported_microdollars: int = 0

    def totals(self) -> TokenTotals:
        total = sum_known(self[:4])
        sent = (total or 0) - (self.output_tokens or 0)
        hit_rate = (self.cache_read_input_tokens or 0) / sent if sent else None
        return TokenTotals(*self[:4], total, *self[4:8], hit_rate, self.reported_microdollars)


def token_report(
    db: Connection, filters: Filters, by: Sequence[str] = (), *, roll_up: bool = True
) -> list[dict[str, Any]]:
    """A row for each group: its keys, then the fields of TokenTotals. With no groupings, one row.

    With `filters.subagents` and `roll_up`, a subagent has no row of its own by session: it counts under its parent.
    """
    _define_functions(db, filters, roll_up=roll_up and filters.subagents and "session" in by)
    aliases = {f"key_{number}": name for number, name in enumerate(by)}
    values = [GROUPINGS[name][1] if name in GROUPINGS else _TAG_VALUE.format(alias) for alias, name in aliases.items()]
    keys = ", ".join(aliases)
    # The LIMIT keeps the subquery whole, so that a response is priced once and sorted as a narrow row.
    sql = f"""
        SELECT {"".join(f"{alias}, " for alias in aliases)} {", ".join(f"sum({name})" for name in COUNTERS)},
            count(*), count(*) - count(output_tokens), sum(cost_microdollars),
            coalesce(sum({" + ".join(COUNTERS)}) FILTER (WHERE cost_microdollars IS NULL), 0),
            coalesce(sum(cost_microdollars) FILTER (WHERE price_source = '{REPORTED}'), 0)
        FROM (
            SELECT {"".join(f"{value} AS {alias}, " for value, alias in zip(values, aliases, strict=True))}
                {", ".join(COUNTERS)}, cost_microdollars, price_source
            FROM costs WHERE {filters.where("session_id", "occurred_at", "position")} LIMIT -1
        ) {f"GROUP BY {keys} ORDER BY {keys}" if by else ""}
    """
    tag_keys = {alias: name.removeprefix(TAG_GROUPING) for alias, name in aliases.items()}
    columns = [*map(column_name, by), *TokenTotals._fields]
    rows = []
    for row in db.execute(sql, filters.parameters | tag_keys):
        sums = _Sums._make(row[len(by) :])
        rows.append(dict(zip(columns, (*row[: len(by)], *(sums if sums.responses else _Sums()).totals()), strict=True)))
    return rows


def token_totals(db: Connection, filters: Filters) -> TokenTotals:
    return TokenTotals(**token_report(db, filters)[0])


def grand_total(rows: Sequence[dict[str, Any]]) -> TokenTotals:
    """The totals of a report's rows, without reading the log again."""
    return (_Sums._make(sum_known([row[name] for row in rows]) for name in _Sums._fields) if rows else _Sums()).totals()


def top_sessions(db: Connection, within: str | None = None) -> dict[str, str]:
    """For each session, its furthest ancestor that the log holds, going no higher than `within`."""
    parents = dict(
        db.execute("SELECT session_id, iif(session_id = ?, NULL, parent_session_id) FROM sessions", (within,))
    )
    return {session_id: _top(session_id, parents) for session_id in parents}


def sum_known(values: Sequence[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _define_functions(db: Connection, filters: Filters, *, roll_up: bool) -> None:
    db.create_function("local_day", 1, cache(lambda quarter: _local_day(quarter, filters.tz)))
    db.create_function("monday", 1, cache(_monday))
    tops = top_sessions(db, filters.session) if roll_up else {}
    db.create_function("counted_under", 1, cache(lambda session_id: tops.get(session_id, session_id)))


def _local_day(quarter: int | None, tz: tzinfo | None) -> str | None:
    try:
        return None if quarter is None else datetime.fromtimestamp(quarter * _QUARTER_S, tz).date().isoformat()
    except (OverflowError, ValueError):  # Past an end of the calendar, like the year 1 that Go writes for no time.
        return None


def _monday(text: str | None) -> str | None:
    if text is None:
        return None
    day = date.fromisoformat(text)
    return (day - timedelta(day.weekday())).isoformat()


def _top(session_id: str, parents: dict[str, str | None]) -> str:
    chain = [session_id]
    while (parent := parents[chain[-1]]) is not None and parent in parents:
        if parent in chain:  # Sessions that name each other as parents.
            return min(chain[chain.index(parent) :])
        chain.append(parent)
    return chain[-1]
