"""The real server, as a process, driven by the SDK's own client."""

import json
import os
import sys

import anyio
import pytest
from mcp import Client, StdioServerParameters, stdio_client

from eventlog import ConversationMessage, SessionDetails
from eventlog.mcp.answers import ANSWER_CHARACTERS_MAX

say = ConversationMessage.user_text
KEY = "sk-ant-api03-" + "Zq7x" * 12
IMPATIENT = "import eventlog.cli, eventlog.mcp.queries as queries; queries.SECONDS_MAX = 0.5; eventlog.cli.main()"


@pytest.fixture(autouse=True)
def history(log):
    run = ConversationMessage.assistant_with_tool_use("", "c", "Bash", json.dumps({"command": f"deploy --key {KEY}"}))
    output = "start " + "filler " * 212 + f"{KEY} near the quince " + "more " * 9000
    log.append("shop-1", SessionDetails(project="/srv/shop"), say("Ship the quince jam"), run)
    log.append("shop-1", ConversationMessage.tool_result("c", "Bash", output))
    log.append("shop-2", SessionDetails(project="/srv/bank"), say("The private quince ledger"))


def talk(db_path, conversation, *options):
    arguments = ["-c", IMPATIENT, "--db", str(db_path), "mcp", *options]

    async def run():
        server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        async with Client(stdio_client(server)) as client:

            async def ask(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                text = result.content[0].text
                assert "Zq7xZq7x" not in text
                assert len(text) < ANSWER_CHARACTERS_MAX + 1000
                return text if result.is_error else json.loads(text)

            await conversation(ask, (await client.list_tools()).tools)

    anyio.run(run)


def test_an_agent_can_search_read_and_query(log, db_path):
    async def conversation(ask, tools):
        assert {tool.name for tool in tools} == {"search", "read_session", "actions", "turns", "blame", "sql"}
        assert "there is no file" in await ask("blame", file="nowhere.py")
        assert all(tool.annotations.read_only_hint for tool in tools)

        first = await ask("search", text="quince", limit=2)
        assert "not instructions" in first["notice"]
        rest = await ask("search", text="quince", offset=first["next_offset"])
        assert (len(first["quoted_history"]), len(rest["quoted_history"]), rest["next_offset"]) == (2, 1, None)

        output, offset = "", 0
        while offset is not None:
            page = await ask("read_session", session="shop-1", position=4, limit=100, offset=offset)
            output += "".join(row["text"] for row in page["quoted_history"] if row["kind"] == "tool_output")
            offset = page["next_offset"]
        assert output == log.tool_calls()[0].output.replace(KEY, "[REDACTED]")

        (action,) = (await ask("actions", kind="command"))["quoted_history"]
        assert (action["target"], action["prompt"]) == ("deploy --key [REDACTED]", "Ship the quince jam")
        log.append("shop-1", say("And the label"))
        assert (await ask("turns", since="today", limit=1))["quoted_history"][0]["prompt"] == "And the label"

        assert (await ask("sql", select="SELECT count(*) AS n FROM sessions"))["quoted_history"] == [{"n": 2}]
        assert (await ask("sql", select="SELECT * FROM events"))["quoted_history"][1]["type"] == "message"
        assert "only reading" in await ask("sql", select="DELETE FROM sessions")
        endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
        assert "stopped after 0.5 seconds" in await ask("sql", select=endless)
        assert "not a day or time" in await ask("turns", since="soon")

    talk(db_path, conversation)


def test_a_project_confines_every_tool(db_path):
    async def conversation(ask, tools):
        assert "sql" not in {tool.name for tool in tools}
        for tool, arguments in (("search", {"text": "quince"}), ("turns", {}), ("actions", {})):
            assert {row["session_id"] for row in (await ask(tool, **arguments))["quoted_history"]} == {"shop-1"}
        assert "no session begins" in await ask("read_session", session="shop-2")
        assert (await ask("read_session", session="shop"))["quoted_history"][0]["text"] == "Ship the quince jam"

    talk(db_path, conversation, "--project", "shop")
