"""Where agents keep their transcripts. Their folders also hold credentials, so only known names are opened."""

import os
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from eventlog.ingest.files import SourceFile, files_under, import_order

OnError = Callable[[OSError], None]

# In these patterns a * stays within one name.
_CLAUDE_CODE = (
    "*/*.jsonl",
    "*/*/subagents/agent-*.jsonl",
    "*/*/subagents/agent-*.meta.json",
    "*/*/subagents/*/*/agent-*.jsonl",
    "*/*/subagents/*/*/agent-*.meta.json",
    "*/*/tool-results/*",
)
_CODEX = ("rollout-*.jsonl", "rollout-*.jsonl.zst", "*/*/*/rollout-*.jsonl", "*/*/*/rollout-*.jsonl.zst")
_GEMINI = ("*/chats/session-*.json", "*/chats/session-*.jsonl", "*/chats/*/*.json", "*/chats/*/*.jsonl")
_CLAW = ("session-*.json", "session-*.jsonl", "*/session-*.json", "*/session-*.jsonl")


class TranscriptFolder(NamedTuple):
    path: Path  # Absolute.
    root: Path  # The log keeps paths from here, so restoring to it puts files back.
    agent: str | None = None
    patterns: Sequence[str] | None = None  # None where any file may be a transcript.

    def files(self, on_error: OnError, at: Path | None = None) -> Iterator[SourceFile]:
        """The folder's transcripts: all of them, or those at or under one path in it."""
        at = at or self.path
        if self.patterns is not None:
            patterns = [pattern.split("/") for pattern in self.patterns]
            for name in at.relative_to(self.path).parts:
                patterns = _after(name, patterns)
            yield from (SourceFile(path, self.root) for path in _matching(at, patterns, on_error))
        elif ".git" not in at.relative_to(self.path).parts:
            if os.path.isdir(at):  # noqa: PTH112 (unlike Path's, it never raises)
                yield from files_under(at, self.root, on_error)
            elif os.path.lexists(at):
                yield SourceFile(at, self.root)


def usual_folders() -> list[TranscriptFolder]:
    """Every folder in which a supported agent would write, whether or not it exists."""
    home, here = Path.home(), _current_folder()
    config = _from_environment("XDG_CONFIG_HOME") or home / ".config"
    claude = _from_environment("CLAUDE_CONFIG_DIR")
    codex = _from_environment("CODEX_HOME") or home / ".codex"
    gemini = (_from_environment("GEMINI_CLI_HOME") or home) / ".gemini"
    claw = _from_environment("CLAW_CONFIG_HOME") or home / ".claw"

    def folders(agent: str, patterns: Sequence[str], *paths: Path, root: Path | None = None) -> list[TranscriptFolder]:
        return [TranscriptFolder(path, root or path, agent, patterns) for path in dict.fromkeys(paths)]

    claude_homes = [claude] if claude else [home / ".claude", config / "claude"]
    return [
        *folders("Claude Code", _CLAUDE_CODE, *(each / "projects" for each in claude_homes)),
        *folders("Codex CLI", _CODEX, codex / "sessions", codex / "archived_sessions", root=codex),
        *folders("Gemini CLI", _GEMINI, gemini / "tmp"),
        *folders("claw-code", _CLAW, claw / "sessions", here / ".claw/sessions", here / ".claude/sessions"),
        *folders("MiniCC", ("*.jsonl",), home / ".mini-claude-code/sessions"),
    ]


def _current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:  # It was removed, as agents' worktrees are.
        return Path.home()


def _from_environment(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(value).expanduser().absolute() if value else None


def _after(name: str, patterns: list[list[str]]) -> list[list[str]]:
    """What is left of the patterns that begin with this name."""
    return [pattern[1:] for pattern in patterns if pattern and fnmatchcase(name, pattern[0])]


def _matching(path: Path, patterns: list[list[str]], on_error: OnError) -> Iterator[Path]:
    """Unlike Path.glob, it reports a folder that can't be listed: that history is not being kept."""
    names: list[str] = []
    try:
        if [] in patterns and path.is_file():
            yield path
        elif any(patterns):
            names = os.listdir(path)  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        on_error(error)
    for name in sorted(names, key=import_order):
        yield from _matching(path / name, _after(name, patterns), on_error)
