"""A session as claw-code's JSON document, which has fewer kinds of block and one usage for each model call.

What each thing in the log becomes:
- The lines of one response: one message, with its final usage once.
- Usage that came apart from a message: added to its response, or else to the one before it.
- Usage marked `inherited`, or a subagent's: left out.
- A tool result: a `tool` message of its own, after its call. An unknown outcome is `"is_error": false`; a spilled
  output is its preview.
- An image or an opaque block: a text block such as `[image]`.
- Times, models, ids: left out.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from eventlog.log import EventLog
from eventlog.model.messages import ContentBlock, OpaqueBlock, TextBlock, ThinkingBlock, ToolResultBlock, ToolUseBlock
from eventlog.session import LoggedMessage, Session
from projections.tool_calls import PairedResult, paired_results
from projections.usage import COUNTERS, call_key, calls_in

Form = dict[str, Any]


def claw_document(log: EventLog, session: Session) -> Form:
    usages = _usages(session)
    with log.store.connection() as db:
        results = paired_results(db, session.session_id)
    forms: list[Form] = []
    responses: dict[str, Form] = {}
    early_results: dict[int, list[Form]] = defaultdict(list)  # Some agents write a result before its call.
    for logged in session.logged_messages():
        event, message = logged
        if message.role != "assistant":
            for form, call_position in _split(logged, results):
                (early_results[call_position] if call_position > event.position else forms).append(form)
            continue
        key = call_key(event.event_id, event.form)
        if key not in responses:
            responses[key] = {"role": "assistant", "blocks": []} | ({"usage": usages[key]} if key in usages else {})
            forms.append(responses[key])
        responses[key]["blocks"] += map(_block, message.blocks)
        forms += early_results.pop(event.position, ())
    return {"version": 1, "messages": forms + [form for rest in early_results.values() for form in rest]}


def _usages(session: Session) -> dict[str, dict[str, int]]:
    """The usage for each response. A call that left no message is added to the response before it."""
    shown_on: dict[str, str | None] = {}
    first = last = None
    for event in session.events:
        if event.type in ("message", "usage"):
            form = event.form
            key = call_key(event.event_id, form)
            if form.get("role") == "assistant":
                last = shown_on[key] = key
                first = first or key
            shown_on.setdefault(key, last)
    sums: dict[str, dict[str, int]] = {}
    for key, usage in calls_in(session.events, session.copies).items():
        if usage.is_known and (response := shown_on[key] or first):
            so_far = sums.get(response, {})
            sums[response] = {name: so_far.get(name, 0) + getattr(usage, name) for name in COUNTERS}
    return sums


def _split(logged: LoggedMessage, results: Mapping[tuple[int, int], PairedResult]) -> Iterator[tuple[Form, int]]:
    """Each result as a message of its own, with the position of its call, or 0. Then what else the message says."""
    event, message = logged
    for index, block in enumerate(message.blocks):
        if isinstance(block, ToolResultBlock):
            name, call_position, is_error = results[event.position, index]
            result = attrs.evolve(block, tool_name=block.tool_name or name, is_error=bool(is_error))
            yield {"role": "tool", "blocks": [_block(result)]}, call_position or 0
    others = [_block(block) for block in message.blocks if not isinstance(block, ToolResultBlock)]
    if others or not message.blocks:
        yield {"role": message.role, "blocks": others}, 0


def _block(block: ContentBlock) -> Form:
    match block:
        case TextBlock() | ThinkingBlock() | ToolUseBlock():
            return block.to_dict()
        case ToolResultBlock():
            return ToolResultBlock(block.tool_use_id, block.tool_name, block.output, bool(block.is_error)).to_dict()
    return TextBlock(f"[{block.kind if isinstance(block, OpaqueBlock) else block.block_type}]").to_dict()
