"""The rows of the report: one for each cause in each turn, and their totals."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from sqlite3 import Connection
from typing import NamedTuple

from eventlog.display import plural
from eventlog.reports.pruned import pruned_notes
from eventlog.reports.waste.causes import CAUSES, Cause, Finding
from eventlog.reports.waste.charges import findings_in
from eventlog.reports.waste.outputs import Tools
from eventlog.reports.waste.requests import conversations
from projections import Filters
from projections.token_report import sum_known

_DETAIL_LENGTH_MAX = 200


class WastedTurn(NamedTuple):
    """What one cause cost, where it arose in one turn. Later turns may have paid for it."""

    cause: str
    session_id: str
    turn_position: int
    position: int  # With `detail`, of the costliest finding.
    started_at: str | None
    prompt: str | None
    detail: str
    findings: int
    tokens: int
    cost_microdollars: int | None
    unpriced_tokens: int
    is_estimate: bool
    advice: str


class CauseTotal(NamedTuple):
    cause: Cause
    findings: int
    tokens: int
    cost_microdollars: int | None
    unpriced_tokens: int
    turns: list[WastedTurn]  # The worst first.


def wasted_turns(db: Connection, filters: Filters) -> list[WastedTurn]:
    """The costliest first. A period or a branch chooses the calls that paid, even for an earlier cause."""
    sql = f"SELECT DISTINCT session_id FROM responses WHERE {filters.where('session_id', 'occurred_at', 'position')}"
    sessions = [session_id for (session_id,) in db.execute(sql, filters.parameters)]
    rows = [row for session_id in sessions for row in _in_session(db, session_id, filters)]
    return sorted(rows, key=lambda row: (-(row.cost_microdollars or 0), -row.tokens, row[:3]))


def by_cause(rows: Sequence[WastedTurn]) -> list[CauseTotal]:
    """A total for every cause, the costliest first."""
    totals = []
    for cause in CAUSES.values():
        turns = [row for row in rows if row.cause == cause.name]
        findings, tokens = sum(turn.findings for turn in turns), sum(turn.tokens for turn in turns)
        cost = sum_known([turn.cost_microdollars for turn in turns]) if turns else 0
        totals.append(CauseTotal(cause, findings, tokens, cost, sum(turn.unpriced_tokens for turn in turns), turns))
    return sorted(totals, key=lambda total: (-(total.cost_microdollars or 0), -total.tokens))


def waste_notes(db: Connection, filters: Filters, rows: Sequence[WastedTurn]) -> Iterator[str]:
    """What the report could not look at, or could not price."""
    sql = f"""
        SELECT count(*) - count(output_tokens), sum(output_tokens IS NOT NULL AND occurred_at IS NULL)
        FROM responses WHERE {filters.where("session_id", "occurred_at", "position")}
    """
    unknown, timeless = db.execute(sql, filters.parameters).fetchone()
    if unknown:
        yield f"The usage of {plural(unknown, 'response')} is unknown, so no waste could be found there."
    if timeless:
        yield f"The time of {plural(timeless, 'response')} is unknown, so no pause could be found there."
    if unpriced := sum(row.unpriced_tokens for row in rows):
        yield f"The cost leaves out {plural(unpriced, 'unpriced token')}; `eventlog prices FILE` sets a price."
    for pruned in pruned_notes(db, filters):
        yield f"{pruned} Only the cache was judged there."


def _in_session(db: Connection, session_id: str, filters: Filters) -> Iterator[WastedTurn]:
    tools = Tools(db, session_id)
    by_turn: dict[tuple[Cause, int], list[Finding]] = defaultdict(list)
    for conversation in conversations(db, session_id, filters):
        for finding in findings_in(conversation, tools):
            if finding.microdollars > 0 or finding.unpriced_tokens:
                sql = "SELECT max(position) FROM turn_spans WHERE session_id = ? AND position <= ?"
                (turn_position,) = db.execute(sql, (session_id, finding.position)).fetchone()
                by_turn[finding.cause, turn_position].append(finding)
    for (cause, turn_position), findings in by_turn.items():
        sql = "SELECT started_at, prompt FROM turns WHERE session_id = ? AND position = ?"
        started_at, prompt = db.execute(sql, (session_id, turn_position)).fetchone() or (None, None)
        worst = max(findings, key=lambda finding: (finding.microdollars, finding.tokens))
        tokens = sum(finding.tokens for finding in findings)
        unpriced = sum(finding.unpriced_tokens for finding in findings)
        yield WastedTurn(
            cause=cause.name,
            session_id=session_id,
            turn_position=turn_position,
            position=worst.position or turn_position,
            started_at=started_at,
            prompt=prompt,
            detail=worst.detail[:_DETAIL_LENGTH_MAX],
            findings=len(findings),
            tokens=tokens,
            cost_microdollars=None if unpriced == tokens else round(sum(finding.microdollars for finding in findings)),
            unpriced_tokens=unpriced,
            is_estimate=cause.is_estimate,
            advice=cause.advice,
        )
