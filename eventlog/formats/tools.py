"""How an agent's module says what its tools do, for the `actions` view."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import Any

from eventlog.model.jsontext import readable
from eventlog.model.payloads import ActionKind

# From a call's input to the kind and the target of each action. The input is a dict, or text if it is no JSON object.
Tool = Callable[[Any], Iterable[tuple[ActionKind, str | None]]]

_PATCHED_FILE = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)\s*$", re.MULTILINE)
_URL = re.compile(r"https?://\S*[^\s.,;:!?)'\"]")
_SHELLS = ("bash", "sh", "zsh", "dash")


def acts_on(kind: ActionKind, *names: str) -> Tool:
    """A tool whose target is the first of these arguments that a call has. A list there is several targets."""

    def read(arguments: Any) -> Iterable[tuple[ActionKind, str | None]]:
        value = _argument(arguments, names)
        targets = [command_line(value)] if kind == "command" else value if isinstance(value, list) else [value]
        return [(kind, target if isinstance(target, str) else None) for target in targets]

    return read


def patches(*names: str) -> Tool:
    """A tool that takes a patch in the `*** Begin Patch` format, as its whole input or in one of these arguments."""

    def read(arguments: Any) -> Iterable[tuple[ActionKind, str | None]]:
        patch = arguments if isinstance(arguments, str) else _argument(arguments, names)
        return [("edit", path) for path in patched_files(patch) or [None]]

    return read


def with_patches(shell: Tool) -> Tool:
    """A shell in which the command `apply_patch` edits files."""

    def read(arguments: Any) -> Iterator[tuple[ActionKind, str | None]]:
        for kind, command in shell(arguments):
            yield kind, command
            yield from (("edit", path) for path in patched_files(command) if "apply_patch" in (command or ""))

    return read


def fetches_urls_in(*names: str) -> Tool:
    """A tool that fetches each URL in a text."""

    def read(arguments: Any) -> Iterable[tuple[ActionKind, str | None]]:
        return [("fetch", url) for url in _URL.findall(str(_argument(arguments, names))) or [None]]

    return read


def patched_files(patch: object) -> list[str | None]:
    return list(dict.fromkeys(_PATCHED_FILE.findall(patch))) if isinstance(patch, str) else []


def command_line(command: object) -> str | None:
    """A command as a person would type it. Some agents give a list of words, or wrap it in `bash -lc`."""
    if not isinstance(command, list) or not all(isinstance(word, str) for word in command):
        return command if isinstance(command, str) else None
    is_wrapped = len(command) == 3 and PurePath(command[0]).name in _SHELLS and command[1] in ("-c", "-lc")
    return command[2] if is_wrapped else shlex.join(command)


def actions_of(tools: Iterable[Tool], text: str) -> list[tuple[ActionKind, str | None]]:
    """What a call does. Agents share names like `read`, so the first of the tools that finds a target decides."""
    try:
        parsed = json.loads(text.removeprefix("{}") or text)  # claw-code writes an empty object before the real one.
    except (ValueError, RecursionError):
        parsed = None
    readings = [list(tool(parsed if isinstance(parsed, dict) else text)) for tool in tools]
    best = max(readings, key=lambda actions: any(target for _, target in actions))
    return [(kind, target and readable(target)) for kind, target in best]


def _argument(arguments: Any, names: Iterable[str]) -> Any:
    return next((arguments[name] for name in names if name in arguments), None) if isinstance(arguments, dict) else None
