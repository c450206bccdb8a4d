import csv
import io
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventlog import ConversationMessage, ImageBlock, SessionDetails, ThinkingBlock, ToolResultBlock
from eventlog.model.payloads import Spill
from tests.support import rows

say = ConversationMessage.user_text


def marked(hit):
    return [hit.snippet[start:end] for start, end in hit.matches]


def call(arguments, call_id="t1"):
    return ConversationMessage.assistant_with_tool_use("", call_id, "Bash", arguments)


@pytest.mark.parametrize(
    ("query", "text", "matches"),
    [
        ("rm -rf", "then rm -rf build", ["rm", "-rf"]),
        ("foo.py", "see src/foo.py:12", ["foo.py"]),
        ("C++", "in c++, say", ["c++"]),
        ("don't", "I don’t know", ["don’t"]),
        ('"', 'a 5" nail', ['"']),
        ("'", "it's", ["'"]),
        ('"open', 'an "open quote', ['"open']),
        ("=>", "x => y", ["=>"]),
        ("NOT a OR b", "b or not a", ["b", "or", "not", "a"]),
        ("text:x NEAR(", "text:x near(", ["text:x", "near("]),
        ("*.py", "ls *.py", ["*.py"]),
        ("round*", "Rounding, around", ["Rounding"]),
        ("cart", "cart_total and carts", ["cart"]),
        ('"half up"', "up by half, half\n  up", ["half up"]),
        ("cafe", "un CAFÉ noir", ["CAFÉ"]),
        ("café", "un cafe noir", ["cafe"]),
        ("café noir", "un cafe\u0301 noir", ["cafe\u0301", "noir"]),
        ("strasse 5", "ﬁnd Straße 5", ["Straße", "5"]),
        ("viet", "Tiếng Việt", ["Việt"]),
        ("istanbul", "İSTANBUL", ["İSTANBUL"]),
        ("οδός", "Η ΟΔΟΣ", ["ΟΔΟΣ"]),
        ("привет", "Привет, мир", ["Привет"]),
        ("数据", "请检查数据库连接", ["数据"]),
        ("库", "请检查数据库连接", ["库"]),
        ("sqlite", "用SQLite存储", ["SQLite"]),
        ("用sqlite", "请用SQLite存储", ["用SQLite"]),
        ("エラー", "ビルドでエラーが出た", ["エラー"]),
        ("ビルド", "ﾋﾞﾙﾄﾞに失敗", ["ﾋﾞﾙﾄﾞ"]),
        ("오류", "빌드 오류가 났다", ["오류"]),
        ("ข้อมูล", "ฐานข้อมูลใหม่", ["ข้อมูล"]),
        ("हिन्दी", "यह हिन्दी है", ["हिन्दी"]),
        ("done", "done🤔next", ["done"]),
        ("🎉", "shipped 🎉", ["🎉"]),
        ("after", "before\0after\ud83d", ["after"]),
    ],
)
def test_what_people_type_is_found_and_marked(log, query, text, matches):
    log.append("s", say(text), say("something else"))
    assert [marked(hit) for hit in log.search(query)] == [matches]


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("foo.py", "foo_py foo.pyc, foo py"),
        ("C++", "plain C"),
        ("rm -rf", "rm rf"),
        ("one two", "only one"),
        ('"half up"', "up by half"),
        ("数据", "据数 数，据"),
        ("ガス", "カス"),
        ("", "anything"),
    ],
)
def test_a_near_miss_is_no_hit(log, query, text):
    log.append("s", say(text))
    assert log.search(query) == []


@settings.get_profile("costly")
@given(st.text(max_size=12) | st.text("\"'*-:^()[] aé_数\u0301", max_size=6))
def test_any_text_is_a_valid_query_that_finds_itself(log, text):
    session = f"s{log.position}"
    log.append(session, say(f"before {text} after"))
    assert len(log.search(f"{text} after", session=session)) == 1


def test_every_kind_of_text_is_searched_newest_first(log):
    messages = (
        say("needle"),
        ConversationMessage("assistant", (ThinkingBlock("needle"),)),
        ConversationMessage.assistant_text("needle"),
        call(json.dumps({"command": "needle"})),
        ConversationMessage.tool_result("t1", "", "needle"),
        ConversationMessage("user", say("needle").blocks, injected=True),
    )
    log.append("s", *messages)
    assert [(hit.position, hit.kind, hit.tool) for hit in log.search("needle")] == [
        (6, "system", None),
        (5, "tool_output", "Bash"),
        (4, "tool_input", "Bash"),
        (3, "answer", None),
        (2, "thinking", None),
        (1, "prompt", None),
    ]


def test_json_escapes_do_not_hide_words(log):
    log.append("s", call(json.dumps({"content": 'one\ntwo "é数据" \ud83d'})), call(r"[not json] C:\new\table", "t2"))
    assert [len(log.search(query)) for query in ("two", "ntwo", "数据", r"C:\new\table")] == [1, 0, 1, 1]
    assert log.search("two")[0].snippet.encode()


