"""Writing a file so that it appears whole or not at all."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def whole_file(path: Path, *, replace: bool = True) -> Iterator[BinaryIO]:
    """A stream whose bytes become `path`, readable by its owner only, if the block ends well.

    The folder must exist. Without `replace`, raises FileExistsError rather than take the place of another file.
    """
    with _blamed_on(path):
        descriptor, temporary = tempfile.mkstemp(prefix=".eventlog-", suffix=".tmp", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            yield stream
        with _blamed_on(path):
            _sync(temporary)
            (os.replace if replace else _place_if_free)(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    _sync(path.parent)


def _place_if_free(temporary: str, path: Path) -> None:
    try:
        os.link(temporary, path)
    except OSError:
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
        Path(temporary).rename(path)  # Drives formatted as FAT have no links.


def _sync(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _blamed_on(path: Path) -> Iterator[None]:
    """The temporary name would mean nothing to whoever reads the error."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
