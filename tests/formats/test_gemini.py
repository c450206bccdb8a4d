import hashlib
import json

import pytest

from eventlog import ImageBlock, TextBlock, ThinkingBlock, import_transcripts, reparse
from eventlog.export.claw import claw_document
from tests.formats.builders import (
    at,
    chat_answer,
    chat_call,
    chat_header,
    chat_prompt,
    figures,
    spoken,
    statuses,
    totals,
)
from tests.support import rows, write

ROUNDS = [chat_prompt(1, "one"), chat_answer(2, "two", chat_call("c")), chat_prompt(3, "three"), chat_answer(4, "four")]


@pytest.fixture
def load(log, tmp_path):
    return lambda *records: import_transcripts(log, write(tmp_path / "session.jsonl", chat_header(), *records))


def document(path, *messages, indent=2, **fields):
    return write(path, json.dumps(chat_header(messages=messages, **fields), indent=indent).encode())


def test_counters_are_made_disjoint(log, load):
    load(chat_answer(1, "hi", tokens={"input": 900, "cached": 600, "output": 30, "thoughts": 20, "tool": 7}))
    assert figures(log) == (1, 307, 50, 0, 600)


@pytest.mark.parametrize("text", ["", "looking"])
def test_a_message_written_again_counts_and_reads_once(log, load, text):
    first, second = chat_call("a", timestamp=at(3.5)), chat_call("b", "error", timestamp=at(4))
    load(chat_prompt(1, "go"), *(chat_answer(2, text, *calls) for calls in ([], [first], [first, second])))
    assert (totals(log), spoken(log, "g1")) == ({"g1": 950}, ["go", text] if text else ["go"])
    assert [(each.status, each.duration_ms) for each in log.tool_calls()] == [("ok", 1500), ("error", 2000)]


@pytest.mark.parametrize("order", [1, -1])
def test_tokens_count_from_whichever_line_has_them(log, load, order):
    load(*[chat_answer(1, "hi", tokens=None), chat_answer(1, "hi")][::order])
    assert (figures(log), len(log.session("g1").messages)) == ((1, 300, 50, 0, 600), 1)


@pytest.mark.parametrize("text", ["hi", "edited", ""])
@pytest.mark.parametrize("outputs", [(30, 5), (5, 30), (30, 5, 30), (5, 30, 5), (30, 5, None)])
def test_the_latest_tokens_count_even_if_they_are_fewer(log, load, text, outputs):
    first, *later = (size and {"input": 100, "output": size} for size in outputs)
    load(chat_answer(1, "hi", tokens=first), *(chat_answer(1, text, tokens=tokens) for tokens in later))
    latest = [size for size in outputs if size][-1]
    assert figures(log) == (1, 100, latest, 0, 0)
    assert claw_document(log, log.session("g1"))["messages"][0]["usage"]["output_tokens"] == latest


def test_null_tokens_are_unknown(log, load):
    load(chat_answer(1, "hi", chat_call("c"), tokens=None))
    assert rows(log, "SELECT total_tokens, unknown_responses FROM token_totals") == [(None, 1)]


def test_a_replaced_message_keeps_its_place(log, load):
    load(*ROUNDS, chat_answer(2, "TWO", chat_call("c")))
    assert spoken(log, "g1") == ["one", "TWO", "three", "four"]
    assert [each.message.role for each in log.session("g1").live][:5] == ["user", *["assistant"] * 2, "tool", "user"]
    assert (totals(log), statuses(log)) == ({"g1": 1900}, [("c", "ok")])


@pytest.mark.parametrize(
    ("versions", "status"),
    [
        ([chat_call("c", "executing", None)], "unanswered"),
        ([chat_call("c", "executing", None), chat_call("c")], "ok"),
        ([chat_call("c", "executing"), chat_call("c", "error")], "error"),
        ([chat_call("c"), chat_call("c", text="masked")], "ok"),
        ([chat_call("c", "cancelled", None)], "error"),
    ],
)
def test_a_call_counts_once_with_its_latest_status(log, load, versions, status):
    load(*(chat_answer(1, "", version) for version in versions))
    assert statuses(log) == [("c", status)]


def test_a_reused_call_id_is_another_call(log, load):
    load(chat_answer(1, "", chat_call("c", text="x"), chat_call("c", text="y")), chat_answer(2, "", chat_call("c")))
    assert [each.output for each in log.tool_calls()] == ["x", "y", "a.py"]


