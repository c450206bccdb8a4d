"""What two sequences have in common."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import compress, count
from operator import ne


def shared_length(a: Sequence[object], b: Sequence[object]) -> int:
    """How many items the two begin with alike."""
    return next(compress(count(), map(ne, a, b)), min(len(a), len(b)))


def lined_up(a: Sequence[Hashable], b: Sequence[Hashable]) -> Iterator[tuple[int | None, int | None]]:
    """Every index of both, in order, with as many as can be paired with an equal item of the other.

    This is the bit-parallel longest common subsequence. difflib takes cubic time on an agent that repeats itself.
    """
    bits: dict[Hashable, int] = defaultdict(int)
    for bit, item in enumerate(reversed(a)):
        bits[item] |= 1 << bit
    # Bit i of rows[j] says that against the last j of `b`, the last i of `a` pair as well as its last i + 1.
    rows = [(1 << len(a)) - 1]
    for item in reversed(b):
        equal = rows[-1] & bits[item]
        rows.append(((rows[-1] + equal) | (rows[-1] - equal)) & rows[0])
    in_a = in_b = 0
    while in_a < len(a) or in_b < len(b):
        if in_a < len(a) and in_b < len(b) and a[in_a] == b[in_b]:
            yield in_a, in_b
            in_a, in_b = in_a + 1, in_b + 1
        elif in_a < len(a) and rows[len(b) - in_b] >> (len(a) - in_a - 1) & 1:
            yield in_a, None
            in_a += 1
        else:
            yield None, in_b
            in_b += 1
