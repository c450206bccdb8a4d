"""What a log really holds, read as docs/schema.md describes it, and how that differs from its ledger."""

import sqlite3
from collections import Counter
from contextlib import closing
from difflib import ndiff
from pathlib import Path

import zstandard

from tests.fuzz.stateful.ledger import INPUT_TOKENS

INVENTED = "a message that nobody wrote"
# Positions and versions are left out, since they depend on the order of arrival.
REPORTS = {
    "sessions": "SELECT session_id, parent_session_id, agent, project, title, started_at, ended_at, message_count,"
    " status FROM sessions ORDER BY 1",
    "messages": "SELECT session_id, role, text, occurred_at, model FROM messages ORDER BY session_id, version",
    "responses": "SELECT session_id, output_tokens, input_tokens, occurred_at, model FROM responses ORDER BY 1, 2",
    "token_totals": "SELECT session_id, total_tokens, responses, unknown_responses FROM token_totals ORDER BY 1",
    "tool_calls": "SELECT session_id, tool_use_id, name, input, status, inherited FROM tool_calls ORDER BY 1, 2",
    "turns": "SELECT session_id, prompt, responses, tool_calls, total_tokens FROM turns ORDER BY session_id, position",
    "edits": "SELECT session_id, path, lines_added, lines_removed FROM edits ORDER BY session_id, position",
    "actions": "SELECT session_id, kind, target, status FROM actions ORDER BY session_id, position",
}


def opened(path):
    return closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True))


def query(db, sql, *parameters):
    return db.execute(sql, parameters).fetchall()


def column(db, sql, *parameters):
    return [value for (value,) in query(db, sql, *parameters)]


def reports(path):
    with opened(path) as db:
        return [f"{name}: {row}" for name, sql in REPORTS.items() for row in query(db, sql)]


def assert_same_reports(expected, actual, what):
    differences = [line for line in ndiff(expected, actual) if line[0] in "-+"]
    assert not differences, "\n".join([f"DIFFERENT REPORTS {what}:", *differences])


def everything_in(db):
    """The bytes of the log's files and of its source records, by where they are."""
    path = Path(query(db, "PRAGMA database_list")[0][2])
    places = {file.name: file.read_bytes() for file in path.parent.glob(f"{path.name}*")}
    for position, data, packed in query(db, "SELECT position, data, record FROM sources JOIN events USING (position)"):
        dictionary = zstandard.ZstdCompressionDict(data.encode(), dict_type=zstandard.DICT_TYPE_RAWCONTENT)
        places[f"the record at {position}"] = zstandard.ZstdDecompressor(dict_data=dictionary).decompress(packed)
    return places


def readable(db, texts):
    places = everything_in(db) if texts else {}
    for text in sorted(texts):
        if found := [place for place, raw in places.items() if text.encode() in raw]:
            events = query(db, "SELECT position, session_id, type FROM events WHERE instr(data, ?)", text)
            yield f"READABLE: {text!r} is in {', '.join(found)}; events: {events}"


def faults_in_messages(db, ledger):
    rows = query(db, "SELECT session_id, text FROM messages")
    listed = set(column(db, "SELECT session_id FROM sessions"))
    if unlisted := {session_id for session_id, _ in rows} - listed:
        yield f"UNLISTED: `sessions` lacks {sorted(unlisted)}"
    if not any(entry.is_misread for entry in ledger.entries.values()):
        yield from (f"INVENTED: {session_id} has {text!r}" for session_id, text in rows if text == INVENTED)
    for message, entry in ledger.entries.items():
        # A text that has lost its word, or never had one, could be that of any message.
        if entry.state != "held" or entry.is_misread or not all(message.word in text for text in entry.texts):
            continue
        copies = Counter(session_id for session_id, text in rows if text in entry.texts)
        similar = [row for row in rows if message.word in (row[1] or "")]
        if not copies:
            yield f"{'ALTERED' if similar else 'MISSING'}: no message reads {sorted(entry.texts)}; similar: {similar}"
        elif max(copies.values()) > 1 and not any(door.startswith("request") for door, _ in entry.records):
            yield f"STORED TWICE: {similar}"


def faults_in_counts(db, ledger):
    responses = query(db, "SELECT output_tokens, input_tokens, session_id FROM responses WHERE output_tokens")
    calls = query(db, "SELECT tool_use_id, session_id FROM tool_calls WHERE NOT inherited")
    answers = {message.number: message for message in ledger.entries if message.role == "assistant"}
    yield from (f"MISCOUNTED: nobody gave the response {row}" for row in responses if row[0] not in answers)
    for number, message in answers.items():
        if (entry := ledger.entries[message]).is_misread:
            continue
        expected = " or ".join(map(str, sorted(entry.counts)))
        found = [row for row in responses if row[0] == number]
        if len(found) not in entry.counts or any(row[1] != INPUT_TOKENS for row in found):
            yield f"MISCOUNTED: {message.text!r} should be {expected} of `responses`, but (out, in, session) = {found}"
        found = [row for row in calls if row[0] == f"toolu_{number}"]
        if message.calls_a_tool and len(found) not in entry.counts:
            yield f"MISCOUNTED: {message.text!r} should be {expected} of `tool_calls`, but they have {found}"
    (total,) = column(db, "SELECT total(output_tokens) FROM token_totals")
    if total != (added := sum(row[0] for row in responses)):
        yield f"MISCOUNTED: `token_totals` has {total:g} output tokens, and `responses` {added}"
