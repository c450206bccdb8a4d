"""What is left to read of a session that was pruned, so that no transcript of masks is written."""

from collections.abc import Callable

from eventlog.errors import BadInput
from eventlog.log import EventLog
from eventlog.model.event import Event
from eventlog.session import Session
from eventlog.store.pruned import is_pruned, last_prune
from projections.sessions import summary_at


def unpruned(log: EventLog, session: Session) -> tuple[Session, str | None]:
    """The session without its pruned events and, if it had any, a sentence that says so."""
    # A fork's history begins with another session's events.
    names = dict.fromkeys(event.session_id for event in session.events)
    prunes = {name: pruned for name in names if (pruned := last_prune(log.store, name))}

    def is_gone(event: Event) -> bool:
        if event.type == "message":
            return is_pruned(event.data)
        return event.session_id in prunes and event.version <= prunes[event.session_id].prune.version

    left = [event for event in session.events if not is_gone(event)]
    if len(left) == len(session.events):
        return session, None
    with log.store.connection() as db:
        summary = summary_at(db, session.session_id, session.version)
    rest = Session(summary, session.version, left, session.copies)
    said = "; ".join(f"{name} was {pruned.in_words()}" for name, pruned in prunes.items())
    said = said or f"{session.session_id} repeats messages that were pruned"
    if rest.messages:
        return rest, f"{said}; only the messages since then are shown"
    return rest, f"{said}, so it has no messages to show; `eventlog tokens --session` has its figures"


def with_content(log: EventLog, session: Session, warn: Callable[[str], None]) -> Session:
    """The session without its pruned events. It is an error if that leaves no message."""
    rest, note = unpruned(log, session)
    if note and not rest.messages:
        raise BadInput(note)
    if note:
        warn(note)
    return rest
