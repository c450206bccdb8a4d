"""The versions of a file: those that the log saw whole, and those that follow from them by applying edits."""

import posixpath
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from sqlite3 import Connection

from eventlog.changes.applying import Misfit, backwards, forwards
from eventlog.changes.calls import folder_in, joined
from eventlog.changes.change import OF_FORM, Change, Doubt, Text
from eventlog.changes.logged import arguments_of
from eventlog.errors import BadInput
from eventlog.model.payloads import MASK
from eventlog.reports.code.meanwhile import doubts_between
from eventlog.reports.code.touches import Touch, touches_of
from projections.edits import Call, file_name

IN_BETWEEN = frozenset({Doubt.COMMAND, Doubt.PERSON, Doubt.CONTRADICTED})

Step = Callable[[Text], Text | None]


@dataclass(frozen=True, slots=True)
class Version:
    """An edit or a whole read, with the file's text on both sides of it. None where the log can't tell."""

    session_id: str
    position: int
    turn_position: int | None
    occurred_at: str | None
    kind: str
    tool: str | None
    lines_added: int | None
    lines_removed: int | None
    before: Text | None
    after: Text | None


def versions(db: Connection, path: str, now: str | None = None) -> list[Version]:
    """Oldest first. `now` is the file's present text, if the caller has it: edits can be undone from there too."""
    found = history_of(db, path)
    return [
        Version(
            *(touch.session_id, touch.position, touch.turn_position, touch.occurred_at, touch.kind, touch.tool),
            *(touch.lines_added, touch.lines_removed, before, after),
        )
        for touch, (before, after) in zip(found, texts_around(db, found, now), strict=True)
    ]


def text_at(db: Connection, path: str, position: int, *, is_before: bool, now: str | None = None) -> Text:
    """The file just before or just after the action at a position."""
    found = history_of(db, path, keep=position)
    sides = zip(found, texts_around(db, found, now), strict=True)
    chosen = [texts for touch, texts in sides if touch.position == position]
    if not chosen:
        raise BadInput(f"no action at position {position} read or changed {path}")
    if (text := chosen[0][0] if is_before else chosen[-1][1]) is None:
        side = "before" if is_before else "after"
        raise BadInput(f"the log has too little of {path} to rebuild it as it was {side} position {position}")
    return text


def history_of(db: Connection, path: str, keep: int | None = None) -> list[Touch]:
    """The edits of a file and its whole reads. A read of a part is left out, unless it is at the position `keep`."""
    found = touches_of(db, path)
    found += _printings(db, path, {touch.session_id for touch in found})
    telling = (touch for touch in found if touch.kind == "edit" or touch.position == keep or touch.after)
    return sorted(telling, key=lambda touch: touch.order)


def text_before(db: Connection, touch: Touch) -> Text | None:
    """What the log last knew of a file before an edit. Only as much history is read as that takes."""
    needed = [touch]
    for earlier in reversed(touches_of(db, touch.path)):
        if earlier.order < touch.order and (earlier.kind == "edit" or earlier.after):
            needed.insert(0, earlier)
            if earlier.after or earlier.change.before:
                break
    return texts_around(db, needed)[-1][0]


def texts_around(db: Connection, found: Sequence[Touch], now: str | None = None) -> list[tuple[Text | None, ...]]:
    """The text before and after each touch of one file.

    What was seen whole is carried forwards and backwards: through each edit, and over the time between two touches.
    """
    if not found:
        return []
    seen = [text for touch in found for text in (touch.change.before, touch.after or _moved(db, touch))]
    seen.append(None if now is None else Text(now))
    gaps = [*(doubts_between(db, *pair) for pair in pairwise(found)), frozenset({Doubt.PERSON})]

    def steps(through: Callable[[Change, Text], Text | None]) -> list[Step]:
        return [
            step
            for touch, gap in zip(found, gaps, strict=True)
            for step in (
                _carrier(frozenset()) if touch.kind == "read" else partial(through, touch.change),
                _carrier(gap),
            )
        ]

    onward = _carried(seen, steps(forwards))
    seen = [carried if text else None for text, carried in zip(seen, onward, strict=True)]
    backward = _carried(seen[::-1], steps(backwards)[::-1])[::-1]
    best = [
        _checked(min(filter(None, pair), key=_unsureness, default=None)) for pair in zip(backward, onward, strict=True)
    ]
    return list(zip(best[:-1:2], best[1::2], strict=True))


def _carrier(doubts: frozenset[Doubt]) -> Step:
    return lambda text: text.doubting(*doubts)


def _carried(seen: Sequence[Text | None], steps: Sequence[Step]) -> list[Text | None]:
    """Fill in what was not seen. A step leads from each text to the next."""
    texts = [seen[0]]
    start = 1  # Of the texts that were worked out since one was seen.
    for step, actual in zip(steps, seen[1:], strict=True):
        previous = texts[-1]
        try:
            expected = step(previous) if previous else None
        except Misfit:
            expected = None
            if start < len(texts):  # The last one is now known to be wrong.
                texts[start:] = [*(text and _contradicted(text, previous) for text in texts[start:-1]), None]
        if actual and expected:
            is_confirmed = _have_same_lines(actual, expected)
            texts[start:] = [text and _judged(text, actual, expected, is_confirmed) for text in texts[start:]]
            actual = _in_better_form(actual, expected) if is_confirmed else actual
        texts.append(actual or expected)
        start = len(texts) if actual or not expected else start
    return texts


