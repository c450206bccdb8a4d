"""The rules of a conversation, as pure functions. Every fold, reader and export calls these."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import Any, Generic, Protocol, TypeVar


class Logged(Protocol):
    """What the rules read from an event. Both `eventlog.Event` and `projections.Event` provide it."""

    @property
    def position(self) -> int: ...
    @property
    def session_id(self) -> str: ...
    @property
    def event_id(self) -> str: ...
    @property
    def type(self) -> str: ...
    @property
    def occurred_at(self) -> str | None: ...
    @property
    def form(self) -> dict[str, Any]: ...


E = TypeVar("E", bound=Logged)
T = TypeVar("T")
_TYPE = itemgetter("type")


def is_prompt(event: Logged) -> bool:
    """Whether this is a message that a person typed. A prompt begins a turn."""
    if event.type != "message":
        return False
    form = event.form
    return form["role"] == "user" and not form.get("injected") and "tool_result" not in block_types(form)


def block_types(message: dict[str, Any]) -> set[str]:
    return set(map(_TYPE, message["blocks"]))


def is_in_tags(text: str) -> bool:
    """Agents and editors put context around a prompt, such as the open file, in blocks of text like this."""
    return text.startswith("<") and text.rstrip().endswith(">")


def standing(newest_first: Iterable[E], find: Callable[[str], E | None], *, whole: bool = False) -> Iterator[E]:
    """The messages that the model would see next, newest first. `find` looks up an earlier event by its id.

    A retraction removes messages, and a repeat moves them to where it stands. We scan backwards, so the newest
    retraction or repeat of a message wins, and a caller that needs only the last few reads only those.

    The scan ends at a clear, or at a compaction, which is yielded too if it carries a summary.
    With `whole` it goes on to the start, and so yields everything that was never taken back.
    """
    decided: set[str] = set()
    for event in newest_first:
        if event.type in ("retraction", "repeat"):
            form = event.form
            for event_id in reversed(form["event_ids"]):
                repeated = find(event_id) if event.type == "repeat" and event_id not in decided else None
                decided.add(event_id)
                if repeated and repeated.position < event.position and _can_stand(repeated):
                    yield repeated
            if form.get("reason") == "clear" and not whole:
                return
        elif _can_stand(event) and event.event_id not in decided:
            yield event
        if event.type == "compaction" and not whole:
            return


def _can_stand(event: Logged) -> bool:
    return event.type == "message" or (event.type == "compaction" and bool(event.form.get("summary")))


class Pairer(Generic[T]):
    """Pairs the tool calls of one session with their results. Give it both in log order, each as any object.

    Agents reuse call ids, so an id alone is not enough. A result answers the oldest open call with its id in the
    current turn or, if there is none, the newest one that an earlier turn left open. Some agents write a result just
    before its call, so a result with no call waits for one until the turn ends.
    """

    def __init__(self) -> None:
        self._calls: dict[str, deque[T]] = defaultdict(deque)
        self._results: dict[str, deque[T]] = defaultdict(deque)
        self._earlier_calls: dict[str, list[T]] = defaultdict(list)

    def begin_turn(self) -> None:
        for call_id, calls in self._calls.items():
            self._earlier_calls[call_id] += calls
        self._calls.clear()
        self._results.clear()

    def add_call(self, call_id: str, call: T) -> T | None:
        """Returns the call's result if that came first. Otherwise the call stays open."""
        if results := self._results.get(call_id):
            return results.popleft()
        self._calls[call_id].append(call)
        return None

    def add_result(self, call_id: str, result: T) -> T | None:
        """Returns the call that the result answers. If there is none, the result waits."""
        if calls := self._calls.get(call_id):
            return calls.popleft()
        if earlier_calls := self._earlier_calls.get(call_id):
            return earlier_calls.pop()
        self._results[call_id].append(result)
        return None
