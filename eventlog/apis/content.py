"""What the content of messages has in common across APIs."""

from collections.abc import Callable, Sequence
from typing import Any

from eventlog.errors import BadInput
from eventlog.model.fields import Record, objects
from eventlog.model.jsontext import dump_json
from eventlog.model.messages import ContentBlock, Role, TextBlock, ToolResultBlock


def as_text(value: Any) -> str:
    """Arguments and outputs are strings in the log, whatever their source made them."""
    return "" if value is None else value if isinstance(value, str) else dump_json(value)


def blocks_of(content: Any, read_part: Callable[[Record], ContentBlock]) -> tuple[ContentBlock, ...]:
    """Content is missing, a string, or a list of parts."""
    if content is None:
        return ()
    if isinstance(content, str):
        return (TextBlock(content),)
    if not isinstance(content, list):
        raise BadInput(f"content must be a string or a list, not {type(content).__name__}")
    return tuple(map(read_part, objects(content)))


def role_of(role: Role, blocks: tuple[ContentBlock, ...]) -> Role:
    """Some APIs send tool results as the user. In the log they have a role of their own."""
    is_results = role == "user" and blocks and all(isinstance(block, ToolResultBlock) for block in blocks)
    return "tool" if is_results else role


def result_of(
    call_id: str, parts: Sequence[ContentBlock], *, name: str = "", is_error: bool | None = None
) -> ToolResultBlock:
    """The texts among the parts are the result's output, and the others its attachments."""
    output = "\n".join(part.text for part in parts if isinstance(part, TextBlock))
    attachments = tuple(part for part in parts if not isinstance(part, TextBlock))
    return ToolResultBlock(call_id, name, output, is_error, attachments=attachments)
