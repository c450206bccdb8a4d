"""Shares out each request's tokens among the causes, so that none is counted twice."""

from collections.abc import Iterator
from itertools import pairwise

from eventlog.reports.waste.cache import Cache
from eventlog.reports.waste.causes import Finding
from eventlog.reports.waste.outputs import Context, Tools
from eventlog.reports.waste.requests import Request, Span

_NO_INPUT = Span(0, 0)


def findings_in(conversation: list[Request], tools: Tools) -> list[Finding]:
    return list(dict.fromkeys(_charged(conversation, tools)))


def _charged(conversation: list[Request], tools: Tools) -> Iterator[Finding]:
    cache, context = Cache(conversation), Context(tools)
    for previous, request in pairwise(conversation):
        needless_round, loss = context.advance(previous, request), cache.loss(previous, request)
        if needless_round:
            # Without the repeat, `previous` would have given the answer that this request got.
            yield from _charge(needless_round.finding, previous, _NO_INPUT, previous.output)
            yield from _charge(needless_round.finding, request, Span(0, needless_round.span.end))
            continue
        for burden in context.burdens:
            yield from _charge(burden.finding, request, burden.span)
        if loss:
            finding, lost = loss
            for span in _outside(lost, [burden.span for burden in context.burdens]):
                yield from _charge(finding, request, span, beyond_reading=True)


def _outside(whole: Span, parts: list[Span]) -> Iterator[Span]:
    """What is left of a span without some parts, which are in order."""
    start = whole.start
    for part in parts:
        yield Span(start, part.start).within(whole)
        start = part.end
    yield Span(start, whole.end).within(whole)


def _charge(
    finding: Finding, request: Request, span: Span, output: int = 0, *, beyond_reading: bool = False
) -> Iterator[Finding]:
    """Add some of a request's tokens to a finding, and yield the finding if they count."""
    tokens = span.tokens + output
    if not (request.is_chosen and tokens):
        return
    cost = request.cost(span, output, beyond_reading=beyond_reading)
    finding.position = finding.position or request.position
    finding.tokens += tokens
    finding.unpriced_tokens += tokens if cost is None else 0
    finding.microdollars += cost or 0
    yield finding
