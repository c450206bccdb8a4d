"""What must be said beside a total of tokens, so that nobody takes it for more than it is."""

from collections.abc import Iterator
from sqlite3 import Connection

from eventlog.display import plural
from projections import Filters
from projections.costs import REPORTED
from projections.token_report import TokenTotals

_MODELS_SHOWN = 5


def caveats(db: Connection, filters: Filters, total: TokenTotals) -> Iterator[str]:
    if total.unknown_responses:
        yield f"The usage of {plural(total.unknown_responses, 'response')} is unknown, and is not in these totals."
    if total.unpriced_tokens:
        names = _models_where("cost_microdollars IS NULL AND output_tokens IS NOT NULL", db, filters)
        unpriced = plural(total.unpriced_tokens, "unpriced token")
        yield f"The cost leaves out {unpriced} ({names}); `eventlog prices FILE` sets a price."
    if total.reported_microdollars:
        names, dollars = _models_where(f"price_source = '{REPORTED}'", db, filters), total.reported_microdollars / 1e6
        yield f"${dollars:,.4f} of the cost is as reported by the agent, since no price is known for {names}."


def _models_where(condition: str, db: Connection, filters: Filters) -> str:
    sql = f"""
        SELECT DISTINCT coalesce(model, 'no model') || coalesce(' in the tier ' || tier, '') FROM costs
        WHERE {condition} AND {filters.where("session_id", "occurred_at", "position")} ORDER BY model, tier
    """
    models = [name for (name,) in db.execute(sql, filters.parameters)]
    return ", ".join(models[:_MODELS_SHOWN]) + (", …" if len(models) > _MODELS_SHOWN else "")
