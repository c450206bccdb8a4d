"""A log as Parquet tables, in TABLE/log_id=ID/day=DAY/, so that many logs can share one folder.

The whole log is read, in bounded memory. New events, a redaction or new prices can each change a partition's rows.
"""

import hashlib
import json
import os
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from eventlog.built_in import needed
from eventlog.errors import StorageError
from eventlog.export.parquet_tables import TABLES, Column, Table
from eventlog.export.whole_file import whole_file
from eventlog.log import EventLog
from eventlog.store.connection import connect_read_only
from eventlog.store.stand_ins import add_stand_ins

BATCH_ROWS_MAX = 20_000
BATCH_CHARACTERS_MAX = 8 * 2**20

_FILE = "part.parquet"
_NO_DAY = "__HIVE_DEFAULT_PARTITION__"  # Spark, DuckDB and pyarrow read it as NULL.
_DAY_OF_NO_ROWS = "1970-01-01"  # pyarrow can't read a table whose only day is NULL.
_DIGEST = b"eventlog.digest"
_TYPES = {
    "string": pa.string(),
    "content": pa.string(),
    "project": pa.string(),
    "integer": pa.int64(),
    "boolean": pa.bool_(),
    "time": pa.timestamp("ms", "UTC"),
}


class ParquetSummary(NamedTuple):
    """How many partitions an export wrote, found up to date, and removed."""

    written: int = 0
    unchanged: int = 0
    removed: int = 0


def export_parquet(
    log: EventLog, folder: str | os.PathLike[str], content: bool = True, *, projects: bool = False
) -> ParquetSummary:
    """Bring a log's partitions in a folder up to date. Those of other logs are left alone.

    Without `content` the projects' names are left out too, unless `projects` keeps them.
    """
    left_out = () if content else ("content",) if projects else ("content", "project")
    if not log.store.read_only:
        log.catch_up("costs")
    outcomes: Counter[str] = Counter()
    # A connection of its own, so that a long export doesn't hold up the log's other users.
    with closing(connect_read_only(log.path)) as db:
        try:
            db.execute("BEGIN")
            add_stand_ins(db, needed("costs"))
            for table in TABLES:
                outcomes.update(_export_table(db, table, Path(folder, table.name, f"log_id={log.log_id}"), left_out))
        except sqlite3.Error as error:
            raise StorageError(f"{log.path}: {error}") from error
    return ParquetSummary(**outcomes)


def _export_table(db: sqlite3.Connection, table: Table, folder: Path, left_out: tuple[str, ...]) -> Iterator[str]:
    """What became of each partition."""
    # Without content the columns stay, as NULL, so that every log's files have one schema.
    values = ["NULL" if each.kind in left_out else each.sql or each.name for each in table.columns]
    keys = [f"key_{name}" for name in table.key]
    sql = f"""
        SELECT {", ".join(values)} FROM temp.days CROSS JOIN {table.source} AS source
        WHERE day = ? AND ({", ".join(table.key)}) IS ({", ".join(keys)}) ORDER BY {", ".join(keys)}
    """
    # A table with no rows still gets a file, or a query on it would fail.
    paths = {day: folder / f"day={day}" / _FILE for day in _sort_into_days(db, table, keys) or [_DAY_OF_NO_ROWS]}
    for day, path in paths.items():
        digest = _digest(table.columns, _batches(db, sql, day))
        if _digest_of_file(path) == digest:
            yield "unchanged"
        else:
            _write(path, table.columns, _batches(db, sql, day), digest)
            yield "written"
    for path in set(folder.glob(f"day=*/{_FILE}")) - set(paths.values()):
        path.unlink()
        yield "removed"
    _tidy(folder)


def _sort_into_days(db: sqlite3.Connection, table: Table, keys: list[str]) -> list[str]:
    """Index a table's rows by day. Only keys go to SQLite's temporary file: never text that may be redacted."""
    db.execute("DROP TABLE IF EXISTS temp.days")
    db.execute(f"""
        CREATE TEMP TABLE days AS SELECT coalesce(substr({table.time}, 1, 10), '{_NO_DAY}') AS day,
            {", ".join(f"{name} AS {key}" for name, key in zip(table.key, keys, strict=True))}
        FROM {table.source}
    """)
    db.execute(f"CREATE INDEX temp.days_in_order ON days (day, {', '.join(keys)})")
    return [day for (day,) in db.execute("SELECT DISTINCT day FROM temp.days")]


def _batches(db: sqlite3.Connection, sql: str, day: str) -> Iterator[list[Any]]:
    batch, characters = [], 0
    for row in db.execute(sql, (day,)):
        batch.append(row)
        characters += sum(len(value) for value in row if isinstance(value, str))
        if len(batch) == BATCH_ROWS_MAX or characters > BATCH_CHARACTERS_MAX:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


def _digest(columns: tuple[Column, ...], batches: Iterator[list[Any]]) -> bytes:
    """Of the rows themselves, since an old row can change: by a redaction, a new price or a late result."""
    digest = hashlib.sha256(json.dumps([(column.name, column.kind) for column in columns]).encode())
    for batch in batches:
        digest.update(json.dumps(batch).encode())
    return digest.hexdigest().encode()


def _digest_of_file(path: Path) -> bytes | None:
    try:
        with path.open("rb") as stream:
            return dict(pq.read_schema(stream).metadata or {}).get(_DIGEST)
    except (OSError, pa.ArrowException):  # Missing or damaged: either way it is written afresh.
        return None


def _write(path: Path, columns: tuple[Column, ...], batches: Iterator[list[Any]], digest: bytes) -> None:
    schema = pa.schema([(column.name, _TYPES[column.kind]) for column in columns], {_DIGEST: digest})
    path.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(path) as stream, pq.ParquetWriter(stream, schema, compression="zstd") as writer:
        for batch in batches:
            arrays = [pa.array(values) for values in zip(*batch, strict=True)]
            writer.write_table(pa.table(arrays, schema.names).cast(schema))


def _tidy(folder: Path) -> None:
    """Remove emptied folders, and what a killed export left half written: it may hold text since redacted."""
    for leftover in folder.glob("day=*/.eventlog-*.tmp"):
        leftover.unlink()
    for day in folder.glob("day=*"):
        with suppress(OSError):
            day.rmdir()
