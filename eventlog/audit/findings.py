"""What an audit found, and where in the log."""

from collections.abc import Iterable
from typing import NamedTuple

from eventlog.display import plural

PROBLEMS_LISTED_MAX = 100
_POSITIONS_SHOWN_MAX = 8


def some_positions(positions: Iterable[int]) -> str:
    listed = list(positions)
    more = ", …" if len(listed) > _POSITIONS_SHOWN_MAX else ""
    return ", ".join(map(str, listed[:_POSITIONS_SHOWN_MAX])) + more


class Problem(NamedTuple):
    text: str
    position: int | None = None
    session_id: str | None = None

    def __str__(self) -> str:
        where = [] if self.position is None else [f"position {self.position}"]
        where += [] if self.session_id is None else [f"session {self.session_id}"]
        return f"{', '.join(where)}: {self.text}" if where else self.text


class Problems:
    """Counts every problem and lists the first, so that a wrecked log takes no more memory than a whole one."""

    def __init__(self) -> None:
        self.count = 0
        self.listed: list[Problem] = []

    def add(self, text: str, position: object = None, session_id: object = None) -> None:
        """The position and session come from a row that may be damaged, so they may be of any type."""
        self.count += 1
        if len(self.listed) < PROBLEMS_LISTED_MAX:
            session_id = None if session_id is None else str(session_id)
            self.listed.append(Problem(text, position if isinstance(position, int) else None, session_id))

    def extend(self, other: "Problems") -> None:
        """Add what another check found, apart from what this one found too."""
        new = [problem for problem in other.listed if problem not in self.listed]
        self.count += other.count - len(other.listed) + len(new)
        self.listed = [*self.listed, *new][:PROBLEMS_LISTED_MAX]


class PastRedaction(NamedTuple):
    position: int  # Of the redaction event.
    recorded_at: str
    reason: str | None
    positions: tuple[int, ...]  # Of the events that it masked.
    is_proved: bool = False  # A checkpoint covers it, and so the content that it left.

    def erases_under(self, checkpoint_size: int) -> bool:
        """Whether it came after a checkpoint, and erased content that the checkpoint covers."""
        return min(self.positions, default=self.position) <= checkpoint_size < self.position

    def in_words(self) -> str:
        shown = some_positions(self.positions)
        what = f"{plural(len(self.positions), 'event')}{f' ({shown})' if shown else ''}"
        return (
            f"Redaction at position {self.position}, {self.recorded_at}, of {what}: {self.reason or 'no reason given'}"
        )
