"""The fuzzer's checks of the proxy and of the other readers, on inputs that need no fuzzer, and what it has found."""

import gzip
import sqlite3
import subprocess
from contextlib import closing

import pytest

from eventlog import ConversationMessage, import_transcripts, redact
from eventlog.adapters.run_files import loaded
from eventlog.apis.credentials import Credentials
from eventlog.changes.bash import PIPES_MAX
from eventlog.errors import BadInput, StorageError
from eventlog.recording import recording
from eventlog.recording.fetching import played_fetch
from eventlog.replay.fetches import FetchResponse
from eventlog.replay.runs import Hosts
from eventlog.reports.code.checkout import commits_of
from eventlog.reports.risks.rules import Risks
from eventlog.reports.staleness import ImportNote
from tests.fuzz.files import CURSOR_ROWS, OPENCODE_ROWS, write_database
from tests.fuzz.targets import READERS, target_named
from tests.fuzz.wire import ASK, CHAT, proxy_with_mock, request, status_for
from tests.support import live_texts, write


@pytest.mark.parametrize("name", ["proxy", *READERS])
def test_each_seed_passes_its_check(name):
    with target_named(name) as target:
        for raw in target.seeds:
            target.check(raw)


def test_a_bad_request_gets_an_error_and_the_next_is_served(log):
    bad = [
        b"nonsense\r\n\r\n",
        request(CHAT, b"Content-Length: 7"),
        request(CHAT, b"Content-Encoding: gzip", body=ASK),
        *(request(b"GET " + url) for url in (b"http:/a", b"http://a..test/", b"http://a.test:65536/")),
        *(request(b"CONNECT " + target) for target in (b":443", b"a..test:443", b"a.test:-1", b"a.test:0")),
    ]
    with proxy_with_mock(log) as proxy:
        assert [status_for(proxy, raw) for raw in bad] == [400] * len(bad)
        assert status_for(proxy, request(CHAT, body=ASK)) == 200
    assert live_texts(log, "s1") == ["go", "Done"]


def test_a_body_is_decompressed_only_to_the_limit_and_only_a_conversation_must_be(log, monkeypatch):
    monkeypatch.setattr(recording, "RECORD_BYTES_MAX", len(ASK))
    sent = [(CHAT, ASK), (CHAT, ASK + b" "), (b"POST http://tools.test/upload", ASK + b" ")]
    requests = [request(line, b"Content-Encoding: gzip", body=gzip.compress(body)) for line, body in sent]
    with proxy_with_mock(log) as proxy:
        assert [status_for(proxy, raw) for raw in requests] == [200, 400, 200]


def test_a_header_that_is_not_ascii_plays_back():
    response = played_fetch(FetchResponse(200, [["content-disposition", "filename=é.txt"]]))
    assert response.headers["content-disposition"] == "filename=é.txt"


@pytest.mark.parametrize(
    ("calls", "cause"),
    [
        ("[&a {fetch: 'GET http://a/'}, *a]", "line 2 has an alias"),
        ("[" * 600, "recursion"),
        ("[{fetch: GET}]", "a method and an address"),
        ("[{fetch: 'GET http://a:b/'}]", "Port"),
        ("[{fetch: 'GET http://a/', body: {a: 1}}]", "body must be str, not dict"),
        ("[{fetch: 'GET http://a/', response: {status: 20}}]", "20 is not an HTTP status"),
        ("[{fetch: 'GET http://a/', response: {status: 200, headers: ['a b']}}]", "is not an HTTP header"),
        ("[{fetch: 'GET http://a/', response: {status: 200, ending: cut}}]", "open or broken, not 'cut'"),
        ("[{api: openai, settings: {}, response: {status: 200, type: a, headers: {b: 1}}}]", "not an HTTP header"),
        ("[{api: openai, settings: {}}]", "must have a response, an answer or an error"),
        ("[{api: OpenAI, settings: {}}]", "api must be one of anthropic"),
    ],
    ids=lambda text: text[:20],
)
def test_a_run_file_that_could_not_be_played_is_refused_with_the_cause(tmp_path, calls, cause):
    path = write(tmp_path / "run.yaml", f"eventlog_run: 1\ncalls: {calls}".encode())
    with pytest.raises(BadInput, match=cause), loaded(path):
        pass


