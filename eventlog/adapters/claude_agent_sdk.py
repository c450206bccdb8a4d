"""A SessionStore for the Claude Agent SDK."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import anyio.to_thread
from claude_agent_sdk import (
    SessionKey,
    SessionListSubkeysKey,
    SessionStore,
    SessionStoreEntry,
    SessionStoreListEntry,
    SessionSummaryEntry,
    fold_session_summary,
)

from eventlog.adapters.mirror import Address, Mirror, Mirrored
from eventlog.log import EventLog

__all__ = ["EventLogSessionStore"]

T = TypeVar("T")


class EventLogSessionStore(SessionStore):
    """Keeps the SDK's transcripts in a log, where they read like imported Claude Code sessions."""

    def __init__(self, log: EventLog) -> None:
        self._mirror = Mirror(log)
        self._summaries: dict[Address, tuple[Mirrored, dict[str, Any]]] = {}
        self._worker = ThreadPoolExecutor(1, "eventlog")  # One, so that calls take effect in the order they are made.

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        await self._in_turn(self._mirror.append, _address(key), list(entries))

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        return await self._in_turn(self._entries, _address(key)) or None

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        sessions = await self._in_turn(self._mirror.sessions, project_key)
        return [{"session_id": each.address.session, "mtime": each.written_at_ms} for each in sessions]

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        return await self._in_turn(lambda: [self._summary(each) for each in self._mirror.sessions(project_key)])

    async def delete(self, key: SessionKey) -> None:
        """The SDK sees the transcript no more. The log keeps it, and its tokens still count."""
        await self._in_turn(self._mirror.delete, _address(key))

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        subagents = await self._in_turn(self._mirror.subagents, Address(key["project_key"], key["session_id"]))
        return [each.subpath for each in subagents if each.subpath]

    async def _in_turn(self, work: Callable[..., T], *arguments: object) -> T:
        """Off the event loop, be it asyncio's or trio's. A write whose caller stops waiting still lands."""
        return await anyio.to_thread.run_sync(self._worker.submit(work, *arguments).result, abandon_on_cancel=True)

    def _entries(self, address: Address) -> list[SessionStoreEntry]:
        return cast(list[SessionStoreEntry], self._mirror.entries(address))

    def _summary(self, transcript: Mirrored) -> SessionSummaryEntry:
        """Kept in memory alone: in the file it would be a second copy of text, which a redaction would miss."""
        address = transcript.address
        summarised, data = self._summaries.get(address, (None, {}))
        if summarised != transcript:
            key: SessionKey = {"project_key": address.project, "session_id": address.session}
            data = fold_session_summary(None, key, self._entries(address))["data"]
            self._summaries[address] = transcript, data
        return {"session_id": address.session, "mtime": transcript.written_at_ms, "data": dict(data)}


def _address(key: SessionKey) -> Address:
    return Address(key["project_key"], key["session_id"], key.get("subpath"))
