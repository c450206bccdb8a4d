"""Model calls and their tokens: each call once, however many lines, forks and files repeat it."""

from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple

from projections import copies
from projections.copies import forks, proxied
from projections.events import Event
from projections.ownership import MAIN_THREAD, claim, rank
from projections.projection import Projection
from projections.usage import COUNTERS, Usage, call_key, final_usage, reports_a_call, usage_in

_SCHEMA = f"""
CREATE TABLE responses (
    response_key TEXT PRIMARY KEY,
    session_id TEXT NOT NULL,
    position INTEGER NOT NULL,
    occurred_at TEXT,
    claim INTEGER NOT NULL,
    model TEXT,
    stop_reason TEXT,
    door INTEGER NOT NULL,
    input_tokens INTEGER,
    output_tokens INTEGER,
    cache_creation_input_tokens INTEGER,
    cache_read_input_tokens INTEGER,
    cache_creation_1h_input_tokens INTEGER,
    audio_input_tokens INTEGER,
    audio_output_tokens INTEGER,
    audio_cache_read_tokens INTEGER,
    tier TEXT,
    reported_microdollars INTEGER,
    image_output_tokens INTEGER,
    web_searches INTEGER,
    billed_microdollars INTEGER
) WITHOUT ROWID;
CREATE INDEX responses_by_session ON responses (session_id, position);
CREATE INDEX responses_by_time ON responses (occurred_at, door);

CREATE TABLE reported_totals (
    session_id TEXT NOT NULL,
    model TEXT NOT NULL,
    {", ".join(f"{name} INTEGER NOT NULL" for name in COUNTERS)},
    reported_microdollars INTEGER,
    position INTEGER NOT NULL,
    first_position INTEGER NOT NULL,  -- Of the session's first totals.
    PRIMARY KEY (session_id, model)
) WITHOUT ROWID;

CREATE VIEW token_totals AS
SELECT session_id,
    {", ".join(f"iif(count(response_key), sum({name}), 0) AS {name}" for name in COUNTERS)},
    iif(count(response_key), sum({" + ".join(COUNTERS)}), 0) AS total_tokens,
    count(response_key) AS responses,
    count(response_key) - count(output_tokens) AS unknown_responses
FROM sessions LEFT JOIN responses USING (session_id) GROUP BY session_id;
"""


class _Response(NamedTuple):
    """A row of `responses`, up to its usage."""

    response_key: str
    session_id: str
    position: int
    occurred_at: str | None
    claim: int
    model: str | None
    stop_reason: str | None
    door: int


_USAGE_START = len(_Response._fields)
_SAVE = f"INSERT OR REPLACE INTO responses VALUES ({', '.join('?' * (_USAGE_START + len(Usage._fields)))})"
_HAS_USAGE = "SELECT 1 FROM responses WHERE session_id = ? AND output_tokens IS NOT NULL"


def _fold(db: Connection, events: Sequence[Event]) -> None:
    has_recordings = None
    for event in events:
        if event.type == "totals":
            _keep_reported_totals(db, event)
        elif _is_counted(event):
            is_recorded = proxied.door_of(event) >= proxied.CLIENT
            if is_recorded or has_recordings is None:
                has_recordings = is_recorded or bool(
                    db.execute("SELECT max(position) FROM proxied_calls").fetchone()[0]
                )
            if is_recorded and (key := proxied.find_original(db, event)):
                _count_copy(db, event, key)
            elif event.session_id != proxied.PLAYBACKS_STREAM:
                found = proxied.find_copies(db, event) if has_recordings else []
                for copy in found:
                    _uncount(db, copy)
                _count(db, event)
                for copy in found:
                    _count_copy(db, copy, call_key(event.event_id, event.form))
    for event in filter(_is_counted, forks.find_copies(db, events)):
        if not db.execute("SELECT 1 FROM copied_events WHERE position = ?", (event.position,)).fetchone():
            _count(db, event)
        elif call_key(event.event_id, event.form).startswith("event "):  # A call with an id is counted once anyway.
            _uncount(db, event)


def _is_counted(event: Event) -> bool:
    is_call = event.type in ("message", "usage") and reports_a_call(event.type, event.form)
    return is_call and not event.form.get("inherited")


