"""Who made an edit, and why."""

from dataclasses import dataclass
from functools import cache
from sqlite3 import Connection

from eventlog.reports.code.touches import Touch
from eventlog.reports.turns import starting_turn

_MESSAGES_SEARCHED_MAX = 50


@dataclass(frozen=True, slots=True)
class Author:
    """The edit that wrote a line."""

    session_id: str
    position: int
    occurred_at: str | None
    model: str | None
    prompt: str | None  # What the person asked. For a subagent's edit, the prompt that started the subagent.
    turn: tuple[str, int] | None  # The session and the position of that prompt.
    turn_position: int | None  # In the edit's own session.
    path: str  # Where the edit wrote it, which may be another checkout or another file.


class Authors:
    """For one report. Many edits share a prompt, which is read once."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._prompt = cache(self._read_prompt)

    def of(self, edit: Touch) -> Author:
        turn = starting_turn(self._db, edit.session_id, edit.turn_position) if edit.turn_position else None
        prompt = self._prompt(turn) if turn else None
        where = (turn, edit.turn_position, edit.path)
        return Author(edit.session_id, edit.position, edit.occurred_at, self._model(edit), prompt, *where)

    def _read_prompt(self, turn: tuple[str, int]) -> str | None:
        rows = self._db.execute("SELECT prompt FROM turns WHERE session_id = ? AND position = ?", turn)
        return next((prompt for (prompt,) in rows), None)

    def _model(self, edit: Touch) -> str | None:
        """A step of a script is no message, and has the model of the session's last response."""
        sql = """
            SELECT coalesce(
                (SELECT json_extract(data, '$.model') FROM events WHERE position = ?2),
                (SELECT model FROM responses WHERE session_id = ?1 AND position <= ?2 ORDER BY position DESC LIMIT 1),
                (SELECT model FROM responses WHERE session_id = ?1 AND position > ?2 ORDER BY position LIMIT 1)
            )
        """
        model: str | None = self._db.execute(sql, (edit.session_id, edit.position)).fetchone()[0]
        return model


def said_before(db: Connection, author: Author) -> str | None:
    """The last thing that the agent said before an edit, in the same turn."""
    sql = """
        SELECT position, role, text FROM messages
        WHERE session_id = ?1 AND version <= (SELECT version FROM events WHERE position = ?2)
        ORDER BY version DESC LIMIT ?3
    """
    rows = db.execute(sql, (author.session_id, author.position, _MESSAGES_SEARCHED_MAX))
    first = author.turn_position or 0
    return next((text for position, role, text in rows if position >= first and role == "assistant" and text), None)
