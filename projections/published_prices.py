"""The prices that come with genai-prices, laid out as rows that SQL can join."""

import re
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


def published(model: str) -> list[Price]:
    """The prices of a model, or none if it is unknown."""
    # "litellm" finds the provider from the name, with or without a prefix like "openai/".
    provider = "aws" if "anthropic." in model else "litellm"
    try:
        _, info = _BUNDLED.find_provider_model(model.removeprefix("models/"), None, provider, None)
    except LookupError:
        return []
    # It matches some names by their start, and would take a version 4-10 for 4-1.
    if re.search(rf"{re.escape(info.id)}(?<=\d)\d", model.lower()):
        return []
    return prices_of(info)


def prices_of(info: ModelInfo) -> list[Price]:
    """A row for each period, time of day and request size between two changes of price."""
    constraints = [each.constraint for each in info.prices] if isinstance(info.prices, list) else []
    days = {each.start_date.isoformat() for each in constraints if isinstance(each, StartDateConstraint)}
    daily = [each for each in constraints if isinstance(each, TimeOfDateConstraint)]
    times = {_in_utc(moment) for each in daily for moment in (each.start_time, each.end_time)}
    rows = []
    for period, hours in product(pairwise(sorted({FIRST, *days, LAST})), pairwise(sorted({FIRST, *times, LAST}))):
        price = info.get_prices(datetime.fromisoformat(f"{period[0] or '1970-01-01'}T{hours[0] or '00:00'}Z"))
        tiered = [rate for rate in vars(price).values() if isinstance(rate, TieredPrices)]
        sizes = {tier.start + 1 for rate in tiered for tier in rate.tiers}
        for size in pairwise(sorted({0, *sizes, INPUT_TOKENS_MAX})):
            rows.append(Price(_rates(price, size[0]), f"genai-prices {__version__}", info.id, *period, *hours, *size))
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

    tokens = {kind: rate(f"{kind}_mtok", _MICRO) for kind in Rates._fields if kind != "request"}
    return Rates(**tokens, request=rate("requests_kcount", _MICRO // 1000) or 0).completed()
