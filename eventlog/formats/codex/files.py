"""The files that belong with a Codex rollout.

`X.jsonl.zst` is the same source as `X.jsonl`, and where a folder has both, the plain one is read.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from eventlog.errors import BadInput
from eventlog.formats.base import Draft, Format
from eventlog.formats.tiling import next_tile, read_record
from eventlog.model.fields import Record, required, text_at
from eventlog.model.payloads import Title

FOLDER_NAMES = ("sessions", "archived_sessions")
PATTERNS = ("rollout-*.jsonl", "rollout-*.jsonl.zst", "*/*/*/rollout-*.jsonl", "*/*/*/rollout-*.jsonl.zst")
INDEX_NAME = "session_index.jsonl"

_IDS = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def related_rollouts(rollout: Path, home: Path) -> list[Path]:
    """The other files of its thread, each of which a revert began, and the files that they go on from."""
    by_id = defaultdict(list)
    for file in sorted(file for name in FOLDER_NAMES for pattern in PATTERNS for file in (home / name).glob(pattern)):
        for each in _IDS.findall(file.name):
            by_id[each].append(file)
    found = [rollout]
    for file in found:  # The list grows as we go.
        for each in (*_IDS.findall(file.name), _continued_id(file)):
            found += [other for other in by_id[each] if other not in found]
    return found[1:]


def _continued_id(rollout: Path) -> str | None:
    with suppress(OSError, BadInput), rollout.open("rb") as stream:
        return text_at(read_record(next_tile(stream, "lines"), "lines"), "payload", "history_base", "thread_id")
    return None


class CodexNames(Format):
    """session_index.jsonl: a line for each time that a thread was named."""

    name = "codex-names"

    @classmethod
    def claims(cls, path: Path) -> bool:
        return path.name == INDEX_NAME

    def parse(self, record: Record) -> Iterator[Draft]:
        if name := text_at(record, "thread_name"):
            yield Draft(Title(name), session_id=required(record, "id", str))  # With no time: naming is not work.
