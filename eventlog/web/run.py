"""A session as the steps of its page: the timeline, with its subagents, forks, redactions and running tokens."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from sqlite3 import Connection
from typing import Any, NamedTuple

from eventlog.errors import BadInput
from eventlog.log import EventLog
from eventlog.model.event import Event
from eventlog.model.jsontext import parse_json
from eventlog.model.messages import (
    ContentBlock,
    ConversationMessage,
    TextBlock,
    ThinkingBlock,
    ToolResultBlock,
    ToolUseBlock,
)
from eventlog.model.payloads import ApiError
from eventlog.reports import session_details
from eventlog.reports.pruned import saying_pruned
from eventlog.reports.sessions import SessionRow, related_rows, session_row
from eventlog.session import Session
from eventlog.store.pruned import last_prune
from eventlog.timeline import Entry, timeline
from eventlog.web.marks import Erased, copied_in, erased_in
from projections.tool_calls import ToolCall

# A page holds its steps in chunks of this many, and fetches a chunk as the reader nears it.
CHUNK_STEPS = 100
SUBAGENT_DEPTH_MAX = 20

_RELATIVES = ("subagent", "branch")
_TOOL_BLOCKS = (ToolUseBlock, ToolResultBlock)


class Spent(NamedTuple):
    tokens: int | None = None
    microdollars: int | None = None

    def plus(self, more: "Spent") -> "Spent":
        """A sum stays unknown until some part of it is known."""
        return Spent._make(a if b is None else (a or 0) + b for a, b in zip(self, more, strict=True))


_NOTHING = Spent()


@dataclass(slots=True)
class PageStep:
    """One row of the page."""

    kind: str  # A role, or: injected, thinking, call, attachment, marker, subagent, branch.
    item: Any  # The block, the call or the marker; for a subagent or a branch, its SessionRow.
    event: Event
    block: int = 0  # With the event, what a link names the step by.
    model: str | None = None
    is_retracted: bool = False
    is_inherited: bool = False
    alteration: str | None = None
    is_pruned: bool = False  # A prune left it nothing to read.
    redaction: str | None = None  # Its reason, which may be empty; None if nothing was redacted.
    attachments: tuple[ContentBlock, ...] = ()  # Of a call's result.
    polled: str | None = None  # For a slow command that failed: the output of the later poll that said so.
    number: int = 0
    spent: Spent = _NOTHING
    running: Spent = _NOTHING  # Up to and with this step. The last one's is the session's total.
    context_tokens: int | None = None  # What the model read for the response that begins here.

    @property
    def anchor(self) -> str:
        stem = f"{self.kind}-" if self.kind in _RELATIVES else "e"
        return f"{stem}{self.event.position}{f'-{self.block}' if self.block else ''}"

    @property
    def positions(self) -> tuple[int | None, ...]:
        """The events that this step shows."""
        return (self.event.position, self.item.result_position) if self.kind == "call" else (self.event.position,)

    @property
    def is_failure(self) -> bool:
        """A refusal is none, and neither is a subagent: its own steps are."""
        if self.kind == "call":
            return self.item.status in ("error", "unanswered") and not self.item.denied
        return isinstance(self.item, ApiError)


@dataclass(slots=True)
class SessionPage:
    session: SessionRow
    parent: SessionRow | None
    origin: SessionRow | None  # What it was forked from.
    forks: list[SessionRow]
    subagents: list[SessionRow]
    pruned: str | None = None  # When and why, in words.
    original: SessionRow | None = None  # Where its inherited history counts.
    steps: list[PageStep] = field(default_factory=list)
    # The path of each failure: its step's number or, inside a subagent, that step's number and then its own.
    failures: list[tuple[int, ...]] = field(default_factory=list)

    @property
    def chunks(self) -> list[list[PageStep]]:
        return [self.steps[start : start + CHUNK_STEPS] for start in range(0, len(self.steps), CHUNK_STEPS)]

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(step.model for step in self.steps if step.model))

    @property
    def redacted_steps(self) -> int:
        return sum(step.redaction is not None for step in self.steps)

    @property
    def first_altered_step(self) -> PageStep | None:
        return next((step for step in self.steps if step.alteration), None)

    def inherited_through(self, first: PageStep) -> int:
        """The number of the last step in the stretch of inherited history that begins here."""
        return max(step.number for step in takewhile(lambda step: step.is_inherited, self.steps[first.number - 1 :]))

    @property
    def first_own_step(self) -> PageStep | None:
        """Where a subagent's page opens if it begins with a copy of its parent's history."""
        has_copy = self.session.parent_session_id and self.steps and self.steps[0].is_inherited
        return next((step for step in self.steps if not step.is_inherited), None) if has_copy else None

    def step_of(self, relative_id: str) -> PageStep | None:
        """The step at which a subagent or a fork stands."""
        relatives = (step for step in self.steps if step.kind in _RELATIVES)
        return next((step for step in relatives if step.item.session_id == relative_id), None)

    def step_at(self, position: int, block: int | None = None, text: str = "") -> PageStep | None:
        """The step that shows an event or, for an event that has none, the last one before it.

        Of an event's several steps, it is the one with that block, or else one that holds that text.
        """
        words = [word.strip('"*') for word in text.lower().split()]
        showing = [step for step in self.steps if position in step.positions]
        exact = [step for step in showing if (step.event.position, step.block) == (position, block)]
        holding = [step for step in showing if all(word in repr(step.item).lower() for word in words)]
        earlier = [step for step in self.steps if step.event.position < position and step.kind not in _RELATIVES]
        return next(iter(exact or holding or showing or earlier[-1:] or self.steps), None)


def read_run(log: EventLog, session_id: str, ancestors: tuple[str, ...] = ()) -> SessionPage | None:
    """The run as it stands; None if there is no such session."""
    with log.store.snapshot() as db:
        session = session_row(db, session_id)
        if session is None:
            return None
        subagents = related_rows(db, "parent_session_id", session_id)
        run = SessionPage(
            session,
            parent=session_row(db, session.parent_session_id),
            origin=session_row(db, session.forked_from),
            forks=[fork for fork in related_rows(db, "forked_from", session_id) if fork not in subagents],
            subagents=subagents,
            pruned=pruned.in_words() if (pruned := last_prune(log.store, session_id)) else None,
        )
        replayed = log.session(session_id)
        steps = [step for entry in timeline(log, replayed) for step in _steps_of(entry, session_id)]
        _attach(db, steps, replayed)
        _charge_responses(db, steps, session_id)
        run.steps = _with_relatives(db, run, steps)
        copied = copied_in(db, replayed)
        run.original = run.origin or session_row(db, copied.original_id) or run.parent
        _mark_inherited(run.steps, replayed, copied.positions)
        _mark_erased(db, run.steps, erased_in(db, replayed))
        if not run.pruned and any(step.is_pruned for step in run.steps):
            run.pruned = "pruned before it came into this log"
        run.failures = list(_failures(log, db, run, ancestors))
    running = _NOTHING
    for number, step in enumerate(run.steps, 1):
        if step.spent is not _NOTHING:
            running = running.plus(step.spent)
        step.number, step.running = number, running
    return run


def _failures(log: EventLog, db: Connection, run: SessionPage, ancestors: tuple[str, ...]) -> Iterator[tuple[int, ...]]:
    """Inherited ones are left out where the run is shown inside its parent, which hides them."""
    family = (*ancestors, run.session.session_id)
    for number, step in enumerate(run.steps, 1):
        is_running = step.kind == "call" and step.item.status == "unanswered" and run.session.is_working
        if step.is_failure and not is_running and not (ancestors and step.is_inherited):
            yield (number,)
        elif step.kind == "subagent" and step.item.session_id not in family and len(family) < SUBAGENT_DEPTH_MAX:
            row = step.item
            if row.failed_calls or row.unanswered_calls or session_details.has_api_errors(db, row.session_id):
                inner = read_run(log, row.session_id, family)
                yield from ((number, *path) for path in (inner.failures if inner else ()))


def _steps_of(entry: Entry, session_id: str) -> Iterator[PageStep]:
    event, message = entry.event, entry.payload
    is_shared = event.session_id != session_id
    if not isinstance(message, ConversationMessage):
        yield PageStep("marker", message, event, is_inherited=is_shared)
        return
    untooled = (index for index, each in enumerate(message.blocks) if not isinstance(each, _TOOL_BLOCKS))
    for item in entry.items or (TextBlock(""),):
        if isinstance(item, ToolCall):
            block = (item.result_block if item.call_block is None else item.call_block) or 0
        else:
            block = next(untooled, 0)
        if isinstance(item, ToolCall):
            kind = "call"
        elif isinstance(item, ThinkingBlock):
            if not item.thinking:  # Often only the signature is kept.
                continue
            kind = "thinking"
        elif isinstance(item, TextBlock):
            kind = "injected" if message.injected else message.role
        else:
            kind = "attachment"
        yield PageStep(
            kind,
            item,
            event,
            block,
            message.model,
            entry.is_retracted,
            is_shared or message.inherited,
            entry.alteration,
        )


def _mark_inherited(steps: list[PageStep], session: Session, copied: set[int]) -> None:
    for step in steps:
        step.is_inherited |= step.event.event_id in session.copies or step.event.position in copied
        step.is_inherited |= step.kind == "call" and step.item.inherited
        step.is_inherited &= not step.alteration  # An altered version counts nowhere, but it is no fork's copy.
    # A marker has no id to be known by, so it goes with the messages around it.
    messages = [(index, step) for index, step in enumerate(steps) if step.kind != "marker"]
    for (start, before), (end, after) in pairwise(messages):
        for marker in steps[start + 1 : end]:
            marker.is_inherited |= before.is_inherited and after.is_inherited


def _mark_erased(db: Connection, steps: list[PageStep], erased: Erased) -> None:
    pruned, redacted = erased
    for step in steps:
        if step.kind not in _RELATIVES:
            step.redaction = next((redacted[position] for position in step.positions if position in redacted), None)
            # A pruned call may have had its result since.
            step.is_pruned = pruned.issuperset(filter(None, step.positions))
            if step.kind == "call" and not pruned.isdisjoint(step.positions):
                step.item = saying_pruned(db, step.item)
        elif step.kind == "subagent" and redacted:
            step.redaction = session_details.family_redaction(db, step.item.session_id, redacted)


def _attach(db: Connection, steps: list[PageStep], session: Session) -> None:
    attachments = {
        (event.position, index): block.attachments
        for event, payload in session.with_payloads()
        if isinstance(payload, ConversationMessage)
        for index, block in enumerate(payload.blocks)
        if isinstance(block, ToolResultBlock) and block.attachments
    }
    polled = session_details.polled_errors(db, [step.item for step in steps if step.kind == "call"])
    for step in steps:
        if step.kind == "call":
            step.polled = polled.get(step.item) if polled else None
            step.attachments = attachments.get((step.item.result_position, step.item.result_block), ())


def _charge_responses(db: Connection, steps: list[PageStep], session_id: str) -> None:
    """Put each of the session's model calls on the step where it begins."""
    positions = [step.event.position for step in steps]
    for response in session_details.responses(db, session_id) if steps else ():
        if response.is_message:
            step = steps[min(bisect_left(positions, response.position), len(steps) - 1)]
        else:  # Usage that comes apart from its message follows it.
            step = steps[max(bisect_right(positions, response.position) - 1, 0)]
        step.spent = step.spent.plus(Spent(response.tokens, response.microdollars))
        step.context_tokens = step.context_tokens or response.context_tokens


