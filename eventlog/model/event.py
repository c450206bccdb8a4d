"""An event as it is read from the log."""

import json
from typing import Any, NamedTuple

from eventlog.model.codec import decode
from eventlog.model.payloads import Payload


class Event(NamedTuple):
    position: int
    session_id: str
    version: int
    event_id: str
    type: str
    occurred_at: str | None
    recorded_at: str
    data: str

    @property
    def form(self) -> dict[str, Any]:
        """`data` as a dict, parsed on each use."""
        form: dict[str, Any] = json.loads(self.data)
        return form

    @property
    def payload(self) -> Payload | None:
        """`data` as a typed object, decoded on each use; None for a type from a later release."""
        return decode(self.type, self.data)
