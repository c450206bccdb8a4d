"""Redaction: the one change in place. One transaction masks the content and appends the event that says so."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from sqlite3 import Connection
from typing import NamedTuple

import attrs

from eventlog.audit.erasure import erase_old_bytes, other_tables_with, reset_projections
from eventlog.audit.findings import Problem, Problems
from eventlog.audit.related import other_readings, repeating_records, spills_and_records, titles_of
from eventlog.audit.walk import Redactions, stored_at
from eventlog.errors import BadInput, StorageError
from eventlog.log import EventLog
from eventlog.model.event import Event
from eventlog.model.masking import Masker, blank_data, blank_record, structural_values
from eventlog.model.payloads import REDACTIONS_STREAM, RedactedEvent, Redaction
from eventlog.model.times import now
from eventlog.store.hashing import SALT_BYTES, commit
from eventlog.store.records import pack
from eventlog.store.rows import StoredEvent, seal_payload

# Keeps a redaction event within the size limit, whatever its targets' ids are.
TARGETS_PER_EVENT_MAX = 20_000

_PLAIN_TYPES = ("spill", "damaged")  # Their records have no structure to keep.


class MaskedEvent(NamedTuple):
    position: int
    session_id: str
    type: str


@attrs.frozen(kw_only=True)
class RedactionReport:
    """What `redact` did. It is true only if none of the content remains."""

    masked: tuple[MaskedEvent, ...]
    remaining: tuple[Problem, ...]  # Where the content still is, and why.

    @property
    def ok(self) -> bool:
        return not self.remaining

    def __bool__(self) -> bool:
        return self.ok


class _Content(NamedTuple):
    data: str
    record: bytes | None


class _Plan(NamedTuple):
    positions: list[int]
    mask: Callable[[Event, bytes | None], _Content]
    masker: Masker | None = None


def redact(
    log: EventLog,
    *,
    text: str | Iterable[str] | None = None,
    positions: Iterable[int] | None = None,
    session: str | Iterable[str] | None = None,
    reason: str | None = None,
    preview: bool = False,
) -> RedactionReport:
    """Mask a text (or several) everywhere, or all the content of some events or sessions. It can't be undone.

    With `preview`, only report what would happen. Unless the report is `ok`, some of the content is still there.
    """
    if [text, positions, session].count(None) != 2:
        raise BadInput("give one of text, positions and session")
    secrets = [text] if isinstance(text, str) else list(text or ())
    if text is not None and Masker(secrets).finds(reason or ""):
        raise BadInput("the reason holds the text to redact, and would put it back in the log")
    sessions = [session] if isinstance(session, str) else list(session or ())
    Redaction((), reason)  # Refuse a wrong type before anything is changed.
    with log.store.snapshot() if preview else log.transaction() as db:
        problems = Problems()
        plan = _plan_text(log, secrets, problems) if text is not None else _plan_whole(log, db, positions, sessions)
        changes = _changes(db, plan, problems)
        masked = [_masked_event(event) for event, _ in changes] if preview else _apply(log, db, changes, reason)
        lagging = reset_projections(db, log.projections) if masked and not preview else []
        for table in other_tables_with(db, plan.masker) if plan.masker else ():
            problems.add(f"the table {table} holds the text, and is not eventlog's to change")
    remaining = problems.listed
    if unlisted := problems.count - len(remaining):
        remaining.append(Problem(f"and {unlisted:,} more"))
    # Even with nothing left to mask: an earlier run may have been stopped, or blocked by a reader.
    if not preview and (obstacle := erase_old_bytes(log, lagging)):
        remaining.append(Problem(obstacle))
    return RedactionReport(masked=tuple(masked), remaining=tuple(remaining))


def _plan_text(log: EventLog, secrets: list[str], problems: Problems) -> _Plan:
    finder, positions = Masker(secrets), []
    keep: set[str] = set()
    for stored in log.store.read_stored():
        event = stored.event
        try:
            if not _contains(finder, event, _Content(event.data, stored.record)):
                continue
            values = [*_envelope(event), *structural_values(event.data)]
        except (StorageError, ValueError, TypeError):
            problems.add("it is damaged, and could not be searched", event.position, event.session_id)
            continue
        positions.append(event.position)
        keep.update(filter(finder.finds, values))
    masker = Masker(secrets, keep)

    def mask(event: Event, record: bytes | None) -> _Content:
        mask_record = masker.plain_record if event.type == "spill" else masker.record
        return _Content(masker.data(event.data), record and mask_record(record))

    return _Plan(positions, mask, masker)


def _plan_whole(log: EventLog, db: Connection, positions: Iterable[int] | None, sessions: list[str]) -> _Plan:
    whole = set(positions or ())
    for session in sessions:
        if not (own := log.store.positions(session)):
            raise BadInput(f"there is no session {session}")
        whole |= {*own, *titles_of(db, session)}

    def events() -> Iterator[Event]:
        for position in whole:
            if not 1 <= position <= log.position:
                raise BadInput(f"there is no event at position {position}; the last is at {log.position}")
            event = stored_at(db, position).event
            if event.type == "redaction":
                raise BadInput(f"the event at position {position} is a redaction, which can't itself be redacted")
            yield event

    whole |= other_readings(db, events())
    spills, carriers = spills_and_records(db, events())
    whole |= spills
    if not sessions:  # A session has the records that repeat its messages among its own events.
        carriers |= repeating_records(db, events(), whole | carriers)

    def mask(event: Event, record: bytes | None) -> _Content:
        data = blank_data(event.data) if event.position in whole else event.data
        return _Content(data, record and blank_record(record, is_plain=event.type in _PLAIN_TYPES))

    return _Plan(sorted(whole | carriers), mask)


def _changes(db: Connection, plan: _Plan, problems: Problems) -> Iterator[tuple[Event, _Content]]:
    """Each event that the plan changes, with its new content. What it has to leave goes to `problems`."""
    redactions = Redactions(db, Problems())
    for position in plan.positions:
        stored = stored_at(db, position)
        event = stored.event
        if not (old := _if_whole(stored, redactions)):
            # A redaction commits to what it leaves, so it would make the damage look intended.
            problems.add("it is damaged, and masking it would hide that", position, event.session_id)
            continue
        new = old if event.type == "redaction" else plan.mask(event, old.record)
        if plan.masker and _contains(plan.masker, event, new):
            what = "a redaction event" if event.type == "redaction" else "an id, key, role, model or counter"
            problems.add(f"the text is in {what}, which is never masked", position, event.session_id)
        if new != old:
            yield event, new


def _if_whole(stored: StoredEvent, redactions: Redactions) -> _Content | None:
    try:
        record = stored.record
    except StorageError:
        return None
    return _Content(stored.event.data, record) if redactions.vouch_for(stored, record) else None


def _apply(
    log: EventLog, db: Connection, changes: Iterator[tuple[Event, _Content]], reason: str | None
) -> list[MaskedEvent]:
    if not (first := next(changes, None)):
        return []
    masked, targets = [], []
    with _unguarded(db, "events_no_update", "sources_no_update"):
        for event, (data, record) in chain([first], changes):
            salt = os.urandom(SALT_BYTES)  # The old one goes, so the old commitment can't confirm a guess.
            db.execute("UPDATE events SET data = ?, salt = ? WHERE position = ?", (data, salt, event.position))
            if record is not None:
                db.execute("UPDATE sources SET record = ? WHERE position = ?", (pack(record, data), event.position))
            masked.append(_masked_event(event))
            targets.append(RedactedEvent(event.event_id, commit(salt, data, record).hex()))
    for start in range(0, len(targets), TARGETS_PER_EVENT_MAX):
        redaction = Redaction(tuple(targets[start : start + TARGETS_PER_EVENT_MAX]), reason)
        log.write([seal_payload(REDACTIONS_STREAM, redaction, now())])
    db.execute("UPDATE seen_files SET signature = ''")  # A file's size would tell how long the masked text was.
    return masked


@contextmanager
def _unguarded(db: Connection, *names: str) -> Iterator[None]:
    """Lift some guards. No other connection sees that, and a failure rolls it back."""
    found = dict(db.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'"))
    lifted = [name for name in names if name in found]
    for name in lifted:
        db.execute(f"DROP TRIGGER {name}")
    yield
    for name in lifted:
        db.execute(found[name])  # As it was found: mending a guard would hide that it was tampered with.


def _contains(masker: Masker, event: Event, content: _Content) -> bool:
    return masker.finds("\0".join([*_envelope(event), content.data])) or masker.finds(content.record or b"")


def _envelope(event: Event) -> list[str]:
    return [event.session_id, event.event_id, event.type, event.occurred_at or "", event.recorded_at]


def _masked_event(event: Event) -> MaskedEvent:
    return MaskedEvent(event.position, event.session_id, event.type)
