"""Whose session it is, and where it ran."""

import getpass
import socket
from contextlib import suppress
from typing import NamedTuple

from eventlog.log import EventLog
from eventlog.model.payloads import MERGES_STREAM


class Whereabouts(NamedTuple):
    user: str | None
    host: str | None
    project: str | None


def whereabouts(log: EventLog, session_id: str) -> Whereabouts:
    """The tags `user` and `host`, which a subagent inherits. Without them, the log's owner and this machine.

    A session that was merged from another log ran elsewhere, so only its tags can say.
    """
    sql = """
        WITH RECURSIVE ancestors (id) AS (
            SELECT ? UNION SELECT parent_session_id FROM ancestors JOIN sessions ON session_id = id
        ) SELECT key, value FROM ancestors CROSS JOIN tags ON session_id = id WHERE key IN ('user', 'host')
    """
    tags = dict(reversed(log.store.fetch(sql, (session_id,))))  # The nearest wins.
    if not _was_merged(log, session_id):
        tags = {"user": _owner(log), "host": socket.gethostname()} | tags
    projects = log.store.fetch("SELECT project FROM sessions WHERE session_id = ?", (session_id,))
    return Whereabouts(tags.get("user"), tags.get("host"), projects[0][0] if projects else None)


def _was_merged(log: EventLog, session_id: str) -> bool:
    sql = """
        SELECT 1 FROM events AS merge, events AS first
        WHERE merge.session_id = :merges AND first.session_id = :id AND first.version = 1
        AND first.position BETWEEN json_extract(merge.data, '$.first') AND merge.position
    """
    return bool(log.store.fetch(sql, {"merges": MERGES_STREAM, "id": session_id}))


def _owner(log: EventLog) -> str:
    with suppress(KeyError, NotImplementedError):  # An account with no name, or a system that can't say.
        return log.path.owner()
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return str(log.path.stat().st_uid)
