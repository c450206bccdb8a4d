"""Stopping a program that has run away."""

import json
import threading

from eventlog.display import plural
from eventlog.errors import BadInput
from eventlog.recording.sessions import OTHER_CALLS, OneSession

_SPENT = f"""
    SELECT coalesce(sum(cost_microdollars), 0), max(iif(is_unknown, coalesce(model, 'the model'), NULL)) FROM (
        SELECT cost_microdollars, costs.model, cost_microdollars IS NULL AND stop_reason IS NOT 'cut_short'
            AND (costs.output_tokens IS NOT NULL OR costs.session_id NOT GLOB '{OTHER_CALLS.format("*")}') AS is_unknown
        FROM costs JOIN responses USING (response_key)
        WHERE response_key IN (
            SELECT response_key FROM responses WHERE session_id IN (SELECT value FROM json_each(?1)) AND position > ?2
            -- A call that the program also wrote down is counted under the program's own account of it.
            UNION SELECT original_key FROM proxied_calls CROSS JOIN events USING (position)
            WHERE position > ?2 AND session_id IN (SELECT value FROM json_each(?1))
        )
    )
"""


class LimitReached(BadInput):
    pass


class Limits:
    """Counts the calls that go to a model. Those that are played back are free."""

    def __init__(self, sessions: OneSession, *, dollars: float | None, calls: int | None) -> None:
        self._sessions, self._dollars_max, self._calls_max = sessions, dollars, calls
        self._start, self._calls, self._mutex = sessions.log.position, 0, threading.Lock()
        self.reached: str | None = None

    def admit(self) -> None:
        """Count one more call, or raise LimitReached."""
        with self._mutex:
            self.reached = self.reached or self._too_many() or self._too_dear()
            if self.reached:
                raise LimitReached(self.reached)
            self._calls += 1

    def _too_many(self) -> str | None:
        if self._calls_max is None or self._calls < self._calls_max:
            return None
        return f"the run has made {plural(self._calls, 'model call')}, which is all that --max-calls allows"

    def _too_dear(self) -> str | None:
        if self._dollars_max is None:
            return None
        log = self._sessions.log
        log.ready("costs")
        [(microdollars, unpriced)] = log.store.fetch(_SPENT, (json.dumps(self._sessions.opened), self._start))
        if microdollars >= self._dollars_max * 1e6:
            return f"the run has cost ${microdollars / 1e6:,.4f}, and --max-cost is ${self._dollars_max:,.4f}"
        remedy = "Give it a price with `eventlog prices`, ask for a stream's usage, or use --max-calls"
        return unpriced and f"the cost of a call to {unpriced} is unknown, so --max-cost can't be kept. {remedy}"
