"""Recording and playback for the official Anthropic and OpenAI clients."""

from typing import Any, Literal, TypeVar, cast

from eventlog.apis.base import Api
from eventlog.apis.registry import APIS
from eventlog.errors import BadInput
from eventlog.log import EventLog
from eventlog.replay.player import Player
from eventlog.replay.recorder import Recorder

Client = TypeVar("Client")


def record(client: Client, log: EventLog, session_id: str, *, on_error: Literal["raise", "warn"] = "raise") -> Client:
    """A copy of an `anthropic` or `openai` client, sync or async, that records its model calls into a session.

    A call that can't be recorded raises; with `on_error="warn"` it logs a warning and goes on.
    """
    if on_error not in ("raise", "warn"):
        raise BadInput(f"on_error must be raise or warn, not {on_error!r}")
    return recording_copy(client, Recorder(log, session_id), raises=on_error == "raise")


def playback(client: Client, log: EventLog, session_id: str) -> Client:
    """A copy of an `anthropic` or `openai` client that is answered from a session, and never from the network.

    Raises PlaybackMismatch for a request that was not recorded, and on being closed with steps unused.
    """
    return playing_copy(client, Player(log.session(session_id)), finishes=True)


def recording_copy(client: Client, recorder: Recorder, *, raises: bool) -> Client:
    api, sdk_client = _api_of(client), cast(Any, client)
    from eventlog.adapters.exchange import Recording
    from eventlog.adapters.recording import recording_http_client

    http_client = recording_http_client(sdk_client._client, Recording(api, recorder, raises))
    return cast(Client, sdk_client.copy(http_client=http_client))


def playing_copy(client: Client, player: Player, *, finishes: bool) -> Client:
    api, sdk_client = _api_of(client), cast(Any, client)
    from eventlog.adapters.playing import playing_http_client

    http_client = playing_http_client(sdk_client._client, api, player, finishes=finishes)
    return cast(Client, sdk_client.copy(http_client=http_client, api_key="unused", max_retries=0))


def _api_of(client: object) -> Api:
    for base in type(client).__mro__:
        package = base.__module__.partition(".")[0]
        if package in APIS and base.__name__ == "BaseClient":
            return APIS[package]
    raise TypeError(f"expected a client of the anthropic or the openai package, not {type(client).__name__}")
