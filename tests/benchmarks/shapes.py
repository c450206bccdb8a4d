"""Work of awkward shapes, at one size and at ten times that size."""

import itertools
import json
import os
from functools import partial

from eventlog import ConversationMessage, EventLog, import_transcripts, verify
from tests.benchmarks.commands import eventlog
from tests.benchmarks.measure import in_turns, show, timed
from tests.formats import builders as codex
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


def _claude_message(number, text):
    build = claude_answer if number % 2 else claude_prompt
    return [build(f"u{number}", text, parentUuid=f"u{number - 1}")]


def _claude_compaction(number, text):
    kept = {"preservedMessages": {"anchorUuid": f"u{number}", "uuids": [f"u{number - 2}", f"u{number - 1}"]}}
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": f"b{number}", "compactMetadata": kept}
    summary = claude_prompt(f"u{number}", text, parentUuid=f"b{number}", isCompactSummary=True)
    return [boundary | {"logicalParentUuid": f"u{number - 1}"}, summary]


def _codex_message(number, text):
    opening = [codex.meta(), codex.line("turn_context", model="gpt-5")] if number == 0 else []
    said = (
        [codex.said("assistant", text), codex.count(1100 * number, 2200)] if number % 2 else [codex.said("user", text)]
    )
    return codex.stamped(number, *opening, *said, step=0)


def _codex_compaction(number, text):
    return codex.stamped(number, codex.line("compacted", message=text, replacement_history=[]))


# For each: what the transcript is made of, what it ends with, and what it then gains.
GROWTH = {
    "one more line of Claude Code": (_claude_message, _claude_message, _claude_message),
    "a compaction of Claude Code": (_claude_message, _claude_message, _claude_compaction),
    "one more line of Codex": (_codex_message, _codex_message, _codex_message),
    "one more line of Codex, after a compaction": (_codex_message, _codex_compaction, _codex_message),
}


def one_more_line(folder, runs):
    """As the Stop hook does after every turn: a new process, and a transcript that has gained a line."""

    def lines(build, number):
        return jsonl(*build(number, f"{number} {os.urandom(200).hex()}"))

    def grow(data, path, build, numbers):
        with path.open("ab") as stream:
            stream.write(lines(build, next(numbers)))
        return eventlog(data, "import", path)[0]

    for title, (body, ending, gain) in GROWTH.items():
        contenders = {}
        for size in (50_000, 500):
            # Claude Code names a file after its session. Under another name it has to be searched for that.
            data, path = folder / f"log-{(run := next(_numbers))}", folder / f"in-{run}/s1.jsonl"
            write(path, *(lines(body, number) for number in range(size - 1)), lines(ending, size - 1))
            eventlog(data, "import", path)
            contenders[f"{size:,} messages"] = partial(grow, data, path, gain, itertools.count(size))
        show(f"Importing {title}", "s", in_turns(runs, contenders))


PARTS = {"shapes": shapes, "line": one_more_line}
