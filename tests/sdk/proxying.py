"""What the tests against the mock model's ledger share."""

import os
from contextlib import contextmanager

from eventlog.adapters.proxy.routes import routes_for
from eventlog.adapters.proxy.server import Proxy
from eventlog.model.payloads import SessionDetails
from eventlog.recording.recording import Recording
from eventlog.recording.sessions import SortedSessions
from tests.agents.mock_model import COUNTERS

KEY = "sk-made-up-0123456789"
RULES = {"STALL": {"fault": "stall"}, "DROP": {"fault": "hang up"}, "FAIL": {"status": 529}}


@contextmanager
def serving(recording):
    """The proxy at its base URLs, in this process."""
    proxy = Proxy(recording, routes_for(os.environ), os.environ)
    with proxy.serving():
        yield proxy.base_urls


@contextmanager
def proxied(log, session_id=None, *, raises=True):
    sessions = SortedSessions(log, session_id, {}, SessionDetails(), is_one_run=True)
    with serving(Recording(sessions, raises=raises)) as variables:
        yield variables


def say(client, *messages, **options):
    return client.messages.create(model="claude-sonnet-4-5", max_tokens=9, messages=list(messages), **options)


def logged_totals(log):
    return {name: getattr(log.token_totals(), name) for name in (*COUNTERS, "responses")}


def errors(log):
    return [event.payload for event in log.read() if event.type == "error"]
