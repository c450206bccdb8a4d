"""The changes that a call asks for. Agents name their tools differently but shape them alike, so we go by the shape."""

import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from eventlog.changes.change import NO_FILE, OF_FORM, Change, Doubt, Replacement, Text, known, text_of
from eventlog.changes.lines import Hunk, split
from eventlog.formats.tools import command_line

_PATH = (
    "file_path",
    "filePath",
    "path",
    "absolute_path",
    "notebook_path",
    "target_file",
    "targetFile",
    "relativeWorkspacePath",
)
_CONTENT = ("content", "contents", "file_text")
_OLD = ("old_string", "oldString", "old_str", "oldText", "old_text", "search")
_NEW = ("new_string", "newString", "new_str", "newText", "new_text", "replace")
_EVERYWHERE = ("replace_all", "replaceAll", "allow_multiple", "expected_replacements")
_PATCH = ("input", "patch", "patchText")
_COMMAND = ("command", "cmd", "keystrokes")
_FOLDER = ("workdir", "dir_path", "directory")
_DELETERS = ("Delete", "delete_file")
_SEARCH_AND_REPLACE = re.compile(
    r"^[-<]{3,} SEARCH>?\n(?::\w+: ?\d+\n)*(?:-------\n)?(.*?)(?:^={3,}\n|\Z)(.*?)(^[+>]{3,} REPLACE|\Z)",
    re.MULTILINE | re.DOTALL,
)
_PATCHED_FILE = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.*[^ \t\r\n])[ \t\r]*$\n?", re.MULTILINE)
_MOVE = re.compile(r"\*\*\* Move to: (.*\S)")
_MAY_WRITE = re.compile(r"^(?=.*<<)(?=.*(?:>|\btee\b)).*\b(?:cat|tee)\b", re.MULTILINE)


def arguments_in(tool_input: str) -> dict[str, Any]:
    """A patch can be a call's whole input."""
    try:
        parsed = json.loads(tool_input.removeprefix("{}") or tool_input)  # claw-code writes an empty object first.
    except (ValueError, RecursionError):
        parsed = None
    return parsed if isinstance(parsed, dict) else {"input": tool_input}


def changes_in(tool: str, arguments: dict[str, Any]) -> list[Change]:
    """For a call of an edit tool or of a shell. A path is relative if the call has it so."""
    if path := known(_first(arguments, _PATH)):
        return [_edit(tool, path, arguments)]
    if isinstance(several := arguments.get("commands"), list):
        calls = (line if isinstance(line, dict) else {"command": line} for line in several)
        return [change for call in calls for change in _in_command(command_in(call) or "")]
    if command := command_in(arguments):
        return in_folder(folder_in(arguments), _in_command(command))
    return list(_in_patch(known(_first(arguments, _PATCH)) or ""))


def command_in(arguments: dict[str, Any]) -> str | None:
    return command_line(_first(arguments, _COMMAND))


def folder_in(arguments: dict[str, Any]) -> str:
    return known(_first(arguments, _FOLDER)) or ""


def is_only_a_path(arguments: dict[str, Any]) -> bool:
    """Whether a read asks for the whole file."""
    return all(name in _PATH or value is None for name, value in arguments.items())


def joined(folder: str, path: str) -> str:
    return path if re.match(r"[~\\]|[A-Za-z]:", path) else posixpath.join(folder, path)


def in_folder(folder: str, changes: list[Change]) -> list[Change]:
    return [replace(change, path=joined(folder, change.path)) for change in changes]


def _first(arguments: dict[str, Any], names: tuple[str, ...]) -> Any:
    return next((arguments[name] for name in names if name in arguments), None)


def _edit(tool: str, path: str, arguments: dict[str, Any]) -> Change:
    if tool in _DELETERS:
        return Change(path, after=NO_FILE)
    if arguments.get("insert_line") is not None or tool == "insert_content":
        inserted = known(_first(arguments, (*_NEW, "insert_text", "content"))) or ""
        return Change(path, hunks=[Hunk([f"+{line}" for line in split(inserted)])])
    if (cell := known(arguments.get("new_source"))) is not None:  # A notebook has each line as a JSON string.
        return Change(path, hunks=[Hunk([f"+{json.dumps(line, ensure_ascii=False)}\n" for line in split(cell)])])
    # Cline's extensions trim what they are given to write.
    if written := text_of(_first(arguments, _CONTENT), *(OF_FORM if tool == "write_to_file" else ())):
        return Change(path, NO_FILE if tool == "create" else None, written)  # That tool overwrites no file.
    if tool == "editor" and arguments.get("old_text") is None:  # Neither does this.
        return Change(path, NO_FILE, text_of(arguments.get("new_text")))
    blocks = _SEARCH_AND_REPLACE.findall(known(arguments.get("diff")) or "")
    edits = [{"old_text": old, "new_text": new} for old, new, ending in blocks if ending]
    if not edits:
        edits = arguments["edits"] if isinstance(arguments.get("edits"), list) else [arguments]
    replacements = [replacement for edit in edits if (replacement := replacement_in(edit))]
    if len(replacements) != len(edits) or arguments.get("use_regex") in (True, "true"):
        return Change(path)
    if len(replacements) == 1 and not replacements[0].old:  # Replacing nothing makes a new file.
        return Change(path, after=Text(replacements[0].new))
    return Change(path, replacements=replacements)


def replacement_in(edit: Any) -> Replacement | None:
    if not isinstance(edit, dict):
        return None
    old, new = known(_first(edit, _OLD)), known(_first(edit, _NEW))
    return None if old is None or new is None else Replacement(old, new, bool(_first(edit, _EVERYWHERE)))


def _in_command(command: str) -> list[Change]:
    if "apply_patch" in command and (patched := list(_in_patch(command))):
        return patched
    if "<<" in command and _MAY_WRITE.search(command):
        from eventlog.changes.here_documents import files_written  # Its parser is slow to load.

        return files_written(command)
    return []


def _in_patch(patch: str) -> Iterator[Change]:
    """The `*** Begin Patch` format, whose hunks have no line numbers."""
    _, *parts = _PATCHED_FILE.split(patch.partition("\n*** End Patch")[0] + "\n")
    for verb, path, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        if verb == "Add":
            yield Change(path, after=Text("".join(line[1:] for line in split(body) if line[0] == "+")))
        elif verb == "Delete":
            yield Change(path, after=NO_FILE)
        else:
            # It ends a file's last line, whether or not that had an end before.
            change = Change(path, hunks=_hunks(body), hunk_doubts=frozenset({Doubt.FINAL_NEWLINE}))
            if move := _MOVE.match(body):
                yield Change(path, after=NO_FILE)
                change = replace(change, path=move[1], moved_from=path)
            yield change


def _hunks(body: str) -> list[Hunk]:
    groups: list[list[str]] = [[]]
    for line in split(body):
        if line.startswith("@@"):
            groups.append([])
        elif line[0] in "+- \n":
            groups[-1].append(" \n" if line == "\n" else line)
    return [Hunk(lines) for lines in groups if lines]
