"""Telling which messages of a request the session already holds."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple


class Known(NamedTuple):
    """A message of a request, and the events that hold it: several, where resuming joined them."""

    identity: bytes
    event_ids: tuple[str, ...]
    is_resumed: bool = False


class History:
    """The messages that have been seen, and which followed which."""

    def __init__(self) -> None:
        self._by_identity: dict[bytes, dict[Known, None]] = {}  # The one seen last comes last.
        self._next: dict[tuple[Known | None, bytes], Known] = {}

    def learn(self, conversation: Sequence[Known]) -> None:
        for before, known in pairwise([None, *conversation]):
            assert known is not None
            alike = self._by_identity.setdefault(known.identity, {})
            alike.pop(known, None)
            alike[known] = None
            self._next[before, known.identity] = known

    def match(self, identities: Sequence[bytes], answered: int) -> list[Known | None]:
        """Each message as it is known, or None for a new one.

        The first `answered` are old wherever they stood before. A later one is old only if it followed
        the same message before, as in a retry: a second "yes" is a new message.
        """
        matched: list[Known | None] = []
        used: set[Known] = set()
        while (start := len(matched)) < answered:
            firsts = reversed(self._by_identity.get(identities[start], {}))
            runs = (self._run(first, identities[start + 1 : answered], used) for first in firsts if first not in used)
            run = max(runs, key=len, default=[])
            used.update(run)
            matched += run or [None]
        for each in identities[answered:]:
            follows_a_new_one = bool(matched) and matched[-1] is None
            known = None if follows_a_new_one else self._next.get((matched[-1] if matched else None, each))
            matched.append(None if known in used else known)
            used.update([known] if known else [])
        return matched

    def _run(self, first: Known, identities: Sequence[bytes], used: set[Known]) -> list[Known]:
        run = {first: None}
        for each in identities:
            known = self._next.get((next(reversed(run)), each))
            if known is None or known in used or known in run:
                break
            run[known] = None
        return list(run)
