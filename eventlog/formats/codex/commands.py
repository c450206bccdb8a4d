"""How Codex's tool calls ended, and what its scripts did. An output has no error flag, so this is pieced together.

A call's outcome comes from the event that reports its end, whether that is before or after the output. Otherwise it
comes from the start of the output, which may have an exit code or words such as "apply_patch verification failed". With
neither, the status is `unknown`.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import attrs

from eventlog.errors import BadInput
from eventlog.formats.tools import command_line
from eventlog.model.fields import Record, text_at
from eventlog.model.jsontext import parse_json
from eventlog.model.messages import ToolResultBlock, ToolUseBlock
from eventlog.model.payloads import Action, Outcome

_SCRIPT_TOOL = "exec"
_IN_A_SCRIPT = "exec-"  # How the id of anything that a script does begins.
# The tools that wait for an earlier call, each with the argument that names it.
_POLLS = {"write_stdin": "session_id", "wait": "cell_id"}
# These answer in JSON when they work, and in words when they don't.
_AGENT_TOOLS = ("spawn_agent", "wait_agent", "close_agent", "resume_agent", "send_input", "list_agents")

_END_OF_HEADER = re.compile(r"^Output:", re.MULTILINE)
_EXIT_LINE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,10})\r?$", re.MULTILINE)
_RUNNING_LINE = re.compile(r"^(?:Process running with (session)|Script running with (cell)) ID (\S+)", re.MULTILINE)
_LEFT_RUNNING = re.compile(r'"session_id":\s?(\d+)')  # In the output of a script that prints what its commands return.
_REFUSAL = re.compile(
    r"(?:exec command|patch) rejected(?: by user|: writing )|user rejected |approval policy is "
    r"|(?:exec_command failed|execution error).*?(?:Sandbox\(Denied|Rejected\()|failed in sandbox",
    re.DOTALL,
)
_FAILURE = re.compile(
    r"Script (?:failed|terminated)|apply_patch verification failed|patch rejected|collab \w+ failed"
    r"|(?:exec_command|write_stdin) failed|execution error|failed to parse function arguments"
    r"|unsupported (?:custom tool )?call|aborted(?: by user|$)|Full-history forked agents inherit"
)


class _End(NamedTuple):
    is_error: bool
    denied: bool = False
    exit_code: int | None = None

    @classmethod
    def of(cls, event: Record) -> "_End | None":
        """From an item or an event that tells of the end of a command, a patch or some other tool."""
        code, status = event.get("exit_code"), text_at(event, "status")
        if status == "declined":
            return cls(True, denied=True)
        if isinstance(code, int | float) and code % 1 == 0:
            return cls(code != 0, exit_code=int(code))
        if isinstance(success := event.get("success"), bool):
            return cls(not success)
        return cls(status == "failed") if status in ("completed", "failed") else None

    @property
    def status(self) -> Literal["ok", "error", "denied"]:
        return "denied" if self.denied else "error" if self.is_error else "ok"


class Commands:
    """The calls of one rollout. Give it each call, result and end in the file's order."""

    def __init__(self) -> None:
        self._early: dict[str, _End] = {}  # By call id: an end that came before the call's result.
        self._logged: dict[str, _End | None] = {}  # By call id: what the log says, once it has the result.
        self._running: dict[str, str] = {}  # By "session_id N" or "cell_id N": the call that began it.
        self._polls: dict[str, str] = {}  # By call id: the call that it waits for.
        self._names: dict[str, str] = {}  # By call id, until it has its result.
        self._script: str | None = None  # The latest script's call.
        self._seen: set[str] = set()  # The calls that it saw begin, and the polls of those.
        self.surprises = 0  # Results and ends that might read otherwise if earlier lines were left out.

    def call(self, call: ToolUseBlock) -> None:
        self._logged.pop(call.id, None)
        self._names[call.id] = call.name
        if call.name == _SCRIPT_TOOL:
            self._script = call.id
        elif (key := _POLLS.get(call.name)) and (first := self._running.get(f"{key} {_json(call.input).get(key)}")):
            self._polls[call.id] = first
            self._script = first if key == "cell_id" else self._script
        if call.name not in _POLLS or self._polls.get(call.id) in self._seen:
            self._seen.add(call.id)

    def result(self, result: ToolResultBlock) -> tuple[ToolResultBlock, list[Outcome]]:
        """The result with its outcome; and for a poll, the outcome of the call that it waited for."""
        call_id, header = result.tool_use_id, _END_OF_HEADER.split(result.output, maxsplit=1)[0]
        first = self._polls.pop(call_id, None)
        self.surprises += call_id not in self._seen
        said, running = _end_in(result.output, header), _RUNNING_LINE.search(header)
        if self._names.pop(call_id, None) in _AGENT_TOOLS and _json(result.output):
            said = _End(False)
        if running:
            self._running[f"{running[1] or running[2]}_id {running[3]}"] = first or call_id
        if (first or call_id) == self._script:
            for process in _LEFT_RUNNING.findall(result.output):
                self._running.setdefault(f"session_id {process}", first or call_id)
        outcomes = []
        if first and (running or (said and (said.exit_code is not None or header.startswith("Script")))):
            # The poll itself worked. A failure is the command's, and counts once.
            outcomes = list(self._settle(first, said, poll_id=call_id)) if said else []
            end: _End | None = _End(False)
        else:
            early = self._early.pop(call_id, None)
            end = _combined(early, said) if header.startswith("Script") else early or said
            if end and said and said.denied:
                end = end._replace(is_error=True, denied=True)
        self._logged[call_id] = end
        return attrs.evolve(result, **end._asdict()) if end else result, outcomes

    def end(self, call_id: str, event: Record) -> Iterator[Outcome]:
        if end := _End.of(event):
            self.surprises += end.is_error if call_id.startswith(_IN_A_SCRIPT) else call_id not in self._seen
            if call_id.startswith(_IN_A_SCRIPT):
                script = self._running.pop(f"session_id {event.get('process_id')}", self._script)
                if script and end.is_error:  # One failure fails the script, even though it goes on.
                    yield from self._settle(script, end)
            else:
                yield from self._settle(call_id, end)

    def _settle(self, call_id: str, end: _End, poll_id: str | None = None) -> Iterator[Outcome]:
        if call_id not in self._logged:
            self._early[call_id] = end
            return
        known = self._logged[call_id]
        end = _combined(known, end) or end if call_id == self._script else end
        if end != known or (poll_id and end.is_error):
            self._logged[call_id] = end
            yield Outcome(call_id, end.is_error, denied=end.denied, exit_code=end.exit_code, poll_id=poll_id)


