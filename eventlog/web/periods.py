"""The days, weeks, months or years that a chart is drawn in."""

from calendar import monthrange
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from typing import Literal, NamedTuple

DAYS_CHARTED_MAX = 92
WEEKS_CHARTED_MAX = 80
MONTHS_CHARTED_MAX = 120

Unit = Literal["day", "week", "month", "year"]


class Period(NamedTuple):
    first: date
    last: date

    def within(self, since: datetime | None, until: datetime | None) -> "Period":
        """The days of this period that a filter leaves. `until` is the first moment that it leaves out."""
        first = max(self.first, since.date()) if since else self.first
        return Period(first, min(self.last, (until - timedelta.resolution).date()) if until else self.last)


def covering(days: Iterable[date]) -> tuple[Unit, list[Period]]:
    """The periods from the first day to the last, empty ones included, in the finest unit that fits a chart."""
    known = sorted(days)
    if not known:
        return "day", []
    span = (known[-1] - known[0]).days + 1
    limits: dict[Unit, int] = {"day": DAYS_CHARTED_MAX, "week": 7 * WEEKS_CHARTED_MAX, "month": 31 * MONTHS_CHARTED_MAX}
    unit: Unit = next((unit for unit, limit in limits.items() if span <= limit), "year")
    found = [period_of(known[0], unit)]
    while found[-1].last < known[-1]:
        found.append(period_of(found[-1].last + timedelta(1), unit))
    return unit, found


def period_of(day: date, unit: Unit) -> Period:
    match unit:
        case "day":
            return Period(day, day)
        case "week":
            return Period(day - timedelta(day.weekday()), day + timedelta(6 - day.weekday()))
        case "month":
            return Period(day.replace(day=1), day.replace(day=monthrange(day.year, day.month)[1]))
        case "year":
            return Period(date(day.year, 1, 1), date(day.year, 12, 31))
