"""Payloads to the `type` and `data` columns of an event, and back."""

from eventlog.errors import WrongType
from eventlog.model.jsontext import from_data, to_data
from eventlog.model.messages import FORMS
from eventlog.model.payloads import EVENT_TYPES, PAYLOAD_CLASSES, Payload

structure, unstructure = FORMS.structure, FORMS.unstructure


def encode(payload: Payload) -> tuple[str, str]:
    """The `type` and `data` columns for a payload."""
    if type(payload) not in EVENT_TYPES:
        raise WrongType(f"expected a ConversationMessage, not {type(payload).__name__}")
    return EVENT_TYPES[type(payload)], to_data(unstructure(payload))


def decode(event_type: str, data: str) -> Payload | None:
    """The payload in an event's columns, or None for a type from a later release."""
    payload_class = PAYLOAD_CLASSES.get(event_type)
    return structure(from_data(data), payload_class) if payload_class else None
