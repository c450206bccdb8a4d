"""The flight recorder for AI agents: every message is an immutable event in one SQLite file."""

from importlib import import_module
from typing import Any

# Names load on first use, so that a command pays only for what it needs.
_EXPORTS = {
    "adapters.clients": ("playback", "record"),
    "audit.backups": ("backup",),
    "audit.credentials": ("find_secrets",),
    "audit.evidence": ("check", "prove"),
    "audit.merkle": ("BadProof",),
    "audit.notes": ("SigningKey",),
    "audit.pruning": ("lift_exclusion", "prune"),
    "audit.redaction": ("lift_redaction", "redact"),
    "audit.verification": ("checkpoint", "verify"),
    "errors": ("BadInput", "EventIdConflict", "EventLogError", "StorageError", "VersionConflict"),
    "ingest.importer": ("import_transcripts",),
    "ingest.reparsing": ("reparse",),
    "log": ("EventLog",),
    "model.event": ("Event",),
    "model.messages": (
        "ContentBlock",
        "ConversationMessage",
        "ImageBlock",
        "OpaqueBlock",
        "TextBlock",
        "ThinkingBlock",
        "TokenUsage",
        "ToolResultBlock",
        "ToolUseBlock",
    ),
    "model.payloads": ("SessionDetails", "Title"),
    "recording.tags": ("tag",),
    "replay.diff": ("diff_sessions",),
    "replay.player": ("PlaybackMismatch",),
    "replay.resume": ("to_request",),
    "replay.tools": ("RecordedToolError", "recorded_tools"),
    "reports.actions": ("map_tool",),
    "session": ("Session",),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
