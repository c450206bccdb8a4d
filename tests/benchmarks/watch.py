"""How soon `eventlog watch` has a new line, and what it costs when idle. Linux only.

Run it as `python -m tests.benchmarks.watch`.
"""

import os
import statistics
import tempfile
import time
from pathlib import Path

from eventlog import EventLog
from tests.keeping.support import SESSION, add, prompt, running, wait_until
from tests.support import claude_answer, jsonl, write

LINES_BEFORE = 20_000
LINES_TIMED = 40
IDLE_S = 20


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def delay(log, path, number):
    time.sleep(number % 4 * 0.2)  # Some lines come in a burst, and some while projections catch up.
    position, start = log.position, time.perf_counter()
    add(path, jsonl(prompt(f"new {number}")))
    wait_until(lambda: log.position > position)
    return time.perf_counter() - start


def main(scratch):
    lines = (claude_answer(f"a{number}", f"word{number} " * 100, session=SESSION) for number in range(LINES_BEFORE))
    path, db_path = write(scratch / f"in/{SESSION}.jsonl", *lines), scratch / "log/agent.db"
    with EventLog(db_path) as log, running(db_path, "watch", path.parent) as watcher:
        wait_until(lambda: watcher.out() and not log.lag())
        delays = [delay(log, path, number) for number in range(LINES_TIMED)]
        wait_until(lambda: not log.lag())
        before = cpu_seconds(watcher.pid)
        time.sleep(IDLE_S)
        idle = (cpu_seconds(watcher.pid) - before) / IDLE_S
    print(f"A new line in a file of {path.stat().st_size / 1e6:.0f} MB:", end=" ")
    print(f"median {statistics.median(delays):.2f} s, slowest {max(delays):.2f} s. Idle: {idle:.1%} of a core.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
