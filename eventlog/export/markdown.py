"""A session as Markdown. What a transcript says is fenced or escaped, so it can't become a link, an image or HTML."""

import re
from collections.abc import Callable, Iterator
from datetime import tzinfo
from typing import Any

from eventlog.display import local_time, printable
from eventlog.export.unpruned import unpruned
from eventlog.log import EventLog
from eventlog.model.messages import ContentBlock, ConversationMessage, OpaqueBlock, TextBlock, ThinkingBlock
from eventlog.model.payloads import MASK
from eventlog.session import Session
from eventlog.timeline import Entry, describe, timeline
from projections.filters import PRUNED
from projections.tool_calls import ToolCall

_OUTCOMES = {
    "ok": "ok",
    "error": "failed",
    "unknown": "outcome unknown",
    "unanswered": "unanswered",
    "orphan": "a result with no call",
}
# CommonMark's inline marks, and those that GitHub adds for tables, strikes, maths, mentions and bare addresses.
_MARKS = re.compile(r"[\\`*_\[\]<>&#|~$@]|:(?=//)|(?<=www)\.", re.IGNORECASE)

Conceal = Callable[[Any], Any]  # Masks the credentials in a value. It comes first, since escaping would disguise them.


def markdown(
    log: EventLog, session: Session, tz: tzinfo | None, conceal: Conceal = lambda value: value
) -> Iterator[str]:
    """The document in pieces, each ending in a blank line."""
    return (f"{printable(paragraph)}\n\n" for paragraph in _paragraphs(log, session, tz, conceal))


def _paragraphs(log: EventLog, session: Session, tz: tzinfo | None, conceal: Conceal) -> Iterator[str]:
    session, pruned = unpruned(log, session)
    title = None if pruned and session.title in (MASK, PRUNED) else conceal(session.title)
    yield f"# {_escaped(title or session.session_id)}"
    parent = f" · subagent of {_code(session.parent_session_id)}" if session.parent_session_id else ""
    yield f"Session {_code(session.session_id)}{parent} · {session.status.replace('_', ' ')}"
    if pruned:
        yield f"> Note: {_escaped(pruned)}"
    last_response = None
    for entry in map(conceal, timeline(log, session)):
        if not isinstance(entry.payload, ConversationMessage):
            yield f"> Note: {_escaped(describe(entry.payload))}"
            last_response = None
            continue
        # The lines of one response read as one message.
        response = (entry.payload.response_key or entry.payload.response_id or entry.event.event_id, entry.is_retracted)
        if response != last_response or entry.alteration:
            yield _heading(entry, entry.payload, tz)
        last_response = response
        for item in entry.items:
            yield from _call(item) if isinstance(item, ToolCall) else _block(item)


def _heading(entry: Entry, message: ConversationMessage, tz: tzinfo | None) -> str:
    notes = [
        message.role.capitalize(),
        local_time(entry.event.occurred_at, tz, "%Y-%m-%d %H:%M:%S %Z"),
        message.model,
        "injected" if message.injected else None,
        "retracted" if entry.is_retracted else entry.alteration,
    ]
    return f"## {_escaped(' · '.join(filter(None, notes)))}"


def _block(block: ContentBlock) -> Iterator[str]:
    if isinstance(block, TextBlock):
        yield from _fenced(block.text)
    elif not isinstance(block, ThinkingBlock):
        yield f"Not shown: {_code(block.kind if isinstance(block, OpaqueBlock) else block.block_type)}"
    elif block.thinking.strip():
        yield "**Thinking**"
        yield from _fenced(block.thinking)


def _call(call: ToolCall) -> Iterator[str]:
    yield f"**Tool call** {_code(call.name or call.tool_use_id)}"
    yield from _fenced(call.input or "")
    yield f"**Result:** {_OUTCOMES[call.status]}"
    yield from _fenced(call.output or "")


def _fenced(text: str) -> Iterator[str]:
    if text.strip():
        fence = _backticks(text, at_least=3)
        yield "\n".join((f"{fence}text", text.strip("\r\n"), fence))


def _code(text: str) -> str:
    ticks, line = _backticks(text, at_least=1), " ".join(text.split()) or " "
    return f"{ticks} {line} {ticks}" if "`" in line else f"{ticks}{line}{ticks}"


def _backticks(text: str, at_least: int) -> str:
    """A run that nothing in the text can close."""
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])


def _escaped(text: str) -> str:
    return _MARKS.sub(r"\\\g<0>", " ".join(text.split()))
