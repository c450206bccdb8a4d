"""Appending and reading, in process."""

import asyncio
import itertools
import json
import random
import sqlite3
from contextlib import closing
from importlib.util import find_spec

from eventlog import ConversationMessage, EventLog, TokenUsage
from tests.benchmarks.measure import in_turns, show, timed

COUNT = 2000
BATCH = 1000
READS = 10

_words = random.Random(0)
TEXTS = [" ".join(f"{_words.getrandbits(28):07x}" for _ in range(128)) for _ in range(COUNT)]
MESSAGES = [
    ConversationMessage.assistant_text(text, TokenUsage(900, 250)) if n % 2 else ConversationMessage.user_text(text)
    for n, text in enumerate(TEXTS)
]
ITEMS = [message.to_dict() for message in MESSAGES]  # Every contender stores the same JSON.
_numbers = itertools.count()


def each_us(work, count=COUNT):
    return timed(work) / count * 1e6


def new_file(folder):
    return folder / f"{next(_numbers)}.db"


def append_singly(path, session=None):
    with EventLog(path) as log:
        session = session or f"s{next(_numbers)}"
        return each_us(lambda: [log.append(session, message) for message in MESSAGES])


def append_in_batches(log, session, count=COUNT):
    for start in range(0, count, BATCH):
        log.append(session, *MESSAGES[start % COUNT :][:BATCH])


def bare_insert(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
        db.execute("CREATE TABLE events (position INTEGER PRIMARY KEY, session_id TEXT, data TEXT)")
        sql = "INSERT INTO events (session_id, data) VALUES ('s', ?)"
        return each_us(lambda: [db.execute(sql, (json.dumps(item),)) for item in ITEMS])


def sqlite_session(path):
    from agents import SQLiteSession

    return closing(SQLiteSession("s", path))


def sqlite_session_append(path):
    async def append(session):
        for item in ITEMS:
            await session.add_items([item])

    with sqlite_session(path) as session:
        return each_us(lambda: asyncio.run(append(session)))


def appending(folder, runs):
    def batched():
        with EventLog(new_file(folder)) as log:
            return each_us(lambda: append_in_batches(log, "s"))

    contenders = {
        "eventlog": lambda: append_singly(new_file(folder)),
        "bare sqlite3 insert": lambda: bare_insert(new_file(folder)),
        "eventlog, in batches of 1,000": batched,
    }
    if find_spec("agents"):
        contenders["OpenAI Agents SQLiteSession"] = lambda: sqlite_session_append(new_file(folder))
    show("A durable append of 1 KB", "µs", in_turns(runs, contenders))


def growth(folder, runs):
    large = new_file(folder)
    with EventLog(large) as log:
        append_in_batches(log, "long", 100_000)
        for number in range(900):
            append_in_batches(log, f"short-{number}", BATCH)
    medians = in_turns(
        runs,
        {
            "in an empty log": lambda: append_singly(new_file(folder)),
            "in a log of a million events": lambda: append_singly(large),
            "there, in a session of 100,000": lambda: append_singly(large, "long"),
        },
    )
    large.unlink()
    empty = {"in an empty log": medians.pop("in an empty log")}
    for name, median in medians.items():
        show("A durable append as the log grows", "µs", {name: median} | empty)


def reading(folder, runs):
    def rate(read):
        assert len(read()) == COUNT
        return lambda: each_us(lambda: [len(read()) for _ in range(READS)], COUNT * READS)

    with EventLog(new_file(folder)) as log:
        append_in_batches(log, "s")
        contenders = {"eventlog, typed": rate(lambda: log.session("s").messages)}
        if find_spec("agents"):
            session, runner = sqlite_session(new_file(folder)).thing, asyncio.new_event_loop()
            runner.run_until_complete(session.add_items(ITEMS))
            contenders["SQLiteSession, plain dicts"] = rate(lambda: runner.run_until_complete(session.get_items()))
        if find_spec("eventsourcing"):
            from tests.benchmarks.eventsourcing_peer import stored_conversation

            contenders["eventsourcing"] = rate(stored_conversation(new_file(folder), ITEMS))
        show("Rebuilding a session of 2,000 messages, for each message", "µs", in_turns(runs, contenders))


PARTS = {"append": appending, "growth": growth, "read": reading}
