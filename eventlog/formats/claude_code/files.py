"""The files that Claude Code keeps beside a transcript.

What each file under `projects/<project>/` becomes:
- `<session>.jsonl`: the session. If the name is no UUID, the last `sessionId` in the file names it, so a file that
  gains another id becomes another session.
- `agent-<id>.jsonl`, also under `<session>/subagents/`: the subagent `agent-<id>@<session>`, titled by its
  `.meta.json`.
- `<session>/subagents/model-calls/*`: the session's own calls that are no part of the conversation, such as the one
  that compacts it.
- `<session>/tool-results/*`: large tool outputs. The message keeps the preview that the model saw.
- Any other `<session>/subagents/*/*`: nothing yet. It is kept, and `eventlog status` mentions it.

A compaction's call is in a file of its own. It counts in the turn that was under way at its time.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import attrs

from eventlog.apis.anthropic.content import extra_calls, read_usage
from eventlog.formats.base import Draft, Format, other_record
from eventlog.model.fields import Record, optional, text_at
from eventlog.model.payloads import SessionDetails, Spill, Title, UsageReport

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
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


def projects_folder(path: Path) -> Path:
    return next((folder for folder in path.parents if folder.name == "projects"), path.parent)


def _owner(path: Path) -> str:
    """The session whose `subagents` folder a file is in; empty if it is in none."""
    return next((folder.parent.name for folder in path.parents if folder.name == "subagents"), "")


class ClaudeCodeSpill(Format):
    """<session>/tool-results/<name>: a tool output too large for the transcript."""

    name = "claude-code-spill"
    layout = "text"
    harmless = ("*",)  # An image or a document that a tool gave.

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
        return subagent_session_id(path.name.removeprefix("agent-").removesuffix(".meta.json"), _owner(path))

    def parse(self, record: Record) -> Iterator[Draft]:
        yield Draft(SessionDetails(agent="claude-code", parent_session_id=parent_of(self.session_id)))
        if description := text_at(record, "description"):
            yield Draft(Title(description, generated=True))


class ClaudeCodeModelCalls(Format):
    """<session>/subagents/model-calls/*: the calls that a session makes for itself, such as to compact. No subagent."""

    name = "claude-code-model-calls"
    harmless = ("user", "assistant", "attachment/model_call")

    def __init__(self, session_id: str, path: Path) -> None:
        super().__init__(session_id, path)
        self._models: dict[str | None, str | None] = {}  # By what the call is for. Only the request names its model.

    @classmethod
    def claims(cls, path: Path) -> bool:
        return path.match("subagents/model-calls/*.jsonl*")

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        return _owner(path) or next(filter(None, (text_at(record, "sessionId") for record in records)), None)

    @classmethod
    def home(cls, path: Path) -> Path:
        return projects_folder(path)

    def parse(self, record: Record) -> list[Draft]:
        call = (
            (optional(record, "attachment", dict) or {})
            if text_at(record, "attachment", "type") == "model_call"
            else {}
        )
        purpose, came = text_at(call, "source"), optional(call, "came", dict) or {}
        if "sent" in call:
            self._models[purpose] = text_at(call, "sent", "model")
        if not (usage := optional(came, "usage", dict)):
            return [other_record(text_at(record, "type"), text_at(record, "attachment", "type"))]
        model, request_id = text_at(came, "model") or self._models.get(purpose), text_at(came, "requestId")
        key = f"claude-code call {text_at(record, 'uuid') or request_id}"
        report = UsageReport(
            usage=read_usage(usage),
            model=model,
            request_id=request_id,
            response_key=key,
            stop_reason=text_at(came, "stop_reason"),
        )
        occurred_at = self.time(record.get("timestamp"))
        return [Draft(attrs.evolve(each, late=True), occurred_at) for each in (report, *extra_calls(usage, key, model))]


class ClaudeCodeSideFile(Format):
    """Any other file under <session>/subagents/. It is kept, so that a later release can read it."""

    name = "claude-code-side-file"
    layout = "text"
    harmless = ("file/workflows/journal.jsonl",)

    @classmethod
    def claims(cls, path: Path) -> bool:
        # It is taken whatever it holds, so a link must not pull in some other file.
        is_known = path.name.startswith(("agent-", "."))
        return not is_known and UUID.fullmatch(_owner(path)) is not None and not path.is_symlink()

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        return _owner(path)

    def parse(self, record: Record) -> list[Draft]:
        *folders, name = self.path.parts[len(self.path.parts) - self.path.parts[::-1].index("subagents") :]
        return [other_record("file", *folders[:1], re.sub(r"[0-9a-f-]{8,}|\d+", "*", name))]
