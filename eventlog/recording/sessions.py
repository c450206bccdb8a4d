"""Choosing the session that a live call is recorded in."""

import os
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import attrs

from eventlog.errors import BadInput
from eventlog.log import EventLog
from eventlog.model.event import Event
from eventlog.model.messages import ConversationMessage, ToolUseBlock
from eventlog.model.payloads import Payload, SessionDetails
from eventlog.recording.recorder import Call, Recorder
from eventlog.recording.tags import tag_events
from eventlog.replay.asked import identity
from eventlog.replay.steps import numbered_session

# A recorder keeps its conversation in memory, and can read it from the log again.
_RECORDERS_MAX = 256


def new_session_id(kind: str) -> str:
    return f"{kind}-{os.urandom(6).hex()}"


class OneSession:
    """Records every call in the same session. Safe to share between threads."""

    def __init__(self, log: EventLog, session_id: str, tags: Mapping[str, str] | None = None) -> None:
        log.append(session_id)  # Writes nothing, but refuses a bad id or a log that is only for reading.
        self.log, self.session_id = log, session_id
        self.opened: list[str] = []  # The sessions that we have written to.
        self._tags = tag_events(tags or {})
        self._details: dict[str, SessionDetails] = {}
        self._fork_points: dict[str, Event] = {}
        self._recorder = lru_cache(_RECORDERS_MAX)(lambda session_id: Recorder(log, session_id))
        self._mutex = threading.RLock()

    def fork_of(self, session_id: str) -> None:
        """Make this a fork of the session that is played back. It is written when the first call goes live."""
        if self.log.store.version(self.session_id):
            raise BadInput(f"there is already a session {self.session_id}")
        self._fork_points[self.session_id] = next(self.log.read(session=session_id))

    def played(self, call: Call, headers: Mapping[str, str], answer: ConversationMessage | None, end: Event) -> None:
        """Note a call that was answered from the log, by the events up to `end`."""
        with self._mutex:
            call.session_id = self._choose(call, headers)
            self._fork_points[call.session_id] = end
            self.answered(call, answer)

    def recorder_for(self, call: Call, headers: Mapping[str, str]) -> Recorder:
        with self._mutex:
            call.session_id = self._choose(call, headers)
            for session_id in (*self._fork_points, call.session_id):
                self._open(session_id, call)
            self._fork_points.clear()
            return self._recorder(call.session_id)

    def answered(self, call: Call, answer: ConversationMessage | None) -> None:
        """Told before the caller has the answer, and so before it can send the next request."""

    def _choose(self, call: Call, headers: Mapping[str, str]) -> str:
        return self.session_id

    def _open(self, session_id: str, call: Call) -> None:
        if session_id in self.opened:
            return
        details = self._details.get(session_id, SessionDetails())
        if details.parent_session_id:
            self._open(details.parent_session_id, call)
        is_new = not self.log.store.version(session_id)
        if is_new and (point := self._fork_points.get(session_id)):
            self.log.fork(point.session_id, version=point.version, into=session_id)
        elif is_new and not details.agent:
            details = attrs.evolve(details, agent=f"{call.asked.api.name.partition('-')[0]}-sdk")
        opening: list[Payload] = [details] if details != SessionDetails() else []
        # A subagent has the tags of its parent.
        self.log.append(session_id, *opening, *(() if details.parent_session_id else self._tags))
        self.opened.append(session_id)


class _Caller(NamedTuple):
    """An agent that we know by its headers, with the ids that its own transcripts give the session."""

    agent: str
    session_id: str | None = None
    subagent_id: str | None = None  # `{}` stands for its parent's id.


def _caller(headers: Mapping[str, str]) -> _Caller | None:
    if session_id := headers.get("x-claude-code-session-id"):
        agent_id = headers.get("x-claude-code-agent-id")
        return _Caller("claude-code", session_id, agent_id and f"agent-{agent_id}@{{}}")
    if own_id := headers.get("x-opencode-session-id"):
        parent = headers.get("x-opencode-parent-session-id") or headers.get("x-parent-session-id")
        return _Caller("opencode", parent or own_id, parent and own_id)
    if (own_id := headers.get("thread-id")) and (session_id := headers.get("session-id")):
        return _Caller("codex", session_id, None if own_id == session_id else own_id)
    return _Caller("gemini-cli") if headers.get("user-agent", "").startswith("GeminiCLI") else None


