"""What an import did."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import count
from typing import BinaryIO, NamedTuple

import attrs

from eventlog.ingest.files import SourceFile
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
    undecided: int = attrs.field(
        default=0, kw_only=True
    )  # Events that another log has erased, and this one still holds.


class Tally:
    """Keeps an import's summary, and tells its caller how it is going."""

    def __init__(
        self, on_notice: Callable[[Notice], None] | None, on_progress: Callable[[int, int], None] | None
    ) -> None:
        self.summary = ImportSummary()
        self._on_notice, self._on_progress = on_notice, on_progress
        self.stream: BinaryIO | None = None  # The file that is being read.
        self._bytes_done = self._bytes_total = 0

    def expect(self, size: int) -> None:
        self._bytes_total += size

    def advance(self, size: int) -> None:
        self._bytes_done += size
        self._progress(0)

    def add(self, events: Sequence[Event], masked: int) -> None:
        types = Counter(event.type for event in events)
        self.summary.events += len(events)
        self.summary.messages += types["message"]
        self.summary.damaged += types["damaged"]
        self.summary.masked += masked
        self._progress(self.stream.tell() if self.stream and not self.stream.closed else 0)

    def finish(self, events: int, *, is_rewritten: bool = False) -> None:
        """Count a file that gave so many events."""
        self.summary.files += 1
        self.summary.unchanged += events == 0
        self.summary.rewritten += is_rewritten

    def skip(self, file: SourceFile | None, cause: str) -> None:
        self.summary.skipped += 1
        self.summary.failed += file is None or file.is_named
        self.notifier(file)(None, f"skipped: {cause}")

    def unreadable(self, error: OSError) -> None:
        self.summary.failed += 1
        self._say(Notice(str(error.filename), None, f"can't be read: {error.strerror}"))

    def notifier(self, file: SourceFile | None) -> Notify:
        """`file` is None for a stream."""
        name, numbers = str(file.path) if file else "standard input", count()

        def notify(line: int | None, text: str) -> None:
            if (said := next(numbers)) < NOTICES_PER_FILE_MAX:
                self._say(Notice(name, line, text))
            elif said == NOTICES_PER_FILE_MAX:
                self._say(Notice(name, None, "more notices about this file are left out"))

        return notify

    def _say(self, notice: Notice) -> None:
        self.summary.notices.append(notice)
        if self._on_notice:
            self._on_notice(notice)

    def _progress(self, bytes_into_file: int) -> None:
        if self._on_progress:
            self._on_progress(min(self._bytes_done + bytes_into_file, self._bytes_total), self._bytes_total)
