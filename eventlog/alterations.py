"""Messages that a transcript later told differently under the same id. The log keeps both versions.

An agent that rewinds, compacts or saves its file again drops messages or adds to them. It never changes what they said.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from eventlog.model.event import Event
from eventlog.model.sameness import fits
from eventlog.store.sources import Generation, record_number, source_key
from eventlog.store.store import Store
from projections.events import withdrawn

_SAID = ("text", "thinking", "input", "output")


class Alteration(NamedTuple):
    session_id: str
    position: int  # Of the message as it was first logged.
    altered_position: int
    recorded_at: str  # When the altered version was.
    was: str
    now: str

    def in_words(self) -> str:
        where = f"{self.session_id}, position {self.position}, by {self.recorded_at}"
        return f"Altered in its transcript ({where}): {self.was!r} became {self.now!r}"


def alterations(store: Store) -> list[Alteration]:
    """Those of the whole log. Only a session with a rewritten file, or with an id that came twice, can have any."""
    sql = """
        SELECT session_id FROM events INDEXED BY source_events
        WHERE type = 'source' AND json_extract(data, '$.generation') > 1
        UNION SELECT session_id FROM message_ids JOIN events USING (position)
        WHERE message_id IN (SELECT message_id FROM message_ids GROUP BY 1 HAVING count(*) > 1)
        GROUP BY session_id, message_id HAVING count(*) > 1
    """
    found: list[Alteration] = []
    for (session_id,) in store.fetch(sql):
        with store.connection() as db:
            gone = withdrawn(db, session_id)
        found += alterations_in(store, (event for event in store.read(0, session_id) if event.event_id not in gone))
    return sorted(found, key=lambda alteration: alteration.altered_position)


def alterations_in(store: Store, events: Iterable[Event]) -> Iterator[Alteration]:
    """Those among the events of one session."""
    by_id: dict[tuple[object, ...], list[tuple[Generation, Event]]] = defaultdict(list)
    repeated: set[tuple[Generation, str]] = set()
    files: dict[str, str] = {}  # By the source key of lines that came as no file: that of the file with those lines.
    for event in events:
        if not (generation := Generation.of_event(event.event_id)):
            continue
        if event.type == "source" and "origin" not in event.form:
            files[generation.source_key] = source_key(event.session_id, event.form["path"].rpartition("/")[2])
        elif event.type in ("message", "repeat"):
            form = event.form
            if event.type == "repeat":
                repeated.update((generation, event_id) for event_id in form["event_ids"])
            elif name := form.get("message_id") or (event.occurred_at and (event.occurred_at, form["role"])):
                by_id[files.get(generation.source_key, generation.source_key), name].append((generation, event))
    for (_, name), versions in by_id.items():
        for index, (generation, original) in enumerate(versions[:-1]):
            later = [
                (other, event) for other, event in versions[index + 1 :] if (other, original.event_id) not in repeated
            ]
            # Within one generation, only a call can be told from its neighbours that have the same id or time.
            rewritten = [event for other, event in later if other != generation]
            changed_rows = [event for other, event in later if other == generation and isinstance(name, str)]
            for block in original.form["blocks"]:
                if found := _changed(original, block, rewritten) or _changed_call(original, block, changed_rows):
                    if _record_of(store, original) != _record_of(store, found[0]):  # Or only the parser changed.
                        now = found[0]
                        yield Alteration(
                            now.session_id,
                            original.position,
                            now.position,
                            now.recorded_at,
                            *_around(_said(block), found[1]),
                        )
                    break


def _changed(original: Event, block: dict[str, Any], later: list[Event]) -> tuple[Event, str] | None:
    """The later version that lacks what a block said, with what it says instead."""
    was, may_grow = _said(block), original.form["role"] == "assistant" and block["type"] != "tool_use"
    versions = [(event, other) for event in later for other in event.form["blocks"] or [{"type": "text"}]]
    said = [_said(other) for _, other in versions]
    if not (was and later) or any(
        fits(was, now) or fits(now, was) or (may_grow and now.startswith(was)) for now in said
    ):
        return None
    event, other = next((version for version in versions if version[1]["type"] == block["type"]), versions[0])
    return event, _said(other)


def _changed_call(original: Event, block: dict[str, Any], later: list[Event]) -> tuple[Event, str] | None:
    same_call = [
        event for event in later if any(other.get("id", ()) == block.get("id") for other in event.form["blocks"])
    ]
    return _changed(original, block, same_call) if block.get("input") not in (None, "{}") else None


def _said(block: dict[str, Any]) -> str:
    return next((str(block[key]) for key in _SAID if key in block), "")


def _record_of(store: Store, event: Event) -> object:
    generation = Generation.of_event(event.event_id)
    raw = generation.record(store, record_number(event)) if generation else b""
    try:
        return json.loads(raw)
    except (ValueError, RecursionError):
        return raw


def _around(was: str, now: str, before: int = 40, after: int = 80) -> tuple[str, str]:
    """The two texts, near the first place where they differ."""
    first = next(
        (index for index, pair in enumerate(zip(was, now, strict=False)) if pair[0] != pair[1]), min(len(was), len(now))
    )
    start, end = max(0, first - before), first + after
    was, now = (f"{'…' * (start > 0)}{text[start:end]}{'…' * (end < len(text))}" for text in (was, now))
    return was, now
