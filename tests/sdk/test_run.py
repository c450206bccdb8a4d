"""`eventlog run` as a forward proxy. Every name leads to a mock, by way of a proxy that stands for the user's own."""

import json
import os
import signal
import ssl
import sys
from pathlib import Path

import httpx2
import pytest

from eventlog import redact
from eventlog.adapters.proxy.program import behind_proxy
from eventlog.adapters.proxy.providers import hosts_in, is_provider
from eventlog.model.payloads import SessionDetails
from eventlog.recording.recording import Recording
from eventlog.recording.sessions import SortedSessions
from eventlog.replay.player import PlaybackMismatch, Player
from eventlog.replay.runs import Hosts
from tests.agents.mock_model import totals
from tests.sdk.cloud import Cloud, CompanyProxy
from tests.sdk.proxying import KEY, RULES, logged_totals
from tests.support import rows

CHAT = "https://models.test/v1/chat/completions"
HI = {"model": "gpt-5", "messages": [{"role": "user", "content": "Hi"}]}
BOTH = ("--host", "models.test", "--host", "tools.test")

# Each argument is a step: a prompt of one conversation, an address to post to, or "kill". It swallows every error.
PROGRAM = """
import json, os, sys, urllib.request
def post(url, body):
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    try:
        return json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)))
    except OSError as error:
        print(error)
messages = []
for step in sys.argv[1:]:
    if step == "kill":
        os.kill(os.getppid(), 9)
        break
    if "://" in step:
        print(post(step, {"amount": 5}))
    elif answer := post("https://models.test/v1/chat/completions", {
        "model": "gpt-5", "messages": [*messages, {"role": "user", "content": step}]
    }):
        messages += [{"role": "user", "content": step}, answer["choices"][0]["message"]]
        print(answer["id"])
"""


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    with Cloud(tmp_path, RULES) as cloud, CompanyProxy(cloud) as cloud.proxy:
        for name in list(os.environ):
            if name.lower().endswith("_proxy") or name.startswith(("ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_")):
                monkeypatch.delenv(name)
        monkeypatch.setenv("HTTPS_PROXY", f"http://{cloud.proxy.address}")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(cloud.roots))
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield cloud


@pytest.fixture
def run(cli, cloud):
    def run(*options, steps, code=0):
        return cli("run", *options, "--", sys.executable, "-S", "-c", PROGRAM, *steps, code=code)

    return run


@pytest.fixture
def behind(cloud, log, request):
    """Gives the proxy of a run in this process, and a client with the settings that its program would get."""

    def start(recording=None, hosts=("models.test",)):
        sessions = SortedSessions(log, None, {}, SessionDetails(), is_one_run=True)
        serving = behind_proxy(recording or Recording(sessions, hosts=Hosts.of(*hosts)), [], os.environ)
        proxy, proxy.variables = serving.__enter__()
        request.addfinalizer(lambda: serving.__exit__(None, None, None))
        trust = ssl.create_default_context(cafile=proxy.variables["SSL_CERT_FILE"])
        trust.verify_flags |= ssl.VERIFY_X509_STRICT
        return proxy, httpx2.Client(proxy=proxy.variables["HTTPS_PROXY"], verify=trust, trust_env=False)

    return start


def paid(cloud):
    return [request["path"] for request in cloud.sent if request["path"].startswith("/tool")]


@pytest.mark.parametrize(
    ("host", "is_opened"),
    [
        *((host, True) for host in ("api.openai.com", "API.anthropic.com", "chatgpt.com", "acme.openai.azure.com")),
        *((host, True) for host in ("us-east5-aiplatform.googleapis.com", "cloudcode-pa.googleapis.com")),
        *((host, True) for host in ("bedrock-runtime.eu-west-1.amazonaws.com", "openrouter.ai", "api.moonshot.cn")),
        *((host, False) for host in ("storage.googleapis.com", "oauth2.googleapis.com", "auth.openai.com")),
        *((host, False) for host in ("api.openai.com.example.test", "api.cloudflare.com", "a.modal.run", "pypi.org")),
    ],
)
def test_only_hosts_that_serve_models_are_providers(host, is_opened):
    assert is_provider(host) == is_opened


