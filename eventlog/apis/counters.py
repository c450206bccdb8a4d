"""Token counters that overlap, as most APIs report them, turned into the log's, which never do."""

from typing import Any

from eventlog.errors import BadInput
from eventlog.model.checks import INTEGER_MAX
from eventlog.model.fields import Record, text_at
from eventlog.model.messages import TokenUsage

_STANDARD_TIERS = ("", "auto", "default", "standard", "on_demand", "unspecified", "traffic_type_unspecified")


def counter(record: Record, key: str) -> int:
    """A null counter is a zero beside known ones."""
    value = record.get(key)
    if value is None:
        return 0
    if type(value) not in (int, float) or not 0 <= value <= INTEGER_MAX or value % 1:
        raise BadInput(f"{key} must be a whole number from 0 to {INTEGER_MAX:,}, not {value!r:.40}")
    return int(value)


def has_counters(record: Record, *keys: str) -> bool:
    return any(record.get(key) is not None for key in keys)


def tier_of(name: object) -> str | None:
    """A service tier or a speed, unless it is the standard one."""
    return name.lower() if isinstance(name, str) and name.lower() not in _STANDARD_TIERS else None


def is_billed_search(item: Record) -> bool:
    """Whether an item of OpenAI's Responses API is a web search. Opening a page, or looking in one, is free."""
    return item.get("type") == "web_search_call" and text_at(item, "action", "type") in (None, "search")


def disjoint_usage(prompt: int, output: int, *, cache_read: int, cache_write: int = 0, **details: Any) -> TokenUsage:
    """`prompt` includes what the cache served and took, except a count too large to be part of it.

    `details` are other fields of TokenUsage. One that is zero is left out.
    """
    for cached in (cache_read, cache_write):
        if cached <= prompt:
            prompt -= cached
    return TokenUsage(prompt, output, cache_write, cache_read, **{key: each for key, each in details.items() if each})
