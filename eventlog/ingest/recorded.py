"""A run that the proxy recorded and whose transcript is imported too. The transcript adds only what is new.

What an agent sends differs from what it writes down, so the two are matched by ids, and else by text and time.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from datetime import datetime, timedelta

from eventlog.formats.base import Draft
from eventlog.ingest.reading import Part
from eventlog.model.event import Event
from eventlog.model.messages import (
    COUNTERS,
    ConversationMessage,
    TextBlock,
    ThinkingBlock,
    TokenUsage,
    ToolResultBlock,
    ToolUseBlock,
)
from eventlog.model.payloads import MASK, Compaction, Inheritance, Outcome, Payload, SessionDetails, UsageReport
from eventlog.model.times import timestamp
from eventlog.store.store import Store

# An agent writes a line a moment after the answer has arrived, or before it even sends the request.
_EARLIER_MAX, _LATER_MAX = timedelta(seconds=10), timedelta(minutes=10)
# Agents wrap and join prompts, so part of a text can match. A short one, such as "y", would match anything.
_PART_LENGTH_MIN = 40
_UNNAMED_CALLS = "FROM responses WHERE {0}response_key > 'key proxy ' AND {0}response_key < 'key proxy!'"


class Recordings:
    """What the proxy recorded, as far as one transcript needs to know."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._sessions: dict[str, _Recording] = {}
        self._has_unnamed: bool | None = None
        self._linked: set[str] = set()
        self._copied_calls: dict[str, set[str]] = {}  # By session.

    def catch_up(self) -> None:
        """Look at the log again, since the proxy may have written to it."""
        self._has_unnamed = None
        for recording in self._sessions.values():
            recording.catch_up()

    def without_recorded(self, parts: dict[int, Part], part_count: int) -> dict[int, Part]:
        new = {}
        for number, part in parts.items():
            if part.session_id not in self._sessions:
                self._sessions[part.session_id] = _Recording(self._store, part.session_id)
            recording, (payload, occurred_at, *_) = self._sessions[part.session_id], part.draft
            if recording.has_calls and recording.has(payload, occurred_at):
                if outcome := _outcome_in(payload):
                    new[number] = part.saying(outcome)
            elif response_id := self._recorded_response(payload, occurred_at):
                new[number] = part.changed(response_id=response_id, response_key=None)
            elif other := self._recorded_elsewhere(part):
                new[number] = part.changed(inherited=True)
                self._copies(part.session_id).add(getattr(payload, "response_key", None) or "")
                if other not in self._linked:
                    self._linked.add(other)
                    link = Draft(SessionDetails(parent_session_id=part.session_id), None, other)
                    new[part_count + number] = Part.of(link, part.session_id)
            elif self._has_unnamed and getattr(payload, "response_key", None) in self._copies(part.session_id):
                new[number] = part.changed(inherited=True)
            else:
                new[number] = part
                if copies := self._recorded_tool_calls(part):
                    new[part_count + number] = Part.of(copies, part.session_id)
        return new

    def _copies(self, session_id: str) -> set[str]:
        """The keys of the calls that were recorded elsewhere. A call's usage can come before its message."""
        if session_id not in self._copied_calls:
            forms = [event.form for event in self._store.of_type("usage", session_id)]
            self._copied_calls[session_id] = {form.get("response_key", "") for form in forms if form.get("inherited")}
        return self._copied_calls[session_id]

    def _recorded_tool_calls(self, part: Part) -> Draft | None:
        """Marks as a copy the message of a named recording that has the same tool call as this one.

        Where the transcript has the id of the response, the two are known to be one without this.
        """
        message, occurred_at = part.draft.payload, part.draft.occurred_at
        if not (isinstance(message, ConversationMessage) and occurred_at) or message.response_id or message.inherited:
            return None
        sql = """
            SELECT event_id, events.session_id FROM tool_pairings AS calls
            JOIN events ON events.position = call_position
            WHERE coalesce(called_at, answered_at) BETWEEN ? AND ? AND tool_use_id = ? AND calls.session_id != ?
            AND json_extract(data, '$.native.call.named') LIMIT 1
        """
        for call_id in (block.id for block in message.blocks if isinstance(block, ToolUseBlock)):
            for event_id, session_id in self._store.fetch(
                sql, (*_period_around(occurred_at), call_id, part.session_id)
            ):
                return Draft(Inheritance((event_id,)), None, session_id)
        return None

    def _recorded_response(self, payload: Payload, occurred_at: str | None) -> str | None:
        """The id of a response that a transcript knows only by its request's id, as Claude Code does a compaction."""
        if not (isinstance(payload, UsageReport) and payload.request_id and occurred_at) or payload.response_id:
            return None
        sql = "SELECT response_key FROM responses WHERE occurred_at BETWEEN ? AND ?"
        keys = (key.split(" ") for (key,) in self._store.fetch(sql, _period_around(occurred_at)))
        return next((key[1] for key in keys if key[0] == "id" and key[2:] == [payload.request_id]), None)

    def _recorded_elsewhere(self, part: Part) -> str | None:
        """Where requests name no session, the recording has one of its own. We know a call by its tokens and time."""
        if self._has_unnamed is None:
            self._has_unnamed = bool(self._store.fetch(f"SELECT 1 {_UNNAMED_CALLS.format('')} LIMIT 1"))
        usage, occurred_at = getattr(part.draft.payload, "usage", None), part.draft.occurred_at
        if not (self._has_unnamed and usage and usage.output_tokens and occurred_at):
            return None
        sql = f"""
            SELECT session_id {_UNNAMED_CALLS.format("+")} AND occurred_at BETWEEN ? AND ?
            AND ({", ".join(COUNTERS)}) = (?, ?, ?, ?) AND session_id != ? LIMIT 1
        """
        rows = self._store.fetch(sql, (*_period_around(occurred_at), *_counters(usage), part.session_id))
        return rows[0][0] if rows else None