def test_a_base_url_variable_names_a_model_host_and_another_address_does_not():
    variables = {"AZURE_OPENAI_ENDPOINT": "https://a.test/", "GROQ_BASE_URL": "https://b.test:8/v1"}
    assert hosts_in(variables | {"SHOP_BASE_URL": "https://c.test", "OPENAI_BASE_URL": ""}).names == [
        "a.test",
        "b.test:8",
    ]


def test_a_request_arrives_as_it_would_have_and_no_address_or_key_is_made_up(behind, cloud, log):
    def send(client):
        client.post(f"{CHAT}?a=%7e&b", json=HI, headers={"X-Mine": "1", "Accept-Encoding": "br, zstd"})

    send(httpx2.Client(verify=ssl.create_default_context(cafile=cloud.roots)))
    proxy, client = behind()
    send(client)
    assert cloud.sent[0] == cloud.sent[1]
    assert log.token_totals().responses == 1
    assert [name for name in proxy.variables if "BASE_URL" in name] == []
    folder = Path(proxy.variables["SSL_CERT_FILE"]).parent
    assert [path.name for path in folder.iterdir() if b"PRIVATE KEY" in path.read_bytes()] == []


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_other_hosts_are_tunnelled_unread_and_all_go_through_the_users_proxy(behind, cloud, log, monkeypatch, scheme):
    monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://{cloud.proxy.address}")
    proxy, client = behind()
    assert client.post(CHAT, json=HI).is_success
    only_the_real_one = ssl.create_default_context(cafile=cloud.roots)
    pinning = httpx2.Client(proxy=proxy.variables["HTTPS_PROXY"], verify=only_the_real_one)
    assert pinning.post(CHAT.replace("models", "other"), json=HI).is_success
    assert (cloud.proxy.asked_for, list(proxy.unread)) == (["models.test", "other.test"], ["other.test"])
    assert log.token_totals().responses == 1


def test_a_server_that_the_program_would_not_have_trusted_gets_nothing(behind, cloud, monkeypatch, caplog):
    monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    assert (behind()[1].post(CHAT, json=HI).status_code, cloud.sent) == (502, [])
    assert "the certificate of models.test" in caplog.text
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(cloud.roots))
    assert behind()[1].post(CHAT, json=HI).is_success


def test_another_program_is_not_served(behind, cloud):
    proxy, _ = behind()
    for user in ("", "eventlog:guess@"):
        stranger = httpx2.Client(proxy=f"http://{user}127.0.0.1:{proxy.port}")
        with pytest.raises(httpx2.ProxyError, match="407"):
            stranger.post(CHAT, json=HI)
        assert stranger.get(cloud.url).status_code == 407
    assert cloud.proxy.asked_for == []


def test_plain_http_to_a_local_server_works_as_before_and_is_recorded_if_it_is_named(behind, model, log, monkeypatch):
    for name in ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL"):
        monkeypatch.delenv(name)
    proxy, client = behind(hosts=())
    assert client.post(f"{model.url}/v1/chat/completions", json=HI).is_success
    assert (log.position, list(proxy.unread)) == (0, [model.url.removeprefix("http://")])
    assert behind(hosts=[model.url])[1].post(f"{model.url}/v1/chat/completions", json=HI).is_success
    assert log.token_totals().responses == 1


def test_sign_in_and_telemetry_pass_and_are_not_stored(behind, cloud, log):
    _, client = behind()
    client.post("https://models.test/tool/oauth/token", json={"refresh_token": "r"})
    client.post("https://models.test/tool/exchange", data={"grant_type": "client_credentials"})
    client.post("https://models.test/api/event_logging/batch", json={"model": "m"})
    assert (len(cloud.sent), log.position) == (3, 0)


