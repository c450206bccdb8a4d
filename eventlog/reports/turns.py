"""Each prompt with what it took, and what filled a session's context."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from sqlite3 import Connection
from typing import Any, NamedTuple

from eventlog.reports.sessions import TOKENS
from projections import Filters
from projections.conversation import is_prompt
from projections.events import Event, history
from projections.ownership import NESTED
from projections.token_report import sum_known
from projections.tool_calls import paired_results
from projections.turns import in_turn

_LATEST = 2**63 - 1
_FIXED_CONTEXT = "(system prompt and tools)"


class TurnReport(NamedTuple):
    session_id: str
    position: int
    prompt: str | None
    started_at: str | None
    ended_at: str | None
    branch: str | None
    permission_mode: str | None
    responses: int
    tool_calls: int
    failed_calls: int
    denied_calls: int
    total_tokens: int | None
    context_tokens: int | None
    lines_added: int | None
    lines_removed: int | None
    cost_microdollars: int | None
    unpriced_tokens: int
    project: str | None
    parent_session_id: str | None
    duration_ms: int | None


_SUMMED = (
    "responses",
    "tool_calls",
    "failed_calls",
    "denied_calls",
    "total_tokens",
    "lines_added",
    "lines_removed",
    "cost_microdollars",
    "unpriced_tokens",
)


def turns(db: Connection, filters: Filters, *, roll_up: bool = False) -> list[TurnReport]:
    """The turns that began in the period, oldest first. `roll_up` counts subagents under the prompt behind them."""
    if not roll_up:
        return _turns(db, filters)
    chosen = _turns(db, filters._replace(subagents=False))
    tops = {turn[:2]: turn for turn in chosen if starting_turn(db, *turn[:2], within=filters.session) == turn[:2]}
    # A subagent can begin after the period ends, so its turns are found through its parent.
    for session_id in {session_id for session_id, _ in tops}:
        for turn in _turns(db, Filters(session_id, subagents=True), but=session_id):
            if top := tops.get(starting_turn(db, *turn[:2], within=filters.session)):
                sums: dict[str, Any] = {name: sum_known([getattr(top, name), getattr(turn, name)]) for name in _SUMMED}
                tops[top[:2]] = top._replace(**sums)
    return list(tops.values())


def _turns(db: Connection, filters: Filters, but: str | None = None) -> list[TurnReport]:
    costs = f"FROM costs WHERE {in_turn('costs', 'turns')}"
    on_branch = "1" if filters.branch is None else "branch = :branch"
    sql = f"""
        SELECT {", ".join(TurnReport._fields[: TurnReport._fields.index("unpriced_tokens")])},
            (SELECT coalesce(sum({TOKENS}), 0) {costs} AND cost_microdollars IS NULL),
            (SELECT project FROM sessions WHERE session_id = turns.session_id),
            (SELECT parent_session_id FROM sessions WHERE session_id = turns.session_id)
        FROM turns WHERE {filters.where("session_id", "started_at")} AND {on_branch} AND session_id IS NOT :but
        ORDER BY started_at, position
    """
    found = (TurnReport._make((*row, None)) for row in db.execute(sql, filters.parameters | {"but": but}))
    return [turn._replace(duration_ms=_duration_ms(turn.started_at, turn.ended_at)) for turn in found]


def _duration_ms(start: str | None, end: str | None) -> int | None:
    if start is None or end is None:
        return None
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)) // timedelta(milliseconds=1)


def starting_turn(db: Connection, session_id: str, position: int, within: str | None = None) -> tuple[str, int]:
    """For a subagent's turn, the turn of its top session that was under way when it began. Otherwise the turn itself.

    A turn is named by its session and its position. The search goes no higher than the session `within`.
    """
    sql = """
        SELECT parent.session_id, parent.position FROM turn_spans AS own
        JOIN sessions USING (session_id) JOIN turn_spans AS parent ON parent.session_id = parent_session_id
        WHERE own.session_id = ? AND own.position = ? AND coalesce(parent.started_at <= own.started_at, 1)
        ORDER BY parent.position DESC LIMIT 1
    """
    chain = [(session_id, position)]
    while chain[-1][0] != within and (parent := db.execute(sql, chain[-1]).fetchone()):
        if parent in chain:  # Sessions that name each other as parents.
            return min(chain[chain.index(parent) :])
        chain.append(parent)
    return chain[-1]


class ContextShare(NamedTuple):
    source: str  # A tool, whose calls and results count together, or another kind of text in brackets.
    characters: int
    tokens: int  # An estimate.


def context_by_source(db: Connection, session_id: str) -> list[ContextShare]:
    """What was added to a session's context over its whole life, the largest first.

    Models report only the size of each whole request. So the growth from one request to the next is shared among
    the texts that were added between them, by their length. The first request also holds the system prompt and tools.
    """
    sql = f"""
        SELECT position, {TOKENS} - output_tokens FROM responses
        WHERE session_id = ? AND claim < {NESTED} AND output_tokens IS NOT NULL
    """
    request_sizes = dict(db.execute(sql, (session_id,)))
    tools = {key: result.name for key, result in paired_results(db, session_id).items()}
    characters: Counter[str] = Counter()
    tokens: dict[str, float] = defaultdict(float)
    added: Counter[str] = Counter()
    size = None
    for event in history(db, session_id, _LATEST):
        if event.position in request_sizes:
            growth = request_sizes[event.position] - (size or 0)
            if size is None:  # About four characters make a token.
                tokens[_FIXED_CONTEXT] = max(0, growth - added.total() / 4)
                growth -= tokens[_FIXED_CONTEXT]
            for source, length in added.items():
                tokens[source] += max(0, growth) * length / added.total()
            size, added = request_sizes[event.position], Counter()
        for source, length in _texts(event, tools):
            added += Counter({source: length})
            characters[source] += length
    shares = (ContextShare(source, characters[source], round(tokens[source])) for source in {*characters, *tokens})
    return sorted(shares, key=lambda share: (-share.tokens, -share.characters, share.source))


def _texts(event: Event, tools: dict[tuple[int, int], str]) -> Iterator[tuple[str, int]]:
    blocks: Iterable[dict[str, str]] = event.form["blocks"] if event.type == "message" else ()
    for index, block in enumerate(blocks):
        if block["type"] == "tool_use":
            yield block["name"], len(block["input"])
        elif block["type"] == "tool_result":
            yield tools.get((event.position, index)) or "(unknown tool)", len(block["output"])
        elif block["type"] == "thinking":
            yield "(thinking)", len(block["thinking"])
        elif block["type"] == "text":
            other = "(answers)" if event.form["role"] == "assistant" else "(added by the agent)"
            yield "(prompts)" if is_prompt(event) else other, len(block["text"])
