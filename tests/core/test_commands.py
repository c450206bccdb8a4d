import csv
import io
import json
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from eventlog import ConversationMessage, EventLog, SessionDetails, import_transcripts
from eventlog.cli.importing import progress_bar
from tests.support import EXAMPLE, jsonl, message, projected, write


@pytest.fixture
def example(log):
    import_transcripts(log, EXAMPLE)
    return log


def data(done, *keys):
    return [tuple(row[key] for key in keys) for row in json.loads(done.stdout)]


def on_a_terminal(*arguments):
    main, child = pytest.importorskip("pty").openpty()
    command = [sys.executable, "-m", "eventlog", *map(str, arguments)]
    environment = os.environ | {"COLUMNS": "100", "TERM": "xterm"}
    with subprocess.Popen(command, stdout=child, stderr=child, env=environment):
        os.close(child)
        shown = b""
        with os.fdopen(main, "rb", buffering=0) as screen, pytest.raises(OSError, match="Input/output"):
            while chunk := screen.read(4096):
                shown += chunk
    return shown.decode()


def test_import_ends_with_a_summary_and_shows_progress_only_at_a_terminal(cli, tmp_path):
    done = cli("import", EXAMPLE)
    assert (done.stdout, done.stderr) == ("Added 27 events (20 messages) from 3 files.\n", "")
    assert "Importing" in on_a_terminal("import", EXAMPLE, "--db", tmp_path / "other.db")


def test_progress_fits_the_terminal_and_estimates_from_the_pace_so_far(monkeypatch, capfd):
    clock = iter([0, 4, 10])  # The start is slow.
    monkeypatch.setattr("eventlog.cli.importing.time", SimpleNamespace(monotonic=lambda: next(clock)))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    columns = iter([20, 80])
    monkeypatch.setattr(os, "get_terminal_size", lambda _: os.terminal_size((next(columns), 24)))
    with progress_bar("Importing") as show:
        show(10**5, 10**8)
        show(5 * 10**7, 10**8)
    lines = capfd.readouterr().err.split("\r\x1b[K")
    assert lines == ["", "Importing 0.1 of 1…", "Importing 50.0 of 100.0 MB  [##########----------]  0:10 left", ""]


def test_import_names_what_it_cannot_read_and_goes_on(cli, tmp_path):
    done = cli("import", tmp_path / "missing", "-", "--session", "s", stdin=jsonl(message("user", "hi")), code=1)
    assert done.stderr.startswith(f"{tmp_path / 'missing'}: can't be read: ")
    assert done.stderr.count("\n") == 1
    assert data(cli("sessions", "--json"), "session_id") == [("s",)]


def test_append_then_replay_gives_the_messages_back(cli):
    messages = [message("user", "2+2?"), message("assistant", "4")]
    assert cli("append", "s1", stdin=jsonl(*messages)).stdout == "2\n"
    assert cli("append", "s1", "--expected-version", 2, stdin=json.dumps(messages, indent=2)).stdout == "4\n"
    assert "at version 4, not 0" in cli("append", "s1", "--expected-version", 0, stdin=jsonl(*messages), code=1).stderr
    assert json.loads(cli("replay", "s", "--json", "--version", 3).stdout) == [*messages, messages[0]]


@pytest.mark.parametrize(("line", "cause"), [(b"{", "not valid JSON"), (message("user", "x", usgae={}), "'usgae'")])
def test_append_refuses_the_whole_batch_for_one_bad_line(cli, log, line, cause):
    done = cli("append", "s1", stdin=jsonl(message("user", "ok")) + (line if line == b"{" else jsonl(line)), code=1)
    assert ("line 2" in done.stderr, cause in done.stderr, log.position) == (True, True, 0)


def test_replay_puts_each_call_beside_its_result(cli, example):
    shown = cli("replay", "fix").stdout
    assert '-q"}\n  ← FAILED · 1.8 s\n    │ FAILED tests/' in shown
    assert "← UNANSWERED" in cli("replay", "rel").stdout
    assert "← UNANSWERED" in cli("replay", "fix", "--version", 5).stdout


