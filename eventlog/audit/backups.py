"""A consistent, verified copy of a log that may be in use."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from eventlog.audit.erasure import erase_old_bytes, other_tables, reset_projections
from eventlog.audit.merkle import BadProof
from eventlog.audit.pruning import Pruning
from eventlog.audit.verification import Verification, verify
from eventlog.built_in import BUILT_IN
from eventlog.errors import BadInput, StorageError
from eventlog.log import EventLog
from eventlog.model.arguments import public
from eventlog.store.connection import SALVAGE_ADVICE, connect_read_only, connect_writable, explained
from eventlog.store.drafts import draft_folder
from eventlog.system import sync
from projections import Projection
from projections.erased import FOR_A_COPY
from projections.projection import quote


@public
def backup(log: EventLog, path: str | os.PathLike[str], *, content: bool = True, projects: bool = True) -> Verification:
    """Copy the log to a new file, which appears only once it is verified. Raises BadProof if it is damaged.

    Without `content`, every session of the copy is pruned. Without `projects` too, it loses the projects' names.
    """
    if content and not projects:
        raise BadInput("a copy with content has the projects' names in that content")
    with new_log_file(path) as draft:
        if content:
            _copy(log.path, draft)
        else:
            with draft_folder(Path(tempfile.gettempdir())) as folder:  # The destination's folder may be synced.
                _copy(log.path, folder / "copy.db")
                _remove_content(folder / "copy.db", keep_project=projects)
                shutil.copy(folder / "copy.db", draft)
        return verified(draft, [projection for projection in log.projections if projection not in BUILT_IN])


def _copy(path: Path, draft: Path) -> None:
    with closing(connect_read_only(path)) as original, closing(connect_writable(draft)) as copy:
        original.backup(copy)  # In one step, so it is of one moment however busy the writers are.


def _remove_content(draft: Path, *, keep_project: bool) -> None:
    with EventLog(draft, synchronous="NORMAL") as copy:
        with copy.transaction() as db:
            sql = "SELECT DISTINCT session_id FROM events WHERE substr(session_id, 1, 1) != '$'"
            pruning = Pruning(copy, db, {name for (name,) in db.execute(sql)}, keep_project=keep_project)
            pruning.carry_out(FOR_A_COPY, is_copy=True)
            db.execute("DELETE FROM seen_files")
            reset_projections(db, copy.projections)  # Whatever someone may have put in them by hand goes too.
            for table in other_tables(db):
                db.execute(f"DROP TABLE IF EXISTS {quote(table)}")
        if pruning.problems.count:
            raise BadProof(f"no backup was made, because the log is damaged ({pruning.problems.listed[0]})")
        copy.catch_up()
        if obstacle := erase_old_bytes(copy, ()):
            raise StorageError(f"no backup was made: {obstacle}")


@contextmanager
def new_log_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Where to build a log. It is moved to `path` if the block ends well."""
    if os.fspath(path).endswith(("/", os.sep)) or Path(path).expanduser().is_dir():
        raise BadInput(f"{path} is a folder; name a new file in it")
    target = Path(path).expanduser().absolute()
    # SQLite would take a stray WAL of the same name for the copy's own.
    for taken in (target, Path(f"{target}-wal")):
        if os.path.lexists(taken):
            raise BadInput(f"{taken} exists already; name a new file")
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with draft_folder(target.parent) as folder:
            yield folder / "copy.db"
            (folder / "copy.db").rename(target)
        sync(target.parent)
    except (sqlite3.Error, OSError) as error:
        cause = getattr(error, "strerror", None) or explained(error)
        raise StorageError(f"no backup was made at {target}: {cause}") from error


def verified(draft: Path, projections: Sequence[Projection]) -> Verification:
    """Make a finished copy durable, and verify it. Raises BadProof if it is damaged."""
    with closing(connect_writable(draft)) as db:
        db.execute("PRAGMA fullfsync = ON")
        db.execute("PRAGMA journal_mode = DELETE")  # One file, which reads anywhere. A writer turns WAL back on.
    with EventLog(draft, read_only=True, projections=projections) as copy:
        verification = verify(copy)
    if not verification.ok:
        problem = str(verification.problems[0])
        advice = "" if "`eventlog" in problem else f"; {SALVAGE_ADVICE}"
        raise BadProof(f"no backup was made, because the log is damaged ({problem}){advice}")
    return verification
