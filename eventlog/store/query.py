"""Running a user's SQL so that it can only read."""

import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from eventlog.errors import BadInput
from eventlog.patterns import Pattern
from eventlog.store.connection import connect_read_only, explained
from eventlog.store.stand_ins import add_stand_ins
from projections import Projection

_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_READING_PRAGMAS = {"data_version", "table_info", "table_xinfo", "table_list", "index_list", "index_info"}
_STEPS_BETWEEN_SIGNAL_CHECKS = 10_000
_PATTERNS_CACHED_MAX = 64


@contextmanager
def query(
    path: Path,
    sql: str,
    parameters: Mapping[str, Any],
    projections: Sequence[Projection] = (),
    *,
    set_limits: Callable[[sqlite3.Connection], None] | None = None,
) -> Iterator[tuple[list[str], Iterator[Any]]]:
    """The column names and the streamed rows of one statement. Ctrl-C stops it.

    The statement can use the tables of `projections` even in an older log that lacks them.
    `set_limits` is called once those are ready, just before the statement runs.
    """
    with closing(connect_read_only(path)) as connection:
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        regexp = _Regexp()
        try:
            connection.execute("BEGIN")
            add_stand_ins(connection, projections)
            _load_virtual_tables(connection)
            connection.create_aggregate("median", 1, _Median)  # type: ignore[arg-type]
            connection.create_function("regexp", 2, regexp, deterministic=True)
            if set_limits:
                set_limits(connection)
            # A read-only connection could still ATTACH a file, or VACUUM INTO one.
            connection.set_authorizer(_authorize)
            # Python sees a signal only while Python code runs.
            connection.set_progress_handler(lambda: False, _STEPS_BETWEEN_SIGNAL_CHECKS)
            rows = connection.execute(sql, parameters)
            yield _distinct([column[0] for column in rows.description or ()]), rows
        except UnicodeEncodeError:
            raise BadInput("the query or one of its parameters is not valid Unicode") from None
        except sqlite3.Error as error:
            if regexp.error:
                raise BadInput(f"the query failed: {regexp.error}") from None
            if "user-defined" in str(error):
                raise BadInput("the query failed: median() needs numbers") from None
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
                raise KeyboardInterrupt from None
            if str(error) in ("not authorized", "authorization denied") or str(error).endswith("it is a view"):
                raise BadInput("only reading is allowed here: use SELECT") from None
            raise BadInput(f"the query failed: {explained(error)}") from None


class _Median(list[float]):
    def step(self, value: float | None) -> None:
        if value is not None:
            self.append(value + 0)  # Refuses text.

    def finalize(self) -> float | None:
        from statistics import median  # Slow to import.

        return median(self) if self else None


class _Regexp:
    """SQL's REGEXP. It keeps its error, since SQLite reports only that there was one."""

    def __init__(self) -> None:
        self.error: BadInput | None = None
        self._compiled = lru_cache(_PATTERNS_CACHED_MAX)(Pattern)

    def __call__(self, pattern: object, text: object) -> bool | None:
        try:
            return None if pattern is None or text is None else bool(self._compiled(str(pattern)).search(str(text)))
        except BadInput as error:
            self.error = error
            raise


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
