"""The tables, views, indexes and triggers that a log should have: finding what differs, and putting it back."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from sqlite3 import Connection
from typing import NamedTuple

from eventlog.errors import StorageError
from eventlog.store.connection import SALVAGE_ADVICE
from eventlog.store.schema import GUARDS, SEEN_FILES, TABLES
from projections import Projection, projection
from projections.projection import CURSORS, TRUTH, quote

REMEDY = "`eventlog rebuild` mends it"


class Definition(NamedTuple):
    """A row of sqlite_master."""

    kind: str
    table: str
    sql: str


def definitions(db: Connection, schema: str = "main") -> dict[str, Definition]:
    sql = f"SELECT name, type, tbl_name, sql FROM {schema}.sqlite_master WHERE sql IS NOT NULL ORDER BY rowid"
    rows = (row for row in db.execute(sql) if row[0] != "sqlite_sequence")
    return {str(name): Definition(str(kind), str(table), str(text).strip()) for name, kind, table, text in rows}


class Layout:
    """What this release creates, learned by creating it in a blank database, which the caller may give and keep."""

    def __init__(self, projections: Sequence[Projection], blank: Connection | None = None) -> None:
        self.made_by: dict[str, dict[str, Definition]] = {}
        self.objects: dict[str, list[tuple[str, str]]] = {}
        with nullcontext(blank) if blank else closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
            db.executescript(";".join([TABLES, SEEN_FILES, CURSORS, *GUARDS.values()]))
            self._core = self._all = definitions(db)
            for declared in projections:
                projection.reset(db, declared)
                before, self._all = self._all, definitions(db)
                self.made_by[declared.name] = {name: made for name, made in self._all.items() if name not in before}
                self.objects[declared.name] = projection.objects(db, declared.name)
        self._our_names = {name.lower() for name in self._all}

    def differences(self, db: Connection) -> Iterator[str]:
        """What is wrong outside the projections' own tables, in words."""
        found = definitions(db)
        for name, expected in self._core.items():
            if found.get(name) != expected:
                what = "append-only trigger" if name in GUARDS else expected.kind
                is_lost = name in TRUTH and not _added_columns(db, name, expected)
                state = "altered" if name in found else "missing"
                yield f"the {what} {name} is {state}; {SALVAGE_ADVICE if is_lost else REMEDY}"
        for name in self._intruders(found):
            yield f"the {found[name].kind} {name} is not eventlog's, and can change what is stored or read; {REMEDY}"

    def _intruders(self, found: dict[str, Definition]) -> Iterator[str]:
        """Someone's triggers and unique indexes on our tables, and tables that would hide a function of SQLite's."""
        for name, (kind, table, sql) in found.items():
            if self._all.get(name) == found[name] or name in GUARDS:
                continue
            if kind in ("table", "view"):
                if name.lower() in ("json_each", "json_tree") or name.lower().startswith("pragma_"):
                    yield name
            elif table.lower() in self._our_names and (kind != "index" or not sql.startswith("CREATE INDEX ")):
                yield name

    def altered(self, name: str, found: dict[str, Definition]) -> list[str]:
        """Those of a projection's tables, views and indexes that are not as this release creates them."""
        return [table for table, made in self.made_by[name].items() if found.get(table) != made]

    def mend(self, db: Connection, rebuilt: Sequence[Projection]) -> list[str]:
        """Put back all but the truth's rows, and drop the projections that are about to be rebuilt.

        Returns what it took out of the file that was not eventlog's.
        """
        found = definitions(db)
        removed = {name: found[name].kind for name in self._intruders(found)}
        for name, kind in removed.items():
            _drop(db, name, kind)
        cursors = self._mend_cursors(db, found)
        for declared in rebuilt:
            self._drop_projection(db, declared, cursors.get(declared.name))
        for name, expected in self._core.items():
            current = definitions(db).get(name)
            if name in TRUTH:
                if current != expected:
                    removed |= dict.fromkeys(_drop_added_columns(db, name, expected), "column")
            elif current != expected or name == "seen_files":  # Forgetting the files only makes import read them again.
                if current:
                    _drop(db, name, current.kind)
                db.execute(expected.sql)
        db.execute("REINDEX events")
        return [f"the {kind} {name}" for name, kind in removed.items()]

    def _mend_cursors(self, db: Connection, found: dict[str, Definition]) -> dict[str, object]:
        """Make the table of cursors again, with one row for each projection. Returns their versions."""
        try:
            rows = db.execute("SELECT name, version, position, objects FROM projections").fetchall()
        except sqlite3.OperationalError:
            rows = []
        for name, definition in found.items():
            if name.lower() == "projections":
                _drop(db, name, definition.kind)
        db.execute(CURSORS)
        rows = [row for row in rows if not any(f'"{table}"' in str(row[-1]).lower() for table in TRUTH)]
        db.executemany("INSERT OR IGNORE INTO projections VALUES (?, ?, ?, ?)", rows)
        return {name: version for name, version, *_ in rows}

    def _drop_projection(self, db: Connection, declared: Projection, version: object) -> None:
        """Drop what the code says is the projection's, whatever the file says. A user's table of that name stays."""
        made = self.made_by[declared.name]
        for name in made:
            found = definitions(db).get(name)
            if found and (version == declared.version or found == made[name]):
                _drop(db, name, found.kind)
        if version == declared.version:
            db.execute("DELETE FROM projections WHERE name = ?", (declared.name,))

    def detach_damaged(self, db: Connection) -> None:
        """Forget every table that can be rebuilt without reading it, since DROP TABLE stops at a damaged page."""
        for table in TRUTH:
            if db.execute(f"PRAGMA integrity_check({table})").fetchall() != [("ok",)]:
                raise StorageError(f"the table {table} is damaged, and can't be rebuilt; {SALVAGE_ADVICE}")
        names = [(name,) for name in self._our_names - {*TRUTH, "projections"}]
        db.execute("PRAGMA writable_schema = ON")
        try:
            db.executemany("DELETE FROM sqlite_master WHERE tbl_name = ?", names)
            (version,) = db.execute("PRAGMA schema_version").fetchone()
            db.execute(f"PRAGMA schema_version = {version + 1}")
        finally:
            db.execute("PRAGMA writable_schema = RESET")
        db.executemany("DELETE FROM projections WHERE name = ?", [(name,) for name in self.made_by])


def _drop(db: Connection, name: str, kind: str) -> None:
    if kind in ("trigger", "index", "view") or name.lower() not in TRUTH:
        db.execute(f"DROP {kind if kind in ('trigger', 'index', 'view') else 'table'} IF EXISTS main.{quote(name)}")


def _added_columns(db: Connection, table: str, expected: Definition) -> list[str]:
    with closing(sqlite3.connect(":memory:")) as blank:
        blank.execute(expected.sql)
        ours, found = ([row[1] for row in side.execute(f"PRAGMA table_xinfo({table})")] for side in (blank, db))
    return found[len(ours) :] if found[: len(ours)] == ours else []


def _drop_added_columns(db: Connection, table: str, expected: Definition) -> list[str]:
    columns = _added_columns(db, table, expected)
    db.execute("PRAGMA writable_schema = ON")  # Or a view of a table that is about to be rebuilt would stop this.
    try:
        for column in reversed(columns):
            db.execute(f"ALTER TABLE {table} DROP COLUMN {quote(column)}")
    finally:
        db.execute("PRAGMA writable_schema = OFF")
    if definitions(db).get(table) != expected:
        raise StorageError(f"the table {table} is missing or altered, and can't be rebuilt; {SALVAGE_ADVICE}")
    return [f"{table}.{column}" for column in columns]
