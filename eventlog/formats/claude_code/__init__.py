"""Claude Code: its transcripts, the files beside them, and the folders that hold them."""

from pathlib import Path

from eventlog.formats.base import Agent, Folder, folder_from_environment
from eventlog.formats.claude_code.files import (
    ClaudeCodeModelCalls,
    ClaudeCodeSideFile,
    ClaudeCodeSpill,
    ClaudeCodeSubagentMeta,
)
from eventlog.formats.claude_code.transcript import ClaudeCode
from eventlog.formats.tools import acts_on

_PATTERNS = (
    "*/*.jsonl",
    "*/*/subagents/agent-*.jsonl",
    "*/*/subagents/agent-*.meta.json",
    "*/*/subagents/*/[!.]*",
    "*/*/subagents/*/*/agent-*.jsonl",
    "*/*/subagents/*/*/agent-*.meta.json",
    "*/*/tool-results/*",
)


def _folders() -> list[Folder]:
    config = folder_from_environment("XDG_CONFIG_HOME") or Path.home() / ".config"
    chosen = folder_from_environment("CLAUDE_CONFIG_DIR")
    homes = [chosen] if chosen else [Path.home() / ".claude", config / "claude"]
    return [Folder(home / "projects", _PATTERNS, others=("*/sessions-index.json",)) for home in homes]


_TOOLS = {
    **dict.fromkeys(("Bash", "PowerShell"), acts_on("command", "command")),
    **dict.fromkeys(("Read", "NotebookRead"), acts_on("read", "file_path", "notebook_path")),
    **dict.fromkeys(("Edit", "MultiEdit", "Write", "NotebookEdit"), acts_on("edit", "file_path", "notebook_path")),
    "WebFetch": acts_on("fetch", "url"),
    "WebSearch": acts_on("search", "query"),
}

AGENT = Agent(
    "Claude Code",
    (ClaudeCodeSpill, ClaudeCodeSubagentMeta, ClaudeCodeModelCalls, ClaudeCodeSideFile, ClaudeCode),
    _folders,
    credentials=(".credentials.json",),
    resume="claude --resume {id}",
    tools=_TOOLS,
)
