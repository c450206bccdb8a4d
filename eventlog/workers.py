"""Calling functions in other processes, which end when this one does, however it ends.

`multiprocessing` won't do for a library. A forked worker would share the program's connections, and a spawned one
runs the program's main module again, which goes wrong unless that module has a `__main__` guard.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, Self, TypeVar

from eventlog.errors import EventLogError

T = TypeVar("T")

_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


def usable_cores() -> int:
    """How many processes can work at once. A program that embeds Python has no interpreter to start, and so has one."""
    if not Path(sys.executable or "").name.lower().startswith("python"):
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """Some processes, for the length of a `with` block. With none, `submit` does the work itself."""

    def __init__(self, count: int) -> None:
        self._workers = [_Worker() for _ in range(count)]
        self._idle: SimpleQueue[_Worker] = SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._callers = ThreadPoolExecutor(max(count, 1), "eventlog worker")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.process.kill()
        self._callers.shutdown(cancel_futures=True)
        for worker in self._workers:
            with suppress(OSError), worker.process:  # This closes its pipes, and waits for it.
                pass

    def submit(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        """The function, its arguments and its result are pickled, so none of them may come from `__main__`."""
        if self._workers:
            return self._callers.submit(self._call, function, arguments)
        done: Future[T] = Future()
        done.set_result(function(*arguments))
        return done

    def _call(self, function: Callable[..., Any], arguments: tuple[object, ...]) -> Any:
        worker = self._idle.get()
        try:
            return worker.call(function, arguments)
        finally:
            self._idle.put(worker)


class _Worker:
    def __init__(self) -> None:
        # It has no terminal, so Ctrl-C reaches only its parent, which then ends it.
        self.process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )

    def call(self, function: Callable[..., Any], arguments: tuple[object, ...]) -> Any:
        assert self.process.stdin and self.process.stdout
        try:
            _send((function, arguments), self.process.stdin)
            result, error = pickle.load(self.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise EventLogError("a worker process ended early, perhaps for lack of memory; try again") from None
        if error:
            raise error
        return result


def serve() -> None:
    """The whole life of a worker."""
    # The pipes leave the standard streams. A stray print would garble one, and Windows can't load a library while
    # a thread waits on the other.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for stream in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    calls: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests, calls), daemon=True).start()
    with suppress(OSError):  # The pipe is broken.
        while True:
            function, arguments = calls.get()
            try:
                _send((function(*arguments), None), answers)
            except Exception as error:
                _send((None, error), answers)
    os._exit(0)  # The parent has gone, and its terminal is no place for a traceback.


def _listen(requests: IO[bytes], calls: SimpleQueue[Any]) -> None:
    try:
        while True:
            calls.put(pickle.load(requests))
    finally:
        os._exit(0)  # The parent has gone, so nobody wants the work that is under way.


def _send(value: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(value))
    pipe.flush()
