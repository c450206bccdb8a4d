"""For each line of a text, the edit that wrote it.

Lines are matched by what they say, so no commit, path or line number has to stay the same.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import IntEnum
from itertools import groupby
from sqlite3 import Connection
from typing import NamedTuple

from eventlog.changes.change import Change, Doubt
from eventlog.changes.lines import split
from eventlog.reports.code.matching import Claims, Matcher
from eventlog.reports.code.prompts import Author, Authors
from eventlog.reports.code.touches import Touch, edits_at, paths_ending, touches_of
from eventlog.reports.code.versions import history_of, text_before, texts_around
from eventlog.reports.names import projects_of
from projections import Filters
from projections.edits import file_name, fingerprints

# How many characters must agree, white space aside, to believe that an edit wrote them...
_IN_THE_FILE_MIN = 8  # ...in this file;
_IN_A_NAMESAKE_MIN = 40  # ...in a file of the same name, for that to be this file in another checkout;
_MOVED_MIN = 60  # ...in another file of the project.
_CONVINCING = 60  # More agreement than this adds nothing, and the newer edit wins.
_WRITINGS_MAX = 100  # A line that more edits wrote than this is boilerplate, and leads to none of them.
_CLOCK_SKEW = timedelta(minutes=5)


class Commit(NamedTuple):
    """The commit that git blames for a line. A rebase or an amendment moves only `committed_at`."""

    hash: str
    authored_at: datetime
    committed_at: datetime
    name: str  # The file's path in that commit.


@dataclass(frozen=True, slots=True)
class Source:
    """A text to blame, and what is known of where it is."""

    path: str
    text: str
    name: str | None = None  # Its path from the top of its checkout.
    commits: Mapping[int, Commit] = field(default_factory=dict)  # By line number.
    doubts: frozenset[Doubt] = frozenset()  # About its lines, if it was rebuilt from the log.
    before: tuple[str, int] | None = None  # For an old version: the time and position of the first edit it lacks.


@dataclass(frozen=True, slots=True)
class BlamedLine:
    line: int
    text: str
    author: Author | None  # None where no edit in the log explains the line.


@dataclass(frozen=True, slots=True)
class Run:
    """Neighbouring lines that one prompt wrote, or that nothing explains. `author` is that of the first."""

    author: Author | None
    lines: list[BlamedLine]


class _Place(IntEnum):
    """Where an edit was made. The nearer place wins."""

    ANOTHER_FILE = 0
    RENAMED = 1
    THIS_FILE = 2  # In whichever checkout.


class _Candidate(NamedTuple):
    edit: Touch
    claims: Claims
    place: _Place


def blame(db: Connection, source: Source, filters: Filters = Filters()) -> list[BlamedLine]:  # noqa: B008
    """`filters` says which sessions may be named."""
    lines = split(source.text)
    matcher = Matcher(lines)
    candidates = list(_candidates(db, source, matcher, filters))
    edits = _best_claimants(candidates, source.commits, len(lines))
    edits = _with_rest_of_commits(candidates, source.commits, matcher.essences, edits)
    edits = _with_short_lines(source.commits, matcher.essences, edits)
    authors = Authors(db)
    by_edit = {order: authors.of(edit) for order, edit in {edit.order: edit for edit in edits if edit}.items()}
    return [
        BlamedLine(number, line.removesuffix("\n").removesuffix("\r"), by_edit[edit.order] if edit else None)
        for number, (line, edit) in enumerate(zip(lines, edits, strict=True), 1)
    ]


def runs(lines: Iterable[BlamedLine]) -> list[Run]:
    def prompt_of(line: BlamedLine) -> object:
        return line.author and (line.author.session_id, line.author.turn_position, line.author.model)

    return [Run(group[0].author, group) for group in (list(group) for _, group in groupby(lines, prompt_of))]


def _best_claimants(candidates: list[_Candidate], commits: Mapping[int, Commit], count: int) -> list[Touch | None]:
    best: dict[int, tuple[tuple[object, ...], Touch]] = {}
    for edit, claims, place in candidates:
        for index, strength in claims.items():
            if timeliness := _timeliness(edit, commits.get(index + 1)):
                rank = (timeliness, place, min(strength, _CONVINCING), edit.order)
                if index not in best or rank > best[index][0]:
                    best[index] = rank, edit
    return [best[index][1] if index in best else None for index in range(count)]


def _with_rest_of_commits(
    candidates: list[_Candidate], commits: Mapping[int, Commit], essences: Sequence[str], edits: list[Touch | None]
) -> list[Touch | None]:
    """A line that an edit wrote needs no agreeing neighbours if that session wrote other lines of the same commit."""
    sessions = {
        (commits[number].hash, edit.session_id) for number, edit in enumerate(edits, 1) if edit and number in commits
    }
    writers: dict[str, list[Touch]] = defaultdict(list)
    for edit, _, place in sorted(candidates, key=lambda candidate: candidate.edit.order, reverse=True):
        if place is not _Place.ANOTHER_FILE:
            for line in edit.written:
                writers[line].append(edit)

    def writer_of(line: str, commit: Commit | None) -> Touch | None:
        if commit is None or len(line) < _IN_THE_FILE_MIN:
            return None
        fitting = (edit for edit in writers[line] if (commit.hash, edit.session_id) in sessions)
        return next((edit for edit in fitting if _timeliness(edit, commit)), None)

    return [edit or writer_of(essences[index], commits.get(index + 1)) for index, edit in enumerate(edits)]


def _timeliness(edit: Touch, commit: Commit | None) -> int:
    """0 for an edit that came too late to be in the commit, and the most for one that came before it was first made."""
    if commit is None:
        return 3
    if edit.occurred_at is None:
        return 1
    made_at = datetime.fromisoformat(edit.occurred_at).replace(microsecond=0)  # git keeps whole seconds.
    limits = (commit.authored_at, commit.committed_at, commit.committed_at + _CLOCK_SKEW)
    return sum(made_at <= limit for limit in limits)


def _candidates(db: Connection, source: Source, matcher: Matcher, filters: Filters) -> Iterator[_Candidate]:
    """The edits of this file, and those of other files in its project, with the claims that can be believed."""
    names = {source.name or file_name(source.path), *(commit.name for commit in source.commits.values())}
    checkout = source.path.replace("\\", "/").removesuffix(source.name or file_name(source.path)).rstrip("/")
    # A checkout's folder is usually named after the repository.
    own = {source.path} | {path for name in names for path in paths_ending(db, f"{file_name(checkout)}/{name}")}
    found = edits_at(db, _writings(db, matcher.essences), filters)
    namesakes = {edit.path for edit in found if any(_ends_with(edit.path, name) for name in names)}
    found += [touch for path in own | namesakes for touch in touches_of(db, path, filters) if touch.kind == "edit"]
    edits = {edit.order: edit for edit in found if not source.before or edit.order < source.before}
    for path in {edit.path for edit in edits.values() if _has_fragments(edit.change)} & (own | namesakes):
        edits |= {edit.order: edit for edit in _in_whole_lines(db, path) if edit.order in edits}
    found = list(edits.values())
    projects = projects_of(db, {edit.session_id for edit in found})
    claimed = [(edit, _claims(db, edit, matcher)) for edit in found]
    by_path: dict[str, Claims] = defaultdict(dict)
    by_project: dict[str | None, Claims] = defaultdict(dict)
    for edit, claims in claimed:
        by_path[edit.path] |= _at_least(claims, _IN_A_NAMESAKE_MIN)
        by_project[projects[edit.session_id]] |= _at_least(claims, _MOVED_MIN)

    def is_most_of_it(claims: Claims) -> bool:
        explained = sum(len(matcher.essences[index]) for index in claims)
        return explained >= max(_MOVED_MIN, sum(map(len, matcher.essences)) / 2)

    places = {path: _Place.RENAMED for path, claims in by_path.items() if is_most_of_it(claims)}
    places |= dict.fromkeys(own | {path for path in namesakes if by_path[path]}, _Place.THIS_FILE)
    related = {projects[edit.session_id] for edit in found if edit.path in places}
    related |= {
        project
        for project, claims in by_project.items()
        if is_most_of_it(claims) or _is_near(project, source.path, checkout)
    }
    for edit, claims in claimed:
        if edit.path in places:
            yield _Candidate(edit, _at_least(claims, _IN_THE_FILE_MIN), places[edit.path])
        elif projects[edit.session_id] in related:
            yield _Candidate(edit, _at_least(claims, _MOVED_MIN), _Place.ANOTHER_FILE)


def _at_least(claims: Claims, least: int) -> Claims:
    return {index: strength for index, strength in claims.items() if strength >= least}


def _ends_with(path: str, name: str) -> bool:
    return f"/{path}".replace("\\", "/").endswith(f"/{name}")


def _is_near(project: str | None, path: str, checkout: str) -> bool:
    return project is not None and (path.startswith(f"{project}/") or file_name(project) == file_name(checkout))


def _writings(db: Connection, essences: Sequence[str]) -> set[tuple[str, int]]:
    """The sessions and positions of the edits that wrote any of these lines, in any file."""
    sql = "SELECT session_id, position FROM written_lines WHERE fingerprint = ? LIMIT ?"
    found = (db.execute(sql, (fingerprint, _WRITINGS_MAX + 1)).fetchall() for fingerprint in fingerprints(essences))
    return {place for places in found if len(places) <= _WRITINGS_MAX for place in places}


def _claims(db: Connection, edit: Touch, matcher: Matcher) -> Claims:
    change = edit.change
    if change.after and change.after.content and not (change.before or change.hunks):
        # A whole write does not write the lines that it keeps.
        change = edit.change = replace(change, before=text_before(db, edit))
    claims: Claims = {}
    for hunk in change.difference or ():
        for index, strength in matcher.claims(hunk, is_fragment=_has_fragments(change)).items():
            claims[index] = max(strength, claims.get(index, 0))
    return claims


def _in_whole_lines(db: Connection, path: str) -> Iterator[Touch]:
    """The edits that replaced a piece of text, with the file on both sides where the log can work that out."""
    history = history_of(db, path)
    for edit, (before, after) in zip(history, texts_around(db, history), strict=True):
        if before and after and before.content != after.content and _has_fragments(edit.change):
            edit.change = replace(edit.change, before=before, after=after)
            yield edit


def _has_fragments(change: Change) -> bool:
    return bool(change.replacements) and not (change.hunks or (change.before and change.after))


def _with_short_lines(
    commits: Mapping[int, Commit], essences: Sequence[str], edits: list[Touch | None]
) -> list[Touch | None]:
    """Short lines between two lines of one edit follow them. A blank line follows a neighbour that wrote one."""
    filled = list(edits)
    for is_open, group in groupby(range(len(edits)), lambda index: not edits[index] and _is_short(essences[index])):
        indexes = list(group)
        sides = [edits[index] for index in (indexes[0] - 1, indexes[-1] + 1) if 0 <= index < len(edits)]
        neighbours = sorted(filter(None, sides), key=lambda edit: edit.order, reverse=True)
        is_inside = len(neighbours) == 2 and neighbours[0] is neighbours[1]
        for index in indexes if is_open else ():
            fitting = (edit for edit in neighbours if is_inside or (not essences[index] and "" in edit.written))
            filled[index] = next((edit for edit in fitting if _timeliness(edit, commits.get(index + 1))), None)
    return filled


def _is_short(line: str) -> bool:
    """Whether it has no word in it, as `});` has none."""
    return not any(character.isalnum() for character in line) and len(line) < _IN_THE_FILE_MIN
