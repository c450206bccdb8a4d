"""Standard output and error, when nobody is left to read them."""

import errno
import io
import os
import sys
from typing import Any

from eventlog.system import IS_WINDOWS


class _Unheard(io.FileIO):
    """Drops what it can no longer deliver."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if not is_unread(error):
                raise
        return len(data)


def is_unread(error: OSError) -> bool:
    """Whether the reader had enough, as `head` does. Windows then calls the write invalid."""
    return isinstance(error, BrokenPipeError) or (IS_WINDOWS and error.errno == errno.EINVAL and not error.filename)


def prepare_streams(*, stop_when_unread: bool) -> None:
    """Let a command finish its work and give its exit code even if its reader has gone, as `head` does.

    With `stop_when_unread`, which suits a command that only prints, writing to such an output raises instead.
    """
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if IS_WINDOWS and isinstance(stream, io.TextIOWrapper):  # A pipe would get the ANSI code page.
            stream.reconfigure(encoding="utf-8", errors=stream.errors, newline="\n")
        if stream is None:  # The shell closed it.
            setattr(sys, name, io.TextIOWrapper(_Unheard(os.devnull, "w"), "utf-8"))
        elif (
            stream is getattr(sys, f"__{name}__")
            and not stream.isatty()
            and not (stop_when_unread and name == "stdout")
        ):
            raw = io.BufferedWriter(_Unheard(stream.fileno(), "w", closefd=False))
            setattr(
                sys,
                name,
                io.TextIOWrapper(raw, stream.encoding, stream.errors, "\n", line_buffering=stream.line_buffering),
            )


def drop_unread_output() -> None:
    """After a BrokenPipeError, keep Python from meeting it again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
