"""A session as a transcript for the terminal."""

import shutil
import sys
from collections.abc import Iterator
from datetime import tzinfo
from itertools import takewhile
from typing import Any

import click

from eventlog.display import duration_text, local_time, plural, printable
from eventlog.errors import BadInput
from eventlog.log import EventLog
from eventlog.model.messages import (
    ContentBlock,
    ConversationMessage,
    ImageBlock,
    OpaqueBlock,
    TextBlock,
    ThinkingBlock,
)
from eventlog.replay.steps import step_numbers
from eventlog.session import Session
from eventlog.timeline import Entry, describe, timeline
from projections import Filters
from projections.conversation import is_in_tags
from projections.tool_calls import ToolCall

ENTRIES_AROUND = 3  # On each side.
PREVIEW_LINES_MAX = 8
PREVIEW_CHARACTERS_MAX = 800

ROLE_COLOURS = {"user": "green", "assistant": "blue", "tool": "yellow", "system": "magenta"}
_OUTCOMES = {
    "ok": ("ok", "green"),
    "error": ("FAILED", "red"),
    "unknown": ("outcome unknown", "yellow"),
    "unanswered": ("UNANSWERED", "red"),
    "orphan": ("ORPHAN: a result with no call", "yellow"),
}


def print_transcript(
    log: EventLog, session: Session, tz: tzinfo | None, *, full: bool, around: int | None = None
) -> None:
    """With `around`, only what is near the event at that position. At a terminal, a long transcript is paged."""
    text = "\n".join(_transcript(log, session, tz, full, around))
    if sys.stdout.isatty() and text.count("\n") >= shutil.get_terminal_size().lines:
        click.echo_via_pager(text)
    else:
        click.echo(text)


def _transcript(log: EventLog, session: Session, tz: tzinfo | None, full: bool, around: int | None) -> Iterator[str]:
    entries, steps = list(timeline(log, session)), step_numbers(log, session.session_id)
    found = None if around is None else _index_of(around, entries, session)
    start, end = (0, len(entries)) if found is None else (max(0, found - ENTRIES_AROUND), found + ENTRIES_AROUND + 1)
    if session.title:
        yield _styled(session.title, bold=True)
    counts = f"version {session.version} · {plural(len(session.messages), 'message')}"
    yield _styled(f"{session.session_id} · {counts} · {session.status}", dim=True)
    last_speaker = None
    if start:
        yield _styled(f"\n… {start:,} earlier", dim=True)
    folded = {index for index, entry in enumerate(entries) if not (full or index == found) and _is_foldable(entry)}
    for index, entry in enumerate(entries[start:end], start):
        if index in folded:
            if index == start or index - 1 not in folded:
                run = sum(1 for _ in takewhile(folded.__contains__, range(index, end)))
                yield _styled(f"\n… {plural(run, 'injected message')} (--full shows all)", dim=True)
            last_speaker = None
            continue
        if not isinstance(entry.payload, ConversationMessage):
            yield _styled(f"\n── {describe(entry.payload)} ──", fg="magenta")
            last_speaker = None
            continue
        # The lines of one response read as one message.
        speaker = (entry.payload.response_id, entry.payload.response_key, entry.is_retracted, entry.alteration)
        if speaker != last_speaker or not (entry.payload.response_id or entry.payload.response_key):
            yield _heading(entry, entry.payload, session.session_id, tz, steps.get(entry.event.position))
        last_speaker = speaker
        for item in entry.items:
            if isinstance(item, ToolCall):
                yield from _call(item, full or index == found)
            else:
                is_context = entry.payload.role == "user" and len(entry.items) > 1 and _is_in_tags(item)
                yield from _block(item, full or index == found, is_injected=entry.payload.injected or is_context)
    if end < len(entries):
        yield _styled(f"\n… {len(entries) - end:,} later", dim=True)
    for subagent in log.sessions(Filters(session.session_id, subagents=True))[1:]:
        yield _styled(f"\nsubagent {subagent.session_id}: {subagent.title or 'no title'}", dim=True)


def _is_foldable(entry: Entry) -> bool:
    """What a harness put in, as long as that hides no call, no answer and no alteration."""
    message = entry.payload
    if not isinstance(message, ConversationMessage) or entry.alteration or message.role == "assistant":
        return False
    return message.injected and not any(isinstance(item, ToolCall) for item in entry.items)


def _is_in_tags(block: ContentBlock) -> bool:
    return isinstance(block, TextBlock) and is_in_tags(block.text)


def _index_of(position: int, entries: list[Entry], session: Session) -> int:
    """A result is shown with its call. Any other event without an entry counts as the entry before it."""
    if not any(event.position == position for event in session.events):
        raise BadInput(f"the event at position {position} is not in the session {session.session_id}")
    for index, entry in enumerate(entries):
        if any(isinstance(item, ToolCall) and item.result_position == position for item in entry.items):
            return index
    return max((index for index, entry in enumerate(entries) if entry.event.position <= position), default=0)


def _heading(entry: Entry, message: ConversationMessage, session_id: str, tz: tzinfo | None, step: int | None) -> str:
    notes = [
        f"step {step}"
        if step and message.role == "assistant" and not (message.inherited or message.injected)
        else None,
        f"v{entry.event.version}{'' if entry.event.session_id == session_id else f' of {entry.event.session_id}'}",
        local_time(entry.event.occurred_at, tz, "%Y-%m-%d %H:%M:%S"),
        message.model,
        "injected" if message.injected else None,
        "RETRACTED" if entry.is_retracted else None,
        entry.alteration and entry.alteration.upper(),
    ]
    role = click.style(message.role, fg=ROLE_COLOURS[message.role], bold=True)
    return f"\n{role}  {click.style(printable(' · '.join(filter(None, notes))), dim=True)}"


def _block(block: ContentBlock, full: bool, *, is_injected: bool) -> Iterator[str]:
    match block:
        case TextBlock():
            yield _styled(_preview(block.text, 1) if is_injected and not full else block.text.strip("\n"), "  ")
        case ThinkingBlock() if block.thinking:
            yield _styled(f"(thinking) {block.thinking.strip()}", "  ", dim=True)
        case ImageBlock():
            yield _styled(f"[image{f': {block.media_type}' if block.media_type else ''}]", "  ", dim=True)
        case OpaqueBlock():
            yield _styled(f"[{block.kind}]", "  ", dim=True)


def _call(call: ToolCall, full: bool) -> Iterator[str]:
    shown = str if full else _preview
    yield _styled(f"→ {call.name or call.tool_use_id} {shown(call.input or '')}".rstrip(), "  ", fg="cyan")
    outcome, colour = _OUTCOMES[call.status]
    took = "" if call.duration_ms is None else f" · {duration_text(call.duration_ms)}"
    yield _styled(f"← {outcome}{took}", "  ", fg=colour, bold=colour == "red")
    if call.output:
        yield _styled(shown(call.output).rstrip("\n"), "    │ ", dim=True)


def _preview(text: str, lines: int = PREVIEW_LINES_MAX) -> str:
    start = "\n".join(text[:PREVIEW_CHARACTERS_MAX].split("\n")[:lines])
    left_out = len(text.rstrip()) - len(start)
    return f"{start}\n… {plural(left_out, 'more character')} (--full shows all)" if left_out > 0 else text


def _styled(text: str, margin: str = "", **style: Any) -> str:
    """Every line gets the margin, so that a transcript's text can't pass for a heading."""
    return click.style("\n".join(f"{margin}{line}".rstrip() for line in printable(text).split("\n")), **style)
