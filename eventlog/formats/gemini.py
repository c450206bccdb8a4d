"""Gemini CLI chats, as one JSON document or as lines. docs/formats/gemini.md says what users see.

A chat is a session, named by its `sessionId`, whether it is a `.json` document or `.jsonl` lines. Resuming a document
copies it to lines, and the two are then one session. A subagent in `chats/<parent id>/` is filed under that parent.

The project is the first of the chat's `directories`, the path in `.project_root` beside `chats`, or the folder named in
the context that the CLI writes at the start.

A call with the status `success` is `ok`, unless it is a command that ended with an exit code other than 0 or with a
signal. The statuses `error` and `cancelled` are `error`. A call that you or a policy refused is `denied`.

One of Gemini's messages becomes several in the log: its thoughts and text, each call, and each result. So a message
that is written again with more in it adds only what is new, and its tokens count once.

What each thing in the chat becomes:
- A known `id`, with other text: the old text is retracted, and the new one stands where it stood.
- A known call, with other arguments or output: the first stays. A new `status` changes the call's outcome.
- A known `id`, with other `tokens`: the latest count is used. Between two saves of a `.json` document, the larger one
  is.
- `$patch`: its `updates` change messages, its `removeIds` retract them, and its `orderIds` move them.
- `$rewindTo`: a retraction of that message and all after it; of everything, if the id is unknown.
- `$set` with `messages`: a retraction of the messages that the list lacks. The others stand in its order.
- A summary, and copies of the last messages: a compaction. The copies are `inherited`, so they are not counted again.
- `summary`: the title, except for a subagent.
- `<session_context>`, `<hook_context>`: an injected user message, which is no title and begins no turn.
- `info`, `warning`, `error` and unknown types: an injected system message.

Retracted messages keep their tokens.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any, Literal

import attrs

from eventlog.apis.content import as_text
from eventlog.apis.gemini.content import parts_of, read_blocks, read_result, read_usage
from eventlog.formats.base import Agent, Draft, Folder, Format, folder_from_environment, other_record
from eventlog.formats.tools import acts_on, fetches_urls_in
from eventlog.model.fields import Record, objects, optional, required, text_at
from eventlog.model.messages import ConversationMessage, Role, TextBlock, TokenUsage, ToolResultBlock, ToolUseBlock
from eventlog.model.payloads import Compaction, Outcome, Repeat, Retraction, SessionDetails, Title, UsageReport

_PATTERNS = ("*/chats/session-*.json", "*/chats/session-*.jsonl", "*/chats/*/*.json", "*/chats/*/*.jsonl")

# Every other type is a notice from the program: info, warning, error and any that are added.
_ROLES: dict[str, Role] = {"user": "user", "gemini": "assistant"}
_INJECTED = re.compile(r"\s*<(?:(?:session|hook)_context|state_snapshot|scratchpad)>")
# The CLI puts these words in the model's mouth after the summary of a compaction.
_AFTER_A_SUMMARY = "Got it. Thanks for the additional context!"
_LISTED_FOLDER = re.compile(r"^ *- (.+)$", re.MULTILINE)
# A command's status is `success` whatever its exit code, which stands in the last lines of its output unless it is 0.
_END_OF_COMMAND = re.compile(
    r"(?:^Exit Code: (-?\d{1,10}|\(none\))\n)?(^Signal: .*\n)?"
    r"(?:^Background PIDs: .*\n)?^Process Group PGID: .*\s*(?:</\w+>)?\Z",
    re.MULTILINE,
)
_REFUSAL = re.compile(
    r"\[Operation Cancelled\] Reason: User (?:denied|did not allow)"
    r'|Tool execution (?:for ".*" )?(?:denied by policy|requires user confirmation|blocked)'
)

# The log's messages for one of Gemini's, by label. Its text, each call and each result is a message of its
# own, so that one which is written again with more in it only adds to what the log has.
_Pieces = dict[str, Draft]


class _Gemini(Format):
    revision = 2
    harmless = ("$set", "$patch", "$rewindTo", "user", "gemini", "info", "warning", "error")

    def __init__(self, session_id: str, path: Path) -> None:
        super().__init__(session_id, path)
        self._is_subagent = False
        self._chat_id = session_id
        self._title: str | None = None
        self._history: dict[str, list[str]] = {}  # By message id, in the chat's order: the labels of its pieces.
        self._logged: dict[str, Outcome | None] = {}  # By label: for a result, how its call ended.
        self._usages: dict[str, TokenUsage | None] = {}  # By message id.
        self._open_calls: dict[str, str] = {}  # By call id: the label that its result will have.
        self._forms: dict[str, Record] = {}  # By message id, for a patch to change.
        self._project_hash: str | None = None
        self._compacted: set[str] = set()  # The messages from before a compaction, until a patch says which stay.
        self._is_copying = False  # After its summary, a compaction writes the messages that it keeps under new ids.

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
        first_directory = text_at(directories[0]) if isinstance(directories, list) and directories else None
        project = first_directory or self._project_root()
        self._project_hash = text_at(header, "projectHash")
        parent = self.path.parent.name if is_filed_under_parent else None
        details = SessionDetails(agent="gemini-cli", project=project, parent_session_id=parent)
        yield Draft(details, self.time(header.get("startTime")))
        yield from self._update(header)

    def _project_root(self) -> str | None:
        """The path in the file beside `chats`. The log does not keep that file, so a reparse keeps what this said."""
        for folder in (folder.parent for folder in self.path.parents[:2] if folder.name == "chats"):
            with suppress(OSError, UnicodeError):
                file = folder / ".project_root"
                if file.is_file() and not file.is_symlink():
                    return file.read_text("utf-8-sig").strip() or None
        return None

    def _project_in(self, context: str) -> Iterator[Draft]:
        """The header has only a hash of the project's path. The context that the CLI writes lists the path itself."""
        for path in _LISTED_FOLDER.findall(context):
            if hashlib.sha256(path.encode(errors="replace")).hexdigest() == self._project_hash:
                self._project_hash = None
                yield Draft(SessionDetails(project=path))

    def _patch(self, patch: Record) -> Iterator[Draft]:
        for update in objects([patch, *(optional(patch, "updates", list) or [])]):
            if (message_id := text_at(update, "id")) in self._history and "content" in update:
                yield from self._message(self._forms[message_id] | {"content": update["content"]})
        removed = {each for each in optional(patch, "removeIds", list) or [] if isinstance(each, str)}
        for message_id in removed & self._compacted & self._history.keys():  # A compaction takes nothing back.
            del self._history[message_id]
        yield from self._retract("edit", removed)
        last = [each for each in optional(patch, "orderIds", list) or [] if text_at(each) in self._history]
        order = [*(each for each in self._history if each not in last), *dict.fromkeys(last)]
        # What is left from before a compaction must be repeated too, in order to stand after it.
        unmoved = 0 if removed and self._compacted & self._history.keys() else _shared_length(self._history, order)
        self._compacted = set() if removed else self._compacted
        self._history = {each: self._history[each] for each in order}
        if labels := tuple(label for each in order[unmoved:] for label in self._history[each]):
            yield Draft(Repeat(labels))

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
        # The first message that has moved is added again, and so is each one after it.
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
        # The model's own messages name their model. One that doesn't is a copy, or the CLI wrote it.
        is_made_up = (
            role == "assistant" and isinstance(form.get("content"), list) and not {"model", "tokens"} & form.keys()
        )
        is_response = role == "assistant" and not is_made_up
        is_copy = is_made_up or (self._is_copying and not is_response)
        self._forms[message_id] = form
        fields: dict[str, Any] = {"subagent": self._is_subagent, "inherited": is_copy}
        if is_response:
            fields |= {"model": text_at(form, "model"), "response_key": f"gemini {self._chat_id} {message_id}"}
        usage = read_usage(optional(form, "tokens", dict)) if is_response else None
        pieces: _Pieces = {}
        drafts: list[Draft] = []
        if blocks := read_blocks(form):
            text = ConversationMessage(role, blocks, usage, message_id=message_id, **fields)
            if role == "system" or (role == "user" and _is_context(text)):
                text = attrs.evolve(text, injected=True)
                drafts += self._project_in(text.text)
            pieces[f"{message_id} text {hash(repr(blocks))}"] = Draft(text, occurred_at)
        is_usage_said = not pieces.keys() <= self._logged.keys()
        pieces |= self._calls(form, occurred_at, fields) | self._responses(form, occurred_at)
        drafts += self._place(message_id, pieces)
        if is_response and (message_id not in self._usages or usage not in (None, self._usages[message_id])):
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
        """The results in a message's content. Most only repeat a result that is stored with its call."""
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
        marks: dict[str, Any] = {"subagent": self._is_subagent, "inherited": self._is_copying}
        return Draft(ConversationMessage("tool", (_with_outcome(result),), **marks), occurred_at)

    def _place(self, message_id: str, pieces: _Pieces) -> Iterator[Draft]:
        """Make these the pieces that stand for a message, logging only those that the log lacks."""
        before = self._history.get(message_id, [])
        self._history[message_id] = list(pieces)
        if gone := tuple(label for label in before if label not in pieces):
            yield Draft(Retraction("edit", gone))
        standing = _shared_length(before, pieces)
        for index, (label, draft) in enumerate(pieces.items()):
            outcome = _outcome_in(draft)
            if label not in self._logged:
                self._logged[label] = outcome
                yield draft._replace(label=label)
            elif index >= standing:
                yield Draft(Repeat((label,)))
            if outcome and outcome != self._logged[label]:
                self._logged[label] = outcome
                yield Draft(outcome, draft.occurred_at)
        later = list(takewhile(message_id.__ne__, reversed(self._history))) if standing < len(pieces) else []
        if labels := tuple(label for each in reversed(later) for label in self._history[each]):
            yield Draft(Repeat(labels))


