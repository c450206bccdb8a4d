"""Writing the difference between two texts as a patch that `git apply` takes, even if only some lines are known."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from eventlog.changes.lines import Hunk, compared

_CONTEXT_LINES = 3
_LINES_MAX = 1_000_000
_UNSEEN = "\0"  # It begins the stand-in for a line that no edit showed.


def composed(edits: Iterable[Sequence[Hunk]]) -> tuple[list[str], list[str]] | None:
    """A file's lines before and after some numbered diffs, with a stand-in for each line that none of them shows.

    None if they don't fit together.
    """
    first: list[str] = []
    last: list[str] = []
    for hunks in edits:
        for hunk in reversed(hunks):
            if (start := hunk.old_start) is None or start > _LINES_MAX:
                return None
            end = start + len(hunk.old)
            unseen = [f"{_UNSEEN}{len(first) + count}" for count in range(end - len(last))]
            first += unseen
            last += unseen
            for present, line in zip(last[start:end], hunk.old, strict=True):
                if present.startswith(_UNSEEN):
                    first[int(present[1:])] = line
                elif present != line:
                    return None
            last[start:end] = hunk.new
    return first, last


def patch(name: str, old: Sequence[str] | None, new: Sequence[str] | None) -> str:
    """One file's part of a patch, from its lines. None stands for no file."""
    old_name, new_name = _quoted(f"a/{name}"), _quoted(f"b/{name}")
    hunks = "".join(_hunks(compared(old or [], new or []).lines))
    if not hunks and (old is None) == (new is None):
        return ""
    mode = "new file mode 100644\n" if old is None else "deleted file mode 100644\n" if new is None else ""
    names = f"--- {'/dev/null' if old is None else old_name}\n+++ {'/dev/null' if new is None else new_name}\n"
    # Without git's own header, paths are taken from the working folder. Only an empty file needs the header.
    return names + hunks if hunks else f"diff --git {old_name} {new_name}\n{mode}{names}"


def _quoted(name: str) -> str:
    if not re.search(r'[\0-\x20"\\]', name):
        return name
    return re.sub(r"(\\\\)|\\u(....)", lambda c: c[1] or f"\\{int(c[2], 16):03o}", json.dumps(name, ensure_ascii=False))


def _hunks(lines: Sequence[str]) -> Iterator[str]:
    changed = [index for index, line in enumerate(lines) if line[0] != " "]
    shown = set(changed)
    for index in changed:
        for direction in (-1, 1):
            for near in range(index + direction, index + direction * (_CONTEXT_LINES + 1), direction):
                if not 0 <= near < len(lines) or lines[near][1:].startswith(_UNSEEN):
                    break
                shown.add(near)
    old_count = new_count = 0
    for is_shown, group in groupby(enumerate(lines), lambda numbered: numbered[0] in shown):
        hunk = Hunk([line for _, line in group])
        old, new = len(hunk.old), len(hunk.new)
        if is_shown:
            yield f"@@ -{old_count + bool(old)},{old} +{new_count + bool(new)},{new} @@\n"
            yield from (
                line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in hunk.lines
            )
        old_count, new_count = old_count + old, new_count + new
