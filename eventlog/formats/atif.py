"""Trajectories in Harbor's Agent Trajectory Interchange Format. docs/formats/atif.md says what users see.

Several trajectories may share a `session_id`, so a session is named by the first of these that applies:

If the trajectory
- is embedded in another: `<trajectory_id>@<parent session>`.
- has a `trajectory_id`: that id.
- is `trajectory.json`, and its `session_id` has no digit, like `unknown`: `<session_id>@<a hash of its steps up to the
  model's first>`, since Harbor gives such an id to every trial of some agents.
- has a `session_id`, and is `trajectory.json` or standard input: that id.
- has a `session_id`: `<session_id>@<file name, without .json>`; a name of over 24 characters is replaced by 8 digits of
  its hash.
- has a step with a time: as above, with the first such time for the id.
- has none of these: the file name, without `.json`.

Two runs that still get one name share a session. To keep them apart, give each a `trajectory_id`, or import each from
standard input with `--session`.

In the log, input is `prompt_tokens` minus `cached_tokens` and the cache write. Harbor keeps each agent's own key for
that write in `metrics.extra`. `cache_creation_input_tokens` (with its one-hour part in `cache_creation`) and
`cache_write_input_tokens` are inside `prompt_tokens`, and `cache_write_tokens` is not.

A result with no `source_call_id` answers the step's call, if there is just one of each. Otherwise it is an injected
user message. A step whose `extra.context_management.boundary` is `replace` is a compaction.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from eventlog.apis.content import as_text, blocks_of, result_of
from eventlog.apis.counters import counter, disjoint_usage, has_counters, tier_of
from eventlog.errors import BadInput
from eventlog.formats.base import Agent, Draft, Format
from eventlog.formats.tiling import next_tile, read_record
from eventlog.formats.tools import acts_on
from eventlog.model.fields import Record, objects, optional, required, text_at
from eventlog.model.jsontext import readable
from eventlog.model.messages import (
    ContentBlock,
    ConversationMessage,
    ImageBlock,
    OpaqueBlock,
    Role,
    TextBlock,
    ThinkingBlock,
    TokenUsage,
    ToolUseBlock,
)
from eventlog.model.payloads import ActionKind, Compaction, SessionDetails, Tag

_ROLES: dict[str, Role] = {"system": "system", "user": "user", "agent": "assistant"}
# A longer file name stands in a session id as a digest. Such names differ only at their ends.
_WHOLE_NAME_LENGTH_MAX = 24
_DIGEST_LENGTH = 8
# Harbor keeps the name that each agent has for them.
_CACHE_WRITE_KEYS = ("cache_creation_input_tokens", "cache_write_input_tokens", "cache_write_tokens")


class Atif(Format):
    name = "atif"
    layout = "document"
    shares_ids = True
    revision = 2

    @classmethod
    def recognises(cls, record: Record) -> bool:
        version = text_at(record, "schema_version") or ""
        if version.startswith("ATIF-") and version.partition(".")[0] != "ATIF-v1":
            raise BadInput(f"{version:.20} is not supported; only ATIF v1 is, which is one JSON document")
        return version.startswith("ATIF-")

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        return _session_id(next(records, {}), path)

    def companions(self) -> Iterable[Path]:
        with self.path.open("rb") as stream:
            trajectory = read_record(next_tile(stream, self.layout), self.layout)
        names = [text_at(reference, "trajectory_path") for reference in _references(trajectory)]
        return filter(None, map(self._file_beside, [text_at(trajectory, "continued_trajectory_ref"), *names]))

    def parse(self, record: Record) -> Iterator[Draft]:
        return self._trajectory(record, self.session_id, None)

    def _trajectory(self, trajectory: Record, session_id: str, parent: str | None) -> Iterator[Draft]:
        agent, model = text_at(trajectory, "agent", "name"), text_at(trajectory, "agent", "model_name")
        yield Draft(SessionDetails(agent=agent, parent_session_id=parent), session_id=session_id)
        if version := text_at(trajectory, "agent", "version"):
            yield Draft(Tag("agent_version", version), session_id=session_id)
        steps = required(trajectory, "steps", list)
        for draft in self.each(steps, lambda step: self._step(step, session_id, model, parent is not None)):
            yield draft._replace(session_id=session_id)
        embedded = _list_at(trajectory, "subagent_trajectories")
        numbers = iter(range(1, len(embedded) + 1))

        def subagent(child: Record) -> Iterator[Draft]:
            name = text_at(child, "trajectory_id") or f"subagent-{next(numbers)}"
            return self._trajectory(child, f"{readable(name)}@{session_id}", session_id)

        yield from self.each(embedded, subagent)
        for reference in _references(trajectory):
            if file := self._file_beside(text_at(reference, "trajectory_path")):
                child = _session_id({"session_id": trajectory.get("session_id")} | reference, file) or file.stem
                if child != session_id:
                    yield Draft(SessionDetails(parent_session_id=session_id), session_id=readable(child))

    def _step(self, step: Record, session_id: str, model: str | None, is_subagent: bool) -> Iterator[Draft]:
        source = required(step, "source", str)
        if source not in _ROLES:
            raise BadInput(f"source must be one of {', '.join(_ROLES)}, not {source!r:.40}")
        occurred_at = self.time(step.get("timestamp"))
        marks: dict[str, Any] = {"inherited": step.get("is_copied_context") is True, "subagent": is_subagent}
        calls = [_read_call(call) for call in objects(optional(step, "tool_calls", list) or [])]
        thinking = optional(step, "reasoning_content", str)
        blocks = (*([ThinkingBlock(thinking)] if thinking else ()), *_read_content(step.get("message")), *calls)
        fields: dict[str, Any] = marks | {"usage": _read_usage(optional(step, "metrics", dict) or {})}
        if source == "agent":
            fields["model"] = text_at(step, "model_name") or model
            fields["usage_elsewhere"] = step.get("llm_call_count") == 0  # The harness acted without the model.
            # Without a time, another run's step could pass for it.
            if occurred_at and type(step.get("step_id")) is int:
                fields["response_key"] = f"atif {session_id} {step['step_id']} {occurred_at}"
        if text_at(step, "extra", "context_management", "boundary") == "replace":
            yield Draft(Compaction(), occurred_at)
        yield Draft(ConversationMessage(_ROLES[source], blocks, **fields), occurred_at)
        results = list(objects(optional(optional(step, "observation", dict) or {}, "results", list) or []))
        for result in results:
            only_call = calls[0].id if len(calls) == len(results) == 1 else None
            if message := _read_result(result, text_at(result, "source_call_id") or only_call, marks):
                yield Draft(message)  # The step's time is its call's, and would give every call a duration of zero.

    def _file_beside(self, name: str | None) -> Path | None:
        """The file that a trajectory refers to. It must not lead the import out of its own folder."""
        if not name or not name.endswith(".json") or readable(name) != name or not self.path.suffix:
            return None
        file = self.path.parent / name
        is_inside = ".." not in Path(name).parts and not Path(name).is_absolute()
        is_inside = is_inside and Path(os.path.realpath(file)).is_relative_to(os.path.realpath(self.path.parent))
        return file if is_inside and os.path.isfile(file) else None  # noqa: PTH113 (a name may be too long)


class AtifLines(Format):
    """Version 2, which is refused. It is another format altogether, and still a draft."""

    name = "atif-lines"

    @classmethod
    def recognises(cls, record: Record) -> bool:
        Atif.recognises(record)
        return False


def _session_id(trajectory: Record, path: Path) -> str | None:
    """A run's continuations and subagents share its `session_id`, and only their file names tell them apart."""
    if trajectory_id := text_at(trajectory, "trajectory_id"):
        return trajectory_id
    started_at = next(filter(None, (text_at(step, "timestamp") for step in _list_at(trajectory, "steps"))), None)
    run = text_at(trajectory, "session_id") or started_at
    if run and path.name == "trajectory.json" and not any(map(str.isdigit, run)):
        return f"{run}@{_opening_digest(trajectory)}"  # Harbor gives every trial of some agents one id, like "unknown".
    if run is None or path.stem in ("trajectory", run) or not path.suffix:
        return run
    digest = hashlib.sha256(os.fsencode(path.stem)).hexdigest()[:_DIGEST_LENGTH]
    return f"{run}@{path.stem if len(path.stem) <= _WHOLE_NAME_LENGTH_MAX else digest}"


