"""An event on its way into the file, and an event as it is stored, with its hashes and source record."""

import os
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from eventlog.errors import BadInput, PastLimit, WrongType
from eventlog.model.codec import unstructure
from eventlog.model.event import Event
from eventlog.model.jsontext import RECORD_BYTES_MAX, readable, to_data
from eventlog.model.payloads import EVENT_TYPES, REDACTIONS_STREAM, RESERVED_PREFIX, Payload, RedactedEvent, Redaction
from eventlog.model.times import now
from eventlog.store.hashing import SALT_BYTES, commit
from eventlog.store.records import pack, unpack

ID_LENGTH_MAX = 512
# Keeps a redaction event within the size limit, whatever its targets' ids are.
TARGETS_PER_EVENT_MAX = 20_000


class SealedEvent(NamedTuple):
    """An event that is hashed but has no position yet. Sealing needs no database, so no writer waits for it."""

    session_id: str
    event_id: str
    type: str
    occurred_at: str | None
    data: str
    salt: bytes
    commitment: bytes
    packed_record: bytes | None = None
    recorded_at: str | None = None  # Set only for an event that comes from another log.
    form: dict[str, Any] | None = None  # `data` before it became JSON, which saves the folds from parsing it.
    # The rest is for the gate.
    masked_because: str | None = None  # If its content is masked: the reason for the redaction that will list it.
    restates: tuple[str, ...] = ()  # If its record says an erased event again: all the logged events that it says.
    is_history: bool = False  # A recorded program said it before, and has now sent it again.


class StoredEvent(NamedTuple):
    event: Event
    salt: bytes
    commitment: bytes
    leaf: bytes
    packed_record: bytes | None

    @classmethod
    def of_row(cls, row: Sequence[Any]) -> "StoredEvent":
        return cls(Event._make(row[:-4]), *row[-4:])

    @property
    def record(self) -> bytes | None:
        """The bytes of the source record that this event carries, if it carries one."""
        return None if self.packed_record is None else unpack(self.packed_record, self.event.data)

    def sealed(self) -> SealedEvent:
        """For an exact copy of the log."""
        _, session_id, _, event_id, kind, occurred_at, recorded_at, data = self.event
        return SealedEvent(
            session_id, event_id, kind, occurred_at, data, self.salt, self.commitment, self.packed_record, recorded_at
        )

    @property
    def is_masked(self) -> bool:
        """Whether the content is no longer what was committed to, as after a redaction."""
        return commit(self.salt, self.event.data, self.record) != self.commitment


def seal(
    session_id: str,
    event_id: str,
    event_type: str,
    data: str,
    occurred_at: str | None,
    record: bytes | None = None,
    form: dict[str, Any] | None = None,
) -> SealedEvent:
    check_id("session id", session_id)
    check_id("event id", event_id)
    check_size(data)
    salt = os.urandom(SALT_BYTES)
    packed = None if record is None else pack(record, data)
    commitment = commit(salt, data, record)
    if '"exact":' in data:  # Folds must see what SQL sees, which here is not the form that was given.
        form = None
    return SealedEvent(session_id, event_id, event_type, occurred_at, data, salt, commitment, packed, None, form)


def seal_payload(
    session_id: str,
    payload: Payload,
    occurred_at: str | None,
    event_id: str | None = None,
    record: bytes | None = None,
) -> SealedEvent:
    """Encode and seal a payload. It gets a new event id unless one is given."""
    if type(payload) not in EVENT_TYPES:
        raise WrongType(f"expected a ConversationMessage, not {type(payload).__name__}")
    form, event_id = unstructure(payload), new_event_id() if event_id is None else event_id
    return seal(session_id, event_id, EVENT_TYPES[type(payload)], to_data(form), occurred_at, record, form)


def redaction_events(targets: Sequence[tuple[str, bytes]], reason: str | None) -> Iterator[SealedEvent]:
    """Each target is the id of a masked event, with the commitment to what is left of it."""
    for start in range(0, len(targets), TARGETS_PER_EVENT_MAX):
        some = targets[start : start + TARGETS_PER_EVENT_MAX]
        redaction = Redaction(tuple(RedactedEvent(event_id, left.hex()) for event_id, left in some), reason)
        yield seal_payload(REDACTIONS_STREAM, redaction, now())


def new_event_id() -> str:
    """Time first, so that the index of ids grows at its end however large the log is."""
    return f"{time.time_ns() // 1000:014x}{os.urandom(9).hex()}"


def check_session_id(session_id: str) -> None:
    check_id("session id", session_id)
    if session_id.startswith(RESERVED_PREFIX):
        raise BadInput(f"the session id {session_id} begins with {RESERVED_PREFIX}, which is reserved")


def check_id(what: str, value: str) -> None:
    if not isinstance(value, str):
        raise WrongType(f"the {what} must be str, not {type(value).__name__}")
    if not 0 < len(value) <= ID_LENGTH_MAX:
        raise BadInput(f"the {what} must have 1 to {ID_LENGTH_MAX} characters")
    if not value.isprintable() and readable(value) != value:
        raise BadInput(f"the {what} {value!r:.60} contains a NUL or is not valid Unicode")


def check_size(data: str) -> None:
    if len(data) > RECORD_BYTES_MAX // 4 and len(data.encode()) > RECORD_BYTES_MAX:
        raise PastLimit(f"the event is larger than the limit of {RECORD_BYTES_MAX >> 20} MiB")
