"""Tokens and their cost, whole or in groups."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from functools import cache
from sqlite3 import Connection
from typing import Any, NamedTuple

from projections.filters import Filters
from projections.tokens import COUNTERS

_MINUTE = "substr(occurred_at, 1, 16)"

# Each grouping's column name and SQL.
GROUPINGS = {
    "session": ("session_id", "top_session(session_id)"),
    "subagent": ("subagent", "nullif(session_id, top_session(session_id))"),
    "day": ("day", f"local_day({_MINUTE})"),
    "week": ("week", f"monday(local_day({_MINUTE}))"),
    "month": ("month", f"substr(local_day({_MINUTE}), 1, 7)"),
    "model": ("model", "model"),
    "project": ("project", "(SELECT project FROM sessions WHERE session_id = costs.session_id)"),
    "agent": ("agent", "(SELECT agent FROM sessions WHERE session_id = costs.session_id)"),
}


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

    def totals(self) -> TokenTotals:
        total = _sum(self[:4])
        sent = (total or 0) - (self.output_tokens or 0)
        hit_rate = (self.cache_read_input_tokens or 0) / sent if sent else None
        return TokenTotals(*self[:4], total, *self[4:], hit_rate)


def token_report(db: Connection, filters: Filters, by: Sequence[str] = ()) -> list[dict[str, Any]]:
    """A row for each group: its keys, then the fields of TokenTotals. With no groupings, one row.

    By "session", a subagent counts under the session that started it; "subagent" sets it apart again.
    """
    _define_functions(db, filters, by)
    keys = "".join(f"{GROUPINGS[name][1]}, " for name in by)
    numbers = ", ".join(str(number + 1) for number in range(len(by)))
    sql = f"""
        SELECT {keys} {", ".join(f"sum({name})" for name in COUNTERS)},
            count(*), count(*) - count(output_tokens), sum(cost_microdollars),
            coalesce(sum({" + ".join(COUNTERS)}) FILTER (WHERE cost_microdollars IS NULL), 0)
        FROM costs WHERE {filters.where("session_id", "occurred_at")}
        {f"GROUP BY {numbers} ORDER BY {numbers}" if by else ""}
    """
    columns = [*(GROUPINGS[name][0] for name in by), *TokenTotals._fields]
    rows = []
    for row in db.execute(sql, filters.parameters):
        sums = _Sums._make(row[len(by) :])
        rows.append(dict(zip(columns, (*row[: len(by)], *(sums if sums.responses else _Sums()).totals()), strict=True)))
    return rows


def token_totals(db: Connection, filters: Filters) -> TokenTotals:
    return TokenTotals(**token_report(db, filters)[0])


def grand_total(rows: Sequence[dict[str, Any]]) -> TokenTotals:
    """The totals of a report's rows, without reading the log again."""
    return (_Sums._make(_sum([row[name] for row in rows]) for name in _Sums._fields) if rows else _Sums()).totals()


def _sum(values: Sequence[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _define_functions(db: Connection, filters: Filters, by: Sequence[str]) -> None:
    @cache
    def local_day(utc_minute: str | None) -> str | None:
        return utc_minute and datetime.fromisoformat(f"{utc_minute}Z").astimezone(filters.tz).date().isoformat()

    db.create_function("local_day", 1, local_day)
    db.create_function("monday", 1, cache(_monday))
    if "session" in by or "subagent" in by:
        parents = dict(db.execute("SELECT session_id, parent_session_id FROM sessions"))
        db.create_function("top_session", 1, cache(lambda session_id: _top(session_id, parents, filters.session)))


def _monday(text: str | None) -> str | None:
    if text is None:
        return None
    day = date.fromisoformat(text)
    return (day - timedelta(day.weekday())).isoformat()


def _top(session_id: str, parents: dict[str, str | None], asked_for: str | None) -> str:
    """The furthest ancestor that the log holds, or the one that the report is about."""
    chain = [session_id]
    while chain[-1] != asked_for and (parent := parents.get(chain[-1])) is not None and parent in parents:
        if parent in chain:  # Sessions that name each other as parents.
            return min(chain[chain.index(parent) :])
        chain.append(parent)
    return chain[-1]
