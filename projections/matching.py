"""Is this message already logged? The one rule for imported files, pushed lines, recorded requests and item lists."""

from collections.abc import Hashable, Iterable, Sequence, Set
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)

# Without a bound, a conversation of many equal messages would take quadratic time.
CANDIDATES_MAX = 50


class LoggedMessages(Generic[T]):
    """Logged messages, and which followed which. A key says how a message reads; the message can be any object."""

    def __init__(self) -> None:
        self.by_key: dict[Hashable, dict[T, None]] = {}  # The one seen last comes last.
        self.following: dict[tuple[T | None, Hashable], T] = {}

    def add(self, conversation: Iterable[tuple[Hashable, T]], after: T | None = None) -> None:
        for key, message in conversation:
            alike = self.by_key.setdefault(key, {})
            alike.pop(message, None)
            alike[message] = None
            self.following[after, key] = after = message


def already_logged(
    logged: LoggedMessages[T],
    keys: Sequence[Hashable],
    *,
    new_from: int | None = None,
    taken: Set[T] = frozenset(),
    oldest_first: bool = False,
) -> list[T | None]:
    """For each incoming message, the logged message that it is, or None if it is new.

    Each logged message is used once, and those in `taken` not at all, so two prompts that say "yes" stay two. Among
    equal messages, the one that begins the longest run wins. From the index `new_from` on, messages are expected to
    be new: one of them counts as logged only if it followed the same message before, as in a retry.
    """
    end = len(keys) if new_from is None else new_from
    found: list[T | None] = []
    used: set[T] = set()

    def run_from(first: T) -> list[T]:
        run, last = {first: None}, first
        for index in range(len(found) + 1, end):
            message = logged.following.get((last, keys[index]))
            if message is None or message in used or message in taken or message in run:
                break
            run[last := message] = None
        return list(run)

    while len(found) < end:
        alike = logged.by_key.get(keys[len(found)], {})
        unused = (each for each in (alike if oldest_first else reversed(alike)) if not (each in used or each in taken))
        run = max(map(run_from, islice(unused, CANDIDATES_MAX)), key=len, default=[])
        used.update(run)
        found += run or [None]
    for key in keys[end:]:
        follows_a_new_one = bool(found) and found[-1] is None
        message = None if follows_a_new_one else logged.following.get((found[-1] if found else None, key))
        found.append(None if message in used or message in taken else message)
        used.update([] if message is None else [message])
    return found
