"""What the pages say of things that are missing, copied or worth a look. None of it needs a browser."""

import json
import re
from pathlib import Path

import attrs
import pytest

from eventlog import ConversationMessage, EventLog, SessionDetails, TokenUsage, import_transcripts, prune, redact
from eventlog.model.messages import TextBlock, ToolUseBlock
from eventlog.model.payloads import ApiError, Compaction, Tag
from tests.commands import run_command
from tests.support import EXAMPLE, claude_answer, claude_call, claude_prompt, claude_result, write
from tests.viewer.support import MODEL, answer, at, call, prompt, result, serving

DAY_S = 86400


def edit(call_id, path):
    return call(call_id, "Edit", file_path=path, old_string="a", new_string="b"), result(call_id, "Done")


def test_the_outline_counts_the_edits_whose_files_were_pruned(viewer, served_log):
    served_log.append("chief", prompt("One."), *edit("1", "/app/kept.py"), occurred_at=at(0))
    served_log.append("chief", prompt("Two."), answer("Yes."), occurred_at=at(10))
    for name, second, paths in (("aide-1", 1, ["/app/a.py"]), ("aide-2", 11, ["/app/b.py", "/app/c.py"])):
        edits = [message for path in paths for message in edit(path, path)]
        served_log.append(name, SessionDetails(parent_session_id="chief"), prompt("Go"), *edits, occurred_at=at(second))
        prune(served_log, session=name)
    said = viewer.words("/parts/outline", id="chief")
    assert re.search(r"One\. /app/kept\.py 1 file, name pruned .* Two\. 2 edits, file names pruned", said)
    assert "3 edits whose file name was pruned" in viewer.words("/changes", id="chief")


def test_every_page_of_a_log_without_content_says_pruned(tmp_path):
    own, copy, team = (tmp_path / name for name in ("own.db", "copy.db", "team.db"))
    run_command(own, "import", EXAMPLE)
    with EventLog(own) as log:
        log.append("fix-rounding", ApiError(text="Overloaded"), Compaction(summary="The cart was mended."))
    run_command(own, "backup", copy, "--no-content")
    run_command(team, "import", copy)
    pages = [(path, {}) for path in ("/", "/sessions", "/actions", "/tools", "/calls", "/waste")]
    pages += [("/actions", {"regex": "rm -rf"}), ("/sessions", {"q": "cart"})]
    pages += [(path, {"id": "fix-rounding"}) for path in ("/session", "/changes", "/parts/outline", "/parts/download")]
    with serving(team) as viewer:
        for path, parameters in pages:
            said = viewer.words(path, **parameters)
            assert "pruned" in said, path
            assert not re.search("redacted|not recorded|fewer words", said, re.IGNORECASE), path


def test_a_redaction_after_a_prune_is_still_counted(viewer, served_log):
    served_log.append("twice", prompt("Old."), answer("Old too."))
    prune(served_log, session="twice")
    served_log.append("twice", prompt("The key is marlinspike."))
    redact(served_log, text="marlinspike")
    assert " 1 redacted" in viewer.words("/session", id="twice")


def test_an_action_shows_its_match_its_prompt_and_where_it_ran(viewer, served_log):
    command = f"echo {'x' * 260} && shred <disk>"
    served_log.append("far", SessionDetails(project="/srv/far"), prompt("First."), prompt("Wipe it."))
    served_log.append("far", call("1", command=command))
    page = viewer.get("/actions", regex="shred <").text
    assert "x &amp;&amp; <mark>shred &lt;</mark>disk&gt;" in page
    assert 'title="Wipe it."' in page
    assert "Wipe it. First. far" in viewer.words("/actions", regex="shred <")


def test_each_action_of_one_message_leads_to_its_own_call(viewer, served_log):
    calls = [ToolUseBlock(name, "Bash", json.dumps({"command": "uname"})) for name in "123"]
    served_log.append("several", prompt("Look."), ConversationMessage("assistant", (TextBlock("Looking."), *calls)))
    links = [link for link in viewer.links("/actions", session="several")["/session"] if "event" in link]
    assert [re.search(r'data-target="(\d+)"', viewer.get("/session", **link).text)[1] for link in links] == list("543")