class _Recording:
    """The recorded messages of one session."""

    def __init__(self, store: Store, session_id: str) -> None:
        self._times: dict[Hashable, list[str]] = defaultdict(list)  # When each id, text or usage was recorded.
        self._prompts: list[tuple[str, str]] = []  # Each text with its time.
        self._store, self._session_id, self._version = store, session_id, 0
        self.catch_up()

    def catch_up(self) -> None:
        after, self._version = self._version, self._store.version(self._session_id)
        # Only an imported event has a colon in its id.
        sql = f"""
            SELECT {", ".join(Event._fields)} FROM events
            WHERE session_id = ? AND version > ? AND version <= ? AND type = 'message' AND instr(event_id, ':') = 0
        """
        for event in map(Event._make, self._store.fetch(sql, (self._session_id, after, self._version))):
            if isinstance(message := event.payload, ConversationMessage) and not message.inherited:
                self._learn(message, event.occurred_at or "")
        self.has_calls = "call" in self._times

    def _learn(self, message: ConversationMessage, time: str) -> None:
        keys = list(_keys(message))
        if message.role != "assistant":
            # An injected one can be the agent's wording of a prompt that was imported first, and that must stay.
            said = () if message.injected else message.blocks
            self._prompts += [(block.text, time) for block in said if isinstance(block, TextBlock)]
        elif (message.native or {}).get("call", {}).get("proxy"):
            keys += ["call", ("response", message.response_id), message.usage and _counters(message.usage)]
        else:
            return
        for key in filter(None, keys):
            self._times[key].append(time)

    def has(self, payload: Payload, occurred_at: str | None) -> bool:
        if isinstance(payload, Compaction):  # The requests that followed it have shown what was left.
            return occurred_at is not None and self._times["call"][-1] >= occurred_at
        if not isinstance(payload, ConversationMessage | UsageReport):
            return False
        if payload.response_id:
            return ("response", payload.response_id) in self._times
        start, end = _period_around(occurred_at) if occurred_at else ("", "")

        def is_near(key: Hashable) -> bool:
            return any(start <= time <= end for time in self._times.get(key, ()))

        if payload.usage or isinstance(payload, UsageReport):
            return payload.usage is not None and is_near(_counters(payload.usage))
        if results := [block.tool_use_id for block in payload.blocks if isinstance(block, ToolResultBlock)]:
            return all(("call", each) in self._times and ("result", each) in self._times for each in results)
        if payload.injected or payload.role == "system":  # If it was sent at all, the next request has it.
            return is_near("call")
        if payload.role == "assistant":
            keys = list(_keys(payload))
            return all(map(is_near, keys or ["call"]))
        prompts = [text for text, time in self._prompts if start <= time <= end]
        if any(text == MASK and (occurred_at or "") <= time <= end for text, time in self._prompts):  # It was pruned.
            return True
        texts = [block.text.strip() for block in payload.blocks if isinstance(block, TextBlock)]
        return bool(texts) and all(any(_is_in(text, prompt) for prompt in prompts) for text in texts)


def _keys(message: ConversationMessage) -> Iterator[Hashable]:
    for block in message.blocks:
        match block:
            case ToolUseBlock():
                yield "call", block.id
            case ToolResultBlock():
                yield "result", block.tool_use_id
            case TextBlock(text=text) | ThinkingBlock(thinking=text) if message.role == "assistant":
                yield "said", text.strip()


def _is_in(text: str, prompt: str) -> bool:
    return text == prompt.strip() or (len(text) >= _PART_LENGTH_MIN and text in prompt)


def _outcome_in(payload: Payload) -> Outcome | None:
    """A transcript can know how a call ended where the request does not say."""
    match payload:
        case ConversationMessage(blocks=[ToolResultBlock(is_error=bool(is_error)) as result]):
            return Outcome(result.tool_use_id, is_error, denied=result.denied, exit_code=result.exit_code)
    return None


def _counters(usage: TokenUsage) -> tuple[int, ...]:
    return tuple(getattr(usage, name) for name in COUNTERS)


def _period_around(occurred_at: str) -> tuple[str, str]:
    """When the proxy would have recorded what a transcript has at this time."""
    try:
        moment = datetime.fromisoformat(occurred_at)
        return timestamp(moment - _EARLIER_MAX), timestamp(moment + _LATER_MAX)
    except (OverflowError, ValueError):  # At the edge of the calendar.
        return occurred_at, occurred_at
