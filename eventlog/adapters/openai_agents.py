"""A Session for the OpenAI Agents SDK, and the run hooks that record what its items don't tell."""

import asyncio
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from agents import Agent, ModelResponse, RunContextWrapper, RunHooks, Tool, TResponseInputItem, Usage
from agents.memory import SessionSettings, await_session_mutation, coerce_session_settings, resolve_session_limit
from agents.models import get_default_model
from agents.usage import RequestUsage

from eventlog.apis.counters import disjoint_usage
from eventlog.log import EventLog
from eventlog.model.fields import Record, text_at
from eventlog.model.messages import TokenUsage
from eventlog.model.payloads import UsageReport
from eventlog.model.times import now
from eventlog.replay.items import ItemList, ToolRun
from eventlog.store.rows import new_event_id

__all__ = ["EventLogHooks", "EventLogSession"]

T = TypeVar("T")

# These tell the SDK which client to use, and are no part of the model's name.
_ROUTE = re.compile(r"^(litellm/|any-llm/)?(openai/)?")


class EventLogSession:
    """An agent's memory, kept in a log. What is popped or cleared leaves the conversation, and stays in the log."""

    def __init__(
        self, log: EventLog, session_id: str, *, session_settings: SessionSettings | dict[str, Any] | None = None
    ) -> None:
        self.session_id = session_id
        self.session_settings: SessionSettings | None = coerce_session_settings(session_settings or {})
        self._items = ItemList(log, session_id)
        self._tool_runs: dict[str, ToolRun] = {}  # By call id, until the output is saved.
        self._has_usage = False  # Whether hooks have reported a model call since the last prompt.
        self._reported_items: set[str | None] = set()  # The ids of what that call gave.
        self._later_usages: Callable[[], Sequence[RequestUsage]] = tuple  # What its run has used since.

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        limit = resolve_session_limit(limit, self.session_settings)
        # As in the SDK's SQLiteSession, a negative limit is no limit.
        items = await asyncio.to_thread(self._items.last, None if limit is None or limit < 0 else limit)
        return cast(list[TResponseInputItem], items)

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        if not items:
            return
        records, runs, has_usage = cast(list[Record], list(items)), dict(self._tool_runs), self._has_usage
        await _write(lambda: self._items.add(records, runs, usage_elsewhere=has_usage))
        for record in records:
            if record.get("type") == "compaction" and has_usage and record.get("id") not in self._reported_items:
                await self._note_compaction(record)
            if (text_at(record, "type") or "").endswith("_output"):
                self._tool_runs.pop(text_at(record, "call_id") or "", None)
        if records[-1].get("role") == "user":
            self._has_usage = False

    async def pop_item(self) -> TResponseInputItem | None:
        return cast(TResponseInputItem | None, await _write(self._items.pop))

    async def clear_session(self) -> None:
        await _write(self._items.clear)

    async def _note_compaction(self, item: Record) -> None:
        """The SDK's compaction wrapper runs no hook for its call. It only adds to the run's usage, with no model."""
        usages, self._later_usages = self._later_usages(), tuple
        key = f"compaction {self.session_id} {item.get('id') or new_event_id()}"
        report = UsageReport(usage=_token_usage(usages[-1]) if usages else None, response_key=key)
        await _write(lambda: self._items.note(report))


class EventLogHooks(RunHooks[Any]):
    """Records the usage of each model call, and how long each tool took.

    Give `model` where a RunConfig sets it: hooks see only the agent's own.
    """

    def __init__(self, session: EventLogSession, *, model: str | None = None) -> None:
        self._session, self._model = session, model

    async def on_llm_end(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        report = UsageReport(
            usage=_token_usage(response.usage),
            model=self._model or _model_name(agent),
            response_id=response.response_id,
            request_id=response.request_id,
            response_key=new_event_id(),  # This runs once for each call, and some providers give all the same id.
        )
        for item in response.output:
            if call_id := getattr(item, "call_id", None):
                self._session._tool_runs[call_id] = ToolRun(now())
        await _write(lambda: self._session._items.note(report))
        count = len(context.usage.request_usage_entries)
        self._session._has_usage = True
        self._session._reported_items = {getattr(item, "id", None) for item in response.output}
        self._session._later_usages = lambda: context.usage.request_usage_entries[count:]

    async def on_tool_start(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool) -> None:
        if call_id := getattr(context, "tool_call_id", None):
            self._session._tool_runs[call_id] = ToolRun(now())

    async def on_tool_end(self, context: RunContextWrapper[Any], agent: Agent[Any], tool: Tool, result: object) -> None:
        runs, call_id = self._session._tool_runs, getattr(context, "tool_call_id", "")
        if call_id in runs:
            runs[call_id] = runs[call_id]._replace(answered_at=now())


async def _write(work: Callable[[], T]) -> T:
    """Off the event loop. A caller that is cancelled still waits for the outcome, as the Runner expects."""
    return await await_session_mutation(asyncio.to_thread(work))


def _model_name(agent: Agent[Any]) -> str | None:
    model = agent.model or get_default_model()
    name = model if isinstance(model, str) else getattr(model, "model", None)
    return _ROUTE.sub("", name) if isinstance(name, str) else None


def _token_usage(usage: Usage | RequestUsage) -> TokenUsage | None:
    """OpenAI counts cached tokens inside the input. The SDK gives zeros where a provider gave no usage."""
    if not (usage.input_tokens or usage.output_tokens):
        return None
    read = usage.input_tokens_details.cached_tokens or 0
    written = getattr(usage.input_tokens_details, "cache_write_tokens", None) or 0
    return disjoint_usage(usage.input_tokens, usage.output_tokens, cache_read=read, cache_write=written)