LONG = "".join(f"line {number}\n" for number in range(3000))
PATCH = "*** Begin Patch\n*** Update File: a.py\n-line 0\n" + LONG.replace("line", "+new")


@pytest.mark.parametrize(
    "arguments",
    [
        {"old_string": LONG, "new_string": LONG.replace("line 0", "new 0")},
        {"edits": [{"old_string": LONG, "new_string": LONG.replace("line 0", "new 0")}]},
        {"input": PATCH},
        {"command": ["apply_patch", PATCH]},
    ],
)
def test_a_long_edit_is_a_diff_that_is_cut_until_asked_for(viewer, served_log, request, arguments):
    served_log.append(request.node.name, call("1", "Edit", **arguments))
    cut = viewer.get("/parts/chunk", id=request.node.name).text
    (rest,) = viewer.links("/parts/chunk", id=request.node.name)["/parts/step"]
    whole = viewer.get("/parts/step", **rest).text
    assert cut.count('class="removed"') == whole.count('class="removed"') == 1
    assert (" 2999\n" in cut, " 2999\n" in whole) == (False, True)


def test_history_that_an_agent_copied_is_marked_once_with_its_source(viewer, served_log, tmp_path):
    def lines(session):
        yield claude_prompt("c-u1", "Plan it", session=session)
        yield claude_call("c-a1", "c-t1", arguments={"command": "ls"}, session=session, second=1)
        yield claude_result("c-r1", "c-t1", "a.py", session=session, second=2)
        yield claude_answer("c-a2", "Planned", session=session, second=3)

    more = claude_prompt("c-u2", "Go on", session="copy-2", second=9)
    import_transcripts(served_log, write(tmp_path / "copy-1.jsonl", *lines("copy-1")))
    import_transcripts(served_log, write(tmp_path / "copy-2.jsonl", *lines("copy-2"), more))
    said = viewer.words("/session", id="copy-2")
    assert said.count("inherited history") == 1
    assert "Steps 1 to 3 come from Plan it copy-1" in said
    assert {"id": "copy-1"} in viewer.links("/session", id="copy-2")["/session"]
    assert "inherited" not in viewer.words("/session", id="copy-1")


def test_a_partial_week_keeps_the_period_and_its_cost_keeps_the_plus(viewer, served_log):
    served_log.append("weeks", SessionDetails(project="/weeks"), answer("Hi", 100_000), occurred_at=at(0))
    served_log.append("weeks", attrs.evolve(answer("Hi"), model="unheard-of"), occurred_at=at(0))
    served_log.append("weeks", answer("Hi"), occurred_at=at(140 * DAY_S))
    chosen = {"project": "/weeks", "since": "2026-04-02T08:00", "until": "2026-08-20"}
    periods = {(link.get("since"), link.get("until")) for link in viewer.links("/", **chosen)["/"]}
    assert periods - {(None, None), (chosen["since"], chosen["until"])} == {
        ("2026-04-02T08:00", "2026-04-05"),
        ("2026-08-17", "2026-08-20"),
    }
    assert "2026-04-02 to 2026-04-05 100,100 $0.30+" in viewer.words("/", **chosen)


def test_an_unknown_agent_and_an_error_are_explained(viewer):
    assert "Did you mean claude-code?" in viewer.words("/sessions", agent="claude-cod")
    assert "<code>eventlog sessions</code> lists them" in viewer.get("/session", id="nobody").text


def test_the_overview_splits_by_a_tag_and_offers_versions_last(viewer, served_log):
    for user, tokens in (("dev1", 100_000), ("dev2", 200_000)):
        tags = Tag("user", user), Tag("agent_version", "1.0")
        served_log.append(user, SessionDetails(project="/team"), *tags, answer("Hi", tokens), occurred_at=at(0))
    said = viewer.words("/", project="/team", by="tag:user")
    assert re.search(r"dev2 team \$0\.60 .* dev1 team \$0\.30 ", said)
    assert said.index("user=dev2") < said.index("agent_version=")
    assert said.index("By user") < said.index("By agent_version")
    assert {"project": "/team", "tag": "user=dev1"} in viewer.links("/", project="/team", by="tag:user")["/"]