def test_backslashes_and_quotes_in_json_read_as_they_were_meant(log):
    log.append("s", call(json.dumps({"path": "C:\\new\\", "say": '\\"hi" \\u0041'})))
    assert [hit.snippet for hit in log.search("hi")] == [r"""{"path": "C:\new\", "say": "\"hi" \u0041"}"""]


def test_a_spilled_output_is_found_once_at_its_result(log):
    result = ToolResultBlock("t1", "", "head…", spill="s/out.txt")
    log.append("s", call("{}"), ConversationMessage("tool", (result,)))
    log.append("s", Spill("s/out.txt", "head and tail"), Spill("s/unclaimed.txt", "alone"))
    found = {word: [(hit.position, hit.tool) for hit in log.search(word)] for word in ("head", "tail", "alone")}
    assert found == {"head": [(2, "Bash")], "tail": [(2, "Bash")], "alone": [(4, None)]}


def test_image_data_stays_out_of_the_index(log):
    log.append("s", ConversationMessage("user", (ImageBlock("image/png", "aW1hZ2U"),)))
    log.append("s", ConversationMessage.tool_result("t", "Read", "data:image/png;base64,aW1hZ2U= shown"))
    assert len(log.search("shown")) == 1
    assert rows(log, "SELECT rowid FROM search('aW1hZ2U')") == []


def test_the_snippet_shows_where_the_words_stand_together(log):
    log.append("s", say(f"rm once\n{'é ' * 500}then rm -rf build{' ü' * 500}"))
    (hit,) = log.search("rm -rf")
    assert hit.snippet[0] == hit.snippet[-1] == "…"
    assert "then rm -rf build" in hit.snippet
    assert len(hit.snippet) < 200


def test_redaction_leaves_nothing_in_the_index(log, cli):
    log.append("s", say("the key is Zq7XWvutsr 密码口令"), say("the rest"))
    assert len(log.search("zq7xwvutsr")) == 1
    log.close()
    assert b"zq7xwvutsr" in log.path.read_bytes()  # The index's own spelling.
    cli("redact", "--text-file", "-", "--yes", stdin="Zq7XWvutsr")
    assert [path.name for path in log.path.parent.iterdir() if b"xwvutsr" in path.read_bytes().lower()] == []
    assert json.loads(cli("search", "zq7xwvutsr", "--json").stdout) == []
    assert len(json.loads(cli("search", "the", "--json").stdout)) == 2


def test_the_command_filters_and_limits(log, cli):
    log.append("main", SessionDetails(project="/srv/shop"))
    log.append("sub", SessionDetails(parent_session_id="main"))
    for day, session in ((3, "main"), (1, "sub"), (2, "other")):
        log.append(session, say("du -sh"), occurred_at=datetime(2026, 4, day, tzinfo=UTC))

    def sessions(*options):
        return [hit["session_id"] for hit in json.loads(cli("search", "du", "-sh", "--json", *options).stdout)]

    assert sessions() == ["main", "other", "sub"]
    assert sessions("--session", "ma") == ["main", "sub"]
    assert sessions("--project", "shop") == ["main", "sub"]
    assert sessions("--since", "2026-04-02", "--until", "2026-04-02") == ["other"]
    assert sessions("--kind", "answer") == []
    assert sessions("--limit", "1") == ["main"]
    assert "newest 2;" in cli("search", "du", "--limit", "2").stderr
    assert cli("search", "du", "--limit", "3").stderr == ""


def test_a_hit_cannot_act_on_a_terminal_or_a_spreadsheet(log, cli):
    log.append("s", say("=needle \x1b]0;title\x07"))
    assert cli("search", "needle").stdout.splitlines()[1] == "  =needle \\x1b]0;title\\x07"
    (row,) = csv.DictReader(io.StringIO(cli("search", "needle", "--csv").stdout))
    assert row["snippet"].startswith("'=needle")


def test_finding_nothing_is_a_success_and_asking_for_nothing_is_not(log, cli):
    assert "Nothing matches" in cli("search", "absent\udcff").stderr
    cli("search", " ", code=2)
    assert "Usage:" in cli("search", "-h").stdout


@pytest.mark.parametrize(("typed", "meant"), [("--jsno", "--json"), ("--sesion=s", "--session")])
def test_a_misspelt_option_is_refused_unless_it_follows_two_dashes(log, cli, typed, meant):
    log.append("s", say(f"run {typed}"))
    assert f"Did you mean {meant}?" in cli("search", "run", typed, code=2).stderr
    assert f"run {typed}" in cli("search", "run", "--", typed).stdout


def test_the_options_of_other_programs_are_text(log, cli):
    log.append("s", say("ls -h --force --version"))
    assert "ls -h --force" in cli("search", "ls", "-h", "--force", "--version", "--limit", 10**30).stdout
    assert "--color was searched for as text" in cli("search", "ls", "--color", "never", "--json").stderr
    assert cli("search", "-h").stdout.startswith("Usage:")
