"""Running a model's SQL in a process of its own.

SQLite can be stopped only between the steps of a query, and one step, such as LIKE on a large value, can take hours.
"""

import faulthandler
import multiprocessing
import os
import sqlite3
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from eventlog.built_in import deferred_in, needed
from eventlog.errors import BadInput
from eventlog.store.query import query

SECONDS_MAX = 5
VALUE_BYTES_MAX = 64 * 2**20
MEMORY_BYTES_MAX = 2**30
# Far more of a text than is shown, so that a credential which begins in the part that is shown is still whole.
KEPT_CHARACTERS_MAX = 10_000
KEPT_IN_ALL_MAX = 500_000


def rows_of(path: Path, select: str, offset: int, count: int) -> list[dict[str, Any]]:
    """Some rows of a query. Those past the room that any answer has are left out."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_run, path, select, offset, count, SECONDS_MAX).result()
        except BrokenProcessPool:
            raise BadInput(f"the query was stopped after {SECONDS_MAX} seconds") from None


def _run(path: Path, select: str, offset: int, count: int, seconds: float) -> list[dict[str, Any]]:
    found, room, set_limits = [], KEPT_IN_ALL_MAX, partial(_set_limits, seconds)
    try:
        with query(path, select, {}, needed(*deferred_in(select)), set_limits=set_limits) as (columns, rows):
            for row in islice(rows, offset, offset + count):
                found.append({column: _shortened(value) for column, value in zip(columns, row, strict=True)})
                size = sum(len(value) for value in found[-1].values() if isinstance(value, str))
                if size > KEPT_IN_ALL_MAX:
                    raise BadInput("a row is too large to show; ask for fewer columns")
                if (room := room - size) < 0:
                    break
    except MemoryError:
        raise BadInput("the query needs too much memory") from None
    return found


def _set_limits(seconds: float, connection: sqlite3.Connection) -> None:
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, VALUE_BYTES_MAX)
    connection.execute(f"PRAGMA hard_heap_limit = {MEMORY_BYTES_MAX}")
    # This ends the process whatever it is doing, and even if the server has gone.
    faulthandler.dump_traceback_later(seconds, exit=True, file=os.open(os.devnull, os.O_WRONLY))


def _shortened(value: Any) -> Any:
    if isinstance(value, bytes):
        return f"({len(value):,} bytes)"
    return value[:KEPT_CHARACTERS_MAX] if isinstance(value, str) else value
