"""Codex CLI: its rollouts, and the folders that hold them."""

from pathlib import Path

from eventlog.formats.base import Agent, Folder, folder_from_environment
from eventlog.formats.codex.rollout import FOLDER_NAMES, Codex
from eventlog.formats.tools import acts_on, patches, with_patches

_PATTERNS = ("rollout-*.jsonl", "rollout-*.jsonl.zst", "*/*/*/rollout-*.jsonl", "*/*/*/rollout-*.jsonl.zst")


def _folders() -> list[Folder]:
    home = folder_from_environment("CODEX_HOME") or Path.home() / ".codex"
    return [Folder(home / name, _PATTERNS, root=home) for name in FOLDER_NAMES]


# The commands inside an `exec` script are action events, which the rollout's parser gives.
_TOOLS = {
    **dict.fromkeys(("exec_command", "shell", "shell_command"), with_patches(acts_on("command", "cmd", "command"))),
    "apply_patch": patches("input", "patch"),
    "view_image": acts_on("read", "path"),
}

AGENT = Agent("Codex CLI", (Codex,), _folders, credentials=("auth.json",), resume="codex resume {id}", tools=_TOOLS)
