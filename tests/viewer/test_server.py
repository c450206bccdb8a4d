import json
import socket
import subprocess
import sys

import pytest

from eventlog import EventLog
from eventlog.web.app import application
from tests.viewer.support import answer, prompt, serving

PATHS = ("/", "/sessions", "/tools", "/calls", "/session", "/events/1", "/events/1/data", "/parts/chunk", "/nowhere")


def test_the_address_is_on_loopback_with_a_long_token(viewer):
    assert viewer.address.startswith("http://127.0.0.1:")
    assert len(viewer.token) >= 32


@pytest.mark.parametrize("token", ["", "wrong", "é"])
def test_no_route_answers_without_the_token(viewer, db_path, token):
    for route in application(db_path, None).routes:
        response = viewer.get(route.path.format(position=3), id="fix-rounding", token=token)
        assert (response.status, response.getheader("set-cookie")) == (403, None)
        assert "with its token" in response.text


def test_the_token_is_then_kept_in_a_cookie_that_scripts_cannot_read(viewer):
    cookie = viewer.get("/").getheader("set-cookie")
    assert "HttpOnly" in cookie
    pair = cookie.partition(";")[0]
    assert viewer.get("/", token="", headers={"Cookie": pair}).status == 200
    assert viewer.get("/", token="", headers={"Cookie": f"{pair}x"}).status == 403


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9000", 200),
        ("127.0.0.1", 200),
        ("[::1]:9000", 200),
        ("example.invalid", 403),
        ("localhost.example.invalid:9000", 403),
        ("127.0.0.1:9000@example.invalid", 403),
    ],
)
def test_only_loopback_names_are_answered_even_with_the_token(viewer, host, status):
    assert viewer.get("/", headers={"Host": host}).status == status


@pytest.mark.parametrize("path", PATHS)
def test_every_answer_has_the_strict_policy(viewer, path):
    for response in (viewer.get(path, id="fix-rounding"), viewer.get(path, token="")):
        policy = response.getheader("content-security-policy")
        assert policy.startswith("default-src 'none'; ")
        assert "frame-ancestors 'none'" in policy
        assert not any(word in policy for word in ("unsafe", "http", "*"))
        assert (response.getheader("cache-control"), response.getheader("referrer-policy")) == (
            "no-store",
            "no-referrer",
        )


def test_browsing_adds_no_event_and_nothing_can_be_posted(viewer, served_log):
    before = served_log.position
    for path in PATHS[:-1]:
        assert viewer.get(path, id="fix-rounding", q="cart").status < 400
        assert viewer.get(path, method="POST").status == 405
    assert served_log.position == before


@pytest.mark.parametrize(
    ("path", "parameters", "status", "cause"),
    [
        ("/session", {"id": "<nobody>"}, 404, "no session begins with &lt;nobody&gt;"),
        ("/session", {"id": "fix-rounding", "event": "-1"}, 400, "event must be a whole number."),
        ("/events/99999999", {}, 404, "There is no event at position 99999999."),
        ("/events/" + "9" * 30, {}, 400, "position must be a whole number."),
        ("/", {"since": "Tuesday"}, 400, "is not a day or time like 2026-04-02"),
        ("/tools", {"until": "9999-12-31"}, 400, "is not a day or time like 2026-04-02"),
    ],
)
def test_a_wrong_address_gets_one_clear_line(viewer, path, parameters, status, cause):
    response = viewer.get(path, **parameters)
    assert response.status == status
    assert cause in response.text


def test_an_event_is_shown_as_it_is_stored(viewer, served_log):
    served_log.append("stored", prompt("half \ud83d and <b>"))
    response = viewer.get(f"/events/{served_log.position}/data")
    event = json.loads(response.text)
    assert response.getheader("content-type").startswith("text/plain")
    assert (event["session_id"], event["data"]["blocks"][0]["text"]) == ("stored", "half \ud83d and <b>")


def test_search_and_costs_catch_up_as_the_log_grows(viewer, served_log):
    assert "Nothing found" in viewer.get("/sessions", q="quokka").text
    served_log.append("grown", prompt("Hello"), answer("A quokka.", tokens=100_000))
    assert "<mark>quokka</mark>" in viewer.get("/sessions", q="quokka").text
    assert "$0.30" in viewer.get("/session", id="grown").text


def test_a_log_that_cannot_be_written_says_how_far_it_lags(db_path):
    with EventLog(db_path) as log:
        log.append("s1", prompt("Hello"), answer("A quokka."))
    lock = db_path.with_name(f"{db_path.name}-lock")
    lock.unlink()
    lock.mkdir()  # Permissions don't stop root; this stops any writer.
    with serving(db_path) as viewer:
        assert "The search projection lags 2 events behind" in viewer.get("/sessions", q="quokka").text
        assert "A quokka." in viewer.get("/session", id="s1").text


def test_an_empty_log_has_pages_that_say_what_to_do(log):
    with serving(log.path) as viewer:
        assert "eventlog import" in viewer.get("/").text
        assert "eventlog import" in viewer.get("/sessions").text
        assert "No tool calls" in viewer.get("/tools").text


def test_a_missing_log_is_refused_and_not_created(cli, db_path):
    assert "there is no log" in cli("serve", code=1).stderr
    assert not db_path.exists()


def test_a_port_in_use_is_refused(cli, log):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in cli("serve", "--port", taken.getsockname()[1], code=1).stderr


def test_without_the_extra_it_says_how_to_install_it(log):
    code = "import sys; sys.modules['uvicorn'] = None; from eventlog.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "--db", log.path, "serve"], capture_output=True, text=True)
    assert done.returncode == 1
    assert "agent-eventlog[viewer]" in done.stderr


@pytest.mark.parametrize(("path", "parameter"), [("/session", "id"), ("/sessions", "session")])
def test_a_session_is_named_by_a_unique_prefix(viewer, served_log, path, parameter):
    for name in ("one", "two"):
        served_log.append(f"by {parameter} {name}", prompt(f"Prefix {name}."))
    assert "Prefix one." in viewer.get(path, **{parameter: f"by {parameter} o"}).text
    assert viewer.get(path, **{parameter: f"by {parameter}"}).status == 400
    assert viewer.get(path, **{parameter: f"by {parameter} x"}).status == 404
