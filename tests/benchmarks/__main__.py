"""Runs eventlog and its peers in turn on the same work, and prints medians and ratios.

docs/performance.md says how to install the peers. One that is missing is left out.

An append's commit writes and syncs the pages of the event, of the two indexes that make versions and retries safe, and
of the projections that keep plain SQL up to date. In a first import, a worker parses while one process writes. The
faster JSON libraries refuse text that is cut in the middle of an emoji, which real transcripts hold, so eventlog uses
Python's own.
"""

import argparse
import os
import platform
import shlex
import sqlite3
import tempfile
from pathlib import Path

from tests.benchmarks import commands, flat, library, shapes, verify

PARTS = ("append", "growth", "read", "shapes", "line", "import", "verify", "scale", "flat", "merge")

parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
parser.add_argument("--runs", type=int, default=5, help="runs of each contender (default: 5)")
parser.add_argument("--corpus", type=Path, help="a folder whose projects/ holds about 200 MB of Claude Code files")
parser.add_argument("--large-corpus", type=Path, help="the same, ten times the size")
parser.add_argument("--sandbox", default="env", help="a command like `env` that runs a peer with no network")
options = parser.parse_args()

print(f"{os.cpu_count()} cores, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}")
with tempfile.TemporaryDirectory() as scratch:
    for part in options.only:
        folder = Path(scratch, part)
        folder.mkdir()
        if run := (library.PARTS | shapes.PARTS).get(part):
            run(folder, options.runs)
        elif part == "import" and options.corpus:
            commands.against_peers(folder, options.runs, options.corpus.resolve(), shlex.split(options.sandbox))
        elif part == "verify" and options.corpus:
            verify.against_one_core(folder, options.runs, options.corpus.resolve())
        elif part == "scale" and options.corpus and options.large_corpus:
            corpora = options.corpus.resolve(), options.large_corpus.resolve()
            commands.at_scale(folder, options.runs, *corpora, shlex.split(options.sandbox))
        elif part == "flat" and options.corpus and options.large_corpus:
            flat.same_work_in_both(folder, options.runs, options.corpus.resolve(), options.large_corpus.resolve())
        elif part == "merge" and options.corpus and options.large_corpus:
            flat.merging_one_message(folder, options.runs, options.corpus.resolve(), options.large_corpus.resolve())
        else:
            print(f"\n{part}: left out, for want of a corpus")
