"""What a set-up can add to the agents themselves: a hook that imports, and the MCP server."""

import os
import shlex
import shutil
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from eventlog.service.managers import PROGRAM
from eventlog.service.steps import Step

_SERVER = "eventlog"
_HOOK_S_MAX = 60  # Claude Code would otherwise stop a SessionEnd hook within two seconds.
# By each agent's command: the options that choose the user's own settings, and whether the server's program is one of
# the agent's arguments, so that the -- goes after it.
_MCP_CLIENTS = {
    "claude": (["--scope", "user"], False),
    "codex": ([], False),
    "gemini": (["--scope", "user"], True),
    "qwen": (["--scope", "user"], True),
}


def hooks(log: Path) -> Step:
    """The Stop hook alone would miss a session's last lines and a /compact."""
    settings = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude") / "settings.json"
    # Claude Code takes exit code 2 as an order to keep working.
    command = f"{shlex.join([*PROGRAM, 'import', '--db', str(log)])} >/dev/null || exit 1"
    hook = {"hooks": [{"type": "command", "command": command, "timeout": _HOOK_S_MAX}]}
    says = f"Import whenever Claude Code finishes a turn or a session, by hooks in {settings}"
    return Step(says, hooks={str(settings): {"Stop": hook, "SessionEnd": hook}})


def mcp_servers(log: Path) -> Iterator[Step]:
    """An agent starts the server in its working folder, so each project sees only its own history."""
    program, arguments = PROGRAM[0], [*PROGRAM[1:], "mcp", "--project", ".", "--db", str(log)]
    for agent, (scope, takes_program) in _MCP_CLIENTS.items():
        if find_spec("mcp") and (path := shutil.which(agent)):
            server = [program, "--", *arguments] if takes_program else ["--", program, *arguments]
            commands, undo = [path, "mcp", "add", *scope, _SERVER, *server], [path, "mcp", "remove", *scope, _SERVER]
            says = f"Let {agent} search each project's own history, through MCP"
            yield Step(says, commands=[commands], undo=[undo], is_optional=True)
