"""`verify` with every core, against itself on one core."""

import os

from tests.benchmarks.commands import EVENTLOG, emptied, eventlog, run, size_mb
from tests.benchmarks.measure import in_turns, show


def against_one_core(folder, runs, corpus):
    data, cores = emptied(folder / "data"), os.sched_getaffinity(0)
    eventlog(data, "import", corpus)
    on_one_core = ("taskset", "--cpu-list", str(min(cores)), EVENTLOG, "--db", data / "log.db", "verify")
    contenders = {
        f"On {len(cores)} cores": lambda: eventlog(data, "verify")[0],
        "On one core": lambda: run(folder, *on_one_core)[0],
    }
    show(f"eventlog verify, {size_mb(data):,.0f} MB", "s", in_turns(runs, contenders))
