"""What recording and playback share. Both stand in for an SDK's HTTP client, so every way to call it is one path."""

from functools import cache
from importlib import import_module

import httpx2

from eventlog.apis.base import Api
from eventlog.errors import EventLogError


def is_async(http_client: object) -> bool:
    if not isinstance(http_client, httpx2.Client | httpx2.AsyncClient):
        raise TypeError(f"the client's http_client must be from httpx2, not {type(http_client).__module__}")
    return isinstance(http_client, httpx2.AsyncClient)


def is_model_call(api: Api, request: httpx2.Request) -> bool:
    return request.method == "POST" and request.url.path.endswith(api.path)


def is_retry(request: httpx2.Request) -> bool:
    return bool(request.headers.get("x-stainless-retry-count", "0") != "0")


def as_itself(api: Api, error: EventLogError) -> EventLogError:
    """The Anthropic client takes any exception but its own for a lost connection, and retries. So be its own too."""
    if api.name != "anthropic":
        return error
    kind: type = type(error)
    own = _also_anthropic(kind)(*error.args)
    own.__cause__ = error.__cause__
    return own


@cache
def _also_anthropic(kind: type) -> type[EventLogError]:
    # Pickle finds a class by its name, so from a worker process it comes back as the plain one.
    members = {"__module__": kind.__module__, "__reduce__": lambda error: (kind, error.args)}
    return type(kind.__name__, (kind, import_module("anthropic").AnthropicError), members)
