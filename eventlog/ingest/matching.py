"""Finding what a transcript says that its session already has from another source or an earlier generation."""

import hashlib
import json
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from heapq import merge
from itertools import groupby, pairwise
from typing import Any, NamedTuple, Self

import attrs

from eventlog.ingest.reading import ParsedRecord, Part
from eventlog.model.event import Event
from eventlog.model.jsontext import from_data
from eventlog.model.masking import Unmasked, unmask
from eventlog.model.messages import COUNTERS
from eventlog.model.payloads import MASK, REDACTIONS_STREAM
from eventlog.store.store import ALL, Condition, Store
from projections.events import withdrawn
from projections.matching import LoggedMessages, already_logged

# The other types describe a file or point at events, and say nothing that could be said twice.
UNMATCHED_TYPES = ("source", "record", "damaged", "retraction", "repeat", "inheritance", "fork", "withdrawal")

_OUTCOME = ("is_error", "denied", "exit_code")
_IDS = ("message_id", "response_id", "response_key")

# Which part of a transcript: the number of its record, and its index among that record's parts.
PartKey = tuple[int, int]


class Fingerprint(NamedTuple):
    type: str
    content: bytes
    shape: bytes  # Of only what redaction leaves alone.
    is_unique: bool  # It has an id or a time, so an equal one is the same one wherever it stands.
    is_counted: bool  # An edited copy would add its tokens or tool calls a second time.

    @classmethod
    def of(cls, session_id: str, event_type: str, data: str, occurred_at: str | None) -> Self:
        form = from_data(data)
        blocks = [(block["type"], block.get("id"), block.get("tool_use_id")) for block in form.get("blocks", ())]
        usage = "usage" in form and [form["usage"].get(name) for name in COUNTERS]
        shape = [session_id, event_type, occurred_at, blocks, usage, *map(form.get, ("role", *_IDS))]
        is_unique = occurred_at is not None or any(key in form for key in _IDS)
        is_counted = ("usage" in form and not is_unique) or any(any(ids) for _, *ids in blocks)
        return cls(event_type, _digest([shape, _content(form)]), _digest(shape), is_unique, is_counted)


@attrs.define(eq=False)
class Logged:
    """An event that a transcript could say again."""

    event_id: str
    fingerprint: Fingerprint
    masked_data: str | None  # Set if some of it was redacted.
    order: int = 0  # When it was last said.
    is_retracted: bool = False

    @property
    def type(self) -> str:
        return self.fingerprint.type

    @property
    def key(self) -> bytes:
        return self.fingerprint.shape if self.masked_data else self.fingerprint.content


@attrs.define
class Matches:
    same: dict[PartKey, Logged] = attrs.Factory(dict)
    edited: set[PartKey] = attrs.Factory(set)  # Logged in other words, so its tokens and calls must not count again.
    redacted: list[tuple[str, Part]] = attrs.Factory(list)  # The logged `data` and the part, where `same` is masked.
    new_types: set[str] = attrs.Factory(set)
    missing_types: set[str] = attrs.Factory(set)  # Of the logged events that the transcript lacks.
    is_doubtful: bool = False  # A part that might be a redacted event is taken as new.

    def last_compaction(self) -> PartKey:
        """Messages from before a logged compaction must not be put back into the conversation."""
        return max((key for key, logged in self.same.items() if logged.type == "compaction"), default=(0, 0))


