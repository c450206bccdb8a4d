"""A session as the provider saw it: a row of requests, each with the tool outputs that it sent for the first time."""

from collections.abc import Iterator
from itertools import pairwise, starmap
from sqlite3 import Connection
from typing import Any, NamedTuple

import attrs

from projections import Filters
from projections.costs import BILLED, RESPONSES_WITH_PRICES
from projections.events import Event, history
from projections.ownership import NESTED
from projections.prices import Rates
from projections.usage import COUNTERS, call_key, calls_in

_LATEST = 2**63 - 1
# Agents drop old thinking, so a request can be a little smaller than the one that it continues.
_CONTINUING_SHARE_MIN = 0.9


class Span(NamedTuple):
    """Some tokens of a request, counted from its start."""

    start: int
    end: int

    @property
    def tokens(self) -> int:
        return max(0, self.end - self.start)

    def within(self, other: "Span") -> "Span":
        return Span(max(self.start, other.start), min(self.end, other.end))


@attrs.define
class Request:
    """One model call. Its input begins with what was read from the cache, then what was written, then the rest."""

    position: int
    occurred_at: str | None
    model: str | None
    uncached: int
    output: int
    written: int
    read: int
    written_for_an_hour: int
    is_copy: bool = True  # Another session paid for it.
    is_chosen: bool = False  # By the filters.
    tier: str | None = None
    rates: Rates | None = None
    billed_microdollars: int | None = None
    news: list[Event] = attrs.Factory(list)  # What happened since the request before, starting with its answer.

    @property
    def size(self) -> int:
        return self.read + self.written + self.uncached

    def cost(self, span: Span, output: int = 0, *, beyond_reading: bool = False) -> float | None:
        """What these tokens cost, in microdollars, or what they cost more than if they had been read from the cache."""
        if self.rates is None:
            return None
        listed = self._at_list_price(span, output)
        if beyond_reading:
            listed -= span.tokens * (self.rates.cache_read or 0) / 1e6
        if self.billed_microdollars is None:
            return listed
        whole = self._at_list_price(Span(0, self.size), self.output)
        return self.billed_microdollars * listed / whole if whole else 0

    def _at_list_price(self, span: Span, output: int) -> float:
        rates: Any = self.rates
        ends = (0, self.read, self.read + self.written_for_an_hour, self.read + self.written, self.size)
        in_order = (rates.cache_read, rates.cache_write_1h, rates.cache_write, rates.input)
        parts = zip(starmap(Span, pairwise(ends)), in_order, strict=True)
        return float(sum(span.within(part).tokens * rate for part, rate in parts) + output * rates.output) / 1e6


def conversations(db: Connection, session_id: str, filters: Filters) -> Iterator[list[Request]]:
    """The session's requests, in runs within which each request holds the one before it."""
    events = list(history(db, session_id, _LATEST))
    requests = _without_asides(_in_order(events, _requests(db, session_id, filters, events)))
    answers_and_outputs = {event.event_id for event in events if _is_answer_or_output(event)}
    run: list[Request] = []
    for request in requests:
        if run and (not _follows(request, run[-1]) or _starts_afresh(request.news, answers_and_outputs)):
            yield run
            run = []
        run.append(request)
    if run:
        yield run


def _requests(db: Connection, session_id: str, filters: Filters, events: list[Event]) -> dict[int, Request]:
    """By position: the session's own calls, and the copies that tell what a fork or a resumed session began with."""
    period_and_branch = Filters(since=filters.since, until=filters.until, branch=filters.branch)
    sql = f"""
        SELECT response_key, position, occurred_at, responses.model, {", ".join(COUNTERS)},
            min(coalesce(cache_creation_1h_input_tokens, 0), cache_creation_input_tokens),
            {period_and_branch.where("session_id", "occurred_at", "position")},
            responses.tier, input, output, cache_write, cache_write_1h, cache_read,
            (SELECT cost_microdollars FROM costs
             WHERE costs.response_key = responses.response_key AND price_source = '{BILLED}')
        FROM {RESPONSES_WITH_PRICES} WHERE session_id = :own AND claim < {NESTED} AND output_tokens IS NOT NULL
    """
    requests, copies = {}, calls_in(events, None)
    for key, *row in db.execute(sql, filters.parameters | {"own": session_id}):
        *facts, is_chosen, tier = row[:10]
        *rates, billed = row[10:]
        copies.pop(key, None)
        own = Request(*facts)
        own.is_copy, own.is_chosen, own.tier, own.billed_microdollars = False, bool(is_chosen), tier, billed
        own.rates = None if None in rates else Rates(*rates)
        requests[own.position] = own
    for event in events:
        usage = copies.pop(call_key(event.event_id, event.form), None) if event.type in ("message", "usage") else None
        if usage and usage.output_tokens is not None:
            counters: list[Any] = [*usage.counters, usage.cache_creation_1h_input_tokens or 0]
            copy = Request(event.position, event.occurred_at, event.form.get("model"), *counters)
            requests.setdefault(event.position, copy)
    return {position: request for position, request in requests.items() if request.size}


