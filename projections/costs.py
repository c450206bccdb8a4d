"""What each response cost.

The fold keeps the prices of the models that the log names, and a view applies them to `responses`. So a
response that a later line raises, moves or removes is never priced twice, and only a new model or a new
price list needs genai-prices.

A cache write that is kept for an hour, or at OpenAI for twelve, has its own rate. A compaction or an advisor's answer
that was billed within a response is a model call of its own.
"""

import json
import zlib
from collections.abc import Iterable, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple

from projections.events import Event
from projections.prices import FIRST, LAST, PRICE_FILE, Price, Rates, schedule
from projections.projection import Projection

_FOLD_VERSION = 4
_NO_MODEL = _STANDARD_TIER = ""
REPORTED = "reported"  # The source of a cost that the agent itself gave.
BILLED = "billed"  # The source of a cost that the provider gave.

_INPUT = "input_tokens + cache_creation_input_tokens + cache_read_input_tokens"
_ONE_HOUR = "min(coalesce(cache_creation_1h_input_tokens, 0), cache_creation_input_tokens)"
_TIME = "coalesce(occurred_at, '9999-12-31T00:00:00')"  # With no time, the latest price.
_AT_LIST_PRICE = f"""request + coalesce(web_searches, 0) * web_search + CAST((
        input_tokens * input + output_tokens * output + cache_read_input_tokens * cache_read
        + cache_creation_input_tokens * cache_write + {_ONE_HOUR} * (cache_write_1h - cache_write)
        + min(coalesce(audio_input_tokens, 0), input_tokens) * (input_audio - input)
        + min(coalesce(audio_output_tokens, 0), output_tokens) * (output_audio - output)
        + min(coalesce(image_output_tokens, 0), output_tokens) * (output_image - output)
        + min(coalesce(audio_cache_read_tokens, 0), cache_read_input_tokens) * (cache_audio_read - cache_read) + 500000
    ) / 1000000 AS INTEGER)"""

# A user's own price wins even over the provider's figure, since only they know what they really pay.
_AS_BILLED = f"iif(source = '{PRICE_FILE}', NULL, billed_microdollars)"

# Some agents report a cost only for a whole session. Each call gets a share of it by its tokens, which are weighted
# as Anthropic's prices usually are. A subagent's calls are in its parent's figure.
_WEIGHT = """({0}.input_tokens + 5 * {0}.output_tokens
            + 1.25 * {0}.cache_creation_input_tokens + 0.1 * {0}.cache_read_input_tokens)"""
_AS_REPORTED = f"""coalesce(reported_microdollars, (
        SELECT CAST(round(total.reported_microdollars * {_WEIGHT.format("responses")}
            / {_WEIGHT.format("total")}) AS INTEGER)
        FROM reported_totals AS total WHERE total.model = responses.model AND total.session_id IN (
            responses.session_id, (SELECT parent_session_id FROM session_facts
                WHERE session_id = responses.session_id)
        )
    ))"""

RESPONSES_WITH_PRICES = f"""responses LEFT JOIN prices ON prices.model = coalesce(responses.model, '{_NO_MODEL}')
    AND prices.tier = coalesce(responses.tier, '{_STANDARD_TIER}')
    AND {_TIME} >= since AND {_TIME} < until
    AND {_INPUT} >= input_tokens_from AND {_INPUT} < input_tokens_below
    AND (daily_since = '{FIRST}' OR substr({_TIME}, 12) >= daily_since)
    AND (daily_until = '{LAST}' OR substr({_TIME}, 12) < daily_until)"""

_SCHEMA = f"""
CREATE TABLE prices (
    model TEXT NOT NULL,
    tier TEXT NOT NULL,
    source TEXT,
    priced_as TEXT,
    since TEXT NOT NULL,
    until TEXT NOT NULL,
    daily_since TEXT NOT NULL,
    daily_until TEXT NOT NULL,
    input_tokens_from INTEGER NOT NULL,
    input_tokens_below INTEGER NOT NULL,
    input INTEGER,  -- This and the next eight: microdollars for a million tokens.
    output INTEGER,
    cache_write INTEGER,
    cache_write_1h INTEGER,
    cache_read INTEGER,
    input_audio INTEGER,
    output_audio INTEGER,
    cache_audio_read INTEGER,
    output_image INTEGER,
    request INTEGER NOT NULL,
    web_search INTEGER NOT NULL,
    PRIMARY KEY (model, tier, since, daily_since, input_tokens_from)
) WITHOUT ROWID;

CREATE TABLE price_lists (position INTEGER PRIMARY KEY);

CREATE VIEW costs AS
SELECT response_key, session_id, position, occurred_at, responses.model AS model,
    input_tokens, output_tokens, cache_creation_input_tokens, cache_read_input_tokens, cache_creation_1h_input_tokens,
    coalesce({_AS_BILLED}, {_AT_LIST_PRICE}, {_AS_REPORTED}) AS cost_microdollars,
    priced_as,
    CASE WHEN {_AS_BILLED} IS NOT NULL THEN '{BILLED}'
        WHEN input + output IS NULL AND {_AS_REPORTED} IS NOT NULL THEN '{REPORTED}' ELSE source END AS price_source,
    responses.tier AS tier
FROM {RESPONSES_WITH_PRICES};
"""

