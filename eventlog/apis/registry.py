"""The model APIs, by name and by URL."""

from collections.abc import Callable

from eventlog.apis.anthropic.api import AnthropicApi
from eventlog.apis.base import Api
from eventlog.apis.chat_completions.api import ChatCompletionsApi
from eventlog.apis.gemini.api import GeminiApi
from eventlog.apis.responses.api import ResponsesApi
from eventlog.errors import BadInput
from eventlog.model.fields import Record
from eventlog.model.payloads import MASK, RequestSettings

APIS: dict[str, Api] = {api.name: api for api in (AnthropicApi(), ChatCompletionsApi(), ResponsesApi(), GeminiApi())}

# Where a request body can carry a key: for an MCP server, or for the provider behind a gateway.
_CREDENTIALS = ("api_key", "authorization", "authorization_token", "headers", "extra_headers")


def api_named(name: str) -> Api:
    if name not in APIS:
        raise BadInput(f"the API must be one of {', '.join(APIS)}, not {name!r}")
    return APIS[name]


def api_at(path: str) -> Api | None:
    """The API of a model call that is sent to this URL path."""
    return next((api for api in APIS.values() if api.path.search(path)), None)


def masked_settings(api: Api, settings: Record) -> RequestSettings:
    return RequestSettings(api.name, _map_holders(_masked, settings))


def without_credentials(settings: Record) -> tuple[Record, int]:
    """Stored settings without the masks that stand for credentials, and how many those were."""
    masks: list[str] = []

    def unmasked(form: Record) -> Record:
        masks.extend(key for key in _CREDENTIALS if form.get(key))
        return {key: value for key, value in form.items() if key not in _CREDENTIALS}

    return _map_holders(unmasked, settings), len(masks)


def _map_holders(change: Callable[[Record], Record], settings: Record) -> Record:
    """Change each object that can hold a credential."""
    settings = change(settings)
    for key in ("mcp_servers", "tools"):
        if isinstance(settings.get(key), list):
            settings[key] = [change(each) if isinstance(each, dict) else each for each in settings[key]]
    return settings


def _masked(form: Record) -> Record:
    return {key: MASK if value and key in _CREDENTIALS else value for key, value in form.items()}
