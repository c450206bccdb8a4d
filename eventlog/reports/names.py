"""The names in a log: which there are to choose from, and the shortest way to write each."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain, takewhile
from operator import eq
from sqlite3 import Connection

from eventlog.model.payloads import MASK
from projections import Filters
from projections.filters import PRUNED, or_pruned

_ID_LENGTH_MIN = 8
_WHOLE_ID_LENGTH_MAX = 24
_ALL_TIME = Filters()


def projects(db: Connection, period: Filters = _ALL_TIME) -> list[str]:
    return _distinct(db, "sessions", "project", period)


def agents(db: Connection, period: Filters = _ALL_TIME) -> list[str]:
    return _distinct(db, "sessions", "agent", period)


def tools(db: Connection, period: Filters = _ALL_TIME) -> list[str]:
    return _distinct(db, "tool_pairings", "name", period)


def branches(db: Connection, period: Filters = _ALL_TIME) -> list[str]:
    kept = f"name = 'branch' AND {or_pruned('value', 'own.session_id')} = value"
    return _distinct(db, f"(SELECT session_id, value FROM session_settings AS own WHERE {kept})", "value", period)


def tags(db: Connection, period: Filters = _ALL_TIME) -> list[str]:
    """Each as KEY=VALUE."""
    return _distinct(db, "tags", "key || '=' || value", period)


def _distinct(db: Connection, table: str, column: str, period: Filters) -> list[str]:
    """The values in the sessions that did something in a period. Its other filters are ignored."""
    active = Filters(since=period.since, until=period.until)
    sql = f"SELECT DISTINCT {column} FROM {table} WHERE {column} != '' AND {active.where('session_id')} ORDER BY 1"
    return [row[0] for row in db.execute(sql, active.parameters)]


def titles(db: Connection, session_ids: Iterable[str]) -> dict[str, str]:
    """For each session, its title, or else its id."""
    sql = "SELECT value, title FROM json_each(?) LEFT JOIN sessions ON session_id = value"
    return {name: session_name(name, title) for name, title in db.execute(sql, (json.dumps(list(session_ids)),))}


def projects_of(db: Connection, session_ids: Iterable[str]) -> dict[str, str | None]:
    sql = "SELECT value, project FROM json_each(?) LEFT JOIN sessions ON session_id = value"
    return dict(db.execute(sql, (json.dumps(list(session_ids)),)))


def session_name(session_id: str, title: str | None) -> str:
    """Its title, or else its id. Without their ids, all pruned sessions would look alike."""
    return f"{session_id} {PRUNED}" if title == PRUNED else title if title and title != MASK else session_id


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
