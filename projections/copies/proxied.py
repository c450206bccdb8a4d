"""A call that was recorded, and that the program also wrote down: in its transcript, or with a recorder of its own.

The account that is nearer to the program is the original, since it tells a prompt from what was put around it. The
other answer is the copy, with what its request added. Only ids, counters and times are compared, so erasing changes
no count.
"""

from datetime import datetime, timedelta
from sqlite3 import Connection
from typing import Any, NamedTuple

from projections.copies.lacking import has_less
from projections.events import Event, at, own_events
from projections.origins import origin_of
from projections.ownership import NESTED
from projections.usage import COUNTERS, call_key, usage_in

# A playback notes each answer here, because an agent writes it to its transcript as if it had been paid for.
PLAYBACKS_STREAM = "$playbacks"
# An agent writes a call down a moment after its answer has arrived, or before it even sends the request.
WRITTEN_AFTER_MAX_S, _WRITTEN_BEFORE_MAX_S = 10, 600
# Who wrote a call down, from the nearest to the program.
TRANSCRIPT, APPEND, CLIENT, PROXY = range(4)

SCHEMA = """
CREATE TABLE proxied_calls (
    position INTEGER PRIMARY KEY,
    door INTEGER NOT NULL,
    occurred_at TEXT,
    response_id TEXT,
    output_tokens INTEGER,
    original_key TEXT  -- The `response_key` of the same call in the program's own account.
);
CREATE INDEX proxied_calls_by_time ON proxied_calls (occurred_at, door) WHERE original_key IS NULL;
CREATE INDEX proxied_calls_by_id ON proxied_calls (response_id) WHERE response_id IS NOT NULL;
CREATE INDEX proxied_calls_by_original ON proxied_calls (original_key) WHERE original_key IS NOT NULL;
"""


class _Account(NamedTuple):
    """What a program wrote down of a call."""

    key: str
    event: Event
    counters: tuple[Any, ...]


def call_flags(form: dict[str, Any]) -> dict[str, Any] | None:
    """What a recorder noted of the call that a message answers. None for any other event."""
    flags = (form.get("native") or {}).get("call")
    return flags if isinstance(flags, dict) else None


def door_of(event: Event) -> int:
    if (flags := call_flags(event.form)) is not None:
        return PROXY if "proxy" in flags else CLIENT
    return PROXY if event.session_id == PLAYBACKS_STREAM else TRANSCRIPT if origin_of(event.event_id) else APPEND


def find_original(db: Connection, call: Event) -> str | None:
    """Take note of a recorded call. Returns the key under which it is counted already, if it is."""
    door, response_id, output = door_of(call), call.form.get("response_id"), usage_in(call.form).output_tokens
    row = (call.position, door, call.occurred_at, response_id, output)
    db.execute("INSERT INTO proxied_calls VALUES (?, ?, ?, ?, ?, NULL)", row)
    select = f"SELECT position, response_key, {', '.join(COUNTERS)} FROM responses WHERE door < ?5 AND claim < {NESTED}"
    sql = f"""
        SELECT * FROM (
            {select} AND response_key >= 'id ' || ?1 || ' ' AND response_key < 'id ' || ?1 || '!'
            UNION {select} AND occurred_at BETWEEN ?2 AND ?3 AND output_tokens = ?4
        ) WHERE NOT EXISTS (SELECT 1 FROM proxied_calls WHERE original_key = response_key AND door = ?5)
        ORDER BY position
    """
    period = _around(call, _WRITTEN_BEFORE_MAX_S, WRITTEN_AFTER_MAX_S)
    for position, key, *counters in db.execute(sql, (response_id, *period, output, door)).fetchall():
        if _is_same(call, account := _Account(key, at(db, position), tuple(counters))):
            _pair(db, call, account, call.position)
            return account.key
    return None


