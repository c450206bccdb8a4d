"""Tables for people to read."""

import shutil
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import click
from rich.cells import cell_len, set_cell_size

from eventlog.display import duration_text, printable
from eventlog.log import EventLog
from eventlog.replay.alignment import shared_length

UNKNOWN = "-"
_GAP = "  "
_CELL_LENGTH_MAX = 200
_SQUEEZED_WIDTH_MIN = 12
_ID_LENGTH_MIN = 8
_WHOLE_ID_LENGTH_MAX = 24


class Number(NamedTuple):
    """A number that is already formatted, and is still aligned to the right."""

    text: str


def print_table(
    headings: Sequence[str],
    rows: Iterable[Sequence[Any]],
    *,
    squeeze: Collection[str] = (),
    total: bool = False,
) -> None:
    """Only the columns in `squeeze` are cut to fit the terminal, so a number or an id is always whole."""
    values = [headings, *rows]
    cells = [[_cell(value, cut=name in squeeze) for name, value in zip(headings, row, strict=True)] for row in values]
    numeric = [any(isinstance(value, int | float | Number) for value in column) for column in zip(*values, strict=True)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    if sys.stdout.isatty():
        _fit(widths, [index for index, name in enumerate(headings) if name in squeeze])
    for index, row in enumerate(cells):
        line = _GAP.join(map(_padded, row, widths, numeric)).rstrip()
        click.secho(line, bold=index == 0 or (total and index == len(cells) - 1) or None)


def _fit(widths: list[int], squeezable: list[int]) -> None:
    excess = sum(widths) + len(_GAP) * (len(widths) - 1) - shutil.get_terminal_size().columns
    for _ in range(excess if squeezable else 0):
        widest = max(squeezable, key=widths.__getitem__)
        widths[widest] -= widths[widest] > _SQUEEZED_WIDTH_MIN


def _cell(value: Any, *, cut: bool) -> str:
    if value is None:
        return UNKNOWN
    if isinstance(value, Number):
        return value.text
    if isinstance(value, int):
        return f"{value:,}"
    text = str(value)
    if cut and len(text) > _CELL_LENGTH_MAX:
        text = text[: _CELL_LENGTH_MAX - 1] + "…"
    return printable(text).replace("\n", " ").replace("\t", " ")


def _padded(text: str, width: int, numeric: bool) -> str:
    if cell_len(text) > width:
        return set_cell_size(text, width - 1) + "…"
    padding = " " * (width - cell_len(text))
    return padding + text if numeric else text + padding


def duration(milliseconds: int | None) -> Number | None:
    return None if milliseconds is None else Number(duration_text(milliseconds))


def short_ids(log: EventLog) -> dict[str, str]:
    """For each session, a prefix that names it alone. Short ids stay whole."""
    ordered = ["", *sorted(row[0] for row in log.store.fetch("SELECT session_id FROM sessions")), ""]
    short = {}
    for before, own, after in zip(ordered, ordered[1:], ordered[2:], strict=False):
        shared = max(shared_length(own, other) for other in (before, after))
        least = _ID_LENGTH_MIN + (len("agent-") if own.startswith("agent-") else 0)
        short[own] = own if len(own) <= _WHOLE_ID_LENGTH_MAX else own[: max(shared + 1, least)]
    return short
