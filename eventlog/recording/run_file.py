"""A run as one YAML file that a person can review. It has nothing of ours that changes between two recordings."""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import attrs
import yaml

from eventlog.apis.base import without
from eventlog.apis.credentials import Credentials
from eventlog.apis.registry import OTHER, RECORDED_APIS
from eventlog.audit.credentials import credentials_of
from eventlog.display import plural
from eventlog.errors import BadInput
from eventlog.export.whole_file import whole_file
from eventlog.log import EventLog
from eventlog.model.fields import Record, objects, optional, required, text_at
from eventlog.model.messages import ConversationMessage
from eventlog.model.payloads import ApiError, RequestSettings, SessionDetails, Tag
from eventlog.recording.fetching import write_fetch
from eventlog.recording.recorder import Call, Recorder
from eventlog.recording.replies import Received, Reply, as_stored, read_reply, with_http
from eventlog.replay.alignment import shared_length
from eventlog.replay.asked import Asked, identity
from eventlog.replay.comparing import METADATA
from eventlog.replay.fetches import ID_PREFIX, Fetch, FetchRequest, FetchResponse, recorded_fetches
from eventlog.replay.runs import HOSTS_TAG, Hosts
from eventlog.replay.steps import Step, kept_bytes, numbered_session, recorded_steps, sessions_of_run
from eventlog.store.rows import new_event_id

_FORMAT_KEY, _FORMAT = "eventlog_run", 1
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+: [^\0\n\r\ud800-\udfff]*", re.ASCII)
_FLAGS = ("concurrent", "resumed", "side")  # Those that playback goes by.
# The file has each conversation in full, and who asks makes no difference to playback.
_SETTINGS_LEFT_OUT = (*METADATA, "previous_response_id", "thread")


def write_run(log: EventLog, session_id: str, path: Path) -> list[str]:
    """Returns what its owner should know before they commit it. It must stay exact to be played, so none is masked."""
    hosts = Hosts.of_run(log, session_id).names
    document = {_FORMAT_KEY: _FORMAT} | ({"hosts": hosts} if hosts else {}) | {"calls": _calls(log, session_id)}
    path.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(path) as stream:
        stream.write(yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30).encode())
    return list(_warnings(log, session_id, path))


def _warnings(log: EventLog, session_id: str, path: Path) -> Iterator[str]:
    positions = {event.position for name in sessions_of_run(log, session_id) for event in log.recording(name).events}
    events = list(filter(None, map(log.store.at, positions)))
    if count := len({value for stored in events for _, value in credentials_of(stored)}):
        yield f"{path} holds {plural(count, 'likely credential')}, unmasked. Read it before you commit it."
    if any(stored.is_masked for stored in events):
        yield f"{path} lacks content that the log has erased, so a request that has it won't match in playback."


def is_run_file(path: Path) -> bool:
    with path.open("rb") as stream:
        return any(line.removeprefix(b"\xef\xbb\xbf").startswith(f"{_FORMAT_KEY}:".encode()) for line in stream)


