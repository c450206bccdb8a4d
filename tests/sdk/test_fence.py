"""Playback and a client that ignores proxies. Each server is a mock on loopback; other addresses are only values."""

import os
import platform
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address

import pytest

from eventlog import ConversationMessage
from eventlog.adapters.proxy.fence import Fence
from eventlog.adapters.proxy.server import Proxy
from eventlog.recording.recording import Recording
from eventlog.replay.player import Player
from eventlog.replay.runs import Hosts
from tests.agents.mock_model import MockModel

# It asks "Hi" at each address, with a key of its own and no proxy. BASE stands for OPENAI_BASE_URL.
PROGRAM = """
import json, os, sys, urllib.request
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
body = json.dumps({"model": "gpt-5", "messages": [{"role": "user", "content": "Hi"}]}).encode()
for address in sys.argv[1:]:
    url = address.replace("BASE", os.environ["OPENAI_BASE_URL"]) + "/chat/completions"
    try:
        print(direct.open(urllib.request.Request(url, body, {"authorization": "Bearer own"})).status)
    except OSError:
        print("refused")
"""


@pytest.fixture(autouse=True)
def _recorded(log):
    log.append("r", ConversationMessage.user_text("Hi"), ConversationMessage.assistant_text("Hello"))


@pytest.fixture
def play(cli, model):
    def play(*options, at):
        # The shell stays, so the client is a grandchild.
        program = ("sh", "-c", '"$@"; true', "sh", sys.executable, "-S", "-c", PROGRAM, *at)
        done = cli("run", "--play", "r", *options, "--", *program)
        if "did not let playback stop" in done.stderr or sys.platform != "linux":
            pytest.skip("this system has no seccomp")
        return done

    return play


def test_a_client_that_ignores_proxies_reaches_a_local_tool_and_not_the_model(play, model):
    with MockModel({}) as tool:
        done = play(at=[f"{model.url}/v1", f"{tool.url}/v1", "BASE"])
    assert (done.stdout.split(), len(model.ledger), len(tool.ledger)) == (["refused", "200", "200"], 0, 1)
    assert f"--allow {model.url.removeprefix('http://')}" in done.stderr


def test_it_reaches_a_host_that_is_allowed(play, model):
    name = model.url.replace("http://127.0.0.1", "localhost")
    assert play("--allow", name, at=[f"{model.url}/v1", "BASE"]).stdout.split() == ["200", "200"]


def test_it_is_let_out_once_the_run_is_live(play, model):
    done = play("--live-from", "2", at=[f"{model.url}/v1", "BASE", "BASE", f"{model.url}/v1"])
    assert (done.stdout.split(), len(model.ledger)) == (["refused", "200", "200", "200"], 2)


@pytest.mark.parametrize(
    ("address", "port", "is_let_through"),
    [
        *(("192.0.2.1", 443, False), ("2001:db8::1", 443, False), ("10.0.0.1", 5432, False)),
        *(("127.0.0.1", 5432, True), ("::1", 5432, True), ("::1", 4000, False), ("0.0.0.0", 4000, False)),
        *(("192.0.2.7", 5432, True), ("192.0.2.7", 443, False), ("192.0.2.9", 80, True)),
    ],
)
def test_only_this_machine_and_allowed_hosts_are_in_reach(log, monkeypatch, address, port, is_let_through):
    known = {"db.test": "192.0.2.7"}
    monkeypatch.setattr(socket, "getaddrinfo", lambda name, _: [(0, 0, 0, "", (known.get(name, name), 0))])
    player = Player(log, "r", allowed=Hosts.of("db.test:5432", "192.0.2.9"))
    proxy = Proxy(Recording(player=player, hosts=Hosts.of("localhost:4000")), [], {"PATH": os.defpath})
    assert Fence(proxy, player).may_connect(ip_address(address), port) == is_let_through


SIGNALLED_PROGRAM = """
import signal, socket
signal.signal(signal.SIGUSR1, lambda *_: None)
with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
    client.sendall(b"connected")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="seccomp is Linux's")
def test_a_signal_does_not_cost_a_connection_that_waits_for_its_answer():
    from eventlog.adapters.proxy import seccomp

    def signal_and_allow(*_):
        program.send_signal(signal.SIGUSR1)
        time.sleep(0.05)
        return True

    with ThreadPoolExecutor(1) as starter:
        listener = starter.submit(seccomp.filter_this_thread).result()
        if not listener or [int(number) for number in re.findall(r"\d+", platform.release())[:2]] < [5, 19]:
            pytest.skip("this system can't hold signals")
        program = starter.submit(subprocess.Popen, [sys.executable, "-S", "-c", SIGNALLED_PROGRAM]).result()
        threading.Thread(target=seccomp.answer, args=(listener, signal_and_allow, pytest.fail), daemon=True).start()
        assert program.wait(timeout=30) == 0
