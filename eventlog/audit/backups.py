"""A consistent, verified copy of a log that may be in use."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from eventlog.audit.merkle import BadProof
from eventlog.audit.verification import Verification, verify
from eventlog.errors import BadInput, StorageError
from eventlog.log import EventLog
from eventlog.store.connection import connect_read_only, connect_writable
from projections.registry import BUILT_IN


def backup(log: EventLog, path: str | os.PathLike[str]) -> Verification:
    """Copy the log to a new file, which appears only once it is verified. Raises BadProof if it is damaged."""
    if os.fspath(path).endswith(("/", os.sep)) or Path(path).expanduser().is_dir():
        raise BadInput(f"{path} is a folder; name a new file in it")
    target = Path(path).expanduser().absolute()
    # SQLite would take a stray WAL of the same name for the copy's own.
    for taken in (target, Path(f"{target}-wal")):
        if os.path.lexists(taken):
            raise BadInput(f"{taken} exists already; name a new file")
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".eventlog-", dir=target.parent) as folder:
            draft = Path(folder, "copy.db")
            _copy(log.path, draft)
            with EventLog(draft, read_only=True, projections=log.projections[len(BUILT_IN) :]) as copy:
                verification = verify(copy)
            if not verification.ok:
                raise BadProof(f"no backup was made, because the log is damaged ({verification.problems[0]})")
            draft.rename(target)
        _sync_folder(target.parent)
    except (sqlite3.Error, OSError) as error:
        raise StorageError(f"no backup was made at {target}: {getattr(error, 'strerror', error)}") from error
    return verification


def _copy(source: Path, target: Path) -> None:
    with closing(connect_read_only(source)) as original, closing(connect_writable(target)) as copy:
        copy.execute("PRAGMA fullfsync = ON")
        original.backup(copy)  # In one step, so it is of one moment however busy the writers are.
        copy.execute("PRAGMA journal_mode = DELETE")  # One file, which reads anywhere. A writer turns WAL back on.


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
