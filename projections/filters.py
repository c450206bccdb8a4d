"""The filters that reports share."""

from datetime import UTC, datetime, tzinfo
from typing import Any, NamedTuple

NO_PROJECT = "\0"  # No path has this character.
PRUNED = "(pruned)"  # What reports show for a text that was pruned.
HOUR_LENGTH = len("2026-04-02T09")
# These types of event say nothing of when a conversation took place. A tag can be added a year later.
TIMELESS = ("source", "spill", "withdrawal", "record", "tag", "totals")

_WITH_SUBAGENTS = """(
    WITH RECURSIVE family (session_id) AS (
        SELECT :session
        UNION SELECT child.session_id FROM family
        JOIN session_facts AS child ON child.parent_session_id = family.session_id
    ) SELECT session_id FROM family
)"""
_ON_BRANCH = "(SELECT session_id FROM session_settings WHERE name = 'branch' AND value = :branch)"
# Only for an hour that the period cuts through must the session's events be read.
_ACTIVE = f"""(
    SELECT session_id FROM session_hours AS hours
    WHERE hour >= substr(:since, 1, {HOUR_LENGTH}) AND hour < :until AND hour || ':00:00.000Z' < :until
    AND (hour || ':00:00.000Z' >= :since AND hour || ':59:59.999Z' < :until OR EXISTS (
        SELECT 1 FROM events WHERE events.session_id = hours.session_id AND type NOT IN {TIMELESS}
        AND occurred_at >= :since AND occurred_at < :until
    ))
)"""
# A subagent has the tags of its parent, unless it has its own value for the key.
_WITH_TAG = """(
    WITH RECURSIVE tagged (session_id) AS (
        SELECT session_id FROM tags WHERE key = :tag_key_{0} AND value = :tag_value_{0}
        UNION SELECT child.session_id FROM tagged
        JOIN session_facts AS child ON child.parent_session_id = tagged.session_id
        WHERE NOT EXISTS (SELECT 1 FROM tags WHERE session_id = child.session_id AND key = :tag_key_{0})
    ) SELECT session_id FROM tagged
)"""


class Filters(NamedTuple):
    """Which rows a report covers. A row with no time is outside every period."""

    session: str | None = None
    project: str | None = None  # The whole path or the last folders of a project, or of a session's own folder.
    since: datetime | None = None
    until: datetime | None = None  # Exclusive.
    tz: tzinfo | None = None  # For days and printed times; None is the local zone.
    subagents: bool = False  # Whether `session` takes in its subagents, and theirs.
    tags: tuple[tuple[str, str], ...] = ()  # Pairs of a key and a value. A session must have them all.
    branch: str | None = None
    agent: str | None = None

    def where(self, session_column: str, time_column: str | None = None, position_column: str | None = None) -> str:
        """A SQL condition, to run with `parameters`.

        With no time column, a period keeps the sessions that did something in it. With no position column, a branch
        keeps the sessions that were ever on it.
        """
        by_path = " OR ".join(path_ends_with(column, ":project") for column in ("project", "folder"))
        in_project = "project IS NULL" if self.project == NO_PROJECT else by_path
        branch = setting_at("branch", session_column, position_column or "")
        conditions = (
            (self.session, f"{session_column} IN {_WITH_SUBAGENTS if self.subagents else '(:session)'}"),
            (self.project, f"{session_column} IN (SELECT session_id FROM sessions WHERE {in_project})"),
            (self.agent, f"{session_column} IN (SELECT session_id FROM session_facts WHERE agent = :agent)"),
            (self.branch, f"{session_column} IN {_ON_BRANCH}"),
            (position_column and self.branch, f"{branch} = :branch"),
            (time_column and self.since, f"{time_column} >= :since"),
            (time_column and self.until, f"{time_column} < :until"),
            (None if time_column else self.since or self.until, f"{session_column} IN {_ACTIVE}"),
            *((tag, f"{session_column} IN {_WITH_TAG.format(number)}") for number, tag in enumerate(self.tags)),
        )
        return " AND ".join(sql for value, sql in conditions if value is not None) or "1"

    @property
    def parameters(self) -> dict[str, Any]:
        return {
            "session": self.session,
            "project": self.project,
            "agent": self.agent,
            "branch": self.branch,
            "since": _utc(self.since) or "",
            "until": _utc(self.until) or "~",  # After every time.
            **{f"tag_key_{number}": key for number, (key, _) in enumerate(self.tags)},
            **{f"tag_value_{number}": value for number, (_, value) in enumerate(self.tags)},
        }


def path_ends_with(path: str, ending: str) -> str:
    """SQL for whether a path is another, or ends with it at a separator, however Windows or WSL spells either."""
    path, ending = _comparable(path), _comparable(ending)
    return f"substr('/' || {path}, -length({ending}) - 1) = '/' || {ending}"


def _comparable(path: str) -> str:
    return f"""rtrim(replace(CASE
        WHEN {path} GLOB '[a-z]:*' THEN upper(substr({path}, 1, 1)) || substr({path}, 2)
        WHEN {path} GLOB '/mnt/[a-z]/*' THEN upper(substr({path}, 6, 1)) || ':' || substr({path}, 7)
        ELSE {path} END, '\\', '/'), '/')"""


def is_pruned(data: str) -> str:
    """SQL for whether a message was pruned, given its `data`. Looking at the text first spares parsing it."""
    return f"""(instr({data}, '"pruned":') AND json_type({data}, '$.pruned') IS NOT NULL)"""


def or_pruned(text: str, session_id: str) -> str:
    """SQL for a text of a session, such as its title, that says so if pruning left only masks of it."""
    return f"""iif({text} GLOB '[[]REDACTED]*' AND EXISTS (
        SELECT 1 FROM events AS said WHERE said.session_id = {session_id} AND said.type = 'message'
        AND {is_pruned("said.data")}
    ), '{PRUNED}', {text})"""


def setting_at(name: str, session_id: str, position: str) -> str:
    """SQL for the branch or the permission mode that was in force just before a position of a session."""
    # The inner names are its own, so that a caller's plain `session_id` and `position` mean the caller's.
    return f"""(
        SELECT {or_pruned("setting", "set_in")} FROM (
            SELECT session_id AS set_in, position AS set_at, value AS setting
            FROM session_settings WHERE name = '{name}'
        ) WHERE set_in = {session_id} AND set_at < {position} ORDER BY set_at DESC LIMIT 1
    )"""


def _utc(moment: datetime | None) -> str | None:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds")[:-6] + "Z" if moment else None
