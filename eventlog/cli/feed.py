"""Events one after the other, as `tail` shows them."""

import shutil
import sys
from collections.abc import Iterator
from datetime import tzinfo

import click

from eventlog.cli.output import safe_json
from eventlog.cli.tables import id_shortener
from eventlog.cli.transcript import ROLE_COLOURS
from eventlog.display import cut_to, local_time, plural, printable, width_of
from eventlog.log import EventLog
from eventlog.model.event import Event
from eventlog.model.jsontext import dump_json
from eventlog.model.messages import (
    ContentBlock,
    ConversationMessage,
    OpaqueBlock,
    TextBlock,
    ThinkingBlock,
    ToolResultBlock,
    ToolUseBlock,
)
from eventlog.model.payloads import (
    MASK,
    Action,
    Outcome,
    Payload,
    Repeat,
    SessionDetails,
    Source,
    Spill,
    Tag,
    Title,
    UsageReport,
)
from eventlog.reports.pruned import was_pruned
from eventlog.timeline import Marker, describe
from projections.filters import PRUNED

LINE_CELLS_MAX = 240
_TEXT_CELLS_MIN = 20
_NAME_WIDTH = 14


def as_json_line(event: Event) -> str:
    envelope = event._asdict()
    data = envelope.pop("data")
    return safe_json(f'{dump_json(envelope)[:-1]},"data":{data}}}')


class Feed:
    def __init__(self, log: EventLog, tz: tzinfo | None) -> None:
        self._log, self._name, self._tz = log, id_shortener(log), tz

    def print(self, event: Event) -> None:
        """A line for each block of a message, or one for any other event."""
        payload = event.payload
        time = local_time(event.occurred_at, self._tz, "%H:%M:%S") or "-"
        where = f"{time:8}  {_one_line(self._name(event.session_id)):{_NAME_WIDTH}}  "
        kind = f"{_one_line(payload.role if isinstance(payload, ConversationMessage) else event.type):10} "
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else LINE_CELLS_MAX
        room = max(width - width_of(where + kind), _TEXT_CELLS_MIN)
        with self._log.store.connection() as db:
            texts = [PRUNED] if MASK in event.data and was_pruned(db, event.position) else list(_texts(payload))
        for text in texts or [""]:
            text = cut_to(_one_line(text), room)
            click.echo(click.style(where, dim=True) + click.style(kind, fg=ROLE_COLOURS.get(kind.strip())) + text)


def _texts(payload: Payload | None) -> Iterator[str]:
    match payload:
        case ConversationMessage():
            yield from filter(None, map(_block, payload.blocks))
        case SessionDetails():
            yield " · ".join(filter(None, (payload.agent, payload.project, payload.branch, payload.permission_mode)))
        case Tag():
            yield f"{payload.key}={payload.value or ''}"
        case Action():
            yield f"{payload.kind} {payload.target} ({payload.status})"
        case Title():
            yield payload.text
        case UsageReport() if payload.usage:
            yield " · ".join(filter(None, (plural(payload.usage.total_tokens(), "token"), payload.model)))
        case Outcome():
            yield f"← {'FAILED' if payload.is_error else 'ok'} {payload.tool_use_id}"
        case Repeat():
            yield plural(len(payload.event_ids), "earlier message")
        case Source():
            yield payload.path
        case Spill():
            yield payload.name
        case _ if isinstance(payload, Marker):
            yield describe(payload)


def _block(block: ContentBlock) -> str:
    match block:
        case TextBlock():
            return block.text
        case ThinkingBlock():
            return f"(thinking) {block.thinking}"
        case ToolUseBlock():
            return f"→ {block.name} {block.input}"
        case ToolResultBlock():
            return f"← {'FAILED ' if block.is_error else ''}{block.output}"
    return f"[{block.kind if isinstance(block, OpaqueBlock) else block.block_type}]"


def _one_line(text: str) -> str:
    return printable(" ".join(text.split(maxsplit=LINE_CELLS_MAX)[:LINE_CELLS_MAX]))[: 4 * LINE_CELLS_MAX]
