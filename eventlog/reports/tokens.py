"""What must be said beside a total of tokens, so that nobody takes it for more than it is."""

from collections.abc import Iterator
from sqlite3 import Connection

from eventlog.display import plural
from projections import Filters
from projections.token_report import TokenTotals, token_report

_MODELS_SHOWN = 5


def caveats(db: Connection, filters: Filters, total: TokenTotals) -> Iterator[str]:
    if total.unknown_responses:
        yield f"The usage of {plural(total.unknown_responses, 'response')} is unknown, and is not in these totals."
    if total.unpriced_tokens:
        names = _models_with("unpriced_tokens", db, filters)
        unpriced = plural(total.unpriced_tokens, "unpriced token")
        yield f"The cost leaves out {unpriced} ({names}); `eventlog prices FILE` sets a price."
    if total.reported_microdollars:
        names, dollars = _models_with("reported_microdollars", db, filters), total.reported_microdollars / 1e6
        yield f"${dollars:,.4f} of the cost is as reported by the agent, since no price is known for {names}."


def _models_with(figure: str, db: Connection, filters: Filters) -> str:
    models = [row["model"] or "no model" for row in token_report(db, filters, ["model"]) if row[figure]]
    return ", ".join(models[:_MODELS_SHOWN]) + (", …" if len(models) > _MODELS_SHOWN else "")
