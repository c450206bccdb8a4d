"""Signs that the log's figures may have fallen behind what agents write today.

Each question takes `after`, a position. With it, only what the later events showed for the first time is returned.

Kinds of record that are known to say nothing about the conversation are not listed. Costs that are within 1% count as
the same.
"""

from sqlite3 import Connection
from typing import NamedTuple

from eventlog.formats.registry import FORMATS
from eventlog.reports.sessions import TOKENS
from projections import Filters
from projections.copies.proxied import CLIENT
from projections.costs import REPORTED
from projections.token_report import token_totals

_ADDED_BY_US = ("blank", "known")  # An empty line, and a record whose message the log already had.
_COST_TOLERANCE = 0.01
_TOUCHED = "session_id IN (SELECT session_id FROM events WHERE position > :after)"


class UnknownKind(NamedTuple):
    """Records that are kept byte for byte, but that no parser understands."""

    agent: str
    version: str | None
    kind: str | None
    records: int


class DifferentTotal(NamedTuple):
    """A session for which the agent's own total is not ours. Both take in its subagents."""

    session_id: str
    total_tokens: int | None
    reported_tokens: int
    cost_microdollars: int | None
    reported_microdollars: int | None


class UnpricedModel(NamedTuple):
    model: str | None
    total_tokens: int
    reported_microdollars: int | None  # What agents said it cost, which reports use instead.


def unknown_kinds(db: Connection, after: int = 0) -> list[UnknownKind]:
    sql = """
        SELECT json_extract(data, '$.format'), agent, tags.value, nullif(kind, ''), sum(records)
        FROM unread_records AS unread CROSS JOIN events ON event_id = source_event_id
        LEFT JOIN sessions USING (session_id)
        LEFT JOIN tags ON tags.session_id = events.session_id AND key = 'agent_version'
        WHERE NOT is_damaged AND first_position > :after
          AND NOT EXISTS (SELECT 1 FROM unread_records WHERE kind = unread.kind AND first_position <= :after)
        GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4
    """
    formats = {each.name: each for each in FORMATS}
    return [
        UnknownKind(agent or name, version, kind, records)
        for name, agent, version, kind, records in db.execute(sql, {"after": after})
        if kind not in _ADDED_BY_US and name in formats and not formats[name].is_harmless(kind)
    ]


def damaged_records(db: Connection) -> int:
    (count,) = db.execute("SELECT coalesce(sum(records), 0) FROM unread_records WHERE is_damaged").fetchone()
    return int(count)


def different_totals(db: Connection, after: int = 0) -> list[DifferentTotal]:
    """Two kinds of session can't be compared: a fork, whose total holds its parent's, and one that went on after it."""
    sql = f"""
        SELECT session_id, sum({TOKENS}), sum(reported_microdollars) FROM reported_totals AS total
        WHERE first_position > :after
          AND (SELECT forked_from FROM sessions WHERE session_id = total.session_id) IS NULL
          AND NOT EXISTS (SELECT 1 FROM responses WHERE session_id = total.session_id AND position > total.position)
        GROUP BY session_id
    """
    found = []
    for session_id, tokens, cost in db.execute(sql, {"after": after}).fetchall():
        ours = token_totals(db, Filters(session_id, subagents=True))
        is_comparable = cost is not None and ours.cost_microdollars is not None and not ours.unpriced_tokens
        is_other_cost = is_comparable and abs(cost - ours.cost_microdollars) > cost * _COST_TOLERANCE + ours.responses
        if ours.total_tokens != tokens or is_other_cost:
            found.append(DifferentTotal(session_id, ours.total_tokens, tokens, ours.cost_microdollars, cost))
    return found + _different_from_responses(db, after)


def _different_from_responses(db: Connection, after: int) -> list[DifferentTotal]:
    """A recorded answer keeps its response's own total where no reading of its usage adds up to that."""
    sql = f"""
        SELECT responses.session_id, sum({TOKENS}),
            sum(coalesce(json_extract(data, '$.native.stated_total'), {TOKENS}))
        FROM responses CROSS JOIN events USING (position)
        WHERE door >= {CLIENT} GROUP BY 1
        HAVING min(position) FILTER (WHERE json_extract(data, '$.native.stated_total')) > :after
    """
    return [DifferentTotal._make((*row, None, None)) for row in db.execute(sql, {"after": after})]


def unpriced_models(db: Connection, after: int = 0) -> list[UnpricedModel]:
    sql = f"""
        SELECT model, sum({TOKENS}) AS tokens, sum(cost_microdollars) FROM costs
        WHERE {_TOUCHED if after else "1"} AND (cost_microdollars IS NULL OR price_source = '{REPORTED}')
        GROUP BY model HAVING tokens > 0 ORDER BY tokens DESC
    """
    seen_before = "SELECT 1 FROM responses WHERE model IS ? AND position <= ? AND output_tokens IS NOT NULL"
    found = map(UnpricedModel._make, db.execute(sql, {"after": after}).fetchall())
    return [each for each in found if not (after and db.execute(seen_before, (each.model, after)).fetchone())]
