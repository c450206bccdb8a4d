"""Choosing the session that a live call is recorded in."""

import os
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from functools import lru_cache

import attrs

from eventlog.apis.base import listed
from eventlog.apis.registry import OTHER
from eventlog.errors import BadInput
from eventlog.log import EventLog
from eventlog.model.event import Event
from eventlog.model.fields import text_at
from eventlog.model.messages import ConversationMessage, ToolUseBlock
from eventlog.model.payloads import Payload, SessionDetails
from eventlog.recording.callers import caller_of
from eventlog.recording.recorder import Call, Recorder
from eventlog.recording.replies import Reply
from eventlog.recording.tags import tag_events
from eventlog.replay.asked import identity, in_full
from eventlog.replay.fetches import Fetch
from eventlog.replay.runs import numbered_run, runs_named
from eventlog.replay.steps import Step, is_proxied, numbered_session, sessions_of_run

# A recorder keeps its conversation in memory, and can read it from the log again.
_RECORDERS_MAX = 256
# The sessions beneath a run for the calls that are no conversation, and for exchanges that a fork shares.
OTHER_CALLS, _FETCHES = "other-calls@{}", "fetches@{}"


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
        self._played_session: str | None = None
        self._fork_points: dict[str, Event] = {}
        self._forked_from: dict[str, str] = {}
        self._without_agent: set[str] = set()  # Sessions that were opened before their first conversation.
        self._recorder = lru_cache(_RECORDERS_MAX)(lambda session_id: Recorder(log, session_id))
        self._mutex = threading.RLock()

    def fork_of(self, session_id: str) -> None:
        """Make this a fork of the session that is played back. It is written when the first call goes live."""
        if self.log.store.version(self.session_id):
            raise BadInput(f"there is already a session {self.session_id}")
        self._played_session = session_id
        self._fork_points[self.session_id] = next(self.log.read(session=session_id))

    def played(self, call: Call, headers: Mapping[str, str], step: Step) -> None:
        """Note a call that was answered from a recording. What a fork can't share, it gets a copy of."""
        with self._mutex:
            call.session_id = self._choose(call, headers)
            self.answered(call, None if step.error else step.answer)
            if self._share(call.session_id, step.session_id, step.end):
                return
            self._open(call.session_id, call)
        call.flags.update(["played", *(["concurrent"] if step.has("concurrent") else [])])
        call.asked = in_full(call.asked, step.history[: step.start])
        copy = step.answer and attrs.evolve(step.answer, inherited=True, usage=None)
        self._recorder(call.session_id).end(call, Reply(copy, step.error), step.body)

    def played_fetch(self, fetch: Fetch) -> str | None:
        """Note an exchange that was answered from a recording. Returns the session that needs a copy of it, if any."""
        with self._mutex:
            is_own = fetch.session_id == self._played_session
            session_id = self.session_id if is_own else _FETCHES.format(self.session_id)
            if session_id not in self._details:
                self._describe(session_id, None, None if is_own else self.session_id)
            return None if self._share(session_id, fetch.session_id, fetch.end) else self.session_for_fetches()

    def recorder_for(self, call: Call, headers: Mapping[str, str]) -> Recorder:
        with self._mutex:
            call.session_id = self._choose(call, headers)
            self._open_with_forks(call.session_id, call)
            return self._recorder(call.session_id)

    def session_for_fetches(self) -> str:
        with self._mutex:
            if self.session_id not in self._details:
                self._describe(self.session_id, None, None)
            self._open_with_forks(self.session_id, None)
            return self.session_id

    def tops(self) -> list[str]:
        """The sessions that were written to and are beneath no other."""
        with self._mutex:
            details = {session_id: self._details.get(session_id, SessionDetails()) for session_id in self.opened}
        return [session_id for session_id in details if details[session_id].parent_session_id is None]

    def answered(self, call: Call, answer: ConversationMessage | None) -> None:
        """Told before the caller has the answer, and so before it can send the next request."""

    def _choose(self, call: Call, headers: Mapping[str, str]) -> str:
        """A call with no messages would take back the whole conversation, so it goes to a session beneath."""
        if call.asked.api is not OTHER:
            return self.session_id
        call.flags.update(["proxy", "subagent"])
        return self._describe(OTHER_CALLS.format(self.session_id), None, self.session_id)

    def _describe(self, session_id: str, agent: str | None, parent: str | None) -> str:
        self._details[session_id] = SessionDetails(agent=agent, parent_session_id=parent)
        return session_id

    def _share(self, session_id: str, source: str, end: Event) -> bool:
        """Let a fork that is not written yet share its source's history up to `end`, if it can."""
        if self._played_session is None or self.opened or self._forked_from.setdefault(session_id, source) != source:
            return False
        self._fork_points[session_id] = max(self._fork_points.get(session_id, end), end)
        return True

    def _open_with_forks(self, session_id: str, call: Call | None) -> None:
        for opening in (*self._fork_points, session_id):
            self._open(opening, call)
        self._fork_points.clear()

    def _open(self, session_id: str, call: Call | None) -> None:
        details = self._details.get(session_id, SessionDetails())
        is_new = not self.log.store.version(session_id)
        if session_id in self.opened:
            if call and call.session_id == session_id and session_id in self._without_agent:
                self._without_agent.remove(session_id)
                self.log.append(session_id, SessionDetails(agent=details.agent or _sdk(call)))
            return
        if details.parent_session_id:
            self._open(details.parent_session_id, call)
        if is_new and (point := self._fork_points.get(session_id)):
            self.log.fork(point.session_id, version=point.version, into=session_id)
        elif is_new and not details.agent and call and call.asked.api is not OTHER:
            details = attrs.evolve(details, agent=_sdk(call))
        elif is_new and not details.agent:
            self._without_agent.add(session_id)
        opening: list[Payload] = [details] if details != SessionDetails() else []
        # A subagent has the tags of its parent.
        self.log.append(session_id, *opening, *(() if details.parent_session_id else self._tags))
        self.opened.append(session_id)


