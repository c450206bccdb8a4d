"""Kill an operation at each of its writes and syncs in turn, and check the log after each.

LD_PRELOAD=stop_at.so python -m tests.audit.stops FOLDER OPERATION all|edges

With `edges`, only the last of several writes in a row is tried.
"""

import ctypes
import json
import os
import shutil
import signal
import sys
import traceback
from pathlib import Path

from eventlog import EventLog, checkpoint
from tests.audit.kills import OPERATIONS, check_after_kill
from tests.audit.support import fill

SHIM = ctypes.CDLL(None)


def run_until(path, operation, stop_at):
    """Run it in a child that is killed just before that call. If it finishes, returns the kinds of its calls."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            log, calls = EventLog(path), ctypes.c_long.in_dll(SHIM, "calls")
            calls.value, ctypes.c_long.in_dll(SHIM, "stop_at").value = 0, stop_at
            operation(log, "stopped-0")
            os.write(writer, (ctypes.c_char * calls.value).in_dll(SHIM, "kinds").raw)
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        kinds = pipe.read()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL), f"the writer ended by itself, with {code}"
    return kinds


def main(folder, name, which):
    original, path = folder / "original" / "agent.db", folder / "stopped" / "agent.db"
    with EventLog(original) as log:
        fill(log, original.parent)
        before = checkpoint(log)

    def stopped_at(call):
        shutil.rmtree(path.parent, ignore_errors=True)
        shutil.copytree(original.parent, path.parent)
        return run_until(path, OPERATIONS[name][0], call)

    kinds, stops = stopped_at(0), 0
    for call, kind in enumerate(kinds, 1):
        # The last write before a sync is the one that commits.
        if which == "all" or (kind, kinds[call : call + 1]) != ("w", "w"):
            done = int(bool(stopped_at(call)))  # Random salts can make one run a little shorter than another.
            check_after_kill(path, before, name, "stopped", done, f"before call {call} of {len(kinds)} ({kind})")
            stops += 1 - done
    print(json.dumps({"calls": len(kinds), "syncs": kinds.count("s"), "stops": stops}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3])
