"""Gemini CLI chats, as one JSON document or as lines. docs/formats-codex-gemini-atif.md gives the rules."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any, Literal

from eventlog.apis.content import as_text
from eventlog.apis.gemini.content import parts_of, read_blocks, read_result, read_usage
from eventlog.formats.base import Agent, Draft, Folder, Format, folder_from_environment
from eventlog.formats.tools import acts_on, fetches_urls_in
from eventlog.model.fields import Record, objects, optional, required, text_at
from eventlog.model.messages import ConversationMessage, Role, TokenUsage, ToolResultBlock, ToolUseBlock
from eventlog.model.payloads import Outcome, Repeat, Retraction, SessionDetails, Title, UsageReport

_PATTERNS = ("*/chats/session-*.json", "*/chats/session-*.jsonl", "*/chats/*/*.json", "*/chats/*/*.jsonl")

# Every other type is a notice from the program: info, warning, error and any that are added.
_ROLES: dict[str, Role] = {"user": "user", "gemini": "assistant"}

# The log's messages for one of Gemini's, by label. Its text, each call and each result is a message of its
# own, so that one which is written again with more in it only adds to what the log has.
_Pieces = dict[str, Draft]


class _Gemini(Format):
    def __init__(self, session_id: str, path: Path) -> None:
        super().__init__(session_id, path)
        self._is_subagent = False
        self._chat_id = session_id
        self._title: str | None = None
        self._history: dict[str, list[str]] = {}  # By message id, in the chat's order: the labels of its pieces.
        self._logged: dict[str, bool | None] = {}  # By label: for a result, whether it failed.
        self._usages: dict[str, TokenUsage | None] = {}  # By message id.
        self._open_calls: dict[str, str] = {}  # By call id: the label that its result will have.

    @classmethod
    def own_session_id(cls, path: Path, records: Iterator[Record]) -> str | None:
        return text_at(next(records, None), "sessionId")

    @classmethod
    def home(cls, path: Path) -> Path:
        projects = (folder.parent for folder in path.parents[:2] if folder.name == "chats")
        return next(projects, path).parent

    def companions(self) -> Iterable[Path]:
        folder = self.path.parent
        return [each for each in folder.iterdir() if each.name == self.session_id and each.is_dir()]

    def _header(self, header: Record) -> Iterator[Draft]:
        self._chat_id = text_at(header, "sessionId") or self._chat_id
        self._is_subagent = header.get("kind") == "subagent"
        is_filed_under_parent = self._is_subagent and self.path.parent.parent.name == "chats"
        directories = header.get("directories")
        project = text_at(directories[0]) if isinstance(directories, list) and directories else None
        parent = self.path.parent.name if is_filed_under_parent else None
        details = SessionDetails(agent="gemini-cli", project=project, parent_session_id=parent)
        yield Draft(details, self.time(header.get("startTime")))
        yield from self._update(header)

    def _update(self, fields: Record) -> Iterator[Draft]:
        summary = text_at(fields, "summary")
        if summary and summary != self._title and not self._is_subagent:  # A subagent's is its answer.
            self._title = summary
            yield Draft(Title(summary, generated=True))
        if (messages := optional(fields, "messages", list)) is not None:
            yield from self._replace_history(messages)

    def _replace_history(self, messages: list[Any]) -> Iterator[Draft]:
        new_ids = [text_at(message, "id") for message in messages]
        yield from self._retract("edit" if messages else "clear", self._history.keys() - set(new_ids))
        # From the first message that has moved, each takes its place anew.
        for message_id in list(self._history)[_shared_length(self._history, new_ids) :]:
            del self._history[message_id]
        yield from self.each(messages, self._message)

    def _rewind(self, target: str) -> Iterator[Draft]:
        from_target = set(dropwhile(target.__ne__, self._history))
        return self._retract("rewind", from_target or set(self._history))

    def _retract(self, reason: Literal["rewind", "clear", "edit"], message_ids: set[str]) -> Iterator[Draft]:
        gone = [each for each in self._history if each in message_ids]
        if labels := tuple(label for each in gone for label in self._history.pop(each)):
            yield Draft(Retraction(reason, labels))

    def _message(self, form: Record) -> list[Draft]:
        """A message with a known id replaces the earlier one, and keeps its place."""
        role = _ROLES.get(required(form, "type", str), "system")
        message_id, occurred_at = required(form, "id", str), self.time(form.get("timestamp"))
        fields: dict[str, Any] = {"subagent": self._is_subagent}
        if role == "assistant":
            fields |= {"model": text_at(form, "model"), "response_key": f"gemini {self._chat_id} {message_id}"}
        usage = read_usage(optional(form, "tokens", dict)) if role == "assistant" else None
        pieces: _Pieces = {}
        if blocks := read_blocks(form):
            text = ConversationMessage(role, blocks, usage, message_id=message_id, injected=role == "system", **fields)
            pieces[f"{message_id} text {hash(repr(blocks))}"] = Draft(text, occurred_at)
        is_usage_said = not pieces.keys() <= self._logged.keys()
        pieces |= self._calls(form, occurred_at, fields) | self._responses(form, occurred_at)
        drafts = list(self._place(message_id, pieces))
        if role == "assistant" and (message_id not in self._usages or usage not in (None, self._usages[message_id])):
            is_corrected = self._usages.get(message_id) is not None
            self._usages[message_id] = usage
            if is_corrected or not is_usage_said:
                drafts.append(Draft(UsageReport(usage=usage, corrected=is_corrected, **fields), occurred_at))
        return drafts

    def _calls(self, form: Record, occurred_at: str | None, fields: dict[str, Any]) -> _Pieces:
        in_content = [part["functionCall"] for part in parts_of(form.get("content")) if "functionCall" in part]
        calls: _Pieces = {}
        results: _Pieces = {}
        uses: Counter[str] = Counter()
        for call in objects(optional(form, "toolCalls", list) or in_content):
            name = required(call, "name", str)
            call_id = text_at(call, "id") or name
            uses[call_id] += 1
            label = f"{form['id']} call {call_id} {uses[call_id]}"
            use = ToolUseBlock(call_id, name, as_text(call.get("args")))
            calls[label] = Draft(ConversationMessage("assistant", (use,), **fields), occurred_at)
            self._open_calls[call_id] = f"{label} result"
            if result := read_result(call_id, call):
                results[f"{label} result"] = self._result(result, self.time(call.get("timestamp")))
        return calls | results

    def _responses(self, form: Record, occurred_at: str | None) -> _Pieces:
        """The results in a message's content. Most of them only echo one that stands beside its call."""
        pieces: _Pieces = {}
        for part in parts_of(form.get("content")):
            name = text_at(part, "functionResponse", "name")
            if call_id := text_at(part, "functionResponse", "id") or name:
                label = self._open_calls.get(call_id, f"{form['id']} result {call_id}")
                is_echo = label in self._logged and label not in self._history.get(form["id"], ())
                if not is_echo and (result := read_result(call_id, {"name": name, "result": part})):
                    pieces[label] = self._result(result, occurred_at)
        return pieces

    def _result(self, result: ToolResultBlock, occurred_at: str | None) -> Draft:
        return Draft(ConversationMessage("tool", (result,), subagent=self._is_subagent), occurred_at)

    def _place(self, message_id: str, pieces: _Pieces) -> Iterator[Draft]:
        """Make these the pieces that stand for a message, logging only those that the log lacks."""
        before = self._history.get(message_id, [])
        self._history[message_id] = list(pieces)
        if gone := tuple(label for label in before if label not in pieces):
            yield Draft(Retraction("edit", gone))
        standing = _shared_length(before, pieces)
        for index, (label, draft) in enumerate(pieces.items()):
            result = _result_in(draft)
            is_error = result.is_error if result else None
            if label not in self._logged:
                self._logged[label] = is_error
                yield draft._replace(label=label)
            elif index >= standing:
                yield Draft(Repeat((label,)))
            if result and is_error is not None and is_error != self._logged[label]:
                self._logged[label] = is_error
                yield Draft(Outcome(result.tool_use_id, is_error), draft.occurred_at)
        later = list(takewhile(message_id.__ne__, reversed(self._history))) if standing < len(pieces) else []
        if labels := tuple(label for each in reversed(later) for label in self._history[each]):
            yield Draft(Repeat(labels))


