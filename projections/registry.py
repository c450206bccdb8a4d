"""The projections that every log has."""

from projections.costs import COSTS
from projections.search import SEARCH
from projections.sessions import SESSIONS
from projections.tags import TAGS
from projections.tokens import TOKENS
from projections.tool_calls import TOOL_CALLS

BUILT_IN = (SESSIONS, TOKENS, TOOL_CALLS, TAGS, COSTS, SEARCH)
