"""Real clients, each with its own https://models.test address and no setting for eventlog.

Each sends the same requests with `eventlog run` as without it, is recorded to the token, and plays back with no call.
"""

import base64
import json
import re
import sys
from functools import partial

import pytest

from tests.agents.harness import HERE
from tests.agents.mock_model import FINAL_TEXT, totals
from tests.agents.test_proxied import NODE_SDK, python_with
from tests.support import ROOT

ADDRESS, KEY = "https://models.test", "made-up-key-0123456789"
PROMPT = "Print a line"
SIGN_IN = (
    "--allow",
    "models.test",
)  # The agent asks there who the user is, which a provider's host never gets to store.
# What differs between any two runs: ids, signatures, times, and the numbers in a tool's output.
_NOISE = re.compile(r"[0-9a-f-]{16,}|ses_\w+|msg_\w+|chunk_id[^\n]+|(?i:chunk id: \w+)|\d+(\.\d+)?(e-\d+)?")


def sdk(name, machine_with, is_newest):
    return machine_with(*NODE_SDK), (python_with("frameworks", is_newest), HERE / "clients" / "sdks.py", name)


def node_fetch(machine_with, _):
    return machine_with(*NODE_SDK), ("node", HERE / "clients" / "fetch.mjs")


def claude_code(settings, machine_with, _):
    machine = machine_with("@anthropic-ai/claude-code", "2.1.358")
    machine.write(".claude/settings.json", {"env": settings | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}})
    return machine, ("claude", "-p", PROMPT, "--model", "claude-sonnet-4-5", "--allowedTools", "Bash(echo *)")


def codex(machine_with, _):
    machine = machine_with("@openai/codex", "0.177.3")
    provider = f'name = "own"\nbase_url = "{ADDRESS}/v1"\nexperimental_bearer_token = "{KEY}"'
    settings = 'approval_policy = "never"\nsandbox_mode = "danger-full-access"\nmodel_provider = "own"'
    machine.write(".codex/config.toml", f"{settings}\n[model_providers.own]\n{provider}\n")
    return machine, ("codex", "exec", PROMPT)


