import json
import shutil

import pytest

from eventlog import ConversationMessage, EventLog, prune, redact, verify
from eventlog.mcp.server import History
from tests.support import claude_call, claude_prompt, claude_result

TOTAL = "def total(items):\n    prices = [item.price for item in items]\n    return round(sum(prices), 2)\n"
TAX = 'def tax(amount, region):\n    rate = rates.look_up(region, "standard")\n    return amount * rate\n'
BY_HAND = "def discount(code):\n    return DISCOUNTS.get(code.upper(), 0)\n"
KEY = "sk-ant-api03-" + "Zq7x" * 12


def test_each_line_has_the_prompt_that_wrote_it_and_the_rest_are_unknown(shop):
    shop.ask("Add up").write("cart.py", TOTAL)
    shop.put("cart.py", TOTAL + BY_HAND)
    shop.ask("Round less", "s2").say("Three places will do.").edit("cart.py", ", 2)", ", 3)")
    assert shop.prompts("cart.py") == ["Add up", "Add up", "Round less", None, None]
    assert shop.rows("blame", "cart.py:4-9")[0] == {"line": 4, "text": "def discount(code):"} | dict.fromkeys(
        ("session_id", "position", "occurred_at", "model", "prompt")
    )
    assert shop.cli("blame", "cart.py:2-4", "--tz", "UTC").stdout.splitlines() == [
        "2026-04-02 09:00  s1  claude-x  Add up",
        "  2      prices = [item.price for item in items]",
        "2026-04-02 09:00  s2  claude-x  Round less",
        "  3      return round(sum(prices), 3)",
        "unknown",
        "  4  def discount(code):",
    ]
    one = shop.cli("blame", "cart.py:3").stdout
    assert "said     Three places will do." in one
    assert "Three places" in shop.cli(*one.splitlines()[-1].split()[-4:]).stdout


def test_a_line_that_a_person_changed_or_put_in_between_is_unknown(shop):
    shop.ask("Add up").write("cart.py", TOTAL).commit()
    shop.put("cart.py", TOTAL.replace(", 2)", ", 2) + FEE").replace("    prices", "    check(items)\n    prices"))
    shop.commit()
    assert shop.prompts("cart.py") == ["Add up", None, "Add up", None]


@pytest.mark.parametrize("output", ["String not found", "The user doesn't want to proceed with this tool use."])
def test_a_failed_or_refused_edit_wrote_nothing(shop, output):
    shop.ask("Add up").call("Write", {"file_path": str(shop.folder / "cart.py"), "content": TOTAL}, output, True)
    shop.put("cart.py", TOTAL)
    assert shop.prompts("cart.py") == [None] * 3
    assert shop.rows("sql", "select * from edits") == []


@pytest.mark.parametrize("tells_what_it_replaced", [True, False])
def test_a_whole_write_does_not_take_the_lines_that_it_kept(shop, tells_what_it_replaced):
    shop.put("cart.py", BY_HAND)
    shop.ask("Add up").read("cart.py").write("cart.py", BY_HAND + TOTAL)
    if not tells_what_it_replaced:
        del shop.transcripts["s1"][-1]["toolUseResult"]
    assert shop.prompts("cart.py") == [None, None, "Add up", "Add up", "Add up"]


def test_a_short_line_follows_its_neighbours(shop):
    block = "if ({0}.isEmpty()) {{\n  return {0}.fallback();\n}}\n"
    shop.ask("One").write("a.js", block.format("cart") + "// end\n")
    shop.ask("Two").edit("a.js", "// end\n", "\n" + block.format("order"))
    shop.put("a.js", shop.text("a.js") + block.format("byHand"))
    assert shop.prompts("a.js") == ["One"] * 3 + ["Two"] * 4 + [None] * 3


