"""Where an imported event came from. Its id says so, and this is the one place that reads such an id."""

import re
from typing import NamedTuple

# A reparse gives a corrected event the id of the original, this mark and a number.
CORRECTION_MARK = "~"

_ID = re.compile(r"([0-9a-f]{20}):([1-9][0-9]{0,8}):(0|[1-9][0-9]{0,17}):(0|[1-9][0-9]{0,8})(~[0-9]+)?")


class Origin(NamedTuple):
    source_key: str
    generation: int
    record: int = 0  # Record 0 is about the whole file.
    part: int = 0  # Part 0 of record 0 is the source event.
    correction: str = ""

    @property
    def event_id(self) -> str:
        return f"{self.record_prefix}{self.part}{self.correction}"

    @property
    def record_prefix(self) -> str:
        """How the ids of all the events from the same record begin."""
        return f"{self.source_key}:{self.generation}:{self.record}:"

    @property
    def source_event_id(self) -> str:
        return Origin(self.source_key, self.generation).event_id


def origin_of(event_id: str) -> Origin | None:
    """None for an event that came from no source, such as one that a program appended."""
    found = _ID.fullmatch(event_id)
    return Origin(found[1], int(found[2]), int(found[3]), int(found[4]), found[5] or "") if found else None
