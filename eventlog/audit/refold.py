"""Comparing the projections in a log with a fresh fold of its events, made in a scratch database."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from eventlog.audit import fulltext
from eventlog.audit.findings import Problems
from eventlog.audit.walk import lenient_text
from eventlog.errors import StorageError
from eventlog.store.connection import BUSY_TIMEOUT_S, connect_read_only
from projections import Projection, projection
from projections.projection import quote

_SCRATCH_CACHE_KIB = 32 * 1024
_SCHEMAS = ("stored", "main")
_REMEDY = "`eventlog rebuild` mends it"
_SCRATCH_FAILURES = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_GETTEMPPATH", "SQLITE_CANTOPEN")


class Refold:
    """The log is attached to the scratch database as `stored`, so a fold finds `events` there."""

    def __init__(self, path: Path, projections: Sequence[Projection]) -> None:
        self.problems = Problems()
        self.unproved: list[str] = []
        # With no name, SQLite keeps the database in a private file that goes when it is closed.
        with closing(sqlite3.connect("", timeout=BUSY_TIMEOUT_S, isolation_level=None, uri=True)) as self._db:
            self._db.execute(f"PRAGMA cache_size = -{_SCRATCH_CACHE_KIB}")
            self._db.execute("PRAGMA secure_delete = OFF")
            try:
                with closing(connect_read_only(path)) as probe:
                    self._db.execute("ATTACH ? AS stored", (probe.uri,))
                self._db.execute("BEGIN")
                self._run(projections)
            except sqlite3.Error as error:
                _raise_unless_damage(error)
                self.problems.add(f"the projections can't be compared: {error}")

    def _run(self, projections: Sequence[Projection]) -> None:
        self._definitions = dict(self._db.execute("SELECT name, sql FROM stored.sqlite_master"))
        (self._end,) = self._db.execute("SELECT coalesce(max(position), 0) FROM events").fetchone()
        sql = "SELECT name, version, position FROM stored.projections"
        held = {name: rest for name, *rest in self._db.execute(sql)} if "projections" in self._definitions else {}
        for name in sorted(held.keys() - {each.name for each in projections}, key=str):
            self.unproved.append(f"the projection {name} was not compared, because its code is absent")
        by_cursor: dict[int, list[Projection]] = {}
        for each in projections:
            projection.reset(self._db, each)
            if (cursor := self._cursor(each, *held.get(each.name, (None, None)))) is not None:
                by_cursor.setdefault(cursor, []).append(each)
        # A fold may read the tables of one that is ahead of it.
        for cursor, group in sorted(by_cursor.items(), reverse=True):
            self._compare(group, cursor)

    def _cursor(self, each: Projection, version: object, cursor: object) -> int | None:
        """Where to compare a projection, if it can be. Unless it has a lawful reason not to be, that is damage."""
        tables = [name for _, name in projection.objects(self._db, each.name)]
        if version is None and not self._definitions.keys() & tables:
            self.unproved.append(f"the projection {each.name} has not been built")
        elif version not in (None, each.version) and each.deferred:  # As costs is, after new prices are installed.
            self.unproved.append(f"the projection {each.name} is of another version, and was not compared")
        elif isinstance(version, int) and 0 < version < each.version:  # As an earlier release left it.
            self.unproved.append(f"the projection {each.name} is of an older version, and was not compared; {_REMEDY}")
        elif version != each.version or not isinstance(cursor, int) or cursor < 0:
            self.problems.add(f"the projection {each.name} is of another version, or has no cursor; {_REMEDY}")
        elif cursor > self._end:
            self.problems.add(f"the event is missing: the projection {each.name} has folded it", self._end + 1)
            return self._has_tables(each, int(self._end))
        else:
            if cursor < self._end and not each.deferred:
                self.unproved.append(f"the projection {each.name} lags, and was compared at position {cursor}")
            return self._has_tables(each, cursor)
        return None

    def _has_tables(self, each: Projection, cursor: int) -> int | None:
        fresh = dict(self._db.execute("SELECT name, sql FROM main.sqlite_master"))
        for kind, name in projection.objects(self._db, each.name):
            if self._definitions.get(name) != fresh[name]:
                self.problems.add(f"{name}, of the projection {each.name}, is missing or redefined; {_REMEDY}")
                return None
            if kind == "view":  # Here it could not reach `events`; a fold that reads it gets the log's.
                self._db.execute(f"DROP VIEW main.{quote(name)}")
        return cursor

    def _compare(self, group: Sequence[Projection], cursor: int) -> None:
        failures = projection.catch_up(self._db, group, cursor)
        self._db.text_factory = lenient_text
        for each in group:
            if each.name in failures:
                _raise_unless_damage(failures[each.name])
                self.problems.add(f"the projection {each.name} can't be folded afresh: {failures[each.name]!r:.200}")
                continue
            for kind, name in projection.objects(self._db, each.name):
                if kind == "virtual" and "fts5" in self._definitions[name].lower():
                    self._compare_index(name)
                elif kind != "view":
                    self._compare_table(name)
        self._db.text_factory = str

    def _compare_table(self, name: str) -> None:
        self._compare_rows(name, *(f"SELECT * FROM {schema}.{quote(name)}" for schema in _SCHEMAS))

    def _compare_index(self, name: str) -> None:
        if f"{name}_docsize" in self._definitions:  # A query with no MATCH takes its rows from here.
            self._compare_table(f"{name}_docsize")
        try:
            if not fulltext.has_same_pages(self._db, name, self._definitions[name]):
                self._compare_rows(name, *(fulltext.terms(self._db, schema, name) for schema in _SCHEMAS))
        except sqlite3.DatabaseError as error:
            _raise_unless_damage(error)
            self.problems.add(f"the index {name} is damaged ({error}); {_REMEDY}")

    def _compare_rows(self, name: str, stored: str, fresh: str) -> None:
        before = self.problems.count
        for one, other, text in (
            (stored, fresh, f"a row of {name} is not what the events give; {_REMEDY}"),
            (fresh, stored, f"{name} lacks a row that the events give; {_REMEDY}"),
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
            self.problems.add(f"{name} repeats a row, or lacks a repeat; {_REMEDY}")

    def _add_row(self, text: str, position: object, session_id: object) -> None:
        if session_id is None and isinstance(position, int):
            sql = "SELECT max(session_id) FROM events WHERE position = ?"
            (session_id,) = self._db.execute(sql, (position,)).fetchone()
        self.problems.add(text, position, session_id)


def _raise_unless_damage(error: Exception) -> None:
    """Only the scratch database is written to, so a failure to write says nothing about the log."""
    if getattr(error, "sqlite_errorname", None) in _SCRATCH_FAILURES:
        raise StorageError(
            f"the log could not be verified: {error}, in the temporary folder; make room there, or set SQLITE_TMPDIR"
        ) from error
