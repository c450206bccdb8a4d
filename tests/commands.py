"""Running the `eventlog` command: in this process, which is quick, or in a process of its own."""

import gc
import io
import logging
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from eventlog.cli import main
from eventlog.system import IS_WINDOWS
from tests import warm


def in_this_process(arguments, stdin=b""):
    """Like `subprocess.run` with pipes for all three streams. An exception that the command lets through is raised."""
    stdout, stderr = _Pipe(), _Pipe()
    streams = {
        "stdin": io.TextIOWrapper(io.BufferedReader(_Pipe(stdin)), "utf-8"),
        "stdout": io.TextIOWrapper(io.BufferedWriter(stdout), "utf-8"),
        "stderr": io.TextIOWrapper(io.BufferedWriter(stderr), "utf-8", "backslashreplace"),
    }
    with _as_a_new_process(), patch.multiple(sys, **streams):
        try:
            main(list(arguments), prog_name="eventlog")
        except SystemExit as stop:
            code = stop.code or 0
    for stream in streams.values():
        stream.close()
    return subprocess.CompletedProcess(arguments, code, bytes(stdout.written), bytes(stderr.written))


def in_own_process(arguments, stdin=b""):
    return subprocess.run([sys.executable, "-m", "eventlog", *arguments], input=stdin, capture_output=True, timeout=300)


def in_warm_process(arguments, stdin=b""):
    if IS_WINDOWS:
        return in_own_process(arguments, stdin)
    return subprocess.run([warm.program(), *arguments], input=stdin, capture_output=True, timeout=300)


def run_command(db, *arguments, stdin=b"", code=0, runner=None):
    """Run a command on a log, check its exit code unless `code` is None, and return it with its output as text."""
    words = [str(word) for word in ("--db", db, *arguments)]
    # `run` shares its streams with a program, and /dev/stdout is a stream of the whole process.
    needs_a_process = arguments[:1] == ("run",) or "/dev/stdout" in words
    runner = runner or (in_warm_process if needs_a_process else in_this_process)
    done = runner(words, stdin.encode() if isinstance(stdin, str) else stdin)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    assert code in (None, done.returncode), f"{words[2:]} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done


class _Pipe(io.RawIOBase):
    """Bytes that can be read or written, but not sought in."""

    def __init__(self, content=b""):
        self.readinto, self.written = io.BytesIO(content).readinto, bytearray()

    def readable(self):
        return True

    def writable(self):
        return True

    def write(self, data):
        self.written += data
        return len(data)


@contextmanager
def _as_a_new_process():
    """Give a command what a new process would find, and undo whatever it sets for the whole process."""
    logger = logging.getLogger("eventlog")
    with ExitStack() as undo:
        undo.callback(gc.set_threshold, *gc.get_threshold())
        undo.callback(_read_the_zone)
        undo.callback(_clear_caches)
        # With no handler in reach, not even pytest's, a warning goes to standard error.
        undo.enter_context(patch.multiple(logger, handlers=[], propagate=False))
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, *(() if IS_WINDOWS else (signal.SIGHUP, signal.SIGPIPE))):
                undo.callback(signal.signal, number, signal.getsignal(number))
        _read_the_zone()
        _clear_caches()
        yield


_read_the_zone = getattr(time, "tzset", lambda: None)
_caches_by_module = {}


def _clear_caches():
    for name in [name for name in sys.modules if name.startswith(("eventlog.", "projections."))]:
        if name not in _caches_by_module:
            _caches_by_module[name] = [value for value in vars(sys.modules[name]).values() if _is_cache(value)]
        for cache in _caches_by_module[name]:
            cache.cache_clear()


def _is_cache(value):
    return hasattr(type(value), "cache_clear")