class SortedSessions(OneSession):
    """Sorts the calls of whole programs into sessions: by an agent's own headers, else by the conversation."""

    def __init__(
        self,
        log: EventLog,
        session_id: str | None,
        tags: Mapping[str, str],
        details: SessionDetails,
        *,
        is_one_run: bool,
    ) -> None:
        """The sessions of one run are ID, ID.2 and so on. With no `session_id`, an agent's own ids are used."""
        super().__init__(log, new_session_id("run") if session_id is None else session_id, tags)
        self._shared_details, self._is_named = details, session_id is not None
        self._is_numbered = is_one_run or self._is_named
        self._count, self._latest = 0, self.session_id
        self._renamed: dict[str, str] = {}  # By the agent's own id.
        self._conversations: dict[Hashable, list[str]] = defaultdict(list)  # By what a next request would show.

    def answered(self, call: Call, answer: ConversationMessage | None) -> None:
        if call.has_transcript:
            return
        asked = call.asked.identities
        keys: list[Hashable] = [("failed", hash(tuple(asked)))]
        if answer:
            keys = [*_keys([*asked, identity(answer)], answer), *([answer.response_id] if answer.response_id else ())]
        with self._mutex:
            for key in keys:
                self._conversations[key].append(call.session_id)

    def _choose(self, call: Call, headers: Mapping[str, str]) -> str:
        call.flags.add("proxy")
        caller = _caller(headers)
        if caller is None:
            return self._described(self._continued(call) or self._next_id(), None, None)
        call.has_transcript = caller.session_id is not None
        call.flags.update(["named"] if call.has_transcript and self._is_named else [])
        # OpenCode does not write the API's ids down. Under another name, its calls can be found only by their tokens.
        call.keeps_ids = call.has_transcript and not (self._is_named and caller.agent == "opencode")
        # An agent's own conversation always offers tools. Codex can offer them in a message, and has no side calls.
        is_side = not call.asked.settings.settings.get("tools") and caller.agent != "codex"
        if caller.session_id is None:
            main = self._latest if is_side else self._continued(call) or self._next_id()
        elif self._is_named:
            main = self._renamed[caller.session_id] = self._renamed.get(caller.session_id) or self._next_id()
        else:
            main = caller.session_id
        self._described(main, caller.agent, None)
        if not (is_side or caller.subagent_id):
            return main
        call.flags.update(["subagent", "side"] if is_side else ["subagent"])
        child = "side-calls@{}" if is_side else caller.subagent_id or ""
        return self._described(child.replace("{}", main), caller.agent, main)

    def _described(self, session_id: str, agent: str | None, parent: str | None) -> str:
        self._details[session_id] = attrs.evolve(self._shared_details, agent=agent, parent_session_id=parent)
        return session_id

    def _next_id(self) -> str:
        self._count += 1
        is_numbered = self._is_numbered or self._count == 1
        self._latest = numbered_session(self.session_id, self._count) if is_numbered else new_session_id("run")
        return self._latest

    def _continued(self, call: Call) -> str | None:
        """The session whose conversation a request goes on with, or whose failed request it repeats."""
        asked = call.asked
        failed = ("failed", hash(tuple(asked.identities)))
        if sessions := self._conversations.get(failed):
            return sessions.pop()
        keys: list[Hashable] = [asked.continued_response]
        if end := asked.answered:
            keys += _keys(asked.identities[:end], asked.messages[end - 1])
        for key in keys:
            if sessions := self._conversations.get(key):
                # Conversations that are alike so far each take one of their sessions.
                return sessions.pop() if len(sessions) > 1 and sessions[-1] != sessions[-2] else sessions[-1]
        return None


def _keys(identities: list[bytes], answer: ConversationMessage) -> Iterator[Hashable]:
    """Ways to know a conversation that ends on an answer, the surest first. Programs edit and trim their history."""
    yield "whole", hash(tuple(identities))
    yield "question", hash(tuple(identities[:-1]))
    yield "ending", *identities[-2:]
    if any(isinstance(block, ToolUseBlock) for block in answer.blocks):
        yield "call", identities[-1]