class GeminiLines(_Gemini):
    name = "gemini-jsonl"

    @classmethod
    def recognises(cls, record: Record) -> bool:
        is_answer = record.get("type") == "gemini" and "id" in record
        return (_is_header(record) and "messages" not in record) or is_answer or "$set" in record

    def parse(self, record: Record) -> list[Draft]:
        return list(self._line(record)) or [other_record(text_at(record, "type") or next(iter(record), None))]

    def _line(self, record: Record) -> Iterable[Draft]:
        self._is_copying &= "id" in record
        if "$patch" in record:
            return self._patch(required(record, "$patch", dict))
        if "$rewindTo" in record:
            return self._rewind(required(record, "$rewindTo", str))
        if "$set" in record:
            return self._update(required(record, "$set", dict))
        if _is_header(record):
            return self._header(record)
        if record.get("content") == [{"text": _AFTER_A_SUMMARY}] and "model" not in record and self._history:
            return [*self._compaction(record), *self._message(record)]
        return self._message(record) if "id" in record or "content" in record else ()

    def _compaction(self, record: Record) -> Iterator[Draft]:
        """Only the line after a summary shows that it was one."""
        *earlier, summary = self._history
        self._compacted, self._is_copying = set(earlier), True
        yield Draft(Compaction(), self.time(record.get("timestamp")))
        yield Draft(Repeat(tuple(self._history[summary])))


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


