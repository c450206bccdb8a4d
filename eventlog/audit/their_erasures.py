"""What another log has erased of content that this one holds. It is erased here only if this log's owner says so."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product
from sqlite3 import Connection
from typing import NamedTuple, cast

from eventlog.audit.erasure import erase_old_bytes, reset_projections
from eventlog.audit.findings import Problems
from eventlog.audit.pruning import needed_by_forks, note_prune, pruned_content
from eventlog.audit.redaction import Content, Plan, apply, changes
from eventlog.audit.related import other_readings, spills_and_records
from eventlog.display import plural
from eventlog.log import EventLog
from eventlog.model.event import Event
from eventlog.model.masking import SECRET_LENGTH_MIN, blank_data, blank_record, is_stub, strings_in, structural_values
from eventlog.model.payloads import MASK, MERGES_STREAM, Prune, TheirErasures
from eventlog.model.sameness import fits
from eventlog.model.times import now
from eventlog.store.rows import StoredEvent, seal_payload
from eventlog.store.store import Store
from projections.origins import origin_of


class Erased(NamedTuple):
    """One of the other log's events, as its erasure left it."""

    stored: StoredEvent
    reason: str | None
    prune: Prune | None


class Outcome(NamedTuple):
    erased: int
    undecided: int
    notices: list[str]
    remaining: list[str]  # Where content that was to be erased still is.


def follow_erasures(log: EventLog, log_id: str, theirs: Mapping[int, Erased], erase: bool | None) -> Outcome:
    """`theirs` is by the position of the same event here. With `erase` False, they are kept and never listed again."""
    problems, lagging = Problems(), []
    with log.transaction() as db:
        last = _decisions(log.store).get(log_id, TheirErasures(log_id))
        pruned = {log.store.at(position).event.session_id for position, erased in theirs.items() if erased.prune}  # type: ignore[union-attr]
        shared = needed_by_forks(log, db, pruned)
        plan = _plan(log, db, theirs)
        held = [
            stored.event for stored, new in changes(db, plan, problems) if new != (stored.event.data, stored.record)
        ]
        held = [event for event in held if erase or event.position not in set(last.kept)]
        protected = [event for event in held if event.session_id in shared]
        held = [event for event in held if event.session_id not in shared]
        positions = [event.position for event in held]
        if erase and held:
            reason = f"erased in the log {log_id}, and here on request"
            apply(log, db, changes(db, plan._replace(positions=positions), Problems()), reason, None)
            with log.store.private.changing() as private:
                private.note_redaction()
                for event in (event for event in held if event.position in theirs):
                    for text in _texts_taken_out(event.data, theirs[event.position].stored.event.data):
                        private.add_text(text)
            prunes = {event.session_id: erased.prune for event in held if (erased := theirs.get(event.position))}
            for name, prune in prunes.items():
                if prune:
                    note_prune(log, Prune(name, log.store.version(name), reason=prune.reason))
            lagging = reset_projections(db, log.projections)
        undecided = tuple(positions) if erase is None else ()
        decision = TheirErasures(log_id, undecided, (*last.kept, *positions) if erase is False else last.kept)
        if decision != last:
            log.write([seal_payload(MERGES_STREAM, decision, now())])
    remaining = [str(problem) for problem in problems.listed] if erase else []
    # Even with nothing left to mask: an earlier run may have been stopped, or blocked by a reader.
    if erase and theirs and (obstacle := erase_old_bytes(log, lagging)):
        remaining.append(obstacle)
    reasons = {event.session_id: erased.reason for event in held if (erased := theirs.get(event.position))}
    fate = {True: "erased here too", False: "kept here", None: "still here"}[erase]
    notices = [
        f"it has erased {plural(count, 'event')} of {name} ({reasons.get(name) or 'no reason given'}): {fate}"
        for name, count in Counter(event.session_id for event in held).items()
    ]
    notices += [
        f"it has pruned {name}, which is kept here because the fork {shared[name]} needs its history"
        for name in dict.fromkeys(event.session_id for event in protected)
    ]
    return Outcome(len(held) if erase else 0, len(undecided), notices, remaining)


def undecided(store: Store) -> dict[str, int]:
    """By the id of another log: how many events it has erased that this log still holds, with no decision made."""
    sql = (
        "SELECT count(*) FROM json_each(?) WHERE value NOT IN (SELECT position FROM erased_events WHERE redaction > ?)"
    )
    latest = {event.form["log_id"]: event for event in store.of_type("erasures", MERGES_STREAM)}
    counts = {
        name: store.fetch(sql, (str(event.form.get("undecided", [])), event.position))[0][0]
        for name, event in latest.items()
    }
    return {name: count for name, count in counts.items() if count}


def _texts_taken_out(data: str, masked: str) -> Iterator[str]:
    """The texts that the other log redacted, where one of ours shows exactly what its masks replaced."""
    for left, whole in product((text for text in strings_in(masked) if MASK in text != MASK), strings_in(data)):
        start, length = left.index(MASK), (len(whole) - len(left)) // left.count(MASK) + len(MASK)
        text = whole[start : start + length]
        if text != MASK and len(text) >= SECRET_LENGTH_MIN and left.replace(MASK, text) == whole:
            yield text


def _decisions(store: Store) -> dict[str, TheirErasures]:
    decisions = (cast(TheirErasures, event.payload) for event in store.of_type("erasures", MERGES_STREAM))
    return {decision.log_id: decision for decision in decisions}


def _plan(log: EventLog, db: Connection, theirs: Mapping[int, Erased]) -> Plan:
    """With the other readings of those events, and the records that hold them, of which the other log knows nothing."""
    events = {position: stored.event for position in theirs if (stored := log.store.at(position))}
    reworded = [event for position, event in events.items() if MASK in theirs[position].stored.event.data]
    readings = other_readings(db, reworded)
    carriers = spills_and_records(db, reworded)[1]

    def mask(event: Event, record: bytes | None) -> Content:
        erased = theirs.get(event.position)
        if erased and erased.prune:
            keep_project = (
                MASK not in f"{erased.stored.event.form.get('project')}{erased.stored.event.form.get('path')}"
            )
            return pruned_content(log, event, record, keep_project=keep_project)
        # Their erasure may only remove. Unless their content is ours with masks in it, all of ours is masked.
        data, raw = (erased.stored.event.data, erased.stored.record) if erased else (MASK, None)
        if (erased or event.position in readings) and MASK in data and not fits(event.data, data):
            is_same = erased and structural_values(data) == structural_values(event.data) and fits(data, event.data)
            event = event._replace(data=data if is_same else blank_data(event.data))
        if erased and raw != record and not origin_of(event.event_id):
            return Content(event.data, None)  # The bytes of a recorded exchange are dropped, and never masked.
        if record is None or is_stub(record) or (raw is None and event.position not in carriers):
            return Content(event.data, record)
        ours, left = (each.decode(errors="replace") for each in (record, raw or b""))
        if fits(ours, left):
            return Content(event.data, record)
        return Content(
            event.data,
            raw if raw and fits(left, ours) else blank_record(record, is_plain=event.type in ("spill", "damaged")),
        )

    return Plan(sorted({*theirs, *readings, *carriers}), mask)
