"""What an import did."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import BinaryIO, NamedTuple

import attrs

from eventlog.model.event import Event

# A file full of damage gets this many lines, and then only its count in the summary.
NOTICES_PER_FILE_MAX = 20
STILL_BEING_WRITTEN = "still being written; left for the next import"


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
    excluded: int = attrs.field(default=0, kw_only=True)  # Files of excluded projects.
    masked: int = attrs.field(default=0, kw_only=True)  # Events that were masked on their way in.
    erased: int = attrs.field(default=0, kw_only=True)  # Events that were erased here, as another log had.
    undecided: int = attrs.field(default=0, kw_only=True)  # Events that another log has erased, and this one holds.


class Tally:
    """Keeps an import's summary, and tells its caller how it is going."""

    def __init__(
        self, on_notice: Callable[[Notice], None] | None, on_progress: Callable[[int, int], None] | None
    ) -> None:
        self.summary = ImportSummary()
        self._on_notice, self._on_progress = on_notice, on_progress
        self.bytes_done = self.bytes_total = 0
        self.begin("")

    def begin(self, name: object) -> None:
        """What follows is about this input."""
        self._name, self._notices, self._events_before = str(name), 0, self.summary.events
        self.stream: BinaryIO | None = None

    @property
    def has_added(self) -> bool:
        return self.summary.events > self._events_before

    def add(self, events: Sequence[Event], masked: int) -> None:
        types = Counter(event.type for event in events)
        self.summary.events += len(events)
        self.summary.messages += types["message"]
        self.summary.damaged += types["damaged"]
        self.summary.masked += masked
        self.advance(0)

    def advance(self, size: int) -> None:
        self.bytes_done += size
        if self._on_progress:
            into_file = self.stream.tell() if self.stream and not self.stream.closed else 0
            self._on_progress(min(self.bytes_done + into_file, self.bytes_total), self.bytes_total)

    def finish(self, *, is_rewritten: bool = False) -> None:
        self.summary.files += 1
        self.summary.unchanged += not self.has_added
        self.summary.rewritten += is_rewritten

    def skip(self, cause: object, *, is_named: bool) -> None:
        self.summary.skipped += 1
        self.summary.failed += is_named
        self.notify(None, f"skipped: {cause}")

    def fail(self, text: str) -> None:
        self.summary.failed += 1
        self.notify(None, text)

    def unreadable(self, error: OSError) -> None:
        self.begin(error.filename)
        self.fail(f"can't be read: {error.strerror}")

    def notify(self, line: int | None, text: str) -> None:
        self._notices += 1
        if self._notices > NOTICES_PER_FILE_MAX:
            line, text = None, "more notices about this file are left out"
        if self._notices <= NOTICES_PER_FILE_MAX + 1:
            self.summary.notices.append(notice := Notice(self._name, line, text))
            if self._on_notice:
                self._on_notice(notice)
