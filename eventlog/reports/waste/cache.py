"""When a request paid again for what the one before it had left in the cache, and why."""

from datetime import datetime, timedelta

from eventlog.display import duration_text
from eventlog.reports.waste.causes import CACHE_BROKEN, CACHE_EXPIRED, Finding
from eventlog.reports.waste.requests import Request, Span
from projections.conversation import is_prompt

_SHORT_LIFE, _LONG_LIFE = timedelta(minutes=5), timedelta(hours=1)
_LOST_TOKENS_MIN = 1024  # Providers cache nothing shorter.
# Agents rewrite the last few messages as a matter of course, which nobody can avoid.
_LARGE_SHARE_MIN = 0.25


class Cache:
    """The prompt cache of one conversation.

    Where a provider bills for writes, the counters say what is cached. Any other caches what it can, and also misses
    for no reason, so there a miss counts only if the log shows its cause.
    """

    def __init__(self, conversation: list[Request]) -> None:
        self._bills_writes = {request.model for request in conversation if request.written}
        self._has_hits = {request.model for request in conversation if request.read}
        self._life = _SHORT_LIFE

    def loss(self, previous: Request, request: Request) -> tuple[Finding, Span] | None:
        """Give it each pair of requests in turn."""
        if previous.written:
            self._life = _LONG_LIFE if 2 * previous.written_for_an_hour > previous.written else _SHORT_LIFE
        is_certain = previous.model in self._bills_writes
        cached = previous.read + previous.written if is_certain else previous.size * (previous.model in self._has_hits)
        lost = Span(request.read, min(cached, request.size))
        if lost.tokens < _LOST_TOKENS_MIN:
            return None
        pause, change = _pause(previous, request), _change(previous, request)
        is_large = lost.tokens >= cached * _LARGE_SHARE_MIN
        if pause and pause > self._life and (is_certain or is_large):
            detail = f"a pause of {duration_text(pause // timedelta(milliseconds=1))}"
            return Finding(CACHE_EXPIRED, detail, request.position), lost
        if not is_large or previous.is_copy:  # A fork may well be meant to differ.
            return None
        if change or (is_certain and pause is not None):
            return Finding(CACHE_BROKEN, change or _occasion(request), request.position), lost
        return None


def _pause(previous: Request, request: Request) -> timedelta | None:
    if not (previous.occurred_at and request.occurred_at):
        return None
    return datetime.fromisoformat(request.occurred_at) - datetime.fromisoformat(previous.occurred_at)


def _change(previous: Request, request: Request) -> str | None:
    if previous.model and request.model and previous.model != request.model:
        return f"from {previous.model} to {request.model}"
    if previous.tier != request.tier:
        return f"from the {previous.tier or 'standard'} tier to {request.tier or 'standard'}"
    types = {event.type for event in request.news}
    if "retraction" in types:
        return "an earlier message changed"
    return "the request's settings changed" if "request" in types else None


def _occasion(request: Request) -> str:
    """Transcripts don't hold the tools or the system prompt, so say what came just before the change."""
    if any(map(is_prompt, request.news)):
        return "a change at a new prompt"
    blocks = (block for event in request.news if event.type == "message" for block in event.form["blocks"])
    tools = ", ".join(dict.fromkeys(block["name"] for block in blocks if block["type"] == "tool_use"))
    return f"a change after {tools}" if tools else "an unknown change"
