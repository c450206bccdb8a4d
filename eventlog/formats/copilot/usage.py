"""Counting Copilot CLI's model calls.

Newer versions record the usage of each call. Older ones record only a call's output, and the session's totals on exit.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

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


class _Unmetered(NamedTuple):
    draft: Draft  # A UsageReport without usage.
    output_tokens: int


class Meter:
    """What a session's calls used, so that its totals can be shared out among those that have no usage."""

    def __init__(self) -> None:
        self._used: dict[str | None, TokenUsage] = {}  # By model, without compactions, as the agent's totals are.
        self._compactions: dict[str | None, TokenUsage] = {}
        self._before_resume: dict[str | None, TokenUsage] = {}
        self._call_counts: Counter[str | None] = Counter()  # By model: the calls that `_used` sums.
        self._listed: set[str | None] = set()  # The models that any totals have named.
        self._metered: set[str | None] = set()  # The keys of calls.
        self._unmetered: dict[str | None, _Unmetered] = {}  # By key.

    def count(self, report: UsageReport, *, is_compaction: bool = False) -> None:
        if report.usage:
            used = self._compactions if is_compaction else self._used
            used[report.model] = _sum(used.get(report.model, _NONE), report.usage)
            self._call_counts[report.model] += not is_compaction
            self._metered.add(report.response_key)
            self._unmetered.pop(report.response_key, None)

    def has_counted(self, key: str | None) -> bool:
        return key in self._metered

    def expect(self, draft: Draft, output_tokens: int) -> None:
        """Take note of a call that gave a message. `draft` is its UsageReport, which lacks only the usage."""
        assert isinstance(draft.payload, UsageReport)
        if (key := draft.payload.response_key) not in self._metered:
            earlier = self._unmetered.get(key, _Unmetered(draft, 0))
            self._unmetered[key] = _Unmetered(earlier.draft, max(earlier.output_tokens, output_tokens))

    def settle(self, shutdown: Record) -> Iterator[Draft]:
        """Share out what the totals have beyond the calls that were counted."""
        calls: dict[str | None, list[_Unmetered]] = defaultdict(list)
        for call in self._unmetered.values():
            model = call.draft.payload.model  # type: ignore[union-attr]
            calls[model or text_at(shutdown, "currentModel")].append(call)  # Early versions name none on a message.
        self._unmetered = {}
        self._listed.update(_totals(shutdown))
        for model, reported in _totals(shutdown).items():
            used = self._used.get(model, _NONE)
            requests = counter(optional(shutdown["modelMetrics"][model], "requests", dict) or {}, "count")
            if 0 < requests <= len(calls[model]):  # Some versions begin again from nothing when a session is resumed.
                self._before_resume[model] = used
            if requests > self._call_counts[model] + len(calls[model]):
                used = self._with_other_names(model)
            total = _sum(reported, self._before_resume.get(model, _NONE))
            rest = [getattr(total, name) - getattr(used, name) for name in COUNTERS]
            if min(rest) < 0:
                continue
            for call, usage in zip(calls[model], _shares(rest, calls[model]), strict=True):
                assert isinstance(call.draft.payload, UsageReport)
                report = attrs.evolve(call.draft.payload, usage=usage, model=model)
                self.count(report)
                yield call.draft._replace(payload=report)

    def _with_other_names(self, model: str) -> TokenUsage:
        """A model's usage, with that of the models that no totals name. A call can spell its model in another way."""
        for name in self._used.keys() - self._listed:
            self._used[model] = _sum(self._used.get(model, _NONE), self._used.pop(name))
            self._call_counts[model] += self._call_counts.pop(name)
        return self._used.get(model, _NONE)

    def reported(self, shutdown: Record) -> ReportedTotals:
        """The agent's totals, with what it reported apart: its compactions, and any earlier runs."""
        totals = _totals(shutdown)
        for model, usage in (*self._before_resume.items(), *self._compactions.items()):
            totals[model or ""] = _sum(totals.get(model or "", _NONE), usage)
        return ReportedTotals(tuple(ModelTotal(model, usage) for model, usage in totals.items()))


def _totals(shutdown: Record) -> dict[str, TokenUsage]:
    metrics = optional(shutdown, "modelMetrics", dict) or {}
    usages = {model: read_usage(optional(required(metrics, model, dict), "usage", dict) or {}) for model in metrics}
    return {model: usage for model, usage in usages.items() if usage}


def _sum(first: TokenUsage, second: TokenUsage) -> TokenUsage:
    return TokenUsage(*(getattr(first, name) + getattr(second, name) for name in COUNTERS))


def _shares(total: list[int], calls: list[_Unmetered]) -> Iterator[TokenUsage]:
    """Each call keeps the output that it recorded, and the rest is split evenly. The shares add up to the total."""
    known = sum(call.output_tokens for call in calls)
    is_known = known <= total[1]
    rest = [total[0], total[1] - known * is_known, *total[2:]]
    for number, call in enumerate(calls):
        share = [(count + number) // len(calls) for count in rest]
        share[1] += call.output_tokens * is_known
        yield TokenUsage(*share)
