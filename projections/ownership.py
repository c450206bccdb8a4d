"""Which session a model call belongs to, when several hold a copy. The answer never depends on import order."""

from sqlite3 import Connection
from typing import Any

# How good a session's claim is; the lowest wins.
MAIN_THREAD, SUBAGENT, NESTED = range(3)


def claim(form: dict[str, Any]) -> int:
    if form.get("nested"):
        return NESTED
    return SUBAGENT if form.get("subagent") or form.get("copied") else MAIN_THREAD


def rank(db: Connection, claim: int, session_id: str, occurred_at: str | None) -> tuple[int, str, str]:
    """A sort key for the holders of one call: best claim, then earliest session, then smallest id."""
    if occurred_at is None:
        return claim, "unknown", session_id  # After every time, since those begin with a digit.
    # The holder's copy has a time, so this is at or before it, and later events can't change it.
    (started_at,) = db.execute(
        """
        SELECT occurred_at FROM events
        WHERE session_id = ? AND type IN ('message', 'usage') AND occurred_at IS NOT NULL
        ORDER BY version LIMIT 1
        """,
        (session_id,),
    ).fetchone()
    return claim, started_at, session_id
