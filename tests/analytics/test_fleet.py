"""The code in docs/fleet.md, over three overlapping logs, against SQLite over one log that holds everything.

DuckDB runs with the suite. For Spark, in local mode, set SPARK_PYTHON to a Python that has pyspark and can find Java 17
or later.
"""

import json
import os
import shutil
import subprocess
import sys
from typing import NamedTuple

import pytest

from eventlog import EventLog, import_transcripts, tag
from eventlog.export.parquet import export_parquet
from tests.support import EXAMPLE, ROOT, claude_answer, claude_call, claude_prompt, claude_result, message, rows, write
from tests.test_docs import blocks

PAGE = ROOT / "docs" / "fleet.md"
STATEMENTS = [statement.strip().removesuffix(";") for statement in blocks(PAGE, "sql fleet")]
TOKENS = "input_tokens + output_tokens + cache_creation_input_tokens + cache_read_input_tokens"
ON_ONE_LOG = (
    f"""SELECT date(occurred_at), model, count(*), sum({TOKENS}), sum(cost_microdollars),
        sum(iif(cost_microdollars IS NULL, {TOKENS}, 0)) FROM costs GROUP BY 1, 2 ORDER BY 1, 2""",
    f"""SELECT session_id, project, sum({TOKENS}), sum(costs.cost_microdollars)
        FROM costs JOIN sessions USING (session_id) GROUP BY 1 ORDER BY 4 DESC, 1 LIMIT 100""",
    """SELECT name, count(call_position), sum(status = 'error'), sum(status = 'unanswered')
        FROM tool_calls WHERE NOT inherited GROUP BY 1 ORDER BY 2 DESC, 1""",
    "SELECT agent, status, count(*) FROM sessions GROUP BY 1, 2 ORDER BY 1, 2",
    f"""SELECT value, project, sum({TOKENS}), sum(costs.cost_microdollars) FROM costs JOIN sessions USING (session_id)
        LEFT JOIN tags ON tags.session_id = coalesce(parent_session_id, sessions.session_id) AND key = 'team'
        GROUP BY 1, 2 ORDER BY 1, 2""",
)

SPARK_ON_LOOPBACK = """
from pyspark.sql import SparkSession
SparkSession.builder.master("local[1]").config(map={
    "spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1",
    "spark.sql.shuffle.partitions": "2",
}).getOrCreate()
"""
ASK = """
import json, sys
answers = []
for statement in json.load(sys.stdin):
    result = engine.sql(statement)
    if statement.startswith("SELECT"):
        answers.append([list(row) for row in result.{fetch}()])
print(json.dumps(answers, default=str))
"""


class Fleet(NamedTuple):
    folder: object
    answers: list  # SQLite's.
    tokens_of_each_log: list


def tag_teams(log):
    for each in log.sessions():
        if not each.parent_session_id and each.session_id != "chat":
            tag(log, each.session_id, {"team": "ab"[len(each.session_id) % 2]})