def test_a_tools_exchange_is_an_action_that_plays_back_with_no_credential(behind, cloud, log):
    secrets = ["query-secret-1", "header-secret-2", "body-secret-3", "answer-secret-4"]
    cloud.canned["/tool/messages"] = (201, "application/json", b'{"key": "A-1", "access_token": "answer-secret-4"}')

    def send(client, amount=5):
        body = {"amount": amount, "auth": {"password": secrets[2]}}
        address = f"https://tools.test/tool/messages?api_key={secrets[0]}&keyword=a"
        response = client.post(address, json=body, headers={"x-api-key": secrets[1]})
        return response.status_code, response.headers.get("x-total"), response.json().get("key")

    assert send(behind(hosts=["tools.test"])[1]) == (201, "7", "A-1")
    assert rows(log, "SELECT kind, target, status FROM actions") == [
        ("fetch", "https://tools.test/tool/messages?api_key=[REDACTED]&keyword=a", "ok")
    ]
    stored = b"".join(event.event.data.encode() + (event.record or b"") for event in log.store.read_stored())
    assert [secret for secret in secrets if secret.encode() in stored] == []

    player = Player(log, log.sessions()[0].session_id)
    _, client = behind(Recording(player=player, hosts=Hosts.of("tools.test")))
    assert send(client, 6)[0] == 400
    assert (send(client), len(cloud.sent)) == ((201, "7", "A-1"), 1)
    with pytest.raises(PlaybackMismatch, match=r"-amount: 5\n\+amount: 6"):
        player.finish()


@pytest.mark.parametrize("how", ["redact", "prune"])
def test_an_erased_exchange_loses_its_bytes_and_is_not_sent_again(behind, cloud, log, cli, how):
    cloud.canned["/tool"] = (200, "text/plain", b"Paid to walrus77")
    behind(hosts=["tools.test"])[1].post("https://tools.test/tool", content=b"Pay")
    session_id = log.sessions()[0].session_id
    if how == "redact":
        redact(log, text="walrus77")
    else:
        cli("prune", "--session", session_id, "--yes")
    assert not any(b"Paid to" in (event.record or b"") for event in log.store.read_stored())
    if how == "redact":
        sessions = SortedSessions(log, "f", {}, SessionDetails(), is_one_run=True)
        resuming = Recording(sessions, Player(log, session_id, live_from="mismatch"), hosts=Hosts.of("tools.test"))
        assert "redacted or pruned" in behind(resuming)[1].post("https://tools.test/tool", content=b"Pay").text
        assert len(cloud.sent) == 1


def test_playback_touches_nothing_unless_it_is_allowed(run, cloud):
    steps = ["Q1", "https://tools.test/tool/pay", "Q2", "https://other.test/tool/mail"]
    recorded = run("--session", "r", *BOTH, steps=steps)
    assert "also reached, and not recorded: other.test. " in recorded.stderr and "--host other.test" in recorded.stderr
    sent = len(cloud.sent)
    played = run("--play", "r", steps=steps)
    assert (played.stdout.split()[:4], len(cloud.sent)) == (recorded.stdout.split()[:4], sent)
    assert "2 of 2 steps and 1 HTTP exchange" in played.stderr and "refused in playback: other.test." in played.stderr
    run("--play", "r", "--allow", "other.test", steps=steps)
    assert [request["path"] for request in cloud.sent[sent:]] == ["/tool/mail"]
    assert cloud.sent[-1]["headers"].count(("Authorization", "Bearer eventlog-OPENAI_API_KEY-placeholder")) == 1


