"""Finding the history that a fork copied from its parent, where the copies carry no ids to tell by."""

from itertools import count, takewhile

from eventlog.ingest.matching import Fingerprint, Logged, Matcher, has_redactions, logged_events
from eventlog.log import EventLog
from eventlog.model.payloads import Inheritance
from eventlog.store.rows import SealedEvent, seal_payload
from projections.matching import LoggedMessages, already_logged


def inheritances(log: EventLog, session_id: str) -> list[SealedEvent]:
    """The events that mark what this session, and each fork of it, copied and is not yet known to have."""
    sql = """
        SELECT session_id, forked_from FROM sessions WHERE session_id = ?1 AND forked_from != session_id
        UNION SELECT session_id, forked_from FROM sessions WHERE forked_from = ?1 AND forked_from != session_id
    """
    events = []
    for fork, parent in log.store.fetch(sql, (session_id,)):
        if copies := _unmarked_copies(log, fork, parent):
            events.append(seal_payload(fork, Inheritance(copies), None, f"{copies[0]}:inherited"))
    return events


def _unmarked_copies(log: EventLog, fork: str, parent: str) -> tuple[str, ...]:
    marked: set[str] = set()
    for event in logged_events(log.store, [fork]):
        if event.type == "fork":  # It shares its history, so it has no copies.
            return ()
        if event.type == "message" and Fingerprint.of(fork, event.type, event.data, event.occurred_at).is_unique:
            return ()
        if event.type == "inheritance" and isinstance(payload := event.payload, Inheritance):
            marked.update(payload.event_ids)
    own, parents = _messages(log, fork), _messages(log, parent)
    index: LoggedMessages[Logged] = LoggedMessages()
    index.add((each.key, each) for each in parents)
    keys = [each.key if each.key in index.by_key else each.fingerprint.shape for each in own]
    same = {number for number, found in enumerate(already_logged(index, keys, oldest_first=True)) if found}
    # If either was compacted since, it opens with a summary, and what they still share begins later.
    was_compacted = any(_opens_with_summary(log, messages) for messages in (own, parents))
    prefix = takewhile(same.__contains__, count(min(same, default=0) if was_compacted else 0))
    return tuple(own[number].event_id for number in prefix if own[number].event_id not in marked)


def _messages(log: EventLog, session_id: str) -> list[Logged]:
    """A session's messages in the order that they were last said, comparable with those of any other session."""
    events = (event._replace(session_id="") for event in logged_events(log.store, [session_id]))
    logged = Matcher(has_redactions=has_redactions(log.store)).learn(events).by_id.values()
    return sorted((each for each in logged if each.type == "message"), key=lambda each: each.order)


def _opens_with_summary(log: EventLog, messages: list[Logged]) -> bool:
    first = log.store.find(messages[0].event_id) if messages else None
    return first is not None and getattr(first.event.payload, "role", None) == "system"
