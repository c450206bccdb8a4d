"""Work whose cost should not depend on the size of the log, in a small log and in one ten times its size."""

from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

from eventlog import ConversationMessage, EventLog, checkpoint, import_transcripts, prune, redact
from tests.benchmarks.commands import emptied, eventlog, size_mb
from tests.benchmarks.measure import in_turns, show, timed
from tests.support import claude_answer, claude_call, claude_prompt, claude_result, write
from tests.viewer.support import serving

DAY = "2031-01-15"  # After every real transcript.
SESSIONS_THAT_DAY = 20
TURNS_IN_EACH = 10


def a_days_work(folder):
    for session in (f"day-{number:02}" for number in range(SESSIONS_THAT_DAY)):
        lines = []
        for turn in range(TURNS_IN_EACH):
            name = f"{session}-{turn}"
            fields = {"session": session, "timestamp": f"{DAY}T09:{turn:02}:00.000Z"}
            lines += [claude_prompt(f"{name}a", "Run it", **fields), claude_call(f"{name}b", name, **fields)]
            lines += [
                claude_result(f"{name}c", name, "ok " * 300, **fields),
                claude_answer(f"{name}d", "Done", **fields),
            ]
        title = {"type": "summary", "summary": f"The work of {session}", "leafUuid": f"{session}-0d"}
        write(folder / f"{session}.jsonl", *lines, title)
    return folder


def merging_one_message(folder, runs, corpus, large_corpus):
    def merge(theirs, ours):
        with EventLog(theirs / "log.db") as log:
            log.append("new", ConversationMessage.user_text("One more"))
        return eventlog(ours, "import", theirs / "log.db")[0]

    contenders = {}
    for source in (large_corpus, corpus):
        theirs, ours = emptied(folder / source.name), emptied(folder / f"{source.name}-merged")
        eventlog(theirs, "import", source)
        print(f"\nThe first merge of {size_mb(source):,.0f} MB took {merge(theirs, ours):.1f} s")
        contenders[f"{size_mb(source):,.0f} MB"] = partial(merge, theirs, ours)
    show("Merging one new message", "s", in_turns(runs, contenders))


def same_work_in_both(folder, runs, corpus, large_corpus):
    day, logs = a_days_work(folder / "day"), {}
    for source in (large_corpus, corpus):
        data = logs[f"{size_mb(source):,.0f} MB"] = emptied(folder / source.name)
        seconds, peak = eventlog(data, "import", source)
        print(
            f"\nImported {size_mb(source):,.0f} MB in {seconds:.1f} s, with {peak:.0f} MB, into {size_mb(data):,.0f} MB"
        )
        with EventLog(data / "log.db") as log:
            (data / "earlier").write_text(checkpoint(log))
            import_transcripts(log, day)

    def compare(title, unit, work):
        show(title, unit, in_turns(runs, {name: lambda data=data: work(data) for name, data in logs.items()}))

    for report in ("sessions", "turns", "actions", "tokens"):
        period = (report, "--since", DAY, "--until", DAY)
        compare(f"eventlog {report}, for one day", "s", lambda data, period=period: eventlog(data, *period)[0])
    compare("eventlog prove, of a small session", "s", lambda data: eventlog(data, "prove", "day-00")[0])
    compare(
        "A checkpoint from the last",
        "s",
        lambda data: eventlog(data, "checkpoint", "--checkpoint", data / "earlier")[0],
    )
    with ExitStack() as stack:
        viewers = {data: stack.enter_context(serving(data / "log.db", "--tz", "UTC")) for data in logs.values()}
        for page in ("/", "/sessions", "/actions", "/tools", "/calls"):

            def fetch(data, page=page):
                return 1000 * timed(lambda: viewers[data].get(page, since=DAY, until=DAY))

            compare(f"The viewer's {page}, for one day", "ms", fetch)
    unused = {data: (f"day-{number:02}" for number in range(SESSIONS_THAT_DAY)) for data in logs.values()}
    for remove in (redact, prune):

        def remove_one(data, remove=remove):
            with EventLog(data / "log.db") as log, patch("eventlog.audit.redaction.erase_old_bytes", return_value=None):
                return 1000 * timed(lambda: remove(log, session=next(unused[data])))

        compare(f"One session's {remove.__name__}, without compacting the file", "ms", remove_one)
