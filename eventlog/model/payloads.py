"""What an event can say besides a message. docs/schema.md describes each form."""

from typing import Any, Literal

import attrs

from eventlog.model.checks import SIGNED, as_tuple, checked
from eventlog.model.messages import ConversationMessage, TokenUsage

# A stream whose id begins with this is about the log itself, and is no session.
RESERVED_PREFIX = "$"
REDACTIONS_STREAM = "$redactions"
PRICES_STREAM = "$prices"
TOOLS_STREAM = "$tools"
REPARSES_STREAM = "$reparses"
PRUNES_STREAM = "$prunes"
EXCLUSIONS_STREAM = "$exclusions"
MERGES_STREAM = "$merges"
MIRROR_FORMAT = "claude-agent-sdk"  # That of a source whose records an SDK pushed.
MASK = "[REDACTED]"

ActionKind = Literal["command", "read", "edit", "fetch", "search", "commit"]


@attrs.frozen(field_transformer=checked, kw_only=True)
class SessionDetails:
    """Facts about a session. Each field that is set replaces the earlier value."""

    agent: str | None = None
    project: str | None = None
    parent_session_id: str | None = None  # The session that started this one as its subagent.
    forked_from: str | None = None  # The session whose history this one began as a copy of.
    branch: str | None = None  # The git branch from here on.
    permission_mode: str | None = None  # What the agent may do without asking from here on, in its own words.


@attrs.frozen(field_transformer=checked)
class Title:
    """A title for the session or, with `message_id`, for every session that holds that message."""

    text: str
    generated: bool = False
    message_id: str | None = None


@attrs.frozen(field_transformer=checked)
class Tag:
    """A label on the session. It replaces the key's earlier value, and with no value it removes the label."""

    key: str
    value: str | None = None


@attrs.frozen(field_transformer=checked, kw_only=True)
class UsageReport:
    """The usage of a model call, arriving apart from its message."""

    usage: TokenUsage | None = None
    model: str | None = None
    response_id: str | None = None
    request_id: str | None = None
    response_key: str | None = None
    stop_reason: str | None = None
    inherited: bool = False
    subagent: bool = False
    nested: bool = False  # A subagent's call, seen from its parent's transcript, or a call that a fork copied.
    late: bool = False  # It comes from a file of its own, so its time says where in the session it belongs.
    corrected: bool = False  # It replaces what was said of the call before, even if that was larger.
    awaited: bool = False  # It stands for a call until the session gets its usage, in `late` reports.


@attrs.frozen(field_transformer=checked)
class ModelTotal:
    model: str
    usage: TokenUsage


@attrs.frozen(field_transformer=checked)
class ReportedTotals:
    """The agent's own totals for the session so far, with its subagents. They are never added to ours."""

    models: tuple[ModelTotal, ...] = attrs.field(converter=as_tuple)


@attrs.frozen(field_transformer=checked)
class Outcome:
    """How a tool call ended, where that is known only after its result."""

    tool_use_id: str
    is_error: bool
    denied: bool = attrs.field(default=False, kw_only=True)
    exit_code: int | None = attrs.field(default=None, kw_only=True, metadata=SIGNED)
    # For a slow command: the later call that polled it, and whose result has the end of its output.
    poll_id: str | None = attrs.field(default=None, kw_only=True)


@attrs.frozen(field_transformer=checked, kw_only=True)
class Action:
    """Something done to the world that no tool call of its own shows, such as one command inside a script."""

    kind: ActionKind = attrs.field(kw_only=False)
    target: str = attrs.field(kw_only=False)
    actor: Literal["agent", "person"] = "agent"
    status: Literal["ok", "error", "denied", "unknown"] = "unknown"
    exit_code: int | None = attrs.field(default=None, metadata=SIGNED)
    action_id: str | None = None  # The same in every copy of it, so that it is listed once.


@attrs.frozen(field_transformer=checked)
class ToolMapping:
    """Calls of this tool are actions of this kind, whose target is in this argument. With no kind, they are none."""

    tool: str
    kind: str | None = None
    argument: str | None = None