@pytest.mark.parametrize("beside_its_call", ["a.py", None])
def test_a_result_sent_back_as_the_user_appears_once(log, load, beside_its_call):
    status = "success" if beside_its_call else "executing"
    sent_back = chat_prompt(2, "") | {"content": chat_call("c")["result"]}
    load(chat_answer(1, "", chat_call("c", status, beside_its_call)), sent_back, sent_back)
    assert [each.output for each in log.tool_calls()] == ["a.py"]
    assert [each.message.role for each in log.session("g1").live] == ["assistant", "tool"]


@pytest.mark.parametrize(("target", "left"), [("m3", ["one", "two"]), ("m2", ["one"]), ("unknown", [])])
def test_a_rewind_retracts_and_keeps_the_tokens(log, load, target, left):
    load(*ROUNDS, {"$rewindTo": target}, chat_prompt(5, "five"))
    assert (spoken(log, "g1"), totals(log)) == ([*left, "five"], {"g1": 1900})


@pytest.mark.parametrize("places", [(), (0, 1), (2, 3), (3, 0, 1), (0, 1, 2, 3)])
def test_a_new_list_replaces_the_history(log, load, places):
    load(*ROUNDS, {"$set": {"messages": [chat_prompt(9, "summary"), *(ROUNDS[place] for place in places)]}})
    assert spoken(log, "g1") == ["summary", *(("one", "two", "three", "four")[place] for place in places)]
    assert (totals(log), statuses(log), len(log.session("g1").messages)) == ({"g1": 1900}, [("c", "ok")], 7)


def test_the_summary_is_the_title(log, load):
    load(*ROUNDS, {"$set": {"lastUpdated": at(9)}}, {"$set": {"summary": "Counting"}})
    assert rows(log, "SELECT agent, title, status FROM sessions") == [("gemini-cli", "Counting", "completed")]


def test_content_is_a_string_a_part_or_a_list(log, load):
    image = {"inlineData": {"mimeType": "image/png", "data": "AA=="}}
    contents = ["a", {"text": "a"}, ["a", image]]
    notice = {"id": "n", "type": "info", "content": "Request cancelled."}
    answer = chat_answer(5, "b", thoughts=[{"subject": "Plan", "description": "Count."}])
    load(*(chat_prompt(number, "") | {"content": each} for number, each in enumerate(contents)), answer, notice)
    assert [each.blocks for each in log.session("g1").messages[:4]] == [
        *[(TextBlock("a"),)] * 2,
        (TextBlock("a"), ImageBlock("image/png", "AA==")),
        (ThinkingBlock("Plan\nCount."), TextBlock("b")),
    ]
    assert (log.session("g1").messages[-1].role, log.session("g1").status) == ("system", "completed")


@pytest.mark.parametrize("indent", [2, None])
def test_a_document_that_grows_adds_only_what_is_new(log, tmp_path, indent):
    for messages in (ROUNDS[:1], [ROUNDS[0], chat_answer(2, "two")], ROUNDS):
        import_transcripts(log, document(tmp_path / "session.json", *messages, indent=indent))
    assert (spoken(log, "g1"), len(log.session("g1").messages)) == (["one", "two", "three", "four"], 6)
    assert (totals(log), statuses(log)) == ({"g1": 1900}, [("c", "ok")])


def test_a_document_whose_output_was_shortened_still_has_one_call(log, tmp_path):
    for text in ("a long output", "masked"):
        import_transcripts(log, document(tmp_path / "session.json", chat_answer(2, "two", chat_call("c", text=text))))
    assert statuses(log) == [("c", "ok")]


@pytest.mark.parametrize("order", [1, -1])
def test_a_document_and_the_lines_that_resumed_it_are_one_session(log, tmp_path, order):
    old = document(tmp_path / "session.json", *ROUNDS)
    new = write(tmp_path / "session.jsonl", chat_header(), *ROUNDS, {"$rewindTo": "m3"}, chat_prompt(5, "five"))
    for path in [old, new][::order]:
        import_transcripts(log, path)
    assert (spoken(log, "g1"), log.session("g1").status) == (["one", "two", "five"], "interrupted_prompt")
    assert (totals(log), statuses(log), len(log.session("g1").messages)) == ({"g1": 1900}, [("c", "ok")], 7)


def test_a_chat_brings_its_subagents(log, tmp_path):
    chats = tmp_path / "project" / "chats"
    write(chats / "g1" / "sub.jsonl", chat_header("sub", kind="subagent"), chat_answer(2, "from below"))
    import_transcripts(log, write(chats / "session.jsonl", chat_header(), *ROUNDS))
    assert (log.session("sub").parent_session_id, totals(log)) == ("g1", {"g1": 1900, "sub": 950})
    paths = rows(log, "SELECT data ->> 'path' FROM events WHERE type = 'source' ORDER BY 1")
    assert paths == [("project/chats/g1/sub.jsonl",), ("project/chats/session.jsonl",)]