def _with_relatives(db: Connection, run: SessionPage, steps: list[PageStep]) -> list[PageStep]:
    """The steps, with each subagent after the step that started it, and each fork where it branches off."""
    following: dict[int, list[PageStep]] = {}

    def place(kind: str, relative: SessionRow, index: int) -> None:
        first = session_details.first_event(db, relative.session_id)
        step = PageStep(kind, relative, first._replace(occurred_at=relative.started_at))
        if kind == "subagent":
            step.spent = Spent(relative.tokens, relative.microdollars)
        following.setdefault(index, []).append(step)

    callers = _calls_by_text(steps) if run.subagents else {}
    for subagent in run.subagents:
        calls = callers.get(session_details.first_prompt(db, subagent.session_id))
        place("subagent", subagent, calls.pop(0) if calls else _last_before(steps, subagent.started_at))
    positions = [step.event.position for step in steps]
    for fork in run.forks:
        if position := session_details.fork_point(db, fork.session_id):
            place("branch", fork, bisect_right(positions, position) - 1)
    merged = following.get(-1, [])
    for index, step in enumerate(steps):
        merged += [step, *following.get(index, ())]
    return merged


def _calls_by_text(steps: list[PageStep]) -> dict[str | None, list[int]]:
    """The calls that pass each text. A subagent's first prompt is an argument of the call that started it."""
    calls: dict[str | None, list[int]] = {}
    for index, step in enumerate(steps):
        if step.kind == "call" and not step.is_inherited:
            for text in {value.strip() for value in arguments_of(step.item).values() if isinstance(value, str)}:
                calls.setdefault(text, []).append(index)
    return calls


def _last_before(steps: list[PageStep], moment: str | None) -> int:
    """The index of the last step at or before a time. What has no time goes at the end."""
    times = [(index, step.event.occurred_at) for index, step in enumerate(steps) if step.event.occurred_at]
    if moment is None or not times:
        return len(steps) - 1
    return max((index for index, time in times if time <= moment), default=-1)


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """A call's input by name; empty unless it is a JSON object."""
    try:
        value = parse_json((call.input or "").encode())
    except BadInput:
        return {}
    return value if isinstance(value, dict) else {}
