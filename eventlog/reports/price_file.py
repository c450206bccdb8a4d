"""A user's own prices: reading their file, and recording it so that every reader of the log prices alike."""

from datetime import date
from typing import Any

from eventlog.errors import BadInput
from eventlog.log import EventLog
from eventlog.model.codec import encode
from eventlog.model.jsontext import parse_json
from eventlog.model.payloads import PRICES_STREAM, ModelPrice, PriceList

DOLLARS_MAX = 10**6

_REQUIRED = ("input", "output")
_RATES = (*_REQUIRED, "cache_write", "cache_write_1h", "cache_read")
_EXAMPLE = '{"my-model": {"input": 3, "output": 15}}'


def read_price_file(raw: bytes) -> PriceList:
    """The prices in a JSON object of models, each with its dollars for a million tokens, or a dated list of them."""
    models = parse_json(raw)
    if not isinstance(models, dict):
        raise BadInput(f"expected an object of models, like {_EXAMPLE}")
    prices: list[ModelPrice] = []
    for model, entries in models.items():
        try:
            dated = [
                _price(model, entry) for entry in (entries if entries and isinstance(entries, list) else [entries])
            ]
            if len({price.since for price in dated}) < len(dated):
                raise BadInput("each price needs a `since` of its own")
        except BadInput as error:
            raise BadInput(f"the model {model!r:.60}: {error}") from None
        prices += dated
    return PriceList(tuple(prices))


def record_prices(log: EventLog, price_list: PriceList) -> bool:
    """Put a price list in force, in place of the last. Returns False if it is in force already."""
    sql = "SELECT type, data FROM events WHERE type = 'prices' AND session_id = ? ORDER BY version DESC LIMIT 1"
    is_new = encode(price_list) != next(iter(log.store.fetch(sql, (PRICES_STREAM,))), encode(PriceList(())))
    if is_new:
        log.append(PRICES_STREAM, price_list)
    log.catch_up("costs")
    return is_new


def _price(model: str, entry: Any) -> ModelPrice:
    if not isinstance(entry, dict) or not entry.keys() >= set(_REQUIRED):
        raise BadInput(f"a price needs `input` and `output`, as in {_EXAMPLE}")
    if unknown := entry.keys() - {*_RATES, "since"}:
        raise BadInput(f"unknown key {min(unknown)!r:.40}; there are {', '.join(_RATES)} and since")
    rates = {kind: _microdollars(kind, entry[kind]) for kind in _RATES if kind in entry}
    return ModelPrice(model=model, since=_day(entry["since"]) if "since" in entry else None, **rates)


def _microdollars(kind: str, dollars: Any) -> int:
    if type(dollars) not in (int, float) or not 0 <= dollars <= DOLLARS_MAX:
        raise BadInput(f"{kind} must be a number from 0 to {DOLLARS_MAX:,}: dollars for a million tokens")
    return int(round(dollars * 10**6, 0))


def _day(text: Any) -> str:
    try:
        return date.fromisoformat(text).isoformat()
    except (TypeError, ValueError):
        raise BadInput(f"since must be a day like 2026-04-02, not {text!r:.40}") from None
