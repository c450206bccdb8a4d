"""The model APIs, by name."""

from eventlog.errors import BadInput
from eventlog.formats.anthropic_api import AnthropicApi
from eventlog.formats.api import Api
from eventlog.formats.base import Record
from eventlog.formats.openai_api import OpenAiApi
from eventlog.model.payloads import MASK, RequestSettings

ANTHROPIC, OPENAI = AnthropicApi(), OpenAiApi()
APIS: dict[str, Api] = {api.name: api for api in (ANTHROPIC, OPENAI)}

# Where a request body can carry a key: for an MCP server, or for the provider behind a gateway.
_CREDENTIALS = ("api_key", "authorization", "authorization_token", "headers", "extra_headers")


def api_named(name: str) -> Api:
    if name not in APIS:
        raise BadInput(f"the API must be {' or '.join(APIS)}, not {name!r}")
    return APIS[name]


def read_settings(api: Api, request: Record) -> RequestSettings:
    settings = _masked({key: value for key, value in request.items() if key != "messages"})
    for key in ("mcp_servers", "tools"):
        if isinstance(settings.get(key), list):
            settings[key] = [_masked(each) if isinstance(each, dict) else each for each in settings[key]]
    return RequestSettings(api.name, settings)


def _masked(form: Record) -> Record:
    return {key: MASK if value and key in _CREDENTIALS else value for key, value in form.items()}