def test_risks_and_waste_are_mentioned_only_where_there_are_any(viewer, served_log, cli):
    served_log.append("careful", prompt("List."), call("1", command="ls"), result("1", "a.py"))
    served_log.append("careless", prompt("Push."), call("1", command="git push --force"), result("1", "Done"))
    for second, tokens in ((0, 100_000), (7200, 100_100)):
        usage = TokenUsage(10, 10, cache_creation_input_tokens=tokens)
        reply = attrs.evolve(ConversationMessage.assistant_text("Yes.", usage), model=MODEL)
        served_log.append("paused", prompt("Still there?"), reply, occurred_at=at(second))
    assert viewer.words("/parts/findings", session="careful") == ""
    assert viewer.words("/parts/findings", session="careless") == "1 risky action It forces a push."
    assert "git push --force forces a push" in viewer.words("/actions", risky=1)
    assert "List." not in viewer.words("/actions", risky=1, regex="ls")
    (row,) = json.loads(cli("tokens", "--waste", "--session", "paused", "--json", db=served_log.path).stdout)
    dollars = f"${row['cost_microdollars'] / 1e6:.2f}"
    assert viewer.words("/parts/findings", session="paused") == f"{dollars} avoidable Cache expired in a pause."
    assert f"Cache expired in a pause {dollars}" in viewer.words("/waste", session="paused")


def test_a_stale_log_and_an_altered_transcript_are_mentioned_once_they_are_so(cli, db_path):
    path = Path.home() / ".claude" / "projects" / "shop" / "s1.jsonl"
    write(path, claude_prompt("u1", "Delete the backups"), claude_answer("a1", "Done", second=1))
    cli("import")
    with serving(db_path) as viewer:
        assert "have written" not in viewer.words("/sessions")
        assert "transcript" not in viewer.words("/parts/status")
        write(path, path.read_bytes().replace(b"Delete", b"Check"))
        assert "The agents have written since the import" in viewer.words("/sessions")
        cli("import")
        assert "have written" not in viewer.words("/sessions")
        assert "1 transcript changed what had been said" in viewer.words("/parts/status")
        assert "altered in its transcript" in viewer.words("/session", id="s1")


def test_a_branch_filter_says_how_many_pruned_sessions_it_leaves_out(viewer, served_log):
    for session in ("trunk-1", "trunk-2"):
        served_log.append(session, SessionDetails(project="/trunk", branch="trunk"), prompt("Go."), answer("Done."))
    prune(served_log, session="trunk-1")
    for path in ("/", "/sessions", "/tools", "/waste"):
        assert "leaves out 1 pruned session," in viewer.words(path, project="/trunk", branch="trunk")
    assert "leaves out" not in viewer.words("/", project="/trunk")


def test_findings_follow_the_log_as_it_grows_and_is_pruned(viewer, served_log):
    for count, said in enumerate(("1 risky action ", "2 risky actions ")):
        served_log.append("pushy", call(f"{count}", command="git push --force"), result(f"{count}", "Done"))
        for _ in range(2):
            assert viewer.words("/parts/findings", session="pushy").startswith(said)
    prune(served_log, session="pushy")
    assert viewer.words("/parts/findings", session="pushy") == ""


def test_a_risky_command_is_shown_to_its_end(viewer, served_log):
    command = "echo " + "word " * 80 + "&& git push --force origin last"
    served_log.append("long-winded", prompt("Push."), call("1", command=command), result("1", "Done"))
    assert "git push --force origin last forces a push" in viewer.words("/actions", risky=1, session="long-winded")


@pytest.mark.parametrize(("code", "heading"), [(0, ""), (2, "Exit code: 2 Output: ")])
def test_a_result_that_codex_wrapped_in_json_reads_as_it_was_printed(viewer, served_log, code, heading):
    output = json.dumps({"output": 'Updated:\nM "a.py"', "metadata": {"exit_code": code, "duration_seconds": 0}})
    served_log.append(f"wrapped-{code}", call("1", "apply_patch"), result("1", output))
    said = viewer.words("/calls", session=f"wrapped-{code}")
    assert (f'Result {heading}Updated: M "a.py"' in said, "metadata" in said) == (True, False)
