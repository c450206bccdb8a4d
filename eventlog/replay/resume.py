"""A session as the request that would carry it on."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from eventlog.apis.anthropic.content import read_content
from eventlog.apis.base import Api, ApiName, tidy_part, without_nulls
from eventlog.apis.registry import ANTHROPIC, OPENAI, api_named, without_credentials
from eventlog.errors import BadInput
from eventlog.model.fields import Record, text_at
from eventlog.model.jsontext import map_strings
from eventlog.model.messages import ConversationMessage, TextBlock, ToolResultBlock
from eventlog.model.payloads import RequestSettings
from eventlog.replay.turns import Arranger, Turn
from eventlog.session import Session

# The Anthropic API demands a bound on the answer, and most transcripts don't say what theirs was.
DEFAULT_MAX_TOKENS = 4096

# These choose how a request or its answer is delivered, not what it is.
DELIVERY_SETTINGS = ("stream", "stream_options", "thread")

# The keys of a message's own form that a request may hold. A response has others too.
_REQUEST_KEYS = ("role", "name", "content", "tool_calls", "function_call")
_NOT_IN_A_REQUEST = ("index", "parsed_output", "parsed_arguments")


class Request(NamedTuple):
    body: dict[str, Any]  # The arguments of the client's `create`.
    repairs: dict[str, int]  # What differs from the record, and how many times.


def to_request(session: Session, api: ApiName, *, limit: int | None = None, **settings: Any) -> Request:
    """The live branch of a session, from its last compaction, as a request that the API accepts.

    `limit` keeps at most that many of the last messages, beside system ones. Any other keyword,
    such as `model`, replaces the session's own setting, and None leaves it out.
    """
    target = api_named(api)
    if limit is not None and limit < 1:
        raise BadInput(f"the limit must be 1 or more, not {limit}")
    arranger = Arranger(target)
    body = _settings(session, target, arranger.repairs)
    live = [(event.event_id, message) for event, message in session.live]
    if "system" in settings:
        live = [(event_id, message) for event_id, message in live if message.role != "system"]
        body["system"] = settings.pop("system")
    if target is OPENAI and (prompt := body.pop("system", None)):
        live.insert(0, ("", ConversationMessage("system", read_content(prompt))))
    turns = arranger.arrange(live, limit)
    if target is ANTHROPIC and (system := [b for turn in turns if turn.role == "system" for b in turn.blocks]):
        own = body.get("system") or []
        own = [{"type": "text", "text": own}] if isinstance(own, str) else own
        body["system"] = [*own, *(block.to_dict() for block in system)]
    body["messages"] = [form for _, form in written(target, turns, arranger.repairs)]
    body = without_nulls(_whole_characters(body, arranger.repairs) | settings)
    return Request(body, dict(+arranger.repairs))


def resumed(api: Api, messages: Iterable[tuple[str, ConversationMessage]]) -> list[tuple[Turn, ConversationMessage]]:
    """Each turn that `to_request` makes of some messages, with the message that it reads back as."""
    forms = written(api, Arranger(api).arrange(messages), Counter())
    return [(turn, api.read_message(_whole_characters(form, Counter()))) for turn, form in forms]


def written(api: Api, turns: list[Turn], repairs: Counter[str]) -> list[tuple[Turn, Record]]:
    turns = [turn for turn in turns if turn.role != "system" or api is not ANTHROPIC]
    if api is ANTHROPIC and turns and turns[-1].role == "assistant":
        last = turns[-1].blocks[-1]
        if isinstance(last, TextBlock) and last.text != last.text.rstrip():
            repairs["took the white space off the end of the last answer"] += 1
            turns[-1].blocks[-1] = TextBlock(last.text.rstrip())
    return [(turn, _write(api, turn)) for turn in turns]


def _write(api: Api, turn: Turn) -> Record:
    """A message that needed no repair goes back in its own form, with such things as citations."""
    form = api.write_blocks(ConversationMessage(turn.role, tuple(turn.blocks)))
    match list(turn.sources.values()):
        case [message] if list(message.blocks) == turn.blocks and not isinstance(turn.blocks[0], ToolResultBlock):
            own = api.native(message, "message")
            form |= {key: _for_a_request(own[key]) for key in _REQUEST_KEYS if own.get(key) and _fits(own[key])}
    return form


def _fits(value: Any) -> bool:
    """A tool input that was cut short is still text in its own form."""
    parts = [part for part in value if isinstance(part, dict)] if isinstance(value, list) else []
    return not any(isinstance(part.get("input"), str) for part in parts)


def _for_a_request(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    parts = [tidy_part(part) for part in value]
    parts = [part | {"function": _without_extras(part["function"])} if "function" in part else part for part in parts]
    return [_without_extras(part) for part in parts]


def _without_extras(form: Record) -> Record:
    return {key: value for key, value in form.items() if key not in _NOT_IN_A_REQUEST}


def _whole_characters(form: Record, repairs: Counter[str]) -> Record:
    def mend(text: str) -> str:
        whole = text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        repairs["replaced half a character in a text"] += whole != text
        return whole

    mended: Record = map_strings(mend, form)
    return mended


def _settings(session: Session, api: Api, repairs: Counter[str]) -> Record:
    """The session's last settings. Of another API's, only the system prompt and the tools carry over."""
    every = [payload for _, payload in session.with_payloads() if isinstance(payload, RequestSettings)]
    last = every[-1] if every else RequestSettings(api.name, {})
    settings = {key: value for key, value in without_nulls(last.settings).items() if key not in DELIVERY_SETTINGS}
    settings, count = without_credentials(settings)
    repairs["left out a credential, which is never stored"] += count
    if last.api != api.name:
        repairs["left out a setting of another API"] += len(settings.keys() - {"system", "tools"})
        tools = [_tool(api, tool) for tool in settings.get("tools", ())]
        repairs["left out a tool of another API"] += tools.count(None)
        settings = without_nulls({"system": settings.get("system"), "tools": [each for each in tools if each] or None})
    if "model" not in settings and (model := _last_model(session, api)):
        settings = {"model": model} | settings
    return {"max_tokens": DEFAULT_MAX_TOKENS} | settings if api is ANTHROPIC else settings


def _last_model(session: Session, api: Api) -> str | None:
    model = next((message.model for message in reversed(session.messages) if message.model), None)
    if model is None or "gemini" in model:
        return None
    return model if ("claude" in model) == (api is ANTHROPIC) else None


def _tool(api: Api, tool: Any) -> Record | None:
    """A tool that the caller runs, in the other API's form. A server's own tools have no counterpart."""
    if api is ANTHROPIC and text_at(tool, "function", "name"):
        function = tool["function"]
        schema = function.get("parameters") or {"type": "object", "properties": {}}
        return without_nulls(
            {"name": function["name"], "description": function.get("description"), "input_schema": schema}
        )
    if api is OPENAI and text_at(tool, "name") and "input_schema" in tool:
        function = {"name": tool["name"], "description": tool.get("description"), "parameters": tool["input_schema"]}
        return {"type": "function", "function": without_nulls(function)}
    return None