def _in_order(events: list[Event], requests: dict[int, Request]) -> list[Request]:
    """The requests whose answers are in the conversation, unlike a compaction's or an advisor's, with their news."""
    starts = dict(_answer_starts(events, requests))
    if not starts:  # Only the counters were kept.
        starts = {event.position: index for index, event in enumerate(events) if event.position in requests}
    for position, (start, end) in zip(starts, pairwise([0, *starts.values()]), strict=True):
        requests[position].news = events[start:end]
    return [requests[position] for position in starts]


def _answer_starts(events: list[Event], requests: dict[int, Request]) -> Iterator[tuple[int, int]]:
    """Each request's position, and the index at which its answer begins.

    Usage comes with the answer, or apart: some agents write it before the answer, and some after its tools' outputs.
    """
    answered = {call_key(event.event_id, event.form) for event in events if _is_answer(event)}
    first = next((event for event in events if event.position in requests or _lacks_usage(event)), None)
    comes_after = first is not None and _lacks_usage(first)
    waiting = None  # The index of the half that came first.
    for index, event in enumerate(events):
        if event.position in requests and _reports_on(event, answered):
            yield event.position, index
            waiting = None
        elif event.position in requests:
            if comes_after and waiting is not None:
                yield event.position, waiting
            waiting = None if comes_after else index
        elif event.type == "compaction":
            waiting = None
        elif _lacks_usage(event) and comes_after:
            waiting = index if waiting is None else waiting
        elif _lacks_usage(event) and waiting is not None:
            yield events[waiting].position, index
            waiting = None


def _reports_on(event: Event, calls: set[str]) -> bool:
    return event.type in ("message", "usage") and call_key(event.event_id, event.form) in calls


def _is_answer(event: Event) -> bool:
    return event.type == "message" and event.form["role"] == "assistant"


def _lacks_usage(event: Event) -> bool:
    return _is_answer(event) and bool(event.form.get("usage_elsewhere"))


def _without_asides(requests: list[Request]) -> list[Request]:
    """Without a small call between two of the conversation, such as one that makes up a title."""
    kept: list[Request] = []
    for request, following in zip(requests, [*requests[1:], None], strict=False):
        if kept and following and _is_taken_up(kept[-1], request, following):
            following.news = request.news + following.news
        else:
            kept.append(request)
    return kept


def _is_taken_up(earlier: Request, aside: Request, later: Request) -> bool:
    return later.model == earlier.model and later.size >= earlier.size > 2 * aside.size


def _follows(request: Request, earlier: Request) -> bool:
    """By their counters. Equal ones are even shares of a session's total, and say nothing of either request."""
    differences = (request.read - earlier.read, request.written - earlier.written, request.uncached - earlier.uncached)
    return max(map(abs, differences)) > 1 and request.size >= earlier.size * _CONTINUING_SHARE_MIN


def _is_answer_or_output(event: Event) -> bool:
    blocks = event.form["blocks"] if event.type == "message" else ()
    return _is_answer(event) or any(block["type"] == "tool_result" for block in blocks)


def _starts_afresh(news: list[Event], answers_and_outputs: set[str]) -> bool:
    """Whether the context was compacted, or some of the work in it was taken back."""
    gone: set[str] = set()
    for event in news:
        if event.type == "compaction":
            return True
        if event.type == "retraction":
            gone.update(event.form["event_ids"])
        elif event.type == "repeat":
            gone.difference_update(event.form["event_ids"])
    return not gone.isdisjoint(answers_and_outputs)
