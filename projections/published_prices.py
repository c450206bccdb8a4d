"""The prices that come with genai-prices, laid out as rows that SQL can join."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import pairwise, product

from genai_prices import __version__
from genai_prices.data import providers
from genai_prices.data_snapshot import DataSnapshot
from genai_prices.types import ModelInfo, ModelPrice, StartDateConstraint, TieredPrices, TimeOfDateConstraint

from projections.prices import FIRST, INPUT_TOKENS_MAX, LAST, Price, Rates

# Our own snapshot: the shared one changes if the program around us fetches newer prices.
_BUNDLED = DataSnapshot(providers, from_auto_update=False)
_MICRO = 10**6
_SOURCE = f"genai-prices {__version__}"
_FAST = "-fast"
_GATEWAYS = ("cursor", "github-copilot", "openrouter")
_TIER_KEYS = ("speed", "service_tier", "processing")  # What the providers call a tier.
# A tag as Ollama writes it, like ":7b" or ":latest", or a number of weights, like "-32b". Bedrock's ":0" is neither.
_LOCAL_BUILD = re.compile(r":(?!\d+$)|[-_]\d+(\.\d+)?b\b")


def published(model: str, tier: str) -> list[Price]:
    """The prices of a model in a tier, or none if the model or its price in that tier is unknown."""
    name = model.removeprefix("models/").lower()
    if name.endswith(":free"):  # How gateways name a model that they give away.
        return [Price(Rates(0, 0).completed(), _SOURCE, name)]
    info = _find(name)
    if name.endswith(_FAST) and not (info and _FAST in info.id.lower()):
        # Gateways put the tier in the name. Where they list no such name, it is the maker's own fast tier.
        if listed := _find_at_gateway(name):
            return prices_of(listed, tier)
        info, tier = _find(name.removesuffix(_FAST)), "fast"
    return prices_of(info, tier) if info else []


def _find_at_gateway(model: str) -> ModelInfo | None:
    def short(name: str) -> str:
        return name.lower().rpartition("/")[2].replace(".", "-")

    listed = (info for provider in providers if provider.id in _GATEWAYS for info in provider.models)
    return next((info for info in listed if short(info.id) == short(model)), None)


def _find(model: str) -> ModelInfo | None:
    # "litellm" finds the provider from the name, with or without a prefix like "openai/". It misses OpenAI's
    # names that don't begin with "gpt-", such as those of fine-tuned models.
    for provider in ("aws" if "anthropic." in model else "litellm", "openai"):
        with suppress(LookupError):
            _, info = _BUNDLED.find_provider_model(model, None, provider, None)
            return None if _is_another_model(model, info.id) else info
    return None


def _is_another_model(model: str, matched: str) -> bool:
    """genai-prices matches some names by their start, which takes in models that are not the hosted one."""
    is_other_version = re.search(rf"{re.escape(matched)}(?<=\d)\d", model)  # Version 4-10 is not 4-1.
    names_its_host = "/" in model or model.startswith("ft:")
    is_local = _LOCAL_BUILD.search(model) and not _LOCAL_BUILD.search(matched) and not names_its_host
    return bool(is_other_version or is_local)


def prices_of(info: ModelInfo, tier: str = "") -> list[Price]:
    """A row for each period, time of day and request size between two changes of price."""
    context = dict.fromkeys(_TIER_KEYS, tier)
    variants = [variant for variant in info.price_variants or () if variant.when.items() <= context.items()]
    if tier and not variants:
        return []
    constraints = [variant.constraint for variant in variants]
    constraints += [price.constraint for price in info.prices] if isinstance(info.prices, list) else []
    days = {rule.start_date.isoformat() for rule in constraints if isinstance(rule, StartDateConstraint)}
    daily = [rule for rule in constraints if isinstance(rule, TimeOfDateConstraint)]
    times = {_in_utc(moment) for rule in daily for moment in (rule.start_time, rule.end_time)}
    # A tier's price is dated from when it was first listed. A call made in the tier before then was no standard one.
    starts = [getattr(variant.constraint, "start_date", None) for variant in variants]
    first_listed = min((start.isoformat() if start else FIRST for start in starts), default=FIRST)
    rows = []
    for period, hours in product(pairwise(sorted({FIRST, *days, LAST})), pairwise(sorted({FIRST, *times, LAST}))):
        day = max(period[0], first_listed) or "1970-01-01"
        moment = datetime.fromisoformat(f"{day}T{hours[0] or '00:00'}Z")
        price = info.get_prices(moment, context)
        name = info.id if price == info.get_prices(moment) else f"{info.id} ({tier})"
        by_size = [rate for rate in vars(price).values() if isinstance(rate, TieredPrices)]
        sizes = {step.start + 1 for rate in by_size for step in rate.tiers}
        for size in pairwise(sorted({0, *sizes, INPUT_TOKENS_MAX})):
            rows.append(Price(_rates(price, size[0]), _SOURCE, name, *period, *hours, *size))
    return rows


def _in_utc(moment: time) -> str:
    return f"{datetime.combine(date(2000, 1, 1), moment, moment.tzinfo or UTC).astimezone(UTC):%H:%M:%S}"


def _rates(price: ModelPrice, input_tokens: int) -> Rates:
    if not vars(price):  # How genai-prices lists a free model.
        return Rates(0, 0).completed()

    def rate(name: str, scale: int) -> int | None:
        dollars: Decimal | TieredPrices | None = getattr(price, name)
        if isinstance(dollars, TieredPrices):
            dollars = [dollars.base, *(tier.price for tier in dollars.tiers if input_tokens > tier.start)][-1]
        return None if dollars is None else round(dollars * scale)

    tokens = {kind: rate(f"{kind}_mtok", _MICRO) for kind in Rates._fields if kind not in ("request", "web_search")}
    request, web_search = (rate(f"{kind}_kcount", _MICRO // 1000) or 0 for kind in ("requests", "web_searches"))
    return Rates(**tokens, request=request, web_search=web_search).completed()
