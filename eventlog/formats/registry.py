"""The agents whose transcripts can be imported. To add one, write its module and name it here."""

from eventlog.formats import (
    atif,
    claude_code,
    claw,
    cline,
    codex,
    copilot,
    cursor,
    gemini,
    minicc,
    opencode,
    pi,
    plain,
    qwen,
)
from eventlog.formats.base import Agent
from eventlog.formats.message_arrays import MESSAGE_ARRAYS
from eventlog.formats.tools import actions_of
from eventlog.model.payloads import ActionKind

# The first format that recognises a file reads it, so those that accept the most come last.
AGENTS = (
    atif.AGENT,
    codex.AGENT,
    gemini.AGENT,
    copilot.AGENT,
    opencode.AGENT,
    opencode.KILO,
    cline.AGENT,
    cline.ROO,
    pi.AGENT,
    qwen.AGENT,
    minicc.AGENT,
    claw.AGENT,
    plain.AGENT,
    claude_code.AGENT,
    cursor.AGENT,
    Agent("API messages", MESSAGE_ARRAYS),
)
FORMATS = tuple(each for agent in AGENTS for each in agent.formats)
_TOOLS = {
    name: [other.tools[name] for other in AGENTS if name in other.tools] for agent in AGENTS for name in agent.tools
}


def read_call(tool: str, text: str) -> list[tuple[ActionKind, str | None]]:
    """What a call does, by its tool's name alone: a recorded run doesn't say which agent it was."""
    return actions_of(_TOOLS[tool], text) if tool in _TOOLS else []
