import os

import pytest

from eventlog import playback, record
from tests.agents.mock_model import MockModel
from tests.sdk.models import Anthropic, OpenAi, Server
from tests.sdk.proxying import KEY, RULES


@pytest.fixture(params=[Anthropic, OpenAi], ids=lambda kind: kind.name)
def api(request):
    return request.param()


@pytest.fixture
def server(api, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    server = Server(api)
    yield server
    server.stop()


@pytest.fixture
def client(api, server, log):
    with record(api.client(server.url), log, "s1") as client:
        yield client


@pytest.fixture
def player(api, server, log):
    """Stops the server, and makes a client that plays a session back."""

    def make(session_id="s1", **options):
        server.stop()
        return playback(api.client(server.url, **options), log, session_id)

    return make


@pytest.fixture
def model(monkeypatch):
    """The mock model, which every provider's variable names."""
    with MockModel(RULES) as model:
        for name in list(os.environ):
            if name.lower().endswith("_proxy") or name.startswith(("ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_")):
                monkeypatch.delenv(name)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", model.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield model
