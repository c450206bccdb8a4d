"""The geometry of the charts. Templates draw them as SVG, so they need no script."""

import math
from collections.abc import Sequence
from datetime import date
from typing import Any, Literal, NamedTuple

from eventlog.web.periods import Period, Unit, covering, period_of
from eventlog.web.run import SessionPage

COLOURS = 6  # Series past these share one more.
AXIS_LABELS_MAX = 4
BARS_MIN = 12  # Room is left for this many, so that a lone bar doesn't fill the chart.
GAP_DAYS_MAX = 2 * 366
MAP_WIDTH = 1000
MAP_HEIGHT = 100

_BREAKS = ("compaction", "fork", "retraction")
_LABELS = {"day": "%d %b", "week": "%d %b ’%y", "month": "%b %Y", "year": "%Y"}

Measure = Literal["total_tokens", "cost_microdollars"]


class Segment(NamedTuple):
    colour: int
    amount: int
    top: float  # In percent of the plot, like every length here.
    height: float


class Bar(NamedTuple):
    period: Period
    left: float
    width: float
    amount: int
    segments: list[Segment]
    label: str | None
    unpriced_tokens: int


class Chart(NamedTuple):
    unit: Unit
    ceiling: float
    bars: list[Bar]

    @property
    def is_roomy(self) -> bool:
        """Whether each bar has room for its value."""
        return len(self.bars) <= BARS_MIN


class RunMap(NamedTuple):
    paths: dict[str, str]  # SVG paths by name, in the order that they are drawn.
    prompts: list[int]  # The numbers of these steps.


def chartable(rows: Sequence[dict[str, Any]]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The rows to chart, and the others: those with no day, and those that a wrong clock put years from the rest."""
    eras: list[list[date]] = []
    for day in sorted({date.fromisoformat(row["day"]) for row in rows if row["day"]}, reverse=True):
        if not eras or (eras[-1][-1] - day).days > GAP_DAYS_MAX:
            eras.append([])
        eras[-1].append(day)
    days = {day.isoformat() for day in max(eras, key=len, default=[])}
    return [row for row in rows if row["day"] in days], [row for row in rows if row["day"] not in days]


def stacked_bars(rows: Sequence[dict[str, Any]], by: str, series: Sequence[str | None], measure: Measure) -> Chart:
    """A measure over time, with a segment for each of the first `series` and one for the rest."""
    colours = {name: min(index, COLOURS) for index, name in enumerate(series)}
    dated = [(date.fromisoformat(row["day"]), row) for row in rows if row["day"]]
    unit, periods = covering(day for day, _ in dated)
    amounts = {period: [0] * (COLOURS + 1) for period in periods}
    unpriced = dict.fromkeys(periods, 0)
    for day, row in dated:
        unpriced[period_of(day, unit)] += row["unpriced_tokens"]
        amounts[period_of(day, unit)][colours[row[by]]] += row[measure] or 0
    ceiling = _round_up(max(map(sum, amounts.values()), default=0))
    width = 100 / max(len(periods), BARS_MIN)
    labelled_every = math.ceil(100 / width / AXIS_LABELS_MAX)
    bars = []
    for index, (period, parts) in enumerate(amounts.items()):
        segments = [
            Segment(colour, amount, 100 - 100 * sum(parts[: colour + 1]) / ceiling, 100 * amount / ceiling)
            for colour, amount in enumerate(parts)
            if amount
        ]
        label = f"{period.first:{_LABELS[unit]}}" if index % labelled_every == 0 and index * width < 85 else None
        bars.append(Bar(period, index * width, width, sum(parts), segments, label, unpriced[period]))
    return Chart(unit, ceiling, bars)


def _round_up(amount: int) -> float:
    """The next number whose half is round too."""
    power = 10.0 ** math.floor(math.log10(amount or 1))
    return next(power * factor for factor in (1, 2, 3, 4, 5, 6, 8, 10) if power * factor >= amount)


def run_map(run: SessionPage) -> RunMap:
    """The size of the context over a run, and where its prompts, failures and breaks are."""
    steps = run.steps
    scale = MAP_WIDTH / max(len(steps) - 1, 1)  # As the slider that lies over it is spaced.
    sizes = {round(index * scale): step.context_tokens for index, step in enumerate(steps) if step.context_tokens}
    largest = max((step.context_tokens or 0 for step in steps), default=0)
    outline = "".join(f"H{x}V{MAP_HEIGHT - round(MAP_HEIGHT * 0.9 * size / largest)}" for x, size in sizes.items())

    def ticks(numbers: list[int], top: int, bottom: int) -> str:
        return "".join(f"M{x} {top}V{bottom}" for x in dict.fromkeys(round((each - 1) * scale) for each in numbers))

    prompts = [step.number for step in steps if step.kind == "user"]
    failures = [path[0] for path in run.failures]
    breaks = [step.number for step in steps if step.kind == "marker" and step.event.type in _BREAKS]
    paths = {
        "context": f"M0 {MAP_HEIGHT}{outline}H{MAP_WIDTH}V{MAP_HEIGHT}Z",
        "breaks": ticks(breaks, 0, MAP_HEIGHT),
        "prompts": ticks(prompts, 0, MAP_HEIGHT // 4),
        "failures": ticks(failures, MAP_HEIGHT // 2, MAP_HEIGHT),
    }
    return RunMap(paths, prompts)
