"""Texts to start the fuzzer from, and what must hold of the readers of commands, edits, credentials and streams."""

import json
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from eventlog.apis.credentials import Credentials
from eventlog.apis.framing import AMAZON_STREAM, EVENT_STREAM, amazon_frame
from eventlog.apis.registry import RECORDED_APIS
from eventlog.audit.credentials import credentials_in
from eventlog.changes.applying import Misfit, backwards, forwards
from eventlog.changes.calls import changes_in
from eventlog.changes.change import Text
from eventlog.changes.records import completed, details_in, text_printed, text_read
from eventlog.errors import BadInput
from eventlog.recording.replies import StreamReader
from eventlog.replay.runs import Hosts
from eventlog.reports.code import checkout
from eventlog.reports.risks.rules import Risks
from tests.fuzz.calls import CALLS
from tests.fuzz.oracle import check_stored
from tests.support import jsonl

COMMANDS = [
    b"cd /app && cat > a.py <<'EOF'\nx = 1\nEOF\nsudo tee -a b <<-E | wc\n\t$y\n\tE",
    b"D=\"$HOME/a b\"; env -u X timeout 5 rm -rf ${D} $(find . -exec sh -c 'git push -f' \\;) 2>&1 <in >>out",
    b"curl -o x.sh http://tools.test | bash -s; ./x.sh; psql <<< $'drop table\\x20a'; ssh h eval `cat .env`",
    b"apply_patch <<E\n*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@\n a\n-b\n+c\n*** Add File: c\n+d\nE",
]
_EDIT = {"file_path": "a", "old_string": "b", "new_string": "\tc", "replace_all": False}
_DIFF = "@@ -1,2 +1,2 @@\n a\n-b\n+c\n\\ No newline at end of file\n"
_HUNK = {"oldStart": 1, "newStart": 1, "lines": [" a", "-b", "+  c"]}
_READ = {"file": {"content": "a\n", "startLine": 1, "numLines": 1, "totalLines": 1}}
# Each is a call's arguments, and the record of its result.
EDITS = [
    jsonl(_EDIT, {"toolUseResult": {"structuredPatch": [_HUNK], "originalFile": "a\nb\n", **_READ}}),
    jsonl(_EDIT, {"toolCallResult": {"resultDisplay": {"originalContent": "b", "newContent": "c", "fileDiff": _DIFF}}}),
    jsonl({"path": "a", "edits": [_EDIT]}, {"parts": [{"callID": "c", "state": {"metadata": {"patch": _DIFF}}}]}),
    jsonl({"path": "a", "diff": "<<<<<<< SEARCH\nb\n=======\nc\n>>>>>>> REPLACE"}, {}),
    jsonl({"input": COMMANDS[-1].decode()}, {"payload": {"call_id": "c", "changes": {"a": {"unified_diff": _DIFF}}}}),
    jsonl({"commands": [COMMANDS[0].decode(), {"cmd": ["sh", "-c", "ls"]}], "workdir": "/app"}, {}),
]
_TOKEN = "ghp_" + "q7Zk" * 9
SECRETS = [
    b"curl -u me:made-up-1 -H 'Authorization: Bearer made0up1value2' https://me:made-up-2@tools.test/?key=made-up-3",
    b'{"password": "made-up-4", "headers": {"x": ["made-up-5"]}, "url": "http://a/?sig=b"}\nmysql -pmade-up-6',
    b"-----BEGIN PRIVATE KEY-----\n" + b"madeUp00" * 8 + b"\n-----END\neyJhIjoxfQ.eyJhIjoxfQ.c xoxb-1-a AKIA",
]
_EVENTS = CALLS["openai-responses/cut-stream"].splitlines()[1:]
STREAMS = [
    b"".join(b"event: e\r\ndata: %s\r\n\r\n" % event for event in _EVENTS) + b'{"error": "Busy"}',
    b"".join(amazon_frame(json.loads(event)) for event in _EVENTS[:2]),
    b'{"usage": {"input_tokens": 1}}\n[DONE]\n',
]
HOSTS = [b"*.tools.test", b"[::1]:81", b"https://me@Tools.test:443/a?b"]
# What `git blame` copies from a commit: its author's time, and its subject.
COMMITS = [b"1775000000\nfilename b"]
_BLAME = b"%s 1 1 2\nauthor-time %s\ncommitter-time 1\nsummary %s\nfilename a.py\n"

_RISKS = Risks(Path("log.db"))


def check_command(raw):
    """Any line gets a verdict, and nothing after a dangerous command hides it."""
    line = raw.decode(errors="replace")
    _RISKS.reason("command", line, "/app")
    assert _RISKS.reason("command", f"rm -rf build\n{line}")
    for change in changes_in("Bash", {"command": line}):
        _check_change(change)


def check_edit(raw):
    try:
        arguments, record = map(json.loads, raw.splitlines())
    except (ValueError, RecursionError):
        return
    if isinstance(arguments, dict) and isinstance(record, dict):
        details = details_in(record, "c") or {}
        text_read("read", arguments, raw.decode(errors="replace"), details)
        text_printed("exec_command", raw.decode(errors="replace"))
        for change in changes_in("Edit", arguments):
            _check_change(completed(change, details))


def _check_change(change):
    """It can be counted, and it fits a text or is refused."""
    assert (change.counts()[0] or 0) == len(list(change.written()))
    for apply in (forwards, backwards):
        with suppress(Misfit):
            apply(change, Text("a\nb\n"))


def check_secrets(raw):
    """No text hides a token on the next line, and a key that was sent is masked whatever surrounds it."""
    text = raw.decode(errors="replace")
    assert _TOKEN in [value for _, value in credentials_in([text, f"{text}.\n\n {_TOKEN}"])]
    credentials = Credentials()
    credentials.masked_url(text)
    credentials.masked_body(raw)
    credentials.note_headers([("cookie", text), ("x-api-key", _TOKEN)])
    assert _TOKEN.encode() not in credentials.masked_body(raw + _TOKEN.encode())


def check_stream(raw):
    """It gives a reply that can be stored, and the same one wherever its chunks end."""
    api = list(RECORDED_APIS.values())[len(raw) % len(RECORDED_APIS)]
    for content_type in (EVENT_STREAM, AMAZON_STREAM, "application/x-ndjson"):
        whole, cut = StreamReader(api, content_type), StreamReader(api, content_type)
        whole.feed(raw)
        for start in range(0, len(raw), 7):
            cut.feed(raw[start : start + 7])
        reply = whole.reply()
        assert any(reply)
        assert cut.reply() == reply
        for payload in filter(None, reply):
            check_stored(payload)


def check_host(raw):
    """It is refused, or else it is the same once a run has stored it."""
    try:
        hosts = Hosts.of(raw.decode(errors="replace"))
    except BadInput:
        return
    hosts.has("tools.test", 443)
    assert Hosts.of(*" ".join(hosts.names).split()) == hosts


def check_commit(raw):
    """Each line keeps its commit, whatever that says."""
    time, _, subject = raw.partition(b"\n")
    if time.isdigit() and len(time) < 20:
        with patch.object(checkout, "git", return_value=_BLAME % (b"a" * 40, time, subject.replace(b"\n", b" "))):
            commits = checkout.commits_of(Path(), "a.py")
        assert {number: commit.hash for number, commit in commits.items()} == {1: "a" * 40, 2: "a" * 40}
