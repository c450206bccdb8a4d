"""Finding the history that a fork copied from its parent, where the copies carry no ids to tell by."""

from itertools import count, takewhile

from eventlog.ingest.matching import Held, held_events, match
from eventlog.log import EventLog
from eventlog.model.codec import encode
from eventlog.model.payloads import Inheritance
from eventlog.store.rows import SealedEvent, seal


def inheritances(log: EventLog, session_id: str) -> list[SealedEvent]:
    """The events that mark what this session, and each fork of it, copied and is not yet known to have."""
    sql = """
        SELECT session_id, forked_from FROM sessions WHERE session_id = ?1 AND forked_from != session_id
        UNION SELECT session_id, forked_from FROM sessions WHERE forked_from = ?1 AND forked_from != session_id
    """
    events = []
    for fork, parent in log.store.fetch(sql, (session_id,)):
        if copies := _unmarked_copies(log, fork, parent):
            events.append(seal(fork, f"{copies[0]}:inherited", *encode(Inheritance(copies)), None))
    return events


def _unmarked_copies(log: EventLog, fork: str, parent: str) -> tuple[str, ...]:
    marked: set[str] = set()
    for event in log.read(session=fork):
        if event.type == "fork":  # It shares its history, so it has no copies.
            return ()
        if event.type == "inheritance" and isinstance(payload := event.payload, Inheritance):
            marked.update(payload.event_ids)
    own = _messages(log, fork)
    if any(each.fingerprint.is_unique for each in own):
        return ()
    parents = _messages(log, parent)
    same = match(parents, [each.fingerprint for each in own]).same
    # If either was compacted since, it opens with a summary, and what they still share begins later.
    was_compacted = any(_opens_with_summary(log, messages) for messages in (own, parents))
    start = min(same, default=0) if was_compacted else 0
    prefix = takewhile(same.__contains__, count(start))
    return tuple(own[index].event_id for index in prefix if own[index].event_id not in marked)


def _messages(log: EventLog, session_id: str) -> list[Held]:
    return [each for each in held_events(log.store, [session_id]) if each.is_message]


def _opens_with_summary(log: EventLog, messages: list[Held]) -> bool:
    sql = "SELECT 1 FROM events WHERE event_id = ? AND data ->> 'role' = 'system'"
    return bool(messages and log.store.fetch(sql, (messages[0].event_id,)))
