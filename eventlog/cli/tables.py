"""Tables for people to read."""

import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import click

from eventlog.cli.output import warn
from eventlog.display import cut_to, duration_text, printable, width_of
from eventlog.log import EventLog
from eventlog.reports import names

UNKNOWN = "-"
_GAP = "  "
_CELL_LENGTH_MAX = 200
_READABLE_WIDTH = 15  # Columns are left out before a text is cut to less than this.
_SQUEEZED_WIDTH_MIN = 6
_CENTS_SUFFICE_MICRODOLLARS = 10 * 10**6


class Number(NamedTuple):
    """A number that is already formatted, and is still aligned to the right."""

    text: str


class PathText(str):
    """A path. If it must be cut, it loses its start, since its end is what tells it from others."""

    __slots__ = ()


def print_table(
    headings: Sequence[str],
    rows: Iterable[Sequence[Any]],
    *,
    squeeze: Collection[str] = (),
    optional: Sequence[str | tuple[str, ...]] = (),
    total: bool = False,
) -> None:
    """Print a table that fits the terminal, in which a number or an id is always whole.

    The columns in `squeeze` may be cut. Those in `optional` may be left out, in that order, and a note says so.
    A tuple there names columns that would mislead without each other.
    """
    values = [headings, *rows]
    cells = [[_cell(value, cut=name in squeeze) for name, value in zip(headings, row, strict=True)] for row in values]
    numeric = [any(isinstance(value, int | float | Number) for value in column) for column in zip(*values, strict=True)]
    widths = {index: max(map(width_of, column)) for index, column in enumerate(zip(*cells, strict=True))}
    if sys.stdout.isatty():
        squeezable = [index for index, name in enumerate(headings) if name in squeeze and not numeric[index]]
        groups = [(group,) if isinstance(group, str) else group for group in optional]
        _fit(widths, squeezable, [[headings.index(name) for name in group if name in headings] for group in groups])
    for number, row in enumerate(cells):
        line = _GAP.join(_padded(row[index], width, numeric[index]) for index, width in widths.items()).rstrip()
        click.secho(line, bold=number == 0 or (total and number == len(cells) - 1) or None)
    if left_out := [name for index, name in enumerate(headings) if index not in widths]:
        note(f"No room for {', '.join(left_out)}; --csv has all.")


def note(text: str) -> None:
    """Say something about a table, wrapped to the terminal."""
    width = shutil.get_terminal_size().columns if sys.stderr.isatty() else sys.maxsize
    for line in click.wrap_text(text, width).splitlines():
        warn(line)


def _fit(widths: dict[int, int], squeezable: list[int], optional: list[list[int]]) -> None:
    def excess(squeezed_to: int = sys.maxsize) -> int:
        needed = sum(min(width, squeezed_to) if index in squeezable else width for index, width in widths.items())
        return needed + len(_GAP) * (len(widths) - 1) - shutil.get_terminal_size().columns

    for group in optional:
        for index in group if excess(_READABLE_WIDTH) > 0 else ():
            del widths[index]
    remaining = [index for index in squeezable if index in widths]
    for _ in range(excess() if remaining else 0):
        widest = max(remaining, key=widths.__getitem__)
        widths[widest] -= widths[widest] > _SQUEEZED_WIDTH_MIN


def _cell(value: Any, *, cut: bool) -> str:
    if value is None:
        return UNKNOWN
    if isinstance(value, Number):
        return value.text
    if isinstance(value, int):
        return f"{value:,}"
    text, is_path = str(value), isinstance(value, PathText)
    if cut and not is_path and len(text) > _CELL_LENGTH_MAX:
        text = text[: _CELL_LENGTH_MAX - 1] + "…"
    text = printable(text).replace("\n", " ").replace("\t", " ")
    return PathText(text) if is_path else text


def _padded(text: str, width: int, numeric: bool) -> str:
    text = cut_to(text, width, keep_end=isinstance(text, PathText))
    padding = " " * (width - width_of(text))
    return padding + text if numeric else text + padding


def duration(milliseconds: int | None) -> Number | None:
    return None if milliseconds is None else Number(duration_text(milliseconds))


class Dollars:
    """Formats the costs of one table alike: in cents if they add up to much, else more finely."""

    def __init__(self, microdollars: Iterable[int | None]) -> None:
        self._decimals = 2 if sum(filter(None, microdollars)) >= _CENTS_SUFFICE_MICRODOLLARS else 4

    def __call__(self, microdollars: int | None, unpriced_tokens: int = 0) -> Number | None:
        if microdollars is None:
            return None
        dollars, least = microdollars / 1e6, 10**-self._decimals
        text = f"<${least}" if 0 < dollars <= least / 2 else f"${dollars:,.{self._decimals}f}"
        return Number(text + ("+" if unpriced_tokens else ""))


def id_shortener(log: EventLog) -> Callable[[str], str]:
    """Gives each session a prefix that names it alone."""

    @cache
    def shorten(session_id: str) -> str:
        with log.store.connection() as db:
            return names.short_id(db, session_id)

    return shorten


def project_shortener(log: EventLog) -> Callable[[str | None], PathText | None]:
    """Gives each project the last folders that tell it from the others."""
    with log.store.connection() as db:
        labels = names.project_labels(names.projects(db))
    return lambda project: PathText(labels.get(project, project)) if project else None
