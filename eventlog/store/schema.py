"""The tables that are the truth, and the migrations that make them."""

import os
import sqlite3
from typing import TYPE_CHECKING

from projections.projection import statements

if TYPE_CHECKING:
    import sqlite_utils

APPLICATION_ID = int.from_bytes(b"EvLg")
FORMAT_VERSION = 1

TABLES = """
CREATE TABLE log (log_id TEXT NOT NULL);
CREATE TABLE events (
    position INTEGER PRIMARY KEY,
    session_id TEXT NOT NULL,
    version INTEGER NOT NULL,
    event_id TEXT NOT NULL UNIQUE,
    type TEXT NOT NULL,
    occurred_at TEXT,
    recorded_at TEXT NOT NULL,
    salt BLOB NOT NULL,
    commitment BLOB NOT NULL,
    leaf BLOB NOT NULL,
    data TEXT NOT NULL,
    UNIQUE (session_id, version)
);
CREATE INDEX source_events ON events (session_id) WHERE type = 'source';
CREATE TABLE sources (
    position INTEGER PRIMARY KEY REFERENCES events,
    record BLOB NOT NULL
);
"""

# How each file looked when it was imported, so that import can skip it until it changes. A rebuild empties this.
SEEN_FILES = """
CREATE TABLE IF NOT EXISTS seen_files (
    path_hash BLOB PRIMARY KEY,
    signature TEXT NOT NULL,
    source_event_id TEXT
) WITHOUT ROWID
"""


def _guard(name: str, action: str, table: str, condition: str = "1") -> tuple[str, str]:
    refusal = f"SELECT RAISE(ABORT, 'the {table} table is append-only')"
    return name, f"CREATE TRIGGER {name} BEFORE {action} ON {table} WHEN {condition} BEGIN {refusal}; END"


_EVENT_EXISTS = (
    "EXISTS (SELECT 1 FROM events WHERE position = NEW.position)"
    " OR EXISTS (SELECT 1 FROM events WHERE event_id = NEW.event_id)"
    " OR EXISTS (SELECT 1 FROM events WHERE session_id = NEW.session_id AND version = NEW.version)"
)

# The append-only triggers, by name. REPLACE goes past UPDATE and DELETE guards, so INSERT has its own.
GUARDS = dict(
    [
        _guard("events_no_update", "UPDATE", "events"),
        _guard("events_no_delete", "DELETE", "events"),
        _guard("events_no_replace", "INSERT", "events", _EVENT_EXISTS),
        _guard("sources_no_update", "UPDATE", "sources"),
        _guard("sources_no_delete", "DELETE", "sources"),
        _guard("sources_no_replace", "INSERT", "sources", "NEW.position IN (SELECT position FROM sources)"),
        # An empty log may still take the id of the log that it is about to become a copy of.
        _guard("log_no_update", "UPDATE", "log", "EXISTS (SELECT 1 FROM events)"),
        _guard("log_no_delete", "DELETE", "log"),
        _guard("log_no_insert", "INSERT", "log"),
    ]
)


def wrap(connection: sqlite3.Connection) -> "sqlite_utils.Database":
    import sqlite_utils  # Slow to import, and an up-to-date log doesn't need it.

    return sqlite_utils.Database(connection, execute_plugins=False)


def migrate(connection: sqlite3.Connection) -> None:
    """Bring the file to FORMAT_VERSION, inside the caller's write transaction."""
    from sqlite_utils import Database, Migrations

    migrations = Migrations("eventlog")

    # Steps are recorded by name. None may use transform() on these tables: it drops their triggers.
    @migrations()
    def format_1(db: Database) -> None:
        for statement in statements(TABLES + SEEN_FILES):  # Many times faster than sqlite-utils splits a script.
            db.execute(statement)
        db.execute("INSERT INTO log VALUES (?)", [os.urandom(16).hex()])
        for guard in GUARDS.values():
            db.execute(guard)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute("PRAGMA user_version = 1")

    migrations.apply(wrap(connection))
