"""Edits: each change to a file, and indexes that find the edits and reads of a file, or the edits that wrote a line.

These rows are folded together with the actions. They hold no text but paths: readers take that from the events.
"""

import zlib
from collections.abc import Callable, Iterable, Sequence
from sqlite3 import Connection
from typing import NamedTuple

from projections.events import Event

EDIT_TABLES = ("file_rows", "written_lines")
# A shorter line is in too many files to tell where it came from. White space does not count.
INDEXED_LENGTH_MIN = 20


class Call(NamedTuple):
    """Where a call and its result are. With no block, it is an `action` event."""

    position: int
    block: int | None
    result_position: int | None = None
    result_block: int | None = None


class Edit(NamedTuple):
    path: str | None
    lines_added: int | None = None
    lines_removed: int | None = None
    written: Iterable[str] = ()  # The added lines, without their white space. They can be read once.
    is_provisional: bool = False  # Its result may correct the counts, as by telling what a whole write replaced.
    survives_failure: bool = False


ReadEdits = Callable[[Connection, Call], Sequence[Edit]]

SCHEMA = """
CREATE TABLE file_rows (
    position INTEGER NOT NULL,
    number INTEGER NOT NULL,  -- That of its row in `action_rows`.
    part INTEGER NOT NULL,  -- Among the changes of its call.
    session_id TEXT NOT NULL,
    kind TEXT NOT NULL,  -- 'edit' or 'read'
    path TEXT,
    name TEXT,  -- The path's last part.
    lines_added INTEGER,
    lines_removed INTEGER,
    survives_failure INTEGER NOT NULL,
    awaited_id TEXT,  -- The id of its call, while the counts are provisional.
    PRIMARY KEY (session_id, position, number, part)
) WITHOUT ROWID;
CREATE INDEX file_rows_by_name ON file_rows (name, path);
CREATE INDEX file_rows_waiting ON file_rows (session_id, awaited_id) WHERE awaited_id IS NOT NULL;

CREATE TABLE written_lines (
    session_id TEXT, position INTEGER, fingerprint INTEGER, PRIMARY KEY (session_id, position, fingerprint)
) WITHOUT ROWID;
CREATE INDEX written_lines_by_fingerprint ON written_lines (fingerprint);

CREATE VIEW file_actions AS  -- The reads and edits that took place, each once.
SELECT file.session_id AS session_id, file.position AS position,
    (SELECT max(position) FROM turn_spans WHERE session_id = file.session_id AND position <= file.position
    ) AS turn_position,
    path, occurred_at, lines_added, lines_removed, file.kind AS kind, file.name AS name, file.number AS number, part,
    own.block AS block, result_position, result_block, calls.name AS tool, is_error
FROM file_rows AS file CROSS JOIN action_rows AS own ON (own.position, own.number) = (file.position, file.number)
LEFT JOIN tool_pairings AS calls ON {is_its_call}
WHERE {is_counted} AND iif(
    own.block IS NULL,
    own_status IN ('ok', 'unknown') OR survives_failure AND own_exit_code IS NOT NULL,
    result_position IS NOT NULL AND NOT denied AND (is_error IS NOT 1 OR survives_failure AND exit_code IS NOT NULL)
);

CREATE VIEW edits AS
SELECT session_id, position, turn_position, path, occurred_at, lines_added, lines_removed
FROM file_actions WHERE kind = 'edit';
"""


def fingerprints(lines: Iterable[str]) -> set[int]:
    return {zlib.crc32(line.encode(errors="replace")) for line in lines if len(line) >= INDEXED_LENGTH_MIN}


def file_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def save(db: Connection, event: Event, number: int, kind: str, call_id: str | None, edits: Sequence[Edit]) -> None:
    """Keep the files that an action read or changed."""
    for part, edit in enumerate(edits):
        row = (
            *(event.position, number, part, event.session_id, kind, edit.path, edit.path and file_name(edit.path)),
            *(edit.lines_added, edit.lines_removed, edit.survives_failure, call_id if edit.is_provisional else None),
        )
        db.execute("INSERT INTO file_rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        if written := fingerprints(edit.written):
            rows = [(event.session_id, event.position, fingerprint) for fingerprint in written]
            db.executemany("INSERT OR IGNORE INTO written_lines VALUES (?, ?, ?)", rows)


def settle(db: Connection, event: Event, result_block: int, read_edits: ReadEdits) -> None:
    """Correct the provisional counts of the call that a result answers."""
    sql = """
        SELECT position, number, block, part FROM file_rows INDEXED BY file_rows_waiting
        JOIN action_rows USING (position, number) WHERE file_rows.session_id = ? AND awaited_id = ?
    """
    call_id = event.form["blocks"][result_block]["tool_use_id"]
    calls: dict[Call, Sequence[Edit]] = {}
    for position, number, block, part in db.execute(sql, (event.session_id, call_id)).fetchall():
        if (call := Call(position, block, event.position, result_block)) not in calls:
            calls[call] = read_edits(db, call)
        db.execute(
            """
            UPDATE file_rows SET lines_added = ?, lines_removed = ?, awaited_id = NULL
            WHERE (session_id, position, number, part) = (?, ?, ?, ?)
            """,
            (calls[call][part].lines_added, calls[call][part].lines_removed, event.session_id, position, number, part),
        )
