"""What a projection is, and how its tables are kept up with the events."""

import json
import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from sqlite3 import Connection
from typing import NamedTuple

from projections.events import Event, batches, not_withdrawn

TRUTH = ("log", "events", "sources")
_NEVER_A_PROJECTIONS = (*TRUTH, "projections", "seen_files", "_sqlite_migrations")

CURSORS = """
    CREATE TABLE IF NOT EXISTS projections (
        name TEXT PRIMARY KEY,
        version INTEGER NOT NULL,
        position INTEGER NOT NULL,
        objects TEXT NOT NULL
    ) WITHOUT ROWID
"""
_DECLARATION = re.compile(r"""\b(TABLE|VIEW)\s+(?:IF NOT EXISTS\s+)?["`\[]?(\w+)""", re.IGNORECASE)
_OBJECTS = """
    SELECT iif(sql LIKE 'CREATE VIRTUAL%', 'virtual', type), name FROM main.sqlite_master
    WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite_%'
"""


class Projection(NamedTuple):
    """A read model: tables, and a fold that brings them up to date with a batch of events.

    The rows must not depend on where batches begin and end, and the fold must not commit.
    """

    name: str
    version: int  # Change it with the schema or the fold, and the tables are rebuilt.
    schema: str  # CREATE statements, each ending in a semicolon.
    fold: Callable[[Connection, Sequence[Event]], None]
    deferred: bool = False  # Too slow for an append: it folds only when asked to catch up.
    ignores_withdrawals: bool = False  # It is given withdrawn events too, so a withdrawal changes no row.


def cursors(db: Connection, projections: Sequence[Projection]) -> dict[str, int | None]:
    """The last position that each projection has folded; None where its tables are missing or outdated."""
    try:
        rows = db.execute("SELECT name, version, position FROM projections").fetchall()
    except sqlite3.OperationalError as error:
        if "no such" not in str(error):
            raise
        rows = []
    positions = {(name, version): position for name, version, position in rows if isinstance(position, int)}
    return {projection.name: positions.get((projection.name, projection.version)) for projection in projections}


def fold_new(db: Connection, projections: Sequence[Projection], events: Sequence[Event]) -> dict[str, Exception]:
    """Like `catch_up`, for the events that the caller has just written. As a rule, nothing needs to be read back."""
    if "withdrawal" in {event.type for event in events} or _attempt(db, _fold_next, projections, events):
        return catch_up(db, projections, events[-1].position)
    return {}


def catch_up(db: Connection, projections: Sequence[Projection], through: int) -> dict[str, Exception]:
    """Fold events up to a position, inside the caller's transaction, so rows and cursors commit together.

    A projection that fails stays where it was and costs the others nothing. Returns the failures by name.
    """
    failures: dict[str, Exception] = {}
    positions = cursors(db, projections)
    outdated = overtaken(db, projections, positions) if through else []
    if outdated:  # Readers see the old rows until all the new ones are there.
        positions |= dict.fromkeys(outdated)
        (through,) = db.execute("SELECT max(position) FROM events").fetchone()
    for projection in projections:
        if positions[projection.name] is None and (error := _attempt(db, reset, projection)):
            failures[projection.name] = error
    # Each joins in where it had stopped, so that no event is read twice.
    starts = sorted({min(position or 0, through) for position in positions.values()})
    for start, end in pairwise([*starts, through]):
        group = [p for p in projections if (positions[p.name] or 0) <= start and p.name not in failures]
        for batch in batches(db, start, end) if group else ():
            # One savepoint serves the whole group; only a failure needs one for each.
            if _attempt(db, _fold, group, batch):
                failures |= {p.name: error for p in group if (error := _attempt(db, _fold, [p], batch))}
                group = [projection for projection in group if projection.name not in failures]
            if not group:
                break
    return failures


def overtaken(db: Connection, projections: Sequence[Projection], positions: dict[str, int | None]) -> list[str]:
    """The names of the projections that must start again, because events were withdrawn since they last folded."""
    begun = {each.name: position for each in projections if (position := positions[each.name])}
    sql = "SELECT coalesce(max(+position), 0) FROM events WHERE position > ? AND type = 'withdrawal'"
    (last,) = db.execute(sql, (min(begun.values(), default=None),)).fetchone()
    return [each.name for each in projections if begun.get(each.name, last) < last and not each.ignores_withdrawals]


