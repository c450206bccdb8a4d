"""Reading a call's changes from the log. The text of files is read from events and source records, and kept nowhere."""

from collections.abc import Iterator
from contextlib import suppress
from sqlite3 import Connection
from typing import Any

from eventlog.changes.calls import arguments_in, changes_in, command_in, in_folder
from eventlog.changes.change import Change, Text, known
from eventlog.changes.records import completed, details_in, text_printed, text_read
from eventlog.errors import BadInput, StorageError
from eventlog.model.fields import Record
from eventlog.model.jsontext import from_data, parse_json, readable
from eventlog.store.records import unpack
from projections.edits import Call, Edit
from projections.origins import origin_of


def edits_of(db: Connection, call: Call) -> list[Edit]:
    """What the `edits` view keeps of a call."""
    return [
        Edit(
            readable(change.path),
            *change.counts(),
            change.written(),
            is_provisional=_is_provisional(change),
            survives_failure=change.survives_failure,
        )
        for change in changes_of(db, call)
    ]


def _is_provisional(change: Change) -> bool:
    """Only its result can tell what a whole write replaced, or how often a text was found."""
    return bool(change.after) or any(replacement.is_everywhere for replacement in change.replacements)


def changes_of(db: Connection, call: Call) -> list[Change]:
    form = _form(db, call.position)
    if call.block is None:  # A step of a script, which only its record describes.
        details = details_in(_record(db, call.position), None) or {}
        if form["kind"] == "edit":
            return [completed(Change(form["target"]), details)] if known(form["target"]) else []
        if "apply_patch" in form["target"]:  # Its edits are events of their own.
            return []
        folder = (known(details.get("cwd")) or "").removeprefix("file://")
        return in_folder(folder, changes_in("", {"command": form["target"]}))
    block = form["blocks"][call.block]
    arguments = arguments_in(block["input"])
    changes = changes_in(block["name"], arguments)
    if changes and command_in(arguments):  # Claude Code's shell stays in the folder that an earlier command went to.
        changes = in_folder(known(_record(db, call.position).get("cwd")) or "", changes)
    details = _details(db, call, block["id"]) if changes else {}
    return [completed(change, details) for change in changes]


def text_seen(db: Connection, call: Call) -> Text | None:
    """The whole text that a read or a `cat` gave, if it did."""
    if call.block is None or call.result_position is None:
        return None
    block = _form(db, call.position)["blocks"][call.block]
    result = _form(db, call.result_position)["blocks"][call.result_block]
    if result.get("attachments") or result.get("spill"):
        return None
    arguments = arguments_in(block["input"])
    if "path" not in arguments and command_in(arguments):
        return text_printed(block["name"], result["output"])
    return text_read(block["name"], arguments, result["output"], _details(db, call, block["id"]))


def arguments_of(db: Connection, call: Call) -> dict[str, Any]:
    return {} if call.block is None else arguments_in(_form(db, call.position)["blocks"][call.block]["input"])


def _form(db: Connection, position: int) -> dict[str, Any]:
    (data,) = db.execute("SELECT data FROM events WHERE position = ?", (position,)).fetchone()
    return from_data(data)


def _details(db: Connection, call: Call, call_id: str) -> Record:
    found = (details_in(record, call_id) for record in _records_about(db, call))
    details = next(filter(None, found), None)
    if details is None and call.result_position:  # claw-code gives the model what Claude Code keeps to itself.
        details = arguments_in(_form(db, call.result_position)["blocks"][call.result_block]["output"])
        return details if "structuredPatch" in details else {}
    return details or {}


def _records_about(db: Connection, call: Call) -> Iterator[Record]:
    """That of the result, and those between the call and the result in which Codex tells of a patch."""
    if call.result_position is None:
        return
    yield _record(db, call.result_position)
    sql = """
        SELECT position FROM events WHERE session_id = (SELECT session_id FROM events WHERE position = ?1)
        AND version > (SELECT version FROM events WHERE position = ?1)
        AND version < (SELECT version FROM events WHERE position = ?2)
        AND type = 'record' AND (data LIKE '%patch_apply_end%' OR data LIKE '%FileChange%')
    """
    for (position,) in db.execute(sql, (call.position, call.result_position)).fetchall():
        yield _record(db, position)


def _record(db: Connection, position: int) -> Record:
    """The source record that an event came from. It is empty if there is none, as for a recorded or pruned event."""
    (event_id,) = db.execute("SELECT event_id FROM events WHERE position = ?", (position,)).fetchone()
    sql = """
        SELECT record, data FROM events JOIN sources USING (position)
        WHERE event_id > ?1 AND event_id < ?1 || 'a' AND +position <= ?2
    """
    origin = origin_of(event_id)
    if origin and (row := db.execute(sql, (origin.record_prefix, position)).fetchone()):
        with suppress(BadInput, StorageError):  # `verify` reports a damaged one.
            record = parse_json(unpack(*row))
            return record if isinstance(record, dict) else {}
    return {}
