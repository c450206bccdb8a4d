"""Playing a recording that is a file: a run's own form, or an export of its session."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eventlog.errors import BadInput
from eventlog.ingest.importer import import_transcripts
from eventlog.log import EventLog
from eventlog.recording.run_file import is_run_file, read_run


def load(log: EventLog, path: Path) -> str:
    """Put the file into an empty log, and return the id of its run."""
    if path.suffix in (".yaml", ".yml") or is_run_file(path):
        read_run(log, path.stem, path)
        return path.stem
    summary = import_transcripts(log, path)
    sessions = [session for session in log.sessions() if session.parent_session_id is None]
    if summary.failed or not sessions:
        raise BadInput(str(summary.notices[0]) if summary.notices else f"{path} holds no session")
    return sessions[-1].session_id  # The export of a fork begins with the session that it shares.


@contextmanager
def loaded(path: Path) -> Iterator[tuple[EventLog, str]]:
    """The file in a log that lasts as long as the block, and the id of its run."""
    with tempfile.TemporaryDirectory() as folder, EventLog(Path(folder, "run.db"), synchronous="NORMAL") as log:
        yield log, load(log, path)
