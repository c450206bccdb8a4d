"""Counting Copilot CLI's model calls.

Newer versions record the usage of each call. Older ones record only a call's output, and the session's totals on exit.
"""

from collections.abc import Iterator
from functools import reduce

import attrs

from eventlog.apis.counters import counter, disjoint_usage, has_counters
from eventlog.formats.base import Draft
from eventlog.model.fields import Record, optional, required, text_at
from eventlog.model.messages import COUNTERS, TokenUsage
from eventlog.model.payloads import ModelTotal, ReportedTotals, UsageReport

_NONE = TokenUsage()


def read_usage(counts: Record) -> TokenUsage | None:
    if not has_counters(counts, "inputTokens", "outputTokens"):
        return None
    prompt, output, read, written = (
        counter(counts, f"{name}Tokens") for name in ("input", "output", "cacheRead", "cacheWrite")
    )
    return disjoint_usage(prompt, output, cache_read=read, cache_write=written)


@attrs.define
class _Call:
    draft: Draft  # Where and when it was made.
    report: UsageReport
    is_metered: bool  # If not, its usage has only the output, if that.

    @property
    def usage(self) -> TokenUsage:
        return self.report.usage or _NONE


class Meter:
    """A session's calls, so that its totals can be shared out among those that have no usage of their own."""

    def __init__(self) -> None:
        self._calls: dict[str | None, _Call] = {}  # By key, oldest first.
        self._compactions: list[UsageReport] = []  # The agent's totals leave them out.
        self._listed: set[str | None] = set()  # The models that any totals have named.

    def count(self, report: UsageReport, *, is_compaction: bool = False) -> None:
        if is_compaction:
            self._compactions.append(report)
        elif report.usage:
            self._calls[report.response_key] = _Call(Draft(report), report, is_metered=True)

    def has_counted(self, key: str | None) -> bool:
        return key in self._calls and self._calls[key].is_metered

    def expect(self, draft: Draft, output_tokens: int) -> TokenUsage | None:
        """Take note of a call that gave a message. Returns what is known of its usage, unless it is counted already."""
        report = draft.payload
        assert isinstance(report, UsageReport)
        call = self._calls.setdefault(report.response_key, _Call(draft, report, is_metered=False))
        if call.is_metered or not output_tokens:
            return None
        call.report = attrs.evolve(report, usage=TokenUsage(output_tokens=max(call.usage.output_tokens, output_tokens)))
        return call.report.usage

    def settle(self, shutdown: Record) -> tuple[list[Draft], ReportedTotals]:
        """Share out what the totals have beyond their calls' own usage.

        Also returns the totals with what they leave out: compactions, and the calls from before they began again.
        """
        totals, drafts = _totals(shutdown), list[Draft]()
        self._listed.update(totals)
        for call in self._calls.values():  # Early versions name no model on a message.
            call.report = attrs.evolve(call.report, model=call.report.model or text_at(shutdown, "currentModel"))
        left_out = dict(self._calls)
        for model, total in totals.items():
            requests = counter(optional(shutdown["modelMetrics"][model], "requests", dict) or {}, "count")
            calls = [call for call in left_out.values() if call.report.model == model]
            if requests > len(calls):  # A call can spell its model in another way.
                calls += [call for call in left_out.values() if call.report.model not in self._listed]
            # The totals begin again at a compaction, a rewind, /new or a resume, so they are those of the last calls.
            covered = [left_out.pop(call.report.response_key) for call in calls[-requests:]]
            drafts += _share_out(total, covered, model)
        for report in (*(call.report for call in left_out.values()), *self._compactions):
            if report.usage:
                totals[report.model or ""] = _sum(totals.get(report.model or "", _NONE), report.usage)
        return drafts, ReportedTotals(tuple(ModelTotal(model, usage) for model, usage in totals.items()))


def _share_out(total: TokenUsage, calls: list[_Call], model: str) -> Iterator[Draft]:
    """Each call keeps what it recorded, and those that recorded too little split the rest of the total evenly."""
    known = reduce(_sum, (call.usage for call in calls), _NONE)
    rest = [max(0, getattr(total, name) - getattr(known, name)) for name in COUNTERS]
    unmetered = [call for call in calls if not call.is_metered]
    for number, call in enumerate(unmetered):
        share = TokenUsage(*((count + number) // len(unmetered) for count in rest))
        call.report, call.is_metered = attrs.evolve(call.report, usage=_sum(call.usage, share), model=model), True
        yield call.draft._replace(payload=call.report)


def _totals(shutdown: Record) -> dict[str, TokenUsage]:
    metrics = optional(shutdown, "modelMetrics", dict) or {}
    usages = {model: read_usage(optional(required(metrics, model, dict), "usage", dict) or {}) for model in metrics}
    return {model: usage for model, usage in usages.items() if usage}


def _sum(first: TokenUsage, second: TokenUsage) -> TokenUsage:
    return TokenUsage(*(getattr(first, name) + getattr(second, name) for name in COUNTERS))
