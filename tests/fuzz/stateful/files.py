"""Each answer that calls a tool writes its text into a file of its own. `blame` and `files` must know that file."""

from eventlog.reports.code.blame import Source, blame
from eventlog.reports.code.versions import versions
from tests.fuzz.stateful.ledger import MASK
from tests.fuzz.stateful.transcripts import ClaudeTranscript, new_transcripts

# Only these have the calls' results, without which nothing was written.
DOORS_WITH_RESULTS = {name for name, file in new_transcripts().items() if isinstance(file, ClaudeTranscript)}


def faults_in_files(db, ledger):
    for message, entry in ledger.entries.items():
        if not message.calls_a_tool or entry.is_misread:
            continue
        path = f"/srv/notes/{message.number}.txt"
        found = versions(db, path)
        [line] = blame(db, Source(path, f"{message.text}\n"))
        has_result = any(door.removeprefix("pushed ") in DOORS_WITH_RESULTS for door, _ in entry.records)
        if len(found) > 1:
            yield f"MISCOUNTED: {path} was written once, but has the versions {found}"
        elif entry.state == "erased" and (line.author or any(version.after for version in found)):
            yield f"READABLE: {path} was erased, but has the versions {found} and the author {line.author}"
        elif entry.state == "held" and has_result:
            if not (text := found and found[0].after) or text.content.removesuffix("\n") not in entry.texts:
                yield f"MISSING: {path} should read {sorted(entry.texts)}, but has the versions {found}"
            elif bool(text.doubts) != (MASK in text.content):
                yield f"ALTERED: {path} reads {text}"
            elif text.content == f"{message.text}\n" and not (line.author and message.family in line.author.session_id):
                yield f"MISSING: {path} is blamed on {line.author}"
