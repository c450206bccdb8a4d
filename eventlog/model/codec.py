"""Payloads to the `type` and `data` columns of an event, and back."""

import json
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

import attrs

from eventlog.model.jsontext import from_data, to_data
from eventlog.model.messages import BLOCK_CLASSES, FORMS, ConversationMessage, TokenUsage
from eventlog.model.payloads import EVENT_TYPES, PAYLOAD_CLASSES, Payload

if TYPE_CHECKING:
    import cattrs

structure, unstructure = FORMS.structure, FORMS.unstructure


def encode(payload: Payload) -> tuple[str, str]:
    """The `type` and `data` columns for a payload."""
    if type(payload) not in EVENT_TYPES:
        raise TypeError(f"expected a ConversationMessage, not {type(payload).__name__}")
    return EVENT_TYPES[type(payload)], to_data(unstructure(payload))


def decode(event_type: str, data: str) -> Payload | None:
    """The payload in an event's columns, or None for a type from a later release."""
    payload_class = PAYLOAD_CLASSES.get(event_type)
    return structure(from_data(data), payload_class) if payload_class else None


def decode_all(columns: Iterable[tuple[str, str]]) -> list[Payload | None]:
    """Like `decode` for each `type` and `data`, but faster: it trusts the checks made when they were written."""
    read_message, parse = _stored_converter().get_structure_hook(ConversationMessage), json.JSONDecoder().raw_decode
    return [
        (event_type == "message" and read_message(parse(data)[0], ConversationMessage)) or decode(event_type, data)
        for event_type, data in columns
    ]


@cache
def _stored_converter() -> "cattrs.Converter":
    """For messages from the log: each form becomes its object's attributes, and the class supplies the defaults.

    It gives None for what needs the full converter: an exact form, attachments, or keys from a later release.
    """
    from cattrs import Converter

    classes = (ConversationMessage, TokenUsage, *BLOCK_CLASSES)
    has_keys = {cls: (set(attrs.fields_dict(cls)) - {"attachments"}).issuperset for cls in classes}
    block_classes = {cls.block_type: cls for cls in BLOCK_CLASSES}
    new, set_attribute = object.__new__, object.__setattr__

    def fill(cls: Any, form: dict[str, Any]) -> Any:
        if not has_keys[cls](form):
            raise KeyError
        set_attribute(instance := new(cls), "__dict__", form)
        return instance

    def read_message(form: dict[str, Any], cls: type) -> Any:
        try:
            form["blocks"] = tuple([fill(block_classes[block.pop("type")], block) for block in form["blocks"]])
            if "usage" in form:
                form["usage"] = fill(TokenUsage, form["usage"])
            return fill(cls, form)
        except (KeyError, TypeError):
            return None

    converter = Converter()
    converter.register_structure_hook(ConversationMessage, read_message)
    return converter
