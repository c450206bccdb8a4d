"""Token totals, whole or in groups."""

from collections.abc import Sequence
from datetime import datetime, tzinfo
from functools import cache
from sqlite3 import Connection
from typing import Any, NamedTuple

from projections.filters import Filters
from projections.tokens import COUNTERS

# Each grouping's column name and SQL.
GROUPINGS = {
    "session": ("session_id", "session_id"),
    "day": ("day", "local_day(substr(occurred_at, 1, 16))"),
    "model": ("model", "model"),
    "project": ("project", "(SELECT project FROM sessions WHERE session_id = responses.session_id)"),
}


class TokenTotals(NamedTuple):
    """Sums over model calls. They are None when no call's usage is known."""

    input_tokens: int | None
    output_tokens: int | None
    cache_creation_input_tokens: int | None
    cache_read_input_tokens: int | None
    total_tokens: int | None
    responses: int
    unknown_responses: int


def token_report(db: Connection, filters: Filters, by: Sequence[str] = ()) -> list[dict[str, Any]]:
    """A row for each group: its keys, then the fields of TokenTotals. With no groupings, one row."""
    db.create_function("local_day", 1, cache(lambda minute: _local_day(minute, filters.tz)))
    groupings = [GROUPINGS[name] for name in by]
    sums = [f"iif(count(*), sum({sql}), 0)" for sql in (*COUNTERS, " + ".join(COUNTERS))]
    numbers = ", ".join(str(number + 1) for number in range(len(by)))
    sql = f"""
        SELECT {", ".join([*(sql for _, sql in groupings), *sums])}, count(*), count(*) - count(output_tokens)
        FROM responses WHERE {filters.where("session_id", "occurred_at")}
        {f"GROUP BY {numbers} ORDER BY {numbers}" if by else ""}
    """
    columns = [*(column for column, _ in groupings), *TokenTotals._fields]
    return [dict(zip(columns, row, strict=True)) for row in db.execute(sql, filters.parameters)]


def token_totals(db: Connection, filters: Filters) -> TokenTotals:
    return TokenTotals(**token_report(db, filters)[0])


def _local_day(utc_minute: str | None, tz: tzinfo | None) -> str | None:
    return utc_minute and datetime.fromisoformat(f"{utc_minute}Z").astimezone(tz).date().isoformat()
