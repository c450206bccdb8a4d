"""How long a model call takes under `eventlog run`, beside a direct one, both over TLS.

The mock model answers at once.

    python -m tests.benchmarks.proxy [--calls 40] [--litellm PATH_TO_ITS_COMMAND]

Each contender has one conversation, which starts with the given history and grows by a question and an answer a call.
"""

import argparse
import json
import os
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx2
from openai import OpenAI

from eventlog import EventLog, record
from tests.benchmarks.measure import in_turns, show, timed
from tests.support import ROOT

WARM_UP_CALLS = 3
START_S_MAX = 180
SERVE = """
import threading
from tests.sdk.cloud import Cloud
print(f"https://localhost:{Cloud('.', keeps_requests=False).server_port}", flush=True)
threading.Event().wait()
"""


def started(stack, command, folder, **variables):
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), **variables}
    process = subprocess.Popen(command, env=environment, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    stack.callback(process.wait)
    stack.callback(process.terminate)
    return process


def through_run(stack, folder, roots):
    """An HTTP client with the settings that `eventlog run` gives its program."""
    run = [sys.executable, "-m", "eventlog", "--db", "proxy.db", "run", "--host", "localhost", "--"]
    program = ["sh", "-c", 'echo "$HTTPS_PROXY" "$SSL_CERT_FILE"; exec sleep 86400']
    proxy, bundle = started(stack, [*run, *program], folder, SSL_CERT_FILE=roots).stdout.readline().decode().split()
    return httpx2.Client(proxy=proxy, verify=ssl.create_default_context(cafile=bundle))


def litellm_proxy(stack, folder, mock, program):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    model = {"model": "openai/gpt-5", "api_base": f"{mock}/v1", "api_key": "made-up"}
    (folder / "litellm.yaml").write_text(json.dumps({"model_list": [{"model_name": "gpt-5", "litellm_params": model}]}))
    offline = dict.fromkeys(("LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"), "True")
    command = ["sh", "-c", 'exec "$@" >/dev/null', "-", program, "--config", "litellm.yaml", "--host", "127.0.0.1"]
    started(
        stack,
        [*command, "--port", str(port)],
        folder,
        LITELLM_MASTER_KEY="sk-made-up",
        SSL_CERT_FILE="ca.pem",
        **offline,
    )
    for _ in range(START_S_MAX):
        try:
            httpx2.get(f"http://127.0.0.1:{port}/health/liveliness", trust_env=False)
            return f"http://127.0.0.1:{port}/v1"
        except httpx2.TransportError:
            time.sleep(1)
    raise SystemExit("LiteLLM's proxy did not start")


def conversation(client, length):
    """A function that makes the next call, and returns its milliseconds."""
    roles = ("user", "assistant")
    messages = [{"role": roles[n % 2], "content": f"{length} {n} " + "some words " * 18} for n in range(length)]

    def ask():
        # Not `create`, which spends so long on checking each message that it would flatter every proxy.
        response = client.post("/chat/completions", body={"model": "gpt-5", "messages": messages}, cast_to=object)
        messages.append(response["choices"][0]["message"])

    def next_call():
        messages.append({"role": "user", "content": f"Question {len(messages)}"})
        return timed(ask) * 1000

    for _ in range(WARM_UP_CALLS):
        next_call()
    return next_call


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks.proxy", description=__doc__)
    parser.add_argument("--calls", type=int, default=40)
    parser.add_argument("--litellm", help="the `litellm` command of an environment that has litellm[proxy]")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = Path(scratch)
        mock = (
            started(stack, [sys.executable, "-c", SERVE], folder, PYTHONPATH=str(ROOT))
            .stdout.readline()
            .decode()
            .strip()
        )
        roots = str(folder / "ca.pem")
        direct = httpx2.Client(verify=ssl.create_default_context(cafile=roots), trust_env=False)
        ways = {"eventlog run": (f"{mock}/v1", through_run(stack, folder, roots)), "direct": (f"{mock}/v1", direct)}
        if options.litellm:
            ways["LiteLLM's proxy"] = litellm_proxy(stack, folder, mock, options.litellm), direct
        log = stack.enter_context(EventLog(folder / "record.db"))
        for length in (200, 2000):
            clients = {
                name: OpenAI(base_url=url, api_key="sk-made-up", http_client=http) for name, (url, http) in ways.items()
            }
            clients["record"] = record(clients["direct"], log, f"s{length}")
            contenders = {name: conversation(client, length) for name, client in clients.items()}
            show(f"A call with {length:,} messages of history", "ms", in_turns(options.calls, contenders))
        with EventLog(folder / "proxy.db") as proxied:
            assert proxied.token_totals().responses == 2 * (options.calls + WARM_UP_CALLS), "a call was not recorded"


if __name__ == "__main__":
    main()
