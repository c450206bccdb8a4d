"""Writing a file so that it appears whole or not at all."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import BinaryIO

from eventlog.store.drafts import draft_folder
from eventlog.system import private_file, sync, sync_file


@contextmanager
def whole_file(path: Path, *, replace: bool = True) -> Iterator[BinaryIO]:
    """A stream whose bytes become `path`, readable by its owner only, if the block ends well.

    The folder must exist. Without `replace`, raises FileExistsError rather than overwrite another file.
    """
    with ExitStack() as stack:
        with _blamed_on(path):
            file, draft = None if replace else _nameless_file(path.parent), None
            if file is None:
                draft = stack.enter_context(draft_folder(path.parent)) / "draft"
                private_file(draft).close()
                file = FileIO(draft, "w")
            stack.enter_context(file)
        with os.fdopen(file.fileno(), "wb", closefd=False) as stream:
            yield stream
        with _blamed_on(path):
            sync_file(descriptor := file.fileno())
            if draft is None:
                # Only when given a folder's descriptor does Python ask Linux to follow the link in /proc.
                os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
            else:
                file.close()  # Windows can't move a file that is open.
                (Path.replace if replace else _move_if_free)(draft, path)
    sync(path.parent)


def _nameless_file(folder: Path) -> FileIO | None:
    """A file that vanishes unless it is given a name, where Linux can make one. It costs less than a draft folder."""
    if sys.platform == "linux" and Path("/proc/self/fd").exists():
        with suppress(OSError):
            return FileIO(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o600), "w")
    return None


def _move_if_free(draft: Path, path: Path) -> None:
    try:
        os.link(draft, path)
    except OSError:
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
        draft.rename(path)  # Drives formatted as FAT have no links.


@contextmanager
def _blamed_on(path: Path) -> Iterator[None]:
    """The temporary name would mean nothing to whoever reads the error."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
