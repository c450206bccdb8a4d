"""The geometry of the charts. Templates draw them as SVG, so they need no script."""

import math
from collections.abc import Callable, Sequence
from datetime import date
from typing import Any, Literal, NamedTuple

from eventlog.model.payloads import Compaction, Fork, Retraction
from eventlog.web.periods import Period, Unit, covering, period_of
from eventlog.web.run import Step

COLOURS = 6  # Series past these share one more.
AXIS_LABELS_MAX = 5
MAP_WIDTH = 1000
MAP_HEIGHT = 100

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
    is_labelled: bool


class Chart(NamedTuple):
    unit: Unit
    ceiling: float
    bars: list[Bar]


class RunMap(NamedTuple):
    """SVG paths over a session's steps."""

    context: str
    prompts: str
    failures: str
    breaks: str
    context_tokens_max: int


def stacked_bars(rows: Sequence[dict[str, Any]], by: str, series: Sequence[str | None], measure: Measure) -> Chart:
    """A measure over time, with a segment for each of the first `series` and one for the rest."""
    colours = {name: min(index, COLOURS) for index, name in enumerate(series)}
    dated = [(date.fromisoformat(row["day"]), row) for row in rows if row["day"]]
    unit, periods = covering(day for day, _ in dated)
    amounts = {period: [0] * (COLOURS + 1) for period in periods}
    for day, row in dated:
        amounts[period_of(day, unit)][colours[row[by]]] += row[measure] or 0
    ceiling = _round_up(max(map(sum, amounts.values()), default=0))
    width = 100 / max(len(periods), 2 * AXIS_LABELS_MAX)
    labelled_every = math.ceil(100 / width / AXIS_LABELS_MAX)
    bars = []
    for index, (period, parts) in enumerate(amounts.items()):
        segments = [
            Segment(colour, amount, 100 - 100 * sum(parts[: colour + 1]) / ceiling, 100 * amount / ceiling)
            for colour, amount in enumerate(parts)
            if amount
        ]
        is_labelled = index % labelled_every == 0 and index * width < 90
        bars.append(Bar(period, index * width, width, sum(parts), segments, is_labelled))
    return Chart(unit, ceiling, bars)


def _round_up(amount: int) -> float:
    """The next number whose half is round too."""
    power = 10.0 ** math.floor(math.log10(amount or 1))
    return next(power * factor for factor in (1, 2, 3, 4, 5, 6, 8, 10) if power * factor >= amount)


def run_map(steps: Sequence[Step]) -> RunMap:
    """The size of the context over a run, and where its prompts, failures and breaks are."""
    scale = MAP_WIDTH / max(len(steps), 1)
    sizes = {round(index * scale): step.context_tokens for index, step in enumerate(steps) if step.context_tokens}
    largest = max((step.context_tokens or 0 for step in steps), default=0)
    outline = "".join(f"H{x}V{MAP_HEIGHT - round(MAP_HEIGHT * 0.9 * size / largest)}" for x, size in sizes.items())

    def ticks(is_marked: Callable[[Step], bool], top: int, bottom: int) -> str:
        places = dict.fromkeys(round((index + 0.5) * scale) for index, step in enumerate(steps) if is_marked(step))
        return "".join(f"M{x} {top}V{bottom}" for x in places)

    return RunMap(
        context=f"M0 {MAP_HEIGHT}{outline}H{MAP_WIDTH}V{MAP_HEIGHT}Z",
        prompts=ticks(lambda step: step.kind == "user", 0, 28),
        failures=ticks(lambda step: step.is_failure, 56, MAP_HEIGHT),
        breaks=ticks(lambda step: isinstance(step.item, Compaction | Fork | Retraction), 0, MAP_HEIGHT),
        context_tokens_max=largest,
    )
