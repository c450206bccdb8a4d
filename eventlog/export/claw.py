"""A session as claw-code's JSON document, which has fewer kinds of block and one usage for each model call."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from eventlog.model.event import Event
from eventlog.model.messages import (
    ContentBlock,
    ConversationMessage,
    OpaqueBlock,
    TextBlock,
    ThinkingBlock,
    TokenUsage,
    ToolResultBlock,
    ToolUseBlock,
)
from eventlog.model.payloads import Outcome, UsageReport
from eventlog.session import Session
from projections.tokens import COUNTERS

Form = dict[str, Any]


def claw_document(session: Session) -> Form:
    usages = _usages(session)
    events = {id(payload): event for event, payload in session.with_payloads()}
    outcomes = _outcomes(session)
    forms: list[Form] = []
    responses: dict[str, Form] = {}
    for message in session.messages:
        if message.role != "assistant":
            forms += _split(message, outcomes)
            continue
        key = _response_key(message, events[id(message)])
        if key not in responses:
            responses[key] = {"role": "assistant", "blocks": []}
            if usage := usages.get(key):
                responses[key]["usage"] = usage
            forms.append(responses[key])
        responses[key]["blocks"] += map(_block, message.blocks)
    return {"version": 1, "messages": list(_results_after_calls(forms))}


def _response_key(payload: ConversationMessage | UsageReport, event: Event) -> str:
    if payload.response_key:
        return f"key {payload.response_key}"
    return f"id {payload.response_id} {payload.request_id}" if payload.response_id else f"event {event.event_id}"


def _usages(session: Session) -> dict[str, dict[str, int]]:
    """The usage for each response. That of a call with no message goes to the response before it."""
    fullest: dict[str, TokenUsage] = {}
    holders: dict[str, str | None] = {}
    first = last = None
    for event, payload in session.with_payloads():
        if isinstance(payload, ConversationMessage) and payload.role == "assistant":
            key = _response_key(payload, event)
            last = holders[key] = key
            first = first or key
        elif isinstance(payload, UsageReport) and not payload.nested:
            key = _response_key(payload, event)
            holders.setdefault(key, last)
        else:
            continue
        if isinstance(payload, UsageReport) and payload.corrected:
            fullest.pop(key, None)
        if payload.usage and not payload.inherited:  # A streamed response grows, so the largest is the final one.
            fullest[key] = max(payload.usage, fullest.get(key, payload.usage), key=TokenUsage.total_tokens)
    sums: dict[str, dict[str, int]] = {}
    for key, usage in fullest.items():
        if holder := holders[key] or first:
            held = sums.get(holder, {})
            sums[holder] = {name: held.get(name, 0) + getattr(usage, name) for name in COUNTERS}
    return sums


def _outcomes(session: Session) -> dict[int, bool]:
    """Whether a call failed, where that was said after its result. By the result's `id()`: call ids are reused."""
    latest: dict[str, ToolResultBlock] = {}
    outcomes = {}
    for _, payload in session.with_payloads():
        if isinstance(payload, ConversationMessage):
            latest |= {block.tool_use_id: block for block in payload.blocks if isinstance(block, ToolResultBlock)}
        elif isinstance(payload, Outcome) and payload.tool_use_id in latest:
            outcomes[id(latest[payload.tool_use_id])] = payload.is_error
    return outcomes


def _split(message: ConversationMessage, outcomes: dict[int, bool]) -> Iterator[Form]:
    """Each result is a message of its own."""
    others = [_block(block) for block in message.blocks if not isinstance(block, ToolResultBlock)]
    for block in message.blocks:
        if isinstance(block, ToolResultBlock):
            yield {
                "role": "tool",
                "blocks": [_block(block) | {"is_error": outcomes.get(id(block), bool(block.is_error))}],
            }
    if others or not message.blocks:
        yield {"role": message.role, "blocks": others}


def _block(block: ContentBlock) -> Form:
    match block:
        case TextBlock() | ThinkingBlock() | ToolUseBlock():
            return block.to_dict()
        case ToolResultBlock():
            return ToolResultBlock(block.tool_use_id, block.tool_name, block.output, bool(block.is_error)).to_dict()
    return TextBlock(f"[{block.kind if isinstance(block, OpaqueBlock) else block.block_type}]").to_dict()


def _results_after_calls(forms: Sequence[Form]) -> Iterator[Form]:
    """Some agents write a result before its call, or without its tool's name."""
    names = {block["id"]: block["name"] for form in forms for block in form["blocks"] if block["type"] == "tool_use"}
    called: set[str] = set()
    early: dict[str, list[Form]] = defaultdict(list)
    for form in forms:
        blocks = form["blocks"]
        if blocks and blocks[0]["type"] == "tool_result" and (call_id := blocks[0]["tool_use_id"]) in names:
            blocks[0]["tool_name"] = blocks[0]["tool_name"] or names[call_id]
            if form["role"] == "tool" and call_id not in called:
                early[call_id].append(form)
                continue
        yield form
        for call_id in (block["id"] for block in blocks if block["type"] == "tool_use"):
            called.add(call_id)
            yield from early.pop(call_id, ())
