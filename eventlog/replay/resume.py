"""A session as the request that would carry it on."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from eventlog.apis.anthropic.content import read_content
from eventlog.apis.base import Api, without, without_nulls
from eventlog.apis.credentials import without_credentials
from eventlog.apis.registry import APIS, api_named
from eventlog.errors import BadInput
from eventlog.model.arguments import public
from eventlog.model.fields import Record
from eventlog.model.jsontext import map_strings
from eventlog.model.messages import ConversationMessage
from eventlog.model.payloads import MASK, RequestSettings
from eventlog.replay.arranging import Arranger, RequestPart
from eventlog.session import Session
from eventlog.store.pruned import is_pruned


class Request(NamedTuple):
    body: dict[str, Any]  # The arguments of the client's `create`.
    repairs: dict[str, int]  # What differs from the record, and how many times.


@public
def to_request(session: Session, api: str, *, limit: int | None = None, **settings: Any) -> Request:
    """The live branch of a session, from its last compaction, as a request that the API accepts.

    `limit` keeps at most that many of the last messages, beside system ones. Any other keyword,
    such as `model`, replaces the session's own setting, and None leaves it out.
    """
    target = api_named(api)
    if limit is not None and limit < 1:
        raise BadInput(f"the limit must be 1 or more, not {limit}")
    arranger = Arranger(target)
    body, prompt = _settings(session, target, arranger.repairs)
    live = _live_and_unpruned(session, arranger.repairs)
    if "system" in settings:
        live = [(event_id, message) for event_id, message in live if message.role != "system"]
        body, prompt = without(body, target.system_key), settings.pop("system")
    if prompt and target.alternates:
        body = target.with_system(body, prompt)
    elif prompt:
        live.insert(0, ("", ConversationMessage("system", read_content(prompt))))
    parts = arranger.arrange(live, limit)
    if target.alternates and (system := [b.to_dict() for part in parts if part.role == "system" for b in part.blocks]):
        body = target.with_system(body, system)
    body = target.join_request(body, [form for _, form in _written(target, parts, arranger.repairs)])
    body = without_nulls(_whole_characters(body, arranger.repairs) | settings)
    return Request(body, dict(+arranger.repairs))


def _live_and_unpruned(session: Session, repairs: Counter[str]) -> list[tuple[str, ConversationMessage]]:
    was_pruned = any(event.type == "message" and is_pruned(event.data) for event in session.events)
    live = [
        (event.event_id, message)
        for event, message in session.live
        if not (was_pruned and (is_pruned(event.data) or event.form.get("summary") == MASK))
    ]
    if session.live and not live:
        raise BadInput(f"{session.session_id} was pruned, so it has no messages to resume from")
    repairs["left out a pruned message"] += len(session.live) - len(live)
    return live


def resumed(
    api: Api, messages: Iterable[tuple[str, ConversationMessage]]
) -> list[tuple[RequestPart, ConversationMessage]]:
    """Each message that `to_request` would make of these, with what a recorder reads when it is sent."""
    forms = _written(api, Arranger(api).arrange(messages), Counter())
    return [(part, api.read_message(_whole_characters(form, Counter()))) for part, form in forms]


def _written(api: Api, parts: list[RequestPart], repairs: Counter[str]) -> Iterator[tuple[RequestPart, Record]]:
    parts = [part for part in parts if part.role != "system" or not api.alternates]
    messages = [ConversationMessage(part.role, tuple(part.blocks)) for part in parts]
    api.repair(messages, repairs)
    for part, message in zip(parts, messages, strict=True):
        originals = list(part.sources.values())
        is_unchanged = tuple(block for each in originals for block in each.blocks) == message.blocks
        yield part, api.write_for_request(message, originals if is_unchanged else ())


def _whole_characters(form: Record, repairs: Counter[str]) -> Record:
    def mend(text: str) -> str:
        whole = text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        repairs["replaced half a character in a text"] += whole != text
        return whole

    mended: Record = map_strings(mend, form)
    return mended


def _settings(session: Session, api: Api, repairs: Counter[str]) -> tuple[Record, Any]:
    """The session's last settings. If they are another API's: just their tools, and apart, their system prompt."""
    every = [payload for _, payload in session.with_payloads() if isinstance(payload, RequestSettings)]
    last, prompt = every[-1] if every else RequestSettings(api.name, {}), None
    source = APIS.get(last.api, api)
    settings, count = without_credentials(without(without_nulls(last.settings), *source.delivery_settings))
    repairs["left out a credential, which is never stored"] += count
    if last.api != api.name:
        repairs["left out a setting of another API"] += len(settings.keys() - {source.system_key, "tools"})
        tools = tools if isinstance(tools := settings.get("tools"), list) else []
        functions = source.read_tools([tool if isinstance(tool, dict) else {} for tool in tools])
        repairs["left out a tool of another API"] += functions.count(None)
        prompt = source.read_system(settings)
        settings = {"tools": api.write_tools(list(filter(None, functions)))} if any(functions) else {}
    model = next((message.model for message in reversed(session.messages) if message.model), None)
    return api.default_settings | (
        {"model": model} if model and api.model_names.match(model) else {}
    ) | settings, prompt
