"""Following a transcript in which the person can go back to an earlier point and carry on from there."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

import attrs

from eventlog.formats.base import Draft
from eventlog.model.messages import ConversationMessage
from eventlog.model.payloads import Compaction, Repeat, Retraction


@attrs.frozen(eq=False)
class _Link:
    """A message of the conversation. Links share what came before, so it is cheap to keep one for every record."""

    label: str
    earlier: "_Link | None"


class Branches:
    """What the conversation was after each record of a transcript."""

    def __init__(self) -> None:
        self._after: dict[str | None, _Link | None] = {None: None}
        self._last: _Link | None = None

    def labels(self, record_id: str | None) -> list[str]:
        """The messages that stood after a record, oldest first."""
        return _labels(self._after.get(record_id))

    def go_back(self, record_id: str | None) -> Iterator[Draft]:
        """Carry on from a record or, with None, from the start. A record that was lost changes nothing."""
        before, self._last = self._last, self._after.get(record_id, self._last)
        if before is not self._last:
            yield from changes(_labels(before), _labels(self._last))

    def add(self, record_id: str | None, drafts: Iterable[Draft]) -> Iterator[Draft]:
        """Pass a record's drafts on, and take note of what they do to the conversation."""
        for draft in drafts:
            match draft.payload:
                case ConversationMessage(message_id=message_id) if label := draft.label or message_id:
                    self._last = _Link(label, self._last)
                case Compaction():
                    self._last = None
                case Repeat(event_ids=labels):
                    self._last = _linked(labels, self._last)
                case Retraction(event_ids=labels):
                    self._last = _linked((each for each in _labels(self._last) if each not in labels), None)
            yield draft
        if record_id:
            self._after[record_id] = self._last


def changes(before: Sequence[str], after: Sequence[str]) -> Iterator[Draft]:
    """What turns one conversation into another. Each is the labels of messages that are already logged."""
    staying = set(after)
    if gone := tuple(label for label in before if label not in staying):
        yield Draft(Retraction("rewind", gone))
    pairs = zip((label for label in before if label in staying), after, strict=False)
    in_place = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    if after[in_place:]:
        yield Draft(Repeat(tuple(after[in_place:])))


def _linked(labels: Iterable[str], last: _Link | None) -> _Link | None:
    for label in labels:
        last = _Link(label, last)
    return last


def _labels(link: _Link | None) -> list[str]:
    labels = []
    while link:
        labels.append(link.label)
        link = link.earlier
    return labels[::-1]
