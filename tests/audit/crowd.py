"""Many writers at once, with readers following: python -m tests.audit.crowd FOLDER WRITERS APPENDS."""

import json
import multiprocessing
import sys
import time
from itertools import islice
from pathlib import Path

from eventlog import ConversationMessage, EventLog

READERS = 3


def append(path, writer, appends):
    with EventLog(path) as log:
        for number in range(appends):
            log.append(f"s{writer % 4}", ConversationMessage.user_text(f"{writer} {number}"))


def follow(path, writers, appends):
    """Every event arrives once and in order: of the log, and of its writer."""
    expected = [0] * writers
    with EventLog(path, read_only=True) as log:
        for position, event in enumerate(islice(log.follow(), writers * appends), 1):
            writer, number = map(int, event.payload.text.split())
            assert (event.position, number) == (position, expected[writer])
            expected[writer] += 1


def main(folder, writers, appends):
    path, wal_bytes, start = folder / "crowd.db", 0, time.monotonic()
    with EventLog(path) as log:
        ConversationMessage.user_text("loads the converter once, for every child").to_dict()
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=follow, args=(path, writers, appends), daemon=True) for _ in range(READERS)]
    children += [fork.Process(target=append, args=(path, writer, appends), daemon=True) for writer in range(writers)]
    for child in children:
        child.start()
    with EventLog(path, read_only=True) as log:
        while any(child.is_alive() for child in children):
            assert not any(child.exitcode for child in children)
            log.token_totals()
            wal_bytes = max(wal_bytes, Path(f"{path}-wal").stat().st_size)
            time.sleep(0.01)
        assert not any(child.exitcode for child in children)
        print(json.dumps({"events": log.position, "wal_bytes": wal_bytes, "seconds": time.monotonic() - start}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