def test_it_survives_a_formatter(shop):
    shop.ask("Tax").write("tax.py", TAX).commit()
    split = 'rates.look_up(\n\t\tregion,\n\t\t"standard",\n\t)'
    formatted = TAX.replace("    ", "\t").replace('rates.look_up(region, "standard")', split).replace(" * ", "*")
    shop.put("tax.py", "\ufeff" + formatted.replace("\n", "\r\n"))
    assert shop.prompts("tax.py") == ["Tax"] * 6
    shop.ask("Tidy").write("other.py", formatted)
    shop.put("other.py", TAX)
    assert shop.prompts("other.py") == ["Tidy"] * 3


@pytest.mark.parametrize("has_git", [True, False])
def test_it_survives_a_rename_moved_code_and_another_checkout(shop, has_git, tmp_path, monkeypatch):
    shop.ask("Add up").write("cart.py", TOTAL).ask("Tax").write("tax.py", TAX)
    if has_git:
        shop.commit()
    (shop.folder / "cart.py").rename(shop.folder / "basket.py")
    shop.put("basket.py", TOTAL + BY_HAND + TAX)
    shop.put("tax.py", "")
    expected = ["Add up"] * 3 + [None] * 2 + ["Tax"] * 3
    assert shop.prompts("basket.py") == expected
    if has_git:
        shop.commit()
    monkeypatch.chdir(shutil.copytree(shop.folder, tmp_path / "elsewhere" / "store"))
    assert shop.prompts("basket.py") == expected


def test_a_common_line_in_another_project_explains_nothing(shop, tmp_path, monkeypatch):
    shop.ask("Add up").write("main.py", "from collections import defaultdict\n" + TOTAL)
    (other := tmp_path / "bank").mkdir()
    (other / "main.py").write_text("from collections import defaultdict\n" + BY_HAND)
    monkeypatch.chdir(other)
    assert shop.prompts("main.py") == [None] * 3


def test_git_tells_the_edit_that_was_committed_from_a_later_one_and_a_squash_changes_nothing(shop):
    shop.put("cart.py", BY_HAND)
    shop.commit()
    shop.ask("Add up").edit("cart.py", BY_HAND, BY_HAND + TOTAL).commit()
    shop.ask("Tax").edit("cart.py", TOTAL, TOTAL + TAX).commit()
    shop.git("reset", "--soft", "HEAD~")
    shop.git("commit", "--amend", "--no-edit")
    for _ in range(400):
        next(shop.clock)
    shop.put("cart.py", "# Nothing yet.\n")
    shop.ask("Again", "s2").edit("cart.py", "# Nothing yet.\n", BY_HAND + TOTAL + TAX)
    before = {path: path.read_bytes() for path in (shop.folder / ".git").rglob("*") if path.is_file()}
    assert shop.prompts("cart.py") == [None] * 2 + ["Add up"] * 3 + ["Tax"] * 3
    assert before == {path: path.read_bytes() for path in (shop.folder / ".git").rglob("*") if path.is_file()}


def test_copies_are_credited_to_the_original_once_also_in_a_merged_log(shop, tmp_path):
    shop.ask("Add up").write("cart.py", TOTAL)
    shop.transcripts = {"s2": [*shop.transcripts["s1"]], **shop.transcripts}
    shop.ask("Go on", "s2").say("Nothing to do.").imported()
    shop.log.fork("s1", into="fork")
    EventLog(merged := tmp_path / "team.db").close()
    shop.cli("import", shop.log.path, db=merged)
    for db in (shop.log.path, merged):
        assert {row["session_id"] for row in json.loads(shop.cli("blame", "cart.py", "--json", db=db).stdout)} == {"s1"}
        assert shop.cli("sql", "select count(*), sum(lines_added) from edits", "--csv", db=db).stdout.endswith(
            "\n1,3\n"
        )


def test_a_subagents_line_has_the_prompt_of_the_person(shop):
    shop.ask("Add up").say("I will delegate.").put("cart.py", TOTAL)
    fields = {"isSidechain": True, "agentId": "a1", "cwd": str(shop.folder), "second": 9}
    shop.transcripts["s1/subagents/agent-a1"] = [
        claude_prompt("a", "Write the total", **fields),
        claude_call("b", "call", "Write", {"file_path": "cart.py", "content": TOTAL}, **fields),
        claude_result("c", "call", "Done", **fields),
    ]
    assert {(row["session_id"], row["prompt"]) for row in shop.rows("blame", "cart.py")} == {("agent-a1@s1", "Add up")}
    assert [row["lines_added"] for row in shop.rows("turns", "--roll-up")] == [3]
    assert [row["path"] for row in shop.rows("files", "--session", "s1")] == [str(shop.folder / "cart.py")]


