"""Finding where in a text the lines of an edit now stand. White space and blank lines play no part."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

from eventlog.changes.lines import Hunk, essence

# A line that is in the text more often than this, such as `}`, is matched only together with its neighbours.
_REPEATS_MAX = 20
_PIECE_LENGTH_MIN = 8
_UNSTYLED = str.maketrans("'", '"', ",;")

# For each line of the text that an edit wrote, by its index: how many characters around it agree with the edit.
Claims = dict[int, int]


class Matcher:
    def __init__(self, lines: Sequence[str]) -> None:
        self.essences = [essence(line) for line in lines]
        self._indexes = [index for index, line in enumerate(self.essences) if line]
        self._lines = [self.essences[index] for index in self._indexes]
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, line in enumerate(self._lines):
            self._places[line].append(place)
        self._offsets = [0, *accumulate(map(len, self._lines))]
        self._flow = _Flow(self._lines)

    def claims(self, hunk: Hunk, *, is_fragment: bool = False) -> Claims:
        """Each added line claims the place where the most text around it agrees, or all such places if they tie.

        With `is_fragment`, the hunk may begin and end in the middle of a line.
        """
        lines = [(essence(line[1:]), line[0] == "+") for line in hunk.lines if line[0] != "-" and essence(line[1:])]
        if "".join(essence(line) for line in hunk.old) == "".join(line for line, _ in lines):
            return {}  # It changed only white space, so the lines stay with whoever wrote them.
        best: dict[int, tuple[int, list[int]]] = {}
        for start, place, length in self._runs([line for line, _ in lines]):
            strength = self._offsets[place + length] - self._offsets[place]
            for step in range(length):
                if strength > best.get(start + step, (0,))[0]:
                    best[start + step] = strength, []
                if strength == best[start + step][0]:
                    best[start + step][1].append(place + step)
        claims = {
            self._indexes[place]: strength
            for number, (strength, places) in best.items()
            for place in places
            if lines[number][1]
        }
        if any(is_added and number not in best for number, (_, is_added) in enumerate(lines)):
            return self._rewrapped(lines, set(best), is_fragment=is_fragment) | claims
        return claims

    def _runs(self, lines: list[str]) -> Iterator[tuple[int, int, int]]:
        """The stretches that the lines share with the text: where each begins in both, and its length."""
        reached: dict[int, int] = {}  # For each offset between the two, the end of the last run found there.
        rarest = min((len(self._places[line]) for line in lines if line in self._places), default=0)
        seeds = [(number, line) for number, line in enumerate(lines) if line in self._places]
        seeds = [seed for seed in seeds if len(self._places[seed[1]]) <= _REPEATS_MAX] or [
            seed for seed in seeds if len(self._places[seed[1]]) == rarest
        ][:1]
        for number, line in seeds:
            for place in self._places[line]:
                shift = place - number
                if number < reached.get(shift, 0):
                    continue
                start = end = number
                while start > 0 and start + shift > 0 and lines[start - 1] == self._lines[start + shift - 1]:
                    start -= 1
                while end < len(lines) and end + shift < len(self._lines) and lines[end] == self._lines[end + shift]:
                    end += 1
                reached[shift] = end
                yield start, start + shift, end - start

    def _rewrapped(self, lines: list[tuple[str, bool]], found: set[int], *, is_fragment: bool) -> Claims:
        """For lines that a formatter has changed: the same characters, between the same two line breaks."""
        theirs, ours = _Flow([line for line, _ in lines]), self._flow
        claims: Claims = {}
        for number, (_, is_added) in enumerate(lines):
            piece = theirs.lines[number]
            if not is_added or number in found or len(piece) < _PIECE_LENGTH_MIN:
                continue
            if (at := ours.text.find(piece)) < 0 or at != ours.text.rfind(piece):
                continue
            first, last = ours.line_at(at), ours.line_at(at + len(piece) - 1)
            shift = theirs.offsets[number] - at
            start, end = ours.offsets[first] + shift, ours.offsets[last + 1] + shift
            if is_fragment:
                start, end = max(start, 0), min(end, len(theirs.text))
            if start >= 0 and theirs.text[start:end] == ours.text[start - shift : end - shift]:
                claims |= {self._indexes[place]: end - start for place in range(first, last + 1)}
        return claims


class _Flow:
    """Lines end to end, without the punctuation that formatters add, remove or exchange."""

    def __init__(self, lines: Sequence[str]) -> None:
        self.lines = [line.translate(_UNSTYLED) for line in lines]
        self.text = "".join(self.lines)
        self.offsets = [0, *accumulate(map(len, self.lines))]

    def line_at(self, offset: int) -> int:
        return bisect_right(self.offsets, offset) - 1