@pytest.mark.parametrize("name", ["tools.test:0", "tools\u00a0test", "tools\x0btest", "[::1]@]:1"])
def test_a_host_that_a_run_would_store_as_another_is_refused(name):
    with pytest.raises(BadInput, match="is not a host"):
        Hosts.of(name)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("sort|" * PIPES_MAX + "wc", None),
        ("sort|" * (PIPES_MAX + 1), "is too complex to check"),
        ("a" + ")" * 40_000, "is too complex to check"),
        (f"A='{'a ' * 2000}'; rm" + " $A" * 11, "is too complex to check"),
        (f"A={'a' * 4000}; echo " + "$A" * 501, "is too complex to check"),
        ("cat > a.md <<'E'\n" + "| a | b |\n" * PIPES_MAX + "E\nrm -r b", "deletes recursively"),
    ],
    ids=["long pipeline", "longer pipeline", "brackets", "many words", "one long word", "table"],
)
def test_a_line_that_would_swamp_the_parser_is_too_complex(db_path, line, reason):
    assert Risks(db_path).reason("command", line) == reason


def test_a_key_that_begins_with_a_sign_is_masked_with_its_escapes():
    credentials = Credentials()
    credentials.note_headers([("x-api-key", "/made-up-0123")])
    assert credentials.masked_bytes(rb"a \\\/made-up-0123 \\") == rb"a [REDACTED] \\"


@pytest.mark.parametrize("note", [{"reached": {}}, {"reached": 1e308}, {"folders": []}, {"folders": {"a": [1]}}])
def test_a_damaged_note_counts_as_none(log, note):
    write(log.path.with_name(f"{log.path.name}-imported"), note)
    assert ImportNote.of(log.store) == ImportNote()


def test_blame_takes_any_time_and_any_name_from_git(tmp_path):
    def git(*arguments, **options):
        return subprocess.run(["git", "-C", tmp_path, *arguments], check=True, capture_output=True, **options)

    git("init", "-b", "trunk")
    commit = 'commit refs/heads/trunk\ncommitter a <a> 999999999999999 +0000\ndata 0\nM 644 inline é"a\ndata 2\nx\n'
    git("fast-import", input=commit.encode())
    [found] = commits_of(tmp_path, 'é"a', "trunk").values()
    assert (found.name, found.committed_at.year) == ('é"a', 2514)


@pytest.mark.parametrize(
    ("name", "rows", "session_id", "last"),
    [
        ("state.vscdb", CURSOR_ROWS.replace(b'{"bubbleId": "b2"}', rb'{"bubbleId": "\ud83d"}'), "s1", "three"),
        ("opencode.db", OPENCODE_ROWS.replace(b'"seq": 1', b'"seq": []'), "ses_1", "so far"),
    ],
    ids=["cursor", "opencode"],
)
def test_one_odd_cell_costs_no_other_message(log, tmp_path, name, rows, session_id, last):
    write_database(tmp_path / name, rows)
    import_transcripts(log, tmp_path / name)
    assert live_texts(log, session_id)[-1] == last


def test_a_column_that_a_database_lacks_is_reported(log, tmp_path):
    write_database(tmp_path / "opencode.db", OPENCODE_ROWS.replace(b'"message_id"', b'"renamed"'))
    [notice] = import_transcripts(log, tmp_path / "opencode.db").notices
    assert "can't be read as OpenCode's database" in str(notice)


@pytest.mark.parametrize("damage", ["DELETE FROM key", "UPDATE key SET value = 'x'", "UPDATE texts SET anchor = x'ff'"])
def test_a_damaged_value_in_the_private_file_stops_a_write_with_the_remedy(log, damage):
    log.append("s1", ConversationMessage.user_text("say made-up-1"))
    redact(log, text="made-up-1")
    with closing(sqlite3.connect(f"{log.path}-private")) as db, db:
        db.execute(damage)
    with pytest.raises(StorageError, match="if it is damaged, delete it"):
        log.append("s1", ConversationMessage.user_text("again made-up-1"))
