"""Matching a rewritten source to what the log already holds, by the sequence of its messages."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from heapq import merge
from typing import Any, NamedTuple

from eventlog.model.jsontext import from_data
from eventlog.model.payloads import MASK, REDACTIONS_STREAM
from eventlog.store.sources import Generation
from eventlog.store.store import Store

# The other types describe a file or point at events, and say nothing that could be said twice.
MATCHED_TYPES = ("message", "session", "title", "usage", "outcome", "request", "error", "compaction", "spill")

_IDS = ("message_id", "response_id", "response_key")


class Fingerprint(NamedTuple):
    type: str
    content: bytes
    shape: bytes  # Only what redaction leaves alone.
    is_unique: bool  # It has an id or a time, so an equal one is the same one wherever it stands.
    is_counted: bool  # An edited copy would add its tokens or tool calls a second time.

    @classmethod
    def of(cls, event_type: str, data: str, occurred_at: str | None) -> "Fingerprint":
        form = from_data(data)
        form.pop("model", None)  # claw-code gives only the session's latest, so it changes between snapshots.
        form.pop("inherited", None)
        blocks = [(block["type"], block.get("id"), block.get("tool_use_id")) for block in form.get("blocks", ())]
        shape = [event_type, occurred_at, blocks, *(form.get(key) for key in ("role", "usage", *_IDS))]
        is_unique = occurred_at is not None or any(key in form for key in _IDS)
        is_counted = ("usage" in form and not is_unique) or any(any(ids) for _, *ids in blocks)
        return cls(event_type, _digest([event_type, occurred_at, form]), _digest(shape), is_unique, is_counted)


class Held(NamedTuple):
    event_id: str
    fingerprint: Fingerprint
    is_masked: bool

    @property
    def is_message(self) -> bool:
        return self.fingerprint.type == "message"


class Matches(NamedTuple):
    """An index is that of a fingerprint among the new ones."""

    same: dict[int, Held]
    edited: set[int]  # What the log holds in other words. Its tokens and tool calls must not count again.
    unmatched: set[str]  # The types of those that the log doesn't hold.
    missed: set[str]  # The types of the held events that are not among them.


NO_MATCHES = Matches({}, set(), set(), set())


def held_events(store: Store, session_ids: Iterable[str]) -> list[Held]:
    """The events of some sessions that a source could say again, in the order that they were last said."""
    masked = {
        target["event_id"]
        for redaction in store.read(session_id=REDACTIONS_STREAM)
        for target in from_data(redaction.data)["targets"]
    }
    held: dict[str, Held] = {}
    remasked: tuple[str, ...] = ()  # The generations that were masked on the way in.
    for event in merge(*(store.read(session_id=session_id) for session_id in session_ids)):
        if event.type in MATCHED_TYPES:
            fingerprint = Fingerprint.of(event.type, event.data, event.occurred_at)
            is_masked = event.event_id in masked or (event.event_id.startswith(remasked) and MASK in event.data)
            held[event.event_id] = Held(event.event_id, fingerprint, is_masked)
        elif event.type == "source" and from_data(event.data).get("masked"):
            remasked += (Generation.of_event(event.event_id).prefix,)
        elif event.type == "repeat":
            held |= {each: held.pop(each) for each in from_data(event.data)["event_ids"] if each in held}
    return list(held.values())


def match(held: Sequence[Held], new: Sequence[Fingerprint]) -> Matches:
    """Pair each held event with at most one new one. Two prompts that say "yes" stay two."""
    old_keys = [each.fingerprint.shape if each.is_masked else each.fingerprint.content for each in held]
    known = set(old_keys)
    new_keys = [each.content if each.content in known else each.shape for each in new]
    runs = SequenceMatcher(None, old_keys, new_keys).get_matching_blocks()
    pairs = {run.b + step: run.a + step for run in runs for step in range(run.size)}
    messages = {new_index: old_index for new_index, old_index in pairs.items() if held[old_index].is_message}
    first_old, last_new = min(messages.values(), default=len(held)), max(messages, default=-1)

    def pair_leftovers(old_side: Sequence[bytes], new_side: dict[int, bytes]) -> dict[int, int]:
        """The log's order is not always the file's: an earlier edit went to the log's end."""
        unpaired: dict[bytes, list[int]] = defaultdict(list)
        for old_index in sorted(set(range(len(held))) - set(pairs.values())):
            unpaired[old_side[old_index]].append(old_index)
        found = {}
        for index, key in new_side.items():
            # What follows all that survived is new, even if it reads like something that was dropped before.
            earliest = first_old if index > last_new and not new[index].is_unique else 0
            choices = [] if index in pairs else [each for each in unpaired[key] if each >= earliest]
            if choices:
                unpaired[key].remove(choices[0])
                found[index] = choices[0]
        return found

    pairs |= pair_leftovers(old_keys, dict(enumerate(new_keys)))
    counted = {index: each.shape for index, each in enumerate(new) if each.is_counted}
    edited = pair_leftovers([each.fingerprint.shape for each in held], counted)
    unmatched = {each.type for index, each in enumerate(new) if index not in pairs}
    missed = {held[old_index].fingerprint.type for old_index in set(range(len(held))) - set(pairs.values())}
    return Matches({index: held[old_index] for index, old_index in pairs.items()}, set(edited), unmatched, missed)


def _digest(value: Any) -> bytes:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()[:16]