def find_copies(db: Connection, report: Event) -> list[Event]:
    """The recorded calls that an event reports too: at most one from each door that is further from the program."""
    form = report.form
    account = _Account(call_key(report.event_id, form), report, usage_in(form).counters)
    sql = """
        SELECT 0, door, position FROM proxied_calls WHERE original_key = ?6
        UNION SELECT 1, door, position FROM proxied_calls WHERE response_id = ?1 AND +original_key IS NULL AND door > ?5
        UNION SELECT 1, door, position FROM proxied_calls INDEXED BY proxied_calls_by_time
        WHERE original_key IS NULL AND occurred_at BETWEEN ?2 AND ?3 AND door > ?5 AND output_tokens = ?4
        ORDER BY 1, 2, 3
    """
    period, copies = _around(report, WRITTEN_AFTER_MAX_S, _WRITTEN_BEFORE_MAX_S), {}
    values = (form.get("response_id"), *period, account.counters[1], door_of(report), account.key)
    for is_free, door, position in db.execute(sql, values).fetchall():
        if door not in copies and not (is_free and (form.get("nested") or not _is_same(at(db, position), account))):
            copies[door] = at(db, position)
            # Again, since a resumed session's copy may have come first.
            _pair(db, copies[door], account, report.position)
    return list(copies.values())


def is_shown_beside_original(db: Connection, session_id: str) -> bool:
    """Whether pruning the session would hide one of its copies."""
    sql = "SELECT 1 FROM copied_events WHERE session_id = ?1 AND original_session_id = ?1 AND NOT is_hidden"
    return bool(db.execute(sql, (session_id,)).fetchone())


def _is_same(call: Event, account: _Account) -> bool:
    """For a call and an account that have the same id, or else the same output at about the same time."""
    own, counters = account.event, usage_in(call.form).counters
    if door_of(own) == APPEND and (own.session_id == call.session_id or door_of(call) == CLIENT):
        return False  # One recorder wrote both, as when a request makes several calls.
    response_id = own.form.get("response_id") if call_key(own.event_id, own.form) == account.key else None
    if response_id is None:
        return bool(counters[1]) and counters == account.counters
    # An event has a key of its own where ids may be reused. A played answer has the id of the call that was paid for.
    is_sure = "response_key" not in {*call.form, *own.form} or counters[1] == account.counters[1]
    return response_id == call.form.get("response_id") and is_sure and call.session_id != PLAYBACKS_STREAM


def _pair(db: Connection, call: Event, account: _Account, found_at: int) -> None:
    db.execute("UPDATE proxied_calls SET original_key = ? WHERE position = ?", (account.key, call.position))
    original, copies = account.event, [call]
    is_beside = original.session_id == call.session_id
    if call.session_id == PLAYBACKS_STREAM:
        return
    if origin_of(original.event_id) or not is_beside:  # Two recorders in one session share the request.
        left_out: set[str] = set()  # What the session had that the request did not.
        is_earlier = False  # A request's settings come before its messages.
        for event in own_events(db, call.session_id, call.position, backwards=True):
            if event.type == "message" and call_flags(event.form) is not None:
                break
            left_out.update(event.form["event_ids"] if event.type == "retraction" else ())
            is_earlier |= event.type == "request"
            is_own = event.type == "message" and (is_earlier or event.event_id in left_out)
            is_requested = not (origin_of(event.event_id) or is_own)
            copies += [event] if is_requested and event.type in ("message", "retraction", "repeat") else []
    is_hidden = is_beside and not has_less(db, original, copies)
    sql = """
        INSERT INTO copied_events VALUES (?1, ?2, ?3, ?4, ?5)
        ON CONFLICT DO UPDATE SET (found_at, is_hidden, original_session_id) = (?3, ?4, ?5) WHERE ?4 > is_hidden
    """
    db.executemany(sql, [(copy.position, call.session_id, found_at, is_hidden, original.session_id) for copy in copies])


def _around(event: Event, before_s: int, after_s: int) -> list[str | None]:
    return [shifted(event.occurred_at, seconds) for seconds in (-before_s, after_s)]


def shifted(time: str | None, seconds: int) -> str | None:
    try:
        moment = datetime.fromisoformat(time or "") + timedelta(seconds=seconds)
    except (OverflowError, ValueError):  # It has no time, or is at the edge of the calendar.
        return time
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