class GeminiLines(_Gemini):
    name = "gemini-jsonl"

    @classmethod
    def recognises(cls, record: Record) -> bool:
        is_answer = record.get("type") == "gemini" and "id" in record
        return (_is_header(record) and "messages" not in record) or is_answer or "$set" in record

    def parse(self, record: Record) -> Iterable[Draft]:
        if "$rewindTo" in record:
            return self._rewind(required(record, "$rewindTo", str))
        if "$set" in record:
            return self._update(required(record, "$set", dict))
        if _is_header(record):
            return self._header(record)
        return self._message(record) if "id" in record or "content" in record else ()


class GeminiDocument(_Gemini):
    name = "gemini-json"
    layout = "document"

    @classmethod
    def recognises(cls, record: Record) -> bool:
        return _is_header(record) and isinstance(record.get("messages"), list)

    def parse(self, record: Record) -> Iterable[Draft]:
        return self._header(record)


def _is_header(record: Record) -> bool:
    return "sessionId" in record and "type" not in record and ("projectHash" in record or "startTime" in record)


def _result_in(draft: Draft) -> ToolResultBlock | None:
    match draft.payload:
        case ConversationMessage(blocks=(ToolResultBlock() as result,)):
            return result
    return None


def _shared_length(first: Iterable[str], second: Iterable[str | None]) -> int:
    """How many items two sequences open with in common."""
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))


def _folders() -> list[Folder]:
    return [Folder((folder_from_environment("GEMINI_CLI_HOME") or Path.home()) / ".gemini/tmp", _PATTERNS)]


_TOOLS = {
    "run_shell_command": acts_on("command", "command"),
    "read_file": acts_on("read", "file_path", "absolute_path"),
    "read_many_files": acts_on("read", "include", "paths"),
    **dict.fromkeys(("replace", "write_file"), acts_on("edit", "file_path")),
    "web_fetch": fetches_urls_in("url", "prompt"),
    "google_web_search": acts_on("search", "query"),
}

AGENT = Agent(
    "Gemini CLI",
    (GeminiDocument, GeminiLines),
    _folders,
    credentials=("oauth_creds.json",),
    resume="gemini --resume {id}",
    tools=_TOOLS,
)