def reset(db: Connection, projection: Projection) -> None:
    """Give a projection empty tables, and its cursor at the start."""
    db.execute(CURSORS)
    names = [name for _, name in declared(projection)]
    # Another projection may have taken one of its names in a release that did not use that name yet.
    sql = """
        SELECT name FROM projections, json_each(objects)
        WHERE lower(json_extract(value, '$[1]')) IN (SELECT lower(value) FROM json_each(?))
    """
    for owner in {projection.name, *(owner for (owner,) in db.execute(sql, (json.dumps(names),)))}:
        drop(db, owner)
    before = set(db.execute(_OBJECTS))
    for statement in statements(projection.schema):
        db.execute(statement)
    # Recorded so that the tables can be dropped by a later version, or with the code absent.
    made = set(db.execute(_OBJECTS)) - before
    # A virtual table makes tables of its own, which are named after it and go with it.
    shadows = tuple(f"{name}_" for kind, name in made if kind == "virtual")
    made = {(kind, name) for kind, name in made if name in names or not name.startswith(shadows)}
    row = (projection.name, projection.version, json.dumps(sorted(made)))
    db.execute("INSERT INTO projections VALUES (?, ?, 0, ?)", row)


def drop(db: Connection, name: str) -> None:
    for kind, table in objects(db, name):
        db.execute(f"DROP {'VIEW' if kind == 'view' else 'TABLE'} IF EXISTS main.{quote(table)}")
    db.execute("DELETE FROM projections WHERE name = ?", (name,))


def declared(projection: Projection) -> list[tuple[str, str]]:
    """The kind and name of each table and view in a projection's schema."""
    return [(kind.lower(), name) for kind, name in _DECLARATION.findall(projection.schema)]


def objects(db: Connection, name: str) -> list[tuple[str, str]]:
    """The kind (table, virtual or view) and name of each thing that a projection made.

    Callers drop or empty these, and the list comes from the file, so the log's own tables are always left out.
    """
    row = db.execute("SELECT objects FROM projections WHERE name = ?", (name,)).fetchone()
    listed = json.loads(row[0]) if row else []
    return [(kind, table) for kind, table in listed if table.lower() not in _NEVER_A_PROJECTIONS]


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def fold_batch(db: Connection, group: Sequence[Projection], batch: Sequence[Event]) -> None:
    standing = not_withdrawn(db, batch)
    for projection in group:
        if events := batch if projection.ignores_withdrawals else standing:
            projection.fold(db, events)


def _fold(db: Connection, group: Sequence[Projection], batch: Sequence[Event]) -> None:
    fold_batch(db, group, batch)
    rows = [(batch[-1].position, projection.name) for projection in group]
    db.executemany("UPDATE projections SET position = ? WHERE name = ?", rows)


def _fold_next(db: Connection, group: Sequence[Projection], events: Sequence[Event]) -> None:
    """Fails unless these are the very next events for every projection."""
    is_in_group = " OR ".join(["(+name, version) = (?, ?)"] * len(group))
    values: list[object] = [events[-1].position, events[0].position - 1]
    for projection in group:
        values += projection[:2]
    moved = db.execute(f"UPDATE projections SET position = ? WHERE position = ? AND ({is_in_group})", values)
    if moved.rowcount != len(group):
        raise LookupError("a projection lags, or is outdated")
    for projection in group:
        projection.fold(db, events)


def _attempt(db: Connection, step: Callable[..., None], *arguments: object) -> Exception | None:
    db.execute("SAVEPOINT fold")
    failure = None
    try:
        step(db, *arguments)
    except Exception as error:
        if not db.in_transaction:  # A full disk ends the whole transaction: the caller must hear of it.
            raise
        db.execute("ROLLBACK TO fold")
        failure = error
    db.execute("RELEASE fold")
    return failure


def statements(script: str) -> Iterator[str]:
    """Split a script. executescript() would commit the caller's transaction."""
    statement = ""
    for piece in script.split(";"):
        statement += f"{piece};"
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
