"""Where the history that a Codex fork copied from its parent ends, told without looking ahead.

The copy is replayed with the session, but is marked `inherited`. It ends at:

1. `subagent_history_start_ordinal`, where the file has ordinals;
2. else the first turn whose id is newer than the thread's (both are version 7 UUIDs, which begin with the time);
3. else the first pause of over half a second between lines. This is a guess, and the import says so. The fork's own
  first prompt may then be marked `inherited`. A copied call that the guess misses still counts once if the parent is in
  the log.
"""

import re
from datetime import datetime, timedelta

from eventlog.model.fields import Record, text_at

# A copy is written at the speed of the disk. A model takes longer than this to answer.
COPY_PAUSE_MAX = timedelta(milliseconds=500)

_TIME_ORDERED_ID = re.compile(r"([0-9a-f]{8}-[0-9a-f]{4})-7[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")


def is_older(first_id: str | None, second_id: str | None) -> bool | None:
    """Thread and turn ids are version 7 UUIDs, which begin with the time. None for any other kind of id."""
    first, second = (_TIME_ORDERED_ID.fullmatch(each or "") for each in (first_id, second_id))
    return first[1] < second[1] if first and second else None


class CopiedHistory:
    """The opening lines of a fork. Their times are those of the fork, so they can't tell by themselves."""

    def __init__(self, thread_id: str, first_own_ordinal: object) -> None:
        self.is_certain = False  # Whether ordinals or ids gave the last answer, rather than the pace of the lines.
        self._thread_id, self._first_own_ordinal = thread_id, first_own_ordinal
        self._is_copy = self._has_kept_pace = True
        self._latest: datetime | None = None

    def holds(self, record: Record, occurred_at: str | None) -> bool:
        """Whether this line is a copy. It must be asked of each line in turn."""
        if self.is_certain and not self._is_copy:
            return False
        self._has_kept_pace = self._has_kept_pace and self._keeps_pace(occurred_at)
        ordinal = record.get("ordinal")
        if isinstance(ordinal, int) and isinstance(self._first_own_ordinal, int):
            self.is_certain, self._is_copy = True, ordinal < self._first_own_ordinal
        elif text_at(record, "payload", "type") == "task_started" or record.get("type") == "turn_context":
            self._start_turn(text_at(record, "payload", "turn_id"))
        return self._is_copy if self.is_certain else self._has_kept_pace

    def _start_turn(self, turn_id: str | None) -> None:
        is_earlier = is_older(turn_id, self._thread_id)
        if is_earlier is not None:
            self.is_certain, self._is_copy = True, is_earlier
        elif turn_id:
            self.is_certain = False

    def _keeps_pace(self, occurred_at: str | None) -> bool:
        if occurred_at is None:
            return self._latest is not None
        moment = datetime.fromisoformat(occurred_at)
        previous = self._latest or moment
        self._latest = max(previous, moment)
        return moment - previous <= COPY_PAUSE_MAX
