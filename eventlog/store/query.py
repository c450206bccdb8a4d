"""Running a user's SQL so that it can only read."""

import math
import re
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from eventlog.errors import BadInput
from eventlog.store.connection import connect_read_only, explained
from eventlog.store.stand_ins import add_stand_ins
from projections import Projection

_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_READING_PRAGMAS = {"data_version", "table_info", "table_xinfo", "table_list", "index_list", "index_info"}
_STEPS_BETWEEN_SIGNAL_CHECKS = 10_000


@contextmanager
def query(
    path: Path,
    sql: str,
    parameters: Mapping[str, Any],
    projections: Sequence[Projection] = (),
    *,
    seconds: float = math.inf,
    value_bytes: int | None = None,
) -> Iterator[tuple[list[str], Iterator[Any]]]:
    """The column names and the streamed rows of one statement. Ctrl-C stops it, and so do the two limits.

    The statement can use the tables of `projections` even in an older log that lacks them.
    """
    with closing(connect_read_only(path)) as connection:
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        deadline = math.inf
        try:
            connection.execute("BEGIN")
            add_stand_ins(connection, projections)
            deadline = time.monotonic() + seconds
            _load_virtual_tables(connection)
            connection.create_aggregate("median", 1, _Median)  # type: ignore[arg-type]
            connection.create_function("regexp", 2, _regexp, deterministic=True)
            if value_bytes:
                connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, value_bytes)
            # A read-only connection could still ATTACH a file, or VACUUM INTO one.
            connection.set_authorizer(_authorize)
            # Python sees a signal only while Python code runs.
            connection.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_SIGNAL_CHECKS)
            rows = connection.execute(sql, parameters)
            yield _distinct([column[0] for column in rows.description or ()]), rows
        except UnicodeEncodeError:
            raise BadInput("the query or one of its parameters is not valid Unicode") from None
        except sqlite3.Error as error:
            if time.monotonic() > deadline:
                raise BadInput(f"the query was stopped after {seconds:g} seconds") from None
            if "user-defined" in str(error):
                raise BadInput("the query failed: REGEXP needs a valid pattern, and median() needs numbers") from None
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
                raise KeyboardInterrupt from None
            if str(error) in ("not authorized", "authorization denied"):
                raise BadInput("only reading is allowed here: use SELECT") from None
            raise BadInput(f"the query failed: {explained(error)}") from None


class _Median(list[float]):
    def step(self, value: float | None) -> None:
        if value is not None:
            self.append(value + 0)  # Refuses text.

    def finalize(self) -> float | None:
        from statistics import median  # Slow to import.

        return median(self) if self else None


def _regexp(pattern: str | None, text: object) -> bool | None:
    return None if pattern is None or text is None else bool(re.search(pattern, str(text)))


def _load_virtual_tables(connection: sqlite3.Connection) -> None:
    """Some SQLite versions report the first use of a virtual table to the authorizer as a write."""
    schemas = "SELECT * FROM sqlite_master UNION ALL SELECT * FROM sqlite_temp_master"
    names = connection.execute(f"SELECT name FROM ({schemas}) WHERE sql LIKE 'CREATE VIRTUAL TABLE%'")
    quoted = ['"' + name.replace('"', '""') + '"' for (name,) in names.fetchall()]
    functions = [f"pragma_{name}" for name in _READING_PRAGMAS]
    for table in ("json_each('[]')", "json_tree('[]')", *functions, *quoted):
        connection.execute(f"SELECT * FROM {table} LIMIT 0")


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    is_reading = action in _READING or (action == sqlite3.SQLITE_PRAGMA and subject in _READING_PRAGMAS)
    return sqlite3.SQLITE_OK if is_reading else sqlite3.SQLITE_DENY


def _distinct(columns: list[str]) -> list[str]:
    """A join can give two columns one name, and a JSON object would keep only the last."""
    names: list[str] = []
    for column in columns:
        name, number = column, 1
        while name in names:
            number += 1
            name = f"{column}_{number}"
        names.append(name)
    return names
