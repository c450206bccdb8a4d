"""Lines of text, and the differences between them."""

import re
from collections.abc import Iterator, Sequence
from io import StringIO
from typing import NamedTuple

# Comparing takes one bit for each pair of lines. Beyond this, all but the shared start and end count as changed.
_PAIRS_COMPARED_MAX = 10**9
_HUNK_HEADER = re.compile(r"@@ -(\d{1,9})(?:,\d+)? \+(\d{1,9})(?:,\d+)? @@")
_OPPOSITE = {"+": "-", "-": "+", " ": " "}


class Hunk(NamedTuple):
    """Neighbouring lines, each with its line end and with "+", "-" or " " before it."""

    lines: Sequence[str]
    old_start: int | None = None  # How many lines come before it, where that is known.
    new_start: int | None = None

    @classmethod
    def numbered(cls, lines: Sequence[str], old_number: int, new_number: int) -> "Hunk":
        """From a unified diff, which numbers an empty side by the line before it."""
        kept: list[str] = []
        for line in lines:
            if line.startswith("\\") and kept:  # "\ No newline at end of file"
                kept[-1] = kept[-1].removesuffix("\n")
            elif line[:1] in _OPPOSITE:
                kept.append(line)
        hunk = cls(kept)
        return cls(kept, max(old_number - bool(hunk.old), 0), max(new_number - bool(hunk.new), 0))

    @property
    def old(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "+"]

    @property
    def new(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "-"]

    def reversed(self) -> "Hunk":
        return Hunk([_OPPOSITE[line[0]] + line[1:] for line in self.lines], self.new_start, self.old_start)


def split(text: str) -> list[str]:
    """The lines with their ends. As for git, only a line feed ends a line."""
    return StringIO(text, newline="\n").readlines()


def essence(line: str) -> str:
    """What a formatter leaves alone: the line without its white space, and without a comma at its end."""
    return "".join(line.split()).removeprefix("\ufeff").removesuffix(",")


def hunks_in(unified_diff: str) -> list[Hunk]:
    found: list[tuple[list[str], int, int]] = []
    for line in split(unified_diff):
        if header := _HUNK_HEADER.match(line):
            found.append(([], int(header[1]), int(header[2])))
        elif found:
            found[-1][0].append(line)
    return [Hunk.numbered(*parts) for parts in found]


def compared(old: Sequence[str], new: Sequence[str]) -> Hunk:
    """All the lines of two texts, with as few as possible marked as removed or added."""
    lines: list[str] = []
    old_at = new_at = 0
    for old_start, new_start, length in _shared_runs(old, new):
        lines += (f"-{line}" for line in old[old_at:old_start])
        lines += (f"+{line}" for line in new[new_at:new_start])
        old_at, new_at = old_start + length, new_start + length
        lines += (f" {line}" for line in old[old_start:old_at])
    return Hunk(lines)


def _shared_runs(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, int, int]]:
    """Where each begins in both texts, and its length. The last one ends where they end."""
    start = _shared_start(old, new)
    end = _shared_start(old[start:][::-1], new[start:][::-1])
    middles = old[start : len(old) - end], new[start : len(new) - end]
    yield 0, 0, start
    if not set(middles[0]).isdisjoint(middles[1]) and len(middles[0]) * len(middles[1]) <= _PAIRS_COMPARED_MAX:
        from rapidfuzz.distance import LCSseq  # Most edits are settled without it, and it is slow to load.

        numbers: dict[str, int] = {}
        numbered = [[numbers.setdefault(line, len(numbers)) for line in middle] for middle in middles]
        for run in LCSseq.editops(numbered[0], numbered[1]).as_matching_blocks():
            yield start + run.a, start + run.b, run.size
    yield len(old) - end, len(new) - end, end


def _shared_start(old: Sequence[str], new: Sequence[str]) -> int:
    differing = (index for index, (left, right) in enumerate(zip(old, new, strict=False)) if left != right)
    return next(differing, min(len(old), len(new)))
