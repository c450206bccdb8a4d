"""Comparing the projections in a log with a fresh fold of its events, made in a scratch database."""

import json
import sqlite3
from collections.abc import Collection, Sequence
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from eventlog.audit.findings import Problems
from eventlog.audit.walk import lenient_text
from eventlog.errors import StorageError
from eventlog.store.connection import BUSY_TIMEOUT_S, connect_read_only, explained
from eventlog.store.layout import REMEDY, Layout, definitions
from projections import Projection, projection
from projections.projection import TRUTH, quote

_SCRATCH_CACHE_KIB = 32 * 1024
_SCHEMAS = ("stored", "main")
_SHADOWS = ("data", "idx", "content", "docsize", "config")
_LAST_ROWID = 2**62
_STRUCTURE_ID = 10  # In the data table, the pages follow the index's own description.
_SCRATCH_FAILURES = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_GETTEMPPATH", "SQLITE_CANTOPEN")


class _Cursor(NamedTuple):
    """A row of the table `projections`, which may hold anything."""

    version: object
    position: object
    tables: set[str]


class Refold:
    """The log is attached to the scratch database as `stored`, so a fold finds `events` there.

    The projections that are named in `skipped` are left for another Refold to compare.
    """

    def __init__(self, path: Path, projections: Sequence[Projection], skipped: Collection[str] = ()) -> None:
        self.problems = Problems()
        self.unproved: list[str] = []
        self.unknown: list[str] = []  # The log's other projections.
        # With no name, SQLite keeps the database in a private file that goes when it is closed.
        scratch = sqlite3.connect("", timeout=BUSY_TIMEOUT_S, isolation_level=None, uri=True)
        with closing(scratch) as self._db, closing(sqlite3.connect(":memory:", isolation_level=None)) as blank:
            self._db.execute(f"PRAGMA cache_size = -{_SCRATCH_CACHE_KIB}")
            self._db.execute("PRAGMA secure_delete = OFF")
            self.layout = Layout(projections, blank)
            blank.executescript("".join(f"DROP TABLE {table};" for table in TRUTH))
            try:
                blank.backup(self._db)
                with closing(connect_read_only(path)) as probe:
                    self._db.execute("ATTACH ? AS stored", (probe.uri,))
                self._db.execute("BEGIN")
                self._run([declared for declared in projections if declared.name not in skipped])
            except sqlite3.Error as error:
                _raise_unless_damage(error)
                self.problems.add(f"the projections can't be compared: {explained(error)}")

    def _run(self, projections: Sequence[Projection]) -> None:
        self._found = definitions(self._db, "stored")
        (self._end,) = self._db.execute("SELECT coalesce(max(position), 0) FROM events").fetchone()
        cursors = self._stored_cursors()
        self.unknown = sorted(cursors.keys() - self.layout.made_by.keys(), key=str)
        begun: dict[str, int | None] = dict.fromkeys(declared.name for declared in projections)
        begun |= {name: cursor.position for name, cursor in cursors.items() if isinstance(cursor.position, int)}
        self._overtaken = projection.overtaken(self._db, projections, begun)
        by_position: dict[int, list[Projection]] = {}
        for declared in projections:
            if (position := self._position_to_compare(declared, cursors.get(declared.name))) is not None:
                by_position.setdefault(position, []).append(declared)
        for name, (kind, _, sql) in definitions(self._db).items():
            if kind == "view":  # Only a temporary view can reach `events` in the attached log.
                self._db.execute(f"DROP VIEW main.{quote(name)}")
                self._db.execute(sql.replace("CREATE", "CREATE TEMP", 1))
        # A fold may read the tables of one that is ahead of it.
        for position, group in sorted(by_position.items(), reverse=True):
            self._compare(group, position)

    def _stored_cursors(self) -> dict[str, _Cursor]:
        cursors: dict[str, _Cursor] = {}
        sql = "SELECT name, version, position, objects FROM stored.projections"
        for name, version, position, objects in self._db.execute(sql) if "projections" in self._found else ():
            if name in cursors:
                self.problems.add(f"the projection {name} has more than one cursor; {REMEDY}")
            try:
                tables = {table.lower() for _, table in json.loads(objects)}
            except (ValueError, TypeError, AttributeError):
                tables = set()
            if tables & {*TRUTH}:
                self.problems.add(f"the projection {name} claims a table that holds the events; {REMEDY}")
            cursors[name] = _Cursor(version, position, tables)
        return cursors

    def _position_to_compare(self, declared: Projection, cursor: _Cursor | None) -> int | None:
        """How far the log says that it has folded a projection. None if it can't be compared, and we say why."""
        name = declared.name
        if cursor is None and not self._found.keys() & self.layout.made_by[name]:
            self.unproved.append(f"the projection {name} has not been built")
        elif cursor is None or not isinstance(cursor.position, int) or cursor.position < 0:
            self.problems.add(f"the projection {name} has tables but no cursor; {REMEDY}")
        elif self._can_compare(declared, cursor):
            if cursor.position > self._end:
                self.problems.add(f"the event is missing: the projection {name} has folded it", self._end + 1)
            elif cursor.position < self._end and not declared.deferred:
                self.unproved.append(f"the projection {name} lags, and was compared at position {cursor.position}")
            return min(cursor.position, int(self._end))
        return None

    def _can_compare(self, declared: Projection, cursor: _Cursor) -> bool:
        """Whether it is defined exactly as this release defines it."""
        name = declared.name
        if cursor.version != declared.version or name in self._overtaken:
            self.unproved.append(f"the projection {name} is outdated, and was not compared; run `eventlog rebuild`")
            return False
        altered, tables = self.layout.altered(name, self._found), {table for _, table in self.layout.objects[name]}
        for table in altered:
            self.problems.add(f"{table}, of the projection {name}, is missing or redefined; {REMEDY}")
        if not altered and cursor.tables != {table.lower() for table in tables}:
            self.problems.add(f"the projection {name} lists the wrong tables as its own; {REMEDY}")
        return not altered

    def _compare(self, group: Sequence[Projection], position: int) -> None:
        failures = projection.catch_up(self._db, group, position)
        self._db.text_factory = lenient_text
        for declared in group:
            if declared.name in failures:
                _raise_unless_damage(failures[declared.name])
                self.problems.add(
                    f"the projection {declared.name} can't be folded afresh: {failures[declared.name]!r:.200}"
                )
            else:
                for kind, name in self.layout.objects[declared.name]:
                    if kind == "virtual" and "fts5" in self._found[name].sql.lower():
                        self._compare_index(name)
                    elif kind != "view":
                        self._compare_table(name)
        self._db.text_factory = str

    def _compare_table(self, name: str) -> None:
        self._compare_rows(name, *(f"SELECT * FROM {schema}.{quote(name)}" for schema in _SCHEMAS))

    def _compare_index(self, name: str) -> None:
        if f"{name}_docsize" in self._found:  # A query with no MATCH takes its rows from here.
            self._compare_table(f"{name}_docsize")
        try:
            if not _has_same_pages(self._db, name, self._found[name].sql):
                self._compare_rows(name, *(_terms(self._db, schema, name) for schema in _SCHEMAS))
        except sqlite3.DatabaseError as error:
            _raise_unless_damage(error)
            self.problems.add(f"the index {name} is damaged ({error}); {REMEDY}")

    def _compare_rows(self, name: str, stored: str, fresh: str) -> None:
        before = self.problems.count
        for one, other, text in (
            (stored, fresh, f"a row of {name} is not what the events give; {REMEDY}"),
            (fresh, stored, f"{name} lacks a row that the events give; {REMEDY}"),
        ):
            rows = self._db.execute(f"{one} EXCEPT {other}")
            columns = [column[0] for column in rows.description]
            for row in rows:
                fields = dict(zip(columns, row, strict=True))
                self._add_row(text, fields.get("position"), fields.get("session_id"))
            if self.problems.count > before:
                return
        counts = {self._db.execute(f"SELECT count(*) FROM ({rows})").fetchone() for rows in (stored, fresh)}
        if len(counts) > 1:
            self.problems.add(f"{name} repeats a row, or lacks a repeat; {REMEDY}")

    def _add_row(self, text: str, position: object, session_id: object) -> None:
        if session_id is None and isinstance(position, int):
            sql = "SELECT max(session_id) FROM events WHERE position = ?"
            (session_id,) = self._db.execute(sql, (position,)).fetchone()
        self.problems.add(text, position, session_id)


