"""Recording an HTTP exchange that is no model call, and giving its response again."""

import re
from collections.abc import Callable

import httpx2

from eventlog.apis.credentials import Credentials, is_credential
from eventlog.apis.other import without_boundary
from eventlog.log import EventLog
from eventlog.model.jsontext import RECORD_BYTES_MAX
from eventlog.model.payloads import Action
from eventlog.model.times import now
from eventlog.recording.exchange import Exchange, Guard, is_abandonment
from eventlog.recording.playing import Chunks
from eventlog.replay.fetches import FetchRequest, FetchResponse, as_record
from eventlog.store.rows import seal_payload

# These are about one delivery of a response, and differ each time.
_NOT_KEPT = re.compile(
    r"age|alt-svc|connection|content-(encoding|length)|date|keep-alive|server(-timing)?|transfer-encoding|via|nel"
    r"|report-to|cf-.*|x-amz-cf-.*|.*(request|trace)-?id"
)


def fetch_request(request: httpx2.Request, content: bytes, credentials: Credentials) -> FetchRequest:
    """A request as it is stored and compared."""
    url = credentials.masked_texts(credentials.masked_url(str(request.url)))
    if "x-www-form-urlencoded" in request.headers.get("content-type", ""):
        content = credentials.masked_url(content.decode("latin-1")).encode("latin-1")
    return FetchRequest(request.method, url, credentials.masked_body(without_boundary(content)))


def write_fetch(
    log: EventLog, session_id: str, action_id: str, request: FetchRequest, response: FetchResponse | None = None
) -> None:
    """Write the request or, with a `response`, that."""
    action = Action("fetch", request.url, action_id=action_id)
    if response and response.status:
        has_failed = response.status >= 400 or response.ending == "broken"
        action = Action("fetch", request.url, action_id=action_id, status="error" if has_failed else "ok")
    record = as_record(response or request)
    log.write([seal_payload(session_id, action, now(), record=record if len(record) <= RECORD_BYTES_MAX else None)])


class FetchExchange(Exchange):
    def __init__(self, guarded: Guard, credentials: Credentials, write: Callable[[FetchResponse], None]) -> None:
        super().__init__(guarded)
        self._credentials, self._write_response = credentials, write

    def _write(self, body: bytes, cause: BaseException | None) -> None:
        response, credentials = self._response, self._credentials
        headers = response.headers.multi_items() if response else []
        credentials.note_headers(header for header in headers if header[0] != "set-cookie")
        body = credentials.masked_body(body, is_error=bool(response and response.is_error))
        kept = [
            [name, credentials.masked_texts(credentials.masked_fields(value))]
            for name, value in headers
            if not is_credential(name) and not _NOT_KEPT.fullmatch(name)
        ]
        stored = FetchResponse(response.status_code if response else None, kept, body=body)
        if cause:
            stored = stored._replace(ending="open" if is_abandonment(cause) else "broken")
        self._write_response(stored)


def played_fetch(response: FetchResponse) -> httpx2.Response:
    """Raises the exception of a request that got no response."""
    if response.status is None:
        raise httpx2.ReadError("the recorded request got no response")
    headers = [(name.encode(), value.encode()) for name, value in response.headers]  # As text, only ASCII is taken.
    if response.ending == "whole":
        return httpx2.Response(response.status, headers=headers, content=response.body)
    error = httpx2.ReadError("the recorded connection was lost") if response.ending == "broken" else None
    return httpx2.Response(
        response.status, headers=headers, stream=Chunks([response.body], error, stays_open=not error)
    )
