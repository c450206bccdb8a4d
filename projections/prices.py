"""What a model's tokens cost, and when: from a user's price list, or else as published."""

import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

# Open ends, as text that sorts before and after every date and time of day.
FIRST, LAST = "", "~"
INPUT_TOKENS_MAX = 2**63 - 1
PRICE_FILE = "price file"  # The source of a user's own prices.


class Rates(NamedTuple):
    """Microdollars for a million tokens of each kind, for the request, and for a web search. None is unknown."""

    input: int | None = None
    output: int | None = None
    cache_write: int | None = None
    cache_write_1h: int | None = None
    cache_read: int | None = None
    input_audio: int | None = None
    output_audio: int | None = None
    cache_audio_read: int | None = None
    output_image: int | None = None
    request: int = 0
    web_search: int = 0

    def completed(self) -> "Rates":
        """With a cache rate that isn't given taken from the input rate, and an audio or image rate from text's."""
        if self.input is None:
            return self
        # Anthropic's write for an hour and OpenAI's for twelve both cost twice the input rate.
        usual: dict[str, Any] = {"cache_write": self.input, "cache_read": self.input, "cache_write_1h": 2 * self.input}
        cache_read = self.input if self.cache_read is None else self.cache_read
        usual |= {"input_audio": self.input, "output_audio": self.output, "cache_audio_read": cache_read}
        usual |= {"output_image": self.output}
        return self._replace(**{kind: rate for kind, rate in usual.items() if getattr(self, kind) is None})


class Price(NamedTuple):
    """Rates, and the requests that they hold for. Each range takes in its start and leaves out its end."""

    rates: Rates = Rates()
    source: str | None = None
    priced_as: str | None = None
    since: str = FIRST
    until: str = LAST
    daily_since: str = FIRST
    daily_until: str = LAST
    input_tokens_from: int = 0
    input_tokens_below: int = INPUT_TOKENS_MAX


def schedule(model: str, price_list: Sequence[dict[str, Any]], published: Callable[[], list[Price]]) -> list[Price]:
    """A model's prices. Exactly one holds for any request, though its rates may be unknown."""
    own = list(_from_price_list(model, price_list))
    start = own[0].since if own else LAST
    if start == FIRST:
        return own
    earlier = [price for price in published() or [Price()] if price.since < start]
    return [price._replace(until=min(price.until, start)) for price in earlier] + own


def _from_price_list(model: str, price_list: Sequence[dict[str, Any]]) -> Iterator[Price]:
    names = [entry["model"] for entry in price_list if _is_named(model, entry["model"])]
    best = max(names, key=lambda name: (name == model, len(name)), default=None)
    entries = {entry.get("since", FIRST): entry for entry in price_list if entry["model"] == best}
    starts = sorted(entries)
    for since, until in zip(starts, [*starts[1:], LAST], strict=False):
        rates = Rates(**{kind: rate for kind, rate in entries[since].items() if kind in Rates._fields})
        yield Price(rates.completed(), PRICE_FILE, best, since, until)


def _is_named(model: str, pattern: str) -> bool:
    """Only the star is special, since a model's name can hold brackets."""
    return fnmatchcase(model, re.sub(r"[?\[]", r"[\g<0>]", pattern))
