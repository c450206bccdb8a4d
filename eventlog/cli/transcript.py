"""A session as a transcript for the terminal."""

from datetime import tzinfo
from typing import Any

import click

from eventlog.cli.tables import duration
from eventlog.display import local_time, plural, printable
from eventlog.log import EventLog
from eventlog.model.messages import (
    ContentBlock,
    ConversationMessage,
    ImageBlock,
    OpaqueBlock,
    TextBlock,
    ThinkingBlock,
)
from eventlog.session import Session
from eventlog.timeline import Entry, describe, timeline
from projections import Filters
from projections.tool_calls import ToolCall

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


def print_transcript(log: EventLog, session: Session, tz: tzinfo | None, *, full: bool) -> None:
    if session.title:
        _print(session.title, bold=True)
    counts = f"version {session.version} · {plural(len(session.messages), 'message')}"
    _print(f"{session.session_id} · {counts} · {session.status}", dim=True)
    last_speaker = None
    for entry in timeline(log, session):
        if not isinstance(entry.payload, ConversationMessage):
            _print(f"\n── {describe(entry.payload)} ──", fg="magenta")
            last_speaker = None
            continue
        # The lines of one response read as one message.
        speaker = (entry.payload.response_id, entry.payload.response_key, entry.is_retracted)
        if speaker != last_speaker or not (entry.payload.response_id or entry.payload.response_key):
            _print_heading(entry, entry.payload, session.session_id, tz)
        last_speaker = speaker
        for item in entry.items:
            if isinstance(item, ToolCall):
                _print_call(item, full)
            else:
                _print_block(item, full or not entry.payload.injected)
    for subagent in log.sessions(Filters(session.session_id, subagents=True))[1:]:
        _print(f"\nsubagent {subagent.session_id}: {subagent.title or 'no title'}", dim=True)


def _print_heading(entry: Entry, message: ConversationMessage, session_id: str, tz: tzinfo | None) -> None:
    notes = [
        f"v{entry.event.version}{'' if entry.event.session_id == session_id else f' of {entry.event.session_id}'}",
        local_time(entry.event.occurred_at, tz, "%Y-%m-%d %H:%M:%S"),
        message.model,
        "injected" if message.injected else None,
        "RETRACTED" if entry.is_retracted else None,
    ]
    role = click.style(message.role, fg=ROLE_COLOURS[message.role], bold=True)
    click.echo(f"\n{role}  {click.style(printable(' · '.join(filter(None, notes))), dim=True)}")


def _print_block(block: ContentBlock, full: bool) -> None:
    match block:
        case TextBlock():
            _print(block.text.strip("\n") if full else _preview(block.text), "  ")
        case ThinkingBlock() if block.thinking:
            _print(f"(thinking) {block.thinking.strip()}", "  ", dim=True)
        case ImageBlock():
            _print(f"[image{f': {block.media_type}' if block.media_type else ''}]", "  ", dim=True)
        case OpaqueBlock():
            _print(f"[{block.kind}]", "  ", dim=True)


def _print_call(call: ToolCall, full: bool) -> None:
    shown = str if full else _preview
    _print(f"→ {call.name or call.tool_use_id} {shown(call.input or '')}".rstrip(), "  ", fg="cyan")
    outcome, colour = _OUTCOMES[call.status]
    took = duration(call.duration_ms)
    _print(f"← {outcome}{f' · {took.text}' if took else ''}", "  ", fg=colour, bold=colour == "red")
    if call.output:
        _print(shown(call.output).rstrip("\n"), "    │ ", dim=True)


def _preview(text: str) -> str:
    start = "\n".join(text[:PREVIEW_CHARACTERS_MAX].split("\n")[:PREVIEW_LINES_MAX])
    left_out = len(text.rstrip()) - len(start)
    return f"{start}\n… {plural(left_out, 'more character')} (--full shows all)" if left_out > 0 else text


def _print(text: str, margin: str = "", **style: Any) -> None:
    """Every line gets the margin, so that a transcript's text can't pass for a heading."""
    click.secho("\n".join(f"{margin}{line}".rstrip() for line in printable(text).split("\n")), **style)