_SAVE = f"INSERT INTO prices VALUES ({', '.join('?' * (1 + len(Price._fields) + len(Rates._fields)))})"


def _fold(db: Connection, events: Sequence[Event]) -> None:
    priced = set(db.execute("SELECT DISTINCT model, tier FROM prices"))
    # A call's model and its tier can come in different events, so every model is priced in every tier.
    models = {_NO_MODEL, *(model for model, _ in priced)}
    tiers = {_STANDARD_TIER, *(tier for _, tier in priced)}
    for model, tier in _models_and_tiers(filter(_may_name_either, events)):
        models.add(model)
        tiers.add(tier)
    if price_lists := [(event.position,) for event in events if event.type == "prices"]:
        db.executemany("INSERT INTO price_lists VALUES (?)", price_lists)
        db.execute("DELETE FROM prices")
        priced = set()
    for model, tier in sorted(set(product(models, tiers)) - priced):
        prices = schedule(model, _price_list(db), partial(_published, model, tier))
        db.executemany(_SAVE, [(model, tier, *price[1:], *price.rates) for price in prices])


def needs_prices(db: Connection, events: Sequence[Event]) -> bool:
    """Whether `costs` is wrong until these events are folded, as they bring a new model, tier or price list."""
    sql = "SELECT 1 FROM prices WHERE model = ? AND tier = ?"
    is_new = (not db.execute(sql, named).fetchone() for named in _models_and_tiers(events))
    return any(is_new) or any(event.type == "prices" for event in events)


def _models_and_tiers(events: Iterable[Event]) -> set[tuple[str, str]]:
    return {
        (event.form.get("model") or _NO_MODEL, event.form.get("usage", {}).get("tier") or _STANDARD_TIER)
        for event in events
        if event.type in ("message", "usage")
    } - {(_NO_MODEL, _STANDARD_TIER)}


def _may_name_either(event: Event) -> bool:
    """Looking at the text first spares parsing the tool outputs."""
    return '"model"' in event.data or '"tier"' in event.data


def _published(model: str, tier: str) -> list[Price]:
    if not model:
        return []
    from projections.published_prices import published  # Slow to import.

    return published(model, tier)


def _price_list(db: Connection) -> list[dict[str, object]]:
    row = db.execute("SELECT data FROM events WHERE position = (SELECT max(position) FROM price_lists)").fetchone()
    return list(json.loads(row[0])["prices"]) if row else []


def _version() -> int:
    """It changes with the release of genai-prices. importlib.metadata would slow the start of every command."""
    spec = find_spec("genai_prices")
    releases = Path(spec.origin).parent.parent.glob("genai_prices-*-info") if spec and spec.origin else ()
    return zlib.crc32(" ".join([str(_FOLD_VERSION), *sorted(release.name for release in releases)]).encode())


COSTS = Projection("costs", _version(), _SCHEMA, _fold, deferred=True)


class ListedPrice(NamedTuple):
    """A row of `prices` for people to read, in dollars for a million tokens."""

    model: str | None
    since: str | None
    hours: str | None
    input_tokens_from: int
    input: float | None
    output: float | None
    cache_write: float | None
    cache_write_1h: float | None
    cache_read: float | None
    source: str | None
    priced_as: str | None
    tier: str | None


def listed_prices(db: Connection) -> list[ListedPrice]:
    """The prices of the models that the log's responses name."""
    sql = f"""
        SELECT nullif(model, '{_NO_MODEL}'), nullif(since, '{FIRST}'),
            nullif(iif(daily_since = '{FIRST}', '00:00', substr(daily_since, 1, 5)) || '-'
                || iif(daily_until = '{LAST}', '24:00', substr(daily_until, 1, 5)), '00:00-24:00'),
            input_tokens_from, input / 1e6, output / 1e6, cache_write / 1e6, cache_write_1h / 1e6, cache_read / 1e6,
            source, priced_as, nullif(tier, '{_STANDARD_TIER}')
        FROM prices WHERE (model, tier) IN (
            SELECT coalesce(model, '{_NO_MODEL}'), coalesce(tier, '{_STANDARD_TIER}') FROM responses
        )
        ORDER BY model, tier, since, daily_since, input_tokens_from
    """
    return [ListedPrice._make(row) for row in db.execute(sql)]
