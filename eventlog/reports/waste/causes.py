"""The causes of waste, and what to do about each."""

from typing import NamedTuple

import attrs


class Cause(NamedTuple):
    name: str
    title: str
    advice: str
    is_estimate: bool  # Its tokens are worked out from the length of texts, and not read from the provider's counters.


CACHE_EXPIRED = Cause(
    "cache_expired",
    "Cache expired in a pause",
    "Compact or finish a long session before a break, or use a cache that lasts longer.",
    is_estimate=False,
)
CACHE_BROKEN = Cause(
    "cache_broken",
    "Cache broken by a change",
    "Settle the model, the tools and the system prompt before a session grows long.",
    is_estimate=False,
)
REPEATED_FAILURE = Cause(
    "repeated_failure",
    "Failing call repeated",
    "Mend what fails, or put the command that works in the agent's instructions.",
    is_estimate=True,
)
REPEATED_READ = Cause(
    "repeated_read",
    "File read again unchanged",
    "Tell the agent to use what it has already read, unless the file has changed.",
    is_estimate=True,
)
HUGE_OUTPUT = Cause(
    "huge_output",
    "Huge output carried along",
    "Have long output filtered or read in parts, or leave it to a subagent.",
    is_estimate=True,
)
CAUSES = {cause.name: cause for cause in (CACHE_EXPIRED, CACHE_BROKEN, REPEATED_FAILURE, REPEATED_READ, HUGE_OUTPUT)}


@attrs.define(eq=False)
class Finding:
    """One avoidable thing, and what the requests that the filters chose paid for it."""

    cause: Cause
    detail: str
    position: int | None  # None if it was copied from another session, until a request of this one pays for it.
    tokens: int = 0
    unpriced_tokens: int = 0
    microdollars: float = 0