def test_a_session_is_named_by_a_unique_prefix(cli, log):
    for session in ("run", "run-1", "run-2"):
        log.append(session, ConversationMessage.user_text(session))
    assert "run-1, run-2" in cli("replay", "run-", code=1).stderr
    assert "no session begins with %" in cli("replay", "%", code=1).stderr
    assert data(cli("sessions", "--session", "run", "--json"), "title") == [("run",)]


def test_tokens_group_and_filter_in_the_given_zone(cli, example):
    keys = ("day", "model", "output_tokens")
    assert data(cli("tokens", "--by", "day,model", "--json"), *keys) == [
        ("2026-04-02", "claude-haiku-4-5", 103),
        ("2026-04-02", "claude-sonnet-4-5", 536),
        ("2026-04-03", "claude-sonnet-4-5", 108),
    ]
    late = ("--tz", "Pacific/Auckland", "--since", "2026-04-04", "--until", "2026-04-04", "--project", "shop")
    done = cli("tokens", "--by", "day", "--by", "model", *late, "--json")
    assert data(done, *keys) == [("2026-04-04", "claude-sonnet-4-5", 108)]


def test_tools_and_calls(cli, example):
    assert data(cli("tools", "--json"), "name", "calls", "failure_rate", "max_duration_ms")[0] == (
        "Bash",
        4,
        1 / 3,
        6200,
    )
    done = cli("calls", "--tool", "Bash", "--status", "unanswered", "--json")
    assert data(done, "session_id", "output") == [("release", None)]


@pytest.mark.parametrize(
    "arguments", [("tokens", "--by", "moon"), ("tools", "--since", "01/02/26"), ("calls", "--tz", "../x"), ("nope",)]
)
def test_wrong_usage_exits_2(cli, example, arguments):
    assert arguments[-1] in cli(*arguments, code=2).stderr


@pytest.mark.parametrize("command", ["sessions", "tokens", "rebuild", "export"])
def test_a_command_that_only_reads_creates_no_log(cli, db_path, command):
    assert "there is no log" in cli(command, code=1).stderr
    assert not db_path.parent.exists()


def test_the_log_is_found_by_flag_then_variable_then_data_folder(home, tmp_path):
    def append(*flags, **variables):
        command = [sys.executable, "-m", "eventlog", "append", "s", *flags]
        subprocess.run(command, input=jsonl(message("user", "hi")), env=os.environ | variables, check=True)
        return sorted(path.name for folder in (home, tmp_path) for path in folder.rglob("*.db"))

    assert append("--db", tmp_path / "a.db", EVENTLOG_DB=str(tmp_path / "b.db")) == ["a.db"]
    assert append(EVENTLOG_DB=str(tmp_path / "b.db")) == ["a.db", "b.db"]
    assert append() == ["a.db", "b.db", "eventlog.db"]


def test_a_report_mends_an_outdated_projection(cli, example):
    example.db.executescript("UPDATE projections SET version = 0; DELETE FROM responses")
    assert data(cli("tokens", "--json"), "output_tokens") == [(747,)]


def test_text_cannot_act_on_a_terminal_or_a_spreadsheet(cli, log):
    evil = "=1+1\x1b]0;owned\x07\x9b2J\r\u202e[bold]" + "字" * 200
    call = ConversationMessage.assistant_with_tool_use(evil, "c", evil, evil)
    log.append(evil, ConversationMessage.user_text(evil), call, ConversationMessage.tool_result("c", evil, evil))
    reports = [("sessions",), ("calls",), ("tools",), ("sql", "select text from messages")]
    plain = [("replay", "="), ("replay", "=", "--json"), ("export",), ("tokens", "--by", "session")]
    for arguments in [*plain, *reports, ("calls", "--json"), ("calls", "--csv")]:
        assert not set(cli(*arguments).stdout) & set("\x1b\x07\x9b\r\u202e"), arguments
    (row,) = csv.DictReader(io.StringIO(cli("calls", "--csv").stdout))
    assert all(row[key].startswith("'=1+1") for key in ("session_id", "name", "input", "output"))
    assert data(cli("calls", "--json"), "output") == [(evil,)]
    assert "\x1b]" not in on_a_terminal("--db", log.path, "sessions")


