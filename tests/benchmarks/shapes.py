"""Work of awkward shapes, at one size and at ten times that size."""

import itertools
import json
import os
from functools import partial

from eventlog import ConversationMessage, EventLog, import_transcripts, verify
from tests.benchmarks.commands import eventlog
from tests.benchmarks.measure import in_turns, show, timed
from tests.support import claude_answer, claude_prompt, jsonl, write

say = ConversationMessage.user_text
_numbers = itertools.count()


def calls_with_one_id(log, count):
    call = ConversationMessage.assistant_with_tool_use("", "same", "ls", "{}")
    return timed(lambda: [log.append("s", say("Again"), call) for _ in range(count)])


def forks_of_forks(log, depth):
    def build():
        session_id = "root"
        for number in range(depth):
            log.append(session_id, say("On"), ConversationMessage.assistant_text("Yes"))
            session_id = log.fork(session_id, into=f"fork{number}")

    return timed(build)


def verifying_forks_of_forks(log, depth):
    forks_of_forks(log, depth)
    return timed(lambda: verify(log))


def rewrites(log, count):
    path = log.path.with_suffix(".jsonl")

    def rewrite(number):
        answer = claude_answer(f"a{number}", f"Try {number}", second=number + 1)
        import_transcripts(log, write(path, claude_prompt("u", "Begin"), answer))

    return timed(lambda: [rewrite(number) for number in range(count)])


def saves_of_a_growing_document(log, count):
    path, messages = log.path.with_suffix(".json"), []

    def save(number):
        role, text = ("user", "assistant")[number % 2], os.urandom(250).hex()
        messages.append({"role": role, "blocks": [{"type": "text", "text": text}]})
        path.write_text(json.dumps({"version": 1, "messages": messages}))
        import_transcripts(log, path)

    return timed(lambda: [save(number) for number in range(count)])


SHAPES = {
    calls_with_one_id: 5000,
    forks_of_forks: 500,
    verifying_forks_of_forks: 500,
    rewrites: 600,
    saves_of_a_growing_document: 200,
}


def shapes(folder, runs):
    for work, size in SHAPES.items():
        sizes_mb = {}

        def once(size, work=work, sizes_mb=sizes_mb):
            with EventLog(folder / f"{next(_numbers)}.db", synchronous="NORMAL") as log:
                seconds = work(log, size)
            sizes_mb[size] = log.path.stat().st_size / 1e6
            return seconds

        medians = in_turns(runs, {f"{each:,}": lambda each=each: once(each) for each in (size, size // 10)})
        show(f"{work.__name__.replace('_', ' ').capitalize()}, in a log of {sizes_mb[size]:.1f} MB", "s", medians)
    line = write(folder / "lists.jsonl", claude_prompt("u", "Hello"), b'{"a":[' + b"[]," * (20 * 2**20) + b"[]]}\n")
    seconds, peak = eventlog(folder / "lists", "import", line)
    show(f"A line of 60 MiB of empty lists, with at most {peak:.0f} MB of memory", "s", {"eventlog import": seconds})


def one_more_line(folder, runs):
    """As the Stop hook does after every turn: a new process, and a transcript that has gained a line."""

    def line(number):
        build = claude_answer if number % 2 else claude_prompt
        return jsonl(build(f"u{number}", f"{number} {os.urandom(200).hex()}", parentUuid=f"u{number - 1}"))

    def grow(data, path, numbers):
        with path.open("ab") as stream:
            stream.write(line(next(numbers)))
        return eventlog(data, "import", path)[0]

    contenders = {}
    for size in (50_000, 500):
        # Claude Code names a file after its session. Under another name it has to be searched for that.
        data, path = folder / str(size), write(folder / f"in-{size}/s1.jsonl", *map(line, range(size)))
        eventlog(data, "import", path)
        contenders[f"{size:,} messages"] = partial(grow, data, path, itertools.count(size))
    show("Importing one more line", "s", in_turns(runs, contenders))


PARTS = {"shapes": shapes, "line": one_more_line}
