"""What an import did."""

from collections.abc import Callable
from typing import NamedTuple

import attrs

# A file full of damage gets this many lines, and then only its count in the summary.
NOTICES_PER_FILE_MAX = 20


class Notice(NamedTuple):
    """Something that the person importing should know."""

    file: str
    line: int | None
    text: str

    def __str__(self) -> str:
        return f"{self.file}{f', line {self.line}' if self.line else ''}: {self.text}"


Notify = Callable[[int | None, str], None]


@attrs.define
class ImportSummary:
    files: int = 0  # Files read, whether or not they had anything new.
    unchanged: int = 0
    rewritten: int = 0
    skipped: int = 0  # Files of no known format.
    failed: int = 0  # Files that were asked for, or are of a known format, and are not wholly in the log.
    events: int = 0
    messages: int = 0
    damaged: int = 0
    notices: list[Notice] = attrs.field(factory=list, repr=False)