def actions_in(action_id: str, event: Record) -> Iterator[Action]:
    """What the end of a command, a patch or the like shows, if the person or a script began it rather than a call."""
    is_typed = event.get("source") == "user_shell"
    if not (is_typed or action_id.startswith(_IN_A_SCRIPT)):
        return
    end = _End.of(event)
    fields: dict[str, Any] = {"status": end.status, "exit_code": end.exit_code} if end else {}
    if command := command_line(event.get("command")):
        yield Action("command", command, actor="person" if is_typed else "agent", action_id=action_id, **fields)
    elif isinstance(changes := event.get("changes"), dict):
        moved_to = [text_at(change, "move_path") for change in changes.values()]
        for path in filter(None, [*changes, *moved_to]):
            yield Action("edit", path, action_id=f"{action_id} {path}", **fields)
    elif event.get("type") == "ImageView" and (path := text_at(event, "path")):
        yield Action("read", path, status="ok", action_id=action_id)
    elif event.get("type") == "WebSearch":
        yield from web_actions(action_id, event | {"status": "completed"})


def web_actions(action_id: str, search: Record) -> Iterator[Action]:
    """A web search runs on the server, which may also open a page."""
    end, action = _End.of(search), search.get("action")
    fields: dict[str, Any] = {"status": end.status} if end else {}
    if url := text_at(action, "url"):
        yield Action("fetch", url, action_id=action_id, **fields)
        return
    listed = action.get("queries") if isinstance(action, dict) else None
    queries = listed if isinstance(listed, list) and listed else [text_at(action, "query") or search.get("query")]
    for number, query in enumerate(filter(None, map(text_at, queries))):
        yield Action("search", query, action_id=f"{action_id} {number}", **fields)


def _combined(inside: _End | None, script: _End | None) -> _End | None:
    """A script's end, given that of something inside it."""
    return inside if inside and inside.is_error else script


def _end_in(output: str, header: str) -> _End | None:
    """What an output says of how its call ended. Only its start counts: the command may print anything."""
    match _json(output):
        case {"metadata": {"exit_code": int(code)}}:
            return _End(code != 0, exit_code=code)
    if _REFUSAL.match(header):
        return _End(True, denied=True)
    if line := _EXIT_LINE.search(header):
        return _End(line[1] != "0", exit_code=int(line[1]))
    if _FAILURE.match(header):
        return _End(True)
    return _End(False) if header.startswith(("Script completed", "Plan updated")) else None


def _json(text: str) -> Record:
    if text.startswith("{"):
        with suppress(BadInput):
            if isinstance(parsed := parse_json(text.encode(errors="replace")), dict):
                return parsed
    return {}
