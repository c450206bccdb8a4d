"""What the log knows about a session's events that they don't say themselves: which were erased, and which copied."""

import json
from collections import defaultdict
from sqlite3 import Connection
from typing import NamedTuple

from eventlog.model.messages import ConversationMessage
from eventlog.reports import session_details
from eventlog.reports.pruned import was_pruned
from eventlog.reports.sessions import FAMILY
from eventlog.session import Session


class Erased(NamedTuple):
    pruned: set[int | None]  # Positions.
    redacted: dict[int | None, str]  # The reason for each of the others.


class Copied(NamedTuple):
    original_id: str | None
    positions: set[int]


def erased_in(db: Connection, session: Session) -> Erased:
    """Among the events that a session's page shows, its subagents' included."""
    reasons = session_details.redactions(db, session.session_id)
    if not reasons:
        return Erased(set(), {})
    family = db.execute(f"SELECT position FROM events WHERE {FAMILY}", {"session": session.session_id})
    shown = {position for (position,) in family} | {event.position for event in session.events}
    erased = reasons.keys() & shown
    pruned = {position for position in erased if was_pruned(db, position)}
    return Erased(pruned, {position: reasons[position] for position in erased - pruned})


def copied_in(db: Connection, session: Session) -> Copied:
    """The messages that an agent copied from another session without saying so, keeping their ids and times.

    Both sessions have them. The original is the one in which the responses among them are counted.
    """
    named = [
        (payload.message_id, event.occurred_at, event.position)
        for event, payload in session.with_payloads()
        if isinstance(payload, ConversationMessage) and payload.message_id and event.session_id == session.session_id
    ]
    sql = """
        SELECT events.session_id, position, json_extract(own.value, '$[2]') FROM json_each(?) AS own
        CROSS JOIN message_ids ON message_id = json_extract(own.value, '$[0]') CROSS JOIN events USING (position)
        WHERE events.session_id != ? AND occurred_at = json_extract(own.value, '$[1]')
    """
    shared: dict[str, dict[int, int]] = defaultdict(dict)  # By session: our position for each of theirs.
    for other_id, theirs, ours in db.execute(sql, (json.dumps(named), session.session_id)):
        shared[other_id][theirs] = ours
    counted = "SELECT position FROM responses WHERE session_id = ?"
    for other_id, positions in sorted(shared.items(), key=lambda item: (-len(item[1]), item[0])):
        if any(position in positions for (position,) in db.execute(counted, (other_id,))):
            return Copied(other_id, set(positions.values()))
    return Copied(None, set())
