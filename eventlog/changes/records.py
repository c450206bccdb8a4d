"""What agents write down about an edit or a read beside its result: the old text, a diff, the whole file."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from eventlog.changes.calls import arguments_in, is_only_a_path, replacement_in
from eventlog.changes.change import NO_FILE, Change, Doubt, Replacement, Text, known, text_of
from eventlog.changes.lines import Hunk, hunks_in
from eventlog.model.fields import Record

_AS_SHOWN = (Doubt.LINE_ENDINGS, Doubt.BYTE_ORDER_MARK)
_INDENTATION = re.compile(r"^(?:\t|  )[\t ]*", re.MULTILINE)
_NOTICE_CHARACTERS_MAX = 400
# What agents say at the start or the end of a read that is not the file's whole text.
_NOTICE = re.compile(
    r"has been truncated|Showing lines \d|more lines in file|\[Line \d+ is|too (large|long)|unchanged since|"
    r"binary (file|content)|Read (image|pdf|audio|video) file|<tool_output_masked>|<system-reminder>|"
    r"Project Context ---|\A(.*\n)?\s*1(\t|→|: | \| )|\A1\. |\A<(path|file)>|\AHere's the |\A\ndiff --git ",
    re.IGNORECASE,
)
_CUT = re.compile(r"\[truncated\]|truncated to \d+|\d \w+ truncated|truncated output|\[\.\.\. omitted", re.IGNORECASE)
_NUMBERED_FILE = re.compile(r"<content>\n((?:\d+: .*\n)*)\n\(End of file - total (\d+) lines\)")
_COMMAND_OUTPUT = re.compile(r"(?:Process exited with code|Exit code:) 0\n(?:.*\n){0,3}?Output:\n")


def details_in(record: Record, call_id: str | None) -> Record | None:
    """The part of a source record that tells what a call did. With no id, whichever call it is about."""
    match record:
        case {"toolUseResult": dict(details)} | {"tool_use_result": dict(details)}:  # Claude Code
            return details
        case {"payload": {"item": {"id": found} as details} | ({"call_id": found, "changes": _} as details)}:  # Codex
            return details if call_id in (None, found) else None
        case {"toolCallResult": {"resultDisplay": dict(details)}}:  # Qwen Code
            return details
        case {"message": {"role": "toolResult", "details": dict(details)}}:  # pi
            return details
        case {"data": {"toolCallId": _, "result": dict(details)}}:  # Copilot CLI
            return details
        case {"toolCalls": list(parts)} | {"parts": list(parts)} | {"messages": list(parts)}:
            return next(filter(None, (details_in(part, call_id) for part in parts)), None)
        case {"id": found, "resultDisplay": dict(details)} if found == call_id:  # Gemini CLI
            return details
        case {"callID": found, "state": {"metadata": dict(details)}} if found == call_id:  # OpenCode
            return details
    return None


def completed(change: Change, details: Record) -> Change:
    """A change that a call asked for, with what the agent says that it really did."""
    match details:
        case {"changes": dict(by_path)}:
            return _from_codex(change, by_path)
        case {"structuredPatch": list(hunks)}:
            return _from_claude_code(change, details, hunks)
        case {"newContent": new, "fileDiff": str(diff)} if known(new) is not None and not _is_shortened(details):
            if details.get("originalContent") is None or details.get("isNewFile", not details["originalContent"]):
                return Change(change.path, NO_FILE, text_of(new))
            doubts = (Doubt.LINE_ENDINGS,) if "isNewFile" in details else _AS_SHOWN  # Only Qwen Code drops the mark.
            before, after = (text_of(text, *doubts) for text in (details["originalContent"], new))
            return replace(change, before=before, after=after, hunks=hunks_in(diff))
        case {"exists": False}:
            return replace(change, before=NO_FILE)
        case {"patch": str(diff)} if change.replacements:
            return replace(change, hunks=hunks_in(diff), hunk_doubts=frozenset(_AS_SHOWN))
        case {"diff": str(diff)} | {"detailedContent": str(diff)} if change.replacements:
            return replace(change, hunks=hunks_in(diff))
    return change


def _is_shortened(details: Record) -> bool:
    return any(value is True for name, value in details.items() if "truncated" in name.lower())


def _from_codex(change: Change, by_path: Record) -> Change:
    ending = "/" + posixpath.normpath(change.path.replace("\\", "/")).lstrip("./")
    reports = {path: report for path, report in by_path.items() if isinstance(report, dict)}
    named = [(name, path) for path in reports for name in (path, known(reports[path].get("move_path"))) if name]
    # The call may give a relative path. Of those that end with it, the shortest is meant.
    fitting = [pair for pair in named if re.search(rf"(^|/)\.*{re.escape(ending[1:])}$", pair[0].replace("\\", "/"))]
    if not fitting:
        return change
    name, path = min(fitting, key=lambda pair: len(pair[0]))
    match reports[path]:
        case {"type": "add", "content": content}:
            return replace(change, after=text_of(content))
        case {"type": "delete", "content": content} if change.after in (None, NO_FILE):
            return replace(change, before=text_of(content), after=NO_FILE)
        case {"move_path": str()} if name == path:
            return replace(change, after=NO_FILE)
        case {"unified_diff": diff} if known(diff) is not None:
            moved_from = None if name == path else path
            return replace(change, hunks=hunks_in(diff), hunk_doubts=frozenset(), moved_from=moved_from)
    return change


def _from_claude_code(change: Change, details: Record, listed: list[Any]) -> Change:
    hunks = [hunk for hunk in map(_listed_hunk, listed) if hunk and hunk.lines]
    before = text_of(details.get("originalFile"), Doubt.LINE_ENDINGS)
    if change.after:
        before = NO_FILE if details.get("type") == "create" else before
        return replace(change, before=before, after=text_of(details.get("content")) or change.after, hunks=hunks)
    replacements = [done] if (done := replacement_in(details)) else change.replacements  # A person may amend it.
    match replacements:
        case [Replacement(old, "", is_everywhere)] if not old.endswith("\n"):
            # Where it deletes a text that ends a line, it deletes the line's end too.
            if sum(len(hunk.old) - len(hunk.new) for hunk in hunks) > old.count("\n"):
                replacements = [Replacement(f"{old}\n", "", is_everywhere)]
    hunks, hunk_doubts = _with_indentation(hunks, replacements)
    before = before if before and before.content else None  # An edit can't have been made to an empty text.
    return replace(change, before=before, replacements=replacements, hunks=hunks, hunk_doubts=hunk_doubts)


def _listed_hunk(hunk: object) -> Hunk | None:
    match hunk:
        case {"oldStart": int(old), "newStart": int(new), "lines": list(lines)}:
            return Hunk.numbered([f"{line}\n" for line in lines], old, new)
    return None


def _with_indentation(
    hunks: list[Hunk], replacements: Sequence[Replacement]
) -> tuple[list[Hunk], frozenset[Doubt] | None]:
    """Claude Code shows each tab of a line's indentation as two spaces. The call's own text tells which it was."""
    indentation = {*"".join(_INDENTATION.findall("\n".join(f"{old}\n{new}" for old, new, _ in replacements)))}
    if indentation == {" "} or not any(line[1:].startswith("  ") for hunk in hunks for line in hunk.lines):
        return hunks, frozenset({Doubt.LINE_ENDINGS})
    if indentation != {"\t"}:
        return hunks, None

    def with_tabs(line: str) -> str:
        return line[0] + re.sub(r"^(  )+", lambda spaces: "\t" * (len(spaces[0]) // 2), line[1:])

    restored = [hunk._replace(lines=[*map(with_tabs, hunk.lines)]) for hunk in hunks]
    return restored, frozenset({Doubt.LINE_ENDINGS, Doubt.INDENTATION})


def text_read(tool: str, arguments: Record, output: str, details: Record) -> Text | None:
    """The file's text, if a read gave all of it."""
    match details or arguments_in(output):
        case {"file": {"content": content, "startLine": 1, "numLines": shown, "totalLines": total}} if shown == total:
            return text_of(content, *_AS_SHOWN, *([] if details else [Doubt.FINAL_NEWLINE]))
        case {"type": _, "file": dict()}:
            return None
    if not is_only_a_path(arguments):
        return None
    if (found := _NUMBERED_FILE.search(output)) and found[1].count("\n") == int(found[2]):
        text = text_of(re.sub(r"^\d+: ", "", found[1], flags=re.MULTILINE), *_AS_SHOWN, Doubt.FINAL_NEWLINE)
    elif _gives_bare_text(tool, arguments) and output and not _has_notice(output):
        text = text_of(output, *(_AS_SHOWN if tool == "read_file" else ()))
    else:
        return None
    return text.doubting(Doubt.CUT) if text and _CUT.search(output) else text


def text_printed(tool: str, output: str) -> Text | None:
    """The file's text, from the output of `cat FILE`. Only Codex passes that on untrimmed."""
    header = _COMMAND_OUTPUT.search(output, 0, _NOTICE_CHARACTERS_MAX) if tool == "exec_command" else None
    return Text(output[header.end() :]) if header and not _CUT.search(output) else None


def _gives_bare_text(tool: str, arguments: Record) -> bool:
    """pi's, Copilot CLI's, Gemini CLI's and Qwen Code's tools do. Others of the same names add to it."""
    return tool in ("read", "view") or (
        tool == "read_file" and not arguments.keys().isdisjoint(("file_path", "absolute_path"))
    )


def _has_notice(output: str) -> bool:
    return bool(_NOTICE.search(f"{output[:_NOTICE_CHARACTERS_MAX]}\n{output[-_NOTICE_CHARACTERS_MAX:]}"))