def _opening_digest(trajectory: Record) -> str:
    """A name for a trial that stays the same as it grows: from its steps up to the model's first."""
    steps = _list_at(trajectory, "steps")
    end = next((number for number, step in enumerate(steps, 1) if text_at(step, "source") == "agent"), None)
    return hashlib.sha256(json.dumps(steps[:end], sort_keys=True).encode()).hexdigest()[:_DIGEST_LENGTH]


def _references(trajectory: Record) -> Iterator[Record]:
    for step in _list_at(trajectory, "steps"):
        for result in _list_at(step, "observation", "results"):
            for reference in _list_at(result, "subagent_trajectory_ref"):
                if isinstance(reference, dict):
                    yield {key: value for key, value in reference.items() if value is not None}


def _list_at(value: object, *keys: str) -> list[Any]:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, list) else []


def _read_call(call: Record) -> ToolUseBlock:
    arguments = as_text(call.get("arguments"))
    return ToolUseBlock(required(call, "tool_call_id", str), required(call, "function_name", str), arguments)


def _read_result(result: Record, call_id: str | None, marks: dict[str, Any]) -> ConversationMessage | None:
    blocks = _read_content(result.get("content"))
    if call_id is None:  # What the harness showed the model, such as its terminal.
        return ConversationMessage("user", blocks, injected=True, **marks) if blocks else None
    return ConversationMessage("tool", (result_of(call_id, blocks),), **marks)


