"""Regular expressions that a user or a model gives. None of them can run for ever."""

import math
import re
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from eventlog.errors import BadInput

if TYPE_CHECKING:
    from regex import Match

# A pattern gets this long in all, and more for each character that it reads, so that a large log is no failure.
SECONDS_MAX = 3.0
SECONDS_PER_CHARACTER = 5e-6
SECONDS_PER_TEXT = 1e-4
REPEATS_MAX = 1_000_000

_REPEAT = re.compile(r"([^\s)]?)\{(\d{1,12})|\)\s*\+")

T = TypeVar("T")


class SlowPattern(BadInput):
    pass


class Pattern:
    """A pattern in Python's syntax, for one task. Raises BadInput if it is malformed."""

    def __init__(self, text: str) -> None:
        import regex  # Slow to import. Unlike `re`, it can stop a match.

        try:
            if _repeats(text) > REPEATS_MAX:
                raise OverflowError("its repeat counts are too large")
            self._compiled = regex.compile(text)
        except (regex.error, OverflowError, RecursionError, ValueError) as error:
            raise BadInput(f"{text!r} is not a regular expression: {error}") from None
        self._seconds_left = SECONDS_MAX

    def search(self, text: str) -> "Match[str] | None":
        return self._in_time(self._compiled.search, text)

    def match(self, text: str) -> "Match[str] | None":
        return self._in_time(self._compiled.match, text)

    def sub(self, replacement: str, text: str) -> str:
        return self._in_time(partial(self._compiled.sub, replacement), text)

    def _in_time(self, method: Callable[..., T], text: str) -> T:
        self._seconds_left += SECONDS_PER_TEXT + len(text) * SECONDS_PER_CHARACTER
        start = time.perf_counter()
        try:
            return method(text, timeout=max(self._seconds_left, 0))
        except (TimeoutError, MemoryError):
            advice = "a repeat inside a repeat, as in (a+)+, is the usual cause"
            raise SlowPattern(f"the pattern {self._compiled.pattern!r} takes too long; {advice}") from None
        finally:
            # Time that was saved on earlier texts is not kept, so that a runaway match always ends soon.
            self._seconds_left = min(self._seconds_left - (time.perf_counter() - start), SECONDS_MAX)


def _repeats(text: str) -> int:
    """At most how often one piece is repeated. Compiling spells out every copy, and has no time limit."""
    repeats = [(is_single, int(count or 2)) for is_single, count in _REPEAT.findall(text)]
    of_groups = math.prod(max(count, 1) for is_single, count in repeats if not is_single)
    return of_groups * (sum(count for is_single, count in repeats if is_single) or 1)
