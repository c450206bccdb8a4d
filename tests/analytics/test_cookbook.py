"""The queries of docs/cookbook.md give the right answers, in our own command and in the stock shell."""

import json
import re
import shutil
import subprocess
from datetime import UTC, datetime

import pytest

from eventlog import ConversationMessage, EventLog, import_transcripts
from eventlog.store.query import query
from tests.support import EXAMPLE, ROOT, claude_answer, claude_call, claude_prompt, claude_result, write

PAGE = (ROOT / "docs" / "cookbook.md").read_text()
QUERIES = dict(re.findall(r"^### ([^\n]+).*?^```sql\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))

# For each query, some of its columns and what they hold.
ANSWERS = {
    "Commands run on a day": (
        ("status", "command"),
        [
            ("error", "make"),
            ("error", "make"),
            ("error", "pytest tests/test_cart.py -q"),
            ("ok", "pytest tests/test_cart.py -q"),
        ],
    ),
    "Files edited": (("file", "edits"), [("/srv/shop/cart.py", 1), ("new.py", 1), ("old.py", 1)]),
    "The prompts that touched a file": (("kind", "session_id"), [("edit", "fix-rounding"), ("read", "fix-rounding")]),
    "What was done under each permission mode": (("kind", "actions"), [("command", 6), ("edit", 4), ("read", 1)]),
    "Activity by day": (("day", "sessions", "responses"), [("2026-04-02", 3, 12), ("2026-04-03", 1, 2)]),
    "Repeated failures": (("session_id", "target", "failures"), [("s1", "make", 2)]),
    "The commonest errors": (
        ("beginning", "times"),
        [("No rule Stop.", 2), ("FAILED tests/test_cart.py::test_three_items - assert 3.01 == 3.02"[:60], 1)],
    ),
    "Sessions that were cut short": (("session_id", "open_call"), [("release", "Bash"), ("odd", "Edit")]),
    "The slowest calls": (("seconds", "name"), [(31.0, "Agent"), (6.2, "Bash"), ...]),
    "The costliest prompts": (("prompt", "responses", "dollars"), [("Again", 1, 0.3751), ("Build it", 3, 0.3152), ...]),
    "The costliest sessions, with their subagents": (
        ("session_id", "in_subagents"),
        [("s1", 0), ("fix-rounding", 0.0039), ("release", 0)],
    ),
    "Cache misses": (("session_id", "idle_minutes", "cached_before", "read_back"), [("s1", 10.0, 80_000, 0)]),
    "The tools that fill the context": (("name", "calls"), [("Bash", 5), ...]),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder, sonnet = tmp_path_factory.mktemp("cookbook"), {"model": "claude-sonnet-4-5"}
    stuck = [claude_prompt("u", "Build it")]
    for second in (1, 3):
        stuck.append(claude_call(f"c{second}", f"t{second}", arguments={"command": "make"}, second=second, **sonnet))
        stuck.append(claude_result(f"r{second}", f"t{second}", "No rule\nStop.", is_error=True, second=second + 1))
    stuck += [
        claude_answer("a1", "No", second=5, output=1000, usage={"cache_creation_input_tokens": 80_000}, **sonnet),
        claude_prompt("u2", "Again", second=600),
        claude_answer("a2", "No", second=605, usage={"cache_creation_input_tokens": 100_000}, **sonnet),
    ]
    not_json = {"type": "tool_use", "id": "t", "name": "Edit", "input": "{cut sho"}
    odd = {"role": "assistant", "blocks": [not_json], "usage_elsewhere": True}
    lines = "*** Begin Patch\n*** Add File: new.py\n+x\n*** Update File: old.py\n-y\n*** End Patch"
    patch = not_json | {"name": "apply_patch", "input": lines}
    applied = ConversationMessage.tool_result("t", "apply_patch", "Done", is_error=None)
    done = ConversationMessage("assistant", (), usage_elsewhere=True)
    later = datetime(2026, 4, 5, tzinfo=UTC)
    with EventLog(folder / "log.db") as log:
        import_transcripts(log, EXAMPLE, write(folder / "s1.jsonl", *stuck))
        log.append("odd", ConversationMessage.from_dict(odd), occurred_at=datetime(2026, 4, 2, tzinfo=UTC))
        log.append(
            "patcher", ConversationMessage.from_dict(odd | {"blocks": [patch]}), applied, done, occurred_at=later
        )
    return folder / "log.db"


def answer(path, name):
    with query(path, QUERIES[name], {}) as (columns, rows):
        return [dict(zip(columns, row, strict=True)) for row in rows]


@pytest.mark.parametrize("name", QUERIES)
def test_the_query_gives_the_right_answer(path, name):
    columns, expected = ANSWERS[name]
    found = [tuple(row[column] for column in columns) for row in answer(path, name)]
    if expected[-1] is ...:
        found[len(expected) - 1 :] = [...]
    assert found == expected


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="needs the sqlite3 shell")
@pytest.mark.parametrize("name", QUERIES)
def test_the_stock_shell_gives_the_same_answer(path, name):
    printed = subprocess.check_output(["sqlite3", "-readonly", "-json", path, QUERIES[name]])
    assert json.loads(printed) == [pytest.approx(row) for row in answer(path, name)]
