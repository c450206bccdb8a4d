"""The projections that every log has."""

import re
from collections.abc import Iterable, Sequence
from sqlite3 import Connection

from eventlog.errors import BadInput
from eventlog.store.subtrees import SUBTREES
from projections import Projection
from projections.actions import actions_projection
from projections.costs import COSTS
from projections.edits import Call, Edit
from projections.erased import ERASED
from projections.projection import declared
from projections.search import SEARCH
from projections.sessions import SESSIONS
from projections.tags import TAGS
from projections.tokens import TOKENS
from projections.tool_calls import TOOL_CALLS
from projections.turns import TURNS
from projections.unread import UNREAD

# Raise this when an agent's `tools` change. Every log then rebuilds its `actions` when it is next opened.
TOOLS_VERSION = 3


def read_call(tool: str, text: str) -> Iterable[tuple[str, str | None]]:
    from eventlog.formats.registry import read_call as read  # Loading every format would slow the start of a report.

    return read(tool, text)


def read_edits(db: Connection, call: Call) -> list[Edit]:
    from eventlog.changes.logged import edits_of

    return edits_of(db, call)


ACTIONS = actions_projection(read_call, read_edits, TOOLS_VERSION)
# TOKENS comes first, because it finds the copies that the others leave out.
BUILT_IN = (TOKENS, SESSIONS, TOOL_CALLS, TAGS, TURNS, ACTIONS, ERASED, SUBTREES, COSTS, SEARCH, UNREAD)


def with_built_in(own: Sequence[Projection]) -> tuple[Projection, ...]:
    """The built-in projections, and then a program's own."""
    taken = {name for built_in in BUILT_IN for name in _names(built_in)} if own else set()
    for projection in own:
        if clashes := taken & _names(projection):
            raise BadInput(f"the projection {projection.name} needs another name for {min(clashes)}, which is taken")
        taken.add(projection.name)
    return (*BUILT_IN, *own)


def needed(*deferred: str) -> list[Projection]:
    """The projections that a question needs: those that are never deferred, and the deferred ones named.

    The views `sessions` and `turns` can't be read unless `costs` is there, however far behind it is.
    """
    return [each for each in BUILT_IN if not each.deferred or each is COSTS or each.name in deferred]


def deferred_in(sql: str) -> list[str]:
    """The names of the deferred projections whose tables a query mentions."""
    words = set(re.findall(r"\w+", sql.lower()))
    if "cost_microdollars" in words or (words & {"sessions", "turns"} and re.search(r"(?<!\()\*", sql)):
        words.add("costs")
    return [each.name for each in BUILT_IN if each.deferred and any(name in words for _, name in declared(each))]


def _names(projection: Projection) -> set[str]:
    return {projection.name, *(name.lower() for _, name in declared(projection))}
