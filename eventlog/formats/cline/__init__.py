"""Cline, and Roo Code, which began as a copy of it. docs/formats/cline.md says what users see.

What each thing in the agent becomes:
- One call that runs several commands: a call for each, with its own exit code.
- A call that is written as tags in the answer's text: a tool call, beside that text.
- A command whose result gives no exit code: `unknown`.
- A call that the person refused: `denied`. What you typed with the refusal is a prompt.
- A subagent, or a subtask in Roo Code: a session of its own, under its parent.
- The usage of a task: taken from `ui_messages.json`, and unknown without it. Where that names no model, reports show
  the cost that it recorded.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from eventlog.formats.base import Agent, Folder, editor_storage, folder_from_environment
from eventlog.formats.cline.sessions import ClineManifest, ClineSession
from eventlog.formats.cline.tasks import EXTENSIONS, TASK_FILES, ClineTask, ClineTaskDetails, ClineTaskScreen
from eventlog.formats.tools import Tool, acts_on, patches
from eventlog.model.fields import text_at
from eventlog.model.payloads import ActionKind

_EDITORS = ("Code", "Code - Insiders", "VSCodium", "Cursor", "Windsurf")
_TASKS = tuple(f"*/{name}" for name in TASK_FILES)


def _in_editors(*agents: str) -> list[Folder]:
    remote = Path.home() / ".vscode-server/data/User/globalStorage"  # Under WSL, SSH or a container.
    return [
        Folder(
            storage / extension / "tasks", _TASKS, root=storage, others=("*/checkpoints", "*/conversation_history_*")
        )
        for storage in (*map(editor_storage, _EDITORS), remote)
        for extension, agent in EXTENSIONS.items()
        if agent in agents
    ]


def _folders() -> list[Folder]:
    home = folder_from_environment("CLINE_DIR") or Path.home() / ".cline"
    data = folder_from_environment("CLINE_DATA_DIR") or home / "data"
    sessions = folder_from_environment("CLINE_SESSION_DATA_DIR") or data / "sessions"
    return [Folder(sessions, ("*/*.json",)), Folder(data / "tasks", _TASKS, root=data), *_in_editors("cline")]


def _acts_on_each(kind: ActionKind, name: str, key: str) -> Tool:
    """A tool that takes a list, of targets or of objects that have one under `key`."""

    def read(arguments: Any) -> Iterable[tuple[ActionKind, str | None]]:
        items = arguments.get(name) if isinstance(arguments, dict) else None
        listed = items if isinstance(items, list) else [items or (arguments if isinstance(arguments, dict) else None)]
        return [(kind, text_at(item) or text_at(item, key)) for item in listed]

    return read


_EDITS = ("editor", "write_to_file", "replace_in_file", "apply_diff", "insert_content", "search_and_replace")
_TOOLS = {
    "run_commands": _acts_on_each("command", "commands", "command"),
    "execute_command": acts_on("command", "command"),
    **dict.fromkeys(("read_files", "read_file"), _acts_on_each("read", "files", "path")),
    **dict.fromkeys((*_EDITS, "edit_file", "search_replace"), acts_on("edit", "path", "file_path")),
    "apply_patch": patches("input", "patch"),
    "fetch_web_content": _acts_on_each("fetch", "requests", "url"),
    "web_fetch": acts_on("fetch", "url"),
    "web_search": acts_on("search", "query"),
}

AGENT = Agent(
    "Cline",
    (ClineSession, ClineManifest, ClineTask, ClineTaskScreen, ClineTaskDetails),
    _folders,
    credentials=("secrets.json", "providers.json", "cline_mcp_settings.json", "mcp_settings.json"),
    tools=_TOOLS,
)
ROO = Agent("Roo Code", (), lambda: _in_editors("roo-code", "kilo"))
