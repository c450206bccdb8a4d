"""The parts that an OpenCode message is made of."""

import re

from eventlog.apis.content import as_text
from eventlog.apis.counters import counter, has_counters
from eventlog.formats.drafts import microdollars, whole_number
from eventlog.model.fields import Record, objects, optional, required, text_at
from eventlog.model.messages import (
    ContentBlock,
    ImageBlock,
    OpaqueBlock,
    TextBlock,
    ThinkingBlock,
    TokenUsage,
    ToolResultBlock,
    ToolUseBlock,
)

# The model never sees these as they are.
_UNSAID = ("step-start", "step-finish", "snapshot", "patch", "retry", "compaction", "agent", "subtask", "tool")
_IMAGE = re.compile(r"data:(image/[\w.+-]+);base64,(.*)", re.DOTALL)
_REASONS_APART = re.compile(r"gemini|grok")
_REFUSALS = ("The user rejected permission", "The user has specified a rule which prevents")


def is_settled(info: Record) -> bool:
    """Whether a message has all of its parts."""
    return info.get("role") != "assistant" or time_of(info, "completed") is not None or "error" in info


def time_of(record: Record, key: str) -> object:
    time = record.get("time")
    return time.get(key) if isinstance(time, dict) else None


def read_block(part: Record) -> ContentBlock | None:
    """What a part says or shows, unless it is a tool call or only bookkeeping."""
    match required(part, "type", str):
        case "text":
            text = optional(part, "text", str)
            return TextBlock(text) if text and not part.get("ignored") else None
        case "reasoning":
            text, signature = optional(part, "text", str), text_at(part, "metadata", "anthropic", "signature")
            return ThinkingBlock(text or "", signature) if text or signature else None
        case "file" if image := _IMAGE.match(text_at(part, "url") or ""):
            return ImageBlock(image[1], image[2])
        case kind:
            own = {key: value for key, value in part.items() if key not in ("id", "sessionID", "messageID")}
            return None if kind in _UNSAID else OpaqueBlock(kind, own)


def read_call(part: Record) -> ToolUseBlock | None:
    """None while the model is still writing the call."""
    state = required(part, "state", dict)
    call = ToolUseBlock(required(part, "callID", str), required(part, "tool", str), as_text(state.get("input")))
    return None if state.get("status") == "pending" else call


def read_result(part: Record) -> ToolResultBlock | None:
    state = required(part, "state", dict)
    if state.get("status") not in ("completed", "error"):
        return None
    metadata = optional(state, "metadata", dict) or {}
    exit_code = whole_number(metadata.get("exit"))
    # A command that failed is still "completed". One that was stopped has an exit code of null.
    has_failed = state["status"] == "error" or metadata.get("exit", 0) != 0 or part["tool"] == "invalid"
    error = text_at(state, "error") or ""
    return ToolResultBlock(
        part["callID"],
        part["tool"],
        error or as_text(state.get("output")),
        has_failed,
        attachments=tuple(filter(None, map(read_block, objects(optional(state, "attachments", list) or [])))),
        denied=state.get("denied") is True or error.removeprefix("Error: ").startswith(_REFUSALS),
        exit_code=exit_code,
    )


def read_usage(step: Record, model: str | None) -> TokenUsage | None:
    """The usage on a `step-finish` part or on a message. OpenCode writes zeros when it knows none."""
    tokens = optional(step, "tokens", dict) or {}
    if not has_counters(tokens, "input", "output"):
        return None
    cache = optional(tokens, "cache", dict) or {}
    counts = [counter(tokens, "input"), counter(tokens, "output"), counter(cache, "write"), counter(cache, "read")]
    reasoning, total = counter(tokens, "reasoning"), counter(tokens, "total")
    # Rows from before there was a total have the provider's own output, and most providers count reasoning in that.
    is_apart = total != sum(counts) if total else reasoning > counts[1] or bool(_REASONS_APART.search(model or ""))
    counts[1] += reasoning * is_apart
    return TokenUsage(*counts, reported_microdollars=microdollars(step.get("cost"))) if any(counts) else None
