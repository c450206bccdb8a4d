"""Blames a committed file of 2,000 lines, which 200 edits wrote, in a small log and in a large one."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from tests.benchmarks.commands import EVENTLOG, emptied, eventlog, size_mb
from tests.benchmarks.measure import in_turns, show
from tests.support import claude_call, claude_prompt, claude_result, write

SESSIONS = 20
EDITS_IN_EACH = 10
END = "# The end."


def function(number):
    """Ten lines, of which half are the same in every function."""
    return (
        f"def price_in_region_{number}(items, rates):\n"
        f'    """The total for region {number}, with its tax."""\n'
        "    if not items:\n"
        '        raise ValueError("there is nothing to price")\n'
        f"    rate = rates.for_region({number})\n"
        "    total = sum(item.price for item in items)\n"
        f"    log.debug('priced for region %d', {number})\n"
        f"    return round(total * rate, {number % 3})\n\n\n"
    )


def work_on_a_file(folder):
    """Writes the transcripts and the repository, and returns the file."""
    path, text = folder / "shop" / "main.py", ""
    for session in (f"pricing-{number:02}" for number in range(SESSIONS)):
        lines = []
        for turn in range(EDITS_IN_EACH):
            name, added = f"{session}-{turn}", function(text.count("def "))
            fields = {"session": session, "cwd": str(path.parent), "second": text.count("def ")}
            edit = {"file_path": str(path), "old_string": END, "new_string": added + END}
            details = {"originalFile": text + END, "structuredPatch": []}
            lines += [
                claude_prompt(f"{name}a", "Add a region", **fields),
                claude_call(f"{name}b", name, "Edit", edit, **fields),
                claude_result(f"{name}c", name, "Updated", toolUseResult=details, **fields),
            ]
            text += added
        write(folder / "transcripts" / f"{session}.jsonl", *lines)
    write(path, (text + END).encode())
    for words in (["init"], ["add", "."], ["-c", "user.name=Test", "-c", "user.email=t@example.com", "commit", "-m."]):
        subprocess.run(["git", "-C", path.parent, *words], check=True, capture_output=True)
    return path


def compare(folder, logs, runs):
    """Each of `logs` is a folder with a log.db."""
    path = work_on_a_file(folder)
    for data in logs:
        eventlog(data, "import", folder / "transcripts")
        blamed = subprocess.check_output([EVENTLOG, "--db", data / "log.db", "blame", path, "--json"])
        assert sum(row["session_id"] is not None for row in json.loads(blamed)) >= 1998
    contenders = {f"{size_mb(data):,.0f} MB": lambda data=data: eventlog(data, "blame", path)[0] for data in logs}
    show("eventlog blame, of 2,000 lines", "s", in_turns(runs, contenders))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.benchmarks.blame", description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="a folder with about 200 MB of transcripts")
    parser.add_argument("--large-corpus", type=Path, required=True, help="the same, ten times the size")
    parser.add_argument("--runs", type=int, default=9)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folders = [emptied(Path(scratch, name)) for name in ("large", "small")]
        for data, corpus in zip(folders, (options.large_corpus, options.corpus), strict=True):
            eventlog(data, "import", corpus.resolve())
        compare(Path(scratch), folders, options.runs)
