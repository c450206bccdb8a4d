"""What comes back for a request: an answer, an error, or part of an answer and then an error."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import attrs

from eventlog.apis.base import END_MARK, Api
from eventlog.apis.credentials import Credentials
from eventlog.apis.framing import AMAZON_STREAM, EVENT_STREAM, events_of
from eventlog.apis.registry import OTHER
from eventlog.apis.usage import usage_in_headers
from eventlog.errors import BadInput
from eventlog.model.fields import Record, text_at
from eventlog.model.jsontext import RECORD_BYTES_MAX, dump_json, parse_json
from eventlog.model.messages import ConversationMessage
from eventlog.model.payloads import ApiError

# The kinds of error that are ours. The others are the API's error types, and the names of exceptions.
CUT_SHORT, ABANDONED, UNREADABLE = "cut_short", "abandoned", "unreadable"

_ERROR_TEXT_LENGTH_MAX = 1000
# What a body or an event of some unforeseen shape raises while it is read.
_UNFORESEEN = (AttributeError, LookupError, TypeError, ValueError)


class Reply(NamedTuple):
    answer: ConversationMessage | None = None
    error: ApiError | None = None


class Received(NamedTuple):
    """What is kept of a response."""

    status: int
    content_type: str
    body: bytes
    request_id: str | None = None
    headers: Mapping[str, str] = {}  # Those that count tokens.


def is_events(api: Api, settings: Record, status: int, content_type: str) -> bool:
    if api is OTHER:
        return status < 300 and any(kind in content_type for kind in (EVENT_STREAM, AMAZON_STREAM, "ndjson"))
    return status < 300 and bool(settings.get("stream")) and "json" not in content_type


def read_reply(api: Api, settings: Record, received: Received, cause: ApiError | None = None) -> Reply:
    if not is_events(api, settings, received.status, received.content_type):
        return read_response(api, received.status, received.body)
    stream = StreamReader(api, received.content_type)
    stream.feed(received.body)
    return stream.reply(cause)


def as_stored(
    reply: Reply, received: Received | None, settings: Record, credentials: Credentials, latency_ms: int | None
) -> tuple[Reply, bytes | None]:
    """The reply with what we know of its call, and the bytes to keep. Neither holds a credential."""
    answer, error = masked = _masked(reply, credentials)
    body = received and credentials.masked_bytes(received.body, is_error=error is not None)
    # A credential that the reply holds may be split across chunks, and a binary frame can't change its length.
    is_broken = received and body != received.body and AMAZON_STREAM in received.content_type
    body = None if masked != reply or is_broken or len(body or b"") > RECORD_BYTES_MAX else body
    if answer:
        model, request_id = answer.model or text_at(settings, "model"), received.request_id if received else None
        usage = answer.usage or (usage_in_headers(received.headers) if received else None)
        answer = attrs.evolve(answer, latency_ms=latency_ms, model=model, request_id=request_id, usage=usage)
    if error:
        error = attrs.evolve(error, text=error.text[:_ERROR_TEXT_LENGTH_MAX], latency_ms=latency_ms)
    http: Record = {"status": received.status, "type": received.content_type} if received else {"status": None}
    http |= {"headers": dict(received.headers)} if received and received.headers else {}
    return with_http(Reply(answer, error), http), body


def with_http(reply: Reply, facts: Record) -> Reply:
    """The reply with more under `native["http"]`."""

    def native(own: Record | None) -> Record:
        return (own or {}) | {"http": (own or {}).get("http", {}) | facts}

    answer, error = reply
    return Reply(
        answer and attrs.evolve(answer, native=native(answer.native)),
        error and attrs.evolve(error, native=native(error.native)),
    )


def _masked(reply: Reply, credentials: Credentials) -> Reply:
    answer, error = reply
    if error:
        native = credentials.masked_texts(credentials.masked_fields(error.native), is_error=True)
        text = _describe(native["body"]) if "body" in native and error.kind != UNREADABLE else error.text
        error = attrs.evolve(error, text=credentials.masked_texts(text, is_error=True), native=native)
    said = dump_json(answer.to_dict()).encode(errors="surrogatepass") if answer else b""
    if answer and credentials.masked_bytes(said) != said:
        answer = ConversationMessage.from_dict(credentials.masked_texts(answer.to_dict()))
    return Reply(answer, error)


def read_response(api: Api, status: int, content: bytes) -> Reply:
    try:
        body = parse_json(content, finite=True)
    except BadInput:
        body = content.decode(errors="replace")
    if status >= 300 or _error_text(body):
        return Reply(_answer_in_failure(api, body), _api_error(api, body, status))
    try:
        if isinstance(body, list) and body and _error_text(body[-1]):  # Gemini's stream as an array, which failed.
            answer = attrs.evolve(api.read_response(body[:-1]), stop_reason=CUT_SHORT) if body[:-1] else None
            return Reply(answer, _api_error(api, body[-1], None))
        return Reply(api.read_response(body))
    except _UNFORESEEN:
        native = {"api": api.name, "body": body}
        return Reply(
            error=ApiError(
                text="the response is not an answer of this API", kind=UNREADABLE, status=status, native=native
            )
        )


def failure(api: Api, kind: str, text: str) -> ApiError:
    return ApiError(text=text or kind, kind=kind, native={"api": api.name})


def _error_text(body: object) -> str | None:
    body = body.get("response", body) if isinstance(body, dict) else body  # A stream's event can wrap a response.
    return text_at(body, "error", "message") or text_at(body, "error") or text_at(body, "message")


def _answer_in_failure(api: Api, body: Any) -> ConversationMessage | None:
    """A response that failed may still say what it used."""
    try:
        answer = api.read_response(body)
    except _UNFORESEEN:
        return None
    return attrs.evolve(answer, stop_reason=CUT_SHORT) if answer.usage else None


def _describe(body: Any) -> str:
    return _error_text(body) or str(body).strip() or "no message"


def _api_error(api: Api, body: Any, status: int | None) -> ApiError:
    kind = text_at(body, "error", "type") or text_at(body, "error", "status") or text_at(body, "code")
    return ApiError(text=_describe(body), kind=kind, status=status, native={"api": api.name, "body": body})


class StreamReader:
    """Follows the events of a stream as their bytes go by."""

    def __init__(self, api: Api, content_type: str = EVENT_STREAM) -> None:
        self._api, self._assembler, self._events = api, api.assembler(), events_of(content_type)
        self._error: ApiError | None = None
        self._is_closed = False

    @property
    def has_ended(self) -> bool:
        return self._assembler.has_ended or self._error is not None

    def feed(self, chunk: bytes) -> None:
        self._add_all(self._events.feed(chunk))

    def _add_all(self, events: Iterator[bytes]) -> None:
        try:
            for data in events:
                if not self._is_closed and self._error is None:
                    self._add(data)
        except _UNFORESEEN:
            self._error = self._error or failure(self._api, UNREADABLE, "a frame of the stream can't be read")

    def _add(self, data: bytes) -> None:
        if data.startswith(END_MARK.encode()):
            self._assembler.has_ended = self._is_closed = True
            return
        try:
            event = parse_json(data, finite=True)
            if self._assembler.is_error(event):
                self._error = _api_error(self._api, event, None)
            if self._error is None or event.keys() & {"response", "usage"}:  # A failure may say what was used.
                self._assembler.add(event)
        except _UNFORESEEN:
            shown = data.decode(errors="replace")
            self._error = failure(self._api, UNREADABLE, f"an event of the stream can't be read: {shown}")

    def reply(self, cause: ApiError | None = None) -> Reply:
        """All that has arrived. `cause` says why no more will, where it is not that the server stopped."""
        self._add_all(self._events.finish())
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
            error = failure(self._api, UNREADABLE, "the stream had no answer in it")
        if answer and error and answer.stop_reason is None:
            answer = attrs.evolve(answer, stop_reason=CUT_SHORT)
        return Reply(answer, error)
