"""Codex's token counts, which repeat themselves, read as one report for each model call.

Codex counts cached tokens inside `input_tokens`, so eventlog's input is that figure minus `cached_input_tokens` and
`cache_write_input_tokens`.

Codex also repeats its running total, so a count is taken only when the total has changed: the totals 1,100, 1,100,
1,100 and 3,300 are two calls, of 3,300 tokens in all. The call's usage is `last_token_usage`, or else the rise in the
total. A `token_usage_record` replaces the count that follows it. A completed turn with no count is one response of
unknown usage. A review is the exception: a subagent does its work, and the thread only repeats the answer.

In a rollout with no usage, each run of the model's items is one response of unknown usage.
"""

from typing import NamedTuple, Self

from eventlog.apis.counters import counter, disjoint_usage, has_counters
from eventlog.model.fields import Record, optional, text_at
from eventlog.model.messages import TokenUsage
from eventlog.model.payloads import UsageReport


class _Counts(NamedTuple):
    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_input_tokens: int = 0

    @classmethod
    def at(cls, record: Record, key: str) -> Self | None:
        form = optional(record, key, dict) or {}
        return cls._make(counter(form, name) for name in cls._fields) if has_counters(form, *cls._fields) else None

    @property
    def size(self) -> tuple[int, int]:
        return self.input_tokens, self.output_tokens

    def usage(self) -> TokenUsage:
        return disjoint_usage(
            *self.size, cache_read=self.cached_input_tokens, cache_write=self.cache_write_input_tokens
        )


class Meter:
    """The running total of one file."""

    def __init__(self, branch: str | None = None) -> None:
        """`branch` names a file that goes on from another's total. Two of them can reach the same total."""
        self.total = None if branch else _Counts()
        self._branch = f" {branch}" if branch else ""
        self.restarts = 0
        self._responses = 0  # Begun since the total last changed: several, where a provider reports no usage.
        self._recorded: list[tuple[int, int]] = []  # The sizes of the calls recorded since the last count.

    def _reading(self, thread_id: str) -> str:
        """A name for the point that a thread has reached, which is the same in every copy of its history."""
        input_tokens, output_tokens = (self.total or _Counts()).size
        return f"codex {thread_id}{self._branch} {self.restarts} {input_tokens} {output_tokens}"

    def start_response(self) -> None:
        self._responses += 1

    def response_key(self, thread_id: str) -> str:
        """A name for the response that is being written, whose count has yet to come."""
        return f"{self._reading(thread_id)} next {self._responses}"

    def read_record(self, payload: Record) -> UsageReport:
        """A `token_usage_record` line, which newer versions write before the call's `token_count`."""
        counts = _Counts.at(payload, "usage")
        if counts:
            self._recorded.append(counts.size)
        usage = counts.usage() if counts else None
        return UsageReport(usage=usage, model=text_at(payload, "model"), response_id=text_at(payload, "response_id"))

    def read_count(self, payload: Record, thread_id: str) -> UsageReport | None:
        """A `token_count` event; None if it tells of no new call."""
        info = optional(payload, "info", dict) or {}
        total, last = _Counts.at(info, "total_token_usage"), _Counts.at(info, "last_token_usage")
        if not (total or last) or (total and total == self.total):
            return None
        rise = self._advance(total) if total else None
        recorded, self._recorded = self._recorded, []
        if recorded and (last is None or last.size in recorded):
            return None
        call = last or rise
        if call and not any(call):  # The size of the context after a compaction.
            return None
        key = self._reading(thread_id) if total else None
        return UsageReport(usage=call.usage() if call else None, response_key=key)

    def _advance(self, total: _Counts) -> _Counts | None:
        """Move on to a new total, and return the rise, if it is known."""
        previous, self.total, self._responses = self.total, total, 0
        if previous is None:
            return None
        rise = _Counts._make(new - old for new, old in zip(total, previous, strict=True))
        if min(rise) >= 0:
            return rise
        self.restarts += 1  # Some versions count from zero again on resuming.
        return total
