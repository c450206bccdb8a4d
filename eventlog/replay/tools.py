"""Recorded results, standing in for tools."""

import keyword
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import wraps
from inspect import Parameter, Signature, isawaitable, iscoroutinefunction, signature
from typing import Any

from eventlog.apis.anthropic.api import write_result_content
from eventlog.apis.base import parse_arguments, without
from eventlog.apis.registry import APIS
from eventlog.errors import EventLogError
from eventlog.log import EventLog
from eventlog.model.arguments import public
from eventlog.model.fields import Record
from eventlog.model.jsontext import dump_json
from eventlog.model.messages import ConversationMessage, ToolResultBlock, ToolUseBlock
from eventlog.model.payloads import RequestSettings
from eventlog.replay.asked import same_arguments
from eventlog.replay.player import PlaybackMismatch
from eventlog.replay.runs import latest_run
from eventlog.replay.steps import sessions_of_run

_CALLS_SHOWN_MAX = 5
_PLAIN_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool}
_JSON_SCALARS = (*_PLAIN_TYPES.values(), type(None))


class RecordedToolError(EventLogError):
    """The tool failed when it was recorded. The message is its output."""


@public
def recorded_tools(
    log: EventLog, session_id: str, *, fallback: Mapping[str, Callable[..., Any]] | None = None
) -> dict[str, Callable[..., Any]]:
    """A function for each tool that the run has a result of, by name.

    It returns the result that was recorded for its arguments, and equal calls get their results in turn. It has the
    name, description and parameters of the recorded tool, so that a framework can make the tool's definition from it.

    `fallback` has real functions, by name. A call that has no unused result goes to the real function.
    """
    results = ToolResults(log, session_id)
    definitions: dict[str, Record] = {}
    for session in results.sessions:
        for _, request in session.with_payloads():
            if isinstance(request, RequestSettings) and (api := APIS.get(request.api)):
                tools = [tool for tool in request.settings.get("tools") or () if isinstance(tool, dict)]
                definitions |= {function["name"]: function for function in api.read_tools(tools) if function}
    recorded = {name: _function(name, definitions.get(name, {}), results) for name in list(results.unused)}
    return recorded | {name: stand_in(name, tool, results, falls_back=True) for name, tool in (fallback or {}).items()}


def stand_in(name: str, tool: Callable[..., Any], results: "ToolResults", *, falls_back: bool) -> Callable[..., Any]:
    """It is called like the real tool, and looks like it: programs make their tool definitions from the functions."""
    parameters = signature(tool).parameters
    defaults = {key: given.default for key, given in parameters.items() if type(given.default) in _JSON_SCALARS}

    def call(*values: Any, **arguments: Any) -> Any:
        try:
            return results.take(name, dict(zip(parameters, values, strict=False)) | arguments, defaults)
        except PlaybackMismatch:
            if not falls_back:
                raise
        return tool(*values, **arguments)

    async def call_async(*values: Any, **arguments: Any) -> Any:
        result = call(*values, **arguments)
        return await result if isawaitable(result) else result

    return wraps(tool)(call_async if iscoroutinefunction(tool) else call)


def _function(name: str, definition: Record, results: "ToolResults") -> Callable[..., Any]:
    calls = [parse_arguments(arguments) or {} for arguments, _ in results.unused[name]]
    parameters = _parameters(definition.get("parameters") or _schema_of(calls), calls)
    defaults = {each.name: each.default for each in parameters if each.default is not Parameter.empty}

    def tool(*values: Any, **arguments: Any) -> Any:
        positional = {each.name: value for each, value in zip(parameters[: len(values)], values, strict=True)}
        return results.take(name, positional | arguments, defaults)

    tool.__name__ = tool.__qualname__ = name
    tool.__doc__ = definition.get("description")
    tool.__annotations__ = {each.name: each.annotation for each in parameters}
    tool.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return tool


def _schema_of(calls: list[Record]) -> Record:
    """A transcript has no definitions of tools, so go by their calls."""
    kinds = {kind: name for name, kind in _PLAIN_TYPES.items()}
    values = {key: value for call in calls for key, value in call.items()}
    properties = {key: {"type": kinds[type(value)]} if type(value) in kinds else {} for key, value in values.items()}
    return {"properties": properties, "required": list(values)}


