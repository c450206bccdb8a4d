"""The model APIs, by name and by what is sent."""

from eventlog.apis.anthropic.api import AnthropicApi
from eventlog.apis.base import Api
from eventlog.apis.chat_completions.api import ChatCompletionsApi
from eventlog.apis.credentials import Credentials
from eventlog.apis.gemini.api import GeminiApi
from eventlog.apis.other import OtherApi
from eventlog.apis.responses.api import ResponsesApi
from eventlog.errors import BadInput
from eventlog.model.fields import Record
from eventlog.model.payloads import RequestSettings

# Those that hold conversations.
APIS: dict[str, Api] = {api.name: api for api in (AnthropicApi(), ChatCompletionsApi(), ResponsesApi(), GeminiApi())}
OTHER = OtherApi()
RECORDED_APIS = APIS | {OTHER.name: OTHER}


def api_named(name: str) -> Api:
    if name not in APIS:
        raise BadInput(f"the API must be one of {', '.join(APIS)}, not {name!r}")
    return APIS[name]


def is_model_path(path: str) -> bool:
    return any(api.path.search(path) for api in APIS.values())


def api_of(url: str, path: str, content: bytes) -> Api | None:
    """The API of what is posted to a URL; None if it is no model call."""
    if api := next((api for api in APIS.values() if api.is_called(path, content)), None):
        return api
    return OTHER if OTHER.split_request(url, OTHER.parse_request(content))[0]["model"] else None


def masked_settings(api: Api, settings: Record) -> RequestSettings:
    return RequestSettings(api.name, Credentials().masked_fields(settings))
