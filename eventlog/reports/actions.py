"""What was done to the world, and which prompt led to it."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from sqlite3 import Connection
from typing import TYPE_CHECKING, NamedTuple

from eventlog.model.arguments import public
from eventlog.model.payloads import MASK, TOOLS_STREAM, ToolMapping
from eventlog.patterns import Pattern
from eventlog.reports.filters import BadFilter, check_choices, read_pattern
from eventlog.reports.pruned import was_pruned
from eventlog.reports.turns import starting_turn
from projections import Filters
from projections.actions import KINDS, STATUSES
from projections.filters import PRUNED, path_ends_with

if TYPE_CHECKING:
    from eventlog.log import EventLog
    from eventlog.reports.risks.rules import Risks

# The actions of a mapped tool have no rows, and are numbered down from -1 by their block.
_BLOCK = """iif(number < 0, -1 - number, (
    SELECT block FROM action_rows AS own WHERE (own.position, own.number) = (actions.position, actions.number)
))"""
_FROM_HERE = re.compile(r"^(?:\.[/\\])+")


class ActionReport(NamedTuple):
    session_id: str
    position: int
    turn_position: int | None
    occurred_at: str | None
    actor: str
    kind: str
    target: str | None
    status: str
    exit_code: int | None
    tool: str | None
    permission_mode: str | None
    block: int | None  # Of its call, among the blocks of the message at `position`.
    prompt: str | None  # What the person asked. For a subagent's action, the prompt that started the subagent.
    reason: str | None  # Why it is dangerous. None if it is not, or if no `Risks` were given to judge it.


class ActionFilters(NamedTuple):
    kinds: Sequence[str] = ()
    statuses: Sequence[str] = ()
    file: str | None = None  # A file's whole path, or its last parts.
    commit: str | None = None  # A hash, shorter or longer than the one that git printed.
    regex: str | None = None  # Searched for in the target.
    risky: bool = False  # Only those for which `risks` gives a reason.
    after: int = 0  # A position.


def actions(
    db: Connection,
    filters: Filters,
    only: ActionFilters,
    limit: int | None = None,
    skip: int = 0,
    risks: "Risks | None" = None,
) -> list[ActionReport]:
    """Actions, newest first."""
    check_choices("kind", only.kinds, KINDS)
    check_choices("status", only.statuses, STATUSES)
    if only.commit is not None and not re.fullmatch(r"[0-9a-fA-F]{4,64}", only.commit):
        raise BadFilter("commit", f"{only.commit!r} is not a hash like 6706f44")
    pattern = None if only.regex is None else read_pattern("regex", only.regex)
    conditions = (
        (True, filters.where("session_id", "occurred_at", "position")),
        (only.after, "position > :after"),
        (only.kinds, f"kind IN ({', '.join(map(repr, only.kinds))})"),
        (only.statuses, f"status IN ({', '.join(map(repr, only.statuses))})"),
        (only.file is not None, f"kind IN ('read', 'edit') AND {path_ends_with('target', ':file')}"),
        (only.commit, "kind = 'commit' AND (instr(target, lower(:commit)) = 1 OR instr(lower(:commit), target) = 1)"),
    )
    sql = f"""
        SELECT {", ".join(ActionReport._fields[:-3])}, {_BLOCK} FROM actions
        WHERE {" AND ".join(condition for is_given, condition in conditions if is_given)}
        ORDER BY occurred_at DESC, position DESC, number DESC
    """
    file = only.file and _FROM_HERE.sub("", only.file.strip())
    rows = db.execute(sql, filters.parameters | {"file": file, "commit": only.commit, "after": only.after})
    found = (ActionReport._make((*row, None, None)) for row in rows)
    matching: Iterator[ActionReport] = (action for action in found if not pattern or _matches(db, pattern, action))
    if only.risky and not risks:
        raise ValueError("risky actions need Risks to judge them")
    if risks:
        matching = (action for action in _judged(db, matching, risks) if action.reason or not only.risky)
    return list(_with_prompts(db, list(islice(islice(matching, skip, None), limit))))


def _matches(db: Connection, pattern: Pattern, action: ActionReport) -> bool:
    """Our masks are not what anybody wrote, so nothing matches them."""
    target = action.target or ""
    if MASK in target and db.execute("SELECT 1 FROM erased_events WHERE position = ?", (action.position,)).fetchone():
        target = target.replace(MASK, "\ufffd")
    return bool(pattern.search(target))


def unreadable_actions(db: Connection, filters: Filters) -> int:
    """How many actions no rule can judge, since their target was erased or never recorded."""
    sql = f"""
        SELECT count(*) FROM actions WHERE kind IN ('command', 'read', 'edit')
        AND (target IS NULL OR target = :mask AND position IN (SELECT position FROM erased_events))
        AND {filters.where("session_id", "occurred_at", "position")}
    """
    return int(db.execute(sql, filters.parameters | {"mask": MASK}).fetchone()[0])


def _judged(db: Connection, found: Iterator[ActionReport], risks: "Risks") -> Iterator[ActionReport]:
    sql = "SELECT folder FROM session_facts WHERE session_id = ?"
    for action in found:
        project = next((project for (project,) in db.execute(sql, (action.session_id,))), None)
        yield action._replace(reason=risks.reason(action.kind, action.target, project))


def _with_prompts(db: Connection, found: list[ActionReport]) -> Iterator[ActionReport]:
    prompts: dict[int | None, str | None] = {None: None}
    sql = "SELECT prompt FROM turns WHERE session_id = ? AND position = ?"
    for action in found:
        if action.turn_position is not None and action.turn_position not in prompts:
            turn = starting_turn(db, action.session_id, action.turn_position)
            prompts[action.turn_position] = next((prompt for (prompt,) in db.execute(sql, turn)), None)
        target = PRUNED if was_pruned(db, action.position) else action.target
        yield action._replace(target=target, prompt=None if action.actor == "person" else prompts[action.turn_position])


@public
def map_tool(log: "EventLog", tool: str, kind: str | None, argument: str | None = None) -> None:
    """Say what every call of a tool does, in the past and from now on. With no kind, its calls are no actions."""
    check_choices("map", [kind], KINDS)
    log.append(TOOLS_STREAM, ToolMapping(tool, kind, argument))
