"""An append or a one-session read must never come to scan the log."""

import re

import pytest

from eventlog import ConversationMessage, Title, TokenUsage, import_transcripts
from eventlog.model.payloads import Retraction
from tests.support import claude_answer, claude_call, claude_prompt, claude_result, write

# These have a few rows however large the log is; the rest are subqueries and arguments.
BOUNDED = {"json_each", "log", "projections", "prices", "price_lists", "named", "latest", "older", "CONSTANT"}

TURN = (
    ConversationMessage.user_text("?"),
    ConversationMessage.assistant_with_tool_use("", "c1", "bash", "{}", TokenUsage(1, 2)),
    ConversationMessage.tool_result("c1", "bash", "ok"),
)


def import_a_turn(log):
    lines = [claude_prompt("u", "?"), claude_call("a", "c"), claude_result("r", "c", "ok"), claude_answer("b", "!")]
    tag = b"%d" % log.position
    raw = write(log.path.with_name("new.jsonl"), *lines).read_bytes().replace(b"s1", tag).replace(b"msg_", tag)
    import_transcripts(log, write(log.path.with_name(f"{tag.decode()}.jsonl"), raw))


OPERATIONS = {
    "append": lambda log: log.append("long", *TURN, expected_version=log.store.version("long")),
    "append with an id": lambda log: log.append("long", *TURN, event_id=f"id-{log.position}"),
    "append of other events": lambda log: log.append("long", Title("T", message_id="m"), Retraction("pop", ["x"])),
    "session": lambda log: log.session("short").messages,
    "session at a version": lambda log: log.session("short", version=2).messages,
    "fork": lambda log: log.session(log.fork("short")).messages,
    "read of a session": lambda log: list(log.read(1, session="short")),
    "read of the tail": lambda log: list(log.read(log.position - 2)),
    "token totals": lambda log: log.token_totals(session="short"),
    "tool calls": lambda log: log.tool_calls(session="short"),
    "import of a small file": import_a_turn,
}


def grow(log, turns):
    log.append("long", *TURN * turns)
    for number in range(turns):
        log.append(f"other-{number}", *TURN)
    log.catch_up()


@pytest.fixture(params=OPERATIONS.values(), ids=OPERATIONS)
def operation(request, log):
    log.append("short", *TURN)
    grow(log, 2)
    request.param(log)  # Once, so that nothing is being done for the first time.
    log.catch_up()
    return request.param


def test_no_statement_plans_a_scan(log, operation):
    statements = []
    log.db.conn.set_trace_callback(statements.append)
    operation(log)
    log.db.conn.set_trace_callback(None)
    queries = {
        sql for sql in statements if re.match(r"\s*(SELECT|INSERT|UPDATE|DELETE|WITH)", sql) and "'main'." not in sql
    }
    assert queries
    for sql in queries:
        plan = [step[-1] for step in log.store.fetch(f"EXPLAIN QUERY PLAN {sql}")]
        scanned = {found[1] for step in plan if (found := re.match(r"SCAN (\w+)", step))}
        assert scanned <= BOUNDED, f"{sql}\n{plan}"


@pytest.mark.long
def test_the_work_does_not_grow_with_the_log(log, operation):
    """This catches what a plan hides: a search that walks far along its index."""

    def steps():
        taken = []
        log.db.conn.set_progress_handler(lambda: taken.append(1), 1)
        operation(log)
        log.db.conn.set_progress_handler(None, 1)
        return len(taken)

    small = steps()
    grow(log, 200)
    assert steps() < small * 1.2 + 100
