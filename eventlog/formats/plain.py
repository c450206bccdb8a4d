"""Messages in the log's own form, one a line."""

from collections.abc import Iterator
from typing import Any

import attrs

from eventlog.apis.anthropic.content import read_usage
from eventlog.errors import BadInput
from eventlog.formats.base import Agent, Draft, Format
from eventlog.formats.tiling import is_blank
from eventlog.model.codec import structure
from eventlog.model.fields import Record, optional
from eventlog.model.jsontext import parse_json
from eventlog.model.messages import ConversationMessage


def is_message(record: object) -> bool:
    return isinstance(record, dict) and "role" in record and "blocks" in record


def read_message(form: Record, **fields: Any) -> ConversationMessage:
    """The message with this form, as other writers keep it: with null counters, or blocks of new kinds."""
    usage = read_usage(optional(form, "usage", dict))
    message = structure(form | {"usage": None}, ConversationMessage)
    return attrs.evolve(message, usage=usage, **fields) if usage or fields else message


class PlainMessages(Format):
    name = "messages"

    @classmethod
    def recognises(cls, record: Record) -> bool:
        return is_message(record)

    def parse(self, record: Record) -> Iterator[Draft]:
        yield Draft(read_message(record), self.time(record.get("timestamp")))


def read_strictly(raw: bytes) -> list[ConversationMessage]:
    """The messages in one JSON value, or in one a line. No source is kept, so nothing unknown is let go."""
    try:
        value = parse_json(raw)
        forms = value if isinstance(value, list) else [value]
        numbered = {f"message {number}": form for number, form in enumerate(forms, 1)}
    except BadInput as error:
        if raw.split(b"\n", 1)[0].strip() in (b"[", b"{"):
            raise BadInput(f"one document: {error}") from None
        lines = enumerate(raw.split(b"\n"), 1)
        numbered = {f"line {number}": line for number, line in lines if line and not is_blank(line)}
    if not numbered:
        raise BadInput("line 1: there is no message")
    messages = []
    for where, form in numbered.items():
        try:
            form = parse_json(form) if isinstance(form, bytes) else form
            if isinstance(form, dict) and isinstance(usage := form.get("usage"), dict):
                form["usage"] = {name: count for name, count in usage.items() if count is not None} or None
            messages.append(structure(form, ConversationMessage, refuse="blocks and keys"))
        except BadInput as error:
            raise BadInput(f"{where}: {error}") from None
    return messages


AGENT = Agent("Plain messages", (PlainMessages,))