@attrs.frozen(field_transformer=checked)
class RequestSettings:
    """All of a request but its messages. It holds until the next one."""

    api: str
    settings: dict[str, Any] = attrs.field(hash=False)


@attrs.frozen(field_transformer=checked, kw_only=True)
class ApiError:
    """A model call that failed, or whose stream was cut short."""

    text: str
    kind: str | None = None
    status: int | None = None
    latency_ms: int | None = None
    native: dict[str, Any] | None = attrs.field(default=None, hash=False)


@attrs.frozen(field_transformer=checked)
class Fork:
    """The first event of a session that shares another's history, up to and with `event_id`."""

    event_id: str


@attrs.frozen(field_transformer=checked)
class Continuation:
    """This event's file goes on from the start of another file, which it refers to and does not copy."""

    file: str  # How the other file's name ends.
    records: int  # How many come before this file's first: in the other file, and in any that it continues.


@attrs.frozen(field_transformer=checked)
class Inheritance:
    """These earlier messages of the session are copies of another session's, such as the one it was forked from."""

    event_ids: tuple[str, ...] = attrs.field(converter=as_tuple)


@attrs.frozen(field_transformer=checked, kw_only=True)
class Compaction:
    """The model's context starts afresh here."""

    trigger: str | None = None
    number: int | None = None  # Which of the session's compactions this is, where the source counts them.
    summary: str | None = None  # Set only where no message that follows carries it.


@attrs.frozen(field_transformer=checked)
class Retraction:
    """These messages left the conversation. They stay in the log, and their tokens still count."""

    reason: Literal["rewind", "pop", "clear", "edit"]
    event_ids: tuple[str, ...] = attrs.field(converter=as_tuple)


@attrs.frozen(field_transformer=checked)
class Repeat:
    """These earlier messages stand again at this point of the conversation, in this order."""

    event_ids: tuple[str, ...] = attrs.field(converter=as_tuple)


@attrs.frozen(field_transformer=checked)
class RedactedEvent:
    event_id: str
    commitment: str  # In hex: the commitment to the masked content, under its new salt.


@attrs.frozen(field_transformer=checked)
class Redaction:
    targets: tuple[RedactedEvent, ...] = attrs.field(converter=as_tuple)
    reason: str | None = None


@attrs.frozen(field_transformer=checked)
class Prune:
    """A session lost its content, up to this version. A redaction event lists the events that changed."""

    session_id: str
    version: int
    reason: str | None = attrs.field(default=None, kw_only=True)
    exclusion: str | None = attrs.field(default=None, kw_only=True)  # The digest of the one that it was pruned for.
    copy: bool = attrs.field(default=False, kw_only=True)  # Only this copy of the log was pruned.


@attrs.frozen(field_transformer=checked)
class Exclusion:
    """A project's transcripts are not stored from here on. The log keeps only a salted hash of its name."""

    salt: str
    digest: str
    reason: str | None = attrs.field(default=None, kw_only=True)
    lifted: bool = attrs.field(default=False, kw_only=True)  # It ends the exclusion with this digest.
    subfolders: bool = attrs.field(default=False, kw_only=True)  # It covers the projects in the project's folder.
    folder_digest: str | None = attrs.field(
        default=None, kw_only=True
    )  # Of the name, as agents spell it in a folder's.


@attrs.frozen(field_transformer=checked, kw_only=True)
class Merge:
    """The events from position `first` up to this one came from another log, which had this size and root."""

    log_id: str
    size: int
    root: str  # In base64, as in a checkpoint.
    first: int
    # The same for that log up to its last session event. A later state of it, or a pruned copy, begins alike.
    base_size: int
    base_root: str
    checkpoint_size: int | None = None  # Of the checkpoint that it was verified against.
    verifier: str | None = None  # The key that signed that checkpoint.


@attrs.frozen(field_transformer=checked)
class TheirErasures:
    """The positions of the events that another log has erased and this one holds, as of the last merge."""

    log_id: str
    undecided: tuple[int, ...] = attrs.field(default=(), converter=as_tuple)
    kept: tuple[int, ...] = attrs.field(default=(), converter=as_tuple)  # This log's owner chose to keep them.


