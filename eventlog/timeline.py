"""A session in the order that a person reads it: each call beside its result. Every rendering starts here."""

from collections.abc import Iterator
from typing import NamedTuple

import attrs

from eventlog.alterations import alterations_in
from eventlog.display import plural
from eventlog.log import EventLog
from eventlog.model.event import Event
from eventlog.model.messages import ContentBlock, ConversationMessage, ToolResultBlock, ToolUseBlock
from eventlog.model.payloads import ApiError, Compaction, DamagedRecord, Fork, Retraction
from eventlog.session import Session
from projections.conversation import standing
from projections.tool_calls import ToolCall

# What happened to the conversation, as against what was said in it.
Marker = ApiError | Compaction | DamagedRecord | Fork | Retraction


class Entry(NamedTuple):
    """A marker, or a message with its `items`: its blocks, with each tool block replaced by its pairing."""

    event: Event
    payload: ConversationMessage | Marker
    items: tuple[ContentBlock | ToolCall, ...] = ()
    is_retracted: bool = False
    alteration: str | None = None  # Which version it is, if its transcript later told it differently.


def timeline(log: EventLog, session: Session) -> Iterator[Entry]:
    """Results are shown with their calls, so a message of nothing but results has no entry."""
    pairings = _pairings(log, session)
    events = {event.event_id: event for event in session.events}
    kept = {event.event_id for event in standing(reversed(session.events), events.get, whole=True)}
    altered: dict[int, str] = {}
    for found in alterations_in(log.store, session.events):
        altered[found.position] = "original, later altered in the transcript"
        altered.setdefault(found.altered_position, "altered version")
    for event, payload in session.with_payloads():
        if isinstance(payload, Retraction) and payload.reason == "edit" and altered:  # Nothing was taken back there.
            event_ids = [
                name for name in payload.event_ids if name not in events or events[name].position not in altered
            ]
            payload = attrs.evolve(payload, event_ids=event_ids) if event_ids else None
        if isinstance(payload, ConversationMessage):
            items: list[ContentBlock | ToolCall] = []
            for index, block in enumerate(payload.blocks):
                if not isinstance(block, ToolUseBlock | ToolResultBlock):
                    items.append(block)
                elif pairing := pairings.get((event.position, index)):
                    items.append(pairing)
            if items or not payload.blocks:
                alteration = altered.get(event.position)
                yield Entry(event, payload, tuple(items), event.event_id not in kept and not alteration, alteration)
        elif isinstance(payload, Marker):
            yield Entry(event, payload)


def describe(marker: Marker) -> str:
    match marker:
        case ApiError():
            return f"API error{f' {marker.status}' if marker.status else ''}: {marker.text}"
        case Compaction():
            return "context compacted"
        case DamagedRecord():
            return f"damaged record at line {marker.line} of the source"
        case Fork():
            return "forked here"
        case Retraction():
            return f"{marker.reason}: {plural(len(marker.event_ids), 'earlier message')} retracted"


def _pairings(log: EventLog, session: Session) -> dict[tuple[int | None, int | None], ToolCall]:
    """Each pairing as it stood at the session's version, by the position and block at which it is shown."""
    end = max((event.position for event in session.events), default=0)
    # A session that continues another's file begins with that session's events.
    session_ids = dict.fromkeys(event.session_id for event in session.events)
    calls = [call for session_id in session_ids for call in log.tool_calls(session=session_id)]
    answers = {(call.tool_use_id, call.output) for call in calls if call.call_position is not None}
    pairings = {}
    for call in calls:
        if call.inherited and call.call_position is None and (call.tool_use_id, call.output) in answers:
            continue  # The agent sent a result again, with other text beside it.
        if call.call_position is None or call.call_position > end:
            pairings[call.result_position, call.result_block] = call._replace(status="orphan", input=None)
        elif call.result_position is not None and call.result_position > end:
            unanswered = call._replace(status="unanswered", output=None, duration_ms=None, result_position=None)
            pairings[call.call_position, call.call_block] = unanswered
        else:
            pairings[call.call_position, call.call_block] = call
    return pairings
