"""The usage of servers that speak an API in their own way. A response's own total tells which reading is right."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import attrs

from eventlog.apis.counters import counter, disjoint_usage
from eventlog.model.fields import Record, text_at
from eventlog.model.messages import COUNTERS, ConversationMessage, TokenUsage

# Bedrock counts in these for the models whose responses don't.
USAGE_HEADERS = ("x-amzn-bedrock-input-token-count", "x-amzn-bedrock-output-token-count")

_TOTALS = (("usage", "total_tokens"), ("usage", "totalTokens"), ("usageMetadata", "totalTokenCount"))
# Where a server says what a call cost, each with the microdollars in its unit: OpenRouter, Perplexity and xAI.
_COSTS = ((("cost",), 1e6), (("cost", "total_cost"), 1e6), (("cost_in_usd_ticks",), 1e-4))
_DOLLARS_MAX = 1e6
_GENERAL_FLAVORS = ("default", "embeddings", "chat", "anthropic", "images")


def checked_usage(usage: TokenUsage | None, body: Record, flavor: str) -> TokenUsage | None:
    """The usage as its API defines it, or as a provider in genai-prices does, if only that gives the stated total."""
    total = _stated_total(body)
    if usage and total and usage.total_tokens() != total:
        if other := _agreeing(_readings(body, flavor), total):
            usage = attrs.evolve(usage, **{name: getattr(other, name) for name in COUNTERS})
        elif "gemini" in (text_at(body, "model") or "") and total > usage.total_tokens():
            # Through OpenAI's API, Gemini counts its thinking in the total alone.
            usage = attrs.evolve(usage, output_tokens=usage.output_tokens + total - usage.total_tokens())
    return usage and attrs.evolve(usage, billed_microdollars=_stated_microdollars(body.get("usage")))


def any_usage(body: Record) -> TokenUsage | None:
    """The usage in a response of any shape that genai-prices knows."""
    total = _stated_total(body)
    readings = list(_readings(body, *_GENERAL_FLAVORS))
    fullest = max(readings, key=TokenUsage.total_tokens, default=TokenUsage(total) if total else None)
    return _agreeing(readings, total) or fullest


def usage_in_headers(headers: Mapping[str, str]) -> TokenUsage | None:
    counts = [int(count) if (count := headers.get(name, "")).isdecimal() else None for name in USAGE_HEADERS]
    return None if counts[0] is None else TokenUsage(counts[0], counts[1] or 0)


def with_stated_total(answer: ConversationMessage, body: Record) -> ConversationMessage:
    """An answer keeps the response's own total where ours is another, so that `status` can say so."""
    total = _stated_total(body)
    if not total or (answer.usage and answer.usage.total_tokens() == total):
        return answer
    return attrs.evolve(answer, native=(answer.native or {}) | {"stated_total": total})


def _agreeing(readings: Iterable[TokenUsage], total: int | None) -> TokenUsage | None:
    """Of the readings that give the total, the one that knows most about the server's cache."""
    agreeing = (usage for usage in readings if usage.total_tokens() == total)
    return min(agreeing, key=lambda usage: usage.input_tokens, default=None)


def _readings(body: Record, *flavors: str) -> Iterator[TokenUsage]:
    from genai_prices.data import providers  # Slow to import, and seldom needed.

    for provider in providers:
        for extractor in provider.extractors or ():
            with suppress(ValueError):  # The response is not of this provider's shape.
                if extractor.api_flavor in flavors:
                    counts = vars(extractor.extract(body)[1])
                    yield disjoint_usage(
                        counter(counts, "input_tokens"),
                        counter(counts, "output_tokens"),
                        cache_read=counter(counts, "cache_read_tokens"),
                        cache_write=counter(counts, "cache_write_tokens"),
                    )


def _stated_total(body: Record) -> int | None:
    return next((int(total) for path in _TOTALS if (total := _number_at(body, path))), None)


def _stated_microdollars(usage: Any) -> int | None:
    for path, unit in _COSTS:
        if (cost := _number_at(usage, path)) is not None:
            # With the user's own key, OpenRouter's cost is only its fee.
            upstream = usage.get("is_byok") and _number_at(usage, ("cost_details", "upstream_inference_cost"))
            microdollars = (cost + (upstream or 0)) * unit
            return round(microdollars) if microdollars < _DOLLARS_MAX * 1e6 else None
    return None


def _number_at(value: Any, path: tuple[str, ...]) -> float | None:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if type(value) in (int, float) and 0 <= value < 2**53 else None
