"""Redaction: the one change in place. One transaction masks the content and appends the event that says so."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain
from sqlite3 import Connection
from typing import NamedTuple

import attrs

from eventlog.audit.erasure import erase_old_bytes, other_tables_with, reset_projections
from eventlog.audit.findings import Problem, Problems
from eventlog.audit.patching import Patch
from eventlog.audit.related import (
    other_readings,
    repeating_records,
    shown_by_messages,
    spills_and_records,
    titles_of,
    with_subagents,
)
from eventlog.audit.walk import Redactions, stored_at
from eventlog.errors import BadInput, StorageError
from eventlog.log import EventLog
from eventlog.model.arguments import public
from eventlog.model.event import Event
from eventlog.model.masking import Masker, blank_data, blank_except, is_stub, strings_in, structural_values
from eventlog.model.payloads import Redaction
from eventlog.store.erasures import Erasures
from eventlog.store.hashing import SALT_BYTES, commit
from eventlog.store.records import pack
from eventlog.store.rows import StoredEvent, redaction_events
from projections.origins import origin_of

_PLAIN_TYPES = ("spill", "damaged")  # Their records have no structure to keep.


class MaskedEvent(NamedTuple):
    position: int
    session_id: str
    type: str


@attrs.frozen(kw_only=True)
class ErasureReport:
    """It is true only if none of the content remains."""

    remaining: tuple[Problem, ...]  # Where the content still is, and why.

    @property
    def ok(self) -> bool:
        return not self.remaining

    def __bool__(self) -> bool:
        return self.ok


@attrs.frozen(kw_only=True)
class RedactionReport(ErasureReport):
    """What `redact` did."""

    masked: tuple[MaskedEvent, ...]


class Content(NamedTuple):
    data: str
    record: bytes | None


class Plan(NamedTuple):
    positions: list[int]
    mask: Callable[[Event, bytes | None], Content]
    masker: Masker | None = None


@public
def redact(
    log: EventLog,
    *,
    text: str | Iterable[str] | None = None,
    positions: Iterable[int] | None = None,
    session: str | Iterable[str] | None = None,
    reason: str | None = None,
    preview: bool = False,
) -> RedactionReport:
    """Mask a text (or several) everywhere, or all the content of some events, or of some sessions and their subagents.

    It can't be undone. A text is remembered, and masked in whatever is stored later, until `lift_redaction`.
    With `preview`, only report what would happen. Unless the report is `ok`, some of the content is still there.
    """
    if [text, positions, session].count(None) != 2:
        raise BadInput("give one of text, positions and session")
    secrets = [text] if isinstance(text, str) else list(text or ())
    if text is not None and Masker(secrets).finds(reason or ""):
        raise BadInput("the reason holds the text to redact, and would put it back in the log")
    sessions = [session] if isinstance(session, str) else list(session or ())
    Redaction((), reason)  # Refuse a wrong type before anything is changed.
    log.ready()
    with log.store.snapshot() if preview else log.transaction() as db:
        problems = Problems()
        plan = _plan_text(log, secrets, problems) if text is not None else _plan_whole(log, db, positions, sessions)
        found, lagging = changes(db, plan, problems), []
        patch = None if plan.masker else Patch(log, db)  # A text can be anywhere, such as in a tag or a tool's name.
        masked = (
            [_masked_event(stored.event) for stored, _ in found] if preview else apply(log, db, found, reason, patch)
        )
        if not preview:
            with log.store.private.changing() as private:
                private.note_redaction()
                for secret in secrets:
                    private.add_text(secret)
        if masked and not preview:
            lagging = patch.finish() if patch else reset_projections(db, log.projections)
        for table in other_tables_with(db, plan.masker) if plan.masker else ():
            problems.add(f"the table {table} holds the text, and is not eventlog's to change")
    return RedactionReport(masked=tuple(masked), remaining=finish_erasing(log, problems, lagging, preview=preview))


def finish_erasing(log: EventLog, problems: Problems, lagging: list[str], *, preview: bool) -> tuple[Problem, ...]:
    """Clear the old bytes out of the file, and say what remains."""
    remaining = problems.listed
    if unlisted := problems.count - len(remaining):
        remaining.append(Problem(f"and {unlisted:,} more"))
    # Even with nothing left to mask: an earlier run may have been stopped, or blocked by a reader.
    if not preview and (obstacle := erase_old_bytes(log, lagging)):
        remaining.append(Problem(obstacle))
    return tuple(remaining)


@public
def lift_redaction(log: EventLog, text: str) -> None:
    """Stop masking a text on its way in. What was masked stays masked."""
    with log.store.writing(), log.store.private.changing() as private:
        if not private.remove_text(text):
            raise BadInput("the log does not remember that text")


def _plan_text(log: EventLog, secrets: list[str], problems: Problems) -> Plan:
    finder, positions = Masker(secrets), []
    keep: set[str] = set()
    for stored in log.store.read_stored():
        event = stored.event
        try:
            if not _contains(finder, event, Content(event.data, stored.record)):
                continue
            values = [*_envelope(event), *structural_values(event.data)]
        except (StorageError, ValueError, TypeError):
            problems.add("it is damaged, and could not be searched", event.position, event.session_id)
            continue
        positions.append(event.position)
        keep.update(filter(finder.finds, values))
    masker = Masker(secrets, keep)

    return Plan(positions, lambda event, record: Content(*masker.content(event.type, event.data, record)), masker)


def _plan_whole(log: EventLog, db: Connection, positions: Iterable[int] | None, sessions: list[str]) -> Plan:
    whole = set(positions or ())
    for session in sorted({member for name in sessions for member in with_subagents(db, name)}):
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
    erased = set() if sessions else set().union(*(strings_in(event.data) for event in events()))

    def mask(event: Event, record: bytes | None) -> Content:
        data = blank_data(event.data) if event.position in whole else event.data
        # One record may hold a whole conversation. It keeps only what the log goes on showing anyway.
        kept = shown_by_messages(db, event) - erased if record and not sessions else ()
        return Content(data, record and blank_except(record, kept, is_plain=event.type in _PLAIN_TYPES))

    return Plan(sorted(whole | carriers), mask)


def changes(db: Connection, plan: Plan, problems: Problems) -> Iterator[tuple[StoredEvent, Content]]:
    """Each event that the plan changes, with its new content. What it has to leave goes to `problems`."""
    redactions = cache(lambda: Redactions(db, Problems()))  # They grow with the log, and few events need them.
    for position in plan.positions:
        stored = stored_at(db, position)
        event = stored.event
        if not (old := _if_whole(stored, redactions)):
            # A redaction commits to what it leaves, so it would make the damage look intended.
            problems.add("it is damaged, and masking it would hide that", position, event.session_id)
            continue
        new = old if event.type == "redaction" else plan.mask(event, old.record)
        if new != old and not origin_of(event.event_id):
            new = new._replace(record=None)  # A secret may be split over the chunks of a recorded answer.
        if plan.masker and _contains(plan.masker, event, new):
            what = "a redaction event" if event.type == "redaction" else "an id, key, role, model or counter"
            problems.add(f"the text is in {what}, which is never masked", position, event.session_id)
        # An event that came without content is listed too, or the content would be taken when it arrives.
        sql = "SELECT 1 FROM erased_events WHERE position = ? AND is_withheld"
        if new != old or (not plan.masker and db.execute(sql, (position,)).fetchone()):
            yield stored, new


def _if_whole(stored: StoredEvent, redactions: Callable[[], Redactions]) -> Content | None:
    try:
        record = stored.record
    except StorageError:
        return None
    is_as_recorded = commit(stored.salt, stored.event.data, record) == stored.commitment
    return Content(stored.event.data, record) if is_as_recorded or redactions().vouch_for(stored, record) else None


def apply(
    log: EventLog, db: Connection, found: Iterator[tuple[StoredEvent, Content]], reason: str | None, patch: Patch | None
) -> list[MaskedEvent]:
    """Make the changes, and append the event that says so. The caller sees to the projections."""
    if not (first := next(found, None)):
        return []
    masked, targets, erasures = [], [], Erasures(log.store)
    with (
        _unguarded(db, "events_no_update", "sources_no_update", "sources_no_delete"),
        erasures.private.changing() as private,
    ):
        for stored, (data, record) in chain([first], found):
            event = stored.event
            erasures.remember(private, stored, data, record)
            if patch:
                patch.replace(event, data)
            salt = os.urandom(SALT_BYTES)  # The old one goes, so the old commitment can't confirm a guess.
            db.execute("UPDATE events SET data = ?, salt = ? WHERE position = ?", (data, salt, event.position))
            if record is None:
                db.execute("DELETE FROM sources WHERE position = ?", (event.position,))
            else:
                db.execute("UPDATE sources SET record = ? WHERE position = ?", (pack(record, data), event.position))
            masked.append(_masked_event(event))
            targets.append((event.event_id, commit(salt, data, record)))
    log.write(list(redaction_events(targets, reason)))
    # A file's size would tell how long the masked text was.
    sources = {origin.source_event_id for event_id, _ in targets if (origin := origin_of(event_id))}
    sql = "UPDATE seen_files SET signature = '' WHERE source_event_id IN (SELECT value FROM json_each(?))"
    db.execute(sql, (json.dumps(sorted(sources)),))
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


def _contains(masker: Masker, event: Event, content: Content) -> bool:
    record = b"" if is_stub(content.record) else content.record or b""
    return masker.finds("\0".join([*_envelope(event), content.data])) or masker.finds(record)


def _envelope(event: Event) -> list[str]:
    return [event.session_id, event.event_id, event.type, event.occurred_at or "", event.recorded_at]


def _masked_event(event: Event) -> MaskedEvent:
    return MaskedEvent(event.position, event.session_id, event.type)
