from datetime import date

import attrs
import pytest

from eventlog.reports.names import project_labels
from eventlog.reports.sessions import session_rows
from eventlog.web import text
from eventlog.web.charts import COLOURS, chartable, stacked_bars
from eventlog.web.periods import covering
from projections import Filters
from tests.viewer.support import answer, prompt


@pytest.mark.parametrize(
    ("number", "shown"), [(None, "–"), (0, "0"), (999, "999"), (12_345, "12.3k"), (999_999, "1M"), (2 * 10**9, "2B")]
)
def test_large_numbers_have_three_figures(number, shown):
    assert text.compact(number) == shown


@pytest.mark.parametrize(
    ("microdollars", "shown"),
    [(None, "–"), (0, "$0.00"), (3, "<$0.0001"), (4200, "$0.0042"), (1234_560_000, "$1,234.56")],
)
def test_a_small_or_unknown_cost_never_looks_free(microdollars, shown):
    assert text.dollars(microdollars) == shown


def test_a_session_with_no_response_costs_nothing_and_is_not_unknown(log):
    log.append("asked", prompt("Hello?"))
    log.append("unpriced", attrs.evolve(answer("Hello."), model="no-such-model"))
    log.catch_up()
    with log.store.snapshot() as db:
        costs = {row.session_id: row.microdollars for row in session_rows(db, Filters(), 9)}
    assert costs == {"asked": 0, "unpriced": None}


def test_projects_with_one_name_are_told_apart():
    labels = project_labels(["/a/x/cli", "/a/y/cli", "C:\\work\\shop", "/"])
    assert labels == {"/a/x/cli": "x/cli", "/a/y/cli": "y/cli", "C:\\work\\shop": "shop", "/": "/"}


@pytest.mark.parametrize(
    ("last", "unit", "count"),
    [("2026-04-02", "day", 92), ("2026-04-03", "week", 14), ("2028-02-29", "month", 26), ("2040-01-01", "year", 15)],
)
def test_a_longer_span_is_charted_in_a_coarser_unit(last, unit, count):
    found_unit, periods = covering([date(2026, 1, 1), date.fromisoformat(last)])
    assert (found_unit, len(periods)) == (unit, count)


def test_bars_keep_empty_days_and_stack_the_smallest_series_as_one():
    models = [f"m{number}" for number in range(COLOURS + 2)]
    rows = [{"day": "2026-04-01", "model": model, "total_tokens": 10, "unpriced_tokens": 0} for model in models]
    rows += [{"day": day, "model": "m0", "total_tokens": 40, "unpriced_tokens": 0} for day in ("2026-04-03", None)]
    chart = stacked_bars(rows, "model", models, "total_tokens")
    assert (chart.ceiling, [bar.amount for bar in chart.bars]) == (80, [80, 0, 40])
    assert chart.bars[0].segments[-1] == (COLOURS, 20, 0, 25)
    assert chart.bars[2].segments == [(0, 40, 50, 50)]


def test_a_day_from_a_wrong_clock_is_left_off_the_chart():
    rows = [{"day": day} for day in ("1970-01-01", "2026-04-01", "2026-04-03", None)]
    assert chartable(rows) == (rows[1:3], [rows[0], rows[3]])
