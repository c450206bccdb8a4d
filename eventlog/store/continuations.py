"""Sessions whose files go on from other files, as Codex's forks and reverts do.

The reference is followed when a session is read, so the files may be imported in any order.
"""

from collections.abc import Iterator, Sequence
from sqlite3 import Connection
from typing import NamedTuple, cast

from eventlog.model.codec import encode
from eventlog.model.event import Event
from eventlog.model.payloads import Continuation, Retraction
from eventlog.store.sources import Generation, record_number
from eventlog.store.store import Store
from projections.events import withdrawn

# The rest of an earlier file is about that file's session, and says nothing of the conversation.
_CONVERSATION = ("message", "compaction", "retraction", "repeat", "request", "error", "outcome", "usage")


class _File(NamedTuple):
    session_id: str
    source_key: str
    events: list[Event]

    @property
    def continuation(self) -> Event | None:
        return next((event for event in self.events if event.type == "continuation"), None)


def continued(store: Store, db: Connection, own: Sequence[Event]) -> list[Event]:
    """A session's events, after those that it takes from other sessions, and with its reverts as retractions."""
    newest = max((each for each in own if each.type == "continuation"), key=lambda each: each.occurred_at or "")
    earlier = [event for file in reversed(list(_chain(store, db, newest))) for event in file.events]
    shared = [each for each in earlier if each.session_id != newest.session_id and each.type in _CONVERSATION]
    kept = {event.event_id for event in earlier}
    starts = {_source_key(each): each.occurred_at or "" for each in own if each.type == "continuation"}
    before, after, reverted = [], [], []
    for event in own:
        if not record_number(event) or _source_key(event) == _source_key(newest):
            after.append(event)
        elif event.event_id in kept or event.type not in ("message", "compaction", "retraction", "repeat"):
            before.append(event)
        elif event.type == "message":  # The other three no longer apply.
            before.append(event)
            reverted.append(event.event_id)
    before.sort(key=lambda event: starts.get(_source_key(event), ""))
    if reverted:
        kind, data = encode(Retraction("rewind", tuple(reverted)))
        after = [event._replace(type=kind, data=data) if event is newest else event for event in after]
    return [*shared, *before, *after]


def continued_sessions(store: Store, session_id: str) -> set[str]:
    """The other sessions without whose files this one's are not whole."""
    found, pending = {session_id}, [session_id]
    while pending:
        for event in store.of_type("continuation", pending.pop()):
            if (source := _source_of(store, event)) and source.session_id not in found:
                found.add(source.session_id)
                pending.append(source.session_id)
    return found - {session_id}


def _chain(store: Store, db: Connection, continuation: Event) -> Iterator[_File]:
    """The files that one goes on from, the nearest first, each cut where the next takes over."""
    seen, end = {_source_key(continuation)}, _records_before(continuation)
    link: Event | None = continuation
    while link and (source := _source_of(store, link)) and (key := _source_key(source)) not in seen:
        seen.add(key)
        gone = withdrawn(db, source.session_id)
        events = [each for each in store.read(0, source.session_id) if _source_key(each) == key]
        file = _File(source.session_id, key, [each for each in events if each.event_id not in gone])
        end = min(end, _records_before(link))
        link = file.continuation
        count = end - _records_before(link)
        yield file._replace(events=[each for each in file.events if 0 < record_number(each) <= count])


def _source_of(store: Store, continuation: Event) -> Event | None:
    """The source event of the file that is referred to, if the log has that file."""
    sql = """
        SELECT event_id FROM events INDEXED BY source_events
        WHERE type = 'source' AND substr(json_extract(data, '$.path'), -length(?1)) = ?1
    """
    rows = store.fetch(sql, (cast(Continuation, continuation.payload).file,))
    generations = filter(None, (Generation.of_event(event_id) for (event_id,) in rows))
    fullest = max(generations, key=lambda generation: generation.extent(store)[0], default=None)
    return stored.event if fullest and (stored := store.find(fullest.event_id())) else None


def _records_before(continuation: Event | None) -> int:
    return cast(Continuation, continuation.payload).records if continuation else 0


def _source_key(event: Event) -> str:
    return event.event_id.partition(":")[0]