def _sdk(call: Call) -> str | None:
    return None if call.asked.api is OTHER else f"{call.asked.api.name.partition('-')[0]}-sdk"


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
        self._earlier_run: str | None = None
        if is_one_run and session_id and any(is_proxied(log, member) for member in sessions_of_run(log, session_id)):
            count = runs_named(log, session_id)
            self._earlier_run, session_id = numbered_run(session_id, count), numbered_run(session_id, count + 1)
        super().__init__(log, new_session_id("run") if session_id is None else session_id, tags)
        self._shared_details, self._is_named = details, session_id is not None
        self._is_numbered = is_one_run or self._is_named
        self._is_one_run = is_one_run
        self.first: str | None = self.session_id if self._is_named else None  # The run's others are beneath it.
        self._count, self._latest = 0, self.session_id
        self._renamed: dict[str, str] = {}  # By the agent's own id.
        self._conversations: dict[Hashable, list[str]] = defaultdict(list)  # By what a next request would show.

    def answered(self, call: Call, answer: ConversationMessage | None) -> None:
        if call.has_transcript or call.asked.api is OTHER:
            return
        asked = call.asked.identities
        keys: list[Hashable] = [("failed", hash(tuple(asked)))]
        if answer:
            keys = [*_keys([*asked, identity(answer)], answer), *([answer.response_id] if answer.response_id else ())]
        keys += [call.asked.conversation] if call.asked.conversation else []
        with self._mutex:
            for key in keys:
                self._conversations[key].append(call.session_id)

    def _choose(self, call: Call, headers: Mapping[str, str]) -> str:
        call.flags.add("proxy")
        if call.asked.api is OTHER:
            if self.session_id not in self._details:
                self._describe(self.session_id, None, None)
            return super()._choose(call, headers)
        self._carry_on_earlier_run(call)
        caller = caller_of(headers)
        if caller is None:
            return self._conversation(self._continued(call) or self._next_id(), None)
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
        self._conversation(main, caller.agent)
        if not (is_side or caller.subagent_id):
            return main
        call.flags.update(["subagent", "side"] if is_side else ["subagent"])
        child = "side-calls@{}" if is_side else caller.subagent_id or ""
        return self._describe(child.replace("{}", main), caller.agent, main)

    def _carry_on_earlier_run(self, call: Call) -> None:
        """A run that goes on with the conversation of the last run of its name shares that history."""
        earlier, self._earlier_run = self._earlier_run, None
        if not earlier or self.opened or self._played_session:
            return
        session, asked = self.log.recording(earlier), call.asked
        answers = [message for message in session.messages if message.role == "assistant" and not message.inherited]
        names = {asked.identities[asked.answered - 1] if asked.answered else None, asked.continued_response} - {None}
        if any(names & {identity(answer), answer.response_id} for answer in answers):
            self._fork_points[self.session_id] = session.events[-1]

    def _conversation(self, session_id: str, agent: str | None) -> str:
        """A run's first conversation is the run. An agent's session from an earlier run stays where it is."""
        if self.first is None:
            self.first = session_id
            if self._is_one_run and session_id != self.session_id and self.session_id in self._details:
                self._describe(self.session_id, None, None)
                if self.session_id in self.opened:
                    self.log.append(self.session_id, SessionDetails(parent_session_id=session_id))
        if session_id in self._details:
            self._details[session_id] = attrs.evolve(self._details[session_id], agent=agent)
            return session_id
        self._describe(session_id, agent, None)
        if is_proxied(self.log, session_id):
            self._details[session_id] = attrs.evolve(self._details[session_id], parent_session_id=None)
        return session_id

    def _describe(self, session_id: str, agent: str | None, parent: str | None) -> str:
        if self._is_one_run and parent is None and session_id != self.first:
            parent = self.first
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
    if items := listed((answer.native or {}).get("items")):
        yield from (("item", item_id) for item in items[-1:] if (item_id := text_at(item, "id")))
