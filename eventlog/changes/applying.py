"""Working out a file's text on one side of a change from its text on the other."""

from collections.abc import Sequence

from eventlog.changes.change import Change, Doubt, Replacement, Text
from eventlog.changes.lines import Hunk, essence, split


class Misfit(Exception):
    """The change can't have been made to this text, so the file held something else."""


def forwards(change: Change, before: Text) -> Text | None:
    """None if too little is known of the change, or if it could fit in several ways. Raises Misfit."""
    if change.appended is not None:
        return Text((before.content or "") + change.appended, before.doubts | change.doubts)
    return _applied(change, before, change.replacements, change.hunks)


def backwards(change: Change, after: Text) -> Text | None:
    if change.appended is not None:
        rest = (after.content or "").removesuffix(change.appended)
        if rest == after.content and change.appended:
            raise Misfit
        return Text(rest, after.doubts | change.doubts) if rest else None
    # Undoing a replacement of every occurrence is sure only if there is just one.
    replacements = [Replacement(new, old) for old, new, _ in reversed(change.replacements)]
    return _applied(change, after, replacements, [hunk.reversed() for hunk in change.hunks])


def _applied(change: Change, text: Text, replacements: Sequence[Replacement], hunks: Sequence[Hunk]) -> Text | None:
    if change.moved_from or not (replacements or hunks):
        return None
    if text.content is None or not _resembles(text.content, [(hunk.old_start, hunk.old) for hunk in hunks]):
        raise Misfit
    if replacements and essence(replacements[0].old) not in "".join(text.content.split()):
        raise Misfit
    content, doubts = text.content, text.doubts | change.doubts
    # Agents take a change that is written with LF, and keep a file's CRLF.
    given = [*(old + new for old, new, _ in replacements), *(line for hunk in hunks for line in hunk.lines)]
    is_converted = "\r\n" in content and not any("\r\n" in part for part in given)
    if is_converted:
        doubts |= {Doubt.LINE_ENDINGS} if content.count("\r\n") != content.count("\n") else set()
        content = content.replace("\r\n", "\n")
    result = _replaced(content, replacements) if replacements else None
    if result is None and hunks and change.hunk_doubts is not None:
        result = _patched(content, hunks)
        doubts |= change.hunk_doubts & {Doubt.FINAL_NEWLINE}  # The text itself has settled the others.
    if result is None or not _resembles(result, [(hunk.new_start, hunk.new) for hunk in hunks]):
        return None
    return Text(result.replace("\n", "\r\n") if is_converted else result, doubts)


def _resembles(content: str, excerpts: list[tuple[int | None, list[str]]]) -> bool:
    """Whether a text has these lines where the agent saw them, white space aside."""
    lines = content.split("\n")
    return all(
        essence("".join(lines[start : start + len(excerpt)])) == essence("".join(excerpt))
        for start, excerpt in excerpts
        if start is not None
    )


def _replaced(content: str, replacements: Sequence[Replacement]) -> str | None:
    for old, new, is_everywhere in replacements:
        first = content.find(old)
        if not old or first < 0 or not (is_everywhere or first == content.rfind(old)):
            return None
        content = content.replace(old, new)
    return content


def _patched(content: str, hunks: Sequence[Hunk]) -> str | None:
    lines, reached = split(content), 0
    result: list[str] = []
    for hunk in hunks:
        old = hunk.old
        starts = range(reached, len(lines)) if hunk.old_start is None else [hunk.old_start]
        fitting = [start for start in starts if lines[start : start + len(old)] == old]
        if len(fitting) != 1:
            return None
        result += lines[reached : fitting[0]] + hunk.new
        reached = fitting[0] + len(old)
    return "".join(result + lines[reached:])
