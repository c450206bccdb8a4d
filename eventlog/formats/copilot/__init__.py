"""GitHub Copilot CLI: its sessions, and the folder that holds them."""

from pathlib import Path

from eventlog.formats.base import Agent, Folder, folder_from_environment
from eventlog.formats.copilot.events import SHELLS, Copilot
from eventlog.formats.copilot.workspace import CopilotWorkspace
from eventlog.formats.tools import acts_on, patches

_PATTERNS = ("*/events.jsonl", "*/workspace.yaml", "*.jsonl")  # Early versions had no folder for a session.


def _folders() -> list[Folder]:
    home = folder_from_environment("COPILOT_HOME") or Path.home() / ".copilot"
    return [
        Folder(home / "session-state", _PATTERNS, others=("*/session.db", "*/files", "*/rewind-*", "*/checkpoints"))
    ]


_TOOLS = {
    **dict.fromkeys(SHELLS, acts_on("command", "command")),
    "view": acts_on("read", "path"),
    **dict.fromkeys(("create", "edit"), acts_on("edit", "path")),
    "apply_patch": patches("input", "patch"),
    "web_fetch": acts_on("fetch", "url"),
    "web_search": acts_on("search", "query"),
}

AGENT = Agent("Copilot CLI", (Copilot, CopilotWorkspace), _folders, resume="copilot --resume={id}", tools=_TOOLS)
