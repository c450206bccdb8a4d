"""Recording and playback for the official Anthropic and OpenAI clients."""

from collections.abc import Iterable, Mapping
from functools import cache
from importlib import import_module
from typing import Any, Literal, TypeVar, cast

import attrs

from eventlog.errors import BadInput, EventLogError, WrongType
from eventlog.log import EventLog
from eventlog.model.arguments import public
from eventlog.recording.http_clients import wrapped
from eventlog.recording.recording import Recording
from eventlog.recording.sessions import OneSession, new_session_id
from eventlog.replay.player import LiveFrom, Player
from eventlog.replay.runs import latest_run

Client = TypeVar("Client")


@public
def record(
    client: Client,
    log: EventLog,
    session_id: str,
    *,
    on_error: Literal["raise", "warn"] = "raise",
    tags: Mapping[str, str] | None = None,
) -> Client:
    """A copy of an `anthropic` or `openai` client, sync or async, that records its model calls into a session.

    A call that can't be recorded raises; with `on_error="warn"` it logs a warning and goes on.
    The session gets the `tags` with its first call.
    """
    if on_error not in ("raise", "warn"):
        raise BadInput(f"on_error must be raise or warn, not {on_error!r}")
    return copy_with(client, Recording(OneSession(log, session_id, tags), raises=on_error == "raise"))


@public
def playback(
    client: Client,
    log: EventLog,
    session_id: str,
    *,
    live_from: LiveFrom = None,
    into: str | None = None,
    ignore: str | Iterable[str] = (),
) -> Client:
    """A copy of an `anthropic` or `openai` client that is answered from a session.

    Raises PlaybackMismatch for a request that was not recorded, and on being closed with steps unused. Each of `ignore`
    is a setting's path, or a regular expression for text that may differ.

    It uses the network only with `live_from`: from that step on, or from the first "mismatch", it calls the model and
    records a fork of the session, whose id is `into`.
    """
    session_id = latest_run(log, session_id)
    player, sessions = Player(log, session_id, live_from=live_from, ignore=ignore), None
    if live_from is not None:
        sessions = OneSession(log, new_session_id("fork") if into is None else into)
        sessions.fork_of(session_id)
    elif into is not None:
        raise BadInput("into names the fork that live_from records, so it needs live_from")
    return copy_with(client, Recording(sessions, player), finishes=True)


def copy_with(client: Client, recording: Recording, *, finishes: bool = False) -> Client:
    """A copy of an SDK's client whose HTTP client is ours, so that every way to call a model takes one path."""
    packages = {base.__module__.partition(".")[0] for base in type(client).__mro__ if base.__name__ == "BaseClient"}
    if not packages & {"anthropic", "openai"}:
        expected = f"expected a client of the anthropic or the openai package, not {type(client).__name__}"
        raise WrongType(f"{expected}; `eventlog run` records any program")
    if "anthropic" in packages:
        recording = attrs.evolve(recording, wrap_error=_as_anthropic_error)
    options = {} if recording.sessions else {"api_key": "unused", "max_retries": 0}
    sdk_client = cast(Any, client)
    http_client = wrapped(sdk_client._client, recording, finishes=finishes)
    return cast(Client, sdk_client.copy(http_client=http_client, **options))


def _as_anthropic_error(error: EventLogError) -> EventLogError:
    """The Anthropic client takes any exception but its own for a lost connection, and retries. So be its own too."""
    kind: type = type(error)
    own = _also_anthropic(kind)(*error.args)
    own.__cause__ = error.__cause__
    return own


@cache
def _also_anthropic(kind: type) -> type[EventLogError]:
    # Pickle finds a class by its name, so from a worker process it comes back as the plain one.
    members = {"__module__": kind.__module__, "__reduce__": lambda error: (kind, error.args)}
    return type(kind.__name__, (kind, import_module("anthropic").AnthropicError), members)