def read_run(log: EventLog, session_id: str, path: Path) -> None:
    """Put a file's run into a log, under this id."""
    try:
        document = yaml.load(path.read_bytes(), _Loader)
        if not isinstance(document, dict):
            raise BadInput(f"it does not begin with `{_FORMAT_KEY}: {_FORMAT}`")
        if required(document, _FORMAT_KEY, int) != _FORMAT:
            raise BadInput("it was written by a later release of eventlog")
        hosts = " ".join(optional(document, "hosts", list) or ())
        log.append(session_id, SessionDetails(), *([Tag(HOSTS_TAG, hosts)] if hosts else ()))
        conversations: dict[int, _Reading] = {}
        for entry in objects(required(document, "calls", list)):
            if "fetch" in entry:
                _read_fetch(log, session_id, entry)
                continue
            if (number := optional(entry, "conversation", int) or 1) not in conversations:
                conversations[number] = _Reading(log, numbered_session(session_id, number), session_id)
            conversations[number].add(entry)
    except (yaml.YAMLError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise BadInput(f"{path} can't be read as a run: {error}") from None


def _calls(log: EventLog, session_id: str) -> list[Record]:
    steps = [step for step in recorded_steps(log, session_id) if step.flags is not None]
    conversations: dict[str, _Writing] = {}
    twins = sorted((step for step in steps if "sent" in step.http), key=lambda step: step.http["sent"])
    entries = []
    for step in steps:
        if step.session_id not in conversations:
            conversations[step.session_id] = _Writing(len(conversations) + 1)
        step.body = kept_bytes(log, step.history[step.start][0])
        place = {"sent": twins.index(step), "answered": step.http["answered"]} if step in twins else {}
        entries.append((step.end.position, conversations[step.session_id].entry(step, place)))
    fetches = recorded_fetches(log, sessions_of_run(log, session_id))
    entries += [(fetch.end.position, _fetch_entry(fetch)) for fetch in fetches if not fetch.is_erased]
    return [entry for _, entry in sorted(entries, key=lambda placed: placed[0])]


class _Writing:
    """One conversation. Each call says only what differs from the one before."""

    def __init__(self, number: int) -> None:
        self._number, self._settings = number, RequestSettings("", {})
        self._said: list[bytes] = []

    def entry(self, step: Step, place: Record) -> Record:
        entry: Record = {} if self._number == 1 else {"conversation": self._number}
        assert step.settings
        settings = attrs.evolve(step.settings, settings=without(step.settings.settings, *_SETTINGS_LEFT_OUT))
        entry |= attrs.asdict(settings) if settings != self._settings else {}
        messages = [message for _, message in step.messages()]
        identities = list(map(identity, messages))
        kept = shared_length(self._said, identities)
        entry |= {"messages_kept": kept} if kept < len(self._said) and messages else {}
        entry |= {"messages": list(map(_message_form, messages[kept:]))} if messages[kept:] else {}
        entry |= {flag: True for flag in _FLAGS if step.has(flag)} | place
        self._settings, self._said = settings, identities + ([identity(step.answer)] if step.answer else [])
        return entry | dict(_reply_forms(step))


def _message_form(message: ConversationMessage) -> Record:
    name = text_at(message.native, "message", "name")
    form = {"role": message.role, "blocks": message.to_dict()["blocks"]}
    return form | ({"native": {"message": {"name": name}}} if name else {})


def _reply_forms(step: Step) -> Iterator[tuple[str, Record]]:
    """With the response's bytes, the answer is there only to be read."""
    answer, error = step.answer, step.error
    if answer and step.body is None:
        native = without(answer.native or {}, "call", "http")
        whole = attrs.evolve(answer, native=native, latency_ms=None, response_key=None, inherited=False)
        yield "answer", whole.to_dict()
    elif answer and answer.blocks:
        yield "answer", _message_form(answer)
    if error:
        native = without(error.native or {}, "call", "http")
        yield "error", {"text": error.text, "kind": error.kind, "status": error.status, "native": native}
    if step.body is not None:
        request_id = {"request_id": answer.request_id} if answer and answer.request_id else {}
        yield "response", without(step.http, "sent", "answered") | request_id | _body(step.body)


class _Reading:
    def __init__(self, log: EventLog, session_id: str, first: str) -> None:
        if session_id != first:
            log.append(session_id, SessionDetails(parent_session_id=first))
        self._recorder = Recorder(log, session_id)
        self._settings: RequestSettings | None = None
        self._said: list[ConversationMessage] = []

    def add(self, entry: Record) -> None:
        if "settings" in entry or self._settings is None:
            self._settings = RequestSettings(required(entry, "api", str), required(entry, "settings", dict))
        if self._settings.api not in RECORDED_APIS:
            raise BadInput(f"api must be one of {', '.join(RECORDED_APIS)}, not {self._settings.api!r}")
        api, settings = RECORDED_APIS[self._settings.api], self._settings.settings
        new = map(ConversationMessage.from_dict, optional(entry, "messages", list) or ())
        messages = [] if api is OTHER else [*self._said[: optional(entry, "messages_kept", int)], *new]
        error = ApiError(**form) if (form := optional(entry, "error", dict)) else None
        if response := optional(entry, "response", dict):
            received = _received(response)
            answer = read_reply(api, settings, received, error).answer
            reply, body = as_stored(Reply(answer, error), received, settings, Credentials(), None)[0], received.body
        else:
            answer = ConversationMessage.from_dict(form) if (form := optional(entry, "answer", dict)) else None
            if not (answer or error):
                raise BadInput("a call must have a response, an answer or an error")
            reply, body = with_http(Reply(answer, error), {"status": None}), None
        asked = Asked(api, self._settings, messages, list(map(identity, messages)))
        call = Call(asked, {"proxy", *filter(entry.get, _FLAGS)})
        place: Record = {key: required(entry, key, int) for key in ("sent", "answered") if key in entry}
        self._recorder.end(call, with_http(reply, place), body)
        self._said = [*messages, *filter(None, [answer])]


def _received(form: Record) -> Received:
    content_type, request_id = required(form, "type", str), optional(form, "request_id", str)
    headers = optional(form, "headers", dict) or {}
    _check_head(required(form, "status", int), [("type", content_type), ("id", request_id or ""), *headers.items()])
    return Received(form["status"], content_type, _bytes(form), request_id, headers)


def _check_head(status: int | None, headers: Iterable[Sequence[Any]]) -> None:
    """A response that HTTP can't carry would only fail once the program runs, and with no word of why."""
    if status is not None and not 100 <= status <= 999:
        raise BadInput(f"{status} is not an HTTP status")
    for name, value in headers:
        if not (isinstance(value, str) and _HEADER.fullmatch(f"{name}: {value}")):
            raise BadInput(f"{name!r} with {value!r} is not an HTTP header")


def _fetch_entry(fetch: Fetch) -> Record:
    method, url, body = fetch.request
    entry: Record = {"fetch": f"{method} {url}"} | _body(body)
    if response := fetch.response:
        headers = {"headers": [": ".join(header) for header in response.headers]}
        ending = {} if response.ending == "whole" else {"ending": response.ending}
        entry["response"] = {"status": response.status} | headers | ending | _body(response.body)
    return entry


def _read_fetch(log: EventLog, session_id: str, entry: Record) -> None:
    method, _, url = required(entry, "fetch", str).partition(" ")
    if not urlsplit(url).hostname or urlsplit(url).port == 0:
        raise BadInput(f"a fetch is a method and an address, such as GET https://example.com/, not {entry['fetch']!r}")
    action_id, request = ID_PREFIX + new_event_id(), FetchRequest(method, url, _bytes(entry))
    write_fetch(log, session_id, action_id, request)
    if form := optional(entry, "response", dict):
        headers = [list(header.partition(": ")[::2]) for header in optional(form, "headers", list) or ()]
        response = FetchResponse(optional(form, "status", int), headers, form.get("ending", "whole"), _bytes(form))
        _check_head(response.status, headers)
        if response.ending not in ("whole", "open", "broken"):
            raise BadInput(f"a response's ending is open or broken, not {response.ending!r}")
        write_fetch(log, session_id, action_id, request, response)


def _body(content: bytes) -> Record:
    try:
        return {"body": content.decode()} if content else {}
    except UnicodeDecodeError:
        return {"body_base64": base64.encodebytes(content).decode()}


def _bytes(form: Record) -> bytes:
    if "body_base64" in form:
        return base64.b64decode(form["body_base64"])
    return (optional(form, "body", str) or "").encode()


class _Dumper(yaml.SafeDumper):
    """It writes each line of a text on a line of its own, so that a diff shows the lines that changed."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        if "\n" not in text.rstrip("\n"):
            return self.represent_scalar("tag:yaml.org,2002:str", text, None if text.isprintable() else '"')
        # A block can't hold a carriage return, or a line that ends in a space. A list of quoted lines can.
        if self.analyze_scalar(text).allow_block and not set(text) & set("\x85\u2028\u2029"):
            return self.represent_scalar("tag:yaml.org,2002:str", text, "|")
        lines = [self.represent_scalar("tag:yaml.org,2002:str", line, '"') for line in text.splitlines(keepends=True)]
        return yaml.SequenceNode("!lines", lines, flow_style=False)


class _Loader(yaml.SafeLoader):
    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        """A few lines of aliases can stand for more than any memory holds, and we write none."""
        if self.check_event(yaml.AliasEvent):
            raise BadInput(f"line {self.line + 1} has an alias; write its value out")
        return super().compose_node(parent, index)


_Dumper.add_representer(str, _Dumper.represent_text)
_Loader.add_constructor("!lines", lambda loader, node: "".join(loader.construct_sequence(node)))  # type: ignore[arg-type]
