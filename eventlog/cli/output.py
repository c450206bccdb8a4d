"""Printing rows and text so that what a transcript says can't act on a terminal or a spreadsheet."""

import csv
import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

from eventlog.display import UNSAFE, printable, printable_line

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\n]")


def warn(text: str) -> None:
    click.echo(printable_line(text), err=True)


def safe_json(text: str) -> str:
    """The same JSON, with unsafe characters escaped."""
    return UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def print_json(value: Any) -> None:
    print(safe_json(json.dumps(value, ensure_ascii=False, indent=2)))


def print_json_array(items: Iterable[Any]) -> None:
    """An array with one item a line, streamed."""
    opening = "["
    for item in items:
        sys.stdout.write(f"{opening}\n{safe_json(json.dumps(item, ensure_ascii=False))}")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def print_data(output: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Rows as "json" or "csv"."""
    if output == "json":
        print_json_array(dict(zip(columns, map(plain, row), strict=True)) for row in rows)
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_csv_cell, columns))
    writer.writerows(map(_csv_cell, row) for row in rows)


def plain(value: Any) -> Any:
    """A SQL value as JSON can hold it."""
    if isinstance(value, bytes):
        return value.hex()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _csv_cell(value: Any) -> Any:
    if isinstance(value, bool):
        return int(value)
    if not isinstance(value, str):
        return plain(value)
    return f"'{printable(value)}" if _FORMULA.match(value) else printable(value)