def codex_with_a_login(machine_with, _):
    machine = machine_with("@openai/codex", "0.177.3")
    claims = {"exp": 2**32, "https://api.openai.com/auth": {"chatgpt_plan_type": "pro", "chatgpt_account_id": "a"}}
    token = f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.bWFkZS11cA"
    tokens = {"id_token": token, "access_token": token, "refresh_token": KEY, "account_id": "a"}
    machine.write(
        ".codex/auth.json", {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2099-01-01T00:00:00Z"}
    )
    addresses = f'chatgpt_base_url = "{ADDRESS}/backend-api/"\nopenai_base_url = "{ADDRESS}/backend-api/codex"'
    machine.write(
        ".codex/config.toml", f'approval_policy = "never"\nsandbox_mode = "danger-full-access"\n{addresses}\n'
    )
    return machine, ("codex", "exec", PROMPT)


def gemini(login, variables, machine_with, _):
    machine = machine_with("@google/gemini-cli", "0.72.0")
    settings = {"security": {"auth": {"selectedType": login}}, "privacy": {"usageStatisticsEnabled": False}}
    settings["skills"] = {"enabled": False}  # It lists them in its prompt in whatever order they load.
    machine.write(".gemini/settings.json", settings)
    machine.environment |= variables | {"GEMINI_CLI_TRUST_WORKSPACE": "true"}
    return machine, ("gemini", "-m", "gemini-2.5-pro", "-p", PROMPT, "--allowed-tools", "none")


def opencode(machine_with, _):
    machine = machine_with("opencode-ai", "1.19.5")
    settings = {"model": "anthropic/claude-sonnet-4-5", "autoupdate": False, "share": "disabled"}
    settings["provider"] = {"anthropic": {"options": {"baseURL": f"{ADDRESS}/v1", "apiKey": KEY}}}
    machine.environment["OPENCODE_CONFIG"] = str(machine.write("opencode.json", settings))
    machine.environment |= {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1"}
    return machine, ("opencode", "run", PROMPT)


BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_BEDROCK_BASE_URL": ADDRESS, "AWS_BEARER_TOKEN_BEDROCK": KEY}
VERTEX = {"CLAUDE_CODE_USE_VERTEX": "1", "CLAUDE_CODE_SKIP_VERTEX_AUTH": "1", "ANTHROPIC_VERTEX_PROJECT_ID": "p"}
GOOGLE_LOGIN = {"CODE_ASSIST_ENDPOINT": ADDRESS, "GOOGLE_GENAI_USE_GCA": "true", "GOOGLE_CLOUD_ACCESS_TOKEN": KEY}
CLIENTS = {
    **{name: partial(sdk, name) for name in ("openai", "azure", "anthropic", "vertex", "google_genai", "boto3")},
    "node_fetch": node_fetch,
    "claude_code": partial(claude_code, {"ANTHROPIC_BASE_URL": ADDRESS, "ANTHROPIC_API_KEY": KEY}),
    "claude_code_on_bedrock": partial(claude_code, BEDROCK | {"AWS_REGION": "us-east-1"}),
    "claude_code_on_vertex": partial(claude_code, VERTEX | {"ANTHROPIC_VERTEX_BASE_URL": f"{ADDRESS}/v1"}),
    "codex": codex,
    "codex_with_a_login": codex_with_a_login,
    "gemini": partial(gemini, "gemini-api-key", {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": ADDRESS}),
    "gemini_with_a_login": partial(gemini, "oauth-personal", GOOGLE_LOGIN),
    "opencode": opencode,
}
PLAYING = {
    "codex_with_a_login": SIGN_IN,
    "gemini_with_a_login": SIGN_IN,
}


def sent_by(machine, *command):
    """Run a command that trusts the mock's authority, and return the requests that reached the mock."""
    folder = machine.home.parent
    trust = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE")
    cloud = ("env", f"PYTHONPATH={ROOT}", sys.executable, "-m", "tests.sdk.cloud", folder, folder / "ledger.jsonl")
    variables = ("env", "-u", "PYTHONPATH", "PYTHONHASHSEED=0", *(f"{name}={folder / 'ca.pem'}" for name in trust))
    assert FINAL_TEXT in machine.run("unshare", "--mount", *cloud, *variables, *command)
    return [json.loads(line) for line in (folder / "sent.jsonl").read_text().splitlines()]


def comparable(requests):
    """Each model call in full. What an agent fetches in the background depends on timing, so that has only its path."""
    forms = set()
    for request in requests:
        # A client words `connection` for its next hop, which is now the proxy.
        headers = sorted(
            f"{name.lower()}: {value}" for name, value in request["headers"] if name.lower() != "connection"
        )
        line = f"{request['method']} {request['path']}"
        if re.search("Name a river|Print a line", request["body"]):
            body = json.dumps(json.loads(request["body"]), sort_keys=True)  # Codex writes some keys in random order.
            forms.add(_NOISE.sub("#", "\n".join([line, *headers, *body.split(",")])))
        elif "upgrade: websocket" not in headers:  # The proxy itself says that this must be HTTP, as the mock does.
            forms.add(line.partition("?")[0])
    return "\n".join(sorted(forms)).splitlines()


@pytest.mark.parametrize("name", CLIENTS)
def test_a_client_sends_the_same_and_is_recorded_and_played(machine_with, request, name):
    machine, program = CLIENTS[name](machine_with, request.config.getoption("--newest-agents"))
    run = ("eventlog", "--db", machine.db, "run")
    direct = sent_by(machine, *program)
    billed_before = len(machine.ledger)
    recorded = sent_by(machine, *run, "--host", "models.test", "--session", "r", "--", *program)
    assert comparable(recorded) == comparable(direct)
    assert machine.counted() == totals(machine.ledger[billed_before:])
    assert KEY.encode() not in machine.eventlog("export").stdout.encode()

    ledger, options = machine.ledger, PLAYING.get(name, [])
    played = sent_by(machine, *run, "--play", "r", *options, "--", *program)
    assert machine.ledger == ledger
    assert played == [] or "--allow" in options