def _read_content(content: Any) -> tuple[ContentBlock, ...]:
    return () if content == "" else blocks_of(content, _read_part)


def _read_part(part: Record) -> ContentBlock:
    match kind := required(part, "type", str):
        case "text":
            return TextBlock(optional(part, "text", str) or "")
        case "image" if path := text_at(part, "source", "path"):
            return ImageBlock(text_at(part, "source", "media_type"), url=path)
    return OpaqueBlock(kind, part)


def _read_usage(metrics: Record) -> TokenUsage | None:
    if not has_counters(metrics, "prompt_tokens", "completion_tokens", "cached_tokens"):
        return None
    extra = optional(metrics, "extra", dict) or {}
    return disjoint_usage(
        counter(metrics, "prompt_tokens") + counter(extra, "cache_write_tokens"),  # OpenCode's are not in the prompt.
        counter(metrics, "completion_tokens"),
        cache_read=counter(metrics, "cached_tokens"),
        cache_write=max(counter(extra, key) for key in _CACHE_WRITE_KEYS),
        cache_creation_1h_input_tokens=counter(
            optional(extra, "cache_creation", dict) or {}, "ephemeral_1h_input_tokens"
        ),
        tier=tier_of(extra.get("speed")) or tier_of(extra.get("service_tier")),
    )


def _editor(arguments: Any) -> Iterable[tuple[ActionKind, str | None]]:
    is_read = isinstance(arguments, dict) and arguments.get("command") == "view"
    return acts_on("read" if is_read else "edit", "path")(arguments)


# Those of OpenHands and Terminus, which write no transcript but this.
_TOOLS = {
    "execute_bash": acts_on("command", "command"),
    "bash_command": acts_on("command", "keystrokes"),
    "str_replace_editor": _editor,
}

AGENT = Agent("ATIF", (Atif, AtifLines), tools=_TOOLS)
