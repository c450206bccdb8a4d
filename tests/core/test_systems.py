"""What must come out the same on Windows. tests/windows/run runs these under Wine."""

import json
import sys

import pytest

from eventlog import ConversationMessage, SessionDetails, backup, redact
from eventlog.model.payloads import Source
from eventlog.store.rows import seal_payload
from eventlog.system import IS_WINDOWS
from tests.keeping.support import SESSION, claude_session, tree
from tests.support import claude_prompt, write

say = ConversationMessage.user_text


@pytest.mark.parametrize("name", ["..\\escaped.jsonl", "C:\\escaped.jsonl", "C:escaped.jsonl", ".. /a.jsonl", "NUL"])
def test_no_stored_name_leads_out_of_the_folder(log, cli, tmp_path, name):
    log.write([seal_payload("s1", Source(name, None, 1), None, "0123456789abcdef0123:1:0:0")])
    done = cli("restore", "--to", tmp_path / "outer" / "inner", code=int(IS_WINDOWS))
    assert list(tree(tmp_path / "outer")) == ([] if IS_WINDOWS else [f"inner/{name}"])
    assert ("Windows does not allow" in done.stderr) == IS_WINDOWS


def test_a_pipe_gets_utf_8_and_arguments_stay_as_they_are(log, cli_process):
    log.append("s1", say("naïve 世界 🙂"))
    assert "naïve 世界 🙂" in cli_process("replay", "s1").stdout
    code = "import sys; print(sys.argv[1:])"
    assert "['*', '~', '%PATH%']" in cli_process("run", "--", sys.executable, "-c", code, "*", "~", "%PATH%").stdout


def test_a_time_before_1970_is_shown_and_found(cli, tmp_path):
    cli("import", write(tmp_path / "s1.jsonl", claude_prompt("u1", "hi", timestamp="1960-06-01T12:00:00Z")))
    assert "1960-06-01" in cli("sessions", "--since", "1950-01-01").stdout


def test_the_agents_folders_are_found_and_restored(cli, home):
    claude_session(home / ".claude" / "projects" / "C--work-shop")
    assert "Found 6 Claude Code files" in cli("import").stderr
    cli("restore", SESSION, "--to", home / "back")
    assert tree(home / "back") == tree(home / ".claude" / "projects")


def test_a_project_is_found_by_its_last_folders(log, cli):
    log.append("s1", SessionDetails(project="C:\\work\\clients\\acme"), say("hi"))
    assert [row["session_id"] for row in json.loads(cli("sessions", "--project", "clients/acme", "--json").stdout)] == [
        "s1"
    ]


@pytest.mark.skipif(not IS_WINDOWS, reason="modes are tested with each file")
def test_nobody_else_is_given_access_to_the_log_or_its_copies(log, cli, tmp_path):
    import win32security as security

    log.append("s1", say("a secret"))
    redact(log, text="secret")
    backup(log, tmp_path / "copy.db")
    cli("export", "--to", tmp_path / "all.jsonl")
    for path in (*log.path.parent.iterdir(), tmp_path / "copy.db", tmp_path / "all.jsonl"):
        found = security.GetFileSecurity(str(path), security.DACL_SECURITY_INFORMATION).GetSecurityDescriptorDacl()
        people = {security.ConvertSidToStringSid(found.GetAce(index)[2]) for index in range(found.GetAceCount())}
        assert len(people - {"S-1-5-18"}) == 1, (path, people)  # The other is the system itself.
