import json
from datetime import UTC, datetime

from eventlog import ConversationMessage, SessionDetails, import_transcripts
from eventlog.export import selection
from eventlog.model.payloads import Repeat
from projections import Filters
from tests.keeping.support import running, wait_until
from tests.support import claude_call, claude_prompt, claude_result, write

say = ConversationMessage.user_text


def events(text):
    return [json.loads(line) for line in text.split("\n")[:-1]]


def test_it_follows_a_session_and_subagents_that_start_later(db_path, log):
    log.append("main", say("before"))
    with running(db_path, "tail", "--json", "--session", "ma") as tail:
        wait_until(tail.out)
        log.append("other", say("not shown"))
        log.append("helper", SessionDetails(parent_session_id="main"), say("from the subagent"))
        log.append("main", say("after"))
        wait_until(lambda: "after" in tail.out())
    shown = [event for event in log.read() if event.session_id != "other"]
    assert events(tail.out()) == [event._asdict() | {"data": json.loads(event.data)} for event in shown]


def test_it_begins_with_the_last_events_or_after_a_position(cli, log):
    log.append("s", *(say(str(number)) for number in range(12)))
    log.append("t", SessionDetails(project="/work/app"), say("t"))

    def positions(*options):
        return [event["position"] for event in events(cli("tail", "--no-follow", "--json", *options).stdout)]

    assert positions() == list(range(5, 15))
    assert positions("-n", 2, "--session", "s") == [11, 12]
    assert positions("-n", 0) == positions("--after", 10**30) == []
    assert positions("-n", 10**30) == list(range(1, 15))
    assert positions("--after", 12) == positions("--project", "app") == [13, 14]
    cli("tail", "-n", 1, "--after", 1, code=2)


def test_readable_lines_say_who_did_what(cli, log, tmp_path):
    lines = [
        claude_prompt("u1", "two\nlines"),
        {"type": "queue-operation", "sessionId": "s1"},
        claude_call("a1", "c1", second=1),
        claude_result("u2", "c1", "no such file", is_error=True, second=2),
    ]
    import_transcripts(log, write(tmp_path / "s1.jsonl", *lines))
    assert cli("tail", "--no-follow", "--tz", "Europe/Paris").stdout.splitlines() == [
        "-         s1              source     s1.jsonl",
        "11:00:00  s1              session    claude-code · /app",
        "11:00:00  s1              user       two lines",
        '11:00:01  s1              assistant  → Bash {"command":"ls"}',
        "11:00:02  s1              tool       ← FAILED no such file",
    ]


def test_a_repeat_says_how_much_it_repeats(cli, log):
    log.append("s", say("a"))
    log.append("s", Repeat(tuple(event.event_id for event in log.read())))
    assert cli("tail", "--no-follow").stdout.endswith("repeat     1 earlier message\n")


def test_sessions_whose_ids_begin_alike_are_told_apart(cli, log):
    for end in "ab":
        log.append(f"nightly-evaluation-{end}-of-the-checkout", say("hi"))
    shown = [line.split()[1] for line in cli("tail", "--no-follow").stdout.splitlines()]
    assert shown == ["nightly-evaluation-a", "nightly-evaluation-b"]


def test_text_cannot_act_on_the_terminal_or_flood_it(cli, log):
    log.append("s\x1b[2J", say("\x1b]0;title\x07\x9b\ud83d " + "x" * 10_000), occurred_at=datetime.now(UTC))
    readable, as_json = cli("tail", "--no-follow").stdout, cli("tail", "--no-follow", "--json").stdout
    assert not {"\x1b", "\x07", "\x9b"} & set(readable + as_json)
    assert readable.endswith("x…\n") and len(readable) < 300


def test_it_never_creates_a_log(cli, db_path):
    assert "there is no log" in cli("tail", code=1).stderr
    assert not db_path.exists()


def test_selection_misses_nothing_between_pages(log, monkeypatch):
    monkeypatch.setattr(selection, "PAGE_POSITIONS_MAX", 3)
    log.append("s", *map(say, "abcdefghij"))
    for backwards, expected in ((False, range(2, 10)), (True, range(9, 1, -1))):
        found = selection.selected(log, Filters("s"), after=1, through=9, backwards=backwards)
        assert [stored.event.position for stored in found] == list(expected)


def test_it_keeps_to_one_agent(cli, log):
    for agent in ("codex", "pi"):
        log.append(agent, SessionDetails(agent=agent), say("Hi"))
    shown = events(cli("tail", "--no-follow", "--json", "--agent", "codex").stdout)
    assert [event["session_id"] for event in shown] == ["codex", "codex"]
