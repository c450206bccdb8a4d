"""Finding the actions that read or changed a file."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from sqlite3 import Connection
from typing import Any

from eventlog.changes.change import Change, Doubt, Text
from eventlog.changes.logged import changes_of, text_seen
from eventlog.errors import BadInput
from eventlog.model.jsontext import readable
from projections import Filters
from projections.edits import Call, file_name
from projections.filters import path_ends_with

_PATHS_NAMED_MAX = 10
_POSITION_MAX = 2**63 - 1  # The most that SQLite holds.


@dataclass
class Touch:
    """One read or edit of one file. What it says of the file's text is read when it is first needed."""

    db: Connection
    call: Call
    session_id: str
    turn_position: int | None
    occurred_at: str | None
    kind: str
    path: str
    tool: str | None
    lines_added: int | None = None
    lines_removed: int | None = None
    number: int = 0
    part: int = 0
    has_failed: bool = False

    @property
    def position(self) -> int:
        return self.call.position

    @property
    def order(self) -> tuple[str, int, int, int]:
        """Sessions are imported in any order, so time comes first."""
        return self.occurred_at or "", self.position, self.number, self.part

    @cached_property
    def change(self) -> Change:
        """A read is a change that has the same text on both sides."""
        if self.kind == "read":
            text = text_seen(self.db, self.call)
            return Change(self.path, text, text)
        changes = changes_of(self.db, self.call)
        return changes[self.part] if self.part < len(changes) else Change(self.path)

    @cached_property
    def written(self) -> set[str]:
        return set(self.change.written())

    @property
    def after(self) -> Text | None:
        after = self.change.after
        return after.doubting(Doubt.FAILED) if after and self.has_failed else after


def touches(db: Connection, condition: str, parameters: dict[str, Any]) -> list[Touch]:
    """The rows of `file_actions` that meet a condition, oldest first."""
    sql = f"""
        SELECT position, block, result_position, result_block, session_id, turn_position, occurred_at, kind, path, tool,
            lines_added, lines_removed, number, part, is_error IS 1
        FROM file_actions WHERE {condition}
    """
    found = (Touch(db, Call(*row[:4]), *row[4:]) for row in db.execute(sql, parameters))
    return sorted(found, key=lambda touch: touch.order)


def touches_of(db: Connection, path: str, filters: Filters = Filters()) -> list[Touch]:  # noqa: B008
    path = readable(path)
    condition = f"name = :name AND path = :path AND {filters.where('session_id')}"
    return touches(db, condition, filters.parameters | {"name": file_name(path), "path": path})


def edits_at(db: Connection, places: Iterable[tuple[str, int]], filters: Filters) -> list[Touch]:
    """Each place is a session and a position."""
    condition = f"""
        kind = 'edit' AND path IS NOT NULL AND {filters.where("session_id")} AND (session_id, position) IN (
            SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(:places)
        )
    """
    return touches(db, condition, filters.parameters | {"places": json.dumps(list(places))})


def paths_ending(db: Connection, ending: str) -> list[str]:
    """The paths in the log that are this one, or that end with it. Windows separators count as slashes."""
    ending = readable(ending)  # A name on the disk need not be UTF-8.
    ends_so = path_ends_with("replace(path, '\\', '/')", ":ending")
    sql = f"SELECT path FROM (SELECT DISTINCT path FROM file_rows WHERE name = :name) WHERE {ends_so}"
    return [path for (path,) in db.execute(sql, {"name": file_name(ending), "ending": ending.replace("\\", "/")})]


def paths_meant(db: Connection, spellings: Sequence[str], position: int | None = None) -> list[str]:
    """The files that the first spelling known to the log names. With a position, only those that it touched."""
    for spelling in spellings:
        paths = paths_ending(db, spelling)
        if position is not None:
            paths = [path for path in paths if position <= _POSITION_MAX and _may_be_at(db, path, position)]
        if paths:
            return paths
    if position is not None:
        raise BadInput(f"no action at position {position} read or changed {spellings[-1]}")
    raise BadInput(f"no agent in the log has read or changed {spellings[-1]}")


def the_only(paths: Sequence[str]) -> str:
    if len(paths) > 1:
        named = ", ".join(paths[:_PATHS_NAMED_MAX]) + ", …" * (len(paths) > _PATHS_NAMED_MAX)
        raise BadInput(f"the log has several such files; give one of them: {named}")
    return paths[0]


def _may_be_at(db: Connection, path: str, position: int) -> bool:
    """Whether the action at a position touched a file. A `cat` has no row to say so, and its session is asked."""
    found = touches_of(db, path)
    (session_id,) = db.execute("SELECT (SELECT session_id FROM events WHERE position = ?)", (position,)).fetchone()
    has_rows = db.execute("SELECT 1 FROM file_rows WHERE session_id = ? AND position = ?", (session_id, position))
    if has_rows.fetchone():
        return any(touch.position == position for touch in found)
    return any(touch.session_id == session_id for touch in found)
