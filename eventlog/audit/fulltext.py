"""Comparing a stored FTS5 index with a fresh one. Their pages differ with the batches that built them."""

from hashlib import sha256
from sqlite3 import Connection

from projections.projection import quote

_SHADOWS = ("data", "idx", "content", "docsize", "config")
_LAST_ROWID = 2**62
_STRUCTURE_ID = 10  # In the data table, the pages follow the index's own description.


def has_same_pages(db: Connection, name: str, definition: str) -> bool:
    """Merge both indexes into one segment and compare the pages, which is many times faster than their terms.

    It works on a copy of the stored index, and adds a row to the fresh one that `terms` leaves out.
    Raises sqlite3.DatabaseError if the stored index contradicts itself.
    """
    copy = f"{name}_copy"
    db.execute(f"CREATE VIRTUAL TABLE main.{quote(copy)} {definition[definition.upper().index(' USING ') :]}")
    tables = {table for (table,) in db.execute("SELECT name FROM main.sqlite_master")}
    for shadow in (each for each in _SHADOWS if f"{name}_{each}" in tables):
        target = f"main.{quote(f'{copy}_{shadow}')}"
        db.execute(f"DELETE FROM {target}")
        db.execute(f"INSERT INTO {target} SELECT * FROM stored.{quote(f'{name}_{shadow}')}")
    db.execute(f"INSERT INTO main.{quote(copy)} ({quote(copy)}) VALUES ('integrity-check')")
    return _merged_digest(db, copy) == _merged_digest(db, name)


def terms(db: Connection, schema: str, name: str) -> str:
    """A query for every place of every term in an index."""
    table = f"temp.{quote(f'{schema}_{name}_terms')}"
    db.execute(f"CREATE VIRTUAL TABLE {table} USING fts5vocab({schema}, {quote(name)}, instance)")
    return f"SELECT term, doc AS position, col, offset FROM {table} WHERE doc != {_LAST_ROWID} OR {schema == 'stored'}"


def _merged_digest(db: Connection, name: str) -> bytes:
    table = f"main.{quote(name)}"
    (column,) = db.execute("SELECT name FROM pragma_table_info(?, 'main') LIMIT 1", (name,)).fetchone()
    # An index of one segment would be left as it is, and the pages of a merge are cut differently.
    db.execute(f"INSERT INTO {table} (rowid, {quote(column)}) VALUES ({_LAST_ROWID}, 'end')")
    db.execute(f"INSERT INTO {table} ({quote(name)}) VALUES ('optimize')")
    digest = sha256()
    for (page,) in db.execute(f"SELECT block FROM main.{quote(f'{name}_data')} WHERE id > {_STRUCTURE_ID} ORDER BY id"):
        digest.update(sha256(page).digest())
    return digest.digest()
