"""The files that Claude Code keeps beside a transcript."""

import re
from collections.abc import Iterator
from pathlib import Path

from eventlog.formats.base import Draft, Format
from eventlog.model.fields import Record, text_at
from eventlog.model.payloads import SessionDetails, Spill, Title

_HEAD_BYTES = 4096


def subagent_session_id(agent_id: str, parent_session_id: str) -> str:
    """An agent id is unique only within its session. It goes first, so that a short prefix names it."""
    return f"agent-{agent_id}@{parent_session_id}"


def parent_of(session_id: str) -> str | None:
    """The session that started a subagent; None if this is not a subagent's id."""
    subagent = re.fullmatch(r"agent-[^@]*@(.+)", session_id)
    return subagent[1] if subagent else None


def spill_name(session_id: str, file_name: str) -> str:
    return f"{session_id}/{file_name}"


def companions_of(transcript: Path, session_id: str) -> Iterator[Path]:
    for name in ("subagents", "tool-results"):
        if (folder := transcript.with_suffix("") / name).is_dir():
            yield folder
    if transcript.name.startswith("agent-"):
        if (meta := transcript.with_suffix(".meta.json")).is_file():
            yield meta
        return
    # In the older layout all of a project's subagents lie together, and only their lines tell whose they are.
    for sibling in sorted(transcript.parent.glob("agent-*.jsonl")):
        with sibling.open("rb") as stream:
            if f'"{session_id}"'.encode() in stream.read(_HEAD_BYTES):
                yield sibling


class ClaudeCodeSpill(Format):
    """<session>/tool-results/<name>: a tool output too large for the transcript."""

    name = "claude-code-spill"
    layout = "text"

    @classmethod
    def claims(cls, path: Path) -> bool:
        # It is taken whatever it holds, so a link must not pull in some other file.
        return path.parent.name == "tool-results" and path.suffix != ".jsonl" and not path.is_symlink()

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        return path.parent.parent.name

    def parse(self, record: Record) -> Iterator[Draft]:
        if self.path.suffix in (".txt", ".json"):
            yield Draft(Spill(spill_name(self.session_id, self.path.name), record["text"]))


class ClaudeCodeSubagentMeta(Format):
    """<session>/subagents/agent-<id>.meta.json: what a subagent was started for."""

    name = "claude-code-subagent-meta"
    layout = "document"

    @classmethod
    def claims(cls, path: Path) -> bool:
        return path.match("agent-*.meta.json") and "subagents" in path.parts

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        parent = next(folder.parent.name for folder in path.parents if folder.name == "subagents")
        return subagent_session_id(path.name.removeprefix("agent-").removesuffix(".meta.json"), parent)

    def parse(self, record: Record) -> Iterator[Draft]:
        yield Draft(SessionDetails(agent="claude-code", parent_session_id=parent_of(self.session_id)))
        if description := text_at(record, "description"):
            yield Draft(Title(description, generated=True))