def test_sql_takes_named_parameters_as_text(cli, example):
    sql = "select :a as a, count(*) as a, x'00ff' as b from messages, json_each('[1]') where role = :role"
    done = cli("sql", sql, "-p", "a", "'; drop table events", "-p", "role", "user", "--json")
    assert json.loads(done.stdout) == [{"a": "'; drop table events", "a_2": 3, "b": "00ff"}]


@pytest.mark.parametrize(
    "sql",
    [
        "delete from sessions",
        "with x as (select 1) insert into seen_files select 1, 1, 1 from x",
        "attach '{}' as other",
        "vacuum into '{}'",
        "pragma query_only = 0",
        "create temp table t (a)",
        "select 1; delete from sessions",
        "select load_extension('{}')",
    ],
)
def test_sql_can_only_read(cli, example, tmp_path, sql):
    before = projected(example)
    cli("sql", sql.format(tmp_path / "out.db"), code=1)
    assert (projected(example), (tmp_path / "out.db").exists()) == (before, False)


@pytest.mark.posix
def test_ctrl_c_stops_a_query(example):
    # Unbuffered, the first rows show that the query is running; the last never comes.
    sql = "with recursive n(i) as (select 1 union all select i + 1 from n) select zeroblob(9999) from n where i < 3"
    command = [sys.executable, "-u", "-m", "eventlog", "--db", example.path, "sql", "--csv", sql]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[1].strip(), process.returncode) == (b"Aborted!", 1)


def test_a_whole_export_makes_the_same_log(cli, example, tmp_path):
    example.append("odd", ConversationMessage.user_text("a\0\ud83d\x9b\u2028"))
    exported = cli("export", "--format", "jsonl").stdout
    assert exported.count("\n") == example.position
    for _ in range(2):
        cli("import", "-", stdin=exported, db=tmp_path / "copy.db")
    with EventLog(tmp_path / "copy.db") as copy:
        assert (copy.log_id, projected(copy)) == (example.log_id, projected(example))
        assert list(copy.store.read_stored()) == list(example.store.read_stored())
        assert import_transcripts(copy, EXAMPLE).events == 0


def test_an_export_joins_another_log_under_that_logs_id(cli, example, tmp_path):
    lines = cli("export").stdout.encode().splitlines(keepends=True)
    moved = lines[3].replace(b'"fix-rounding"', b'"other"')
    with EventLog(tmp_path / "other.db") as other:
        other.append("own", ConversationMessage.user_text("hi"))
        summary = import_transcripts(other, write(tmp_path / "x.jsonl", b"{\n", moved, *lines))
        assert ([notice.line for notice in summary.notices], summary.failed) == ([1, 2], 1)
        assert other.log_id != example.log_id
        assert other.session("fix-rounding").messages == example.session("fix-rounding").messages


def test_a_mistyped_command_gets_the_nearest_name(cli):
    assert "Did you mean 'sessions'?" in cli("session", code=2).stderr


def test_a_period_that_ends_before_it_begins_is_wrong_usage(example, cli):
    assert "must begin before it ends" in cli("tokens", "--since", "2026-04-03", "--until", "2026-04-02", code=2).stderr
    assert "fix-rounding" in cli("sessions", "--since", "2026-04-02", "--until", "2026-04-02").stdout


def test_a_project_with_no_session_is_pointed_out(example, cli):
    assert "No session is in the project shpo" in cli("tokens", "--project", "shpo").stderr
    assert cli("tokens", "--project", "shop").stderr == ""


def test_a_project_can_be_named_from_the_current_folder(log, cli, tmp_path, monkeypatch):
    log.append("s", SessionDetails(project=str(tmp_path.resolve() / "app")), ConversationMessage.user_text("Hello"))
    monkeypatch.chdir(tmp_path)
    assert data(cli("sessions", "--project", "./app", "--json"), "session_id") == [("s",)]
    assert "Hello" in cli("tail", "--project", "./app", "--no-follow").stdout
