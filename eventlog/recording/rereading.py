"""Reading the kept bytes of recorded answers again, with today's parsers."""

import attrs

from eventlog.apis.credentials import Credentials
from eventlog.apis.registry import RECORDED_APIS
from eventlog.errors import BadInput
from eventlog.log import EventLog
from eventlog.model.event import Event
from eventlog.model.payloads import Payload, Repeat, Retraction
from eventlog.recording.replies import UNREADABLE, Received, Reply, as_stored, read_reply
from eventlog.replay.steps import Step, kept_bytes, run_of, sessions_of_run, steps_of
from eventlog.store.rows import SealedEvent, new_event_id, seal_payload

# What a recorder writes for the calls of a run. Their order is the order of its steps.
_IN_ORDER = ("message", "error", "request", "usage", "retraction", "repeat", "action")


def recorded_runs(log: EventLog) -> list[list[str]]:
    """The sessions of each run that has recorded requests."""
    sql = "SELECT DISTINCT session_id FROM events WHERE type = 'request' AND event_id NOT LIKE '%:%'"
    firsts = dict.fromkeys(run_of(log, session_id) for (session_id,) in log.store.fetch(sql, ()))
    return [sessions_of_run(log, first) for first in firsts]


def corrections(log: EventLog, session_ids: list[str]) -> tuple[list[SealedEvent], list[Event]]:
    """What to append and what to withdraw. From the first misread answer on, the run is written again in order."""
    sessions = list(map(log.recording, session_ids))
    corrected: dict[str, list[Payload]] = {}
    for step in (step for session in sessions for step in steps_of(session) if not step.is_shared):
        if reply := _corrected(log, step):
            corrected |= {step.end.event_id: [], step.history[step.start][0].event_id: reply}
    own = [event for session in sessions for event in session.events if event.session_id == session.session_id]
    start = min((event.position for event in own if event.event_id in corrected), default=log.position + 1)
    withdrawn = sorted(event for event in own if event.position >= start and event.type in _IN_ORDER)
    new_ids = {event.event_id: new_event_id() for event in withdrawn}
    events = []
    for event in withdrawn:
        stored = log.store.at(event.position)
        if not stored or stored.is_masked:
            raise BadInput("a part of the recording was redacted or pruned")
        for number, payload in enumerate(corrected.get(event.event_id, [event.payload])):
            assert payload
            if isinstance(payload, Retraction | Repeat):
                payload = attrs.evolve(payload, event_ids=[new_ids.get(old, old) for old in payload.event_ids])
            event_id, record = (None, None) if number else (new_ids[event.event_id], stored.record)
            events.append(seal_payload(event.session_id, payload, event.occurred_at, event_id, record))
    return events, withdrawn


def _corrected(log: EventLog, step: Step) -> list[Payload] | None:
    """The step's reply as it is read today, if that differs."""
    body = kept_bytes(log, step.history[step.start][0])
    if body is None or not step.settings or not step.flags or step.has("played"):
        return None
    old, settings = Reply(step.answer, step.error), step.settings.settings
    request_id = old.answer.request_id if old.answer else None
    received = Received(step.http["status"], step.http["type"], body, request_id, step.http.get("headers", {}))
    # The bytes can't tell that the connection was lost, or that the program hung up.
    is_from_outside = old.error and old.error.kind != UNREADABLE and "body" not in (old.error.native or {})
    read = read_reply(RECORDED_APIS[step.settings.api], settings, received, old.error if is_from_outside else None)
    latency_ms = next(part.latency_ms for part in old if part)
    (answer, error), _ = as_stored(read, received, settings, Credentials(), latency_ms)
    flags = {flag: True for flag in step.flags if flag != "cut"} | ({"cut": True} if answer and error else {})
    noted = {"call": flags, "http": step.http}
    if answer:
        key = old.answer.response_key if old.answer else new_event_id()
        native = (answer.native or {}) | noted
        answer = attrs.evolve(answer, response_key=key, subagent=step.has("subagent"), native=native)
    error = error and attrs.evolve(error, native=(error.native or {}) | noted)
    return None if Reply(answer, error) == old else [part for part in (answer, error) if part]
