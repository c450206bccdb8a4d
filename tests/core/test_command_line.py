"""What holds for every command: options, pipes, and tables at a terminal."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import click
import pytest
from wcwidth import wcswidth

from eventlog import ConversationMessage, SessionDetails, TextBlock, Title, TokenUsage, import_transcripts
from eventlog.cli import _refuse_repeats, main
from tests.support import EXAMPLE

say = ConversationMessage.user_text
COMMANDS = {name: main.get_command(None, name) for name in main.list_commands(None)}


def answer(tokens):
    return ConversationMessage("assistant", [TextBlock("ok")], TokenUsage(tokens), model="claude-sonnet-4-5")


def at_a_terminal(db_path, columns, *arguments):
    ours, theirs = pytest.importorskip("pty").openpty()
    command = [sys.executable, "-m", "eventlog", "--db", db_path, *arguments]
    environment = os.environ | {"COLUMNS": str(columns)}
    with (
        subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as process,
        os.fdopen(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        shown = b""
        try:
            while chunk := screen.read(65536):
                shown += chunk
        except OSError:  # How Linux says that the other end is closed.
            pass
    assert process.returncode == 0, shown
    return click.unstyle(shown.decode()).splitlines()


@pytest.mark.parametrize(("lines", "is_paged"), [(5, True), (500, False)])
def test_replay_pages_only_what_is_longer_than_the_terminal(log, db_path, tmp_path, monkeypatch, lines, is_paged):
    log.append("s", *(say(f"prompt {number}") for number in range(9)))
    paged = tmp_path / "paged.txt"
    monkeypatch.setenv("PAGER", f"tee {paged}")
    monkeypatch.setenv("LINES", str(lines))
    assert "  prompt 8" in at_a_terminal(db_path, 80, "replay", "s")
    assert paged.exists() == is_paged


def test_no_option_drops_a_repeated_value(cli):
    refused = 0
    for command in COMMANDS.values():
        for option in command.params:
            if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                with pytest.raises(click.UsageError, match="takes one value"):
                    _refuse_repeats(command, [option.opts[0], "1", option.opts[0], "2"])
                _refuse_repeats(command, [option.opts[0], "1", option.opts[0], "1"])
                refused += 1
    assert refused > 100
    assert "--session takes one value" in cli("tokens", "--session", "a", "--session=b", code=2).stderr
    assert "--db" in cli("--db", "other.db", "tokens", code=2).stderr
    assert "--db" in cli("tokens", "--db", "other.db", code=2).stderr


def test_each_help_has_an_example():
    assert [name for name, command in COMMANDS.items() if f"eventlog {name}" not in command.help.split("\b")[-1]] == []


def test_an_exit_code_survives_a_closed_pipe(log, db_path):
    log.append("s", say("Hello"))
    log.db.execute("DELETE FROM session_facts")
    log.db.conn.commit()
    reading, writing = os.pipe()
    os.close(reading)
    for name, code in (("verify", 1), ("export", 0)):
        command = [sys.executable, "-m", "eventlog", "--db", db_path, name]
        assert subprocess.run(command, stdout=writing, stderr=writing).returncode == code
    os.close(writing)


@pytest.mark.parametrize("name", ["sessions", "export"])
@pytest.mark.posix
def test_a_closed_output_gives_no_traceback(log, db_path, name):
    log.append("s", say("Hello"))
    done = subprocess.run(["sh", "-c", f'eventlog --db "$0" {name} >&-', db_path], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(
    "report", ["sessions", "turns", "actions", "tools", "calls", "prices", "tokens --by session,project", "search the"]
)
def test_a_report_fits_the_terminal(log, db_path, report):
    import_transcripts(log, EXAMPLE)
    for name in ("billing", "search"):
        project = SessionDetails(project=f"/Users/someone/a/very/long/way/down/{name}/app")
        log.append(name, project, say("長い" * 90 + " the end"), answer(123_456_789))
    lines = at_a_terminal(db_path, 80, *report.split())
    assert len(lines) > 1
    assert max(map(wcswidth, lines)) <= 80
    if "project" in report:
        assert all(any(name in line for line in lines) for name in ("billing/app", "search/app"))


def test_idle_sessions_are_left_out_only_at_a_terminal(log, db_path, cli):
    log.append("real", say("Hello"))
    log.append("warm", say("Warmup"), answer(1))
    log.append("bare", Title("Nothing"))
    lines = at_a_terminal(db_path, 120, "sessions")
    assert len(lines) == 3
    assert "2 empty or warm-up sessions" in lines[-1]
    assert len(at_a_terminal(db_path, 120, "sessions", "--all")) == len(cli("sessions").stdout.splitlines()) == 4


def test_a_period_lists_the_sessions_that_did_something_in_it(log, cli):
    start = datetime(2026, 4, 1, 9, tzinfo=UTC)
    for session_id, hours, tokens in (("long", 0, 9000), ("long", 0.9, 1), ("long", 48, 1000), ("short", 24, 2000)):
        log.append(session_id, answer(tokens), occurred_at=start + timedelta(hours=hours))

    def costs(*options):
        return [(row["session_id"], row["cost_microdollars"]) for row in json.loads(cli("sessions", *options).stdout)]

    assert costs("--json", "--since", "2026-04-02", "--until", "2026-04-02") == [("short", 6000)]
    assert costs("--json", "--since", "2026-04-01T09:10", "--until", "2026-04-01T09:20") == []
    assert costs("--json", "--since", "2026-04-02", "--sort", "cost") == [("short", 6000), ("long", 3000)]
    assert costs("--json", "--limit", 1) == [("short", 6000)]


def test_times_can_be_counted_from_now(log, cli):
    for days in (0, 1, 8):
        log.append(f"{days} ago", say("Hello"), occurred_at=datetime.now(UTC) - timedelta(days))

    def listed(*options):
        return [row["session_id"] for row in json.loads(cli("sessions", "--json", *options).stdout)]

    assert listed("--since", "7d") == listed("--since", "Yesterday") == ["1 ago", "0 ago"]
    assert listed("--until", "yesterday") == ["8 ago", "1 ago"]
    assert "like 2026-04-02" in cli("sessions", "--since", "soon", code=2).stderr


def test_a_mistyped_name_suggests_the_nearest(log, cli):
    log.append("s", SessionDetails(project="/srv/git-sync"), ConversationMessage.tool_result("c", "Bash", ""))
    assert "Did you mean git-sync?" in cli("tokens", "--project", "git-snyc").stderr
    assert "Did you mean Bash?" in cli("calls", "--tool", "bash").stderr


def test_search_finds_hashes_patterns_and_titles(log, cli):
    log.append("s", say("Revert 6706f449 and 6706f45, not v2.13"), Title("Café rounding"))

    def found(*arguments):
        hits = json.loads(cli("search", "--json", *arguments).stdout)
        return [(hit["kind"], *(hit["snippet"][start:end] for start, end in hit["matches"])) for hit in hits]

    assert found("6706f44") == found("6706f449abcdef") == [("prompt", "6706f449")]
    assert found("6706f448") == []
    assert found("--regex", r"v\d\.\d+") == [("prompt", "v2.13")]
    assert found("ROUND*", "cafe") == [("title", "Café", "rounding")]
    assert "not a regular expression" in cli("search", "--regex", "(", code=2).stderr


def test_sql_reads_standard_input_and_has_median_and_regexp(log, cli):
    log.append("s", answer(1), answer(2), answer(4), answer(100))
    sql = "\ufeffSELECT median(input_tokens) AS middle\r\nFROM responses WHERE model REGEXP 'sonnet-\\d';\r\n"
    assert json.loads(cli("sql", "--json", stdin=sql).stdout) == [{"middle": 3}]
