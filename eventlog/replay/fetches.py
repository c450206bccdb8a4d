"""HTTP exchanges that are no model calls, such as those with a tool's server.

One is two `fetch` actions with the same id: the request, written before it is sent, and the response. The source record
of each is a line of JSON and then the body.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from eventlog.errors import BadInput
from eventlog.log import EventLog
from eventlog.model.event import Event
from eventlog.model.jsontext import parse_json
from eventlog.model.payloads import Action
from eventlog.replay.comparing import Wording, by_path
from eventlog.replay.steps import kept_bytes

ID_PREFIX = "http "


class FetchRequest(NamedTuple):
    method: str
    url: str
    body: bytes = b""

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc

    def wording(self) -> Wording:
        line = f"{self.method} {self.url}"
        with suppress(BadInput):
            if isinstance(form := parse_json(self.body, finite=True), dict):
                fields = {path: text for key, value in sorted(form.items()) for path, text in by_path(key, value)}
                return Wording(fields, [("request", line)])
        return Wording({}, [("request", line), ("body", self.body.decode(errors="backslashreplace"))])


class FetchResponse(NamedTuple):
    status: int | None  # None if no response came.
    headers: list[list[str]]
    # "open": the program stopped listening before the server stopped. "broken": the connection was lost.
    ending: Literal["whole", "open", "broken"] = "whole"
    body: bytes = b""

    @property
    def is_outage(self) -> bool:
        return self.status is None or self.status == 429 or self.status >= 500


class Fetch(NamedTuple):
    action_id: str
    session_id: str
    end: Event
    request: FetchRequest  # With no method if its bytes were erased.
    response: FetchResponse | None = None  # None if the run was killed first, or if its bytes were erased.
    is_erased: bool = False


def as_record(part: FetchRequest | FetchResponse) -> bytes:
    head = part._asdict()
    body: bytes = head.pop("body")
    return json.dumps(head).encode() + b"\n" + body


def recorded_fetches(log: EventLog, session_ids: Iterable[str]) -> list[Fetch]:
    """In the order in which they were sent."""
    fetches: dict[str, Fetch] = {}
    actions = [
        (event, session_id, action)
        for session_id in session_ids
        for event in log.recording(session_id).events
        if event.type == "action" and isinstance(action := event.payload, Action)
    ]
    for event, session_id, action in sorted(actions, key=lambda found: found[0].position):
        if not action.action_id or not action.action_id.startswith(ID_PREFIX):
            continue
        fields = _fields(kept_bytes(log, event))
        if sent := fetches.get(action.action_id):
            response = FetchResponse(**fields) if fields else None
            fetch = sent._replace(end=event, response=response, is_erased=sent.is_erased or not fields)
        else:
            request = FetchRequest(**fields) if fields else FetchRequest("", action.target)
            fetch = Fetch(action.action_id, session_id, event, request, is_erased=not fields)
        fetches[action.action_id] = fetch
    return list(fetches.values())


def _fields(record: bytes | None) -> dict[str, Any] | None:
    if record is None:
        return None
    head, _, body = record.partition(b"\n")
    fields: dict[str, Any] = json.loads(head)
    return fields | {"body": body}
