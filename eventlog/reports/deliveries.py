"""Whether checkpoints are reaching their destination."""

import json
from datetime import tzinfo
from pathlib import Path
from typing import NamedTuple, Self

from eventlog.display import local_time
from eventlog.log import EventLog
from eventlog.system import private_file


class FailedDelivery(NamedTuple):
    since: str
    last_tried: str
    cause: str

    @classmethod
    def of(cls, log: EventLog) -> Self | None:
        """None unless the latest try failed."""
        path = failure_path(log)
        try:
            saved = json.loads(path.read_bytes())
            failure = cls(*(str(saved[name]) for name in cls._fields))
            failure.in_words(None)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError):
            return cls("", "", f"{path} has the cause, but can't be read")
        return failure

    def save(self, log: EventLog) -> None:
        draft = Path(f"{failure_path(log)}.new")
        private_file(draft).close()
        draft.write_text(json.dumps(self._asdict()))
        draft.replace(failure_path(log))

    def in_words(self, tz: tzinfo | None) -> str:
        since, last_tried = (local_time(time or None, tz) or "an unknown time" for time in self[:2])
        return f"No checkpoint has been delivered since {since}. The last try, at {last_tried}, failed: {self.cause}"


def failure_path(log: EventLog) -> Path:
    """Beside the log and not in it, since an event about a checkpoint would call for another checkpoint."""
    return Path(f"{log.path}-undelivered")
