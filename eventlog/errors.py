"""What can go wrong, each with a message that a person can act on."""


class EventLogError(Exception):
    """The base of every error that eventlog raises on purpose."""


class BadInput(EventLogError, ValueError):
    """A value, a record or a file that can't be taken as it is."""


class WrongType(EventLogError, TypeError):
    """An argument is not of the type that the library takes. It is never coerced."""


class PastLimit(BadInput):
    """Input that is too large or too deeply nested."""


class Excluded(BadInput):
    """The session belongs to a project that the log does not store."""

    def __init__(self, session_id: str | None = None, digest: str = "") -> None:
        """The session and the exclusion are given if the session itself named the project."""
        super().__init__(session_id, digest)
        self.session_id, self.digest = session_id, digest

    def __str__(self) -> str:
        return "the project is excluded from this log; `eventlog prune --project NAME --lift` ends that"


class StorageError(EventLogError):
    """The log file can't be opened, read or written."""


class WriterBusy(StorageError):
    """Another process kept writing for longer than we were told to wait."""


class VersionConflict(EventLogError):
    """Someone else wrote to the session after the caller read it."""

    def __init__(self, session_id: str, expected: int, actual: int) -> None:
        super().__init__(session_id, expected, actual)
        self.session_id, self.expected, self.actual = session_id, expected, actual

    def __str__(self) -> str:
        return f"{self.session_id} is at version {self.actual}, not {self.expected}; read it again and retry"


class EventIdConflict(EventLogError):
    """An event id was used before, for something else."""

    def __init__(self, event_id: str) -> None:
        super().__init__(event_id)
        self.event_id = event_id

    def __str__(self) -> str:
        return f"the event id {self.event_id} is already in the log, with other content"


def warn(text: str) -> None:
    """Report something that is no error. It goes to standard error, unless the program has set up logging."""
    import logging  # Slow to import, and seldom needed.

    logging.getLogger("eventlog").warning("%s", text)
