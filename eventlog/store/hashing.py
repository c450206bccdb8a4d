"""The bytes that are hashed. They are frozen, and specified in docs/schema.md."""

import hashlib

from eventlog.model.event import Event

SALT_BYTES = 16
_NULL = b"\xff\xff\xff\xff"


def commit(salt: bytes, data: str, record: bytes | None) -> bytes:
    """A salted hash of an event's content. Once the salt is gone, it tells nothing about the content."""
    return hashlib.sha256(_framed(b"eventlog content 1", salt, data.encode(), record)).digest()


def leaf_hash(log_id: str, event: Event, commitment: bytes) -> bytes:
    """The RFC 6962 leaf of an event: its envelope and its commitment, without its data."""
    entry = _framed(
        b"eventlog event 1",
        log_id.encode(),
        b"%d" % event.position,
        event.session_id.encode(),
        b"%d" % event.version,
        event.event_id.encode(),
        event.type.encode(),
        None if event.occurred_at is None else event.occurred_at.encode(),
        event.recorded_at.encode(),
        commitment,
    )
    return hashlib.sha256(b"\0" + entry).digest()


def node(left: bytes, right: bytes) -> bytes:
    """The RFC 6962 hash of an inner node."""
    return hashlib.sha256(b"\1" + left + right).digest()


def _framed(*fields: bytes | None) -> bytes:
    return b"".join([_NULL if field is None else len(field).to_bytes(4) + field for field in fields])