def test_a_killed_run_carries_on_and_repeats_nothing(run, cli_process, cloud, log):
    steps = ["Q1", "https://tools.test/tool/1", "Q2", "https://tools.test/tool/2", "Q3", "https://tools.test/tool/3"]
    cli_process(
        "run", "--session", "r", *BOTH, "--", sys.executable, "-c", PROGRAM, *steps[:4], "kill", code=-signal.SIGKILL
    )
    resumed = run("--play", "r", "--live-from", "mismatch", "--session", "f", steps=steps)
    assert (paid(cloud), len(cloud.ledger)) == (["/tool/1", "/tool/2", "/tool/3"], 3)
    assert {dict(request["headers"])["Authorization"] for request in cloud.sent} == {f"Bearer {KEY}"}
    assert logged_totals(log) == totals(cloud.ledger)
    assert rows(log, "SELECT count(*) FROM actions") == [(3,)]
    assert (run("--play", "f", steps=steps).stdout, len(cloud.sent)) == (resumed.stdout, 6)


def test_a_run_as_a_file_plays_with_no_log_and_a_changed_word_changes_one_line(run, cli, cloud, tmp_path, db_path):
    answer = json.dumps({"choices": [{"message": {"role": "assistant", "content": "Yes"}}], "id": "c"}).encode()
    cloud.canned = {"/v1/chat/completions": (200, "application/json", answer), "/tool": (200, "text/plain", b"1 \r\n")}
    path, steps = tmp_path / "run.yaml", ["One line\nand another", "https://tools.test/tool", "Q2"]
    run(*BOTH, "--to", path, steps=["One word\nand another", *steps[1:]])
    before = path.read_text().splitlines()
    recorded = run(*BOTH, "--to", path, steps=steps)
    changed = [(old, new) for old, new in zip(before, path.read_text().splitlines(), strict=True) if old != new]
    assert [line.strip() for pair in changed for line in pair] == ["One word", "One line"]

    absent, sent = tmp_path / "absent.db", len(cloud.sent)
    played = cli("run", "--play", path, "--", sys.executable, "-c", PROGRAM, *steps, db=absent)
    assert (played.stdout, len(cloud.sent), absent.exists()) == (recorded.stdout, sent, False)
    run("--play", path, "--live-from", "mismatch", "--to", path, steps=[*steps[:2], "New"])
    assert (len(cloud.sent), "One line" in path.read_text(), "Q2" in path.read_text()) == (sent + 1, True, False)
    assert "not a recorded run" in run("--to", db_path, steps=[], code=1).stderr


@pytest.mark.parametrize(("limit", "calls"), [(("--max-calls", 2), 2), (("--max-cost", "0.0015"), 3)])
def test_a_limit_refuses_the_next_call_and_fails_the_run(run, cloud, limit, calls):
    done = run(*BOTH, *limit, steps=["Q"] * 5, code=1)
    assert (len(cloud.ledger), done.stdout.count("HTTP Error 400")) == (calls, 5 - calls)
    assert limit[0] in done.stderr.splitlines()[-1]


def test_a_name_that_is_used_again_is_another_run_with_its_own_tags(run, cli, log):
    run("--session", "r", "--tag", "v=1", *BOTH, steps=["Old"])
    run("--session", "r", "--tag", "v=2", *BOTH, steps=["New"])
    assert rows(log, "SELECT session_id, value FROM tags WHERE key = 'v'") == [("r", "1"), ("r~2", "2")]
    assert "1 of 1 step from r~2" in run("--play", "r", steps=["New"]).stderr
    run("--play", "r~1", steps=["Old"])


def test_a_run_in_an_excluded_project_does_not_start(cli, cloud, log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("prune", "--project", tmp_path, "--exclude", "--yes")
    done = cli("run", "--", "echo", "started", code=1)
    assert (done.stdout, "the project is excluded" in done.stderr) == ("", True)


def test_base_urls_are_set_only_on_request_and_it_says_where_they_lead(cli, cloud, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://models.test/v1")
    done = cli("run", "--base-urls", "--", "sh", "-c", "echo $OPENAI_BASE_URL")
    assert done.stdout.startswith("http://127.0.0.1:")
    assert "calls to OPENAI_BASE_URL go to https://models.test/v1\n" in done.stderr