def _judged(text: Text, actual: Text, expected: Text, is_confirmed: bool) -> Text:
    """A text that was worked out, now that we see whether it led to what was really there."""
    if is_confirmed and text.doubts & IN_BETWEEN:
        confirmed = Text(text.content, (text.doubts - IN_BETWEEN) | actual.doubts)
        ends_alike = (text.content or "").endswith("\n") == (expected.content or "").endswith("\n")
        return _in_better_form(confirmed, actual) if ends_alike else confirmed
    return text if is_confirmed else _contradicted(text, expected)


def _contradicted(text: Text, wrong: Text | None) -> Text:
    """A text that led to a wrong one is in doubt too, unless there is already a doubt that explains it."""
    return text if wrong and wrong.doubts - OF_FORM else text.doubting(Doubt.CONTRADICTED)


def _have_same_lines(left: Text, right: Text) -> bool:
    if left.content is None or right.content is None:
        return left.content == right.content
    doubts = left.doubts | right.doubts
    return _without_form(left.content, doubts) == _without_form(right.content, doubts)


def _without_form(content: str, doubts: frozenset[Doubt]) -> str:
    content = content.replace("\r\n", "\n") if Doubt.LINE_ENDINGS in doubts else content
    content = content.removeprefix("\ufeff") if Doubt.BYTE_ORDER_MARK in doubts else content
    return content.removesuffix("\n") if Doubt.FINAL_NEWLINE in doubts else content


def _in_better_form(text: Text, other: Text) -> Text:
    """Take what an agent did not record, such as the line endings, from a neighbouring version.

    If the file may have changed between the two, that is only the best guess, and the doubt stays.
    """
    if text.content is None or other.content is None:
        return text
    content, model, settled = text.content, other.content, OF_FORM - other.doubts
    if Doubt.LINE_ENDINGS in text.doubts and "\r\n" in model:
        if model.count("\r\n") == model.count("\n"):
            content = content.replace("\r\n", "\n").replace("\n", "\r\n")
        else:
            settled -= {Doubt.LINE_ENDINGS}
    if Doubt.BYTE_ORDER_MARK in text.doubts and model.startswith("\ufeff"):
        content = "\ufeff" + content.removeprefix("\ufeff")
    if Doubt.FINAL_NEWLINE in text.doubts and model.endswith("\n") != content.endswith("\n"):
        if content.endswith("\n"):
            content = content[:-1].removesuffix("\r")
        elif Doubt.FINAL_NEWLINE in settled:
            content += "\r\n" if model.endswith("\r\n") else "\n"
    return Text(content, text.doubts if other.doubts - OF_FORM else text.doubts - settled)


def _unsureness(text: Text) -> tuple[int, int]:
    return len(text.doubts - OF_FORM), len(text.doubts)


def _checked(text: Text | None) -> Text | None:
    """Add the doubts that the text itself gives reason for."""
    signs = {MASK: Doubt.REDACTED, "\ufffd": Doubt.UNDECODED}
    return text and text.doubting(*(doubt for sign, doubt in signs.items() if sign in (text.content or "")))


def _moved(db: Connection, touch: Touch) -> Text | None:
    """The text of a file that a patch moved here. The change before it in the same call removed the old one."""
    change = touch.change
    if not change.moved_from:
        return None
    sql = """
        SELECT path FROM file_rows WHERE session_id = ? AND (position, number, part) < (?, ?, ?) AND name = ?
        ORDER BY position DESC, number DESC, part DESC LIMIT 1
    """
    place = (touch.session_id, touch.position, touch.number, touch.part, file_name(change.moved_from))
    removals = [
        other for (path,) in db.execute(sql, place) for other in touches_of(db, path) if other.order < touch.order
    ]
    text = text_before(db, removals[-1]) if removals else None
    if text is None or not change.hunks:
        return text
    with suppress(Misfit):
        return forwards(Change(touch.path, hunks=change.hunks, hunk_doubts=change.hunk_doubts), text)
    return None


def _printings(db: Connection, path: str, session_ids: set[str]) -> list[Touch]:
    """Each `cat FILE` in these sessions, which is how an agent with no tool for it reads a file."""
    sql = """
        SELECT own.position, own.block, result_position, result_block, target, folder, occurred_at, name, number,
            (SELECT max(position) FROM turn_spans WHERE session_id = ?1 AND position <= own.position)
        FROM action_rows AS own JOIN session_facts USING (session_id) CROSS JOIN tool_pairings AS calls
            ON (calls.session_id, call_position, call_block) = (own.session_id, own.position, own.block)
        WHERE own.session_id = ?1 AND kind = 'command' AND target LIKE 'cat %' AND instr(target, ?2)
            AND exit_code = 0 AND NOT inherited
    """
    found = []
    for session_id in session_ids:
        for *place, command, start, time, tool, number, turn in db.execute(sql, (session_id, file_name(path))):
            file, call = command.removeprefix("cat ").strip("'\""), Call(*place)
            folder = joined(start or "", folder_in(arguments_of(db, call)))
            is_plain = command in (f"cat {shlex.quote(file)}", f"cat '{file}'", f'cat "{file}"')
            if is_plain and posixpath.normpath(joined(folder, file)) == path:
                found.append(Touch(db, call, session_id, turn, time, "read", path, tool, number=number))
    return found
