"""Reading what came back for a request: an answer, an error, or part of an answer and then an error."""

from typing import Any, NamedTuple

import attrs

from eventlog.apis.base import Api, error_text
from eventlog.apis.chat_completions.stream import END_MARK
from eventlog.errors import BadInput
from eventlog.model.fields import text_at
from eventlog.model.jsontext import parse_json
from eventlog.model.messages import ConversationMessage
from eventlog.model.payloads import ApiError

# The kinds of error that are ours. The others are the API's error types, and the names of exceptions.
CUT_SHORT, ABANDONED, UNREADABLE = "cut_short", "abandoned", "unreadable"

_ERROR_TEXT_LENGTH_MAX = 1000
# What a body or an event of some unforeseen shape raises while it is read.
_UNFORESEEN = (AttributeError, LookupError, TypeError, ValueError)


class Outcome(NamedTuple):
    answer: ConversationMessage | None = None
    error: ApiError | None = None


def read_response(api: Api, status: int, content: bytes) -> Outcome:
    try:
        body = parse_json(content)
    except BadInput:
        body = content.decode(errors="replace")
    if status >= 300 or error_text(body):
        return Outcome(error=_api_error(api, body, status))
    try:
        return Outcome(api.read_response(body))
    except _UNFORESEEN:
        native = {"api": api.name, "body": body}
        return Outcome(error=ApiError(text="the response is no answer", kind=UNREADABLE, status=status, native=native))


def failure(api: Api, kind: str, text: str) -> ApiError:
    return ApiError(text=text or kind, kind=kind, native={"api": api.name})


def _api_error(api: Api, body: Any, status: int | None) -> ApiError:
    text = error_text(body) or str(body).strip()[:_ERROR_TEXT_LENGTH_MAX] or "no message"
    kind = text_at(body, "error", "type")
    return ApiError(text=text, kind=kind, status=status, native={"api": api.name, "body": body})


class StreamReader:
    """Follows server-sent events as their bytes go by."""

    def __init__(self, api: Api) -> None:
        self._api, self._assembler = api, api.assembler()
        self._unfinished = b""
        self._data: list[bytes] = []
        self._error: ApiError | None = None

    @property
    def has_ended(self) -> bool:
        return self._assembler.has_ended or self._error is not None

    def feed(self, chunk: bytes) -> None:
        lines = (self._unfinished + chunk).splitlines(keepends=True)
        self._unfinished = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line.removeprefix(b"data:"))
            elif line.isspace():
                data, self._data = b"".join(self._data).strip(), []
                if data and not self.has_ended:
                    self._add(data)

    def _add(self, data: bytes) -> None:
        if data.startswith(END_MARK.encode()):
            self._assembler.has_ended = True
            return
        try:
            event = parse_json(data)
            if event.get("error"):
                self._error = _api_error(self._api, event, None)
            else:
                self._assembler.add(event)
        except _UNFORESEEN:
            shown = data.decode(errors="replace")[:_ERROR_TEXT_LENGTH_MAX]
            self._error = failure(self._api, UNREADABLE, f"an event of the stream can't be read: {shown}")

    def outcome(self, cause: ApiError | None = None) -> Outcome:
        """All that has arrived. `cause` says why no more will, where it is not that the server stopped."""
        if self._unfinished.endswith(b"\r"):
            self.feed(b"\n")
        if self._assembler.is_whole and (cause is None or cause.kind == ABANDONED):
            error = self._error
        else:
            error = self._error or cause or failure(self._api, CUT_SHORT, "the stream ended before the answer did")
        try:
            body = self._assembler.finished_body()
            answer = self._api.read_response(body) if body else None
        except _UNFORESEEN:
            answer = None
        if answer is None and error is None:
            error = failure(self._api, UNREADABLE, "the stream held no answer")
        if answer and error and answer.stop_reason is None:
            answer = attrs.evolve(answer, stop_reason=CUT_SHORT)
        return Outcome(answer, error)
