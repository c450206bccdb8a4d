"""An `eventlog` program that starts at once, for tests that need many real processes.

Loading the package is most of what a command costs. So a server loads it once, and forks for each command. The program
only hands its arguments, environment, folder and standard streams to that server, and exits with the command's code.
Signals don't reach the command, so tests of those start the real program.
"""

import atexit
import gc
import json
import os
import pkgutil
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

from tests.support import ROOT

LIBRARIES = ("cattrs.gen", "genai_prices.data", "wcwidth", "sqlite_utils", "uvicorn.protocols.http.auto")
NOT_LOADED = ("__main__", "_sdk", "openai_agents", "pytest", "mcp.server", "parquet")  # Slow, and seldom used.
PROGRAM = """#!/bin/sh
exec '{python}' -SI -c '
import json, os, socket, sys
server = socket.socket(socket.AF_UNIX)
server.connect(sys.argv[1])
socket.send_fds(server, [b"!"], [0, 1, 2])
server.sendall(json.dumps([sys.argv[2:], dict(os.environ), os.getcwd()]).encode() + b"\\n")
sys.exit(int(server.recv(8)))
' '{address}' "$@"
"""


@cache
def program():
    """Start the server, which lasts as long as this process, and return the program's path."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    (path := folder / "eventlog").write_text(PROGRAM.format(python=sys.executable, address=folder / "socket"))
    path.chmod(0o700)
    with socket.create_server(str(folder / "socket"), family=socket.AF_UNIX) as listener:
        command = [sys.executable, "-m", __name__, str(listener.fileno())]
        server = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], cwd=ROOT)
    atexit.register(server.communicate)
    return path


def serve(listener):
    modules = [module.name for module in pkgutil.walk_packages([str(ROOT / "eventlog")], "eventlog.")]
    for name in (*LIBRARIES, *modules):
        if not any(part in name for part in NOT_LOADED):
            import_module(name)
    gc.freeze()
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as caller:
            if not os.fork():
                try:
                    listener.close()
                    caller.sendall(b"%d" % run_for(caller))
                finally:
                    os._exit(0)
        with suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)


def run_for(caller):
    from eventlog.cli import main

    for number, descriptor in enumerate(socket.recv_fds(caller, 1, 3)[1]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    arguments, environment, folder = json.loads(caller.makefile().readline())
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    time.tzset()
    try:
        main(arguments, prog_name="eventlog")
    except SystemExit as stop:
        return stop.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
