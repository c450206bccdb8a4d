"""Clearing the copies that masked content leaves behind: in projections, free pages and the WAL.

Usually only the rows of the affected sessions change. All the tables are rebuilt after a text is redacted, or if a
masked title has a `message_id`.
"""

from collections.abc import Iterator, Sequence
from sqlite3 import Connection

from eventlog.errors import StorageError
from eventlog.log import EventLog
from eventlog.model.masking import Masker
from eventlog.model.payloads import REDACTIONS_STREAM
from eventlog.store.connection import BUSY_TIMEOUT_S
from projections import Projection, projection, search
from projections.erased import ON_ARRIVAL, is_withholding
from projections.projection import TRUTH, quote

READER_WAIT_S = 5

_OWN_TABLES = (*TRUTH, "seen_files", "projections", "_sqlite_migrations")


def lost_memory(log: EventLog) -> str | None:
    """What to tell the owner of a log that has redactions but not their private file, as a restored backup does."""
    private = log.store.private
    sql = "SELECT coalesce(json_extract(data, '$.reason'), '') FROM events WHERE session_id = ? AND json_valid(data)"
    for (reason,) in log.store.fetch(sql, (REDACTIONS_STREAM,)) if private.is_unused_by_redact else ():
        if not (reason == ON_ARRIVAL or is_withholding(reason) or reason.partition(":")[0] == "pruned"):
            return (
                f"This log has redactions that {private.path} does not remember, so a text that you redacted would be"
                " stored again. If this is a backup, copy that file from beside the original. If not, run"
                " `eventlog redact` again."
            )
    return None


def reset_projections(db: Connection, projections: Sequence[Projection], keep: Sequence[Projection] = ()) -> list[str]:
    """Empty every projection but those to `keep`. Returns the deferred ones that had rows, to be folded again."""
    cursors = projection.cursors(db, projections)
    for name in _projection_names(db):
        if name not in cursors:
            _empty(db, name)
    emptied = [declared for declared in projections if declared not in keep or cursors[declared.name] is None]
    for declared in emptied:
        projection.reset(db, declared)
    return [declared.name for declared in emptied if declared.deferred and cursors[declared.name]]


def _empty(db: Connection, name: str) -> None:
    """A projection whose code is absent keeps its tables, and folds from the start when it is back."""
    definitions = dict(db.execute("SELECT name, sql FROM sqlite_master"))
    for kind, table in projection.objects(db, name):
        if kind == "table" and table in definitions:
            db.execute(f"DELETE FROM {quote(table)}")
        elif kind == "virtual" and table in definitions:  # A full-text index keeps the terms of deleted rows.
            db.execute(f"DROP TABLE {quote(table)}")
            db.execute(definitions[table])
    db.execute("UPDATE projections SET position = 0 WHERE name = ?", (name,))


def other_tables(db: Connection) -> list[str]:
    """The tables that someone added to the file by hand."""
    known = {*_OWN_TABLES, *(table for name in _projection_names(db) for _, table in projection.objects(db, name))}
    sql = "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type IN ('table', 'virtual')"
    return [table for (table,) in db.execute(f"{sql} AND name NOT LIKE 'sqlite_%'") if table not in known]


def other_tables_with(db: Connection, masker: Masker) -> Iterator[str]:
    for table in other_tables(db):
        rows = db.execute(f"SELECT * FROM {quote(table)}")
        if any(isinstance(value, str | bytes) and masker.finds(value) for row in rows for value in row):
            yield table
        rows.close()


def erase_old_bytes(log: EventLog, to_fold: Sequence[str]) -> str | None:
    """Rewrite the file from its live rows and empty the WAL. Returns what prevented that, if anything did."""
    try:
        with log.store.transaction() as db:
            search.forget_replaced(db)
        with log.store.writing() as db:
            is_erased = _rewrite(db)
        obstacle = None if is_erased else "another connection is in the middle of reading the log; close it"
    except StorageError as error:
        obstacle = f"{error}; make room for a copy of the log beside it and one in the temporary folder"
    else:
        if to_fold:
            log.catch_up(*to_fold)
    return obstacle and f"the old bytes are still in the file or its WAL: {obstacle}, and run the same command again"


def _rewrite(db: Connection) -> bool:
    db.execute(f"PRAGMA busy_timeout = {READER_WAIT_S * 1000}")
    db.execute("PRAGMA temp_store = FILE")  # VACUUM builds a whole copy, which holds only live rows.
    try:
        if not _truncate_wal(db):
            return False
        # secure_delete misses what other programs deleted, and the stale cells left where a page was split.
        db.execute("VACUUM")
        return _truncate_wal(db)
    finally:
        db.execute("PRAGMA temp_store = MEMORY")
        db.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT_S * 1000}")


def _truncate_wal(db: Connection) -> bool:
    is_blocked, _, _ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    return not is_blocked


def _projection_names(db: Connection) -> list[str]:
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'projections'").fetchone():
        return []
    return [name for (name,) in db.execute("SELECT name FROM projections")]