def test_a_message_of_an_unknown_type_is_still_shown(log, load):
    load({"id": "n", "type": "hint", "content": "try /help"}, {"type": "heartbeat"})
    assert [(each.role, each.text) for each in log.session("g1").messages] == [("system", "try /help")]


def test_a_damaged_message_costs_no_other(log, tmp_path):
    summary = import_transcripts(log, document(tmp_path / "session.json", 7, chat_answer(9, 7), *ROUNDS))
    assert (summary.damaged, spoken(log, "g1")) == (2, ["one", "two", "three", "four"])


def import_chat(log, tmp_path, *records):
    import_transcripts(log, write(tmp_path / "app" / "chats" / "session-1.jsonl", *records))
    return log.session("g1")


def test_context_from_the_cli_is_no_title_and_names_the_project(log, tmp_path):
    header = chat_header(projectHash=hashlib.sha256(b"/app").hexdigest())
    context = chat_prompt(1, "<session_context>\nFolders:\n  - /other\n  - /app\n</session_context>")
    import_chat(log, tmp_path, header, context, chat_prompt(2, "count"))
    assert rows(log, "SELECT title, project FROM sessions") == [("count", "/app")]


def test_the_project_beside_the_chats_is_read_and_survives_a_reparse(log, tmp_path):
    write(tmp_path / "app" / ".project_root", b"/app\n")
    import_chat(log, tmp_path, chat_header(), chat_prompt(1, "count"))
    assert reparse(log).events == 0
    assert rows(log, "SELECT project FROM sessions") == [("/app",)]


def test_a_patch_changes_removes_and_reorders_messages(log, tmp_path):
    chat = [chat_prompt(1, "one"), chat_answer(2, "two"), chat_prompt(3, "three"), chat_answer(4, "four")]
    patch = {"updates": [{"id": "m2", "content": [{"text": "TWO"}]}], "removeIds": ["m4"], "orderIds": ["m2", "m1"]}
    import_chat(log, tmp_path, chat_header(), *chat, {"$patch": patch})
    assert spoken(log, "g1") == ["three", "TWO", "one"]
    assert figures(log)[0] == 2


def test_the_copies_that_a_compaction_keeps_count_for_nothing(log, tmp_path):
    def made_up(number, text):
        return {"id": f"m{number}", "type": "gemini", "content": [{"text": text}]}

    chat = [chat_prompt(1, "<session_context>"), chat_prompt(2, "old"), chat_prompt(3, "ask"), chat_answer(4, "say")]
    summary = [chat_prompt(5, "<state_snapshot>"), made_up(6, "Got it. Thanks for the additional context!")]
    copies = [chat_prompt(7, "ask"), made_up(8, "say"), {"$patch": {"removeIds": ["m2", "m3", "m4"]}}]
    import_chat(log, tmp_path, chat_header(), *chat, *summary, *copies, chat_prompt(9, "more"))
    assert [text[:6] for text in spoken(log, "g1")] == ["<sessi", "<state", "Got it", "ask", "say", "more"]
    assert rows(log, "SELECT prompt, responses FROM turns") == [("old", 0), ("ask", 1), ("more", 0)]


@pytest.mark.parametrize(
    ("status", "text", "outcome"),
    [
        ("success", "Output: a\nProcess Group PGID: 7", ("ok", 0, 0)),
        ("success", "<a>\nOutput: b\nExit Code: 3\nProcess Group PGID: 7\n</a>", ("error", 0, 3)),
        ("success", "Exit Code: 0\nSignal: 0\nBackground PIDs: (none)\nProcess Group PGID: 7", ("ok", 0, 0)),
        ("success", "Output: b\nSignal: 9\nProcess Group PGID: 7", ("error", 0, None)),
        ("cancelled", "[Operation Cancelled] Reason: User denied execution.", ("error", 1, None)),
        ("error", "Tool execution denied by policy.", ("error", 1, None)),
    ],
)
def test_a_command_has_its_outcome(log, tmp_path, status, text, outcome):
    import_chat(
        log, tmp_path, chat_header(), chat_answer(1, "", chat_call("c", status, text, name="run_shell_command"))
    )
    assert rows(log, "SELECT status, denied, exit_code FROM tool_calls") == [outcome]
