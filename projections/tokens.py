"""Model calls and their tokens: each call once, however many lines, forks and files repeat it."""

from collections.abc import Sequence
from sqlite3 import Connection
from typing import NamedTuple

from projections.events import Event
from projections.ownership import MAIN_THREAD, claim, rank
from projections.projection import Projection

COUNTERS = ("input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")

_SCHEMA = f"""
CREATE TABLE responses (
    response_key TEXT PRIMARY KEY,
    session_id TEXT NOT NULL,
    position INTEGER NOT NULL,
    occurred_at TEXT,
    claim INTEGER NOT NULL,
    model TEXT,
    stop_reason TEXT,
    input_tokens INTEGER,
    output_tokens INTEGER,
    cache_creation_input_tokens INTEGER,
    cache_read_input_tokens INTEGER,
    cache_creation_1h_input_tokens INTEGER
) WITHOUT ROWID;
CREATE INDEX responses_by_session ON responses (session_id);

CREATE VIEW token_totals AS
SELECT session_id,
    {", ".join(f"iif(count(response_key), sum({name}), 0) AS {name}" for name in COUNTERS)},
    iif(count(response_key), sum({" + ".join(COUNTERS)}), 0) AS total_tokens,
    count(response_key) AS responses,
    count(response_key) - count(output_tokens) AS unknown_responses
FROM sessions LEFT JOIN responses USING (session_id) GROUP BY session_id;
"""


class _Response(NamedTuple):
    response_key: str
    session_id: str
    position: int
    occurred_at: str | None
    claim: int
    model: str | None
    stop_reason: str | None
    input_tokens: int | None
    output_tokens: int | None
    cache_creation_input_tokens: int | None
    cache_read_input_tokens: int | None
    cache_creation_1h_input_tokens: int | None

    @property
    def usage(self) -> tuple[int | None, ...]:
        return self[7:]


_SAVE = f"INSERT OR REPLACE INTO responses VALUES ({', '.join('?' * len(_Response._fields))})"


def _fold(db: Connection, events: Sequence[Event]) -> None:
    for event in events:
        if event.type == "inheritance":
            keys = [(f"event {event_id}", event.session_id) for event_id in event.form["event_ids"]]
            db.executemany("DELETE FROM responses WHERE response_key = ? AND session_id = ?", keys)
        elif _is_response(event):
            _count(db, event)


def _is_response(event: Event) -> bool:
    if event.type not in ("message", "usage") or event.form.get("inherited"):
        return False
    form = event.form
    if event.type == "usage" or "usage" in form:
        return True
    return form["role"] == "assistant" and not form.get("injected") and not form.get("usage_elsewhere")


def _count(db: Connection, event: Event) -> None:
    form = event.form
    if "response_key" in form:
        key = f"key {form['response_key']}"
        rivals = db.execute("SELECT * FROM responses WHERE response_key = ?", (key,)).fetchall()
    elif "response_id" in form:
        # A subagent can replay a main-thread response under a new request id, so look at them all.
        stem = f"id {form['response_id']}"
        key = f"{stem} {form.get('request_id', '')}"
        sql = "SELECT * FROM responses WHERE response_key >= ? AND response_key < ?"
        rivals = db.execute(sql, (f"{stem} ", f"{stem}!")).fetchall()
    else:
        key, rivals = f"event {event.event_id}", []

    response = _response(key, event)
    for rival in map(_Response._make, rivals):
        if rival.claim == MAIN_THREAD != response.claim:
            return
        if response.claim == MAIN_THREAD != rival.claim:
            db.execute("DELETE FROM responses WHERE response_key = ?", (rival.response_key,))
        elif rival.response_key == key and (response := _merge(db, rival, response, "corrected" in form)) == rival:
            return
    db.execute(_SAVE, response)


def _response(key: str, event: Event) -> _Response:
    form, usage = event.form, event.form.get("usage")
    counters = [None if usage is None else usage.get(name, 0) for name in COUNTERS]
    one_hour = None if usage is None else usage.get("cache_creation_1h_input_tokens")
    place = (event.session_id, event.position, event.occurred_at, claim(form))
    return _Response._make((key, *place, form.get("model"), form.get("stop_reason"), *counters, one_hour))


def _merge(db: Connection, old: _Response, new: _Response, is_corrected: bool) -> _Response:
    """Two sightings of one call. A streamed response grows, so the larger usage is the final one."""
    if old.session_id == new.session_id:
        owner = min(old, new, key=lambda copy: (copy.claim, copy.occurred_at is None))
    else:
        owner = min(old, new, key=lambda copy: rank(db, copy.claim, copy.session_id, copy.occurred_at))
    fullest = new if is_corrected else max(new, old, key=_fullness)
    model = fullest.model or old.model or new.model
    stop_reason = fullest.stop_reason or old.stop_reason or new.stop_reason
    return _Response._make((*owner[:5], model, stop_reason, *fullest.usage))


def _fullness(response: _Response) -> tuple[int, int]:
    output = -1 if response.output_tokens is None else response.output_tokens
    return output, sum(filter(None, response.usage))


TOKENS = Projection("tokens", 1, _SCHEMA, _fold)
