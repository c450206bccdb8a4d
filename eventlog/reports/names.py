"""The names in a log: which there are to choose from, and the shortest way to write each."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain, takewhile
from operator import eq
from sqlite3 import Connection

from eventlog.model.payloads import MASK

_ID_LENGTH_MIN = 8
_WHOLE_ID_LENGTH_MAX = 24


def projects(db: Connection) -> list[str]:
    return _distinct(db, "sessions", "project")


def agents(db: Connection) -> list[str]:
    return _distinct(db, "sessions", "agent")


def tools(db: Connection) -> list[str]:
    return _distinct(db, "tool_pairings", "name")


def branches(db: Connection) -> list[str]:
    return _distinct(db, "(SELECT value FROM session_settings WHERE name = 'branch')", "value")


def tags(db: Connection) -> list[str]:
    """Each as KEY=VALUE."""
    return _distinct(db, "tags", "key || '=' || value")


def _distinct(db: Connection, table: str, column: str) -> list[str]:
    return [row[0] for row in db.execute(f"SELECT DISTINCT {column} FROM {table} WHERE {column} != '' ORDER BY 1")]


def titles(db: Connection, session_ids: Iterable[str]) -> dict[str, str]:
    """For each session, its title, or else its id."""
    sql = "SELECT value, coalesce(nullif(title, ?), value) FROM json_each(?) LEFT JOIN sessions ON session_id = value"
    return dict(db.execute(sql, (MASK, json.dumps(list(session_ids)))))


def short_id(db: Connection, session_id: str) -> str:
    """A prefix that names this session alone. A short id stays whole."""
    if len(session_id) <= _WHOLE_ID_LENGTH_MAX:
        return session_id
    sql = """
        SELECT (SELECT max(session_id) FROM sessions WHERE session_id < ?1),
            (SELECT min(session_id) FROM sessions WHERE session_id > ?1)
    """
    neighbours = db.execute(sql, (session_id,)).fetchone()
    shared = max(sum(takewhile(bool, map(eq, session_id, other or ""))) for other in neighbours)
    least = _ID_LENGTH_MIN + (len("agent-") if session_id.startswith("agent-") else 0)
    return session_id[: max(shared + 1, least)]


def project_labels(paths: Iterable[str]) -> dict[str, str]:
    """For each project, as few of its last folders as tell it from the others, in the order of those labels."""
    folders = {project: re.split(r"[/\\]", project.rstrip("/\\")) for project in paths}
    endings = {project: ["/".join(path[-n:]) for n in range(1, len(path) + 1)] for project, path in folders.items()}
    uses = Counter(chain.from_iterable(endings.values()))
    labels = {
        project: next((each for each in own if each and uses[each] == 1), project) for project, own in endings.items()
    }
    return dict(sorted(labels.items(), key=lambda item: item[1].lower()))
