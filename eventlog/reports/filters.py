"""Reading and checking the filters that people type, so that every door says the same about a wrong one."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from difflib import get_close_matches
from sqlite3 import Connection
from typing import TYPE_CHECKING

from eventlog.display import in_zone
from eventlog.errors import BadInput
from eventlog.patterns import Pattern
from eventlog.reports.names import agents, branches, project_labels, projects, tags, tools
from projections import Filters
from projections.filters import NO_PROJECT
from projections.sessions import ids_with_prefix

if TYPE_CHECKING:
    from eventlog.log import EventLog

UNKNOWN_PROJECT = "(unknown)"  # As a filter, it asks for the sessions that name no project.

_CANDIDATES_SHOWN = 5
_DAYS_AGO = {"today": 0, "yesterday": 1}
_AGO = re.compile(r"(\d{1,6}) ?([mhdw])")
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class BadFilter(BadInput):
    """A filter that can't be used. A command shows `cause` with the option's name, and a page beside the field."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"{field}: {cause}")
        self.field, self.cause = field, cause


def read_filters(
    session: str | None = None,
    project: str | None = None,
    since: str | None = None,
    until: str | None = None,
    tz: tzinfo | None = None,
    tags: Iterable[str] = (),
    branch: str | None = None,
    agent: str | None = None,
) -> Filters:
    """Filters from text. A session comes with its subagents. It is still a prefix: `resolve_session` gives its id."""
    start, end = read_time("since", since, tz), read_time("until", until, tz, through_the_day=True)
    if start and end and start >= end:
        raise BadFilter("since", f"the period must begin before it ends, and {since} is not before {until}")
    project = NO_PROJECT if project == UNKNOWN_PROJECT else project
    return Filters(session, project, start, end, tz, session is not None, tuple(map(read_tag, tags)), branch, agent)


def read_time(field: str, text: str | None, tz: tzinfo | None, *, through_the_day: bool = False) -> datetime | None:
    """A time, the start or end of a day, or a while ago."""
    if text is None:
        return None
    word = text.strip().lower()
    try:
        if ago := _AGO.fullmatch(word):
            return (datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})).astimezone(tz)
        try:
            day = (
                datetime.now(tz).date() - timedelta(_DAYS_AGO[word]) if word in _DAYS_AGO else date.fromisoformat(word)
            )
            moment = datetime.combine(day + timedelta(through_the_day), time())
        except ValueError:
            moment = datetime.fromisoformat(word.upper())
        return in_zone(in_zone(moment if moment.tzinfo else moment.replace(tzinfo=tz), UTC), tz)
    except (ValueError, OverflowError):
        examples = "2026-04-02, 2026-04-02T09:30, today, yesterday or 7d"
        raise BadFilter(field, f"{text!r} is not a day or time like {examples}") from None


def read_tag(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise BadFilter("tag", f"{text!r} is not a tag like team=billing")
    return key, value


def read_pattern(field: str, text: str) -> Pattern:
    try:
        return Pattern(text)
    except BadInput as error:
        raise BadFilter(field, str(error)) from None


def check_choices(field: str, values: Iterable[str | None], choices: Sequence[str]) -> None:
    for value in values:
        if value is not None and value not in choices:
            raise BadFilter(field, f"{value!r} is not one of {', '.join(choices)}")


def resolve_session(log: "EventLog", prefix: str, project: str | None = None) -> str:
    """The one session that a prefix names, in the whole log or in one project."""
    from eventlog.store.rows import check_id

    check_id("session id", prefix)
    with log.store.connection() as db:
        found = ids_with_prefix(db, prefix, _CANDIDATES_SHOWN + 1, Filters(project=project))
    if not found:
        raise UnknownSession(f"no session begins with {prefix}; `eventlog sessions` lists them")
    if len(found) > 1 and found[0] != prefix and not _are_one_run(log, prefix, found[0], project):
        more = ", …" if len(found) > _CANDIDATES_SHOWN else ""
        raise BadInput(f"several sessions begin with {prefix}: {', '.join(found[:_CANDIDATES_SHOWN])}{more}")
    return found[0]


def _are_one_run(log: "EventLog", prefix: str, first: str, project: str | None) -> bool:
    """The later conversations of a run are named after its first, as ID.2 and so on."""
    with log.store.connection() as db:
        later = ids_with_prefix(db, prefix, -1, Filters(project=project))[1:]
    return all(re.fullmatch(rf"{re.escape(first)}\.\d+", session_id) for session_id in later)


class UnknownSession(BadInput):
    pass


def doubts(db: Connection, filters: Filters, tool: str | None = None) -> dict[str, str]:
    """For each filter that matches nothing in the whole log, a sentence. A mistyped name looks like an idle one."""
    said = {}
    if filters.project not in (None, NO_PROJECT) and not _has_sessions(db, Filters(project=filters.project)):
        labels = project_labels(projects(db))
        hint = _nearest(str(filters.project), [*labels, *labels.values()], "`eventlog sessions` lists them.")
        said["project"] = f"No session is in the project {filters.project}. {hint}"
    if filters.branch is not None and not _has_sessions(db, Filters(branch=filters.branch)):
        hint = _nearest(filters.branch, branches(db), "`eventlog tokens --by branch` lists them.")
        said["branch"] = f"No session was on the branch {filters.branch}. {hint}"
    if filters.agent is not None and filters.agent not in (known := agents(db)):
        hint = _nearest(filters.agent, known, "`eventlog tokens --by agent` lists them.")
        said["agent"] = f"No session is of the agent {filters.agent}. {hint}"
    for key, value in filters.tags:
        if not _has_sessions(db, Filters(tags=((key, value),))):
            hint = _nearest(f"{key}={value}", tags(db), "`eventlog sql 'select * from tags'` lists them.")
            said["tag"] = f"No session has the tag {key}={value}. {hint}"
    if tool is not None and tool not in (known := tools(db)):
        said["tool"] = f"No call is of the tool {tool}. {_nearest(tool, known, '`eventlog tools` lists them.')}"
    return said


def _has_sessions(db: Connection, filters: Filters) -> bool:
    return bool(
        db.execute(f"SELECT 1 FROM sessions WHERE {filters.where('session_id')}", filters.parameters).fetchone()
    )


def _nearest(name: str, known: Iterable[str], otherwise: str) -> str:
    by_lower_case = {each.lower(): each for each in known}
    found = get_close_matches(name.lower(), by_lower_case, 1)
    return f"Did you mean {by_lower_case[found[0]]}?" if found else otherwise