def _uncount(db: Connection, event: Event) -> None:
    sql = "DELETE FROM responses WHERE response_key = ? AND position = ?"
    db.execute(sql, (call_key(event.event_id, event.form), event.position))


def _count_copy(db: Connection, copy: Event, key: str) -> None:
    """The proxy saw the whole answer, so it may know the call's usage better. A call that was played cost nothing."""
    row = db.execute("DELETE FROM responses WHERE response_key = ? RETURNING *", (key,)).fetchone()
    if row and copy.session_id != proxied.PLAYBACKS_STREAM:
        db.execute(_SAVE, row[:_USAGE_START] + final_usage(Usage._make(row[_USAGE_START:]), copy.form))


def _count(db: Connection, event: Event) -> None:
    form = event.form
    key, usage = call_key(event.event_id, form), usage_in(form)
    if form.get("late"):
        db.execute("DELETE FROM responses WHERE response_key GLOB 'awaited *' AND +session_id = ?", (event.session_id,))
    elif form.get("awaited") and db.execute(_HAS_USAGE, (event.session_id,)).fetchone():
        return
    where = (event.session_id, _position_of_call(db, event), event.occurred_at)
    response = _Response(key, *where, claim(form), form.get("model"), form.get("stop_reason"), proxied.door_of(event))
    for row in _earlier_reports(db, key, form):
        earlier = _Response._make(row[:_USAGE_START])
        if earlier.claim == MAIN_THREAD != response.claim:
            return
        if response.claim == MAIN_THREAD != earlier.claim:
            db.execute("DELETE FROM responses WHERE response_key = ?", (earlier.response_key,))
        elif earlier.response_key == key:
            final = final_usage(Usage._make(row[_USAGE_START:]), form)
            response, usage = _merge(db, earlier, response, is_later_final=final.counters == usage.counters), final
            if response + usage == row:
                return
    db.execute(_SAVE, response + usage)


def _position_of_call(db: Connection, event: Event) -> int:
    """A call that was reported late belongs just before the first message that followed it, in the turn of its time."""
    if event.type != "usage" or not event.form.get("late"):
        return event.position
    sql = """
        SELECT position FROM events WHERE session_id = :session AND version < (
            SELECT min(version) FROM events WHERE session_id = :session AND position < :position
            AND type = 'message' AND occurred_at > :time
        ) ORDER BY version DESC LIMIT 1
    """
    report = {"session": event.session_id, "position": event.position, "time": event.occurred_at}
    row = db.execute(sql, report).fetchone()
    return row[0] if row else event.position


def _earlier_reports(db: Connection, key: str, form: dict[str, Any]) -> list[Any]:
    if key.startswith("event "):  # With no id, no other event can report it.
        return []
    if key.startswith("id "):
        # A subagent can replay a response of the main thread under a new request id, so look at them all.
        stem = call_key("", {"response_id": form["response_id"]})
        sql = "SELECT * FROM responses WHERE response_key >= ? AND response_key < ?"
        return db.execute(sql, (stem, f"{stem[:-1]}!")).fetchall()
    return db.execute("SELECT * FROM responses WHERE response_key = ?", (key,)).fetchall()


def _merge(db: Connection, earlier: _Response, later: _Response, *, is_later_final: bool) -> _Response:
    """Two reports of one call: the session that owns it, with the details of the report whose usage is final."""
    if earlier.session_id == later.session_id:
        owner = min(earlier, later, key=lambda copy: (copy.claim, copy.occurred_at is None))
    else:
        owner = min(earlier, later, key=lambda copy: rank(db, copy.claim, copy.session_id, copy.occurred_at))
    final, other = (later, earlier) if is_later_final else (earlier, later)
    return owner._replace(model=final.model or other.model, stop_reason=final.stop_reason or other.stop_reason)


def _keep_reported_totals(db: Connection, event: Event) -> None:
    sql = "DELETE FROM reported_totals WHERE session_id = ? RETURNING first_position"
    first = min((position for (position,) in db.execute(sql, (event.session_id,))), default=event.position)
    for total in event.form["models"]:
        usage = usage_in(total)
        row = (event.session_id, total["model"], *usage.counters, usage.reported_microdollars, event.position, first)
        db.execute("INSERT OR REPLACE INTO reported_totals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)


TOKENS = Projection("tokens", 5, _SCHEMA + copies.SCHEMA + forks.SCHEMA + proxied.SCHEMA, _fold)
