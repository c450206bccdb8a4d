import json
import socket
from base64 import b64encode, urlsafe_b64encode
from hashlib import shake_128

import pytest

from eventlog import ConversationMessage, ImageBlock, find_secrets, import_transcripts, redact
from tests.audit.support import everything_in
from tests.support import claude_call, claude_prompt, write


def noise(length, seed="x"):
    """Made here, so that this file holds nothing for a scanner to find."""
    return shake_128(seed.encode()).hexdigest(length)[:length]


JWT = ".".join(urlsafe_b64encode(part).decode().rstrip("=") for part in (b'{"alg":"HS256"}', b'{"a":1}', b"s" * 32))
CASES = [
    ("AWS Access Key", "id {} here", "AKIA" + noise(16).upper()),
    ("AWS Access Key", 'aws_secret_access_key = "{}"', noise(40)),
    ("GitHub Token", "first line\n{}", "ghp_" + noise(36)),
    ("GitLab Token", "token={}", "glpat-" + noise(20)),
    ("Anthropic API Key", "export KEY={}", "sk-ant-api03-" + noise(90)),
    ("OpenAI Token", "'{}'", "sk-proj-" + noise(60)),
    ("Stripe Access Key", "{}.", "sk_live_" + noise(99)),
    ("Slack Token", "{}", "xoxb-123-456-" + noise(24)),
    ("JSON Web Token", "Bearer {}", JWT),
    ("Basic Auth Credentials", "postgres://admin:{}@db/app", noise(12)),
    ("NPM tokens", "//registry.example/:_authToken={} # mine", "npm_" + noise(36)),
    ("Secret Keyword", "DB_PASSWORD={} ./run", noise(14)),
    ("Secret Keyword", '{{"password": "{}"}}', noise(14)),
]


@pytest.mark.parametrize(("kind", "setting", "value"), CASES, ids=[kind for kind, *_ in CASES])
def test_a_credential_is_found_whole_with_no_network(log, tmp_path, monkeypatch, kind, setting, value):
    monkeypatch.setattr(socket, "socket", None)
    text = setting.format(value)
    lines = (
        claude_prompt("u1", "hi"),
        claude_call("a1", "t1", arguments={"command": text}),
        claude_prompt("u2", "", x=text),
    )
    import_transcripts(log, write(tmp_path / "s1.jsonl", *lines))
    (found,) = find_secrets(log)
    assert (found.kind, found.value, found.positions) == (kind, value, (4, 5))
    assert value[:7] not in found.masked + repr(found)


def test_a_private_key_is_removed_however_a_tool_showed_it(log):
    body = [b64encode(shake_128(b"%d" % number).digest(48)).decode() for number in range(4)]
    lines = ["-----BEGIN RSA " + "PRIVATE KEY-----", *body, "-----END RSA PRIVATE KEY-----"]
    numbered = "\n".join(f"{number:6}\t{line}" for number, line in enumerate(lines, 1))
    for text in ("\r\n".join(lines), numbered, json.dumps({"pem": "\n".join(lines)})):
        log.append("s1", ConversationMessage.user_text(text))
    found = find_secrets(log)
    assert {(each.kind, each.positions) for each in found} == {("Private Key", (1, 2, 3))}
    redact(log, text=[each.value for each in found])
    assert [line for line in body if line.encode() in everything_in(log)] == []
    assert find_secrets(log) == []


def test_code_placeholders_and_images_are_no_findings(log):
    code = 'password = os.environ["PW1"]\napi_key: ${KEY_1234}\nsecret = "changeme"\nhttps://u:${PASSWORD}@host 8.8.8.8'
    image = ImageBlock("image/png", "A" * 5000 + "/AKIA" + noise(16).upper())
    log.append("s1", ConversationMessage.user_text(code), ConversationMessage("user", [image]))
    assert find_secrets(log) == []
