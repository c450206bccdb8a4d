"""Somewhere to build a file. A copy of the log's content must not outlive the command that was making it."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "eventlog-unfinished-"
_REMOVE_WHEN_TOLD = 'read -r line; rm -rf -- "$0"'  # `read` also returns when the other end of its pipe dies.


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """A private folder that is removed when the block ends, even if this process is killed.

    One that survives a power cut is in plain sight, and the next draft in the same place removes it.
    """
    for abandoned in parent.glob(f"{_PREFIX}{'?' * 8}"):
        with suppress(OSError), _locked(abandoned):
            if any(abandoned.iterdir()):  # An empty one may be new, and not locked yet.
                shutil.rmtree(abandoned)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent)).absolute()
    command = ["/bin/sh", "-c", _REMOVE_WHEN_TOLD, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env={"PATH": os.defpath}, start_new_session=True) as remover:
        try:
            with _locked(folder, fcntl.LOCK_SH):
                yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            remover.communicate(b"\n")


def sync(path: Path) -> None:
    """Put a file, or a folder's list of files, on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _locked(folder: Path, how: int = fcntl.LOCK_EX | fcntl.LOCK_NB) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)