class Matcher:
    """Matches the records of one generation, all at once or as they come, with the events that it has learnt."""

    def __init__(self, *, has_redactions: bool) -> None:
        self._has_redactions = has_redactions
        self.by_id: dict[str, Logged] = {}
        self._index: LoggedMessages[Logged] = LoggedMessages()
        self._counted: LoggedMessages[Logged] = LoggedMessages()  # By shape.
        self._taken: set[Logged] = set()
        self._last: Logged | None = None

    def learn(self, events: Iterable[Event]) -> Self:
        runs: list[list[Logged]] = []  # What was said, in order: one event, or all that a repeat names.
        for event in events:
            if event.type in ("retraction", "repeat"):
                named = list(filter(None, map(self.by_id.get, from_data(event.data)["event_ids"])))
                for logged in named:
                    logged.is_retracted = event.type == "retraction"
                runs += [named] if event.type == "repeat" else []
            elif event.type not in UNMATCHED_TYPES:
                fingerprint = Fingerprint.of(event.session_id, event.type, event.data, event.occurred_at)
                is_masked = self._has_redactions and MASK in event.data
                logged = Logged(event.event_id, fingerprint, event.data if is_masked else None)
                self.by_id[event.event_id] = logged
                runs.append([logged])
                if fingerprint.is_counted:
                    self._counted.add([(fingerprint.shape, logged)])
        self._say_all(runs)
        return self

    def _say_all(self, runs: list[list[Logged]]) -> None:
        """Each save of a growing file repeats all that came before. Only the ends of those runs leave a trace."""
        long_runs = [run for run in runs if len(run) > 1]
        said_again = {id(run) for run, later in pairwise(long_runs) if later[: len(run)] == run}
        for run in runs:
            if id(run) in said_again:
                self._say(run[0])
                self._last, run[-1].order = run[-1], run[0].order + len(run) - 1
            else:
                for logged in run:
                    self._say(logged)

    def _say(self, logged: Logged) -> None:
        self._index.add([(logged.key, logged)], after=self._last)
        logged.order = self._last.order + 1 if self._last else 0
        self._last = logged

    def match(
        self, records: Iterable[ParsedRecord], *, trusts: Callable[[str], bool] = bool, by_ids: bool = False
    ) -> Matches:
        """Anything could fit a redacted event that has no id or time, so it matches only if `trusts` its event id.

        With `by_ids` no event without an id or a time matches, for records that come too few at once to show an order.
        """
        matches = Matches()
        if not self.by_id:
            return matches
        new: dict[PartKey, Fingerprint] = {}
        maybe_redacted: dict[PartKey, Part] = {}
        for record in records:
            for index, part in enumerate(record.parts):
                if part.type not in UNMATCHED_TYPES:
                    fingerprint = Fingerprint.of(part.session_id, part.type, part.data, part.draft.occurred_at)
                    if fingerprint.is_unique or not by_ids:
                        new[record.number, index] = fingerprint
                    if fingerprint.shape in self._index.by_key:
                        maybe_redacted[record.number, index] = part
        keys = {key: each.content if each.content in self._index.by_key else each.shape for key, each in new.items()}
        pairs = dict(_without_new_ending(self._pair(self._index, keys)))
        contested = self._contested(pairs, keys, maybe_redacted)
        for key, logged in pairs.items():
            if logged.masked_data and key in maybe_redacted:
                if not compare_data(logged.masked_data, maybe_redacted[key].data).fits:
                    continue
                if key in contested or not (trusts(logged.event_id) or logged.fingerprint.is_unique):
                    matches.is_doubtful = True
                    continue
                matches.redacted.append((logged.masked_data, maybe_redacted[key]))
            matches.same[key] = logged
        self._taken.update(matches.same.values())
        counted = {key: each.shape for key, each in new.items() if each.is_counted and key not in matches.same}
        for key, logged in _without_new_ending(self._pair(self._counted, counted) | matches.same):
            if key not in matches.same and (
                trusts(logged.event_id) or logged.fingerprint.is_unique or not logged.masked_data
            ):
                matches.edited.add(key)
                self._taken.add(logged)
        matches.new_types = {
            each.type for key, each in new.items() if key not in matches.same and key not in matches.edited
        }
        if not by_ids:
            matches.missing_types = {each.type for each in self.by_id.values() if each not in self._taken}
        return matches

    def _contested(
        self, pairs: dict[PartKey, Logged], keys: dict[PartKey, bytes], maybe_redacted: dict[PartKey, Part]
    ) -> set[PartKey]:
        """The parts paired with a redacted event that another part between the same known neighbours fits as well.

        A transcript that has lost no message has only grown, and there the order tells which is which.
        """
        guesses = {key: each for key, each in pairs.items() if each.masked_data and not each.fingerprint.is_unique}
        if not guesses:
            return set()
        missing = set(self.by_id.values()) - self._taken - set(pairs.values())
        if not any(each.type == "message" and not each.is_retracted for each in missing):
            return set()
        known = sorted(pairs.keys() - guesses.keys())
        rivals = defaultdict(list)
        for key in (maybe_redacted.keys() & keys.keys()) - pairs.keys():
            rivals[bisect(known, key), keys[key]].append(maybe_redacted[key].data)
        return {
            key
            for key, each in guesses.items()
            if any(compare_data(each.masked_data or "", data).fits for data in rivals[bisect(known, key), each.key])
        }

    def _pair(self, index: LoggedMessages[Logged], keys: dict[PartKey, bytes]) -> dict[PartKey, Logged]:
        found = already_logged(index, list(keys.values()), taken=self._taken, oldest_first=True)
        return {key: logged for key, logged in zip(keys, found, strict=True) if logged}


def _without_new_ending(pairs: dict[PartKey, Logged]) -> list[tuple[PartKey, Logged]]:
    """After a compaction, a new "yes" at the end of the file is not the "yes" that was dropped from its start."""
    ordered = sorted(pairs.items())
    messages = [(key, logged) for key, logged in ordered if logged.type == "message"]
    runs = groupby(enumerate(messages), key=lambda each: each[1][1].order - each[0])
    longest = max(([pair for _, pair in run] for _, run in runs), key=len, default=None)
    if not longest:
        return ordered
    end = longest[-1][0]
    oldest_kept = min(logged.order for key, logged in messages if key <= end)
    return [
        (key, logged)
        for key, logged in ordered
        if key <= end or logged.order >= oldest_kept or logged.fingerprint.is_unique or logged.type != "message"
    ]


def logged_events(store: Store, session_ids: Iterable[str], after: int = 0, where: Condition = ALL) -> Iterator[Event]:
    """The events of some sessions in log order, without those that a reparse has withdrawn."""
    streams = []
    for session_id in session_ids:
        with store.connection() as db:
            gone = withdrawn(db, session_id)
        streams.append(_except(store.read(after, session_id, where), gone))
    return merge(*streams)


def _except(events: Iterable[Event], event_ids: set[str]) -> Iterator[Event]:
    return (event for event in events if event.event_id not in event_ids)


def has_redactions(store: Store) -> bool:
    """In a log with no redaction, a mask is only text that somebody wrote."""
    return store.version(REDACTIONS_STREAM) > 0


def compare_data(masked_data: str, data: str) -> Unmasked:
    """Compare what a redacted event says with what its possible original says."""
    return unmask(_content(from_data(masked_data)), _content(from_data(data)))


def _content(form: dict[str, Any]) -> Any:
    """What an event says. A message's other fields change between copies, and with better parsers."""
    blocks = [{key: value for key, value in block.items() if key not in _OUTCOME} for block in form.get("blocks", ())]
    return blocks or {key: value for key, value in form.items() if key not in ("model", "inherited")}


def _digest(value: Any) -> bytes:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()[:16]
