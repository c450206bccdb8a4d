"""The agents that we know by the headers of their requests."""

from collections.abc import Mapping
from typing import NamedTuple

_NOISE = {
    "claude-code": (r"agentId: .*", r"duration_ms: \d+"),
    "codex": (r"Wall time:? \S+", r"Chunk ID: \w+", r'"(chunk_id|wall_time_seconds)":[^,]+'),
}


class Caller(NamedTuple):
    """An agent, with the ids that its own transcripts give the session."""

    agent: str
    session_id: str | None = None
    subagent_id: str | None = None  # `{}` stands for its parent's id.

    @property
    def noise(self) -> tuple[str, ...]:
        """Patterns for what it adds to a tool's result that is new in every run, which playback ignores."""
        return _NOISE.get(self.agent, ())


def caller_of(headers: Mapping[str, str]) -> Caller | None:
    if session_id := headers.get("x-claude-code-session-id"):
        agent_id = headers.get("x-claude-code-agent-id")
        return Caller("claude-code", session_id, agent_id and f"agent-{agent_id}@{{}}")
    if own_id := headers.get("x-opencode-session-id"):
        parent = headers.get("x-opencode-parent-session-id") or headers.get("x-parent-session-id")
        return Caller("opencode", parent or own_id, parent and own_id)
    if (own_id := headers.get("thread-id")) and (session_id := headers.get("session-id")):
        return Caller("codex", session_id, None if own_id == session_id else own_id)
    return Caller("gemini-cli") if headers.get("user-agent", "").startswith("GeminiCLI") else None
