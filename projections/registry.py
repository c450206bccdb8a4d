"""The projections that every log has."""

from projections.sessions import SESSIONS
from projections.tokens import TOKENS
from projections.tool_calls import TOOL_CALLS

BUILT_IN = (SESSIONS, TOKENS, TOOL_CALLS)