@attrs.frozen(field_transformer=checked)
class Source:
    """One generation of an imported file. Its records follow."""

    path: str
    format: str | None  # None for an empty file.
    generation: int
    revision: int | None = attrs.field(default=None, kw_only=True)  # Of the parser that read it.
    origin: str | None = attrs.field(default=None, kw_only=True)  # A hash of the path that it was read from.
    size: int | None = attrs.field(default=None, kw_only=True)  # In bytes when first read, if it ended a line.
    masked: bool | None = None  # False if a redaction lists each of its events that was masked on the way in.


@attrs.frozen(field_transformer=checked)
class Withdrawal:
    """An older parser misread these events. Readers act as if they were never logged; any corrected ones follow."""

    event_ids: tuple[str, ...] = attrs.field(converter=as_tuple)


@attrs.frozen(field_transformer=checked)
class Reparse:
    """Every earlier source was read again, with these revisions of the parsers, by the name of their format."""

    revisions: dict[str, Any] = attrs.field(hash=False)


@attrs.frozen(field_transformer=checked)
class Loss:
    """The log was salvaged, and these events could not be saved."""

    event_ids: tuple[str, ...] = attrs.field(converter=as_tuple)
    # Saved events that stand for a message which another file had brought first, and which may be among the lost.
    leaning: tuple[str, ...] = attrs.field(default=(), converter=as_tuple)


@attrs.frozen(field_transformer=checked)
class Spill:
    """A tool output that the agent kept in a file of its own."""

    name: str
    text: str


@attrs.frozen(field_transformer=checked)
class OtherRecord:
    """A source record that says nothing new about the conversation, kept for its bytes."""

    kind: str | None = None


KNOWN = OtherRecord("known")  # For a record that says only what the log has.


@attrs.frozen(field_transformer=checked)
class DamagedRecord:
    """A source record that could not be read, kept for its bytes."""

    line: int
    cause: str


@attrs.frozen(field_transformer=checked, kw_only=True)
class ModelPrice:
    """Microdollars for a million tokens. `model` may hold `*`; `since` is a day in UTC."""

    model: str
    since: str | None = None
    input: int
    output: int
    cache_write: int | None = None
    cache_write_1h: int | None = None
    cache_read: int | None = None


@attrs.frozen(field_transformer=checked)
class PriceList:
    """A user's own prices. They replace the previous list, for every response in the log."""

    prices: tuple[ModelPrice, ...] = attrs.field(converter=as_tuple)


Payload = (
    ConversationMessage
    | SessionDetails
    | Title
    | Tag
    | UsageReport
    | ReportedTotals
    | Outcome
    | Action
    | ToolMapping
    | RequestSettings
    | ApiError
    | Fork
    | Continuation
    | Inheritance
    | Compaction
    | Retraction
    | Repeat
    | Redaction
    | Prune
    | Exclusion
    | Merge
    | TheirErasures
    | Source
    | Withdrawal
    | Reparse
    | Loss
    | Spill
    | OtherRecord
    | DamagedRecord
    | PriceList
)

# These strings are on disk: rename a class, never its string.
EVENT_TYPES: dict[type, str] = {
    ConversationMessage: "message",
    SessionDetails: "session",
    Title: "title",
    Tag: "tag",
    UsageReport: "usage",
    ReportedTotals: "totals",
    Outcome: "outcome",
    Action: "action",
    ToolMapping: "mapping",
    RequestSettings: "request",
    ApiError: "error",
    Fork: "fork",
    Continuation: "continuation",
    Inheritance: "inheritance",
    Compaction: "compaction",
    Retraction: "retraction",
    Repeat: "repeat",
    Redaction: "redaction",
    Prune: "prune",
    Exclusion: "exclusion",
    Merge: "merge",
    TheirErasures: "erasures",
    Source: "source",
    Withdrawal: "withdrawal",
    Reparse: "reparse",
    Loss: "loss",
    Spill: "spill",
    OtherRecord: "record",
    DamagedRecord: "damaged",
    PriceList: "prices",
}
PAYLOAD_CLASSES = {name: payload_class for payload_class, name in EVENT_TYPES.items()}