def test_a_recorded_edit_of_part_of_a_line_and_of_a_notebook(shop):
    edit = {
        "file_path": str(shop.folder / "cart.py"),
        "old_string": "sum(prices)",
        "new_string": "round(sum(prices), 2)",
    }
    cell = {"notebook_path": str(shop.folder / "sums.ipynb"), "new_source": TAX}
    shop.log.append("run", ConversationMessage.user_text("Round"))
    for tool, arguments in (("Edit", edit), ("NotebookEdit", cell)):
        call = ConversationMessage.assistant_with_tool_use("", tool, tool, json.dumps(arguments))
        shop.log.append("run", call, ConversationMessage.tool_result(tool, tool, "Done"))
    shop.put("cart.py", TOTAL)
    shop.put("sums.ipynb", json.dumps({"source": TAX.splitlines(keepends=True)}, indent=1))
    assert shop.prompts("cart.py") == [None, None, "Round"]
    assert shop.prompts("sums.ipynb") == [None, None, "Round", "Round", "Round", None, None]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("replace_in_file", {"diff": f"------- SEARCH\n{BY_HAND}=======\n{BY_HAND}{TAX}+++++++ REPLACE"}),
        ("apply_diff", {"diff": f"<<<<<<< SEARCH\n:start_line:1\n-------\npass\n=======\n{TAX}>>>>>>> REPLACE"}),
        ("insert_content", {"line": "3", "content": TAX}),
        ("StrReplace", {"old_string": "pass\n", "new_string": TAX}),
    ],
)
def test_the_edit_tools_of_editors(shop, tool, arguments):
    shop.ask("Tax").call(tool, {"path": "cart.py", **arguments})
    shop.put("cart.py", BY_HAND + TAX)
    assert shop.prompts("cart.py") == [None] * 2 + ["Tax"] * 3
    assert [row["lines"] for row in shop.rows("files", "cart.py")] == [5]


@pytest.mark.parametrize("erase", [redact, prune])
def test_erased_edits_explain_nothing_and_leave_no_fingerprint(shop, erase):
    shop.ask("Add up").write("cart.py", TOTAL).imported()
    erase(shop.log, session="s1")
    assert shop.prompts("cart.py") == [None] * 3
    assert shop.rows("sql", "select * from written_lines") == []
    assert [row["lines_added"] for row in shop.rows("turns")] == [None]
    assert verify(shop.log).ok


def test_the_lines_of_a_turn_are_those_that_git_counts(shop):
    shop.put("cart.py", TOTAL + TAX)
    shop.commit()
    shop.ask("Rename").edit("cart.py", "prices", "costs", replace_all=True)
    shop.write("cart.py", shop.text("cart.py") + BY_HAND).ask("Thanks").say("Welcome.")
    assert shop.git("diff", "--numstat").split()[:2] == [b"4", b"2"]
    assert [(row["lines_added"], row["lines_removed"]) for row in shop.rows("turns")] == [(4, 2), (0, 0)]


