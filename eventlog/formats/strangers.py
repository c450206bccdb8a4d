"""Agents that eventlog can't read, but whose files look enough like another's to be misread."""

import re
from itertools import pairwise
from pathlib import Path

from eventlog.errors import BadInput
from eventlog.model.fields import Record

# iFlow's lines are Claude Code's in all but this. Claude Code's session ids are bare UUIDs.
_IFLOW_SESSION = re.compile(r"session-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_BY_FOLDERS = {
    (".codebuddy", "projects"): "CodeBuddy",
    (".factory", "sessions"): "Droid",
    (".iflow", "projects"): "iFlow",
    (".openclaw", "agents"): "OpenClaw",
    (".qoder", "projects"): "Qoder",
}


def refuse_by_folder(path: Path) -> None:
    for pair in pairwise(path.parts):
        if pair in _BY_FOLDERS:
            raise _refusal(_BY_FOLDERS[pair])


def refuse_by_content(record: Record) -> None:
    match record:
        case {"type": "session_start", "id": str()}:
            raise _refusal("Droid")
        case {"v": int(), "id": str(thread_id), "messages": list()} if thread_id.startswith("T-"):
            raise _refusal("Amp")
        case {"sessionId": str(), "providerData": dict()}:
            raise _refusal("CodeBuddy")
        case {"parentUuid": _, "sessionId": str(session_id)} if _IFLOW_SESSION.fullmatch(session_id):
            raise _refusal("iFlow")


def _refusal(agent: str) -> BadInput:
    return BadInput(f"it was written by {agent}, which eventlog can't read yet")
