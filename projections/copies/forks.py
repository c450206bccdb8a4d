"""The history that a fork copied from its parent, where the messages have neither ids nor times to tell by."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from sqlite3 import Connection

from projections.events import Event, find, own_events
from projections.usage import usage_in

SCHEMA = """
CREATE TABLE fork_links (
    fork TEXT PRIMARY KEY, parent TEXT NOT NULL, position INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX fork_links_by_parent ON fork_links (parent);
"""
_LINKS = "SELECT * FROM fork_links WHERE fork = ?1 UNION SELECT * FROM fork_links WHERE parent = ?1"


def find_copies(db: Connection, events: Sequence[Event]) -> Iterator[Event]:
    """Bring `copies` up to date. Yields each event that has become a copy, or is one no longer."""
    touched = set()
    for event in events:
        if _is_anonymous(event):
            touched.add(event.session_id)
        elif event.type == "session" and event.form.get("forked_from") not in (None, event.session_id):
            link = (event.session_id, event.form["forked_from"], event.position)
            db.execute("INSERT OR IGNORE INTO fork_links VALUES (?, ?, ?)", link)
            touched.add(event.session_id)
        elif event.type == "inheritance":  # An earlier release wrote its own findings down.
            for copy in filter(None, (find(db, event_id, event.position) for event_id in event.form["event_ids"])):
                if copy.session_id == event.session_id:
                    row = (copy.position, copy.session_id, event.position)
                    db.execute("INSERT OR REPLACE INTO copied_events VALUES (?, ?, ?, 0, NULL)", row)
                    yield copy
    end = events[-1].position + 1
    for fork, parent, linked_at in sorted({link for name in touched for link in db.execute(_LINKS, (name,))}):
        if own := list(takewhile(_is_anonymous, _messages(db, fork, end))):
            sql = "DELETE FROM copied_events WHERE session_id = ? AND original_session_id = ? RETURNING position"
            before = {position for (position,) in db.execute(sql, (fork, parent))}
            found = _shared_start(own, list(_messages(db, parent, end)), linked_at)
            rows = [(position, fork, found_at, parent) for position, found_at in found.items()]
            db.executemany("INSERT OR IGNORE INTO copied_events VALUES (?, ?, ?, 0, ?)", rows)
            yield from (event for event in own if (event.position in before) != (event.position in found))


def goes_by_content(db: Connection, session_id: str) -> bool:
    """Whether erasing the session's content can change what is taken for a copy."""
    forks = [fork for fork, _, _ in db.execute(_LINKS, (session_id,))]
    return any(_is_anonymous(first) for fork in forks for first in islice(_messages(db, fork, 2**62), 1))


def _is_anonymous(event: Event) -> bool:
    is_untimed = event.type == "message" and event.occurred_at is None
    return is_untimed and event.form.keys().isdisjoint(("message_id", "response_id", "response_key"))


def _messages(db: Connection, session_id: str, before: int) -> Iterator[Event]:
    return (event for event in own_events(db, session_id, before) if event.type == "message")


def _shared_start(own: list[Event], parents: list[Event], linked_at: int) -> dict[int, int]:
    """The positions of the fork's first messages that its parent has too, each with the position that showed it."""
    unused: dict[str, list[Event]] = defaultdict(list)
    for event in parents:
        unused[_shape(event)].append(event)
    # If either was compacted since, it opens with a summary, and what they still share begins later.
    may_skip = any(messages and messages[0].form["role"] == "system" for messages in (own, parents))
    found: dict[int, int] = {}
    unsure: list[int] = []  # Erased messages look alike, so they count only once a sure one follows.
    found_at = linked_at
    for event in own:
        alike = unused[_shape(event)]
        original = next((other for other in alike if _is_masked(event, other) or _said(other) == _said(event)), None)
        if original:
            alike.remove(original)
            found_at = max(found_at, event.position, original.position)
            unsure.append(event.position)
            if "usage" in event.form or not _is_masked(event, original):
                found |= dict.fromkeys(unsure, found_at)
                unsure = []
        elif found or unsure or not may_skip:
            break
    return found


def _shape(event: Event) -> str:
    blocks = [(block["type"], block.get("id"), block.get("tool_use_id")) for block in event.form["blocks"]]
    return json.dumps([event.form["role"], usage_in(event.form).counters, blocks])


def _said(event: Event) -> list[object]:
    return [block.get(key) for block in event.form["blocks"] for key in ("text", "thinking", "input", "output")]


def _is_masked(*events: Event) -> bool:
    return any("[REDACTED]" in event.data for event in events)
