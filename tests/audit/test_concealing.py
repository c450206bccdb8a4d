"""What leaves the log holds no credential by accident."""

import json
import re

import pytest

from eventlog import ConversationMessage, SessionDetails, find_secrets
from eventlog.audit.concealing import Concealer
from eventlog.audit.credentials import credentials_in
from eventlog.export.markdown import markdown
from eventlog.web.export import session_html
from tests.audit.test_secrets import noise

say = ConversationMessage.user_text
TOKEN = "ghp_" + noise(36)
PASSWORD = "Wq7_" + noise(8) + "<&é"


@pytest.mark.parametrize(
    "setting",
    [
        "curl -s -u admin:{} https://api.test",
        "curl https://api.test \\\n  --user 'admin:{}'",
        'curl -su "admin:{}" https://api.test',
        "mysql -u root -p{} shop",
        "mysqldump -p'{}' shop",
        "sshpass -p {} ssh build",
        "redis-cli -h cache -a {}",
        "deploy --password {} --yes",
        'deploy --db-password="{}"',
        "deploy --token {}",
        "curl -H 'X-Api-Key: {}' https://api.test",
        'curl -H "x-api-key:{}"',
        "NPM_TOKEN={} npm publish",
        'export CI_JOB_TOKEN="{}"',
    ],
)
@pytest.mark.parametrize("value", [noise(20), "Hunt3r!2go", "correct-horse-battery"])
def test_a_credential_on_a_command_line_is_found_whole(setting, value):
    assert {found for _, found in credentials_in(json.dumps({"command": setting.format(value)}))} == {value}


def test_a_short_or_plain_password_counts_where_nothing_else_can_stand():
    found = credentials_in("mysql -phunter2; curl -u admin:swordfish https://api.test")
    assert {value for _, value in found} == {"hunter2", "swordfish"}


def test_a_credential_is_found_in_a_list_of_words_and_under_a_key():
    values = [noise(12, seed) for seed in "abc"]
    call = {"argv": ["deploy", "--password", values[0]], "X-Api-Key": values[1], "env": {"NPM_TOKEN": values[2]}}
    assert {found for _, found in credentials_in(call)} == set(values)


@pytest.mark.parametrize(
    "text",
    [
        "mysql -u root -p database1",
        "mysql -P33060000 --protocol=tcp; mkdir -pv build2026",
        'curl -u "$USER:$PASSWORD" https://api.test',
        "curl -u username:password https://api.test",
        "docker run -u 1000:10000000 image",
        "the --password argument, or --password-stdin",
        "--password PASSWORD  --token <your-token> --secret id=npmrc,src=.npmrc",
        "X-Api-Key: YOUR_API_KEY_1",
        "NPM_TOKEN=${{ secrets.NPM_TOKEN }} GH_TOKEN=$(gh auth token) MAX_TOKEN=20000000",
        'EOS_TOKEN = "<|endoftext|>"; API_TOKEN=process.env.API_TOKEN; NPM_TOKEN=npm_xxxxxxxxxxxx',
    ],
)
def test_a_stand_in_is_no_credential(text):
    assert list(credentials_in(text)) == []


def test_a_long_line_is_searched_from_end_to_end(log):
    tokens = ["ghp_" + noise(36, str(number)) for number in range(60)]
    log.append("s1", say("".join(f"{'// x ' * 190}{token} " for token in tokens)))
    assert [found.value for found in find_secrets(log)] == tokens


@pytest.fixture
def history(log):
    def call(session_id, tool, **arguments):
        log.append(session_id, ConversationMessage.assistant_with_tool_use("", tool, tool, json.dumps(arguments)))

    log.append("s1", say(f"{'Publish it. ' * 6}Use {TOKEN} for that."), say(f"I use {PASSWORD} everywhere"))
    call("s1", "Edit", file_path="a.py", old_string=f"{TOKEN} one", new_string=f"{PASSWORD} two")
    log.append("s1", ConversationMessage.tool_result("Edit", "Edit", f"{TOKEN[:9]}\x1b[31m{TOKEN[9:]}"))
    log.append("helper", SessionDetails(parent_session_id="s1"), say("Log in"))
    call("helper", "Bash", command=f"login --password '{PASSWORD}'")


def leaks(text):
    return [part for part in (TOKEN[4:12], TOKEN[-8:], PASSWORD[4:12]) if part in re.sub("<[^<>]*>", "", text) + text]


def test_pages_and_markdown_mask_a_credential_wherever_it_stands(log, history):
    page = session_html(log, "s1", None)
    assert leaks(page) == []
    assert "Masked 2 likely credentials" in page
    concealer = Concealer(log)
    concealer.learn_sessions([log.fork("s1", into="fork")])
    document = "".join(markdown(log, log.session("fork"), None, concealer.conceal))
    assert leaks(document) == []
    assert "I use [REDACTED] everywhere" in document


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_an_export_says_how_many_it_masked_unless_told_to_keep_them(cli, history, form):
    masked = cli("export", "--format", form, "--session", "s1")
    assert leaks(masked.stdout) == []
    assert "Masked 2 likely credentials" in masked.stderr
    kept = cli("export", "--format", form, "--session", "s1", "--keep-secrets")
    assert TOKEN in kept.stdout
    assert kept.stderr == ""


@pytest.mark.parametrize(
    ("arguments", "count"),
    [
        (["export"], "2 likely credentials"),
        (["export", "--format", "claw", "--session", "s1"], "1 likely credential,"),
        (["prove", "s1", "--subagents"], "2 likely credentials"),
    ],
)
def test_an_exact_copy_warns(cli, history, arguments, count):
    done = cli(*arguments)
    assert TOKEN in done.stdout
    assert count in done.stderr


def test_there_is_no_warning_about_what_a_copy_leaves_out(log, cli, history):
    log.append("clean", say("Hello"))
    assert cli("export", "--session", "clean").stderr == ""