def _is_context(message: ConversationMessage) -> bool:
    """Whether the CLI wrote all of it. A hook can also add a part to what a person typed."""
    return all(isinstance(block, TextBlock) and _INJECTED.match(block.text) for block in message.blocks)


def _with_outcome(result: ToolResultBlock) -> ToolResultBlock:
    if result.is_error is not False and _REFUSAL.match(result.output):
        return attrs.evolve(result, is_error=True, denied=True)
    end = _END_OF_COMMAND.search(result.output) if result.tool_name == "run_shell_command" else None
    if end is None or end[1] == "(none)" or (end[2] and not end[1]):
        return attrs.evolve(result, is_error=True) if end else result  # A signal ended it.
    code = int(end[1] or 0)
    return attrs.evolve(result, is_error=bool(result.is_error or code), exit_code=code)


def _outcome_in(draft: Draft) -> Outcome | None:
    match draft.payload:
        case ConversationMessage(blocks=(ToolResultBlock(is_error=bool(is_error)) as result,)):
            return Outcome(result.tool_use_id, is_error, denied=result.denied, exit_code=result.exit_code)
    return None


def _shared_length(first: Iterable[str], second: Iterable[str | None]) -> int:
    """How many items two sequences open with in common."""
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))


def _folders() -> list[Folder]:
    home = folder_from_environment("GEMINI_CLI_HOME") or Path.home()
    names = (".gemini/tmp", ".cache/.gemini/tmp")  # The second is its sandbox's.
    return [Folder(home / name, _PATTERNS, others=("*/tool-outputs", "*/logs", "*/logs.json")) for name in names]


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
