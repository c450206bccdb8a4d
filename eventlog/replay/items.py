"""A session as a list of Responses API items that can be added to, popped and cleared.

Nothing is cached. Reading goes backwards and stops once it has enough, so it costs what it returns.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, takewhile
from operator import attrgetter
from sqlite3 import Connection
from typing import NamedTuple

import attrs

from eventlog.apis.responses.exact_items import to_items, to_message
from eventlog.formats.base import Draft
from eventlog.log import EventLog
from eventlog.model.fields import Record, objects
from eventlog.model.jsontext import check_nesting, dump_json, from_data, readable
from eventlog.model.messages import ContentBlock, ConversationMessage, ToolResultBlock, ToolUseBlock
from eventlog.model.payloads import Payload, Repeat, Retraction, SessionDetails
from eventlog.model.times import now
from eventlog.store.rows import check_session_id, seal_payload
from projections.conversation import standing
from projections.events import Event, find, history
from projections.matching import LoggedMessages, already_logged

AGENT = "openai-agents"
# What the SDK answers for a tool that raised. Any other output may be a failure too, so its outcome is unknown.
_TOOL_FAILED = "An error occurred while running the tool."


class ToolRun(NamedTuple):
    """When a call was made and answered. The items of a turn are saved together, so their own times don't tell."""

    called_at: str
    answered_at: str | None = None


class ItemList:
    """The live branch of a session. Each change is one transaction, so threads and processes can share it."""

    def __init__(self, log: EventLog, session_id: str) -> None:
        check_session_id(session_id)
        self._log, self._session_id = log, session_id

    def last(self, limit: int | None) -> list[Record]:
        with self._log.store.snapshot() as db:
            backwards = (item for event in self._live(db) for item in reversed(_items(event)))
            return list(islice(backwards, limit))[::-1]

    def pop(self) -> Record | None:
        with self._log.transaction() as db:
            event = next((event for event in self._live(db) if _items(event)), None)
            if event is None:
                return None
            *rest, last = _items(event)
            kept = [Draft(attrs.evolve(to_message(item), inherited=True), now()) for item in rest]
            self._insert([Draft(Retraction("pop", (event.event_id,)), now()), *kept])
            return last

    def clear(self) -> None:
        with self._log.transaction() as db:
            if live := [event.event_id for event in self._live(db)]:
                self._insert([Draft(Retraction("clear", tuple(reversed(live))), now())])

    def add(self, items: Sequence[Record], runs: Mapping[str, ToolRun], *, usage_elsewhere: bool) -> None:
        """`runs` holds the calls that are known to be new. Any other may be one that is only put back."""
        items = list(objects(json.loads(dump_json(items))))
        check_nesting(items)
        messages = [to_message(item) for item in items]
        with self._log.transaction() as db:
            put_back = already_logged(self._just_removed(db), list(map(_key, items)), oldest_first=True)
            new_calls, drafts = set(runs), []
            for message, event_id in zip(messages, put_back, strict=True):
                block = message.blocks[0] if message.blocks else None
                is_new = _call_id(block) in new_calls
                if not is_new and event_id:
                    drafts.append(Draft(Repeat((event_id,)), now()))
                    continue
                is_copy = not is_new and self._is_counted(db, block)
                if isinstance(block, ToolUseBlock) and not is_copy:
                    new_calls.add(block.id)
                # With no usage to go by, a row of the model's items is one model call.
                is_same_call = bool(drafts) and getattr(drafts[-1].payload, "role", None) == "assistant"
                is_covered = message.role == "assistant" and (usage_elsewhere or is_same_call)
                drafts.append(_draft(attrs.evolve(message, inherited=is_copy, usage_elsewhere=is_covered), runs))
            self._insert(_in_time_order(drafts))

    def note(self, payload: Payload) -> None:
        """Add an event that is no item."""
        with self._log.transaction():
            self._insert([Draft(payload, now())])

    def _insert(self, drafts: list[Draft]) -> None:
        if drafts and not self._log.store.version(self._session_id):
            drafts.insert(0, Draft(SessionDetails(agent=AGENT)))
        self._log.write([seal_payload(self._session_id, each.payload, each.occurred_at) for each in drafts])

    def _backwards(self, db: Connection) -> Iterator[Event]:
        return history(db, self._session_id, self._log.store.version(self._session_id), backwards=True)

    def _live(self, db: Connection) -> Iterator[Event]:
        """The messages that stand, newest first."""
        return standing(self._backwards(db), lambda event_id: find(db, event_id, self._log.position + 1))

    def _just_removed(self, db: Connection) -> LoggedMessages[str]:
        """The messages removed since the last new one, by event id. The same words later on are a new message."""
        decided: set[str] = set()
        removed = []
        for event in takewhile(lambda event: event.type in ("retraction", "repeat"), self._backwards(db)):
            if event.type == "retraction":
                removed += [find(db, each, event.position) for each in event.form["event_ids"] if each not in decided]
            decided.update(event.form["event_ids"])
        messages = sorted((each for each in removed if each and each.type == "message"), key=attrgetter("position"))
        logged: LoggedMessages[str] = LoggedMessages()
        logged.add((_key(items[0]), each.event_id) for each in messages if len(items := _items(each)) == 1)
        return logged

    def _is_counted(self, db: Connection, block: ContentBlock | None) -> bool:
        """Whether this is a call or result that was removed and is back, later or in other words."""
        sql = """
            SELECT name, input, status, (SELECT event_id FROM events WHERE position = call_position) FROM tool_calls
            WHERE session_id = ? AND tool_use_id = ? AND call_position IS NOT NULL
        """
        earlier = db.execute(sql, (self._session_id, readable(_call_id(block) or ""))).fetchall()
        if not isinstance(block, ToolUseBlock):
            return bool(earlier) and all(status != "unanswered" for _, _, status, _ in earlier)
        same = {event_id for name, text, _, event_id in earlier if (name, text) == (block.name, block.input)}
        return bool(same) and same.isdisjoint(event.event_id for event in self._live(db))


def _items(event: Event) -> list[Record]:
    form = from_data(event.data)
    if event.type == "compaction":
        return [{"role": "user", "content": form["summary"]}] if form.get("summary") else []
    return to_items(form)


def _key(item: Record) -> str:
    return json.dumps(item, sort_keys=True)


def _call_id(block: ContentBlock | None) -> str | None:
    if isinstance(block, ToolUseBlock):
        return block.id
    return block.tool_use_id if isinstance(block, ToolResultBlock) else None


def _draft(message: ConversationMessage, runs: Mapping[str, ToolRun]) -> Draft:
    match message.blocks:
        case [ToolUseBlock(id=call_id)] if call_id in runs:
            return Draft(message, runs[call_id].called_at)
        case [ToolResultBlock() as result]:
            if result.output.startswith(_TOOL_FAILED):
                message = attrs.evolve(message, blocks=(attrs.evolve(result, is_error=True),))
            # No time rather than a wrong one, which would give the call a duration of zero.
            return Draft(message, runs[result.tool_use_id].answered_at if result.tool_use_id in runs else None)
    return Draft(message, now())


def _in_time_order(drafts: list[Draft]) -> list[Draft]:
    """What stands before a call was said before it, however late it is saved."""
    ordered, latest = [], now()
    for draft in reversed(drafts):
        message = draft.payload
        if isinstance(message, ConversationMessage) and draft.occurred_at and any(map(_call_id, message.blocks)):
            latest = min(latest, draft.occurred_at)
            ordered.append(draft)
        else:
            ordered.append(draft._replace(occurred_at=draft.occurred_at and min(latest, draft.occurred_at)))
    return ordered[::-1]
