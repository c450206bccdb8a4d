"""What a transcript format is, and the help that every format needs."""

from collections.abc import Callable, Iterable, Iterator
from datetime import MINYEAR, UTC, datetime
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

from eventlog.model.fields import Record, objects
from eventlog.model.payloads import DamagedRecord, Payload
from eventlog.model.times import is_timestamp, timestamp

# An epoch number above this is in milliseconds: as seconds it would be past the year 5000.
_EPOCH_SECONDS_MAX = 10**11


class Draft(NamedTuple):
    """An event that a record gives.

    A format knows no event ids, so its Retraction and Repeat drafts name messages by `message_id` or `label`.
    """

    payload: Payload
    occurred_at: str | None = None
    session_id: str | None = None  # Set only where it is not the file's own session.
    label: str | None = None  # Never stored: the name for a message that has no `message_id`.


class Format:
    """A format. An instance reads one file, and is given each record in order, from the first."""

    name: ClassVar[str]
    # A record is a line of JSON, or the whole file as JSON, or the whole file as {"text": ...}.
    layout: ClassVar[Literal["lines", "document", "text"]] = "lines"
    # Whether different files share a session id, so that each session is named ID@<file>.
    shares_ids: ClassVar[bool] = False

    def __init__(self, session_id: str, path: Path) -> None:
        self.session_id = session_id
        self.path = path
        self.warnings: list[str] = []  # The importer reports these, with the line, and clears them.

    @classmethod
    def claims(cls, path: Path) -> bool:
        """Whether this is one of the format's side files, which only their place gives away."""
        return False

    @classmethod
    def recognises(cls, record: Record) -> bool:
        return False

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        """The id that the file gives its session. Without one, the session is named after the file."""
        return None

    @classmethod
    def home(cls, path: Path) -> Path:
        """The folder from which a file that is named alone keeps its path."""
        return path.parent

    def companions(self) -> Iterable[Path]:
        """The files and folders that belong with this file, to import when it is named alone."""
        return ()

    def parse(self, record: Record) -> Iterable[Draft]:
        """The record's events. Raises BadInput, TypeError or ValueError for a damaged one."""
        raise NotImplementedError

    def each(self, items: list[Any], parse: Callable[[Record], Iterable[Draft]]) -> Iterator[Draft]:
        """Parse the messages of a document one by one, so that a damaged one doesn't cost the others."""
        for number, item in enumerate(items, 1):
            try:
                yield from [draft for record in objects([item]) for draft in parse(record)]
            except (TypeError, ValueError) as error:
                yield Draft(DamagedRecord(1, f"message {number}: {error}"))

    def time(self, value: object) -> str | None:
        """An ISO 8601 time or an epoch number, as the log stores it. A bad one must not cost its record."""
        if value is None or value == "":
            return None
        try:
            if isinstance(value, int | float) and not isinstance(value, bool):
                return timestamp(datetime.fromtimestamp(value / 1000 if value > _EPOCH_SECONDS_MAX else value, UTC))
            moment = datetime.fromisoformat(str(value).strip().upper())
            if moment.year > MINYEAR and is_timestamp(value):
                return str(value)
            if moment.tzinfo is None:
                self.warnings.append(f"the time {value!r:.40} has no zone, and is taken as UTC")
                moment = moment.replace(tzinfo=UTC)
            return None if moment.year == MINYEAR else timestamp(moment)  # Go writes year 1 for no time.
        except (ValueError, OverflowError, OSError):
            self.warnings.append(f"the time {value!r:.40} is not ISO 8601, and is taken as unknown")
            return None