def build(folder, hosts):
    tokens = []
    for number, paths in enumerate(hosts):
        with EventLog(folder / f"host-{number}.db", synchronous="NORMAL") as log:
            import_transcripts(log, *paths)
            tag_teams(log)
            export_parquet(log, folder / "fleet", content=False, projects=True)
            tokens.append(log.token_totals().total_tokens)
    with EventLog(folder / "all.db", synchronous="NORMAL") as log:
        for paths in hosts:
            import_transcripts(log, *paths)
        tag_teams(log)
        return Fleet(folder, [[list(row) for row in rows(log, sql)] for sql in ON_ONE_LOG], tokens)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    sonnet = {"model": "claude-sonnet-4-5"}

    def history(session):
        return [
            claude_prompt("u1", "Tidy up", session=session),
            claude_answer("a1", "Looking", response="r1", output=1, second=1, session=session, **sonnet),
            claude_call("a2", "t1", response="r1", output=90, second=2, session=session, **sonnet),
            claude_result("u2", "t1", "denied", is_error=True, second=3, session=session),
            claude_answer("a3", "I can't", second=4, session=session, model="unheard-of"),
        ]

    aside = {"isSidechain": True, "agentId": "x", "session": "main", "second": 9, **sonnet}
    replay = claude_answer("a1", "Looking", response="r1", output=500, requestId="req_again", **aside)
    untimed = [message("user", "2+2?"), message("assistant", "4", output=1)]

    write(folder / "a" / "main.jsonl", *history("main")[:2])  # Cut in the middle of a response.
    write(folder / "a" / "open.jsonl", claude_call("o1", "t9", "Grep", session="open"))
    write(folder / "a" / "chat.jsonl", *untimed)
    write(folder / "b" / "main.jsonl", *history("main"))
    write(folder / "b" / "chat.jsonl", *untimed)
    write(
        folder / "b" / "open.jsonl",
        claude_call("o1", "t9", "Grep", session="open"),
        claude_result("o2", "t9", "", session="open"),
    )
    write(
        folder / "c" / "spin-off.jsonl",
        *history("spin-off"),
        claude_call("a4", "t2", second=7, session="spin-off", **sonnet),
    )
    write(folder / "c" / "agent-x.jsonl", claude_prompt("x1", "By the way", **aside), replay)

    def anonymous(session, outputs, **header):
        answers = [message("assistant", "", output=output) for output in outputs]
        for answer, output in zip(answers, outputs, strict=True):
            answer["blocks"] = [{"type": "tool_use", "id": f"c{output}", "name": "bash", "input": "{}"}]
        lines = [{"type": "message", "message": said} for said in (message("user", "Go"), *answers)]
        return {"type": "session_meta", "session_id": session, **header}, *lines

    write(folder / "a" / "trunk.jsonl", *anonymous("trunk", [3, 4, 5]))
    write(folder / "b" / "twig.jsonl", *anonymous("twig", [3, 4, 6], fork={"parent_session_id": "trunk"}))
    return build(folder, [[folder / "a", EXAMPLE], [folder / "b"], [folder / "c", EXAMPLE]])


@pytest.fixture(scope="module")
def sampled(tmp_path_factory, samples):
    """Each host has two thirds of the real transcripts, so a fork and its parent often lie in different logs."""
    folder = tmp_path_factory.mktemp("fleet")
    projects = samples / "claude-code" / "projects"
    hosts = [shutil.copytree(projects, folder / name) for name in "abc"]
    for number, path in enumerate(sorted(projects.glob("*/*.jsonl"))):
        (hosts[number % 3] / path.relative_to(projects)).unlink()
    return build(folder, [[host] for host in hosts])


@pytest.fixture(params=["written", "sampled"])
def fleet(request):
    if request.param == "sampled" and not request.config.getoption("--long"):
        pytest.skip("runs with --long")
    return request.getfixturevalue(request.param)


def ask(python, program, folder):
    environment = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": python}
    done = subprocess.run(
        [python, "-c", program], input=json.dumps(STATEMENTS), cwd=folder, env=environment,
        capture_output=True, text=True, timeout=600,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


def test_adding_up_the_logs_would_count_too_much(fleet):
    assert all(fleet.answers)
    assert sum(fleet.tokens_of_each_log) > sum(row[3] or 0 for row in fleet.answers[0]) > max(fleet.tokens_of_each_log)


def test_duckdb_gives_the_answers_of_sqlite(fleet):
    (opening,) = blocks(PAGE, "python duckdb")
    assert ask(sys.executable, opening + ASK.format(fetch="fetchall"), fleet.folder) == fleet.answers


@pytest.mark.skipif("SPARK_PYTHON" not in os.environ, reason="set SPARK_PYTHON to a Python that has pyspark")
def test_spark_gives_the_answers_of_sqlite(fleet):
    (opening,) = blocks(PAGE, "python spark")
    program = SPARK_ON_LOOPBACK + opening + ASK.format(fetch="collect")
    assert ask(os.environ["SPARK_PYTHON"], program, fleet.folder) == fleet.answers
