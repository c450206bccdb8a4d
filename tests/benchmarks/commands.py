"""Whole processes, on folders of Claude Code transcripts."""

import os
import select
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from tests.benchmarks.measure import in_turns, show

EVENTLOG = Path(sys.executable).with_name("eventlog")
MEMORY_POLL_S = 0.1


def run(folder, *command):
    """The seconds that a command takes, and the most megabytes that it and its children hold at once."""
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "TZ": "UTC", "LANG": "C.UTF-8"}
    peak, start = 0, time.perf_counter()
    with (folder / "stderr").open("w+") as stderr:
        process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=stderr)
        with os.fdopen(os.pidfd_open(process.pid)) as exit_signal:
            while not select.select([exit_signal], [], [], MEMORY_POLL_S)[0]:
                peak = max(peak, resident_mb(process.pid))
        seconds = time.perf_counter() - start
        if process.wait():
            sys.exit(f"{command} failed:\n{(folder / 'stderr').read_text()}")
    return seconds, peak


def resident_mb(pid):
    with suppress(OSError):
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
        return own + sum(map(resident_mb, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    return 0


def size_mb(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def emptied(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder


def eventlog(data, *arguments):
    return run(data.parent, EVENTLOG, "--db", data / "log.db", *arguments)


def daily_tokens(data, runs, corpus, sandbox):
    contenders = {"eventlog tokens --by day": lambda: eventlog(data, "tokens", "--by", "day")[0]}
    if shutil.which("ccusage"):
        daily = ("ccusage", "claude", "daily", "--offline", "--json", "--timezone", "UTC", "--mode", "calculate")
        contenders["ccusage"] = lambda: run(data.parent, *sandbox, f"CLAUDE_CONFIG_DIR={corpus}", *daily)[0]
    show(f"Tokens by day, {size_mb(corpus):,.0f} MB", "s", in_turns(runs, contenders))


def against_peers(folder, runs, corpus, sandbox):
    ours, theirs = folder / "ours", folder / "theirs"

    def sync(data):
        settings = [f"AGENTSVIEW_{each}" for each in ("NO_DAEMON=1", "TELEMETRY_ENABLED=0", "DISABLE_UPDATE_CHECK=1")]
        places = (f"AGENTSVIEW_DATA_DIR={data}", f"CLAUDE_PROJECTS_DIR={corpus / 'projects'}")
        return run(folder, *sandbox, *settings, *places, "agentsview", "sync")[0]

    for title, prepare in (("First import", emptied), ("Import with nothing new", Path)):
        contenders = {"eventlog import": lambda prepare=prepare: eventlog(prepare(ours), "import", corpus)[0]}
        if shutil.which("agentsview"):
            contenders["agentsview sync"] = lambda prepare=prepare: sync(prepare(theirs))
        show(f"{title}, {size_mb(corpus):,.0f} MB", "s", in_turns(runs, contenders))
    show("Size, with source records and search", "MB", {"the log": size_mb(ours), "the transcripts": size_mb(corpus)})
    daily_tokens(ours, runs, corpus, sandbox)


def at_scale(folder, runs, corpus, large_corpus, sandbox):
    logs = {"large": (folder / "large", large_corpus), "small": (folder / "small", corpus)}
    for command in ("import", "rebuild", "verify", "export"):
        peaks = []

        def once(data, source, command=command, peaks=peaks):
            seconds, peak = eventlog(emptied(data), command, source) if command == "import" else eventlog(data, command)
            peaks.append(peak)
            return seconds

        contenders = {f"{size_mb(log[1]):,.0f} MB": lambda log=log: once(*log) for log in logs.values()}
        medians = in_turns(runs, contenders)
        show(f"eventlog {command}, with at most {max(peaks):.0f} MB of memory", "s", medians)
    daily_tokens(folder / "large", runs, large_corpus, sandbox)