def test_a_branch_as_markdown_without_credentials_or_markup(shop):
    shop.ask("Before the branch").write("cart.py", TOTAL).commit()
    shop.git("switch", "-c", "tax")
    shop.ask(f"Tax | fixes #1 with {KEY}", "s2").write("new tax.py", TAX).commit()
    shop.put("cart.py", BY_HAND)
    shop.put("sums.py", TOTAL + "".join(f"UNRELATED_{number} = {number}\n" for number in range(22)))
    shop.commit()
    (prices := shop.log.path.with_name("prices.json")).write_text('{"claude-x": {"input": 1000, "output": 2000}}')
    shop.imported().cli("prices", prices)
    assert shop.cli("blame", "--commits", "main..HEAD", "--tz", "UTC").stdout.splitlines() == [
        "Agents wrote 3 of the 30 lines added in 2 commits (10%). That took 1 prompt in 1 session, and cost $0.0200."
        " Lines that were moved or copied from earlier work of agents: 3.",
        "",
        "| When | Session | Model | Lines | Cost | Prompt |",
        "|---|---|---|--:|--:|---|",
        r"| 2026-04-02 09:00 | s2 | claude-x | 3 | $0.0200 | Tax \| fixes #&#8288;1 with \[REDACTED\] |",
    ]
    shares = shop.rows("blame", "--commits", "main..HEAD")
    assert [(row["session_id"], row["lines"]) for row in shares] == [("s2", 3), (None, 27)]
    assert "0 lines" in shop.cli("blame", "--commits", "HEAD..HEAD").stdout
    assert "nowhere" in shop.cli("blame", "--commits", "nowhere..HEAD", code=1).stderr


@pytest.mark.parametrize("revisions", ["main..tax", "main...tax"])
def test_a_branch_leaves_out_newer_work_on_main_and_needs_no_file_of_ignored_revisions(shop, revisions):
    shop.put("cart.py", BY_HAND)
    shop.commit()
    shop.git("switch", "-c", "tax")
    shop.ask("Tax").write("tax.py", TAX).commit()
    shop.git("switch", "main")
    shop.ask("Add up", "s2").write("sums.py", TOTAL).commit()
    shop.git("config", "blame.ignoreRevsFile", ".git-blame-ignore-revs")
    assert [(row["prompt"], row["lines"]) for row in shop.rows("blame", "--commits", revisions)] == [("Tax", 3)]


def test_it_survives_a_formatters_quotes_and_semicolons(shop):
    shop.ask("Tax").write("tax.js", "import { rates } from './rates'\nconst rate = rates.get('standard')\n")
    shop.put("tax.js", 'import { rates } from "./rates";\nconst rate = rates.get("reduced");\n')
    assert shop.prompts("tax.js") == ["Tax", None]


def test_a_file_that_is_gone_is_blamed_with_the_doubts_about_its_last_version(shop):
    shop.ask("Add up").write("cart.py", TOTAL).run("echo 'FEE = 1' >> cart.py").edit("cart.py", ", 2)", ", 3)")
    (shop.folder / "cart.py").unlink()
    assert "uncertain: it was edited later" in shop.imported().cli("blame", "cart.py").stderr


def test_mcp_gives_runs_without_the_files_text_and_keeps_to_its_project(shop):
    shop.ask(f"Add up with {KEY}").say("A list will do.").write("cart.py", TOTAL).imported()
    shop.put("cart.py", TOTAL + BY_HAND)
    answer = History(shop.log, str(shop.folder)).blame("cart.py", first_line=2)
    written, unknown = json.loads(answer)["quoted_history"]
    assert (written["last_line"], written["prompt"], written["said"]) == (
        3,
        "Add up with [REDACTED]",
        "A list will do.",
    )
    assert unknown == {"first_line": 4, "last_line": 5}
    elsewhere = History(shop.log, "/srv/bank").blame(str(shop.folder / "cart.py"))
    assert json.loads(elsewhere)["quoted_history"] == [{"first_line": 1, "last_line": 5}]


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ((), 2, "give a file or --commits"),
        (("cart.py:0",), 2, "the first line is 1"),
        (("cart.py:4",), 1, "has only 3 lines"),
        (("gone.py",), 1, "no agent in the log has read or changed gone.py"),
        (("\udcff.py",), 1, "no agent in the log has read or changed"),
        ((".",), 1, "is not a file"),
        (("--commits", "--output=x"), 1, "not a range of commits"),
    ],
)
def test_bad_input_is_explained(shop, arguments, code, cause):
    shop.put("cart.py", TOTAL)
    assert cause in shop.cli("blame", *arguments, code=code).stderr