def _parameters(schema: Record, calls: list[Record]) -> list[Parameter]:
    parameters = []
    for name, form in (schema.get("properties") or {}).items():
        if name.isidentifier() and not keyword.iskeyword(name) and isinstance(form, dict):
            is_required = name in (schema.get("required") or ()) and all(name in call for call in calls)
            default = form.get("default", Parameter.empty if is_required else None)
            annotation = _annotation(_inlined(without(form, "default"), schema.get("$defs") or {}))
            parameters.append(Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation))
    return sorted(parameters, key=lambda each: each.default is not Parameter.empty)


def _annotation(schema: Record) -> type:
    """A plain type, or else a class that takes any value and tells pydantic that this is its schema."""
    if schema.keys() <= {"type", "title"} and str(schema.get("type")) in _PLAIN_TYPES:
        return _PLAIN_TYPES[schema["type"]]
    members = {
        "__get_pydantic_core_schema__": classmethod(lambda *_: {"type": "any"}),
        "__get_pydantic_json_schema__": classmethod(lambda *_: dict(schema)),
    }
    return type("Argument", (), members)


def _inlined(value: Any, definitions: Record) -> Any:
    """A schema with each reference replaced by what it names. One inside its own definition becomes any value."""
    if isinstance(value, list):
        return [_inlined(each, definitions) for each in value]
    if not isinstance(value, dict):
        return value
    if isinstance(reference := value.get("$ref"), str):
        name = reference.rpartition("/")[2]
        return _inlined(definitions.get(name, {}) | without(value, "$ref"), without(definitions, name))
    return {key: _inlined(each, definitions) for key, each in value.items()}


class ToolResults:
    """A run's results by tool, each with the arguments of its call. Safe to share between threads."""

    def __init__(self, log: EventLog, session_id: str) -> None:
        self.unused: dict[str, list[tuple[str, ToolResultBlock]]] = defaultdict(list)
        self._session_id, self._mutex = latest_run(log, session_id), threading.Lock()
        self.sessions = list(map(log.recording, sessions_of_run(log, self._session_id)))
        history = [pair for session in self.sessions for pair in session.with_payloads()]
        blocks = {event.position: each.blocks for event, each in history if type(each) is ConversationMessage}
        pairings = {
            (pairing.call_position, pairing.call_block): pairing
            for session_id in dict.fromkeys(event.session_id for event, _ in history)
            for pairing in log.tool_calls(session=session_id)
            if pairing.call_position in blocks and pairing.result_position in blocks
        }
        for _, pairing in sorted(pairings.items()):
            assert pairing.call_position and pairing.result_position
            call = blocks[pairing.call_position][pairing.call_block or 0]
            result = blocks[pairing.result_position][pairing.result_block or 0]
            assert isinstance(call, ToolUseBlock) and isinstance(result, ToolResultBlock)
            self.unused[call.name].append((same_arguments(call.input), result))

    def take(self, name: str, arguments: Record, defaults: Record | None = None) -> Any:
        """A framework passes the `defaults` of arguments that the model left out."""

        def spelt(text: str) -> str:
            given = parse_arguments(text)
            return text if given is None else same_arguments(dump_json((defaults or {}) | given))

        asked = spelt(dump_json(arguments))
        with self._mutex:
            unused = self.unused[name]
            index = next((index for index, (recorded, _) in enumerate(unused) if spelt(recorded) == asked), None)
            if index is None:
                left = [f"-{name} {recorded}" for recorded, _ in unused[:_CALLS_SHOWN_MAX]]
                cause = f"{self._session_id} has no unused result for this call of {name}:"
                raise PlaybackMismatch(
                    "\n".join([cause, *left, f"+{name} {same_arguments(dump_json(arguments))}"]), None
                )
            _, result = unused.pop(index)
        if result.is_error:
            raise RecordedToolError(result.output)
        return write_result_content(result)