def _has_same_pages(db: sqlite3.Connection, name: str, definition: str) -> bool:
    """Whether a stored full-text index equals the fresh one. This is many times faster than comparing their terms.

    Their pages differ with the batches that built them, so both are merged into one segment first.
    It works on a copy of the stored index, and adds a row to the fresh one that `_terms` leaves out.
    Raises sqlite3.DatabaseError if the stored index contradicts itself.
    """
    copy = f"{name}_copy"
    db.execute(f"CREATE VIRTUAL TABLE main.{quote(copy)} {definition[definition.upper().index(' USING ') :]}")
    tables = {table for (table,) in db.execute("SELECT name FROM main.sqlite_master")}
    for shadow in (suffix for suffix in _SHADOWS if f"{name}_{suffix}" in tables):
        target = f"main.{quote(f'{copy}_{shadow}')}"
        db.execute(f"DELETE FROM {target}")
        db.execute(f"INSERT INTO {target} SELECT * FROM stored.{quote(f'{name}_{shadow}')}")
    db.execute(f"INSERT INTO main.{quote(copy)} ({quote(copy)}) VALUES ('integrity-check')")
    return _merged_digest(db, copy) == _merged_digest(db, name)


def _terms(db: sqlite3.Connection, schema: str, name: str) -> str:
    """A query for every occurrence of every term in an index."""
    table = f"temp.{quote(f'{schema}_{name}_terms')}"
    db.execute(f"CREATE VIRTUAL TABLE {table} USING fts5vocab({schema}, {quote(name)}, instance)")
    return f"SELECT term, doc AS position, col, offset FROM {table} WHERE doc != {_LAST_ROWID} OR {schema == 'stored'}"


def _merged_digest(db: sqlite3.Connection, name: str) -> bytes:
    table = f"main.{quote(name)}"
    (column,) = db.execute("SELECT name FROM pragma_table_info(?, 'main') LIMIT 1", (name,)).fetchone()
    # An index of one segment would be left as it is, and the pages of a merge are cut differently.
    db.execute(f"INSERT INTO {table} (rowid, {quote(column)}) VALUES ({_LAST_ROWID}, 'end')")
    db.execute(f"INSERT INTO {table} ({quote(name)}) VALUES ('optimize')")
    digest = sha256()
    for (page,) in db.execute(f"SELECT block FROM main.{quote(f'{name}_data')} WHERE id > {_STRUCTURE_ID} ORDER BY id"):
        digest.update(sha256(page).digest())
    return digest.digest()


def _raise_unless_damage(error: Exception) -> None:
    """Only the scratch database is written to, so a failure to write says nothing about the log."""
    if getattr(error, "sqlite_errorname", None) in _SCRATCH_FAILURES:
        raise StorageError(
            f"the log could not be verified: {error}, in the temporary folder; make room there, or set SQLITE_TMPDIR"
        ) from error
