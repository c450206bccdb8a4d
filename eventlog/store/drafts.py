"""Somewhere to build a file. A copy of the log's content must not outlive the command that was making it."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from eventlog.system import IS_WINDOWS, lock, make_private, private_file

_PREFIX = "eventlog-unfinished-"
_IN_USE = ".in-use"
# Each waits for a line, or for the other end of its pipe to die.
_REMOVE_WHEN_TOLD = (
    [sys.executable, "-I", "-S", "-c", "import shutil, sys; sys.stdin.readline(); shutil.rmtree(sys.argv[1], True)"]
    if IS_WINDOWS
    else ["/bin/sh", "-c", f'PATH={os.defpath}; read -r line; rm -rf -- "$0"']
)


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """A private folder that is removed when the block ends, even if this process is killed.

    One that survives a power cut is in plain sight, and the next draft in the same place removes it.
    """
    for abandoned in parent.glob(f"{_PREFIX}{'?' * 8}"):
        with suppress(OSError):
            if _is_abandoned(abandoned):
                shutil.rmtree(abandoned)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent)).absolute()
    make_private(folder)
    with subprocess.Popen([*_REMOVE_WHEN_TOLD, folder], stdin=subprocess.PIPE, start_new_session=True) as remover:
        try:
            with private_file(folder / _IN_USE) as mark:
                lock(mark, wait=True)
                yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            remover.communicate(b"\n")


def _is_abandoned(folder: Path) -> bool:
    """One that has no draft in it may be new, and not locked yet."""
    if folder.is_symlink() or all(path.name == _IN_USE for path in folder.iterdir()):
        return False
    with private_file(folder / _IN_USE) as mark:
        return lock(mark)
