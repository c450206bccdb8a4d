"""Codex CLI: its rollouts, and the folders that hold them."""

from pathlib import Path

from eventlog.formats.base import Agent, Folder, folder_from_environment
from eventlog.formats.codex.files import FOLDER_NAMES, INDEX_NAME, PATTERNS, CodexNames
from eventlog.formats.codex.rollout import Codex
from eventlog.formats.tools import acts_on, patches, with_patches


def _folders() -> list[Folder]:
    home = folder_from_environment("CODEX_HOME") or Path.home() / ".codex"
    names = Folder(home, (INDEX_NAME,), others=("*",))
    return [*(Folder(home / name, PATTERNS, root=home) for name in FOLDER_NAMES), names]


# The commands inside an `exec` script are action events, which the rollout's parser gives.
_TOOLS = {
    **dict.fromkeys(("exec_command", "shell", "shell_command"), with_patches(acts_on("command", "cmd", "command"))),
    "apply_patch": patches("input", "patch"),
    "view_image": acts_on("read", "path"),
}

AGENT = Agent(
    "Codex CLI", (Codex, CodexNames), _folders, credentials=("auth.json",), resume="codex resume {id}", tools=_TOOLS
)
