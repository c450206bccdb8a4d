"""Codex CLI: its rollouts, and the folders that hold them."""

from pathlib import Path

from eventlog.formats.base import Agent, Folder, folder_from_environment
from eventlog.formats.codex.rollout import FOLDER_NAMES, Codex

_PATTERNS = ("rollout-*.jsonl", "rollout-*.jsonl.zst", "*/*/*/rollout-*.jsonl", "*/*/*/rollout-*.jsonl.zst")


def _folders() -> list[Folder]:
    home = folder_from_environment("CODEX_HOME") or Path.home() / ".codex"
    return [Folder(home / name, _PATTERNS, root=home) for name in FOLDER_NAMES]


AGENT = Agent("Codex CLI", (Codex,), _folders, credentials=("auth.json",))
