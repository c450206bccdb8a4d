"""The files that a session changed, each with one patch for all that it did to the file."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from sqlite3 import Connection

from eventlog.changes.applying import Misfit, backwards, forwards
from eventlog.changes.change import NO_FILE, OF_FORM, Change, Doubt, Text
from eventlog.changes.lines import Hunk, split
from eventlog.model.payloads import MASK
from eventlog.reports.code.meanwhile import count_writing, doubts_between
from eventlog.reports.code.patches import composed, patch
from eventlog.reports.code.touches import Touch, touches
from eventlog.reports.code.versions import IN_BETWEEN, history_of, texts_around
from projections import Filters
from projections.token_report import sum_known

_Texts = dict[tuple[str, int, int, int], tuple[Text | None, ...]]  # Before and after each touch, by its order.


@dataclass(frozen=True, slots=True)
class ChangedFile:
    path: str | None  # None for the edits whose path was erased.
    name: str | None  # Its path from the session's folder, which the patch uses. None if it is outside.
    edits: int
    lines_added: int | None
    lines_removed: int | None
    first_position: int
    last_position: int
    patch: str | None  # None if it can't be rebuilt, and empty if the session left the file as it found it.
    doubts: frozenset[Doubt]


@dataclass(frozen=True, slots=True)
class SessionChanges:
    files: list[ChangedFile]
    writing_commands: int  # Commands that may have changed other files, which the log does not show.

    @property
    def patch(self) -> str:
        """One patch for all the files that could be rebuilt, inside the session's folder."""
        parts = [file.patch for file in self.files if file.patch and file.name]
        # git misreads what follows its own header.
        return "".join(sorted(parts, key=lambda part: part.startswith("diff")))


def session_changes(
    db: Connection, session_id: str, read_now: Callable[[str], str | None] = lambda _: None
) -> SessionChanges:
    """With its subagents. `read_now` gives a file's present text, if the caller has it."""
    family = Filters(session_id, subagents=True)
    by_path: dict[str | None, list[Touch]] = {}
    for edit in touches(db, f"kind = 'edit' AND {family.where('session_id')}", family.parameters):
        by_path.setdefault(None if edit.path == MASK else edit.path, []).append(edit)
    (folder,) = db.execute("SELECT (SELECT folder FROM session_facts WHERE session_id = ?)", (session_id,)).fetchone()
    files = []
    for path, edits in sorted(by_path.items(), key=lambda item: item[0] or ""):
        name = path and _name_in(folder, path)
        text, doubts = _patch_of(db, name or path, edits, read_now(path)) if path else (None, frozenset[Doubt]())
        counts = [sum_known([edit.lines_added for edit in edits]), sum_known([edit.lines_removed for edit in edits])]
        positions = edits[0].position, edits[-1].position
        files.append(ChangedFile(path, name, len(edits), counts[0], counts[1], *positions, text, doubts))
    sql = f"SELECT target FROM action_rows WHERE kind = 'command' AND {family.where('session_id')}"
    return SessionChanges(files, count_writing(command for (command,) in db.execute(sql, family.parameters)))


def _name_in(folder: str | None, path: str) -> str | None:
    path = path.replace("\\", "/")
    name = path.removeprefix(folder.replace("\\", "/").rstrip("/") + "/") if folder else path
    return None if name.startswith(("/", "~", "../")) or name[1:2] == ":" else name


def _patch_of(db: Connection, name: str, edits: list[Touch], now: str | None) -> tuple[str | None, frozenset[Doubt]]:
    """From the file's whole texts where they are sure, else from the edits' own diffs, else from a text in doubt."""
    history = history_of(db, edits[0].path)
    texts = dict(zip((touch.order for touch in history), texts_around(db, history, now), strict=True))
    before, after = texts[edits[0].order][0], texts[edits[-1].order][1]
    changes = [edit.change for edit in edits]
    if changes[0].before is None and (changes[0].after or changes[0].moved_from) and edits[0].order == history[0].order:
        before = before or (NO_FILE.doubting(Doubt.MAY_HAVE_EXISTED) if changes[0].after != NO_FILE else None)
    if not (before and after) or (before.doubts | after.doubts) & IN_BETWEEN:
        if found := _from_diffs(db, name, edits):
            return found
        # A text in doubt is replaced by one that follows from the other side, so that both tell the same story.
        if after and not (before and len(before.doubts - OF_FORM) <= len(after.doubts - OF_FORM)):
            before = _through(backwards, changes[::-1], after) or before
        elif before:
            after = _through(forwards, changes, before) or after
    if not (before and after):
        return None, frozenset()
    doubts = before.doubts | after.doubts
    between = frozenset[Doubt]().union(*(_changed_between(db, history, texts, *pair) for pair in pairwise(edits)))
    if between & {Doubt.SHARED, Doubt.PERSON}:
        # The two ends differ by someone else's work too, and undoing the session must not undo that.
        if undone := _through(backwards, map(_unnumbered, reversed(changes)), after):
            before = undone
        elif Doubt.SHARED in between:
            return None, frozenset({Doubt.SHARED})
    doubts |= between - {Doubt.PERSON}
    old, new = (None if text.content is None else split(text.content) for text in (before, after))
    return _unless_erased(patch(name, old, new), doubts - {Doubt.REDACTED})


def _from_diffs(db: Connection, name: str, edits: list[Touch]) -> tuple[str | None, frozenset[Doubt]] | None:
    changes = [edit.change for edit in edits]
    if any(change.hunk_doubts is None or change.moved_from or not change.hunks for change in changes):
        return None
    if (lines := composed(change.hunks for change in changes)) is None:
        return None
    gaps = (doubts_between(db, *pair) for pair in pairwise(edits))
    doubts = frozenset[Doubt]().union(*(change.hunk_doubts or () for change in changes), *gaps)
    return _unless_erased(patch(name, *lines), doubts)


def _unless_erased(text: str, doubts: frozenset[Doubt]) -> tuple[str | None, frozenset[Doubt]]:
    """A patch with a mask in it would not apply, or would write the mask into the file."""
    return (None, frozenset({Doubt.REDACTED})) if MASK in text else (text, doubts)


def _through(step: Callable[[Change, Text], Text | None], changes: Iterable[Change], start: Text) -> Text | None:
    text: Text | None = start
    try:
        for change in changes:
            text = text and step(change, text)
    except Misfit:
        return None
    return text


def _unnumbered(change: Change) -> Change:
    """The change, to be found by its text, since other edits may have moved its lines."""
    if change.replacements and all(new for _, new, _ in change.replacements):
        return replace(change, hunks=())
    return replace(change, hunks=[Hunk(hunk.lines) for hunk in change.hunks])


def _changed_between(db: Connection, history: list[Touch], texts: _Texts, earlier: Touch, later: Touch) -> set[Doubt]:
    """Why an edit found the file otherwise than the session's edit before it had left it, if it did."""
    left, found = texts[earlier.order][1], texts[later.order][0]
    if left and found and _plain(left) == _plain(found):
        return set()
    if any(touch.kind == "edit" and earlier.order < touch.order < later.order for touch in history):
        return {Doubt.SHARED}
    return {Doubt.CONTRADICTED, *doubts_between(db, earlier, later) & {Doubt.PERSON}} if left and found else set()


def _plain(text: Text) -> list[str]:
    return (text.content or "").removeprefix("\ufeff").splitlines()
